//! Reading orders and idempotency records atomically.

use std::collections::HashMap;

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::{ClockSkew, EntryId, Event, EventId, InvalidEventId, Order};
use crate::inventory::storage::msgpack::ValueList;
use crate::inventory::storage::records::idempotency::RequestId;
use crate::inventory::storage::records::stream_entry::StreamEntry;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Operation, Query, use_script};
use crate::store::ScriptCall;

/// Reads all the given idempotency records, and as many of the first orders as fit one reply,
/// which is at least one.
#[derive(Default)]
pub struct ReadOrders {
    request_ids: ValueList,
    order_ids: ValueList,
}

/// Reads up to `limit` expired holds, after the first `offset`.
pub struct ReadExpiredHolds {
    pub offset: usize,
    pub limit: usize,
}

pub struct ReadOrdersOutput {
    pub version: ReadVersion,
    /// A record is empty if it does not exist.
    pub idempotency_records: Vec<Vec<u8>>,
    pub orders: Vec<OrderSources>,
}

/// The state of the partition at the time of a read.
#[derive(Clone, Copy)]
pub struct ReadVersion {
    pub newest_entry: EntryId,
    pub now_ms: i64,
    pub clock_skew: ClockSkew,
    pub refund_window_ms: i64,
    pub trimmed_ms: i64,
}

/// What Redis has of an order.
pub struct OrderSources {
    pub id: Result<EventId, InvalidEventId>,
    /// `None` if it is not in the stream.
    pub placing_event: Option<Event>,
    /// Empty if it does not exist.
    pub record: Vec<u8>,
}

pub struct StoredOrder {
    pub order: Order,
    /// Its record as read from Redis. Empty if it does not exist.
    pub record: String,
}

#[derive(Deserialize)]
struct RawOutput<'a> {
    now_ms: i64,
    clock_skew: ClockSkew,
    trimmed_ms: i64,
    refund_window_ms: i64,
    #[serde(borrow)]
    idempotency_records: Vec<&'a [u8]>,
    /// Each order's id and record.
    #[serde(borrow)]
    orders: Vec<(&'a str, &'a [u8])>,
    entries: Vec<StreamEntry<'a>>,
}

impl ReadOrders {
    pub fn add_request_id(&mut self, id: RequestId) {
        self.request_ids.push_string(id);
    }

    pub fn add_order_id(&mut self, id: EventId) {
        self.order_ids.push_string(id.to_string());
    }
}

impl Query for ReadOrders {}

impl Operation for ReadOrders {
    type Output = ReadOrdersOutput;
    const IS_BACKGROUND: bool = false;
    use_script!("read_orders.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((self.request_ids, self.order_ids))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<ReadOrdersOutput, Error> {
        let raw: RawOutput = body.deserialize()?;
        // An unreadable entry fails only its own orders.
        let decode_events = |entry: &StreamEntry| {
            entry
                .decode_events(body.partition, body.legacy_format)
                .unwrap_or_default()
        };
        let events = raw.entries.iter().flat_map(decode_events);
        let events: HashMap<_, _> = events.map(|event| (event.id, event)).collect();
        let orders = raw.orders.iter().map(|&(id, record)| {
            let id = id.parse();
            OrderSources {
                placing_event: id.as_ref().ok().and_then(|id| events.get(id).cloned()),
                id,
                record: record.to_owned(),
            }
        });
        Ok(ReadOrdersOutput {
            version: ReadVersion {
                newest_entry: body.newest_entry,
                now_ms: raw.now_ms,
                clock_skew: raw.clock_skew,
                refund_window_ms: raw.refund_window_ms,
                trimmed_ms: raw.trimmed_ms,
            },
            orders: orders.collect(),
            idempotency_records: raw.idempotency_records.into_iter().map(Vec::from).collect(),
        })
    }
}

impl Query for ReadExpiredHolds {}

impl Operation for ReadExpiredHolds {
    type Output = ReadOrdersOutput;
    const IS_BACKGROUND: bool = true;
    use_script!("read_orders.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(("", "", self.offset, self.limit))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<ReadOrdersOutput, Error> {
        ReadOrders::decode_reply(body)
    }
}
