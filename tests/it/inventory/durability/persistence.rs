//! Nothing is confirmed on a server that is not known to have an AOF, or that rejects `WAIT`.

use serde_json::json;
use stocklock::harness::servers::{Instance, RedisCluster, RedisServer};

use super::{buy, create_item, retry_until_sold};
use crate::support::api::{Api, BINARY};
use crate::support::shop::{
    configure_durable_redis, count_calls, expect_startup_failure, list_item_keys, start_shop,
    wait_for_status, wait_until_replicated,
};
use crate::support::wait_until;

async fn set_config(server: &RedisServer, name: &str, value: &str) {
    server
        .query::<()>(&["CONFIG", "SET", name, value])
        .await
        .unwrap();
}

async fn wait_until_refused(api: &Api, cause: &'static str) {
    wait_until(cause, async || {
        api.get("/readyz").await.text.contains(cause)
    })
    .await;
    buy(api, "refused").await.assert_problem(503, "unavailable");
}

#[tokio::test]
async fn a_first_rewrite_stops_sales_and_a_routine_one_does_not() {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    create_item(&api, 5).await;
    // A rewrite now takes minutes.
    set_config(&redis, "rdb-key-save-delay", "60000000").await;
    let () = redis.query(&["BGREWRITEAOF"]).await.unwrap();
    let check_count = count_calls(&redis, "config|get").await;
    wait_until("two checks", async || {
        count_calls(&redis, "config|get").await > check_count + 2
    })
    .await;
    buy(&api, "routine").await.assert_ok();

    set_config(&redis, "appendonly", "no").await;
    wait_until_refused(&api, "appendonly is no").await;
    set_config(&redis, "appendonly", "yes").await;
    wait_until_refused(&api, "rewriting its AOF").await;
    set_config(&redis, "rdb-key-save-delay", "0").await;
    set_config(&redis, "appendonly", "no").await;
    set_config(&redis, "appendonly", "yes").await;
    retry_until_sold(&api, "later").await;
}

#[tokio::test]
async fn a_replica_counts_only_with_an_aof() {
    let primary = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let replica = configure_durable_redis("redis-server")
        .replica_of(primary.address())
        .start()
        .await
        .unwrap();
    wait_until_replicated(&primary).await;
    let (_instance, api) = start_shop(&["--redis", &primary.url()]).await;
    create_item(&api, 5).await;
    set_config(&replica, "appendonly", "no").await;
    wait_until_refused(&api, "too few replicas are known to have an AOF").await;
    set_config(&replica, "appendonly", "yes").await;
    retry_until_sold(&api, "later").await;
}

#[tokio::test]
async fn a_blocked_wait_is_found_before_any_stock_is_taken() {
    let primary = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let _replica = configure_durable_redis("redis-server")
        .replica_of(primary.address())
        .start()
        .await
        .unwrap();
    wait_until_replicated(&primary).await;
    let (_instance, api) = start_shop(&["--redis", &primary.url()]).await;
    create_item(&api, 5).await;
    let () = primary
        .query(&["ACL", "SETUSER", "default", "-wait"])
        .await
        .unwrap();
    wait_until_refused(&api, "refuses the command WAIT").await;
    assert_eq!(api.get_counts("kettle").await, [5, 5, 0, 0]);
    assert!(
        expect_startup_failure(["--redis", &primary.url()])
            .await
            .contains("WAIT")
    );
}

#[tokio::test]
async fn a_slot_left_in_mid_move_or_a_frozen_shard_fails_readyz_and_no_other_item() {
    let node =
        configure_durable_redis("redis-server").args(["--cluster-require-full-coverage", "no"]);
    let cluster = RedisCluster::start_with(node, 0).await.unwrap();
    // A node that belongs to no Cluster has an empty slot map.
    let isolated_node = configure_durable_redis("redis-server")
        .args(["--cluster-enabled", "yes"])
        .start()
        .await
        .unwrap();
    let flags = [
        "--cluster",
        &format!("{},{}", isolated_node.url(), cluster.urls()[0]),
    ];
    let (_instance, api) = start_shop(&flags).await;
    create_item(&api, 5).await;
    let key = &list_item_keys(&cluster).await[0];
    let owner = cluster.wait_for_primary(key).await.unwrap();
    let other = cluster
        .nodes()
        .iter()
        .find(|node| node.address() != owner.address())
        .unwrap();
    // Its partition is on another shard than the kettle's.
    let other_shard_order = json!({"sku": "d"});
    api.create_item("d", json!({"stock": 9})).await;

    let slot: u16 = owner.query(&["CLUSTER", "KEYSLOT", key]).await.unwrap();
    let target: String = other.query(&["CLUSTER", "MYID"]).await.unwrap();
    let () = owner
        .query(&[
            "CLUSTER",
            "SETSLOT",
            &slot.to_string(),
            "MIGRATING",
            &target,
        ])
        .await
        .unwrap();
    let (ready, new_instance) = tokio::join!(api.get("/readyz"), Instance::start(BINARY, flags));
    ready.assert_problem(503, "unavailable");
    Api::new(&new_instance.unwrap())
        .buy(other_shard_order.clone())
        .await
        .assert_ok();
    let () = owner
        .query(&["CLUSTER", "SETSLOT", &slot.to_string(), "STABLE"])
        .await
        .unwrap();
    wait_for_status(200, || api.get("/readyz")).await;

    owner.process().pause();
    api.get("/readyz").await.assert_problem(503, "unavailable");
    api.buy(other_shard_order).await.assert_ok();
    let feed = api.get("/orders").await.assert_ok();
    assert_eq!(
        feed["more"], true,
        "a feed that lacks a shard is not at its end"
    );
}
