//! Release, extend, refund and void, alone and racing. `model.rs` checks their rules one at a time.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::TestShop;
use crate::support::shop::start_disposable_instance;
use crate::support::shop::{expect_startup_failure, run_subcommand, wait_for_status};
use crate::support::wait_until;

/// Advances the shop's clock by `seconds`. The first command lets a full Redis take the write.
pub(super) async fn advance_clock(shop: &TestShop, seconds: u32) {
    let script = "redis.call('UNLINK', 'absent') \
                  local before, clock_ms, after = struct.unpack('<c16d', redis.call('HGET', KEYS[1], 'state')) \
                  local rest = string.sub(redis.call('HGET', KEYS[1], 'state'), after) \
                  redis.call('HSET', KEYS[1], 'state', before .. struct.pack('<d', clock_ms + ARGV[1] * 1000) .. rest)";
    shop.query_redis::<()>(&[
        "EVAL",
        script,
        "1",
        &shop.find_key("meta").await,
        &seconds.to_string(),
    ])
    .await;
}

#[tokio::test]
async fn racing_changes_return_no_unit_twice() {
    let shop = TestShop::start(&[]).await;
    let (_other, other) = start_disposable_instance(&shop.redis, &[]).await;
    shop.api.create_item("a", json!({"stock": 400})).await;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..40 {
        let key = format!("key-{round}");
        let order = shop
            .api
            .buy_with_key(&key, json!({"sku": "a", "quantity": 4, "hold_seconds": 60}))
            .await;
        let order = format!(
            "/orders/{}",
            order.assert_ok()["order_id"].as_str().unwrap()
        );
        let routes = [
            "confirm",
            "confirm",
            "release",
            "extend?hold_seconds=90",
            "refund?quantity=3",
            "refund?quantity=3",
            "cancel",
        ];
        let mut paths = routes.map(|route| format!("{order}/{route}")).to_vec();
        paths.push(format!("/orders/void?sku=a&key={key}"));
        random.shuffle(&mut paths);
        let apis = [&shop.api, &other].into_iter().cycle();
        for reply in join_all(paths.iter().zip(apis).map(|(path, api)| api.post(path))).await {
            assert!(matches!(reply.status, 200 | 409), "{}", reply.text);
        }
        assert_eq!(shop.api.get_counts("a").await, [400, 400, 0, 0]);
    }
    shop.assert_audit_is_clean(&[]).await;
}

#[tokio::test]
async fn a_refund_that_is_sent_many_times_at_once_is_made_once() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 4})).await;
    let refund = api.place_order(json!({"sku": "a", "quantity": 4})).await + "/refund";
    let replies = join_all(
        (0..20).map(|_| api.post_with_key(&refund, "r", json!({"quantity": 1, "restock": false}))),
    )
    .await;
    assert_eq!(
        replies.iter().filter(|reply| !reply.is_replayed()).count(),
        1
    );
    assert_eq!(api.get_counts("a").await, [3, 0, 3, 0]);
    assert_eq!(api.post(&refund).await.assert_ok()["status"], "cancelled");
    assert_eq!(api.get_counts("a").await, [3, 3, 0, 0]);
}

#[tokio::test]
async fn an_extended_hold_lasts_and_an_expired_one_frees_the_buyer_limit_immediately() {
    let shop = TestShop::start(&[]).await;
    let api = &shop.api;
    let hold = json!({"sku": "a", "buyer": "x", "hold_seconds": 100});
    api.create_item("a", json!({"stock": 1, "per_buyer_limit": 1}))
        .await;
    let first = api.place_order(hold.clone()).await;
    let extended = api
        .post(&format!("{first}/extend?hold_seconds=300"))
        .await
        .assert_ok();
    assert_eq!(
        api.post(&format!("{first}/extend?hold_seconds=1"))
            .await
            .assert_ok(),
        extended
    );
    advance_clock(&shop, 200).await;
    api.buy(hold.clone())
        .await
        .assert_problem(403, "limit_reached");

    for _ in 0..5 {
        advance_clock(&shop, 200).await;
        api.buy(hold.clone()).await.assert_ok();
    }
    for route in ["confirm", "extend?hold_seconds=9"] {
        let reply = api.post(&format!("{first}/{route}")).await;
        reply.assert_problem(409, "conflict");
        assert_eq!(reply.json["order_status"], "expired");
    }
}

#[tokio::test]
async fn a_hold_ends_on_time_after_redis_clock_has_stepped_back() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("a", json!({"stock": 1})).await;
    // The shop's clock is now an hour ahead of Redis's.
    advance_clock(&shop, 3600).await;
    shop.api
        .place_order(json!({"sku": "a", "hold_seconds": 1}))
        .await;
    wait_until("the hold to end", async || {
        shop.api.get_counts("a").await[3] == 0
    })
    .await;
}

#[tokio::test]
async fn a_voided_key_buys_nothing_in_any_partition() {
    let TestShop { api, .. } = &TestShop::start(&["--partitions", "4"]).await;
    for sku in ["a", "b", "c", "d"] {
        api.create_item(sku, json!({"stock": 1})).await;
    }
    let void = |body| api.send_json(Method::POST, "/orders/void", body);
    assert_eq!(
        void(json!({"key": "late"})).await.assert_ok(),
        json!({"key": "late"})
    );
    for sku in ["a", "b", "c", "d"] {
        api.buy_with_key("late", json!({"items": [{"sku": sku}]}))
            .await
            .assert_problem(409, "conflict");
        api.buy_with_key(sku, json!({"items": [{"sku": sku}]}))
            .await
            .assert_ok();
        assert_eq!(
            void(json!({"key": sku})).await.assert_ok()["order"]["status"],
            "cancelled"
        );
        assert_eq!(api.get_counts(sku).await, [1, 1, 0, 0]);
    }
    let cart = || api.buy_with_key("one line", json!({"items": [{"sku": "a"}]}));
    cart().await.assert_ok();
    void(json!({"key": "one line", "sku": "a"}))
        .await
        .assert_ok();
    cart().await.assert_problem(409, "conflict");
    void(json!({"key": "k", "sku": "typo"}))
        .await
        .assert_problem(404, "unknown_sku");
}

#[tokio::test]
async fn the_shop_stores_its_config_and_only_configure_changes_it() {
    let shop = TestShop::start(&["--retention", "1h", "--refund-window", "2h"]).await;
    let flags = ["--redis", &shop.redis.url(), "--disposable"];
    for (flag, stored) in [
        ("--retention=2h", "1h"),
        ("--refund-window=1h", "2h"),
        ("--partitions=2", "1 partition"),
    ] {
        let message = expect_startup_failure([&flags[..], &[flag]].concat()).await;
        assert!(message.contains(stored), "{message}");
    }
    let (_other, api) = start_disposable_instance(&shop.redis, &[]).await;
    api.create_item("a", json!({"stock": 9})).await;
    let refund = api.place_order(json!({"sku": "a", "quantity": 3})).await + "/refund?quantity=1";
    advance_clock(&shop, 5400).await;
    api.post(&refund).await.assert_ok();
    advance_clock(&shop, 5400).await;
    api.post(&refund).await.assert_problem(409, "conflict");

    let long_hold = || api.buy(json!({"sku": "a", "hold_seconds": 7200}));
    long_hold().await.assert_problem(400, "invalid_request");
    let changed = run_subcommand(
        "configure",
        &[&flags[..], &["--retention=2h", "--refund-window=1d"]].concat(),
    )
    .await;
    assert_eq!(
        changed,
        (true, "Retention: 2h. Refund window: 1day.\n".to_owned())
    );
    api.post(&refund).await.assert_ok();
    wait_for_status(200, long_hold).await;
}

#[tokio::test]
async fn a_hold_reports_its_real_expiry_time_after_redis_clock_was_ahead() {
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("a", json!({"stock": 1})).await;
    advance_clock(&shop, 3600).await;
    let order = json!({"sku": "a", "hold_seconds": 900});
    let hold = shop.api.buy_with_key("k", order.clone()).await.assert_ok();
    let expires_at: jiff::Timestamp = hold["expires_at"].as_str().unwrap().parse().unwrap();
    // Until the clocks meet, a hold lasts a ninth longer.
    let seconds = expires_at.duration_since(jiff::Timestamp::now()).as_secs();
    assert!((950..=1000).contains(&seconds), "{seconds}");

    assert_eq!(shop.api.buy_with_key("k", order).await.assert_ok(), hold);
    let path = format!("/orders/{}", hold["order_id"].as_str().unwrap());
    assert_eq!(
        shop.api.get(&path).await.assert_ok()["expires_at"],
        hold["expires_at"]
    );
    wait_until("the feed", async || {
        shop.api.read_feed("a", 9).await[0]["expires_at"] == hold["expires_at"]
    })
    .await;
}
