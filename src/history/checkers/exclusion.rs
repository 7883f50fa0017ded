//! Finds where a lock failed to exclude a buyer, whether or not the stock was damaged.

use std::collections::BTreeSet;

use crate::history::{EventKind, TimelineEvent};

/// A failure of mutual exclusion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExclusionFailure {
    /// `second` acquired the lock before `first` had left its critical section.
    Overlap {
        first: char,
        second: char,
        /// The index of the event at which the store then refused `first`, if it did.
        refusal_index: Option<usize>,
    },
    /// The store accepted a write from `buyer` after `buyer` had lost its lock.
    UnlockedWrite { buyer: char },
}

/// Lists the failures in timeline order. It assumes that all buyers contend for one stock record.
pub fn find_exclusion_failures(timeline: &[TimelineEvent]) -> Vec<ExclusionFailure> {
    let mut in_critical_section = BTreeSet::new();
    let mut without_lock = BTreeSet::new();
    let mut failures = Vec::new();
    for (index, event) in timeline.iter().enumerate() {
        match (&event.kind, event.buyer) {
            (&EventKind::Acquired { from, .. }, Some(second)) => {
                without_lock.extend(from);
                without_lock.remove(&second);
                in_critical_section.insert(second);
                let others = in_critical_section.iter().filter(|&&it| it != second);
                failures.extend(others.map(|&first| ExclusionFailure::Overlap {
                    first,
                    second,
                    refusal_index: find_refusal_index(timeline, index, first),
                }));
            }
            (&EventKind::LockGone { whose, .. }, _) => _ = without_lock.insert(whose),
            (EventKind::Wrote { .. }, Some(buyer)) if without_lock.contains(&buyer) => {
                failures.push(ExclusionFailure::UnlockedWrite { buyer });
            }
            // A commit is both the write and the release.
            (EventKind::Wrote { .. }, Some(buyer)) if !event.holders.contains(&Some(buyer)) => {
                in_critical_section.remove(&buyer);
            }
            (&EventKind::Released { whose }, Some(buyer)) => {
                without_lock.extend(whose.filter(|&whose| whose != buyer));
                in_critical_section.remove(&buyer);
            }
            (
                EventKind::Answered { .. } | EventKind::ReleaseFailed | EventKind::Killed { .. },
                Some(buyer),
            ) => _ = in_critical_section.remove(&buyer),
            _ => {}
        }
    }
    failures
}

/// Searches the rest of the order that `buyer` has open at `start_index`.
fn find_refusal_index(
    timeline: &[TimelineEvent],
    start_index: usize,
    buyer: char,
) -> Option<usize> {
    (start_index..timeline.len())
        .filter(|&index| timeline[index].buyer == Some(buyer))
        .take_while(|&index| !matches!(timeline[index].kind, EventKind::Answered { .. }))
        .find(|&index| {
            matches!(
                timeline[index].kind,
                EventKind::Refused | EventKind::ReadRefused
            )
        })
}
