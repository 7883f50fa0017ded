//! Decides what `restore` may do with a partition. It writes nothing.

use super::audit::audit_partition;
use super::audit_report::AuditReport;
use crate::inventory::domain::ShopMetadata;
use crate::inventory::durability::RepairPartition;
use crate::inventory::ledger::Ledger;
use crate::inventory::storage::Description;
use crate::inventory::{AdmissionError, Error};

#[derive(PartialEq, Eq)]
pub(super) enum Plan {
    Keep,
    Rebuild,
    /// Keys are lost that cannot be rebuilt, and the operator has accepted that.
    ContinueWithoutKeys,
}

pub(super) struct Planner<'a> {
    pub partition: &'a RepairPartition,
    pub ledger: Option<&'a Ledger>,
    pub shop: &'a ShopMetadata,
    pub redis: &'a Description,
    pub accept_loss: bool,
}

impl Planner<'_> {
    /// For a partition that has a ledger.
    pub async fn plan_restore(&self, is_ledger_complete: bool) -> Result<Plan, Error> {
        let redis = self.redis;
        let needs_ledger = redis.is_behind() || redis.has_lost_meta() || redis.has_lost_segment();
        if needs_ledger && is_ledger_complete {
            Ok(Plan::Rebuild)
        } else if redis.is_behind() {
            Err(AdmissionError::LedgerIncomplete.into())
        } else {
            self.plan_repair(is_ledger_complete).await
        }
    }

    /// Audits a partition that has its newest entry, and decides what its findings allow.
    pub async fn plan_repair(&self, has_all_events: bool) -> Result<Plan, Error> {
        let mut audit = AuditReport::default();
        audit.findings.is_history_missing = !has_all_events || self.redis.has_lost_segment();
        if !audit.findings.is_history_missing {
            audit_partition(self.partition, self.ledger, self.shop, &mut audit).await?;
        }
        let findings = audit.findings;
        let has_lost_keys = !self.redis.lost_keys.is_empty();
        if findings.is_history_missing {
            match has_lost_keys {
                true if self.accept_loss => Ok(Plan::ContinueWithoutKeys),
                true => Err(AdmissionError::HistoryIncomplete.into()),
                false => Ok(Plan::Keep),
            }
        } else if findings.is_history_suspect && !self.accept_loss {
            Err(AdmissionError::UnsafeRebuild.into())
        } else if has_lost_keys || findings.has_damaged_record || findings.is_history_suspect {
            Ok(Plan::Rebuild)
        } else {
            Ok(Plan::Keep)
        }
    }
}
