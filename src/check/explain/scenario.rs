//! Explains a scenario's failed run. No count says which commands matter, so the wrong rows do.

use std::collections::BTreeSet;

use super::advice::OLD_SNAPSHOT;
use super::{Diagnosis, describe_old_snapshot, find_snapshot_step};
use crate::check::oracle::Mismatch;
use crate::check::run::{Record, Step};
use crate::check::schedule::ACTOR_NAMES;
use crate::check::stores::get_subject;
use crate::history::checkers::Verdict;

const MAX_SUGGESTED_PATTERNS: usize = 8;

/// A write of data that its actor had read without seeing another actor's write. Each step is an index.
pub struct StaleUpdate<'a> {
    pub resource: &'a String,
    read: usize,
    /// The step that took the read's snapshot, if the other write came between those two.
    pub snapshot: Option<usize>,
    write: usize,
}

/// The resources that differ from the nearest serial run, or that the failed invariant reads.
pub fn list_wrong_resources(record: &Record) -> Vec<&String> {
    let differences = record.mismatch.iter().flat_map(|it| &it.differences);
    let differing = differences
        .map(|it| &it.resource)
        .filter(|it| !it.is_empty());
    differing
        .chain(record.violation.iter().flat_map(|it| &it.1))
        .collect()
}

/// The first stale update of a wrong resource, or else of any that is no lock.
pub fn find_stale_update(record: &Record) -> Option<StaleUpdate<'_>> {
    let steps = &record.steps;
    let wrong = list_wrong_resources(record);
    let updates = (0..steps.len()).flat_map(|index| {
        steps[index]
            .footprint
            .modified
            .iter()
            .map(move |it| (index, it))
    });
    let stale = updates.filter_map(|(write, resource)| {
        let actor = steps[write].actor;
        // Most new rows do not depend on the rows that were read.
        let is_insert = steps[write]
            .request
            .name()
            .to_uppercase()
            .starts_with("INSERT");
        if record.lock_resources.contains(resource)
            || (is_insert
                && record
                    .violation
                    .as_ref()
                    .is_none_or(|it| !it.1.contains(resource)))
        {
            return None;
        }
        let is_read = |it: &Step| {
            it.actor == actor
                && it.footprint.modified.is_empty()
                && it.footprint.reads.contains(resource)
        };
        let is_other_write = |it: &Step| {
            it.actor != actor
                && it
                    .footprint
                    .writes
                    .iter()
                    .any(|it| it.resource == *resource)
        };
        let mut reads = (0..write).filter(|&it| is_read(&steps[it]));
        let from_snapshot = reads.clone().find_map(|read| {
            let snapshot = find_snapshot_step(steps, read)?;
            steps[snapshot..read]
                .iter()
                .any(is_other_write)
                .then_some((read, Some(snapshot)))
        });
        let too_early = reads
            .next()
            .filter(|&it| steps[it..write].iter().any(is_other_write));
        let (read, snapshot) = from_snapshot.or(too_early.map(|it| (it, None)))?;
        Some(StaleUpdate {
            resource,
            read,
            snapshot,
            write,
        })
    });
    stale.min_by_key(|it| !wrong.contains(&it.resource))
}

pub fn diagnose_scenario(record: &Record) -> Option<Diagnosis> {
    let update = find_stale_update(record).filter(|_| !record.differs_in_responses_only())?;
    let cause = format!(
        "{} read `{}` without seeing another request's write, and then wrote it.",
        ACTOR_NAMES[record.steps[update.write].actor],
        get_subject(update.resource)
    );
    Some(match update.snapshot {
        Some(index) => {
            let reason = describe_old_snapshot(&record.steps[update.read], &record.steps[index]);
            (
                format!("{cause} {reason}"),
                Some(OLD_SNAPSHOT),
                Some(update.write),
            )
        }
        None => (cause, None, Some(update.write)),
    })
}

pub fn describe_scenario(record: &Record) -> String {
    match (&record.violation, &record.mismatch, record.verdict) {
        (Some((violation, _)), ..) => violation.clone(),
        (
            _,
            Some(Mismatch {
                serial_order,
                differences,
            }),
            Verdict::NotSerializable,
        ) => {
            let patterns: Option<BTreeSet<_>> =
                differences.iter().map(|it| it.pattern.as_ref()).collect();
            let hint = patterns
                .filter(|it| it.len() <= MAX_SUGGESTED_PATTERNS)
                .map(|it| {
                    format!(
                        " If that data is harmless, add `ignore = {:?}`.",
                        Vec::from_iter(it)
                    )
                });
            format!(
                "No run of these requests one at a time ends like this. The nearest is: {serial_order}.{}",
                hint.unwrap_or_default()
            )
        }
        (_, None, Verdict::Stuck) => "A request never completed.".to_owned(),
        (.., Verdict::Safe) => "It ends like a run of these requests one at a time.".to_owned(),
        _ => String::new(),
    }
}
