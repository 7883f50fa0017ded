//! Explains a finding to the user. Each sentence is derived from recorded events, never from the
//! strategy's known properties.

mod safeguard;
mod violation;

pub(super) use self::violation::explain_cause;
use crate::history::checkers::{Finding, Verdict};
use crate::history::{EventKind, TimelineEvent};
use crate::strategy::Counts;

/// Describes each violation, or the safeguard that held, or why `finding` is inconclusive.
pub(super) fn explain_finding(
    finding: &Finding,
    events: &[TimelineEvent],
    stock: &Counts,
) -> String {
    let mut sentences: Vec<_> = (finding.violations.iter())
        .map(|it| violation::describe_violation(it, events, stock))
        .collect();
    match finding.verdict {
        Verdict::Safe => {
            sentences.extend(safeguard::explain_best_safeguard(events));
            sentences.extend(safeguard::explain_unprotected_write(events));
        }
        Verdict::NeverMet => sentences.push(
            "The buyers never met: no order started during another order's sale. Any strategy passes that."
                .into(),
        ),
        Verdict::Unfinished => sentences.push(match events.last().and_then(|it| it.holder) {
            Some(holder) => format!("Nothing has gone wrong so far, but {holder}'s lock is still there."),
            None => "Nothing has gone wrong so far, but the orders did not finish.".into(),
        }),
        _ => {}
    }
    sentences.extend(events.iter().filter_map(|event| match &event.kind {
        EventKind::MoveNotMade { line, written } => Some(format!(
            "The move `{written}` (line {line}) was not made: it had nothing to act on."
        )),
        _ => None,
    }));
    if finding.violations.is_empty() {
        sentences.push(violation::describe_counts(stock));
    }
    sentences.join(" ")
}
