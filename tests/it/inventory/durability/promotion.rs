//! Whichever replica Sentinel or a Cluster promotes has every confirmed sale.

use std::collections::HashMap;

use stocklock::harness::servers::{Instance, RedisCluster, RedisServer, SentinelGroup};

use super::{buy, create_item, get_sold_count, on_redis_and_valkey, retry_until_sold};
use crate::support::api::Api;
use crate::support::shop::{
    configure_durable_redis, count_calls, list_item_keys, start_shop, wait_for_status,
};
use crate::support::wait_until;

async fn start_selling() -> (SentinelGroup, Instance, Api) {
    let group = SentinelGroup::start(2).await.unwrap();
    let sentinels = group.urls().join(",");
    let (instance, api) = start_shop(&[
        "--sentinel",
        &sentinels,
        "--sentinel-name",
        SentinelGroup::NAME,
    ])
    .await;
    create_item(&api, 100).await;
    retry_until_sold(&api, "first").await;
    (group, instance, api)
}

/// Closes the replica's link to its primary and keeps it closed. The sentinels still reach it.
async fn detach_replica(replica: &RedisServer) {
    let () = replica
        .query(&["CONFIG", "SET", "masterauth", "wrong"])
        .await
        .unwrap();
    let () = replica
        .query(&["CLIENT", "KILL", "TYPE", "master"])
        .await
        .unwrap();
}

/// Waits until every sentinel's list of replicas satisfies `predicate`.
async fn wait_for_listing(
    group: &SentinelGroup,
    predicate: impl Fn(&[HashMap<String, String>]) -> bool,
) {
    for sentinel in group.sentinels() {
        wait_until("a sentinel's list of replicas", async || {
            let replicas: Vec<_> = sentinel
                .query(&["SENTINEL", "REPLICAS", SentinelGroup::NAME])
                .await
                .unwrap();
            predicate(&replicas)
        })
        .await;
    }
}

/// Waits until the instance reports `reason`, and asserts that it then refuses orders.
async fn assert_nothing_is_confirmed(api: &Api, reason: &str) {
    wait_until("the instance to report the reason", async || {
        api.get("/readyz").await.text.contains(reason)
    })
    .await;
    for number in 0..20 {
        let reply = buy(api, &format!("refused-{number}")).await;
        reply.assert_problem(503, "unavailable");
    }
}

#[tokio::test]
async fn a_promotable_replica_that_is_detached_stops_sales_until_it_has_synced() {
    let (group, _instance, api) = start_selling().await;
    let replica = &group.nodes()[1];
    detach_replica(replica).await;
    assert_nothing_is_confirmed(&api, &format!("the replica at {}", replica.address())).await;

    let () = replica
        .query(&["CONFIG", "SET", "masterauth", ""])
        .await
        .unwrap();
    retry_until_sold(&api, "second").await;
    assert_eq!(get_sold_count(&api).await, 2);
}

#[tokio::test]
async fn a_replica_that_the_sentinels_do_not_list_must_acknowledge_too() {
    let (group, _instance, api) = start_selling().await;
    let hidden = &group.nodes()[1];
    let () = hidden
        .query(&["CONFIG", "SET", "replica-announced", "no"])
        .await
        .unwrap();
    wait_for_listing(&group, |replicas| replicas.len() == 1).await;
    retry_until_sold(&api, "second").await;

    detach_replica(hidden).await;
    assert_nothing_is_confirmed(&api, "replica-announced no").await;
}

#[tokio::test]
async fn a_detached_replica_that_cannot_be_promoted_does_not_stop_sales() {
    let (group, _instance, api) = start_selling().await;
    let replica = &group.nodes()[1];
    let () = replica
        .query(&["CONFIG", "SET", "replica-priority", "0"])
        .await
        .unwrap();
    detach_replica(replica).await;
    wait_for_status(200, || buy(&api, "second")).await;
}

async fn start_selling_on_cluster(program: &str) -> (RedisCluster, Instance, Api) {
    let node = configure_durable_redis(program);
    let cluster = RedisCluster::start_with(node, 2).await.unwrap();
    let (instance, api) = start_shop(&["--cluster", &cluster.urls().join(",")]).await;
    create_item(&api, 100).await;
    retry_until_sold(&api, "first").await;
    (cluster, instance, api)
}

/// The primary of the only item, and its replicas.
async fn find_shard(cluster: &RedisCluster) -> (&RedisServer, Vec<&RedisServer>) {
    let key = list_item_keys(cluster).await.remove(0);
    let primary = cluster.wait_for_primary(&key).await.unwrap();
    let mut replicas = Vec::new();
    for node in cluster.nodes() {
        let primary_port = node.get_info_field("master_port").await;
        replicas.extend((primary_port == Some(primary.address().port())).then_some(node));
    }
    (primary, replicas)
}

async fn set_acl_rules(server: &RedisServer, rules: &[&str]) {
    let command = [&["ACL", "SETUSER", "default"], rules].concat();
    let () = server.query(&command).await.unwrap();
}

async fn a_cluster_replica_that_has_not_synced_since_its_restart_stops_sales(program: &str) {
    let (cluster, _instance, api) = start_selling_on_cluster(program).await;
    let (primary, replicas) = find_shard(&cluster).await;
    let [restarted, other] = replicas[..] else {
        panic!("expected 2 replicas, found {}", replicas.len())
    };
    set_acl_rules(primary, &["-psync", "-sync"]).await;
    restarted.process().restart().await.unwrap();
    let id: String = restarted.query(&["CLUSTER", "MYID"]).await.unwrap();
    // Redis 8 keeps listing it.
    let version: String = primary.get_info_field("redis_version").await.unwrap();
    wait_until("CLUSTER SLOTS to omit the replica", async || {
        let slots: redis::Value = primary.query(&["CLUSTER", "SLOTS"]).await.unwrap();
        let nodes: String = primary.query(&["CLUSTER", "NODES"]).await.unwrap();
        let is_omitted = !format!("{slots:?}").contains(&id);
        (is_omitted || !version.starts_with("7.")) && !nodes.contains("fail")
    })
    .await;
    // Each check sends `CONFIG GET`. An earlier check may predate the omission.
    let check_count = count_calls(primary, "config|get").await;
    wait_until("the instance to check the primary", async || {
        count_calls(primary, "config|get").await >= check_count + 4
    })
    .await;
    assert_nothing_is_confirmed(&api, &format!("the replica at {}", restarted.address())).await;

    // The Cluster does promote it, so a sale confirmed without it would be lost.
    other.process().kill();
    primary.process().kill();
    wait_until("the promotion", async || {
        let role = restarted.get_info_field::<String>("role").await;
        role.is_some_and(|role| role == "master")
    })
    .await;
    other.process().restart().await.unwrap();
    retry_until_sold(&api, "second").await;
    assert_eq!(get_sold_count(&api).await, 2);
}

on_redis_and_valkey!(a_cluster_replica_that_has_not_synced_since_its_restart_stops_sales);

#[tokio::test]
async fn a_cluster_primary_that_refuses_to_list_its_replicas_needs_all_that_it_has_had() {
    let (cluster, _instance, api) = start_selling_on_cluster("redis-server").await;
    let (primary, replicas) = find_shard(&cluster).await;
    set_acl_rules(primary, &["-cluster|nodes"]).await;
    retry_until_sold(&api, "second").await;
    replicas[0].process().kill();
    assert_nothing_is_confirmed(&api, "a sale needs 2").await;

    set_acl_rules(primary, &["+cluster|nodes"]).await;
    retry_until_sold(&api, "third").await;
    assert_eq!(get_sold_count(&api).await, 3);
}
