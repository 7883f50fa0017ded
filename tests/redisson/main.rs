//! `watchdog` and `fenced` against the released Redisson jar. Run by `scripts/test-redisson`.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use stocklock::harness::servers::{Instance, RedisCluster, RedisServer};
use stocklock::lock::{Claim, Fenced, Lock, LockError, Watchdog};
use stocklock::process::wait_for;
use stocklock::store::{Redis, Topology};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{Instant, sleep, timeout};

/// Longer than any test, so that no waiter acquires through an expiry.
const LEASE: Duration = Duration::from_secs(600);
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// A running `Peer.java`.
struct Java {
    child: Child,
    responses: Lines<BufReader<ChildStdout>>,
}

impl Java {
    fn start(urls: &[String]) -> Self {
        let class_path = std::env::var("REDISSON_CLASSPATH").expect("run scripts/test-redisson");
        let mut java = Command::new("java");
        java.args(["-XX:TieredStopAtLevel=1", "-cp", &class_path, "Peer"])
            .args(urls);
        java.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = java.spawn().unwrap();
        let responses = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, responses }
    }

    async fn send(&mut self, arguments: &[&str]) {
        let input = self.child.stdin.as_mut().unwrap();
        let line = arguments.join(" ") + "\n";
        input.write_all(line.as_bytes()).await.unwrap();
    }

    async fn read_response(&mut self) -> Value {
        let line = timeout(WAIT_TIMEOUT, self.responses.next_line())
            .await
            .unwrap();
        line.unwrap().expect("Java has exited").parse().unwrap()
    }

    async fn request(&mut self, arguments: &[&str]) -> Value {
        self.send(arguments).await;
        self.read_response().await
    }
}

/// Both sides of one lock.
struct Pair<'a> {
    java: &'a mut Java,
    rust: &'a dyn Lock,
    kind: &'a str,
    name: &'a str,
    server: &'a RedisServer,
    /// The `PUBSUB` subcommand that lists channels.
    channels: &'a str,
}

impl Pair<'_> {
    async fn call_java(&mut self, verb: &str) -> Value {
        self.java.request(&[verb, self.kind, self.name]).await
    }

    async fn wait_for_subscription(&self, expected: bool) {
        let list = ["PUBSUB", self.channels, "redisson_lock__channel:*"];
        let is_expected = || async {
            let channels: Vec<String> = self.server.query(&list).await.unwrap();
            (channels.is_empty() != expected).then_some(())
        };
        wait_for("the subscription", is_expected).await.unwrap();
        // A waiter tries once more after subscribing. That attempt should fail.
        sleep(Duration::from_millis(20)).await;
    }

    async fn each_excludes_the_other(&mut self) {
        let no_wait = Claim::new(LEASE, Duration::ZERO);
        assert_eq!(self.call_java("try").await, true);
        let refused = self.rust.acquire(self.name, no_wait).await;
        assert!(matches!(refused, Err(LockError::Busy)), "{refused:?}");
        self.call_java("unlock").await;

        let guard = self.rust.acquire(self.name, no_wait).await.unwrap();
        assert_eq!(self.call_java("try").await, false);
        guard.release().await.unwrap();
    }

    async fn rust_wakes_java(&mut self) {
        let guard = self
            .rust
            .acquire(self.name, long_wait_options())
            .await
            .unwrap();
        self.java.send(&["lock", self.kind, self.name]).await;
        self.wait_for_subscription(true).await;
        guard.release().await.unwrap();
        assert_eq!(self.java.read_response().await, true);
        self.call_java("unlock").await;
    }

    /// The fallback timer always takes 250 ms. A message is faster at least once.
    async fn java_wakes_rust(&mut self) {
        for _ in 0..20 {
            self.wait_for_subscription(false).await;
            self.call_java("lock").await;
            let started_at = Instant::now();
            let (guard, _) =
                tokio::join!(self.rust.acquire(self.name, long_wait_options()), async {
                    self.wait_for_subscription(true).await;
                    self.call_java("unlock").await
                });
            guard.unwrap().release().await.unwrap();
            if started_at.elapsed() < Duration::from_millis(250) {
                return self.wait_for_subscription(false).await;
            }
        }
        panic!("the waiter only ever woke by its timer");
    }

    async fn tokens_come_from_one_counter(&mut self) {
        let first = self.call_java("token").await.as_u64().unwrap();
        self.call_java("unlock").await;
        let guard = self
            .rust
            .acquire(self.name, long_wait_options())
            .await
            .unwrap();
        assert_eq!(guard.token(), Some(first + 1));
        guard.release().await.unwrap();
        assert_eq!(self.call_java("token").await, first + 2);
        self.call_java("unlock").await;
    }
}

fn long_wait_options() -> Claim {
    Claim::new(LEASE, WAIT_TIMEOUT)
}

/// `server` is the one that holds the key `lock`.
async fn interoperate(topology: Topology, urls: &[String], server: &RedisServer, channels: &str) {
    let java = &mut Java::start(urls);
    let redis = Redis::new(topology, None, None).unwrap();
    let watchdog = Watchdog::new(redis.clone());
    let fenced = Fenced::new(redis);
    for (kind, rust) in [("watchdog", &watchdog as &dyn Lock), ("fenced", &fenced)] {
        for name in ["lock", "shop:{lock}:库存"] {
            let mut pair = Pair {
                java,
                rust,
                kind,
                name,
                server,
                channels,
            };
            pair.each_excludes_the_other().await;
            pair.rust_wakes_java().await;
            pair.java_wakes_rust().await;
            if rust.properties().fencing {
                pair.tokens_come_from_one_counter().await;
            }
        }
    }
}

#[tokio::test]
async fn on_one_server() {
    let server = RedisServer::start().await.unwrap();
    interoperate(
        Topology::Single(server.url()),
        &[server.url()],
        &server,
        "CHANNELS",
    )
    .await;
}

#[tokio::test]
async fn on_a_cluster() {
    let cluster = RedisCluster::start(0).await.unwrap();
    let urls = cluster.urls();
    let server = cluster.wait_for_primary("lock").await.unwrap();
    interoperate(
        Topology::Cluster(urls.clone()),
        &urls,
        server,
        "SHARDCHANNELS",
    )
    .await;
}

#[tokio::test]
async fn a_mixed_sale_sells_exactly_its_stock_and_both_sides_get_a_share() {
    const STOCK: u64 = 3000;
    let redis = RedisServer::start().await.unwrap();
    let mut java = Java::start(&[redis.url()]);
    let arguments = ["--lab", "--redis", &redis.url(), "--wait", "60s"];
    let instance = Instance::start(env!("CARGO_BIN_EXE_stocklock"), arguments)
        .await
        .unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();

    for kind in ["watchdog", "fenced"] {
        let item = format!("{}/stock/tea?strategy={kind}", instance.url());
        let stocked = http.put(&item).json(&json!({"stock": STOCK})).send().await;
        stocked.unwrap().error_for_status().unwrap();
        let get_item = async || {
            http.get(&item)
                .send()
                .await
                .unwrap()
                .json::<Value>()
                .await
                .unwrap()
        };
        let lock = get_item().await["locks"][0].as_str().unwrap().to_owned();
        let record = format!("{}stock", lock.strip_suffix("lock").unwrap());

        // After one response the JVM is running, and starts together with the Rust buyers.
        java.request(&["lock", kind, &lock]).await;
        java.request(&["unlock", kind, &lock]).await;
        java.send(&["sell", kind, &lock, &record]).await;
        let deduct = format!("{}/deduct_stock/{kind}?sku=tea", instance.url());
        let buy_until_sold_out = async |_| {
            for sold in 0..=STOCK {
                match http.post(&deduct).send().await.unwrap().status().as_u16() {
                    200 => {}
                    409 => return sold,
                    status => panic!("unexpected status {status}"),
                }
            }
            panic!("one buyer got more than the stock");
        };
        let by_rust: u64 = join_all((0..32).map(buy_until_sold_out)).await.iter().sum();
        let by_java = java.read_response().await.as_u64().unwrap();

        println!("{kind}: Rust sold {by_rust}, Java {by_java}");
        assert_eq!(by_rust + by_java, STOCK);
        assert!(by_rust.min(by_java) > STOCK / 10);
        let after = get_item().await;
        assert_eq!(
            (&after["sold"], &after["remaining"]),
            (&json!(STOCK), &json!(0))
        );
    }
}
