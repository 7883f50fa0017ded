//! The shop: items, orders and the ledger. It knows no lock and no HTTP.
//!
//! Every change is one Lua script that writes the stock, the event and the idempotency record
//! together. A response is sent only when Redis and the required replicas have the change.
//!
//! There are five entry points, each with only the access that it needs: [`Shop`], [`LabInventory`],
//! [`Auditor`], [`Restorer`] and [`Configurator`].

mod discovery;
mod domain;
mod durability;
mod error;
mod failure_log;
mod key_index;
mod ledger;
mod migration;
mod prefetch;
mod recovery;
mod service;
mod storage;

pub use self::discovery::Settings;
pub use self::domain::{
    Conflict, Event, EventId, EventKind, FeedCursor, FeedPage, IdempotencyKey, Identifier,
    InvalidEventId, InvalidIdentifier, Item, ItemPage, Line, MAX_HOLD_SECONDS, MAX_LINES,
    MAX_PARTITIONS, MAX_STOCK, Order, OrderAction, OrderConflict, OrderStatus, Purchase, Receipt,
    Refund, RefundPart, RuleChanges, Rules, ShopConfig, deserialize_nullable,
};
pub use self::durability::DurabilityPolicy;
pub use self::error::{AdmissionError, Error, UnsafeSetting};
pub use self::ledger::RedisIdentity;
pub use self::recovery::{
    AuditReport, Auditor, Configurator, RestoreOptions, RestoreReport, Restorer,
};
pub use self::service::{
    BATCH_SIZE_METRIC, BackgroundTasks, Batching, LabInventory, PendingShop, Shop,
};
