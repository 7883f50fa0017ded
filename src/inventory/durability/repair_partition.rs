//! Recovery's access to a partition. It works while the partition is stopped, and cannot sell.

use super::writer::DurableWriter;
use crate::inventory::domain::EntryId;
use crate::inventory::storage::meta::MetaEdit;
use crate::inventory::storage::{
    Access, LegacyFormat, PartitionReader, Probe, Query, Repair, Reply,
};
use crate::inventory::{AdmissionError, Error};

pub struct RepairPartition(DurableWriter);

impl RepairPartition {
    pub fn new(writer: DurableWriter) -> Self {
        // Its purpose is to write to a partition whose history is not whole.
        writer.record_history_check(Ok(()));
        Self(writer)
    }

    /// Fails unless a write would be admitted.
    async fn check_servers(&self) -> Result<(), Error> {
        self.0.check_servers().await??;
        Ok(())
    }

    /// Runs `repair`, and waits for the replicas.
    pub async fn commit<R: Repair>(&self, repair: R) -> Result<R::Output, Error> {
        // No background task repeats the check, and a restore can outlast it.
        self.check_servers().await?;
        self.0
            .commit(repair, || Access::Unguarded)
            .await?
            .require_replicated()
    }

    /// Waits until the replicas have everything that the primary has.
    pub async fn wait_for_replicas(&self) -> Result<(), Error> {
        self.commit(Probe::Replication)
            .await
            .map_err(Error::without_effect)
    }

    /// For a command that was given no ledger. Fails if the partition has one.
    pub async fn require_no_ledger(&self) -> Result<(), Error> {
        match self
            .describe(EntryId::default())
            .await?
            .meta
            .get_ledger_id()
        {
            Some(_) => Err(AdmissionError::LedgerRequired.into()),
            None => Ok(()),
        }
    }

    pub async fn edit_meta(&self, edit: MetaEdit<'_>) -> Result<(), Error> {
        self.check_servers().await?;
        self.0.store().edit_meta(edit).await?;
        self.wait_for_replicas().await
    }
}

impl PartitionReader for RepairPartition {
    fn number(&self) -> u8 {
        self.0.store().number()
    }

    fn legacy_format(&self) -> Option<&'static dyn LegacyFormat> {
        self.0.store().legacy_format()
    }

    async fn query<Q: Query>(&self, query: Q) -> Result<Reply<Q::Output>, Error> {
        self.0.store().execute(query, Access::Unguarded).await
    }
}
