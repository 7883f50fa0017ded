//! What an instance knows of a partition's history, and whether that verifies the Redis process.

use std::time::Duration;

use tokio::time::Instant;

use super::admission::HistorySources;
use crate::inventory::domain::EntryId;
use crate::inventory::storage::SweepOutput;

/// Checks start much more often than this, unless the instance is frozen.
const MAX_CHECK_DELAY: Duration = Duration::from_secs(2);
/// With a ledger, a write needs a check of the Redis process that is no older than this.
const PROCESS_CHECK_TTL: Duration = Duration::from_millis(800);

#[derive(Clone, Copy)]
pub(super) struct CheckTime {
    pub instant: Instant,
    pub connection_generation: Option<u64>,
}

#[derive(Default)]
pub(super) struct HistoryMonitor {
    /// The newest entry that is known to be durable. A Redis without it has lost sales.
    confirmed_entry: EntryId,
    /// Whether `confirmed_entry` has followed a whole history, with no pause since.
    is_current: bool,
    /// When an operator last accepted a loss.
    loss_accepted_ms: i64,
    ledger_id: Option<String>,
    admitted_process: Option<String>,
    /// The start of the last check of the process, unless Redis has failed since.
    process_checked_at: Option<CheckTime>,
    /// Since when the periodic check has been waiting for its next run.
    idle_since: Option<Instant>,
}

impl HistoryMonitor {
    pub fn new(loss_accepted_ms: i64) -> Self {
        Self {
            loss_accepted_ms,
            ..Self::default()
        }
    }

    pub fn confirmed_entry(&self) -> EntryId {
        self.confirmed_entry
    }

    pub fn loss_accepted_ms(&self) -> i64 {
        self.loss_accepted_ms
    }

    pub fn get_ledger_id(&self) -> Option<String> {
        self.ledger_id.clone()
    }

    pub fn get_admitted_process(&self) -> Option<String> {
        self.admitted_process.clone()
    }

    pub fn is_admitted(&self, process_id: &str) -> bool {
        self.admitted_process.as_deref() == Some(process_id)
    }

    pub fn confirm_entry(&mut self, entry: EntryId) {
        self.confirmed_entry = self.confirmed_entry.max(entry);
    }

    /// `entry` is the newest of a history that is known to be whole.
    pub fn confirm_newest_entry(&mut self, entry: EntryId) {
        self.confirm_entry(entry);
        self.is_current = true;
    }

    pub fn admit_process(&mut self, process_id: &str) {
        if !self.is_admitted(process_id) {
            self.admitted_process = Some(process_id.to_owned());
            // So that the next write does not wait for the periodic check to find that out.
            self.process_checked_at = None;
        }
    }

    pub fn is_process_check_due(&self, now: CheckTime) -> bool {
        self.process_checked_at.is_none_or(|last| {
            now.instant - last.instant > PROCESS_CHECK_TTL
                || now.connection_generation != last.connection_generation
        })
    }

    pub fn set_process_checked_at(&mut self, time: Option<CheckTime>) {
        self.process_checked_at = time;
    }

    pub fn set_idle(&mut self, is_idle: bool) {
        self.detect_pause();
        self.idle_since = is_idle.then(Instant::now);
    }

    /// Records a sweep that has passed, and returns the evidence for its Redis process.
    pub fn record_sweep(
        &mut self,
        sweep: &SweepOutput,
        is_ledger_configured: bool,
    ) -> HistorySources {
        self.detect_pause();
        if sweep.is_loss_accepted {
            self.confirmed_entry = EntryId::default();
        }
        self.loss_accepted_ms = sweep.loss_accepted_ms;
        self.ledger_id = Some(sweep.ledger_id.clone()).filter(|id| !id.is_empty());
        HistorySources {
            is_process_admitted: self.is_admitted(&sweep.process_id),
            is_process_verified: sweep.is_process_verified,
            has_current_entry: self.is_current,
            is_ledger_unavailable: false,
            is_ledger_configured,
            is_ledger_bound: self.ledger_id.is_some(),
            is_copy: sweep.is_copy,
        }
    }

    /// Other instances may have sold while this one was frozen.
    fn detect_pause(&mut self) {
        self.is_current &= self
            .idle_since
            .is_none_or(|time| time.elapsed() < MAX_CHECK_DELAY);
    }
}
