//! The shop keeps what it has confirmed, whatever happens to its stores.

mod crashes;
mod credentials;
mod failover;
mod lost_keys;
mod persistence;
mod promotion;
mod replicas;
mod rollback;
mod server_config;
pub(super) mod stores;
mod writer;

use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::shop::wait_for_status;

const SKU: &str = "kettle";

async fn create_item(api: &Api, units: u64) {
    let create = || {
        api.send_json(
            reqwest::Method::PUT,
            "/stock/kettle",
            json!({ "stock": units }),
        )
    };
    wait_for_status(200, create).await;
}

async fn buy(api: &Api, key: &str) -> Reply {
    api.buy_with_key(key, json!({ "sku": SKU })).await
}

/// Retries until the order is confirmed, and returns the response.
async fn retry_until_sold(api: &Api, key: &str) -> Value {
    wait_for_status(200, || buy(api, key)).await.json
}

async fn get_sold_count(api: &Api) -> Value {
    wait_for_status(200, || api.get("/stock/kettle")).await.json["sold"].take()
}

/// Runs each of these functions as two tests, passing it the server's program.
macro_rules! on_redis_and_valkey {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn redis() {
                super::$test("redis-server").await;
            }

            #[tokio::test]
            async fn valkey() {
                super::$test("valkey-server").await;
            }
        }
    )+};
}
use on_redis_and_valkey;
