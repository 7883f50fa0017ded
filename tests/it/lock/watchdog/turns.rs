//! Passing the lock between local holders, and sharing it between processes.

use std::cell::{Cell, RefCell};

use futures_util::future::join_all;

use super::*;
use crate::support::shop::count_calls;

/// Runs 32 buyers on each client until there have been `sales`. Returns each sale's client and
/// token.
async fn run_sales(clients: &[&Client], sales: usize) -> Vec<(usize, u64)> {
    let history = RefCell::new(Vec::new());
    let is_held = Cell::new(false);
    let buy = async |buyer: usize| {
        let client = buyer % clients.len();
        while history.borrow().len() < sales {
            let guard = clients[client].must_acquire("lock").await;
            assert!(!is_held.replace(true), "two holders overlapped");
            tokio::task::yield_now().await;
            history.borrow_mut().push((client, guard.token().unwrap()));
            is_held.set(false);
            assert_eq!(guard.release().await.unwrap(), Release::Released);
        }
    };
    join_all((0..32 * clients.len()).map(buy)).await;
    history.into_inner()
}

#[tokio::test]
async fn local_holders_share_round_trips() {
    let (server, a, _) = start_two_clients().await;
    let sales = run_sales(&[&a], 1000).await.len();
    let stats: String = server.query(&["INFO", "commandstats"]).await.unwrap();
    let (_, rest) = stats.split_once("cmdstat_evalsha:calls=").unwrap();
    let (calls, _) = rest.split_once(',').unwrap();
    assert!(calls.parse::<usize>().unwrap() < sales, "{stats}");
}

#[tokio::test]
async fn without_handover_each_holder_locks_and_unlocks_in_redis() {
    let server = RedisServer::start().await.unwrap();
    let client =
        Client::without_proxies(Fenced::new(open_redis(&[server.address()])).without_handover());
    let history = run_sales(&[&client], 200).await;
    assert!(
        history
            .iter()
            .map(|sale| sale.1)
            .eq(1..=history.len() as u64)
    );
    assert_eq!(count_calls(&server, "del").await, history.len() as u64);
}

#[tokio::test]
async fn two_processes_get_even_shares_and_rising_tokens() {
    let (_server, a, b) = start_two_clients().await;
    let history = run_sales(&[&a, &b], 6000).await;
    assert!(history.is_sorted_by(|a, b| a.1 < b.1));
    let share = history.iter().filter(|(client, _)| *client == 0).count() * 100 / history.len();
    assert!((35..=65).contains(&share), "{share}%");
}

#[tokio::test]
async fn a_waiter_inherits_no_other_lease_than_its_own() {
    let (server, a, _) = start_two_clients().await;
    for _ in 0..20 {
        let first = a.acquire("lock", short_lease_options()).await.unwrap();
        let waiter = a.spawn_waiter("lock", long_wait_options()).await;
        tokio::task::yield_now().await;
        first.release().await.unwrap();
        let guard = waiter.await.unwrap().unwrap();
        let ttl_ms: u128 = server.query(&["PTTL", "lock"]).await.unwrap();
        assert!(ttl_ms > SHORT_LEASE.as_millis());
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_lock_that_was_lost_during_long_work_is_not_handed_over() {
    let (_server, a, b) = start_two_clients().await;
    let first = a.must_acquire("lock").await;
    let waiter = a.spawn_waiter("lock", long_wait_options()).await;
    tokio::time::sleep(Duration::from_millis(20)).await;
    b.clear("lock").await.unwrap();
    let successor = b.must_acquire("lock").await;
    assert_eq!(first.release().await.unwrap(), Release::NotOurs);
    let token = successor.token();
    drop(successor);
    assert!(waiter.await.unwrap().unwrap().token() > token);
}

/// Buyers are cancelled at seeded times: queued, first in the queue, holding, and releasing.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn cancelling_at_any_time_keeps_exclusion_and_leaves_the_lock_free() {
    let (server, a, b) = start_two_clients().await;
    let last_token = Arc::new(tokio::sync::Mutex::new(None));
    let buyers = (0..16).map(|seed| {
        let client = [&a, &b][seed % 2].clone();
        let last_token = Arc::clone(&last_token);
        let mut random = fastrand::Rng::with_seed(seed as u64);
        tokio::spawn(async move {
            for _ in 0..300 {
                let sale = async {
                    let guard = client.must_acquire("lock").await;
                    let mut last = last_token.try_lock().expect("two holders overlapped");
                    assert!(std::mem::replace(&mut *last, guard.token()) < guard.token());
                    tokio::task::yield_now().await;
                    drop(last);
                    guard.release().await.unwrap();
                };
                _ = tokio::time::timeout(Duration::from_micros(random.u64(..3000)), sale).await;
            }
        })
    });
    futures_util::future::try_join_all(buyers).await.unwrap();
    assert!(last_token.lock().await.is_some());
    wait_until("the lock to be free", async || {
        get_hold_counts(&server).await.is_empty()
    })
    .await;
    wait_for_subscribers(&server, "NUMSUB", 0).await;
}

#[tokio::test]
async fn a_note_arrives_only_from_the_holder_just_before() {
    let (_server, a, b) = start_two_clients().await;
    let holders = Cell::new(0);
    let notes = Cell::new(0);
    let buy = async |buyer: usize| {
        while holders.get() < 2000 {
            let guard = [&a, &b][buyer % 2].must_acquire("lock").await;
            let number = holders.replace(holders.get() + 1);
            if let Some(note) = guard.take_note::<(i32, Option<u64>)>() {
                assert_eq!(note, (number - 1, guard.token()));
                notes.set(notes.get() + 1);
            }
            tokio::task::yield_now().await;
            // A holder that leaves none must not pass an older one on.
            if let Some(successor) = guard.successor().filter(|_| number % 3 != 0) {
                guard.leave_note((number, successor.token));
            }
            guard.release().await.unwrap();
        }
    };
    join_all((0..32).map(buy)).await;
    assert!(notes.get() > 0);
}
