//! Reading and writing records by their fields, for the components that derive them from events.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::storage::msgpack::ValueList;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Operation, Query, Repair, use_script};
use crate::store::ScriptCall;

/// Bounds how long one call blocks Redis.
pub const MAX_RECORDS_PER_CALL: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum RecordKind {
    /// Entry id and events.
    Stream,
    /// SKU and item record.
    Item,
    /// Order id and expiry time.
    Hold,
    /// Request id and one idempotency entry.
    Idempotency,
    /// Order id and order record.
    Order,
    /// Field and unit count.
    BuyerCount,
}

pub struct Record {
    pub kind: RecordKind,
    pub field: Vec<u8>,
    pub value: Vec<u8>,
}

/// Reads holds, or the records of one table.
pub struct ReadRecords {
    kind: RecordKind,
    fields: ValueList,
}

pub struct RecordValues {
    pub now_ms: i64,
    pub trimmed_ms: i64,
    /// Empty for a field that is absent.
    pub values: Vec<Vec<u8>>,
}

/// Adds idempotency entries while the partition is running.
pub struct MergeKeys(pub Vec<Record>);

#[derive(Deserialize)]
struct RawValues<'a>(i64, i64, #[serde(borrow)] Vec<&'a [u8]>);

impl RecordKind {
    /// Its name in the scripts.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Stream => "entries",
            Self::Item => "items",
            Self::Hold => "holds",
            Self::Idempotency => "answers",
            Self::Order => "orders",
            Self::BuyerCount => "buyers",
        }
    }
}

impl Record {
    pub fn new(kind: RecordKind, field: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self {
            kind,
            field: field.into(),
            value: value.into(),
        }
    }
}

/// Each record's field, followed by its value.
pub fn flatten_records(records: Vec<Record>) -> Vec<Vec<u8>> {
    let pairs = records.into_iter();
    pairs
        .flat_map(|record| [record.field, record.value])
        .collect()
}

impl ReadRecords {
    /// There must be at least one field.
    pub fn new<'a>(kind: RecordKind, fields: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut list = ValueList::default();
        for field in fields {
            list.push_string(field);
        }
        Self { kind, fields: list }
    }
}

impl Query for ReadRecords {}

impl Operation for ReadRecords {
    type Output = RecordValues;
    const IS_BACKGROUND: bool = true;
    use_script!("read_records.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((self.kind.as_str(), self.fields))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<RecordValues, Error> {
        let RawValues(now_ms, trimmed_ms, values) = body.deserialize()?;
        Ok(RecordValues {
            now_ms,
            trimmed_ms,
            values: values.into_iter().map(Vec::from).collect(),
        })
    }
}

impl Repair for MergeKeys {}

impl Operation for MergeKeys {
    type Output = ();
    const IS_BACKGROUND: bool = true;
    use_script!("merge_keys.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(flatten_records(self.0))
    }

    fn decode_reply(_: ReplyBody<'_>) -> Result<(), Error> {
        Ok(())
    }
}
