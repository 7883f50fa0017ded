//! What `bench --fault` found. This is the JSON that it prints.

use serde::Serialize;

use super::fault_plan::{FaultKind, ScheduledFault};
use crate::harness::Unavailable;
use crate::history::checkers::{Verdict, Violation};

#[derive(Debug, Clone, Serialize)]
pub struct FaultReport {
    pub fault: FaultKind,
    /// Repeats the schedule. What a buyer is doing when a fault hits is still chance.
    pub seed: u64,
    pub schedule: Vec<ScheduledFault>,
    pub lease_ms: u64,
    pub runs: Vec<FaultRun>,
    pub unavailable: Vec<Unavailable>,
    pub cancelled: bool,
    /// The error that ended it early, if a lab could not clean up.
    pub failure: Option<String>,
}

/// One strategy's sell-out under faults.
#[derive(Debug, Clone, Serialize)]
pub struct FaultRun {
    pub strategy: String,
    pub verdict: Verdict,
    /// The faults that were injected before the sale ended.
    #[serde(rename = "strikes")]
    pub fault_count: usize,
    /// Units of all items together.
    pub stock: u64,
    /// Units confirmed to buyers.
    pub sold: u64,
    pub oversold: u64,
    pub lost_updates: u64,
    /// Units left in stock because sales never resumed.
    pub unsold: u64,
    /// Orders refused as busy or unavailable.
    pub sales_lost: u64,
    /// Orders with an unknown outcome.
    pub unknown: u64,
    /// Time in which there was stock and nothing sold.
    pub stalled_ms: u64,
    /// Over the whole sell-out, stalls included.
    pub sales_per_second: f64,
    pub p99_ms: Option<f64>,
    /// The first few.
    pub violations: Vec<Violation>,
    /// How many orders were checked one by one. `None` if only the counts were checked.
    pub orders_checked: Option<usize>,
}
