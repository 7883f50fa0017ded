//! Gathers a partition's jobs of one kind into batches, each of which is one script call.
//!
//! A job is sent at once if no batch is in flight. Otherwise it waits, for a few milliseconds at
//! most, until its batch is as large as all those in flight together, or until they return. So under
//! load there are a few even batches, and Redis runs one while the instance responds to another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::background_tasks::BackgroundTasks;
use crate::inventory::Error;
use crate::inventory::error::Fault;
use crate::inventory::storage::MAX_ENTRY_LINES;

/// Bounds how long one script blocks Redis.
const MAX_BATCH_SIZE: usize = 512;
/// More than one, so that a slow network or replica does not leave Redis idle.
const MAX_BATCHES_IN_FLIGHT: usize = 16;
/// The longest that a job waits for its batch to grow, so that a slow batch delays no other.
const GATHER_TIMEOUT: Duration = Duration::from_millis(5);
/// Jobs of one kind that may wait for one partition. Any more are refused at once.
const QUEUE_CAPACITY: usize = 16_384;
/// A job that has waited this long is refused instead of sent.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether requests share script calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Batching {
    /// Concurrent requests share one call.
    Enabled,
    /// Each request has its own call.
    Disabled,
}

/// A request to Redis that can share a script call with others of its kind.
pub(super) trait Job: Sized + Send + Sync + 'static {
    type Output: Send;

    /// The lines that it may add to the batch's stream entry.
    fn count_lines(&self) -> usize {
        0
    }
}

pub(super) trait BatchExecutor<J: Job>: Send + Sync + 'static {
    /// Sends a result for every job of `batch`.
    fn execute_batch(&self, batch: Vec<QueuedJob<J>>) -> impl Future<Output = ()> + Send;
}

pub(super) struct QueuedJob<J: Job> {
    pub job: J,
    pub responder: Responder<J>,
    queued_at: Instant,
}

pub(super) struct Responder<J: Job>(oneshot::Sender<JobResult<J>>);

type JobResult<J> = Result<<J as Job>::Output, Error>;

pub(super) struct Batcher<J: Job> {
    queue: mpsc::Sender<QueuedJob<J>>,
}

impl<J: Job> Batcher<J> {
    pub fn spawn(
        executor: Arc<impl BatchExecutor<J>>,
        batching: Batching,
        tasks: &mut BackgroundTasks,
    ) -> Self {
        let (queue, receiver) = mpsc::channel(QUEUE_CAPACITY);
        tasks.spawn(run_batch_loop(executor, batching, receiver));
        Self { queue }
    }

    pub fn get_queue_depth(&self) -> usize {
        QUEUE_CAPACITY - self.queue.capacity()
    }

    /// Queues `job` at once. Dropping the future cancels it, unless it has been sent.
    pub fn submit(&self, job: J) -> impl Future<Output = JobResult<J>> + use<J> {
        let (sender, result) = oneshot::channel();
        let queued = QueuedJob {
            job,
            responder: Responder(sender),
            queued_at: Instant::now(),
        };
        if let Err(refused) = self.queue.try_send(queued) {
            fail_all([refused.into_inner()], &Error::Overloaded);
        }
        async move {
            result
                .await
                .unwrap_or_else(|_| Err(Fault::Interrupted.into()))
        }
    }
}

/// Sends from a new task, which runs after those that are ready now. So the next batch is on its way
/// to Redis before this one's responses are written.
pub(super) fn send_results<J: Job>(results: Vec<(Responder<J>, JobResult<J>)>) {
    tokio::spawn(async move {
        for (Responder(sender), result) in results {
            // A caller that has disconnected can get the result by retrying.
            let _ = sender.send(result);
        }
    });
}

/// [`send_results`], where `results` has one for each job of `batch`, in order.
pub(super) fn send_results_in_order<J: Job>(
    batch: Vec<QueuedJob<J>>,
    results: impl Iterator<Item = JobResult<J>>,
) {
    let responders = batch.into_iter().map(|queued| queued.responder);
    send_results(responders.zip(results).collect());
}

pub(super) fn fail_all<J: Job>(batch: impl IntoIterator<Item = QueuedJob<J>>, error: &Error) {
    for queued in batch {
        let _ = queued.responder.0.send(Err(error.clone()));
    }
}

async fn run_batch_loop<J: Job>(
    executor: Arc<impl BatchExecutor<J>>,
    batching: Batching,
    mut queue: mpsc::Receiver<QueuedJob<J>>,
) {
    let (max_batch_size, max_in_flight) = match batching {
        Batching::Enabled => (MAX_BATCH_SIZE, MAX_BATCHES_IN_FLIGHT),
        Batching::Disabled => (1, MAX_BATCH_SIZE),
    };
    let mut pending: Vec<QueuedJob<J>> = Vec::new();
    let mut in_flight = FuturesUnordered::new();
    let mut jobs_in_flight = 0;
    loop {
        let now = Instant::now();
        let can_send = in_flight.len() < max_in_flight;
        let timeout = if can_send {
            GATHER_TIMEOUT
        } else {
            QUEUE_TIMEOUT
        };
        let deadline = pending.first().map(|first| first.queued_at + timeout);
        let is_large_enough = pending.len() >= max_batch_size.min(jobs_in_flight);
        if deadline.is_some_and(|deadline| deadline <= now || can_send && is_large_enough) {
            let is_abandoned = |queued: &mut QueuedJob<J>| {
                queued.responder.0.is_closed() || queued.queued_at + QUEUE_TIMEOUT <= now
            };
            fail_all(pending.extract_if(.., is_abandoned), &Error::Overloaded);
            if can_send && !pending.is_empty() {
                let batch = take_batch(&mut pending);
                let job_count = batch.len();
                in_flight.push(executor.execute_batch(batch).map(move |()| job_count));
                jobs_in_flight += job_count;
            }
            continue;
        }
        let free_capacity = max_batch_size - pending.len();
        tokio::select! {
            biased;
            Some(job_count) = in_flight.next() => {
                jobs_in_flight -= job_count;
                queue.recv_many(&mut pending, free_capacity).now_or_never();
            }
            received_count = queue.recv_many(&mut pending, free_capacity), if free_capacity > 0 => {
                if received_count == 0 {
                    // The service was dropped, so no job can follow.
                    in_flight.count().await;
                    return;
                }
            }
            () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
        }
    }
}

/// Takes as many of the first jobs as fit one stream entry.
fn take_batch<J: Job>(pending: &mut Vec<QueuedJob<J>>) -> Vec<QueuedJob<J>> {
    let mut line_count = 0;
    let fitting = pending.iter().take_while(|queued| {
        line_count += queued.job.count_lines();
        line_count <= MAX_ENTRY_LINES
    });
    let rest = pending.split_off(fitting.count());
    std::mem::replace(pending, rest)
}
