//! Reading, listing and writing items.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::{
    Conflict, EntryId, Event, EventDetail, EventKind, Identifier, Item, RuleChanges,
};
use crate::inventory::storage::keys::MAX_ITEMS_ON_CLUSTER;
use crate::inventory::storage::msgpack::{StringTable, ValueList, pack};
use crate::inventory::storage::records::item::{
    ItemRecord, compute_creation_digest, format_parameters,
};
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Mutation, Operation, Query, use_script};
use crate::store::ScriptCall;

/// Reads some items. The output has one result for each distinct SKU.
pub struct ReadItems(ValueList);

/// Lists items in SKU order.
pub struct ListItems {
    /// The SKU to start after. Empty to start at the first.
    pub after: String,
    pub limit: u16,
}

/// Some of a partition's items and its newest entry, read atomically.
pub struct ItemListing {
    pub items: Vec<(Identifier, Result<ItemRecord, Error>)>,
    pub newest_entry: EntryId,
    pub open_hold_count: usize,
}

#[derive(Clone, Copy)]
pub enum ItemWrite {
    /// Does nothing if the item exists and was created with the same values.
    Create {
        stock: u64,
    },
    /// Replaces the item, whatever has been sold.
    Reset {
        stock: u64,
    },
    ChangeRules,
}

pub struct WriteItem {
    action: &'static str,
    parameters: [String; 4],
    creation_digest: u64,
    max_items: u32,
    event: Event,
}

/// What `encode_item_reply` in `prelude/items.lua` returns.
#[derive(Deserialize)]
struct ItemReply<'a> {
    state: ItemState,
    record: &'a [u8],
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ItemState {
    Found,
    UnknownSku,
    Damaged,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum WriteStatus {
    Written,
    Unchanged,
    ItemExists,
    TooManyItems,
    EmptyWindow,
}

pub struct WriteItemOutput {
    status: WriteStatus,
    record: Result<ItemRecord, Error>,
}

impl ItemReply<'_> {
    fn into_record(mut self) -> Result<ItemRecord, Error> {
        let record = match self.state {
            ItemState::Found => ItemRecord::decode(&mut self.record),
            ItemState::UnknownSku => return Err(Error::UnknownSku),
            ItemState::Damaged => None,
        };
        record.ok_or_else(|| Error::from_damaged("item"))
    }
}

impl ReadItems {
    /// Also returns, for each of `skus`, the index of its result in the output.
    pub fn new<'a>(skus: impl ExactSizeIterator<Item = &'a str>) -> (Self, Vec<usize>) {
        let mut table = StringTable::with_capacity(skus.len());
        let indexes = skus
            .map(|sku| table.intern(Some(sku)) as usize - 1)
            .collect();
        (Self(table.into_list()), indexes)
    }
}

impl Query for ReadItems {}

impl Operation for ReadItems {
    type Output = Vec<Result<Item, Error>>;
    const IS_BACKGROUND: bool = false;
    use_script!("read_items.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(self.0)
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<Self::Output, Error> {
        let replies: Vec<ItemReply> = body.deserialize()?;
        Ok(replies
            .into_iter()
            .map(|reply| reply.into_record()?.to_item())
            .collect())
    }
}

impl Query for ListItems {}

impl Operation for ListItems {
    type Output = ItemListing;
    const IS_BACKGROUND: bool = false;
    use_script!("list_items.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((self.after, self.limit))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<ItemListing, Error> {
        let (items, newest_entry, open_hold_count): (Vec<(Identifier, ItemReply)>, _, _) =
            body.deserialize()?;
        let items = items
            .into_iter()
            .map(|(sku, reply)| (sku, reply.into_record()));
        Ok(ItemListing {
            items: items.collect(),
            newest_entry,
            open_hold_count,
        })
    }
}

impl WriteItem {
    pub fn new(write: ItemWrite, sku: &Identifier, rules: RuleChanges, is_cluster: bool) -> Self {
        let (action, kind, stock) = match write {
            ItemWrite::Create { stock } => ("create", EventKind::Stocked, stock),
            ItemWrite::Reset { stock } => ("reset", EventKind::Stocked, stock),
            ItemWrite::ChangeRules => ("change", EventKind::RulesChanged, 0),
        };
        let creation_digest =
            (kind == EventKind::Stocked).then(|| compute_creation_digest(stock, rules));
        let detail = EventDetail {
            rules: Some(rules),
            creation_digest,
            ..EventDetail::default()
        };
        Self {
            action,
            parameters: format_parameters(stock, rules),
            creation_digest: creation_digest.unwrap_or(0),
            max_items: if is_cluster { MAX_ITEMS_ON_CLUSTER } else { 0 },
            event: Event::for_item(kind, sku, stock.cast_signed()).with_detail(detail),
        }
    }

    /// The event that is written if the item changes.
    pub fn event(&self) -> &Event {
        &self.event
    }
}

impl Mutation for WriteItem {}

impl Operation for WriteItem {
    type Output = WriteItemOutput;
    const IS_BACKGROUND: bool = false;
    use_script!("write_item.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((self.action, &*self.event.lines[0].sku, &self.parameters))
            .arg((self.creation_digest, self.max_items, pack(&self.event)))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<WriteItemOutput, Error> {
        let (status, reply): (_, ItemReply) = body.deserialize()?;
        let record = reply.into_record();
        Ok(WriteItemOutput { status, record })
    }
}

impl WriteItemOutput {
    pub fn is_written(&self) -> bool {
        matches!(self.status, WriteStatus::Written)
    }

    pub fn into_item(self, sku: &Identifier) -> Result<Item, Error> {
        let item = self.record.and_then(ItemRecord::to_item);
        let conflict = match self.status {
            WriteStatus::Written | WriteStatus::Unchanged => return item,
            WriteStatus::ItemExists => Conflict::ItemExists {
                sku: sku.clone(),
                stock: item?.stocked,
            },
            WriteStatus::TooManyItems => Conflict::TooManyItems {
                max_items: MAX_ITEMS_ON_CLUSTER,
            },
            WriteStatus::EmptyWindow => Conflict::EmptyWindow,
        };
        Err(conflict.into())
    }
}
