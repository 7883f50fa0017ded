//! etcd and ZooKeeper on three servers, of which some crash or stop responding.

use std::net::SocketAddr;

use stocklock::harness::deployment::{Deployment, DeploymentConfig, ServerPool};
use stocklock::harness::faults::Fault;
use stocklock::harness::servers::{Ensemble, EtcdServer, ZooKeeperServer};
use stocklock::lock::{Claim, Etcd, Release, ZooKeeper};
use stocklock::strategy::Server;

use super::harness::*;

fn join_addresses(addresses: &[SocketAddr]) -> String {
    let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    addresses.join(",")
}

fn connect_etcd(addresses: &[SocketAddr]) -> Client {
    Client::without_proxies(Etcd::new(&join_addresses(addresses)).unwrap())
}

fn connect_zookeeper(addresses: &[SocketAddr]) -> Client {
    Client::without_proxies(ZooKeeper::new(&join_addresses(addresses)).unwrap())
}

/// Once with a follower that never got the lock, and once with all three in sync.
async fn assert_survives_leader_loss(cluster: Ensemble, connect: fn(&[SocketAddr]) -> Client) {
    for has_a_lagging_follower in [true, false] {
        let old_leader = cluster.wait_for_leader().await.unwrap().address();
        let mut addresses = cluster.addresses();
        addresses.sort_by_key(|&address| address != old_leader);
        let [a, b, c] = [(); 3].map(|()| connect(&addresses));
        if has_a_lagging_follower {
            Fault::LagFollower(&cluster).inject().await.unwrap();
            assert_eq!(cluster.iter_running().count(), 2);
        }
        let guard = a.must_acquire("lock").await;
        let waiter = b
            .spawn_waiter("lock", Claim::new(LONG_LEASE, LONG_LEASE))
            .await;

        Fault::KillLeader(&cluster).inject().await.unwrap();
        assert_ne!(
            cluster.wait_for_leader().await.unwrap().address(),
            old_leader
        );
        assert!(!c.can_acquire("lock", no_wait_options()).await);
        assert!(!waiter.is_finished() && !guard.is_lost());
        let is_confirmed = async || matches!(guard.token_above(0).await, Ok(Some(_)));
        wait_until("the new leader to know the holder", is_confirmed).await;

        let token = guard.token();
        assert_eq!(guard.release().await.unwrap(), Release::Released);
        let next = await_with_timeout(waiter).await.unwrap().unwrap();
        assert!(next.token() > token);
        next.release().await.unwrap();
        Fault::KillLeader(&cluster).heal().await.unwrap();
        assert_eq!(cluster.iter_running().count(), 3);
    }
}

#[tokio::test]
async fn an_etcd_holder_and_waiter_survive_the_loss_of_the_leader() {
    assert_survives_leader_loss(EtcdServer::start_cluster().await.unwrap(), connect_etcd).await;
}

#[tokio::test]
async fn a_zookeeper_holder_and_waiter_survive_the_loss_of_the_leader() {
    assert_survives_leader_loss(
        ZooKeeperServer::start_cluster().await.unwrap(),
        connect_zookeeper,
    )
    .await;
}

#[tokio::test]
async fn a_deployment_sells_through_the_failover_of_its_own_cluster() {
    let pool = ServerPool::new(env!("CARGO_BIN_EXE_stocklock"));
    for (server, name) in [(Server::Etcd, "etcd"), (Server::ZooKeeper, "zookeeper")] {
        let config = DeploymentConfig {
            instances: vec![Vec::new()],
            lock_servers_for: Some(server),
            ..DeploymentConfig::default()
        };
        let lab = Deployment::start(&pool, &config).await.unwrap();
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let url = lab.instances[0].url();
        let before = lab.find_lock_primary_addresses().await.unwrap();
        let locks = &lab.lock_servers[0];
        locks.build_lag_fault().unwrap().inject().await.unwrap();
        assert!(locks.build_lag_fault().is_none());
        locks
            .build_failover_fault()
            .unwrap()
            .inject()
            .await
            .unwrap();
        assert_ne!(lab.find_lock_primary_addresses().await.unwrap(), before);

        let stock = http.put(format!("{url}/stock/tea?strategy={name}"));
        let sell = http.post(format!("{url}/deduct_stock/{name}?sku=tea"));
        for request in [stock.json(&serde_json::json!({"stock": 1})), sell] {
            assert_eq!(request.send().await.unwrap().status(), 200, "{name}");
        }
    }
}

#[tokio::test]
async fn an_etcd_waiter_fails_over_from_an_unresponsive_endpoint() {
    let cluster = EtcdServer::start_cluster().await.unwrap();
    let leader = cluster.wait_for_leader().await.unwrap().address();
    let follower = cluster
        .iter_running()
        .find(|it| it.address() != leader)
        .unwrap();
    let guard = connect_etcd(&[leader]).must_acquire("lock").await;
    let b = connect_etcd(&[follower.address(), leader]);
    let waiter = b.spawn_waiter("lock", long_wait_options()).await;
    follower.process().pause();
    guard.release().await.unwrap();
    drop(waiter.await.unwrap().unwrap());
}

#[tokio::test]
async fn a_partitioned_zookeeper_server_cannot_renew_a_lease() {
    let cluster = ZooKeeperServer::start_cluster().await.unwrap();
    let leader = cluster.wait_for_leader().await.unwrap().address();
    let mut followers = cluster.iter_running().map(|it| it.address());
    let follower = followers.find(|&address| address != leader).unwrap();
    let reader = zookeeper_client::Client::connect(&follower.to_string()).await;
    let reader = reader.unwrap();
    let client = connect_zookeeper(&[follower]);
    let guard = client.acquire("lock", short_lease_options()).await.unwrap();

    let others = cluster.iter_running().filter(|it| it.address() != follower);
    others.for_each(|member| member.process().pause());
    await_with_timeout(guard.lost()).await;
    let nodes = reader.list_children(&client.key("lock")).await;
    assert_eq!(nodes.unwrap().len(), 1, "the server still serves reads");
}
