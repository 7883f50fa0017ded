//! The records that a partition's events imply. `restore` writes them, and `audit` looks for them.

use std::collections::HashMap;

use crate::inventory::domain::{Event, EventId, Replay, ReplayError, ShopMetadata};
use crate::inventory::key_index::KeyIndex;
use crate::inventory::storage::{Record, RecordKind, buyer_count, order_record};

/// It takes two passes, as [`Replay`] does.
pub(super) struct Projection {
    replay: Replay,
    keys: KeyIndex,
    /// By field of the table `buyers`.
    buyer_counts: HashMap<String, i64>,
    /// The record of each order that has changed and will change again.
    pending_orders: HashMap<EventId, String>,
}

impl Projection {
    /// Keys that have expired at `now_ms` are left out.
    pub fn new(shop: &ShopMetadata, now_ms: i64) -> Self {
        Self {
            replay: Replay::default(),
            keys: KeyIndex::new(shop, now_ms),
            buyer_counts: HashMap::new(),
            pending_orders: HashMap::new(),
        }
    }

    pub fn replay(&self) -> &Replay {
        &self.replay
    }

    /// The first pass.
    pub fn index_event(&mut self, event: &Event) {
        self.replay.index_event(event);
        self.keys.index_event(event);
    }

    /// The second pass. Appends the records that no later event changes. The record of an order
    /// that has never changed is empty, and one that is older than `trimmed_ms` is left out.
    pub fn apply_event(
        &mut self,
        event: &Event,
        trimmed_ms: i64,
        records: &mut Vec<Record>,
    ) -> Result<(), ReplayError> {
        let result = self.replay.apply_event(event);
        if let Ok(Some(order)) = &result {
            self.pending_orders
                .insert(order.placed.id, order_record::encode(order));
        }
        if let Some(id) = event
            .get_order_id()
            .filter(|&id| !self.replay.has_pending_changes(id))
        {
            let record = self.pending_orders.remove(&id);
            let record = record.or(event.kind.places_order().then(String::new));
            if let Some(record) = record.filter(|_| event.id.entry.ms >= trimmed_ms) {
                records.push(Record::new(RecordKind::Order, id.to_string(), record));
            }
        }
        result?;
        if let Some(buyer) = &event.buyer {
            for line in &event.lines {
                let delta = event.kind.get_unit_delta(line.quantity);
                let field = buyer_count::build_field(&line.sku, buyer);
                *self.buyer_counts.entry(field).or_default() += delta.sold + delta.held;
            }
        }
        records.extend(
            self.keys
                .build_record(event, 0, |sku| self.replay.get_remaining(sku)),
        );
        Ok(())
    }

    /// The open holds and the buyer counts, once every event has been applied.
    pub fn list_final_records(&self) -> impl Iterator<Item = Record> {
        let holds = self.replay.list_open_holds().map(|hold| {
            let expires_ms = hold.expires_at.unwrap_or_default().as_millisecond();
            Record::new(
                RecordKind::Hold,
                hold.placed.id.to_string(),
                expires_ms.to_string(),
            )
        });
        let counts = self.buyer_counts.iter();
        holds.chain(
            counts.map(|(field, units)| {
                Record::new(RecordKind::BuyerCount, &**field, units.to_string())
            }),
        )
    }
}
