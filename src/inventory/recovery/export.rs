//! Finds the entries that only Redis has, and appends them to the ledger.

use std::collections::HashSet;

use futures_util::TryStreamExt;

use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Event, EventId, EventKind, Identifier};
use crate::inventory::durability::RepairPartition;
use crate::inventory::error::Fault;
use crate::inventory::ledger::{Ledger, read_ledger_pages};
use crate::inventory::storage::{PartitionReader, ReadStream};

/// An attempt fails only because another process has moved the ledger's cursor.
const MAX_EXPORT_ATTEMPTS: usize = 100;
/// More entries than Redis writes in a millisecond.
const MARKER_SEQUENCE_GAP: i64 = 10_000;

/// Appends every entry from `from` on that the ledger lacks. `epoch` is this Redis's as the writer.
pub(super) async fn export_missing_entries(
    partition: &RepairPartition,
    ledger: &Ledger,
    epoch: i64,
    from: EntryId,
) -> Result<(), Error> {
    let description = partition.describe(EntryId::default()).await?;
    // The replicas must have all that is exported.
    partition.wait_for_replicas().await?;
    let mut from = from.max(EntryId::from_ms(description.trimmed_ms));
    let mut failed_attempts = 0;
    while failed_attempts < MAX_EXPORT_ATTEMPTS {
        let cursor = ledger.read_position(partition.number()).await?.cursor;
        let Some((mut events, next)) =
            find_missing_entries(partition, ledger, from, description.newest_entry).await?
        else {
            return Ok(());
        };
        if events[0].id.entry < cursor || !partition.describe(cursor).await?.has_entry {
            let last_entry = cursor.max(events[events.len() - 1].id.entry);
            events.push(create_merge_marker(events[0].id, last_entry));
        }
        if ledger.append_events(cursor, epoch, &events).await? {
            from = next;
            failed_attempts = 0;
        } else {
            failed_attempts += 1;
        }
    }
    Err(Fault::RetriesExhausted {
        operation: "copying events to the ledger",
        attempts: MAX_EXPORT_ATTEMPTS,
    }
    .into())
}

/// A Redis that has the ledger's last entry is taken to have them all. A merge of two histories would
/// make that false, so it ends with an entry that no Redis has. It voids a key that no order has.
fn create_merge_marker(first_merged: EventId, last_entry: EntryId) -> Event {
    let entry = EntryId {
        seq: last_entry.seq + MARKER_SEQUENCE_GAP,
        ..last_entry
    };
    Event {
        id: EventId {
            entry,
            position: 0,
            ..first_merged
        },
        key: Identifier::new(&format!("stocklock-merge:{first_merged}")).ok(),
        is_cart: true,
        ..Event::new(EventKind::Voided, Vec::new())
    }
}

/// The first events from `from` to `to` that the ledger lacks, and the entry at which to continue.
pub(super) async fn find_missing_entries(
    partition: &RepairPartition,
    ledger: &Ledger,
    mut from: EntryId,
    to: EntryId,
) -> Result<Option<(Vec<Event>, EntryId)>, Error> {
    loop {
        let mut events = partition
            .query(ReadStream::new(from, to))
            .await?
            .output
            .events;
        let (Some(first), Some(last)) = (events.first(), events.last()) else {
            return Ok(None);
        };
        from = last.id.entry.get_successor();
        let mut exported = HashSet::new();
        let mut pages =
            read_ledger_pages(ledger, partition.number(), first.id.entry, last.id.entry);
        while let Some(page) = pages.try_next().await? {
            exported.extend(page.iter().map(|event| event.id.entry));
        }
        events.retain(|event| !exported.contains(&event.id.entry));
        if !events.is_empty() {
            return Ok(Some((events, from)));
        }
    }
}
