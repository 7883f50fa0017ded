//! The check's own servers, and what each command of the service reads and changes in them.

mod keyspace;
mod mysql;
mod mysql_log;
mod postgres;
mod redis;
mod redis_snapshot;
mod schema;
mod sessions;
mod snapshot;
mod sql;
mod statement;
mod watches;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;

pub use self::keyspace::{LONGEST_GUESSED_LEASE, Lock, LockEnd};
pub use self::redis::{RedisStore, Words};
use self::redis_snapshot::RedisSnapshot;
use self::sql::{SqlServer, SqlStore};
pub use self::statement::{is_incidental, is_unchanged};
use self::{mysql::Mysql, postgres::Postgres};
use super::command::runs_script;
use super::explorer::{ActorId, Write};
use super::spec::Spec;
use crate::harness::wire::{Exchange, PendingRequest, Request, Store};

pub struct Stores {
    pub redis: RedisStore,
    pub sql: Option<SqlStore>,
    /// Redis as it was when changes were first logged, and at the last snapshot.
    base: Option<RedisSnapshot>,
    snapshot: RedisSnapshot,
}

/// A row, or a part of a key, that a state has more often or less often than the snapshot.
#[derive(Debug, Clone)]
pub struct Change {
    /// The table or the key.
    pub container: String,
    pub resource: String,
    pub fields: BTreeMap<String, String>,
    pub count: i64,
}

/// What a command touched. A resource's name is its kind and its subject, as in `table item`.
#[derive(Debug, Clone, Default)]
pub struct Footprint {
    pub reads: Vec<String>,
    pub reads_everything: bool,
    /// The changes that took effect.
    pub writes: Vec<Write>,
    /// The keys and tables that it wrote, also if that is not visible yet or was undone at once.
    pub modified: Vec<String>,
    /// The commands with which it notified subscribers.
    pub notifications: Vec<Words>,
    pub is_deadlock: bool,
    /// Whether it reads, writes and commits in one request that the proxy cannot split.
    pub is_unschedulable: bool,
}

/// A value that may be a count of stock: a part of a key, or the sum of a column.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub resource: String,
    /// The key's or the table's own name.
    pub container: Vec<u8>,
    /// Empty for the whole of a string.
    pub part: String,
    /// As the user would write it, such as `item.stock`.
    pub label: String,
    pub is_in_redis: bool,
}

pub type CellValues = BTreeMap<Cell, String>;

/// The key or table of a resource.
pub fn get_subject(resource: &str) -> &str {
    resource
        .split_once(' ')
        .map_or(resource, |(_, subject)| subject)
}

impl Stores {
    pub async fn start(spec: &Spec) -> anyhow::Result<Self> {
        let start_sql = async {
            let schema = spec.schema.as_deref();
            anyhow::Ok::<Option<Box<dyn SqlServer>>>(match spec.sql_store {
                Some(Store::Mysql) => Some(Box::new(Mysql::start(schema).await?)),
                Some(_) => Some(Box::new(Postgres::start(schema).await?)),
                None => None,
            })
        };
        let (redis, sql) = tokio::try_join!(RedisStore::start(), start_sql)?;
        Ok(Self {
            redis,
            sql: sql.map(SqlStore::new),
            base: None,
            snapshot: RedisSnapshot::default(),
        })
    }

    pub fn get_sql(&self) -> anyhow::Result<&SqlStore> {
        self.sql.as_ref().context("no SQL database was started")
    }

    /// The SQL store, if `request` is for it.
    fn select_sql(&self, request: &Request) -> Option<&SqlStore> {
        self.sql.as_ref().filter(|_| request.store != Store::Redis)
    }

    fn select_sql_mut(&mut self, store: Store) -> Option<&mut SqlStore> {
        self.sql.as_mut().filter(|_| store != Store::Redis)
    }

    pub async fn load_catalog(&mut self) -> anyhow::Result<()> {
        match &mut self.sql {
            Some(sql) => sql.load_catalog().await,
            None => Ok(()),
        }
    }

    /// Increases when footprints must be computed differently, so that earlier ones are invalid.
    pub fn get_revision(&self) -> usize {
        self.redis.get_revision() + self.sql.as_ref().map_or(0, |it| it.sessions.get_revision())
    }

    pub async fn begin_run(&mut self) -> anyhow::Result<()> {
        if let Some(sql) = &mut self.sql {
            sql.begin_run().await?;
        }
        self.redis.begin_run().await
    }

    /// The footprint of a scheduled command. Without an `exchange`, the store has blocked it.
    pub async fn observe_command(
        &mut self,
        actor: ActorId,
        pending: &PendingRequest,
        exchange: Option<&Exchange>,
    ) -> anyhow::Result<Footprint> {
        match self.select_sql_mut(pending.request.store) {
            Some(sql) => Ok(sql.observe_command(actor, pending, exchange).await),
            None => {
                self.redis
                    .observe_command(actor, pending, exchange.map(|it| &*it.reply))
                    .await
            }
        }
    }

    /// Notes a command that no schedule controls.
    pub fn observe_unscheduled(&mut self, exchange: &Exchange) {
        if let Some(sql) = self.select_sql_mut(exchange.request.store) {
            sql.sessions.observe_settings(exchange);
        }
    }

    /// Whether `request` names a key or a table in which `footprint` has made a write visible.
    pub fn names_modified(&self, request: &Request, footprint: &Footprint) -> bool {
        let keys = footprint
            .modified
            .iter()
            .filter(|it| it.starts_with("key "));
        let resources = footprint.writes.iter().map(|it| &it.resource).chain(keys);
        self.names_any(request, &resources.cloned().collect())
    }

    /// Whether `request` names any of `resources`.
    pub fn names_any(&self, request: &Request, resources: &BTreeSet<String>) -> bool {
        match self.select_sql(request) {
            Some(sql) => sql
                .sessions
                .list_reads(request)
                .iter()
                .any(|it| resources.contains(it)),
            None => resources
                .iter()
                .any(|it| self.redis.names_resource(request, it)),
        }
    }

    /// Whether `pending` reads, writes and commits with no pause, unless the proxy defers the commit.
    pub fn should_defer_commit(&self, pending: &PendingRequest) -> bool {
        self.select_sql(&pending.request).is_some_and(|it| {
            it.sessions
                .should_defer_commit(pending.port, &pending.request)
        })
    }

    /// The keys or tables that `request` plainly writes. A script or a function names none.
    pub fn list_targets(&self, request: &Request) -> Vec<String> {
        match self.select_sql(request) {
            Some(sql) => {
                let statement = sql.sessions.catalog.classify_request(request);
                let is_plain = statement.modifies && !statement.is_opaque;
                if is_plain {
                    sql.sessions.list_reads(request)
                } else {
                    Vec::new()
                }
            }
            None if runs_script(request) => Vec::new(),
            None => Vec::from_iter(
                request
                    .raw_tokens
                    .get(1)
                    .map(|it| self.redis.keyspace.name_resource(it)),
            ),
        }
    }

    /// Whether the server has blocked this request on another client.
    pub async fn is_blocked(&self, pending: &PendingRequest) -> anyhow::Result<bool> {
        match self.select_sql(&pending.request) {
            Some(sql) => sql.server.is_blocked(pending.port).await,
            None => self.redis.is_blocked(pending.port).await,
        }
    }

    /// Closes the connection that the server sees at `port`, and waits until its locks are free.
    pub async fn end_session(&mut self, store: Store, port: u16) -> anyhow::Result<Footprint> {
        match self.select_sql_mut(store) {
            Some(sql) => sql.end_session(port).await,
            None => self
                .redis
                .end_session(port)
                .await
                .map(|()| Footprint::default()),
        }
    }

    /// The SQL sessions that may hold a lock: the store, the port, and the actor that used it last.
    pub fn list_lock_sessions(&self) -> Vec<(Store, u16, ActorId)> {
        let sessions = self.sql.iter().flat_map(|sql| {
            sql.sessions
                .list_holders()
                .map(|(port, actor)| (sql.server.get_protocol(), port, actor))
        });
        sessions.collect()
    }

    /// Whether an idle session of the service has an advisory lock, or has locked rows.
    pub async fn has_idle_sql_lock(&self) -> anyhow::Result<bool> {
        match &self.sql {
            Some(sql) => sql.server.has_idle_lock().await,
            None => Ok(false),
        }
    }

    /// The values of `cells`, and perhaps of others. With `None`, those of all cells.
    pub async fn read_cells(&self, cells: Option<&[Cell]>) -> anyhow::Result<CellValues> {
        let mut values = self.redis.read_cells(cells).await?;
        if let Some(sql) = &self.sql {
            values.extend(sql.read_cells(cells).await?);
        }
        Ok(values)
    }
}
