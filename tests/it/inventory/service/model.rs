//! Seeded random histories, each checked step by step against a reference model.
//!
//! Halfway through, Redis is emptied and restored from the ledger, which the model does not notice.

use futures_util::future::join_all;
use stocklock::harness::servers::{PostgresServer, RedisServer};

use crate::support::in_process::Stores;
use crate::support::reference_model::{Model, run_models};

/// Makes keys so small that every table and the stream are split many times.
async fn shrink_keys(redis: &RedisServer) {
    for meta in redis
        .query::<Vec<String>>(&["KEYS", "*:meta"])
        .await
        .unwrap()
    {
        let () = redis
            .query(&["HSET", &meta, "key_capacity", "20"])
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn the_shop_behaves_as_its_model_before_and_after_a_restore() {
    let (redis, postgres) =
        tokio::try_join!(RedisServer::start(), PostgresServer::start()).unwrap();
    let stores = Stores::new(&redis.url(), Some(postgres.url()), 2);
    let (shop, tasks) = stores.start_shop().await;
    shrink_keys(&redis).await;
    let mut models = join_all((0..24).map(|seed| Model::new(&shop, seed))).await;
    run_models(&shop, &mut models).await;
    stores.wait_until_exported().await;
    let key_count: usize = redis.query(&["DBSIZE"]).await.unwrap();
    assert!(key_count > 100, "only {key_count} keys");

    drop(tasks);
    let () = redis.query(&["FLUSHALL"]).await.unwrap();
    let restorer = stores.open_restorer().await;
    shrink_keys(&redis).await;
    let report = restorer.restore_shop().await.unwrap();
    assert_eq!((report.items, report.is_stopped), (3 * 24, false));

    let (shop, _tasks) = stores.start_shop().await;
    run_models(&shop, &mut models).await;
    stores.wait_until_exported().await;
}
