//! How the monitors see a shard. They are the sentinels, or the Cluster's nodes outside the shard.

use std::collections::HashMap;

use stocklock::harness::servers::{RedisServer, SentinelGroup};
use stocklock::process::wait_for;

use super::store::{Shard, Store, is_primary};

/// One monitor's record of one node.
struct NodeStatus {
    port: u16,
    flags: Vec<String>,
}

/// The monitors of one shard that no fault targets.
pub struct Monitors<'a> {
    store: &'a Store,
    servers: Vec<&'a RedisServer>,
}

impl<'a> Monitors<'a> {
    pub fn new(store: &'a Store, shard: &Shard<'a>) -> Self {
        let is_outside_shard = |node: &&RedisServer| {
            let mut members = shard.replicas.iter().chain([&shard.primary]);
            members.all(|member| member.address() != node.address())
        };
        let servers = match store.sentinels() {
            [_target, others @ ..] => others.iter().collect(),
            [] => store.nodes().iter().filter(is_outside_shard).collect(),
        };
        Self { store, servers }
    }

    pub async fn wait_until_marked_down(&self, node: &RedisServer) {
        let is_down = |flags: &[String]| flags.iter().any(|it| it == "s_down" || it == "fail");
        let probe = || self.probe_flags(node, is_down);
        wait_for("a node to be marked as down", probe)
            .await
            .unwrap();
    }

    /// Waits until one of `candidates` is the primary, and no monitor suspects or is replacing it.
    pub async fn wait_for_primary(&self, candidates: &[&RedisServer]) {
        let probe = || async {
            for node in candidates {
                let is_agreed = self.probe_flags(node, |flags| flags == ["master"]).await;
                if is_agreed.is_some() && is_primary(node).await {
                    return Some(());
                }
            }
            None
        };
        wait_for("the monitors to agree on a primary", probe)
            .await
            .unwrap();
    }

    /// `Some` if every monitor's flags for `node` satisfy `predicate`.
    async fn probe_flags(
        &self,
        node: &RedisServer,
        predicate: impl Fn(&[String]) -> bool,
    ) -> Option<()> {
        let port = node.public_address().port();
        for monitor in &self.servers {
            let statuses = match self.store {
                Store::Cluster(_) => query_cluster_node(monitor).await?,
                _ => query_sentinel(monitor).await?,
            };
            let status = statuses.iter().find(|status| status.port == port)?;
            predicate(&status.flags).then_some(())?;
        }
        Some(())
    }
}

impl NodeStatus {
    fn parse(port: &str, flags: &str) -> Option<Self> {
        Some(Self {
            port: port.parse().ok()?,
            flags: flags.split(',').map(str::to_owned).collect(),
        })
    }
}

async fn query_sentinel(sentinel: &RedisServer) -> Option<Vec<NodeStatus>> {
    let build_command = |subcommand| ["SENTINEL", subcommand, SentinelGroup::NAME];
    let mut records: Vec<HashMap<String, String>> =
        sentinel.query(&build_command("REPLICAS")).await.ok()?;
    records.push(sentinel.query(&build_command("MASTER")).await.ok()?);
    let statuses = records
        .iter()
        .map(|it| NodeStatus::parse(&it["port"], &it["flags"]));
    statuses.collect()
}

async fn query_cluster_node(node: &RedisServer) -> Option<Vec<NodeStatus>> {
    let reply: String = node.query(&["CLUSTER", "NODES"]).await.ok()?;
    let parse_line = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let mut status = NodeStatus::parse(fields[1].split([':', '@']).nth(1)?, fields[2])?;
        // A replaced primary keeps the flag `master`, but has no slots after its eighth field.
        status
            .flags
            .retain(|flag| flag != "master" || fields.len() > 8);
        Some(status)
    };
    reply.lines().map(parse_line).collect()
}
