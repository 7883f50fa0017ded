//! Sales, holds and adjustments: queues each for its partition, sends the batch and responds.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::background_tasks::BackgroundTasks;
use super::batcher::{BatchExecutor, Batcher, Batching, Job, QueuedJob, fail_all, send_results};
use super::expiry::HoldExpirer;
use super::metrics::SalesMetrics;
use crate::inventory::Error;
use crate::inventory::domain::{
    Event, EventId, EventKind, IdempotencyKey, Identifier, Purchase, Receipt, ShopMetadata,
};
use crate::inventory::error::Fault;
use crate::inventory::storage::{
    Decision, Deduct, DeductOutput, Deduction, PartitionWriter, Reply, idempotency,
};
use crate::store::StoreError;

/// For how long a batch whose reply was lost is resent, before its outcome is reported as unknown.
const RESEND_WINDOW: Duration = Duration::from_secs(2);
const RESEND_DELAY: Duration = Duration::from_millis(25);
/// How long a request waits for expired holds to be ended.
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct SalesService<W> {
    shop: ShopMetadata,
    partitions: Vec<SalesPartition<W>>,
}

struct SalesPartition<W> {
    writer: Arc<W>,
    batcher: Batcher<Deduction>,
    /// `None` where there are no holds.
    expirer: Option<Arc<HoldExpirer>>,
}

pub(super) enum Outcome {
    Accepted(Receipt),
    Blocked(Box<BlockedDeduction>),
}

/// A refusal that may not be true, since a hold has expired and is not yet ended.
pub(super) struct BlockedDeduction {
    deduction: Deduction,
    refusal: Error,
    now_ms: i64,
    next_expiry_ms: i64,
}

/// Runs the batches of one partition.
struct DeductionExecutor<W> {
    partition: Arc<W>,
    metrics: Arc<SalesMetrics>,
}

type Batch = Vec<QueuedJob<Deduction>>;

impl Job for Deduction {
    type Output = Outcome;

    fn count_lines(&self) -> usize {
        self.event.lines.len()
    }
}

impl<W: PartitionWriter> SalesService<W> {
    pub(super) fn spawn(
        shop: &ShopMetadata,
        partitions: Vec<(Arc<W>, Option<Arc<HoldExpirer>>)>,
        metrics: &Arc<SalesMetrics>,
        batching: Batching,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let partitions = partitions.into_iter().map(|(partition, expirer)| {
            let executor = DeductionExecutor {
                partition: Arc::clone(&partition),
                metrics: Arc::clone(metrics),
            };
            SalesPartition {
                writer: partition,
                batcher: Batcher::spawn(Arc::new(executor), batching, tasks),
                expirer,
            }
        });
        Self {
            shop: shop.clone(),
            partitions: partitions.collect(),
        }
    }

    /// Sells or holds every line, or none. Once it has been sent to Redis, dropping the future does
    /// not undo it.
    pub async fn purchase(&self, purchase: Purchase) -> Result<Receipt, Error> {
        let (event, key) = purchase.into_event();
        let first_sku = &event.lines[0].sku;
        let index = self.shop.get_partition_index(first_sku);
        let mut other_lines = event.lines[1..].iter();
        if let Some(line) =
            other_lines.find(|line| self.shop.get_partition_index(&line.sku) != index)
        {
            return Err(Error::SplitCart(first_sku.clone(), line.sku.clone()));
        }
        self.submit(index, event, key, None).await
    }

    /// Adds stock, or writes some off. With `expected_stocked`, only if that many units are stocked.
    pub async fn adjust_stock(
        &self,
        sku: &Identifier,
        delta: i64,
        expected_stocked: Option<i64>,
        key: Option<IdempotencyKey>,
    ) -> Result<Receipt, Error> {
        let event = Event::for_item(EventKind::Adjusted, sku, delta);
        self.submit(
            self.shop.get_partition_index(sku),
            event,
            key,
            expected_stocked,
        )
        .await
    }

    pub(super) fn get_queue_depth(&self) -> usize {
        self.partitions
            .iter()
            .map(|partition| partition.batcher.get_queue_depth())
            .sum()
    }

    async fn submit(
        &self,
        index: usize,
        event: Event,
        key: Option<IdempotencyKey>,
        expected_stocked: Option<i64>,
    ) -> Result<Receipt, Error> {
        let partition = &self.partitions[index];
        let deduction = Deduction::new(
            event,
            key,
            expected_stocked,
            partition.writer.legacy_format(),
        );
        let outcome = partition.batcher.submit(deduction);
        match outcome.await? {
            Outcome::Accepted(receipt) => Ok(receipt),
            Outcome::Blocked(blocked) => Box::pin(partition.retry_after_expiry(blocked)).await,
        }
    }
}

impl<W> SalesPartition<W> {
    /// A refusal is final once every hold that had expired at the first attempt has been ended. The
    /// request waits outside its batch, so that it delays no other.
    async fn retry_after_expiry(
        &self,
        mut blocked: Box<BlockedDeduction>,
    ) -> Result<Receipt, Error> {
        let blocked_at = Instant::now();
        let deadline = blocked_at + EXPIRY_TIMEOUT;
        let first_attempt_ms = blocked.now_ms;
        while let Some(expirer) = self
            .expirer
            .as_ref()
            .filter(|_| blocked.next_expiry_ms <= first_attempt_ms)
        {
            if timeout_at(deadline, expirer.wait_for_progress())
                .await
                .is_err()
                || Instant::now() > deadline
            {
                return Err(Error::HoldsExpiring);
            }
            let is_final = expirer.has_ended_holds(&blocked.deduction.event.lines, blocked_at);
            match self.batcher.submit(blocked.deduction).await? {
                Outcome::Accepted(receipt) => return Ok(receipt),
                Outcome::Blocked(again) if is_final => return Err(again.refusal),
                Outcome::Blocked(again) => blocked = again,
            }
        }
        Err(blocked.refusal)
    }
}

impl<W: PartitionWriter> BatchExecutor<Deduction> for DeductionExecutor<W> {
    async fn execute_batch(&self, batch: Batch) {
        self.metrics.record_batch_size(batch.len());
        let started_at = Instant::now();
        // Set once an attempt has had no reply: it may have run, or may still run.
        let mut indeterminate_error = None;
        loop {
            let deductions = batch.iter().map(|queued| &queued.job);
            let is_resend = indeterminate_error.is_some();
            let deduct = Deduct::new(
                deductions,
                self.partition.number(),
                self.partition.is_cluster(),
                self.partition.get_max_hold_seconds(),
                is_resend,
            );
            let error = match self.partition.commit(deduct).await {
                Ok(reply) => return self.respond(batch, reply, indeterminate_error.as_ref()),
                Err(error) => error,
            };
            let should_resend = match is_resend {
                false => matches!(error, Error::Store(StoreError::Unknown(_))),
                true => started_at.elapsed() < RESEND_WINDOW,
            };
            let first_error = indeterminate_error.get_or_insert(error);
            if !should_resend {
                return fail_all(batch, first_error);
            }
            sleep(RESEND_DELAY).await;
        }
    }
}

impl<W: PartitionWriter> DeductionExecutor<W> {
    fn respond(
        &self,
        batch: Batch,
        reply: Reply<DeductOutput>,
        indeterminate_error: Option<&Error>,
    ) {
        let mut results = Vec::with_capacity(batch.len());
        let mut next_id = EventId {
            partition: self.partition.number(),
            entry: reply.newest_entry,
            position: 0,
        };
        let DeductOutput {
            now_ms,
            next_expiry_ms,
            clock_skew,
            decisions,
        } = reply.output;
        let has_expired_hold = (1..=now_ms).contains(&next_expiry_ms);
        for (queued, decision) in batch.into_iter().zip(decisions) {
            let event = &queued.job.event;
            let is_blocked = has_expired_hold
                && matches!(
                    decision,
                    Decision::Refused {
                        is_due_to_holds: true,
                        ..
                    }
                );
            let result = match decision {
                Decision::Accepted(remaining) => {
                    let id = next_id;
                    next_id.position += event.get_row_count();
                    Ok((id, remaining, false))
                }
                Decision::Duplicate(entries) => {
                    idempotency::decode_record(&entries).and_then(|uses| {
                        let original = idempotency::find_original(&uses, event)?;
                        // After a resend, the entry is most likely this request's own.
                        let is_replay = indeterminate_error.is_none();
                        Ok((
                            original.get_event_id(next_id.partition),
                            original.list_remaining(),
                            is_replay,
                        ))
                    })
                }
                Decision::Refused {
                    refusal,
                    line_index,
                    ..
                } => Err(queued.job.explain_refusal(
                    refusal,
                    line_index,
                    self.partition.get_max_hold_seconds(),
                )),
            };
            let result = match (result, indeterminate_error) {
                (Ok(_), _) if !reply.is_replicated => Err(Fault::NotReplicated.into()),
                (Ok((id, remaining, replayed)), _) => {
                    if !replayed {
                        self.metrics.record_event(event);
                    }
                    let event = Event {
                        id,
                        ..queued.job.event
                    };
                    Ok(Outcome::Accepted(Receipt::new(
                        event, remaining, replayed, clock_skew,
                    )))
                }
                // A refusal promises that no stock was taken, and the lost attempt may yet take it.
                (Err(_), Some(error)) => Err(error.clone()),
                // A replaced primary does not know what its successor sold under this key.
                (Err(_), None) if !reply.is_replicated => {
                    Err(Error::from(Fault::NotReplicated).without_effect())
                }
                (Err(refusal), None) if is_blocked => {
                    Ok(Outcome::Blocked(Box::new(BlockedDeduction {
                        deduction: queued.job,
                        refusal,
                        now_ms,
                        next_expiry_ms,
                    })))
                }
                (Err(refusal), None) => Err(refusal),
            };
            results.push((queued.responder, result));
        }
        send_results(results);
    }
}
