//! Plays a failed schedule again with real time and real signals. Only that replay is reported.

use std::time::Duration;

use tokio::time::Instant;

use super::Search;
use crate::check::explain::FindingKey;
use crate::check::explorer::{A, Explorer, hash_value};
use crate::check::report::Finding;
use crate::check::response::Outcome;
use crate::check::run::{LeaseResult, Record, Run, Timing};
use crate::check::schedule::{CheckFault, Schedule};
use crate::history::checkers::Verdict;

/// A service that chooses at random may need several replays to choose the same again.
const MIN_REPLAYS: usize = 3;
const MAX_REPLAYS: usize = 10;
const MAX_REPLAY_TIME: Duration = Duration::from_secs(15);
/// After a finding, the search for others takes as long again, within these limits.
const EXTRA_TIME_WITHOUT_FAULT: Duration = Duration::from_millis(300);
const EXTRA_TIME_WITH_FAULT: Duration = Duration::from_secs(8);
const MAX_EXTRA_TIME: Duration = Duration::from_secs(15);
const LONG_EXTRA_TIME: Duration = Duration::from_secs(60);

impl Search<'_, '_> {
    /// Returns whether the run's final state is correct after all. `None` if the run says nothing about
    /// that state, which is then still to be judged.
    pub(super) async fn examine_violation(
        &mut self,
        fault: CheckFault,
        schedule: &Schedule,
        failed: &Record,
        started: Instant,
    ) -> anyhow::Result<Option<bool>> {
        let key = FindingKey::from_record(schedule.fault, failed);
        let extra_time = match fault {
            // That may be harmless, and must not hide wrong rows.
            _ if failed.differs_in_responses_only() => (LONG_EXTRA_TIME, LONG_EXTRA_TIME),
            CheckFault::None => (EXTRA_TIME_WITHOUT_FAULT, MAX_EXTRA_TIME),
            _ => (EXTRA_TIME_WITH_FAULT, MAX_EXTRA_TIME),
        };
        let extra_time = started.elapsed().clamp(extra_time.0, extra_time.1);
        if self.state.findings.iter().any(|it| it.0 == key) {
            return Ok(Some(false));
        }
        if let Some(known) = self.plain_findings.get(&key).cloned() {
            self.add_finding(key, known, extra_time);
            return Ok(Some(false));
        }
        (self.progress)(format!("{fault}: replaying a failed schedule in real time"));
        if failed.verdict == Verdict::Stuck {
            // That shows that an earlier run is not the cause.
            self.harness
                .services
                .iter_mut()
                .for_each(|it| it.needs_warm_up = true);
        }
        let (replay, is_followed) = self
            .replay_until_wrong(schedule, failed.verdict != Verdict::Stuck)
            .await?;
        if replay.is_wrong() {
            let finding = Finding::from_record(schedule, &replay, self.harness);
            if schedule.fault == CheckFault::None {
                self.plain_findings.insert(key.clone(), finding.clone());
            }
            self.add_finding(key, finding, extra_time);
            return Ok(Some(false));
        }
        Ok(self.dismiss_violation(schedule, failed, &replay, is_followed))
    }

    pub(super) fn add_finding(&mut self, key: FindingKey, finding: Finding, extra_time: Duration) {
        let deadline = Instant::now() + extra_time;
        self.state.deadline = Some(self.state.deadline.map_or(deadline, |it| it.min(deadline)));
        self.state.findings.push((key, finding));
    }

    /// A failure that did not recur is dismissed only if the runs show why. Otherwise it is a gap.
    fn dismiss_violation(
        &mut self,
        schedule: &Schedule,
        failed: &Record,
        replay: &Record,
        is_followed: bool,
    ) -> Option<bool> {
        let is_safe = replay.verdict == Verdict::Safe;
        let (before_fault, after_fault) = replay
            .steps
            .split_at(replay.fault.as_ref().map_or(0, |it| it.0));
        let profile = &mut self.harness.profile;
        if replay.lease == LeaseResult::Renewed {
            // A watchdog that runs at one command is taken to have run since the lock was taken.
            let steps = before_fault.iter().filter(|it| it.actor == A);
            self.state
                .bounds
                .excluded_sites
                .extend(steps.map(|it| hash_value(&it.shape)));
            self.state.has_renewed_lease = true;
            return self.exclude_fault_site(failed);
        }
        // Only real time can show that a wait has no end. The search starts again, and waits for it.
        if failed.verdict == Verdict::Stuck
            && !std::mem::replace(&mut profile.waits_in_real_time, true)
        {
            profile.revision += 1;
            return None;
        }
        // On a busy machine a short lease may end by itself. That is what `slow` is for, and this
        // schedule is played again.
        if failed.has_lapsed_lease {
            return None;
        }
        // Given time and a restart, the service has repaired the damage.
        if replay.has_restarted && is_followed && is_safe {
            let note =
                "The data was wrong after the fault, and right once the service had recovered"
                    .to_owned();
            self.state.notes.entry(note).or_insert(schedule.clone());
            return Some(true);
        }
        // The order had its reply, so its client did not time out. It looked at its own clock, and gave up.
        let outcomes = [failed, replay].map(|it| it.responses.first().map(|it| it.outcome));
        let next_step = after_fault.iter().find(|it| it.actor == A);
        if schedule.fault.ends_leases()
            && is_safe
            && outcomes == [Some(Outcome::Sold), Some(Outcome::Refused)]
            && next_step.is_some_and(|it| Some(&it.shape) == failed.fault.as_ref().map(|it| &it.1))
        {
            let note = "In real time, an order that was late gave up by its own clock".to_owned();
            self.state.notes.entry(note).or_insert(schedule.clone());
            return self.exclude_fault_site(failed);
        }
        let hint = match failed.skipped_time {
            Some(_) => ". If the lease is longer than the client's timeouts, try a shorter lease",
            None => "",
        };
        self.state.gaps.push(format!(
            "--replay {schedule} gave `{}` once, but not again in real time{hint}",
            failed.verdict
        ));
        match schedule.fault.ends_leases() {
            true => self.exclude_fault_site(failed),
            false => Some(false),
        }
    }

    fn exclude_fault_site(&mut self, record: &Record) -> Option<bool> {
        let site = record.fault.as_ref().map(|(_, shape)| hash_value(shape));
        self.state.bounds.excluded_sites.extend(site);
        self.explorers.values_mut().for_each(Explorer::clear_plans);
        None
    }

    /// Returns the first replay that is conclusive, or else the last, and whether it followed `schedule`.
    /// Without `repeats`, any replay that follows it is conclusive.
    pub(super) async fn replay_until_wrong(
        &mut self,
        schedule: &Schedule,
        repeats: bool,
    ) -> anyhow::Result<(Record, bool)> {
        let started = Instant::now();
        let mut attempt = 0;
        loop {
            attempt += 1;
            // Holding a command may hold up the watchdog, or make the client time out. Slow work does neither.
            let needs_stop =
                schedule.fault == CheckFault::Slow && attempt >= MIN_REPLAYS && attempt % 2 == 1;
            let timing = if needs_stop {
                Timing::RealWithStop
            } else {
                Timing::Real
            };
            let (record, is_followed) = self.replay_once(schedule, timing).await?;
            let is_last = attempt == MAX_REPLAYS
                || (attempt >= MIN_REPLAYS && started.elapsed() > MAX_REPLAY_TIME);
            if record.is_wrong()
                || is_last
                || record.lease == LeaseResult::Renewed
                || (is_followed && ((record.has_restarted && attempt > 1) || !repeats))
            {
                return Ok((record, is_followed));
            }
        }
    }

    /// Also returns whether the run followed `schedule`.
    pub(super) async fn replay_once(
        &mut self,
        schedule: &Schedule,
        timing: Timing,
    ) -> anyhow::Result<(Record, bool)> {
        let revision = self.harness.get_revision();
        let replay = async |run: &mut Run<'_, '_>| {
            let is_followed = run.replay(&schedule.decisions).await?;
            run.judge().await.map(|()| is_followed)
        };
        let (record, is_followed) = Run::play(
            self.harness,
            (schedule.variant, Some(schedule.fault), timing),
            replay,
        )
        .await?;
        Ok((
            record,
            is_followed && self.harness.get_revision() == revision,
        ))
    }
}
