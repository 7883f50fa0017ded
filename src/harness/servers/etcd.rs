//! etcd, standalone or as a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use serde_json::Value;

use super::ensemble::{Ensemble, Member, Role};
use crate::harness::port::{Port, start_on_free_ports};
use crate::process::{Launch, Process, TempDirectory, build_missing_error, find_program};

const STATUS_TIMEOUT: Duration = Duration::from_secs(3);

/// An etcd whose shortest lease is one second.
#[derive(Debug)]
pub struct EtcdServer {
    process: Process,
    /// For clients, and for the other members.
    ports: [Port; 2],
    http: reqwest::Client,
}

impl EtcdServer {
    pub async fn start() -> anyhow::Result<Self> {
        Ok(Self::start_members(1).await?.remove(0))
    }

    pub async fn start_cluster() -> anyhow::Result<Ensemble> {
        Ensemble::from_members(Self::start_members(Ensemble::SIZE).await?).await
    }

    async fn start_members(count: usize) -> anyhow::Result<Vec<Self>> {
        // A standalone etcd starts after one election timeout. A cluster needs a longer one, or a busy
        // machine would look like a dead leader. The shortest lease is 1.5 of them.
        let election_ms = if count == 1 { 200 } else { 600 };
        start_on_free_ports(count, |members: Vec<[Port; 2]>| {
            let peers = (members.iter().enumerate())
                .map(|(index, [_, peer])| format!("m{index}=http://{}", peer.address()));
            let peers = peers.collect::<Vec<_>>().join(",");
            let members = members.into_iter().enumerate();
            try_join_all(members.map(|(index, ports)| {
                Self::start_member(format!("m{index}"), ports, peers.clone(), election_ms)
            }))
        })
        .await
    }

    async fn start_member(
        name: String,
        ports: [Port; 2],
        cluster: String,
        election_ms: u32,
    ) -> anyhow::Result<Self> {
        let program = find_program(&["etcd"]).ok_or_else(|| {
            build_missing_error(
                "etcd",
                "sudo apt-get install etcd-server",
                "brew install etcd",
            )
        })?;
        let [clients, peers] = (ports.each_ref()).map(|port| format!("http://{}", port.address()));
        let launch = Launch::new("etcd", &program, "ready to serve client requests")
            .without_env("ETCD_")
            // etcd 3.4 asks for this on Arm.
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args(["--name", &name, "--data-dir", "data"])
            .args(["--listen-client-urls", &clients])
            .args(["--advertise-client-urls", &clients])
            .args(["--listen-peer-urls", &peers])
            .args(["--initial-advertise-peer-urls", &peers])
            .args(["--initial-cluster", &cluster])
            .args(["--heartbeat-interval", &(election_ms / 10).to_string()])
            .args(["--election-timeout", &election_ms.to_string()])
            // A member that was only slow cannot depose the leader. It is the default from 3.5 on.
            .args(["--pre-vote"]);
        let http = reqwest::Client::builder().no_proxy();
        Ok(Self {
            process: Process::start(TempDirectory::new()?, launch).await?,
            ports,
            http: http.timeout(STATUS_TIMEOUT).build()?,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    pub async fn get_version(&self) -> Option<String> {
        Some(self.get_status().await?["version"].as_str()?.to_owned())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    async fn get_status(&self) -> Option<Value> {
        let request = (self.http).post(format!("{}/v3/maintenance/status", self.url()));
        request.body("{}").send().await.ok()?.json().await.ok()
    }
}

#[async_trait]
impl Member for EtcdServer {
    fn address(&self) -> SocketAddr {
        self.address()
    }

    fn process(&self) -> &Process {
        &self.process
    }

    async fn get_role(&self) -> Option<Role> {
        let status = self.get_status().await?;
        Some(
            match *status.get("leader")? == status["header"]["member_id"] {
                true => Role::Leader,
                false => Role::Follower,
            },
        )
    }
}
