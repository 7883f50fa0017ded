//! Exports a partition's stream to the ledger, and then trims it. Every instance runs an exporter;
//! the ledger's cursor lets only one of them add each page.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, counter};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::binding::Binding;
use super::client::Ledger;
use super::comparison::Comparison;
use crate::inventory::domain::{EntryId, trim_rule};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::failure_log::FailureLog;
use crate::inventory::storage::meta::MetaEdit;
use crate::inventory::storage::{PartitionReader, ReadStream};
use crate::inventory::{AdmissionError, Error};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often the two stores are compared while there is nothing to export.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub struct LedgerExporter {
    partition: Arc<GuardedPartition>,
    ledger: Ledger,
    progress: Mutex<Progress>,
    exported_events: Counter,
}

#[derive(Default)]
struct Progress {
    /// The last entry that the ledger is known to have.
    cursor: EntryId,
    /// The shop's time when the ledger was last complete, or else when the exporter started.
    caught_up_ms: Option<i64>,
    is_failing: bool,
}

/// A running shop's read access to the events that Redis has trimmed.
#[derive(Clone)]
pub struct Archive(Option<Arc<LedgerExporter>>);

impl LedgerExporter {
    pub fn new(partition: Arc<GuardedPartition>, ledger: Ledger) -> Self {
        Self {
            partition,
            ledger,
            progress: Mutex::default(),
            exported_events: counter!("stocklock_ledger_events_total"),
        }
    }

    /// For how long confirmed events have been waiting for the ledger.
    pub fn get_lag(&self) -> Duration {
        let now_ms = self.partition.get_status().now_ms;
        let progress = self.progress.lock();
        if self.partition.get_confirmed_entry() <= progress.cursor {
            return Duration::ZERO;
        }
        let since_ms = progress
            .cursor
            .ms
            .max(progress.caught_up_ms.unwrap_or(now_ms));
        Duration::from_millis((now_ms - since_ms).try_into().unwrap_or(0))
    }

    pub fn is_failing(&self) -> bool {
        self.progress.lock().is_failing
    }

    /// Exports every confirmed event, so that none exists only in Redis once the instance has stopped.
    pub async fn export_backlog(&self) -> Result<(), Error> {
        while !self.is_caught_up() {
            self.export_page().await?;
        }
        Ok(())
    }

    fn is_caught_up(&self) -> bool {
        self.partition.get_confirmed_entry() <= self.progress.lock().cursor
    }

    /// Runs until dropped. Failures are logged and retried; sales never wait for it.
    pub async fn run_export_loop(self: Arc<Self>, mut log: FailureLog) {
        loop {
            let started_at = Instant::now();
            let now_ms = self.partition.get_status().now_ms;
            if now_ms > 0 {
                self.progress.lock().caught_up_ms.get_or_insert(now_ms);
            }
            let result = self.export_page().await;
            log.record_result(&result);
            let was_failing =
                std::mem::replace(&mut self.progress.lock().is_failing, result.is_err());
            if let (Err(error @ Error::Store(_)), false) = (&result, was_failing) {
                // For `audit`. It also notices events that have waited long, so this may fail.
                let _ = self
                    .partition
                    .edit_meta(MetaEdit::SetExportError(Some(&error.to_string())))
                    .await;
            }
            if result.is_err() && !self.is_caught_up() {
                let partition = &self.partition;
                let report = self.ledger.record_confirmed_entry(
                    partition.number(),
                    &partition.shop().id,
                    partition.get_confirmed_entry(),
                );
                // The ledger may be what has failed.
                let _ = timeout(IDLE_INTERVAL, report).await;
            }
            while !matches!(result, Ok(true)) && started_at.elapsed() < IDLE_INTERVAL {
                let request = timeout(
                    POLL_INTERVAL,
                    self.partition.wait_for_ledger_check_request(),
                );
                if request.await.is_ok() || result.is_ok() && !self.is_caught_up() {
                    break;
                }
            }
        }
    }

    /// Fails unless Redis may sell and export to this ledger.
    pub async fn verify_ledger(&self) -> Result<Comparison, Error> {
        let binding = Binding {
            partition: &self.partition,
            ledger: &self.ledger,
        };
        binding.verify_ledger().await
    }

    /// Returns whether any event was exported.
    async fn export_page(&self) -> Result<bool, Error> {
        self.ledger.migrate_schema().await?;
        let comparison = self.verify_ledger().await?;
        let cursor = comparison.position.cursor;
        let confirmed_entry = self.partition.get_confirmed_entry();
        let status = self.partition.get_status();
        {
            let mut progress = self.progress.lock();
            progress.cursor = cursor;
            if confirmed_entry <= cursor {
                progress.caught_up_ms = Some(status.now_ms);
            }
        }
        let cutoff_ms = trim_rule::get_cutoff_ms(
            cursor,
            status.now_ms,
            status.next_expiry_ms,
            status.retention,
        );
        if cutoff_ms > comparison.redis.trimmed_ms {
            self.partition.verify_and_trim(cursor, cutoff_ms).await?;
        }
        let mut is_appended = false;
        if confirmed_entry > cursor {
            // Only confirmed events are exported, since a failover could remove the others.
            let query = ReadStream::new(cursor.get_successor(), confirmed_entry);
            let events = self.partition.query(query).await?.output.events;
            let epoch = comparison.position.writer.epoch;
            is_appended = self.ledger.append_events(cursor, epoch, &events).await?;
            if is_appended {
                self.exported_events.increment(events.len() as u64);
            }
        }
        if comparison.redis.meta.get_export_error().is_some() {
            self.partition
                .edit_meta(MetaEdit::SetExportError(None))
                .await?;
        }
        Ok(is_appended)
    }
}

impl Archive {
    pub fn new(exporter: Option<Arc<LedgerExporter>>) -> Self {
        Self(exporter)
    }

    /// The ledger, if the shop has one. Fails if it failed its last comparison with Redis.
    pub fn get_ledger(&self) -> Result<Option<&Ledger>, AdmissionError> {
        let Some(exporter) = &self.0 else {
            return Ok(None);
        };
        match exporter.partition.get_ledger_check() {
            Ok(()) | Err(AdmissionError::NotWriter | AdmissionError::Unchecked) => {
                Ok(Some(&exporter.ledger))
            }
            Err(error) => Err(error),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|exporter| exporter.is_failing())
    }
}
