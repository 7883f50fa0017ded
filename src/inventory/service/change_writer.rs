//! Writes batches of changes to orders.

use std::sync::Arc;

use super::batcher::{BatchExecutor, Job, QueuedJob, fail_all, send_results_in_order};
use super::metrics::SalesMetrics;
use crate::inventory::Error;
use crate::inventory::durability::GuardedPartition;
use crate::inventory::storage::{ApplyChanges, Change, ChangeResult, PartitionWriter};

pub(super) struct ChangeWriter {
    partition: Arc<GuardedPartition>,
    metrics: Arc<SalesMetrics>,
}

impl Job for Change {
    type Output = ChangeResult;

    fn count_lines(&self) -> usize {
        Change::count_lines(self)
    }
}

impl ChangeWriter {
    pub fn new(partition: Arc<GuardedPartition>, metrics: Arc<SalesMetrics>) -> Self {
        Self { partition, metrics }
    }

    /// `changes` must not be empty, and must fit one stream entry.
    pub async fn write_changes(
        &self,
        changes: &[&Change],
        ignores_maxmemory: bool,
    ) -> Result<Vec<ChangeResult>, Error> {
        let reply = self
            .partition
            .commit(ApplyChanges::new(changes, ignores_maxmemory))
            .await?;
        let results = reply.require_replicated()?;
        for (change, &result) in changes.iter().zip(&results) {
            if result == ChangeResult::Applied {
                change
                    .events
                    .iter()
                    .for_each(|event| self.metrics.record_event(event));
            }
        }
        Ok(results)
    }
}

impl BatchExecutor<Change> for ChangeWriter {
    async fn execute_batch(&self, batch: Vec<QueuedJob<Change>>) {
        let changes: Vec<_> = batch.iter().map(|queued| &queued.job).collect();
        match self.write_changes(&changes, false).await {
            Ok(results) => send_results_in_order(batch, results.into_iter().map(Ok)),
            Err(error) => fail_all(batch, &error),
        }
    }
}
