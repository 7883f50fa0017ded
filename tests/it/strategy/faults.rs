//! Sales that are overtaken, cancelled or disconnected.

use super::*;
use crate::support::shop::query_rows;

#[tokio::test]
async fn the_fence_refuses_an_earlier_reader_and_sales_resume_when_tokens_go_back() {
    let (stock, locks) = tokio::try_join!(RedisServer::start(), RedisServer::start()).unwrap();
    let [one, other] = [(); 2].map(|()| {
        let lock_redis = Some(Redis::open(&locks.url()).unwrap());
        Instance::new(
            Backends {
                lock_redis,
                ..create_backends(&stock.url())
            },
            1,
        )
    });
    let strategy = one.reset_stock("fenced", 100).await;
    for _ in 0..5 {
        strategy.deduct(build_order(1)).await.unwrap();
    }
    let flush_and_sell = async {
        locks.query::<()>(&["FLUSHALL"]).await.unwrap();
        other.get("fenced").deduct(build_order(1)).await.unwrap();
    };
    let stale = Gate::before_write().sell(strategy, flush_and_sell).await;
    assert!(matches!(stale, Err(Error::LeaseLost)), "{stale:?}");
    assert_eq!(strategy.deduct(build_order(1)).await.unwrap().remaining, 93);
}

#[tokio::test]
async fn a_reset_breaks_a_stuck_lock_and_its_holder_cannot_corrupt_the_new_stock() {
    let (redis, postgres) =
        tokio::try_join!(RedisServer::start(), PostgresServer::start()).unwrap();
    let [one, other] = create_two_instances(&redis, &postgres);
    let names = [
        "setnx",
        "watchdog",
        "segmented",
        "postgres-advisory",
        "postgres-row",
    ];
    join_all(names.map(async |name| {
        let strategy = one.reset_stock(name, 100).await;
        let reset = async {
            let refused = other.get(name).deduct(build_no_wait_order()).await;
            assert!(matches!(refused, Err(Error::Busy)), "{name}: {refused:?}");
            other
                .reset_stock(name, 10)
                .await
                .deduct(build_order(1))
                .await
                .unwrap();
        };
        let stale = Gate::before_write().sell(strategy, reset).await;
        assert!(stale.is_err(), "{name}");
        assert_eq!(get_remaining_and_sold(strategy).await, (9, 1), "{name}");
    }))
    .await;
}

#[tokio::test]
async fn a_sale_outlives_its_client_and_leaves_the_lock_free() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let strategy = instance.reset_stock("setnx", 100).await;
    let gate = Gate::before_write();
    tokio::select! {
        _ = Probe::new(gate.clone()).scope(strategy.deduct(build_order(1))) => panic!("it passed the gate"),
        () = gate.arrived.notified() => gate.open.notify_one(),
    }
    instance.tasks.close();
    instance.tasks.wait().await;
    assert_eq!(
        strategy
            .deduct(build_no_wait_order())
            .await
            .unwrap()
            .remaining,
        98
    );
}

#[tokio::test]
async fn a_panic_in_a_sale_frees_the_lock() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let strategy = instance.reset_stock("setnx", 100).await;
    let panicking_gate = Gate::new(|step| *step == Step::Writing && panic!("as the test intends"));
    assert!(
        Probe::new(panicking_gate)
            .scope(strategy.deduct(build_order(1)))
            .await
            .is_err()
    );
    assert_eq!(strategy.deduct(build_order(1)).await.unwrap().remaining, 99);
}

#[tokio::test]
async fn a_lost_reply_is_unknown_only_for_the_write() {
    let redis = RedisServer::start().await.unwrap();
    let outcome_when_cut_at = async |predicate: fn(&Step) -> bool| {
        redis.query::<()>(&["FLUSHALL"]).await.unwrap();
        let proxy = Proxy::start(redis.address()).unwrap();
        let instance = Instance::new(create_backends(&format!("redis://{}", proxy.address())), 1);
        let strategy = instance.reset_stock("ttl", 100).await;
        let gate = Gate::new(predicate);
        let dropping = Notify::new();
        let sale = gate.sell(strategy, async {
            proxy.set_flow(Direction::Replies, Flow::Drop);
            dropping.notify_one();
        });
        let cut = async {
            dropping.notified().await;
            let dropped =
                || async { (proxy.intercepted_bytes(Direction::Replies) > 0).then_some(()) };
            wait_for("a reply", dropped).await.unwrap();
            proxy.close_connections();
            proxy.heal();
        };
        tokio::join!(sale, cut).0
    };
    use inventory::Error::Store;
    let read = outcome_when_cut_at(|step| matches!(step, Step::Acquired(_))).await;
    assert!(
        matches!(
            read,
            Err(Error::Inventory(Store(StoreError::Unavailable(_))))
        ),
        "{read:?}"
    );
    let write = outcome_when_cut_at(|step| *step == Step::Writing).await;
    assert!(
        matches!(write, Err(Error::Inventory(Store(StoreError::Unknown(_))))),
        "{write:?}"
    );
    let unlock = outcome_when_cut_at(|step| matches!(step, Step::Wrote(_))).await;
    assert_eq!(unlock.unwrap().remaining, 99);
}

#[tokio::test]
async fn cancelled_row_waiters_stay_within_the_pool_and_buy_nothing() {
    let (redis, server) = tokio::try_join!(RedisServer::start(), PostgresServer::start()).unwrap();
    let postgres = Some(Postgres::open(&server.url(), 3).unwrap());
    let instance = Instance::new(
        Backends {
            postgres,
            ..create_backends(&redis.url())
        },
        1,
    );
    let strategy = instance.reset_stock("postgres-row", 100).await;
    let sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    let blocked = async || query_rows(&server, sql).await.unwrap().len();

    let cancel_waiters = async {
        for _ in 0..6 {
            let sale =
                tokio::time::timeout(Duration::from_millis(200), strategy.deduct(build_order(1)));
            sale.await.unwrap_err();
            assert!(blocked().await <= 2);
        }
    };
    Gate::before_write()
        .sell(strategy, cancel_waiters)
        .await
        .unwrap();
    instance.tasks.close();
    instance.tasks.wait().await;
    assert_eq!(get_remaining_and_sold(strategy).await, (99, 1));
}

#[tokio::test]
async fn a_reset_does_not_break_a_lock_that_is_only_busy() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let setnx = instance.reset_stock("setnx", 1000).await;
    // A queue longer than the reset's lock timeout.
    let slow = Attempt {
        work: Duration::from_millis(20),
        ..build_order(1)
    };
    let sales = join_all((0..100).map(|_| setnx.deduct(slow.clone())));
    let reset = async {
        wait_for("a sale", || async {
            (get_remaining_and_sold(setnx).await.1 > 0).then_some(())
        })
        .await
        .unwrap();
        setnx.reset(&get_sku(), 500).await.unwrap();
    };
    tokio::join!(sales, reset);
    let (remaining, sold) = get_remaining_and_sold(setnx).await;
    assert_eq!(remaining + sold, 500);
}
