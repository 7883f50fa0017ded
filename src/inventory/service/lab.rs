//! The shop's sales path on disposable stock, for the lab's `atomic` and `batched` strategies.
//!
//! It waits for no replica and remembers no history, so it must never hold real stock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::background_tasks::BackgroundTasks;
use super::batcher::Batching;
use super::items::ItemService;
use super::metrics::SalesMetrics;
use super::sales::SalesService;
use crate::inventory::Error;
use crate::inventory::discovery::{Discovery, Settings};
use crate::inventory::domain::{Identifier, Item, RuleChanges, ShopMetadata, trim_rule};
use crate::inventory::storage::meta::InitialState;
use crate::inventory::storage::{
    Access, ItemWrite, LegacyFormat, Mutation, PartitionReader, PartitionStore, PartitionWriter,
    Query, Reply, Sweep,
};
use crate::store::Redis;

/// Nothing is urgent here: there are no holds, replicas or ledger.
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

pub struct LabInventory {
    pub sales: SalesService<VolatilePartition>,
    pub items: ItemService<VolatilePartition>,
    _tasks: BackgroundTasks,
}

pub struct VolatilePartition {
    store: PartitionStore,
    shop: ShopMetadata,
}

impl LabInventory {
    /// Creates whatever Redis lacks.
    pub async fn open(
        redis: &Redis,
        settings: &Settings,
        batching: Batching,
    ) -> Result<Self, Error> {
        let opened = Discovery::new(redis, None, settings)
            .open_for_writing(InitialState::Running, |_| Ok(()))
            .await?;
        let shop = opened.metadata;
        let mut tasks = BackgroundTasks::default();
        let mut partitions = Vec::new();
        for partition in opened.partitions {
            let partition = Arc::new(VolatilePartition {
                store: partition.store,
                shop: shop.clone(),
            });
            tasks.spawn(Arc::clone(&partition).run_trim_loop());
            partitions.push(partition);
        }
        let metrics = Arc::new(SalesMetrics::new_disabled());
        let without_holds = partitions
            .iter()
            .map(|partition| (Arc::clone(partition), None))
            .collect();
        Ok(Self {
            sales: SalesService::spawn(&shop, without_holds, &metrics, batching, &mut tasks),
            items: ItemService::spawn(&shop, &partitions, &metrics, batching, &mut tasks),
            _tasks: tasks,
        })
    }

    /// Replaces an item, whatever has been sold.
    pub async fn reset_item(
        &self,
        sku: &Identifier,
        stock: u64,
        rules: RuleChanges,
    ) -> Result<Item, Error> {
        self.items
            .write_item(ItemWrite::Reset { stock }, sku, rules)
            .await
    }
}

impl VolatilePartition {
    /// Checks only that the partition exists and is this inventory's.
    fn build_guard(&self) -> Access<'_> {
        Access::Guarded {
            shop_id: &self.shop.id,
            known_entry: None,
        }
    }

    async fn run_trim_loop(self: Arc<Self>) {
        let mut trim_before_ms = 0;
        loop {
            sleep(TRIM_INTERVAL).await;
            let sweep = Sweep {
                shop: self.shop.clone(),
                state_if_absent: InitialState::Running,
                known_entry: None,
                loss_accepted_ms: 0,
                ledger_id: None,
                has_ledger: false,
                admitted_process: None,
                trim_before_ms,
                max_replicas: 0,
            };
            // A failure only postpones the trimming.
            if let Ok(reply) = self.store.execute(sweep, Access::Unguarded).await {
                trim_before_ms = trim_rule::get_cutoff_ms(
                    reply.newest_entry,
                    reply.output.now_ms,
                    None,
                    self.shop.retention,
                );
            }
        }
    }
}

impl PartitionReader for VolatilePartition {
    fn number(&self) -> u8 {
        self.store.number()
    }

    fn legacy_format(&self) -> Option<&'static dyn LegacyFormat> {
        self.store.legacy_format()
    }

    fn query<Q: Query>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<Reply<Q::Output>, Error>> + Send {
        self.store.execute(query, self.build_guard())
    }
}

impl PartitionWriter for VolatilePartition {
    fn is_cluster(&self) -> bool {
        self.store.is_cluster()
    }

    fn get_retention(&self) -> Duration {
        self.shop.retention
    }

    async fn commit<M: Mutation>(&self, mutation: M) -> Result<Reply<M::Output>, Error> {
        let (reply, _) = self.store.commit(mutation, self.build_guard(), 0).await?;
        Ok(reply)
    }
}
