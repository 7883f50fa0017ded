//! ZooKeeper, standalone or as an ensemble.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::ensemble::{Ensemble, Member, Role};
use super::parse_version;
use crate::harness::port::{Port, start_on_free_ports};
use crate::process::{Launch, Process, TempDirectory, build_missing_error, find_program};

/// The last line that a standalone server logs as it starts.
const STANDALONE_READY_TEXT: &str = "Using checkIntervalMs";
/// A member logs this once it has its client port. It serves only after an election.
const MEMBER_READY_TEXT: &str = "Snapshot";
/// It also runs a standalone server, if the configuration lists no members.
const MAIN_CLASS: &str = "org.apache.zookeeper.server.quorum.QuorumPeerMain";
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
const DEBIAN_JAR: &str = "/usr/share/java/zookeeper.jar";
const DEBIAN_LOGGER_JAR: &str = "/usr/share/java/slf4j-simple.jar";
/// No statistics file, which a killed JVM would leave behind.
const JVM_FLAGS: [&str; 3] = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:-UsePerfData"];
/// Saves a quarter of the work of starting. Only a standalone server is measured for speed.
const QUICK_START_FLAG: &str = "-XX:TieredStopAtLevel=1";

/// A ZooKeeper that grants sessions from 200 ms to ten minutes.
#[derive(Debug)]
pub struct ZooKeeperServer {
    process: Process,
    /// For clients, for followers, and for elections.
    ports: [Port; 3],
}

impl ZooKeeperServer {
    pub async fn start() -> anyhow::Result<Self> {
        Ok(Self::start_members(1).await?.remove(0))
    }

    pub async fn start_cluster() -> anyhow::Result<Ensemble> {
        let members = Self::start_members(Ensemble::SIZE).await?;
        ensure!(
            !members[0]
                .process
                .read_log()
                .contains("ZooKeeperServerMain"),
            "this zkServer can run only one server; run `scripts/setup zookeeper` again"
        );
        Ensemble::from_members(members).await
    }

    async fn start_members(count: usize) -> anyhow::Result<Vec<Self>> {
        start_on_free_ports(count, |members: Vec<[Port; 3]>| {
            let peers = (1..).zip(&members).map(|(id, [_, followers, elections])| {
                format!(
                    "server.{id}={}:{}\n",
                    followers.address(),
                    elections.to_argument()
                )
            });
            let peers = (count > 1).then(|| peers.collect::<String>());
            let start = |(id, ports)| Self::start_member(id, ports, peers.clone());
            try_join_all((1..).zip(members).map(start))
        })
        .await
    }

    async fn start_member(id: u8, ports: [Port; 3], peers: Option<String>) -> anyhow::Result<Self> {
        let launch = match peers {
            None => build_launch(STANDALONE_READY_TEXT, &JVM_FLAGS)?,
            Some(_) => build_launch(
                MEMBER_READY_TEXT,
                &[&JVM_FLAGS[..], &[QUICK_START_FLAG]].concat(),
            )?,
        };
        // A killed member is noticed at once by its closed socket, so the limits can be generous.
        let config = format!(
            "clientPortAddress=127.0.0.1\nclientPort={}\ndataDir=data\n\
             tickTime=100\ninitLimit=300\nsyncLimit=150\nmaxSessionTimeout=600000\n\
             maxClientCnxns=0\nadmin.enableServer=false\n{}",
            ports[0].to_argument(),
            peers.unwrap_or_default()
        );
        let directory = TempDirectory::new()?;
        let config_path = directory.path().join("zoo.cfg");
        std::fs::write(&config_path, config)?;
        std::fs::create_dir(directory.path().join("data"))?;
        std::fs::write(directory.path().join("data/myid"), id.to_string())?;
        let launch = launch
            .args([config_path])
            .env("ZOO_LOG_DIR", directory.path());
        let process = Process::start(directory, launch).await?;
        Ok(Self { process, ports })
    }

    pub fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    pub fn read_version(&self) -> Option<String> {
        parse_version("zookeeper.version=", &self.process.read_log())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    async fn get_status(&self) -> std::io::Result<String> {
        let mut stream = TcpStream::connect(self.address()).await?;
        let mut status = String::new();
        stream.write_all(b"srvr").await?;
        stream.read_to_string(&mut status).await?;
        Ok(status)
    }
}

#[async_trait]
impl Member for ZooKeeperServer {
    fn address(&self) -> SocketAddr {
        self.address()
    }

    fn process(&self) -> &Process {
        &self.process
    }

    async fn get_role(&self) -> Option<Role> {
        let status = tokio::time::timeout(STATUS_TIMEOUT, self.get_status()).await;
        status.ok()?.ok()?.lines().find_map(|line| match line {
            "Mode: leader" => Some(Role::Leader),
            "Mode: follower" => Some(Role::Follower),
            _ => None,
        })
    }
}

fn build_launch(ready_text: &'static str, jvm_flags: &[&str]) -> anyhow::Result<Launch> {
    if let Some(java) = find_program(&["java"])
        && Path::new(DEBIAN_JAR).exists()
    {
        return Ok(Launch::new("ZooKeeper", java, ready_text)
            .args(jvm_flags)
            .args(["-cp", &format!("{DEBIAN_LOGGER_JAR}:{DEBIAN_JAR}")])
            .args([MAIN_CLASS]));
    }
    let script = find_program(&["zkServer", "zkServer.sh"]).ok_or_else(|| {
        build_missing_error(
            "ZooKeeper",
            "sudo apt-get install libzookeeper-java default-jre-headless",
            "brew install zookeeper",
        )
    })?;
    Ok(Launch::new("ZooKeeper", script, ready_text)
        .env("SERVER_JVMFLAGS", jvm_flags.join(" "))
        .env("JMXDISABLE", "true")
        .args(["start-foreground"]))
}
