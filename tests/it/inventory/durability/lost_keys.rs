//! A Redis that has lost a single key stops, and `restore` rebuilds it.

use serde_json::{Value, json};

use super::stores::{Stores, assert_stopped, start_instance};
use super::{SKU, buy, create_item, retry_until_sold};
use crate::support::api::Api;
use crate::support::shop::{
    query_rows, run_audit, run_clean_audit, run_restore, run_subcommand, start_shop,
    wait_for_status,
};
use crate::support::wait_until;

const PREFIX: &str = "stocklock:shop:{10}:";
const DERIVED_KEYS: [&str; 6] = ["answers", "orders", "buyers", "holds", "stock", "skus"];

/// A shop that has a record in every key, and what it responded.
struct History {
    sale: Value,
    cancelled_order: String,
    hold: String,
}

impl History {
    async fn create(api: &Api) -> Self {
        create_item(api, 10).await;
        api.create_item("limited", json!({"stock": 5, "per_buyer_limit": 1}))
            .await;
        let sale = retry_until_sold(api, "first").await;
        let cancelled_order = api.place_order(json!({"sku": SKU})).await;
        api.post(&format!("{cancelled_order}/cancel"))
            .await
            .assert_ok();
        let hold = api
            .place_order(json!({"sku": "limited", "buyer": "x", "hold_seconds": 600}))
            .await;
        Self {
            sale,
            cancelled_order,
            hold,
        }
    }

    async fn assert_intact(&self, api: &Api) {
        assert_eq!(retry_until_sold(api, "first").await, self.sale);
        api.post(&format!("{}/cancel", self.cancelled_order))
            .await
            .assert_ok();
        api.buy(json!({"sku": "limited", "buyer": "x"}))
            .await
            .assert_problem(403, "limit_reached");
        assert_eq!(api.get(&self.hold).await.assert_ok()["status"], "held");
        assert_eq!(api.get_counts(SKU).await, [10, 9, 1, 0]);
    }
}

async fn delete_key(stores: &Stores, name: &str) {
    let deleted_count: u8 = stores
        .redis
        .query(&["DEL", &format!("{PREFIX}{name}")])
        .await
        .unwrap();
    assert_eq!(deleted_count, 1, "{name}");
}

async fn assert_each_key_is_rebuilt(stores: &Stores, flags: &[&str], names: &[&str]) {
    let (instance, api) = start_shop(flags).await;
    let history = History::create(&api).await;
    for name in names {
        wait_until("the ledger", async || {
            run_clean_audit(flags).await["awaiting_ledger"]
                .as_u64()
                .unwrap_or(0)
                == 0
        })
        .await;
        delete_key(stores, name).await;
        assert_stopped(&instance, &api).await;
        assert_eq!(run_audit(flags).await["ok"], false, "{name}");
        assert_eq!(run_restore(flags).await["rebuilt_partitions"], 1, "{name}");
        history.assert_intact(&api).await;
    }
    run_clean_audit(flags).await;
}

#[tokio::test]
async fn every_key_is_rebuilt_from_the_ledger() {
    let stores = Stores::start().await;
    let names = [&DERIVED_KEYS[..], &["events", "meta"]].concat();
    assert_each_key_is_rebuilt(&stores, &stores.get_flags(), &names).await;
}

#[tokio::test]
async fn without_a_ledger_the_derived_keys_are_rebuilt_from_the_stream() {
    let stores = Stores::start().await;
    assert_each_key_is_rebuilt(&stores, &stores.get_flags()[..2], &DERIVED_KEYS).await;
}

#[tokio::test]
async fn a_new_instance_does_not_take_the_keys_of_a_lost_meta_for_a_new_shop() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (instance, api) = start_shop(flags).await;
    let history = History::create(&api).await;
    drop(instance);
    delete_key(&stores, "meta").await;
    let (instance, api) = start_instance(flags).await;
    assert_stopped(&instance, &api).await;
    run_restore(flags).await;
    history.assert_intact(&api).await;
}

#[tokio::test]
async fn lost_events_that_no_ledger_has_need_an_accepted_loss_and_free_no_unit() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (instance, api) = start_shop(flags).await;
    create_item(&api, 10).await;
    let sale = retry_until_sold(&api, "first").await;
    delete_key(&stores, "events").await;
    assert_stopped(&instance, &api).await;
    let (succeeded, text) = run_subcommand("restore", flags).await;
    assert!(!succeeded && text.contains("--accept-loss"), "{text}");
    run_restore(&[flags, &["--accept-loss"]].concat()).await;
    assert_eq!(retry_until_sold(&api, "first").await, sale);
    assert_eq!(retry_until_sold(&api, "second").await["remaining"], 8);

    // The new stream is guarded as the old one was.
    delete_key(&stores, "events").await;
    assert_stopped(&instance, &api).await;
}

#[tokio::test]
async fn a_lost_stream_is_not_rebuilt_from_a_ledger_that_lacks_its_last_sale() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 10).await;
    stores.wait_until_exported().await;
    stores.postgres.process().kill();
    retry_until_sold(&api, "unexported").await;
    drop(instance);
    delete_key(&stores, "events").await;
    stores.postgres.process().restart().await.unwrap();

    let (succeeded, text) = run_subcommand("restore", &stores.get_flags()).await;
    assert!(
        !succeeded && text.contains("An instance confirmed one at"),
        "{text}"
    );
    let (instance, api) = start_instance(&stores.get_flags()).await;
    assert_stopped(&instance, &api).await;
}

#[tokio::test]
async fn an_eviction_stops_the_shop_after_the_policy_is_safe_again() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    let history = History::create(&api).await;
    stores.wait_until_exported().await;
    let configure = async |policy, limit| {
        let command = [
            "CONFIG",
            "SET",
            "maxmemory-policy",
            policy,
            "maxmemory",
            limit,
        ];
        stores.redis.query::<()>(&command).await.unwrap();
    };
    instance.process().pause();
    configure("allkeys-lru", "1").await;
    wait_until("an eviction", async || {
        stores.redis.get_info_field("evicted_keys").await > Some(0)
    })
    .await;
    configure("noeviction", "0").await;
    instance.process().resume();

    buy(&api, "first").await.assert_problem(503, "unavailable");
    run_restore(&stores.get_flags()).await;
    history.assert_intact(&api).await;
}

#[tokio::test]
async fn the_audit_finds_a_single_damaged_record_and_restore_repairs_it() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (_instance, api) = start_shop(flags).await;
    let history = History::create(&api).await;
    let delete_fields = "for _, field in ipairs(redis.call('HKEYS', KEYS[1])) do \
                         if field ~= '' then redis.call('HDEL', KEYS[1], field) end end";
    let move_expiry =
        "redis.call('ZINCRBY', KEYS[1], 1000, redis.call('ZRANGE', KEYS[1], 0, 0)[1])";
    for (name, script, finding) in [
        ("answers", delete_fields, "a retry would repeat it"),
        ("orders", delete_fields, "another state"),
        ("buyers", delete_fields, "another count"),
        ("holds", move_expiry, "not set to expire"),
    ] {
        let key = format!("{PREFIX}{name}");
        stores
            .redis
            .query::<()>(&["EVAL", script, "1", &key])
            .await
            .unwrap();
        let report = run_audit(flags).await;
        assert!(report["problems"].to_string().contains(finding), "{report}");
        run_restore(flags).await;
        history.assert_intact(&api).await;
    }
}

#[tokio::test]
async fn restore_does_not_free_a_unit_whose_sale_is_missing_from_the_events() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (_instance, api) = start_shop(flags).await;
    History::create(&api).await;
    let delete_sale = "redis.call('XDEL', KEYS[1], redis.call('XRANGE', KEYS[1], '-', '+')[3][1])";
    let key = format!("{PREFIX}events");
    stores
        .redis
        .query::<()>(&["EVAL", delete_sale, "1", &key])
        .await
        .unwrap();

    let (succeeded, text) = run_subcommand("restore", flags).await;
    assert!(
        !succeeded && text.contains("could put sold units on sale"),
        "{text}"
    );
    assert_eq!(
        wait_for_status(200, || api.get("/stock/kettle")).await.json["remaining"],
        9
    );
}

#[tokio::test]
async fn a_lost_index_of_segments_loses_no_unexported_sale() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    let command = ["HSET", &format!("{PREFIX}meta"), "key_capacity", "2"];
    stores.redis.query::<()>(&command).await.unwrap();
    let history = History::create(&api).await;
    stores.wait_until_exported().await;
    stores.postgres.process().kill();
    api.create_item("unexported", json!({"stock": 1})).await;
    drop(instance);
    delete_key(&stores, "segments").await;
    stores.postgres.process().restart().await.unwrap();

    assert_eq!(
        run_restore(&stores.get_flags()).await["has_rebuilt_index"],
        true
    );
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    history.assert_intact(&api).await;
    assert_eq!(api.get_counts("unexported").await, [1, 1, 0, 0]);
    run_clean_audit(&stores.get_flags()).await;
}

#[tokio::test]
async fn a_ledger_that_lacks_an_event_is_repaired_only_on_request() {
    let stores = Stores::start().await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    let history = History::create(&api).await;
    stores.wait_until_exported().await;
    let sql = "DELETE FROM stocklock_events WHERE kind = 'refunded'";
    query_rows(&stores.postgres, sql).await.unwrap();
    assert!(!run_subcommand("restore", &stores.get_flags()).await.0);
    run_restore(&[&stores.get_flags()[..], &["--accept-loss"]].concat()).await;
    history.assert_intact(&api).await;
    run_clean_audit(&stores.get_flags()).await;
}

#[tokio::test]
async fn a_hold_whose_events_are_lost_does_not_keep_refusals_retryable() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (instance, api) = start_shop(flags).await;
    create_item(&api, 1).await;
    api.place_order(json!({"sku": SKU, "hold_seconds": 2}))
        .await;
    drop(instance);
    delete_key(&stores, "events").await;
    run_restore(&[flags, &["--accept-loss"]].concat()).await;
    let (instance, api) = start_shop(flags).await;
    wait_until("the hold to expire", async || {
        instance.process().read_log().contains("hold")
    })
    .await;
    wait_for_status(409, || buy(&api, "late")).await;
}
