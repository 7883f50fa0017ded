//! Reconciles stock, orders, keys and the ledger, also during a sale.

use futures_util::TryStreamExt;

use super::audit_report::AuditReport;
use super::item_verifier::ItemVerifier;
use super::ledger_verifier::{Backlog, LedgerReader, verify_progress};
use super::projection::Projection;
use super::record_verifier::RecordVerifier;
use crate::inventory::discovery::{Discovery, Settings};
use crate::inventory::domain::{EntryId, ShopMetadata};
use crate::inventory::ledger::{Comparison, EventLog, Ledger, read_ledger_pages};
use crate::inventory::migration::open_in_any_format;
use crate::inventory::storage::meta::FORMAT;
use crate::inventory::storage::{Description, PartitionReader, ReadOnlyPartition};
use crate::inventory::{AdmissionError, Error};
use crate::store::{Postgres, Redis};

/// Reads a shop in any state and any format. It cannot write.
pub struct Auditor {
    shop: ShopMetadata,
    partitions: Vec<ReadOnlyPartition>,
    ledger: Option<Ledger>,
}

impl Auditor {
    pub async fn open(
        redis: &Redis,
        postgres: Option<Postgres>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let discovery = Discovery::new(redis, postgres, settings);
        let finding = discovery.find_shop().await?;
        let shop = finding.get_metadata().ok_or(AdmissionError::NoShop)?;
        let stores = discovery.create_stores(shop).into_iter();
        Ok(Self {
            shop: shop.clone(),
            partitions: stores.map(open_in_any_format).collect(),
            ledger: discovery.into_ledger(),
        })
    }

    pub async fn audit_shop(&self) -> Result<AuditReport, Error> {
        let mut report = AuditReport::default();
        let mut backlogs = Vec::new();
        for partition in &self.partitions {
            backlogs.extend(
                audit_partition(partition, self.ledger.as_ref(), &self.shop, &mut report).await?,
            );
        }
        if let Some(ledger) = &self.ledger {
            verify_progress(ledger, backlogs, &mut report).await?;
        }
        Ok(report)
    }
}

/// Returns the partition's backlog, if its export may have stopped.
pub(super) async fn audit_partition(
    partition: &impl PartitionReader,
    ledger: Option<&Ledger>,
    shop: &ShopMetadata,
    report: &mut AuditReport,
) -> Result<Option<Backlog>, Error> {
    let number = partition.number();
    // Read before the stock, so that a cursor beyond the stock means that Redis has lost events.
    let (ledger_cursor, redis) = check_state(partition, ledger, shop, report).await?;
    let items = ItemVerifier::new(partition.list_all_items().await?);
    let log = EventLog {
        partition,
        ledger: match ledger {
            None if redis.meta.get_ledger_id().is_some() || redis.meta.get_format() != FORMAT => {
                Err(AdmissionError::NoLedger)
            }
            _ => Ok(ledger),
        },
    };

    let mut projection = Projection::new(shop, redis.now_ms);
    let mut oldest_unexported_ms = None;
    let mut ledger_reader = ledger.map(|ledger| {
        LedgerReader::new(read_ledger_pages(
            ledger,
            number,
            EntryId::default(),
            ledger_cursor,
        ))
    });
    let mut pages = log.read_pages(EntryId::default(), items.newest_entry());
    while let Some(page) = pages.try_next().await? {
        page.iter().for_each(|event| projection.index_event(event));
        if let Some(reader) = &mut ledger_reader {
            let (exported, unexported) =
                page.split_at(page.partition_point(|event| event.id.entry <= ledger_cursor));
            reader.compare_events(exported, report).await?;
            oldest_unexported_ms =
                oldest_unexported_ms.or(unexported.first().map(|event| event.id.entry.ms));
            *report.awaiting_ledger.get_or_insert(0) += unexported.len() as u64;
        }
    }
    if let Some(reader) = &mut ledger_reader {
        report.awaiting_ledger.get_or_insert(0);
        // Redis has none of the remaining events.
        while let Some(event) = reader.read_next_if(|_| true).await? {
            report.add_lost_event(&event);
        }
    }

    verify_records(&log, shop, &redis, projection, items, report).await?;
    Ok(
        oldest_unexported_ms
            .and_then(|ms| Backlog::find_overdue(number, ledger_cursor, ms, &redis)),
    )
}

/// Reports a partition that is stopped or does not match the ledger. Also returns the last entry
/// that both stores must have.
async fn check_state(
    partition: &impl PartitionReader,
    ledger: Option<&Ledger>,
    shop: &ShopMetadata,
    report: &mut AuditReport,
) -> Result<(EntryId, Description), Error> {
    let (mut ledger_cursor, redis) = match ledger {
        Some(ledger) => {
            let comparison = Comparison::read(partition, ledger, &shop.id).await?;
            if let Err(error) = comparison.result {
                report.add_problem(error.to_string());
            }
            (comparison.position.cursor, comparison.redis)
        }
        None => (
            EntryId::default(),
            partition.describe(EntryId::default()).await?,
        ),
    };
    if redis.meta.is_copy() {
        report.is_copy = true;
        ledger_cursor = ledger_cursor.min(redis.newest_entry);
    }
    let causes = [
        redis
            .meta
            .get_missing_entry()
            .map(|_| "it has lost changes".to_owned()),
        redis
            .meta
            .get_pause_reason()
            .map(|_| "it is half restored or upgraded".to_owned()),
    ];
    let lost_keys = redis
        .lost_keys
        .iter()
        .map(|key| format!("it has lost the key {key}"));
    for cause in causes.into_iter().flatten().chain(lost_keys) {
        report.add_problem(format!(
            "partition {} is stopped because {cause}",
            partition.number()
        ));
    }
    Ok((ledger_cursor, redis))
}

/// The second pass over the events.
async fn verify_records(
    log: &EventLog<'_, impl PartitionReader>,
    shop: &ShopMetadata,
    redis: &Description,
    mut projection: Projection,
    mut items: ItemVerifier,
    report: &mut AuditReport,
) -> Result<(), Error> {
    // An older format has other tables, and a partial history does not determine them.
    let has_tables =
        redis.meta.get_format() == FORMAT && projection.replay().incomplete_items().is_empty();
    let newest_entry = items.newest_entry();
    let mut verifier = RecordVerifier::new(log.partition, shop);
    let mut records = Vec::new();
    let mut pages = log.read_pages(EntryId::default(), newest_entry);
    while let Some(page) = pages.try_next().await? {
        for event in &page {
            items.verify_pages_before(event.id.entry, projection.replay(), report);
            let result = projection.apply_event(event, redis.trimmed_ms, &mut records);
            report.add_event(event, result, projection.replay());
            for record in records.drain(..).filter(|_| has_tables) {
                verifier.add_record(record, event.id.entry.ms).await?;
            }
        }
    }
    items.verify_remaining_pages(projection.replay(), report);
    for record in projection.list_final_records().filter(|_| has_tables) {
        verifier.add_record(record, newest_entry.ms).await?;
    }
    verifier.report_differences(log, newest_entry, report).await
}
