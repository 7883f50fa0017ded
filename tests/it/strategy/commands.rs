//! What the unfenced strategies send to Redis.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::*;
use crate::support::shop::count_calls;

/// The commands that clients send to `redis` during `work`, as `redis-cli MONITOR` lists them.
async fn monitor_commands(redis: &RedisServer, work: impl Future) -> String {
    let mut monitor = TcpStream::connect(redis.address()).await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let mut lines = BufReader::new(monitor).lines();
    lines.next_line().await.unwrap();
    work.await;
    redis.query::<()>(&["ECHO", "end"]).await.unwrap();
    let mut commands = Vec::new();
    let deadline = tokio::time::Instant::now() + LONG_TIMEOUT;
    loop {
        let line = tokio::time::timeout_at(deadline, lines.next_line()).await;
        let line = line
            .expect("MONITOR did not report the ECHO")
            .unwrap()
            .unwrap();
        match line.split('"').nth(1).unwrap() {
            "ECHO" => return commands.join(" "),
            command if command == "CLIENT" || line.contains(" lua]") => {}
            command => commands.push(command.to_owned()),
        }
    }
}

#[tokio::test]
async fn the_stock_is_read_and_written_with_plain_commands() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    for (name, lock, unlock) in [
        ("naive", "", ""),
        ("local-mutex", "", ""),
        ("setnx", "SETNX ", " DEL"),
        ("ttl", "SET ", " DEL"),
        ("watchdog", "EVALSHA ", " EVALSHA"),
    ] {
        let strategy = instance.reset_stock(name, 100).await;
        let sale = async { strategy.deduct(build_order(1)).await.unwrap() };
        let expected = format!("{lock}HMGET MULTI HSET HINCRBY HGET EXEC{unlock}");
        assert_eq!(monitor_commands(&redis, sale).await, expected, "{name}");
    }
}

#[tokio::test]
async fn without_handover_a_sale_is_redissons_four_round_trips_and_the_failed_attempts() {
    const SALES: usize = 64;
    let redis = RedisServer::start().await.unwrap();
    let settings = Settings {
        handover: Handover::Off,
        ..Instance::default_settings()
    };
    let instances =
        [(); 2].map(|()| Instance::with_settings(create_backends(&redis.url()), settings.clone()));
    instances[0].reset_stock("watchdog", 100).await;
    let buy = async |buyer: usize| {
        let watchdog = instances[buyer % 2].get("watchdog");
        watchdog.deduct(build_order(1)).await.unwrap()
    };
    // These load the scripts.
    join_all((0..4).map(buy)).await;
    redis.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();

    let sent = monitor_commands(&redis, join_all((0..SALES).map(buy))).await;
    let count = |command| sent.split(' ').filter(|each| *each == command).count();
    // Only a failed attempt sends PTTL.
    let failed_attempts = count_calls(&redis, "pttl").await as usize;
    assert_eq!(count("EVALSHA"), 2 * SALES + failed_attempts);
    assert_eq!((count("HMGET"), count("EXEC")), (SALES, SALES));
}

#[tokio::test]
async fn an_unlock_ends_the_backoff_of_a_waiter_in_the_same_instance() {
    let redis = RedisServer::start().await.unwrap();
    let settings = Settings {
        retry: Some(LONG_TIMEOUT * 60),
        ..Instance::default_settings()
    };
    let instance = Instance::with_settings(create_backends(&redis.url()), settings);
    for name in [
        "setnx",
        "setnx-expire",
        "setnx-timestamp",
        "setnx-lua",
        "ttl",
        "ttl-owner",
    ] {
        let strategy = instance.reset_stock(name, 3).await;
        // Long enough for the next waiter to try once, and begin its backoff.
        let work = Duration::from_millis(60);
        let sales = join_all((0..3).map(|_| {
            strategy.deduct(Attempt {
                work,
                ..build_order(1)
            })
        }));
        tokio::time::timeout(LONG_TIMEOUT / 2, sales)
            .await
            .expect(name);
        assert_eq!(get_remaining_and_sold(strategy).await, (0, 3), "{name}");
    }
}

#[tokio::test]
async fn a_write_from_before_a_reset_is_undone() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let naive = instance.reset_stock("naive", 1000).await;
    let restock = async {
        naive.reset(&get_sku(), 10).await.unwrap();
        naive.deduct(build_order(3)).await.unwrap();
    };
    let stale = Gate::before_write().sell(naive, restock).await;
    assert!(matches!(stale, Err(Error::Reset)), "{stale:?}");
    assert_eq!(naive.deduct(build_order(1)).await.unwrap().remaining, 6);

    let flush = redis.query::<()>(&["FLUSHALL"]);
    let stale = Gate::before_write().sell(naive, flush).await;
    assert!(matches!(stale, Err(Error::Reset)), "{stale:?}");
    assert_eq!(redis.query::<u64>(&["DBSIZE"]).await.unwrap(), 0);
}

#[tokio::test]
async fn the_old_stock_does_not_survive_a_reset_under_load() {
    let redis = RedisServer::start().await.unwrap();
    let instance = Instance::from_server(&redis);
    let naive = instance.reset_stock("naive", 1_000_000).await;
    let sales = join_all((0..50).map(async |_| {
        for _ in 0..40 {
            _ = naive.deduct(build_order(1)).await;
        }
    }));
    let reset = async {
        let has_sold = || async { (get_remaining_and_sold(naive).await.1 > 0).then_some(()) };
        wait_for("a sale", has_sold).await.unwrap();
        naive.reset(&get_sku(), 5000).await.unwrap();
    };
    tokio::join!(sales, reset);
    let (remaining, sold) = get_remaining_and_sold(naive).await;
    assert!(
        (5000 - sold..=5000).contains(&remaining),
        "{remaining}, {sold}"
    );
}
