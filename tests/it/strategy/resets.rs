//! A reset frees a lock that is stuck, and no other.

use super::*;

/// Longer than a reset waits for a lock.
const SLOW_WORK: Duration = Duration::from_secs(4);

fn build_slow_order() -> Attempt {
    Attempt {
        work: SLOW_WORK,
        ..build_order(1)
    }
}

#[tokio::test]
async fn a_reset_does_not_break_the_lock_of_a_slow_sale() {
    let (redis, postgres) =
        tokio::try_join!(RedisServer::start(), PostgresServer::start()).unwrap();
    let [one, other] = create_two_instances(&redis, &postgres);
    let names = ["setnx", "ttl", "watchdog", "segmented", "postgres-advisory"];
    join_all(names.map(async |name| {
        let strategy = one.reset_stock(name, 100).await;
        let reset = async {
            let refused = other
                .reset_stock(name, 10)
                .await
                .deduct(build_no_wait_order())
                .await;
            assert!(matches!(refused, Err(Error::Busy)), "{name}: {refused:?}");
        };
        let after_the_read = Gate::new(|step| matches!(step, Step::Read(_)));
        let stale = after_the_read
            .sell_attempt(build_slow_order(), strategy, reset)
            .await;
        assert!(matches!(stale, Err(Error::Reset)), "{name}: {stale:?}");
        assert_eq!(get_remaining_and_sold(strategy).await, (10, 0), "{name}");
    }))
    .await;

    // A row cannot be reset under its holder, so the reset waits for the sale.
    let row = one.reset_stock("postgres-row", 100).await;
    let gate = Gate::new(|step| matches!(step, Step::Read(_)));
    let reset = async {
        gate.wait_until_reached().await;
        gate.open.notify_one();
        other.reset_stock("postgres-row", 10).await;
    };
    let (sale, ()) = tokio::join!(
        Probe::new(gate.clone()).scope(row.deduct(build_slow_order())),
        reset
    );
    assert_eq!(sale.unwrap().remaining, 99);
    assert_eq!(get_remaining_and_sold(row).await, (10, 0));
}

#[tokio::test]
async fn a_reset_frees_the_lock_of_a_disconnected_slow_sale_though_others_wait() {
    let redis = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(redis.address()).unwrap();
    let crashing = Instance::new(create_backends(&format!("redis://{}", proxy.address())), 1);
    let other = Instance::from_server(&redis);
    let setnx = crashing.reset_stock("setnx", 100).await;
    let disconnect_and_reset = async {
        let list_heartbeats = async || redis.query::<Vec<String>>(&["KEYS", "*:working"]).await;
        crate::support::wait_until("a heartbeat", async || {
            list_heartbeats().await.unwrap().len() == 1
        })
        .await;
        proxy.refuse_connections();
        proxy.close_connections();
        tokio::join!(
            other.get("setnx").deduct(build_slow_order()),
            other.reset_stock("setnx", 10)
        )
        .0
    };
    let gate = Gate::new(|step| matches!(step, Step::Read(_)));
    let waiter = tokio::select! {
        _ = Probe::new(gate.clone()).scope(setnx.deduct(build_slow_order())) => panic!("it passed the gate"),
        waiter = disconnect_and_reset => waiter,
    };
    assert!(matches!(waiter, Ok(_) | Err(Error::Reset)), "{waiter:?}");
    other
        .get("setnx")
        .deduct(build_no_wait_order())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_thousand_segments_are_reset_repeatedly_over_a_slow_link() {
    let redis = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(redis.address()).unwrap();
    // One after another, their locks would take a minute.
    proxy.set_flow(Direction::Replies, Flow::Delay(Duration::from_millis(60)));
    let instance = Instance::new(
        create_backends(&format!("redis://{}", proxy.address())),
        1024,
    );
    for stock in [5000, 3000] {
        let reset =
            tokio::time::timeout(LONG_TIMEOUT / 2, instance.reset_stock("segmented", stock));
        let segmented = reset.await.unwrap();
        segmented.deduct(build_no_wait_order()).await.unwrap();
        assert_eq!(get_remaining_and_sold(segmented).await, (stock - 1, 1));
    }
}

#[tokio::test]
async fn a_reset_does_not_break_a_contended_lock_on_a_sold_out_item() {
    let redis = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(redis.address()).unwrap();
    let instance = Instance::new(create_backends(&format!("redis://{}", proxy.address())), 1);
    let setnx = instance.reset_stock("setnx", 0).await;
    proxy.set_flow(Direction::Replies, Flow::Delay(Duration::from_millis(10)));
    redis.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();

    // A queue longer than the reset's lock timeout.
    let sales = join_all((0..70).map(|_| setnx.deduct(build_order(1))));
    tokio::join!(sales, instance.reset_stock("setnx", 0));
    let stats: String = redis.query(&["INFO", "commandstats"]).await.unwrap();
    // One for each buyer's release, and one for the old record.
    assert!(stats.contains("cmdstat_del:calls=71,"), "{stats}");
}
