//! Decodes a Postgres connection: the statements, their parameters and their results.

use std::collections::HashMap;

use bytes::Bytes;

use super::message::{
    Access, Codec, MAX_MESSAGE_BYTES, Parsed, ProtocolError, ReplyTerminator, Request,
    ServerMessage, SessionStatus, Store, escape_bytes,
};
use super::postgres_values::{format_value, substitute_parameters};
use super::sql_text::{MAX_DISPLAYED, MAX_STATEMENTS, get_first_keyword, normalize_sql};

/// The codes with which a first message asks for something other than a session.
const CANCEL: u32 = 80_877_102;
const ENCRYPTION: [u32; 2] = [80_877_103, 80_877_104];
const DEADLOCK_FIELD: &[u8] = b"C40P01";
const TRUNCATED: ProtocolError = ProtocolError("a message is truncated");

#[derive(Debug, Default)]
pub struct PostgresCodec {
    has_started: bool,
    /// The text of each prepared statement, and of each portal with its parameters, by name.
    statements: HashMap<Vec<u8>, String>,
    portals: HashMap<Vec<u8>, String>,
    is_listening: bool,
    /// Whether statements have run since the last `Sync`. The next one then commits them.
    has_unsynced_statements: bool,
    /// Whether the last statement came in a `Query` message.
    is_simple_query: bool,
    /// Whether the server waits for the rows of `COPY … FROM STDIN`.
    is_copying: bool,
    status: SessionStatus,
    /// Of the reply that is arriving: the current statement's rows, and the results before it.
    rows: Vec<String>,
    results: Vec<String>,
}

impl Codec for PostgresCodec {
    fn request(&mut self, bytes: &[u8]) -> Parsed<Request> {
        if !self.has_started {
            return self.parse_startup_request(bytes);
        }
        // No state changes until the request is complete, since it will be parsed again.
        let mut messages = Vec::new();
        let mut length = 0;
        // After an extended query, the end of the rows is followed by a `Sync`.
        let continuing: &[u8] = match (self.is_copying, self.is_simple_query) {
            (false, _) => b"PBDEC",
            (true, true) => b"dH",
            (true, false) => b"dHcf",
        };
        while (messages.last()).is_none_or(|(kind, _)| continuing.contains(kind)) {
            let Some((message, more)) = parse_message(&bytes[length..])? else {
                return Ok(None);
            };
            messages.push(message);
            length += more;
            if length > MAX_MESSAGE_BYTES {
                return Err(ProtocolError("a request is longer than 16 MiB"));
            }
        }
        let mut statements = Vec::new();
        let mut replies = ReplyTerminator::None;
        for (kind, mut body) in messages {
            match kind {
                b'P' => self.handle_parse(body)?,
                b'B' => self.handle_bind(body)?,
                b'E' => statements.push(
                    self.portals
                        .remove(body.read_c_string()?)
                        .unwrap_or_default(),
                ),
                b'Q' => statements.push(normalize_sql(body.read_c_string()?, Store::Postgres)),
                b'F' => statements.push("(function call)".to_owned()),
                b'c' | b'f' if self.is_copying => statements.push("(rows of COPY)".to_owned()),
                b'S' if statements.is_empty() && self.has_unsynced_statements => {
                    statements.push("(end of pipeline)".to_owned());
                }
                _ => {}
            }
            if b"QE".contains(&kind) {
                self.is_simple_query = kind == b'Q';
            }
            replies = match kind {
                b'Q' | b'S' | b'F' => ReplyTerminator::Standard,
                b'c' | b'f' if self.is_copying => ReplyTerminator::Standard,
                b'H' if !statements.is_empty() => ReplyTerminator::Results(statements.len()),
                _ => ReplyTerminator::None,
            };
        }
        self.is_copying = false;
        if replies != ReplyTerminator::None {
            self.has_unsynced_statements = replies != ReplyTerminator::Standard;
        }
        self.is_listening |= statements
            .iter()
            .any(|it| get_first_keyword(it) == "LISTEN");
        let access = match statements.iter().all(|it| is_session_only(it)) {
            true => Access::None,
            // Even a SELECT may take a lock, or call a function that writes.
            false => Access::Write,
        };
        let request = Request::new(Store::Postgres, statements, access);
        Ok(Some((
            Request {
                terminator: replies,
                ..request
            },
            length,
        )))
    }

    /// Every session gets the one user and database that exist, whichever the client's source names.
    fn rewrite_request(&self, request: &Request, bytes: Bytes) -> Bytes {
        if request.raw_tokens.is_empty() || request.terminator != ReplyTerminator::Standard {
            return bytes;
        }
        let mut body = bytes[4..8].to_vec();
        for [name, value] in request
            .raw_tokens
            .as_chunks()
            .0
            .iter()
            .filter(|it| !it[0].is_empty())
        {
            let value: &[u8] = if name == b"user" || name == b"database" {
                b"postgres"
            } else {
                value
            };
            body.extend([&name[..], value, b""].join(&0));
        }
        body.push(0);
        [&(body.len() as u32 + 4).to_be_bytes(), &body[..]]
            .concat()
            .into()
    }

    fn server_message(&mut self, bytes: &[u8], oldest: Option<&Request>) -> Parsed<ServerMessage> {
        let awaited = oldest.map_or(ReplyTerminator::None, |request| request.terminator);
        if awaited == ReplyTerminator::OneByte {
            let to_message = |byte: &u8| (ServerMessage::End(escape_bytes(&[*byte])), 1);
            return Ok(bytes.first().map(to_message));
        }
        let Some(((kind, body), length)) = parse_message(bytes)? else {
            return Ok(None);
        };
        if awaited == ReplyTerminator::None || kind == b'A' {
            return Ok(Some((ServerMessage::Unsolicited, length)));
        }
        self.status.is_deadlock &= !self.results.is_empty();
        self.record_result(kind, body)?;
        // Until ReadyForQuery, statements are in an implicit transaction.
        self.status.is_in_transaction = kind != b'Z' || body.0 != b"I";
        self.is_copying = kind == b'G';
        let has_ended = match awaited {
            _ if self.is_copying => true,
            ReplyTerminator::Results(count) => kind == b'E' || self.results.len() >= count,
            _ => kind == b'Z',
        };
        let message = match has_ended {
            true => ServerMessage::End(std::mem::take(&mut self.results).join("; ")),
            false => ServerMessage::Part,
        };
        Ok(Some((message, length)))
    }

    fn is_subscribed(&self) -> bool {
        self.is_listening
    }

    fn get_session_status(&self) -> SessionStatus {
        self.status
    }

    fn build_statement(&self, sql: &str) -> Option<(Request, Vec<u8>)> {
        let length = u32::try_from(sql.len() + 5).ok()?.to_be_bytes();
        let request = Request::new(Store::Postgres, vec![sql.to_owned()], Access::Write);
        Some((request, [b"Q", &length[..], sql.as_bytes(), b"\0"].concat()))
    }

    fn join_replies(&self, statement: &[u8], commit: &[u8]) -> Vec<u8> {
        [
            remove_messages(statement, b'Z'),
            remove_messages(commit, b'C'),
        ]
        .concat()
    }
}

impl PostgresCodec {
    /// A connection's first messages have no type byte.
    fn parse_startup_request(&mut self, bytes: &[u8]) -> Parsed<Request> {
        let Some((mut body, length)) = parse_length_prefixed(bytes)? else {
            return Ok(None);
        };
        let replies = match body.read_u32()? {
            CANCEL => ReplyTerminator::None,
            code if ENCRYPTION.contains(&code) => ReplyTerminator::OneByte,
            _ => ReplyTerminator::Standard,
        };
        self.has_started = replies == ReplyTerminator::Standard;
        let request = Request::new(Store::Postgres, Vec::new(), Access::None);
        Ok(Some((
            Request {
                raw_tokens: body.0.split(|&byte| byte == 0).map(Vec::from).collect(),
                terminator: replies,
                ..request
            },
            length,
        )))
    }

    fn handle_parse(&mut self, mut body: Body) -> Result<(), ProtocolError> {
        let name = body.read_c_string()?;
        let text = normalize_sql(body.read_c_string()?, Store::Postgres);
        cache_sql(&mut self.statements, name, text);
        Ok(())
    }

    fn handle_bind(&mut self, mut body: Body) -> Result<(), ProtocolError> {
        let portal = body.read_c_string()?;
        let statement = body.read_c_string()?;
        let formats = usize::from(body.read_u16()?);
        body.take(2 * formats)?;
        let values = body.read_values()?;
        let text = self.statements.get(statement).map_or("", String::as_str);
        cache_sql(
            &mut self.portals,
            portal,
            substitute_parameters(text, &values),
        );
        Ok(())
    }

    fn record_result(&mut self, kind: u8, mut body: Body) -> Result<(), ProtocolError> {
        let result = match kind {
            b'D' if self.rows.len() < MAX_DISPLAYED => {
                let values = body.read_values()?;
                let shown: Vec<_> = values
                    .into_iter()
                    .take(MAX_DISPLAYED)
                    .map(format_value)
                    .collect();
                self.rows.push(shown.join(", "));
                return Ok(());
            }
            b'C' | b's' if !self.rows.is_empty() => self.rows.join(" | "),
            b'C' if body.0.starts_with(b"SELECT 0\0") => "(no rows)".to_owned(),
            b'C' => escape_bytes(body.read_c_string()?),
            b's' | b'I' | b'G' => String::new(),
            b'E' => {
                let mut fields = body.0.split(|&byte| byte == 0);
                self.status.is_deadlock = fields.clone().any(|field| field == DEADLOCK_FIELD);
                let text = fields.find_map(|field| field.strip_prefix(b"M"));
                format!("(error) {}", escape_bytes(text.unwrap_or_default()))
            }
            _ => return Ok(()),
        };
        self.rows.clear();
        self.results.push(result);
        Ok(())
    }
}

/// The unread bytes of one message.
#[derive(Debug, Clone, Copy)]
struct Body<'a>(&'a [u8]);

impl<'a> Body<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..length).ok_or(TRUNCATED)
    }

    fn read_u16(&mut self) -> Result<u16, ProtocolError> {
        let bytes = self.take(2)?;
        Ok(u16::from_be_bytes([bytes[0], bytes[1]]))
    }

    fn read_u32(&mut self) -> Result<u32, ProtocolError> {
        Ok(u32::from(self.read_u16()?) << 16 | u32::from(self.read_u16()?))
    }

    /// A string that ends in a zero byte.
    fn read_c_string(&mut self) -> Result<&'a [u8], ProtocolError> {
        let length = self.0.iter().position(|&it| it == 0).ok_or(TRUNCATED)?;
        Ok(&self.take(length + 1)?[..length])
    }

    /// A count, and that many values, each of which may be NULL.
    fn read_values(&mut self) -> Result<Vec<Option<&'a [u8]>>, ProtocolError> {
        let values = (0..self.read_u16()?).map(|_| match self.read_u32()? {
            u32::MAX => Ok(None),
            length => self.take(length as usize).map(Some),
        });
        values.collect()
    }
}

/// A message's type and its body.
fn parse_message(bytes: &[u8]) -> Parsed<(u8, Body<'_>)> {
    let Some((&kind, rest)) = bytes.split_first() else {
        return Ok(None);
    };
    Ok(parse_length_prefixed(rest)?.map(|(body, length)| ((kind, body), length + 1)))
}

fn remove_messages(mut bytes: &[u8], removed_kind: u8) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Ok(Some(((kind, _), length))) = parse_message(bytes) {
        if kind != removed_kind {
            kept.extend(&bytes[..length]);
        }
        bytes = &bytes[length..];
    }
    kept
}

/// A length that counts itself, and the bytes that it counts.
fn parse_length_prefixed(bytes: &[u8]) -> Parsed<Body<'_>> {
    match Body(bytes).read_u32().map(|length| length as usize) {
        Err(_) => Ok(None),
        Ok(..4) => Err(ProtocolError("a message's length is too small")),
        Ok(length @ ..=MAX_MESSAGE_BYTES) => Ok(bytes.get(4..length).map(|it| (Body(it), length))),
        Ok(_) => Err(ProtocolError("a message is longer than 16 MiB")),
    }
}

/// Eviction affects only the display: a statement with no text counts as a write.
fn cache_sql(texts: &mut HashMap<Vec<u8>, String>, name: &[u8], text: String) {
    if texts.len() == MAX_STATEMENTS {
        texts.clear();
    }
    texts.insert(name.to_vec(), text);
}

/// Whether `sql` only sets up the session, or tests that it is alive.
fn is_session_only(sql: &str) -> bool {
    let is_session_statement = |statement: &str| {
        let statement = statement.trim();
        ["", "SET", "SHOW", "DEALLOCATE", "LISTEN", "UNLISTEN"]
            .contains(&&*get_first_keyword(statement))
            || statement.eq_ignore_ascii_case("SELECT 1")
    };
    !sql.is_empty() && sql.split(';').all(is_session_statement)
}
