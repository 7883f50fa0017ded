//! What a tap's connections share with its owner: the open requests, and the finished ones.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use super::message::{Exchange, ProtocolError, Request, SessionStatus, Store};

/// The maximum number of undrained exchanges. The oldest are discarded.
const MAX_EXCHANGES: usize = 100_000;

/// A request that has no reply yet.
#[derive(Debug, Clone)]
pub struct PendingRequest {
    pub id: u64,
    pub connection: u64,
    pub request: Arc<Request>,
    pub arrived_at: Instant,
    /// Whether the tap still holds it. If not, the server has it.
    pub is_held: bool,
    /// The client's port, as the server sees it.
    pub port: u16,
    /// Takes at most one message for each pending request, so it needs no bound of its own.
    pub(super) link: UnboundedSender<(u64, Delivery)>,
}

/// How the reply to a forwarded request is handled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Normal,
    /// The server runs the request, and then the connection is closed without the reply.
    DropReply,
    /// A SQL statement that would commit by itself runs in a transaction. Its `COMMIT` is then held
    /// as a request with the same id, and the client gets the statement's reply after that.
    DeferCommit,
}

#[derive(Debug, Default)]
pub(super) struct Traffic {
    pub state: Mutex<TrafficState>,
    pub changed: Notify,
}

#[derive(Debug, Default)]
pub(super) struct TrafficState {
    pub is_holding: bool,
    pub last_id: u64,
    pub pending: BTreeMap<u64, PendingRequest>,
    pub finished: VecDeque<Exchange>,
    /// The ports of the open connections, as the server sees them.
    pub open_ports: HashSet<u16>,
    /// The connections that listen for published messages.
    pub subscribers: HashSet<u64>,
    /// The most recent protocol error that closed a connection.
    pub protocol_error: Option<ProtocolError>,
}

impl Traffic {
    /// Changes the state, and wakes the owner.
    pub fn update<T>(&self, change: impl FnOnce(&mut TrafficState) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_one();
        result
    }
}

impl TrafficState {
    pub fn finish(&mut self, id: u64, reply: String, raw_reply: Vec<u8>, status: SessionStatus) {
        let Some(pending) = self.pending.remove(&id) else {
            return;
        };
        if self.finished.len() == MAX_EXCHANGES {
            self.finished.pop_front();
        }
        self.finished.push_back(Exchange {
            id,
            connection: pending.connection,
            port: pending.port,
            arrived_at: pending.arrived_at,
            request: Arc::unwrap_or_clone(pending.request),
            reply,
            raw_reply,
            status,
        });
    }
}

impl PendingRequest {
    /// Ids are unique within one tap, and so within one store.
    pub fn has_id(&self, store: Store, id: u64) -> bool {
        (self.request.store, self.id) == (store, id)
    }

    /// Whether it came before `other`, on the same connection.
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        let connection = |it: &Self| (it.request.store, it.connection);
        connection(self) == connection(other) && self.id < other.id
    }

    pub(super) fn release(&mut self, delivery: Delivery) {
        if std::mem::take(&mut self.is_held) {
            // If the connection has just ended, the request ends with it.
            let _ = self.link.send((self.id, delivery));
        }
    }
}
