//! A running lab: `serve --lab` instances, and the stores that they share.

mod external;
mod external_sql;
mod info;
mod lock_server;
mod pool;
mod taps;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use humantime::format_duration;

use self::external::ExternalRedis;
use self::external_sql::ExternalSchema;
pub use self::info::StoreInfo;
pub use self::lock_server::{LockServer, ProxiedRedis};
pub use self::pool::ServerPool;
pub(crate) use self::pool::open_database;
pub use self::taps::StoreTap;
use crate::harness::client::ServiceClient;
use crate::harness::proxy::{Flow, Proxy};
use crate::harness::servers::{Instance, MysqlServer, PostgresServer};
use crate::strategy::Server;

/// Environment variables for the instances.
type Variables = Vec<(&'static str, String)>;

#[derive(Debug, Clone, Default)]
pub struct DeploymentConfig {
    /// The flags of each instance, apart from those that name its stores.
    pub instances: Vec<Vec<String>>,
    /// The servers to start besides Redis. One that cannot start is skipped.
    pub servers: HashSet<Server>,
    /// Gives this kind of lock servers of its own that faults may break. SQL servers have none.
    pub lock_servers_for: Option<Server>,
    /// The URL of the user's own Redis, to use instead of the pool's.
    pub redis: Option<String>,
    /// The URLs of the user's own SQL servers, to use instead of the pool's.
    pub sql_urls: HashMap<Server, String>,
    /// Time added to each round trip between an instance and a store.
    pub delay: Duration,
    /// Records the commands that go to Redis and to a SQL server.
    pub has_taps: bool,
}

/// Dropping it ends its processes. [`Self::stop`] also removes its data from the user's own servers.
pub struct Deployment {
    pub instances: Vec<Instance>,
    /// As in [`DeploymentConfig::instances`].
    pub instance_flags: Vec<Vec<String>>,
    /// The first can fail over.
    pub lock_servers: Vec<LockServer>,
    /// The start error of each server that was skipped.
    pub failures: HashMap<Server, anyhow::Error>,
    pub taps: Vec<StoreTap>,
    external_redis: Option<ExternalRedis>,
    external_schemas: Vec<ExternalSchema>,
    delay_proxies: Vec<Proxy>,
    pool: Arc<ServerPool>,
}

impl Deployment {
    pub async fn start(pool: &Arc<ServerPool>, config: &DeploymentConfig) -> anyhow::Result<Self> {
        let mut lab = Self {
            instances: Vec::new(),
            instance_flags: config.instances.clone(),
            lock_servers: Vec::new(),
            failures: HashMap::new(),
            taps: Vec::new(),
            external_redis: None,
            external_schemas: Vec::new(),
            delay_proxies: Vec::new(),
            pool: Arc::clone(pool),
        };
        match lab.start_processes(config).await {
            Ok(()) => Ok(lab),
            Err(error) => Err(match lab.stop().await {
                Ok(()) => error,
                Err(cleanup_error) => anyhow::anyhow!("{error:#}; {cleanup_error:#}"),
            }),
        }
    }

    async fn start_processes(&mut self, config: &DeploymentConfig) -> anyhow::Result<()> {
        // Not flags, which any user of the machine can read: a URL may hold a password.
        let mut variables = self.start_stock_redis(config).await?;
        variables.extend(self.create_external_schemas(config).await?);
        variables.extend(self.start_other_stores(config).await?);
        variables.extend(self.start_lock_servers(config).await?);
        if config.has_taps {
            self.taps = taps::insert_taps(&mut variables).await?;
        }
        let variables: Vec<_> = (variables.iter())
            .map(|(name, value)| (*name, value.as_str()))
            .chain([("STOCKLOCK_LAB", "true")])
            .collect();
        let start = |flags| Instance::start_with_env(&self.pool.binary, flags, &variables);
        self.instances = try_join_all(config.instances.iter().map(start)).await?;
        Ok(())
    }

    async fn start_stock_redis(&mut self, config: &DeploymentConfig) -> anyhow::Result<Variables> {
        let Some(url) = &config.redis else {
            let addresses = self.pool.get_or_start(Server::Redis).await?;
            return Ok(vec![self.build_variable(
                Server::Redis,
                addresses,
                config.delay,
            )?]);
        };
        let external = ExternalRedis::open(url).await?;
        let url = self.add_delay_to_url(url, config.delay)?;
        let prefix = self.external_redis.insert(external).prefix.clone();
        Ok(vec![("STOCKLOCK_REDIS", url), ("STOCKLOCK_PREFIX", prefix)])
    }

    async fn create_external_schemas(
        &mut self,
        config: &DeploymentConfig,
    ) -> anyhow::Result<Variables> {
        let mut variables = Vec::new();
        for (&server, url) in config
            .sql_urls
            .iter()
            .filter(|it| config.servers.contains(it.0))
        {
            let flag = format!("--{server:?}").to_lowercase();
            let schema = ExternalSchema::new(server, url).context(flag.clone())?;
            let url = schema.select_in_url(
                &self
                    .add_delay_to_url(url, config.delay)
                    .context(flag.clone())?,
            )?;
            schema
                .create()
                .await
                .with_context(|| format!("{flag}: cannot create a schema"))?;
            self.external_schemas.push(schema);
            variables.push((get_variable_name(server), url));
        }
        Ok(variables)
    }

    fn add_delay_to_url(&mut self, url: &str, delay: Duration) -> anyhow::Result<String> {
        match delay {
            Duration::ZERO => Ok(url.to_owned()),
            _ => external::replace_address(url, |address| self.add_delay_proxy(address, delay)),
        }
    }

    async fn start_other_stores(&mut self, config: &DeploymentConfig) -> anyhow::Result<Variables> {
        let mut servers = Vec::from_iter(config.servers.iter().copied());
        servers.retain(|&it| {
            it != Server::Redis
                && Some(it) != config.lock_servers_for
                && !config.sql_urls.contains_key(&it)
        });
        let started = join_all(servers.iter().map(|&it| self.pool.get_or_start(it))).await;
        let mut variables = Vec::new();
        for (server, started) in servers.into_iter().zip(started) {
            match started {
                Ok(addresses) => {
                    variables.push(self.build_variable(server, addresses, config.delay)?)
                }
                Err(error) => _ = self.failures.insert(server, error),
            }
        }
        Ok(variables)
    }

    async fn start_lock_servers(&mut self, config: &DeploymentConfig) -> anyhow::Result<Variables> {
        let Some(server) = config.lock_servers_for else {
            return Ok(Vec::new());
        };
        self.lock_servers = LockServer::start_all(server).await?;
        let addresses = self.lock_servers.iter().flat_map(LockServer::addresses);
        let (name, urls) = self.build_variable(server, addresses.collect(), Duration::ZERO)?;
        Ok(vec![match server {
            Server::Redis => ("STOCKLOCK_LOCK_REDIS", urls),
            _ => (name, urls),
        }])
    }

    /// Returns the direct address of each lock server's current primary, bypassing any proxy.
    pub async fn find_lock_primary_addresses(&self) -> anyhow::Result<Vec<SocketAddr>> {
        try_join_all(
            self.lock_servers
                .iter()
                .map(LockServer::find_primary_address),
        )
        .await
    }

    /// The environment variable that configures the URLs of `server`.
    fn build_variable(
        &mut self,
        server: Server,
        addresses: Vec<SocketAddr>,
        delay: Duration,
    ) -> anyhow::Result<(&'static str, String)> {
        let mut urls = Vec::new();
        for address in addresses {
            urls.push(format_server_url(
                server,
                self.add_delay_proxy(address, delay)?,
            ));
        }
        Ok((get_variable_name(server), urls.join(",")))
    }

    /// Returns the address of a proxy to `server` that adds `delay` to each round trip.
    fn add_delay_proxy(
        &mut self,
        server: SocketAddr,
        delay: Duration,
    ) -> anyhow::Result<SocketAddr> {
        if delay.is_zero() {
            return Ok(server);
        }
        let proxy = Proxy::start(server)?;
        proxy.set_both_flows(Flow::Delay(delay / 2));
        Ok(self.delay_proxies.push_mut(proxy).address())
    }

    /// The mean time that the delay has added to a round trip since the last call.
    pub fn take_measured_delay(&self) -> Option<Duration> {
        let mut time = Duration::ZERO;
        let mut chunks = 0;
        for transit in self.delay_proxies.iter().map(Proxy::take_transit) {
            time += transit.time;
            chunks += transit.chunks;
        }
        (chunks > 0).then(|| (time * 2).div_f64(chunks as f64))
    }

    pub fn create_client(&self) -> ServiceClient {
        let urls: Vec<_> = self.instances.iter().map(Instance::url).collect();
        ServiceClient::new(&urls, None).expect("a lab has instances, at plain URLs")
    }

    /// Why `server` could not start, with the command that fixes it where there is one.
    pub fn get_start_error(&self, server: Server) -> Option<String> {
        self.failures.get(&server).map(ToString::to_string)
    }

    pub async fn describe_stores(&self) -> Vec<StoreInfo> {
        let external = self.external_redis.as_ref().map(|external| &external.redis);
        info::describe_stores(&self.pool, external, &self.external_schemas).await
    }

    /// Stops the instances, then removes their data from each of the user's own servers.
    pub async fn stop(self) -> anyhow::Result<()> {
        drop(self.instances);
        // A server holds a killed client's locks until a proxy has closed its side too.
        drop(self.delay_proxies);
        let mut results = join_all(self.external_schemas.iter().map(ExternalSchema::remove)).await;
        if let Some(external) = self.external_redis {
            results.push(external.delete_keys().await);
        }
        results.into_iter().collect()
    }
}

fn get_variable_name(server: Server) -> &'static str {
    match server {
        Server::Redis => "STOCKLOCK_REDIS",
        Server::Redlock => "STOCKLOCK_REDLOCK",
        Server::Etcd => "STOCKLOCK_ETCD",
        Server::ZooKeeper => "STOCKLOCK_ZOOKEEPER",
        Server::Postgres => "STOCKLOCK_POSTGRES",
        Server::Mysql => "STOCKLOCK_MYSQL",
    }
}

/// The flags of `serve` that set up its locks.
pub fn build_lock_flags(lease: Duration, wait: Duration, segments: u16) -> Vec<String> {
    vec![
        format!("--lease={}", format_duration(lease)),
        format!("--wait={}", format_duration(wait)),
        format!("--segments={segments}"),
    ]
}

/// Returns the client URL of a `server` that listens at `address`.
pub fn format_server_url(server: Server, address: SocketAddr) -> String {
    match server {
        Server::Redis | Server::Redlock => format!("redis://{address}"),
        Server::Etcd => format!("http://{address}"),
        Server::ZooKeeper => address.to_string(),
        Server::Postgres => PostgresServer::format_url(address),
        Server::Mysql => MysqlServer::format_url(address),
    }
}
