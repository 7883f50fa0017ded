//! One item's counts as a lane of the race or of the user's own load, with a description of any
//! violation.

use axum::Json;
use axum::extract::Query;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use crate::history::checkers::{Discrepancies, Label, Severity, Verdict, check_counts};
use crate::strategy::Counts;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct LaneCounts {
    pub stocked: u64,
    pub sold: u64,
    pub remaining: u64,
    /// Only the shop holds units.
    pub held: u64,
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Lane {
    #[serde(flatten)]
    counts: LaneCounts,
    /// What is written past the stock line.
    excess: Option<String>,
    /// Why the counts do not add up, if they do not.
    note: Option<String>,
    pub label: Label,
}

impl Lane {
    /// Counts alone never give a good label, because they do not show whether two orders
    /// overlapped.
    pub fn from_counts(counts: LaneCounts) -> Self {
        let violations = check_counts(&Counts {
            stocked: counts.stocked,
            remaining: counts.remaining,
            sold: counts.sold.saturating_add(counts.held),
        });
        let discrepancies = Discrepancies::from_violations(&violations);
        let explain_lost_updates = || {
            format!(
                "{} sold, but the stock went down by only {}. Buyers overwrote each other's writes. Lost updates in this sale: {}.",
                HumanCount(counts.sold),
                HumanCount(counts.stocked.saturating_sub(counts.remaining)),
                HumanCount(discrepancies.lost_updates),
            )
        };
        let oversold = HumanCount(discrepancies.oversold);
        Self {
            counts,
            excess: (discrepancies.oversold > 0).then(|| format!("+{oversold} oversold")),
            note: (discrepancies.lost_updates > 0).then(explain_lost_updates),
            label: match violations.is_empty() {
                true => Label::new(Severity::Inconclusive, "No damage so far"),
                false => Verdict::from_violations(&violations).to_bench_label(),
            },
        }
    }

    /// The lane of a sell-out that has ended, with the audit's `label`.
    pub fn from_audit(counts: LaneCounts, label: Label) -> Self {
        let mut lane = Self::from_counts(counts);
        if let (Some(note), Some(_), 1..) = (&mut lane.note, &lane.excess, counts.remaining) {
            *note += " The race stopped this sale before the stock reached 0.";
        }
        Self { label, ..lane }
    }
}

/// Judges counts that the page has read. It reads no store, so it needs no access token.
pub(super) async fn get_lane(Query(counts): Query<LaneCounts>) -> Json<Lane> {
    Json(Lane::from_counts(counts))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_counts(stocked: u64, sold: u64, remaining: u64, held: u64) -> LaneCounts {
        LaneCounts {
            stocked,
            sold,
            remaining,
            held,
        }
    }

    #[test]
    fn consistent_counts_are_inconclusive() {
        for counts in [build_counts(10, 3, 7, 0), build_counts(10, 3, 5, 2)] {
            let lane = Lane::from_counts(counts);
            assert_eq!(lane.label.severity, Severity::Inconclusive);
            assert_eq!((lane.excess, lane.note), (None, None));
        }
    }

    #[test]
    fn overselling_with_stock_remaining_is_explained() {
        let lane = Lane::from_audit(
            build_counts(200, 2049, 153, 0),
            Verdict::Oversold.to_bench_label(),
        );
        assert_eq!(lane.excess.unwrap(), "+1,849 oversold");
        assert_eq!(
            lane.note.unwrap(),
            "2,049 sold, but the stock went down by only 47. Buyers overwrote each other's writes. \
             Lost updates in this sale: 2,002. The race stopped this sale before the stock reached 0."
        );
    }
}
