//! The one rule that decides which events may be deleted from Redis.

use std::time::Duration;

use super::EntryId;

/// The time before which a partition's events may be deleted from Redis.
///
/// - The ledger has them: `ledger_cursor` is its last entry, and that entry stays.
/// - Their idempotency keys have expired.
/// - No open hold needs them, so a hold can end while the ledger is unavailable. A hold was placed or
///   extended at most one retention before it ends.
pub fn get_cutoff_ms(
    ledger_cursor: EntryId,
    now_ms: i64,
    next_expiry_ms: Option<i64>,
    retention: Duration,
) -> i64 {
    let earliest_expiry_ms = next_expiry_ms.map_or(now_ms, |expiry_ms| expiry_ms.min(now_ms));
    (earliest_expiry_ms - retention.as_millis() as i64).clamp(0, ledger_cursor.ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_stays_until_it_is_copied_and_old_and_no_hold_needs_it() {
        let get_cutoff = |cursor_ms, expiry_ms| {
            get_cutoff_ms(
                EntryId::from_ms(cursor_ms),
                10_000,
                expiry_ms,
                Duration::from_secs(1),
            )
        };
        assert_eq!(get_cutoff(0, None), 0, "nothing is copied");
        assert_eq!(get_cutoff(4000, None), 4000, "the ledger is behind");
        assert_eq!(get_cutoff(9990, None), 9000, "keys are still valid");
        assert_eq!(
            get_cutoff(9990, Some(10_500)),
            9000,
            "the hold is younger than the keys"
        );
        assert_eq!(get_cutoff(9990, Some(7000)), 6000, "the hold is overdue");
        assert_eq!(get_cutoff(9990, Some(500)), 0);
    }
}
