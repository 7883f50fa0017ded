//! The shop's data types and rules, as pure functions. Nothing here performs I/O or reads a clock.

mod clock_skew;
mod config;
mod conflict;
mod event;
mod event_id;
mod feed;
mod identifier;
mod item;
mod order;
mod purchase;
mod replay;
mod rules;
pub mod trim_rule;

pub use self::clock_skew::ClockSkew;
pub use self::config::{MAX_PARTITIONS, ShopConfig, ShopMetadata, get_hash_tag};
pub use self::conflict::Conflict;
pub use self::event::{Event, EventDetail, EventKind, Line};
pub use self::event_id::{EntryId, EventId, InvalidEventId, to_timestamp};
pub use self::feed::{FeedCursor, FeedPage};
pub use self::identifier::{IdempotencyKey, Identifier, InvalidIdentifier};
pub use self::item::{Item, ItemPage, MAX_STOCK, UnitCounts};
pub use self::order::{Order, OrderAction, OrderConflict, OrderStatus, Refund, RefundPart};
pub use self::purchase::{MAX_HOLD_SECONDS, MAX_LINES, Purchase, Receipt};
pub use self::replay::{Replay, ReplayError};
pub use self::rules::{RuleChanges, Rules, deserialize_nullable};
