//! The runs of the baseline, which follow no schedule.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::actor::Actor;
use super::liveness::REORDER_PAUSE;
use super::{Run, Step};
use crate::check::command::{Shape, mentions_clock, mentions_coarse_clock};
use crate::check::explorer::{A, ACTOR_COUNT, ActorId, B, C, Decision, Status};
use crate::check::response::Outcome;
use crate::check::schedule::CheckFault;

/// A key that lasts longer, and refuses `B` as it would after `A`'s end, is a record and no hold.
const LONGEST_HOLD: Duration = Duration::from_secs(3599);

/// How `B` was kept out while `A` was held.
pub struct Exclusion {
    /// `B`'s first command that depended on `A`.
    pub command: Option<Shape>,
    /// Whether a store blocked it.
    pub is_blocked: bool,
    /// Whether `B` would get the same refusal after `A` had finished, as when the stock has run out.
    pub is_ordinary: bool,
    pub mentions_clock: bool,
    pub has_coarse_clock: bool,
    /// Whether a command that reads what `A` wrote has a time in it.
    pub is_tested_by_clock: bool,
    /// How many of `A`'s writes may say when a hold ends.
    pub deadline_count: usize,
}

impl Run<'_, '_> {
    /// One order, with no contention.
    pub async fn run_alone(&mut self, actor: ActorId) -> anyhow::Result<()> {
        self.apply_decision(Decision::Run(actor)).await?;
        self.run_to_end().await?;
        self.collect_responses();
        match self.harness.get_sale() {
            Some(sale) => self.judge_counts(sale).await.map(drop),
            None => Ok(()),
        }
    }

    /// The servers that the service is connected to at any command of an order, with no proxy in between.
    pub async fn find_unseen_servers(&mut self) -> anyhow::Result<BTreeSet<SocketAddr>> {
        let mut servers = BTreeSet::new();
        let mut sockets = HashSet::new();
        while let Some(actor) = (0..ACTOR_COUNT)
            .find(|&it| ![B, C].contains(&it) && self.is_possible(Decision::Run(it)))
        {
            self.apply_decision(Decision::Run(actor)).await?;
            let copy = self.actors[actor].copy.unwrap_or(A);
            servers.extend(self.harness.services[copy].list_unseen_servers(&mut sockets));
        }
        Ok(servers)
    }

    /// Lets `A` send `command_count` commands, ends the leases that Redis shows, and lets `B` order.
    pub async fn find_exclusion(
        &mut self,
        command_count: usize,
    ) -> anyhow::Result<Option<Exclusion>> {
        self.apply_decision(Decision::Run(A)).await?;
        while self.actors[A].shapes.len() < command_count && self.is_possible(Decision::Run(A)) {
            self.apply_decision(Decision::Run(A)).await?;
        }
        if self.fault.is_some_and(CheckFault::ends_leases) {
            self.end_leases(&[A]).await?;
        }
        let first_step = self.record.steps.len();
        self.run_until_waiting(B).await?;
        if self.actors[B].get_outcome() == Outcome::Sold || !self.is_possible(Decision::Run(A)) {
            return Ok(None);
        }
        let is_ordinary = match (self.harness.get_sale(), &self.actors[B].response) {
            (Some(_), _) => self.record.stocked == 1 && self.has_changed_stock(A),
            (None, response) => {
                response.is_some()
                    && self
                        .harness
                        .profile
                        .serial_responses
                        .contains(&self.actors[B].response_hash)
            }
        };
        let is_changed = |resource: &String| self.changes.contains(&(A, resource.clone()));
        let steps = self.record.steps[first_step..].iter();
        let dependent: Vec<_> = steps
            .filter(|it| it.footprint.reads.iter().any(is_changed))
            .collect();
        // A key that keeps `B` out is a lock, however long it lasts.
        let keyspace = &mut self.harness.stores.redis.keyspace;
        let mut expiring = keyspace.list_expiring(A);
        expiring.retain(|(key, _)| {
            dependent.iter().any(|it| it.footprint.reads.contains(key))
                && !self.harness.profile.stock_resources.contains(key)
        });
        let has_expiring_key = !expiring.is_empty();
        expiring.retain(|(_, end)| !is_ordinary || *end < Instant::now() + LONGEST_HOLD);
        keyspace
            .lock_resources
            .extend(expiring.into_iter().map(|it| it.0));
        // A hold's end may be computed where it is tested: by `B`, or by a timer.
        let changed = self
            .changes
            .iter()
            .filter(|it| it.0 == A)
            .map(|it| it.1.clone())
            .collect();
        let timers = self.harness.profile.background.values();
        let timers = timers.filter(|it| self.harness.stores.names_any(it, &changed));
        let is_tested_by_clock = timers
            .chain(dependent.iter().map(|it| &*it.request))
            .any(|it| {
                mentions_clock(&format!(
                    "{it} {}",
                    it.script.as_deref().unwrap_or_default()
                ))
            });
        let describe = |it: &&Step| it.format_in_full();
        let exclusion = Exclusion {
            command: dependent.first().map(|it| it.shape.clone()),
            is_ordinary,
            is_tested_by_clock,
            has_coarse_clock: self
                .record
                .steps
                .iter()
                .any(|it| mentions_coarse_clock(&it.format_in_full())),
            deadline_count: self.count_deadlines(),
            is_blocked: !self.actors[B].in_flight.is_empty(),
            mentions_clock: has_expiring_key
                || dependent.iter().map(describe).any(|it| mentions_clock(&it)),
        };
        Ok(self.get_last_expiry(&[A]).is_none().then_some(exclusion))
    }

    /// Holds `A` for up to `timeout`. Returns when `B` bought or changed something, if it did.
    pub async fn wait_for_entry(&mut self, timeout: Duration) -> anyhow::Result<Option<Duration>> {
        let deadline = self.started + timeout;
        self.ensure_time_for(deadline)?;
        self.delay_order(self.fault.unwrap_or(CheckFault::Slow), true);
        self.has_passed_time = true;
        let known: Vec<_> = self.actors[B].shapes.clone();
        let first_step = self.record.steps.len();
        loop {
            let is_last = Instant::now() > deadline;
            if self.actors[B].is_finished {
                self.wait_until(Instant::now() + REORDER_PAUSE).await?;
                self.actors[B] = Actor::new(self.actors[B].name);
            }
            self.poll_once().await?;
            self.run_until_waiting(B).await?;
            let mut steps = self.record.steps[first_step..].iter();
            let has_written = steps.any(|it| {
                !it.footprint.modified.is_empty()
                    && !it.footprint.writes.is_empty()
                    && !known.contains(&it.shape)
            });
            if has_written || self.actors[B].get_outcome() == Outcome::Sold {
                return Ok(Some(self.started.elapsed()));
            }
            if is_last {
                return Ok(None);
            }
        }
    }

    /// With `lease` in the file, any write with a time may start a hold.
    pub(super) fn count_deadlines(&self) -> usize {
        let writes = self
            .record
            .steps
            .iter()
            .filter(|it| it.actor == A && !it.footprint.writes.is_empty());
        // A lock in Redis has its own expiry, and is ended by that.
        let locks = &self.harness.stores.redis.keyspace.lock_resources;
        let writes = writes.filter(|step| {
            !step
                .footprint
                .writes
                .iter()
                .any(|it| locks.contains(&it.resource) && it.is_leased)
        });
        let is_stated = self.harness.spec.lease.is_some();
        writes
            .filter(|it| it.has_deadline || (is_stated && mentions_clock(&it.format_in_full())))
            .count()
    }

    /// Whether `A`'s copy sent commands of its own accord while `A` was slow.
    pub fn has_renewed(&self) -> bool {
        self.has_seen_renewal
    }

    async fn run_until_waiting(&mut self, actor: ActorId) -> anyhow::Result<()> {
        while matches!(self.get_status(actor), Status::Idle | Status::Ready { .. }) {
            self.apply_decision(Decision::Run(actor)).await?;
        }
        Ok(())
    }
}
