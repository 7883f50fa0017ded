//! A Redis primary and its replicas, watched by three Sentinels.

use std::collections::HashMap;

use futures_util::future::try_join_all;

use super::redis::add_to_network;
use super::{Network, RedisBuilder, RedisServer};
use crate::harness::port::start_on_free_port;
use crate::process::{Launch, TempDirectory, find_redis_program, wait_for};

const SENTINELS: usize = 3;
/// In a node's directory. It has the node's `replicaof` setting.
const ROLE_FILE: &str = "role.conf";

/// A group that fails over within a few seconds of losing its primary.
#[derive(Debug)]
pub struct SentinelGroup {
    sentinels: Vec<RedisServer>,
    nodes: Vec<RedisServer>,
}

impl SentinelGroup {
    /// The name under which the Sentinels know the primary.
    pub const NAME: &str = "stocklock";

    /// Starts a group of durable nodes, and waits until it could fail over.
    pub async fn start(replicas: usize) -> anyhow::Result<Self> {
        Self::start_with(RedisServer::builder().durable(), replicas).await
    }

    /// Like [`Self::start`], with nodes built by `node`.
    pub async fn start_with(node: RedisBuilder, replicas: usize) -> anyhow::Result<Self> {
        // With a wildcard, the file need not exist at the first start.
        let node = node.args(["--include", &format!("{ROLE_FILE}*")]);
        let primary = node.clone().start().await?;
        let start_replica = async |_| {
            let replica = node.clone().start().await?;
            replica.replicate_from(&primary).await?;
            Self::save_role(&replica).await?;
            anyhow::Ok(replica)
        };
        let mut nodes = try_join_all((0..replicas).map(start_replica)).await?;
        let start = |_| start_sentinel(&primary, node.network.as_ref());
        let sentinels = try_join_all((0..SENTINELS).map(start)).await?;
        nodes.insert(0, primary);
        for sentinel in &sentinels {
            wait_for("the Sentinels to discover each other", || async {
                let view: HashMap<String, String> =
                    (sentinel.query(&["SENTINEL", "MASTER", Self::NAME]).await).ok()?;
                let has_count = |field, count: usize| view.get(field) == Some(&count.to_string());
                (has_count("num-slaves", replicas)
                    && has_count("num-other-sentinels", SENTINELS - 1))
                .then_some(())
            })
            .await?;
        }
        Ok(Self { sentinels, nodes })
    }

    /// Makes `node` restart in its current role, as Sentinel's `CONFIG REWRITE` does in production.
    pub async fn save_role(node: &RedisServer) -> anyhow::Result<()> {
        // Sentinel closes every client's connection when it reconfigures a node.
        let (_, primary): (String, String) = wait_for("a node's replicaof setting", || async {
            node.query(&["CONFIG", "GET", "replicaof"]).await.ok()
        })
        .await?;
        let config = match primary.is_empty() {
            true => String::new(),
            false => format!("replicaof {primary}\n"),
        };
        let path = node.process().directory().join(ROLE_FILE);
        Ok(std::fs::write(path, config)?)
    }

    pub fn urls(&self) -> Vec<String> {
        self.sentinels.iter().map(RedisServer::url).collect()
    }

    pub fn sentinels(&self) -> &[RedisServer] {
        &self.sentinels
    }

    /// The servers that hold data. The first began as the primary.
    pub fn nodes(&self) -> &[RedisServer] {
        &self.nodes
    }

    /// The live primary, once the live Sentinels agree on one.
    pub async fn wait_for_primary(&self) -> anyhow::Result<&RedisServer> {
        wait_for("the Sentinels to agree on a primary", || async {
            let mut ports = Vec::new();
            for sentinel in &self.sentinels {
                let command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::NAME];
                if let Ok((_, port)) = sentinel.query::<(String, u16)>(&command).await {
                    ports.push(port);
                }
            }
            ports.dedup();
            let named = |node: &&RedisServer| ports == [node.public_address().port()];
            let node = self.nodes.iter().find(named)?;
            (node.get_info_field::<String>("role").await? == "master").then_some(node)
        })
        .await
    }

    /// Kills the primary, and returns the one that the Sentinels promote.
    pub async fn fail_over(&self) -> anyhow::Result<&RedisServer> {
        self.wait_for_primary().await?.process().kill();
        self.wait_for_primary().await
    }
}

async fn start_sentinel(
    primary: &RedisServer,
    network: Option<&Network>,
) -> anyhow::Result<RedisServer> {
    let name = SentinelGroup::NAME;
    let primary_port = primary.public_address().port();
    let config = format!(
        "sentinel monitor {name} 127.0.0.1 {primary_port} 2\n\
         sentinel down-after-milliseconds {name} 1000\n\
         sentinel failover-timeout {name} 3000\n"
    );
    start_on_free_port(|port| async {
        let directory = TempDirectory::new()?;
        let endpoint = add_to_network(network, &port)?;
        let announcement = endpoint.map_or_else(String::new, |(_, public)| {
            let ip = public.ip();
            let port = public.port();
            format!("sentinel announce-ip {ip}\nsentinel announce-port {port}\n")
        });
        std::fs::write(
            directory.path().join("sentinel.conf"),
            config.clone() + &announcement,
        )?;
        let launch = Launch::new("Sentinel", find_redis_program()?, "+monitor")
            .args(["sentinel.conf", "--sentinel"]);
        RedisServer::launch(directory, launch, port, endpoint).await
    })
    .await
}
