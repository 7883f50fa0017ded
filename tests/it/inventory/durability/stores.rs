//! A Redis and a ledger, with the operator's actions on them.

use serde_json::json;
use stocklock::harness::servers::{Instance, PostgresServer, RedisServer};

use super::buy;
use crate::support::api::{Api, BINARY};
use crate::support::shop::{configure_durable_redis, run_audit};
use crate::support::wait_until;

pub struct Stores {
    pub redis: RedisServer,
    pub postgres: PostgresServer,
    pub urls: [String; 2],
}

/// Each key and its `DUMP`.
#[derive(Default)]
pub struct Backup(Vec<(String, Vec<u8>)>);

impl Stores {
    pub async fn start() -> Self {
        let (redis, postgres) = tokio::try_join!(
            configure_durable_redis("redis-server").start(),
            PostgresServer::start()
        )
        .unwrap();
        let urls = [redis.url(), postgres.url()];
        Self {
            redis,
            postgres,
            urls,
        }
    }

    pub fn get_flags(&self) -> [&str; 4] {
        ["--redis", &self.urls[0], "--postgres", &self.urls[1]]
    }

    pub async fn wait_until_exported(&self) {
        wait_until("the ledger to catch up", async || {
            run_audit(&self.get_flags()).await["awaiting_ledger"] == 0
        })
        .await;
    }

    pub async fn create_backup(&self) -> Backup {
        create_backup(&self.redis).await
    }

    pub async fn load_backup(&self, backup: &Backup) {
        load_backup(&self.redis, backup).await;
    }
}

pub async fn create_backup(redis: &RedisServer) -> Backup {
    let script = "local dumps = redis.call('KEYS', '*') \
                  for i, key in ipairs(dumps) do dumps[i] = { key, redis.call('DUMP', key) } end return dumps";
    Backup(redis.query(&["EVAL", script, "0"]).await.unwrap())
}

pub async fn load_backup(redis: &RedisServer, backup: &Backup) {
    let mut pipeline = redis::pipe();
    pipeline.atomic().flushall();
    for (key, value) in &backup.0 {
        pipeline.cmd("RESTORE").arg((key, 0, value));
    }
    let client = redis::Client::open(redis.url()).unwrap();
    let mut connection = client.get_multiplexed_async_connection().await.unwrap();
    pipeline.exec_async(&mut connection).await.unwrap();
}

pub async fn start_instance(flags: &[&str]) -> (Instance, Api) {
    let instance = Instance::start(BINARY, flags).await.unwrap();
    let api = Api::new(&instance);
    (instance, api)
}

/// Asserts that the first request is rejected, and that the metric and the log report it.
pub async fn assert_stopped(instance: &Instance, api: &Api) {
    let create = api.send_json(reqwest::Method::PUT, "/stock/kettle", json!({"stock": 5}));
    for reply in [
        buy(api, "refused").await,
        create.await,
        api.get("/readyz").await,
    ] {
        reply.assert_problem(503, "unavailable");
        assert!(reply.text.contains("stocklock restore"), "{}", reply.text);
    }
    wait_until("the metric", async || {
        api.get_metric("stocklock_partitions_forgotten").await > 0.0
    })
    .await;
    wait_until("the log line", async || {
        instance.process().read_log().contains("stocklock restore")
    })
    .await;
}
