//! Just enough HTTP/1.1 to place orders.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use httparse::Status::{Complete, Partial};
use serde_json::json;
use url::{Position, Url};
use uuid::fmt::Hyphenated;

use super::Load;
use super::items::INDEX_DIGITS;
use crate::harness::client::{SHOP, join_url};
use crate::millis::to_ms;

const MAX_HEADERS: usize = 48;

/// The bytes of an order, with the offsets of the parts that vary.
pub(super) struct OrderRequest {
    bytes: Vec<u8>,
    /// Where each SKU ends.
    sku_ends: Vec<usize>,
    key_range: Option<Range<usize>>,
}

impl OrderRequest {
    pub fn new(base: &Url, token: Option<&str>, load: &Load, work: Duration) -> Self {
        let url = match load.strategy.as_str() {
            SHOP => join_url(base, &["deduct_stock"]),
            strategy => join_url(base, &["deduct_stock", strategy]),
        };
        let sku = load.items.format_sku(0);
        let quantity = load.quantity;
        let mut text = format!("POST {}", url.path());
        let mut body = String::new();
        if let Some(lines) = load.cart {
            let line = json!({ "sku": sku, "quantity": quantity });
            body = json!({ "items": vec![line; lines] }).to_string();
        } else {
            text += &format!("?sku={sku}&quantity={quantity}");
            if !work.is_zero() {
                text += &format!("&work_ms={}", to_ms(work));
            }
        }
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let length = body.len();
        text += &format!(" HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}");
        if length > 0 {
            text += "\r\nContent-Type: application/json";
        }
        if let Some(token) = token {
            text += &format!("\r\nAuthorization: Bearer {token}");
        }
        let key = load.keys.then(|| {
            text += &format!("\r\nIdempotency-Key: {}", uuid::Uuid::nil());
            text.len() - Hyphenated::LENGTH..text.len()
        });
        text += &format!("\r\n\r\n{body}");
        let skus = text.match_indices(&sku);
        Self {
            sku_ends: skus.map(|(start, _)| start + sku.len()).collect(),
            bytes: text.into_bytes(),
            key_range: key,
        }
    }

    pub fn encode_order(&mut self, items: &[usize], random: &mut fastrand::Rng) -> &[u8] {
        for (&end, mut index) in self.sku_ends.iter().zip(items.iter().copied()) {
            for digit in self.bytes[end - INDEX_DIGITS..end].iter_mut().rev() {
                *digit = b'0' + (index % 10) as u8;
                index /= 10;
            }
        }
        if let Some(key) = self.key_range.clone() {
            let uuid = uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid();
            uuid.hyphenated().encode_lower(&mut self.bytes[key]);
        }
        &self.bytes
    }

    /// The idempotency key of the last order. Empty if orders have none.
    pub fn get_idempotency_key(&self) -> String {
        String::from_utf8_lossy(&self.bytes[self.key_range.clone().unwrap_or_default()])
            .into_owned()
    }
}

/// A complete response, with offsets into the buffer that it was parsed from.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct OrderResponse {
    pub status: u16,
    pub body: Range<usize>,
    /// Whether the connection can carry another order.
    pub reusable: bool,
}

/// Parses the response at the start of `bytes`. Returns `None` if it is incomplete.
pub(super) fn parse_response(bytes: &[u8]) -> io::Result<Option<OrderResponse>> {
    let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut []);
    let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
        &mut head,
        bytes,
        &mut headers,
    );
    let Complete(start) = parsed.map_err(|_| build_malformed_error())? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let found = (head.headers.iter()).find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    let end = if let Some(length) = header("content-length") {
        let length = str::from_utf8(length)
            .ok()
            .and_then(|text| text.parse().ok());
        Some(start.saturating_add(length.ok_or_else(build_malformed_error)?))
    } else if header("transfer-encoding").is_some() {
        Some(find_chunked_body_end(bytes, start)?)
    } else {
        // The body ends when the connection does. The status is all that matters.
        None
    };
    let closing = header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
    let response = OrderResponse {
        status: head.code.ok_or_else(build_malformed_error)?,
        body: start..end.unwrap_or(bytes.len()),
        reusable: end == Some(bytes.len()) && head.version == Some(1) && !closing,
    };
    Ok((response.body.end <= bytes.len()).then_some(response))
}

/// Where a chunked body ends: past the end of `bytes`, if it is incomplete.
fn find_chunked_body_end(bytes: &[u8], mut at: usize) -> io::Result<usize> {
    while let Some(rest) = bytes.get(at..) {
        match httparse::parse_chunk_size(rest).map_err(|_| build_malformed_error())? {
            Partial => break,
            Complete((head, 0)) => return Ok(at + head + 2),
            Complete((head, size)) => at = (at + head + 2).saturating_add(size as usize),
        }
    }
    Ok(usize::MAX)
}

fn build_malformed_error() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the response is not valid HTTP/1.1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_is_complete_only_at_its_last_byte() {
        for (rest, reusable) in [
            ("Content-Length: 2\r\n\r\n{}", true),
            ("content-length: 0\r\nConnection: Close\r\n\r\n", false),
            (
                "Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
                true,
            ),
            ("\r\n", false),
        ] {
            let bytes = format!("HTTP/1.1 409 \r\n{rest}").into_bytes();
            for cut in 0..bytes.len() {
                assert_eq!(
                    parse_response(&bytes[..cut]).unwrap(),
                    None,
                    "{rest:?} at {cut}"
                );
            }
            let response = parse_response(&bytes).unwrap().unwrap();
            assert_eq!((response.status, response.reusable), (409, reusable));
        }
    }

    #[test]
    fn another_protocol_is_an_error() {
        assert!(parse_response(b"-ERR unknown command\r\n").is_err());
        assert!(parse_response(b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n").is_err());
    }
}
