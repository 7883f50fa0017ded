//! Checks that Redis has the keys, orders, holds and buyer counts that the events imply.
//!
//! The records are read after the events, so one may differ only because a sale has changed it
//! since. A difference counts once the later events are known not to touch that record.

use std::collections::{HashMap, HashSet};

use futures_util::TryStreamExt;

use super::audit_report::AuditReport;
use crate::inventory::Error;
use crate::inventory::domain::{EntryId, ShopMetadata};
use crate::inventory::ledger::EventLog;
use crate::inventory::storage::{
    MAX_RECORDS_PER_CALL, PartitionReader, ReadRecords, Record, RecordKind, buyer_count,
    idempotency, order_record,
};

pub(super) struct RecordVerifier<'a, R> {
    partition: &'a R,
    shop: &'a ShopMetadata,
    /// Each expected record, with the time of its last event.
    buffers: HashMap<RecordKind, Vec<(Record, i64)>>,
    /// The field and the description of each record that differs.
    differences: Vec<(Vec<u8>, String)>,
}

impl<'a, R: PartitionReader> RecordVerifier<'a, R> {
    pub fn new(partition: &'a R, shop: &'a ShopMetadata) -> Self {
        Self {
            partition,
            shop,
            buffers: HashMap::new(),
            differences: Vec::new(),
        }
    }

    pub async fn add_record(&mut self, record: Record, event_ms: i64) -> Result<(), Error> {
        let kind = record.kind;
        let buffer = self.buffers.entry(kind).or_default();
        buffer.push((record, event_ms));
        if buffer.len() == MAX_RECORDS_PER_CALL {
            self.verify_buffer(kind).await?;
        }
        Ok(())
    }

    /// `replayed_entry` is the last entry that the records were derived from.
    pub async fn report_differences(
        mut self,
        log: &EventLog<'_, R>,
        replayed_entry: EntryId,
        report: &mut AuditReport,
    ) -> Result<(), Error> {
        for kind in Vec::from_iter(self.buffers.keys().copied()) {
            self.verify_buffer(kind).await?;
        }
        if self.differences.is_empty() {
            return Ok(());
        }
        let newest_entry = self
            .partition
            .describe(EntryId::default())
            .await?
            .newest_entry;
        let mut changed_fields = HashSet::new();
        let mut pages = log.read_pages(replayed_entry.get_successor(), newest_entry);
        while let Some(page) = pages.try_next().await? {
            for event in page {
                changed_fields.extend(event.changed_order.map(|id| id.to_string().into_bytes()));
                let fields = event.lines.iter().filter_map(|line| {
                    Some(buyer_count::build_field(&line.sku, event.buyer.as_ref()?).into_bytes())
                });
                changed_fields.extend(fields);
            }
        }
        for (field, description) in self.differences {
            if !changed_fields.contains(&field) {
                report.add_damaged_record(description);
            }
        }
        Ok(())
    }

    async fn verify_buffer(&mut self, kind: RecordKind) -> Result<(), Error> {
        let expected = self.buffers.remove(&kind).unwrap_or_default();
        let query = ReadRecords::new(kind, expected.iter().map(|(record, _)| &*record.field));
        let actual = self.partition.query(query).await?.output;
        for ((Record { field, value, .. }, event_ms), actual_value) in
            expected.into_iter().zip(actual.values)
        {
            let name = String::from_utf8_lossy(&field);
            let description = match kind {
                RecordKind::Idempotency => {
                    self.find_missing_key(&value, &actual_value, actual.now_ms)?
                }
                RecordKind::Order => (event_ms >= actual.trimmed_ms
                    && !order_record::is_equivalent(&value, &actual_value))
                .then(|| format!("order {name} has another state than its events give")),
                RecordKind::Hold => (value != actual_value)
                    .then(|| format!("hold {name} is not set to expire when its events say")),
                _ => (value != actual_value && !(value == b"0" && actual_value.is_empty())).then(
                    || {
                        format!(
                            "the item and buyer {name:?} have another count than their events give"
                        )
                    },
                ),
            };
            self.differences
                .extend(description.map(|description| (field, description)));
        }
        Ok(())
    }

    fn find_missing_key(
        &self,
        entry: &[u8],
        record: &[u8],
        now_ms: i64,
    ) -> Result<Option<String>, Error> {
        let expected = idempotency::decode_record(entry)?.remove(0);
        let is_valid = now_ms - expected.get_time_ms()
            <= self.shop.get_key_lifetime_ms(expected.get_hold_ms());
        let actual = idempotency::decode_record(record).unwrap_or_default();
        let is_missing = is_valid && !actual.iter().any(|it| it.includes(&expected));
        let id = expected.get_event_id(self.partition.number());
        Ok(is_missing.then(|| {
            format!("the idempotency key of event {id} is missing, so a retry would repeat it")
        }))
    }
}
