//! Events: what the stream and the ledger record of each change to the shop.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{EventId, Identifier, RuleChanges, UnitCounts, to_timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// The item was created.
    Stocked,
    /// Stock was added or written off.
    Adjusted,
    /// An order was placed and sold at once.
    Sold,
    /// An order was placed as a hold.
    Held,
    /// A hold was given more time.
    Extended,
    /// A hold became a sale.
    Confirmed,
    /// A hold was released.
    Cancelled,
    /// A hold ran out.
    Expired,
    /// Some or all of a sale was returned.
    Refunded,
    /// An idempotency key was barred.
    Voided,
    /// The item's limit or window was changed.
    RulesChanged,
}

/// One change. An order's lines are sorted by SKU, and each SKU appears once.
///
/// The stream stores these fields in this order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Zero until the event is stored.
    #[serde(skip)]
    pub id: EventId,
    pub kind: EventKind,
    pub lines: Vec<Line>,
    pub buyer: Option<Identifier>,
    /// The idempotency key of its order, or of its adjustment.
    pub key: Option<Identifier>,
    /// Whether its order was placed as a list of items.
    pub is_cart: bool,
    pub hold_seconds: u32,
    /// The order that it changes, if it does not place one.
    pub changed_order: Option<EventId>,
    #[serde(with = "as_json")]
    pub detail: Option<Box<EventDetail>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub sku: Identifier,
    /// In units. Negative only for a write-off.
    pub quantity: i64,
}

/// The fields that only a few kinds of event have. They are stored as JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventDetail {
    /// The new expiry time of an extended hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// A refund's own idempotency key, and a digest of its parameters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refund: Option<(Identifier, u64)>,
    /// Whether a refund's units are written off by the events that follow it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub written_off: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<RuleChanges>,
    /// A digest of the item's initial stock and rules.
    #[serde(rename = "created_as", skip_serializing_if = "Option::is_none")]
    pub creation_digest: Option<u64>,
}

impl EventKind {
    pub const ALL: [Self; 11] = [
        Self::Stocked,
        Self::Adjusted,
        Self::Sold,
        Self::Held,
        Self::Extended,
        Self::Confirmed,
        Self::Cancelled,
        Self::Expired,
        Self::Refunded,
        Self::Voided,
        Self::RulesChanged,
    ];

    /// Its name in the stream, the ledger and the feed.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stocked => "stocked",
            Self::Adjusted => "adjusted",
            Self::Sold => "sold",
            Self::Held => "held",
            Self::Extended => "extended",
            Self::Confirmed => "confirmed",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
            Self::Refunded => "refunded",
            Self::Voided => "voided",
            Self::RulesChanged => "rules_changed",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == name)
    }

    pub fn places_order(self) -> bool {
        matches!(self, Self::Sold | Self::Held)
    }

    /// The change that a line of `quantity` units makes to its item's counts.
    pub fn get_unit_delta(self, quantity: i64) -> UnitCounts {
        let (stocked, sold, held) = match self {
            Self::Stocked | Self::Adjusted => (quantity, 0, 0),
            Self::Sold => (0, quantity, 0),
            Self::Held => (0, 0, quantity),
            Self::Confirmed => (0, quantity, -quantity),
            Self::Cancelled | Self::Expired => (0, 0, -quantity),
            Self::Refunded => (0, -quantity, 0),
            Self::Extended | Self::Voided | Self::RulesChanged => (0, 0, 0),
        };
        UnitCounts {
            stocked,
            sold,
            held,
        }
    }
}

impl Event {
    pub fn new(kind: EventKind, lines: Vec<Line>) -> Self {
        Self {
            id: EventId::default(),
            kind,
            lines,
            buyer: None,
            key: None,
            is_cart: false,
            hold_seconds: 0,
            changed_order: None,
            detail: None,
        }
    }

    pub fn for_item(kind: EventKind, sku: &Identifier, quantity: i64) -> Self {
        let sku = sku.clone();
        Self::new(kind, vec![Line { sku, quantity }])
    }

    pub fn with_detail(mut self, detail: EventDetail) -> Self {
        self.detail = Some(Box::new(detail));
        self
    }

    /// The order that it places or changes.
    pub fn get_order_id(&self) -> Option<EventId> {
        (self.kind.places_order().then_some(self.id)).or(self.changed_order)
    }

    /// The expiry time of the hold that it places or extends.
    pub fn get_expiry(&self) -> Option<Timestamp> {
        match self.hold_seconds {
            0 => self.detail.as_ref()?.expires_at,
            seconds => Some(to_timestamp(self.id.entry.ms + i64::from(seconds) * 1000)),
        }
    }

    /// The number of its positions in a stream entry, and of its rows in the ledger.
    pub fn get_row_count(&self) -> u16 {
        self.lines.len().max(1) as u16
    }
}

impl Line {
    /// Sorts `lines` by SKU, and sums the quantities of equal SKUs.
    pub fn merge_by_sku(mut lines: Vec<Self>) -> Vec<Self> {
        lines.sort_by(|a, b| a.sku.cmp(&b.sku));
        lines.dedup_by(|next, kept| {
            let is_same = next.sku == kept.sku;
            kept.quantity += if is_same { next.quantity } else { 0 };
            is_same
        });
        lines
    }
}

mod as_json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::EventDetail;

    pub fn serialize<S: Serializer>(
        detail: &Option<Box<EventDetail>>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let json = detail.as_ref().map(serde_json::to_string).transpose();
        json.map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Box<EventDetail>>, D::Error> {
        let json = Option::<String>::deserialize(deserializer)?;
        let detail = json.as_deref().map(serde_json::from_str).transpose();
        detail.map_err(de::Error::custom)
    }
}
