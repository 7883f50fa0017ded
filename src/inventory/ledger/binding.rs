//! Keeps a running partition and its ledger bound together: their ids, their configuration and the writer.

use super::client::Ledger;
use super::comparison::Comparison;
use super::writer_rule::{Role, WriterState};
use crate::inventory::domain::EntryId;
use crate::inventory::durability::GuardedPartition;
use crate::inventory::storage::meta::MetaEdit;
use crate::inventory::storage::{PartitionReader, ReadStream};
use crate::inventory::{AdmissionError, Error};

/// Binding a new ledger takes five comparisons, and more if instances race.
const MAX_COMPARISONS: usize = 16;

pub(super) struct Binding<'a> {
    pub partition: &'a GuardedPartition,
    pub ledger: &'a Ledger,
}

impl Binding<'_> {
    /// Fails unless the ledger is this shop's, and Redis is its writer and has all its entries. If
    /// Redis lacks some, the partition is stopped. A shop and a ledger that are new to each other
    /// are bound together.
    pub async fn verify_ledger(&self) -> Result<Comparison, Error> {
        let shop_id = &self.partition.shop().id;
        for _ in 0..MAX_COMPARISONS {
            let comparison = Comparison::read(self.partition, self.ledger, shop_id).await?;
            if let Err(error) = comparison.result.clone() {
                self.partition.record_ledger_failure(error.clone());
                return Err(error.into());
            } else if !comparison.role.is_writer() {
                self.partition
                    .record_ledger_failure(AdmissionError::NotWriter);
                self.stop_writing(&comparison).await?;
                return Err(AdmissionError::NotWriter.into());
            }
            if self.reconcile_stores(&comparison).await? {
                continue;
            }
            let Comparison {
                position, redis, ..
            } = &comparison;
            self.partition
                .record_ledger_match(position.cursor, &redis.process_id);
            if !is_up_to_date(&comparison, shop_id) {
                self.partition.verify_and_trim(position.cursor, 0).await?;
                break;
            }
            return Ok(comparison);
        }
        Err(AdmissionError::ComparisonInterrupted.into())
    }

    /// Makes one change that the stores need in order to agree. Returns false if there is none.
    async fn reconcile_stores(&self, comparison: &Comparison) -> Result<bool, Error> {
        let number = self.partition.number();
        let shop_id = &self.partition.shop().id;
        let Comparison {
            position,
            redis,
            redis_names,
            ..
        } = comparison;
        let Some(shop) = redis.meta.get_metadata().filter(|shop| shop.id == *shop_id) else {
            return Ok(false);
        };
        let is_up_to_date = is_up_to_date(comparison, shop_id);
        match &position.registration {
            None if is_up_to_date => self.ledger.register_shop(&shop, 0).await?,
            // Also for a stopped partition, so that its loss cannot be accepted without the ledger.
            Some(registration) if redis.meta.get_ledger_id().is_none() => {
                let edit = MetaEdit::SetLedgerIfAbsent(&registration.ledger_id);
                self.partition.edit_meta(edit).await?;
            }
            _ if !is_up_to_date => return Ok(false),
            _ if comparison.role == Role::Candidate
                || redis_names
                    .iter()
                    .any(|name| !position.writer.names.contains(name)) =>
            {
                comparison.claim_ledger(self.ledger, number).await?;
            }
            _ if redis.meta.get_writer_epoch() < position.writer.epoch => {
                let edit = MetaEdit::SetWriterEpoch(position.writer.epoch);
                self.partition.edit_meta(edit).await?;
            }
            Some(registration) if registration.shop.configured_ms < shop.configured_ms => {
                self.ledger.register_shop(&shop, 0).await?;
            }
            Some(registration) if !registration.shop.has_same_config(&shop) => {
                let edit = MetaEdit::SetConfig(&registration.shop);
                self.partition.edit_meta(edit).await?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// During a take-over, stops the partition and exports the rest of its events.
    async fn stop_writing(&self, comparison: &Comparison) -> Result<(), Error> {
        let Comparison {
            position,
            redis,
            role,
            ..
        } = comparison;
        if redis.is_process_verified() {
            // So that no new instance sells while the ledger is unreachable.
            self.partition
                .edit_meta(MetaEdit::RemoveVerifiedProcess)
                .await?;
        }
        if *role != Role::Writer(WriterState::Releasing) || !redis.has_entry {
            return Ok(());
        }
        self.partition.edit_meta(MetaEdit::SetCopy(true)).await?;
        let mut cursor = position.cursor;
        loop {
            let query = ReadStream::new(cursor.get_successor(), EntryId::MAX);
            let events = self.partition.query(query).await?.output.events;
            let Some(last) = events.last() else { break };
            if !self
                .ledger
                .append_events(cursor, position.writer.epoch, &events)
                .await?
            {
                // Another instance is doing the same.
                return Ok(());
            }
            cursor = last.id.entry;
        }
        let released = position.writer.with_state(WriterState::Released);
        self.ledger
            .replace_writer(self.partition.number(), &position.writer, &released)
            .await?;
        Ok(())
    }
}

/// Whether Redis is running, and has all that the ledger has.
fn is_up_to_date(comparison: &Comparison, shop_id: &str) -> bool {
    let redis = &comparison.redis;
    redis.is_running()
        && redis.has_entry
        && redis
            .meta
            .get_metadata()
            .is_some_and(|shop| shop.id == shop_id)
}
