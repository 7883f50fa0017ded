//! The data that commit e3cdba6 wrote.

use serde_json::{Value, json};
use stocklock::harness::servers::RedisServer;

use super::Fixture;
use crate::inventory::service::ledger::wait_for_rows;
use crate::support::api::Api;
use crate::support::shop::{
    expect_startup_failure, query_rows, run_clean_audit, run_restore, run_subcommand,
    start_disposable_instance,
};
use crate::support::wait_until;

const FIXTURE: Fixture = Fixture("format-1");

/// Compares every response with the old version's, and returns the path of the open hold.
async fn assert_responses_are_unchanged(api: &Api) -> String {
    let mut path = String::new();
    for line in FIXTURE.read_file("responses.jsonl").lines() {
        let mut old: Value = serde_json::from_str(line).unwrap();
        path = old["path"].as_str().unwrap().to_owned();
        let mut new = api.get(&path).await.assert_ok();
        // The upgrade adds events, which a cursor at the end of a feed has passed.
        if new["more"] == false {
            let after = old["response"]["next"].take();
            let rest = api
                .get(&format!("{path}&after={}", after.as_str().unwrap()))
                .await;
            assert_eq!(rest.assert_ok()["events"], json!([]));
            new["next"].take();
        }
        assert_eq!(new, old["response"], "{path}");
    }
    api.create_item("kettle", json!({"stock": 20, "per_buyer_limit": 5}))
        .await;
    api.create_item(
        "票",
        json!({"stock": 9, "opens_at": "2020-01-01T00:00:00Z"}),
    )
    .await;
    for (key, order, remaining) in [
        (
            "plain",
            json!({"sku": "kettle", "buyer": "x", "quantity": 2}),
            18,
        ),
        (
            "\"plain\"",
            json!({"sku": "kettle", "buyer": "x", "quantity": 2}),
            18,
        ),
        ("\"quoted\"", json!({"sku": "票"}), 8),
    ] {
        let reply = api.buy_with_key(key, order).await;
        assert_eq!(
            (reply.is_replayed(), &reply.json["remaining"]),
            (true, &json!(remaining)),
            "{key}"
        );
    }
    let restock = api.post_with_key(
        "/stock/%E7%A5%A8/adjustments",
        "restock",
        json!({"delta": 3}),
    );
    assert!(restock.await.is_replayed());
    api.buy(json!({"sku": "kettle", "buyer": "x"}))
        .await
        .assert_problem(403, "limit_reached");
    path
}

#[tokio::test]
async fn format_1_opens_whole_and_can_then_be_restored() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    // Instances that start together share the upgrade.
    let ((first, api), second) = tokio::join!(
        start_disposable_instance(&redis, &flags[2..]),
        start_disposable_instance(&redis, &flags[2..])
    );
    assert_responses_are_unchanged(&api).await;
    drop(second);
    first.process().restart().await.unwrap();
    wait_until("the ledger", async || {
        run_clean_audit(&flags).await["awaiting_ledger"] == 0
    })
    .await;

    let () = redis.query(&["FLUSHALL"]).await.unwrap();
    assert_eq!(run_restore(&flags).await["items_without_rules"], json!([]));
    let api = Api::new(&first);
    let hold = assert_responses_are_unchanged(&api).await;
    api.post(&format!("{hold}/release")).await.assert_ok();
    for sku in ["{show}a", "{show}b"] {
        api.create_item(sku, json!({"stock": 1})).await;
    }
    api.buy(json!({"items": [{"sku": "{show}a"}, {"sku": "{show}b"}]}))
        .await
        .assert_ok();
    api.buy(json!({"sku": "kettle", "buyer": "x", "quantity": 2}))
        .await
        .assert_ok();
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn an_upgrade_whose_middle_steps_were_lost_does_not_finish_and_is_taken_over() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let script = concat!(
        include_str!("../../../../src/inventory/storage/prelude/layouts.lua"),
        include_str!("../../../../src/inventory/storage/prelude/state.lua"),
        include_str!("../../../../src/inventory/storage/prelude/key_list.lua"),
        include_str!("../../../../src/inventory/storage/prelude/stream.lua"),
        include_str!("../../../../src/inventory/storage/prelude/tables.lua"),
        include_str!("../../../../src/inventory/storage/prelude/items.lua"),
        include_str!("../../../../src/inventory/storage/prelude/idempotency.lua"),
        include_str!("../../../../src/inventory/storage/prelude/partition.lua"),
        include_str!("../../../../src/inventory/migration/adapter.lua"),
        include_str!("../../../../src/inventory/migration/upgrade.lua"),
    );
    let meta = "stocklock:shop:{1}:meta";
    let begin = "begin format 3 shop_id format-1 partitions 16 tags 0 retention_ms 86400000";
    for step in [begin, "finish upgrade:test 0 1"] {
        let call = ["EVAL", script, "1", meta, "", "0-0"];
        let call: Vec<_> = call.into_iter().chain(step.split(' ')).collect();
        redis.query::<()>(&call).await.unwrap();
    }
    let paused: String = redis.query(&["HGET", meta, "paused"]).await.unwrap();
    assert_eq!(paused, "upgrading");

    let (_instance, api) =
        start_disposable_instance(&redis, &["--postgres", &postgres.url()]).await;
    assert_responses_are_unchanged(&api).await;
}

#[tokio::test]
async fn an_instance_of_format_1_can_change_nothing_after_the_upgrade() {
    let (redis, _postgres, _data) = FIXTURE.start_stores().await;
    let _instance = start_disposable_instance(&redis, &[]).await;
    // Each of its scripts that writes starts with the first read, and an order's status needs the second.
    let status = redis
        .query::<()>(&["ZSCORE", "stocklock:shop:{1}:ended", "order"])
        .await;
    assert!(status.unwrap_err().to_string().contains("WRONGTYPE"));
    let read = redis
        .query::<()>(&["HMGET", "stocklock:shop:{1}:items", "kettle"])
        .await;
    assert!(read.unwrap_err().to_string().contains("WRONGTYPE"));
}

#[tokio::test]
async fn a_ledger_of_format_1_restores_an_empty_redis_and_says_what_it_never_had() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let () = redis.query(&["FLUSHALL"]).await.unwrap();
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    // The ledger names no writer, and the shop's own Redis may still be selling.
    let (succeeded, text) = run_subcommand("restore", &flags).await;
    assert!(!succeeded && text.contains("--take-over"), "{text}");
    assert_eq!(
        run_restore(&[&flags[..], &["--take-over"]].concat()).await["items_without_rules"],
        json!(["票", "kettle"])
    );
    let (_instance, api) = start_disposable_instance(&redis, &flags[2..]).await;
    assert_eq!(api.get_counts("kettle").await, [21, 18, 3, 0]);
    wait_for_rows(&postgres, 12).await;
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn nothing_is_upgraded_by_a_command_that_is_then_refused() {
    let (redis, postgres, _data) = FIXTURE.start_stores().await;
    let flags = ["--redis", &redis.url(), "--postgres", &postgres.url()];
    assert!(
        expect_startup_failure([&flags[..], &["--partitions=1"]].concat())
            .await
            .contains("16 partitions")
    );
    assert!(
        run_subcommand("configure", &flags)
            .await
            .1
            .contains("pass the --retention")
    );
    // Now it is the ledger of another shop, which has items of the same names.
    let other = "UPDATE stocklock_events SET entry_seq = entry_seq + 7 RETURNING entry_seq";
    query_rows(&postgres, other).await.unwrap();
    assert!(
        expect_startup_failure(flags)
            .await
            .contains("different shops")
    );
    let format: u32 = redis
        .query(&["HGET", "stocklock:shop:{1}:meta", "format"])
        .await
        .unwrap();
    assert_eq!(format, 1);
}

#[tokio::test]
async fn a_later_format_is_refused() {
    let redis = RedisServer::start().await.unwrap();
    let () = redis
        .query(&["HSET", "stocklock:shop:{42}:meta", "format", "4"])
        .await
        .unwrap();
    let message = expect_startup_failure(["--redis", &redis.url(), "--disposable"]).await;
    assert!(message.contains("has format 4"), "{message}");
}
