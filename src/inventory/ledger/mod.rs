//! The SQL ledger: a permanent copy of the event streams. `migrations/` has its tables.

mod binding;
mod client;
mod comparison;
mod event_log;
mod exporter;
mod rows;
mod writer_rule;

pub use self::client::{Ledger, LedgerPosition, STARTUP_TIMEOUT};
pub use self::comparison::Comparison;
pub use self::event_log::{EventLog, EventPages, get_next_entry, read_ledger_pages};
pub use self::exporter::{Archive, LedgerExporter};
pub use self::writer_rule::{RedisIdentity, Role, WriterState};
