//! The control interface of the protocol-aware proxy.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::link::Link;
use super::message::{Codec, Exchange, ProtocolError, Store};
use super::mysql::MysqlCodec;
use super::postgres::PostgresCodec;
use super::redis::RedisCodec;
use super::traffic::{Delivery, PendingRequest, Traffic};

/// Further connections are closed at once.
const MAX_CONNECTIONS: usize = 1024;

/// Listens on a free loopback port. Dropping it closes the port and every connection.
///
/// It runs on the tokio runtime that started it. At first it holds nothing, and only records.
#[derive(Debug)]
pub struct Tap {
    address: SocketAddr,
    traffic: Arc<Traffic>,
    links: Arc<Mutex<JoinSet<io::Result<()>>>>,
    _acceptor: AbortOnDropHandle<()>,
}

impl Tap {
    pub async fn start(store: Store, upstream: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let traffic = Arc::<Traffic>::default();
        let links = Arc::<Mutex<JoinSet<_>>>::default();
        Ok(Self {
            address: listener.local_addr()?,
            traffic: Arc::clone(&traffic),
            links: Arc::clone(&links),
            _acceptor: AbortOnDropHandle::new(tokio::spawn(async move {
                for connection in 1..u64::MAX {
                    let Ok((client, _)) = listener.accept().await else {
                        tokio::task::yield_now().await;
                        continue;
                    };
                    let mut links = links.lock();
                    while links.try_join_next().is_some() {}
                    if links.len() < MAX_CONNECTIONS {
                        let link = Link::new(connection, create_codec(store), Arc::clone(&traffic));
                        links.spawn(link.run(client, upstream));
                    }
                }
            })),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes the exchanges that have finished, in the order of their replies. Each is here before
    /// its client has the whole reply.
    pub fn drain_exchanges(&self) -> Vec<Exchange> {
        self.traffic.state.lock().finished.drain(..).collect()
    }

    /// From now on, each request waits for [`release`](Self::release).
    pub fn hold_requests(&self) {
        self.traffic.state.lock().is_holding = true;
    }

    /// Forwards every held request, and stops holding new ones.
    pub fn release_all(&self) {
        let mut state = self.traffic.state.lock();
        state.is_holding = false;
        for pending in state.pending.values_mut() {
            pending.release(Delivery::Normal);
        }
    }

    /// The requests that have no reply yet, oldest first.
    pub fn list_pending(&self) -> Vec<PendingRequest> {
        let state = self.traffic.state.lock();
        state.pending.values().cloned().collect()
    }

    /// Sends a held request to the server. With Redis, it may overtake earlier ones that are held.
    pub fn release(&self, id: u64, delivery: Delivery) {
        if let Some(pending) = self.traffic.state.lock().pending.get_mut(&id) {
            pending.release(delivery);
        }
    }

    /// Closes every open connection. What was held never reaches the server.
    pub async fn close_connections(&self) {
        let mut links = std::mem::take(&mut *self.links.lock());
        links.shutdown().await;
    }

    /// Whether a client listens for published messages.
    pub fn has_subscriber(&self) -> bool {
        !self.traffic.state.lock().subscribers.is_empty()
    }

    /// Whether the connection that the server sees at `port` is open.
    pub fn has_connection(&self, port: u16) -> bool {
        self.traffic.state.lock().open_ports.contains(&port)
    }

    /// The most recent protocol error that closed a connection.
    pub fn get_protocol_error(&self) -> Option<ProtocolError> {
        self.traffic.state.lock().protocol_error
    }

    /// Returns once a request has arrived or completed since this last returned.
    pub async fn wait_for_change(&self) {
        self.traffic.changed.notified().await;
    }
}

fn create_codec(store: Store) -> Box<dyn Codec> {
    match store {
        Store::Redis => Box::<RedisCodec>::default(),
        Store::Mysql => Box::<MysqlCodec>::default(),
        Store::Postgres => Box::<PostgresCodec>::default(),
    }
}
