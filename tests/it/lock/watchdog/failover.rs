//! Locking continues, wake-ups included, after Redis restarts, fails over or moves a slot.

use stocklock::harness::servers::{RedisCluster, SentinelGroup};
use stocklock::store::{Redis, Topology};

use super::*;

fn create_clients(topology: &Topology) -> [Client; 2] {
    [(); 2].map(|()| {
        Client::without_proxies(Fenced::new(
            Redis::new(topology.clone(), None, None).unwrap(),
        ))
    })
}

async fn wait_until_recovered(clients: [&Client; 2]) {
    for client in clients {
        let can_lock = async || client.acquire("lock", short_lease_options()).await.is_ok();
        wait_until("the lock to work again", can_lock).await;
    }
}

#[tokio::test]
async fn after_a_restart() {
    let (server, a, b) = start_two_clients().await;
    assert_woken_by_message(&server, "NUMSUB", &a, &b).await;
    let stale_guard = a.acquire("lock", short_lease_options()).await.unwrap();
    server.process().restart().await.unwrap();
    await_with_timeout(stale_guard.lost()).await;
    drop(stale_guard);
    wait_until_recovered([&a, &b]).await;
    assert_woken_by_message(&server, "NUMSUB", &a, &b).await;
}

#[tokio::test]
async fn under_sentinel() {
    let group = SentinelGroup::start(1).await.unwrap();
    let [a, b] = create_clients(&Topology::Sentinel {
        sentinels: group.urls(),
        primary_name: SentinelGroup::NAME.into(),
    });
    wait_until_recovered([&a, &b]).await;
    let promoted = group.fail_over().await.unwrap();
    wait_until_recovered([&a, &b]).await;
    assert_woken_by_message(promoted, "NUMSUB", &a, &b).await;
}

#[tokio::test]
async fn on_a_cluster_whose_slot_moves() {
    let cluster = RedisCluster::start(0).await.unwrap();
    let [a, b] = create_clients(&Topology::Cluster(cluster.urls()));
    let first = cluster.wait_for_primary("lock").await.unwrap();
    for _ in 0..2 {
        assert_woken_by_message(first, "SHARDNUMSUB", &a, &b).await;
    }
    assert!(a.can_acquire("shop:{tagged}:lock", no_wait_options()).await);

    let guard = a.must_acquire("lock").await;
    let waiter = b.spawn_waiter("lock", long_wait_options()).await;
    wait_for_subscribers(first, "SHARDNUMSUB", 1).await;
    let second = cluster.move_slot("lock").await.unwrap();
    wait_for_subscribers(second, "SHARDNUMSUB", 1).await;
    assert_eq!(guard.release().await.unwrap(), Release::Released);
    drop(waiter.await.unwrap().unwrap());
    assert_woken_by_message(second, "SHARDNUMSUB", &a, &b).await;
}
