//! What was observed during a sale: by the buyers, and in the store.
//!
//! The store's record alone is insufficient. A store that rolled back is still self-consistent, and
//! only the buyers' responses show the lost sales.

pub mod checkers;
mod table;
mod timeline;

use std::collections::HashMap;

use serde::Deserialize;

pub use self::table::{Lane, TimelineTable, wrap_paragraph};
pub use self::timeline::{EventKind, LossCause, TimelineEvent};

/// Every history has items. The other parts are there only if the experiment recorded them.
#[derive(Debug, Clone, Default)]
pub struct History {
    pub items: Vec<ItemHistory>,
    pub orders: Option<OrderLog>,
    /// Each step of each buyer, if a scheduler ran the sale.
    pub timeline: Vec<TimelineEvent>,
}

/// One item at the end of a sale, when no hold is open. It was not restocked.
#[derive(Debug, Clone, Default)]
pub struct ItemHistory {
    pub sku: String,
    pub stocked: u64,
    pub observed: BuyerCounts,
    pub store: StoreCounts,
}

/// The responses to the buyers of one item, in units.
#[derive(Debug, Clone, Copy, Default)]
pub struct BuyerCounts {
    /// Confirmed, and not returned later.
    pub sold: u64,
    /// May or may not have been sold.
    pub unknown: u64,
    /// The smallest order that was refused as sold out. `None` if stock can be returned.
    pub smallest_sold_out: Option<u64>,
}

/// The store's counters for one item, in units.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct StoreCounts {
    /// Signed, because a service that oversells may count below zero.
    pub remaining: i64,
    pub sold: u64,
}

/// Every order, as the buyers observed it and as the store recorded it.
#[derive(Debug, Clone, Default)]
pub struct OrderLog {
    pub placed: Vec<OrderHistory>,
    /// Oldest first.
    pub recorded: Vec<OrderEvent>,
}

/// One line of the order under an idempotency key, with the outcome that its buyer observed. A cart
/// has one for each of its items.
#[derive(Debug, Clone)]
pub struct OrderHistory {
    pub key: String,
    pub sku: String,
    pub quantity: u64,
    /// The order id in the first confirmation, and in each later response.
    pub ids: Vec<String>,
    pub final_state: FinalState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FinalState {
    /// Sold, at once or by confirming a hold.
    Kept,
    /// Sold, and then this many of its units were refunded, but not all.
    PartlyRefunded(u64),
    /// Placed, and then cancelled, refunded or left to expire.
    Returned,
    /// Every attempt was refused.
    Refused,
    /// Never confirmed, but an attempt got no response and may have sold.
    Unknown,
}

/// An event of one item's order feed, or a row of the ledger: one line of an event.
#[derive(Debug, Clone, Deserialize)]
pub struct OrderEvent {
    pub kind: String,
    pub order_id: String,
    #[serde(rename = "idempotency_key")]
    pub key: Option<String>,
    pub sku: String,
    pub quantity: u64,
}

impl FinalState {
    /// How many units of a line of `quantity` are known to stay sold.
    pub fn count_sold_units(self, quantity: u64) -> u64 {
        match self {
            Self::Kept => quantity,
            Self::PartlyRefunded(units) => quantity.saturating_sub(units),
            Self::Returned | Self::Refused | Self::Unknown => 0,
        }
    }
}

impl BuyerCounts {
    /// The totals of those `orders` that are for `sku`.
    pub fn from_orders(sku: &str, orders: &[OrderHistory]) -> Self {
        let orders = || orders.iter().filter(|order| order.sku == sku);
        let unknown = orders().filter(|order| order.final_state == FinalState::Unknown);
        Self {
            sold: orders()
                .map(|it| it.final_state.count_sold_units(it.quantity))
                .sum(),
            unknown: unknown.map(|order| order.quantity).sum(),
            smallest_sold_out: None,
        }
    }
}

impl ItemHistory {
    /// The item after a scheduled sale, in which each buyer orders one unit.
    pub fn from_timeline(stocked: u64, timeline: &[TimelineEvent]) -> Self {
        #[derive(Default)]
        struct Attempts {
            unresolved_count: u32,
            is_confirmed: bool,
        }
        let mut buyers = HashMap::<_, Attempts>::new();
        for event in timeline {
            let attempts = buyers.entry(event.buyer).or_default();
            match &event.kind {
                EventKind::Asked { .. } => attempts.unresolved_count += 1,
                EventKind::Answered { outcome, .. } if outcome != "outcome_unknown" => {
                    attempts.unresolved_count = attempts.unresolved_count.saturating_sub(1);
                    attempts.is_confirmed |= outcome == "sold";
                }
                _ => {}
            }
        }
        let count =
            |predicate: fn(&&Attempts) -> bool| buyers.values().filter(predicate).count() as u64;
        let (remaining, sold) =
            (timeline.last()).map_or((stocked.cast_signed(), 0), |it| (it.remaining, it.sold));
        Self {
            sku: String::new(),
            stocked,
            observed: BuyerCounts {
                sold: count(|it| it.is_confirmed),
                unknown: count(|it| !it.is_confirmed && it.unresolved_count > 0),
                smallest_sold_out: None,
            },
            store: StoreCounts { remaining, sold },
        }
    }
}
