//! A running candidate, with its own Redis.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::try_join_all;
use stocklock::harness::client::{SHOP, ServiceClient};
use stocklock::harness::port::Port;
use stocklock::harness::proxy::{Flow, Proxy};
use stocklock::harness::servers::{REDLOCK_SERVERS, RedisServer};
use stocklock::process::find_program;
use stocklock::process::{Launch, Process, TempDirectory};

use crate::candidate::{Candidate, Program, Tuning};
use crate::workload::{Store, Workload};

const BUILD_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");
const PEER_READY: &str = "peer is listening";
const SCRIPTS: [(&str, &str); 3] = [
    ("PEER_CART_SHA", include_str!("../lua/cart.lua")),
    ("PEER_DEDUCT_SHA", include_str!("../lua/deduct.lua")),
    ("PEER_WRITE_SHA", include_str!("../lua/write.lua")),
];
/// The throughput collector, on a heap that never has to grow.
const JVM_OPTIONS: [&str; 4] = [
    "-XX:+UseParallelGC",
    "-Xms1g",
    "-Xmx1g",
    "-XX:+AlwaysPreTouch",
];
const ONE_WAY_DELAY: Duration = Duration::from_micros(500);

pub struct Deployment {
    pub candidate: Candidate,
    pub tuning: Tuning,
    instances: Vec<(Process, Port)>,
    proxy: Option<Proxy>,
    pub replica: Option<RedisServer>,
    /// Empty if the lock is kept with the stock.
    lock_servers: Vec<RedisServer>,
    pub redis: RedisServer,
}

impl Deployment {
    /// Starts the store and instances that `workload` calls for, each with `arguments`.
    pub async fn start(
        binary: &Path,
        candidate: Candidate,
        tuning: Tuning,
        workload: &Workload,
        arguments: &[&str],
    ) -> anyhow::Result<Self> {
        // A rewrite of the log would slow a random candidate's round.
        let settings = RedisServer::builder().args(["--auto-aof-rewrite-percentage", "0"]);
        let redis = match workload.store {
            Store::Fsync => settings.durable(),
            _ => settings,
        };
        let mut deployment = Self {
            candidate,
            tuning,
            instances: Vec::new(),
            proxy: None,
            replica: None,
            lock_servers: Vec::new(),
            redis: redis.start().await?,
        };
        let primary = deployment.redis.address();
        if workload.store == Store::Replica {
            deployment.replica = Some(RedisServer::builder().replica_of(primary).start().await?);
            // The primary streams to it only from its first acknowledgement on.
            deployment
                .redis
                .query::<()>(&["PUBLISH", "peers", "replicated"])
                .await?;
            deployment.wait_for_replica().await?;
        } else if workload.store == Store::Delayed {
            let proxy = deployment.proxy.insert(Proxy::start(primary)?);
            proxy.set_both_flows(Flow::Delay(ONE_WAY_DELAY));
        } else if workload.store == Store::FiveLockServers {
            let starts = (0..REDLOCK_SERVERS).map(|_| RedisServer::start());
            deployment.lock_servers = try_join_all(starts).await?;
        }
        for _ in 0..workload.instances() {
            let port = Port::reserve()?;
            let mut launch = deployment
                .build_launch(binary, &port)
                .await?
                .args(arguments);
            for (name, value) in tuning.split(' ').filter_map(|word| word.split_once('=')) {
                launch = launch.env(name, value);
            }
            let process = Process::start(TempDirectory::new()?, launch).await?;
            deployment.instances.push((process, port));
        }
        Ok(deployment)
    }

    async fn build_launch(&self, binary: &Path, port: &Port) -> anyhow::Result<Launch> {
        let Candidate {
            name,
            program,
            strategy,
            ..
        } = self.candidate;
        let redis: SocketAddr = (self.proxy.as_ref()).map_or(self.redis.address(), Proxy::address);
        let replicas = u8::from(self.replica.is_some()).to_string();
        let mut launch = match program {
            Program::Stocklock => {
                return Ok(Launch::new(name, binary, "listening on http://")
                    .without_env("STOCKLOCK_")
                    .args(["serve", "--listen", &port.address().to_string()])
                    .args([
                        "--redis",
                        &format!("redis://{redis}"),
                        "--min-replicas",
                        &replicas,
                    ])
                    .args(
                        self.lock_servers
                            .iter()
                            .map(|server| format!("--redlock={}", server.url())),
                    )
                    .args([if strategy == SHOP {
                        "--disposable"
                    } else {
                        "--lab"
                    }]));
            }
            Program::Spring => {
                let java = find_program(&["java"]).context("java is not on PATH")?;
                Launch::new(name, java, PEER_READY)
                    .args(JVM_OPTIONS)
                    .args(["-jar", &format!("{BUILD_DIRECTORY}/spring/peer.jar")])
            }
            // With so small a heap, the default would collect hundreds of times a second.
            Program::Go => Launch::new(name, format!("{BUILD_DIRECTORY}/go/peer"), PEER_READY)
                .env("GOGC", "1600"),
            Program::Axum => Launch::new(
                name,
                format!("{BUILD_DIRECTORY}/axum/release/examples/axum-peer"),
                PEER_READY,
            ),
        };
        for (variable, script) in SCRIPTS {
            let sha: String = self.redis.query(&["SCRIPT", "LOAD", script]).await?;
            launch = launch.env(variable, sha);
        }
        let lock_servers: Vec<_> = (self.lock_servers.iter())
            .map(|server| server.address().to_string())
            .collect();
        Ok(launch
            .env("PEER_LOCK_REDIS", lock_servers.join(" "))
            .env("PEER_PORT", port.to_argument())
            .env("PEER_REDIS", redis.to_string())
            .env("PEER_REPLICAS", replicas))
    }

    pub fn urls(&self) -> Vec<String> {
        let ports = self.instances.iter().map(|(_, port)| port.address());
        ports.map(|address| format!("http://{address}")).collect()
    }

    pub fn create_client(&self) -> anyhow::Result<ServiceClient> {
        ServiceClient::new(&self.urls(), None)
    }

    pub fn process_ids(&self) -> impl Iterator<Item = u32> {
        self.instances.iter().map(|(process, _)| process.id())
    }

    /// The first instance's process.
    pub fn first_process(&self) -> &Process {
        &self.instances[0].0
    }

    /// Empties Redis, so that every round starts alike.
    pub async fn reset(&self) -> anyhow::Result<()> {
        // A stocklock keeps records of its own in Redis, which must not be deleted while it runs.
        let is_ours = self.candidate.program == Program::Stocklock;
        let restarted = || self.instances.iter().filter(|_| is_ours);
        restarted().for_each(|(process, _)| process.kill());
        self.redis.query::<()>(&["FLUSHALL", "SYNC"]).await?;
        self.wait_for_replica().await?;
        for (process, _) in restarted() {
            process.restart().await?;
        }
        Ok(())
    }

    pub async fn wait_for_replica(&self) -> anyhow::Result<()> {
        if self.replica.is_some() {
            self.redis.wait_for_replica().await?;
        }
        Ok(())
    }
}
