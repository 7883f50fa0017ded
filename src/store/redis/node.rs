//! The connections to one Redis server.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Pool, QueueMode, RecycleError, RecycleResult};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, Pipeline, ProtocolVersion, PushInfo, PushKind,
    RedisError, RedisResult, Value,
};
use tokio::time::timeout;

use crate::probe;
use crate::store::{Cause, StoreError};

/// The connect timeout, and the reply timeout.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);
const POOL_SIZE: usize = 64;

pub(super) struct Node {
    /// Carries all commands that do not block, many at a time.
    shared: Mutex<Option<Connection>>,
    /// Held while reconnecting, so that concurrent callers open one connection.
    reconnect_lock: tokio::sync::Mutex<()>,
    /// For commands that block their connection, as `WAIT` does.
    pool: Pool<Connector>,
    /// Set after a failure, until discovery has run again.
    suspect: AtomicBool,
}

#[derive(Clone)]
struct Connection {
    inner: MultiplexedConnection,
    closed: Arc<AtomicBool>,
}

/// Used in place of deadpool-redis's manager, which sends a `PING` at every checkout.
struct Connector {
    client: Client,
    generation: Arc<AtomicU64>,
}

impl Node {
    pub(super) fn new(info: ConnectionInfo) -> Self {
        // RESP3 reports a closed connection at once. Without that, the next command would be sent
        // into it, and its outcome would be unknown.
        let settings = info.redis_settings().clone();
        let info = info
            .set_redis_settings(settings.set_protocol(ProtocolVersion::RESP3))
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = Client::open(info).expect("the address is already parsed");
        let generation = Arc::new(AtomicU64::new(allocate_generation()));
        let pool = Pool::builder(Connector { client, generation })
            .max_size(POOL_SIZE)
            .queue_mode(QueueMode::Lifo);
        Self {
            shared: Mutex::default(),
            reconnect_lock: tokio::sync::Mutex::default(),
            pool: pool.build().expect("only timeouts need a runtime"),
            suspect: AtomicBool::new(false),
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.pool.manager().client
    }

    /// Changes whenever one of its connections is lost. No two nodes share a value.
    pub(super) fn get_generation(&self) -> u64 {
        self.pool.manager().generation.load(Ordering::Relaxed)
    }

    pub(super) fn info(&self) -> &ConnectionInfo {
        self.client().get_connection_info()
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect.load(Ordering::Relaxed)
    }

    pub(super) fn set_suspect(&self, suspect: bool) {
        self.suspect.store(suspect, Ordering::Relaxed);
    }

    /// Sends `pipeline` once. Errors that the server replied with are among the values.
    pub(super) async fn send(&self, pipeline: &Pipeline) -> Result<Vec<Value>, StoreError> {
        let mut connection = match self.get_open_shared_connection() {
            Some(connection) => connection,
            None => {
                self.connect_with_timeout(Box::pin(self.reconnect_shared()))
                    .await?
            }
        };
        self.exchange(&mut connection, pipeline).await
    }

    /// [`send`](Self::send), on a dedicated connection.
    pub(super) async fn send_exclusive(
        &self,
        pipeline: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let mut connection = self.connect_with_timeout(Box::pin(self.pool.get())).await?;
        self.exchange(&mut connection, pipeline).await
    }

    /// Makes later commands open new connections. Those in flight finish on their old ones.
    pub(super) fn disconnect(&self) {
        *self.shared.lock() = None;
        self.pool.retain(|_, _| false);
    }

    async fn exchange(
        &self,
        connection: &mut Connection,
        pipeline: &Pipeline,
    ) -> Result<Vec<Value>, StoreError> {
        let tagged = probe::get_role()
            .signs_commands_as
            .map(|name| tag_with_client_name(pipeline, name));
        let (sent, skipped) = tagged.as_ref().map_or((pipeline, 0), |tagged| (tagged, 1));
        let replies = (connection.inner).send_packed_commands(sent, skipped, sent.len() - skipped);
        let drop_tag_reply = |mut replies: Vec<Value>| {
            replies.truncate(pipeline.len());
            replies
        };
        replies.await.map(drop_tag_reply).map_err(|error| {
            // After a timeout the connection may be half-open, and would never report it.
            connection.closed.store(true, Ordering::Relaxed);
            StoreError::Unknown(Cause::from_lost_reply(self.format_label(), error))
        })
    }

    fn get_open_shared_connection(&self) -> Option<Connection> {
        self.shared.lock().clone().filter(Connection::is_open)
    }

    async fn reconnect_shared(&self) -> RedisResult<Connection> {
        let _guard = self.reconnect_lock.lock().await;
        if let Some(connection) = self.get_open_shared_connection() {
            return Ok(connection);
        }
        let connection = self.pool.manager().create().await?;
        *self.shared.lock() = Some(connection.clone());
        Ok(connection)
    }

    async fn connect_with_timeout<T, E: Error + Send + Sync + 'static>(
        &self,
        connecting: impl Future<Output = Result<T, E>>,
    ) -> Result<T, StoreError> {
        let cause = match timeout(TIMEOUT, connecting).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => Cause::from_connect_error(self.format_label(), error),
            Err(_) => Cause::from_connect_error(
                self.format_label(),
                Cause::from_timeout("the attempt", TIMEOUT),
            ),
        };
        Err(StoreError::Unavailable(cause))
    }

    pub(super) fn format_label(&self) -> String {
        format!("Redis at {}", self.info().addr())
    }
}

impl Connection {
    fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed)
    }
}

impl Manager for Connector {
    type Type = Connection;
    type Error = RedisError;

    async fn create(&self) -> RedisResult<Connection> {
        let closed = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&closed);
        let generation = Arc::clone(&self.generation);
        let config = build_connection_config().set_push_sender(move |push: PushInfo| {
            if push.kind == PushKind::Disconnection {
                generation.store(allocate_generation(), Ordering::Relaxed);
                flag.store(true, Ordering::Relaxed);
            }
            Ok::<(), ()>(())
        });
        let connecting = self
            .client
            .get_multiplexed_async_connection_with_config(&config);
        let inner = connecting.await?;
        Ok(Connection { inner, closed })
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<RedisError> {
        let closed = || RecycleError::message("the connection is closed");
        connection.is_open().then_some(()).ok_or_else(closed)
    }
}

fn allocate_generation() -> u64 {
    static NEXT_GENERATION: AtomicU64 = AtomicU64::new(0);
    NEXT_GENERATION.fetch_add(1, Ordering::Relaxed)
}

/// For a lesson's proxy: `pipeline`, with the connection named after its buyer while it runs.
fn tag_with_client_name(pipeline: &Pipeline, buyer: char) -> Pipeline {
    let mut tagged = Pipeline::new();
    tagged.client_setname(buyer.to_string());
    for command in pipeline.cmd_iter() {
        tagged.add_command(command.clone());
    }
    tagged.client_setname("");
    tagged
}

pub fn build_connection_config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(TIMEOUT))
        .set_response_timeout(Some(TIMEOUT))
        // The library would queue only 50 commands and make further callers wait.
        .set_pipeline_buffer_size(4096)
}
