//! Servers that hold only locks, so that faults can hit them and not the stock.

use std::net::SocketAddr;

use futures_util::future::try_join_all;

use crate::harness::faults::{Fault, ReplicaPair};
use crate::harness::proxy::Proxy;
use crate::harness::servers::{
    Ensemble, EtcdServer, REDLOCK_SERVERS, RedisServer, ZooKeeperServer,
};
use crate::strategy::Server;

/// One copy of the locks, with the nodes that replicate it.
pub enum LockServer {
    Redis(ProxiedRedis),
    Ensemble(Ensemble),
}

pub struct ProxiedRedis {
    /// What the instances connect to. Its address stays the same through a failover.
    pub proxy: Proxy,
    /// A primary, and perhaps a replica. A failover swaps their roles.
    nodes: Vec<RedisServer>,
}

impl LockServer {
    /// Starts the servers that a lock on `server` needs. Redlock has several, of which only the
    /// first has a replica.
    pub(super) async fn start_all(server: Server) -> anyhow::Result<Vec<Self>> {
        Ok(match server {
            Server::Redis => vec![Self::start_redis(true).await?],
            Server::Redlock => {
                let starts = (0..REDLOCK_SERVERS).map(|index| Self::start_redis(index == 0));
                try_join_all(starts).await?
            }
            Server::Etcd => vec![Self::Ensemble(EtcdServer::start_cluster().await?)],
            Server::ZooKeeper => vec![Self::Ensemble(ZooKeeperServer::start_cluster().await?)],
            Server::Postgres | Server::Mysql => {
                anyhow::bail!("the lab cannot give a SQL server a replica")
            }
        })
    }

    async fn start_redis(with_replica: bool) -> anyhow::Result<Self> {
        let mut nodes = vec![RedisServer::start().await?];
        if with_replica {
            nodes.push(RedisServer::start().await?);
            nodes[1].replicate_from(&nodes[0]).await?;
        }
        let proxy = Proxy::start(nodes[0].address())?;
        Ok(Self::Redis(ProxiedRedis { proxy, nodes }))
    }

    /// The addresses that the instances connect to.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        match self {
            Self::Redis(redis) => vec![redis.proxy.address()],
            Self::Ensemble(ensemble) => ensemble.addresses(),
        }
    }

    /// The primary or the leader, which has every write. A failover changes it.
    pub async fn find_primary_address(&self) -> anyhow::Result<SocketAddr> {
        Ok(match self {
            Self::Redis(redis) => redis.get_primary().address(),
            Self::Ensemble(ensemble) => ensemble.wait_for_leader().await?.address(),
        })
    }

    /// For the faults that only a Redis has.
    pub fn as_redis(&self) -> Option<&ProxiedRedis> {
        match self {
            Self::Redis(redis) => Some(redis),
            Self::Ensemble(_) => None,
        }
    }

    /// `None` if no replica is available.
    pub fn build_lag_fault(&self) -> Option<Fault<'_>> {
        match self {
            Self::Redis(redis) => redis.find_replica_pair().map(Fault::LagReplica),
            Self::Ensemble(ensemble) => {
                let is_whole = ensemble.iter_running().count() == Ensemble::SIZE;
                is_whole.then_some(Fault::LagFollower(ensemble))
            }
        }
    }

    /// `None` if it has no replica to take over.
    pub fn build_failover_fault(&self) -> Option<Fault<'_>> {
        match self {
            Self::Redis(redis) => Some(Fault::FailOver(redis.find_replica_pair()?, &redis.proxy)),
            Self::Ensemble(ensemble) => Some(Fault::KillLeader(ensemble)),
        }
    }
}

impl ProxiedRedis {
    pub fn get_primary(&self) -> &RedisServer {
        let is_primary = |node: &&RedisServer| node.address() == self.proxy.upstream();
        (self.nodes.iter().find(is_primary)).expect("the proxy points at a node")
    }

    fn find_replica_pair(&self) -> Option<ReplicaPair<'_>> {
        let primary = self.get_primary();
        let replica = self.nodes.iter().find(|node| {
            node.address() != primary.address() && node.process().get_exit_status().is_none()
        })?;
        Some(ReplicaPair { primary, replica })
    }
}
