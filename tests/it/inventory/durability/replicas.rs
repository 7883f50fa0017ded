//! Nothing is confirmed, replayed or exported until a replica has it.

use serde_json::json;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::{PostgresServer, RedisServer};
use stocklock::process::wait_for;
use tokio::io::AsyncWriteExt;

use super::{SKU, buy, create_item, get_sold_count, on_redis_and_valkey, retry_until_sold};
use crate::support::api::Api;
use crate::support::shop::{
    configure_durable_redis, query_rows, start_shop, wait_for_status, wait_until_replicated,
};

on_redis_and_valkey!(
    an_unacknowledged_sale_is_unknown_and_so_is_its_replay,
    too_few_replicas_stop_sales_even_after_a_restart,
    only_replicated_events_reach_the_feed_and_the_ledger,
    a_backup_is_not_counted_as_a_replica,
);

/// A primary whose replica follows it through a proxy.
struct ReplicatedPair {
    primary: RedisServer,
    replica: RedisServer,
    proxy: Proxy,
}

impl ReplicatedPair {
    async fn start(program: &str) -> Self {
        let primary = configure_durable_redis(program).start().await.unwrap();
        let proxy = Proxy::start(primary.address()).unwrap();
        let replica = configure_durable_redis(program)
            .replica_of(proxy.address())
            .start();
        let replica = replica.await.unwrap();
        wait_until_replicated(&primary).await;
        Self {
            primary,
            replica,
            proxy,
        }
    }

    /// The replica stays attached, but receives nothing.
    fn stall_replication(&self) {
        self.proxy.set_flow(Direction::Replies, Flow::Hold);
    }
}

async fn an_unacknowledged_sale_is_unknown_and_so_is_its_replay(program: &str) {
    let pair = ReplicatedPair::start(program).await;
    let flags = ["--redis", &pair.primary.url()];
    let ((_a, api), (_b, other)) = tokio::join!(start_shop(&flags), start_shop(&flags));
    create_item(&api, 2).await;
    let refund = format!(
        "/orders/{}/cancel",
        retry_until_sold(&api, "early").await["order_id"]
            .as_str()
            .unwrap()
    );

    pair.stall_replication();
    buy(&api, "last")
        .await
        .assert_problem(504, "outcome_unknown");
    // Through connections that never wrote the sale.
    let (replay, late_order) = tokio::join!(buy(&other, "last"), buy(&other, "late"));
    replay.assert_problem(504, "outcome_unknown");
    // A failover could still put the last unit back, so it is too early to return sold_out.
    late_order.assert_problem(503, "unavailable");
    api.post(&refund)
        .await
        .assert_problem(504, "outcome_unknown");
    // A failover could still turn this order from cancelled back to sold.
    other
        .get(refund.trim_end_matches("/cancel"))
        .await
        .assert_problem(503, "unavailable");

    pair.proxy.heal();
    assert!(
        wait_for_status(200, || buy(&other, "last"))
            .await
            .is_replayed()
    );
    wait_for_status(200, || other.post(&refund)).await;
    assert_eq!(api.get_counts(SKU).await, [2, 1, 1, 0]);
}

async fn too_few_replicas_stop_sales_even_after_a_restart(program: &str) {
    let pair = ReplicatedPair::start(program).await;
    let (instance, api) = start_shop(&["--redis", &pair.primary.url()]).await;
    create_item(&api, 5).await;

    pair.replica.process().kill();
    wait_for_status(503, || buy(&api, "indeterminate")).await;
    let before = get_sold_count(&api).await;
    instance.process().restart().await.unwrap();
    let api = Api::new(&instance);
    let refused = buy(&api, "later").await;
    refused.assert_problem(503, "unavailable");
    assert!(refused.text.contains("--min-replicas"), "{}", refused.text);
    assert_eq!(api.get("/readyz").await.status, 503);
    assert_eq!(get_sold_count(&api).await, before);

    // Only the operator lowers it.
    let (_lowered, lowered) =
        start_shop(&["--redis", &pair.primary.url(), "--min-replicas", "0"]).await;
    buy(&lowered, "unreplicated").await.assert_ok();

    pair.replica.process().restart().await.unwrap();
    retry_until_sold(&api, "later").await;
}

async fn only_replicated_events_reach_the_feed_and_the_ledger(program: &str) {
    let (pair, postgres) = tokio::join!(ReplicatedPair::start(program), PostgresServer::start());
    let postgres = postgres.unwrap();
    let (before, api) = start_shop(&[
        "--redis",
        &pair.primary.url(),
        "--postgres",
        &postgres.url(),
    ])
    .await;
    create_item(&api, 5).await;
    retry_until_sold(&api, "kept").await;
    assert_eq!(wait_for_ledger_key("kept", &postgres).await, ["kept"]);

    pair.stall_replication();
    buy(&api, "undone")
        .await
        .assert_problem(504, "outcome_unknown");
    // Each of these takes a second, in which the ledger could export the event several times.
    api.get("/orders?sku=kettle")
        .await
        .assert_problem(503, "unavailable");
    drop(before);
    pair.primary.process().kill();
    pair.proxy.close_connections();
    pair.replica.promote().await.unwrap();

    let (_after, api) = start_shop(&[
        "--redis",
        &pair.replica.url(),
        "--postgres",
        &postgres.url(),
        "--min-replicas",
        "0",
    ])
    .await;
    retry_until_sold(&api, "next").await;
    assert_eq!(
        wait_for_ledger_key("next", &postgres).await,
        ["kept", "next"]
    );
    assert_eq!(api.read_feed(SKU, 10).await.len(), 2);
}

/// The keys of the ledger's sales, once `key` is among them.
async fn wait_for_ledger_key(key: &str, postgres: &PostgresServer) -> Vec<String> {
    let sql = "SELECT idempotency_key FROM stocklock_events WHERE kind = 'sold' ORDER BY at";
    let find_keys = || async {
        let keys: Vec<String> = query_rows(postgres, sql)
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect();
        keys.iter().any(|exported| exported == key).then_some(keys)
    };
    wait_for("the ledger", find_keys).await.unwrap()
}

async fn a_backup_is_not_counted_as_a_replica(program: &str) {
    let redis = configure_durable_redis(program).start().await.unwrap();
    // What `redis-cli --rdb` sends.
    let mut backup = tokio::net::TcpStream::connect(redis.address())
        .await
        .unwrap();
    backup.write_all(b"SYNC\r\n").await.unwrap();
    let is_listed = || redis.get_info_field::<String>("slave0");
    wait_for("the backup to begin", is_listed).await.unwrap();

    let (_instance, api) = start_shop(&["--redis", &redis.url()]).await;
    drop(backup);
    create_item(&api, 1).await;
    buy(&api, "key").await.assert_ok();
}

#[tokio::test]
async fn the_requirement_survives_the_loss_of_its_key_in_redis() {
    let pair = ReplicatedPair::start("redis-server").await;
    let (_instance, api) = start_shop(&["--redis", &pair.primary.url()]).await;
    pair.replica.process().kill();
    let () = pair.primary.query(&["FLUSHALL"]).await.unwrap();

    let is_stored =
        || async { (pair.primary.query::<u32>(&["DBSIZE"]).await.ok()? == 1).then_some(()) };
    wait_for("the instance to store it again", is_stored)
        .await
        .unwrap();
    wait_for_status(503, || api.get("/readyz")).await;
}

#[tokio::test]
async fn every_replica_must_acknowledge_unless_the_count_is_lowered() {
    let pair = ReplicatedPair::start("redis-server").await;
    let second = configure_durable_redis("redis-server").replica_of(pair.primary.address());
    let _second = second.start().await.unwrap();
    wait_until_replicated(&pair.primary).await;
    let url = pair.primary.url();
    let (_one, one) = start_shop(&["--redis", &url, "--min-replicas", "1"]).await;
    let (_two, two) = start_shop(&["--redis", &url]).await;
    create_item(&two, 5).await;

    pair.stall_replication();
    retry_until_sold(&one, "a").await;
    assert!(buy(&two, "b").await.status > 502);
}

#[tokio::test]
async fn a_replaced_primary_does_not_deny_an_order_that_it_never_saw() {
    let pair = ReplicatedPair::start("redis-server").await;
    let (_behind, behind) = start_shop(&["--redis", &pair.primary.url()]).await;
    create_item(&behind, 5).await;
    behind
        .get("/orders/0-1-0-0")
        .await
        .assert_problem(404, "unknown_order");

    pair.proxy.set_both_flows(Flow::Hold);
    pair.replica.promote().await.unwrap();
    let (_ahead, ahead) =
        start_shop(&["--redis", &pair.replica.url(), "--min-replicas", "0"]).await;
    let order = ahead
        .place_order(json!({"sku": SKU, "hold_seconds": 60}))
        .await;
    let confirm = format!("{order}/confirm");
    let cancel = format!("{order}/cancel");
    let replies = tokio::join!(
        behind.get(&order),
        behind.post(&confirm),
        behind.post(&cancel)
    );
    for reply in <[_; 3]>::from(replies) {
        reply.assert_problem(503, "unavailable");
    }
}
