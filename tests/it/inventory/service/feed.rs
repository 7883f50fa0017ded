//! The whole shop's feed, and the metrics of a sale.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stocklock::harness::servers::PostgresServer;

use super::TestShop;
use super::ledger::wait_for_rows;
use crate::support::api::{Api, MAX_FEED_PAGES};
use crate::support::shop::count_calls;
use crate::support::shop::start_disposable_instance;
use crate::support::wait_until;

/// Reads the feed from `after` to its end, and advances `after`.
async fn follow_feed(api: &Api, after: &mut String, limit: u16) -> Vec<Value> {
    follow_feed_with_query(api, after, &format!("limit={limit}")).await
}

async fn follow_feed_with_query(api: &Api, after: &mut String, query: &str) -> Vec<Value> {
    let mut events = Vec::new();
    for _ in 0..MAX_FEED_PAGES {
        let page = api
            .get(&format!("/orders?{query}&after={after}"))
            .await
            .assert_ok();
        events.extend_from_slice(page["events"].as_array().unwrap());
        *after = page["next"].as_str().unwrap_or_default().to_owned();
        if page["more"] == false {
            return events;
        }
    }
    panic!("the feed has more than {MAX_FEED_PAGES} pages");
}

#[tokio::test]
async fn one_cursor_misses_and_repeats_nothing_across_partitions_instances_and_trimming() {
    let postgres = PostgresServer::start().await.unwrap();
    let flags = [
        "--postgres",
        &postgres.url(),
        "--partitions",
        "4",
        "--retention",
        "1s",
    ];
    let shop = TestShop::start(&flags).await;
    let (_reader, reader) = start_disposable_instance(&shop.redis, &flags).await;
    let skus: Vec<_> = (0..8).map(|number| format!("item-{number}")).collect();
    join_all(
        skus.iter()
            .map(|sku| shop.api.create_item(sku, json!({"stock": 50}))),
    )
    .await;

    let mut after = String::new();
    let mut seen = Vec::new();
    for _ in 0..10 {
        let sales = join_all(
            skus.iter()
                .map(|sku| shop.api.place_order(json!({"sku": sku}))),
        );
        seen.extend(tokio::join!(sales, follow_feed(&reader, &mut after, 3)).1);
    }
    shop.api
        .post("/stock/item-0/adjustments?delta=-2")
        .await
        .assert_ok();
    seen.extend(follow_feed(&reader, &mut after, 3).await);
    let collect_ids = |events: &[Value]| {
        events
            .iter()
            .map(|event| event["id"].to_string())
            .collect::<BTreeSet<_>>()
    };
    assert_eq!((seen.len(), collect_ids(&seen).len()), (89, 89));
    assert!(
        seen.iter()
            .any(|event| event["kind"] == "adjusted" && event["items"][0]["quantity"] == -2)
    );

    wait_for_rows(&postgres, 89).await;
    wait_until("the streams to be trimmed", async || {
        let streams: Vec<String> = shop.query_redis(&["KEYS", "*:events"]).await;
        join_all(
            streams
                .iter()
                .map(async |key| shop.query_redis::<u32>(&["XLEN", key]).await),
        )
        .await
        .iter()
        .all(|&length| length < 5)
    })
    .await;
    let reread = follow_feed(&reader, &mut String::new(), 7).await;
    assert_eq!(
        (reread.len(), collect_ids(&reread)),
        (89, collect_ids(&seen))
    );
}

#[tokio::test]
async fn every_event_of_a_cart_has_its_key_and_an_idle_feed_writes_nothing() {
    let shop = TestShop::start(&[]).await;
    let api = &shop.api;
    api.create_item("a", json!({"stock": 9})).await;
    api.create_item("b", json!({"stock": 9})).await;
    let cart = json!({"items": [{"sku": "a", "quantity": 2}, {"sku": "b"}], "hold_seconds": 60});
    let order = api.buy_with_key("k", cart).await.assert_ok();
    let order = format!("/orders/{}", order["order_id"].as_str().unwrap());
    api.post(&format!("{order}/extend?hold_seconds=600"))
        .await
        .assert_ok();
    api.post(&format!("{order}/confirm")).await.assert_ok();
    api.post_with_key(
        &format!("{order}/refund"),
        "r",
        json!({"items": [{"sku": "a"}]}),
    )
    .await
    .assert_ok();

    let mut after = String::new();
    let events = follow_feed(api, &mut after, 100).await.split_off(2);
    let kinds: Vec<_> = events
        .iter()
        .map(|event| event["kind"].as_str().unwrap())
        .collect();
    assert_eq!(kinds, ["held", "extended", "confirmed", "refunded"]);
    assert!(events.iter().all(|event| event["idempotency_key"] == "k"));
    let item_events = api.read_feed("b", 100).await;
    assert_eq!(
        (
            item_events.len(),
            &item_events[0]["sku"],
            &item_events[0]["quantity"]
        ),
        (3, &json!("b"), &json!(1))
    );

    let before = [
        count_calls(&shop.redis, "xrange").await,
        count_calls(&shop.redis, "hincrby").await,
    ];
    assert_eq!(follow_feed(api, &mut after, 100).await, [Value::Null; 0]);
    assert_eq!(
        [
            count_calls(&shop.redis, "xrange").await - 1,
            count_calls(&shop.redis, "hincrby").await
        ],
        before
    );

    for (kind, units) in [
        ("stocked", 18),
        ("held", 3),
        ("confirmed", 3),
        ("refunded", 1),
        ("sold", 0),
        ("expired", 0),
    ] {
        assert_eq!(
            api.get_metric(&format!("stocklock_units_total{{kind=\"{kind}\"}}"))
                .await as u32,
            units,
            "{kind}"
        );
    }
    for (name, value) in [
        ("batch_size_count", 1),
        ("queue_depth", 0),
        ("replica_wait_seconds_count", 0),
    ] {
        assert_eq!(
            api.get_metric(&format!("stocklock_{name}")).await as u32,
            value,
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_items_feed_has_only_its_orders_for_any_sku() {
    let shop = TestShop::start(&[]).await;
    // One is a prefix of another, one is also a kind, and the longest have another header when packed.
    let skus = [
        "a".into(),
        "ab".into(),
        "sold".into(),
        "%.[é".into(),
        "x".repeat(31),
        "x".repeat(32),
        "x".repeat(128),
    ];
    let encode = |sku: &str| form_urlencoded::byte_serialize(sku.as_bytes()).collect::<String>();
    for sku in &skus {
        shop.api.create_item(sku, json!({"stock": 9})).await;
    }
    let mut orders = vec![Vec::new(); skus.len()];
    for _ in 0..5 {
        for (sku, paths) in skus.iter().zip(&mut orders) {
            let order = json!({"sku": sku, "buyer": "a"});
            paths.push(shop.api.place_order(order).await);
        }
    }
    let end = shop.api.get("/orders?limit=100").await.assert_ok()["next"].clone();

    for (sku, paths) in skus.iter().zip(orders) {
        for limit in [1, 100] {
            let mut after = String::new();
            let query = format!("sku={}&limit={limit}", encode(sku));
            let events = follow_feed_with_query(&shop.api, &mut after, &query).await;
            let path = |event: &Value| format!("/orders/{}", event["order_id"].as_str().unwrap());
            assert_eq!(events.iter().map(path).collect::<Vec<_>>(), paths, "{sku}");
            assert_eq!(after, end, "the cursor of {sku} passes the other items");
        }
    }
}

#[tokio::test]
async fn a_cursor_from_another_shop_or_from_the_future_is_refused() {
    let other = TestShop::start(&[]).await;
    other.api.create_item("a", json!({"stock": 1})).await;
    let foreign = other.api.get("/orders").await.assert_ok()["next"].take();
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 1})).await;
    for cursor in [foreign.as_str().unwrap(), "0-99999999999999-0-0", "0-0-0-0"] {
        for query in ["", "&sku=a"] {
            api.get(&format!("/orders?after={cursor}{query}"))
                .await
                .assert_problem(409, "conflict");
        }
    }
}

#[tokio::test]
async fn a_page_of_large_carts_is_cut_short_and_the_feed_misses_none() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let lines: Vec<_> = (0..100).map(|sku| json!({"sku": sku})).collect();
    for sku in 0..100 {
        api.create_item(&sku.to_string(), json!({"stock": 100}))
            .await;
    }
    for _ in 0..100 {
        api.place_order(json!({"items": lines})).await;
    }
    let page = api.get("/orders?sku=0&limit=1000").await.assert_ok();
    assert!(page["more"] == true && page["events"].as_array().unwrap().len() <= 50);
    assert_eq!(follow_feed(api, &mut String::new(), 1000).await.len(), 200);
}
