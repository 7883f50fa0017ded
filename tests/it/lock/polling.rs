//! The locks that poll: how a process passes one on through Redis, and shares it with another.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;

use futures_util::future::{join_all, try_join_all};
use stocklock::harness::servers::RedisServer;
use stocklock::lock::TtlOwner;

use super::harness::*;
use super::redlock::create_redlock;
use crate::support::shop::count_calls;

fn create_client(servers: &[RedisServer]) -> Client {
    let addresses: Vec<SocketAddr> = servers.iter().map(RedisServer::address).collect();
    match servers.len() {
        1 => Client::without_proxies(TtlOwner::new(open_redis(&addresses))),
        _ => Client::without_proxies(create_redlock(&addresses)),
    }
}

async fn start_servers(count: usize) -> Vec<RedisServer> {
    let starting = (0..count).map(|_| RedisServer::start());
    try_join_all(starting).await.unwrap()
}

/// Runs 16 buyers on each client until there have been `sales`. Returns each sale's client.
async fn run_sales(clients: &[Client], server: &RedisServer, sales: usize) -> Vec<usize> {
    let history = RefCell::new(Vec::new());
    let is_held = Cell::new(false);
    let store = redis::Client::open(server.url()).unwrap();
    let store = store.get_multiplexed_async_connection().await.unwrap();
    let buy = async |buyer: usize| {
        let client = buyer % clients.len();
        let mut store = store.clone();
        while history.borrow().len() < sales {
            let guard = clients[client].must_acquire("lock").await;
            assert!(!is_held.replace(true), "two holders overlapped");
            redis::cmd("PING").exec_async(&mut store).await.unwrap();
            history.borrow_mut().push(client);
            is_held.set(false);
            guard.release().await.unwrap();
        }
    };
    join_all((0..16 * clients.len()).map(buy)).await;
    history.into_inner()
}

#[tokio::test]
async fn each_holder_locks_and_unlocks_in_redis_and_few_attempts_fail() {
    for count in [1, 3] {
        let servers = start_servers(count).await;
        let sales = run_sales(&[create_client(&servers)], &servers[0], 500)
            .await
            .len() as u64;
        let total = async |command| {
            let counts = join_all(servers.iter().map(|server| count_calls(server, command))).await;
            counts.into_iter().sum::<u64>()
        };
        let all = count as u64;
        let majority = count as u64 / 2 + 1;
        assert!(total("del").await >= sales * majority);
        let attempt_count = total("set").await / all;
        assert!(
            attempt_count < sales * 3 / 2,
            "{attempt_count} attempts for {sales} sales"
        );
    }
}

#[tokio::test]
async fn two_processes_get_even_shares() {
    for count in [1, 3] {
        let servers = start_servers(count).await;
        let clients = [create_client(&servers), create_client(&servers)];
        let history = run_sales(&clients, &servers[0], 3000).await;
        let share = history.iter().filter(|&&client| client == 0).count() * 100 / history.len();
        assert!((30..=70).contains(&share), "{share}% on {count} servers");
    }
}
