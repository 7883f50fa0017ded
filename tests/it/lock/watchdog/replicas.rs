//! Locking and renewing wait for the replicas that are connected.

use stocklock::harness::faults::{Fault, ReplicaPair};
use stocklock::lock::LockError;

use super::*;

async fn start_replica(primary: &RedisServer) -> RedisServer {
    let replica = RedisServer::start().await.unwrap();
    replica.replicate_from(primary).await.unwrap();
    // Replication starts shortly after the initial sync.
    let marker = replica.url();
    primary.query::<()>(&["SET", &marker, ""]).await.unwrap();
    let has_marker = async || replica.query(&["EXISTS", &marker]).await.unwrap();
    wait_until("the replica to follow", has_marker).await;
    replica
}

async fn has_lock(server: &RedisServer) -> bool {
    !get_hold_counts(server).await.is_empty()
}

#[tokio::test]
async fn a_lock_that_no_replica_confirms_is_refused_and_undone() {
    let (primary, a, _) = start_two_clients().await;
    a.warm_up("lock").await;
    let replica = start_replica(&primary).await;
    let guard = a.must_acquire("lock").await;
    assert!(has_lock(&replica).await);
    guard.release().await.unwrap();

    replica.process().pause();
    let refused = a.acquire("lock", long_wait_options()).await;
    assert!(
        matches!(&refused, Err(LockError::Store(error)) if error.to_string().contains("replica")),
        "{refused:?}"
    );
    assert!(!has_lock(&primary).await);

    let second = start_replica(&primary).await;
    let _guard = a.must_acquire("lock").await;
    assert!(has_lock(&second).await, "one of two is enough");
}

#[tokio::test]
async fn a_renewal_that_no_replica_confirms_does_not_count() {
    let (primary, a, _) = start_two_clients().await;
    let replica = start_replica(&primary).await;
    let guard = a.acquire("lock", short_lease_options()).await.unwrap();
    replica.process().pause();
    await_with_timeout(guard.lost()).await;
}

#[tokio::test]
async fn a_replica_whose_link_is_closed_is_not_waited_for() {
    let (primary, a, _) = start_two_clients().await;
    let replica = start_replica(&primary).await;
    a.warm_up("lock").await;
    let primary = &primary;
    let replica = &replica;
    let lag = Fault::LagReplica(ReplicaPair { primary, replica });
    lag.inject().await.unwrap();
    let _guard = a.must_acquire("lock").await;
    assert!(!has_lock(replica).await);
}

#[tokio::test]
async fn a_login_that_may_not_count_or_wait_still_locks() {
    let (primary, a, _) = start_two_clients().await;
    let _replica = start_replica(&primary).await;
    for forbidden in ["-wait", "-info"] {
        let forbid = ["ACL", "SETUSER", "default", forbidden];
        primary.query::<()>(&forbid).await.unwrap();
        assert!(
            a.can_acquire("lock", no_wait_options()).await,
            "{forbidden}"
        );
    }
}

#[tokio::test]
async fn a_client_that_only_reads_the_replication_stream_is_not_waited_for() {
    let (primary, a, _) = start_two_clients().await;
    // What `redis-cli --replica` sends.
    let mut client = tokio::net::TcpStream::connect(primary.address())
        .await
        .unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut client, b"SYNC\r\n")
        .await
        .unwrap();
    let is_online = async || {
        primary
            .get_info_field::<String>("slave0")
            .await
            .is_some_and(|line| line.contains("state=online"))
    };
    wait_until("the client to be listed", is_online).await;
    a.must_acquire("lock").await.release().await.unwrap();
}
