//! Auditing, restoring and reconfiguring a shop. None of these can sell.

mod audit;
mod audit_report;
mod configure;
mod copy;
mod export;
mod item_verifier;
mod ledger_verifier;
mod plan;
mod projection;
mod rebuild;
mod record_verifier;
mod restore;
mod restore_report;
mod restore_session;
mod take_over;

pub use self::audit::Auditor;
pub use self::audit_report::AuditReport;
pub use self::configure::Configurator;
pub use self::restore::{RestoreOptions, Restorer};
pub use self::restore_report::RestoreReport;
