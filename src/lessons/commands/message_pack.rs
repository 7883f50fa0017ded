//! Decodes the MessagePack in the arguments and the reply of the inventory's scripts.

use std::fmt;

use serde::de::{Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::Value;

/// A value in which each binary string is written in hexadecimal.
struct Decoded(Value);

struct ValueVisitor;

/// The consecutive values in `bytes`. `None` if `bytes` is plain text, or is not MessagePack.
pub(super) fn decode_values(mut bytes: &[u8]) -> Option<Vec<Value>> {
    if parse_text(bytes).is_some() {
        return None;
    }
    let mut values = Vec::new();
    while !bytes.is_empty() {
        values.push(rmp_serde::from_read::<_, Decoded>(&mut bytes).ok()?.0);
    }
    Some(values)
}

fn parse_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    (!text.contains(char::is_control)).then_some(text)
}

impl<'de> Deserialize<'de> for Decoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("nil, a boolean, an integer, a string or an array")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Value, E> {
        self.visit_bytes(text.as_bytes())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        let format_hex = || {
            let digits: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("0x{}", digits.concat())
        };
        Ok(parse_text(bytes)
            .map_or_else(format_hex, String::from)
            .into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut values = Vec::new();
        while let Some(Decoded(value)) = sequence.next_element()? {
            values.push(value);
        }
        Ok(values.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn packed_values_are_decoded_and_other_bytes_are_not() {
        for (bytes, expected) in [
            (
                &b"\x5c\xff\x92\xa2ok\xc0"[..],
                json!([92, -1, ["ok", null]]),
            ),
            (b"\xa2\xfe\x01", json!(["0xfe01"])),
            (b"plain text", Value::Null),
            (b"\xa5cut", Value::Null),
        ] {
            assert_eq!(json!(decode_values(bytes)), expected, "{bytes:?}");
        }
    }
}
