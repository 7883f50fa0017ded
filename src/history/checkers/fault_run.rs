//! The verdict on a sell-out under injected faults.

use super::{Verdict, check_history};
use crate::history::{History, ItemHistory};

/// Returns the verdict on a sell-out during which `fault_count` faults were injected.
pub fn evaluate_fault_run(history: &History, fault_count: usize) -> Verdict {
    match Verdict::from_violations(&check_history(history)) {
        Verdict::Safe if count_stalled_units(history) > 0 => Verdict::Stuck,
        Verdict::Safe if fault_count == 0 => Verdict::NoFault,
        verdict => verdict,
    }
}

/// Counts the units that remain because sales stopped before any order was refused as sold out.
pub fn count_stalled_units(history: &History) -> u64 {
    let is_stalled = |item: &&ItemHistory| {
        item.observed.smallest_sold_out.is_none() && item.observed.sold < item.stocked
    };
    let stalled_items = history.items.iter().filter(is_stalled);
    stalled_items
        .map(|item| item.store.remaining.max(0).cast_unsigned())
        .sum()
}
