//! Finds the primary for each key, and the replicas that could replace it.
//!
//! The redis crate's Cluster client resends commands whose reply was lost, and cannot keep a
//! `WAIT` on the connection that wrote. Its Sentinel client does not follow a failover.

mod cluster;
mod sentinel;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo, FromRedisValue, Value};
use tokio::time::{sleep, timeout};

use super::PRIMARY_NOT_FOUND;
use super::node::Node;
use super::topology::{LAST_SLOT, Topology, parse_redis_url};
use crate::store::{BadAddress, Cause, StoreError};

const QUERY_TIMEOUT: Duration = Duration::from_secs(1);
/// The delay before the same query is also sent to the next Cluster node.
const HEDGE_DELAY: Duration = Duration::from_millis(50);

/// A host and a port.
pub(crate) type Address = (String, u16);

#[derive(Clone)]
pub(super) struct Route {
    pub slots: RangeInclusive<u16>,
    pub primary: Arc<Node>,
    /// On a Cluster, the nodes to query if the primary fails.
    replicas: Vec<Arc<Node>>,
}

pub(super) type Routes = Vec<Route>;

/// A primary's replicas, as reported by the sentinels or the Cluster.
#[derive(Debug, Default)]
pub(crate) struct Candidates {
    pub up: Vec<Address>,
    /// Marked as down, or configured never to be promoted.
    pub down: Vec<Address>,
    /// Replicas that the sentinels know and do not list, due to `replica-announced no`.
    pub hidden_count: usize,
}

pub(super) struct Discovery {
    pub(super) topology: Topology,
    seeds: Vec<Arc<Node>>,
    /// Sentinels that were discovered through the seeds.
    other_sentinels: Mutex<Vec<Arc<Node>>>,
    /// The scheme, database and credentials of every server that holds data.
    template: ConnectionInfo,
}

impl Discovery {
    pub(super) fn new(
        topology: Topology,
        username: Option<&str>,
        password: Option<&str>,
    ) -> Result<Self, BadAddress> {
        let (urls, are_sentinels) = match &topology {
            Topology::Single(url) => (std::slice::from_ref(url), false),
            Topology::Sentinel { sentinels, .. } => (&sentinels[..], true),
            Topology::Cluster(nodes) => (&nodes[..], false),
        };
        let seeds = urls
            .iter()
            .map(|url| parse_redis_url(url))
            .collect::<Result<Vec<_>, _>>()?;
        let first = seeds
            .first()
            .ok_or_else(|| BadAddress("no Redis URL was given".into()))?;

        let mut login = first.redis_settings().clone();
        if are_sentinels {
            login = redis::RedisConnectionInfo::default().set_db(login.db());
        }
        if let Some(username) = username {
            login = login.set_username(username);
        }
        if let Some(password) = password {
            login = login.set_password(password);
        }
        let template = first.clone().set_redis_settings(login.clone());
        let seeds = seeds.into_iter().map(|seed| {
            // A sentinel has a login of its own, and refuses SELECT.
            let login = if are_sentinels {
                seed.redis_settings().clone().set_db(0)
            } else {
                login.clone()
            };
            Arc::new(Node::new(seed.set_redis_settings(login)))
        });
        Ok(Self {
            seeds: seeds.collect(),
            other_sentinels: Mutex::default(),
            topology,
            template,
        })
    }

    pub(super) fn with_peer(&self, host: &str, port: u16) -> Self {
        Self {
            topology: Topology::Single(format!("{host}:{port}")),
            seeds: vec![get_or_insert_node(
                &self.template,
                (host.to_owned(), port),
                &mut Vec::new(),
            )],
            other_sentinels: Mutex::default(),
            template: self.template.clone(),
        }
    }

    /// The current routes. Nodes in `known` keep their connections.
    pub(super) async fn discover_routes(&self, known: &Routes) -> Result<Routes, StoreError> {
        let nodes = known
            .iter()
            .flat_map(|route| route.replicas.iter().chain([&route.primary]));
        let mut nodes: Vec<_> = nodes.cloned().collect();
        let map_error =
            |cause: Cause| StoreError::Unavailable(cause.with_context(PRIMARY_NOT_FOUND));
        let primary = match &self.topology {
            Topology::Single(_) => Arc::clone(&self.seeds[0]),
            Topology::Sentinel { primary_name, .. } => {
                let address = self.query_primary(primary_name).await.map_err(map_error)?;
                get_or_insert_node(&self.template, address, &mut nodes)
            }
            Topology::Cluster(_) => {
                return self.discover_cluster_routes(nodes).await.map_err(map_error);
            }
        };
        Ok(vec![Route {
            slots: 0..=LAST_SLOT,
            primary,
            replicas: Vec::new(),
        }])
    }

    async fn discover_cluster_routes(&self, mut nodes: Vec<Arc<Node>>) -> Result<Routes, Cause> {
        // In random order, so that a node with an outdated view is not used every time.
        let mut targets = [&nodes[..], &self.seeds[..]].concat();
        targets.sort_by_key(Arc::as_ptr);
        targets.dedup_by(|a, b| Arc::ptr_eq(a, b));
        fastrand::shuffle(&mut targets);
        let queries = targets
            .iter()
            .zip(0..)
            .map(|(node, index)| query_slot_ranges_hedged(node, index));
        let mut replies: FuturesUnordered<_> = queries.collect();
        let mut cause = Cause::from("no Cluster node replied");
        while let Some(reply) = replies.next().await {
            match reply {
                // A node that has been removed from its Cluster.
                Ok(ranges) if ranges.is_empty() => cause = "the Cluster serves no slots".into(),
                Ok(ranges) => {
                    let routes = ranges.into_iter().filter_map(|(slots, servers)| {
                        let mut servers = servers
                            .into_iter()
                            .map(|address| get_or_insert_node(&self.template, address, &mut nodes));
                        Some(Route {
                            slots,
                            primary: servers.next()?,
                            replicas: servers.collect(),
                        })
                    });
                    return Ok(routes.collect());
                }
                Err(error) => cause = error,
            }
        }
        Err(cause)
    }

    pub(super) async fn get_failover_candidates(&self, primary: &Node) -> Option<Candidates> {
        let address = get_address(primary)?;
        match &self.topology {
            Topology::Single(_) => None,
            Topology::Sentinel { primary_name, .. } => {
                self.query_candidates(primary_name, &address).await
            }
            Topology::Cluster(_) => cluster::query_candidates(primary, &address).await,
        }
    }
}

/// A range of slots, with its primary and then its replicas.
type SlotRange = (RangeInclusive<u16>, Vec<Address>);

async fn query_slot_ranges_hedged(node: &Node, index: u32) -> Result<Vec<SlotRange>, Cause> {
    sleep(HEDGE_DELAY * index).await;
    query_slot_ranges(node).await
}

async fn query_slot_ranges(node: &Node) -> Result<Vec<SlotRange>, Cause> {
    let parse_number = |value: &Value| u16::from_redis_value_ref(value).ok();
    let parse_address = |server: &Value| {
        let [host, port, ..] = server.as_sequence()? else {
            return None;
        };
        // An empty host means the address of this connection.
        let host = String::from_redis_value_ref(host)
            .ok()
            .filter(|host| !host.is_empty());
        Some((
            host.or_else(|| Some(get_address(node)?.0))?,
            parse_number(port)?,
        ))
    };
    let ranges: Vec<Vec<Value>> = query_node(node, &["CLUSTER", "SLOTS"]).await?;
    let ranges = ranges.iter().filter_map(|range| {
        let [first, last, servers @ ..] = &range[..] else {
            return None;
        };
        Some((
            parse_number(first)?..=parse_number(last)?,
            servers.iter().map(parse_address).collect::<Option<_>>()?,
        ))
    });
    Ok(ranges.collect())
}

/// The node among `nodes` at this address, or else a new one like `template`, which is added to
/// them.
fn get_or_insert_node(
    template: &ConnectionInfo,
    (host, port): Address,
    nodes: &mut Vec<Arc<Node>>,
) -> Arc<Node> {
    let address = match template.addr().clone() {
        ConnectionAddr::TcpTls {
            insecure,
            tls_params,
            ..
        } => ConnectionAddr::TcpTls {
            host,
            port,
            insecure,
            tls_params,
        },
        _ => ConnectionAddr::Tcp(host, port),
    };
    if let Some(node) = nodes.iter().find(|node| *node.info().addr() == address) {
        return Arc::clone(node);
    }
    let node = Arc::new(Node::new(template.clone().set_addr(address)));
    nodes.push(Arc::clone(&node));
    node
}

fn get_address(node: &Node) -> Option<Address> {
    match node.info().addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            Some((host.clone(), *port))
        }
        _ => None,
    }
}

async fn query_node<T: FromRedisValue>(node: &Node, command: &[&str]) -> Result<T, Cause> {
    let mut pipeline = redis::pipe();
    pipeline.cmd(command[0]).arg(&command[1..]);
    let replies = timeout(QUERY_TIMEOUT, node.send(&pipeline)).await;
    let replies = replies.map_err(|_| {
        Cause::from_timeout(
            format!("{} on {}", command[0], node.format_label()),
            QUERY_TIMEOUT,
        )
    })?;
    let reply = replies.and_then(|mut replies| super::decode(replies.remove(0)));
    reply.map_err(StoreError::into_cause)
}
