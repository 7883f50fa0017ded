//! Faults that have been reported against Redlock libraries.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use stocklock::harness::proxy::{Direction, Flow};
use stocklock::harness::servers::RedisServer;
use stocklock::lock::{Claim, LockError, Redlock, Release};

use super::harness::*;
use crate::support::shop::count_calls;

pub fn create_redlock(addresses: &[SocketAddr]) -> Redlock {
    Redlock::new(
        &addresses
            .iter()
            .map(SocketAddr::to_string)
            .collect::<Vec<_>>(),
    )
    .unwrap()
}

async fn start_five_servers() -> (Vec<RedisServer>, Client) {
    let servers = try_join_all((0..5).map(|_| RedisServer::start()))
        .await
        .unwrap();
    let addresses: Vec<_> = servers.iter().map(RedisServer::address).collect();
    let client = Client::new(&addresses, |addresses| Arc::new(create_redlock(addresses)));
    client.warm_up("lock").await;
    (servers, client)
}

async fn count_lock_keys(servers: &[RedisServer]) -> usize {
    let count =
        async |server: &RedisServer| server.query::<usize>(&["EXISTS", "lock"]).await.unwrap();
    join_all(servers.iter().map(count)).await.into_iter().sum()
}

#[tokio::test]
async fn a_paused_minority_is_not_waited_for() {
    let (servers, client) = start_five_servers().await;
    servers[0].process().pause();
    servers[1].process().pause();
    // Waiting out the paused servers' timeout would use up this whole lease.
    let claim = Claim::new(Duration::from_millis(150), WAIT_TIMEOUT);
    assert!(client.can_acquire("short lease", claim).await);

    let guard = client.acquire("lock", short_lease_options()).await.unwrap();
    assert!(
        !client
            .can_acquire("lock", Claim::new(LONG_LEASE, SHORT_LEASE * 2))
            .await
    );
    assert!(!guard.is_lost());
    assert_eq!(guard.release().await.unwrap(), Release::Released);
}

#[tokio::test]
async fn validity_counts_from_the_attempt_that_won() {
    let (servers, client) = start_five_servers().await;
    let longer_than_the_lease = (SHORT_LEASE * 3 / 2).as_millis().to_string();
    for server in &servers {
        let hold = ["SET", "lock", "theirs", "PX", &longer_than_the_lease];
        server.query::<()>(&hold).await.unwrap();
    }
    assert!(
        !client
            .acquire("lock", short_lease_options())
            .await
            .unwrap()
            .is_lost()
    );
}

#[tokio::test]
async fn a_lost_vote_leaves_no_partial_lock() {
    let (servers, client) = start_five_servers().await;
    for server in &servers[..3] {
        server
            .query::<()>(&["SET", "lock", "theirs"])
            .await
            .unwrap();
    }
    assert!(
        !client
            .can_acquire("lock", Claim::new(LONG_LEASE, Duration::from_millis(300)))
            .await
    );
    wait_until("the clean-up", async || {
        count_lock_keys(&servers[3..]).await == 0
    })
    .await;
    assert_eq!(count_lock_keys(&servers[..3]).await, 3);
}

#[tokio::test]
async fn a_late_majority_is_refused_and_cleaned_up() {
    let (servers, client) = start_five_servers().await;
    for proxy in &client.proxies[..3] {
        proxy.set_flow(Direction::Replies, Flow::Hold);
    }
    let refused = client.acquire("lock", no_wait_options()).await;
    assert!(matches!(refused, Err(LockError::Store(_))), "{refused:?}");
    wait_until("the late locks", async || {
        count_lock_keys(&servers[..3]).await == 3
    })
    .await;
    client.for_each_proxy(|proxy| proxy.set_both_flows(Flow::Pass));
    wait_until("the clean-up", async || {
        count_lock_keys(&servers).await == 0
    })
    .await;
}

#[tokio::test]
async fn a_majority_that_replies_after_the_lease_grants_nothing() {
    let (_servers, client) = start_five_servers().await;
    let lease = Duration::from_millis(30);
    client.for_each_proxy(|proxy| proxy.set_flow(Direction::Replies, Flow::Delay(lease)));
    let refused = client
        .acquire("lock", Claim::new(lease, Duration::ZERO))
        .await;
    assert!(matches!(refused, Err(LockError::Store(_))), "{refused:?}");
}

#[test]
fn a_list_that_is_no_quorum_is_refused() {
    for (urls, cause) in [
        ("h:1,h:2", "3, 5 or 7"),
        ("h:1,h:2,h:3,h:4", "3, 5 or 7"),
        ("h:1,h:2,h:1", "h:1 is listed twice"),
        ("redis://h/1,h:2,redis://:secret@H:6379/2", "listed twice"),
        ("localhost:1,127.0.0.1:1,h:2", "listed twice"),
    ] {
        let urls: Vec<_> = urls.split(',').collect();
        let error = Redlock::new(&urls).err().unwrap().to_string();
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn one_server_behind_two_addresses_is_refused() {
    let (servers, client) = start_five_servers().await;
    let alias = format!("redis://{}/1", client.proxies[0].address());
    // With the third paused, only the double vote could make a majority.
    servers[1].process().pause();
    let lock = Client::without_proxies(
        Redlock::new(&[servers[0].url(), alias, servers[1].url()]).unwrap(),
    );
    let error = lock.acquire("lock", long_wait_options()).await.unwrap_err();
    assert!(error.to_string().contains("listed twice"), "{error}");
}

#[tokio::test]
async fn a_server_paused_from_the_start_gets_no_backlog_of_requests() {
    let servers = try_join_all((0..3).map(|_| RedisServer::start()))
        .await
        .unwrap();
    let paused = &servers[0];
    paused.process().pause();
    let addresses: Vec<_> = servers.iter().map(RedisServer::address).collect();
    let client = Client::without_proxies(create_redlock(&addresses));
    for _ in 0..20 {
        client.must_acquire("stale").await.release().await.unwrap();
    }
    // Longer than a lock request waits for a server's `run_id`.
    tokio::time::sleep(SHORT_LEASE).await;
    let () = servers[1].query(&["CONFIG", "RESETSTAT"]).await.unwrap();
    paused.process().resume();

    let _guard = client.must_acquire("lock").await;
    wait_until("its vote", async || count_lock_keys(&servers).await == 3).await;
    assert!(count_calls(paused, "set").await <= count_calls(&servers[1], "set").await);
}
