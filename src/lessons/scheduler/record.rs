//! Adds events to the timeline, each with a snapshot of the locks and the stock.

use super::inspector::{Expiry, get_unix_time_ms};
use super::{Result, Scheduler};
use crate::history::checkers::{Violation, check_counts};
use crate::history::{EventKind, TimelineEvent};
use crate::lessons::commands::Transcript;

impl Scheduler {
    /// The timeline so far, with the Redis commands if the setup records them.
    pub(in crate::lessons) fn build_transcript(&self) -> Transcript {
        self.gates
            .inbox
            .commands
            .lock()
            .build_transcript(&self.events)
    }

    /// Records that a script's move had nothing to act on.
    pub async fn record_skipped_move(&mut self, line: usize, written: &str) -> Result<()> {
        let written = written.to_owned();
        (self.record_event(None, EventKind::MoveNotMade { line, written })).await
    }

    pub(super) async fn record_event(
        &mut self,
        buyer: Option<usize>,
        what: EventKind,
    ) -> Result<()> {
        // At any other event a write may be in flight, and would be counted before it is shown.
        if let EventKind::Wrote { .. }
        | EventKind::Answered { .. }
        | EventKind::ReplyLost
        | EventKind::Killed { .. } = what
        {
            self.stock = self.stores.read_counts().await?;
        }
        let concerned = match what {
            EventKind::LockGone { whose, .. }
            | EventKind::LockKept { whose }
            | EventKind::NeverExpires { whose } => Some(self.find_buyer_index(whose)?),
            _ => buyer,
        };
        let lock = concerned.map_or(0, |index| self.buyers[index].lock_index);
        let holders: Vec<_> = (0..self.holders.len())
            .map(|it| self.get_holder_name(it))
            .collect();
        let is_lost_update = |it: &Violation| matches!(it, Violation::LostUpdates { .. });
        let at_ms = self.started_at.elapsed().as_millis() as u64;
        let event = TimelineEvent {
            step: what.find_step_index(self.subject.row),
            holder: self.get_holder_name(lock),
            holders,
            lease_left_ms: self.get_lease_left_ms(lock),
            remaining: self.stock.remaining.cast_signed(),
            sold: self.stock.sold,
            shows_lost_update: check_counts(&self.stock).iter().any(is_lost_update),
            ..TimelineEvent::new(at_ms, buyer.map(|index| self.get_buyer_name(index)), what)
        };
        self.events.push(event);
        Ok(())
    }

    /// Consecutive renewals share one event, so that a long wait does not fill the timeline. It has
    /// their count, and the lease after the latest.
    pub(super) async fn record_renewal(&mut self, index: usize, what: EventKind) -> Result<()> {
        let name = Some(self.get_buyer_name(index));
        let lease_left_ms = self.get_lease_left_ms(self.buyers[index].lock_index);
        let count = &mut self.buyers[index].renewal_count;
        match self.events.last_mut() {
            Some(last) if last.kind == what && last.buyer == name => {
                *count += 1;
                last.text = format!("{} {count} times", what.describe(name));
                last.at_ms = self.started_at.elapsed().as_millis() as u64;
                last.lease_left_ms = lease_left_ms;
                Ok(())
            }
            _ => {
                *count = 1;
                self.record_event(Some(index), what).await
            }
        }
    }

    pub(super) fn get_holder_name(&self, lock: usize) -> Option<char> {
        self.get_holder(lock)
            .map(|index| self.get_buyer_name(index))
    }

    pub(super) fn get_lease_left_ms(&self, lock: usize) -> Option<u64> {
        match self.holders.get(lock)?.as_ref()?.observed.expiry {
            Expiry::At(end_ms) => Some(end_ms.saturating_sub(get_unix_time_ms())),
            Expiry::Never | Expiry::WithSession => None,
        }
    }
}
