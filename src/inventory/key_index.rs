//! Derives idempotency entries from events: for an upgrade, a longer key lifetime, `restore` and `audit`.

use std::collections::HashMap;

use futures_util::TryStreamExt;

use super::Error;
use super::domain::{
    EntryId, Event, EventId, EventKind, Identifier, MAX_HOLD_SECONDS, ShopMetadata,
};
use super::ledger::EventLog;
use super::storage::{MAX_RECORDS_PER_CALL, PartitionReader, Record, RecordKind, idempotency};

const MAX_HOLD_MS: i64 = MAX_HOLD_SECONDS as i64 * 1000;

/// It takes two passes. The first finds the extensions, which make a key last longer.
pub(super) struct KeyIndex {
    shop: ShopMetadata,
    /// Entries that have expired at this time are left out.
    now_ms: i64,
    extended_hold_ends: HashMap<EventId, i64>,
}

/// An item's state at the event that is being read.
#[derive(Default)]
struct ItemCursor {
    remaining: i64,
    reset_count: i64,
    /// When `remaining` was read from Redis.
    read_at: EntryId,
    /// The lab's last reset, which invalidated the earlier keys.
    stocked_at: EventId,
}

impl KeyIndex {
    pub fn new(shop: &ShopMetadata, now_ms: i64) -> Self {
        Self {
            shop: shop.clone(),
            now_ms,
            extended_hold_ends: HashMap::new(),
        }
    }

    pub fn index_event(&mut self, event: &Event) {
        if let (Some(order), Some(expiry), Some(_)) =
            (event.changed_order, event.get_expiry(), &event.key)
        {
            self.extended_hold_ends
                .insert(order, expiry.as_millisecond());
        }
    }

    /// The entry of `event`, if its request had a key that is still valid.
    pub fn build_record(
        &self,
        event: &Event,
        reset_count: i64,
        get_remaining: impl Fn(&Identifier) -> i64,
    ) -> Option<Record> {
        let event_ms = event.id.entry.ms;
        let hold_end_ms = self.extended_hold_ends.get(&event.id).copied();
        let hold_end_ms = hold_end_ms.unwrap_or(event_ms + i64::from(event.hold_seconds) * 1000);
        let hold_ms = match event.kind {
            // The refund window of a confirmed hold starts at its expiry time.
            EventKind::Refunded => MAX_HOLD_MS,
            _ => hold_end_ms - event_ms,
        };
        if self.now_ms - event_ms > self.shop.get_key_lifetime_ms(hold_ms) {
            return None;
        }
        let request_id = idempotency::derive_event_id(event)?;
        let remaining = event.lines.iter().map(|line| get_remaining(&line.sku));
        let entry = idempotency::encode_entry(event, hold_end_ms, reset_count, remaining);
        Some(Record::new(RecordKind::Idempotency, request_id, entry))
    }
}

/// Passes every entry that is valid under the configuration of `shop` to `write_records`. It reads
/// only the recent events, and computes their remaining stock backwards from the items.
pub(super) async fn derive_key_records<F: Future<Output = Result<(), Error>>>(
    log: &EventLog<'_, impl PartitionReader>,
    shop: &ShopMetadata,
    mut write_records: impl FnMut(Vec<Record>) -> F,
) -> Result<(), Error> {
    let mut items = HashMap::new();
    let mut to = EntryId::default();
    for listing in log.partition.list_all_items().await? {
        to = listing.newest_entry;
        for (sku, record) in listing.items {
            let record = record.unwrap_or_default();
            let item = ItemCursor {
                remaining: record.remaining,
                reset_count: record.reset_count,
                read_at: to,
                stocked_at: EventId::default(),
            };
            items.insert(sku, item);
        }
    }
    let oldest_ms = match log.ledger {
        Ok(Some(_)) => 0,
        _ => log.partition.describe(EntryId::default()).await?.trimmed_ms,
    };
    let from = EntryId::from_ms(oldest_ms.max(to.ms - shop.get_key_lifetime_ms(MAX_HOLD_MS)));

    let mut index = KeyIndex::new(shop, to.ms);
    let mut pages = log.read_pages(from, to);
    while let Some(page) = pages.try_next().await? {
        for event in &page {
            index.index_event(event);
            for line in &event.lines {
                let item = items.entry(line.sku.clone()).or_default();
                if event.kind == EventKind::Stocked {
                    item.stocked_at = event.id;
                }
                if event.id.entry <= item.read_at {
                    item.remaining -= event.kind.get_unit_delta(line.quantity).get_remaining();
                }
            }
        }
    }

    let mut pages = log.read_pages(from, to);
    while let Some(page) = pages.try_next().await? {
        let mut records = Vec::new();
        for event in &page {
            for line in &event.lines {
                let item = items.entry(line.sku.clone()).or_default();
                item.remaining = match event.kind {
                    EventKind::Stocked => line.quantity,
                    kind => item.remaining + kind.get_unit_delta(line.quantity).get_remaining(),
                };
            }
            let first_item = event.lines.first().map(|line| &items[&line.sku]);
            let reset_count = first_item.map_or(0, |item| item.reset_count);
            if reset_count == 0 || first_item.is_some_and(|item| item.stocked_at < event.id) {
                records.extend(index.build_record(event, reset_count, |sku| items[sku].remaining));
            }
            if records.len() == MAX_RECORDS_PER_CALL {
                write_records(std::mem::take(&mut records)).await?;
            }
        }
        if !records.is_empty() {
            write_records(records).await?;
        }
    }
    Ok(())
}
