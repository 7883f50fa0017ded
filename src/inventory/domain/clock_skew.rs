//! Converts a hold's expiry time to Redis's clock, while the shop's clock is ahead of that.
//!
//! The shop's clock never goes back. After Redis's has, it runs at [`CATCH_UP_RATE`] until they meet.

use jiff::Timestamp;
use serde::Deserialize;

use super::{EventId, to_timestamp};

/// The same rate as in `storage/prelude/state.lua`.
const CATCH_UP_RATE: f64 = 0.9;

/// The last period in which holds were placed with the shop's clock ahead. Both times are that clock's.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct ClockSkew {
    since_ms: i64,
    until_ms: i64,
}

impl ClockSkew {
    /// What Redis's clock will show when the hold `order` expires.
    pub fn to_wall_time(self, order: EventId, expires_at: Timestamp) -> Timestamp {
        let remaining_ms = self.until_ms - expires_at.as_millisecond();
        match order.entry.ms >= self.since_ms && remaining_ms > 0 {
            true => to_timestamp(self.until_ms - (remaining_ms as f64 / CATCH_UP_RATE) as i64),
            false => expires_at,
        }
    }
}
