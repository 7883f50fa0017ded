//! The shop on one Redis, through real instances.

mod access;
mod audit;
mod batches;
mod carts;
mod changes;
mod feed;
mod input;
mod items;
mod keys;
pub(super) mod ledger;
mod model;
mod orders;
mod refusals;
mod selling;

use serde_json::Value;
use stocklock::harness::servers::{Instance, RedisServer};

use crate::support::api::Api;
use crate::support::shop::{run_audit, run_clean_audit, start_disposable_instance};

/// A temporary Redis with one instance on it.
struct TestShop {
    api: Api,
    instance: Instance,
    redis: RedisServer,
}

impl TestShop {
    async fn start(flags: &[&str]) -> Self {
        let redis = RedisServer::start().await.unwrap();
        let (instance, api) = start_disposable_instance(&redis, flags).await;
        Self {
            api,
            instance,
            redis,
        }
    }

    async fn query_redis<T: redis::FromRedisValue>(&self, arguments: &[&str]) -> T {
        self.redis.query(arguments).await.unwrap()
    }

    /// The key called `name` in the partition that holds the shop's only item.
    async fn find_key(&self, name: &str) -> String {
        let [skus]: [String; 1] = self.query_redis(&["KEYS", "stocklock:shop:*:skus"]).await;
        skus.replace("skus", name)
    }

    async fn run_audit(&self, flags: &[&str]) -> Value {
        run_audit(&[&["--redis", &self.redis.url()], flags].concat()).await
    }

    async fn assert_audit_is_clean(&self, flags: &[&str]) {
        run_clean_audit(&[&["--redis", &self.redis.url()], flags].concat()).await;
    }
}
