//! Checks whether a Redis primary and its replicas can store a shop's data durably.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::replica_rule::{Observation, ReplicaRequirement};
use super::server_info::{AofFault, AofTracker, ServerInfo};
use crate::inventory::error::{AdmissionError, Fault, ReplicaFault};
use crate::store::{Address, Redis, Replica, StoreError, Topology};

/// Partitions on the same primary share a report for this long.
const REPORT_TTL: Duration = Duration::from_millis(250);
const REPLICA_TIMEOUT: Duration = Duration::from_millis(500);

/// What a shop requires of its Redis.
#[derive(Debug, Clone, Copy, Default)]
pub struct DurabilityPolicy {
    /// Replicas that must have a change before it is confirmed. For the default, see `replica_rule.rs`.
    pub min_replicas: Option<u32>,
    /// Accepts a Redis that could evict or lose its keys.
    pub is_disposable: bool,
    /// Accepts the sync settings where they cannot be read.
    pub is_assumed_durable: bool,
}

#[derive(Debug, Clone)]
pub struct DurabilityReport {
    /// Which replicas must acknowledge a write, or why none may be sent.
    pub requirement: Result<ReplicaRequirement, AdmissionError>,
    pub online_replicas: u32,
    pub started_at: Instant,
}

pub struct DurabilityChecker {
    redis: Redis,
    policy: DurabilityPolicy,
    /// By address.
    primaries: parking_lot::Mutex<HashMap<String, Arc<Mutex<PrimaryState>>>>,
    /// Connections to replicas.
    peers: parking_lot::Mutex<HashMap<Address, Redis>>,
}

/// What is remembered of a primary between checks.
#[derive(Default)]
struct PrimaryState {
    last_report: Option<(Instant, Result<DurabilityReport, StoreError>)>,
    aof: AofTracker,
    replicas: HashMap<Address, ReplicaState>,
}

struct ReplicaState {
    redis: Redis,
    aof: AofTracker,
    /// The primary's full sync count when this replica was last seen with a complete AOF.
    verified_at_sync: Option<u64>,
}

impl DurabilityChecker {
    pub fn new(redis: &Redis, policy: DurabilityPolicy) -> Self {
        Self {
            redis: redis.without_metrics(),
            policy,
            primaries: parking_lot::Mutex::default(),
            peers: parking_lot::Mutex::default(),
        }
    }

    /// Checks the primary that owns `key`, which has had at most `max_replicas`.
    pub async fn check_primary(
        &self,
        key: &str,
        max_replicas: u32,
    ) -> Result<DurabilityReport, StoreError> {
        let client = self.redis.get_client(key).await?;
        let address = client.get_connection_info().addr().to_string();
        let primary = Arc::clone(self.primaries.lock().entry(address.clone()).or_default());
        let mut primary = primary.lock().await;
        // Another partition's report may require no replica, where this partition has had one.
        let is_strict_enough = |report: &DurabilityReport| {
            max_replicas == 0
                || !report
                    .requirement
                    .as_ref()
                    .is_ok_and(|requirement| requirement.count == 0)
        };
        if let Some((created_at, report)) = &primary.last_report
            && created_at.elapsed() < REPORT_TTL
            && report.as_ref().ok().is_none_or(is_strict_enough)
        {
            return report.clone();
        }
        let report = self
            .create_report(&mut primary, key, address, max_replicas)
            .await;
        primary.last_report = Some((Instant::now(), report.clone()));
        report
    }

    async fn create_report(
        &self,
        primary: &mut PrimaryState,
        key: &str,
        address: String,
        max_replicas: u32,
    ) -> Result<DurabilityReport, StoreError> {
        let started_at = Instant::now();
        let server = self.fetch_primary_info(key, &address).await?;
        let (requirement, online_replicas) =
            match self.check_settings(primary, key, address, &server) {
                Ok(()) => {
                    let replicas = server.list_replicas();
                    let requirement = self
                        .check_replicas(primary, key, &server, &replicas, max_replicas)
                        .await?;
                    (requirement, count_online(&replicas))
                }
                Err(error) => (Err(error), 0),
            };
        Ok(DurabilityReport {
            requirement,
            online_replicas,
            started_at,
        })
    }

    async fn fetch_primary_info(&self, key: &str, address: &str) -> Result<ServerInfo, StoreError> {
        let error = match ServerInfo::fetch(&self.redis, key).await {
            Ok(server) => return Ok(server),
            Err(error) => error.without_effect(),
        };
        // Before 7.0, INFO accepted only one section.
        if error.server_code() == Some("ERR")
            && let Ok(server) = ServerInfo::fetch_section(&self.redis, key, "server").await
            && let Some(version) = server.get_version_if_unsupported()
        {
            let address = address.to_owned();
            return Err(Fault::OldRedis { address, version }.into());
        }
        Err(error)
    }

    fn check_settings(
        &self,
        primary: &mut PrimaryState,
        key: &str,
        address: String,
        server: &ServerInfo,
    ) -> Result<(), AdmissionError> {
        if server.has_value("cluster_enabled", "1") && !self.redis.is_cluster() {
            return Err(AdmissionError::ClusterNode { address });
        }
        if !server.has_value("role", "master") {
            self.redis.disconnect_primary(key);
            *primary = PrimaryState::default();
            return Err(AdmissionError::NotPrimary { address });
        }
        if server.has_value("loading", "1") {
            return Err(AdmissionError::Loading);
        }
        if server.has_value("aof_last_write_status", "err") {
            return Err(AdmissionError::DiskFailing);
        }
        match primary
            .aof
            .check_server(server, 0, self.policy.is_assumed_durable)
        {
            Ok(()) => Ok(()),
            Err(_) if self.policy.is_disposable => Ok(()),
            Err(AofFault::Setting(setting)) => Err(AdmissionError::NotDurable(setting)),
            Err(AofFault::RewriteFailed) => Err(AdmissionError::DiskFailing),
            Err(AofFault::Rewriting) => Err(AdmissionError::RewritingAof),
        }
    }

    async fn check_replicas(
        &self,
        primary: &mut PrimaryState,
        key: &str,
        server: &ServerInfo,
        replicas: &[Replica],
        max_replicas: u32,
    ) -> Result<Result<ReplicaRequirement, AdmissionError>, StoreError> {
        let online = count_online(replicas);
        let mut requirement = match (self.policy.min_replicas, self.redis.topology()) {
            (Some(count), _) => ReplicaRequirement::from_count(count),
            (None, Topology::Single(_)) => ReplicaRequirement::from_count(max_replicas.max(online)),
            (None, topology) => {
                let minimum = u32::from(matches!(topology, Topology::Sentinel { .. }));
                match self
                    .apply_replica_rule(key, server, replicas, max_replicas.max(minimum))
                    .await
                {
                    Ok(requirement) => requirement,
                    Err(error) => return Ok(Err(error)),
                }
            }
        };
        let required = requirement.count;
        if required == 0 {
            return Ok(Ok(requirement));
        }
        if online < required {
            return Ok(Err(AdmissionError::TooFewReplicas { online, required }));
        }
        // Checked here, since an order would take stock first and have its WAIT refused afterwards.
        let mut wait = redis::cmd("WAIT");
        wait.arg((0, 1));
        if self
            .redis
            .query_if_allowed::<i64>(key, wait)
            .await?
            .is_none()
        {
            return Ok(Err(AdmissionError::WaitRefused));
        }
        if self.policy.is_disposable {
            return Ok(Ok(requirement));
        }
        // Replicas without an AOF may acknowledge first, so they do not count towards the minimum.
        let faults = self
            .find_replica_faults(primary, replicas, server.get_full_sync_count())
            .await;
        requirement.count =
            required.max(faults.len() as u32 + self.policy.min_replicas.unwrap_or(1));
        Ok(match faults.into_iter().next() {
            Some(fault) if online < requirement.count => Err(fault),
            _ => Ok(requirement),
        })
    }

    async fn apply_replica_rule(
        &self,
        key: &str,
        server: &ServerInfo,
        attached: &[Replica],
        max_replicas: u32,
    ) -> Result<ReplicaRequirement, AdmissionError> {
        let candidates = self.redis.get_failover_candidates(key).await;
        let mut observation = Observation {
            attached,
            candidates: candidates.as_ref(),
            follower_count: None,
            max_replicas,
        };
        if let Some(candidates) = &candidates
            && observation.find_detached_candidate().is_some()
        {
            observation.follower_count = self.count_followers(&candidates.up, server).await;
        }
        observation.compute_requirement()
    }

    /// The number of distinct servers at `addresses`, if all report that they follow `primary`.
    async fn count_followers(&self, addresses: &[Address], primary: &ServerInfo) -> Option<usize> {
        let queries = addresses.iter().map(|address| async move {
            let redis = self.get_peer(address);
            let server = timeout(REPLICA_TIMEOUT, ServerInfo::fetch(&redis, "")).await;
            server.ok()?.ok()?.get_run_id_if_following(primary)
        });
        let run_ids: Option<HashSet<_>> = join_all(queries).await.into_iter().collect();
        Some(run_ids?.len())
    }

    fn get_peer(&self, address: &Address) -> Redis {
        let mut peers = self.peers.lock();
        let open_peer = || self.redis.open_peer(&address.0, address.1);
        peers
            .entry(address.clone())
            .or_insert_with(open_peer)
            .clone()
    }

    /// One error for each replica that could acknowledge a write and is not known to have an AOF.
    async fn find_replica_faults(
        &self,
        primary: &mut PrimaryState,
        replicas: &[Replica],
        full_sync_count: u64,
    ) -> Vec<AdmissionError> {
        let responsive = replicas.iter().filter(|replica| replica.is_responsive);
        let responsive: Vec<_> = responsive.map(|replica| &replica.address).collect();
        primary
            .replicas
            .retain(|address, _| responsive.contains(&address));
        for address in responsive {
            primary
                .replicas
                .entry(address.clone())
                .or_insert_with(|| ReplicaState {
                    redis: self.get_peer(address),
                    aof: AofTracker::default(),
                    verified_at_sync: None,
                });
        }
        let checks = primary
            .replicas
            .iter_mut()
            .map(|(address, replica)| replica.find_fault(address, full_sync_count, self.policy));
        join_all(checks).await.into_iter().flatten().collect()
    }
}

impl ReplicaState {
    async fn find_fault(
        &mut self,
        (host, port): &Address,
        full_sync_count: u64,
        policy: DurabilityPolicy,
    ) -> Option<AdmissionError> {
        let fault = match timeout(REPLICA_TIMEOUT, ServerInfo::fetch(&self.redis, "")).await {
            Ok(Ok(server))
                if server.has_value("loading", "1")
                    || server.has_value("master_sync_in_progress", "1") =>
            {
                Some(ReplicaFault::Loading)
            }
            Ok(Ok(server)) => self
                .aof
                .check_server(&server, full_sync_count, policy.is_assumed_durable)
                .err()
                .map(|fault| match fault {
                    AofFault::Setting(setting) => ReplicaFault::Setting(setting),
                    AofFault::RewriteFailed => ReplicaFault::DiskFailing,
                    AofFault::Rewriting => ReplicaFault::RewritingAof,
                }),
            // Only this instance cannot reach it, and it has not had to start a new AOF.
            _ if self.verified_at_sync == Some(full_sync_count) => None,
            Ok(Err(error)) => Some(ReplicaFault::Unreachable {
                reason: error.to_string(),
            }),
            Err(_) => Some(ReplicaFault::Timeout(REPLICA_TIMEOUT)),
        };
        self.verified_at_sync = fault.is_none().then_some(full_sync_count);
        fault.map(|fault| AdmissionError::ReplicaNotDurable {
            address: format!("{host}:{port}"),
            fault,
        })
    }
}

fn count_online(replicas: &[Replica]) -> u32 {
    replicas.iter().filter(|replica| replica.is_online).count() as u32
}
