//! The interface through which `migration` supports the data that an upgrade leaves unconverted.

use crate::inventory::Error;
use crate::inventory::domain::{Event, IdempotencyKey, Identifier};

pub trait LegacyFormat: Send + Sync {
    /// Decodes a stream entry whose field is `encoding`. The events' ids are left zero.
    fn decode_entry(&self, encoding: &str, bytes: &[u8]) -> Result<Vec<Event>, Error>;

    /// Other text under which an idempotency record of `key` may be stored.
    fn get_key_alias<'a>(&self, key: &'a IdempotencyKey) -> Option<&'a Identifier>;

    /// Whether ledger rows that have no shop registration belong to this shop.
    fn owns_unregistered_rows(&self) -> bool;
}
