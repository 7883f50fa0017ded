//! Starts the instances, and reads their stores directly: a paused instance cannot respond.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::task::TaskTracker;

use super::inspector::{LockInspector, LockStore};
use super::setup::{InstanceSetup, Setup, Subject};
use super::{SKU, STEP_TIMEOUT};
use crate::harness::deployment::{
    Deployment, DeploymentConfig, ServerPool, build_lock_flags, format_server_url, open_database,
};
use crate::harness::faults::StartupFault;
use crate::inventory::Identifier;
use crate::lessons::commands::PREFIX;
use crate::lessons::limits::MAX_WAIT_MS;
use crate::store::{Database, Redis};
use crate::strategy::{Backends, Counts, Row, Server, Settings, Strategies};

pub(super) struct StoreReader {
    /// `None` if the strategy has no lock, or keeps it inside the process.
    pub inspector: Option<LockInspector>,
    /// The database that has the stock, if any has.
    pub database: Option<Database>,
    row: &'static Row,
    strategies: Strategies,
}

/// Starts instances that report each step to `gates`.
pub(super) async fn start_deployment(
    pool: &Arc<ServerPool>,
    subject: Subject,
    setup: &Setup,
    gates: SocketAddr,
) -> Result<(Deployment, StoreReader)> {
    let prefix = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
    let flags = |instance: &InstanceSetup| {
        let [lease, wait] = [instance.lease_ms, MAX_WAIT_MS].map(Duration::from_millis);
        let mut flags = build_lock_flags(lease, wait, setup.segments);
        flags.push(format!("--lab-gates={gates}"));
        flags.push(format!("--prefix={prefix}"));
        let clock_offset = Duration::from_millis(instance.clock_ahead_ms);
        flags.push(StartupFault::ClockAhead(clock_offset).to_flag());
        flags.extend(subject.variant.map(|it| format!("--variant={it}")));
        flags
    };
    let (server, lock_server) = (subject.row.server, subject.row.get_lock_server());
    let config = DeploymentConfig {
        instances: setup.instances.iter().map(flags).collect(),
        servers: [server].into(),
        lock_servers_for: (setup.own_lock_servers && subject.row.has_lock_server())
            .then_some(lock_server),
        has_taps: setup.records_commands,
        ..DeploymentConfig::default()
    };
    let mut deployment = Deployment::start(pool, &config).await?;
    if let Some(error) = deployment.failures.remove(&server) {
        return Err(error);
    }
    let addresses = match &deployment.lock_servers[..] {
        [] => pool.get_or_start(lock_server).await?,
        _ => deployment.find_lock_primary_addresses().await?,
    };
    let urls = addresses
        .into_iter()
        .map(|it| format_server_url(lock_server, it))
        .collect();
    let reader = StoreReader::open(pool, subject.row, setup.segments, prefix, urls).await?;
    Ok((deployment, reader))
}

impl StoreReader {
    /// `urls` are those of the lock's server.
    async fn open(
        pool: &ServerPool,
        row: &'static Row,
        segments: u16,
        prefix: String,
        urls: Vec<String>,
    ) -> Result<Self> {
        let get_url = async |server| {
            anyhow::Ok(format_server_url(
                server,
                pool.get_or_start(server).await?[0],
            ))
        };
        let database = match row.server.is_sql() {
            true => Some(open_database(row.server, &get_url(row.server).await?)?),
            false => None,
        };
        let mut store = LockStore::open(row.get_lock_server(), &urls).await?;
        let url_if_used = |server| (row.server == server).then(|| urls[0].clone());
        let mut backends = Backends {
            redis: Redis::open(&get_url(Server::Redis).await?)?,
            lock_redis: None,
            etcd: url_if_used(Server::Etcd),
            zookeeper: url_if_used(Server::ZooKeeper),
            postgres: None,
            mysql: None,
            redlock: if row.server == Server::Redlock {
                urls
            } else {
                Vec::new()
            },
        };
        match database.clone() {
            Some(Database::Postgres(postgres)) => backends.postgres = Some(postgres),
            Some(Database::Mysql(mysql)) => backends.mysql = Some(mysql),
            None => {}
        }
        // These strategies only read, so the times do not matter.
        let settings = Settings {
            prefix: prefix.clone(),
            lease: STEP_TIMEOUT,
            wait: STEP_TIMEOUT,
            segments,
            retention: STEP_TIMEOUT,
            handover: crate::strategy::Handover::On,
            retry: None,
            variant: None,
            clock_offset: Duration::ZERO,
        };
        let strategies = Strategies::new(backends, settings, TaskTracker::new())?;
        let mut keys = strategies.get(row)?.get_lock_keys(&Identifier::new(SKU)?);
        // A SQL strategy with no lock key locks the stock's row.
        if let ([], Some(database)) = (&keys[..], &database) {
            store = LockStore::Row(database.clone());
            keys.push(prefix);
        }
        let shared_lock = row.properties.filter(|lock| lock.distributed);
        let inspector = shared_lock.map(|lock| LockInspector {
            store,
            keys,
            is_renewed: lock.renewal,
            session_ids: Vec::new(),
        });
        Ok(Self {
            inspector,
            database: database.filter(|_| row.stock_server.is_sql()),
            row,
            strategies,
        })
    }

    /// After a failover, the lock is on another node.
    pub async fn reconnect_after_failover(&mut self, deployment: &Deployment) -> Result<()> {
        let server = self.row.get_lock_server();
        let addresses = deployment.find_lock_primary_addresses().await?.into_iter();
        let urls: Vec<_> = addresses.map(|it| format_server_url(server, it)).collect();
        if let Some(inspector) = &mut self.inspector {
            inspector.store = LockStore::open(server, &urls).await?;
        }
        Ok(())
    }

    pub async fn read_counts(&self) -> Result<Counts> {
        let strategy = self.strategies.get(self.row)?;
        Ok(strategy.get_counts(&Identifier::new(SKU)?).await?)
    }
}
