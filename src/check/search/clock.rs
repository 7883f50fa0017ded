//! Tests that making a lease expire is the same as waiting for it. It is not for an order that reads
//! its own clock, so such an order is played in real time, with the fault at each of its commands.

use std::time::Duration;

use anyhow::bail;

use super::Search;
use crate::check::command::Shape;
use crate::check::explain::FindingKey;
use crate::check::explorer::{A, hash_value};
use crate::check::report::Finding;
use crate::check::response::Outcome;
use crate::check::run::{LeaseResult, Record, Timing, UNSEEN_LEASE};
use crate::check::schedule::{CheckFault, Schedule};
use crate::history::checkers::Verdict;

/// A client may time out if a command is held for longer.
const MAX_HELD_TIME: Duration = Duration::from_millis(1500);
const MAX_ATTEMPTS: usize = 3;

/// Of the runs with the fault at one command of `A`, that in which `A` got furthest.
#[derive(Clone)]
pub(super) struct Sample {
    schedule: Schedule,
    /// `A`'s command at the fault.
    site: Shape,
    lease: Duration,
    behaviour: Behaviour,
}

/// Whether `A` succeeded, and its commands.
type Behaviour = (bool, Vec<Shape>);

fn extract_behaviour(record: &Record) -> Behaviour {
    let is_sold = record
        .responses
        .first()
        .is_some_and(|it| it.outcome == Outcome::Sold);
    let steps = record.steps.iter().filter(|it| it.actor == A);
    (is_sold, steps.map(|it| it.shape.clone()).collect())
}

impl Search<'_, '_> {
    pub(super) fn collect_sample(&mut self, record: &Record, schedule: &Schedule) {
        let Some((lease, &(position, ref site))) = record.skipped_time.zip(record.fault.as_ref())
        else {
            return;
        };
        let behaviour = extract_behaviour(record);
        let key = (self.scenario.map(|_| schedule.variant), position);
        let get_rank = |it: &Behaviour| (it.0, it.1.len());
        if record.steps[..position].iter().all(|it| it.actor == A)
            && self
                .samples
                .get(&key)
                .is_none_or(|it| get_rank(&it.behaviour) < get_rank(&behaviour))
        {
            self.samples.insert(
                key,
                Sample {
                    schedule: schedule.clone(),
                    site: site.clone(),
                    lease,
                    behaviour,
                },
            );
        }
    }

    pub(super) async fn replay_samples(&mut self, fault: CheckFault) -> anyhow::Result<()> {
        let samples = Vec::from_iter(self.samples.clone());
        for samples in samples.chunk_by(|one, other| one.0.0 == other.0.0) {
            for (index, ((variant, _), sample)) in samples.iter().enumerate() {
                if !self.state.findings.is_empty()
                    || self
                        .state
                        .bounds
                        .excluded_sites
                        .contains(&hash_value(&sample.site))
                {
                    break;
                }
                if sample.lease > self.harness.spec.lease.unwrap_or(UNSEEN_LEASE) {
                    self.state.unawaited_lease = Some(sample.lease);
                    break;
                }
                let schedule = Schedule {
                    fault,
                    ..sample.schedule.clone()
                };
                let record = self.replay_sample(&schedule, sample).await?;
                if record.is_wrong() {
                    let finding = Finding::from_record(&schedule, &record, self.harness);
                    self.add_finding(
                        FindingKey::from_record(fault, &record),
                        finding,
                        Duration::ZERO,
                    );
                } else if record.lease == LeaseResult::Renewed {
                    self.state.has_renewed_lease = true;
                    break;
                } else if extract_behaviour(&record) != sample.behaviour {
                    let note = "The order reads its own clock. What it then does was played once for each command";
                    self.state.notes.entry(note.to_owned()).or_insert(schedule);
                } else if index == 0 {
                    // A delay at the first command reaches each test of the clock after it.
                    self.samples.retain(|it, _| it.0 != *variant);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns a run in real time that is evidence: it went wrong, or it reached the fault and was correct.
    async fn replay_sample(
        &mut self,
        schedule: &Schedule,
        sample: &Sample,
    ) -> anyhow::Result<Record> {
        let fault = schedule.fault;
        (self.progress)(format!("{fault}: waiting for a lease in real time"));
        for attempt in 0..MAX_ATTEMPTS {
            // Holding a command may hold up the watchdog, or make the client time out.
            let needs_stop =
                fault == CheckFault::Slow && (sample.lease > MAX_HELD_TIME) != (attempt == 1);
            let timing = if needs_stop {
                Timing::RealWithStop
            } else {
                Timing::Real
            };
            let (record, _) = self.replay_once(schedule, timing).await?;
            let is_correct = record.verdict == Verdict::Safe;
            // An order that notices the delay may end before the command at which the fault was to be.
            let has_waited = needs_stop || record.fault.is_some();
            if record.is_wrong()
                || record.lease == LeaseResult::Renewed
                || (is_correct && has_waited)
            {
                return Ok(record);
            }
        }
        bail!("--replay {schedule} could not be played in real time in {MAX_ATTEMPTS} tries")
    }
}
