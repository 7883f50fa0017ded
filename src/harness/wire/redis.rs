//! Decodes a Redis connection: matches replies to commands, and classifies each command's access.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::message::{
    Access, Codec, Parsed, ProtocolError, ReplyTerminator, Request, ServerMessage, Store,
    escape_bytes,
};
use super::resp::{self, Frame};

const MAX_SCRIPTS: usize = 1024;
const MAX_QUEUED: usize = 100_000;

/// Sources by SHA-1. All taps share them, because one client may run what another has loaded.
static SCRIPTS: Mutex<BTreeMap<String, Arc<str>>> = Mutex::new(BTreeMap::new());

const NO_ACCESS: &str = "AUTH CLIENT CLUSTER COMMAND CONFIG DISCARD ECHO FUNCTION HELLO INFO MULTI \
    PING PSUBSCRIBE PUNSUBSCRIBE QUIT READONLY READWRITE RESET ROLE SCRIPT SELECT SSUBSCRIBE \
    SUBSCRIBE SUNSUBSCRIBE TIME UNSUBSCRIBE UNWATCH WAIT WAITAOF";
/// A command that is in neither list counts as a write, which is the conservative default.
const READS: &str = "EXISTS GET HEXISTS HGET HGETALL HLEN HMGET LINDEX LLEN LRANGE MGET PTTL SCARD \
    SISMEMBER SMEMBERS STRLEN TTL TYPE WATCH XLEN XRANGE XREAD ZCARD ZRANGE ZRANK ZSCORE";

#[derive(Debug, Default)]
pub struct RedisCodec {
    /// The commands since `MULTI`.
    transaction: Option<Vec<Request>>,
    /// Each is its kind (`subscribe`, `psubscribe` or `ssubscribe`) and its channel.
    subscriptions: HashSet<(String, String)>,
    /// In RESP2, published messages are plain arrays.
    subscribed_in_resp2: bool,
    /// How many channels of the oldest command have been confirmed.
    confirmed: usize,
}

impl Codec for RedisCodec {
    fn request(&mut self, bytes: &[u8]) -> Parsed<Request> {
        let Some((raw, length)) = resp::parse_command(bytes)? else {
            return Ok(None);
        };
        let mut tokens: Vec<_> = raw.iter().map(|token| escape_bytes(token)).collect();
        if let Some(name) = tokens.first_mut() {
            name.make_ascii_uppercase();
        }
        let mut request = Request::new(Store::Redis, tokens, Access::None);
        request.script = resolve_script(&request, &raw);
        request.raw_tokens = raw;
        match request.name() {
            // Redis ignores an empty line.
            _ if request.tokens.is_empty() => request.terminator = ReplyTerminator::None,
            "MULTI" => self.transaction = Some(Vec::new()),
            "DISCARD" | "RESET" => self.transaction = None,
            "EXEC" => {
                request.queued = self.transaction.take().unwrap_or_default();
                request.access = Access::Write;
            }
            name => match &mut self.transaction {
                Some(queued) if queued.len() == MAX_QUEUED => {
                    return Err(ProtocolError("a transaction has too many commands"));
                }
                Some(queued) => queued.push(request.clone()),
                None => request.access = classify_access(name),
            },
        }
        Ok(Some((request, length)))
    }

    fn server_message(&mut self, bytes: &[u8], oldest: Option<&Request>) -> Parsed<ServerMessage> {
        Ok(resp::parse_frame(bytes)?
            .map(|(frame, length)| (self.classify_frame(&frame, oldest), length)))
    }

    fn is_subscribed(&self) -> bool {
        !self.subscriptions.is_empty()
    }
}

impl RedisCodec {
    fn classify_frame(&mut self, frame: &Frame, oldest: Option<&Request>) -> ServerMessage {
        let (elements, is_push) = match frame {
            Frame::Push(elements) => (elements.as_slice(), true),
            Frame::Array(elements) => (elements.as_slice(), false),
            _ => ([].as_slice(), false),
        };
        let Some(oldest) = oldest else {
            return ServerMessage::Unsolicited;
        };
        let kind = elements.first().map(Frame::to_string).unwrap_or_default();
        if kind.ends_with("subscribe") && kind.eq_ignore_ascii_case(oldest.name()) {
            self.subscribed_in_resp2 = !is_push;
            let channel = elements.get(1).map(Frame::to_string).unwrap_or_default();
            if !self.confirm_subscription(&kind, channel, oldest.tokens.len() - 1) {
                return ServerMessage::Part;
            }
        } else if is_push
            || (self.subscribed_in_resp2 && self.is_subscribed() && kind.ends_with("message"))
        {
            return ServerMessage::Unsolicited;
        } else if oldest.name() == "RESET" {
            self.subscriptions.clear();
        }
        self.confirmed = 0;
        ServerMessage::End(frame.to_string())
    }

    /// Redis confirms each of the `channel_count` channels separately. Returns whether this was the last.
    fn confirm_subscription(&mut self, kind: &str, channel: String, channel_count: usize) -> bool {
        let subscription = (kind.replace("un", ""), channel);
        if kind.contains("un") {
            self.subscriptions.remove(&subscription);
        } else {
            self.subscriptions.insert(subscription.clone());
        }
        self.confirmed += 1;
        match channel_count {
            0 => !self.subscriptions.iter().any(|it| it.0 == subscription.0),
            _ => self.confirmed >= channel_count,
        }
    }
}

/// What the Redis command `name`, in capitals, can do to the data.
pub fn classify_access(name: &str) -> Access {
    let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
    if is_in(NO_ACCESS) {
        Access::None
    } else if is_in(READS) {
        Access::Read
    } else {
        Access::Write
    }
}

/// The script that a command runs or loads.
fn resolve_script(request: &Request, raw: &[Vec<u8>]) -> Option<Arc<str>> {
    let first = request.tokens.get(1)?;
    let source = match request.name() {
        "EVALSHA" | "EVALSHA_RO" => return SCRIPTS.lock().get(&first.to_lowercase()).cloned(),
        "EVAL" | "EVAL_RO" => &raw[1],
        "SCRIPT" if first.eq_ignore_ascii_case("LOAD") => raw.get(2)?,
        _ => return None,
    };
    let source: Arc<str> = String::from_utf8_lossy(source).into();
    let sha = redis::Script::new(&source).get_hash().to_owned();
    let mut scripts = SCRIPTS.lock();
    if scripts.len() == MAX_SCRIPTS {
        scripts.pop_first();
    }
    scripts.insert(sha, Arc::clone(&source));
    Some(source)
}
