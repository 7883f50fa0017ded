//! A Redis that has lost confirmed sales sells nothing until it is restored, or the loss is accepted.

use serde_json::json;
use stocklock::harness::port::Port;
use stocklock::harness::servers::Instance;

use super::stores::{Backup, Stores, assert_stopped, start_instance};
use super::{SKU, buy, create_item, retry_until_sold};
use crate::support::api::Api;
use crate::support::shop::{
    expect_startup_failure, query_rows, run_audit, run_clean_audit, run_restore, run_subcommand,
    start_shop, wait_for_status,
};
use crate::support::wait_until;

/// The one way to sell from a backup that the ledger is ahead of.
async fn start_detached_shop(stores: &Stores, backup: &Backup) -> (Instance, Api) {
    stores.load_backup(backup).await;
    let flags = &stores.get_flags()[..2];
    let detach_flags = [flags, &["--detach-ledger", "--accept-loss"]].concat();
    assert!(run_subcommand("configure", &detach_flags).await.0);
    start_shop(flags).await
}

#[tokio::test]
async fn an_instance_detects_the_loss_of_its_confirmed_sales_and_stops_the_others() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (instance, api) = start_shop(flags).await;
    wait_until("the new shop to be announced", async || {
        instance
            .process()
            .read_log()
            .contains("created a new, empty shop")
    })
    .await;
    create_item(&api, 5).await;
    let backup = stores.create_backup().await;
    for stale_backup in [&backup, &Backup::default()] {
        retry_until_sold(&api, "lost").await;
        stores.load_backup(stale_backup).await;
        assert_stopped(&instance, &api).await;
        let (new_instance, new_api) = start_instance(flags).await;
        assert_stopped(&new_instance, &new_api).await;

        assert!(!run_subcommand("restore", flags).await.0);
        let report = run_restore(&[flags, &["--accept-loss"]].concat()).await;
        assert!(report["gaps"][0]["confirmed_until"].is_string(), "{report}");
        create_item(&api, 5).await;
        assert_eq!(api.get_counts(SKU).await, [5, 5, 0, 0]);
    }
}

#[tokio::test]
async fn the_ledger_stops_a_new_instance_and_restores_everything() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    let backup = stores.create_backup().await;
    let sale = retry_until_sold(&api, "first").await;
    api.send_json(
        reqwest::Method::PATCH,
        "/stock/kettle",
        json!({"per_buyer_limit": 2}),
    )
    .await
    .assert_ok();
    let hold = api
        .place_order(json!({"sku": SKU, "buyer": "x", "quantity": 2, "hold_seconds": 600}))
        .await;
    let paths = ["/stock", "/orders", &hold];
    let read = async |api: &Api| {
        futures_util::future::join_all(paths.map(async |path| api.get(path).await.assert_ok()))
            .await
    };
    let before = read(&api).await;
    stores.wait_until_exported().await;
    drop(instance);

    for stale_backup in [backup, Backup::default()] {
        stores.load_backup(&stale_backup).await;
        let (instance, api) = start_instance(&stores.get_flags()).await;
        assert_stopped(&instance, &api).await;
        assert_eq!(run_restore(&stores.get_flags()).await["open_holds"], 1);
        assert_eq!(
            run_restore(&stores.get_flags()).await["rebuilt_partitions"],
            0
        );
        assert_eq!(
            (retry_until_sold(&api, "first").await, read(&api).await),
            (sale.clone(), before.clone())
        );
        api.buy(json!({"sku": SKU, "buyer": "x"}))
            .await
            .assert_problem(403, "limit_reached");
        run_clean_audit(&stores.get_flags()).await;
    }
}

#[tokio::test]
async fn a_sale_that_the_ledger_never_received_keeps_the_shop_stopped_after_a_restore() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    retry_until_sold(&api, "copied").await;
    stores.wait_until_exported().await;
    stores.postgres.process().kill();
    retry_until_sold(&api, "lost").await;
    stores.load_backup(&Backup::default()).await;
    assert_stopped(&instance, &api).await;
    stores.postgres.process().restart().await.unwrap();

    let (succeeded, text) = run_subcommand("restore", &stores.get_flags()).await;
    assert!(
        !succeeded
            && text.contains("An instance confirmed one at")
            && text.contains("--accept-loss"),
        "{text}"
    );
    assert_stopped(&instance, &api).await;
    run_restore(&[&stores.get_flags()[..], &["--accept-loss"]].concat()).await;
    retry_until_sold(&api, "next").await;
    assert_eq!(api.get_counts(SKU).await, [5, 3, 2, 0]);
    run_clean_audit(&stores.get_flags()).await;
}

#[tokio::test]
async fn sales_made_after_an_unnoticed_rollback_are_kept_as_a_shortfall() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    let backup = stores.create_backup().await;
    let first = retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;
    drop(instance);
    let (instance, api) = start_detached_shop(&stores, &backup).await;
    let second = retry_until_sold(&api, "second").await;
    drop(instance);

    let (instance, api) = start_instance(&stores.get_flags()).await;
    assert_stopped(&instance, &api).await;
    assert_eq!(
        run_restore(&stores.get_flags()).await["oversold"],
        json!({SKU: 1})
    );
    assert_eq!(
        (
            retry_until_sold(&api, "first").await,
            retry_until_sold(&api, "second").await
        ),
        (first.clone(), second.clone())
    );
    assert_eq!(api.get_counts(SKU).await, [1, 0, 2, 0]);
    for (sale, shortfall) in [(first, json!(1)), (second, json!(null))] {
        buy(&api, "third").await.assert_problem(409, "sold_out");
        assert_eq!(
            api.get("/stock/kettle").await.assert_ok()["shortfall"],
            shortfall
        );
        api.post(&format!(
            "/orders/{}/cancel",
            sale["order_id"].as_str().unwrap()
        ))
        .await
        .assert_ok();
    }
    assert_eq!(api.get_counts(SKU).await, [1, 1, 0, 0]);
    assert!(
        run_audit(&stores.get_flags()).await["problems"][0]
            .as_str()
            .unwrap()
            .contains("was oversold")
    );
}

#[tokio::test]
async fn changes_that_contradict_the_ledger_are_reported() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    let hold = api
        .place_order(json!({"sku": SKU, "hold_seconds": 600}))
        .await;
    let backup = stores.create_backup().await;
    api.post(&format!("{hold}/release")).await.assert_ok();
    retry_until_sold(&api, "twice").await;
    stores.wait_until_exported().await;
    drop(instance);
    let (instance, api) = start_detached_shop(&stores, &backup).await;
    api.post(&format!("{hold}/confirm")).await.assert_ok();
    retry_until_sold(&api, "twice").await;

    let (succeeded, text) = run_subcommand("restore", &stores.get_flags()).await;
    assert!(
        !succeeded
            && text.contains("was confirmed when it was Cancelled")
            && text.contains("under one key"),
        "{text}"
    );
    // The unit of the dropped confirmation must not go on sale unasked.
    assert_stopped(&instance, &api).await;
    assert!(!run_subcommand("restore", &stores.get_flags()).await.0);
    run_restore(&[&stores.get_flags()[..], &["--accept-loss"]].concat()).await;
    retry_until_sold(&api, "next").await;
}

#[tokio::test]
async fn an_order_whose_changes_the_ledger_may_have_lost_cannot_return_its_units() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(
        &[
            &stores.get_flags()[..],
            &["--retention=1s", "--refund-window=1h"],
        ]
        .concat(),
    )
    .await;
    create_item(&api, 2).await;
    let order = api.place_order(json!({"sku": SKU})).await;
    api.post(&format!("{order}/cancel")).await.assert_ok();
    retry_until_sold(&api, "other").await;
    wait_until("Redis to delete the order", async || {
        api.post("/stock/kettle/adjustments?delta=0")
            .await
            .assert_ok();
        stores
            .redis
            .query::<Vec<String>>(&["KEYS", "*:orders*"])
            .await
            .unwrap()
            .is_empty()
    })
    .await;
    drop(instance);
    // Rolls the ledger back to just after the order was placed.
    let rollback_sql = "WITH lost AS (DELETE FROM stocklock_events WHERE kind IN ('refunded', 'adjusted') OR idempotency_key = 'other') \
                   UPDATE stocklock_cursors SET (entry_ms, entry_seq) = (SELECT entry_ms, entry_seq \
                   FROM stocklock_events WHERE kind = 'sold' AND idempotency_key IS NULL)";
    query_rows(&stores.postgres, rollback_sql).await.unwrap();
    assert!(
        expect_startup_failure(stores.get_flags())
            .await
            .contains("lacks events that Redis has already trimmed")
    );

    run_restore(&[&stores.get_flags()[..], &["--accept-loss"]].concat()).await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    api.post(&format!("{order}/cancel"))
        .await
        .assert_problem(404, "unknown_order");
    // A consumer that stopped at this order must learn that it has missed events.
    let reply = api
        .get(&format!(
            "/orders?after={}",
            order.trim_start_matches("/orders/")
        ))
        .await;
    reply.assert_problem(409, "conflict");
    assert!(reply.text.contains("are lost"), "{}", reply.text);
    let first_page = api.get("/orders?limit=1").await.assert_ok();
    api.get(&format!(
        "/orders?after={}",
        first_page["next"].as_str().unwrap()
    ))
    .await
    .assert_ok();
    assert_eq!(api.get_counts(SKU).await, [2, 1, 1, 0]);
}

#[tokio::test]
async fn an_interrupted_restore_sells_nothing_and_can_be_repeated() {
    let stores = Stores::start().await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    let first = retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;
    // The state that a restore leaves if it is killed after its first steps.
    let () = stores
        .redis
        .query(&["HSET", "stocklock:shop:{10}:meta", "paused", "restoring"])
        .await
        .unwrap();
    let () = stores
        .redis
        .query(&["DEL", "stocklock:shop:{10}:answers"])
        .await
        .unwrap();
    buy(&api, "first").await.assert_problem(503, "unavailable");
    assert!(
        !run_subcommand(
            "restore",
            &[&stores.get_flags()[..2], &["--accept-loss"]].concat()
        )
        .await
        .0
    );
    run_restore(&stores.get_flags()).await;
    assert_eq!(retry_until_sold(&api, "first").await, first);
}

#[tokio::test]
async fn another_ledger_is_refused_until_it_is_deliberately_adopted() {
    let (stores, other) = tokio::join!(Stores::start(), Stores::start());
    let (instance, api) =
        start_shop(&[&stores.get_flags()[..], &["--retention", "1s"]].concat()).await;
    create_item(&api, 100).await;
    wait_until("the stream to be trimmed", async || {
        api.buy(json!({"sku": SKU})).await.assert_ok();
        api.post("/stock/kettle/adjustments?delta=1")
            .await
            .assert_ok();
        let trimmed = "return struct.unpack('<d', redis.call('HGET', KEYS[1], 'state'), 33) > 0";
        stores
            .redis
            .query(&["EVAL", trimmed, "1", "stocklock:shop:{10}:meta"])
            .await
            .unwrap()
    })
    .await;
    drop(instance);

    let flags = ["--redis", &stores.urls[0], "--postgres", &other.urls[1]];
    let message = expect_startup_failure(flags).await;
    assert!(
        message.contains("not the ledger that the shop has been using"),
        "{message}"
    );
    assert!(!run_subcommand("restore", &flags).await.0);
    assert_eq!(
        run_restore(&[&flags[..], &["--accept-loss"]].concat()).await["adopted_ledger"],
        true
    );
    let (_instance, api) = start_shop(&flags).await;
    retry_until_sold(&api, "next").await;

    // An incomplete history would put sold units on sale again.
    stores.load_backup(&Backup::default()).await;
    wait_for_status(503, || api.get("/readyz")).await;
    let (succeeded, text) = run_subcommand("restore", &flags).await;
    assert!(!succeeded && text.contains("cannot be rebuilt"), "{text}");
}

#[tokio::test]
async fn a_new_shop_that_replaces_the_ledgers_shop_is_stopped() {
    let stores = Stores::start().await;
    let (old, old_api) = start_shop(&stores.get_flags()).await;
    create_item(&old_api, 5).await;
    stores.wait_until_exported().await;
    old.process().pause();
    stores.load_backup(&Backup::default()).await;
    drop(start_shop(&stores.get_flags()[..2]).await);
    old.process().resume();

    assert_stopped(&old, &old_api).await;
    let (new, new_api) = start_instance(&stores.get_flags()).await;
    assert_stopped(&new, &new_api).await;
    let (succeeded, text) = run_subcommand(
        "restore",
        &[&stores.get_flags()[..], &["--accept-loss"]].concat(),
    )
    .await;
    assert!(!succeeded && text.contains("different shops"), "{text}");
}

#[tokio::test]
async fn a_shop_runs_without_its_ledger_only_after_it_is_detached() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    stores.wait_until_exported().await;
    drop(instance);

    let flags = &stores.get_flags()[..2];
    let message = expect_startup_failure(flags).await;
    assert!(message.contains("--detach-ledger"), "{message}");
    let (succeeded, text) = run_subcommand("restore", &[flags, &["--accept-loss"]].concat()).await;
    assert!(!succeeded && text.contains("--detach-ledger"), "{text}");

    let (succeeded, text) =
        run_subcommand("configure", &[flags, &["--detach-ledger"]].concat()).await;
    assert!(succeeded, "{text}");
    let (_instance, api) = start_shop(flags).await;
    buy(&api, "key").await.assert_ok();
}

#[tokio::test]
async fn a_new_instance_on_a_backup_or_an_empty_redis_sells_nothing_until_the_ledger_responds() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    let backup = stores.create_backup().await;
    let first = retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;
    drop(instance);

    for (stale_backup, restarts_redis) in [
        (&backup, true),
        (&backup, false),
        (&Backup::default(), true),
    ] {
        stores.postgres.process().kill();
        stores.load_backup(stale_backup).await;
        if restarts_redis {
            stores.redis.process().restart().await.unwrap();
        }
        let (instance, api) = start_instance(&stores.get_flags()).await;
        for reply in [buy(&api, "second").await, api.get("/readyz").await] {
            reply.assert_problem(503, "unavailable");
            assert!(
                reply.text.contains("once Postgres can be reached"),
                "{}",
                reply.text
            );
        }

        stores.postgres.process().restart().await.unwrap();
        wait_until("the instance to read the ledger", async || {
            api.get("/readyz").await.text.contains("stocklock restore")
        })
        .await;
        assert_stopped(&instance, &api).await;
        assert_eq!(
            run_restore(&stores.get_flags()).await["oversold"],
            json!({})
        );
        assert_eq!(retry_until_sold(&api, "first").await, first);
        buy(&api, "second").await.assert_problem(409, "sold_out");
    }
}

#[tokio::test]
async fn a_ledger_that_is_down_does_not_stop_a_shop_that_has_other_evidence() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    stores.postgres.process().kill();

    // The instance remembers its sales, and then marks the new Redis process as verified.
    let read_process_id = async || {
        let command = ["HGET", "stocklock:shop:{10}:meta", "verified_process"];
        stores.redis.query::<String>(&command).await.unwrap()
    };
    let old_process_id = read_process_id().await;
    stores.redis.process().restart().await.unwrap();
    retry_until_sold(&api, "first").await;
    wait_until("the new process id", async || {
        read_process_id().await != old_process_id
    })
    .await;
    drop(instance);

    let (_instance, api) = start_instance(&stores.get_flags()).await;
    buy(&api, "second").await.assert_ok();
}

#[tokio::test]
async fn a_ledger_is_not_detached_from_a_backup_unless_the_loss_is_accepted() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    let backup = stores.create_backup().await;
    retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;
    drop(instance);
    stores.load_backup(&backup).await;
    // As after a sync from a server that holds the backup: the same process, with another history.
    let unused_port = Port::reserve().unwrap();
    let port = unused_port.address().port().to_string();
    let () = stores
        .redis
        .query(&["REPLICAOF", "127.0.0.1", &port])
        .await
        .unwrap();
    stores.redis.promote().await.unwrap();

    let with_ledger = stores.get_flags();
    let without_ledger = &with_ledger[..2];
    for flags in [&with_ledger[..], without_ledger] {
        let (succeeded, text) =
            run_subcommand("configure", &[flags, &["--detach-ledger"]].concat()).await;
        assert!(!succeeded && text.contains("--accept-loss"), "{text}");
    }
    let flags = [without_ledger, &["--detach-ledger", "--accept-loss"]].concat();
    assert!(run_subcommand("configure", &flags).await.0);

    // A restore binds the ledger again, also on an empty Redis.
    stores.load_backup(&Backup::default()).await;
    run_restore(&with_ledger).await;
    let message = expect_startup_failure(without_ledger).await;
    assert!(message.contains("--detach-ledger"), "{message}");
}

#[tokio::test]
async fn an_instance_that_was_frozen_before_the_lost_sales_does_not_sell_them_again() {
    let stores = Stores::start().await;
    let (frozen, frozen_api) = start_shop(&stores.get_flags()).await;
    create_item(&frozen_api, 1).await;
    let backup = stores.create_backup().await;
    frozen.process().pause();
    let (instance, api) = start_shop(&stores.get_flags()).await;
    retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;
    drop(instance);
    stores.load_backup(&backup).await;
    stores.redis.process().restart().await.unwrap();

    // The request is waiting when the instance resumes.
    let resume = async { frozen.process().resume() };
    let (reply, ()) = tokio::join!(biased; buy(&frozen_api, "second"), resume);
    assert!(matches!(reply.status, 503 | 504), "{}", reply.text);
    wait_until("the instance to read the ledger", async || {
        frozen_api
            .get("/readyz")
            .await
            .text
            .contains("stocklock restore")
    })
    .await;
    assert_eq!(
        run_restore(&stores.get_flags()).await["oversold"],
        json!({})
    );
}

#[tokio::test]
async fn an_accepted_loss_without_a_ledger_names_the_time_of_the_backup() {
    let stores = Stores::start().await;
    let flags = &stores.get_flags()[..2];
    let (instance, api) = start_shop(flags).await;
    create_item(&api, 5).await;
    drop(instance);
    let (succeeded, text) = run_subcommand("restore", &[flags, &["--accept-loss"]].concat()).await;
    assert!(
        succeeded && text.contains("are lost, if there were any"),
        "{text}"
    );
}
