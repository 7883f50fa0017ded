//! Explains why a timeline has no violation.

use super::violation::format_buyer;
use crate::history::{EventKind, LossCause, TimelineEvent};

/// Describes the highest-ranked safeguard among `events`.
pub(super) fn explain_best_safeguard(events: &[TimelineEvent]) -> Option<String> {
    let ranked = (0..events.len()).filter_map(|index| rank_safeguard(events, index));
    ranked
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, reason)| reason)
}

/// Describes the first event at which the stock was unprotected, and only the interleaving
/// prevented a lost update.
pub(super) fn explain_unprotected_write(events: &[TimelineEvent]) -> Option<String> {
    let has_segments = events
        .iter()
        .any(|it| matches!(it.kind, EventKind::Picked { .. }));
    let has_token =
        |it: &TimelineEvent| matches!(it.kind, EventKind::Acquired { token: Some(_), .. });
    let is_fenced = events.iter().any(has_token);
    let mut previous_holders = None;
    let risk = events.iter().find_map(|event| {
        let holders = previous_holders
            .replace(&event.holders)
            .unwrap_or(&event.holders);
        let buyer = format_buyer(event.buyer);
        match event.kind {
            EventKind::Wrote { .. }
                if !is_fenced && !holders.is_empty() && !holders.contains(&event.buyer) =>
            {
                Some(format!("{buyer} wrote after it had lost its lock."))
            }
            EventKind::Acquired { .. }
                if !has_segments && event.holders.iter().flatten().count() > 1 =>
            {
                Some(format!(
                    "{buyer} got its own instance's mutex while another buyer was inside."
                ))
            }
            _ => None,
        }
    });
    risk.map(|risk| format!("But {risk} Another order of steps would lose an update."))
}

/// Ranks and describes the event at `index`, if it is a safeguard. The lowest rank is the best.
fn rank_safeguard(events: &[TimelineEvent], index: usize) -> Option<(u8, String)> {
    let event = &events[index];
    let earlier = &events[..index];
    let later = &events[index + 1..];
    let buyer = format_buyer(event.buyer);
    let holder = format_buyer(event.holder);
    let is_own = |it: &&TimelineEvent| it.buyer == event.buyer;
    let mut rest_of_order = (later.iter().filter(is_own))
        .take_while(|it| !matches!(it.kind, EventKind::Answered { .. }));
    let is_loss_of = |buyer: Option<char>, it: &TimelineEvent| matches!(it.kind, EventKind::LockGone { whose, .. } if Some(whose) == buyer);
    let concerns_lock =
        |it: &&TimelineEvent| it.holder != event.holder || it.kind == EventKind::Waiting;
    let has_same_holder = |it: &TimelineEvent| it.holder == event.holder;
    Some(match event.kind {
        EventKind::Refused | EventKind::ReadRefused if event.holder == event.buyer => (
            0,
            format!(
                "The store refused {buyer}, although {buyer} had the lock. After the fault, an old holder had the higher token."
            ),
        ),
        EventKind::ReadRefused => (
            0,
            format!("The store refused {buyer}'s read, because its fencing token was old."),
        ),
        // Under `SERIALIZABLE`, MySQL does not wait for the other's write.
        EventKind::Refused
            if !earlier
                .iter()
                .any(|it| matches!(it.kind, EventKind::Wrote { .. }))
                && earlier.iter().any(|it| it.kind == EventKind::Blocked) =>
        {
            (
                0,
                format!(
                    "The store refused {buyer}'s write, because another buyer had read the same stock."
                ),
            )
        }
        EventKind::Refused => (0, format!("The store refused {buyer}'s stale write.")),
        EventKind::Answered { replayed: true, .. } => {
            (0, format!("{buyer}'s retry got the first answer again."))
        }
        _ if event.kind.is_response("limit_reached") => (
            0,
            format!("{buyer} was refused, because its customer had a coupon."),
        ),
        EventKind::Read { stock: 0 }
            if rest_of_order.any(|it| matches!(it.kind, EventKind::Picked { .. })) =>
        {
            (
                0,
                format!("{buyer} found its segment empty, and tried another."),
            )
        }
        _ if event.kind.is_response("lease_lost") => (
            1,
            format!("{buyer} saw that it had lost the lock, and wrote nothing."),
        ),
        EventKind::Reentered if !earlier.iter().any(|it| is_loss_of(event.buyer, it)) => {
            (2, format!("{buyer} got its own lock again."))
        }
        EventKind::Released { whose: None } if event.holder.is_some() => (
            2,
            format!("{buyer}'s late unlock did not delete {holder}'s lock."),
        ),
        EventKind::LockKept { whose } if !later.iter().any(|it| is_loss_of(Some(whose), it)) => (
            3,
            format!("{whose}'s watchdog renewed the lease, so the lock did not expire."),
        ),
        _ if event.kind.is_response("unavailable") => (
            4,
            format!("{buyer} was refused, because a server was not available."),
        ),
        EventKind::Fault { .. }
            if later
                .iter()
                .find(concerns_lock)
                .is_some_and(has_same_holder) =>
        {
            (
                4,
                format!("{holder} still had the lock after the fault, so the next buyer waited."),
            )
        }
        EventKind::Waiting if event.holder != event.buyer => {
            (5, format!("{buyer} waited while {holder} held the lock."))
        }
        EventKind::Blocked => (
            5,
            format!("{buyer} waited for a row that another transaction had locked."),
        ),
        EventKind::LockGone {
            whose,
            cause: LossCause::Expired,
        } => (
            6,
            format!("{whose}'s lock expired, so it did not stay for ever."),
        ),
        EventKind::LockGone {
            whose,
            cause: LossCause::Disconnected,
        } => (
            6,
            format!("{whose}'s connection closed, so the database released its lock."),
        ),
        EventKind::Wrote { .. }
            if events
                .iter()
                .all(|it| !matches!(it.kind, EventKind::Read { .. })) =>
        {
            (
                7,
                "The check and the write were one step in the store.".into(),
            )
        }
        _ => return None,
    })
}
