//! Requests and replies, in terms that fit every store.

use std::fmt::{self, Write};
use std::sync::Arc;

use bytes::Bytes;

/// No request, and no message of a reply, may be longer.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
pub const MAX_RECORDED_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Store {
    Redis,
    Postgres,
    /// Also MariaDB.
    Mysql,
}

/// What a request can do to the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing that another client could notice: a handshake, a ping, a script load, a subscription,
    /// or a command that is only queued for `EXEC`.
    None,
    Read,
    /// It may write.
    Write,
}

/// One Redis command, or the Postgres messages up to a `Sync`, `Flush` or `Query`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub store: Store,
    /// For Redis, the name in capitals and the arguments. For SQL, the statements, with their
    /// parameters filled in. All are [escaped](escape_bytes).
    pub tokens: Vec<String>,
    /// For Redis, the same words as they were sent. For Postgres, the parameters of a startup message.
    /// For MySQL, the command's byte and the text of a statement to prepare.
    pub raw_tokens: Vec<Vec<u8>>,
    /// The source of the script that it runs, if any tap has seen that.
    pub script: Option<Arc<str>>,
    /// The commands that an `EXEC` runs.
    pub queued: Vec<Request>,
    pub access: Access,
    pub(super) terminator: ReplyTerminator,
}

/// What ends the reply to a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyTerminator {
    /// The server sends nothing that must be waited for.
    None,
    /// The protocol's usual ending.
    Standard,
    /// Postgres replies to an encryption request with one byte.
    OneByte,
    /// Postgres replies to a `Flush` with this many results and no `ReadyForQuery`.
    Results(usize),
}

/// A request, and the reply that the server gave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Exchange {
    /// Increases in the order in which the requests reached the tap.
    pub id: u64,
    pub connection: u64,
    /// The client's port, as the server sees it.
    pub port: u16,
    pub arrived_at: std::time::Instant,
    pub request: Request,
    /// One line, such as `OK`, `(nil)`, `[100, 7]` or `(error) NOSCRIPT …`.
    pub reply: String,
    /// The bytes of the reply. Past [`MAX_RECORDED_BYTES`], only its last message is added.
    pub raw_reply: Vec<u8>,
    pub status: SessionStatus,
}

/// The state of a SQL session after a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SessionStatus {
    pub is_in_transaction: bool,
    /// Whether autocommit is off, so that the next statement starts a transaction.
    pub needs_commit: bool,
    /// Whether the reply reports a deadlock.
    pub is_deadlock: bool,
}

/// Input that violates the protocol or exceeds a size limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProtocolError(pub &'static str);

/// The value parsed from the start of the input, and its length in bytes. `None` means that the
/// input is incomplete.
pub type Parsed<T> = Result<Option<(T, usize)>, ProtocolError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ServerMessage {
    /// Not a reply: a published message or a notification.
    Unsolicited,
    /// A part of a reply, and not the last.
    Part,
    /// The end of a reply, with the whole reply as one line.
    End(String),
}

/// Decodes the protocol of one connection. It does no I/O.
pub trait Codec: Send {
    fn request(&mut self, bytes: &[u8]) -> Parsed<Request>;

    /// What the server gets in place of the `bytes` of the last parsed `request`.
    fn rewrite_request(&self, _request: &Request, bytes: Bytes) -> Bytes {
        bytes
    }

    /// `oldest` is the oldest request that awaits a reply.
    fn server_message(&mut self, bytes: &[u8], oldest: Option<&Request>) -> Parsed<ServerMessage>;

    /// Whether the client listens for published messages.
    fn is_subscribed(&self) -> bool;

    fn get_session_status(&self) -> SessionStatus {
        SessionStatus::default()
    }

    /// The request that runs `sql`, and its bytes. `None` if the store has no transactions to split.
    fn build_statement(&self, _sql: &str) -> Option<(Request, Vec<u8>)> {
        None
    }

    /// Joins the reply to a statement and that to the `COMMIT` that the tap added, as if the
    /// statement had committed by itself.
    fn join_replies(&self, statement: &[u8], _commit: &[u8]) -> Vec<u8> {
        statement.to_vec()
    }
}

impl Request {
    pub fn new(store: Store, tokens: Vec<String>, access: Access) -> Self {
        Self {
            store,
            tokens,
            raw_tokens: Vec::new(),
            script: None,
            queued: Vec::new(),
            access,
            terminator: ReplyTerminator::Standard,
        }
    }

    /// Whether a SQL server ends an implicit transaction with this request.
    pub fn is_complete_batch(&self) -> bool {
        self.terminator == ReplyTerminator::Standard
    }

    /// A Redis command's name, in capitals.
    pub fn name(&self) -> &str {
        self.tokens.first().map_or("", String::as_str)
    }

    /// Whether `key` is an argument of it, or of a command that it runs.
    pub fn has_argument(&self, key: &str) -> bool {
        self.tokens.iter().skip(1).any(|token| token == key)
            || self.queued.iter().any(|command| command.has_argument(key))
    }
}

/// One line, as it would be typed into `redis-cli` or `psql`.
impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.store != Store::Redis {
            return formatter.write_str(&self.tokens.join("; "));
        }
        let tokens: Vec<_> = self.tokens.iter().map(|token| quote_token(token)).collect();
        formatter.write_str(&tokens.join(" "))
    }
}

/// `bytes` as text that is safe to print. Control characters and bad UTF-8 become escapes.
pub fn escape_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                _ if character.is_control() => _ = write!(text, "\\x{:02x}", u32::from(character)),
                _ => text.push(character),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

fn quote_token(token: &str) -> String {
    if token.is_empty() || token.contains(' ') {
        format!("\"{}\"", token.replace('"', "\\\""))
    } else {
        token.to_owned()
    }
}
