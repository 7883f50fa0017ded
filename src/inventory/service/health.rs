//! A shop's periodic checks, its readiness, and the gauges that report them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use metrics::gauge;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::expiry::HoldExpirer;
use crate::inventory::durability::GuardedPartition;
use crate::inventory::failure_log::{ErrorFormatter, FailureLog};
use crate::inventory::ledger::{LedgerExporter, STARTUP_TIMEOUT};
use crate::inventory::storage::PartitionReader;
use crate::inventory::{AdmissionError, Error};
use crate::store::Redis;

/// Short enough for an expired hold's stock to be available within two seconds.
const CHECK_INTERVAL: Duration = Duration::from_millis(400);

const SHUTDOWN_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct HealthMonitor {
    partitions: Vec<Arc<GuardedPartition>>,
    /// One for each partition, or none without a ledger.
    exporters: Vec<Arc<LedgerExporter>>,
    /// The start time and result of the last readiness probe.
    last_probe: Mutex<Option<(Instant, Result<(), Error>)>>,
}

impl HealthMonitor {
    pub fn new(
        partitions: Vec<Arc<GuardedPartition>>,
        exporters: Vec<Arc<LedgerExporter>>,
    ) -> Self {
        Self {
            partitions,
            exporters,
            last_probe: Mutex::default(),
        }
    }

    /// Fails on a misconfiguration, or if no partition is reachable. A shop that has lost data
    /// passes, so that it can report that to its callers.
    pub async fn run_startup_check(&self) -> Result<(), Error> {
        let results =
            join_all((0..self.partitions.len()).map(|index| self.check_at_startup(index))).await;
        let is_unreachable = results
            .iter()
            .all(|result| matches!(result, Err(Error::Store(_))));
        let is_fatal = |error: &Error| match error {
            Error::Admission(error) => error.prevents_startup(),
            _ => is_unreachable,
        };
        results
            .into_iter()
            .filter_map(Result::err)
            .find(is_fatal)
            .map_or(Ok(()), Err)
    }

    /// Makes a real write in every partition, and waits for the replicas. Concurrent callers share one.
    pub async fn check_readiness(&self) -> Result<(), Error> {
        let requested_at = Instant::now();
        let mut last_probe = self.last_probe.lock().await;
        if let Some((_, result)) = last_probe
            .as_ref()
            .filter(|(started_at, _)| *started_at > requested_at)
        {
            return result.clone();
        }
        let started_at = Instant::now();
        let result = try_join_all(
            self.partitions
                .iter()
                .map(|partition| partition.probe_write()),
        )
        .await;
        last_probe.insert((started_at, result.map(drop))).1.clone()
    }

    /// Returns whether the ledger, if there is one, has every sale that this instance knows of.
    pub async fn flush_ledger(&self) -> bool {
        let exports = try_join_all(
            self.exporters
                .iter()
                .map(|exporter| exporter.export_backlog()),
        );
        matches!(timeout(SHUTDOWN_EXPORT_TIMEOUT, exports).await, Ok(Ok(_)))
    }

    pub fn update_gauges(&self) {
        let count_partitions = |predicate: fn(&GuardedPartition) -> bool| {
            self.partitions
                .iter()
                .filter(|partition| predicate(partition))
                .count() as f64
        };
        gauge!("stocklock_partitions_stopped").set(count_partitions(is_stopped));
        gauge!("stocklock_partitions_forgotten").set(count_partitions(needs_restore));
        let required_replicas = self
            .partitions
            .iter()
            .map(|partition| partition.get_required_replicas());
        gauge!("stocklock_required_replicas").set(required_replicas.max().unwrap_or(0));
        if let Some(lag) = self
            .exporters
            .iter()
            .map(|exporter| exporter.get_lag())
            .max()
        {
            gauge!("stocklock_ledger_lag_seconds").set(lag);
            let is_failing = self.exporters.iter().any(|exporter| exporter.is_failing());
            gauge!("stocklock_ledger_failing").set(u8::from(is_failing));
        }
    }

    async fn check_at_startup(&self, index: usize) -> Result<(), Error> {
        let result = self.partitions[index].run_check().await.map(drop);
        let is_reachable = !matches!(result, Err(Error::Store(_)));
        // An unreachable ledger does not prevent the startup.
        if let Some(exporter) = self.exporters.get(index).filter(|_| is_reachable)
            && let Ok(Err(error @ Error::Admission(_))) =
                timeout(STARTUP_TIMEOUT, exporter.verify_ledger()).await
        {
            return Err(error);
        }
        match result {
            Err(Error::Admission(AdmissionError::HistoryUnverified)) => {
                self.partitions[index].run_check().await.map(drop)
            }
            result => result,
        }
    }
}

fn is_stopped(partition: &GuardedPartition) -> bool {
    partition.get_last_failure().is_some()
        || partition.admit_write().is_err()
        || partition.get_status().is_full
}

fn needs_restore(partition: &GuardedPartition) -> bool {
    use AdmissionError::{DataLoss, ForeignLedger, ForeignRedis, LostKey};
    matches!(
        partition.get_last_failure(),
        Some(Error::Admission(
            DataLoss { .. } | ForeignRedis | LostKey { .. }
        ))
    ) || partition.get_ledger_check() == Err(ForeignLedger)
}

/// Checks a partition periodically, and has its expired holds ended.
pub(super) async fn run_check_loop(
    partition: Arc<GuardedPartition>,
    expirer: Arc<HoldExpirer>,
    format_error: ErrorFormatter,
) {
    let number = partition.number();
    let mut check_log = FailureLog::new(format!("checking partition {number}"), format_error);
    // Staggered, so that the partitions' checks do not all block Redis at once.
    sleep(CHECK_INTERVAL * u32::from(number) / u32::from(partition.shop().partition_count)).await;
    loop {
        let result = partition.run_check().await;
        check_log.record_result(&result);
        if result.is_ok_and(|status| status.has_expired_hold()) {
            expirer.request_run();
        }
        let _ = timeout(CHECK_INTERVAL, partition.wait_for_check_request()).await;
    }
}

/// A replaced primary may continue to accept writes, so no error would trigger a new lookup.
pub(super) async fn run_route_refresh_loop(redis: Redis) {
    loop {
        sleep(CHECK_INTERVAL).await;
        let _ = redis.refresh_routes().await;
    }
}
