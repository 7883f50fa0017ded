//! Reads orders and idempotency records in batches.

use super::batcher::{BatchExecutor, Job, QueuedJob, fail_all, send_results};
use crate::inventory::Error;
use crate::inventory::domain::EventId;
use crate::inventory::durability::GuardedPartition;
use crate::inventory::storage::idempotency::RequestId;
use crate::inventory::storage::{OrderSources, PartitionReader, ReadOrders, ReadVersion};

/// An atomic read of an order, an idempotency record, or both.
pub(super) struct Lookup {
    pub order_id: Option<EventId>,
    pub request_id: Option<RequestId>,
}

pub(super) struct Snapshot {
    pub version: ReadVersion,
    pub order: Option<OrderSources>,
    /// Empty if it does not exist.
    pub idempotency_record: Vec<u8>,
}

impl Job for Lookup {
    type Output = Snapshot;
}

impl BatchExecutor<Lookup> for GuardedPartition {
    async fn execute_batch(&self, mut batch: Vec<QueuedJob<Lookup>>) {
        while !batch.is_empty() {
            if let Err(error) = complete_first_lookups(self, &mut batch).await {
                return fail_all(batch, &error);
            }
        }
    }
}

/// Completes as many of the first lookups as fit one reply, which is at least one.
async fn complete_first_lookups(
    partition: &GuardedPartition,
    batch: &mut Vec<QueuedJob<Lookup>>,
) -> Result<(), Error> {
    let mut query = ReadOrders::default();
    for QueuedJob { job, .. } in &*batch {
        if let Some(id) = job.request_id {
            query.add_request_id(id);
        }
        if let Some(id) = job.order_id {
            query.add_order_id(id);
        }
    }
    let output = partition.query(query).await?.output;

    let mut order_indexes = (0..batch.len()).filter(|&index| batch[index].job.order_id.is_some());
    let first_unread = order_indexes
        .nth(output.orders.len())
        .unwrap_or(batch.len());
    let mut orders = output.orders.into_iter();
    let mut records = output.idempotency_records.into_iter();
    let results = batch
        .drain(..first_unread)
        .map(|QueuedJob { job, responder, .. }| {
            let snapshot = Snapshot {
                version: output.version,
                order: job.order_id.and_then(|_| orders.next()),
                idempotency_record: job
                    .request_id
                    .and_then(|_| records.next())
                    .unwrap_or_default(),
            };
            (responder, Ok(snapshot))
        });
    send_results(results.collect());
    Ok(())
}
