//! Creating, adjusting and listing items, and the lab's shelves.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::TestShop;
use crate::support::api::send;

#[tokio::test]
async fn creating_an_item_again_never_resets_its_sales() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 5})).await;
    api.buy(json!({"sku": "a"})).await.assert_ok();
    api.send_json(Method::PATCH, "/stock/a", json!({"per_buyer_limit": 1}))
        .await
        .assert_ok();

    api.create_item("a", json!({"stock": 5, "opens_at": null}))
        .await;
    for other in [
        json!({"stock": 6}),
        json!({"stock": 5, "per_buyer_limit": 1}),
    ] {
        api.send_json(Method::PUT, "/stock/a", other)
            .await
            .assert_problem(409, "conflict");
    }
    assert_eq!(api.get_counts("a").await, [5, 4, 1, 0]);
}

#[tokio::test]
async fn adjustments_stay_within_bounds_and_apply_once_per_key() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let adjust = async |key, delta: i64| {
        api.post_with_key("/stock/a/adjustments", key, json!({"delta": delta}))
            .await
    };
    api.create_item("a", json!({"stock": 5})).await;
    api.buy(json!({"sku": "a", "quantity": 2}))
        .await
        .assert_ok();

    adjust("1", -4).await.assert_problem(409, "conflict");
    adjust("2", 999_999_999_996)
        .await
        .assert_problem(409, "conflict");
    assert_eq!(adjust("3", -3).await.assert_ok()["remaining"], 0);
    adjust("4", 999_999_999_998).await.assert_ok();
    assert!(adjust("4", 999_999_999_998).await.is_replayed());
    api.buy(json!({"sku": "a", "quantity": 1_000_000}))
        .await
        .assert_ok();
    assert_eq!(
        api.get_counts("a").await,
        [1_000_000_000_000, 999_998_999_998, 1_000_002, 0]
    );
}

#[tokio::test]
async fn the_listing_pages_through_every_item_in_order() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let mut skus: Vec<_> = (0..30)
        .map(|n| format!("{}{n}", ["a", "Z", "票"][n % 3]))
        .collect();
    // And a run that all falls in one partition.
    let in_partition_0 =
        |sku: &String| crc16::State::<crc16::XMODEM>::calculate(sku.as_bytes()).is_multiple_of(16);
    skus.extend(
        (0..2000)
            .map(|n| format!("b{n}"))
            .filter(in_partition_0)
            .take(30),
    );
    join_all(
        skus.iter()
            .map(|sku| api.create_item(sku, json!({"stock": 1}))),
    )
    .await;

    let mut pages = vec![api.get("/stock?limit=20").await.assert_ok()];
    while let Some(after) = pages.last().unwrap()["next"].as_str() {
        assert!(pages.len() < skus.len(), "the listing does not terminate");
        pages.push(
            send(
                api.build_request(Method::GET, "/stock?limit=20")
                    .query(&[("after", after)]),
            )
            .await
            .assert_ok(),
        );
    }
    let listed: Vec<_> = pages
        .iter()
        .flat_map(|page| page["items"].as_array().unwrap())
        .map(|item| &item["sku"])
        .collect();
    skus.sort();
    assert_eq!(listed, skus.iter().collect::<Vec<_>>());
    assert_eq!(pages.len(), 3);
}

#[tokio::test]
async fn lab_shelves_are_separate_from_the_shop_and_a_reset_clears_idempotency_keys() {
    let shop = TestShop::start(&["--lab", "--prefix", "mine"]).await;
    let api = &shop.api;
    let reset = async || {
        api.send_json(
            Method::PUT,
            "/stock/product_001?strategy=Batched",
            json!({"stock": 5}),
        )
        .await
        .assert_ok()
    };
    api.create_item("product_001", json!({"stock": 7})).await;
    api.get("/deduct_stock/naive")
        .await
        .assert_problem(404, "unknown_sku");

    for _ in 0..2 {
        reset().await;
        assert!(
            !api.post_with_key("/deduct_stock/batched", "k", json!({}))
                .await
                .is_replayed()
        );
        assert!(
            api.post_with_key("/deduct_stock/batched", "k", json!({}))
                .await
                .is_replayed()
        );
        assert_eq!(
            api.get("/stock/product_001?strategy=batched")
                .await
                .assert_ok()["sold"],
            1
        );
    }
    assert_eq!(api.get_counts("product_001").await, [7, 7, 0, 0]);
    let keys: Vec<String> = shop.query_redis(&["KEYS", "*"]).await;
    assert!(keys.iter().all(|key| key.starts_with("mine:")), "{keys:?}");
}

#[tokio::test]
async fn there_are_no_strategies_without_the_lab() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 1})).await;
    api.post("/deduct_stock/naive?sku=a")
        .await
        .assert_problem(404, "unknown_strategy");
    api.send_json(
        Method::PUT,
        "/stock/a?strategy=batched",
        json!({"stock": 9}),
    )
    .await
    .assert_problem(404, "unknown_strategy");
    api.get("/strategies")
        .await
        .assert_problem(404, "not_found");
    assert_eq!(api.get_counts("a").await, [1, 1, 0, 0]);
}
