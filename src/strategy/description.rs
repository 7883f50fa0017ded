//! The summary and the steps of a strategy, or of one of its variants.

use serde::Serialize;

use super::context::Variant;
use super::row::Phase::{self, Acquire, Read, Release, Write};
use super::row::Row;

/// What a strategy or a variant does, in plain words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Description {
    pub summary: &'static str,
    /// A variant has its strategy's phases, so a step's index is the same in both.
    pub steps: Vec<(Phase, &'static str)>,
}

impl Row {
    /// Describes `variant` of this strategy, or with `None` the strategy itself.
    pub fn describe(&self, variant: Option<Variant>) -> Description {
        let (summary, changed_steps) = variant.map_or((self.summary, &[][..]), get_changes);
        let steps = self.steps.iter().map(|step| {
            let changed = changed_steps.iter().find(|(phase, _)| *phase == step.0);
            *changed.unwrap_or(step)
        });
        Description {
            summary,
            steps: steps.collect(),
        }
    }
}

/// The summary of `variant`, and the steps in which it differs from its strategy.
fn get_changes(variant: Variant) -> (&'static str, &'static [(Phase, &'static str)]) {
    match variant {
        Variant::Unfenced => (
            "The lock gives a fencing token, but the stock never checks it.",
            &[
                (Read, "Read the stock, with no token"),
                (Write, "Write the new stock, with no token"),
            ],
        ),
        Variant::UncheckedRead => (
            "The stock checks the token only at the write. The holder never checks its lease.",
            &[
                (Read, "Read the stock, with no token"),
                (Write, "Write, unless a higher token has written"),
            ],
        ),
        Variant::UncheckedRenewal => (
            "The watchdog lock, with a renewal that does not check the owner.",
            &[(Acquire, "Take the lock; keep renewing it, whoever holds it")],
        ),
        Variant::Pooled => (
            "The watchdog lock, where waiters and the holder share a pool of two connections.",
            &[
                (Acquire, "Take the lock, keeping a connection while waiting"),
                (Read, "Get a pooled connection, and read the stock"),
            ],
        ),
        Variant::OneSegment => (
            "Stock split over segments, where a buyer tries only one.",
            &[
                (Acquire, "Pick one segment, once; take its lock and a token"),
                (Read, "Read that segment; if it is empty, say sold out"),
            ],
        ),
        Variant::Keyed => (
            "Each order has an idempotency key, which the store records together with the sale.",
            &[(Write, "Repeat a known key's answer, or check and write")],
        ),
        Variant::RepeatableRead => (
            "In SQL: read the stock, check it and write it, under REPEATABLE READ.",
            &[(Write, "UPDATE and COMMIT; start again if that is refused")],
        ),
        Variant::UnlockBeforeCommit => (
            "In SQL, with a Redis lock that is released before the transaction commits.",
            &[
                (Write, "UPDATE the row; COMMIT only after the unlock"),
                (Release, "Delete the lock, before the COMMIT"),
            ],
        ),
        Variant::Unsorted => (
            "In SQL: a conditional UPDATE for each item, in the order of the cart.",
            &[(Write, "UPDATE each item's row, as the buyer listed them")],
        ),
    }
}

#[cfg(test)]
mod tests {
    use crate::strategy::TABLE;

    #[test]
    fn each_variant_has_its_own_summary_and_steps_over_the_same_phases() {
        for row in TABLE {
            assert_eq!(row.describe(None).steps, row.steps);
            for &variant in row.variants {
                let description = row.describe(Some(variant));
                assert_ne!(description.summary, row.summary, "{variant}");
                assert_ne!(description.steps, row.steps, "{variant}");
                for (index, &(phase, _)) in description.steps.iter().enumerate() {
                    assert_eq!(row.find_step_index(phase), Some(index), "{variant}");
                }
            }
        }
    }
}
