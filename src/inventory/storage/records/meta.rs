//! The text fields of the hash `meta`: the shop's metadata, and the partition's state.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use crate::inventory::domain::{EntryId, MAX_PARTITIONS, ShopMetadata};

/// The storage format that this version writes.
pub const FORMAT: u32 = 3;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct MetaFields(HashMap<String, String>);

/// The state in which a partition that Redis lacks is created.
#[derive(Clone, Copy)]
pub enum InitialState {
    Running,
    /// The first partition of a new shop, until the others exist.
    Creating,
    /// Stopped, since its previous contents are unknown.
    DataLost,
}

/// A change to `meta` that needs no script.
#[derive(Clone, Copy)]
pub enum MetaEdit<'a> {
    /// Sets the retention and the refund window.
    SetConfig(&'a ShopMetadata),
    SetLedger(&'a str),
    SetLedgerIfAbsent(&'a str),
    RemoveLedger,
    /// Whether it refuses writes, since another Redis is the ledger's writer.
    SetCopy(bool),
    SetWriterEpoch(i64),
    /// Stops the partition until it has this entry, or the loss is accepted.
    SetMissingEntry(EntryId),
    RemoveVerifiedProcess,
    /// Why the export to the ledger fails, if it does.
    SetExportError(Option<&'a str>),
    FinishCreation,
}

impl MetaFields {
    /// 0 for a partition that does not exist.
    pub fn get_format(&self) -> u32 {
        self.parse_field("format").unwrap_or(0)
    }

    pub fn has_shop(&self) -> bool {
        self.get_field("shop_id").is_some()
    }

    pub fn get_metadata(&self) -> Option<ShopMetadata> {
        let parse_duration = |name| self.parse_field(name).map(Duration::from_millis);
        let partition_count = self.parse_field("partitions");
        Some(ShopMetadata {
            id: self.get_field("shop_id")?.to_owned(),
            partition_count: partition_count
                .filter(|count| (1..=MAX_PARTITIONS).contains(count))?,
            uses_hash_tags: self.get_field("tags")? == "1",
            retention: parse_duration("retention_ms")?,
            refund_window: parse_duration("refund_window_ms"),
            configured_ms: self.parse_field("configured_ms").unwrap_or(0),
        })
    }

    pub fn get_ledger_id(&self) -> Option<&str> {
        self.get_field("ledger")
    }

    /// The last Redis process that was seen with the shop's whole history.
    pub fn get_verified_process(&self) -> Option<&str> {
        self.get_field("verified_process")
    }

    pub fn is_copy(&self) -> bool {
        self.get_field("copy").is_some()
    }

    /// The last epoch in which this data was the writer's. 0 if none.
    pub fn get_writer_epoch(&self) -> i64 {
        self.parse_field("writer_epoch").unwrap_or(0)
    }

    pub fn get_export_error(&self) -> Option<&str> {
        self.get_field("export_error")
    }

    /// Set while the partition is stopped by data loss: the newest entry that is known to be lost.
    pub fn get_missing_entry(&self) -> Option<EntryId> {
        self.get_field("missing")
            .map(|id| EntryId::parse(id).unwrap_or_default())
    }

    /// Set during a restore or an upgrade.
    pub fn get_pause_reason(&self) -> Option<&str> {
        self.get_field("paused")
    }

    pub fn is_creating(&self) -> bool {
        self.get_field("creating").is_some()
    }

    /// The most replicas that were ever online together.
    pub fn get_max_replicas(&self) -> u32 {
        self.parse_field("replicas").unwrap_or(0)
    }

    /// When an operator last accepted a loss. 0 if never.
    pub fn get_loss_accepted_ms(&self) -> i64 {
        self.parse_field("accepted_ms").unwrap_or(0)
    }

    fn get_field(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    fn parse_field<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get_field(name)?.parse().ok()
    }
}

/// The fields of a partition of `shop`, each followed by its value.
pub fn encode_fields(shop: &ShopMetadata, state: InitialState) -> Vec<String> {
    let mut fields = vec![
        ("format", FORMAT.to_string()),
        ("shop_id", shop.id.clone()),
        ("partitions", shop.partition_count.to_string()),
        ("tags", u8::from(shop.uses_hash_tags).to_string()),
    ];
    fields.extend(encode_config(shop));
    match state {
        InitialState::Running => {}
        InitialState::Creating => fields.push(("creating", "1".to_owned())),
        InitialState::DataLost => fields.push(("missing", EntryId::default().to_string())),
    }
    fields
        .into_iter()
        .flat_map(|(name, value)| [name.to_owned(), value])
        .collect()
}

fn encode_config(shop: &ShopMetadata) -> [(&'static str, String); 3] {
    let format_ms = |duration: Duration| duration.as_millis().to_string();
    let refund_window_ms = shop.refund_window.map(format_ms).unwrap_or_default();
    [
        ("retention_ms", format_ms(shop.retention)),
        ("refund_window_ms", refund_window_ms),
        ("configured_ms", shop.configured_ms.to_string()),
    ]
}

impl MetaEdit<'_> {
    pub(in crate::inventory::storage) fn to_command(self, key: &str) -> redis::Cmd {
        match self {
            Self::SetConfig(shop) => {
                let mut command = redis::cmd("HSET");
                command.arg((key, &encode_config(shop)));
                command
            }
            Self::SetLedger(id) => redis::Cmd::hset(key, "ledger", id),
            Self::SetLedgerIfAbsent(id) => redis::Cmd::hset_nx(key, "ledger", id),
            Self::RemoveLedger => redis::Cmd::hdel(
                key,
                &[
                    "ledger",
                    "verified_process",
                    "copy",
                    "export_error",
                    "writer_epoch",
                ],
            ),
            Self::SetCopy(true) => redis::Cmd::hset(key, "copy", 1),
            Self::SetCopy(false) => redis::Cmd::hdel(key, "copy"),
            Self::SetWriterEpoch(epoch) => redis::Cmd::hset(key, "writer_epoch", epoch),
            Self::SetMissingEntry(entry) => redis::Cmd::hset(key, "missing", entry.to_string()),
            Self::RemoveVerifiedProcess => redis::Cmd::hdel(key, "verified_process"),
            Self::SetExportError(Some(error)) => redis::Cmd::hset(key, "export_error", error),
            Self::SetExportError(None) => redis::Cmd::hdel(key, "export_error"),
            Self::FinishCreation => redis::Cmd::hdel(key, "creating"),
        }
    }
}
