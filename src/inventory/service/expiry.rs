//! Ends a partition's expired holds. Instances may race to do so.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::change_writer::ChangeWriter;
use super::order_loader::load_order;
use crate::inventory::Error;
use crate::inventory::domain::{Identifier, Line, OrderAction};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::error::Fault;
use crate::inventory::failure_log::FailureLog;
use crate::inventory::ledger::Archive;
use crate::inventory::storage::{
    Change, ChangeResult, MAX_ENTRY_LINES, OrderSources, PartitionReader, ReadExpiredHolds,
    ReadVersion, StoredOrder,
};

/// Bounds how long one step blocks Redis, and so delays the sales of other items.
const HOLDS_PER_READ: usize = 256;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const LEDGER_LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct HoldExpirer {
    partition: Arc<GuardedPartition>,
    archive: Archive,
    writer: Arc<ChangeWriter>,
    run_requested: Notify,
    step_ended: Notify,
    /// The start of the last run that ended every expired hold but those of damaged items, and their SKUs.
    last_run: Mutex<Option<(Instant, HashSet<Identifier>)>>,
}

impl HoldExpirer {
    pub fn new(
        partition: Arc<GuardedPartition>,
        archive: Archive,
        writer: Arc<ChangeWriter>,
    ) -> Self {
        Self {
            partition,
            archive,
            writer,
            run_requested: Notify::new(),
            step_ended: Notify::new(),
            last_run: Mutex::default(),
        }
    }

    pub fn request_run(&self) {
        self.run_requested.notify_one();
    }

    /// Resolves once some holds have been ended, or a run has found no more that it can end.
    pub async fn wait_for_progress(&self) {
        let step_ended = self.step_ended.notified();
        self.request_run();
        step_ended.await;
    }

    /// Whether every hold of the items of `lines` that had expired at `time` has been ended.
    pub fn has_ended_holds(&self, lines: &[Line], time: Instant) -> bool {
        self.last_run
            .lock()
            .as_ref()
            .is_some_and(|(started_at, stuck_skus)| {
                *started_at >= time && !lines.iter().any(|line| stuck_skus.contains(&line.sku))
            })
    }

    /// Runs until dropped.
    pub async fn run_expiry_loop(self: Arc<Self>, mut log: FailureLog) {
        loop {
            self.run_requested.notified().await;
            let result = self.drain_backlog().await;
            self.step_ended.notify_waiters();
            log.record_result(&result);
            if result.is_err() {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Fails if a hold cannot be ended. All others have then been ended.
    async fn drain_backlog(&self) -> Result<(), Error> {
        // Holds that cannot be ended are skipped, so that they block no others.
        let mut errors = Vec::new();
        let (started_at, mut stuck_skus, mut damaged_count) = (Instant::now(), HashSet::new(), 0);
        loop {
            let query = ReadExpiredHolds {
                offset: errors.len(),
                limit: HOLDS_PER_READ,
            };
            let output = self.partition.query(query).await?.output;
            if output.orders.is_empty() {
                break;
            }
            let mut changes = Vec::new();
            let mut line_count = 0;
            for hold in self.load_holds(output.orders, output.version).await {
                match hold
                    .map(|hold| Change::from_action(hold, &OrderAction::Expire, output.version).0)
                {
                    Ok(change) if change.events.is_empty() => {
                        errors.push(Error::from_damaged("hold"))
                    }
                    Ok(change) => {
                        line_count += change.count_lines();
                        if line_count > MAX_ENTRY_LINES {
                            break;
                        }
                        changes.push(change);
                    }
                    Err(error) => errors.push(error),
                }
            }
            if !changes.is_empty() {
                // An overdue hold keeps its events from being trimmed, so a full Redis must end it too.
                let results = self
                    .writer
                    .write_changes(&Vec::from_iter(&changes), true)
                    .await?;
                self.step_ended.notify_waiters();
                for (change, result) in changes.iter().zip(results) {
                    if result == ChangeResult::Damaged {
                        let lines = change.events.iter().flat_map(|event| &event.lines);
                        stuck_skus.extend(lines.map(|line| line.sku.clone()));
                        damaged_count += 1;
                        errors.push(Error::from_damaged("item"));
                    }
                }
            }
        }
        // A hold that could not be read may be any item's. One whose events are lost never returns its units.
        let lost_count = errors
            .iter()
            .filter(|error| matches!(error, Error::UnknownOrder))
            .count();
        if errors.len() == damaged_count + lost_count {
            *self.last_run.lock() = Some((started_at, stuck_skus));
        }
        let count = errors.len();
        match errors.into_iter().next() {
            Some(first) => Err(Fault::HoldsNotEnded { count, first }.into()),
            None => Ok(()),
        }
    }

    /// Waits for the ledger at most once, so that the few holds that need it do not delay the others.
    async fn load_holds(
        &self,
        holds: Vec<OrderSources>,
        version: ReadVersion,
    ) -> Vec<Result<StoredOrder, Error>> {
        let mut is_ledger_unavailable = self.archive.is_failing();
        let mut orders = Vec::new();
        for sources in holds {
            let order_id = sources.id.as_ref().copied().unwrap_or_default();
            let limit = if is_ledger_unavailable {
                Duration::ZERO
            } else {
                LEDGER_LOOKUP_TIMEOUT
            };
            let result = timeout(limit, load_order(sources, version, &self.archive)).await;
            is_ledger_unavailable |= result.is_err();
            orders.push(result.unwrap_or_else(|_| {
                Err(Fault::LedgerLookupTimeout {
                    order_id,
                    timeout: limit,
                }
                .into())
            }));
        }
        orders
    }
}
