//! Judges a scenario's run: by its invariants, and by its serial runs.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use tokio::time::Instant;

use super::{Run, Timing, select_operation};
use crate::check::action::Action;
use crate::check::command::abbreviate_text;
use crate::check::explorer::{A, B};
use crate::check::response::{OrderResponse, Outcome};
use crate::check::serial_runs::UNREPEATABLE;
use crate::check::spec::{Invariant, Scenario};
use crate::history::EventKind;
use crate::history::checkers::Verdict;

impl Run<'_, '_> {
    pub(super) async fn judge_invariants(
        &mut self,
        scenario: &Scenario,
    ) -> anyhow::Result<Verdict> {
        if self.timing != Timing::Shortened {
            self.restart_crashed_copy().await?;
            self.run_workers_until(Instant::now() + self.get_recovery_time())
                .await?;
            self.record.has_restarted |= self.is_damaged();
        }
        for (number, Invariant { reader, min, max }) in (1..).zip(&scenario.invariants) {
            let value = self
                .harness
                .read_number(reader)
                .await
                .with_context(|| format!("invariant {number}"))?;
            if !(min..=max).contains(&&value) {
                let limit = match value {
                    _ if min == max => min.to_string(),
                    _ if value < *min => format!("at least {min}"),
                    _ => format!("at most {max}"),
                };
                let quoted = match reader.actions.last() {
                    Some(Action::Sql(sql)) => format!(", `{}`,", abbreviate_text(sql)),
                    Some(Action::Redis(words)) => {
                        format!(", `{}`,", abbreviate_text(&words.join(" ")))
                    }
                    _ => String::new(),
                };
                let description =
                    format!("Invariant {number}{quoted} gave {value}, and must be {limit}.");
                let resources = match self.timing {
                    Timing::Shortened => BTreeSet::new(),
                    _ => self.harness.trace_reader(reader).await?.resources,
                };
                self.record.violation = Some((description, resources));
                return Ok(Verdict::InvariantViolated);
            }
        }
        Ok(Verdict::Safe)
    }

    /// Whether a request ran `SKIP LOCKED` after the other had, and that one did not succeed.
    fn has_skipped_freed_rows(&self) -> bool {
        let steps = self.record.steps.iter().filter(|it| it.actor <= B);
        let mut skipping = steps.filter(|it| {
            it.request
                .to_string()
                .to_uppercase()
                .contains(" SKIP LOCKED")
        });
        skipping.next().is_some_and(|first| {
            self.actors[first.actor].get_outcome() != Outcome::Sold
                && skipping.any(|it| it.actor != first.actor)
        })
    }

    pub(super) async fn compare_with_serial_runs(&mut self) -> anyhow::Result<()> {
        let Some((scenario, changes)) = self.harness.get_scenario().zip(self.record.changes.take())
        else {
            return Ok(());
        };
        let missing = OrderResponse::from_failure("it was not sent");
        let responses = [A, B].map(|it| {
            self.actors[select_operation(it, self.record.stocked)]
                .response
                .as_ref()
                .unwrap_or(&missing)
        });
        let has_lease_ended = self
            .record
            .lock_ends
            .iter()
            .any(|it| it.1.removed_by.is_none());
        self.record.mismatch = self
            .harness
            .find_mismatch(scenario, responses, changes, has_lease_ended)
            .await?;
        // This run is itself a serial one, so a difference is no race.
        let turns = self.record.decisions.chunk_by(PartialEq::eq);
        let events = self.record.events.iter();
        let before_response =
            events.take_while(|it| !matches!(it.kind, EventKind::Answered { .. }));
        let requests = before_response.filter(|it| matches!(it.kind, EventKind::Asked { .. }));
        let is_serial = turns.count() == 2
            && requests.count() == 1
            && !has_lease_ended
            && self.record.fault.is_none();
        if let Some(mismatch) = self.record.mismatch.as_ref().filter(|_| is_serial) {
            bail!("{UNREPEATABLE}: {}", mismatch.differences[0].text);
        }
        if self.record.mismatch.is_some() && self.has_skipped_freed_rows() {
            self.record.mismatch = None;
            let cause =
                "A request skipped rows that a failed one had locked, which no serial run does";
            match scenario.invariants.is_empty() {
                true => {
                    _ = self
                        .harness
                        .profile
                        .gaps
                        .insert(format!("{cause}. Add `invariants` to judge such runs"))
                }
                false => self
                    .record
                    .notes
                    .push(format!("{cause}, so only the invariants judged it")),
            }
        }
        let has_endless_lock = self
            .record
            .remaining_locks
            .iter()
            .any(|it| it.expires.is_none());
        self.record.verdict = match self.record.mismatch {
            None => Verdict::Safe,
            Some(_) if has_endless_lock => Verdict::Stuck,
            Some(_) => Verdict::NotSerializable,
        };
        Ok(())
    }
}
