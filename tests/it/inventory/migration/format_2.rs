//! The data that commit 9882599 wrote.

use serde_json::{Value, json};

use super::Fixture;
use crate::support::api::{Api, send};
use crate::support::shop::{
    expect_startup_failure, run_clean_audit, run_restore, run_subcommand,
    start_disposable_instance, start_shop,
};
use crate::support::wait_until;

const FIXTURE: Fixture = Fixture("format-2");

fn read_records(name: &str) -> Vec<Value> {
    FIXTURE
        .read_file(name)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Compares reads and retries with the old version's responses. Returns the path of the open hold.
async fn assert_responses_are_unchanged(api: &Api) -> String {
    for retry in read_records("retries.jsonl") {
        let get_text = |field| retry[field].as_str().unwrap();
        let mut request = api.build_request(get_text("method").parse().unwrap(), get_text("path"));
        if !get_text("key").is_empty() {
            request = request.header("Idempotency-Key", get_text("key"));
        }
        let mut response = send(request.json(&retry["body"])).await.json;
        response.as_object_mut().unwrap().remove("detail");
        assert_eq!(response, retry["response"], "{retry}");
    }
    // These come second, so they also show that no retry had an effect.
    let mut path = String::new();
    for read in read_records("responses.jsonl") {
        path = read["path"].as_str().unwrap().to_owned();
        assert_eq!(api.get(&path).await.assert_ok(), read["response"], "{path}");
    }
    path
}

#[tokio::test]
async fn format_2_opens_whole_and_can_then_be_restored() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    let report = run_clean_audit(&flags).await;
    assert_eq!(
        (&report["items"], &report["awaiting_ledger"]),
        (&json!(4), &json!(5))
    );
    let (_, config) = run_subcommand("configure", &flags).await;
    assert!(
        config.contains("Retention: 2days. Refund window: 30days."),
        "{config}"
    );

    let (_instance, api) = start_shop(&flags).await;
    assert_responses_are_unchanged(&api).await;
    wait_until("the ledger", async || {
        run_clean_audit(&flags).await["awaiting_ledger"] == 0
    })
    .await;

    let () = redis.query(&["FLUSHALL"]).await.unwrap();
    assert_eq!(run_restore(&flags).await["open_holds"], 1);
    let hold = assert_responses_are_unchanged(&api).await;
    api.post(&format!("{hold}/release")).await.assert_ok();
    api.buy(json!({"sku": "kettle", "buyer": "x", "quantity": 2}))
        .await
        .assert_ok();
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn a_void_finds_every_order_of_format_2_by_its_key_alone() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    let (_instance, api) = start_shop(&flags).await;
    let mut retries = read_records("retries.jsonl");
    retries.retain(|retry| {
        retry["path"] == "/deduct_stock" && retry["response"]["order_id"].is_string()
    });
    assert!(retries.iter().any(|retry| retry["body"]["sku"].is_string()));
    for retry in retries {
        let reply = api
            .send_json(
                reqwest::Method::POST,
                "/orders/void",
                json!({"key": retry["key"]}),
            )
            .await;
        assert_eq!(
            reply.assert_ok()["order"]["order_id"],
            retry["response"]["order_id"],
            "{retry}"
        );
    }
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn format_2_is_upgraded_only_with_its_ledger_and_then_refuses_its_old_scripts() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    let read_meta = async || {
        let command = ["HMGET", "stocklock:shop:{10}:meta", "format", "id"];
        let (format, id): (u8, Option<String>) = redis.query(&command).await.unwrap();
        (format, id.is_some())
    };
    assert!(
        expect_startup_failure(&flags[..2])
            .await
            .contains("has a ledger")
    );
    assert_eq!(read_meta().await, (2, true));
    start_shop(&flags).await;
    // Each of its scripts refuses a partition without that field.
    assert_eq!(read_meta().await, (3, false));
}

#[tokio::test]
async fn a_key_that_format_2_has_lost_stops_the_shop_after_the_upgrade() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    let keys: Vec<String> = redis.query(&["KEYS", "*:orders"]).await.unwrap();
    redis.query::<()>(&["DEL", &keys[0]]).await.unwrap();
    let (_instance, api) = start_disposable_instance(&redis, &flags[2..]).await;
    assert!(api.get("/readyz").await.text.contains("has lost the key"));
    run_restore(&flags).await;
    assert_responses_are_unchanged(&api).await;
}
