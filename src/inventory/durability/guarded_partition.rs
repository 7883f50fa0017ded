//! A shop's only access to a partition.
//!
//! Every read and write passes the guard, with the shop's id and the newest confirmed entry. So no
//! script sells from a Redis that has lost what this instance knows.

use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, timeout};

use super::history_monitor::{CheckTime, HistoryMonitor};
use super::writer::DurableWriter;
use crate::inventory::domain::{ClockSkew, EntryId, ShopMetadata};
use crate::inventory::storage::meta::{InitialState, MetaEdit};
use crate::inventory::storage::{
    Access, Describe, Description, LegacyFormat, Mutation, PartitionReader, PartitionWriter, Probe,
    Query, Reply, Sweep, SweepOutput,
};
use crate::inventory::{AdmissionError, Error};

/// How long a new Redis process waits for the ledger, before the instance relies on its own entry.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct GuardedPartition {
    writer: DurableWriter,
    shop: ShopMetadata,
    has_ledger: bool,
    history: RwLock<HistoryMonitor>,
    /// Held during a check of the history. It has the end time and the result of the last one.
    history_check: Mutex<Option<(Instant, Result<EntryId, Error>)>>,
    status: RwLock<PartitionStatus>,
    last_failure: RwLock<Option<Error>>,
    check_requested: Notify,
    ledger_check_requested: Notify,
    ledger_checked: Notify,
}

/// What the last successful check read from the partition.
#[derive(Clone, Copy, Default)]
pub struct PartitionStatus {
    pub retention: Duration,
    /// The shop's clock. 0 before the first check.
    pub now_ms: i64,
    pub clock_skew: ClockSkew,
    pub next_expiry_ms: Option<i64>,
    pub is_full: bool,
}

impl GuardedPartition {
    pub fn new(
        writer: DurableWriter,
        shop: ShopMetadata,
        has_ledger: bool,
        loss_accepted_ms: i64,
    ) -> Self {
        Self {
            writer,
            has_ledger,
            history: RwLock::new(HistoryMonitor::new(loss_accepted_ms)),
            history_check: Mutex::default(),
            status: RwLock::new(PartitionStatus {
                retention: shop.retention,
                ..PartitionStatus::default()
            }),
            shop,
            last_failure: RwLock::default(),
            check_requested: Notify::new(),
            ledger_check_requested: Notify::new(),
            ledger_checked: Notify::new(),
        }
    }

    /// The metadata as of the instance's start.
    pub fn shop(&self) -> &ShopMetadata {
        &self.shop
    }

    pub fn get_status(&self) -> PartitionStatus {
        *self.status.read()
    }

    pub fn get_confirmed_entry(&self) -> EntryId {
        self.history.read().confirmed_entry()
    }

    /// The error of the last check, if it failed.
    pub fn get_last_failure(&self) -> Option<Error> {
        self.last_failure.read().clone()
    }

    /// Returns how many replicas must acknowledge a write, or why none may be sent.
    pub fn admit_write(&self) -> Result<u32, AdmissionError> {
        self.writer
            .admit_write()
            .map(|requirement| requirement.count)
    }

    /// How many replicas a write needs, even if too few are online. 0 if that is unknown.
    pub fn get_required_replicas(&self) -> u32 {
        match self.writer.get_evidence().servers {
            Ok(requirement) => requirement.count,
            Err(AdmissionError::TooFewReplicas { required, .. }) => required,
            Err(_) => 0,
        }
    }

    pub fn get_ledger_check(&self) -> Result<(), AdmissionError> {
        self.writer.get_evidence().ledger
    }

    /// The ledger belongs with the Redis process `process_id`. From now on the guard requires its last entry.
    pub fn record_ledger_match(&self, ledger_cursor: EntryId, process_id: &str) {
        let mut history = self.history.write();
        history.confirm_newest_entry(ledger_cursor);
        history.admit_process(process_id);
        self.writer.record_ledger_check(Ok(()));
        self.ledger_checked.notify_waiters();
    }

    pub fn record_ledger_failure(&self, error: AdmissionError) {
        self.writer.record_ledger_check(Err(error));
    }

    /// For the fields that describe the partition's ledger.
    pub async fn edit_meta(&self, edit: MetaEdit<'_>) -> Result<(), Error> {
        self.writer.store().edit_meta(edit).await
    }

    /// Fails unless an order could be confirmed now.
    pub async fn probe_write(&self) -> Result<(), Error> {
        self.probe_with_entry(Probe::Readiness, None).await
    }

    /// Call this before reporting that an event does not exist. A replaced primary lacks the newest
    /// ones. It has lost its replicas too, so a probe fails.
    pub async fn require_current_primary(&self) -> Result<(), Error> {
        match self.admit_write() {
            Ok(0) | Err(AdmissionError::NotWriter) => Ok(()),
            _ => self.probe_with_entry(Probe::Replication, None).await,
        }
    }

    /// Waits until the entries up to `newest_entry`, which a read has seen, are durable. Returns
    /// false if a failover has undone them instead.
    pub async fn wait_until_durable(&self, newest_entry: EntryId) -> Result<bool, Error> {
        if newest_entry > self.get_confirmed_entry() {
            self.check_process_if_due().await?;
        }
        self.confirm_on_replicas(newest_entry).await
    }

    /// Checks the servers and the stored history, and updates the status.
    pub async fn run_check(&self) -> Result<PartitionStatus, Error> {
        self.history.write().set_idle(false);
        let result = self.check_servers_and_history().await;
        self.history.write().set_idle(true);
        *self.last_failure.write() = result.as_ref().err().cloned();
        result.map(|()| self.get_status())
    }

    /// Resolves when the guard has refused a script, so that the next check should run at once.
    pub async fn wait_for_check_request(&self) {
        self.check_requested.notified().await;
    }

    /// Resolves when a new Redis process must be compared with the ledger.
    pub async fn wait_for_ledger_check_request(&self) {
        self.ledger_check_requested.notified().await;
    }

    /// Stops the partition unless it has the entry `ledger_cursor`, and trims it if it has.
    pub async fn verify_and_trim(
        &self,
        ledger_cursor: EntryId,
        trim_before_ms: i64,
    ) -> Result<(), Error> {
        let sweep = Sweep {
            known_entry: Some(ledger_cursor),
            // What is in the ledger can be restored, so no accepted loss covers it.
            loss_accepted_ms: EntryId::MAX.ms,
            admitted_process: None,
            trim_before_ms,
            ..self.build_sweep()
        };
        self.run_sweep(sweep).await.map(drop)
    }

    async fn check_servers_and_history(&self) -> Result<(), Error> {
        use AdmissionError::{ClusterNode, Loading, NotPrimary, RewritingAof};
        if let Err(error @ (ClusterNode { .. } | NotPrimary { .. } | Loading | RewritingAof)) =
            self.writer.check_servers().await?
        {
            return Err(error.into());
        }
        let newest_entry = self.check_history().await?;
        self.admit_write()?;
        // So that this instance also remembers what other instances have sold.
        if self.confirm_on_replicas(newest_entry).await? {
            self.history.write().confirm_newest_entry(newest_entry);
        }
        Ok(())
    }

    /// Redis may have been replaced while this instance was frozen or could not reach it. Only a
    /// ledger could know more than the guard does.
    async fn check_process_if_due(&self) -> Result<(), Error> {
        if self.has_ledger
            && self
                .history
                .read()
                .is_process_check_due(self.get_check_time())
        {
            Box::pin(self.check_history()).await?;
        }
        Ok(())
    }

    fn get_check_time(&self) -> CheckTime {
        CheckTime {
            instant: Instant::now(),
            connection_generation: self.writer.store().get_connection_generation(),
        }
    }

    /// Returns the partition's newest entry. Concurrent callers share one check.
    async fn check_history(&self) -> Result<EntryId, Error> {
        let requested_at = Instant::now();
        let mut last_check = self.history_check.lock().await;
        if let Some((_, result)) = last_check
            .as_ref()
            .filter(|(ended_at, _)| *ended_at > requested_at)
        {
            return result.clone();
        }
        let started_at = self.get_check_time();
        let result = match self.run_sweep(self.build_sweep()).await {
            Ok(reply) => {
                self.evaluate_process(&reply.output).await;
                self.history
                    .write()
                    .set_process_checked_at(Some(started_at));
                Ok(reply.newest_entry)
            }
            Err(error) => Err(error),
        };
        // The guard repeats each of the sweep's other checks.
        if let Err(Error::Admission(error)) = &result
            && (matches!(error, AdmissionError::FormatMismatch { .. })
                || self.writer.get_evidence().history.is_err())
        {
            self.writer.record_history_check(Err(error.clone()));
        }
        last_check.insert((Instant::now(), result)).1.clone()
    }

    async fn evaluate_process(&self, sweep: &SweepOutput) {
        self.writer.raise_max_replicas(sweep.max_replicas);
        *self.status.write() = PartitionStatus {
            retention: Duration::from_millis(sweep.retention_ms),
            now_ms: sweep.now_ms,
            clock_skew: sweep.clock_skew,
            next_expiry_ms: Some(sweep.next_expiry_ms).filter(|&ms| ms > 0),
            is_full: sweep.is_full,
        };
        let mut sources = self.history.write().record_sweep(sweep, self.has_ledger);
        // An instance that has never admitted a process has no requests to keep waiting.
        let has_admitted = self.history.read().get_admitted_process().is_some();
        if has_admitted && sources.check_history() == Err(AdmissionError::HistoryUnverified) {
            self.history.write().set_process_checked_at(None);
            let comparison = timeout(
                LEDGER_TIMEOUT,
                self.wait_for_ledger_match(&sweep.process_id),
            );
            sources.is_process_admitted = comparison.await.is_ok();
            sources.is_ledger_unavailable = !sources.is_process_admitted;
        }
        let result = sources.check_history();
        if result.is_ok() {
            self.history.write().admit_process(&sweep.process_id);
        }
        self.writer.record_history_check(result);
    }

    async fn wait_for_ledger_match(&self, process_id: &str) {
        // A comparison that is in flight may be of the previous process.
        loop {
            let ledger_checked = self.ledger_checked.notified();
            if self.history.read().is_admitted(process_id) {
                return;
            }
            self.ledger_check_requested.notify_one();
            ledger_checked.await;
        }
    }

    async fn confirm_on_replicas(&self, newest_entry: EntryId) -> Result<bool, Error> {
        if newest_entry <= self.get_confirmed_entry() {
            return Ok(true);
        }
        // Redis syncs its AOF before it sends any reply, and a copy's reads need no confirmation.
        if let Ok(0) | Err(AdmissionError::NotWriter) = self.admit_write() {
            self.history.write().confirm_entry(newest_entry);
            return Ok(true);
        }
        match self
            .probe_with_entry(Probe::Replication, Some(newest_entry))
            .await
        {
            Err(Error::Admission(AdmissionError::DataLoss { .. })) => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn build_sweep(&self) -> Sweep {
        let history = self.history.read();
        Sweep {
            shop: ShopMetadata {
                retention: self.get_retention(),
                ..self.shop.clone()
            },
            state_if_absent: InitialState::DataLost,
            ledger_id: history.get_ledger_id(),
            known_entry: Some(history.confirmed_entry()),
            loss_accepted_ms: history.loss_accepted_ms(),
            has_ledger: self.has_ledger,
            admitted_process: history
                .get_admitted_process()
                .filter(|_| self.has_ledger && !self.is_other_redis_the_writer()),
            trim_before_ms: 0,
            max_replicas: self.writer.get_max_replicas(),
        }
    }

    fn is_other_redis_the_writer(&self) -> bool {
        self.get_ledger_check() == Err(AdmissionError::NotWriter)
    }

    async fn run_sweep(&self, sweep: Sweep) -> Result<Reply<SweepOutput>, Error> {
        let result = self.writer.store().execute(sweep, Access::Unguarded).await;
        result.inspect_err(|error| self.request_check_after(error))
    }

    async fn probe_with_entry(
        &self,
        probe: Probe,
        known_entry: Option<EntryId>,
    ) -> Result<(), Error> {
        let reply = self.commit_with_entry(probe, known_entry).await;
        reply
            .and_then(Reply::require_replicated)
            .map_err(Error::without_effect)
    }

    /// The guard requires `known_entry`, by default the newest confirmed one.
    async fn commit_with_entry<M: Mutation>(
        &self,
        mutation: M,
        known_entry: Option<EntryId>,
    ) -> Result<Reply<M::Output>, Error> {
        self.check_process_if_due().await?;
        let build_guard =
            || self.build_guard(known_entry.unwrap_or_else(|| self.get_confirmed_entry()));
        let result = self.writer.commit(mutation, build_guard).await;
        let reply = result.inspect_err(|error| self.request_check_after(error))?;
        if reply.is_replicated {
            self.history.write().confirm_entry(reply.newest_entry);
        }
        Ok(reply)
    }

    fn build_guard(&self, known_entry: EntryId) -> Access<'_> {
        let shop_id = &self.shop.id;
        Access::Guarded {
            shop_id,
            known_entry: Some(known_entry),
        }
    }

    /// The check stores what the guard found, which stops the instances that know less.
    fn request_check_after(&self, error: &Error) {
        use AdmissionError::{DataLoss, ForeignRedis, LostKey, Paused};
        if matches!(error, Error::Store(_)) {
            self.history.write().set_process_checked_at(None);
        }
        let is_guard_refusal = matches!(
            error,
            Error::Admission(DataLoss { .. } | ForeignRedis | LostKey { .. } | Paused)
        );
        if is_guard_refusal && self.last_failure.read().is_none() {
            self.check_requested.notify_one();
        }
    }
}

impl PartitionStatus {
    pub fn has_expired_hold(&self) -> bool {
        self.next_expiry_ms.is_some_and(|ms| ms <= self.now_ms)
    }
}

impl PartitionReader for GuardedPartition {
    fn number(&self) -> u8 {
        self.writer.store().number()
    }

    fn legacy_format(&self) -> Option<&'static dyn LegacyFormat> {
        self.writer.store().legacy_format()
    }

    async fn query<Q: Query>(&self, query: Q) -> Result<Reply<Q::Output>, Error> {
        let guard = self.build_guard(self.get_confirmed_entry());
        let result = self.writer.store().execute(query, guard).await;
        result.inspect_err(|error| self.request_check_after(error))
    }

    async fn describe(&self, entry: EntryId) -> Result<Description, Error> {
        let reply = self
            .writer
            .store()
            .execute(Describe { entry }, Access::Unguarded)
            .await;
        Ok(reply?.output)
    }
}

impl PartitionWriter for GuardedPartition {
    fn is_cluster(&self) -> bool {
        self.writer.store().is_cluster()
    }

    fn get_retention(&self) -> Duration {
        self.status.read().retention
    }

    fn commit<M: Mutation>(
        &self,
        mutation: M,
    ) -> impl Future<Output = Result<Reply<M::Output>, Error>> + Send {
        self.commit_with_entry(mutation, None)
    }
}
