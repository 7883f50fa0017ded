//! Writing changes to orders, each as a compare-and-set against what it was decided on.

use serde::Deserialize;

use super::read_orders::{ReadVersion, StoredOrder};
use super::stock_index::StockIndex;
use crate::inventory::Error;
use crate::inventory::domain::{Event, EventKind, Order, OrderAction, OrderConflict, OrderStatus};
use crate::inventory::storage::msgpack::{StringTable, ValueList, append_event};
use crate::inventory::storage::records::idempotency::{self, RequestId};
use crate::inventory::storage::records::order as order_record;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Mutation, Operation, use_script};
use crate::store::ScriptCall;

/// Events that are decided and not yet written.
pub struct Change {
    version: ReadVersion,
    /// The order after the events, with its record as it was read.
    order: Option<StoredOrder>,
    pub events: Vec<Event>,
    pub idempotency: Option<IdempotencyUpdate>,
}

/// An idempotency entry to store with a [`Change`].
pub enum IdempotencyUpdate {
    /// Adds the entry of the change's event of this kind, if the record is still as it was read.
    Add {
        kind: EventKind,
        /// Empty if there was none.
        expected_record: Vec<u8>,
    },
    /// Makes the key of an extended hold last as long as the hold.
    Extend(RequestId, Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeResult {
    Applied,
    /// One of its records changed after it was read, or a failover has undone what was read.
    Stale,
    /// The record of one of its items is damaged.
    Damaged,
}

/// A batch of changes, packed for the script.
pub struct ApplyChanges {
    stock: (ValueList, ValueList),
    order_ids: ValueList,
    request_ids: ValueList,
    events: Vec<u8>,
    changes: ValueList,
    ignores_maxmemory: bool,
}

impl Change {
    /// A change that has no effect yet.
    pub fn new(version: ReadVersion) -> Self {
        Self {
            version,
            order: None,
            events: Vec::new(),
            idempotency: None,
        }
    }

    /// The change that `action` makes, and the resulting order. Even if the action is refused, the
    /// change may end an expired hold.
    pub fn from_action(
        mut stored: StoredOrder,
        action: &OrderAction,
        version: ReadVersion,
    ) -> (Self, Result<Order, OrderConflict>) {
        let (events, result) =
            stored
                .order
                .apply_action(action, version.now_ms, version.refund_window_ms);
        let result = result.map(|()| stored.order.clone());
        let is_extended = events.iter().any(|event| event.kind == EventKind::Extended);
        let extension = is_extended
            .then(|| idempotency::encode_extension(&stored.order))
            .flatten();
        let change = Self {
            idempotency: extension.map(|(id, entry)| IdempotencyUpdate::Extend(id, entry)),
            order: Some(stored),
            events,
            ..Self::new(version)
        };
        (change, result)
    }

    /// The lines that it adds to a stream entry.
    pub fn count_lines(&self) -> usize {
        count_lines(&self.events)
    }
}

fn count_lines(events: &[Event]) -> usize {
    events
        .iter()
        .map(|event| usize::from(event.get_row_count()))
        .sum()
}

impl ApplyChanges {
    /// `batch` must not be empty, and must fit one stream entry.
    pub fn new(batch: &[&Change], ignores_maxmemory: bool) -> Self {
        let mut stock = StockIndex::default();
        let mut order_ids = StringTable::default();
        let mut request_ids = StringTable::default();
        let mut events = Vec::new();
        let mut changes = ValueList::default();

        for change in batch {
            changes.push_string(change.version.newest_entry.to_string());
            changes.push_integers(&[change.version.now_ms]);
            match &change.order {
                Some(StoredOrder { order, record }) => {
                    let expires_at = order
                        .expires_at
                        .filter(|_| order.status == OrderStatus::Held);
                    changes.push_integers(&[order_ids.intern(Some(order.placed.id.to_string()))]);
                    changes
                        .push_string(record)
                        .push_string(order_record::encode(order));
                    changes.push_integers(&[expires_at.map_or(0, jiff::Timestamp::as_millisecond)])
                }
                None => changes
                    .push_integers(&[0])
                    .push_string("")
                    .push_string("")
                    .push_integers(&[0]),
            };
            let mut entry = Vec::new();
            let (request_id, expected_record, position) = match &change.idempotency {
                Some(IdempotencyUpdate::Add {
                    kind,
                    expected_record,
                }) => {
                    let index = change.events.iter().position(|event| event.kind == *kind);
                    let index = index.expect("the change has an event of that kind");
                    let event = &change.events[index];
                    idempotency::append_identity(&mut entry, event);
                    // The lines of a void have no stock.
                    entry.resize(idempotency::get_body_size(&entry), 0);
                    let position = count_lines(&change.events[..index]) as i64;
                    (
                        idempotency::derive_event_id(event),
                        &expected_record[..],
                        position,
                    )
                }
                Some(IdempotencyUpdate::Extend(id, extension)) => {
                    entry.clone_from(extension);
                    (Some(*id), &[][..], -1)
                }
                None => (None, &[][..], -1),
            };
            changes.push_integers(&[request_ids.intern(request_id)]);
            changes
                .push_string(expected_record)
                .push_string(entry)
                .push_integers(&[position]);

            let mut deltas = ValueList::default();
            for event in &change.events {
                append_event(&mut events, event);
                for line in event
                    .lines
                    .iter()
                    .filter(|_| event.kind != EventKind::Voided)
                {
                    let (item_index, buyer_index) = stock.intern(&line.sku, event.buyer.as_deref());
                    let delta = event.kind.get_unit_delta(line.quantity);
                    deltas.push_integers(&[
                        item_index,
                        buyer_index,
                        delta.stocked,
                        delta.sold,
                        delta.held,
                    ]);
                }
            }
            changes
                .push_string(deltas)
                .push_integers(&[change.count_lines() as i64, events.len() as i64]);
        }
        Self {
            stock: stock.into_arguments(),
            order_ids: order_ids.into_list(),
            request_ids: request_ids.into_list(),
            events,
            changes,
            ignores_maxmemory,
        }
    }
}

impl Mutation for ApplyChanges {}

impl Operation for ApplyChanges {
    type Output = Vec<ChangeResult>;
    const IS_BACKGROUND: bool = false;
    use_script!("apply_changes.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((
            self.stock,
            self.order_ids,
            self.request_ids,
            self.events,
            self.changes,
            self.ignores_maxmemory,
        ))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<Self::Output, Error> {
        body.deserialize()
    }
}
