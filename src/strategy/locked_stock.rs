//! A strategy's stock with its lock: sales, resets and health checks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::context::{Context, Settings};
use super::section::Section;
use super::stock_store::{RESET_LOCK_TIMEOUT, StockStore};
use super::{Attempt, Error, Record, Sale};
use crate::inventory::Error::{SoldOut, UnknownSku};
use crate::lock::{Claim, Guard, Lock, LockError};
use crate::store::StoreError;

pub(super) struct LockedStock {
    pub store: StockStore,
    pub section: Section,
    pub settings: Settings,
    /// For each reset in progress: its SKU, and whether a buyer here has since found it sold out.
    resets: Mutex<Vec<(String, Weak<AtomicBool>)>>,
}

impl LockedStock {
    pub fn new(context: &Context, lock: Arc<dyn Lock>) -> Self {
        let timings = context.create_timings();
        let tasks = context.tasks.clone();
        Self {
            store: context.build_stock_store(),
            section: Section {
                lock,
                timings,
                tasks,
            },
            settings: context.settings.clone(),
            resets: Mutex::default(),
        }
    }

    /// The section, with the liveness signals that a reset checks.
    pub async fn sell(
        &self,
        lock_name: &str,
        claim: Claim,
        mut record: Box<dyn Record>,
        attempt: Attempt,
    ) -> Result<Sale, Error> {
        if let Some(heartbeat) = self.store.create_heartbeat(&attempt) {
            record = heartbeat.wrap_record(record);
        }
        let sku = attempt.sku.clone();
        let sale = self.section.sell(lock_name, claim, record, attempt).await;
        if let Err(Error::Inventory(SoldOut)) = sale {
            let resets = self.resets.lock();
            let item_resets = resets.iter().filter(|(reset_sku, _)| *reset_sku == *sku);
            let flags = item_resets.filter_map(|(_, flag)| flag.upgrade());
            flags.for_each(|flag| flag.store(true, Relaxed));
        }
        sale
    }

    /// Replaces the stock, and frees the locks that are stuck.
    ///
    /// A lock is stuck if it stays held while the item has no sales, refusals or heartbeat.
    /// Breaking one that is only busy would admit two buyers. A live holder does no harm: its write
    /// finds that the generation has changed.
    pub async fn reset(&self, sku: &str, stock: u64, segments: u16) -> Result<(), Error> {
        let before = self.get_remaining_per_segment(sku).await?;
        let found_sold_out = self.watch_for_sold_out(sku);
        let lock = &self.section.lock;
        let first_guard = Mutex::new(None::<Guard>);
        // Concurrently, as there can be a thousand. Buyers lock in ascending order, so only the
        // first lock can be kept without the risk of a deadlock.
        let probe_lock = async |segment| {
            let name = self.store.build_lock_name(sku, segment);
            let claim = Claim::new(self.settings.lease, RESET_LOCK_TIMEOUT);
            match lock.acquire(&name, claim).await {
                Ok(guard) if segment == 0 => *first_guard.lock() = Some(guard),
                Ok(guard) => _ = guard.release().await,
                Err(LockError::Busy) => return Ok(Some(name)),
                Err(LockError::Store(error)) => return Err(error.without_effect()),
            }
            Ok(None)
        };
        let held_locks = try_join_all((0..segments).map(probe_lock)).await?;
        let held_locks: Vec<_> = held_locks.into_iter().flatten().collect();
        let are_stuck = !held_locks.is_empty()
            && !found_sold_out.load(Relaxed)
            && self.get_remaining_per_segment(sku).await? == before
            && !self.store.has_heartbeat(sku).await?;
        if are_stuck {
            let cleared = try_join_all(held_locks.iter().map(|name| lock.clear(name))).await;
            cleared.map_err(StoreError::without_effect)?;
        }
        let reset = self.store.reset(sku, stock, segments).await;
        if let Some(guard) = first_guard.into_inner() {
            _ = guard.release().await;
        }
        reset
    }

    fn watch_for_sold_out(&self, sku: &str) -> Arc<AtomicBool> {
        let flag = Arc::default();
        let mut resets = self.resets.lock();
        resets.retain(|(_, flag)| flag.strong_count() > 0);
        resets.push((sku.to_owned(), Arc::downgrade(&flag)));
        flag
    }

    /// The units in each segment. Empty if the item is new.
    async fn get_remaining_per_segment(&self, sku: &str) -> Result<Vec<u64>, Error> {
        match self.store.read_segments(sku).await {
            Err(Error::Inventory(UnknownSku)) => Ok(Vec::new()),
            result => Ok(result?.1.remaining),
        }
    }

    pub fn get_lock_keys(&self, sku: &str, segments: u16) -> Vec<String> {
        let names = (0..segments).map(|segment| self.store.build_lock_name(sku, segment));
        names.map(|name| self.section.lock.key(&name)).collect()
    }

    pub async fn check_lock(&self) -> Result<(), Error> {
        let cleared = self
            .section
            .lock
            .clear(&self.store.build_health_check_lock_name())
            .await;
        Ok(cleared.map_err(StoreError::without_effect)?)
    }
}
