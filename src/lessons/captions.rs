//! Derives each caption of a finished play from the events around it.
//!
//! An event's default text and note describe its usual case. They are replaced wherever the
//! timeline can differ from that case.

use super::order::{list_earlier_in_order, list_later_in_order};
use crate::history::{EventKind, LossCause, TimelineEvent};
use crate::strategy::{Row, Server};

pub(super) fn derive_captions(events: &mut [TimelineEvent], row: &Row) {
    for index in 0..events.len() {
        events[index].note = derive_note(events, index, row);
        if let Some(text) = derive_text(events, index, row) {
            events[index].text = text;
        }
    }
}

/// `None` if the event's own text is accurate.
fn derive_text(events: &[TimelineEvent], index: usize, row: &Row) -> Option<String> {
    let event = &events[index];
    match event.kind {
        EventKind::Waiting if event.holder == event.buyer => Some("waits for itself".into()),
        EventKind::Read { .. } if row.has_unit_rows() => Some("locks a unit's row".into()),
        EventKind::Wrote { .. } if row.has_unit_rows() => Some("deletes that row".into()),
        EventKind::LockGone {
            whose,
            cause: LossCause::CleanedUp,
        } if row.get_lock_server().is_sql() => Some(format!("{whose} has rolled back")),
        // A minority of the servers can still have the key of a lock that is lost.
        EventKind::Released { whose: None } if row.server == Server::Redlock => {
            let replies = events[..index].iter().rev().map_while(|it| match &it.kind {
                EventKind::Command { reply, .. } => Some(reply),
                _ => None,
            });
            match replies.filter(|reply| *reply == "1").count() {
                0 => None,
                1 => Some("unlocks only 1 server".into()),
                count => Some(format!("unlocks only {count} servers")),
            }
        }
        _ => None,
    }
}

fn derive_note(events: &[TimelineEvent], index: usize, row: &Row) -> Option<&'static str> {
    let event = &events[index];
    let default_note = event.note;
    let is_write =
        |it: &TimelineEvent| matches!(it.kind, EventKind::Wrote { .. } | EventKind::Refused);
    let is_read = |it: &TimelineEvent| matches!(it.kind, EventKind::Read { .. });
    let later = || list_later_in_order(events, index);
    let sends_write = later().take_while(|it| !is_read(it)).any(is_write);
    match event.kind {
        EventKind::Waiting if event.holder == event.buyer => {
            Some("The lock is taken, and this buyer is its holder.")
        }
        EventKind::Read { .. } if row.has_unit_rows() => Some("Other buyers skip that row."),
        EventKind::Read { stock: 0 } => Some("That is too few to sell one."),
        EventKind::Read { .. } | EventKind::Worked => default_note.filter(|_| sends_write),
        EventKind::LeaseLost if sends_write => default_note,
        EventKind::LeaseLost if list_earlier_in_order(events, index).any(is_write) => {
            Some("The write was sent before this.")
        }
        EventKind::LeaseLost => Some("This order sends no write."),
        EventKind::Refused => {
            let is_own_read = |it: &&TimelineEvent| it.buyer == event.buyer && is_read(it);
            let mut since_read = (events[..index].iter().rev()).take_while(|it| !is_own_read(it));
            default_note.filter(|_| since_read.any(|it| is_read(it) || is_write(it)))
        }
        EventKind::Paused { .. } => {
            let renews = row.properties.is_some_and(|lock| lock.renewal);
            let is_holder = event.buyer.is_some() && event.holder == event.buyer;
            (default_note.filter(|_| renews && is_holder)).or(Some("The whole process stops."))
        }
        EventKind::LockGone {
            cause: LossCause::Forgotten,
            ..
        } if row.server == Server::Redlock => {
            Some("Less than a majority of the servers have the lock now.")
        }
        EventKind::LockKept { whose } => {
            let is_renewal =
                |it: &TimelineEvent| it.kind == EventKind::Renewed { whose: Some(whose) };
            default_note.filter(|_| events[..index].iter().any(is_renewal))
        }
        _ => default_note,
    }
}
