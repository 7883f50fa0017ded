//! Stock and orders in SQL. Each design is one file, and runs on Postgres and on MySQL.
//!
//! Start with `naive.rs`. This file gives a design its connection and its retries.

mod naive;
mod row;
mod serializable;
mod skip_locked;
mod stock;
mod transaction;
mod update;
mod version;
mod watchdog;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use self::skip_locked::MAX_BATCH_SIZE;
use self::transaction::{Abort, SaleResult, Shelf, Transaction};
use super::context::{Context, Settings, Variant};
use super::section::release_lock;
use super::stock_store::RESET_LOCK_TIMEOUT;
use super::{Attempt, Counts, Error, Sale, Strategy, reentry, run_uncancellable, simulate_work};
use crate::inventory::{self, Identifier};
use crate::lock::{Claim, Guard, Lock};
use crate::probe::{self, Step};
use crate::store::{self, Database, Isolation, StoreError};

/// The pause before a retry is random, up to a limit that doubles from the first to the second.
const MIN_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(256);
/// Each wait of a reset is twice as long as the last, since it loses its place in the queue between them.
/// Together they outlast the longest work, a minute.
const MAX_RESET_ATTEMPTS: u32 = 6;
/// A reset and a count read every order of the item.
const MAINTENANCE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Design {
    Naive,
    Row,
    Update,
    Version,
    Serializable,
    SkipLocked,
    Watchdog,
}

pub(super) struct SqlStrategy {
    seller: Arc<Seller>,
    shelf: Arc<Shelf>,
    /// Only `Design::Watchdog` has one.
    lock: Option<Arc<dyn Lock>>,
    settings: Settings,
    tasks: TaskTracker,
}

struct Seller {
    design: Design,
    variant: Option<Variant>,
    retries: metrics::Counter,
    deadlocks: metrics::Counter,
}

impl Seller {
    async fn try_sell(
        &self,
        transaction: &mut Transaction,
        lock: &mut Option<Guard>,
    ) -> SaleResult {
        let has_variant = |variant| self.variant == Some(variant);
        match self.design {
            Design::Naive if has_variant(Variant::RepeatableRead) => {
                naive::sell(transaction, Isolation::RepeatableRead).await
            }
            Design::Naive => naive::sell(transaction, transaction.get_default_isolation()).await,
            Design::Row => row::sell(transaction).await,
            Design::Update => update::sell(transaction, !has_variant(Variant::Unsorted)).await,
            Design::Version => version::sell(transaction).await,
            Design::Serializable => serializable::sell(transaction).await,
            Design::SkipLocked => skip_locked::sell(transaction).await,
            Design::Watchdog => {
                watchdog::sell(transaction, lock, has_variant(Variant::UnlockBeforeCommit)).await
            }
        }
    }

    async fn sell_with_retries(
        &self,
        transaction: &mut Transaction,
        lock: &mut Option<Guard>,
    ) -> SaleResult {
        let mut backoff = MIN_BACKOFF;
        loop {
            let mut result = self.try_sell(transaction, lock).await;
            transaction.roll_back().await;
            if let Err(Abort::DuplicateKey) = result {
                result = stock::replay_order(transaction).await;
            }
            self.deadlocks
                .increment(matches!(result, Err(Abort::Deadlock)).into());
            let step = match result {
                // Under `SERIALIZABLE`, a deadlock is how MySQL refuses a stale write.
                Err(Abort::Deadlock) if transaction.isolation != Isolation::Serializable => {
                    Step::Deadlocked
                }
                Err(Abort::Conflict | Abort::Deadlock) => Step::Refused,
                result => return result,
            };
            probe::reach(step).await;
            if transaction.is_overdue() {
                return result;
            }
            self.retries.increment(1);
            tokio::time::sleep(backoff.mul_f32(fastrand::f32())).await;
            backoff = MAX_BACKOFF.min(2 * backoff);
        }
    }
}

impl SqlStrategy {
    pub fn new(context: &Context, database: Database, design: Design) -> Self {
        let strategy = context.name;
        Self {
            seller: Arc::new(Seller {
                design,
                variant: context.variant,
                retries: metrics::counter!("stocklock_transaction_retries_total", "strategy" => strategy),
                deadlocks: metrics::counter!("stocklock_deadlocks_total", "strategy" => strategy),
            }),
            shelf: Arc::new(Shelf {
                round_trips: store::create_round_trip_counter(database.select("postgres", "mysql")),
                database,
                namespace: context.build_namespace(),
                redis_store: context.build_stock_store(),
                timings: context.create_timings(),
                has_tables: tokio::sync::OnceCell::new(),
            }),
            lock: (design == Design::Watchdog).then(|| Arc::new(context.build_watchdog()) as _),
            settings: context.settings.clone(),
            tasks: context.tasks.clone(),
        }
    }

    fn build_lock_name(&self, sku: &str) -> String {
        self.shelf.redis_store.build_lock_name(sku, 0)
    }

    async fn acquire_lock(&self, sku: &str, claim: Claim) -> Result<Option<Guard>, Error> {
        match &self.lock {
            Some(lock) => Ok(Some(lock.acquire(&self.build_lock_name(sku), claim).await?)),
            None => Ok(None),
        }
    }

    /// A connection for statements that are no order.
    async fn open_item(&self, sku: &Identifier) -> Result<Transaction, Error> {
        let attempt = Attempt {
            sku: sku.clone(),
            quantity: 0,
            key: None,
            work: Duration::ZERO,
            lease: None,
            wait: None,
        };
        let mut transaction = Transaction::open(&self.shelf, attempt, MAINTENANCE_TIMEOUT).await?;
        transaction.max_run_time = MAINTENANCE_TIMEOUT;
        Ok(transaction)
    }

    async fn try_reset(&self, sku: &Identifier, stock: u64, wait: Duration) -> Result<(), Error> {
        let guard = self
            .acquire_lock(sku, Claim::new(self.settings.lease, wait))
            .await?;
        let mut transaction = self.open_item(sku).await?;
        transaction.deadline = Instant::now() + wait;
        let result = stock::reset_item(&mut transaction, stock).await;
        transaction.roll_back().await;
        if let Some(guard) = guard {
            _ = guard.release().await;
        }
        result.map_err(Abort::into_error)
    }

    /// MySQL does not say who has locked a row, so there only a Redis lock can be freed.
    async fn free_locks(&self, sku: &Identifier) -> Result<(), Error> {
        if let Some(lock) = &self.lock {
            lock.clear(&self.build_lock_name(sku))
                .await
                .map_err(StoreError::without_effect)?;
        }
        if let Database::Postgres(_) = self.shelf.database {
            let mut transaction = self.open_item(sku).await?;
            transaction
                .query(stock::TERMINATE_HOLDERS, &[])
                .await
                .map_err(Abort::into_error)?;
        }
        Ok(())
    }

    /// `None` if the item is new.
    async fn find_sold_count(&self, sku: &Identifier) -> Result<Option<u64>, Error> {
        match self.get_counts(sku).await {
            Err(Error::Inventory(inventory::Error::UnknownSku)) => Ok(None),
            counts => Ok(Some(counts?.sold)),
        }
    }
}

#[async_trait]
impl Strategy for SqlStrategy {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        match self.seller.design {
            Design::Update => {
                simulate_work(attempt.work).await;
                probe::reach(Step::Writing).await;
            }
            Design::SkipLocked if u64::from(attempt.quantity) > MAX_BATCH_SIZE => {
                let reason =
                    format!("an order locks a row for each unit, and may have {MAX_BATCH_SIZE}");
                return Err(Error::Unsupported {
                    field: "quantity",
                    reason,
                });
            }
            _ => {}
        }
        // The lock comes before the connection, so that its waiters keep none.
        let claim = self.settings.build_claim(&attempt);
        let mut guard = self.acquire_lock(&attempt.sku, claim).await?;
        if let Some((lock, guard)) = self.lock.as_ref().zip(guard.as_ref()) {
            probe::reach(Step::Acquired(None)).await;
            if probe::get_role().reenters {
                reentry::lock_again(guard, &**lock, &self.build_lock_name(&attempt.sku), claim)
                    .await?;
            }
        }
        let mut transaction = Transaction::open(&self.shelf, attempt, claim.wait).await?;
        let _cancel_on_drop = transaction.abandoned.clone().drop_guard();
        let seller = Arc::clone(&self.seller);
        run_uncancellable(&self.tasks, async move {
            let sale = seller.sell_with_retries(&mut transaction, &mut guard).await;
            drop(transaction);
            if let Some(guard) = guard {
                release_lock(guard).await;
            }
            sale.map_err(Abort::into_error)
        })
        .await
    }

    /// A lock is stuck if it stays held while the item has no sales and no heartbeat.
    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        let mut before = None;
        for attempt in 0..MAX_RESET_ATTEMPTS {
            match self
                .try_reset(sku, stock, RESET_LOCK_TIMEOUT * (1 << attempt))
                .await
            {
                Err(Error::Busy) => {}
                result => return result,
            }
            let sold_count = self.find_sold_count(sku).await?;
            if before.replace(sold_count) == Some(sold_count)
                && !self.shelf.redis_store.has_heartbeat(sku).await?
            {
                self.free_locks(sku).await?;
            }
        }
        Err(Error::Busy)
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        stock::read_counts(&mut self.open_item(sku).await?)
            .await
            .map_err(Abort::into_error)
    }

    fn get_lock_keys(&self, sku: &Identifier) -> Vec<String> {
        Vec::from_iter(
            self.lock
                .iter()
                .map(|lock| lock.key(&self.build_lock_name(sku))),
        )
    }
}
