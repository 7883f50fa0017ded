//! Rebuilds a partition that is behind its ledger or has lost keys, or restarts it without what is lost.

use super::copy::update_copy;
use super::export::export_missing_entries;
use super::plan::{Plan, Planner};
use super::rebuild::rebuild_partition;
use super::restore_report::{Gap, RestoreReport};
use super::restore_session::{EventSource, RestoreSession};
use super::take_over::request_release;
use crate::inventory::discovery::{Discovery, Finding, Settings};
use crate::inventory::domain::{EntryId, ShopMetadata};
use crate::inventory::durability::RepairPartition;
use crate::inventory::error::Fault;
use crate::inventory::ledger::{Comparison, Ledger, LedgerPosition, Role, WriterState};
use crate::inventory::storage::meta::{InitialState, MetaEdit};
use crate::inventory::storage::{AcceptLoss, IndexSegments, PartitionReader, RestoreAction};
use crate::inventory::{AdmissionError, Error};
use crate::store::{Postgres, Redis};

/// An attempt fails only because an instance has claimed or released the ledger meanwhile.
const MAX_CLAIM_ATTEMPTS: usize = 3;

#[derive(Debug, Clone, Copy, Default)]
pub struct RestoreOptions {
    /// Sell again even where confirmed changes are lost.
    pub accept_loss: bool,
    /// Make this Redis the ledger's writer although another one is.
    pub take_over: bool,
}

/// Repairs a shop that exists. It cannot sell.
pub struct Restorer {
    shop: ShopMetadata,
    partitions: Vec<RepairPartition>,
    ledger: Option<Ledger>,
    options: RestoreOptions,
}

impl Restorer {
    /// Upgrades the shop if necessary. Partitions that Redis lacks are created as stopped.
    pub async fn open(
        redis: &Redis,
        postgres: Option<Postgres>,
        settings: &Settings,
        options: RestoreOptions,
    ) -> Result<Self, Error> {
        // With an accepted loss, the shop may be adopting another ledger.
        let accepts_other_ledger = options.accept_loss && postgres.is_some();
        let discovery = Discovery::new(redis, postgres, settings);
        discovery.reject_misconfigured_redis().await?;
        let validate = |finding: &Finding| finding.require_shop(accepts_other_ledger);
        let opened = discovery
            .open_for_writing(InitialState::DataLost, validate)
            .await?;
        let writers = discovery.create_writers(&opened.partitions);
        Ok(Self {
            shop: opened.metadata,
            partitions: writers.into_iter().map(RepairPartition::new).collect(),
            ledger: discovery.into_ledger(),
            options,
        })
    }

    /// Safe to repeat or to interrupt.
    pub async fn restore_shop(&self) -> Result<RestoreReport, Error> {
        let mut report = RestoreReport::default();
        // Checked for all partitions first, so that a refusal changes none.
        let mut roles = Vec::new();
        for partition in &self.partitions {
            partition.wait_for_replicas().await?;
            roles.push(self.check_ledger(partition).await?);
        }
        report.is_copy = !self.options.take_over && roles.iter().any(|role| !role.is_writer());
        let foreign_partitions: Vec<_> = (self.partitions.iter().zip(roles))
            .filter_map(|(partition, role)| (role == Role::Other).then_some(partition.number()))
            .collect();
        if let Some(ledger) = &self.ledger
            && self.options.take_over
            && !foreign_partitions.is_empty()
        {
            report.is_old_writer_stopped =
                Some(request_release(ledger, &foreign_partitions).await?);
        }
        for partition in &self.partitions {
            report.has_rebuilt_index |= partition.commit(IndexSegments).await?;
            let has_gap = match &self.ledger {
                Some(ledger) if report.is_copy => {
                    update_copy(partition, ledger, &self.shop.id, &mut report).await?;
                    continue;
                }
                Some(ledger) => {
                    self.restore_from_ledger(partition, ledger, &mut report)
                        .await?
                }
                None => self.restore_from_stream(partition, &mut report).await?,
            };
            self.resolve_gap(partition, has_gap, &mut report).await?;
        }
        Ok(report)
    }

    /// Fails unless the partition may be restored with the given ledger, or without one.
    async fn check_ledger(&self, partition: &RepairPartition) -> Result<Role, Error> {
        let Some(ledger) = &self.ledger else {
            return partition
                .require_no_ledger()
                .await
                .map(|()| Role::Candidate);
        };
        let Comparison {
            position,
            redis,
            is_foreign,
            role,
            result,
            ..
        } = Comparison::read(partition, ledger, &self.shop.id).await?;
        // As when the shop was given an empty database by mistake, and now returns to its ledger.
        let is_start_of_history = position.has_events
            && redis.has_entry
            && redis.is_process_verified()
            && position.cursor.ms >= redis.trimmed_ms;
        match result {
            Err(_) if is_foreign => Err(AdmissionError::ForeignLedger.into()),
            Err(error) if !self.options.accept_loss && !is_start_of_history => Err(error.into()),
            // Found now, so that a take-over that must fail does not stop the writer.
            Ok(()) if redis.is_behind() && position.get_gap_until_ms() > 0 => {
                Err(AdmissionError::LedgerIncomplete.into())
            }
            _ => Ok(role),
        }
    }

    /// Returns whether changes may be lost.
    async fn restore_from_ledger(
        &self,
        partition: &RepairPartition,
        ledger: &Ledger,
        report: &mut RestoreReport,
    ) -> Result<bool, Error> {
        let (epoch, shop) = self.attach_ledger(partition, ledger, report).await?;
        let Comparison {
            position, redis, ..
        } = Comparison::read(partition, ledger, &self.shop.id).await?;
        let has_lost_events = redis.lost_events_until > position.cursor;
        if has_lost_events && !self.options.accept_loss {
            // The stock still counts those sales, so it is left as it is.
            report.add_lost_events(partition.number(), position.cursor, redis.lost_events_until);
            return Ok(false);
        }
        let planner = Planner {
            partition,
            ledger: Some(ledger),
            shop: &shop,
            redis: &redis,
            accept_loss: self.options.accept_loss,
        };
        // Without `meta`, nothing shows what else Redis has lost.
        let may_lack_changes = redis.is_behind() || redis.has_lost_meta();
        let mut plan = planner
            .plan_restore(position.get_gap_until_ms() == 0)
            .await?;
        if plan == Plan::Rebuild {
            let mut session = RestoreSession::pause(partition, EventSource::Ledger).await?;
            // Redis may have continued to sell after it rolled back. Those sales are real too.
            export_missing_entries(partition, ledger, epoch, EntryId::default()).await?;
            match rebuild_partition(partition, Some(ledger), &shop, &mut session, report).await {
                // The dropped change may be a sale, whose units would go on sale again.
                Ok(true) if may_lack_changes => session.run_step(RestoreAction::Stop).await?,
                Ok(_) => {}
                // Nothing has been cleared, and the lost keys keep the partition stopped.
                Err(Error::Admission(AdmissionError::LedgerIncomplete)) if !redis.is_behind() => {
                    session.resume_sales().await?;
                    session = RestoreSession::new(partition, EventSource::Ledger);
                    plan = planner.plan_restore(false).await?;
                }
                Err(error) => return Err(error),
            }
            session.resume_sales().await?;
        } else {
            export_missing_entries(partition, ledger, epoch, position.cursor.get_successor())
                .await?;
            // The missing entry may be present again, as after loading a newer backup.
            RestoreSession::new(partition, EventSource::Ledger)
                .resume_sales()
                .await?;
        }
        partition.edit_meta(MetaEdit::SetCopy(false)).await?;
        Ok(may_lack_changes
            || has_lost_events
            || plan == Plan::ContinueWithoutKeys
            || redis.meta.get_missing_entry().is_some())
    }

    /// Makes this Redis the ledger's writer, and binds the two. Returns its epoch and the shop's configuration.
    async fn attach_ledger(
        &self,
        partition: &RepairPartition,
        ledger: &Ledger,
        report: &mut RestoreReport,
    ) -> Result<(i64, ShopMetadata), Error> {
        let number = partition.number();
        for _ in 0..MAX_CLAIM_ATTEMPTS {
            let comparison = Comparison::read(partition, ledger, &self.shop.id).await?;
            // A writer that is active again has been restored since it was asked to stop.
            let is_released = comparison.position.writer.state != WriterState::Active;
            if !(comparison.role.is_writer() || self.options.take_over && is_released) {
                break;
            }
            let Comparison {
                position,
                redis,
                result,
                ..
            } = &comparison;
            let is_new_ledger = result.is_err() || position.registration.is_none();
            let has_gap = is_new_ledger && position.cursor.ms < redis.trimmed_ms;
            ledger
                .register_shop(&self.shop, if has_gap { redis.trimmed_ms } else { 0 })
                .await?;
            report.adopted_ledger |= result.is_err();
            let Some(epoch) = comparison.claim_ledger(ledger, number).await? else {
                continue;
            };
            if result.is_err() && redis.has_entry {
                export_missing_entries(partition, ledger, epoch, EntryId::default()).await?;
            }
            let position = ledger.read_position(number).await?;
            record_unexported_loss(partition, &position).await?;
            let registration = position.registration;
            let registration = registration.ok_or(Fault::RestoreSuperseded)?;
            // An empty Redis or an old backup has neither the ledger's id nor the last configuration.
            partition
                .edit_meta(MetaEdit::SetLedger(&registration.ledger_id))
                .await?;
            partition
                .edit_meta(MetaEdit::SetConfig(&registration.shop))
                .await?;
            partition.edit_meta(MetaEdit::SetWriterEpoch(epoch)).await?;
            return Ok((epoch, registration.shop));
        }
        Err(Fault::RestoreSuperseded.into())
    }

    /// Without a ledger, only what is derived from the stream can be rebuilt. Returns whether changes may be lost.
    async fn restore_from_stream(
        &self,
        partition: &RepairPartition,
        report: &mut RestoreReport,
    ) -> Result<bool, Error> {
        let redis = partition.describe(EntryId::default()).await?;
        let plan = match redis.meta.get_pause_reason() {
            Some(reason) if EventSource::Stream.has_written(reason) => Plan::Rebuild,
            // The stream itself is only partly rebuilt.
            Some(_) => return Err(AdmissionError::Paused.into()),
            None => {
                let planner = Planner {
                    partition,
                    ledger: None,
                    shop: &self.shop,
                    redis: &redis,
                    accept_loss: self.options.accept_loss,
                };
                planner.plan_repair(redis.trimmed_ms == 0).await?
            }
        };
        if plan == Plan::Rebuild {
            let mut session = RestoreSession::pause(partition, EventSource::Stream).await?;
            rebuild_partition(partition, None, &self.shop, &mut session, report).await?;
            // A stopped partition stays so: nothing here shows that it has every sale.
            if redis.meta.get_missing_entry().is_some() {
                session.run_step(RestoreAction::Stop).await?;
            }
            session.resume_sales().await?;
        }
        // Nothing records that Redis is a backup, so `accept_loss` is taken to mean that.
        Ok(self.options.accept_loss)
    }

    /// Reports the period in which changes may be lost, and restarts the partition if that is accepted.
    async fn resolve_gap(
        &self,
        partition: &RepairPartition,
        has_gap: bool,
        report: &mut RestoreReport,
    ) -> Result<(), Error> {
        let redis = partition.describe(EntryId::default()).await?;
        let missing_entry = redis.meta.get_missing_entry();
        if !has_gap && missing_entry.is_none() {
            return Ok(());
        }
        report.gaps.push(Gap {
            partition: partition.number(),
            has_until: redis.newest_entry.get_time(),
            // `RestoreAction::Stop` stores the next id, which no instance has confirmed.
            confirmed_until: missing_entry
                .filter(|&entry| entry != redis.newest_entry.get_successor())
                .and_then(EntryId::get_time),
        });
        match self.options.accept_loss {
            true => partition.commit(AcceptLoss).await?,
            false => report.is_stopped |= missing_entry.is_some(),
        }
        Ok(())
    }
}

/// Stops the partition if an instance has reported an entry that neither store has, and whose loss is not accepted.
async fn record_unexported_loss(
    partition: &RepairPartition,
    position: &LedgerPosition,
) -> Result<(), Error> {
    let entry = position.confirmed_entry;
    let redis = partition.describe(entry).await?;
    let is_lost = entry > position.cursor && !redis.has_entry;
    if is_lost
        && entry.ms >= redis.meta.get_loss_accepted_ms()
        && Some(entry) > redis.meta.get_missing_entry()
    {
        partition
            .edit_meta(MetaEdit::SetMissingEntry(entry))
            .await?;
    }
    Ok(())
}
