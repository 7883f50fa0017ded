//! Reading a page of a partition's event stream.

use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Event, Identifier};
use crate::inventory::storage::msgpack::pack;
use crate::inventory::storage::records::stream_entry::StreamEntry;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Operation, Query, use_script};
use crate::store::ScriptCall;

/// Bounds how long reading one page blocks Redis.
pub const MAX_PAGE_BYTES: usize = 256 * 1024;

/// Reads the first entries from `from` to `to`. The page is empty if `from` has been trimmed.
#[derive(Clone)]
pub struct ReadStream {
    pub from: EntryId,
    pub to: EntryId,
    /// The approximate size of the page.
    pub max_bytes: usize,
    /// If set, entries without this item may be omitted, except for the last one read.
    pub sku: Option<Identifier>,
}

/// Complete entries, oldest first.
pub struct StreamPage {
    pub events: Vec<Event>,
    /// Entries before this time are only in the ledger.
    pub trimmed_ms: i64,
    /// Whether the entry `from` exists, or is so old that only the ledger can tell.
    pub has_first_entry: bool,
    /// The partition's newest entry.
    pub newest_entry: EntryId,
}

impl ReadStream {
    pub fn new(from: EntryId, to: EntryId) -> Self {
        Self {
            from,
            to,
            max_bytes: MAX_PAGE_BYTES,
            sku: None,
        }
    }
}

impl Query for ReadStream {}

impl Operation for ReadStream {
    type Output = StreamPage;
    const IS_BACKGROUND: bool = true;
    use_script!("read_stream.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((self.from.to_string(), self.to.to_string(), self.max_bytes))
            .arg(self.sku.as_ref().map(pack).unwrap_or_default())
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<StreamPage, Error> {
        let (trimmed_ms, has_first_entry, entries): (i64, bool, Vec<StreamEntry>) =
            body.deserialize()?;
        let mut events = Vec::new();
        for entry in entries {
            events.append(&mut entry.decode_events(body.partition, body.legacy_format)?);
        }
        Ok(StreamPage {
            events,
            trimmed_ms,
            has_first_entry,
            newest_entry: body.newest_entry,
        })
    }
}
