//! The one decision whether an instance may send a write to a partition.
//!
//! It covers what the instance has observed. What can change between two checks, such as the
//! partition's newest entry, is checked atomically with each write, by `storage/prelude/guard.lua`.

use super::replica_rule::ReplicaRequirement;
use crate::inventory::AdmissionError;

/// The latest result of each check.
#[derive(Clone)]
pub(super) struct Evidence {
    /// From the primary and its replicas: which replicas must acknowledge a write.
    pub servers: Result<ReplicaRequirement, AdmissionError>,
    /// Whether the data is in this version's format, and a rollback of it would have been noticed.
    pub history: Result<(), AdmissionError>,
    /// Whether the ledger belongs with this Redis. [`AdmissionError::Unchecked`] until it has responded.
    pub ledger: Result<(), AdmissionError>,
}

/// What could show that this Redis process has the shop's whole history.
#[derive(Debug, Clone, Copy)]
pub(super) struct HistorySources {
    /// This instance has accepted the process before, as by a comparison with the ledger.
    pub is_process_admitted: bool,
    /// An instance that accepted the process has marked it in Redis.
    pub is_process_verified: bool,
    /// This instance has followed the history without a pause. The guard requires its newest entry.
    pub has_current_entry: bool,
    /// The ledger, which may know a newer entry, was asked and did not respond in time.
    pub is_ledger_unavailable: bool,
    pub is_ledger_configured: bool,
    /// Whether Redis says that the shop has a ledger.
    pub is_ledger_bound: bool,
    pub is_copy: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            servers: Err(AdmissionError::Unchecked),
            history: Err(AdmissionError::Unchecked),
            ledger: Err(AdmissionError::Unchecked),
        }
    }
}

impl Evidence {
    /// Returns which replicas must acknowledge a write, or why none may be sent.
    pub fn admit_write(&self) -> Result<ReplicaRequirement, AdmissionError> {
        use AdmissionError::{LedgerBehind, OtherLedger, Unchecked};
        match &self.ledger {
            Ok(()) | Err(Unchecked) => {}
            // These say nothing against Redis, so they stop only the export.
            Err(OtherLedger | LedgerBehind) if self.history.is_ok() => {}
            Err(error) => return Err(error.clone()),
        }
        let requirement = self.servers.clone()?;
        self.history.clone().map(|()| requirement)
    }
}

impl HistorySources {
    pub fn check_history(self) -> Result<(), AdmissionError> {
        // Without a ledger Redis has the only copy, so there is nothing to compare it with.
        let has_ledger = self.is_ledger_configured || self.is_ledger_bound;
        let has_evidence = self.is_process_admitted
            || self.is_process_verified && (self.is_ledger_configured || self.has_current_entry)
            || self.has_current_entry && self.is_ledger_unavailable;
        if self.is_copy {
            Err(AdmissionError::NotWriter)
        } else if has_evidence || !has_ledger {
            Ok(())
        } else if self.is_ledger_configured {
            Err(AdmissionError::HistoryUnverified)
        } else {
            Err(AdmissionError::LedgerRequired)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_passing_evidence() -> Evidence {
        Evidence {
            servers: Ok(ReplicaRequirement::from_count(2)),
            history: Ok(()),
            ..Evidence::default()
        }
    }

    #[test]
    fn a_write_is_admitted_only_after_the_servers_and_the_history_have_passed_their_checks() {
        let unchecked = Evidence::default();
        let only_servers = Evidence {
            history: unchecked.history.clone(),
            ..create_passing_evidence()
        };
        let only_history = Evidence {
            servers: unchecked.servers.clone(),
            ..create_passing_evidence()
        };
        for evidence in [unchecked, only_servers, only_history] {
            assert_eq!(evidence.admit_write(), Err(AdmissionError::Unchecked));
        }
        assert_eq!(
            create_passing_evidence().admit_write(),
            Ok(ReplicaRequirement::from_count(2))
        );
    }

    #[test]
    fn healthy_servers_do_not_outweigh_a_ledger_that_has_another_shop_or_another_writer() {
        let admit = |error| {
            Evidence {
                ledger: Err(error),
                ..create_passing_evidence()
            }
            .admit_write()
        };
        for error in [AdmissionError::ForeignLedger, AdmissionError::NotWriter] {
            assert_eq!(admit(error.clone()), Err(error));
        }
        assert!(admit(AdmissionError::OtherLedger).is_ok());
    }

    #[test]
    fn a_shop_that_has_a_ledger_sells_only_on_evidence_about_this_process() {
        for bits in 0..128 {
            let sources = HistorySources {
                is_process_admitted: bits & 1 != 0,
                is_process_verified: bits & 2 != 0,
                has_current_entry: bits & 4 != 0,
                is_ledger_unavailable: bits & 8 != 0,
                is_ledger_configured: bits & 16 != 0,
                is_ledger_bound: bits & 32 != 0,
                is_copy: bits & 64 != 0,
            };
            let is_admitted = sources.check_history().is_ok();
            let has_ledger = sources.is_ledger_configured || sources.is_ledger_bound;
            let is_new_process = !sources.is_process_admitted && !sources.is_process_verified;
            assert!(!(is_admitted && sources.is_copy), "{sources:?}");
            assert!(is_admitted || has_ledger || sources.is_copy, "{sources:?}");
            // The instance's own entry is enough only if the ledger cannot offer a newer one.
            if has_ledger && is_new_process && !sources.is_copy {
                let expected = sources.has_current_entry && sources.is_ledger_unavailable;
                assert_eq!(is_admitted, expected, "{sources:?}");
            }
            // A new instance that was not given the ledger.
            if has_ledger
                && !(sources.is_ledger_configured
                    || sources.has_current_entry
                    || sources.is_process_admitted)
            {
                assert!(!is_admitted, "{sources:?}");
            }
        }
    }
}
