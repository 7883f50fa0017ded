//! Deductions: concurrency, idempotency keys, buyer limits and sale windows.

use std::collections::HashSet;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use stocklock::harness::servers::RedisServer;
use stocklock::process::find_program;

use super::TestShop;
use crate::support::shop::start_disposable_instance;
use crate::support::wait_until;

#[tokio::test]
async fn concurrent_buyers_on_two_instances_buy_exactly_the_stock() {
    for program in ["redis-server", "valkey-server"] {
        let redis = RedisServer::builder()
            .program(find_program(&[program]).expect("run scripts/setup"))
            .start()
            .await
            .unwrap();
        let instances = [
            start_disposable_instance(&redis, &[]).await,
            start_disposable_instance(&redis, &[]).await,
        ];
        instances[0].1.create_item("a", json!({"stock": 100})).await;

        let replies = join_all((0..300).map(|n| instances[n % 2].1.buy(json!({"sku": "a"})))).await;
        let (sold, refused): (Vec<_>, Vec<_>) =
            replies.iter().partition(|reply| reply.status == 200);
        refused
            .iter()
            .for_each(|reply| reply.assert_problem(409, "sold_out"));
        let mut remaining: Vec<_> = sold
            .iter()
            .map(|reply| reply.json["remaining"].as_u64().unwrap())
            .collect();
        remaining.sort_unstable();
        assert_eq!(remaining, (0..100).collect::<Vec<_>>());

        let confirmed: HashSet<_> = sold.iter().map(|reply| &reply.json["order_id"]).collect();
        let feed = instances[1].1.read_feed("a", 7).await;
        assert_eq!(feed.len(), 100);
        assert_eq!(
            feed.iter()
                .map(|event| &event["order_id"])
                .collect::<HashSet<_>>(),
            confirmed
        );
        assert_eq!(instances[1].1.get_counts("a").await, [100, 0, 100, 0]);
    }
}

#[tokio::test]
async fn simultaneous_retries_sell_once_and_all_get_the_first_response() {
    let shop = TestShop::start(&[]).await;
    let (_other, other) = start_disposable_instance(&shop.redis, &[]).await;
    shop.api.create_item("a", json!({"stock": 2})).await;

    let order = json!({"sku": "a", "quantity": 2});
    let replies =
        join_all((0..60).map(|n| [&shop.api, &other][n % 2].buy_with_key("k", order.clone())))
            .await;
    assert!(
        replies
            .iter()
            .all(|reply| reply.status == 200 && reply.text == replies[0].text)
    );
    assert_eq!(
        replies.iter().filter(|reply| !reply.is_replayed()).count(),
        1
    );
    assert_eq!(shop.api.get_counts("a").await, [2, 0, 2, 0]);
}

#[tokio::test]
async fn a_key_is_bound_to_its_request_and_its_sku() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 9})).await;
    api.create_item("b", json!({"stock": 9})).await;
    api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok();

    for other in [
        json!({"sku": "a", "quantity": 2}),
        json!({"sku": "a", "buyer": "x"}),
        json!({"sku": "a", "hold_seconds": 5}),
    ] {
        api.buy_with_key("k", other)
            .await
            .assert_problem(422, "key_reused");
    }
    api.post_with_key("/stock/a/adjustments", "k", json!({"delta": 1}))
        .await
        .assert_problem(422, "key_reused");
    assert!(
        api.buy_with_key("k", json!({"sku": "a", "quantity": 1}))
            .await
            .is_replayed()
    );
    assert!(
        !api.buy_with_key("k", json!({"sku": "b"}))
            .await
            .is_replayed()
    );
    assert_eq!(api.get_counts("a").await, [9, 8, 1, 0]);
}

#[tokio::test]
async fn a_rejection_is_not_stored_under_its_key() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.buy_with_key("k", json!({"sku": "a"}))
        .await
        .assert_problem(404, "unknown_sku");
    api.create_item("a", json!({"stock": 0})).await;
    api.buy_with_key("k", json!({"sku": "a"}))
        .await
        .assert_problem(409, "sold_out");
    api.send_json(Method::POST, "/stock/a/adjustments", json!({"delta": 1}))
        .await
        .assert_ok();
    assert_eq!(
        api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok()["remaining"],
        0
    );
}

#[tokio::test]
async fn a_key_expires_after_the_retention() {
    let TestShop { api, .. } = &TestShop::start(&["--retention", "1s"]).await;
    api.create_item("a", json!({"stock": 9})).await;
    let first = api.place_order(json!({"sku": "a"})).await;
    api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok();
    wait_until("a second sale", async || {
        !api.buy_with_key("k", json!({"sku": "a"}))
            .await
            .is_replayed()
    })
    .await;

    let times: Vec<jiff::Timestamp> = api
        .read_feed("a", 9)
        .await
        .iter()
        .map(|event| event["at"].as_str().unwrap().parse().unwrap())
        .collect();
    assert!(times[2].duration_since(times[1]).as_millis() >= 1000);
    api.post(&format!("{first}/cancel"))
        .await
        .assert_problem(409, "conflict");
    assert_eq!(api.get(&first).await.assert_ok()["status"], "sold");
}

#[tokio::test]
async fn a_key_survives_one_rotation_of_the_idempotency_records_and_is_deleted_by_the_second() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("a", json!({"stock": 9})).await;
    shop.api
        .buy_with_key("k", json!({"sku": "a"}))
        .await
        .assert_ok();
    let meta = shop.find_key("meta").await;
    let rotate = async || {
        let age_script = "local generations = redis.call('HGET', KEYS[1], 'state:answers') \
                   local aged = string.gsub(generations, string.rep('.', 32), \
                     function(old) return string.sub(old, 1, 24) .. struct.pack('<d', 1) end) \
                   redis.call('HSET', KEYS[1], 'state:answers', aged)";
        shop.query_redis::<()>(&["EVAL", age_script, "1", &meta])
            .await;
        let is_rotated_script = "local generations = redis.call('HGET', KEYS[1], 'state:answers') \
                        local number, _, _, opened_ms = struct.unpack('<dddd', generations) \
                        return #generations == 32 and number > 0 or opened_ms > 1";
        wait_until("a rotation", async || {
            shop.query_redis(&["EVAL", is_rotated_script, "1", &meta])
                .await
        })
        .await;
    };

    rotate().await;
    assert!(
        shop.api
            .buy_with_key("k", json!({"sku": "a"}))
            .await
            .is_replayed()
    );
    rotate().await;
    assert_eq!(
        shop.query_redis::<Vec<String>>(&["KEYS", "*answers"]).await,
        [""; 0]
    );
}

#[tokio::test]
async fn a_buyer_cannot_race_past_the_limit_and_gets_it_back_on_a_refund() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 100, "per_buyer_limit": 5}))
        .await;
    let anonymous = api.buy(json!({"sku": "a"})).await;
    anonymous.assert_problem(400, "invalid_request");
    assert_eq!(anonymous.json["field"], "buyer");

    let order = json!({"sku": "a", "quantity": 2, "buyer": "x"});
    let replies = join_all((0..30).map(|_| api.buy(order.clone()))).await;
    let (sold, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 200);
    refused
        .iter()
        .for_each(|reply| reply.assert_problem(403, "limit_reached"));
    assert_eq!(sold.len(), 2);

    api.buy(json!({"sku": "a", "quantity": 5, "buyer": "y"}))
        .await
        .assert_ok();
    api.post(&format!(
        "/orders/{}/cancel",
        sold[0].json["order_id"].as_str().unwrap()
    ))
    .await
    .assert_ok();
    api.buy(json!({"sku": "a", "quantity": 3, "buyer": "x"}))
        .await
        .assert_ok();
    api.buy(json!({"sku": "a", "buyer": "x"}))
        .await
        .assert_problem(403, "limit_reached");
}

#[tokio::test]
async fn sales_happen_only_within_the_window() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let change = async |rules| api.send_json(Method::PATCH, "/stock/a", rules).await;
    api.create_item(
        "a",
        json!({"stock": 9, "opens_at": "2999-01-01T08:00:00+08:00"}),
    )
    .await;
    api.buy(json!({"sku": "a"}))
        .await
        .assert_problem(403, "sale_closed");
    change(json!({"closes_at": "2001-01-01T00:00:00Z"}))
        .await
        .assert_problem(409, "conflict");
    assert_eq!(
        change(json!({})).await.assert_ok()["opens_at"],
        "2999-01-01T00:00:00Z"
    );

    change(json!({"opens_at": null})).await.assert_ok();
    api.buy_with_key("k", json!({"sku": "a"})).await.assert_ok();
    change(json!({"closes_at": "2001-01-01T00:00:00Z"}))
        .await
        .assert_ok();
    api.buy(json!({"sku": "a"}))
        .await
        .assert_problem(403, "sale_closed");
    assert!(
        api.buy_with_key("k", json!({"sku": "a"}))
            .await
            .is_replayed()
    );
    assert_eq!(api.get_counts("a").await, [9, 8, 1, 0]);
}

#[tokio::test]
async fn a_corrupt_item_fails_only_its_own_orders() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("broken", json!({"stock": 9})).await;
    shop.query_redis::<()>(&[
        "HSET",
        &shop.find_key("stock").await,
        "broken",
        "not a record",
    ])
    .await;
    // So many that some share its partition, and so its batches.
    let skus: Vec<_> = (0..64).map(|n| format!("item-{n}")).collect();
    join_all(
        skus.iter()
            .map(|sku| shop.api.create_item(sku, json!({"stock": 9}))),
    )
    .await;

    let pairs = skus.iter().map(|sku| async {
        tokio::join!(
            shop.api.buy(json!({"sku": "broken"})),
            shop.api.buy(json!({"sku": *sku}))
        )
    });
    for (broken, intact) in join_all(pairs).await {
        broken.assert_problem(503, "unavailable");
        intact.assert_ok();
    }
    assert_eq!(shop.run_audit(&[]).await["problem_count"], 1);
}

#[tokio::test]
async fn sales_continue_after_redis_flushes_its_scripts() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("a", json!({"stock": 9})).await;
    for remaining in [8, 7] {
        assert_eq!(
            shop.api.buy(json!({"sku": "a"})).await.assert_ok()["remaining"],
            remaining
        );
        shop.query_redis::<()>(&["SCRIPT", "FLUSH"]).await;
    }
}

#[tokio::test]
async fn metrics_count_outcomes_without_naming_items() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("secret-item", json!({"stock": 2})).await;
    for key in ["1", "2", "2", "3"] {
        api.buy_with_key(key, json!({"sku": "secret-item"})).await;
    }
    let metrics = api.get("/metrics").await.text;
    for (outcome, count) in [("sold", 2), ("replayed", 1), ("sold_out", 1)] {
        let line = format!(
            "stocklock_deductions_total{{strategy=\"shop\",outcome=\"{outcome}\"}} {count}\n"
        );
        assert!(metrics.contains(&line), "{metrics}");
    }
    assert!(!metrics.contains("secret-item"));
}
