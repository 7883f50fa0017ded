//! A final refusal is true: it is never given for units that an expired hold is about to return.

use futures_util::future::join_all;
use serde_json::json;
use stocklock::harness::servers::{PostgresServer, RedisServer};

use super::TestShop;
use super::changes::advance_clock;
use crate::support::shop::{count_calls, wait_for_status};
use crate::support::wait_until;

#[tokio::test]
async fn no_buyer_gets_a_final_refusal_while_a_backlog_of_expired_holds_is_ended() {
    const HOLD_COUNT: u64 = 6000;
    let shop = TestShop::start(&[]).await;
    let api = &shop.api;
    api.create_item("bulk", json!({"stock": HOLD_COUNT})).await;
    api.create_item("scarce", json!({"stock": 1})).await;
    api.create_item("limited", json!({"stock": 9, "per_buyer_limit": 1}))
        .await;
    api.create_item("empty", json!({"stock": 0})).await;
    for _ in 0..HOLD_COUNT / 100 {
        join_all((0..100).map(|_| api.place_order(json!({"sku": "bulk", "hold_seconds": 600}))))
            .await;
    }
    // These two expire last.
    let orders = [
        json!({"sku": "scarce"}),
        json!({"sku": "limited", "buyer": "x"}),
    ];
    for mut order in orders.clone() {
        order["hold_seconds"] = json!(900);
        api.place_order(order).await;
    }
    advance_clock(&shop, 1000).await;

    let buyers = orders.into_iter().map(async |order| {
        wait_until("a sale", async || {
            let reply = api.buy(order.clone()).await;
            assert!(matches!(reply.status, 200 | 503), "{}", reply.text);
            reply.status == 200
        })
        .await;
    });
    let (_, without_holds) = tokio::join!(join_all(buyers), api.buy(json!({"sku": "empty"})));
    without_holds.assert_problem(409, "sold_out");
    api.buy(json!({"sku": "scarce"}))
        .await
        .assert_problem(409, "sold_out");
}

#[tokio::test]
async fn a_hold_that_cannot_be_ended_gives_a_retryable_status() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("a", json!({"stock": 1})).await;
    shop.api
        .place_order(json!({"sku": "a", "hold_seconds": 600}))
        .await;
    shop.query_redis::<()>(&["ACL", "SETUSER", "default", "-xrange"])
        .await;
    advance_clock(&shop, 1000).await;
    shop.api
        .buy(json!({"sku": "a"}))
        .await
        .assert_problem(503, "overloaded");
    shop.query_redis::<()>(&["ACL", "SETUSER", "default", "+xrange"])
        .await;
    shop.api.buy(json!({"sku": "a"})).await.assert_ok();
}

#[tokio::test]
async fn a_full_redis_ends_its_holds_trims_its_events_and_sells_again() {
    let postgres = PostgresServer::start().await.unwrap();
    let shop = TestShop::start(&["--postgres", &postgres.url(), "--retention=600s"]).await;
    // A confirmation then needs a write too.
    let _replica = RedisServer::builder()
        .replica_of(shop.redis.address())
        .start()
        .await
        .unwrap();
    wait_until("the replica", async || {
        shop.api.get_metric("stocklock_required_replicas").await > 0.0
    })
    .await;
    let api = &shop.api;
    api.create_item("scarce", json!({"stock": 1})).await;
    api.place_order(json!({"sku": "scarce", "hold_seconds": 600}))
        .await;
    let skus: Vec<_> = (0..100).map(|number| format!("{number:0>100}")).collect();
    join_all(
        skus.iter()
            .map(|sku| api.create_item(sku, json!({"stock": 1000}))),
    )
    .await;
    let cart = json!({"items": Vec::from_iter(skus.iter().map(|sku| json!({"sku": sku})))});
    for _ in 0..200 {
        api.place_order(cart.clone()).await;
    }
    api.place_order(json!({"sku": skus[0]})).await;
    let get_bytes = async |field| shop.redis.get_info_field::<u64>(field).await.unwrap();
    let used_bytes = get_bytes("used_memory").await - get_bytes("mem_not_counted_for_evict").await;
    shop.query_redis::<()>(&[
        "CONFIG",
        "SET",
        "maxmemory",
        &(used_bytes - 1_000_000).to_string(),
    ])
    .await;
    wait_for_status(503, || api.get("/readyz")).await;
    wait_until("the metric", async || {
        api.get_metric("stocklock_partitions_stopped").await > 0.0
    })
    .await;

    advance_clock(&shop, 2000).await;
    wait_until("a sale", async || {
        let reply = api.buy(json!({"sku": "scarce"})).await;
        assert!(matches!(reply.status, 200 | 503), "{}", reply.text);
        reply.status == 200
    })
    .await;
}

#[tokio::test]
async fn the_audit_reads_items_in_pages_and_agrees_during_a_sale() {
    let shop = TestShop::start(&[]).await;
    let api = &shop.api;
    let skus: Vec<_> = (0..1200).map(|number| format!("item-{number}")).collect();
    for chunk in skus.chunks(100) {
        join_all(
            chunk
                .iter()
                .map(|sku| api.create_item(sku, json!({"stock": 1_000_000}))),
        )
        .await;
    }
    let calls_before = count_calls(&shop.redis, "xrevrange").await;
    shop.assert_audit_is_clean(&[]).await;
    assert!(count_calls(&shop.redis, "xrevrange").await - calls_before >= 3);

    let run_buyer = async |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for number in 0..usize::MAX {
            let sku = rng.choice(&skus).unwrap();
            let order = api
                .place_order(json!({"sku": sku, "buyer": rng.u8(..3), "hold_seconds": 600}))
                .await;
            api.post(&format!("{order}/{}", ["confirm", "release"][number % 2]))
                .await
                .assert_ok();
            api.create_item(&format!("{sku}-{seed}-{number}"), json!({"stock": 1}))
                .await;
        }
    };
    let run_audits = async {
        for _ in 0..3 {
            shop.assert_audit_is_clean(&[]).await;
        }
    };
    tokio::select! {
        _ = join_all((0..4).map(run_buyer)) => {}
        () = run_audits => {}
    }
}
