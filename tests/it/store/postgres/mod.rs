//! The ledger's connection to Postgres: URLs, TLS, PgBouncer, migrations and privileges.

mod pgbouncer;
mod start;
mod urls;

use std::os::unix::fs::MetadataExt;

use serde_json::json;
use stocklock::harness::servers::{Instance, PostgresServer, RedisServer};
use stocklock::store::Postgres;

use crate::support::api::Api;
use crate::support::shop::{expect_startup_failure, query_rows, start_shop};
use crate::support::wait_until;

/// Every password here contains this word.
const SECRET: &str = "hunter2";

/// A shop's two stores.
struct Stores {
    postgres: PostgresServer,
    redis: RedisServer,
}

impl Stores {
    async fn start() -> Self {
        let (postgres, redis) = tokio::join!(PostgresServer::start(), RedisServer::start());
        let postgres = postgres.unwrap();
        let redis = redis.unwrap();
        Self { postgres, redis }
    }

    fn build_url(&self, login: &str) -> String {
        format!("postgresql://{login}@{}/postgres", self.postgres.address())
    }

    async fn execute_sql(&self, sql: &str) {
        let pool = Postgres::open(&self.postgres.url(), 1).unwrap();
        let client = pool.get_connection().await.unwrap();
        client.batch_execute(sql).await.unwrap();
    }

    /// How many rows there are in `source`, or none if there is no such table.
    async fn count_rows(&self, source: &str) -> Option<i64> {
        let sql = format!("SELECT count(*) FROM {source}");
        Some(query_rows(&self.postgres, &sql).await?[0].get(0))
    }

    /// Writes `files` into Postgres's data directory.
    fn write_files(&self, files: &[(&str, &str)]) {
        let directory = self.postgres.process().directory().join("data");
        let owner = directory.metadata().unwrap().uid();
        for (name, text) in files {
            let path = directory.join(name);
            std::fs::write(&path, text).unwrap();
            std::os::unix::fs::chown(&path, Some(owner), None).unwrap();
            rustix::fs::chmod(&path, 0o600.into()).unwrap();
        }
    }

    async fn open(&self, ledger: &str) -> (Instance, Api) {
        let redis = self.redis.url();
        start_shop(&["--redis", &redis, "--disposable", "--postgres", ledger]).await
    }

    async fn assert_refused(&self, ledger: &str, cause: &str) {
        let redis = self.redis.url();
        let message =
            expect_startup_failure(["--redis", &redis, "--disposable", "--postgres", ledger]).await;
        assert!(message.contains(cause), "{ledger}: {message}");
        assert!(!message.contains(SECRET), "{message}");
    }

    /// Sells a unit of a new item, and waits for the ledger to have the sale.
    async fn sell_into_the_ledger(&self, api: &Api, sku: &str) {
        api.create_item(sku, json!({ "stock": 1 })).await;
        api.buy(json!({ "sku": sku })).await.assert_ok();
        let sales = format!("stocklock_events WHERE sku = '{sku}' AND kind = 'sold'");
        wait_until("the ledger", async || {
            self.count_rows(&sales).await == Some(1)
        })
        .await;
    }
}
