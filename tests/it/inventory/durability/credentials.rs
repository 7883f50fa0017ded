//! Passwords, ACL users and TLS on every topology, and that no output contains a secret.

use std::process::Command;

use serde_json::json;
use stocklock::harness::port::Port;
use stocklock::harness::servers::Instance;
use stocklock::process::find_program;
use stocklock::process::{Launch, Process, TempDirectory, wait_for};
use stocklock::store::Redis;
use tempfile::TempDir;

use super::{SKU, buy, create_item, retry_until_sold};
use crate::support::api::{Api, BINARY};
use crate::support::shop::{configure_durable_redis, expect_startup_failure, wait_for_status};

/// Every secret in these tests contains this string.
const SECRET: &str = "hunter2";
/// The ACL rules that docs/operations.md lists.
const SHOP_USER: &str = "user shop on >shop-hunter2 ~stocklock:* +@read +@write +@scripting +@connection \
                         -@dangerous +time +wait +info +config|get +cluster|slots +cluster|nodes";
const LOGIN: [&str; 4] = [
    "--redis-username",
    "shop",
    "--redis-password",
    "shop-hunter2",
];

/// A private CA, and the certificate that it issued for 127.0.0.1.
struct CertificateAuthority(TempDir);

/// A server whose only port speaks TLS.
struct Server {
    process: Process,
    port: Port,
}

impl CertificateAuthority {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        for names in [
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ] {
            let request =
                format!("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {names}");
            let mut openssl = Command::new("openssl");
            let output = openssl
                .args(request.split_whitespace())
                .current_dir(&directory)
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        Self(directory)
    }

    fn get_path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    async fn start_server(
        &self,
        config: &str,
        arguments: &[&str],
        ready_text: &'static str,
    ) -> Server {
        let directory = TempDirectory::new().unwrap();
        let port = Port::reserve().unwrap();
        let [ca, certificate, key] =
            ["ca.pem", "server.pem", "server.key"].map(|name| self.get_path(name));
        let config = format!(
            "bind 127.0.0.1\nport 0\ntls-port {}\ntls-ca-cert-file {ca:?}\ntls-cert-file {certificate:?}\n\
             tls-key-file {key:?}\ntls-auth-clients no\ntls-replication yes\n{config}\n",
            port.to_argument()
        );
        std::fs::write(directory.path().join("server.conf"), config).unwrap();
        let launch = Launch::new(
            "Redis",
            find_program(&["redis-server"]).unwrap(),
            ready_text,
        );
        let process = Process::start(directory, launch.args(["server.conf"]).args(arguments));
        Server {
            process: process.await.unwrap(),
            port,
        }
    }

    async fn start_node(&self, config: &str) -> Server {
        let config = format!(
            "appendonly yes\nappendfsync always\nrepl-diskless-sync-delay 0\nunixsocket admin\n\
             requirepass admin-hunter2\nmasterauth admin-hunter2\n{SHOP_USER}\n{config}"
        );
        self.start_server(&config, &[], "eady to accept connections")
            .await
    }

    /// Sells, holds, confirms and reads through an instance that trusts this authority.
    async fn exercise_shop(&self, flags: &[&str]) {
        let flags = [flags, &["--log", "debug"]].concat();
        let trust = [("SSL_CERT_FILE", &*self.get_path("ca.pem"))];
        let instance = Instance::start_with_env(BINARY, flags, &trust)
            .await
            .unwrap();
        let api = Api::new(&instance);
        wait_for_status(200, || api.get("/readyz")).await;
        create_item(&api, 5).await;
        retry_until_sold(&api, "key").await;
        let hold = json!({ "sku": SKU, "hold_seconds": 600 });
        let hold = wait_for_status(200, || api.buy_with_key("hold", hold.clone()))
            .await
            .json;
        let confirm = format!("/orders/{}/confirm", hold["order_id"].as_str().unwrap());
        wait_for_status(200, || api.post(&confirm)).await;
        assert_eq!(api.get_counts(SKU).await, [5, 3, 2, 0]);
        assert_eq!(api.read_feed(SKU, 10).await.len(), 3);
        assert_no_secret(&instance.process().read_log());
    }
}

impl Server {
    fn get_url(&self, login: &str) -> String {
        format!("rediss://{login}{}", self.port.address())
    }

    async fn query_as_admin<T: redis::FromRedisValue>(&self, arguments: &[&str]) -> T {
        let socket = self.process.directory().join("admin");
        let redis = Redis::open(&format!("unix://{}?pass=admin-hunter2", socket.display()));
        let mut command = redis::Cmd::new();
        command.arg(arguments);
        redis.unwrap().query("", command).await.unwrap()
    }
}

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!text.is_empty() && !text.contains(SECRET), "{text}");
}

#[tokio::test]
async fn a_single_redis_accepts_tls_and_a_login_in_the_url() {
    let authority = CertificateAuthority::new();
    let redis = authority.start_node("").await;
    let url = redis.get_url("shop:shop-hunter2@");
    let flags = ["--redis", &url];
    let ((), untrusted) = tokio::join!(
        authority.exercise_shop(&flags),
        expect_startup_failure(flags)
    );
    assert!(untrusted.contains("certificate"), "{untrusted}");
    assert_no_secret(&untrusted);
}

#[tokio::test]
async fn sentinel_accepts_tls_and_a_password_of_its_own() {
    let authority = CertificateAuthority::new();
    let primary = authority.start_node("").await;
    let port = primary.port.to_argument();
    let _replica = authority
        .start_node(&format!("replicaof 127.0.0.1 {port}"))
        .await;
    let config = format!(
        "requirepass sentinel-hunter2\nsentinel monitor mymaster 127.0.0.1 {port} 1\n\
         sentinel auth-pass mymaster admin-hunter2"
    );
    let sentinel = authority
        .start_server(&config, &["--sentinel"], "+monitor")
        .await;
    let url = sentinel.get_url(":sentinel-hunter2@");
    authority
        .exercise_shop(&[&["--sentinel", &url], &LOGIN[..]].concat())
        .await;
}

#[tokio::test]
async fn a_cluster_accepts_tls_and_a_login() {
    let authority = CertificateAuthority::new();
    let mut shards = Vec::new();
    for (first, last) in [("0", "8191"), ("8192", "16383")] {
        let bus = Port::reserve().unwrap();
        let config = format!(
            "cluster-enabled yes\ntls-cluster yes\ncluster-port {}",
            bus.to_argument()
        );
        let node = authority.start_node(&config).await;
        let () = node
            .query_as_admin(&["CLUSTER", "ADDSLOTSRANGE", first, last])
            .await;
        shards.push((node, bus));
    }
    let (other, bus) = &shards[1];
    let meet = [
        "CLUSTER",
        "MEET",
        "127.0.0.1",
        &other.port.to_argument(),
        &bus.to_argument(),
    ];
    let () = shards[0].0.query_as_admin(&meet).await;
    for (node, _) in &shards {
        let is_up = || async {
            node.query_as_admin::<String>(&["CLUSTER", "INFO"])
                .await
                .contains("cluster_state:ok")
                .then_some(())
        };
        wait_for("the Cluster to form", is_up).await.unwrap();
    }
    authority
        .exercise_shop(&[&["--cluster", &other.get_url("")], &LOGIN[..]].concat())
        .await;
}

#[tokio::test]
async fn no_startup_error_contains_a_secret() {
    let redis = configure_durable_redis("redis-server").args(["--requirepass", "right"]);
    let redis = redis.start().await.unwrap();
    let closed = Port::reserve().unwrap();
    let address = redis.address();
    let closed = closed.address();
    let cases = [
        format!("--redis=redis://:hunter2@{address}"),
        format!("--redis=redis://nobody:hunter2@{closed}"),
        format!("--redis=http://:hunter2@{closed}"),
        format!("--redis=redis://:hunter2/x@{closed}"),
        format!("--sentinel=redis://:hunter2@{address}"),
        format!("--cluster={address} --redis-password=hunter2"),
        format!("--redis={address} --postgres=postgres://me:hunter2@{closed}/shop?sslmode=what"),
        format!("--redis=redis://:hunter2@{closed} --cluster=redis://:hunter2@{closed}"),
        "--token=hunter2é".to_owned(),
    ];
    let failures = cases
        .iter()
        .map(|flags| expect_startup_failure(flags.split(' ')));
    for message in futures_util::future::join_all(failures).await {
        assert_no_secret(&message);
    }
}

#[tokio::test]
async fn no_response_or_log_line_contains_a_secret_when_the_stores_fail() {
    let redis = configure_durable_redis("redis-server").args(["--requirepass", SECRET]);
    let redis = redis.start().await.unwrap();
    let closed = Port::reserve().unwrap();
    let flags = [
        &format!("--redis=redis://:hunter2@{}", redis.address()),
        &format!("--postgres=postgres://me:hunter2@{}/shop", closed.address()),
        "--admin-token=hunter2",
        "--allow-anonymous",
        "--log=debug",
    ];
    let instance = stocklock::harness::servers::Instance::start(BINARY, flags)
        .await
        .unwrap();
    let api = Api::new(&instance);
    redis.process().kill();
    assert_no_secret(&wait_for_status(503, || api.get("/stock/kettle")).await.text);
    assert_no_secret(&wait_for_status(503, || buy(&api, "key")).await.text);
    let has_logged_errors = || async {
        Some(instance.process().read_log())
            .filter(|log| log.contains("connect to Postgres") && log.contains("connect to Redis"))
    };
    assert_no_secret(
        &wait_for("both connection errors", has_logged_errors)
            .await
            .unwrap(),
    );
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    let variables = [
        "TOKEN",
        "ADMIN_TOKEN",
        "REDIS",
        "SENTINEL",
        "CLUSTER",
        "REDIS_PASSWORD",
        "POSTGRES",
        "LOCK_REDIS",
        "REDLOCK",
        "ETCD",
    ];
    for command in ["serve", "audit", "bench", "demo"] {
        let environment = variables.map(|name| (format!("STOCKLOCK_{name}"), SECRET));
        let help = Command::new(BINARY)
            .args([command, "--help"])
            .envs(environment)
            .output();
        assert_no_secret(&String::from_utf8(help.unwrap().stdout).unwrap());
    }
}
