//! The servers that the lab starts, and their processes.

use std::path::Path;

use stocklock::harness::servers::{
    EtcdServer, PostgresServer, RedisCluster, RedisServer, SentinelGroup, ZooKeeperServer,
};
use stocklock::process::wait_for;
use stocklock::process::{BuiltInRedis, ProcessError, find_program};
use stocklock::store::{Postgres, Redis};

async fn get_key(server: &RedisServer, key: &str) -> Option<String> {
    server.query(&["GET", key]).await.unwrap()
}

async fn set_key(server: &RedisServer, key: &str) {
    server.query::<()>(&["SET", key, "kept"]).await.unwrap();
}

async fn wait_for_copies(nodes: &[RedisServer], copies: usize) {
    wait_for("replication", || async {
        let mut found = 0;
        for node in nodes {
            found += node.query::<usize>(&["DBSIZE"]).await.ok()?;
        }
        (found == copies).then_some(())
    })
    .await
    .unwrap();
}

#[tokio::test]
async fn only_a_durable_redis_keeps_its_data_over_a_kill() {
    let valkey = find_program(&["valkey-server"]).expect("run scripts/setup");
    let plain = RedisServer::builder();
    for (builder, kept) in [
        (plain.clone(), None),
        (plain.clone().durable(), Some("kept")),
        (plain.program(valkey).durable(), Some("kept")),
    ] {
        let server = builder.start().await.unwrap();
        set_key(&server, "key").await;
        server.process().pause();
        server.process().restart().await.unwrap();
        assert_eq!(get_key(&server, "key").await.as_deref(), kept);
        let directory = server.process().directory().to_owned();
        assert!(server.process().terminate().await.unwrap().success());
        drop(server);
        assert!(!directory.exists());
    }
}

#[tokio::test]
async fn a_failed_start_shows_the_log() {
    let builder = RedisServer::builder().args(["--no-such-setting", "1"]);
    let error = builder.start().await.unwrap_err().to_string();
    assert!(error.contains("no-such-setting"), "{error}");
}

#[tokio::test]
async fn the_private_redis_locks_its_directory_and_restarts() {
    async fn increment(server: &BuiltInRedis, by: u32) -> Option<u32> {
        let mut command = redis::cmd("INCRBY");
        command.arg("count").arg(by);
        let redis = Redis::open(&server.url()).unwrap();
        redis.query("count", command).await.ok()
    }
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("a \"long\" name 库存 ".repeat(8));
    let server = BuiltInRedis::start(&directory).await.unwrap();
    assert_eq!(increment(&server, 7).await, Some(7));

    let second = BuiltInRedis::start(&directory).await;
    assert!(matches!(second, Err(ProcessError::DataDirectoryInUse(_))));

    server.process().kill();
    let recovered = wait_for("a restart", || increment(&server, 0)).await;
    assert_eq!(recovered.unwrap(), 7);

    server.stop().await.unwrap();
    let server = BuiltInRedis::start(&directory).await.unwrap();
    assert_eq!(increment(&server, 0).await, Some(7));
}

#[tokio::test]
async fn sentinels_promote_a_replica() {
    let group = SentinelGroup::start(1).await.unwrap();
    set_key(group.wait_for_primary().await.unwrap(), "key").await;
    wait_for_copies(group.nodes(), 2).await;
    let promoted = group.fail_over().await.unwrap();
    assert_eq!(promoted.address(), group.nodes()[1].address());
    assert!(get_key(promoted, "key").await.is_some());
}

#[tokio::test]
async fn a_cluster_keeps_a_key_through_a_failover_and_a_slot_move() {
    let cluster = RedisCluster::start(1).await.unwrap();
    let first = cluster.wait_for_primary("key").await.unwrap();
    set_key(first, "key").await;
    wait_for_copies(cluster.nodes(), 2).await;
    let second = cluster.fail_over("key").await.unwrap();
    let third = cluster.move_slot("key").await.unwrap();
    assert_ne!(first.address(), second.address());
    assert_ne!(second.address(), third.address());
    let owner = cluster.wait_for_primary("key").await.unwrap();
    assert_eq!(owner.address(), third.address());
    assert!(get_key(third, "key").await.is_some());
}

#[tokio::test]
async fn postgres_survives_a_kill_and_leaves_no_shared_memory() {
    let server = PostgresServer::start().await.unwrap();
    let connect = || async {
        let pool = Postgres::open(&server.url(), 1).unwrap();
        pool.get_connection().await.unwrap()
    };
    let before = connect().await;
    let create = "CREATE TABLE kept AS SELECT 7 AS n";
    before.batch_execute(create).await.unwrap();
    server.process().restart().await.unwrap();
    let row = connect().await.query_one("SELECT n FROM kept", &[]).await;
    assert_eq!(row.unwrap().get::<_, i32>(0), 7);

    let directory = server.process().directory().to_owned();
    let segment = read_segment_id(&directory);
    assert!(segment_exists(&segment));
    drop(server);
    let freed = || async { (!segment_exists(&segment)).then_some(()) };
    wait_for("the segment to be removed", freed).await.unwrap();
    assert!(!directory.exists());
}

fn read_segment_id(directory: &Path) -> String {
    let lock_file = std::fs::read_to_string(directory.join("data/postmaster.pid")).unwrap();
    let line = lock_file.lines().nth(6).unwrap();
    line.split_whitespace().nth(1).unwrap().to_owned()
}

fn segment_exists(id: &str) -> bool {
    let listing = std::process::Command::new("ipcs").arg("-m").output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    (listing.lines()).any(|line| line.split_whitespace().nth(1) == Some(id))
}

#[tokio::test]
async fn etcd_restarts_on_its_port() {
    let server = EtcdServer::start().await.unwrap();
    server.process().restart().await.unwrap();
    let health = reqwest::get(format!("{}/health", server.url())).await;
    assert!(health.unwrap().text().await.unwrap().contains("true"));
}

#[tokio::test]
async fn zookeeper_grants_short_sessions() {
    let server = ZooKeeperServer::start().await.unwrap();
    let second = std::time::Duration::from_secs(1);
    let address = server.address().to_string();
    let client = wait_for("a session", || async {
        let connector = zookeeper_client::Client::connector().with_session_timeout(second);
        connector.connect(&address).await.ok()
    });
    assert_eq!(client.await.unwrap().session_timeout(), second);
}
