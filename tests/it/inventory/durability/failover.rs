//! An instance follows its primaries without a restart. The chaos test does the same under load.

use serde_json::json;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::{RedisCluster, SentinelGroup};
use stocklock::store::{Redis, Topology};

use super::{buy, create_item, get_sold_count, on_redis_and_valkey, retry_until_sold};
use crate::support::shop::{
    configure_durable_redis, expect_startup_failure, list_item_keys, run_clean_audit, start_shop,
    wait_for_status, wait_until_replicated,
};

on_redis_and_valkey!(sentinel_is_followed, a_cluster_is_followed);

async fn sentinel_is_followed(program: &str) {
    let group = SentinelGroup::start_with(configure_durable_redis(program), 2)
        .await
        .unwrap();
    let flags = [
        "--sentinel",
        &group.urls().join(","),
        "--sentinel-name",
        SentinelGroup::NAME,
    ];
    let (_instance, api) = start_shop(&flags).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "first").await;

    group.fail_over().await.unwrap();
    retry_until_sold(&api, "second").await;
    group.sentinels()[0].process().kill();
    assert_eq!(retry_until_sold(&api, "first").await, first);
    assert_eq!(run_clean_audit(&flags).await["sold"], 2);
}

#[tokio::test]
async fn one_named_sentinel_is_enough_to_learn_that_a_replica_is_down() {
    let group = SentinelGroup::start(2).await.unwrap();
    let (_instance, api) = start_shop(&[
        "--sentinel",
        &group.urls()[0],
        "--sentinel-name",
        SentinelGroup::NAME,
    ])
    .await;
    create_item(&api, 5).await;
    group.nodes()[1].process().kill();
    retry_until_sold(&api, "key").await;
}

async fn a_cluster_is_followed(program: &str) {
    let cluster = RedisCluster::start_with(configure_durable_redis(program), 1)
        .await
        .unwrap();
    // One node is enough to find the others.
    let flags = ["--cluster", &cluster.urls()[0]];
    let (_instance, api) = start_shop(&flags).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "first").await;
    let key = &list_item_keys(&cluster).await[0];

    let new_owner = cluster.move_slot(key).await.unwrap();
    retry_until_sold(&api, "second").await;
    wait_until_replicated(new_owner).await;
    cluster.fail_over(key).await.unwrap();
    // The promoted node has no replica until the old one is back.
    wait_for_status(503, || buy(&api, "first")).await;
    new_owner.process().restart().await.unwrap();
    retry_until_sold(&api, "third").await;
    assert_eq!(retry_until_sold(&api, "first").await, first);
    assert_eq!(run_clean_audit(&flags).await["sold"], 3);
}

#[tokio::test]
async fn items_are_spread_over_a_clusters_shards() {
    let cluster = RedisCluster::start_with(configure_durable_redis("redis-server"), 0)
        .await
        .unwrap();
    let url = &cluster.urls()[0];
    let flags = ["--cluster", url];
    let ((_instance, api), as_single) =
        tokio::join!(start_shop(&flags), expect_startup_failure(["--redis", url]));
    assert!(as_single.contains("--cluster"), "{as_single}");
    for number in 0..60 {
        let sku = format!("item-{number}");
        api.create_item(&sku, json!({ "stock": 1 })).await;
        api.buy(json!({ "sku": sku })).await.assert_ok();
    }
    for shard in cluster.nodes() {
        let mut item_count = 0;
        for key in shard
            .query::<Vec<String>>(&["KEYS", "*:stock"])
            .await
            .unwrap()
        {
            item_count += shard.query::<u32>(&["HLEN", &key]).await.unwrap();
        }
        assert!((10..=30).contains(&item_count), "{item_count} of 60 items");
    }
}

/// Managed services fail over by changing a DNS record, and leave the old connections open.
#[tokio::test]
async fn an_address_that_moves_to_the_new_primary_is_followed() {
    let old = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let new = configure_durable_redis("redis-server").replica_of(old.address());
    let new = new.start().await.unwrap();
    wait_until_replicated(&old).await;
    let address = Proxy::start(old.address()).unwrap();
    let (_instance, api) = start_shop(&["--redis", &address.address().to_string()]).await;
    create_item(&api, 5).await;
    retry_until_sold(&api, "first").await;

    address.redirect(new.address());
    new.promote().await.unwrap();
    let replicaof_command = ["REPLICAOF", "127.0.0.1", &new.address().port().to_string()];
    let () = old.query(&replicaof_command).await.unwrap();
    retry_until_sold(&api, "second").await;
    assert_eq!(get_sold_count(&api).await, 2);
}

#[tokio::test]
async fn a_healthy_primary_is_kept_through_error_replies_and_unresponsive_sentinels() {
    let group = SentinelGroup::start(1).await.unwrap();
    let sentinel = Proxy::start(group.sentinels()[0].address()).unwrap();
    let topology = Topology::Sentinel {
        sentinels: vec![sentinel.address().to_string()],
        primary_name: SentinelGroup::NAME.into(),
    };
    let redis = Redis::new(topology, None, None).unwrap();
    let run = |command| redis.query::<()>("key", redis::cmd(command));
    run("PING").await.unwrap();

    sentinel.set_flow(Direction::Requests, Flow::Hold);
    run("NO-SUCH-COMMAND").await.unwrap_err();
    run("PING").await.unwrap();
    assert_eq!(sentinel.intercepted_bytes(Direction::Requests), 0);

    redis.invalidate_routes();
    run("PING").await.unwrap();
    assert_ne!(sentinel.intercepted_bytes(Direction::Requests), 0);
}
