//! Every operation on a cart is atomic.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::TestShop;
use crate::support::shop::start_disposable_instance;
use crate::support::wait_until;

fn build_cart(lines: &[(&str, u32)]) -> Value {
    let items = lines
        .iter()
        .map(|(sku, quantity)| json!({"sku": sku, "quantity": quantity}));
    json!({"items": items.collect::<Vec<_>>(), "buyer": "x"})
}

#[tokio::test]
async fn a_refusal_names_its_item_and_takes_nothing() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a", json!({"stock": 5})).await;
    api.create_item("few", json!({"stock": 1})).await;
    api.create_item("limited", json!({"stock": 5, "per_buyer_limit": 1}))
        .await;
    api.create_item(
        "shut",
        json!({"stock": 5, "opens_at": "2200-01-01T00:00:00Z"}),
    )
    .await;
    for (sku, status, code) in [
        ("few", 409, "sold_out"),
        ("limited", 403, "limit_reached"),
        ("shut", 403, "sale_closed"),
        ("unknown", 404, "unknown_sku"),
    ] {
        // The two lines of one SKU add up.
        let reply = api.buy(build_cart(&[(sku, 1), ("a", 2), (sku, 1)])).await;
        reply.assert_problem(status, code);
        assert_eq!(reply.json["sku"], sku);
    }
    assert_eq!(api.get_counts("a").await, [5, 5, 0, 0]);

    let sale = api
        .buy(build_cart(&[("few", 1), ("a", 2), ("a", 1)]))
        .await
        .assert_ok();
    let lines = json!([{"sku": "few", "quantity": 1, "remaining": 0}, {"sku": "a", "quantity": 3, "remaining": 2}]);
    assert_eq!(sale["items"], lines);
}

#[tokio::test]
async fn a_key_replays_the_same_cart_in_any_order_and_one_line_in_either_form() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("1", json!({"stock": 9})).await;
    api.create_item("2", json!({"stock": 9})).await;
    let first = api
        .buy_with_key("k", build_cart(&[("1", 1), ("2", 2)]))
        .await
        .assert_ok();
    let numbered = json!({"items": [{"sku": 2, "quantity": 2}, {"sku": 1}], "buyer": "x"});
    assert_eq!(
        api.buy_with_key("\"k\"", numbered).await.assert_ok()["order_id"],
        first["order_id"]
    );
    for other in [build_cart(&[("1", 2), ("2", 1)]), build_cart(&[("1", 3)])] {
        api.buy_with_key("k", other)
            .await
            .assert_problem(422, "key_reused");
    }

    let forms = [build_cart(&[("1", 1)]), json!({"sku": "1", "buyer": "x"})];
    for (key, first, second) in [("a", 0, 1), ("b", 1, 0)] {
        api.buy_with_key(key, forms[first].clone())
            .await
            .assert_ok();
        assert!(
            api.buy_with_key(key, forms[second].clone())
                .await
                .is_replayed()
        );
    }
    assert_eq!(api.get_counts("1").await, [9, 6, 3, 0]);
}

#[tokio::test]
async fn the_largest_carts_sell_and_expire_atomically_from_two_instances() {
    let shop = TestShop::start(&[]).await;
    let (_other, other) = start_disposable_instance(&shop.redis, &[]).await;
    let skus: Vec<_> = (0..100).map(|number| format!("{number:0>128}")).collect();
    join_all(
        skus.iter()
            .map(|sku| shop.api.create_item(sku, json!({"stock": 60}))),
    )
    .await;
    let mut hold = build_cart(&skus.iter().map(|sku| (&**sku, 1)).collect::<Vec<_>>());
    hold["hold_seconds"] = 2.into();

    let replies =
        join_all((0..60).map(|index| [&shop.api, &other][index % 2].buy(hold.clone()))).await;
    replies.into_iter().for_each(|reply| _ = reply.assert_ok());
    wait_until("the holds to end", async || {
        let page = shop.api.get("/stock").await.assert_ok();
        let held: Vec<_> = page["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| &item["held"])
            .collect();
        assert!(
            held.iter().all(|units| *units == held[0]),
            "a partially expired cart: {held:?}"
        );
        held[0] == 0
    })
    .await;
    shop.assert_audit_is_clean(&[]).await;
}

#[tokio::test]
async fn a_cart_must_lie_in_one_partition() {
    let TestShop { api, .. } = &TestShop::start(&["--partitions", "16"]).await;
    for sku in ["a", "b", "{show}a", "{show}b"] {
        api.create_item(sku, json!({"stock": 1})).await;
    }
    let split = api.buy(build_cart(&[("a", 1), ("b", 1)])).await;
    split.assert_problem(400, "invalid_request");
    assert!(
        split.text.contains("{tag}") && split.text.contains("--partitions 1"),
        "{}",
        split.text
    );
    api.buy(build_cart(&[("{show}a", 1), ("{show}b", 1)]))
        .await
        .assert_ok();
}

#[tokio::test]
async fn an_invalid_cart_is_rejected_with_the_reason() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    for (order, expected_reason) in [
        (json!({"items": []}), "1 to 100 lines"),
        (
            json!({"items": vec![json!({"sku": "a"}); 101]}),
            "1 to 100 lines",
        ),
        (json!({"items": ["a"]}), "1 to 100 lines"),
        (
            json!({"items": [{"sku": "a"}, {"quantity": 1}]}),
            "in line 2, sku: is required",
        ),
        (
            json!({"items": [{"sku": "a", "quantity": 0}]}),
            "in line 1, quantity: must be",
        ),
        (
            json!({"items": [{"sku": "a", "qty": 2}]}),
            "qty: is not a parameter of a line",
        ),
        (json!({"items": [{"sku": "a"}], "quantity": 2}), "together"),
    ] {
        let reply = api.buy(order).await;
        reply.assert_problem(400, "invalid_request");
        assert!(
            reply.json["field"] == "items" && reply.text.contains(expected_reason),
            "{}",
            reply.text
        );
    }
}
