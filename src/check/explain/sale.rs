//! Explains a sale whose stock is wrong.

use super::advice::{
    Advice, EARLY_READ, EARLY_UNLOCK, FALSE_REFUSAL, OLD_SNAPSHOT, PARTIAL_WRITE, PAUSED, RACE,
    RESENT, SHORT_LEASE, WRONG_RELEASE,
};
use super::{Diagnosis, describe_old_snapshot, find_snapshot_step, quote_step};
use crate::check::command::runs_script;
use crate::check::explorer::{A, ActorId};
use crate::check::profile::Profile;
use crate::check::response::Outcome;
use crate::check::run::{Record, Step};
use crate::check::schedule::{ACTOR_NAMES, CheckFault};
use crate::check::stores::LockEnd;
use crate::history::checkers::Verdict;

struct Analysis<'a> {
    fault: CheckFault,
    record: &'a Record,
    profile: &'a Profile,
}

pub fn diagnose_sale(fault: CheckFault, record: &Record, profile: &Profile) -> Option<Diagnosis> {
    let analysis = Analysis {
        fault,
        record,
        profile,
    };
    (analysis.find_mishandled_reply())
        .or_else(|| analysis.find_stale_write())
        .or_else(|| analysis.find_partial_write())
}

impl Analysis<'_> {
    fn is_stock(&self, resource: &String) -> bool {
        self.profile.stock_resources.contains(resource)
    }

    fn list_steps(&self, actor: ActorId) -> impl DoubleEndedIterator<Item = (usize, &Step)> {
        self.record
            .steps
            .iter()
            .enumerate()
            .filter(move |(_, it)| it.actor == actor)
    }

    fn find_mishandled_reply(&self) -> Option<Diagnosis> {
        let (index, lost) = self
            .list_steps(A)
            .find(|(_, it)| it.has_lost_reply && it.moves_stock)?;
        let cause = format!(
            "A's {} changed the stock, and its reply was lost.",
            quote_step(lost)
        );
        let mut later = self
            .list_steps(A)
            .filter(|(at, it)| *at > index && it.moves_stock);
        let is_refused = self.record.responses.first()?.outcome == Outcome::Refused;
        Some(match later.next() {
            Some((at, again)) if again.shape == lost.shape => (
                format!("{cause} A sent it again, and it changed the stock again."),
                Some(RESENT),
                Some(at),
            ),
            Some((at, other)) => (
                format!(
                    "{cause} A then changed the stock with {}.",
                    quote_step(other)
                ),
                None,
                Some(at),
            ),
            None if is_refused => (
                format!("{cause} A's buyer was then refused."),
                Some(FALSE_REFUSAL),
                Some(index),
            ),
            None => return None,
        })
    }

    /// A read of the stock, a change by another actor, and then a write by the reader.
    fn find_stale_write(&self) -> Option<Diagnosis> {
        let steps = &self.record.steps;
        // A write within a transaction moves the stock only at the commit.
        let is_published = |it: &Step| {
            it.footprint
                .writes
                .iter()
                .any(|it| self.is_stock(&it.resource))
        };
        let modifies_stock = |it: &Step| {
            it.footprint.modified.iter().any(|it| self.is_stock(it))
                && (it.moves_stock || !is_published(it))
        };
        let (read_index, other_index, write_index) = (0..steps.len()).find_map(|write_index| {
            let write = Some(&steps[write_index]).filter(|it| modifies_stock(it))?;
            let mut earlier = self
                .list_steps(write.actor)
                .filter(|(at, _)| *at < write_index);
            let (read_index, _) = earlier.rfind(|(_, it)| {
                !it.moves_stock
                    && it.reply.contains(|it: char| it.is_ascii_digit())
                    && !it.reply.starts_with(char::is_uppercase)
                    && it.footprint.reads.iter().any(|it| self.is_stock(it))
            })?;
            let is_other = |at: &usize| steps[*at].actor != write.actor && steps[*at].moves_stock;
            Some((
                read_index,
                (find_snapshot_step(steps, read_index).unwrap_or(read_index)..write_index)
                    .find(is_other)?,
                write_index,
            ))
        })?;
        let [read, other, write] =
            [read_index, other_index, write_index].map(|index| &steps[index]);
        if let Some(snapshot) =
            find_snapshot_step(steps, read_index).filter(|_| other_index < read_index)
        {
            return Some((
                describe_old_snapshot(read, &steps[snapshot]),
                Some(OLD_SNAPSHOT),
                Some(write_index),
            ));
        }
        let name = ACTOR_NAMES[write.actor];
        let facts = format!(
            "{} changed the stock between {name}'s read, {}, and its write, {}.",
            ACTOR_NAMES[other.actor],
            quote_step(read),
            quote_step(write)
        );
        let (cause, advice) = self.find_lock_failure([read_index, other_index, write_index]);
        Some((format!("{cause}{facts}"), advice, Some(write_index)))
    }

    /// Why no lock kept the two writers of [`find_stale_write`](Self::find_stale_write) apart.
    fn find_lock_failure(
        &self,
        [read_index, other_index, write_index]: [usize; 3],
    ) -> (String, Option<Advice>) {
        let steps = &self.record.steps;
        let write = &steps[write_index];
        // Advice to add a condition is wrong for an order that has one.
        let has_condition = |step: &Step| {
            let text = step.request.tokens.join(" ").to_lowercase();
            let is_conditional =
                runs_script(&step.request) || text.contains(['<', '>']) || text.contains(" and ");
            is_conditional && step.footprint.modified.iter().any(|it| self.is_stock(it))
        };
        let is_unconditional = !self
            .list_steps(write.actor)
            .any(|(_, it)| has_condition(it));
        for index in [write_index, other_index] {
            let actor = steps[index].actor;
            let name = ACTOR_NAMES[actor];
            // A write may release the lock too. That end is recorded before its own step.
            let is_earlier = |(at, end): &&(usize, LockEnd)| {
                end.holder == actor && *at < index + usize::from(end.removed_by.is_none())
            };
            let ends = self
                .record
                .lock_ends
                .iter()
                .filter(is_earlier)
                .map(|(_, end)| end);
            let Some(end) = ends
                .max_by_key(|it| it.removed_by.is_none())
                .filter(|_| !steps[index].holds_lock)
            else {
                continue;
            };
            return match end.removed_by {
                None if self.fault == CheckFault::Pause && actor == A => (
                    format!("{name}'s lease ended while its process was paused. "),
                    is_unconditional.then_some(PAUSED),
                ),
                None => (
                    format!("{name}'s lease ended before its write. "),
                    is_unconditional.then_some(SHORT_LEASE),
                ),
                Some(by) if end.is_overwritten => (
                    format!("{} overwrote {name}'s lock. ", ACTOR_NAMES[by]),
                    None,
                ),
                Some(by) if by == actor => (
                    format!("{name}'s lock was released before its new stock was stored. "),
                    is_unconditional.then_some(EARLY_UNLOCK),
                ),
                Some(by) => (
                    format!("{} removed {name}'s lock. ", ACTOR_NAMES[by]),
                    Some(WRONG_RELEASE),
                ),
            };
        }
        if write.holds_lock && !steps[read_index].holds_lock && steps[other_index].holds_lock {
            return (
                format!(
                    "{} read the stock before it took the lock. ",
                    ACTOR_NAMES[write.actor]
                ),
                Some(EARLY_READ),
            );
        }
        // The plain fix is known only for an order that takes no lock of any kind.
        let mut own_steps = self
            .list_steps(write.actor)
            .filter(|(at, _)| *at < write_index);
        let has_other_guard = own_steps.any(|(_, it)| {
            !it.footprint.writes.is_empty()
                && it
                    .footprint
                    .modified
                    .iter()
                    .all(|it| !it.starts_with("table"))
        });
        (
            String::new(),
            (is_unconditional && !has_other_guard && self.record.fault.is_none()).then_some(RACE),
        )
    }

    fn find_partial_write(&self) -> Option<Diagnosis> {
        let (index, step) = self.list_steps(A).rfind(|(_, it)| it.moves_stock)?;
        let cause = format!(
            "A died after {} had changed one count of the stock.",
            quote_step(step)
        );
        let is_partial =
            self.fault == CheckFault::Crash && !self.record.differing_counts.is_empty();
        is_partial.then_some((cause, Some(PARTIAL_WRITE), Some(index)))
    }
}

pub fn describe_result(record: &Record) -> String {
    if record.verdict == Verdict::Stuck {
        return "A later order could not get through.".to_owned();
    }
    let count = |outcome| {
        record
            .responses
            .iter()
            .filter(|it| it.outcome == outcome)
            .count()
    };
    let sold = match count(Outcome::Sold) {
        0 => "No buyer was",
        1 => "One buyer was",
        2 if record.responses.len() == 2 => "Both buyers were",
        orders => &format!("{orders} buyers were"),
    };
    let unknown = match count(Outcome::Unknown) {
        0 => "",
        1 => ", one outcome is unknown",
        orders => &format!(", {orders} outcomes are unknown"),
    };
    let Record {
        stocked, remaining, ..
    } = record;
    let differences = record.differing_counts.iter().map(|(label, value)| {
        let hint = match label.starts_with("get_other_stock") {
            true => "remove it from the file".to_owned(),
            false => format!("add `ignore = [\"{label}\"]`"),
        };
        format!(" But the count in `{label}` is {value}. If that is only a cache, {hint}.")
    });
    format!(
        "{sold} told \"sold\"{unknown}, and the stock went from {stocked} to {remaining}.{}",
        differences.collect::<String>()
    )
}
