//! What `watchdog` and `fenced` do beyond the conformance suite.

mod failover;
mod replicas;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusBuilder;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::RedisServer;
use stocklock::lock::{Claim, Fenced, Release, TtlOwner, Watchdog};
use stocklock::probe::Step;

use super::harness::*;

const CHANNEL: &str = "redisson_lock__channel:{lock}";

async fn start_two_clients() -> (RedisServer, Client, Client) {
    let server = RedisServer::start().await.unwrap();
    let client = || {
        Client::new(&[server.address()], |addresses| {
            Arc::new(Fenced::new(open_redis(addresses)))
        })
    };
    let a = client();
    let b = client();
    (server, a, b)
}

async fn get_hold_counts(server: &RedisServer) -> Vec<u32> {
    server.query(&["HVALS", "lock"]).await.unwrap()
}

/// Waits for `count` subscribers. `kind` is `NUMSUB`, or `SHARDNUMSUB` on a Cluster.
async fn wait_for_subscribers(server: &RedisServer, kind: &str, count: u32) {
    let listeners = async || {
        server
            .query::<(String, u32)>(&["PUBSUB", kind, CHANNEL])
            .await
            .unwrap()
            .1
    };
    wait_until("the subscribers", async || listeners().await == count).await;
}

/// The fallback timer always takes 250 ms. A busy machine can delay a message, but not every one.
async fn assert_woken_by_message(server: &RedisServer, kind: &str, a: &Client, b: &Client) {
    for _ in 0..20 {
        wait_for_subscribers(server, kind, 0).await;
        let guard = a.must_acquire("lock").await;
        let started_at = Instant::now();
        let waiter = b.spawn_waiter("lock", long_wait_options()).await;
        wait_for_subscribers(server, kind, 1).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        guard.release().await.unwrap();
        waiter.await.unwrap().unwrap().release().await.unwrap();
        if started_at.elapsed() < Duration::from_millis(250) {
            return wait_for_subscribers(server, kind, 0).await;
        }
    }
    panic!("the waiter only ever woke by its timer");
}

#[tokio::test]
async fn the_hash_counts_reentries_and_the_counter_holds_the_token() {
    let (server, a, _) = start_two_clients().await;
    let outer = a.acquire("lock", no_wait_options()).await.unwrap();
    let inner = outer.reenter().await.unwrap();
    let hash: HashMap<String, u32> = server.query(&["HGETALL", "lock"]).await.unwrap();
    let (client, thread) = hash.keys().next().unwrap().split_once(':').unwrap();
    assert!(client.parse::<uuid::Uuid>().is_ok() && thread.parse::<u64>().is_ok());
    assert_eq!(get_hold_counts(&server).await, [2]);
    let counter = server
        .query(&["GET", "redisson_lock_token:{lock}"])
        .await
        .unwrap();
    assert_eq!([outer.token(), inner.token(), counter], [Some(1); 3]);

    outer.release().await.unwrap();
    assert_eq!(get_hold_counts(&server).await, [1]);
    inner.release().await.unwrap();
    assert_eq!(get_hold_counts(&server).await, [0; 0]);
}

#[tokio::test]
async fn a_resent_acquire_is_not_a_reentry() {
    let (server, a, _) = start_two_clients().await;
    let task = a.spawn_with_reply_fault("lock", Flow::Drop).await;
    a.for_each_proxy(Proxy::close_connections);
    a.for_each_proxy(Proxy::heal);
    let guard = task.await.unwrap().unwrap();
    assert_eq!(guard.token(), Some(2), "the script ran twice");
    assert_eq!(get_hold_counts(&server).await, [1]);
    guard.release().await.unwrap();
    assert_eq!(get_hold_counts(&server).await, [0; 0]);
}

#[tokio::test]
async fn an_acquire_that_arrives_after_its_timeout_is_removed() {
    let server = RedisServer::start().await.unwrap();
    let builds: [LockFactory; 2] = [
        |addresses| Arc::new(Fenced::new(open_redis(addresses))),
        |addresses| Arc::new(TtlOwner::new(open_redis(addresses))),
    ];
    for build in builds {
        // The first connection is slow, and later ones bypass it.
        let slow = Proxy::start(server.address()).unwrap();
        let a = Client::new(&[slow.address()], build);
        let b = Client::new(&[server.address()], build);
        a.warm_up("lock").await;
        a.for_each_proxy(|proxy| proxy.redirect(server.address()));
        slow.set_flow(Direction::Requests, Flow::Hold);
        let guard = b.must_acquire("lock").await;
        a.acquire("lock", Claim::new(LONG_LEASE, SHORT_LEASE))
            .await
            .unwrap_err();
        guard.release().await.unwrap();

        server.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();
        let has_run = async |command: &str| {
            let stats = server.query::<String>(&["INFO", "commandstats"]).await;
            stats.unwrap().contains(&format!("cmdstat_{command}:"))
        };
        wait_until("a clean-up that finds nothing", async || {
            has_run("evalsha").await
        })
        .await;
        slow.heal();
        wait_until("the late acquire", async || {
            has_run("hset").await || has_run("set").await
        })
        .await;
        assert!(b.can_acquire("lock", long_wait_options()).await);
    }
}

#[tokio::test]
async fn a_raised_token_moves_the_counter_and_ends_the_turn() {
    let (server, a, _) = start_two_clients().await;
    let buy = async || {
        let guard = a.must_acquire("lock").await;
        let token = match guard.token().unwrap() {
            2 => guard.token_above(100).await.unwrap().unwrap(),
            token => token,
        };
        guard.release().await.unwrap();
        token
    };
    let tokens = futures_util::future::join_all((0..8).map(|_| buy())).await;
    assert!(
        tokens[1] == 101 && tokens.is_sorted_by(|a, b| a < b),
        "{tokens:?}"
    );
    let counter = server.query(&["GET", "redisson_lock_token:{lock}"]).await;
    assert!(counter.is_ok_and(|counter: u64| counter >= tokens[7]));
}

#[tokio::test]
async fn a_release_wakes_a_waiter() {
    let (server, a, b) = start_two_clients().await;
    assert_woken_by_message(&server, "NUMSUB", &a, &b).await;
}

#[tokio::test]
async fn a_waiter_without_a_notification_acquires_a_free_lock_within_a_second() {
    let (server, a, b) = start_two_clients().await;
    for waiting_client in [&a, &b] {
        let deleted_guard = a.must_acquire("lock").await;
        let waiter = waiting_client
            .spawn_waiter("lock", long_wait_options())
            .await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        server.query::<()>(&["DEL", "lock"]).await.unwrap();
        let guard = tokio::time::timeout(Duration::from_secs(1), waiter).await;
        let _guard = guard.unwrap().unwrap().unwrap();
        assert_eq!(deleted_guard.release().await.unwrap(), Release::NotOurs);
    }
}

#[tokio::test]
async fn a_login_that_may_not_use_channels_still_locks() {
    let (server, a, b) = start_two_clients().await;
    server
        .query::<()>(&["ACL", "SETUSER", "default", "resetchannels"])
        .await
        .unwrap();
    let guard = a.must_acquire("lock").await;
    let waiter = b.spawn_waiter("lock", long_wait_options()).await;
    assert_eq!(guard.release().await.unwrap(), Release::Released);
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn only_one_waiter_of_a_process_competes() {
    let (server, a, b) = start_two_clients().await;
    let _held = a.must_acquire("lock").await;
    let gate = Gate::new(Step::Waiting);
    let _front = b.spawn_acquire("lock", long_wait_options(), gate.to_probe());
    gate.wait_until_reached().await;
    b.for_each_proxy(|proxy| proxy.set_flow(Direction::Requests, Flow::Hold));
    let behind =
        (0..50).map(|_| b.can_acquire("lock", Claim::new(LONG_LEASE, Duration::from_millis(20))));
    assert_eq!(futures_util::future::join_all(behind).await, [false; 50]);
    assert_eq!(b.proxies[0].intercepted_bytes(Direction::Requests), 0);
    drop(server);
}

#[tokio::test]
async fn only_the_unchecked_renewal_extends_a_successors_lock() {
    let (server, _, b) = start_two_clients().await;
    let watchdog = || Watchdog::new(open_redis(&[server.address()]));
    for (lock, extends_successor) in [
        (watchdog(), false),
        (watchdog().with_unchecked_renewal(), true),
    ] {
        let gate = Gate::new(Step::Renewing);
        let late = Client::without_proxies(lock).spawn_acquire(
            "lock",
            Claim::new(SHORT_LEASE / 4, WAIT_TIMEOUT),
            gate.to_probe(),
        );
        let _late = late.await.unwrap().unwrap();
        gate.wait_until_reached().await;
        let successor = b.must_acquire("lock").await;
        server.query::<()>(&["CONFIG", "RESETSTAT"]).await.unwrap();
        gate.open();

        let stats = async || {
            server
                .query::<String>(&["INFO", "commandstats"])
                .await
                .unwrap()
        };
        let renewal = if extends_successor {
            "cmdstat_pexpire"
        } else {
            "cmdstat_hexists"
        };
        wait_until("the renewal", async || stats().await.contains(renewal)).await;
        assert_eq!(stats().await.contains("cmdstat_pexpire"), extends_successor);
        drop(successor);
    }
}

#[tokio::test]
async fn a_failed_renewal_is_tried_again_and_renewals_and_losses_are_counted() {
    let server = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(server.address()).unwrap();
    let recorder = PrometheusBuilder::new().build_recorder();
    let build = || Fenced::labelled(open_redis(&[proxy.address()]), "segmented");
    let client = Client::without_proxies(metrics::with_local_recorder(&recorder, build));
    let has_count = |name: &str, count: u32| {
        let line = format!("stocklock_lock_{name}_total{{strategy=\"segmented\"}} {count}\n");
        recorder.handle().render().contains(&line)
    };

    let gate = Gate::new(Step::Renewing);
    let guard = client.spawn_acquire(
        "lock",
        Claim::new(SHORT_LEASE * 2, WAIT_TIMEOUT),
        gate.to_probe(),
    );
    let guard = guard.await.unwrap().unwrap();
    gate.wait_until_reached().await;
    proxy.refuse_connections();
    proxy.close_connections();
    gate.open();
    gate.wait_until_reached().await;
    proxy.heal();
    gate.open();
    wait_until("the renewal", async || has_count("renewals", 1)).await;
    assert!(!guard.is_lost() && has_count("leases_lost", 0));

    client.clear("lock").await.unwrap();
    gate.open();
    await_with_timeout(guard.lost()).await;
    assert_eq!(guard.release().await.unwrap(), Release::NotOurs);
    assert!(has_count("renewals", 1) && has_count("leases_lost", 1));
}
