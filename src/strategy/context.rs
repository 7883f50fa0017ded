//! What a strategy is built from.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use super::Attempt;
use super::server::Server;
use super::stock_store::StockStore;
use crate::lock::{Claim, Fenced, Watchdog};
use crate::store::{Mysql, Postgres, Redis};

/// The connections that an instance has to each SQL server.
pub const DEFAULT_POOL_SIZE: u16 = 16;

/// The servers that an instance was given.
#[derive(Clone)]
pub struct Backends {
    /// Holds the strategies' stock.
    pub redis: Redis,
    /// Holds the Redis locks, if they are kept apart from the stock.
    pub lock_redis: Option<Redis>,
    pub redlock: Vec<String>,
    pub etcd: Option<String>,
    pub zookeeper: Option<String>,
    /// A pool for the strategies alone: a buyer keeps a connection while it holds or waits.
    pub postgres: Option<Postgres>,
    pub mysql: Option<Mysql>,
}

/// How an instance's strategies behave.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The prefix of every key.
    pub prefix: String,
    pub lease: Duration,
    pub wait: Duration,
    pub handover: Handover,
    /// The interval between two attempts on a lock that polls. By default the lock chooses it.
    pub retry: Option<Duration>,
    /// How many segments a reset of `segmented` makes. At least one.
    pub segments: u16,
    /// How long idempotency keys are kept.
    pub retention: Duration,
    /// Alters the strategies that have this variant.
    pub variant: Option<Variant>,
    /// How far ahead this instance's clock runs.
    pub clock_offset: Duration,
}

/// What the watchdog lock does when its holder is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Handover {
    /// It passes to the next buyer in the same instance, with no round trip
    On,
    /// It goes back to Redis after each sale, as Redisson's does
    Off,
}

/// A strategy with one thing changed, to show why that thing matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    /// The write ignores the lock's token.
    Unfenced,
    /// The stock checks the token only at the write, and the holder never checks its lease.
    UncheckedRead,
    /// The renewal checks only that the key exists.
    UncheckedRenewal,
    /// Waiters keep pooled connections, and the holder needs one to read.
    Pooled,
    /// A buyer tries one segment, and says "sold out" if that one is empty.
    OneSegment,
    /// The client sends an idempotency key. The instance is unchanged.
    Keyed,
    /// The transaction runs under `REPEATABLE READ`.
    RepeatableRead,
    /// The Redis lock is released before the transaction commits.
    UnlockBeforeCommit,
    /// A cart's rows are updated in the order in which the buyer listed them.
    Unsorted,
}

pub(super) struct Context<'a> {
    pub name: &'static str,
    pub server: Server,
    /// The instance's variant, if this strategy has it.
    pub variant: Option<Variant>,
    pub backends: &'a Backends,
    pub settings: &'a Settings,
    pub tasks: &'a TaskTracker,
}

/// How long one strategy's buyers wait for its lock, and hold it.
pub(super) struct Timings {
    pub wait: metrics::Histogram,
    pub hold: metrics::Histogram,
}

impl Settings {
    /// The lease and wait of `attempt`, or else the instance's defaults.
    pub(super) fn build_claim(&self, attempt: &Attempt) -> Claim {
        let lease = attempt.lease.unwrap_or(self.lease);
        Claim::new(lease, attempt.wait.unwrap_or(self.wait))
    }
}

impl std::fmt::Display for Variant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl std::fmt::Display for Handover {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl Context<'_> {
    pub fn build_watchdog(&self) -> Watchdog {
        let lock = Watchdog::new(self.get_lock_redis());
        match self.settings.handover {
            Handover::On => lock,
            Handover::Off => lock.without_handover(),
        }
    }

    pub fn build_fenced(&self) -> Fenced {
        let lock = Fenced::labelled(self.get_lock_redis(), self.name);
        match self.settings.handover {
            Handover::On => lock,
            Handover::Off => lock.without_handover(),
        }
    }

    pub fn build_namespace(&self) -> String {
        format!("{}:lab:{}", self.settings.prefix, self.name)
    }

    pub fn build_stock_store(&self) -> StockStore {
        StockStore::new(self.backends.redis.clone(), self.build_namespace())
    }

    pub fn get_lock_redis(&self) -> Redis {
        let dedicated = self.backends.lock_redis.as_ref();
        dedicated.unwrap_or(&self.backends.redis).clone()
    }

    pub fn create_timings(&self) -> Timings {
        Timings {
            wait: metrics::histogram!("stocklock_lock_wait_seconds", "strategy" => self.name),
            hold: metrics::histogram!("stocklock_lock_hold_seconds", "strategy" => self.name),
        }
    }
}
