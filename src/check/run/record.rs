//! What a run showed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::check::command::Shape;
use crate::check::explorer::{ActorId, Decision};
use crate::check::oracle::Mismatch;
use crate::check::response::OrderResponse;
use crate::check::stores::{Change, Footprint, Lock, LockEnd};
use crate::harness::wire::Request;
use crate::history::TimelineEvent;
use crate::history::checkers::Verdict;

/// A scheduled command that has run.
#[derive(Debug)]
pub struct Step {
    pub actor: ActorId,
    pub shape: Shape,
    pub request: Arc<Request>,
    pub reply: String,
    pub footprint: Footprint,
    /// How long the service took to send it.
    pub think_time: Duration,
    pub was_blocked: bool,
    pub has_lost_reply: bool,
    /// Whether it wrote a time that was soon to come.
    pub has_deadline: bool,
    /// Whether it changed a count, or is the command with which a sale does.
    pub moves_stock: bool,
    /// Its index in the timeline, unless it is a poll that is not shown.
    pub event_index: Option<usize>,
    /// Whether its actor held a lock in Redis after it.
    pub holds_lock: bool,
}

#[derive(Debug)]
pub struct Record {
    pub verdict: Verdict,
    /// In a scenario, the variant.
    pub stocked: u64,
    pub remaining: i64,
    /// Each count other than `get_stock`'s that differs from it, with its name.
    pub differing_counts: Vec<(String, i64)>,
    pub decisions: Vec<Decision>,
    pub steps: Vec<Step>,
    pub events: Vec<TimelineEvent>,
    /// Of the orders that were sent, from `A` on.
    pub responses: Vec<OrderResponse>,
    /// Each with the number of steps before it.
    pub lock_ends: Vec<(usize, LockEnd)>,
    /// The locks that were held when the run was judged.
    pub remaining_locks: Vec<Lock>,
    /// How many steps came before the fault, and `A`'s command at it.
    pub fault: Option<(usize, Shape)>,
    pub lease: LeaseResult,
    /// What was left of `A`'s lease at the fault. With shortened leases, that time did not pass.
    pub skipped_time: Option<Duration>,
    /// Whether a lease ended that no decision ended.
    pub has_lapsed_lease: bool,
    /// Whether a worker started a job that no order of this run had queued.
    pub(super) has_stray_job: bool,
    /// Whether holding `A`'s command also held up what may be its watchdog.
    pub has_blocked_watchdog: bool,
    /// Whether the client took long to notice the fault, so that such runs are slow.
    pub has_slow_recovery: bool,
    /// How a scenario's stores ended. It is compared once the run is over.
    pub(super) changes: Option<Vec<Change>>,
    pub mismatch: Option<Mismatch>,
    /// Says which invariant failed, and has the resources that it reads.
    pub violation: Option<(String, BTreeSet<String>)>,
    /// The resources that are locks.
    pub lock_resources: HashSet<String>,
    /// Whether the service was given time to repair a fault's damage, and a crashed copy was started again.
    pub has_restarted: bool,
    /// An order that ended or waited with no cause in its replies.
    pub unexplained: Option<String>,
    /// What a reader should know, although it breaks no count.
    pub notes: Vec<String>,
}

impl Step {
    /// Its command, its script and its reply.
    pub fn format_in_full(&self) -> String {
        let queued: String = self
            .request
            .queued
            .iter()
            .map(|it| format!("{it} "))
            .collect();
        format!(
            "{queued}{} {} {}",
            self.request,
            self.request.script.as_deref().unwrap_or_default(),
            self.reply
        )
    }
}

/// What became of `A`'s leases while it was slow or paused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseResult {
    HadNone,
    Ended,
    Renewed,
}

impl Record {
    /// Whether a scenario's stores ended as in the nearest serial run, and its responses did not.
    pub fn differs_in_responses_only(&self) -> bool {
        (self.mismatch.as_ref())
            .is_some_and(|it| it.differences.iter().all(|it| it.resource.is_empty()))
    }

    /// Whether it ended wrongly by the service's own fault.
    pub fn is_wrong(&self) -> bool {
        self.verdict != Verdict::Safe && !self.has_blocked_watchdog
    }

    pub(super) fn new(stocked: u64) -> Self {
        Self {
            verdict: Verdict::Unfinished,
            stocked,
            remaining: stocked.cast_signed(),
            differing_counts: Vec::new(),
            decisions: Vec::new(),
            steps: Vec::new(),
            events: Vec::new(),
            responses: Vec::new(),
            lock_ends: Vec::new(),
            remaining_locks: Vec::new(),
            fault: None,
            lease: LeaseResult::HadNone,
            skipped_time: None,
            has_lapsed_lease: false,
            has_stray_job: false,
            has_blocked_watchdog: false,
            has_restarted: false,
            has_slow_recovery: false,
            changes: None,
            mismatch: None,
            violation: None,
            lock_resources: HashSet::new(),
            unexplained: None,
            notes: Vec::new(),
        }
    }
}
