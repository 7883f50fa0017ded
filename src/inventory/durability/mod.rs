//! Decides whether a partition may be written, and when a write counts as durable.

mod admission;
mod durability_check;
mod guarded_partition;
mod history_monitor;
mod repair_partition;
mod replica_rule;
mod server_info;
mod writer;

pub use self::durability_check::{DurabilityChecker, DurabilityPolicy};
pub use self::guarded_partition::GuardedPartition;
pub use self::repair_partition::RepairPartition;
pub use self::writer::DurableWriter;
