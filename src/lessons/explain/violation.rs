//! Describes each violation and its cause.

use crate::history::checkers::{Property, PropertyViolation, Verdict};
use crate::history::{EventKind, LossCause, TimelineEvent};
use crate::strategy::Counts;

pub(super) fn describe_counts(stock: &Counts) -> String {
    let stocked = stock.stocked;
    let remaining = stock.remaining;
    format!(
        "{}, and the stock is {remaining} of {stocked}.",
        describe_sales(stock)
    )
}

fn describe_sales(stock: &Counts) -> String {
    match stock.sold {
        0 => "Nothing was sold".into(),
        1 => "1 unit was sold".into(),
        sold => format!("{sold} units were sold"),
    }
}

pub(super) fn format_buyer(buyer: Option<char>) -> String {
    buyer.map_or_else(|| "somebody".into(), String::from)
}

pub(super) fn describe_violation(
    violation: &PropertyViolation,
    events: &[TimelineEvent],
    stock: &Counts,
) -> String {
    let event = &events[violation.event];
    let buyer = format_buyer(event.buyer);
    let holder = format_buyer(event.holder);
    let sales = describe_sales(stock);
    let stocked = stock.stocked;
    let remaining = stock.remaining;
    let buyer_events = || {
        events[..violation.event]
            .iter()
            .rev()
            .filter(|it| it.buyer == event.buyer)
    };
    let has_locked = buyer_events()
        .take_while(|it| !matches!(it.kind, EventKind::Asked { .. }))
        .any(|it| matches!(it.kind, EventKind::Acquired { .. }));
    match (violation.verdict, &event.kind) {
        (_, &EventKind::Released { whose }) => {
            format!(
                "{buyer}'s unlock deleted the lock that {} was holding.",
                format_buyer(whose)
            )
        }
        (_, EventKind::Renewed { .. }) => {
            format!("{buyer}'s watchdog renewed the lock that {holder} was holding.")
        }
        (_, EventKind::Deadlocked) => format!(
            "{buyer} and another buyer each waited for a row that the other had locked. The database rolled {buyer}'s transaction back."
        ),
        (_, EventKind::Starved) => format!(
            "{buyer} held the lock, but got no connection to read with. Only a timeout ended this deadlock, and {buyer} bought nothing."
        ),
        (Verdict::Stuck, _) if has_locked => format!(
            "{buyer} waited for a lock that it held itself. Only a timeout ended this deadlock."
        ),
        (Verdict::Stuck, _) if event.holder.is_none() => {
            format!("{buyer} could not get the lock, although no buyer was holding it.")
        }
        (Verdict::Stuck, _) => format!(
            "{holder} is gone, but its lock is still there. That lock never expires, so nobody else can take it."
        ),
        (Verdict::DoubleSale, _) => format!("{buyer} wanted one unit, but its order sold twice."),
        (Verdict::MissingStock, _)
            if buyer_events().any(|it| matches!(it.kind, EventKind::Wrote { .. })) =>
        {
            format!("{buyer}'s order had already taken a unit, but its retry was refused.")
        }
        (Verdict::OverLimit, _) => {
            format!("{buyer}'s order gave a second coupon to the same customer.")
        }
        (Verdict::FalseSoldOut, _) => {
            format!(
                "{buyer} was told \"sold out\", but the stock was {}.",
                event.remaining
            )
        }
        (Verdict::Oversold, _) => format!("{sales}, but the stock was only {stocked}."),
        (Verdict::LostUpdate, _) => format!(
            "{sales}, but the stock went from {stocked} to {remaining}, not {}.",
            stocked.saturating_sub(stock.sold)
        ),
        _ => format!(
            "The store does not agree with what the buyers were told. {}",
            describe_counts(stock)
        ),
    }
}

/// Why mutual exclusion failed, if that caused `violation`.
pub(in crate::lessons) fn explain_cause(
    violation: &PropertyViolation,
    events: &[TimelineEvent],
) -> Option<String> {
    if violation.property == Property::Retries {
        return Some("To the service, a retry looks like a new order.".into());
    } else if violation.property > Property::Limit {
        return None;
    }
    let before = &events[..=violation.event];
    if before.iter().all(|it| it.holders.is_empty()) {
        return Some("This strategy has no lock, so it breaks even with no fault.".into());
    }
    let has_segments = before
        .iter()
        .any(|it| matches!(it.kind, EventKind::Picked { .. }));
    let continues_after = |whose, since: usize| {
        let mut buyer_events = events[since..].iter().filter(|it| it.buyer == Some(whose));
        buyer_events.any(|it| !matches!(it.kind, EventKind::Killed { .. }))
    };
    before.iter().enumerate().rev().find_map(|(index, event)| match event.kind {
        EventKind::LockGone { whose, cause: LossCause::Expired } if continues_after(whose, index) => {
            Some(format!("{whose}'s lock had expired, but {whose} went on."))
        }
        EventKind::LockGone { whose, cause: LossCause::Forgotten } if continues_after(whose, index) => {
            Some(format!("The lock's server had forgotten {whose}'s lock, but {whose} went on."))
        }
        EventKind::Uncommitted if event.holder != event.buyer => {
            Some(format!("{} no longer had the lock when it committed.", format_buyer(event.buyer)))
        }
        EventKind::Acquired { from: Some(whose), .. } => {
            Some(format!("{} took the lock before {whose}'s lease had ended.", format_buyer(event.buyer)))
        }
        EventKind::Acquired { .. } if event.holders.iter().flatten().count() > 1 => Some(match has_segments {
            true => "Each segment has its own lock, so the two orders did not wait for each other.".into(),
            false => "This strategy has no lock that instances share. Each mutex stops only the buyers of its own process.".into(),
        }),
        _ => None,
    })
}
