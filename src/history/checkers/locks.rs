//! Checks, in a timeline, the buyers' lock operations.

use std::collections::HashSet;

use super::Violation;
use crate::history::{EventKind, TimelineEvent};

pub(super) fn check_locks(timeline: &[TimelineEvent]) -> Vec<Violation> {
    let mut violations = Vec::new();
    for (event, TimelineEvent { buyer, kind, .. }) in timeline.iter().enumerate() {
        match kind {
            EventKind::Released { whose } if whose.is_some() && whose != buyer => {
                violations.push(Violation::WrongRelease { event });
            }
            EventKind::Renewed { whose } if whose.is_some() && whose != buyer => {
                violations.push(Violation::WrongRenewal { event });
            }
            EventKind::Deadlocked => violations.push(Violation::Deadlock { event }),
            _ => {}
        }
    }
    violations.extend(find_deadlock(timeline).map(|event| Violation::Stuck { event }));
    violations
}

/// Returns the index of the event that shows a deadlock. A `busy` response alone is not one: a live
/// holder will finish, and a dead holder's lease will expire.
///
/// There are three cases. The holder has exited (killed, or its request completed) and its lock
/// will not expire. The holder itself is refused, when it needs the lock again or a connection. A
/// buyer is refused although no holder was observed.
fn find_deadlock(timeline: &[TimelineEvent]) -> Option<usize> {
    let mut exited = HashSet::new();
    let mut acquired = HashSet::new();
    let mut observed_no_holder = HashSet::new();
    let mut orphaned_lock_index = None;
    for (index, event) in timeline.iter().enumerate() {
        if event.holders.is_empty() || event.holders.iter().any(Option::is_some) {
            observed_no_holder.clear();
        }
        let is_refused = event.kind.is_response("busy") || event.kind == EventKind::Starved;
        if is_refused
            && (orphaned_lock_index.is_some()
                || acquired.contains(&event.buyer)
                || observed_no_holder.contains(&event.buyer))
        {
            return Some(index);
        }
        match event.kind {
            EventKind::Killed { .. } | EventKind::Answered { .. } => _ = exited.insert(event.buyer),
            EventKind::Asked { .. } => {
                exited.remove(&event.buyer);
                acquired.remove(&event.buyer);
                observed_no_holder.insert(event.buyer);
            }
            EventKind::Acquired { .. } => _ = acquired.insert(event.buyer),
            EventKind::LockKept { whose } | EventKind::NeverExpires { whose }
                if exited.contains(&Some(whose)) =>
            {
                orphaned_lock_index.get_or_insert(index);
            }
            // A restart of the lock's server, or a late unlock, has released the lock.
            EventKind::LockGone { .. } => orphaned_lock_index = None,
            _ => {}
        }
    }
    orphaned_lock_index
}
