//! Helpers that run a shop and its subcommands on real stores, and inspect those stores.

use std::ffi::OsStr;

use serde_json::Value;
use stocklock::harness::servers::{
    Instance, PostgresServer, RedisBuilder, RedisCluster, RedisServer,
};
use stocklock::process::{ProcessError, StartFailure, find_program, wait_for};
use tokio_postgres::NoTls;

use super::api::{Api, BINARY, Reply};

/// A durable server of `program`, which is `redis-server` or `valkey-server`.
pub fn configure_durable_redis(program: &str) -> RedisBuilder {
    let program = find_program(&[program]).expect("scripts/setup installs it");
    RedisServer::builder().program(program).durable()
}

/// Starts an instance, and waits until it is ready.
pub async fn start_shop(arguments: &[&str]) -> (Instance, Api) {
    let instance = Instance::start(BINARY, arguments).await.unwrap();
    let api = Api::new(&instance);
    wait_for_status(200, || api.get("/readyz")).await;
    (instance, api)
}

/// Asserts that an instance exits during startup, and returns its output.
pub async fn expect_startup_failure(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    let started = Instance::start(BINARY, arguments).await;
    match started.map_err(anyhow::Error::downcast) {
        Err(Ok(ProcessError::Start {
            failure: StartFailure::Exited(status),
            log,
            ..
        })) if status.code().is_some() => log,
        other => panic!("expected a startup failure, got {other:?}"),
    }
}

/// Repeats a request until its response has `status`.
pub async fn wait_for_status<F: Future<Output = Reply>>(
    status: u16,
    request: impl Fn() -> F,
) -> Reply {
    let try_request = || async { Some(request().await).filter(|reply| reply.status == status) };
    match wait_for("a status", try_request).await {
        Ok(reply) => reply,
        Err(_) => panic!(
            "timed out waiting for status {status}: {:?}",
            request().await
        ),
    }
}

/// The report of `stocklock audit`, whose exit status must agree with it.
pub async fn run_audit(arguments: &[impl AsRef<OsStr>]) -> Value {
    // One shard sells again before every node has learnt of a failover, and an audit reads them all.
    // Only an audit that could not reach its data is repeated, never one that gave a report.
    const TRANSIENT_ERRORS: [&str; 3] = ["CLUSTERDOWN", "LOADING", "cannot connect to Redis"];
    let run = || async {
        let mut audit = tokio::process::Command::new(BINARY);
        let output = audit.args(["audit", "--json"]).args(arguments).output();
        let output = output.await.unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        let is_transient = output.stdout.is_empty()
            && TRANSIENT_ERRORS
                .iter()
                .any(|message| error.contains(message));
        (!is_transient).then_some(output)
    };
    let output = wait_for("Redis to serve an audit", run).await.unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["ok"], output.status.success());
    report
}

/// Runs an audit, and asserts that it finds no problem.
pub async fn run_clean_audit(arguments: &[impl AsRef<OsStr>]) -> Value {
    let report = run_audit(arguments).await;
    assert_eq!(report["ok"], true, "{report}");
    report
}

/// The rows of a query, unless it fails.
pub async fn query_rows(postgres: &PostgresServer, sql: &str) -> Option<Vec<tokio_postgres::Row>> {
    let (client, connection) = tokio_postgres::connect(&postgres.url(), NoTls).await.ok()?;
    tokio::spawn(connection);
    client.query(sql, &[]).await.ok()
}

/// A database as the first release left it.
pub const FIRST_RELEASE: &str = concat!(
    include_str!("../../../migrations/V1__ledger.sql"),
    include_str!("../../../migrations/V2__lab_stock.sql"),
    "CREATE TABLE stocklock_migrations (version int4 PRIMARY KEY, name varchar(255), \
         applied_on varchar(255), checksum varchar(255)); \
     INSERT INTO stocklock_migrations VALUES \
         (1, 'ledger', '2027-01-02T16:42:16.225427662Z', '2491258964836267271'), \
         (2, 'lab_stock', '2027-01-02T16:42:16.225472316Z', '7970768418647974823')"
);

/// Waits until `primary` has a replica that holds all that it held when this was called.
pub async fn wait_until_replicated(primary: &RedisServer) {
    primary.wait_for_replica().await.unwrap();
}

/// The keys that hold the items of a shop on `cluster`, in order.
pub async fn list_item_keys(cluster: &RedisCluster) -> Vec<String> {
    let mut keys = std::collections::BTreeSet::new();
    for node in cluster.nodes() {
        keys.extend(
            node.query::<Vec<String>>(&["KEYS", "*:stock"])
                .await
                .unwrap(),
        );
    }
    keys.into_iter().collect()
}

/// How many times `server` has run `command`, in scripts or out of them.
pub async fn count_calls(server: &RedisServer, command: &str) -> u64 {
    let stats: String = server.query(&["INFO", "commandstats"]).await.unwrap();
    let rest = stats.split_once(&format!("cmdstat_{command}:calls="));
    rest.map_or(0, |(_, rest)| {
        rest.split(',').next().unwrap().parse().unwrap()
    })
}

/// Runs a subcommand. Returns whether it succeeded, and its stdout and stderr.
pub async fn run_subcommand(name: &str, arguments: &[impl AsRef<OsStr>]) -> (bool, String) {
    let mut command = tokio::process::Command::new(BINARY);
    let output = command.arg(name).args(arguments).output().await.unwrap();
    let text = [output.stdout, output.stderr].concat();
    (output.status.success(), String::from_utf8(text).unwrap())
}

/// The report of a `stocklock restore` after which the shop sells.
pub async fn run_restore(arguments: &[&str]) -> Value {
    let (succeeded, text) = run_subcommand("restore", &[arguments, &["--json"]].concat()).await;
    assert!(succeeded, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Starts an instance on a Redis that need not be durable.
pub async fn start_disposable_instance(redis: &RedisServer, flags: &[&str]) -> (Instance, Api) {
    let url = redis.url();
    let flags = [&["--redis", &url, "--disposable"], flags].concat();
    let instance = Instance::start(BINARY, flags).await.unwrap();
    let api = Api::new(&instance);
    (instance, api)
}
