//! Decodes a connection to MySQL or MariaDB: text and prepared statements, and their results.

use std::collections::HashMap;

use super::message::{
    Access, Codec, Parsed, ProtocolError, ReplyTerminator, Request, ServerMessage, SessionStatus,
    Store, escape_bytes,
};
use super::mysql_values::{Packet, TRUNCATED, parse_packet};
use super::sql_text::{
    MAX_DISPLAYED, MAX_STATEMENTS, get_first_keyword, normalize_sql, quote_parameter,
};

const CLIENT_COMPRESS: u64 = 1 << 5;
const CLIENT_SSL: u64 = 1 << 11;
const CLIENT_DEPRECATE_EOF: u64 = 1 << 24;
const CLIENT_QUERY_ATTRIBUTES: u64 = 1 << 27;
/// MariaDB's own capabilities are the upper half.
const CLIENT_CACHE_METADATA: u64 = 1 << 36;
const STATUS_IN_TRANSACTION: u64 = 1;
const STATUS_AUTOCOMMIT: u64 = 2;
const STATUS_MORE_RESULTS: u64 = 8;
const STATUS_CURSOR: u64 = 0x40;
const ER_LOCK_DEADLOCK: u64 = 1213;

const COM_QUIT: u8 = 0x01;
const COM_QUERY: u8 = 0x03;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_SEND_LONG_DATA: u8 = 0x18;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_FETCH: u8 = 0x1c;
const COM_RESET_CONNECTION: u8 = 0x1f;
/// `COM_INIT_DB`, `COM_PING`, `COM_STMT_RESET` and `COM_SET_OPTION`.
const SESSION_COMMANDS: [u8; 4] = [0x02, 0x0e, 0x1a, 0x1b];

#[derive(Debug, Default)]
pub struct MysqlCodec {
    server_capabilities: Option<u64>,
    /// Those that both sides have, once the client has sent its own.
    capabilities: Option<u64>,
    statements: HashMap<u64, Prepared>,
    phase: Phase,
    /// Of the reply that is arriving: the current result's column types and rows, and the results before it.
    column_types: Vec<u8>,
    rows: Vec<String>,
    results: Vec<String>,
    status: SessionStatus,
}

#[derive(Debug, Default)]
struct Prepared {
    text: String,
    parameter_count: usize,
    parameter_types: Vec<u8>,
}

/// Which packet of a reply is next.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    First,
    /// So many packets that describe a prepared statement.
    Definitions(u64),
    Columns(u64),
    EndOfColumns,
    Rows,
}

impl Codec for MysqlCodec {
    fn request(&mut self, bytes: &[u8]) -> Parsed<Request> {
        let Some((mut packet, length)) = parse_packet(bytes)? else {
            return Ok(None);
        };
        let mut request = Request::new(Store::Mysql, Vec::new(), Access::None);
        // Only a command starts a new sequence. Any other packet is a part of the login.
        if bytes[3] != 0 {
            if self.capabilities.is_none() {
                self.capabilities = Some(self.read_client_capabilities(packet)?);
            }
            return Ok(Some((request, length)));
        }
        let command = packet.take(1)?[0];
        request.raw_tokens = vec![vec![command]];
        let text = match command {
            COM_QUERY if self.has_capability(CLIENT_QUERY_ATTRIBUTES) => {
                let attribute_count = packet.read_length()?;
                packet.read_length()?;
                packet.read_parameters(attribute_count as usize, true, &mut Vec::new())?;
                Some(normalize_sql(packet.0, Store::Mysql))
            }
            COM_QUERY => Some(normalize_sql(packet.0, Store::Mysql)),
            COM_STMT_EXECUTE => Some(self.read_execution(packet)?),
            COM_RESET_CONNECTION => Some("ROLLBACK".to_owned()),
            COM_STMT_PREPARE => {
                request.raw_tokens.push(packet.0.to_vec());
                None
            }
            COM_STMT_CLOSE | COM_QUIT | COM_STMT_SEND_LONG_DATA => {
                if command == COM_STMT_CLOSE {
                    self.statements.remove(&packet.read_integer(4)?);
                }
                request.terminator = ReplyTerminator::None;
                None
            }
            _ if command == COM_STMT_FETCH || SESSION_COMMANDS.contains(&command) => None,
            _ => {
                return Err(ProtocolError(
                    "a command of MySQL's protocol is not supported",
                ));
            }
        };
        if text
            .as_deref()
            .is_some_and(|sql| !is_session_only(sql, self.status))
        {
            request.access = Access::Write;
        }
        request.tokens.extend(text);
        Ok(Some((request, length)))
    }

    fn server_message(&mut self, bytes: &[u8], oldest: Option<&Request>) -> Parsed<ServerMessage> {
        let Some((packet, length)) = parse_packet(bytes)? else {
            return Ok(None);
        };
        if self.server_capabilities.is_none() {
            self.server_capabilities = Some(read_server_capabilities(packet).unwrap_or_default());
            return Ok(Some((ServerMessage::Unsolicited, length)));
        }
        let Some(request) = oldest else {
            return Ok(Some((ServerMessage::Unsolicited, length)));
        };
        if !self.read_reply(packet, request)? {
            return Ok(Some((ServerMessage::Part, length)));
        }
        self.phase = Phase::First;
        self.rows.clear();
        Ok(Some((
            ServerMessage::End(std::mem::take(&mut self.results).join("; ")),
            length,
        )))
    }

    fn is_subscribed(&self) -> bool {
        false
    }

    fn get_session_status(&self) -> SessionStatus {
        self.status
    }

    fn build_statement(&self, sql: &str) -> Option<(Request, Vec<u8>)> {
        let attributes: &[u8] = if self.has_capability(CLIENT_QUERY_ATTRIBUTES) {
            &[0, 1]
        } else {
            &[]
        };
        let payload = [&[COM_QUERY], attributes, sql.as_bytes()].concat();
        // The fourth byte of the length is 0, as the sequence number must be.
        let header = u32::try_from(payload.len()).ok()?.to_le_bytes();
        let mut request = Request::new(Store::Mysql, vec![sql.to_owned()], Access::Write);
        request.raw_tokens = vec![vec![COM_QUERY]];
        Some((request, [&header[..], &payload].concat()))
    }

    fn join_replies(&self, statement: &[u8], commit: &[u8]) -> Vec<u8> {
        let has_failed = commit.get(4) == Some(&0xff);
        if has_failed { commit } else { statement }.to_vec()
    }
}

impl MysqlCodec {
    fn has_capability(&self, capability: u64) -> bool {
        self.capabilities.is_some_and(|it| it & capability != 0)
    }

    fn read_client_capabilities(&self, mut packet: Packet) -> Result<u64, ProtocolError> {
        let lower = packet.read_integer(4)?;
        packet.take(24)?;
        let upper = packet.read_integer(4)?;
        let shared = (upper << 32 | lower) & self.server_capabilities.unwrap_or_default();
        match shared & (CLIENT_SSL | CLIENT_COMPRESS) {
            0 => Ok(shared),
            _ => Err(ProtocolError("the connection is encrypted or compressed")),
        }
    }

    /// The statement, with its parameters filled in. It is empty if the statement is not known.
    fn read_execution(&mut self, mut packet: Packet) -> Result<String, ProtocolError> {
        const HAS_PARAMETER_COUNT: u64 = 8;
        let has_names = self.has_capability(CLIENT_QUERY_ATTRIBUTES);
        let Some(statement) = self.statements.get_mut(&packet.read_integer(4)?) else {
            return Ok(String::new());
        };
        let flags = packet.read_integer(1)?;
        packet.take(4)?;
        let mut count = statement.parameter_count;
        if has_names && (count > 0 || flags & HAS_PARAMETER_COUNT != 0) {
            count = packet.read_length()? as usize;
        }
        // Parameters that were sent as long data are missing here. They only affect the display.
        let values = packet.read_parameters(count, has_names, &mut statement.parameter_types);
        let mut values = values
            .unwrap_or_default()
            .into_iter()
            .map(|value| match &*value {
                "NULL" => value,
                _ => quote_parameter(&value),
            });
        let pieces =
            statement
                .text
                .split_inclusive('?')
                .map(|piece| match piece.strip_suffix('?') {
                    Some(start) => format!("{start}{}", values.next().as_deref().unwrap_or("?")),
                    None => piece.to_owned(),
                });
        Ok(pieces.collect())
    }

    /// Returns whether `packet` is the last of the reply to `request`.
    fn read_reply(&mut self, mut packet: Packet, request: &Request) -> Result<bool, ProtocolError> {
        let command = request
            .raw_tokens
            .first()
            .and_then(|it| it.first().copied());
        let has_eof = !self.has_capability(CLIENT_DEPRECATE_EOF);
        let first = *packet.0.first().ok_or(TRUNCATED)?;
        if self.phase == Phase::First {
            self.status.is_deadlock = false;
            if command == Some(COM_STMT_FETCH) {
                self.phase = Phase::Rows;
            }
        }
        match (self.phase, first) {
            (_, 0xff) => {
                packet.take(1)?;
                self.status.is_deadlock = packet.read_integer(2)? == ER_LOCK_DEADLOCK;
                // A deadlock rolls the whole transaction back, and an error has no status to say so.
                self.status.is_in_transaction &= !self.status.is_deadlock;
                let message = packet
                    .0
                    .strip_prefix(b"#")
                    .and_then(|it| it.get(5..))
                    .unwrap_or(packet.0);
                self.results
                    .push(format!("(error) {}", escape_bytes(message)));
                return Ok(true);
            }
            (Phase::First, 0) if command == Some(COM_STMT_PREPARE) => {
                packet.take(1)?;
                let id = packet.read_integer(4)?;
                let column_count = packet.read_integer(2)?;
                let parameter_count = packet.read_integer(2)?;
                if self.statements.len() == MAX_STATEMENTS {
                    self.statements.clear();
                }
                let text = normalize_sql(
                    request.raw_tokens.get(1).map_or(&[], Vec::as_slice),
                    Store::Mysql,
                );
                let statement = Prepared {
                    text,
                    parameter_count: parameter_count as usize,
                    ..Prepared::default()
                };
                self.statements.insert(id, statement);
                let packets = [column_count, parameter_count]
                    .map(|count| count + u64::from(has_eof && count > 0));
                self.phase = Phase::Definitions(packets[0] + packets[1]);
            }
            (Phase::Definitions(left), _) => {
                self.phase = Phase::Definitions(left.saturating_sub(1))
            }
            (Phase::First, 0) => {
                packet.take(1)?;
                let affected = packet.read_length()?;
                let keyword = get_first_keyword(request.name());
                self.results.push(match (&*keyword, packet.read_length()?) {
                    ("INSERT" | "REPLACE", 0) => format!("INSERT {affected}"),
                    ("INSERT" | "REPLACE", id) => format!("INSERT {affected}, id {id}"),
                    ("UPDATE" | "DELETE", _) => format!("{keyword} {affected}"),
                    ("COMMIT" | "ROLLBACK" | "BEGIN", _) => keyword,
                    _ => "OK".to_owned(),
                });
                return Ok(self.read_status(packet.read_integer(2)?));
            }
            // During the login, the client speaks next unless the server says that the password was cached.
            (Phase::First, _) if command.is_none() => return Ok(packet.0 != [1, 3]),
            (Phase::First, 0xfe) => return Ok(true),
            (Phase::First, 0xfb) => return Err(ProtocolError("LOAD DATA LOCAL is not supported")),
            (Phase::First, _) => {
                let column_count = packet.read_length()?;
                self.column_types.clear();
                let is_cached = self.has_capability(CLIENT_CACHE_METADATA) && packet.0 == [0];
                self.phase = Phase::Columns(if is_cached { 0 } else { column_count });
            }
            (Phase::Columns(left), _) => {
                self.column_types
                    .push(read_column_type(packet).unwrap_or_default());
                self.phase = Phase::Columns(left.saturating_sub(1));
            }
            (Phase::EndOfColumns, _) => {
                packet.take(3)?;
                self.phase = Phase::Rows;
                return Ok(packet.read_integer(2)? & STATUS_CURSOR != 0);
            }
            // A row cannot start with this byte, since that would make it longer than a packet.
            (Phase::Rows, 0xfe) => {
                packet.take(1)?;
                match has_eof {
                    true => packet.take(2).map(drop)?,
                    false => packet
                        .read_length()
                        .and_then(|_| packet.read_length())
                        .map(drop)?,
                }
                let rows = std::mem::take(&mut self.rows);
                self.results.push(if rows.is_empty() {
                    "(no rows)".to_owned()
                } else {
                    rows.join(" | ")
                });
                return Ok(self.read_status(packet.read_integer(2)?));
            }
            (Phase::Rows, _) if self.rows.len() < MAX_DISPLAYED => {
                let types = (command != Some(COM_QUERY)).then_some(&self.column_types[..]);
                self.rows.push(
                    packet
                        .read_row(types, MAX_DISPLAYED)
                        .unwrap_or_default()
                        .join(", "),
                );
            }
            (Phase::Rows, _) => {}
        }
        if self.phase == Phase::Columns(0) {
            self.phase = if has_eof {
                Phase::EndOfColumns
            } else {
                Phase::Rows
            };
        }
        Ok(self.phase == Phase::Definitions(0))
    }

    /// Returns whether the result was the last.
    fn read_status(&mut self, flags: u64) -> bool {
        self.status.is_in_transaction = flags & STATUS_IN_TRANSACTION != 0;
        self.status.needs_commit = flags & STATUS_AUTOCOMMIT == 0;
        self.phase = Phase::First;
        flags & STATUS_MORE_RESULTS == 0
    }
}

fn read_server_capabilities(mut greeting: Packet) -> Result<u64, ProtocolError> {
    greeting.take(greeting.0.iter().position(|&it| it == 0).ok_or(TRUNCATED)? + 14)?;
    let lower = greeting.read_integer(2)?;
    greeting.take(3)?;
    let middle = greeting.read_integer(2)?;
    greeting.take(7)?;
    Ok(greeting.read_integer(4)? << 32 | middle << 16 | lower)
}

/// The type is the sixth byte from the end of a column's definition.
fn read_column_type(definition: Packet) -> Option<u8> {
    definition.0.iter().rev().nth(5).copied()
}

/// Whether `sql` only sets up the session, or tests that it is alive.
fn is_session_only(sql: &str, status: SessionStatus) -> bool {
    let lower = sql.to_lowercase();
    let has_query = lower.contains("select") || lower.trim_end_matches(';').contains(';');
    match &*get_first_keyword(sql) {
        // Turning autocommit on commits an open transaction.
        "SET" if status.is_in_transaction && lower.contains("autocommit") => false,
        "SET" | "SHOW" | "USE" => !has_query,
        "SELECT" => !lower.contains("from") && !lower.contains('('),
        _ => false,
    }
}
