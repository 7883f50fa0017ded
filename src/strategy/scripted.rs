//! No lock at all: Redis runs a script alone, so the check and the write cannot be split.
//!
//! This is the shop's own code on the lab's stock. `atomic` gives each request a script call;
//! `batched` lets concurrent requests share one.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::sync::OnceCell;

use super::context::Context;
use super::{Attempt, Counts, Error, Sale, Strategy, coupon, simulate_work};
use crate::inventory::AdmissionError::{DataLoss, ForeignRedis};
use crate::inventory::{
    self, Batching, DurabilityPolicy, Identifier, Item, LabInventory, Purchase, RuleChanges,
    Settings, ShopConfig,
};
use crate::probe::{self, Step};
use crate::store::Redis;

pub(super) struct Scripted {
    redis: Redis,
    settings: Settings,
    batching: Batching,
    /// Opened on first use, and again if Redis loses it.
    inventory: RwLock<Arc<OnceCell<Arc<LabInventory>>>>,
}

impl Scripted {
    pub fn new(context: &Context, batching: Batching) -> Self {
        let settings = Settings {
            namespace: context.build_namespace(),
            durability: DurabilityPolicy::default(),
            redis_identity: inventory::RedisIdentity::default(),
            config: ShopConfig {
                retention: Some(context.settings.retention),
                ..ShopConfig::default()
            },
        };
        Self {
            redis: context.backends.redis.clone(),
            settings,
            batching,
            inventory: RwLock::default(),
        }
    }

    async fn with_inventory<T, F>(
        &self,
        action: impl Fn(Arc<LabInventory>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, inventory::Error>>,
    {
        let mut has_reopened = false;
        loop {
            let cell = Arc::clone(&self.inventory.read());
            let inventory = match cell.get() {
                Some(opened) => opened,
                None => Box::pin(cell.get_or_try_init(|| self.open_inventory())).await?,
            };
            match action(Arc::clone(inventory)).await {
                Err(inventory::Error::Admission(DataLoss { .. } | ForeignRedis))
                    if !has_reopened =>
                {
                    *self.inventory.write() = Arc::default();
                    has_reopened = true;
                }
                result => return Ok(result?),
            }
        }
    }

    async fn open_inventory(&self) -> Result<Arc<LabInventory>, inventory::Error> {
        LabInventory::open(&self.redis, &self.settings, self.batching)
            .await
            .map(Arc::new)
    }
}

#[async_trait]
impl Strategy for Scripted {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        simulate_work(attempt.work).await;
        probe::reach(Step::Writing).await;
        let purchase = &Purchase {
            buyer: coupon::get_customer(),
            ..Purchase::new(attempt.sku, attempt.quantity, attempt.key)
        };
        let buy = |inventory: Arc<LabInventory>| async move {
            inventory.sales.purchase(purchase.clone()).await
        };
        let receipt = self.with_inventory(buy).await?;
        if !receipt.replayed {
            probe::reach(Step::Wrote(receipt.remaining[0])).await;
        }
        Ok(Sale {
            replayed: receipt.replayed,
            ..Sale::with_remaining(receipt.remaining[0])
        })
    }

    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        let rules = RuleChanges {
            per_buyer_limit: coupon::get_customer().map(|_| Some(1)),
            ..RuleChanges::default()
        };
        let reset = self.with_inventory(|inventory| async move {
            inventory.reset_item(sku, stock, rules).await
        });
        reset.await.map(drop)
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        let item =
            self.with_inventory(|inventory| async move { inventory.items.get_item(sku).await });
        let Item {
            stocked,
            remaining,
            sold,
            ..
        } = item.await?;
        Ok(Counts {
            stocked,
            remaining,
            sold,
        })
    }
}
