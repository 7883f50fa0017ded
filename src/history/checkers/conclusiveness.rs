//! Detects a timeline that has no violation but is inconclusive: serial orders pass with any lock.

use std::collections::HashSet;

use super::Verdict;
use crate::history::{EventKind, TimelineEvent};

/// Returns the reason why a `timeline` without violations cannot be reported as safe.
pub(super) fn find_inconclusive_verdict(timeline: &[TimelineEvent]) -> Option<Verdict> {
    let is_skipped_move = |it: &TimelineEvent| matches!(it.kind, EventKind::MoveNotMade { .. });
    if timeline.iter().any(is_skipped_move) {
        Some(Verdict::MoveNotMade)
    } else if !is_finished(timeline) {
        Some(Verdict::Unfinished)
    } else if !has_contention(timeline) {
        Some(Verdict::NeverMet)
    } else {
        None
    }
}

/// Whether no order is still running, no lock is still held, and at least one order got a response.
fn is_finished(timeline: &[TimelineEvent]) -> bool {
    let mut running = HashSet::new();
    let mut has_response = false;
    for event in timeline {
        match event.kind {
            EventKind::Asked { .. } => _ = running.insert(event.buyer),
            EventKind::Answered { .. } | EventKind::ReplyLost | EventKind::Killed { .. } => {
                running.remove(&event.buyer);
            }
            _ => {}
        }
        has_response |= matches!(event.kind, EventKind::Answered { .. });
    }
    let is_locked = |last: &TimelineEvent| last.holders.iter().any(Option::is_some);
    has_response && running.is_empty() && !timeline.last().is_some_and(is_locked)
}

/// Whether an order started while another was between its start and its unlock (or its write, if it
/// has no lock). A killed order never leaves that interval. A buyer also contends with itself by
/// re-entering its lock, or by retrying an order that has sold.
fn has_contention(timeline: &[TimelineEvent]) -> bool {
    let mut in_critical_section = HashSet::new();
    let mut locked = HashSet::new();
    let mut sold = HashSet::new();
    for TimelineEvent { buyer, kind, .. } in timeline {
        match kind {
            EventKind::Reentered => return true,
            EventKind::Asked { .. } if !in_critical_section.is_empty() || sold.contains(buyer) => {
                return true;
            }
            EventKind::Asked { .. } => _ = in_critical_section.insert(buyer),
            EventKind::Acquired { .. } => _ = locked.insert(buyer),
            EventKind::Wrote { .. } => {
                sold.insert(buyer);
                if !locked.contains(buyer) {
                    in_critical_section.remove(buyer);
                }
            }
            EventKind::Released { .. } | EventKind::Answered { .. } | EventKind::ReplyLost => {
                in_critical_section.remove(buyer);
            }
            _ => {}
        }
    }
    false
}
