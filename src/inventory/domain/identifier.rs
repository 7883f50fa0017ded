//! The identifiers that users choose: SKUs, buyers and idempotency keys.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// From 1 to 128 bytes of text without control characters.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identifier(#[serde(deserialize_with = "deserialize_identifier")] Arc<str>);

/// The error for text that is not a valid [`Identifier`].
#[derive(Debug, thiserror::Error)]
#[error(
    "must be a string of 1 to {} bytes without control characters",
    Identifier::MAX_BYTES
)]
pub struct InvalidIdentifier;

impl Identifier {
    /// The maximum length, in bytes of UTF-8.
    pub const MAX_BYTES: usize = 128;

    /// Validates `text`. It is neither trimmed nor normalised.
    pub fn new(text: &str) -> Result<Self, InvalidIdentifier> {
        Self::validate(text.into())
    }

    fn validate(text: Arc<str>) -> Result<Self, InvalidIdentifier> {
        // Most text is plain ASCII, which is checked many bytes at a time.
        let is_printable_ascii =
            (text.bytes()).fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
        if (1..=Self::MAX_BYTES).contains(&text.len())
            && (is_printable_ascii || !text.contains(char::is_control))
        {
            Ok(Self(text))
        } else {
            Err(InvalidIdentifier)
        }
    }
}

/// An idempotency key. The header's specification quotes it, and most clients do not.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "RawKey")]
pub struct IdempotencyKey {
    pub text: Identifier,
    /// The text as sent, if it was quoted.
    pub quoted: Option<Identifier>,
}

impl From<Identifier> for IdempotencyKey {
    fn from(text: Identifier) -> Self {
        Self { text, quoted: None }
    }
}

/// A key as sent. With its quotes, it may be longer than an [`Identifier`].
#[derive(Deserialize)]
struct RawKey(#[serde(deserialize_with = "deserialize_text")] Arc<str>);

impl TryFrom<RawKey> for IdempotencyKey {
    type Error = InvalidIdentifier;

    fn try_from(RawKey(raw): RawKey) -> Result<Self, InvalidIdentifier> {
        let unquoted = raw
            .starts_with('"')
            .then(|| serde_json::from_str(&raw).ok());
        match unquoted.flatten() {
            Some(text) => Ok(Self {
                text,
                quoted: Identifier::validate(raw).ok(),
            }),
            None => Identifier::validate(raw).map(Self::from),
        }
    }
}

fn deserialize_text<'de, D: Deserializer<'de>>(value: D) -> Result<Arc<str>, D::Error> {
    (value.deserialize_any(IdentifierVisitor)).map_err(|_| de::Error::custom(InvalidIdentifier))
}

fn deserialize_identifier<'de, D: Deserializer<'de>>(value: D) -> Result<Arc<str>, D::Error> {
    let text = Identifier::validate(deserialize_text(value)?).map_err(de::Error::custom)?;
    Ok(text.0)
}

/// Accepts an integer as its digits, since many shops have numeric SKUs and buyer ids.
struct IdentifierVisitor;

impl Visitor<'_> for IdentifierVisitor {
    type Value = Arc<str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Arc<str>, E> {
        Ok(text.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Arc<str>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Arc<str>, E> {
        self.visit_str(&number.to_string())
    }
}

impl Deref for Identifier {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
