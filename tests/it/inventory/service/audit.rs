//! The audit must detect each kind of corruption.

use serde_json::{Value, json};
use stocklock::harness::servers::PostgresServer;

use super::TestShop;
use super::ledger::{select_integer, wait_for_rows};

async fn start_shop_with_orders(flags: &[&str]) -> TestShop {
    let shop = TestShop::start(flags).await;
    shop.api.create_item("a", json!({"stock": 3})).await;
    shop.api
        .place_order(json!({"sku": "a", "hold_seconds": 600}))
        .await;
    shop.api.place_order(json!({"sku": "a"})).await;
    let refunded = shop.api.place_order(json!({"sku": "a"})).await;
    shop.api
        .post(&format!("{refunded}/cancel"))
        .await
        .assert_ok();
    shop.assert_audit_is_clean(flags).await;
    shop
}

#[track_caller]
fn assert_found(report: &Value, finding: &str) {
    assert!(
        report["problems"].to_string().contains(finding),
        "no {finding:?} in {report}"
    );
}

#[tokio::test]
async fn corruption_in_redis_is_detected() {
    let repeat_entry = |index| {
        format!(
            "redis.call('XADD', KEYS[1], '*', unpack(redis.call('XRANGE', KEYS[1], '-', '+')[{index}][2]))"
        )
    };
    let cases = [
        (
            "events",
            "redis.call('XTRIM', KEYS[1], 'MAXLEN', 3)".to_owned(),
            "in neither Redis nor the ledger",
        ),
        (
            "stock",
            "redis.call('HSET', KEYS[1], 'a', struct.pack('<ddddddddd', 4, 2, 1, 1, 0, 0, 0, 0, 0))"
                .to_owned(),
            "but its events give",
        ),
        (
            "events",
            "redis.call('XDEL', KEYS[1], redis.call('XRANGE', KEYS[1], '-', '+')[3][1])".to_owned(),
            "but its events give",
        ),
        (
            "events",
            [repeat_entry(3), repeat_entry(3)].join(" "),
            "was oversold",
        ),
        (
            "events",
            repeat_entry(5),
            "was refunded when it was Cancelled",
        ),
        (
            "holds",
            "redis.call('DEL', KEYS[1])".to_owned(),
            "0 holds are set to expire",
        ),
        (
            "skus",
            "redis.call('DEL', KEYS[1])".to_owned(),
            "has events but no stock record",
        ),
    ];
    for (key, corruption, finding) in cases {
        let shop = start_shop_with_orders(&[]).await;
        shop.query_redis::<()>(&["EVAL", &corruption, "1", &shop.find_key(key).await])
            .await;
        assert_found(&shop.run_audit(&[]).await, finding);
    }
}

#[tokio::test]
async fn corruption_in_the_ledger_and_lost_sales_in_redis_are_detected() {
    let postgres = PostgresServer::start().await.unwrap();
    let flags = ["--postgres", &postgres.url()];
    let shop = start_shop_with_orders(&flags).await;
    wait_for_rows(&postgres, 5).await;

    for (corruption, finding) in [
        (
            "UPDATE stocklock_events SET quantity = 2 WHERE kind = 'held' RETURNING quantity",
            "differs between",
        ),
        (
            "DELETE FROM stocklock_events WHERE kind = 'refunded' RETURNING quantity",
            "missing from the ledger",
        ),
    ] {
        select_integer(&postgres, corruption).await.unwrap();
        assert_found(&shop.run_audit(&flags).await, finding);
    }
    shop.query_redis::<()>(&["FLUSHALL"]).await;
    assert_found(
        &shop.run_audit(&flags).await,
        "in the ledger but not in Redis",
    );
    // The refund's row is gone too.
    assert_eq!(
        shop.run_audit(&flags).await["forgotten_sales"],
        json!({"a": 2})
    );
}
