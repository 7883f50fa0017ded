//! The Redis servers of each layout: their current roles and their health.

use std::collections::HashMap;

use fastrand::Rng;
use stocklock::harness::proxy::Proxy;
use stocklock::harness::servers::{Host, Network, RedisCluster, RedisServer, SentinelGroup};
use stocklock::process::wait_for;

use crate::support::shop::{configure_durable_redis, list_item_keys};

const REPLICAS: usize = 2;

#[derive(Debug, Clone, Copy)]
pub enum Layout {
    Single,
    Sentinel,
    Cluster,
}

pub enum Store {
    /// Reached through the proxy.
    Single(Box<RedisServer>, Proxy),
    Sentinel(SentinelGroup),
    Cluster(RedisCluster),
}

/// The servers that hold some of the items.
pub struct Shard<'a> {
    pub primary: &'a RedisServer,
    /// In random order.
    pub replicas: Vec<&'a RedisServer>,
    /// On a Cluster, one of its keys.
    pub key: String,
}

impl Store {
    pub async fn start(layout: Layout, network: &Network) -> Self {
        let node = configure_durable_redis(
            &std::env::var("CHAOS_SERVER").unwrap_or("redis-server".into()),
        );
        match layout {
            Layout::Single => {
                let redis = node.start().await.unwrap();
                let proxy = Proxy::start(redis.address()).unwrap();
                Self::Single(Box::new(redis), proxy)
            }
            Layout::Sentinel => Self::Sentinel(
                SentinelGroup::start_with(node.with_network(network), REPLICAS)
                    .await
                    .unwrap(),
            ),
            Layout::Cluster => Self::Cluster(
                RedisCluster::start_with(node.with_network(network), REPLICAS)
                    .await
                    .unwrap(),
            ),
        }
    }

    /// The flags that lead a program on `host` to these servers.
    pub fn build_flags(&self, host: Host) -> Vec<String> {
        let urls = |servers: &[RedisServer]| {
            let url = |it: &RedisServer| {
                format!(
                    "redis://default:{}@{}",
                    host.to_password(),
                    it.public_address()
                )
            };
            servers.iter().map(url).collect::<Vec<_>>().join(",")
        };
        match self {
            Self::Single(_, proxy) => vec![format!("--redis={}", proxy.address())],
            Self::Sentinel(group) => vec![
                format!("--sentinel={}", urls(group.sentinels())),
                format!("--sentinel-name={}", SentinelGroup::NAME),
                "--redis-username=default".to_owned(),
                format!("--redis-password={}", host.to_password()),
            ],
            Self::Cluster(cluster) => vec![format!("--cluster={}", urls(cluster.nodes()))],
        }
    }

    /// The servers that hold data.
    pub fn nodes(&self) -> &[RedisServer] {
        match self {
            Self::Single(redis, _) => std::slice::from_ref(redis),
            Self::Sentinel(group) => group.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    pub fn sentinels(&self) -> &[RedisServer] {
        match self {
            Self::Sentinel(group) => group.sentinels(),
            _ => &[],
        }
    }

    pub async fn list_primaries(&self) -> Vec<&RedisServer> {
        let mut primaries = Vec::new();
        for node in self.nodes() {
            primaries.extend(is_primary(node).await.then_some(node));
        }
        primaries
    }

    /// Picks a shard that has items, once every server is healthy.
    pub async fn pick_healthy_shard(&self, rng: &mut Rng) -> Shard<'_> {
        self.wait_until_healthy().await;
        let (primary, key) = match self {
            Self::Single(redis, _) => (&**redis, String::new()),
            Self::Sentinel(group) => (group.wait_for_primary().await.unwrap(), String::new()),
            Self::Cluster(cluster) => {
                let key = rng.choice(list_item_keys(cluster).await).unwrap();
                (cluster.wait_for_primary(&key).await.unwrap(), key)
            }
        };
        let mut replicas = self.list_replicas(primary).await;
        rng.shuffle(&mut replicas);
        Shard {
            primary,
            replicas,
            key,
        }
    }

    /// Waits until every primary has its replicas, and no server is flagged as down.
    pub async fn wait_until_healthy(&self) {
        if !matches!(self, Self::Single(..)) {
            wait_for("every shard to be healthy", || self.probe_health())
                .await
                .unwrap();
        }
    }

    /// In a Cluster of Redis 8, a replica that missed a failover can keep following the demoted primary.
    async fn reattach_sub_replica(node: &RedisServer) -> Option<()> {
        let view: String = node.query(&["CLUSTER", "NODES"]).await.ok()?;
        let get_primary_id =
            |line: &str| Some(line.split(' ').nth(3).filter(|&id| id != "-")?.to_owned());
        let followed_id = get_primary_id(view.lines().find(|line| line.contains("myself"))?)?;
        let primary_id = get_primary_id(view.lines().find(|line| line.starts_with(&followed_id))?)?;
        node.query(&["CLUSTER", "REPLICATE", &primary_id])
            .await
            .ok()
    }

    async fn probe_health(&self) -> Option<()> {
        if let Self::Cluster(cluster) = self {
            for node in cluster.nodes() {
                Self::reattach_sub_replica(node).await;
            }
        }
        let primaries = self.list_primaries().await;
        (primaries.len() * (1 + REPLICAS) == self.nodes().len()).then_some(())?;
        for primary in primaries {
            let replication: String = primary.query(&["INFO", "replication"]).await.ok()?;
            let online = replication.matches("state=online").count();
            (online == REPLICAS && self.list_replicas(primary).await.len() == REPLICAS)
                .then_some(())?;
        }
        for sentinel in self.sentinels() {
            let ask = |subcommand| ["SENTINEL", subcommand, SentinelGroup::NAME];
            let mut views: Vec<HashMap<String, String>> =
                sentinel.query(&ask("REPLICAS")).await.ok()?;
            (views.len() == REPLICAS).then_some(())?;
            views.push(sentinel.query(&ask("MASTER")).await.ok()?);
            views.extend(sentinel.query::<Vec<_>>(&ask("SENTINELS")).await.ok()?);
            // A suspected failure adds a second flag. Valkey 9 can keep a peer's `master_down` after a failover.
            views
                .iter()
                .all(|view| !view["flags"].replace(",master_down", "").contains(','))
                .then_some(())?;
        }
        if let Self::Cluster(cluster) = self {
            let replicas = cluster.nodes().len() / (1 + REPLICAS) * REPLICAS;
            for node in cluster.nodes() {
                let view: String = node.query(&["CLUSTER", "NODES"]).await.ok()?;
                (view.matches("slave").count() == replicas && !view.contains("fail"))
                    .then_some(())?;
            }
        }
        Some(())
    }

    /// Those that follow `primary` and are in sync.
    async fn list_replicas(&self, primary: &RedisServer) -> Vec<&RedisServer> {
        let link = format!(
            "master_port:{}\r\nmaster_link_status:up",
            primary.public_address().port()
        );
        let mut replicas = Vec::new();
        for node in self.nodes() {
            let info = node.query::<String>(&["INFO", "replication"]).await;
            replicas.extend(info.is_ok_and(|info| info.contains(&link)).then_some(node));
        }
        replicas
    }

    /// Makes `node` restart in its current role. A Cluster node saves its role by itself.
    pub async fn save_role(&self, node: &RedisServer) {
        if let Self::Sentinel(_) = self {
            SentinelGroup::save_role(node).await.unwrap();
        }
    }

    /// Makes every other node replicate the primary. A Cluster does so at once, but Sentinel takes ten seconds.
    pub async fn reattach_replicas(&self) {
        let Self::Sentinel(group) = self else { return };
        let primary = group.wait_for_primary().await.unwrap();
        let port = primary.public_address().port().to_string();
        for node in group
            .nodes()
            .iter()
            .filter(|it| it.address() != primary.address())
        {
            // Sentinel may be doing the same, and closes every client's connection when it does.
            let follow = || async {
                node.query::<()>(&["REPLICAOF", "127.0.0.1", &port])
                    .await
                    .ok()
            };
            wait_for("a node to follow", follow).await.unwrap();
        }
    }
}

/// Waits until one of `replicas` is a primary.
pub async fn wait_for_promotion(replicas: &[&RedisServer]) {
    let promoted = || async {
        for replica in replicas {
            if is_primary(replica).await {
                return Some(());
            }
        }
        None
    };
    wait_for("a promotion", promoted).await.unwrap();
}

pub async fn is_primary(node: &RedisServer) -> bool {
    let info = node.query::<String>(&["INFO", "replication"]).await;
    info.is_ok_and(|info| info.contains("role:master"))
}
