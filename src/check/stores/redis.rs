//! The check's own Redis. The server itself says which keys a command touches, also within a script.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Value};
use tokio::time::Instant;

use super::keyspace::{Key, KeyState, Keyspace, Lock};
use super::watches::Watches;
use super::{Cell, CellValues, Footprint, get_subject};
use crate::check::command::runs_script;
use crate::check::explorer::{ActorId, Write};
use crate::harness::servers::RedisServer;
use crate::harness::wire::{Access, PendingRequest, Request, classify_access, escape_bytes};

const TIMEOUT: Duration = Duration::from_secs(30);
/// With a threshold of 0, the slow log lists the commands that a script runs.
const SERVER_ARGUMENTS: [&str; 4] = [
    "--slowlog-log-slower-than",
    "0",
    "--slowlog-max-len",
    "10000",
];
const EXPIRE_SCRIPT: &str = "redis.call('SELECT', ARGV[1])
    if ARGV[3] then redis.call('HPEXPIRE', KEYS[1], ARGV[2], 'FIELDS', 1, ARGV[3])
    else redis.call('PEXPIRE', KEYS[1], ARGV[2]) end";
/// How the slow log ends a word, or a command, that it has truncated.
const TRUNCATION_MARKS: [&[u8]; 2] = [b" more bytes)", b" more arguments)"];

/// A command's name and arguments.
pub type Words = Vec<Vec<u8>>;

pub struct RedisStore {
    server: RedisServer,
    connection: MultiplexedConnection,
    /// One instant, on the monotonic clock and as Unix time.
    epoch: (Instant, Duration),
    pub keyspace: Keyspace,
    watches: Watches,
}

/// The keys of some commands.
#[derive(Default)]
pub struct KeyAccess {
    pub keys: Vec<Vec<u8>>,
    pub written: Vec<Vec<u8>>,
    is_unknown: bool,
    notifications: Vec<Words>,
}

impl RedisStore {
    pub async fn start() -> anyhow::Result<Self> {
        let server = RedisServer::builder()
            .args(SERVER_ARGUMENTS)
            .start()
            .await?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let client = redis::Client::open(server.url())?;
        Ok(Self {
            connection: client
                .get_multiplexed_async_connection_with_config(&config)
                .await?,
            server,
            epoch: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?),
            keyspace: Keyspace::default(),
            watches: Watches::default(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub(super) fn get_revision(&self) -> usize {
        self.watches.count_resources() + self.keyspace.count_shared_ids()
    }

    /// Runs a command. Returns its reply, if that is a string or a number.
    pub async fn run_command(
        &self,
        words: impl redis::ToRedisArgs,
    ) -> anyhow::Result<Option<String>> {
        let reply: Value = self.query(redis::Cmd::new().arg(words)).await?;
        Ok(redis::from_redis_value(reply).ok().flatten())
    }

    pub(super) async fn begin_run(&mut self) -> anyhow::Result<()> {
        let keys = self.read_keys(&[]).await?;
        self.keyspace.reset(keys);
        self.watches.reset();
        Ok(())
    }

    /// Must be called before a scheduled command is forwarded.
    pub async fn prepare_command(&self, request: &Request) -> anyhow::Result<()> {
        match includes_script(request) {
            true => self.clear_command_log().await,
            false => Ok(()),
        }
    }

    pub async fn clear_command_log(&self) -> anyhow::Result<()> {
        self.query(redis::cmd("SLOWLOG").arg("RESET")).await
    }

    /// The keys of the commands since [`clear_command_log`](Self::clear_command_log): those of the
    /// client at `port`, or of all clients.
    pub async fn read_logged_keys(&self, port: Option<u16>) -> anyhow::Result<KeyAccess> {
        type Entry = (Value, Value, Value, Words, String, Value);
        let entries: Vec<Entry> = self.query(redis::cmd("SLOWLOG").arg(("GET", -1))).await?;
        // Resetting the log is its first entry, unless the service has turned it off.
        let is_disabled = entries.is_empty();
        let mut sender = None;
        let mut commands = Vec::new();
        // The newest entry is first. A script's commands have no client, and follow the script's entry.
        for (_, _, _, words, client, _) in entries {
            sender = client
                .parse()
                .ok()
                .map(|it: SocketAddr| it.port())
                .or(sender);
            commands.extend((port.is_none() || port == sender).then_some(words));
        }
        let mut access = self.find_keys(&commands).await;
        access.is_unknown |= is_disabled;
        Ok(access)
    }

    /// The port from which [`run_command`](Self::run_command) sends.
    pub async fn read_own_port(&self) -> anyhow::Result<Option<u16>> {
        let client: String = self.query(redis::cmd("CLIENT").arg("INFO")).await?;
        let address = client.split(' ').find_map(|it| it.strip_prefix("addr="));
        Ok(address
            .and_then(|it| it.parse().ok())
            .map(|it: SocketAddr| it.port()))
    }

    pub(super) async fn observe_command(
        &mut self,
        actor: ActorId,
        pending: &PendingRequest,
        reply: Option<&str>,
    ) -> anyhow::Result<Footprint> {
        let request = &*pending.request;
        let access = match includes_script(request) {
            true => self.read_logged_keys(Some(pending.port)).await?,
            false => {
                let commands = request.queued.iter().chain([request]);
                self.find_keys(&Vec::from_iter(commands.map(|it| it.raw_tokens.clone())))
                    .await
            }
        };
        self.keyspace.note_keys(&access.keys, actor);
        let name_all = |keys: &[Vec<u8>]| {
            Vec::from_iter(keys.iter().map(|it| self.keyspace.name_resource(it)))
        };
        let mut footprint = Footprint {
            reads: name_all(&access.keys),
            reads_everything: access.is_unknown,
            modified: name_all(&access.written),
            notifications: access.notifications,
            ..Footprint::default()
        };
        footprint.writes = match access.is_unknown {
            true => self.refresh_all_keys(Some(actor)).await?,
            false => self.refresh_keys(&access.keys, Some(actor)).await?,
        };
        if !footprint.notifications.is_empty() {
            let resource = "channel *".to_owned();
            footprint.writes.push(Write {
                resource,
                ..Write::default()
            });
        }
        self.watches
            .observe_command(actor, request.name(), reply, &mut footprint);
        Ok(footprint)
    }

    pub(super) fn names_resource(&self, request: &Request, resource: &str) -> bool {
        let is_in_script =
            (request.script.as_ref()).is_some_and(|it| it.contains(get_subject(resource)));
        is_in_script
            || request
                .raw_tokens
                .iter()
                .skip(1)
                .any(|it| self.keyspace.name_resource(it) == resource)
            || request
                .queued
                .iter()
                .any(|it| self.names_resource(it, resource))
    }

    /// Reads the keys called `names` again. Returns the changes, which `actor` made.
    pub async fn refresh_keys(
        &mut self,
        names: &[Vec<u8>],
        actor: Option<ActorId>,
    ) -> anyhow::Result<Vec<Write>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let present = self.read_keys(names).await?;
        Ok(self.keyspace.update_keys(Some(names), present, actor))
    }

    pub async fn refresh_all_keys(&mut self, actor: Option<ActorId>) -> anyhow::Result<Vec<Write>> {
        let present = self.read_keys(&[]).await?;
        Ok(self.keyspace.update_keys(None, present, actor))
    }

    /// Sets the TTL of a lock. A zero `ttl` deletes it.
    pub async fn expire_lock(&self, lock: &Lock, ttl: Duration) -> anyhow::Result<()> {
        let key = &lock.key;
        let arguments = (
            EXPIRE_SCRIPT,
            1,
            &key.name,
            key.database,
            ttl.as_millis() as u64,
            &lock.field,
        );
        self.query(redis::cmd("EVAL").arg(arguments)).await
    }

    pub(super) async fn is_blocked(&self, port: u16) -> anyhow::Result<bool> {
        let clients: String = self.query(redis::cmd("CLIENT").arg("LIST")).await?;
        let address = format!(" addr=127.0.0.1:{port} ");
        let client = clients.lines().find(|line| line.contains(&address));
        let flags = client.and_then(|it| it.split(' ').find_map(|it| it.strip_prefix("flags=")));
        Ok(flags.is_some_and(|flags| flags.contains('b')))
    }

    pub(super) async fn end_session(&self, port: u16) -> anyhow::Result<()> {
        let arguments = ("KILL", "ADDR", format!("127.0.0.1:{port}"));
        self.query::<u64>(redis::cmd("CLIENT").arg(arguments))
            .await
            .map(drop)
    }

    pub(super) async fn read_cells(&self, cells: Option<&[Cell]>) -> anyhow::Result<CellValues> {
        let own = cells.into_iter().flatten().filter(|it| it.is_in_redis);
        let keys: Vec<_> = own.map(|it| &it.container).collect();
        if cells.is_some() && keys.is_empty() {
            return Ok(CellValues::new());
        }
        let rows = self.read_parts(&keys).await?.into_iter();
        let cells = rows
            .filter(|[_, part, _]| part != b"member")
            .map(|[key, part, value]| {
                let cell = Cell {
                    resource: self.keyspace.name_resource(&key),
                    label: format!("{} {}", escape_bytes(&key), escape_bytes(&part))
                        .trim_end()
                        .to_owned(),
                    container: key,
                    part: escape_bytes(&part),
                    is_in_redis: true,
                };
                (cell, escape_bytes(&value))
            });
        Ok(cells.collect())
    }

    /// A key, a part's name and its value, for each part of `keys`, or of all keys.
    pub(super) async fn read_parts(&self, keys: &[&Vec<u8>]) -> anyhow::Result<Vec<[Vec<u8>; 3]>> {
        self.query(redis::cmd("EVAL").arg((include_str!("cells.lua"), 0, keys)))
            .await
    }

    async fn find_keys(&self, commands: &[Words]) -> KeyAccess {
        let mut access = KeyAccess::default();
        let mut queries = Vec::new();
        for words in commands {
            let name = escape_bytes(words.first().map_or(&[], Vec::as_slice)).to_uppercase();
            match &*name {
                "PUBLISH" | "SPUBLISH" => access.notifications.push(words.clone()),
                // The log has the commands that these run.
                "EXEC" | "SLOWLOG" => {}
                _ if name.starts_with("EVAL") || name.starts_with("FCALL") => {}
                _ if classify_access(&name) == Access::None => {}
                _ => {
                    access.is_unknown |= words
                        .last()
                        .is_some_and(|it| it.ends_with(TRUNCATION_MARKS[1]));
                    queries.push(async move {
                        let mut command = redis::cmd("COMMAND");
                        self.query::<Vec<(Vec<u8>, Vec<String>)>>(
                            command.arg("GETKEYSANDFLAGS").arg(words),
                        )
                        .await
                    });
                }
            }
        }
        for keys in join_all(queries).await {
            // A command without keys, such as SCAN, may touch any.
            access.is_unknown |= keys.as_ref().map_or(true, Vec::is_empty);
            for (key, flags) in keys.unwrap_or_default() {
                access.is_unknown |= key.ends_with(TRUNCATION_MARKS[0]);
                if !flags.iter().any(|flag| flag == "RO") {
                    access.written.push(key.clone());
                }
                access.keys.push(key);
            }
        }
        access
    }

    /// The keys called `names`, or all keys. Expiries are absolute, so latency does not change them.
    pub(super) async fn read_keys(
        &self,
        names: &[Vec<u8>],
    ) -> anyhow::Result<HashMap<Key, KeyState>> {
        type Row = (u8, Vec<u8>, String, i64, Vec<(Vec<u8>, i64)>);
        let arguments = (include_str!("keys.lua"), 0, names);
        let rows: Vec<Row> = self.query(redis::cmd("EVAL").arg(arguments)).await?;
        let keys = rows
            .into_iter()
            .map(|(database, name, digest, unix_ms, fields)| {
                let fields = fields
                    .into_iter()
                    .map(|(field, unix_ms)| (Some(field), unix_ms));
                let expiries = fields
                    .chain([(None, unix_ms)])
                    .filter_map(|(field, unix_ms)| {
                        let unix_time = Duration::from_millis(u64::try_from(unix_ms).ok()?);
                        Some((field, self.epoch.0 + unix_time.saturating_sub(self.epoch.1)))
                    });
                let expiries = expiries.collect();
                (Key { database, name }, KeyState { digest, expiries })
            });
        Ok(keys.collect())
    }

    pub(super) async fn query<T: redis::FromRedisValue>(
        &self,
        command: &redis::Cmd,
    ) -> anyhow::Result<T> {
        let reply = command.query_async(&mut self.connection.clone()).await;
        reply.map_err(|error| anyhow!("Redis error: {error}"))
    }
}

fn includes_script(request: &Request) -> bool {
    runs_script(request) || request.queued.iter().any(runs_script)
}
