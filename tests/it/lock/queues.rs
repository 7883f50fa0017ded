//! Faults that have been reported against locks that queue at etcd, ZooKeeper or Postgres.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::future::join_all;
use serde_json::{Value, json};
use stocklock::harness::faults::Fault;
use stocklock::harness::proxy::{Flow, Proxy};
use stocklock::harness::servers::{EtcdServer, PostgresServer, ZooKeeperServer};
use stocklock::lock::{Claim, Etcd, PostgresAdvisory, ZooKeeper};
use stocklock::store::Postgres;
use zookeeper_client::{Acls, CreateMode};

use super::harness::*;

/// One waiter times out, and one is cancelled.
async fn abandon_two_waits(client: &Client, queue_length: impl AsyncFn() -> usize) {
    assert!(
        !client
            .can_acquire("lock", Claim::new(LONG_LEASE, Duration::from_millis(100)))
            .await
    );
    assert_eq!(queue_length().await, 1);
    let waiter = client
        .spawn_waiter("lock", Claim::new(LONG_LEASE, LONG_LEASE))
        .await;
    wait_until("the waiter to queue", async || queue_length().await == 2).await;
    cancel(waiter).await;
    wait_until("the waiter to leave", async || queue_length().await == 1).await;
}

async fn call_etcd(server: &EtcdServer, method: &str, request: Value) -> Value {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let post = http.post(format!("{}/v3/{method}", server.url()));
    post.json(&request)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap()
}

/// The leases of the keys in the queue, oldest first.
async fn list_etcd_queue(server: &EtcdServer) -> Vec<Value> {
    let key = BASE64.encode("lock/");
    let end = BASE64.encode("lock0");
    let range =
        json!({"key": key, "range_end": end, "sort_target": "CREATE", "sort_order": "ASCEND"});
    let reply = call_etcd(server, "kv/range", range).await;
    let entries = reply["kvs"].as_array().into_iter().flatten();
    entries.map(|entry| entry["lease"].clone()).collect()
}

#[tokio::test]
async fn etcd_callers_share_no_lease_and_leave_none_behind() {
    let server = EtcdServer::start().await.unwrap();
    let client = Client::without_proxies(Etcd::new(&server.url()).unwrap());
    let guard = client.must_acquire("lock").await;
    // On a shared lease, a second caller would have the holder's key, and the lock.
    abandon_two_waits(&client, async || list_etcd_queue(&server).await.len()).await;
    guard.release().await.unwrap();
    let leases = async || call_etcd(&server, "lease/leases", json!({})).await;
    wait_until("the leases to be revoked", async || {
        leases().await["leases"].is_null()
    })
    .await;
}

#[tokio::test]
async fn an_etcd_waiter_whose_lease_ended_is_not_granted_the_lock() {
    let server = EtcdServer::start().await.unwrap();
    let [a, b, c] = [(); 3].map(|()| Client::without_proxies(Etcd::new(&server.url()).unwrap()));
    let first = a.must_acquire("lock").await;
    let expired = b.spawn_waiter("lock", long_wait_options()).await;
    let third = c.spawn_waiter("lock", long_wait_options()).await;
    let lease = list_etcd_queue(&server).await.remove(1);
    call_etcd(&server, "lease/revoke", json!({"ID": lease})).await;
    first.release().await.unwrap();

    let third = third.await.unwrap().unwrap();
    wait_until("it to queue again", async || {
        list_etcd_queue(&server).await.len() == 2
    })
    .await;
    assert!(!expired.is_finished());
    let token = third.token();
    drop(third);
    assert!(expired.await.unwrap().unwrap().token() > token);
}

#[tokio::test]
async fn zookeeper_keeps_no_node_of_a_cancelled_caller() {
    let server = ZooKeeperServer::start().await.unwrap();
    let client = Client::new(&[server.address()], |addresses| {
        Arc::new(ZooKeeper::new(&addresses[0].to_string()).unwrap())
    });
    let inspector = zookeeper_client::Client::connect(&server.address().to_string())
        .await
        .unwrap();
    let nodes = async || {
        inspector
            .list_children(&client.key("lock"))
            .await
            .unwrap()
            .len()
    };

    let _held = client.must_acquire("lock").await;
    abandon_two_waits(&client, nodes).await;

    // The holder keeps the session alive, so a node whose creation got no reply would stay.
    let task = client.spawn_with_reply_fault("lock", Flow::Drop).await;
    wait_until("the node", async || nodes().await == 2).await;
    client.for_each_proxy(Proxy::close_connections);
    client.for_each_proxy(Proxy::heal);
    task.await.unwrap().unwrap_err();
    wait_until("the orphan to be deleted", async || nodes().await == 1).await;
}

/// Creates `queue` with `number` as its next sequence number. No request sets that counter, so this
/// edits the transaction that created a child, and makes the server replay its log.
async fn create_zookeeper_queue(server: &ZooKeeperServer, queue: &str, number: i32) {
    const FILE_HEADER_BYTES: usize = 16;
    /// An Adler-32 checksum in 8 bytes, and the transaction's length in 4.
    const ENTRY_HEADER_BYTES: usize = 12;
    /// The end of the node's ACL and its `ephemeral` flag. The parent's counter follows.
    const BEFORE_COUNTER: &[u8] = b"anyone\0";
    let find =
        |bytes: &[u8], pattern: &[u8]| bytes.windows(pattern.len()).position(|it| it == pattern);
    let address = server.address().to_string();
    let child = format!("{queue}/child");
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let client = zookeeper_client::Client::connect(&address).await.unwrap();
    client.mkdir(queue, &options).await.unwrap();
    client.create(&child, &[], &options).await.unwrap();
    client.delete(&child, None).await.unwrap();
    server.process().kill();

    let path = server.process().directory().join("data/version-2/log.1");
    let mut log = std::fs::read(&path).unwrap();
    let mut entries = &mut log[FILE_HEADER_BYTES..];
    let (header, transaction) = loop {
        let header = entries.split_off_mut(..ENTRY_HEADER_BYTES).unwrap();
        let length = u32::from_be_bytes(header[8..].try_into().unwrap());
        let transaction = entries.split_off_mut(..length as usize).unwrap();
        assert_eq!(entries.split_off_first_mut(), Some(&mut b'B'));
        if find(transaction, child.as_bytes()).is_some() {
            break (header, transaction);
        }
    };
    let offset = find(transaction, BEFORE_COUNTER).unwrap() + BEFORE_COUNTER.len();
    transaction[offset..][..4].copy_from_slice(&number.to_be_bytes());
    header[..8].copy_from_slice(&compute_adler32(transaction).to_be_bytes());
    std::fs::write(path, log).unwrap();
    server.process().restart().await.unwrap();
}

fn compute_adler32(bytes: &[u8]) -> u64 {
    const MODULUS: u64 = 65_521;
    let (low, high) = bytes.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u64::from(byte)) % MODULUS;
        (low, (high + low) % MODULUS)
    });
    high << 16 | low
}

/// A server and 8 clients. The queue of the lock called `lock` has `number` as its next sequence number.
async fn start_zookeeper_at_number(number: i32) -> (ZooKeeperServer, [Client; 8]) {
    let server = ZooKeeperServer::start().await.unwrap();
    let address = server.address().to_string();
    let clients = [(); 8].map(|()| Client::without_proxies(ZooKeeper::new(&address).unwrap()));
    create_zookeeper_queue(&server, &clients[0].key("lock"), number).await;
    (server, clients)
}

async fn list_sequence_numbers(server: &ZooKeeperServer, queue: &str) -> Vec<i32> {
    let client = zookeeper_client::Client::connect(&server.address().to_string()).await;
    let nodes = client.unwrap().list_children(queue).await.unwrap();
    let parse_number = |node: &String| node.rsplit_once('_').unwrap().1.parse().unwrap();
    nodes.iter().map(parse_number).collect()
}

#[tokio::test]
async fn zookeeper_has_one_holder_and_increasing_tokens_when_its_sequence_numbers_run_out() {
    let (server, clients) = start_zookeeper_at_number(i32::MAX - 1).await;
    let queue = clients[0].key("lock");
    let first = clients[0].must_acquire("lock").await;
    assert_eq!(list_sequence_numbers(&server, &queue).await, [i32::MAX - 1]);
    assert!(!clients[1].can_acquire("lock", no_wait_options()).await);

    let tokens = parking_lot::Mutex::new(vec![first.token().unwrap()]);
    let is_held = AtomicBool::new(true);
    let contenders = join_all(clients[1..].iter().map(async |client| {
        for _ in 0..10 {
            let guard = client.must_acquire("lock").await;
            assert!(!is_held.swap(true, Ordering::SeqCst), "two holders");
            tokens.lock().push(guard.token().unwrap());
            tokio::time::sleep(Duration::from_millis(10)).await;
            is_held.store(false, Ordering::SeqCst);
            guard.release().await.unwrap();
        }
    }));
    let release = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        is_held.store(false, Ordering::SeqCst);
        first.release().await.unwrap();
    };
    tokio::join!(contenders, release);
    let tokens = tokens.into_inner();
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn a_free_zookeeper_lock_without_sequence_numbers_is_acquired_without_a_wait() {
    let (server, [client, ..]) = start_zookeeper_at_number(i32::MAX).await;
    let _guard = client.acquire("lock", no_wait_options()).await.unwrap();
    assert_eq!(
        list_sequence_numbers(&server, &client.key("lock")).await,
        [0]
    );
}

#[tokio::test]
async fn postgres_keeps_no_lock_or_transaction_and_serves_200_buyers_on_a_pool_of_2() {
    let server = PostgresServer::start().await.unwrap();
    let pool = || Postgres::open(&server.url(), 2).unwrap();
    let client = Client::without_proxies(PostgresAdvisory::new(pool()));
    let inspector = pool().get_connection().await.unwrap();
    let count = async |rows: &str| {
        let sql = format!("SELECT count(*) FROM {rows}");
        inspector
            .query_one(&sql, &[])
            .await
            .unwrap()
            .get::<_, i64>(0) as usize
    };
    let locks = async || count("pg_locks WHERE locktype = 'advisory'").await;
    let transactions = "pg_stat_activity WHERE state LIKE 'idle in transaction%'";

    let guard = client.must_acquire("lock").await;
    abandon_two_waits(&client, locks).await;
    wait_until("the rollback", async || count(transactions).await == 1).await;
    guard.release().await.unwrap();

    for items in [1, 20] {
        let buy = async |buyer| {
            client
                .can_acquire(&format!("item {}", buyer % items), long_wait_options())
                .await
        };
        assert_eq!(join_all((0..200).map(buy)).await, [true; 200]);
    }
    assert_eq!((locks().await, count(transactions).await), (0, 0));
}

#[tokio::test]
async fn postgres_tokens_increase_across_a_crash_and_need_no_privileges() {
    let server = PostgresServer::start().await.unwrap();
    let admin = Postgres::open(&server.url(), 1).unwrap();
    let setup = "CREATE ROLE plain LOGIN; ALTER ROLE plain SET synchronous_commit = off";
    let admin = admin.get_connection().await.unwrap();
    admin.batch_execute(setup).await.unwrap();
    let url = server.url().replace("//postgres@", "//plain@");

    let mut tokens = Vec::new();
    for _ in 0..3 {
        let client =
            Client::without_proxies(PostgresAdvisory::new(Postgres::open(&url, 1).unwrap()));
        for _ in 0..5 {
            let guard = client.must_acquire("lock").await;
            tokens.push(guard.token().unwrap());
            guard.release().await.unwrap();
        }
        let held_at_the_crash = client.must_acquire("lock").await;
        tokens.push(held_at_the_crash.token().unwrap());
        let crash = Fault::Kill(server.process());
        crash.inject().await.unwrap();
        crash.heal().await.unwrap();
    }
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn the_error_for_an_invalid_address_omits_the_password() {
    for url in [
        "https://host",
        "http://user:secret@host",
        "http://",
        "host:1,",
        "host:1,https://host",
    ] {
        assert!(!Etcd::new(url).err().unwrap().to_string().contains("secret"));
    }
    for servers in ["", "host:port", "host:1,", "user:secret@host:1"] {
        assert!(
            !ZooKeeper::new(servers)
                .err()
                .unwrap()
                .to_string()
                .contains("secret")
        );
    }
}
