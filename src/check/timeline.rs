//! Shortens a run's timeline to the commands that matter, and prints it.

use std::collections::HashSet;
use std::fmt::{self, Formatter};

use super::explain::{find_stale_update, list_wrong_resources};
use super::profile::Profile;
use super::run::{Record, Step};
use super::stores::get_subject;
use crate::history::{EventKind, TimelineEvent};

/// A timeline with no more commands than this is shown whole.
const MAX_UNFOLDED_COMMANDS: usize = 12;
const TEXT_WIDTH: usize = 54;
const STORE_WIDTH: usize = 25;

/// Replaces each sequence of commands that touch neither the stock nor a lock with one event. Returns
/// the events, and the new index of the event of `marked_step`.
pub fn fold_timeline(
    record: &Record,
    profile: &Profile,
    marked_step: Option<usize>,
) -> (Vec<TimelineEvent>, Option<usize>) {
    // A stale update is a likelier cause than the rows that show its effect.
    let stale_update = find_stale_update(record).filter(|_| profile.stock_resources.is_empty());
    let mut differing = match &stale_update {
        Some(update) => vec![update.resource],
        None => list_wrong_resources(record),
    };
    // With no rows to go by, whatever one actor reads and another modifies may matter.
    if differing.is_empty() && profile.stock_resources.is_empty() {
        let is_read_by_other = |step: &Step, resource| {
            record.steps.iter().any(|it| {
                it.actor != step.actor
                    && it.footprint.modified.is_empty()
                    && it.footprint.reads.contains(resource)
            })
        };
        let contested = record.steps.iter().flat_map(|step| {
            step.footprint
                .modified
                .iter()
                .filter(move |it| is_read_by_other(step, it))
        });
        differing.extend(contested);
    }
    let is_notable = |it: &&Step| it.was_blocked || it.has_lost_reply || it.footprint.is_deadlock;
    let locking = record
        .steps
        .iter()
        .zip(&record.steps[1.min(record.steps.len())..]);
    let locking = locking
        .filter(|(before, it)| it.holds_lock && !(before.holds_lock && before.actor == it.actor));
    let locking = locking
        .map(|(_, it)| it)
        .chain(record.steps.first().filter(|it| it.holds_lock));
    let subjects = record
        .steps
        .iter()
        .filter(is_notable)
        .chain(locking)
        .flat_map(list_subjects);
    let subjects: HashSet<_> = subjects
        .chain(
            profile
                .stock_resources
                .iter()
                .chain(differing)
                .map(|it| get_subject(it)),
        )
        .collect();
    let is_relevant =
        |step: &&Step| is_notable(step) || list_subjects(step).any(|it| subjects.contains(it));
    let marked = marked_step.and_then(|index| record.steps[index].event_index);
    let mut folded: HashSet<_> = record
        .steps
        .iter()
        .filter(|it| !is_relevant(it))
        .filter_map(|it| it.event_index)
        .collect();
    let snapshot = stale_update.and_then(|it| record.steps[it.snapshot?].event_index);
    folded.retain(|&index| {
        record.steps.len() > MAX_UNFOLDED_COMMANDS && ![marked, snapshot].contains(&Some(index))
    });

    let mut events = Vec::new();
    let mut new_marked = None;
    let indexed: Vec<_> = record.events.iter().enumerate().collect();
    let is_same_fold = |one: &(usize, &TimelineEvent), other: &(usize, &TimelineEvent)| {
        folded.contains(&one.0) && folded.contains(&other.0) && one.1.buyer == other.1.buyer
    };
    for chunk in indexed.chunk_by(is_same_fold) {
        let (index, event) = chunk[chunk.len() - 1];
        new_marked = new_marked.or((Some(index) == marked).then_some(events.len()));
        events.push(match chunk.len() {
            1 => event.clone(),
            count => {
                let kind = EventKind::Folded { count };
                TimelineEvent {
                    text: kind.describe(event.buyer),
                    kind,
                    ..event.clone()
                }
            }
        });
    }
    (events, new_marked)
}

/// The keys and tables that a command names or changes. Those that it reaches by a foreign key are left out.
fn list_subjects(step: &Step) -> impl Iterator<Item = &str> {
    let footprint = &step.footprint;
    let written = footprint
        .writes
        .iter()
        .map(|it| &it.resource)
        .chain(&footprint.modified);
    let read = footprint
        .reads
        .iter()
        .filter(|_| footprint.writes.is_empty());
    written.chain(read).map(|it| get_subject(it))
}

/// One row for each event, in at most 120 columns.
pub fn write_timeline(
    out: &mut Formatter<'_>,
    events: &[TimelineEvent],
    marked: Option<usize>,
    shows_stock: bool,
) -> fmt::Result {
    writeln!(out, "    ms  who  {:TEXT_WIDTH$}  store", "")?;
    writeln!(
        out,
        "------  ---  {:-<TEXT_WIDTH$}  {:-<STORE_WIDTH$}",
        "", ""
    )?;
    let mut before: Option<&TimelineEvent> = None;
    for (index, event) in events.iter().enumerate() {
        let mut changes = Vec::new();
        if shows_stock
            && before.is_none_or(|it| (it.remaining, it.sold) != (event.remaining, event.sold))
        {
            changes.push(format!("stock {}, sold {}", event.remaining, event.sold));
        }
        if before.and_then(|it| it.holder) != event.holder {
            changes.push(format!(
                "lock: {}",
                event.holder.map_or("free".into(), String::from)
            ));
        }
        before = Some(event);
        let options = textwrap::Options::new(TEXT_WIDTH).subsequent_indent("  ");
        let lines = textwrap::wrap(
            &event.text,
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        );
        let marker = if marked == Some(index) {
            "<== it goes wrong here"
        } else {
            ""
        };
        let store = format!("{} {marker}", changes.join("; "));
        let first = lines.first().map_or("", |it| it);
        let row = format!(
            "{:6}  {:3}  {first:TEXT_WIDTH$}  {}",
            event.at_ms,
            event.buyer.unwrap_or(' '),
            store.trim()
        );
        writeln!(out, "{}", row.trim_end())?;
        lines
            .iter()
            .skip(1)
            .try_for_each(|line| writeln!(out, "{:13}{line}", ""))?;
    }
    Ok(())
}
