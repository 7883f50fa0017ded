//! A TCP proxy that injects network faults: in one direction, or for some of its clients.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::timer;

const CHUNK_BYTES: usize = 32 * 1024;
/// Chunks in flight in one direction of one connection. At this limit the proxy stops reading.
const MAX_QUEUED_CHUNKS: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From client to server.
    Requests,
    /// From server to client.
    Replies,
}

/// How the bytes of one direction are handled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Pass,
    /// Each chunk is delayed by this time. The delays overlap, so throughput does not fall.
    Delay(Duration),
    /// Bytes, and a close, are queued in order until the flow changes.
    Hold,
    Drop,
}

/// The total time that forwarded chunks spent in a proxy, over both directions.
#[derive(Debug, Clone, Copy, Default)]
pub struct TransitStats {
    pub chunks: u64,
    pub time: Duration,
}

/// Names a group of clients that are partitioned together.
pub(super) type PeerId = u8;
/// Identifies the client of a new connection. It may block, and must consume no bytes.
pub(super) type IdentifyPeer = fn(&TcpStream) -> io::Result<PeerId>;

/// Listens on a free loopback port. Dropping it closes the port and every connection.
///
/// It runs on its own threads, because tokio's timers have millisecond resolution, and so that a
/// busy runtime does not look like a network fault.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    forwarder: Arc<Forwarder>,
}

#[derive(Debug)]
struct Forwarder {
    initial_upstream: SocketAddr,
    state: Mutex<ProxyState>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct ProxyState {
    flows: [Flow; 2],
    intercepted_bytes: [usize; 2],
    transit: TransitStats,
    connections: Vec<Weak<Connection>>,
    /// Incremented when all connections are closed.
    generation: u64,
    partitioned_peers: HashSet<PeerId>,
    is_refusing: bool,
    /// Replaces the initial upstream.
    redirection: Option<SocketAddr>,
    is_closed: bool,
}

#[derive(Debug)]
struct Connection {
    /// The client's socket and the server's: `sockets[direction]` is that direction's source.
    sockets: [TcpStream; 2],
    generation: u64,
    peer: Option<PeerId>,
}

struct Chunk {
    /// Empty if the sender closed.
    bytes: Vec<u8>,
    received_at: Instant,
    delay: Duration,
}

impl Proxy {
    pub fn start(upstream: SocketAddr) -> io::Result<Self> {
        Self::listen(upstream, |forwarder, client| {
            forwarder.connect(client, None)
        })
    }

    /// Starts a proxy that supports [`Self::set_partitioned_peers`].
    pub(super) fn start_with_peers(
        upstream: SocketAddr,
        identify_peer: IdentifyPeer,
    ) -> io::Result<Self> {
        Self::listen(upstream, move |forwarder, client| {
            let forwarder = Arc::clone(forwarder);
            spawn_thread(move || {
                let _ =
                    identify_peer(&client).and_then(|peer| forwarder.connect(client, Some(peer)));
            })
        })
    }

    fn listen(
        upstream: SocketAddr,
        accept: impl Fn(&Arc<Forwarder>, TcpStream) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let forwarder = Arc::new(Forwarder {
            initial_upstream: upstream,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        let proxy = Self {
            address: listener.local_addr()?,
            forwarder: Arc::clone(&forwarder),
        };
        spawn_thread(move || {
            for client in listener.incoming() {
                if forwarder.state.lock().is_closed {
                    return;
                }
                // The client observes a failure here as a closed connection.
                let _ = client.and_then(|client| accept(&forwarder, client));
            }
        })?;
        Ok(proxy)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address to which new connections are forwarded.
    pub fn upstream(&self) -> SocketAddr {
        let redirection = self.forwarder.state.lock().redirection;
        redirection.unwrap_or(self.forwarder.initial_upstream)
    }

    /// Applies `flow` to open and future connections.
    pub fn set_flow(&self, direction: Direction, flow: Flow) {
        let mut state = self.forwarder.state.lock();
        state.flows[direction as usize] = flow;
        state.intercepted_bytes[direction as usize] = 0;
        self.forwarder.changed.notify_all();
    }

    pub fn set_both_flows(&self, flow: Flow) {
        self.set_flow(Direction::Requests, flow);
        self.set_flow(Direction::Replies, flow);
    }

    /// Holds both directions of the connections of `peers`, and resumes those of all other peers.
    pub(super) fn set_partitioned_peers(&self, peers: HashSet<PeerId>) {
        self.forwarder.state.lock().partitioned_peers = peers;
        self.forwarder.changed.notify_all();
    }

    /// The bytes received in `direction` since its flow was set.
    pub fn intercepted_bytes(&self, direction: Direction) -> usize {
        self.forwarder.state.lock().intercepted_bytes[direction as usize]
    }

    /// Returns the statistics since the last call.
    pub fn take_transit(&self) -> TransitStats {
        std::mem::take(&mut self.forwarder.state.lock().transit)
    }

    /// Closes every open connection, and discards the bytes that were held or delayed.
    pub fn close_connections(&self) {
        let mut state = self.forwarder.state.lock();
        state.generation += 1;
        for connection in state
            .connections
            .drain(..)
            .filter_map(|weak| weak.upgrade())
        {
            connection.close();
        }
        self.forwarder.changed.notify_all();
    }

    /// Closes each new connection before a byte of it reaches the server.
    pub fn refuse_connections(&self) {
        self.forwarder.state.lock().is_refusing = true;
    }

    /// Sends new connections to `upstream`, like a virtual IP address after a failover.
    pub fn redirect(&self, upstream: SocketAddr) {
        self.forwarder.state.lock().redirection = Some(upstream);
    }

    /// Accepts connections again, resets both flows, and delivers the bytes that they held.
    pub fn heal(&self) {
        self.forwarder.state.lock().is_refusing = false;
        self.set_both_flows(Flow::Pass);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse_connections();
        self.forwarder.state.lock().is_closed = true;
        self.close_connections();
        // Wakes the thread that is blocked in accept.
        let _ = TcpStream::connect_timeout(&self.address, CONNECT_TIMEOUT);
    }
}

impl ProxyState {
    fn is_partitioned(&self, peer: Option<PeerId>) -> bool {
        peer.is_some_and(|peer| self.partitioned_peers.contains(&peer))
    }
}

impl Forwarder {
    fn connect(self: &Arc<Self>, client: TcpStream, peer: Option<PeerId>) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.is_refusing {
            return Ok(());
        }
        if state.is_partitioned(peer) {
            // Across a real partition the handshake would fail, so no byte may reach the server.
            self.changed.wait_while(&mut state, |state| {
                state.is_partitioned(peer) && !state.is_closed
            });
            return Ok(());
        }
        let upstream = state.redirection.unwrap_or(self.initial_upstream);
        let server = TcpStream::connect_timeout(&upstream, CONNECT_TIMEOUT)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let connection = Arc::new(Connection {
            sockets: [client, server],
            generation: state.generation,
            peer,
        });
        state.connections.retain(|weak| weak.strong_count() > 0);
        state.connections.push(Arc::downgrade(&connection));

        for direction in 0..2 {
            let (sender, receiver) = sync_channel(MAX_QUEUED_CHUNKS);
            let forwarder = Arc::clone(self);
            let reader = Arc::clone(&connection);
            spawn_thread(move || forwarder.read_chunks(&reader, direction, &sender))?;
            let forwarder = Arc::clone(self);
            let writer = Arc::clone(&connection);
            spawn_thread(move || forwarder.write_chunks(&writer, direction, &receiver))?;
        }
        Ok(())
    }

    fn read_chunks(&self, connection: &Connection, direction: usize, queue: &SyncSender<Chunk>) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let length = (&connection.sockets[direction])
                .read(&mut buffer)
                .unwrap_or(0);
            let received_at = Instant::now();
            let mut state = self.state.lock();
            state.intercepted_bytes[direction] += length;
            let delay = match state.flows[direction] {
                Flow::Drop if length > 0 => continue,
                Flow::Delay(delay) => delay,
                _ => Duration::ZERO,
            };
            drop(state);
            let chunk = Chunk {
                bytes: buffer[..length].to_vec(),
                received_at,
                delay,
            };
            if queue.send(chunk).is_err() || length == 0 {
                return;
            }
        }
    }

    fn write_chunks(&self, connection: &Connection, direction: usize, queue: &Receiver<Chunk>) {
        let mut destination = &connection.sockets[1 - direction];
        for chunk in queue {
            timer::block_until(chunk.received_at + chunk.delay);
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| {
                let is_held =
                    state.flows[direction] == Flow::Hold || state.is_partitioned(connection.peer);
                is_held && state.generation == connection.generation
            });
            state.transit.chunks += 1;
            state.transit.time += chunk.received_at.elapsed();
            drop(state);
            if chunk.bytes.is_empty() {
                let _ = destination.shutdown(Shutdown::Write);
            } else if destination.write_all(&chunk.bytes).is_err() {
                return connection.close();
            }
        }
    }
}

impl Connection {
    fn close(&self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

fn spawn_thread(task: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name("fault-proxy".into());
    thread.spawn(task).map(drop)
}
