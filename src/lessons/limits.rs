//! The limits of a lesson's setup and moves.

pub const MAX_INSTANCES: usize = 4;
pub const MAX_STOCK: u64 = 1_000_000;
pub const MAX_SEGMENTS: u16 = 8;
pub const LEASE_MS_RANGE: std::ops::RangeInclusive<u64> = 200..=60_000;
pub const MAX_DELAY_MS: u64 = 10_000;
/// Long enough that no buyer times out on a loaded machine.
pub const MAX_WAIT_MS: u64 = 60_000;
