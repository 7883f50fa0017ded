//! Two instances with their stores, and the operator commands that run on them.

use std::time::Instant;

use serde_json::Value;
use stocklock::harness::proxy::Proxy;
use stocklock::harness::servers::{Host, Instance, Network, PostgresServer};
use stocklock::process::wait_for;

use super::client::{Client, Request};
use super::store::{Layout, Store};
use crate::support::api::BINARY;

pub struct ChaosLab {
    pub instances: Vec<ProxiedInstance>,
    pub store: Store,
    pub postgres: PostgresServer,
    pub network: Network,
    pub started_at: Instant,
    /// The flags of every instance and command, apart from those for Redis.
    flags: Vec<String>,
    /// Where the commands run. It is never partitioned.
    operator: Host,
}

#[derive(Clone, Copy)]
pub enum Configuration {
    /// Default flags, and a ledger.
    Default,
    /// Any one replica confirms a sale. There is no ledger, from which `restore` would recover
    /// lost sales.
    ReplicaCount,
}

pub struct ProxiedInstance {
    pub instance: Instance,
    /// Between it and the buyers, who reach it from either side of a partition.
    pub proxy: Proxy,
    pub host: Host,
}

fn get_binary() -> String {
    std::env::var("CHAOS_BINARY").unwrap_or(BINARY.into())
}

impl ChaosLab {
    pub async fn start(layout: Layout, configuration: Configuration) -> Self {
        let started_at = Instant::now();
        let network = Network::default();
        let (store, postgres) =
            tokio::join!(Store::start(layout, &network), PostgresServer::start());
        store.wait_until_healthy().await;
        let postgres = postgres.unwrap();
        let flags = vec![match configuration {
            Configuration::Default => format!("--postgres={}", postgres.url()),
            Configuration::ReplicaCount => "--min-replicas=1".to_owned(),
        }];
        let mut lab = Self {
            instances: Vec::new(),
            store,
            postgres,
            started_at,
            flags,
            operator: network.add_host(),
            network,
        };
        for _ in 0..2 {
            let host = lab.network.add_host();
            let instance = Instance::start(get_binary(), lab.build_arguments(host, &[]))
                .await
                .unwrap();
            let proxy = Proxy::start(instance.address()).unwrap();
            lab.instances.push(ProxiedInstance {
                instance,
                proxy,
                host,
            });
        }
        lab
    }

    fn build_arguments(&self, host: Host, flags: &[&str]) -> Vec<String> {
        let mut arguments = self.store.build_flags(host);
        arguments.extend_from_slice(&self.flags);
        arguments.extend(flags.iter().map(ToString::to_string));
        arguments
    }

    pub fn urls(&self) -> Vec<String> {
        let url = |instance: &ProxiedInstance| format!("http://{}", instance.proxy.address());
        self.instances.iter().map(url).collect()
    }

    /// Whether every instance could confirm an order in every partition.
    pub async fn is_ready(&self) -> bool {
        for index in 0..self.instances.len() {
            if !self.is_instance_ready(index).await {
                return false;
            }
        }
        true
    }

    async fn is_instance_ready(&self, index: usize) -> bool {
        let client = Client::new(self.urls());
        let caller = client.create_caller(index);
        let response = caller.send_once(&Request::get("/readyz"), false).await;
        response.is_ok_and(|response| response.status == 200)
    }

    pub async fn wait_until_instance_is_ready(&self, index: usize) {
        let ready = || async { self.is_instance_ready(index).await.then_some(()) };
        wait_for("an instance to be ready", ready).await.unwrap();
    }

    pub async fn wait_until_ready(&self) {
        let ready = || async { self.is_ready().await.then_some(()) };
        wait_for("every instance to be ready", ready).await.unwrap();
    }

    /// Whether a command succeeded, and its report. One that could not reach its data, as just
    /// after a failover, gives no report and is repeated.
    pub async fn run(&self, command: &str, flags: &[&str]) -> (bool, Value) {
        let attempt = || async {
            let mut program = tokio::process::Command::new(get_binary());
            program
                .args([command, "--json"])
                .args(self.build_arguments(self.operator, flags));
            let output = program.kill_on_drop(true).output().await.unwrap();
            let report = serde_json::from_slice(&output.stdout).ok();
            if report.is_none() {
                print!("  {command}: {}", String::from_utf8_lossy(&output.stderr));
            }
            Some((output.status.success(), report?))
        };
        wait_for("a command's report", attempt).await.unwrap()
    }

    /// The audit's report, once the ledger has every event. Every intermediate audit must pass.
    pub async fn audit_when_copied(&self) -> Value {
        let copied = || async {
            let (is_ok, audit) = self.run("audit", &[]).await;
            assert!(is_ok && audit["ok"] == true, "{audit}");
            (audit["awaiting_ledger"] == 0).then_some(audit)
        };
        wait_for("the ledger to catch up", copied).await.unwrap()
    }
}

impl Drop for ChaosLab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for ProxiedInstance { instance, .. } in &self.instances {
                println!(
                    "{}:\n{}",
                    instance.url(),
                    instance.process().read_log_tail()
                );
            }
            for server in self.store.nodes().iter().chain(self.store.sentinels()) {
                println!(
                    "{}:\n{}",
                    server.public_address(),
                    server.process().read_log_tail()
                );
            }
        }
    }
}
