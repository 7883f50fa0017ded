//! The envelope that every script returns.

use redis::{FromRedisValue, Value};
use serde::Deserialize;

use super::legacy::LegacyFormat;
use super::msgpack::unpack;
use super::records::meta::FORMAT;
use crate::inventory::domain::EntryId;
use crate::inventory::error::Fault;
use crate::inventory::{AdmissionError, Error};

/// The result of an operation.
pub struct Reply<T> {
    pub output: T,
    /// The partition's newest entry when the script ended.
    pub newest_entry: EntryId,
    /// Whether enough replicas have all that the script saw. If not, a failover may undo it.
    pub is_replicated: bool,
}

/// The operation's own part of a reply, with the context that is needed to decode it.
pub struct ReplyBody<'a> {
    pub(super) partition: u8,
    pub(super) newest_entry: EntryId,
    pub(super) legacy_format: Option<&'static dyn LegacyFormat>,
    bytes: &'a [u8],
}

impl<T> Reply<T> {
    /// The output, unless too few replicas have it, which leaves the outcome unknown.
    pub fn require_replicated(self) -> Result<T, Error> {
        match self.is_replicated {
            true => Ok(self.output),
            false => Err(Fault::NotReplicated.into()),
        }
    }
}

impl<'a> ReplyBody<'a> {
    /// `value` is a refusal, or three MessagePack values: the newest entry's two numbers, and the body.
    pub(super) fn parse(
        value: &'a Value,
        partition: u8,
        legacy_format: Option<&'static dyn LegacyFormat>,
    ) -> Result<Self, Error> {
        let Value::BulkString(bytes) = value else {
            return Err(decode_refusal(value)?.into());
        };
        let mut bytes = &bytes[..];
        let mut read_integer = || rmp::decode::read_int(&mut bytes).map_err(Error::from_unreadable);
        let newest_entry = EntryId {
            ms: read_integer()?,
            seq: read_integer()?,
        };
        Ok(Self {
            partition,
            newest_entry,
            legacy_format,
            bytes,
        })
    }

    pub fn deserialize<T: Deserialize<'a>>(&self) -> Result<T, Error> {
        unpack(self.bytes)
    }
}

/// Decodes the code and two values that `check_history` or `sweep.lua` returns.
fn decode_refusal(value: &Value) -> Result<AdmissionError, Error> {
    let (code, first, second): (String, String, i64) =
        FromRedisValue::from_redis_value_ref(value).map_err(Error::from_unreadable)?;
    let first_number = first.parse().unwrap_or(0);
    Ok(match &*code {
        "copy" => AdmissionError::NotWriter,
        "lost_key" => AdmissionError::LostKey { key: first },
        "foreign" => AdmissionError::ForeignRedis,
        "paused" => AdmissionError::Paused,
        "format" => AdmissionError::FormatMismatch {
            stored: first_number as u32,
            supported: FORMAT,
        },
        "data_loss" => AdmissionError::DataLoss {
            has_until: EntryId::from_ms(first_number).get_time(),
            confirmed_until: EntryId::from_ms(second).get_time(),
        },
        _ => {
            return Err(Error::from_unreadable(format!(
                "unknown refusal code {code:?}"
            )));
        }
    })
}
