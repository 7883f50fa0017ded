//! A Redis Cluster of three shards.

use futures_util::future::try_join_all;
use redis::Value;

use super::{RedisBuilder, RedisServer};
use crate::harness::port::{Port, start_on_free_port};
use crate::process::wait_for;

/// With fewer primaries, no majority is left to declare a dead one failed.
const SHARDS: usize = 3;
const SLOTS: usize = 16_384;
const MAX_MIGRATION_BATCHES: usize = 100_000;
/// Redis 8.12 starts no node without TLS on the bus unless this is `no`. The bus is on loopback here.
const BUS_PROTECTION: &str = "cluster-bus-port-protected-mode";

/// A Cluster that fails over within a few seconds of losing a primary.
#[derive(Debug)]
pub struct RedisCluster {
    nodes: Vec<RedisServer>,
    bus_ports: Vec<Port>,
}

impl RedisCluster {
    /// Starts three primaries with `replicas` replicas each, and waits until every node knows the others.
    pub async fn start(replicas: usize) -> anyhow::Result<Self> {
        Self::start_with(RedisServer::builder(), replicas).await
    }

    /// Like [`Self::start`], with nodes built by `node`.
    pub async fn start_with(mut node: RedisBuilder, replicas: usize) -> anyhow::Result<Self> {
        // A server exits if it is given a setting that it does not have.
        if node.has_setting(BUS_PROTECTION).await? {
            node = node.args([&format!("--{BUS_PROTECTION}"), "no"]);
        }
        let start = |_| start_on_free_port(|bus| start_node(node.clone(), bus));
        let starts = (0..SHARDS * (1 + replicas)).map(start);
        let (nodes, bus_ports) = try_join_all(starts).await?.into_iter().unzip();
        let cluster = Self { nodes, bus_ports };
        cluster.form_cluster().await?;
        for (index, replica) in cluster.nodes.iter().enumerate().skip(SHARDS) {
            let primary = get_node_id(&cluster.nodes[index % SHARDS]).await?;
            let follow = ["CLUSTER", "REPLICATE", &primary];
            wait_for("a replica to discover its primary", || async {
                replica.query::<()>(&follow).await.ok()
            })
            .await?;
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            if index >= SHARDS {
                node.wait_until_in_sync().await?;
            }
            // A primary votes only for a node that it knows to be a replica.
            wait_for("the Cluster to form", || async {
                let view: String = node.query(&["CLUSTER", "NODES"]).await.ok()?;
                let complete = view.matches("slave").count() == SHARDS * replicas;
                (complete && is_up(node).await).then_some(())
            })
            .await?;
        }
        Ok(cluster)
    }

    async fn form_cluster(&self) -> anyhow::Result<()> {
        for (index, node) in self.nodes.iter().enumerate() {
            // If two nodes share an epoch, Redis raises one of them later, and that can undo a
            // failover or a slot's move.
            let epoch = (index + 1).to_string();
            let () = node.query(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch]).await?;
            if index < SHARDS {
                let first = (SLOTS * index / SHARDS).to_string();
                let last = (SLOTS * (index + 1) / SHARDS - 1).to_string();
                let () = (node.query(&["CLUSTER", "ADDSLOTSRANGE", &first, &last])).await?;
            }
            for (other, bus) in self.nodes.iter().zip(&self.bus_ports).take(index) {
                let port = other.address().port().to_string();
                let bus = bus.to_argument();
                let () = (node.query(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus])).await?;
            }
        }
        Ok(())
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(RedisServer::url).collect()
    }

    /// Every node. The first three began as the primaries.
    pub fn nodes(&self) -> &[RedisServer] {
        &self.nodes
    }

    /// The live primary that serves `key`, once there is one.
    pub async fn wait_for_primary(&self, key: &str) -> anyhow::Result<&RedisServer> {
        wait_for("a Cluster node to serve the key", || async {
            for node in &self.nodes {
                // Every other node replies with a redirection.
                if node.query::<Value>(&["EXISTS", key]).await.is_ok() {
                    return Some(node);
                }
            }
            None
        })
        .await
    }

    /// Kills the primary that serves `key`, and returns the replica that takes over.
    pub async fn fail_over(&self, key: &str) -> anyhow::Result<&RedisServer> {
        self.wait_for_primary(key).await?.process().kill();
        self.wait_for_primary(key).await
    }

    /// Moves the slot of `key` to another primary, a few keys at a time, and returns that primary.
    pub async fn move_slot(&self, key: &str) -> anyhow::Result<&RedisServer> {
        let source = self.wait_for_primary(key).await?;
        let mut others = Vec::new();
        for node in &self.nodes {
            let is_primary =
                node.get_info_field::<String>("role").await.as_deref() == Some("master");
            if is_primary && node.address() != source.address() {
                others.push(node);
            }
        }
        let target = *others.first().expect("a serving Cluster has a majority");
        let slot: String = source.query(&["CLUSTER", "KEYSLOT", key]).await?;
        let source_id = get_node_id(source).await?;
        let target_id = get_node_id(target).await?;
        set_slot(target, &slot, "IMPORTING", &source_id).await?;
        set_slot(source, &slot, "MIGRATING", &target_id).await?;
        let port = target.address().port().to_string();
        for batch_index in 0.. {
            anyhow::ensure!(
                batch_index < MAX_MIGRATION_BATCHES,
                "slot {slot} is not empty after {MAX_MIGRATION_BATCHES} batches"
            );
            let keys: Vec<String> =
                (source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"])).await?;
            if keys.is_empty() {
                break;
            }
            let mut migrate = vec!["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "KEYS"];
            migrate.extend(keys.iter().map(String::as_str));
            let () = source.query(&migrate).await?;
        }
        // The target first, so that the slot is never without an owner.
        others.insert(1, source);
        for node in others {
            set_slot(node, &slot, "NODE", &target_id).await?;
        }
        Ok(target)
    }
}

async fn start_node(mut node: RedisBuilder, bus: Port) -> anyhow::Result<(RedisServer, Port)> {
    node.bus = Some(bus.address());
    let node = node
        .args([
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            &bus.to_argument(),
        ])
        .args(["--cluster-node-timeout", "1500"])
        .args(["--cluster-replica-validity-factor", "0"])
        .args(["--cluster-allow-replica-migration", "no"]);
    Ok((node.start().await?, bus))
}

async fn get_node_id(node: &RedisServer) -> anyhow::Result<String> {
    node.query(&["CLUSTER", "MYID"]).await
}

async fn set_slot(node: &RedisServer, slot: &str, state: &str, id: &str) -> anyhow::Result<()> {
    // Refused until the node has learned that `id` is a primary, as just after a failover.
    let command = ["CLUSTER", "SETSLOT", slot, state, id];
    wait_for("a Cluster node to accept a slot's move", || async {
        node.query(&command).await.ok()
    })
    .await
}

async fn is_up(node: &RedisServer) -> bool {
    let info = node.query::<String>(&["CLUSTER", "INFO"]).await;
    info.is_ok_and(|info| info.contains("cluster_state:ok"))
}
