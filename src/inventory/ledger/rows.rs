//! Events as rows of `stocklock_events`: one row for each line, or one if it has none.

use std::pin::pin;
use std::time::SystemTime;

use deadpool_postgres::Transaction;
use jiff::Timestamp;
use tokio_postgres::Row;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;

use crate::inventory::domain::{EntryId, Event, EventId, EventKind, Identifier, Line};
use crate::inventory::error::Fault;
use crate::store::StoreError;

/// Columns are read by index, since a name would be searched for in every row.
pub(super) const COLUMNS: &str = "entry_ms, entry_seq, position, line, kind, sku, quantity, order_id, \
                                  buyer, idempotency_key, expires_at, cart, detail";
const ENTRY_MS: usize = 0;
const ENTRY_SEQ: usize = 1;
const POSITION: usize = 2;
const LINE: usize = 3;
const KIND: usize = 4;
const SKU: usize = 5;
const QUANTITY: usize = 6;
const ORDER_ID: usize = 7;
const BUYER: usize = 8;
const IDEMPOTENCY_KEY: usize = 9;
const EXPIRES_AT: usize = 10;
const CART: usize = 11;
const DETAIL: usize = 12;

pub(super) async fn insert_events(
    transaction: &Transaction<'_>,
    shop: &str,
    events: &[Event],
) -> Result<(), tokio_postgres::Error> {
    let sql = "COPY stocklock_events (shop, partition, entry_ms, entry_seq, position, at, kind, sku, quantity, \
               order_id, buyer, idempotency_key, expires_at, line, cart, detail) FROM STDIN BINARY";
    let types = [
        Type::TEXT,
        Type::INT2,
        Type::INT8,
        Type::INT8,
        Type::INT4,
        Type::TIMESTAMPTZ,
        Type::TEXT,
        Type::TEXT,
        Type::INT8,
        Type::TEXT,
        Type::TEXT,
        Type::TEXT,
        Type::TIMESTAMPTZ,
        Type::INT2,
        Type::BOOL,
        Type::TEXT,
    ];
    let mut rows = pin!(BinaryCopyInWriter::new(
        transaction.copy_in(sql).await?,
        &types
    ));
    for event in events {
        let id = event.id;
        let at = to_system_time(id.get_time());
        let order = event.get_order_id().map(|order| order.to_string());
        let expires_at = event.get_expiry().map(to_system_time);
        let detail = event
            .detail
            .as_ref()
            .map(|detail| serde_json::to_string(detail).expect("plain data always serialises"));
        for index in 0..event.get_row_count() {
            let line = event.lines.get(usize::from(index));
            let (sku, quantity) = line.map_or(("", 0), |line| (&line.sku, line.quantity));
            rows.as_mut()
                .write(&[
                    &shop,
                    &i16::from(id.partition),
                    &id.entry.ms,
                    &id.entry.seq,
                    &i32::from(id.position + index),
                    &at,
                    &event.kind.as_str(),
                    &sku,
                    &quantity,
                    &order,
                    &event.buyer.as_deref(),
                    &event.key.as_deref(),
                    &expires_at,
                    &index.cast_signed(),
                    &event.is_cart,
                    &detail,
                ])
                .await?;
        }
    }
    rows.finish().await.map(drop)
}

/// `rows` have [`COLUMNS`], and are complete events, in order.
pub(super) fn decode_events(partition: u8, rows: &[Row]) -> Result<Vec<Event>, StoreError> {
    let mut events: Vec<Event> = Vec::new();
    for row in rows {
        if row.get::<_, Option<i16>>(LINE).unwrap_or(0) == 0 {
            let event = decode_event(partition, row);
            events.push(event.ok_or_else(|| Fault::DamagedLedgerRow {
                entry: decode_entry_id(row),
            })?);
        }
        if let (Some(event), Some(sku)) = (events.last_mut(), decode_identifier(row, SKU)) {
            event.lines.push(Line {
                sku,
                quantity: row.get(QUANTITY),
            });
        }
    }
    Ok(events)
}

fn decode_event(partition: u8, row: &Row) -> Option<Event> {
    let id = EventId {
        partition,
        entry: decode_entry_id(row),
        position: row.get::<_, i32>(POSITION) as u16,
    };
    let kind = EventKind::from_name(row.get(KIND))?;
    let expires_at = row
        .get::<_, Option<SystemTime>>(EXPIRES_AT)
        .filter(|_| kind == EventKind::Held);
    let hold = expires_at.and_then(|time| time.duration_since(to_system_time(id.get_time())).ok());
    let order = row
        .get::<_, Option<&str>>(ORDER_ID)
        .filter(|_| !kind.places_order());
    Some(Event {
        id,
        buyer: decode_identifier(row, BUYER),
        key: decode_identifier(row, IDEMPOTENCY_KEY),
        is_cart: row.get::<_, Option<bool>>(CART).unwrap_or(false),
        hold_seconds: hold.unwrap_or_default().as_secs() as u32,
        changed_order: order.map(str::parse).transpose().ok()?,
        detail: row
            .get::<_, Option<&str>>(DETAIL)
            .map(serde_json::from_str)
            .transpose()
            .ok()?,
        ..Event::new(kind, Vec::new())
    })
}

/// From the first two columns.
pub(super) fn decode_entry_id(row: &Row) -> EntryId {
    EntryId {
        ms: row.get(ENTRY_MS),
        seq: row.get(ENTRY_SEQ),
    }
}

fn decode_identifier(row: &Row, column: usize) -> Option<Identifier> {
    Identifier::new(row.get::<_, Option<&str>>(column)?).ok()
}

fn to_system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs()
}
