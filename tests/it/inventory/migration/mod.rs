//! Data that a released version has stored must keep opening. `tests/stored-data/` has the fixtures.

mod format_1;
mod format_2;

use stocklock::harness::servers::{PostgresServer, RedisServer};
use stocklock::store::Postgres;
use tempfile::TempDir;

use crate::support::shop::configure_durable_redis;

/// A directory of `tests/stored-data`.
struct Fixture(&'static str);

impl Fixture {
    fn get_path(&self, name: &str) -> String {
        format!(
            "{}/tests/stored-data/{}/{name}",
            env!("CARGO_MANIFEST_DIR"),
            self.0
        )
    }

    fn read_file(&self, name: &str) -> String {
        std::fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Starts servers on a copy of the fixture. Also returns Redis's working directory.
    async fn start_stores(&self) -> (RedisServer, PostgresServer, TempDir) {
        let directory = tempfile::tempdir().unwrap();
        let mut copy = tokio::process::Command::new("cp");
        copy.args(["-r", &self.get_path("appendonlydir")])
            .arg(directory.path());
        assert!(copy.status().await.unwrap().success());
        let redis = configure_durable_redis("redis-server")
            .args(["--dir", directory.path().to_str().unwrap()]);
        let (redis, postgres) = tokio::try_join!(redis.start(), PostgresServer::start()).unwrap();
        let client = Postgres::open(&postgres.url(), 1)
            .unwrap()
            .get_connection()
            .await
            .unwrap();
        client
            .batch_execute(&self.read_file("ledger.sql"))
            .await
            .unwrap();
        (redis, postgres, directory)
    }
}
