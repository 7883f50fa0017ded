//! An audit's findings.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::inventory::domain::{Event, Replay, ReplayError};

/// Problems beyond this many are counted, not listed.
const MAX_LISTED_PROBLEMS: usize = 100;

#[derive(Debug, Default, Serialize)]
pub struct AuditReport {
    pub items: u64,
    pub orders: u64,
    pub events: u64,
    /// Units sold, net of refunds.
    pub sold: u64,
    pub held: u64,
    /// Events that are not exported yet, which is no problem while the export goes on. `None` without a ledger.
    pub awaiting_ledger: Option<u64>,
    /// For each item, the units that the ledger has as sold and Redis does not.
    pub forgotten_sales: BTreeMap<String, i64>,
    /// Whether Redis is a copy, which is compared with the ledger only up to its own newest event.
    pub is_copy: bool,
    pub problem_count: u64,
    /// A description of each of the first problems.
    pub problems: Vec<String>,
    #[serde(skip)]
    pub(super) findings: Findings,
}

/// What `restore` needs to know of the problems.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// A rebuild from the events would change Redis.
    pub has_damaged_record: bool,
    /// The events may be what is wrong.
    pub is_history_suspect: bool,
    pub is_history_missing: bool,
}

impl AuditReport {
    pub(super) fn add_problem(&mut self, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < MAX_LISTED_PROBLEMS {
            self.problems.push(problem);
        }
    }

    pub(super) fn add_damaged_record(&mut self, problem: String) {
        self.findings.has_damaged_record = true;
        self.add_problem(problem);
    }

    pub(super) fn add_history_conflict(&mut self, problem: String) {
        self.findings.is_history_suspect = true;
        self.add_problem(problem);
    }

    pub(super) fn add_missing_history(&mut self, problem: String) {
        self.findings.is_history_missing = true;
        self.add_problem(problem);
    }

    pub(super) fn add_lost_event(&mut self, event: &Event) {
        let lines = event
            .lines
            .iter()
            .map(|line| format!(" {} of {:?}", line.quantity, line.sku));
        self.add_damaged_record(format!(
            "event {} ({}{}) is in the ledger but not in Redis",
            event.id,
            event.kind.as_str(),
            lines.collect::<Vec<_>>().join(",")
        ));
        for line in &event.lines {
            *self
                .forgotten_sales
                .entry(line.sku.to_string())
                .or_default() += event.kind.get_unit_delta(line.quantity).sold;
        }
    }

    /// `result` and `replay` are the outcome of applying `event`.
    pub(super) fn add_event(
        &mut self,
        event: &Event,
        result: Result<(), ReplayError>,
        replay: &Replay,
    ) {
        self.events += 1;
        self.orders += u64::from(event.kind.places_order());
        if let Err(error) = result {
            return self.add_problem(error.to_string());
        }
        for line in &event.lines {
            let remaining = replay.get_remaining(&line.sku);
            let previous = remaining - event.kind.get_unit_delta(line.quantity).get_remaining();
            if remaining < 0 && previous >= 0 {
                self.add_problem(format!("{:?} was oversold by event {}", line.sku, event.id));
            }
        }
    }
}
