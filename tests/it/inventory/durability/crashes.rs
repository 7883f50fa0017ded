//! Killed servers and lost replies.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::{Instance, RedisServer};
use stocklock::process::wait_for;
use stocklock::store::Redis;

use super::{SKU, buy, create_item, get_sold_count, retry_until_sold};
use crate::support::api::{Api, Reply};
use crate::support::shop::{configure_durable_redis, run_clean_audit, start_shop, wait_for_status};

#[tokio::test]
async fn the_built_in_redis_keeps_its_data_when_it_or_the_instance_is_killed() {
    let directory = tempfile::tempdir().unwrap();
    let flags = ["--data-dir", directory.path().to_str().unwrap()];
    let (instance, api) = start_shop(&flags).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "first").await;

    let url = std::fs::read_to_string(directory.path().join("redis.url")).unwrap();
    let redis = Redis::open(&url).unwrap();
    let info: redis::InfoDict = redis.query("", redis::cmd("INFO")).await.unwrap();
    let pid = Pid::from_raw(info.get("process_id").unwrap()).unwrap();
    kill_process(pid, Signal::KILL).unwrap();
    let second = retry_until_sold(&api, "second").await;

    instance.process().restart().await.unwrap();
    let api = Api::new(&instance);
    assert_eq!(buy(&api, "first").await.assert_ok(), first);
    assert_eq!(buy(&api, "second").await.assert_ok(), second);
    assert_eq!(api.get_counts(SKU).await, [5, 3, 2, 0]);
    assert_eq!(run_clean_audit(&flags).await["sold"], 2);
}

#[tokio::test]
async fn sales_resume_after_redis_restarts() {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "first").await;

    redis.process().kill();
    wait_for_status(503, || api.get("/readyz")).await;
    buy(&api, "second").await.assert_problem(503, "unavailable");
    api.get("/healthz").await.assert_ok();

    redis.process().restart().await.unwrap();
    retry_until_sold(&api, "second").await;
    assert_eq!(retry_until_sold(&api, "first").await, first);
    assert_eq!(get_sold_count(&api).await, 2);
}

/// A shop with a few units left, and a proxy in front of its Redis.
struct ProxiedShop {
    redis: RedisServer,
    proxy: Proxy,
    api: Api,
    _instance: Instance,
}

impl ProxiedShop {
    async fn open(units: u64, retention: &str) -> Self {
        let redis = configure_durable_redis("redis-server")
            .start()
            .await
            .unwrap();
        let proxy = Proxy::start(redis.address()).unwrap();
        let address = proxy.address().to_string();
        let (_instance, api) = start_shop(&["--redis", &address, "--retention", retention]).await;
        create_item(&api, units + 1).await;
        // Loads the script, so that the next order is a single command.
        retry_until_sold(&api, "first").await;
        Self {
            redis,
            proxy,
            api,
            _instance,
        }
    }

    /// Sends `order`, and calls `after_drop` once Redis has sold it and the proxy has dropped the
    /// reply.
    async fn drop_reply(
        &self,
        order: impl Future<Output = Reply>,
        after_drop: impl AsyncFnOnce(),
    ) -> Reply {
        let events: Vec<String> = self.redis.query(&["KEYS", "*:events"]).await.unwrap();
        let get_length = async || {
            self.redis
                .query::<u32>(&["XLEN", &events[0]])
                .await
                .unwrap()
        };
        let before = get_length().await;
        self.proxy.set_flow(Direction::Replies, Flow::Drop);
        let await_sale = async {
            let is_sold = || async { (get_length().await > before).then_some(()) };
            wait_for("the sale", is_sold).await.unwrap();
            after_drop().await;
        };
        tokio::join!(order, await_sale).0
    }

    fn disconnect(&self) {
        self.proxy.refuse_connections();
        self.proxy.close_connections();
    }

    fn reconnect(&self) {
        self.disconnect();
        self.proxy.heal();
    }
}

#[tokio::test]
async fn an_order_whose_reply_is_lost_is_resent_and_sells_once() {
    // With a second unit a resend could sell twice; without, it could return sold_out.
    for units in [1, 2] {
        let shop = ProxiedShop::open(units, "1h").await;
        let keyless = shop.api.buy(json!({ "sku": SKU }));
        let reply = shop.drop_reply(keyless, async || shop.reconnect()).await;
        assert!(!reply.is_replayed());
        assert_eq!(reply.assert_ok()["remaining"], units - 1);
        assert_eq!(get_sold_count(&shop.api).await, 2);
    }
}

#[tokio::test]
async fn a_resend_sells_once_however_short_the_retention() {
    let shop = ProxiedShop::open(2, "1s").await;
    let reconnect_after_retention = async || {
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
        shop.reconnect();
    };
    shop.drop_reply(buy(&shop.api, "key"), reconnect_after_retention)
        .await;
    assert_eq!(get_sold_count(&shop.api).await, 2);
}

#[tokio::test]
async fn an_order_that_cannot_be_resent_is_unknown_until_it_is_retried() {
    let shop = ProxiedShop::open(1, "1h").await;
    let reply = shop.drop_reply(buy(&shop.api, "key"), async || shop.disconnect());
    reply.await.assert_problem(504, "outcome_unknown");

    shop.proxy.heal();
    assert!(
        wait_for_status(200, || buy(&shop.api, "key"))
            .await
            .is_replayed()
    );
    assert_eq!(shop.api.get_counts(SKU).await, [2, 0, 2, 0]);
}
