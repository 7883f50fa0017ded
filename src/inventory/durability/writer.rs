//! Sends a write only if it is admitted, and waits for the replicas that must have it.

use std::sync::Arc;
use std::time::Duration;

use metrics::{Histogram, histogram};
use parking_lot::RwLock;
use tokio::time::Instant;

use super::admission::Evidence;
use super::durability_check::DurabilityChecker;
use super::replica_rule::ReplicaRequirement;
use crate::inventory::storage::{Access, Operation, PartitionStore, Probe, Reply};
use crate::inventory::{AdmissionError, Error};
use crate::store::Acknowledgements;

/// For how long a check of the servers is relied on. An instance may be frozen for longer.
const EVIDENCE_TTL: Duration = Duration::from_secs(5);

/// The part that a shop's partition and a partition under repair share. Only those two can use it.
pub struct DurableWriter {
    store: PartitionStore,
    checker: Arc<DurabilityChecker>,
    state: RwLock<State>,
    replica_wait: Histogram,
}

struct State {
    evidence: Evidence,
    /// The most replicas that were ever online. Redis stores it too, but a failover can undo that.
    max_replicas: u32,
    servers_checked_at: Instant,
}

impl DurableWriter {
    pub fn new(store: PartitionStore, checker: Arc<DurabilityChecker>, max_replicas: u32) -> Self {
        let evidence = Evidence::default();
        Self {
            store,
            checker,
            state: RwLock::new(State {
                evidence,
                max_replicas,
                servers_checked_at: Instant::now(),
            }),
            replica_wait: histogram!("stocklock_replica_wait_seconds"),
        }
    }

    pub(super) fn store(&self) -> &PartitionStore {
        &self.store
    }

    pub(super) fn admit_write(&self) -> Result<ReplicaRequirement, AdmissionError> {
        self.state.read().evidence.admit_write()
    }

    pub(super) fn get_evidence(&self) -> Evidence {
        self.state.read().evidence.clone()
    }

    pub(super) fn record_history_check(&self, result: Result<(), AdmissionError>) {
        self.state.write().evidence.history = result;
    }

    pub(super) fn record_ledger_check(&self, result: Result<(), AdmissionError>) {
        self.state.write().evidence.ledger = result;
    }

    pub(super) fn get_max_replicas(&self) -> u32 {
        self.state.read().max_replicas
    }

    pub(super) fn raise_max_replicas(&self, replica_count: u32) {
        let mut state = self.state.write();
        state.max_replicas = state.max_replicas.max(replica_count);
    }

    /// Checks the partition's servers, and records the inner result as evidence.
    pub(super) async fn check_servers(&self) -> Result<Result<(), AdmissionError>, Error> {
        let result = self
            .checker
            .check_primary(self.store.routing_key(), self.get_max_replicas())
            .await;
        let mut state = self.state.write();
        let report = result.inspect_err(|error| {
            // Scripts may still work where the check does not, so the last result must expire.
            if state.servers_checked_at.elapsed() >= EVIDENCE_TTL {
                let reason = error.to_string();
                state.evidence.servers = Err(AdmissionError::CheckFailed { reason });
            }
        })?;
        state.max_replicas = state.max_replicas.max(report.online_replicas);
        state.evidence.servers.clone_from(&report.requirement);
        state.servers_checked_at = report.started_at;
        Ok(report.requirement.map(drop))
    }

    /// `get_access` is called after the admission, so that a guard is no older than the evidence.
    pub(super) async fn commit<'a, O: Operation>(
        &self,
        operation: O,
        get_access: impl FnOnce() -> Access<'a>,
    ) -> Result<Reply<O::Output>, Error> {
        let (requirement, checked_at) = {
            let state = self.state.read();
            (state.evidence.admit_write()?, state.servers_checked_at)
        };
        let access = get_access();
        let started_at = Instant::now();
        let (mut reply, acknowledgements) = self
            .store
            .commit(operation, access, requirement.count)
            .await?;
        if requirement.count == 0 {
            return Ok(reply);
        }
        self.replica_wait.record(started_at.elapsed());
        let is_confirmed =
            |acknowledgements: &Acknowledgements| match checked_at.elapsed() < EVIDENCE_TTL {
                true => requirement.is_met_by(acknowledgements),
                false => requirement
                    .to_expired(self.get_max_replicas())
                    .is_met_by(acknowledgements),
            };
        if reply.is_replicated && !is_confirmed(&acknowledgements) {
            // `WAIT` may have counted a replica that has just returned in place of a required one.
            let pending = acknowledgements
                .pending
                .iter()
                .filter(|replica| replica.is_responsive);
            let count = (acknowledgements.acknowledged.len() + pending.count()) as u32;
            let result = self
                .store
                .commit(
                    Probe::Replication,
                    access.with_known_entry(reply.newest_entry),
                    count,
                )
                .await;
            reply.is_replicated =
                result.is_ok_and(|(_, acknowledgements)| is_confirmed(&acknowledgements));
        }
        Ok(reply)
    }
}
