//! Compares a partition's items with its events, one page at a time.
//!
//! Each page was read atomically with the id of the newest entry. Replaying the events up to that
//! entry must give exactly the page's counts.

use std::collections::HashSet;
use std::fmt;
use std::iter::Peekable;
use std::vec;

use super::audit_report::AuditReport;
use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Identifier, Replay, RuleChanges, UnitCounts};
use crate::inventory::storage::ItemListing;
use crate::inventory::storage::item_record::ItemRecord;

pub(super) struct ItemVerifier {
    pages: Peekable<vec::IntoIter<ItemListing>>,
    /// The last SKU of each page but the last, with the page's entry.
    page_ends: Vec<(Identifier, EntryId)>,
    newest_entry: EntryId,
    open_hold_count: usize,
    listed_skus: HashSet<Identifier>,
}

/// The units stocked, remaining, sold and held.
#[derive(PartialEq, Eq)]
struct DisplayCounts([i64; 4]);

impl ItemVerifier {
    /// There must be at least one page.
    pub fn new(pages: Vec<ItemListing>) -> Self {
        let (last, full_pages) = pages.split_last().expect("a listing has a last page");
        let page_ends = full_pages
            .iter()
            .filter_map(|page| Some((page.items.last()?.0.clone(), page.newest_entry)));
        Self {
            page_ends: page_ends.collect(),
            newest_entry: last.newest_entry,
            open_hold_count: last.open_hold_count,
            listed_skus: HashSet::new(),
            pages: pages.into_iter().peekable(),
        }
    }

    /// The entry up to which the events must be replayed.
    pub fn newest_entry(&self) -> EntryId {
        self.newest_entry
    }

    /// Call this before the events of `entry` are applied.
    pub fn verify_pages_before(
        &mut self,
        entry: EntryId,
        replay: &Replay,
        report: &mut AuditReport,
    ) {
        while let Some(page) = self.pages.next_if(|page| page.newest_entry < entry) {
            for (sku, record) in page.items {
                verify_item(&sku, record, replay, report);
                self.listed_skus.insert(sku);
            }
        }
    }

    /// Call this once every event has been applied.
    pub fn verify_remaining_pages(mut self, replay: &Replay, report: &mut AuditReport) {
        self.verify_pages_before(EntryId::MAX, replay, report);
        for (sku, earliest) in replay.incomplete_items() {
            report.add_missing_history(format!(
                "the events of {sku:?} before {earliest} are in neither Redis nor the ledger"
            ));
        }
        for (sku, item) in replay.items() {
            let page = self
                .page_ends
                .partition_point(|(last_sku, _)| last_sku < sku);
            let listed_at = self
                .page_ends
                .get(page)
                .map_or(self.newest_entry, |&(_, entry)| entry);
            if item.created_at <= listed_at && !self.listed_skus.contains(sku) {
                report.add_damaged_record(format!("{sku:?} has events but no stock record"));
            }
        }
        let actual = self.open_hold_count;
        let expected = replay.list_open_holds().count();
        if actual != expected && replay.incomplete_items().is_empty() {
            report.add_damaged_record(format!(
                "{actual} holds are set to expire where the events leave {expected} open"
            ));
        }
    }
}

fn verify_item(
    sku: &Identifier,
    record: Result<ItemRecord, Error>,
    replay: &Replay,
    report: &mut AuditReport,
) {
    report.items += 1;
    let replayed = replay.items().get(sku).copied().unwrap_or_default();
    let expected = DisplayCounts::from(replayed.counts);
    let Ok((record, item)) = record.and_then(|record| Ok((record, record.to_item()?))) else {
        return report.add_damaged_record(format!(
            "the record of {sku:?} is damaged; its events give {expected}"
        ));
    };
    report.sold += item.sold;
    report.held += item.held;
    if replay.incomplete_items().contains_key(sku) {
        return;
    } else if !replay.items().contains_key(sku) {
        return report.add_missing_history(format!("{sku:?} has a stock record but no events"));
    }
    let actual = DisplayCounts([record.stocked, record.remaining, record.sold, record.held]);
    if actual != expected {
        // The record may be right, and a sale missing from the events.
        report.findings.is_history_suspect |= record.remaining < replayed.counts.get_remaining();
        report.add_damaged_record(format!(
            "{sku:?} has {actual}, but its events give {expected}"
        ));
    }
    let [actual_rules, expected_rules] =
        [item.rules, replayed.rules].map(|rules| RuleChanges::from(rules).to_integers());
    if replayed.creation_digest.is_some() && actual_rules != expected_rules {
        report.add_damaged_record(format!("{sku:?} has other rules than its events give"));
    }
}

impl From<UnitCounts> for DisplayCounts {
    fn from(counts: UnitCounts) -> Self {
        Self([
            counts.stocked,
            counts.get_remaining(),
            counts.sold,
            counts.held,
        ])
    }
}

impl fmt::Display for DisplayCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stocked, remaining, sold, held] = self.0;
        write!(
            f,
            "{stocked} stocked, {remaining} remaining, {sold} sold and {held} held"
        )
    }
}
