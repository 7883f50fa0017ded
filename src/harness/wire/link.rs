//! Relays one client's connection through a tap.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::message::{
    Codec, MAX_MESSAGE_BYTES, MAX_RECORDED_BYTES, ProtocolError, ReplyTerminator, Request,
    ServerMessage,
};
use super::traffic::{Delivery, PendingRequest, Traffic};

/// At either limit, the link stops reading from the client.
const MAX_OPEN_REQUESTS: usize = 10_000;
const MAX_UNSENT_BYTES: usize = MAX_MESSAGE_BYTES;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 16 * 1024;

/// A request whose reply has not been fully delivered to the client.
struct Slot {
    id: u64,
    request: Arc<Request>,
    /// The request's bytes, until they are forwarded.
    held: Option<Bytes>,
    delivery: Delivery,
    /// What has arrived of the reply, and is not delivered yet.
    reply: BytesMut,
    recorded_reply: Vec<u8>,
    split: Option<SplitPhase>,
    is_complete: bool,
}

/// A request's id, and its reply as text and as bytes.
type FinishedRequest = (u64, String, Vec<u8>);

/// Which reply a slot with [`Delivery::DeferCommit`] awaits.
enum SplitPhase {
    Begin(Box<Request>),
    Statement,
    Commit { statement_reply: BytesMut },
}

pub(super) struct Link {
    connection: u64,
    /// The local port of the connection to the server.
    port: u16,
    codec: Box<dyn Codec>,
    traffic: Arc<Traffic>,
    /// It carries one message for each held request, and `has_capacity` bounds those.
    releaser: UnboundedSender<(u64, Delivery)>,
    releases: UnboundedReceiver<(u64, Delivery)>,
    /// In the order in which the client sent them, which is the order in which it gets replies.
    slots: VecDeque<Slot>,
    /// The ids of the requests that await a reply, in the order in which they were forwarded.
    awaiting_reply: VecDeque<u64>,
    to_server: BytesMut,
    to_client: BytesMut,
}

impl Link {
    pub fn new(connection: u64, codec: Box<dyn Codec>, traffic: Arc<Traffic>) -> Self {
        let (releaser, releases) = unbounded_channel();
        Self {
            connection,
            port: 0,
            releaser,
            releases,
            codec,
            traffic,
            slots: VecDeque::new(),
            awaiting_reply: VecDeque::new(),
            to_server: BytesMut::new(),
            to_client: BytesMut::new(),
        }
    }

    /// Returns when the connection ends. Both of its sockets are then closed.
    pub async fn run(mut self, mut client: TcpStream, upstream: SocketAddr) -> io::Result<()> {
        let mut server =
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(upstream)).await??;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        self.port = server.local_addr()?.port();
        (self.traffic).update(|state| state.open_ports.insert(self.port));
        let (mut client_reader, mut client_writer) = client.split();
        let (mut server_reader, mut server_writer) = server.split();
        let mut from_client = BytesMut::new();
        let mut from_server = BytesMut::new();
        let mut client_has_closed = false;
        let mut is_shutdown_forwarded = false;
        loop {
            // What a client sent before it closed still reaches the server, as on a real network.
            let has_sent_all = self.to_server.is_empty() && !self.has_held_request();
            if client_has_closed && has_sent_all && !is_shutdown_forwarded {
                server_writer.shutdown().await?;
                is_shutdown_forwarded = true;
                (self.traffic).update(|state| state.open_ports.remove(&self.port));
            }
            from_client.reserve(READ_BYTES);
            from_server.reserve(READ_BYTES);
            let can_read_requests = !client_has_closed && self.has_capacity();
            let can_read_replies = self.to_client.len() < MAX_UNSENT_BYTES;
            tokio::select! {
                read = client_reader.read_buf(&mut from_client), if can_read_requests => {
                    client_has_closed = read.unwrap_or(0) == 0;
                    let parsed = self.parse_requests(&mut from_client);
                    parsed.map_err(|reason| self.record_protocol_error(reason))?;
                }
                read = server_reader.read_buf(&mut from_server), if can_read_replies => {
                    let parsed = self.parse_replies(&mut from_server);
                    let should_continue = parsed.map_err(|reason| self.record_protocol_error(reason))?;
                    if !should_continue || read.unwrap_or(0) == 0 {
                        return client_writer.write_all(&self.to_client).await;
                    }
                }
                Some((id, delivery)) = self.releases.recv() => self.forward_request(id, delivery),
                sent = server_writer.write_buf(&mut self.to_server), if !self.to_server.is_empty() => {
                    sent?;
                }
                sent = client_writer.write_buf(&mut self.to_client), if !self.to_client.is_empty() => {
                    if sent.is_err() {
                        self.to_client.clear();
                    }
                }
            }
        }
    }

    fn has_held_request(&self) -> bool {
        self.slots.iter().any(|slot| slot.held.is_some())
    }

    fn has_capacity(&self) -> bool {
        let held = self.slots.iter().filter_map(|slot| slot.held.as_ref());
        let unsent = self.to_server.len() + held.map(Bytes::len).sum::<usize>();
        self.slots.len() < MAX_OPEN_REQUESTS && unsent < MAX_UNSENT_BYTES
    }

    fn parse_requests(&mut self, bytes: &mut BytesMut) -> Result<(), ProtocolError> {
        while let Some((request, length)) = self.codec.request(bytes)? {
            let request = Arc::new(request);
            let held = self
                .codec
                .rewrite_request(&request, bytes.split_to(length).freeze());
            self.slots.push_back(Slot {
                id: self.register_request(None, &request),
                request,
                held: Some(held),
                delivery: Delivery::Normal,
                reply: BytesMut::new(),
                recorded_reply: Vec::new(),
                split: None,
                is_complete: false,
            });
        }
        Ok(())
    }

    /// Lists `request` as pending. With `finished`, it replaces that request in the same update.
    fn register_request(&self, finished: Option<FinishedRequest>, request: &Arc<Request>) -> u64 {
        self.traffic.update(|state| {
            state.last_id += 1;
            let mut pending = PendingRequest {
                id: state.last_id,
                connection: self.connection,
                request: Arc::clone(request),
                arrived_at: Instant::now(),
                is_held: true,
                port: self.port,
                link: self.releaser.clone(),
            };
            if let Some((id, reply, raw_reply)) = finished {
                state.finish(id, reply, raw_reply, self.codec.get_session_status());
                pending.id = id;
            }
            if !state.is_holding {
                pending.release(Delivery::Normal);
            }
            let id = pending.id;
            state.pending.insert(id, pending);
            id
        })
    }

    fn forward_request(&mut self, id: u64, delivery: Delivery) {
        let Some(slot) = find_slot(&mut self.slots, id) else {
            return;
        };
        if delivery == Delivery::DeferCommit
            && let Some((begin, bytes)) = self.codec.build_statement("BEGIN")
        {
            self.to_server.extend(bytes);
            slot.split = Some(SplitPhase::Begin(Box::new(begin)));
        }
        self.to_server.extend(slot.held.take());
        slot.delivery = delivery;
        if slot.request.terminator == ReplyTerminator::None {
            slot.is_complete = true;
            self.traffic.update(|state| state.pending.remove(&id));
            self.flush_replies();
        } else {
            self.awaiting_reply.push_back(id);
        }
    }

    /// Returns false once a reply has been dropped, which ends the connection.
    fn parse_replies(&mut self, bytes: &mut BytesMut) -> Result<bool, ProtocolError> {
        loop {
            let oldest =
                (self.awaiting_reply.front()).and_then(|&id| find_slot(&mut self.slots, id));
            let request = oldest.as_ref().map(|slot| match &slot.split {
                Some(SplitPhase::Begin(begin)) => begin,
                _ => &*slot.request,
            });
            let Some((message, length)) = self.codec.server_message(bytes, request)? else {
                return Ok(true);
            };
            let bytes = bytes.split_to(length);
            let Some(slot) = oldest.filter(|_| message != ServerMessage::Unsolicited) else {
                self.to_client.unsplit(bytes);
                continue;
            };
            let is_last = message != ServerMessage::Part;
            if matches!(slot.split, Some(SplitPhase::Begin(_))) {
                if is_last {
                    slot.split = Some(SplitPhase::Statement);
                }
                continue;
            }
            if is_last || slot.recorded_reply.len() < MAX_RECORDED_BYTES {
                slot.recorded_reply.extend(&bytes);
            }
            if slot.delivery != Delivery::DropReply {
                slot.reply.unsplit(bytes);
            }
            if let ServerMessage::End(reply) = message {
                let id = slot.id;
                if !self.complete_request(id, reply) {
                    return Ok(false);
                }
            }
            self.flush_replies();
        }
    }

    /// Returns false if the reply is dropped.
    fn complete_request(&mut self, id: u64, reply: String) -> bool {
        self.awaiting_reply.pop_front();
        let slot = find_slot(&mut self.slots, id).expect("its reply was just parsed");
        let raw_reply = std::mem::take(&mut slot.recorded_reply);
        match (slot.split.take(), self.codec.build_statement("COMMIT")) {
            (Some(SplitPhase::Statement), Some((commit, bytes))) => {
                let statement_reply = slot.reply.split();
                slot.split = Some(SplitPhase::Commit { statement_reply });
                slot.held = Some(bytes.into());
                slot.request = Arc::new(commit);
                let commit = Arc::clone(&slot.request);
                self.register_request(Some((id, reply, raw_reply)), &commit);
                return true;
            }
            (Some(SplitPhase::Commit { statement_reply }), _) => {
                slot.reply = (self.codec.join_replies(&statement_reply, &slot.reply))[..].into();
            }
            _ => {}
        }
        slot.is_complete = slot.delivery != Delivery::DropReply;
        if !slot.is_complete {
            slot.reply.clear();
        }
        self.traffic.update(|state| {
            state.finish(id, reply, raw_reply, self.codec.get_session_status());
            match self.codec.is_subscribed() {
                true => state.subscribers.insert(self.connection),
                false => state.subscribers.remove(&self.connection),
            }
        });
        slot.is_complete
    }

    /// Delivers replies in request order, although requests may be forwarded out of order.
    fn flush_replies(&mut self) {
        while let Some(slot) = self.slots.front_mut().filter(|it| it.split.is_none()) {
            self.to_client.unsplit(slot.reply.split());
            if !slot.is_complete {
                return;
            }
            self.slots.pop_front();
        }
    }

    fn record_protocol_error(&self, reason: ProtocolError) -> io::Error {
        self.traffic
            .update(|state| state.protocol_error = Some(reason));
        io::Error::other(reason)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.traffic.update(|state| {
            (state.pending).retain(|_, pending| pending.connection != self.connection);
            state.subscribers.remove(&self.connection);
            state.open_ports.remove(&self.port);
        });
    }
}

fn find_slot(slots: &mut VecDeque<Slot>, id: u64) -> Option<&mut Slot> {
    let index = slots.binary_search_by_key(&id, |slot| slot.id).ok()?;
    slots.get_mut(index)
}
