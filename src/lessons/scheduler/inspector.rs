//! Reads a lock in its store, without changing it.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::STEP_TIMEOUT;
use crate::harness::deployment::open_database;
use crate::store::{Database, EtcdClient, Postgres, Redis, Script};
use crate::strategy::Server;

const ADVISORY_HOLDER_QUERY: &str = "SELECT pid::text FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint)::text = $1";
const ROW_HOLDER_QUERY: &str = "SELECT backend_xid::text
    FROM pg_stat_activity JOIN stocklock_lab_stock ON backend_xid = stocklock_lab_stock.xmax
    WHERE starts_with(shelf, $1)";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct HeldLock {
    /// Distinguishes this holder from the one that takes the lock after it has expired.
    pub identity: String,
    pub expiry: Expiry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Expiry {
    /// In milliseconds of Unix time.
    At(u64),
    Never,
    /// When the holder's session or connection ends.
    WithSession,
}

impl HeldLock {
    /// A lock inside a process, which cannot be inspected.
    pub const IN_PROCESS: Self = Self {
        identity: String::new(),
        expiry: Expiry::Never,
    };
}

pub(super) enum LockStore {
    /// The lock is whatever a majority of these show.
    Redis(Vec<Redis>),
    Etcd(EtcdClient),
    ZooKeeper(zookeeper_client::Client),
    Advisory(Postgres),
    /// The stock's row is the lock.
    Row(Database),
}

pub(super) struct LockInspector {
    pub store: LockStore,
    /// One for each segment.
    pub keys: Vec<String>,
    pub is_renewed: bool,
    /// The SQL connections that the buyers have used.
    pub session_ids: Vec<u64>,
}

impl LockStore {
    /// Only Redlock has more than one URL.
    pub async fn open(server: Server, urls: &[String]) -> Result<Self> {
        Ok(match server {
            Server::Redis | Server::Redlock => {
                let servers = urls.iter().map(|url| Redis::open(url));
                Self::Redis(servers.collect::<Result<_, _>>()?)
            }
            Server::Etcd => Self::Etcd(EtcdClient::open(&urls[0])?),
            Server::ZooKeeper => {
                let connector = zookeeper_client::Client::connector();
                let connector = connector.with_session_timeout(STEP_TIMEOUT);
                Self::ZooKeeper(connector.connect(&urls[0]).await?)
            }
            Server::Postgres => Self::Advisory(Postgres::open(&urls[0], 1)?),
            Server::Mysql => Self::Row(open_database(server, &urls[0])?),
        })
    }
}

impl LockInspector {
    pub async fn read_lock(&self, lock: usize) -> Result<Option<HeldLock>> {
        let key = &self.keys[lock];
        let identity = match &self.store {
            LockStore::Redis(servers) => {
                let locks =
                    try_join_all(servers.iter().map(|redis| self.read_redis_lock(redis, key)))
                        .await?;
                let locks: Vec<_> = locks.into_iter().flatten().collect();
                let votes = |it: &HeldLock| {
                    locks
                        .iter()
                        .filter(|other| other.identity == it.identity)
                        .count()
                };
                return Ok(locks
                    .iter()
                    .find(|it| votes(it) > servers.len() / 2)
                    .cloned());
            }
            LockStore::Etcd(etcd) => etcd
                .get_oldest_revision(key)
                .await?
                .map(|revision| revision.to_string()),
            LockStore::ZooKeeper(client) => match client.list_children(key).await {
                Err(zookeeper_client::Error::NoNode) => None,
                nodes => nodes?
                    .into_iter()
                    .min_by_key(|node| node.rsplit('_').next().map(str::to_owned)),
            },
            LockStore::Advisory(postgres) => {
                query_postgres_holder(postgres, ADVISORY_HOLDER_QUERY, key).await?
            }
            LockStore::Row(Database::Postgres(postgres)) => {
                query_postgres_holder(postgres, ROW_HOLDER_QUERY, key).await?
            }
            LockStore::Row(database) => {
                let mut sessions = database.list_transactions().await?.into_iter();
                let holder = sessions.find(|it| {
                    it.has_row_lock && !it.is_blocked && self.session_ids.contains(&it.id)
                });
                holder.map(|it| it.id.to_string())
            }
        };
        Ok(identity.map(|identity| HeldLock {
            identity,
            expiry: Expiry::WithSession,
        }))
    }

    async fn read_redis_lock(&self, redis: &Redis, key: &str) -> Result<Option<HeldLock>> {
        let call = Script::new(include_str!("inspector.lua")).with_keys(&[&key]);
        let Some((value, expires_at_ms)): Option<(String, i64)> = redis.eval(call).await? else {
            return Ok(None);
        };
        // `setnx-timestamp` stores its deadline as the value. No other lock stores so large a
        // number.
        let deadline = value.parse().ok().filter(|&ms: &u64| ms > u32::MAX.into());
        let end_ms = u64::try_from(expires_at_ms).ok().or(deadline);
        if deadline.is_some_and(|deadline| deadline < get_unix_time_ms()) {
            return Ok(None);
        }
        // Where every holder writes the same value, only the expiry distinguishes them.
        let identity = match self.is_renewed {
            true => value,
            false => format!("{value} {expires_at_ms}"),
        };
        Ok(Some(HeldLock {
            identity,
            expiry: end_ms.map_or(Expiry::Never, Expiry::At),
        }))
    }
}

async fn query_postgres_holder(
    postgres: &Postgres,
    sql: &str,
    key: &str,
) -> Result<Option<String>> {
    let rows = postgres.get_connection().await?.query(sql, &[&key]).await?;
    Ok(rows.first().map(|row| row.get(0)))
}

pub(super) fn get_unix_time_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
