//! Creating, reading and listing items, and changing their rules.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::background_tasks::BackgroundTasks;
use super::batcher::{
    BatchExecutor, Batcher, Batching, Job, QueuedJob, fail_all, send_results_in_order,
};
use super::metrics::SalesMetrics;
use crate::inventory::Error;
use crate::inventory::domain::{Identifier, Item, ItemPage, RuleChanges, Rules, ShopMetadata};
use crate::inventory::storage::item_record::ItemRecord;
use crate::inventory::storage::{
    ItemWrite, ListItems, PartitionReader, PartitionWriter, ReadItems, WriteItem,
};

pub struct ItemService<W> {
    shop: ShopMetadata,
    partitions: Vec<(Arc<W>, Batcher<ItemRead>)>,
    metrics: Arc<SalesMetrics>,
}

struct ItemRead(Identifier);

impl Job for ItemRead {
    type Output = Item;
}

impl<R: PartitionReader> BatchExecutor<ItemRead> for R {
    async fn execute_batch(&self, batch: Vec<QueuedJob<ItemRead>>) {
        let (query, indexes) = ReadItems::new(batch.iter().map(|queued| &*queued.job.0));
        match self.query(query).await {
            Ok(reply) => send_results_in_order(
                batch,
                indexes.into_iter().map(|index| reply.output[index].clone()),
            ),
            Err(error) => fail_all(batch, &error),
        }
    }
}

impl<W: PartitionWriter> ItemService<W> {
    pub(super) fn spawn(
        shop: &ShopMetadata,
        partitions: &[Arc<W>],
        metrics: &Arc<SalesMetrics>,
        batching: Batching,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let partitions = partitions.iter().map(|partition| {
            (
                Arc::clone(partition),
                Batcher::spawn(Arc::clone(partition), batching, tasks),
            )
        });
        Self {
            shop: shop.clone(),
            partitions: partitions.collect(),
            metrics: Arc::clone(metrics),
        }
    }

    /// Repeating the call changes nothing. Other values for the same SKU are a conflict.
    pub async fn create_item(
        &self,
        sku: &Identifier,
        stock: u64,
        rules: Rules,
    ) -> Result<Item, Error> {
        self.write_item(ItemWrite::Create { stock }, sku, rules.into())
            .await
    }

    pub async fn change_rules(
        &self,
        sku: &Identifier,
        changes: RuleChanges,
    ) -> Result<Item, Error> {
        self.write_item(ItemWrite::ChangeRules, sku, changes).await
    }

    pub async fn get_item(&self, sku: &Identifier) -> Result<Item, Error> {
        let (_, reads) = &self.partitions[self.shop.get_partition_index(sku)];
        reads.submit(ItemRead(sku.clone())).await
    }

    /// Up to `limit` items whose SKUs come after `after`, in byte order. An item whose record is
    /// damaged is omitted; the audit names it.
    pub async fn list_items(
        &self,
        after: Option<&Identifier>,
        limit: u16,
    ) -> Result<ItemPage, Error> {
        let after = after.map_or("", |sku| sku);
        // One extra item shows whether another page follows.
        let mut records = self.list_records(after, limit.saturating_add(1)).await?;
        let has_more = records.len() > limit.into();
        records.truncate(limit.into());
        let next = records
            .last()
            .filter(|_| has_more)
            .map(|(sku, _)| sku.clone());
        let items = records
            .into_iter()
            .filter_map(|(sku, record)| Some((sku, record.ok()?.to_item().ok()?)));
        Ok(ItemPage {
            items: items.collect(),
            next,
        })
    }

    pub(super) async fn write_item(
        &self,
        write: ItemWrite,
        sku: &Identifier,
        rules: RuleChanges,
    ) -> Result<Item, Error> {
        let (partition, _) = &self.partitions[self.shop.get_partition_index(sku)];
        let mutation = WriteItem::new(write, sku, rules, partition.is_cluster());
        let event = mutation.event().clone();
        let output = partition.commit(mutation).await?.require_replicated()?;
        if output.is_written() {
            self.metrics.record_event(&event);
        }
        output.into_item(sku)
    }

    /// At least the first `count` records after `after`, or all of them, in order.
    async fn list_records(
        &self,
        after: &str,
        count: u16,
    ) -> Result<Vec<(Identifier, Result<ItemRecord, Error>)>, Error> {
        // SKUs spread evenly, so twice the average from each partition is nearly always enough.
        let mut limit = count.min(2 * (count / self.partitions.len() as u16) + 4);
        // This ends at the latest when `limit` reaches `count`.
        loop {
            let queries = self.partitions.iter().map(|(partition, _)| {
                partition.query(ListItems {
                    after: after.to_owned(),
                    limit,
                })
            });
            let replies = try_join_all(queries).await?;
            let last_of_full_pages = replies
                .iter()
                .filter_map(|reply| reply.output.items.get(usize::from(limit) - 1));
            let complete_up_to = last_of_full_pages.map(|(sku, _)| sku.clone()).min();
            let mut records: Vec<_> = replies
                .into_iter()
                .flat_map(|reply| reply.output.items)
                .collect();
            records.retain(|(sku, _)| complete_up_to.as_ref().is_none_or(|last| sku <= last));
            if complete_up_to.is_none() || records.len() >= count.into() {
                records.sort_by(|(a, _), (b, _)| a.cmp(b));
                return Ok(records);
            }
            limit = limit.saturating_mul(2);
        }
    }
}
