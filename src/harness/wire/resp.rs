//! Parses RESP2 and RESP3, the protocols of Redis.

use std::fmt;

use super::message::{MAX_MESSAGE_BYTES, Parsed, ProtocolError, escape_bytes};

pub const MAX_DEPTH: usize = 32;
pub const MAX_ELEMENTS: usize = 1 << 20;
/// Redis has the same limit for a command that is typed as one line.
const MAX_LINE_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    Null,
    /// A string or a number of any kind, or a boolean.
    Text(Vec<u8>),
    Error(Vec<u8>),
    /// An array or a set, or the alternating keys and values of a map.
    Array(Vec<Frame>),
    /// An unsolicited RESP3 message.
    Push(Vec<Frame>),
}

/// The frame at the start of `bytes`.
pub fn parse_frame(bytes: &[u8]) -> Parsed<Frame> {
    Reader::run(bytes, |reader| reader.read_frame(0))
}

/// The words of the command at the start of `bytes`: an array of strings, or a line of text.
pub fn parse_command(bytes: &[u8]) -> Parsed<Vec<Vec<u8>>> {
    Reader::run(bytes, |reader| {
        if !bytes.starts_with(b"*") {
            let tokens = reader.read_line()?.split(u8::is_ascii_whitespace);
            return Ok(tokens.filter(|it| !it.is_empty()).map(Vec::from).collect());
        }
        let Frame::Array(tokens) = reader.read_frame(0)? else {
            return Ok(Vec::new());
        };
        let text = |token| match token {
            Frame::Text(text) => Ok(text),
            _ => Err(build_protocol_error("a command's words must be strings")),
        };
        tokens.into_iter().map(text).collect()
    })
}

enum ParseError {
    Incomplete,
    Malformed(ProtocolError),
}

fn build_protocol_error(reason: &'static str) -> ParseError {
    ParseError::Malformed(ProtocolError(reason))
}

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    fn run<T>(bytes: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T, ParseError>) -> Parsed<T> {
        let mut reader = Self {
            bytes: &bytes[..bytes.len().min(MAX_MESSAGE_BYTES)],
            position: 0,
        };
        match read(&mut reader) {
            Ok(value) => Ok(Some((value, reader.position))),
            Err(ParseError::Incomplete) if bytes.len() < MAX_MESSAGE_BYTES => Ok(None),
            Err(ParseError::Incomplete) => Err(ProtocolError("a message is longer than 16 MiB")),
            Err(ParseError::Malformed(reason)) => Err(reason),
        }
    }

    fn read_frame(&mut self, depth: usize) -> Result<Frame, ParseError> {
        if depth > MAX_DEPTH {
            return Err(build_protocol_error("a message is nested too deeply"));
        }
        let (&kind, rest) =
            (self.read_line()?.split_first()).ok_or(build_protocol_error("a line is empty"))?;
        Ok(match kind {
            b'_' => Frame::Null,
            b'$' | b'*' if rest == b"-1" => Frame::Null,
            b'+' | b':' | b',' | b'(' => Frame::Text(rest.into()),
            b'#' => Frame::Text(if rest == b"t" { "true" } else { "false" }.into()),
            b'-' => Frame::Error(rest.into()),
            b'$' => Frame::Text(self.read_blob(rest)?.into()),
            b'!' => Frame::Error(self.read_blob(rest)?.into()),
            // A verbatim string starts with its format, such as `txt:`.
            b'=' => Frame::Text(self.read_blob(rest)?.get(4..).unwrap_or_default().into()),
            b'*' | b'~' => Frame::Array(self.read_elements(rest, 1, depth)?),
            b'%' => Frame::Array(self.read_elements(rest, 2, depth)?),
            b'>' => Frame::Push(self.read_elements(rest, 1, depth)?),
            // Attributes describe the frame that follows them.
            b'|' => {
                self.read_elements(rest, 2, depth)?;
                self.read_frame(depth + 1)?
            }
            _ => return Err(build_protocol_error("a message has an unknown type byte")),
        })
    }

    fn read_line(&mut self) -> Result<&'a [u8], ParseError> {
        let rest = &self.bytes[self.position..];
        let Some(end) = rest.iter().take(MAX_LINE_BYTES).position(|&it| it == b'\n') else {
            return Err(match rest.len() < MAX_LINE_BYTES {
                true => ParseError::Incomplete,
                false => build_protocol_error("a line is longer than 64 KiB"),
            });
        };
        self.position += end + 1;
        Ok(rest[..end].strip_suffix(b"\r").unwrap_or(&rest[..end]))
    }

    fn read_blob(&mut self, length: &[u8]) -> Result<&'a [u8], ParseError> {
        let length = parse_count(length, MAX_MESSAGE_BYTES)?;
        let rest = &self.bytes[self.position..];
        let blob = rest.get(..length + 2).ok_or(ParseError::Incomplete)?;
        self.position += blob.len();
        (blob.strip_suffix(b"\r\n"))
            .ok_or(build_protocol_error("a string exceeds its declared length"))
    }

    fn read_elements(
        &mut self,
        entries: &[u8],
        each: usize,
        depth: usize,
    ) -> Result<Vec<Frame>, ParseError> {
        // Nothing is reserved in advance, so a false count costs no memory.
        let mut elements = Vec::new();
        for _ in 0..parse_count(entries, MAX_ELEMENTS)? * each {
            elements.push(self.read_frame(depth + 1)?);
        }
        Ok(elements)
    }
}

fn parse_count(digits: &[u8], limit: usize) -> Result<usize, ParseError> {
    let count = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
    match count {
        Some(count) if count <= limit => Ok(count),
        Some(_) => Err(build_protocol_error("a string or an array is too long")),
        None => Err(build_protocol_error("a length is not a number")),
    }
}

/// One line, much as `redis-cli` shows it.
impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => formatter.write_str("(nil)"),
            Self::Text(text) if text.is_empty() => formatter.write_str("\"\""),
            Self::Text(text) => formatter.write_str(&escape_bytes(text)),
            Self::Error(text) => write!(formatter, "(error) {}", escape_bytes(text)),
            Self::Array(elements) | Self::Push(elements) => {
                let elements: Vec<_> = elements.iter().map(Self::to_string).collect();
                write!(formatter, "[{}]", elements.join(", "))
            }
        }
    }
}
