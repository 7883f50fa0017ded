//! Connections to the stores. Timeouts, reconnects and failover are handled here, once.

#[cfg(feature = "postgres")]
mod checkout;
mod error;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "cli")]
mod ledger_check;
#[cfg(feature = "cli")]
mod migrations;
#[cfg(feature = "postgres")]
mod postgres;
mod redis;
#[cfg(feature = "cli")]
mod sql;

pub use self::error::{BadAddress, Cause, CauseKind, StoreError};

#[cfg(feature = "etcd")]
pub(crate) use self::etcd::{EtcdClient, QueuePosition};
#[cfg(feature = "postgres")]
pub use self::postgres::Postgres;
#[cfg(feature = "cli")]
pub(crate) use self::postgres::{PostgresError, add_server_option};
#[cfg(feature = "cli")]
pub(crate) use self::redis::{
    Acknowledgements, Address, Candidates, Replica, build_connection_config,
};
pub use self::redis::{Redis, Topology};
pub(crate) use self::redis::{Script, ScriptCall, parse_redis_url};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use self::sql::Mysql;
#[cfg(feature = "cli")]
pub(crate) use self::sql::{
    Database, Isolation, LIST_TRANSACTIONS, Reply, Session, SessionState, SqlError, Value,
    parse_transactions,
};
#[cfg(feature = "postgres")]
pub(crate) use self::{checkout::Checkout, postgres::LOCK_WAIT_SLICE};

/// The counter of request-and-reply exchanges with `store`.
pub(crate) fn create_round_trip_counter(store: &'static str) -> metrics::Counter {
    metrics::counter!("stocklock_store_round_trips_total", "store" => store)
}
