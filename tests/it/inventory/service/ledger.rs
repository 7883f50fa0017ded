//! Exporting events to Postgres, and trimming the stream behind it.

use futures_util::future::join_all;
use serde_json::json;
use stocklock::harness::servers::PostgresServer;
use stocklock::store::Postgres;

use super::TestShop;
use crate::support::shop::{
    count_calls, run_subcommand, start_disposable_instance, wait_for_status,
};
use crate::support::wait_until;

/// The number that `sql` selects, or `None` if the query fails.
pub(super) async fn select_integer(postgres: &PostgresServer, sql: &str) -> Option<i64> {
    let client = Postgres::open(&postgres.url(), 1)
        .unwrap()
        .get_connection()
        .await
        .ok()?;
    Some(client.query_one(sql, &[]).await.ok()?.get(0))
}

pub async fn wait_for_rows(postgres: &PostgresServer, count: i64) {
    wait_until("the ledger to catch up", async || {
        select_integer(postgres, "SELECT count(*) FROM stocklock_events").await == Some(count)
    })
    .await;
}

#[tokio::test]
async fn instances_that_start_together_export_each_event_once() {
    let postgres = PostgresServer::start().await.unwrap();
    let flags = ["--postgres", &postgres.url()];
    let shop = TestShop::start(&[]).await;
    shop.api.create_item("票 'a'", json!({"stock": 1000})).await;
    let exporters = join_all((0..3).map(|_| start_disposable_instance(&shop.redis, &flags))).await;

    for round in 0..5 {
        let sales = (0..60).map(async |n| {
            exporters[n % 3]
                .1
                .buy_with_key(&format!("{round}-{n}"), json!({"sku": "票 'a'"}))
                .await
                .assert_ok()
        });
        let (_, ()) = tokio::join!(join_all(sales), shop.assert_audit_is_clean(&flags));
    }
    wait_for_rows(&postgres, 301).await;
    let distinct = "SELECT count(DISTINCT idempotency_key) FROM stocklock_events WHERE sku = '票 ''a''' AND kind = 'sold'";
    assert_eq!(select_integer(&postgres, distinct).await, Some(300));
    let report = shop.run_audit(&flags).await;
    assert_eq!(
        (&report["ok"], &report["orders"], &report["awaiting_ledger"]),
        (&json!(true), &json!(300), &json!(0))
    );
}

#[tokio::test]
async fn the_stream_is_trimmed_only_behind_the_ledger_and_orders_stay_readable() {
    let postgres = PostgresServer::start().await.unwrap();
    let flags = ["--postgres", &postgres.url(), "--retention", "3s"];
    let shop = TestShop::start(&flags).await;
    let api = &shop.api;
    wait_for_status(200, || api.get("/readyz")).await;
    postgres.process().kill();
    api.create_item("a", json!({"stock": 100})).await;
    let events = shop.find_key("events").await;

    let cancelled = api.place_order(json!({"sku": "a"})).await;
    api.post(&format!("{cancelled}/cancel")).await.assert_ok();
    let sold = api.place_order(json!({"sku": "a", "buyer": "x"})).await;
    let expired = api
        .place_order(json!({"sku": "a", "hold_seconds": 3}))
        .await;
    wait_until("the retention to pass", async || {
        api.get_counts("a").await[3] == 0
    })
    .await;
    let last = api.place_order(json!({"sku": "a"})).await;
    assert_eq!(shop.query_redis::<u32>(&["XLEN", &events]).await, 7);
    let feed = api.read_feed("a", 100).await;

    let get_lag_seconds = async || {
        let metrics = api.get("/metrics").await.text;
        let mut lines = metrics.lines();
        let lag = lines.find_map(|line| line.strip_prefix("stocklock_ledger_lag_seconds "));
        lag.unwrap().parse::<f64>().unwrap()
    };
    wait_until("the lag to show", async || get_lag_seconds().await >= 3.0).await;
    let lag = get_lag_seconds().await;
    wait_until("it to grow without sales", async || {
        get_lag_seconds().await > lag + 1.0
    })
    .await;
    assert!(get_lag_seconds().await < 3600.0);

    postgres.process().restart().await.unwrap();
    wait_until("the stream to be trimmed", async || {
        shop.query_redis::<u32>(&["XLEN", &events]).await <= 2
    })
    .await;
    for (order, status) in [
        (&cancelled, "cancelled"),
        (&sold, "sold"),
        (&expired, "expired"),
        (&last, "sold"),
    ] {
        assert_eq!(api.get(order).await.assert_ok()["status"], status);
    }
    assert_eq!(api.read_feed("a", 2).await, feed);

    wait_for_rows(&postgres, 7).await;
    let stream_reads = count_calls(&shop.redis, "xrange").await;
    api.get("/orders?sku=a&limit=1").await.assert_ok();
    assert_eq!(
        count_calls(&shop.redis, "xrange").await,
        stream_reads,
        "the ledger has this page"
    );

    // Another instance must not mistake an order that was trimmed from Redis for an unchanged sale.
    let (other, other_api) = start_disposable_instance(&shop.redis, &flags[..2]).await;
    assert_eq!(
        other_api
            .post(&format!("{cancelled}/cancel"))
            .await
            .assert_ok()["status"],
        "cancelled"
    );
    other_api
        .post(&format!("{sold}/cancel"))
        .await
        .assert_problem(409, "conflict");
    assert_eq!(api.get_counts("a").await, [100, 98, 2, 0]);
    shop.assert_audit_is_clean(&flags[..2]).await;

    other.process().kill();
    shop.instance.process().kill();
    let detach = [
        "--redis",
        &shop.redis.url(),
        "--disposable",
        "--detach-ledger",
    ];
    let (succeeded, text) = run_subcommand("configure", &[&detach[..], &flags[..2]].concat()).await;
    assert!(succeeded, "{text}");
    let (_without_ledger, without_ledger) = start_disposable_instance(&shop.redis, &[]).await;
    without_ledger
        .get(&sold)
        .await
        .assert_problem(404, "unknown_order");
    without_ledger.get("/orders").await.assert_ok();
}
