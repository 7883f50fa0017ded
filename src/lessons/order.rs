//! Selects the events of one order from a timeline. Commands are left out.

use crate::history::{EventKind, TimelineEvent};

/// The events of the same order before the one at `index`, newest first.
pub(super) fn list_earlier_in_order(
    events: &[TimelineEvent],
    index: usize,
) -> impl Iterator<Item = &TimelineEvent> {
    take_order(events[..index].iter().rev(), events[index].buyer)
}

/// The events of the same order after the one at `index`, oldest first.
pub(super) fn list_later_in_order(
    events: &[TimelineEvent],
    index: usize,
) -> impl Iterator<Item = &TimelineEvent> {
    take_order(events[index + 1..].iter(), events[index].buyer)
}

fn take_order<'a>(
    events: impl Iterator<Item = &'a TimelineEvent>,
    buyer: Option<char>,
) -> impl Iterator<Item = &'a TimelineEvent> {
    events
        .filter(move |it| it.buyer == buyer && !matches!(it.kind, EventKind::Command { .. }))
        .take_while(|it| !matches!(it.kind, EventKind::Asked { .. }))
}
