//! One Redis or Valkey server.

use std::net::SocketAddr;
use std::path::PathBuf;

use redis::{AsyncConnectionConfig, FromRedisValue, InfoDict};

use super::{Host, Network};
use crate::harness::port::{Port, start_on_free_port};
use crate::process::{
    Launch, Process, REDIS_DURABLE, REDIS_READY, TempDirectory, find_redis_program, wait_for,
};

#[derive(Debug)]
pub struct RedisServer {
    process: Process,
    port: Port,
    /// On a [`Network`]: its host, and the address that it announces.
    endpoint: Option<(Host, SocketAddr)>,
}

/// Settings for a [`RedisServer`]. By default it keeps nothing on disk, and so restarts empty.
#[derive(Debug, Clone, Default)]
pub struct RedisBuilder {
    program: Option<PathBuf>,
    arguments: Vec<String>,
    is_replica: bool,
    pub(super) network: Option<Network>,
    /// Where it listens for the other nodes of its Cluster.
    pub(super) bus: Option<SocketAddr>,
}

impl RedisBuilder {
    /// Runs this program, not the first Redis or Valkey on `PATH`.
    #[must_use]
    pub fn program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = Some(program.into());
        self
    }

    /// Adds arguments, such as `["--maxmemory", "8mb"]`. They override the defaults.
    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item: Into<String>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Syncs every write to disk before replying.
    #[must_use]
    pub fn durable(self) -> Self {
        self.args(REDIS_DURABLE)
    }

    /// Replicates `primary`, which may be a proxy's address. Starting waits for the first sync.
    #[must_use]
    pub fn replica_of(mut self, primary: SocketAddr) -> Self {
        self.is_replica = true;
        let host = primary.ip().to_string();
        let port = primary.port().to_string();
        self.args(["--replicaof", &host, &port])
    }

    /// Puts each server on a host of its own in `network`.
    #[must_use]
    pub fn with_network(mut self, network: &Network) -> Self {
        self.network = Some(network.clone());
        self
    }

    /// Whether this builder's program has the setting `name`. It starts a server to find out.
    pub(super) async fn has_setting(&self, name: &str) -> anyhow::Result<bool> {
        let builder = Self {
            program: self.program.clone(),
            ..Self::default()
        };
        let server = builder.start().await?;
        let matches: Vec<String> = server.query(&["CONFIG", "GET", name]).await?;
        Ok(!matches.is_empty())
    }

    pub async fn start(self) -> anyhow::Result<RedisServer> {
        let program = self.program.map_or_else(find_redis_program, Ok)?;
        let server = start_on_free_port(|port| async {
            let mut launch = Launch::new("Redis", &program, REDIS_READY)
                .args(["--save", "", "--appendonly", "no"])
                .args(["--repl-diskless-sync-delay", "0"])
                .args(&self.arguments);
            let endpoint = add_to_network(self.network.as_ref(), &port)?;
            if let Some((network, (host, public))) = self.network.as_ref().zip(endpoint) {
                let public = public.port().to_string();
                launch = launch.args(["--replica-announce-port", &public]);
                if let Some(bus) = self.bus {
                    let bus = network.expose(host, bus)?.port().to_string();
                    launch = launch
                        .args(["--cluster-announce-ip", "127.0.0.1"])
                        .args(["--cluster-announce-port", &public])
                        .args(["--cluster-announce-bus-port", &bus]);
                }
            }
            RedisServer::launch(TempDirectory::new()?, launch, port, endpoint).await
        });
        let server = server.await?;
        if self.is_replica {
            server.wait_until_in_sync().await?;
        }
        Ok(server)
    }
}

impl RedisServer {
    pub async fn start() -> anyhow::Result<Self> {
        Self::builder().start().await
    }

    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    pub(super) async fn launch(
        directory: TempDirectory,
        launch: Launch,
        port: Port,
        endpoint: Option<(Host, SocketAddr)>,
    ) -> anyhow::Result<Self> {
        let mut launch = launch.args(["--bind", "127.0.0.1", "--port", &port.to_argument()]);
        if let Some((host, _)) = endpoint {
            launch = launch.args(["--bind-source-addr", &host.to_source_address().to_string()]);
        }
        let process = Process::start(directory, launch).await?;
        Ok(Self {
            process,
            port,
            endpoint,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Where other servers and instances reach it. Off a [`Network`], that is its own address.
    pub fn public_address(&self) -> SocketAddr {
        self.endpoint.map_or(self.address(), |(_, public)| public)
    }

    /// Its host, if it is on a [`Network`].
    pub fn host(&self) -> Option<Host> {
        self.endpoint.map(|(host, _)| host)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Runs one command, such as `["GET", "key"]`, on a connection of its own.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> anyhow::Result<T> {
        query(&self.url(), words).await
    }

    /// One field of `INFO`, if the server replies and has it.
    pub async fn get_info_field<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        get_info_field(&self.url(), field).await
    }

    /// Waits until this replica has its primary's data and follows its writes.
    pub async fn wait_until_in_sync(&self) -> anyhow::Result<()> {
        wait_for("a replica to sync", || async {
            (self.get_info_field::<String>("master_link_status").await? == "up").then_some(())
        })
        .await
    }

    /// Waits until this primary's replica has all that was written before this was called.
    pub async fn wait_for_replica(&self) -> anyhow::Result<()> {
        let offset = || self.get_info_field::<u64>("master_repl_offset");
        let written = wait_for("a primary's offset", offset).await?;
        wait_for("a replica to catch up", || async {
            // The primary's own view of the replica's offset is up to a second old.
            let replica: String = self.get_info_field("slave0").await?;
            let (_, port) = replica.split_once(",state=online")?.0.split_once("port=")?;
            let url = format!("redis://{}:{port}", self.address().ip());
            (get_info_field::<u64>(&url, "slave_repl_offset").await? >= written).then_some(())
        })
        .await
    }

    /// Makes this a replica of `primary`, and waits until it is in sync.
    pub async fn replicate_from(&self, primary: &Self) -> anyhow::Result<()> {
        let port = primary.public_address().port().to_string();
        let () = self.query(&["REPLICAOF", "127.0.0.1", &port]).await?;
        self.wait_until_in_sync().await
    }

    pub async fn promote(&self) -> anyhow::Result<()> {
        self.query(&["REPLICAOF", "NO", "ONE"]).await
    }
}

/// A new host for the server at `port`, and its address there.
pub(super) fn add_to_network(
    network: Option<&Network>,
    port: &Port,
) -> std::io::Result<Option<(Host, SocketAddr)>> {
    let endpoint = |network: &Network| {
        let host = network.add_host();
        Ok((host, network.expose(host, port.address())?))
    };
    network.map(endpoint).transpose()
}

async fn query<T: FromRedisValue>(url: &str, words: &[&str]) -> anyhow::Result<T> {
    let timeout = Some(std::time::Duration::from_secs(10));
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(timeout)
        .set_response_timeout(timeout);
    let mut connection = redis::Client::open(url)?
        .get_multiplexed_async_connection_with_config(&config)
        .await?;
    let mut command = redis::Cmd::new();
    Ok(command.arg(words).query_async(&mut connection).await?)
}

async fn get_info_field<T: FromRedisValue>(url: &str, field: &str) -> Option<T> {
    query::<InfoDict>(url, &["INFO"]).await.ok()?.get(field)
}
