//! Reading a partition's state.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::EntryId;
use crate::inventory::storage::records::meta::MetaFields;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Operation, Query, use_script};
use crate::store::ScriptCall;

pub struct Describe {
    /// The entry to look for.
    pub entry: EntryId,
}

#[derive(Deserialize)]
pub struct Description {
    pub meta: MetaFields,
    pub now_ms: i64,
    /// Entries before this time are only in the ledger.
    pub trimmed_ms: i64,
    /// Whether the partition's history includes [`Describe::entry`].
    pub has_entry: bool,
    /// See `get_process_id` in `prelude/state.lua`.
    pub process_id: String,
    /// For a promoted replica, the replication id of its primary. Otherwise empty.
    pub former_primary: String,
    pub is_replica: bool,
    pub lost_keys: Vec<String>,
    /// No later entry was in a lost key.
    pub lost_events_until: EntryId,
    #[serde(skip)]
    pub newest_entry: EntryId,
}

impl Description {
    /// Whether an instance has seen this Redis process with the shop's whole history.
    pub fn is_process_verified(&self) -> bool {
        self.meta.get_verified_process() == Some(&self.process_id)
    }

    /// Its run id and its replication id, if Redis shows them.
    pub fn list_server_ids(&self) -> impl Iterator<Item = &str> {
        self.process_id.split_terminator(' ').take(2)
    }

    pub fn has_lost_meta(&self) -> bool {
        self.lost_keys.iter().any(|key| key.ends_with(":meta"))
    }

    pub fn has_lost_segment(&self) -> bool {
        self.lost_events_until > EntryId::default()
    }

    /// Whether only the ledger's events can bring it up to [`Describe::entry`].
    pub fn is_behind(&self) -> bool {
        !self.has_entry || self.meta.get_pause_reason().is_some()
    }

    pub fn is_running(&self) -> bool {
        self.meta.get_missing_entry().is_none()
            && self.meta.get_pause_reason().is_none()
            && self.lost_keys.is_empty()
    }
}

impl Query for Describe {}

impl Operation for Describe {
    type Output = Description;
    const IS_BACKGROUND: bool = true;
    use_script!("describe.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(self.entry.to_string())
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<Description, Error> {
        Ok(Description {
            newest_entry: body.newest_entry,
            ..body.deserialize()?
        })
    }
}
