//! Changes the configuration that a shop stores, or detaches its ledger.

use crate::inventory::discovery::{Discovery, Finding, Settings};
use crate::inventory::domain::{EntryId, ShopConfig, ShopMetadata};
use crate::inventory::durability::RepairPartition;
use crate::inventory::key_index::derive_key_records;
use crate::inventory::ledger::{Comparison, EventLog, Ledger};
use crate::inventory::storage::meta::{InitialState, MetaEdit};
use crate::inventory::storage::{MergeKeys, PartitionReader};
use crate::inventory::{AdmissionError, Error};
use crate::store::{Postgres, Redis};

/// Reconfigures a shop that Redis has. It creates none, and cannot sell.
pub struct Configurator {
    shop: ShopMetadata,
    partitions: Vec<RepairPartition>,
    ledger: Option<Ledger>,
}

impl Configurator {
    /// Upgrades the shop if necessary: without its ledger only if `accept_loss` is set.
    pub async fn open(
        redis: &Redis,
        postgres: Option<Postgres>,
        settings: &Settings,
        accept_loss: bool,
    ) -> Result<Self, Error> {
        let discovery = Discovery::new(redis, postgres, settings);
        discovery.reject_misconfigured_redis().await?;
        let validate = |finding: &Finding| match finding {
            Finding::OnlyInLedger(_) => Err(AdmissionError::NotInRedis),
            _ => finding.require_shop(accept_loss),
        };
        let opened = discovery
            .open_for_writing(InitialState::DataLost, validate)
            .await?;
        let writers = discovery.create_writers(&opened.partitions);
        Ok(Self {
            shop: opened.metadata,
            partitions: writers.into_iter().map(RepairPartition::new).collect(),
            ledger: discovery.into_ledger(),
        })
    }

    /// Stores a new retention or refund window. Running instances follow within a second.
    pub async fn configure_shop(&self, config: ShopConfig) -> Result<ShopMetadata, Error> {
        let now_ms = self.partitions[0]
            .describe(EntryId::default())
            .await?
            .now_ms;
        let shop = ShopMetadata {
            configured_ms: now_ms.max(self.shop.configured_ms + 1),
            retention: config.retention.unwrap_or(self.shop.retention),
            refund_window: config.refund_window.or(self.shop.refund_window),
            ..self.shop.clone()
        };
        if config.retention.or(config.refund_window).is_none() {
            return Ok(shop);
        }
        for partition in &self.partitions {
            self.require_writer(partition).await?;
        }
        // Orders that could no longer change now can, so their keys must be back first.
        if shop.retention > self.shop.retention
            || shop.get_refund_window() > self.shop.get_refund_window()
        {
            for partition in &self.partitions {
                let ledger = Ok(self.ledger.as_ref());
                let merge_keys = |records| partition.commit(MergeKeys(records));
                derive_key_records(&EventLog { partition, ledger }, &shop, merge_keys).await?;
            }
        }
        if let Some(ledger) = &self.ledger {
            ledger.register_shop(&shop, 0).await?;
        }
        // The first partition is last, since a starting instance takes its values as the shop's.
        for partition in self.partitions.iter().rev() {
            partition.edit_meta(MetaEdit::SetConfig(&shop)).await?;
        }
        Ok(shop)
    }

    /// Lets the shop run without the ledger that it has had. A rollback could not be noticed
    /// afterwards, so without `accept_loss` it needs evidence that there has been none.
    pub async fn detach_ledger(&mut self, accept_loss: bool) -> Result<(), Error> {
        for partition in self.partitions.iter().filter(|_| !accept_loss) {
            if !self.is_safe_to_detach(partition).await? {
                return Err(AdmissionError::UnsafeDetach.into());
            }
        }
        for partition in &self.partitions {
            partition.edit_meta(MetaEdit::RemoveLedger).await?;
        }
        self.ledger = None;
        Ok(())
    }

    /// Fails if the shop has a ledger, unless that was given and this Redis is its writer. Returns
    /// whether Redis has the ledger's last entry.
    async fn require_writer(&self, partition: &RepairPartition) -> Result<bool, Error> {
        let Some(ledger) = &self.ledger else {
            return partition.require_no_ledger().await.map(|()| true);
        };
        let comparison = Comparison::read(partition, ledger, &self.shop.id).await?;
        comparison.result?;
        match comparison.role.is_writer() {
            true => Ok(comparison.redis.has_entry),
            false => Err(AdmissionError::NotWriter.into()),
        }
    }

    async fn is_safe_to_detach(&self, partition: &RepairPartition) -> Result<bool, Error> {
        if self.ledger.is_some() {
            return self.require_writer(partition).await;
        }
        let redis = partition.describe(EntryId::default()).await?;
        Ok(!redis.meta.is_copy()
            && (redis.meta.get_ledger_id().is_none() || redis.is_process_verified()))
    }
}
