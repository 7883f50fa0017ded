//! Brings a Redis that is not the writer up to the ledger. It writes nothing to the ledger.

use super::export::find_missing_entries;
use super::rebuild::rebuild_partition;
use super::restore_report::RestoreReport;
use super::restore_session::{EventSource, RestoreSession};
use crate::inventory::domain::EntryId;
use crate::inventory::durability::RepairPartition;
use crate::inventory::ledger::{Comparison, Ledger};
use crate::inventory::storage::meta::MetaEdit;
use crate::inventory::{AdmissionError, Error};

pub(super) async fn update_copy(
    partition: &RepairPartition,
    ledger: &Ledger,
    shop_id: &str,
    report: &mut RestoreReport,
) -> Result<(), Error> {
    let comparison = Comparison::read(partition, ledger, shop_id).await?;
    comparison.result?;
    if comparison.role.is_writer() {
        // Another partition made this Redis a copy, during a take-over that has not finished.
        return Ok(());
    }
    // From here on, no instance can add a sale that a rebuild would delete.
    partition.edit_meta(MetaEdit::SetCopy(true)).await?;
    let Comparison {
        position, redis, ..
    } = Comparison::read(partition, ledger, shop_id).await?;
    if redis.has_entry && redis.is_running() {
        return Ok(());
    }
    let oldest_entry = EntryId::from_ms(redis.trimmed_ms);
    let unexported =
        find_missing_entries(partition, ledger, oldest_entry, redis.newest_entry).await?;
    if unexported.is_some() || redis.lost_events_until > position.cursor {
        return Err(AdmissionError::NotWriter.into());
    }
    if position.get_gap_until_ms() > 0 {
        return Err(AdmissionError::LedgerIncomplete.into());
    }
    // Only the writer may register the shop in a ledger of format 1.
    let registration = position.registration.ok_or(AdmissionError::NotWriter)?;
    partition
        .edit_meta(MetaEdit::SetLedger(&registration.ledger_id))
        .await?;
    let mut session = RestoreSession::pause(partition, EventSource::Ledger).await?;
    rebuild_partition(
        partition,
        Some(ledger),
        &registration.shop,
        &mut session,
        report,
    )
    .await?;
    session.resume_sales().await
}
