//! The stores' versions and durability, without which figures cannot be compared.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::external_sql::ExternalSchema;
use super::pool::{ServerPool, open_database};
use crate::store::{Database, Redis};
use crate::strategy::Server;

const SYNCED: &str = "fsync on every write";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoreInfo {
    pub name: String,
    pub version: Option<String>,
    /// When it writes to disk.
    pub durability: Option<String>,
}

impl StoreInfo {
    /// Whether a write is on disk before its reply, if that is known.
    pub fn syncs(&self) -> Option<bool> {
        self.durability.as_ref().map(|it| it == SYNCED)
    }
}

/// Describes the servers that `pool` has started, and the user's own.
pub(super) async fn describe_stores(
    pool: &ServerPool,
    external: Option<&Redis>,
    schemas: &[ExternalSchema],
) -> Vec<StoreInfo> {
    let own = (pool.redis.get()).and_then(|server| Redis::open(&server.url()).ok());
    let mut stores = Vec::new();
    if let Some(redis) = external.or(own.as_ref()) {
        stores.push(describe_redis(redis).await);
    }
    // These run with their defaults, which sync each commit.
    let synced = |name: &str, version| StoreInfo {
        name: name.to_owned(),
        version,
        durability: Some(SYNCED.to_owned()),
    };
    if let Some(etcd) = pool.etcd.get() {
        stores.push(synced("etcd", etcd.get_version().await));
    }
    stores.extend((pool.zookeeper.get()).map(|it| synced("ZooKeeper", it.read_version())));
    let databases = [
        pool.postgres
            .get()
            .map(|it| open_database(Server::Postgres, &it.url())),
        pool.mysql
            .get()
            .map(|it| open_database(Server::Mysql, &it.url())),
    ];
    let databases = databases.into_iter().flatten().flatten();
    for database in databases.chain(schemas.iter().map(|it| it.database.clone())) {
        stores.push(describe_database(&database).await);
    }
    stores
}

async fn describe_database(database: &Database) -> StoreInfo {
    let rows = database.run_script(
        "SELECT current_setting('server_version'), \
         (current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off')::int",
        "SELECT version(), @@innodb_flush_log_at_trx_commit IN (1, 3)",
    );
    let row = rows.await.ok().and_then(|mut rows| rows.pop());
    let is_mariadb = row.as_ref().is_some_and(|row| row[0].contains("MariaDB"));
    StoreInfo {
        name: database
            .select("Postgres", if is_mariadb { "MariaDB" } else { "MySQL" })
            .to_owned(),
        version: row
            .as_ref()
            .and_then(|row| row[0].split([' ', '-']).next().map(str::to_owned)),
        durability: row.map(|row| {
            if row[1] == "1" {
                SYNCED
            } else {
                "no fsync at a commit"
            }
            .to_owned()
        }),
    }
}

/// A hosted Redis may refuse `INFO` or `CONFIG`.
async fn describe_redis(redis: &Redis) -> StoreInfo {
    let info = redis.query::<redis::InfoDict>("", redis::cmd("INFO")).await;
    let field = |name| info.as_ref().ok()?.get::<String>(name);
    let (name, version) = match field("valkey_version") {
        Some(version) => ("Valkey", Some(version)),
        None => ("Redis", field("redis_version")),
    };
    let mut config = redis::cmd("CONFIG");
    config.arg(&["GET", "appendonly", "appendfsync"]);
    let config = redis.query::<HashMap<String, String>>("", config).await;
    let durability = config.ok().and_then(|config| {
        Some(
            match (&**config.get("appendonly")?, &**config.get("appendfsync")?) {
                ("no", _) => "no append-only file".to_owned(),
                (_, "always") => SYNCED.to_owned(),
                (_, policy) => format!("appendfsync {policy}"),
            },
        )
    });
    StoreInfo {
        name: name.to_owned(),
        version,
        durability,
    }
}
