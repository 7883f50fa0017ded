//! Reconstructs an order from its record and its event, or from the ledger once Redis has trimmed them.

use crate::inventory::Error;
use crate::inventory::domain::{Event, Order};
use crate::inventory::ledger::Archive;
use crate::inventory::storage::{OrderSources, ReadVersion, StoredOrder, order_record};

pub(super) async fn load_order(
    sources: OrderSources,
    version: ReadVersion,
    archive: &Archive,
) -> Result<StoredOrder, Error> {
    let id = sources.id?;
    let record = String::from_utf8(sources.record).map_err(|_| Error::from_damaged("order"))?;
    let is_trimmed = id.entry.ms < version.trimmed_ms;
    let get_ledger = || archive.get_ledger()?.ok_or(Error::UnknownOrder);
    let mut placing_event = sources.placing_event.or_else(|| {
        Some(Event {
            id,
            ..order_record::decode_placing_event(&record)?
        })
    });
    if placing_event.is_none() && is_trimmed {
        let entry = get_ledger()?
            .read_page(id.partition, id.entry, id.entry)
            .await?;
        placing_event = entry.into_iter().find(|event| event.id == id);
    }
    let placing_event = placing_event
        .filter(|event| event.kind.places_order())
        .ok_or(Error::UnknownOrder)?;
    if !record.is_empty() {
        let order = order_record::decode(placing_event, &record)
            .map_err(|_| Error::from_damaged("order"))?;
        return Ok(StoredOrder { order, record });
    }
    // A record outlives its events in the stream, so without one every change is in the ledger.
    let mut order = Order::new(placing_event);
    if is_trimmed {
        let ledger = get_ledger()?;
        // Some of its changes may be lost, and a guess could return its units twice.
        if id.entry.ms < ledger.read_position(id.partition).await?.get_gap_until_ms() {
            return Err(Error::UnknownOrder);
        }
        for change in ledger.read_order_changes(id).await? {
            // The audit reports an invalid transition.
            let _ = order.apply_event(&change);
        }
    }
    Ok(StoredOrder { order, record })
}
