//! The checkers: pure functions from a [`History`] to its violations.
//!
//! They share no code with the shop or with its audit, so one mistake cannot be in both.

mod buyers;
mod conclusiveness;
mod exclusion;
mod fault_run;
mod locks;
mod orders;
mod properties;
mod stock;
#[cfg(test)]
mod tests;
mod verdict;

use serde::{Deserialize, Serialize};

pub use self::exclusion::{ExclusionFailure, find_exclusion_failures};
pub use self::fault_run::{count_stalled_units, evaluate_fault_run};
pub use self::properties::{Finding, Property, PropertyViolation, evaluate_timeline};
pub use self::stock::{Discrepancies, check_counts};
pub use self::verdict::{Label, Severity, Verdict};
use crate::history::{History, TimelineEvent};

/// A behaviour that a correct service never shows. `event` is an index into the timeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "violation", rename_all = "snake_case")]
pub enum Violation {
    /// More was sold than was stocked.
    Oversold { sku: String, units: u64 },
    /// Sold, but never taken off the stock.
    LostUpdates { sku: String, units: u64 },
    /// Confirmed to a buyer, but missing from the store's count of sales.
    LostSales { sku: String, units: u64 },
    /// Taken off the stock or counted as sold, beyond all that buyers may have bought.
    Unclaimed { sku: String, units: u64 },
    /// Taken off the stock, with no sale counted or confirmed.
    Vanished { sku: String, units: u64 },
    /// Still in stock, although an order for at most `units` was refused as sold out.
    Stranded { sku: String, units: u64 },
    /// The store's count of sales is not the sum of its orders.
    Miscounted { sku: String },
    /// One idempotency key led to two orders.
    SoldTwice { key: String },
    /// The store lacks an order that was confirmed, or has another id, item or quantity for it.
    OrderLost { key: String },
    /// The store has an order that was refused, or that nobody placed.
    #[serde(rename = "unwanted")]
    UnexpectedOrder { order_id: String },
    /// An order's events are in an impossible sequence, or contradict the responses to its buyer.
    #[serde(rename = "wrong_ending")]
    WrongFinalState { order_id: String },
    /// A buyer who ordered one unit has written a second sale.
    WroteTwice { event: usize },
    /// A buyer's order has sold, but its retry is refused.
    SaleDenied { event: usize },
    /// A customer has been given a second coupon.
    OverLimit { event: usize },
    /// An order was refused as sold out while a unit remained.
    EarlySoldOut { event: usize },
    /// A buyer deleted another buyer's lock.
    WrongRelease { event: usize },
    /// A buyer extended another buyer's lock.
    WrongRenewal { event: usize },
    /// A lock is held, and its holder cannot release it.
    Stuck { event: usize },
    /// A database has rolled a transaction back to break a cycle of lock waits.
    Deadlock { event: usize },
}

/// Runs each checker on its part of `history`.
pub fn check_history(history: &History) -> Vec<Violation> {
    let mut violations: Vec<_> = history.items.iter().flat_map(stock::check_stock).collect();
    if let Some(log) = &history.orders {
        violations.extend(orders::check_orders(&history.items, log));
    }
    violations.extend(check_timeline(&history.timeline));
    violations
}

fn check_timeline(timeline: &[TimelineEvent]) -> Vec<Violation> {
    [locks::check_locks(timeline), buyers::check_buyers(timeline)].concat()
}
