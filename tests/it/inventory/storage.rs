//! Rust and Lua agree on the bytes of each record. Lua encodes them during a sale, and Rust during
//! a restore, so the two must leave identical values in Redis.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use jiff::Timestamp;
use stocklock::harness::servers::{PostgresServer, RedisServer};
use stocklock::inventory::{Identifier, MAX_STOCK, Purchase, Rules};

use crate::support::in_process::Stores;
use crate::support::reference_model::{Model, run_models};
use crate::support::shop::query_rows;

type Records = BTreeMap<Vec<u8>, Vec<u8>>;

async fn read_hash(redis: &RedisServer, name: &str) -> Records {
    redis
        .query(&["HGETALL", &format!("shop:{{10}}:{name}")])
        .await
        .unwrap()
}

#[tokio::test]
async fn rust_and_lua_encode_every_record_to_the_same_bytes() {
    let (redis, postgres) =
        tokio::try_join!(RedisServer::start(), PostgresServer::start()).unwrap();
    let stores = Stores::new(&redis.url(), Some(postgres.url()), 1);
    let (shop, tasks) = stores.start_shop().await;
    let mut models = join_all((100..108).map(|seed| Model::new(&shop, seed))).await;
    run_models(&shop, &mut models).await;
    // Every field of this item has another value, and its counts need the widest fields.
    let sku = Identifier::new("large").unwrap();
    let rules = Rules {
        per_buyer_limit: Some(999_999),
        opens_at: Some(Timestamp::from_millisecond(1).unwrap()),
        closes_at: Some("2200-01-01T00:00:00Z".parse().unwrap()),
    };
    shop.items
        .create_item(&sku, MAX_STOCK, rules)
        .await
        .unwrap();
    for (quantity, hold_seconds) in [(70_000, 0), (300, 86_400)] {
        let key = Identifier::new(&quantity.to_string()).unwrap();
        let purchase = Purchase {
            buyer: Some(sku.clone()),
            hold_seconds,
            ..Purchase::new(sku.clone(), quantity, Some(key.into()))
        };
        shop.sales.purchase(purchase).await.unwrap();
    }
    stores.wait_until_exported().await;
    drop(tasks);

    let items = read_hash(&redis, "stock").await;
    let mut idempotency_records = read_hash(&redis, "answers").await;
    let keyless_sql = "SELECT count(*) FROM stocklock_events \
                       WHERE kind IN ('sold', 'held', 'adjusted') AND idempotency_key IS NULL AND line = 0";
    let keyless_count: i64 = query_rows(&postgres, keyless_sql).await.unwrap()[0].get(0);
    let () = redis.query(&["FLUSHALL"]).await.unwrap();
    stores.open_restorer().await.restore_shop().await.unwrap();

    assert_eq!(items.len(), 3 * 8 + 1);
    assert_eq!(read_hash(&redis, "stock").await, items);
    let restored = read_hash(&redis, "answers").await;
    assert!(restored.len() > 80, "only {} records", restored.len());
    for (request_id, record) in &restored {
        assert_eq!(
            idempotency_records.remove(request_id).as_ref(),
            Some(record)
        );
    }
    // A request without a key cannot be retried, so its record is not restored.
    assert!(idempotency_records.len() as i64 <= keyless_count);
}
