//! A buyer's request, and its result.

use jiff::Timestamp;

use super::{ClockSkew, Event, EventId, EventKind, IdempotencyKey, Identifier, Line};

/// The maximum number of lines in one order.
pub const MAX_LINES: usize = 100;
/// The longest hold, and the longest extension.
pub const MAX_HOLD_SECONDS: u32 = 86_400;

#[derive(Debug, Clone)]
pub struct Purchase {
    /// From one to [`MAX_LINES`], in any order. Lines with the same SKU are merged.
    pub lines: Vec<Line>,
    /// Whether the request listed its items. No other cart can then have its key.
    pub is_cart: bool,
    /// Required if an item has a limit per buyer.
    pub buyer: Option<Identifier>,
    /// A retry with the same key gets the first response.
    pub key: Option<IdempotencyKey>,
    /// Holds the units for this duration. Zero sells them.
    pub hold_seconds: u32,
}

/// A sale, hold or adjustment that is stored on all required replicas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    /// The id of its event. For a purchase, this is the order id.
    pub id: EventId,
    /// Sorted by SKU.
    pub lines: Vec<Line>,
    /// For each line, the item's remaining stock immediately afterwards.
    pub remaining: Vec<u64>,
    /// Set for a hold.
    pub expires_at: Option<Timestamp>,
    /// Whether an earlier request with the same key made the change.
    pub replayed: bool,
}

impl Purchase {
    /// An anonymous sale of one item.
    pub fn new(sku: Identifier, quantity: u32, key: Option<IdempotencyKey>) -> Self {
        let quantity = quantity.into();
        Self {
            lines: vec![Line { sku, quantity }],
            is_cart: false,
            buyer: None,
            key,
            hold_seconds: 0,
        }
    }

    /// The event that places the order, without its key, and that key.
    pub fn into_event(self) -> (Event, Option<IdempotencyKey>) {
        let kind = match self.hold_seconds {
            0 => EventKind::Sold,
            _ => EventKind::Held,
        };
        let event = Event {
            buyer: self.buyer,
            is_cart: self.is_cart,
            hold_seconds: self.hold_seconds,
            ..Event::new(kind, Line::merge_by_sku(self.lines))
        };
        (event, self.key)
    }
}

impl Receipt {
    pub fn new(event: Event, remaining: Vec<u64>, replayed: bool, clock_skew: ClockSkew) -> Self {
        Self {
            id: event.id,
            expires_at: event
                .get_expiry()
                .map(|time| clock_skew.to_wall_time(event.id, time)),
            lines: event.lines,
            remaining,
            replayed,
        }
    }
}
