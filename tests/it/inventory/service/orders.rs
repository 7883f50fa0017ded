//! Holds, confirmation, cancellation and expiry.

use futures_util::future::join_all;
use serde_json::json;

use super::TestShop;
use crate::support::shop::start_disposable_instance;
use crate::support::wait_until;

#[tokio::test]
async fn a_hold_is_confirmed_then_refunded_and_repeats_are_idempotent() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 5})).await;
    let order = api
        .place_order(json!({"sku": "a", "quantity": 2, "hold_seconds": 600}))
        .await;
    assert_eq!(api.get(&order).await.assert_ok()["status"], "held");
    assert_eq!(api.get_counts("a").await, [5, 3, 0, 2]);

    for (action, status, counts) in [
        ("confirm", "sold", [5, 3, 2, 0]),
        ("cancel", "cancelled", [5, 5, 0, 0]),
    ] {
        for _ in 0..2 {
            assert_eq!(
                api.post(&format!("{order}/{action}")).await.assert_ok()["status"],
                status
            );
            assert_eq!(api.get_counts("a").await, counts);
        }
    }
    api.post(&format!("{order}/confirm"))
        .await
        .assert_problem(409, "conflict");
    let kinds: Vec<_> = api
        .read_feed("a", 1)
        .await
        .iter()
        .map(|event| event["kind"].clone())
        .collect();
    assert_eq!(kinds, ["held", "confirmed", "refunded"]);
}

#[tokio::test]
async fn holds_expire_after_the_instance_that_placed_them_is_killed() {
    let shop = TestShop::start(&[]).await;
    shop.api
        .create_item("a", json!({"stock": 600, "per_buyer_limit": 600}))
        .await;
    let hold = json!({"sku": "a", "buyer": "x", "hold_seconds": 1});
    let mut orders = Vec::new();
    for _ in 0..6 {
        orders.extend(join_all((0..100).map(|_| shop.api.place_order(hold.clone()))).await);
    }
    shop.instance.process().kill();

    let (_instance, api) = start_disposable_instance(&shop.redis, &[]).await;
    wait_until("the stock to return", async || {
        api.get_counts("a").await == [600, 600, 0, 0]
    })
    .await;
    api.post(&format!("{}/confirm", orders[0]))
        .await
        .assert_problem(409, "conflict");
    assert_eq!(
        api.post(&format!("{}/cancel", orders[599]))
            .await
            .assert_ok()["status"],
        "expired"
    );
    api.buy(json!({"sku": "a", "buyer": "x", "quantity": 600}))
        .await
        .assert_ok();
    shop.assert_audit_is_clean(&[]).await;
}

#[tokio::test]
async fn racing_confirms_cancels_and_expiry_return_the_stock_once() {
    let shop = TestShop::start(&[]).await;
    let (_other, other) = start_disposable_instance(&shop.redis, &[]).await;
    let api = &shop.api;
    api.create_item("a", json!({"stock": 50})).await;

    let races = (0..50).map(async |n| {
        let order = api
            .place_order(json!({"sku": "a", "hold_seconds": 1}))
            .await;
        // Spread around the expiry time. Every interleaving must pass.
        tokio::time::sleep(std::time::Duration::from_millis(900 + n * 5)).await;
        let confirm = format!("{order}/confirm");
        let cancel = format!("{order}/cancel");
        let (_, first, second) =
            tokio::join!(api.post(&confirm), other.post(&cancel), api.post(&cancel));
        assert_eq!(first.assert_ok()["status"], second.assert_ok()["status"]);
    });
    join_all(races).await;
    assert_eq!(api.get_counts("a").await, [50, 50, 0, 0]);
    shop.assert_audit_is_clean(&[]).await;
}

#[tokio::test]
async fn only_the_id_of_an_event_that_placed_an_order_is_an_order_id() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 5})).await;
    let order = api.place_order(json!({"sku": "a"})).await;
    api.post(&format!("{order}/cancel")).await.assert_ok();
    let refund = api.read_feed("a", 9).await[1]["id"]
        .as_str()
        .unwrap()
        .to_owned();

    for path in [
        format!("/orders/{refund}"),
        format!("{order}1"),
        "/orders/0-0-0-0".into(),
        "/orders/x".into(),
    ] {
        api.get(&path).await.assert_problem(404, "unknown_order");
        api.post(&format!("{path}/cancel"))
            .await
            .assert_problem(404, "unknown_order");
    }
    assert_eq!(api.get_counts("a").await, [5, 5, 0, 0]);
}

#[tokio::test]
async fn a_feed_can_be_followed_and_shows_only_its_item() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    let skus: Vec<_> = (0..40).map(|n| format!("item-{n}")).collect();
    join_all(
        skus.iter()
            .map(|sku| api.create_item(sku, json!({"stock": 9}))),
    )
    .await;

    let mut after = String::new();
    for quantity in 1..=3 {
        join_all(
            skus.iter()
                .map(|sku| api.place_order(json!({"sku": sku, "quantity": quantity}))),
        )
        .await;
        let page = api
            .get(&format!("/orders?sku=item-0&after={after}"))
            .await
            .assert_ok();
        let [event] = &page["events"].as_array().unwrap()[..] else {
            panic!("{page}")
        };
        assert_eq!(
            (&event["sku"], &event["quantity"]),
            (&json!("item-0"), &json!(quantity))
        );
        after = page["next"].as_str().unwrap().to_owned();
    }
    api.get("/orders?sku=none")
        .await
        .assert_problem(404, "unknown_sku");
    api.get("/orders?sku=item-0&after=x")
        .await
        .assert_problem(400, "invalid_request");
}
