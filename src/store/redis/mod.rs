//! One handle for a single Redis, a Sentinel group or a Cluster.
//!
//! A command is resent only if the server replied that it did not run it. A lost reply is a
//! [`StoreError::Unknown`], and the caller decides whether to retry.

mod discovery;
mod node;
mod replicas;
mod script;
mod topology;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use redis::{Cmd, FromRedisValue, Pipeline, ServerError, Value};
use tokio::time::{Instant, sleep};

#[cfg(feature = "cli")]
pub(crate) use self::discovery::{Address, Candidates};
use self::discovery::{Discovery, Routes};
#[cfg(feature = "cli")]
pub(crate) use self::node::build_connection_config;
use self::node::{Node, TIMEOUT};
#[cfg(feature = "cli")]
pub(crate) use self::replicas::{Acknowledgements, Replica};
use self::script::convert_to_eval;
pub(crate) use self::script::{Script, ScriptCall};
pub use self::topology::Topology;
use self::topology::compute_slot;
pub(crate) use self::topology::parse_redis_url;
use super::{BadAddress, Cause, StoreError};

const PRIMARY_NOT_FOUND: &str = "cannot find the Redis primary";
const REROUTE_DELAY: Duration = Duration::from_millis(10);
/// Redirections and transient rejections: the command did not run, and can be resent shortly.
const REROUTE_CODES: [&str; 4] = ["MOVED", "ASK", "TRYAGAIN", "READONLY"];
/// Errors from a server that may have been replaced by a failover.
const UNHEALTHY_CODES: [&str; 6] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
];
/// Errors that a server returns before it executes a command.
const REFUSAL_CODES: [&str; 10] = [
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "NOSCRIPT",
    "OOM",
];

/// A cheaply cloned handle that connects on first use, reconnects, and follows failovers.
#[derive(Clone)]
pub struct Redis {
    shared: Arc<Shared>,
    round_trips: metrics::Counter,
}

struct Shared {
    discovery: Discovery,
    /// Empty until first use.
    routes: RwLock<Routes>,
    /// Held during discovery, so that concurrent callers share one run.
    discovery_lock: tokio::sync::Mutex<()>,
}

/// Commands that go to the primary of `key` together.
struct Request<'a> {
    key: &'a str,
    pipeline: Pipeline,
    /// The script to load if the server does not know it.
    script: Option<&'static str>,
    /// Whether it blocks its connection, as `WAIT` does.
    is_blocking: bool,
}

impl Redis {
    /// A handle for the single server at `url`.
    pub fn open(url: &str) -> Result<Self, BadAddress> {
        Self::new(Topology::Single(url.to_owned()), None, None)
    }

    /// A handle for any topology. The login, where given, is for the servers that hold data.
    pub fn new(
        topology: Topology,
        username: Option<&str>,
        password: Option<&str>,
    ) -> Result<Self, BadAddress> {
        let shared = Arc::new(Shared {
            discovery: Discovery::new(topology, username, password)?,
            routes: RwLock::default(),
            discovery_lock: tokio::sync::Mutex::default(),
        });
        Ok(Self {
            shared,
            round_trips: super::create_round_trip_counter("redis"),
        })
    }

    /// The same connections for background tasks, whose round trips are not counted against sales.
    pub(crate) fn without_metrics(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            round_trips: metrics::Counter::noop(),
        }
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.shared.discovery.topology
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.topology(), Topology::Cluster(_))
    }

    /// Runs `cmd` on the primary that owns `key`.
    #[doc(hidden)]
    pub async fn query<T: FromRedisValue>(&self, key: &str, cmd: Cmd) -> Result<T, StoreError> {
        decode(self.send(&Request::new(key, cmd, None)).await?.remove(0))
    }

    /// [`query`](Self::query), or `None` if the server lacks or forbids the command.
    pub(crate) async fn query_if_allowed<T: FromRedisValue>(
        &self,
        key: &str,
        cmd: Cmd,
    ) -> Result<Option<T>, StoreError> {
        match self.send(&Request::new(key, cmd, None)).await?.remove(0) {
            Value::ServerError(error) if matches!(error.code(), "ERR" | "NOPERM") => Ok(None),
            reply => decode(reply).map(Some),
        }
    }

    /// Runs `commands`, which all touch `key`, between `MULTI` and `EXEC`.
    pub(crate) async fn transaction<T: FromRedisValue>(
        &self,
        key: &str,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> Result<T, StoreError> {
        let mut request = Request::new(key, redis::cmd("MULTI"), None);
        for cmd in commands.into_iter().chain([redis::cmd("EXEC")]) {
            request.pipeline.add_command(cmd);
        }
        let mut replies = self.send(&request).await?;
        // If Redis rejects a queued command, it runs none, and that rejection has the cause.
        let refusal = replies
            .iter()
            .position(|reply| as_server_error(reply).is_some());
        decode(replies.swap_remove(refusal.unwrap_or(replies.len() - 1)))
    }

    pub(crate) async fn eval<T: FromRedisValue>(&self, call: ScriptCall) -> Result<T, StoreError> {
        let request = Request::new(&call.first_key, call.cmd, Some(call.source));
        decode(self.send(&request).await?.remove(0))
    }

    /// A client for the current primary of `key`, for the dedicated connections that pub/sub and
    /// `WATCH` need. It uses RESP3 and does not follow a failover: get a new one after a failure.
    pub(crate) async fn get_client(&self, key: &str) -> Result<redis::Client, StoreError> {
        Ok(self.resolve_primary(key).await?.client().clone())
    }

    /// A value that changes when `key` may be served by another process: after a lost connection or a failover.
    pub(crate) fn get_connection_generation(&self, key: &str) -> Option<u64> {
        Some(self.get_cached_primary(key)?.get_generation())
    }

    /// Makes the next command for each primary run discovery first.
    #[doc(hidden)]
    pub fn invalidate_routes(&self) {
        (self.shared.routes.read().iter()).for_each(|route| route.primary.set_suspect(true));
    }

    fn invalidate_route(&self, key: &str) {
        self.get_cached_primary(key)
            .inspect(|node| node.set_suspect(true));
    }

    /// Closes the connections to a server that is no longer the primary of `key`.
    pub(crate) fn disconnect_primary(&self, key: &str) {
        self.get_cached_primary(key)
            .inspect(|node| node.disconnect());
        self.invalidate_route(key);
    }

    /// Runs discovery. Meanwhile, commands keep using the cached routes.
    pub(crate) async fn refresh_routes(&self) -> Result<(), StoreError> {
        let _guard = self.shared.discovery_lock.lock().await;
        self.discover().await
    }

    async fn discover(&self) -> Result<(), StoreError> {
        let known = self.shared.routes.read().clone();
        *self.shared.routes.write() = self.shared.discovery.discover_routes(&known).await?;
        Ok(())
    }

    /// The replicas that could replace the primary of `key`. `None` if the topology has no
    /// automatic failover, or too few sentinels or nodes respond.
    pub(crate) async fn get_failover_candidates(&self, key: &str) -> Option<discovery::Candidates> {
        let primary = self.get_cached_primary(key)?;
        self.shared
            .discovery
            .get_failover_candidates(&primary)
            .await
    }

    /// A handle for another server of this deployment, with the same login.
    pub(crate) fn open_peer(&self, host: &str, port: u16) -> Self {
        let shared = Shared {
            discovery: self.shared.discovery.with_peer(host, port),
            routes: RwLock::default(),
            discovery_lock: tokio::sync::Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            round_trips: metrics::Counter::noop(),
        }
    }

    /// Sends `request`, and resends it for up to [`TIMEOUT`] while the server replies that it did
    /// not run it.
    async fn send(&self, request: &Request<'_>) -> Result<Vec<Value>, StoreError> {
        let mut deadline = None;
        let mut pipeline = Cow::Borrowed(&request.pipeline);
        loop {
            let node = self.resolve_primary(request.key).await?;
            self.round_trips.increment(1);
            let replies = match request.is_blocking {
                true => node.send_exclusive(&pipeline).await,
                false => node.send(&pipeline).await,
            };
            let replies = replies.inspect_err(|_| node.set_suspect(true))?;
            // A script that ran must not be sent again, even if a later command failed.
            let checked_count = if request.script.is_some() {
                1
            } else {
                replies.len()
            };
            let Some(error) = replies.iter().take(checked_count).find_map(as_server_error) else {
                return Ok(replies);
            };
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + TIMEOUT) {
                return Ok(replies);
            }
            if let ("NOSCRIPT", Some(source)) = (error.code(), request.script) {
                let mut load = redis::pipe();
                load.cmd("SCRIPT").arg("LOAD").arg(source);
                let loaded = node.send(&load).await;
                match loaded.and_then(|mut replies| decode::<()>(replies.remove(0))) {
                    Ok(()) => {}
                    // Newer Valkey refuses `SCRIPT LOAD` at `maxmemory`, but runs and caches an
                    // `EVAL`. That is only the fallback, since servers evict what `EVAL` cached.
                    Err(error) if error.server_code() == Some("OOM") => {
                        pipeline = Cow::Owned(convert_to_eval(&request.pipeline, source));
                    }
                    Err(error) => return Err(error.without_effect()),
                }
                continue;
            }
            if error.code() == "READONLY" {
                // A DNS name or a proxy may lead to the new primary, but only for a new connection.
                node.disconnect();
            }
            let is_misrouted = REROUTE_CODES.contains(&error.code());
            if is_misrouted || UNHEALTHY_CODES.contains(&error.code()) {
                node.set_suspect(true);
            }
            if !is_misrouted {
                return Ok(replies);
            }
            sleep(REROUTE_DELAY).await;
        }
    }

    fn get_cached_primary(&self, key: &str) -> Option<Arc<Node>> {
        let slot = compute_slot(key);
        let routes = self.shared.routes.read();
        let route = routes.iter().find(|route| route.slots.contains(&slot));
        route.map(|route| Arc::clone(&route.primary))
    }

    /// Only the callers of a failed server wait for discovery, so one unhealthy shard does not slow
    /// the others.
    async fn resolve_primary(&self, key: &str) -> Result<Arc<Node>, StoreError> {
        let find_healthy = || {
            self.get_cached_primary(key)
                .filter(|node| !node.is_suspect())
        };
        if let Some(node) = find_healthy() {
            return Ok(node);
        }
        let discovery = async {
            let _guard = self.shared.discovery_lock.lock().await;
            let result = if find_healthy().is_some() {
                Ok(())
            } else {
                self.discover().await
            };
            self.get_cached_primary(key)
                .inspect(|node| node.set_suspect(false));
            result
        };
        let result = Box::pin(tokio::time::timeout(TIMEOUT, discovery)).await;
        // The primary may be healthy although the sentinels or seed nodes are unreachable.
        self.get_cached_primary(key).ok_or_else(|| match result {
            Ok(Err(error)) => error,
            Ok(Ok(())) => StoreError::Unavailable(
                format!("no Cluster node serves slot {}", compute_slot(key)).into(),
            ),
            Err(_) => StoreError::Unavailable(
                Cause::from_timeout("discovery", TIMEOUT).with_context(PRIMARY_NOT_FOUND),
            ),
        })
    }
}

impl<'a> Request<'a> {
    fn new(key: &'a str, cmd: Cmd, script: Option<&'static str>) -> Self {
        let mut pipeline = Pipeline::with_capacity(5);
        pipeline.add_command(cmd);
        Self {
            key,
            pipeline,
            script,
            is_blocking: false,
        }
    }
}

fn as_server_error(reply: &Value) -> Option<&ServerError> {
    match reply {
        Value::ServerError(error) => Some(error),
        _ => None,
    }
}

fn decode<T: FromRedisValue>(reply: Value) -> Result<T, StoreError> {
    let Value::ServerError(error) = reply else {
        return T::from_redis_value(reply)
            .map_err(|error| StoreError::Unknown(Cause::from_unexpected_reply("Redis", error)));
    };
    let code = error.code();
    let cause = Cause::from_server_reply("Redis", code, error.details().unwrap_or_default());
    if REROUTE_CODES.contains(&code) || REFUSAL_CODES.contains(&code) {
        Err(StoreError::Unavailable(cause))
    } else {
        // A script that fails halfway is not rolled back.
        Err(StoreError::Unknown(cause))
    }
}
