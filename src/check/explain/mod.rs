//! Says what a failed run shows. Each sentence is derived from the run's steps, and advice is given
//! only where those show the cause.

mod advice;
mod sale;
mod scenario;

use self::advice::{Advice, DEADLOCK, ENDLESS_LOCK};
use self::sale::{describe_result, diagnose_sale};
use self::scenario::{describe_scenario, diagnose_scenario};
pub use self::scenario::{find_stale_update, list_wrong_resources};
use super::command::{Shape, format_command, truncate_text};
use super::profile::Profile;
use super::run::{Record, Step};
use super::schedule::{ACTOR_NAMES, CheckFault};
use crate::harness::wire::escape_bytes;
use crate::history::checkers::Verdict;

const MAX_QUOTED_CHARS: usize = 60;

pub struct Explanation {
    pub description: String,
    pub advice: Option<Advice>,
    /// The index of the step at which it went wrong.
    pub step_index: Option<usize>,
}

/// Two failed runs with the same key show the same flaw.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct FindingKey(String, Option<Shape>, bool);

impl FindingKey {
    pub fn from_record(fault: CheckFault, record: &Record) -> Self {
        // One race oversells the last unit, and loses an update on any other.
        let verdict = match record.verdict {
            Verdict::LostUpdate => Verdict::Oversold,
            other => other,
        };
        let is_about_site = verdict != Verdict::Stuck && !fault.ends_leases();
        let site = record
            .fault
            .as_ref()
            .filter(|_| is_about_site)
            .map(|(_, shape)| shape.clone());
        Self(
            verdict.to_string(),
            site,
            record.differs_in_responses_only(),
        )
    }
}

/// A sentence about the cause, its advice, and the step at which it went wrong.
type Diagnosis = (String, Option<Advice>, Option<usize>);

pub fn explain_finding(
    fault: CheckFault,
    record: &Record,
    profile: &Profile,
    is_scenario: bool,
) -> Explanation {
    let diagnosis = match record.verdict {
        Verdict::Safe => None,
        Verdict::NotSerializable | Verdict::InvariantViolated => diagnose_scenario(record),
        Verdict::Stuck => find_endless_lock(record),
        Verdict::Deadlock => find_deadlock(record),
        _ => diagnose_sale(fault, record, profile),
    };
    let differing = list_wrong_resources(record);
    let is_decisive = |it: &Step| {
        it.moves_stock
            || it
                .footprint
                .modified
                .iter()
                .any(|it| differing.contains(&it) || profile.stock_resources.contains(it))
    };
    let last_change = record.steps.iter().rposition(is_decisive);
    let (cause, advice, step_index) = diagnosis.unwrap_or_default();
    let is_about_stock = ![Verdict::Safe, Verdict::Stuck].contains(&record.verdict);
    Explanation {
        description: format!(
            "{cause} {}",
            if is_scenario {
                describe_scenario(record)
            } else {
                describe_result(record)
            }
        )
        .trim()
        .to_owned(),
        advice,
        step_index: step_index.or(last_change.filter(|_| is_about_stock)),
    }
}

/// The earlier step that took the snapshot from which the plain read at `read_index` was served.
fn find_snapshot_step(steps: &[Step], read_index: usize) -> Option<usize> {
    let footprint = &steps[read_index].footprint;
    let snapshot = footprint
        .reads
        .iter()
        .find(|it| it.starts_with("snapshot "))?;
    let takes_snapshot = |it: &Step| {
        it.footprint
            .writes
            .iter()
            .any(|it| it.resource == *snapshot)
    };
    steps[..read_index]
        .iter()
        .rposition(takes_snapshot)
        .filter(|_| footprint.writes.is_empty())
}

fn describe_old_snapshot(read: &Step, snapshot: &Step) -> String {
    format!(
        "{}'s read, {}, used the snapshot that its transaction took at {}, before the other's commit.",
        ACTOR_NAMES[read.actor],
        quote_step(read),
        quote_step(snapshot)
    )
}

fn quote_step(step: &Step) -> String {
    format!(
        "`{}`",
        truncate_text(&format_command(&step.request), MAX_QUOTED_CHARS)
    )
}

fn find_endless_lock(record: &Record) -> Option<Diagnosis> {
    let lock = record
        .remaining_locks
        .iter()
        .find(|it| it.expires.is_none())?;
    let cause = format!(
        "The key `{}` that {} set is still there, and has no expiry.",
        truncate_text(&escape_bytes(&lock.key.name), MAX_QUOTED_CHARS),
        ACTOR_NAMES[lock.holder]
    );
    Some((cause, Some(ENDLESS_LOCK), None))
}

fn find_deadlock(record: &Record) -> Option<Diagnosis> {
    let index = record
        .steps
        .iter()
        .position(|it| it.footprint.is_deadlock)?;
    let step = &record.steps[index];
    let cause = format!(
        "Transactions waited for each other's locks, and the database ended that of {} at {}.",
        ACTOR_NAMES[step.actor],
        quote_step(step)
    );
    Some((cause, Some(DEADLOCK), Some(index)))
}
