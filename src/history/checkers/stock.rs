//! Checks an item's counts: the initial stock, the buyers' responses and the store's counters.

use serde::{Deserialize, Serialize};

use super::Violation;
use crate::history::{BuyerCounts, ItemHistory, StoreCounts};
use crate::strategy::Counts;

/// An order with an unknown result counts as sold or as not sold, whichever fits the store.
pub(super) fn check_stock(item: &ItemHistory) -> Vec<Violation> {
    let stocked = i128::from(item.stocked);
    let remaining = i128::from(item.store.remaining);
    let confirmed = i128::from(item.observed.sold);
    let recorded = i128::from(item.store.sold);
    let max_purchased = confirmed + i128::from(item.observed.unknown);
    let sold = confirmed.max(recorded);
    let decremented = stocked - remaining;

    let mut violations = Vec::new();
    let mut report = |excess: i128, violation: fn(String, u64) -> Violation| {
        if excess > 0 {
            let units = u64::try_from(excess).unwrap_or(u64::MAX);
            violations.push(violation(item.sku.clone(), units));
        }
    };
    use Violation::{LostSales, LostUpdates, Oversold, Stranded, Unclaimed, Vanished};
    let consumed = sold.max(decremented);
    report(consumed - stocked, |sku, units| Oversold { sku, units });
    report(recorded - decremented, |sku, units| LostUpdates {
        sku,
        units,
    });
    report(confirmed - recorded, |sku, units| LostSales { sku, units });
    report(consumed - max_purchased, |sku, units| Unclaimed {
        sku,
        units,
    });
    report(decremented - sold, |sku, units| Vanished { sku, units });
    if (item.observed.smallest_sold_out).is_some_and(|refused| remaining >= i128::from(refused)) {
        report(remaining, |sku, units| Stranded { sku, units });
    }
    violations
}

/// Checks the store's counts alone, for when the buyers' responses are not known.
pub fn check_counts(counts: &Counts) -> Vec<Violation> {
    check_stock(&ItemHistory {
        sku: String::new(),
        stocked: counts.stocked,
        observed: BuyerCounts {
            unknown: u64::MAX,
            ..BuyerCounts::default()
        },
        store: StoreCounts {
            remaining: counts.remaining.cast_signed(),
            sold: counts.sold,
        },
    })
}

/// The units of each kind of stock [`Violation`], summed over all items.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Discrepancies {
    pub oversold: u64,
    pub lost_updates: u64,
    pub lost_sales: u64,
    pub unclaimed: u64,
    pub vanished: u64,
    pub stranded: u64,
}

impl Discrepancies {
    pub fn from_violations(violations: &[Violation]) -> Self {
        let mut totals = Self::default();
        for violation in violations {
            let (total, units) = match violation {
                Violation::Oversold { units, .. } => (&mut totals.oversold, units),
                Violation::LostUpdates { units, .. } => (&mut totals.lost_updates, units),
                Violation::LostSales { units, .. } => (&mut totals.lost_sales, units),
                Violation::Unclaimed { units, .. } => (&mut totals.unclaimed, units),
                Violation::Vanished { units, .. } => (&mut totals.vanished, units),
                Violation::Stranded { units, .. } => (&mut totals.stranded, units),
                _ => continue,
            };
            *total = total.saturating_add(*units);
        }
        totals
    }
}
