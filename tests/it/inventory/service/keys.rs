//! A key lasts for as long as its order can change. `model.rs` checks its meaning across carts and single lines.

use futures_util::future::join_all;
use serde_json::json;
use stocklock::harness::servers::PostgresServer;

use super::TestShop;
use super::changes::advance_clock;
use crate::support::shop::{run_subcommand, wait_for_status};
use crate::support::wait_until;

/// Moves the clock past `seconds` twice, with a sweep after each, as is needed to delete a generation.
async fn pass_time(shop: &TestShop, seconds: u32) {
    let meta = shop.find_key("meta").await;
    for _ in 0..2 {
        advance_clock(shop, seconds / 2).await;
        let read_state = async || shop.query_redis::<Vec<u8>>(&["HGET", &meta, "state"]).await;
        // A sweep saves the state while the clock is ahead.
        let before = read_state().await;
        wait_until("a sweep", async || read_state().await != before).await;
    }
}

async fn run_configure(shop: &TestShop, flags: &[&str]) {
    let url = shop.redis.url();
    let (succeeded, text) = run_subcommand(
        "configure",
        &[&["--redis", &url, "--disposable"], flags].concat(),
    )
    .await;
    assert!(succeeded, "{text}");
}

#[tokio::test]
async fn void_and_a_refunds_retry_work_after_the_retention_within_the_refund_window() {
    let shop = TestShop::start(&["--retention=1s", "--refund-window=1h"]).await;
    let api = &shop.api;
    api.create_item("a", json!({"stock": 9})).await;
    let order = json!({"sku": "a", "quantity": 3});
    let sale = api.buy_with_key("k", order.clone()).await.assert_ok();
    let path = format!("/orders/{}/refund", sale["order_id"].as_str().unwrap());
    api.post_with_key(&path, "r", json!({"quantity": 1}))
        .await
        .assert_ok();
    pass_time(&shop, 3000).await;

    assert!(
        api.post_with_key(&path, "r", json!({"quantity": 1}))
            .await
            .is_replayed()
    );
    assert_eq!(api.buy_with_key("k", order).await.assert_ok(), sale);
    assert_eq!(
        api.post("/orders/void?key=k").await.assert_ok()["order"]["status"],
        "cancelled"
    );
    assert_eq!(api.get_counts("a").await, [9, 9, 0, 0]);
}

#[tokio::test]
async fn the_key_of_a_hold_outlasts_a_shorter_retention_and_every_extension() {
    let shop = TestShop::start(&["--retention=1h"]).await;
    let api = &shop.api;
    api.create_item("a", json!({"stock": 9})).await;
    let order = json!({"sku": "a", "hold_seconds": 600});
    let hold = api.buy_with_key("k", order.clone()).await.assert_ok();
    let path = format!(
        "/orders/{}/extend?hold_seconds=600",
        hold["order_id"].as_str().unwrap()
    );
    run_configure(&shop, &["--retention=600s", "--refund-window=1s"]).await;
    for _ in 0..5 {
        pass_time(&shop, 400).await;
        assert_eq!(api.buy_with_key("k", order.clone()).await.assert_ok(), hold);
        api.post(&path).await.assert_ok();
    }
    run_configure(&shop, &["--retention=2s"]).await;
    wait_for_status(400, || api.post(&path)).await;
    pass_time(&shop, 400).await;
    // The hold is now longer than a new one may be, which must not hide it from its retry.
    assert_eq!(api.buy_with_key("k", order).await.assert_ok(), hold);
    assert_eq!(api.get_counts("a").await, [9, 8, 0, 1]);
    shop.assert_audit_is_clean(&[]).await;
}

#[tokio::test]
async fn a_longer_refund_window_brings_back_the_keys_of_the_orders_that_it_reopens() {
    let postgres = PostgresServer::start().await.unwrap();
    let ledger = ["--postgres", &postgres.url()];
    let shop = TestShop::start(&[&ledger[..], &["--retention=1s"]].concat()).await;
    let api = &shop.api;
    api.create_item("a", json!({"stock": 9})).await;
    api.create_item("b", json!({"stock": 9})).await;
    let sale = api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok();
    api.buy_with_key("k", json!({"sku": "b"})).await.assert_ok();
    pass_time(&shop, 200).await;
    api.place_order(json!({"sku": "a"})).await;
    wait_until("the first generation to be deleted", async || {
        shop.query_redis::<Vec<String>>(&["KEYS", "*answers"])
            .await
            .is_empty()
    })
    .await;

    run_configure(&shop, &[&ledger[..], &["--refund-window=1h"]].concat()).await;
    assert_eq!(
        api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok(),
        sale
    );
    shop.assert_audit_is_clean(&ledger).await;
    assert_eq!(
        api.post("/orders/void?key=k").await.assert_ok()["order"]["status"],
        "cancelled"
    );
}

#[tokio::test]
async fn a_key_restocks_any_number_of_items_and_places_a_limited_number_of_orders() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let skus: Vec<_> = (0..=1000).map(|number| format!("item-{number}")).collect();
    let mut statuses = Vec::new();
    for chunk in skus.chunks(50) {
        let requests = chunk.iter().map(async |sku| {
            api.create_item(sku, json!({"stock": 0})).await;
            api.post_with_key(
                &format!("/stock/{sku}/adjustments"),
                "restock",
                json!({"delta": 1}),
            )
            .await
            .assert_ok();
            api.buy_with_key("k", json!({"sku": sku})).await.status
        });
        statuses.extend(join_all(requests).await);
    }
    assert_eq!(statuses, [vec![200; 1000], vec![422]].concat());
}

#[tokio::test]
async fn many_different_refunds_of_one_order_at_once_are_all_made() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 500})).await;
    let path = api.place_order(json!({"sku": "a", "quantity": 500})).await + "/refund";
    let refunds = (0..500).map(async |key| {
        api.post_with_key(&path, &key.to_string(), json!({"quantity": 1}))
            .await
            .assert_ok()
    });
    join_all(refunds).await;
    assert_eq!(api.get_counts("a").await, [500, 500, 0, 0]);
}

#[tokio::test]
async fn a_write_off_is_refused_for_units_that_are_already_back_on_sale() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 2})).await;
    let [cancelled, written_off] = [
        api.place_order(json!({"sku": "a"})).await,
        api.place_order(json!({"sku": "a"})).await,
    ];
    api.post(&format!("{cancelled}/cancel")).await.assert_ok();
    api.post(&format!("{cancelled}/refund?restock=false"))
        .await
        .assert_problem(409, "conflict");
    for _ in 0..2 {
        api.post(&format!("{written_off}/refund?restock=false"))
            .await
            .assert_ok();
    }
    assert_eq!(api.get_counts("a").await, [1, 1, 0, 0]);
}
