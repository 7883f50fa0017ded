//! Requests that contradict the state of an item or an order.

use jiff::Timestamp;

use super::item::MAX_STOCK;
use super::order::OrderConflict;
use super::{EventId, Identifier};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("item {sku:?} already exists with stock {stock}, and was created with other values")]
    ItemExists { sku: Identifier, stock: u64 },
    #[error("this partition already has {max_items} items, the limit on a Cluster")]
    TooManyItems { max_items: u32 },
    #[error("a sale must close later than it opens")]
    EmptyWindow,
    #[error("an adjustment of {delta} would take the remaining stock below zero")]
    BelowZero { delta: i64 },
    #[error("an adjustment of {delta} would take the stock above {MAX_STOCK}")]
    TooMuchStock { delta: i64 },
    #[error("this adjustment expects {expected} units stocked, and the item has another count")]
    StockChanged { expected: i64 },
    #[error("this cursor is from another feed")]
    ForeignCursor,
    #[error("this cursor names the event {0}, which this shop does not have")]
    UnknownCursor(EventId),
    #[error("events after this cursor are lost, up to {0}")]
    CursorBeforeGap(Timestamp),
    #[error(transparent)]
    Order(#[from] OrderConflict),
}
