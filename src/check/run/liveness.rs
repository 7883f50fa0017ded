//! Tests that a further order can buy once a run is over.

use std::time::Duration;

use tokio::time::Instant;

use super::actor::Actor;
use super::{Run, Timing};
use crate::check::explorer::{A, B, C};
use crate::check::response::Outcome;
use crate::check::spec::Sale;

/// The time between a refusal and the next order.
pub const REORDER_PAUSE: Duration = Duration::from_millis(250);

impl Run<'_, '_> {
    /// Whether a new order completes. One is sent only if the run has not already shown that.
    pub(super) async fn can_still_sell(&mut self, sale: &Sale) -> anyhow::Result<bool> {
        let count = |outcome| {
            self.record
                .responses
                .iter()
                .filter(|it| it.outcome == outcome)
                .count()
        };
        let unknown = count(Outcome::Unknown);
        let stores = &self.harness.stores;
        let has_sql_lock =
            !stores.list_lock_sessions().is_empty() && stores.has_idle_sql_lock().await?;
        let has_lock = has_sql_lock
            || stores
                .redis
                .keyspace
                .list_locks()
                .iter()
                .any(|it| it.expires.is_none());
        let is_damaged = self.is_damaged();
        let is_explained =
            count(Outcome::Refused) == 0 || (self.record.remaining < 1 && count(Outcome::Sold) > 0);
        if is_explained && unknown == 0 && !has_lock && !is_damaged {
            return Ok(true);
        }
        // An order with an unknown outcome may have a unit reserved, unless it starts by taking one.
        let may_reserve = |&actor: &usize| {
            self.actors[actor].get_outcome() == Outcome::Unknown
                && (self.record.steps.iter())
                    .find(|it| it.actor == actor && !it.footprint.writes.is_empty())
                    .is_some_and(|it| !it.moves_stock)
        };
        let mut has_stock = self.record.remaining > (A..=C).filter(may_reserve).count() as i64;
        if !has_stock && !has_sql_lock {
            let is_dead = self.actors[..=C].iter().any(|it| it.is_dead);
            self.harness
                .set_stock(sale, 2, usize::from(is_dead))
                .await?;
            self.harness.hold_commands();
            self.record.remaining = 2;
            has_stock = true;
            self.record_in_store("the stock is set to 2");
        }
        self.end_leases(&[A, B, C]).await?;
        // A session is not kept out by its own lock, so the other copy must try too.
        let may_try_too = has_sql_lock && self.actors[A].is_finished && !self.actors[A].is_dead;
        Ok(self.can_complete_order(B, has_stock).await?
            && (!may_try_too || self.can_complete_order(A, false).await?))
    }

    async fn can_complete_order(&mut self, copy: usize, must_buy: bool) -> anyhow::Result<bool> {
        let is_real = self.timing != Timing::Shortened || self.harness.profile.waits_in_real_time;
        let deadline = Instant::now() + self.get_unseen_lease();
        let event_count = self.record.events.len();
        let decision_count = self.record.decisions.len();
        let name = if self.record.responses.len() > C {
            'D'
        } else {
            'C'
        };
        loop {
            self.actors[C] = Actor::new(name);
            self.send_order(C, copy).await?;
            self.settle().await?;
            self.run_to_end().await?;
            // This order is no part of the schedule.
            self.record.decisions.truncate(decision_count);
            match self.actors[C].response.as_ref().map(|it| it.outcome) {
                Some(Outcome::Sold) => return Ok(true),
                Some(_) if !must_buy => return Ok(true),
                Some(_) if is_real && Instant::now() < deadline => {}
                _ => return Ok(false),
            }
            self.wait_until(Instant::now() + REORDER_PAUSE).await?;
            // Only the last try is shown.
            self.record.events.truncate(event_count);
            for step in &mut self.record.steps {
                step.event_index.take_if(|index| *index >= event_count);
            }
        }
    }
}
