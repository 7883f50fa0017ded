//! The ways to deduct stock, and the one table that names them.
//!
//! Start with `naive.rs`. `section.rs` is the same sale under a lock from `crate::lock`.

mod context;
mod coupon;
mod description;
mod failures;
mod locked;
mod locked_stock;
mod naive;
mod optimistic;
mod pooled;
mod pools;
mod reentry;
mod registry;
mod row;
mod scripted;
mod section;
mod segmented;
mod server;
mod sql;
mod sql_rows;
mod stock_store;
mod table;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

pub use self::context::{Backends, DEFAULT_POOL_SIZE, Handover, Settings, Variant};
pub use self::description::Description;
pub use self::registry::Strategies;
pub use self::row::{Phase, Row, Waiting};
pub use self::server::Server;
pub use self::table::{TABLE, find};
use crate::inventory::{self, IdempotencyKey, Identifier};
use crate::lock::{Guard, LockError};
use crate::probe::Probe;
use crate::store::StoreError;
use crate::timer;

/// One buyer's attempt to buy a lab item.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub sku: Identifier,
    pub quantity: u32,
    /// The idempotency key, for strategies that keep them.
    pub key: Option<IdempotencyKey>,
    /// Business time between reading and writing the stock.
    pub work: Duration,
    /// Replaces the instance's lease.
    pub lease: Option<Duration>,
    /// Replaces the instance's wait for a lock. Zero tries once.
    pub wait: Option<Duration>,
}

/// A deduction that was written.
#[derive(Debug, Clone, Default)]
pub struct Sale {
    /// The remaining units of the item, or of the segments that were deducted from.
    pub remaining: u64,
    /// The segments that were deducted from, where stock is split.
    pub segments: Option<Vec<u16>>,
    /// Whether this repeats the response to an earlier attempt with the same key.
    pub replayed: bool,
}

impl Sale {
    fn with_remaining(remaining: u64) -> Self {
        Self {
            remaining,
            ..Self::default()
        }
    }
}

/// An item's counts in one strategy's stock, in units.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// The stock that the last reset set.
    pub stocked: u64,
    pub remaining: u64,
    /// Counted in the same atomic step as each write of `remaining`.
    pub sold: u64,
}

/// Why an attempt did not end in a sale.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("the lock was not free in time")]
    Busy,
    #[error("the lock was lost before the sale was written")]
    LeaseLost,
    #[error("the item was reset during the sale")]
    Reset,
    /// The attempt has a parameter that the strategy would have to ignore.
    #[error("{field}: {reason}")]
    Unsupported { field: &'static str, reason: String },
    #[error(transparent)]
    Inventory(#[from] inventory::Error),
}

const SOLD_OUT: Error = Error::Inventory(inventory::Error::SoldOut);
const UNKNOWN_SKU: Error = Error::Inventory(inventory::Error::UnknownSku);

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Inventory(error.into())
    }
}

impl From<LockError> for Error {
    fn from(error: LockError) -> Self {
        match error {
            LockError::Busy => Self::Busy,
            LockError::Store(error) => error.without_effect().into(),
        }
    }
}

/// A way to deduct stock, with its own separate stock.
#[async_trait]
pub trait Strategy: Send + Sync {
    /// Sells or refuses. Dropping this future ends a wait for a lock; a sale that has its lock runs
    /// to its end.
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error>;

    /// Resets the item to `stock` units and no sales, and frees its locks.
    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error>;

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error>;

    /// The full keys of the item's locks, held or not.
    fn get_lock_keys(&self, _sku: &Identifier) -> Vec<String> {
        Vec::new()
    }

    /// Checks that the lock's server responds.
    async fn check_lock(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// An item's stock, as one sale under a lock reads and then writes it.
#[async_trait]
trait Record: Send {
    /// The units that remain.
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error>;

    /// Sets the units that remain, and counts the difference from the read as sold.
    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error>;
}

/// Runs `sale` in its own task, which neither a client disconnect nor a shutdown cancels.
async fn run_uncancellable<T: Send + 'static>(
    tasks: &TaskTracker,
    sale: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let task = tasks.spawn(Probe::current().scope(sale));
    task.await
        .map_err(|panic| StoreError::Unknown(format!("the sale's task failed: {panic}").into()))?
}

/// Simulates the shop's business logic, such as a payment.
async fn simulate_work(duration: Duration) {
    if !duration.is_zero() {
        timer::sleep_until(Instant::now() + duration).await;
    }
}

/// [`simulate_work`] that stops when the lock reports its lease lost. A pause can still come after
/// this.
async fn simulate_work_while_held(duration: Duration, guard: &Guard) -> Result<(), Error> {
    tokio::select! {
        biased;
        () = simulate_work(duration) => {}
        () = guard.lost() => {}
    }
    match guard.is_lost() {
        true => Err(Error::LeaseLost),
        false => Ok(()),
    }
}

async fn record_duration<T>(histogram: &metrics::Histogram, step: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let output = step.await;
    histogram.record(started.elapsed());
    output
}
