//! What the page says when a game is over.
//!
//! A game passes only if its history shows the strategy's safeguard acting.

use serde::Serialize;

use crate::history::checkers::{
    ExclusionFailure, Label, Severity, Verdict, find_exclusion_failures,
};
use crate::history::{EventKind, LossCause, TimelineEvent};
use crate::lessons::{Recording, Subject};
use crate::strategy::{Phase, Row, Server, Variant};

#[derive(Debug, Serialize)]
pub struct Ending {
    pub is_won: bool,
    pub label: Label,
    pub text: String,
}

impl Ending {
    /// A pure function of `recording`.
    pub fn from_recording(subject: Subject, recording: Recording<'_>) -> Self {
        let events = recording.events;
        let finding = recording.judge(None);
        let counts = recording.get_counts();
        let is_won = counts.sold > counts.stocked;
        let failures = find_exclusion_failures(events);
        let mut sentences = describe_lock_events(subject.row, events);
        sentences.extend(failures.iter().map(|&it| describe_failure(it, events)));
        sentences.dedup();

        let (label, conclusion) = if is_won {
            let text = format!("There was one unit, and {subject} sold it to both buyers.");
            (Label::new(Severity::Fail, "You sold it twice!"), text)
        } else if finding.verdict.get_severity() == Severity::Fail {
            (
                finding.verdict.to_lesson_label(),
                recording.explain(&finding),
            )
        } else {
            judge_undamaged(subject, recording, finding.verdict, &failures)
        };
        sentences.push(conclusion);
        Self {
            is_won,
            label,
            text: sentences.join(" "),
        }
    }
}

pub(super) fn is_fenced(Subject { row, variant }: Subject) -> bool {
    row.properties.is_some_and(|lock| lock.fencing) && variant != Some(Variant::Unfenced)
}

/// The label and the last sentence of a game that violated no property.
fn judge_undamaged(
    subject: Subject,
    recording: Recording<'_>,
    verdict: Verdict,
    failures: &[ExclusionFailure],
) -> (Label, String) {
    let events = recording.events;
    let build_untested = |reason: &str, text: &str| {
        let label = Label::new(Severity::Inconclusive, format!("Not tested: {reason}"));
        (label, format!("{text} The hint has moves to try."))
    };
    let is_refused = |it: &ExclusionFailure| {
        matches!(
            it,
            ExclusionFailure::Overlap {
                refusal_index: Some(_),
                ..
            }
        )
    };
    let has_unrefused_failure = !failures.iter().all(is_refused);
    if has_unrefused_failure && !is_fenced(subject) {
        let label = "The lock failed, but nothing was sold twice";
        let text = "Other moves can sell the unit twice.";
        return (Label::new(Severity::Inconclusive, label), text.into());
    }
    if recording.get_counts().sold == 0 {
        return build_untested("nothing was sold", "No buyer wrote the stock.");
    }
    let evidence = match verdict {
        Verdict::Safe => find_evidence(subject.row, events),
        Verdict::NeverMet => {
            let text = "No order started during another order's sale. Any strategy passes that.";
            return build_untested("the buyers never met", text);
        }
        _ => return build_untested("the orders did not finish", "Nothing went wrong so far."),
    };
    let evidence = match evidence {
        _ if is_fenced(subject) && (failures.is_empty() || has_unrefused_failure) => {
            let is_write =
                |it: &ExclusionFailure| matches!(it, ExclusionFailure::UnlockedWrite { .. });
            let text = match failures.iter().any(is_write) {
                true => "The store refuses a fencing token only after it has seen a higher one.",
                false => "The store never had to refuse an old fencing token.",
            };
            return build_untested("the fencing token", text);
        }
        _ if is_fenced(subject) => "The fencing token protected the stock.",
        Some(evidence) => evidence,
        None if subject.row.properties.is_some() => {
            return build_untested("the lock", "The lock never had to stop a buyer.");
        }
        None => return build_untested("a conflicting write", "No two writes competed."),
    };
    let label = format!("These moves did not break {subject}");
    let text = format!("{evidence} One game does not prove that a strategy is safe.");
    (Label::new(Severity::Pass, label), text)
}

/// Describes the safeguard of `row` that acted in `events`, other than a fencing token.
fn find_evidence(row: &Row, events: &[TimelineEvent]) -> Option<&'static str> {
    let find_index = |test: fn(&EventKind) -> bool| events.iter().position(|it| test(&it.kind));
    let is_blocked = |it: &TimelineEvent| it.kind == EventKind::Waiting && it.holder != it.buyer;
    let loss_index = find_index(|it| {
        matches!(
            it,
            EventKind::LockGone {
                cause: LossCause::Expired | LossCause::Disconnected,
                ..
            }
        )
    });
    let is_acquired_after = |index: usize| {
        (events[index..].iter()).any(|it| matches!(it.kind, EventKind::Acquired { .. }))
    };
    if row.properties.is_some() && events.iter().any(is_blocked) {
        Some("The lock kept the second buyer out.")
    } else if loss_index.is_some_and(is_acquired_after) {
        Some("The lock did not stay with its absent holder, so the sale went on.")
    } else if find_index(|it| *it == EventKind::Refused).is_some() {
        Some("The store refused a write, because the stock had changed since its read.")
    } else if find_index(|it| *it == EventKind::Blocked).is_some() {
        Some("The database made a buyer wait for a row that the other had locked.")
    } else if row.find_step_index(Phase::Read).is_none()
        && find_index(|it| it.is_response("sold_out")).is_some()
    {
        Some(
            "The check and the write were one step in the store, so the second buyer got \"sold out\".",
        )
    } else {
        None
    }
}

fn was_killed(buyer: char, events: &[TimelineEvent]) -> bool {
    (events.iter()).any(|it| it.buyer == Some(buyer) && matches!(it.kind, EventKind::Killed { .. }))
}

/// One sentence for each wait for the lock, each renewal that outlasted a lease, and each loss.
fn describe_lock_events(row: &Row, events: &[TimelineEvent]) -> Vec<String> {
    let describe = |(index, event): (usize, &TimelineEvent)| match event.kind {
        EventKind::LockGone {
            cause: LossCause::CleanedUp,
            ..
        } => None,
        EventKind::LockGone {
            whose,
            cause: LossCause::Disconnected,
        } => Some(format!(
            "{whose} was killed, so its connection closed and {} released its lock.",
            if row.server == Server::Mysql {
                "MySQL"
            } else {
                "Postgres"
            }
        )),
        EventKind::LockGone { whose, .. } if was_killed(whose, &events[..index]) => {
            Some(format!("{whose} was killed, and its lock expired."))
        }
        EventKind::LockGone { whose, .. } => Some(format!("{whose}'s lock expired.")),
        EventKind::LockKept { whose } => Some(format!("{whose} renewed its lease.")),
        EventKind::Waiting if event.holder != event.buyer => {
            let (buyer, holder) = event.buyer.zip(event.holder)?;
            Some(format!("{buyer} waited while {holder} held the lock."))
        }
        _ => None,
    };
    events.iter().enumerate().filter_map(describe).collect()
}

fn describe_failure(failure: ExclusionFailure, events: &[TimelineEvent]) -> String {
    let (first, second, refusal_index) = match failure {
        ExclusionFailure::UnlockedWrite { buyer } => {
            return format!("{buyer} wrote after it had lost its lock.");
        }
        ExclusionFailure::Overlap {
            first,
            second,
            refusal_index,
        } => (first, second, refusal_index),
    };
    let overlap = format!("{first} and {second} were both inside the lock.");
    let Some(index) = refusal_index else {
        return overlap;
    };
    let operation = match events[index].kind {
        EventKind::ReadRefused => "read",
        _ => "write",
    };
    let find_token = |buyer| {
        let own = events[..index].iter().filter(|it| it.buyer == Some(buyer));
        own.rev().find_map(|it| match it.kind {
            EventKind::Acquired { token, .. } => token,
            EventKind::TokenRaised { token } => Some(token),
            _ => None,
        })
    };
    let reason = find_token(first)
        .zip(find_token(second))
        .map(|(old, new)| format!(": its fencing token was {old}, and {second}'s was {new}"));
    let reason = reason.unwrap_or_default();
    format!("{overlap} The store refused {first}'s {operation}{reason}.")
}
