//! MessagePack, which scripts read and write in C.

use std::collections::HashMap;
use std::hash::Hash;

use redis::{RedisWrite, ToRedisArgs};
use serde::{Deserialize, Serialize};

use crate::inventory::Error;
use crate::inventory::domain::Event;

/// Concatenated values, which a script reads faster than an array.
#[derive(Default)]
pub(super) struct ValueList(Vec<u8>);

/// A [`ValueList`] of distinct strings, which other lists refer to by index.
pub(super) struct StringTable<K> {
    list: ValueList,
    indexes: HashMap<K, i64>,
}

impl ValueList {
    pub fn with_capacity(byte_count: usize) -> Self {
        Self(Vec::with_capacity(byte_count))
    }

    pub fn push_integers(&mut self, integers: &[i64]) -> &mut Self {
        for &integer in integers {
            rmp::encode::write_sint(&mut self.0, integer).expect("writing to a Vec cannot fail");
        }
        self
    }

    /// Binary data is sent as a string too, since Redis's MessagePack has no binary type.
    pub fn push_string(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        rmp::encode::write_str_len(&mut self.0, bytes.len() as u32)
            .expect("writing to a Vec cannot fail");
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl AsRef<[u8]> for ValueList {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl ToRedisArgs for ValueList {
    fn write_redis_args<W: ?Sized + RedisWrite>(&self, out: &mut W) {
        out.write_arg(&self.0);
    }
}

impl<K> Default for StringTable<K> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<K> StringTable<K> {
    pub fn with_capacity(value_count: usize) -> Self {
        Self {
            list: ValueList::with_capacity(24 * value_count),
            indexes: HashMap::with_capacity(value_count),
        }
    }

    pub fn into_list(self) -> ValueList {
        self.list
    }
}

impl<K: Hash + Eq + AsRef<[u8]>> StringTable<K> {
    /// Adds `value` if it is new, and returns its Lua index, which starts at 1. `None` has index 0.
    pub fn intern(&mut self, value: Option<K>) -> i64 {
        let next_index = self.indexes.len() as i64 + 1;
        value.map_or(0, |value| {
            *self.indexes.entry(value).or_insert_with_key(|value| {
                self.list.push_string(value);
                next_index
            })
        })
    }
}

pub(super) fn pack(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("plain data always serialises")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    rmp_serde::from_slice(bytes).map_err(Error::from_unreadable)
}

/// Appends `event` to the bytes of a stream entry.
pub fn append_event(entry: &mut Vec<u8>, event: &Event) {
    rmp_serde::encode::write(entry, event).expect("plain data always serialises");
}
