//! Parsing and validation of request parameters.

use reqwest::Method;
use serde_json::json;
use stocklock::harness::servers::Instance;

use super::TestShop;
use crate::support::api::{Api, BINARY, send};

#[tokio::test]
async fn invalid_input_names_its_field_and_changes_nothing() {
    let TestShop { api, .. } = &TestShop::start(&["--retention", "1h"]).await;
    api.create_item("a", json!({"stock": 9})).await;
    let too_long = format!(r#"{{"sku":"{}"}}"#, "票".repeat(43));
    let cases = [
        ("POST /deduct_stock", "", "sku"),
        ("POST /deduct_stock?sku=", "", "sku"),
        ("POST /deduct_stock?sku=a%0A", "", "sku"),
        ("POST /deduct_stock?sku=%C6%B1%FF", "", "query"),
        ("POST /deduct_stock", &too_long, "sku"),
        ("POST /deduct_stock", r#"{"sku":7.5}"#, "sku"),
        ("POST /deduct_stock?sku=a", r#"{"sku":"b"}"#, "sku"),
        ("POST /deduct_stock?sku=a&quantity=0", "", "quantity"),
        ("POST /deduct_stock?sku=a&quantity=-1", "", "quantity"),
        ("POST /deduct_stock?sku=a&quantity=1000001", "", "quantity"),
        ("POST /deduct_stock?sku=a&quantity=1,000", "", "quantity"),
        (
            "POST /deduct_stock?sku=a",
            r#"{"quantity":1.5}"#,
            "quantity",
        ),
        (
            "POST /deduct_stock?sku=a",
            r#"{"quantity":1e300}"#,
            "quantity",
        ),
        (
            "POST /deduct_stock?sku=a",
            r#"{"quantity":1,"quantity":2}"#,
            "quantity",
        ),
        ("POST /deduct_stock?sku=a&qty=2", "", "qty"),
        ("POST /deduct_stock?sku=a&work_ms=5", "", "work_ms"),
        (
            "POST /deduct_stock?sku=a&hold_seconds=3601",
            "",
            "hold_seconds",
        ),
        ("POST /deduct_stock", "sku=a", "body"),
        ("POST /deduct_stock?sku=a", "[]", "body"),
        (
            "POST /deduct_stock",
            r#"{"items":[{"sku":"b","sku":"a"}]}"#,
            "items",
        ),
        (
            "POST /orders/0-1-0-0/refund",
            r#"{"restock":"no"}"#,
            "restock",
        ),
        ("POST /orders/void", "{}", "key"),
        ("PUT /stock/b", "{}", "stock"),
        ("PUT /stock/b", r#"{"stock":1000000000001}"#, "stock"),
        (
            "PUT /stock/b",
            r#"{"stock":1,"opens_at":"2030-01-01T09:00:00"}"#,
            "opens_at",
        ),
        ("PUT /stock/%FF", r#"{"stock":1}"#, "sku"),
        ("PATCH /stock/a", r#"{"stock":1}"#, "stock"),
        ("GET /stock?limit=1001", "", "limit"),
    ];
    for (line, body, field) in cases {
        let (method, path) = line.split_once(' ').unwrap();
        let reply = send(
            api.build_request(method.parse().unwrap(), path)
                .body(body.to_owned()),
        )
        .await;
        reply.assert_problem(400, "invalid_request");
        assert_eq!(reply.json["field"], field, "{line} {body}");
        // A position within one value would mislead.
        assert!(
            field == "body" || !reply.text.contains("at line"),
            "{}",
            reply.text
        );
    }
    api.buy_with_key(&"k".repeat(129), json!({"sku": "a"}))
        .await
        .assert_problem(400, "invalid_request");
    send(
        api.build_request(Method::POST, "/deduct_stock?sku=a")
            .header("X-Idempotency-Key", "k"),
    )
    .await
    .assert_problem(400, "invalid_request");
    let padded = format!(r#"{{"sku":"a"}}{}"#, " ".repeat(16 * 1024));
    send(
        api.build_request(Method::POST, "/deduct_stock")
            .body(padded),
    )
    .await
    .assert_problem(413, "invalid_request");
    let by_get = api.get("/deduct_stock?sku=a").await;
    assert_eq!(
        (by_get.status, by_get.text.contains("use POST")),
        (405, true)
    );

    assert_eq!(
        api.get("/stock").await.assert_ok()["items"],
        json!([{"sku": "a", "stocked": 9, "remaining": 9, "sold": 0, "held": 0}])
    );
}

#[tokio::test]
async fn the_error_for_an_unknown_parameter_lists_the_accepted_ones() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    for (path, accepted) in [
        (
            "/deduct_stock?qty=2",
            "sku, quantity, items, buyer, hold_seconds, the header Idempotency-Key",
        ),
        (
            "/stock/a/adjustments?sku=b",
            "delta, if_stocked, the header Idempotency-Key",
        ),
        (
            "/stock/a/adjustments?Idempotency-Key=k",
            "delta, if_stocked, the header Idempotency-Key",
        ),
        ("/orders/1-1-1-1/cancel?why=x", "none"),
    ] {
        let reply = api.post(path).await;
        reply.assert_problem(400, "invalid_request");
        let detail = reply.json["detail"].as_str().unwrap();
        assert!(
            detail.ends_with(&format!("which takes {accepted}")),
            "{detail}"
        );
    }
}

#[tokio::test]
async fn every_encoding_of_an_order_parses_to_the_same_request() {
    let TestShop { api, .. } = &TestShop::start(&[]).await;
    api.create_item("a b", json!({"stock": 9})).await;
    let encodings = [
        ("?sku=a+b&quantity=2", ""),
        ("?quantity=+2&sku=a%20b&", "\n"),
        ("?sku=a+b", r#"{"quantity":2.0}"#),
        (
            "",
            "\u{feff}{\r\n\t\"sku\": \"a b\",\r\n\t\"quantity\": 2, \"buyer\": null\r\n}\r\n",
        ),
    ];
    for (query, body) in encodings {
        let request = api
            .build_request(Method::POST, &format!("/deduct_stock{query}"))
            .body(body);
        let request = request
            .header("Content-Type", "application/x-www-form-urlencoded")
            .header("Idempotency-Key", "键".as_bytes());
        assert_eq!(
            send(request).await.assert_ok()["remaining"],
            7,
            "{query} {body}"
        );
    }
}

#[tokio::test]
async fn no_identifier_collides_with_another() {
    let shop = TestShop::start(&[]).await;
    let longest = "x".repeat(128);
    let identifiers = [
        "a",
        "A",
        "a ",
        "a:b",
        "{a}",
        "}{",
        "{10}:meta",
        "a/b",
        "%41",
        "限量 票",
        "0",
        "00",
        "-",
        "(a",
        "'; --",
        "\"\\",
        &longest,
    ];
    for (text, stock) in identifiers.into_iter().zip(100..) {
        shop.api
            .create_item(text, json!({"stock": stock, "per_buyer_limit": 1}))
            .await;
    }
    for (sku, stock) in identifiers.into_iter().zip(100..) {
        for buyer in identifiers {
            assert_eq!(
                shop.api
                    .buy(json!({"sku": sku, "buyer": buyer}))
                    .await
                    .assert_ok()["sku"],
                sku
            );
        }
        assert_eq!(shop.api.get_counts(sku).await, [stock, stock - 17, 17, 0]);
    }
    assert_eq!(shop.run_audit(&[]).await["items"], 17);
}

#[tokio::test]
async fn an_empty_variable_is_not_set() {
    let empty = ["STOCKLOCK_REDIS", "STOCKLOCK_POSTGRES", "STOCKLOCK_TOKEN"].map(|name| (name, ""));
    let instance = Instance::start_with_env(BINARY, ["--data-dir", "data"], &empty)
        .await
        .unwrap();
    let metrics = Api::new(&instance).get("/metrics").await;
    assert_eq!(
        (metrics.status, metrics.text.contains("ledger")),
        (200, false)
    );
}
