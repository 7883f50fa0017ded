//! The ledger has one writer. Any other Redis is a copy, which can neither sell nor stop the original.

use serde_json::json;
use stocklock::harness::servers::RedisServer;

use super::stores::{Stores, assert_stopped, load_backup, start_instance};
use super::{SKU, buy, create_item, retry_until_sold};
use crate::support::api::Api;
use crate::support::shop::{
    configure_durable_redis, expect_startup_failure, query_rows, run_audit, run_clean_audit,
    run_restore, run_subcommand, start_shop, wait_for_status,
};
use crate::support::wait_until;

async fn start_second_redis() -> (RedisServer, String) {
    let redis = configure_durable_redis("redis-server")
        .start()
        .await
        .unwrap();
    let url = redis.url();
    (redis, url)
}

async fn assert_is_copy(api: &Api) {
    for reply in [buy(api, "on the copy").await, api.get("/readyz").await] {
        reply.assert_problem(503, "unavailable");
        assert!(reply.text.contains("--take-over"), "{}", reply.text);
    }
}

#[tokio::test]
async fn a_restore_into_a_new_directory_gives_a_copy_that_can_only_be_read() {
    let stores = Stores::start().await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 9).await;
    let sale = retry_until_sold(&api, "first").await;
    stores.wait_until_exported().await;

    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("copy");
    let flags = [
        "--data-dir",
        directory.to_str().unwrap(),
        "--postgres",
        &stores.urls[1],
    ];
    assert!(!run_subcommand("configure", &flags).await.0);
    assert!(!directory.exists());
    assert_eq!(run_restore(&flags).await["is_copy"], true);
    retry_until_sold(&api, "second").await;
    stores.wait_until_exported().await;

    let (_copy, copy_api) = start_instance(&flags).await;
    assert_is_copy(&copy_api).await;
    assert_eq!(copy_api.get_counts(SKU).await, [9, 8, 1, 0]);
    copy_api
        .get(&format!("/orders/{}", sale["order_id"].as_str().unwrap()))
        .await
        .assert_ok();
    assert_eq!(copy_api.read_feed(SKU, 10).await.len(), 1);
    assert_eq!(run_clean_audit(&flags).await["is_copy"], true);
    let (succeeded, text) =
        run_subcommand("configure", &[&flags[..], &["--retention=1h"]].concat()).await;
    assert!(!succeeded && text.contains("is a copy"), "{text}");
    assert!(
        !run_subcommand("configure", &[&flags[..2], &["--detach-ledger"]].concat())
            .await
            .0
    );

    buy(&api, "third").await.assert_ok();
    run_clean_audit(&stores.get_flags()).await;
}

#[tokio::test]
async fn a_backup_that_has_every_sale_does_not_sell_on_a_second_redis() {
    let (stores, (second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    stores.wait_until_exported().await;
    load_backup(&second, &stores.create_backup().await).await;

    let flags = ["--redis", &second_url, "--postgres", &stores.urls[1]];
    let (_copy, copy_api) = start_instance(&flags).await;
    assert_is_copy(&copy_api).await;
    assert!(
        expect_startup_failure(&flags[..2])
            .await
            .contains("has a ledger")
    );
    assert_eq!(run_restore(&flags).await["is_copy"], true);
    buy(&api, "only").await.assert_ok();
    stores.wait_until_exported().await;
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn configure_does_not_create_the_shop_in_an_empty_redis() {
    let (stores, (second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let _shop = start_shop(&stores.get_flags()).await;
    let flags = [
        "--redis",
        &second_url,
        "--postgres",
        &stores.urls[1],
        "--retention=1h",
    ];
    let (succeeded, text) = run_subcommand("configure", &flags).await;
    assert!(
        !succeeded && text.contains("only the ledger has a shop"),
        "{text}"
    );
    assert_eq!(second.query::<u8>(&["DBSIZE"]).await.unwrap(), 0);
}

#[tokio::test]
async fn a_take_over_during_a_sale_keeps_every_confirmed_order() {
    let (stores, (_second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1_000_000).await;
    let flags = ["--redis", &second_url, "--postgres", &stores.urls[1]];
    let sell_until_stopped = async {
        let mut sales = Vec::new();
        loop {
            let reply = buy(&api, &sales.len().to_string()).await;
            if reply.status != 200 {
                return sales;
            }
            sales.push(reply.json);
        }
    };
    let take_over_flags = [&flags[..], &["--take-over"]].concat();
    let (sales, report) = tokio::join!(sell_until_stopped, run_restore(&take_over_flags));
    assert_eq!(report["is_old_writer_stopped"], true);
    assert_is_copy(&api).await;

    let (_new, new_api) = start_shop(&flags).await;
    assert_eq!(new_api.get_counts(SKU).await[2], sales.len() as u64);
    assert_eq!(
        Some(&retry_until_sold(&new_api, &(sales.len() - 1).to_string()).await),
        sales.last()
    );

    // The old writer stays stopped even if only Redis can say so.
    stores.postgres.process().kill();
    let (_restarted, restarted_api) = start_instance(&stores.get_flags()).await;
    assert_is_copy(&restarted_api).await;
}

#[tokio::test]
async fn a_replaced_writer_keeps_its_unexported_sales_until_it_takes_over_again() {
    let (stores, (_second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    stores.wait_until_exported().await;
    stores.postgres.process().kill();
    let unexported = retry_until_sold(&api, "unexported").await;
    drop(instance);
    stores.postgres.process().restart().await.unwrap();

    let flags = ["--redis", &second_url, "--postgres", &stores.urls[1]];
    let report = run_restore(&[&flags[..], &["--take-over"]].concat()).await;
    assert_eq!(report["is_old_writer_stopped"], false);
    let (_new, new_api) = start_shop(&flags).await;
    retry_until_sold(&new_api, "on the second").await;
    wait_until("the ledger", async || {
        run_clean_audit(&flags).await["awaiting_ledger"] == 0
    })
    .await;

    let (_old, api) = start_instance(&stores.get_flags()).await;
    assert_is_copy(&api).await;
    assert!(!run_subcommand("restore", &stores.get_flags()).await.0);
    run_restore(&[&stores.get_flags()[..], &["--take-over"]].concat()).await;
    assert_eq!(retry_until_sold(&api, "unexported").await, unexported);
    assert_eq!(api.get_counts(SKU).await, [5, 3, 2, 0]);

    // The second Redis has the ledger's last sale, and lacks the merged one before it.
    run_restore(&[&flags[..], &["--take-over"]].concat()).await;
    assert_eq!(retry_until_sold(&new_api, "unexported").await, unexported);
    assert_eq!(new_api.get_counts(SKU).await, [5, 3, 2, 0]);
    run_clean_audit(&flags).await;
}

#[tokio::test]
async fn the_built_in_redis_stays_the_writer_when_its_directory_is_renamed() {
    let stores = Stores::start().await;
    let parent = tempfile::tempdir().unwrap();
    let [old_path, new_path] = ["old", "new"].map(|name| parent.path().join(name));
    let (instance, api) = start_shop(&[
        "--data-dir",
        old_path.to_str().unwrap(),
        "--postgres",
        &stores.urls[1],
    ])
    .await;
    create_item(&api, 5).await;
    retry_until_sold(&api, "last").await;
    assert!(instance.process().terminate().await.unwrap().success());
    // An instance that stops gracefully leaves nothing to export.
    assert_eq!(
        query_rows(&stores.postgres, "SELECT FROM stocklock_events")
            .await
            .unwrap()
            .len(),
        2
    );

    std::fs::rename(&old_path, &new_path).unwrap();
    let (_instance, api) = start_shop(&[
        "--data-dir",
        new_path.to_str().unwrap(),
        "--postgres",
        &stores.urls[1],
    ])
    .await;
    buy(&api, "next").await.assert_ok();
    let flags = [
        "--data-dir",
        old_path.to_str().unwrap(),
        "--postgres",
        &stores.urls[1],
    ];
    assert_eq!(run_restore(&flags).await["is_copy"], true);
}

#[tokio::test]
async fn the_audit_reports_a_ledger_that_has_stopped_taking_events() {
    let stores = Stores::start().await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    stores.wait_until_exported().await;
    let constraint = "ALTER TABLE stocklock_events ADD CONSTRAINT no_sales CHECK (kind <> 'sold')";
    query_rows(&stores.postgres, constraint).await.unwrap();
    retry_until_sold(&api, "first").await;
    wait_until("the audit to fail", async || {
        let problems = run_audit(&stores.get_flags()).await["problems"].to_string();
        problems.contains("the ledger has stopped") && problems.contains("no_sales")
    })
    .await;

    query_rows(
        &stores.postgres,
        "ALTER TABLE stocklock_events DROP CONSTRAINT no_sales",
    )
    .await
    .unwrap();
    stores.wait_until_exported().await;
    run_clean_audit(&stores.get_flags()).await;
}

#[tokio::test]
async fn a_backup_does_not_bring_an_old_configuration_back() {
    let stores = Stores::start().await;
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 5).await;
    stores.wait_until_exported().await;
    drop(instance);
    let backup = stores.create_backup().await;
    let (succeeded, text) = run_subcommand(
        "configure",
        &[&stores.get_flags()[..2], &["--retention=3h"]].concat(),
    )
    .await;
    assert!(!succeeded && text.contains("--postgres"), "{text}");
    assert!(
        run_subcommand(
            "configure",
            &[&stores.get_flags()[..], &["--retention=3h"]].concat()
        )
        .await
        .0
    );
    let has_new_retention = async || {
        run_subcommand("configure", &stores.get_flags())
            .await
            .1
            .contains("Retention: 3h")
    };

    stores.load_backup(&backup).await;
    run_restore(&stores.get_flags()).await;
    assert!(has_new_retention().await);

    stores.load_backup(&backup).await;
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    assert!(has_new_retention().await);
    wait_for_status(400, || {
        api.buy(json!({"sku": SKU, "hold_seconds": 4 * 3600}))
    })
    .await;
}

#[tokio::test]
async fn a_take_over_stays_stopped_if_an_instance_knows_of_a_sale_that_the_ledger_lacks() {
    let (stores, (_second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    stores.wait_until_exported().await;
    stores.postgres.process().kill();
    retry_until_sold(&api, "unexported").await;
    stores.redis.process().kill();
    stores.postgres.process().restart().await.unwrap();

    let flags = [
        "--redis",
        &second_url,
        "--postgres",
        &stores.urls[1],
        "--take-over",
    ];
    let (succeeded, text) = run_subcommand("restore", &flags).await;
    assert!(
        !succeeded && text.contains("An instance confirmed one at"),
        "{text}"
    );
    let (new, new_api) = start_instance(&flags[..4]).await;
    assert_stopped(&new, &new_api).await;
    run_restore(&[&flags[..], &["--accept-loss"]].concat()).await;
    run_restore(&flags[..4]).await;
    retry_until_sold(&new_api, "accepted").await;
}

#[tokio::test]
async fn an_older_ledger_undoes_neither_a_take_over_nor_a_configuration() {
    let (stores, (_second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    stores.wait_until_exported().await;
    drop(instance);
    let tables = ["stocklock_cursors", "stocklock_shops", "stocklock_events"];
    for table in tables {
        let sql = format!("CREATE TABLE old_{table} AS TABLE {table}");
        query_rows(&stores.postgres, &sql).await.unwrap();
    }
    let flags = ["--redis", &second_url, "--postgres", &stores.urls[1]];
    run_restore(&[&flags[..], &["--take-over"]].concat()).await;
    assert!(
        run_subcommand("configure", &[&flags[..], &["--retention=48h"]].concat())
            .await
            .0
    );
    for table in tables {
        for sql in [
            format!("DELETE FROM {table}"),
            format!("INSERT INTO {table} TABLE old_{table}"),
        ] {
            query_rows(&stores.postgres, &sql).await.unwrap();
        }
    }

    let (_new, new_api) = start_shop(&flags).await;
    retry_until_sold(&new_api, "only").await;
    let (_old, api) = start_instance(&stores.get_flags()).await;
    assert_is_copy(&api).await;
    let text = run_subcommand("configure", &flags).await.1;
    assert!(text.contains("Retention: 2d"), "{text}");

    // As an older version appends.
    let sql = "UPDATE stocklock_cursors SET entry_ms = entry_ms + 3600000";
    assert!(query_rows(&stores.postgres, sql).await.is_none());
}

#[tokio::test]
async fn a_take_over_that_must_fail_does_not_stop_the_writer() {
    let (stores, (_second, second_url)) = tokio::join!(Stores::start(), start_second_redis());
    let (_instance, api) = start_shop(&stores.get_flags()).await;
    create_item(&api, 1).await;
    stores.wait_until_exported().await;
    query_rows(
        &stores.postgres,
        "UPDATE stocklock_shops SET gap_until_ms = 1",
    )
    .await
    .unwrap();
    let flags = [
        "--redis",
        &second_url,
        "--postgres",
        &stores.urls[1],
        "--take-over",
    ];
    let (succeeded, text) = run_subcommand("restore", &flags).await;
    assert!(!succeeded && text.contains("cannot be rebuilt"), "{text}");
    buy(&api, "only").await.assert_ok();
}
