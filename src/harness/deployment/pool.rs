//! The store servers that deployments share, each started when it is first needed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use crate::harness::servers::{
    EtcdServer, MysqlServer, PostgresServer, REDLOCK_SERVERS, RedisBuilder, RedisServer,
    ZooKeeperServer,
};
use crate::store::{BadAddress, Database, Mysql, Postgres};
use crate::strategy::Server;

/// Deployments can share a pool if each has its own key prefix. No fault is injected into these servers.
#[derive(Default)]
pub struct ServerPool {
    /// The `stocklock` program that instances run.
    pub(super) binary: PathBuf,
    redis_builder: RedisBuilder,
    pub(super) redis: OnceCell<RedisServer>,
    redlock: OnceCell<Vec<RedisServer>>,
    pub(super) etcd: OnceCell<EtcdServer>,
    pub(super) zookeeper: OnceCell<ZooKeeperServer>,
    pub(super) postgres: OnceCell<PostgresServer>,
    pub(super) mysql: OnceCell<MysqlServer>,
}

impl ServerPool {
    pub fn new(binary: impl Into<PathBuf>) -> Arc<Self> {
        Self::with_redis(binary, RedisServer::builder())
    }

    /// A pool whose Redis servers are of this kind.
    pub fn with_redis(binary: impl Into<PathBuf>, redis_builder: RedisBuilder) -> Arc<Self> {
        Arc::new(Self {
            binary: binary.into(),
            redis_builder,
            ..Self::default()
        })
    }

    /// Starts `server` unless it runs already. Redlock has several addresses, the others one.
    pub async fn get_or_start(&self, server: Server) -> anyhow::Result<Vec<SocketAddr>> {
        let start_redis = || self.redis_builder.clone().start();
        let address = match server {
            Server::Redlock => {
                let start = || try_join_all((0..REDLOCK_SERVERS).map(|_| start_redis()));
                let servers = self.redlock.get_or_try_init(start).await?;
                return Ok(servers.iter().map(RedisServer::address).collect());
            }
            Server::Redis => self.redis.get_or_try_init(start_redis).await?.address(),
            Server::Etcd => (self.etcd.get_or_try_init(EtcdServer::start).await?).address(),
            Server::ZooKeeper => {
                let started = self.zookeeper.get_or_try_init(ZooKeeperServer::start);
                started.await?.address()
            }
            Server::Postgres => {
                let started = self.postgres.get_or_try_init(PostgresServer::start);
                started.await?.address()
            }
            Server::Mysql => (self
                .mysql
                .get_or_try_init(MysqlServer::start_durable)
                .await?)
                .address(),
        };
        Ok(vec![address])
    }
}

/// A pool of one connection to the SQL `server` at `url`.
pub(crate) fn open_database(server: Server, url: &str) -> Result<Database, BadAddress> {
    Ok(match server {
        Server::Mysql => Database::Mysql(Mysql::open(url, 1)?),
        _ => Database::Postgres(Postgres::open(url, 1)?),
    })
}
