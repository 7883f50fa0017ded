//! The result of a restore.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::inventory::domain::EntryId;

/// What a restore did, and what it could not.
#[derive(Debug, Default, Serialize)]
pub struct RestoreReport {
    /// The partitions that were rebuilt. The next four counts are theirs.
    pub rebuilt_partitions: u8,
    pub items: u64,
    pub orders: u64,
    pub open_holds: u64,
    pub events: u64,
    /// Whether a lost index of Redis's events was rebuilt.
    pub has_rebuilt_index: bool,
    /// Items whose limit and window the ledger never had. They now have none.
    pub items_without_rules: Vec<String>,
    /// Each item's shortfall: units that were sold twice before Redis was found to be behind.
    pub oversold: BTreeMap<String, i64>,
    /// What Redis did after it rolled back, and before that was noticed, that contradicts the ledger.
    pub conflicts: Vec<String>,
    /// Each partition that may lack changes.
    pub gaps: Vec<Gap>,
    /// Whether the shop was bound to a ledger that lacks some of its history, or is new to it.
    pub adopted_ledger: bool,
    /// Whether another Redis is the ledger's writer, so that this one cannot sell.
    pub is_copy: bool,
    /// After a take-over, whether the old writer has confirmed that the ledger has all its sales.
    pub is_old_writer_stopped: Option<bool>,
    /// Whether some partition stays stopped until its loss is accepted.
    pub is_stopped: bool,
}

/// The period in which a partition's changes may be lost.
#[derive(Debug, Serialize)]
pub struct Gap {
    pub partition: u8,
    /// Its newest change now. `None` if it has none.
    pub has_until: Option<Timestamp>,
    /// If an instance is known to have confirmed a later change, the time of the last.
    pub confirmed_until: Option<Timestamp>,
}

impl RestoreReport {
    /// The events after `has_until` are lost, and the partition stays stopped.
    pub(super) fn add_lost_events(
        &mut self,
        partition: u8,
        has_until: EntryId,
        lost_until: EntryId,
    ) {
        self.is_stopped = true;
        self.gaps.push(Gap {
            partition,
            has_until: has_until.get_time(),
            confirmed_until: lost_until.get_time(),
        });
    }
}
