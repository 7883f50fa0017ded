//! The strategy of each lock: one stock record, sold through the section.

use std::sync::Arc;

use async_trait::async_trait;

use super::context::{Context, Variant};
use super::coupon::Coupon;
use super::locked_stock::LockedStock;
use super::pooled::SmallPool;
use super::stock_store::WithoutLossDetection;
use super::{Attempt, Counts, Error, Record, Sale, Strategy, reentry};
use crate::inventory::Identifier;
use crate::lock::Lock;

pub(super) struct Locked {
    locked: LockedStock,
    fenced: bool,
    unchecked_read: bool,
    small_pool: Option<SmallPool>,
}

impl Locked {
    pub fn new(context: &Context, lock: Arc<dyn Lock>) -> Self {
        let has_variant = |variant| context.variant == Some(variant);
        let small_pool =
            has_variant(Variant::Pooled).then(|| SmallPool::new(&context.backends.redis));
        let unchecked_read = has_variant(Variant::UncheckedRead);
        Self {
            fenced: lock.properties().fencing && !has_variant(Variant::Unfenced),
            unchecked_read,
            locked: match &small_pool {
                Some(pool) => LockedStock::new(context, pool.wrap_lock(lock)),
                None if unchecked_read => {
                    LockedStock::new(context, Arc::new(WithoutLossDetection(lock)))
                }
                None => LockedStock::new(context, lock),
            },
            small_pool,
        }
    }
}

#[async_trait]
impl Strategy for Locked {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        let LockedStock { store, section, .. } = &self.locked;
        let sku = &attempt.sku;
        let claim = self.locked.settings.build_claim(&attempt);
        let lock_name = store.build_lock_name(sku, 0);
        let record: Box<dyn Record> = match &self.small_pool {
            Some(pool) => pool.wrap_record(store.open_plain_record(sku)),
            None if self.unchecked_read => Box::new(store.open_unchecked_read_record(sku)),
            None if self.fenced => Box::new(store.open_fenced_record(sku, &[0])),
            None => Box::new(store.open_plain_record(sku)),
        };
        let record = Coupon::from_role(store, sku).wrap_record(record);
        let record = reentry::wrap_record(record, &section.lock, &lock_name, claim);
        self.locked.sell(&lock_name, claim, record, attempt).await
    }

    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        self.locked.reset(sku, stock, 1).await
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        Ok(self.locked.store.read_segments(sku).await?.0)
    }

    fn get_lock_keys(&self, sku: &Identifier) -> Vec<String> {
        self.locked.get_lock_keys(sku, 1)
    }

    async fn check_lock(&self) -> Result<(), Error> {
        self.locked.check_lock().await
    }
}
