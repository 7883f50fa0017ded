//! Rewrites a partition from its events: those in the ledger, or without one those in its own stream.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt};

use super::projection::Projection;
use super::restore_report::RestoreReport;
use super::restore_session::RestoreSession;
use crate::inventory::domain::{
    EntryId, Event, EventId, EventKind, Identifier, ShopMetadata, trim_rule,
};
use crate::inventory::durability::RepairPartition;
use crate::inventory::ledger::{EventLog, Ledger, read_ledger_pages};
use crate::inventory::storage::idempotency::{self, RequestId};
use crate::inventory::storage::item_record::{ItemRecord, compute_creation_digest};
use crate::inventory::storage::{PartitionReader, Record, RecordKind, RestoreAction, append_event};
use crate::inventory::{AdmissionError, Error};

struct Rebuilder<'a, 'b> {
    session: &'a mut RestoreSession<'b>,
    report: &'a mut RestoreReport,
    projection: Projection,
    /// The event of each key and item within the retention.
    events_by_key: HashMap<(RequestId, Identifier), EventId>,
    /// Older events stay only in the ledger.
    trimmed_ms: i64,
    rewrites_stream: bool,
    has_dropped_change: bool,
}

/// `session` must have paused the partition. Returns whether a change was dropped, since it
/// contradicts an earlier one.
pub(super) async fn rebuild_partition(
    partition: &RepairPartition,
    ledger: Option<&Ledger>,
    shop: &ShopMetadata,
    session: &mut RestoreSession<'_>,
    report: &mut RestoreReport,
) -> Result<bool, Error> {
    let number = partition.number();
    let to = match ledger {
        Some(ledger) => ledger.read_position(number).await?.cursor,
        None => partition.describe(EntryId::default()).await?.newest_entry,
    };
    let stream = EventLog {
        partition,
        ledger: Err(AdmissionError::NoLedger),
    };
    let read_pages = || match ledger {
        Some(ledger) => read_ledger_pages(ledger, number, EntryId::default(), to).left_stream(),
        None => stream.read_pages(EntryId::default(), to).right_stream(),
    };
    let mut projection = Projection::new(shop, to.ms);
    let mut pages = read_pages();
    while let Some(page) = pages.try_next().await? {
        page.iter().for_each(|event| projection.index_event(event));
    }
    if !projection.replay().incomplete_items().is_empty() {
        return Err(AdmissionError::LedgerIncomplete.into());
    }

    let mut trimmed_ms = 0;
    if ledger.is_some() {
        trimmed_ms = trim_rule::get_cutoff_ms(to, to.ms, None, shop.retention);
        session
            .run_step(RestoreAction::ClearStream {
                shop: shop.clone(),
                trimmed_ms,
            })
            .await?;
    }
    session.run_step(RestoreAction::ClearTables).await?;
    let mut rebuilder = Rebuilder {
        session,
        report,
        projection,
        events_by_key: HashMap::new(),
        trimmed_ms,
        rewrites_stream: ledger.is_some(),
        has_dropped_change: false,
    };
    let mut pages = read_pages();
    while let Some(page) = pages.try_next().await? {
        rebuilder.write_entries(&page).await?;
    }
    rebuilder.write_final_state().await?;
    Ok(rebuilder.has_dropped_change)
}

impl Rebuilder<'_, '_> {
    async fn write_entries(&mut self, events: &[Event]) -> Result<(), Error> {
        let mut records = Vec::new();
        for entry in events.chunk_by(|a, b| a.id.entry == b.id.entry) {
            let id = entry[0].id.entry;
            entry
                .iter()
                .for_each(|event| self.apply_event(event, &mut records));
            if self.rewrites_stream && id.ms >= self.trimmed_ms {
                let mut bytes = Vec::new();
                for event in entry {
                    append_event(&mut bytes, event);
                    self.detect_reused_key(event);
                }
                records.push(Record::new(RecordKind::Stream, id.to_string(), bytes));
            }
        }
        for record in records
            .into_iter()
            .filter(|record| !record.value.is_empty())
        {
            self.session.write_record(record).await?;
        }
        Ok(())
    }

    fn apply_event(&mut self, event: &Event, records: &mut Vec<Record>) {
        self.report.events += 1;
        self.report.orders += u64::from(event.kind.places_order());
        if let Err(error) = self.projection.apply_event(event, self.trimmed_ms, records) {
            self.report
                .conflicts
                .push(format!("{error}; that was dropped"));
            self.has_dropped_change = true;
        }
    }

    fn detect_reused_key(&mut self, event: &Event) {
        let Some(request_id) =
            idempotency::derive_event_id(event).filter(|_| event.kind != EventKind::Voided)
        else {
            return;
        };
        let lines = event.lines.iter();
        let earlier = lines.filter_map(|line| {
            self.events_by_key
                .insert((request_id, line.sku.clone()), event.id)
        });
        if let Some(earlier) = earlier.min() {
            let conflict = format!(
                "events {earlier} and {} were made under one key; both stand",
                event.id
            );
            self.report.conflicts.push(conflict);
        }
    }

    /// Writes the items, the open holds and the buyer counts.
    async fn write_final_state(&mut self) -> Result<(), Error> {
        for (sku, item) in self.projection.replay().items() {
            let creation_digest = item.creation_digest.unwrap_or_else(|| {
                self.report.items_without_rules.push(sku.to_string());
                compute_creation_digest(item.initial_stock.cast_unsigned(), item.rules.into())
            });
            if let shortfall @ 1.. = -item.counts.get_remaining() {
                self.report.oversold.insert(sku.to_string(), shortfall);
            }
            let mut record = Vec::new();
            ItemRecord::new(item.counts, item.rules, creation_digest).encode(&mut record);
            self.session
                .write_record(Record::new(RecordKind::Item, &**sku, record))
                .await?;
            self.report.items += 1;
        }
        for record in self.projection.list_final_records() {
            self.report.open_holds += u64::from(record.kind == RecordKind::Hold);
            self.session.write_record(record).await?;
        }
        self.report.rebuilt_partitions += 1;
        self.session.flush_buffers().await
    }
}
