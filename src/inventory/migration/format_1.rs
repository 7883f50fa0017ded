//! Reads format 1. An upgraded shop keeps its old stream entries, whose keys have their quotes.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::{
    Event, EventKind, IdempotencyKey, Identifier, MAX_PARTITIONS, ShopConfig, ShopMetadata,
};
use crate::inventory::storage::{LegacyFormat, PartitionStore, ReadOnlyPartition, unpack};

/// Format 1 had no shop ids. All its shops get this one, so that a backup from before the upgrade
/// and the ledger from after it agree.
pub(super) const SHOP_ID: &str = "format-1";
pub(super) const ADAPTER: &str = include_str!("adapter.lua");

const ENTRY_ENCODING: &str = "events";
const VALUES_PER_EVENT: usize = 6;

struct Format1;

/// A value of a stream entry's flat list of events.
#[derive(Deserialize)]
#[serde(untagged)]
enum Value<'a> {
    Integer(i64),
    Text(&'a str),
}

/// `None` for a shop that was created in the current format.
pub fn get_legacy_format(shop: &ShopMetadata) -> Option<&'static dyn LegacyFormat> {
    (shop.id == SHOP_ID).then_some(&Format1)
}

pub fn open_in_any_format(store: PartitionStore) -> ReadOnlyPartition {
    ReadOnlyPartition::new(store, ADAPTER)
}

/// The shop whose ledger rows have no registration. Format 1 wrote none, and stored no configuration.
pub fn infer_unregistered_shop(config: ShopConfig) -> ShopMetadata {
    ShopMetadata {
        partition_count: MAX_PARTITIONS,
        uses_hash_tags: false,
        refund_window: None,
        ..ShopMetadata::new(SHOP_ID.to_owned(), config, false)
    }
}

impl LegacyFormat for Format1 {
    fn decode_entry(&self, encoding: &str, bytes: &[u8]) -> Result<Vec<Event>, Error> {
        let values: Vec<Value> = unpack(bytes)?;
        let events: Option<_> = values.chunks(VALUES_PER_EVENT).map(decode_event).collect();
        events
            .filter(|_| encoding == ENTRY_ENCODING)
            .ok_or_else(|| {
                Error::from_unreadable(format!("invalid stream entry with field {encoding:?}"))
            })
    }

    /// Format 1 did not remove a key's quotes.
    fn get_key_alias<'a>(&self, key: &'a IdempotencyKey) -> Option<&'a Identifier> {
        key.quoted.as_ref()
    }

    fn owns_unregistered_rows(&self) -> bool {
        true
    }
}

fn decode_event(values: &[Value]) -> Option<Event> {
    use Value::{Integer, Text};
    let [
        Text(kind),
        Text(sku),
        Integer(quantity),
        Text(buyer),
        Text(reference),
        Integer(hold_seconds),
    ] = *values
    else {
        return None;
    };
    let kind = EventKind::from_name(kind)?;
    let mut event = Event::for_item(kind, &Identifier::new(sku).ok()?, quantity);
    event.buyer = Identifier::new(buyer).ok();
    event.hold_seconds = hold_seconds.try_into().ok()?;
    match kind {
        EventKind::Stocked | EventKind::Adjusted | EventKind::Sold | EventKind::Held => {
            event.key = Identifier::new(reference).ok();
        }
        _ => event.changed_order = reference.parse().ok(),
    }
    Some(event)
}
