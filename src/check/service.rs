//! One command of the service, with a tap between it and each store.

use std::collections::HashSet;
use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures_util::future::select_all;
use reqwest::Client;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::action::{HttpCall, Variables};
use super::http_response::HttpResponse;
use super::namespace::Namespace;
use super::process_tree::ProcessTree;
use super::response::Endpoint;
use super::sockets::{list_outgoing_connections, list_sockets};
use super::spec::Spec;
use super::stores::Stores;
use crate::harness::port::Port;
use crate::harness::wire::{Delivery, Exchange, PendingRequest, Store, Tap, escape_bytes};
use crate::process::Launch;

/// A service that is still computing, as a JVM on a busy machine is, gets `BUSY_START_TIMEOUT`.
const START_TIMEOUT: Duration = Duration::from_secs(30);
const BUSY_START_TIMEOUT: Duration = Duration::from_secs(300);
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(900);
/// A worker has started once it has been idle for this long.
const WORKER_IDLE_TIME: Duration = Duration::from_millis(300);
const START_POLL_INTERVAL: Duration = Duration::from_millis(25);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// The service must not find the addresses of any real stores in our own environment.
const HIDDEN_VARIABLES: [&str; 4] = ["REDIS_", "DATABASE_URL", "PG", "MYSQL_"];

pub enum Role<'a> {
    /// The file's `run`, which is ready once it listens.
    Copy,
    Worker(&'a str),
    /// It runs to its end. With a `url`, it is a client of the service.
    Script {
        command: &'a str,
        url: Option<String>,
    },
}

pub struct Service {
    pub endpoint: Endpoint,
    /// Whether it must be started again before its next order.
    pub needs_restart: bool,
    /// Whether one of its connections was broken, so that its next order might fail.
    pub needs_warm_up: bool,
    is_worker: bool,
    /// Redis's, and then the SQL database's if there is one.
    taps: Vec<Tap>,
    port: Port,
    /// The port that it must listen on. In a namespace, `port` leads to that.
    http_port: u16,
    namespace: Option<Namespace>,
}

impl Service {
    pub async fn start(spec: &Spec, stores: &Stores, role: Role<'_>) -> anyhow::Result<Self> {
        let mut taps = vec![Tap::start(Store::Redis, stores.redis.address()).await?];
        let redis = taps[0].address();
        let mut variables = vec![
            ("REDIS_URL", format!("redis://{redis}")),
            ("REDIS_HOST", redis.ip().to_string()),
            ("REDIS_PORT", redis.port().to_string()),
            // Otherwise Python keeps its log in a buffer, where `sold.log` cannot see it.
            ("PYTHONUNBUFFERED", "1".into()),
        ];
        if let Some(sql) = &stores.sql {
            let tap =
                taps.push_mut(Tap::start(sql.server.get_protocol(), sql.server.address()).await?);
            variables.extend(sql.server.list_variables(tap.address()));
        }
        let (command, url) = match &role {
            Role::Copy => (spec.run.as_str(), None),
            Role::Worker(command) => (*command, None),
            Role::Script { command, url } => (*command, url.clone()),
        };
        let port = Port::reserve()?;
        let fixed_ports = spec.fixed_ports.filter(|_| url.is_none());
        let http_port = fixed_ports
            .and_then(|it| it.http)
            .map_or(port.address().port(), NonZeroU16::get);
        let mut namespace = None;
        if let Some(fixed) = fixed_ports {
            let addresses = taps.iter().map(Tap::address);
            let aliases = [fixed.redis, fixed.postgres]
                .into_iter()
                .zip(addresses.clone());
            let mut servers: Vec<_> = aliases
                .filter_map(|(port, address)| Some((port?.get(), address)))
                .collect();
            let external = spec
                .external
                .iter()
                .copied()
                .filter(|it| it.ip().is_loopback() && it.is_ipv4());
            servers.extend(addresses.chain(external).map(|it| (it.port(), it)));
            namespace = Some(Namespace::create(&servers, (port.address(), http_port)).await?);
        }
        variables.push(("PORT", http_port.to_string()));
        variables.extend(url.map(|it| ("URL", it)));
        let prepare = |launch| {
            let launch = HIDDEN_VARIABLES
                .into_iter()
                .fold(launch, Launch::without_env);
            let launch = launch.args(namespace.iter().flat_map(|it| &it.wrapper));
            variables
                .iter()
                .fold(launch, |launch, (name, value)| launch.env(name, value))
        };
        let processes = Arc::new(ProcessTree::start(command, &spec.directory, prepare).await?);
        // A connection for each request, so that none is closed just as it is used again.
        let client = (Client::builder().no_proxy())
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0);
        let mut service = Self {
            endpoint: Endpoint {
                client: client.build()?,
                address: port.address(),
                processes,
            },
            needs_restart: false,
            needs_warm_up: false,
            is_worker: matches!(role, Role::Worker(_)),
            taps,
            port,
            http_port,
            namespace,
        };
        match role {
            Role::Script { .. } => service.wait_until_exited().await?,
            _ => service.wait_until_ready().await?,
        }
        Ok(service)
    }

    async fn wait_until_exited(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        let status = loop {
            ensure!(
                started.elapsed() < SCRIPT_TIMEOUT,
                self.build_error(&format!("it did not end within {SCRIPT_TIMEOUT:?}"))
            );
            match self.endpoint.processes.read_exit_status() {
                Some(status) => break status,
                None => sleep(START_POLL_INTERVAL).await,
            }
        };
        ensure!(
            status == "0",
            self.build_error(&format!("it exited with status {status}"))
        );
        Ok(())
    }

    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.kill().await?;
        self.forward_commands();
        self.endpoint.processes.restart().await?;
        self.needs_restart = false;
        self.needs_warm_up = true;
        self.wait_until_ready().await
    }

    /// Kills its processes. What they had sent, and the taps still held, is lost.
    pub async fn kill(&mut self) -> anyhow::Result<()> {
        self.endpoint.processes.kill();
        self.needs_restart = true;
        for tap in &self.taps {
            tap.close_connections().await;
        }
        let deadline = Instant::now() + KILL_TIMEOUT;
        while self.find_listening_address().await.is_some() {
            ensure!(
                Instant::now() < deadline,
                "the service still listens after its processes were killed; \
                 `run` must start it as a child, not as a daemon or in a container"
            );
            sleep(START_POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn wait_until_ready(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        let mut last_busy = started;
        loop {
            let address = self.find_listening_address().await;
            self.endpoint.processes.discover_processes();
            if let Some(status) = self.endpoint.processes.read_exit_status() {
                let name = if self.is_worker {
                    "a worker"
                } else {
                    "the service"
                };
                let message = format!("{name} exited with status {status} while starting");
                return Err(self.build_error(&message));
            }
            if let Some(address) = address {
                self.endpoint.address = address;
                return Ok(());
            }
            if self.endpoint.processes.is_busy() {
                last_busy = Instant::now();
            }
            if self.is_worker && last_busy.elapsed() > WORKER_IDLE_TIME {
                return Ok(());
            }
            if last_busy.elapsed() > START_TIMEOUT || started.elapsed() > BUSY_START_TIMEOUT {
                return Err(self.build_error(&format!(
                    "the service did not listen on $PORT ({}) within {} s",
                    self.http_port,
                    started.elapsed().as_secs()
                )));
            }
            sleep(START_POLL_INTERVAL + started.elapsed() / 50).await;
        }
    }

    /// A service that listens on `localhost` may have taken either address.
    async fn find_listening_address(&self) -> Option<SocketAddr> {
        let first = self.port.address();
        if let Some(namespace) = &self.namespace {
            return namespace.is_listening().await.then_some(first);
        }
        for address in [first, (Ipv6Addr::LOCALHOST, first.port()).into()] {
            if TcpStream::connect(address).await.is_ok() {
                return Some(address);
            }
        }
        None
    }

    /// `message`, with the end of the service's log.
    pub fn build_error(&self, message: &str) -> anyhow::Error {
        let log = self.endpoint.processes.read_log_tail();
        let lines = log.lines().map(|line| line.replace('\t', "    "));
        let lines: Vec<_> = lines.map(|line| escape_bytes(line.as_bytes())).collect();
        match lines.is_empty() {
            true => anyhow!("{message}\nThe service's log is empty."),
            false => anyhow!(
                "{message}\nThe service's log ends:\n  {}",
                lines.join("\n  ")
            ),
        }
    }

    /// Makes a request that is no part of a schedule. Returns the body of a success or a redirect.
    pub async fn send_request(
        &self,
        call: &HttpCall,
        variables: &mut Variables,
        timeout: Duration,
    ) -> anyhow::Result<String> {
        self.forward_commands();
        let request = call.build_request(&self.endpoint.client, self.endpoint.address, variables);
        match HttpResponse::fetch(request.timeout(timeout)).await {
            Ok(response) if response.status < 400 => variables
                .record_response(call, &response)
                .map(|()| response.body),
            Ok(response) => {
                Err(self.build_error(&format!("the service responded with {response}")))
            }
            Err(error) => {
                Err(self.build_error(&format!("the request failed: {}", error.root_cause())))
            }
        }
    }

    fn get_tap(&self, store: Store) -> &Tap {
        &self.taps[usize::from(store != Store::Redis)]
    }

    pub fn hold_commands(&self) {
        self.taps.iter().for_each(Tap::hold_requests);
    }

    pub fn forward_commands(&self) {
        self.taps.iter().for_each(Tap::release_all);
    }

    /// Its requests to both stores that have no reply yet, oldest first.
    pub fn list_pending(&self) -> Vec<PendingRequest> {
        let mut pending: Vec<_> = self.taps.iter().flat_map(Tap::list_pending).collect();
        pending.sort_by_key(|it| it.arrived_at);
        pending
    }

    pub fn release_command(&self, pending: &PendingRequest, delivery: Delivery) {
        self.get_tap(pending.request.store)
            .release(pending.id, delivery);
    }

    pub fn drain_exchanges(&self) -> Vec<Exchange> {
        self.taps.iter().flat_map(Tap::drain_exchanges).collect()
    }

    pub fn is_subscribed(&self) -> bool {
        self.taps.iter().any(Tap::has_subscriber)
    }

    pub fn has_connection(&self, store: Store, port: u16) -> bool {
        self.get_tap(store).has_connection(port)
    }

    /// The servers that it is connected to with no tap in between, unless its sockets are all in `known`.
    pub fn list_unseen_servers(&self, known: &mut HashSet<String>) -> Vec<SocketAddr> {
        let sockets = list_sockets(&self.endpoint.processes.list_process_ids());
        if sockets.is_subset(known) {
            return Vec::new();
        }
        let mut servers = list_outgoing_connections(&sockets);
        known.extend(sockets);
        servers.retain(|server| !self.taps.iter().any(|tap| tap.address() == *server));
        servers
    }

    /// Fails if a tap has closed a connection that it could not parse.
    pub fn check_protocol(&self) -> anyhow::Result<()> {
        match self.taps.iter().find_map(Tap::get_protocol_error) {
            Some(reason) => Err(self.build_error(&format!(
                "cannot parse what the service sends to its store: {reason}; is TLS on?"
            ))),
            None => Ok(()),
        }
    }

    pub async fn wait_for_change(&self) {
        select_all(self.taps.iter().map(|tap| Box::pin(tap.wait_for_change()))).await;
    }
}
