//! The search under one fault: it plays the runs that the explorer asks for, with rising bounds.

mod clock;
mod confirm;
mod summary;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::Instant;

use self::clock::Sample;
use super::baseline::{LeaseProbe, find_timed_leases};
use super::explain::FindingKey;
use super::explorer::{Bounds, Decision, Explorer, FaultKind};
use super::harness::Harness;
use super::report::{FaultReport, Finding};
use super::run::{Record, Run, Timing};
use super::schedule::{CheckFault, Schedule};
use crate::history::checkers::Verdict;

pub const DEFAULT_PREEMPTIONS: usize = 2;
const MAX_SCHEDULES: usize = 20_000;
const MAX_FINDINGS: usize = 4;
/// One unexplained order may be an accident.
const MAX_UNEXPLAINED: usize = 2;

/// The bounds that the user chose.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Without it, the search may lower its bounds for a slow client.
    pub preemptions: Option<usize>,
    pub has_third_order: bool,
}

pub struct Search<'a, 'spec> {
    harness: &'a mut Harness<'spec>,
    /// The scenario's position in the file.
    scenario: Option<usize>,
    limits: Limits,
    progress: &'a dyn Fn(String),
    /// One for each initial stock, and the revision of the profile that they are valid for.
    explorers: HashMap<u64, Explorer>,
    revision: usize,
    /// How many runs were played with each fault.
    run_counts: HashMap<Option<FaultKind>, usize>,
    /// The findings that need no fault. Each is replayed once, whatever search meets it.
    plain_findings: HashMap<FindingKey, Finding>,
    /// Also valid for `pause` if it is from `slow` and saw no watchdog.
    lease_probe: Option<LeaseProbe>,
    /// By a scenario's variant, and the number of commands before the fault.
    samples: BTreeMap<(Option<u64>, usize), Sample>,
    /// How many columns the last note about those that are not compared had.
    listed_column_count: usize,
    state: SearchState,
}

/// The search under one fault, so far.
#[derive(Default)]
struct SearchState {
    bounds: Bounds,
    findings: Vec<(FindingKey, Finding)>,
    /// Each with the first schedule that showed it.
    notes: BTreeMap<String, Schedule>,
    /// Why it cannot pass.
    gaps: Vec<String>,
    unexplained_count: usize,
    has_renewed_lease: bool,
    /// A lease that is too long to wait for.
    unawaited_lease: Option<Duration>,
    has_slow_recovery: bool,
    /// Whether the bounds were lowered because of that.
    is_reduced: bool,
    /// When the search for further findings ends.
    deadline: Option<Instant>,
}

impl<'a, 'spec> Search<'a, 'spec> {
    pub fn new(
        harness: &'a mut Harness<'spec>,
        scenario: Option<usize>,
        limits: Limits,
        progress: &'a dyn Fn(String),
    ) -> Self {
        Self {
            harness,
            scenario,
            limits,
            progress,
            explorers: HashMap::new(),
            revision: 0,
            run_counts: HashMap::new(),
            plain_findings: HashMap::new(),
            lease_probe: None,
            samples: BTreeMap::new(),
            listed_column_count: 0,
            state: SearchState::default(),
        }
    }

    pub fn count_runs(&self) -> usize {
        self.run_counts.values().sum()
    }

    /// With `is_race_reported`, a crash or a lost reply is tried with no preemption, so that a finding
    /// is not that race again.
    pub async fn search_fault(&mut self, fault: CheckFault, is_race_reported: bool) -> FaultReport {
        self.state = SearchState::default();
        self.state.bounds.requires_fault = is_race_reported && !fault.ends_leases();
        self.explorers
            .values_mut()
            .for_each(Explorer::forget_violations);
        let mut searched = self.search_all_bounds(fault).await;
        if searched.is_ok() && fault.ends_leases() {
            searched = self.replay_samples(fault).await;
        }
        self.state
            .gaps
            .extend(searched.err().map(|error| format!("{error:#}")));
        self.build_report(fault)
    }

    /// Plays one schedule in real time.
    pub async fn replay_schedule(&mut self, schedule: &Schedule) -> anyhow::Result<FaultReport> {
        self.lease_probe = Some(find_timed_leases(self.harness, schedule.fault).await?);
        let (record, is_followed) = self.replay_until_wrong(schedule, true).await?;
        self.run_counts.insert(None, 1);
        let notes = record.notes.clone();
        let mut finding = Finding::from_record(schedule, &record, self.harness);
        let gap = self.harness.profile.list_gaps().next();
        let unfollowed = (!is_followed)
            .then(|| "the service did not send the commands of this schedule".to_owned());
        if let (Verdict::Safe, Some(gap)) = (record.verdict, gap.or(unfollowed)) {
            finding.verdict = Verdict::Unfinished;
            finding.explanation = gap;
        }
        Ok(FaultReport::new(
            schedule.fault,
            1,
            (finding.verdict, String::new()),
            vec![finding],
            notes,
        ))
    }

    async fn search_all_bounds(&mut self, fault: CheckFault) -> anyhow::Result<()> {
        self.state.bounds.fault = self.prepare_fault(fault).await?;
        self.state.bounds.is_symmetric = fault == CheckFault::None
            && self.harness.get_scenario().is_none_or(|it| it.is_symmetric);
        // With one unit, a race oversells. With two, a unit can be lost or taken twice.
        let is_last_unit_first = fault == CheckFault::None
            || (fault.ends_leases() && self.harness.profile.timed_leases.is_empty());
        let is_sale = self.harness.get_sale().is_some();
        let stocks = &match (is_sale, fault) {
            (true, _) if is_last_unit_first => vec![1, 2],
            (true, _) => vec![2, 1],
            (false, CheckFault::None) => vec![1],
            (false, _) => self.harness.list_probed_variants(),
        };
        let max_preemptions = if self.state.bounds.requires_fault {
            0
        } else {
            self.limits.preemptions.unwrap_or(DEFAULT_PREEMPTIONS)
        };
        let stages = [false, true]
            .into_iter()
            .filter(|&it| !it || (is_sale && self.limits.has_third_order))
            .flat_map(|has_third_order| {
                (0..=max_preemptions).flat_map(move |preemptions| {
                    stocks
                        .iter()
                        .map(move |&stock| (has_third_order, preemptions, stock))
                })
            });
        let stages: Vec<_> = stages.collect();
        let started = Instant::now();
        for (number, &(has_third_order, preemptions, stock)) in (1..).zip(&stages) {
            if (has_third_order || preemptions > 0)
                && self.state.has_slow_recovery
                && self.limits.preemptions.is_none()
            {
                self.state.is_reduced = true;
                break;
            }
            self.state.bounds.has_third_order = has_third_order;
            self.state.bounds.preemptions = preemptions;
            self.explorers.values_mut().for_each(Explorer::clear_plans);
            let name = self
                .harness
                .workload
                .get_name()
                .map(|it| format!("{it}, "))
                .unwrap_or_default();
            let third = if has_third_order {
                " and a third order"
            } else {
                ""
            };
            let label = format!(
                "{name}{fault} with a preemption bound of {preemptions}{third} (stage {number} of {})",
                stages.len()
            );
            while self.play_next_run(fault, stock, &label, started).await? {
                let is_late = self.state.deadline.is_some_and(|it| Instant::now() > it);
                if is_late || self.state.findings.len() == MAX_FINDINGS {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn prepare_fault(&mut self, fault: CheckFault) -> anyhow::Result<Option<FaultKind>> {
        if fault.ends_leases()
            && self
                .lease_probe
                .as_ref()
                .is_none_or(|it| it.has_seen_renewal)
        {
            (self.progress)(format!("{fault}: looking for leases"));
            let before = self.harness.profile.timed_leases.clone();
            let lock_count = self.harness.stores.redis.keyspace.lock_resources.len();
            self.lease_probe = Some(find_timed_leases(self.harness, fault).await?);
            self.harness.profile.revision +=
                usize::from(before != self.harness.profile.timed_leases);
            // A lock is left out of a run's changes, and its versions say that it is leased.
            if lock_count != self.harness.stores.redis.keyspace.lock_resources.len() {
                self.harness.oracle.references.clear();
                self.harness.profile.revision += 1;
            }
        }
        // With shortened leases, `slow` and `pause` are the same.
        let takes_time = !self.harness.profile.timed_leases.is_empty();
        Ok(match fault {
            CheckFault::None => None,
            CheckFault::Slow | CheckFault::Pause => Some(FaultKind::LeaseEnd {
                variant: if takes_time { fault as u8 } else { 0 },
            }),
            CheckFault::Crash => Some(FaultKind::Crash),
            CheckFault::LostReply => Some(FaultKind::LostReply),
        })
    }

    /// Returns false if the bounds need no further run.
    async fn play_next_run(
        &mut self,
        fault: CheckFault,
        stock: u64,
        label: &str,
        started: Instant,
    ) -> anyhow::Result<bool> {
        ensure!(
            Instant::now() < self.harness.deadline,
            "the time limit was reached in {label}; raise --time-limit"
        );
        let run_count = self.count_runs();
        ensure!(
            run_count < MAX_SCHEDULES,
            "the limit of {MAX_SCHEDULES} schedules was reached in {label}"
        );
        let revision = self.harness.get_revision();
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.explorers.clear();
        }
        let profile = &self.harness.profile;
        let judged = profile.stock_resources.union(&profile.guard_resources);
        let explorer = self
            .explorers
            .entry(stock)
            .or_insert_with(|| Explorer::new(judged));
        let Some(mut cursor) = explorer.start_run(&self.state.bounds)? else {
            if let Some(decisions) = explorer.get_abandoned_plan() {
                self.state.gaps.push(format!(
                    "the service did not send the same commands after the same replies, so the schedules that \
                     start with {} were not played. Turn off its random choices",
                    self.build_schedule(fault, stock, decisions)
                ));
            }
            return Ok(false);
        };
        let planned = explorer.count_plans() + 1;
        (self.progress)(format!(
            "{label}, {run_count} schedules played, {planned} more planned in this stage"
        ));
        let follow_plan = async |run: &mut Run<'_, '_>| {
            while let Some(decision) = explorer.choose_decision(&mut cursor) {
                let effect = run.apply_decision(decision).await?;
                if run.get_revision() != revision {
                    return Ok(());
                }
                explorer.record_effect(&mut cursor, decision, &effect);
            }
            run.judge().await
        };
        let (record, ()) = Run::play(
            self.harness,
            (stock, Some(fault), Timing::Shortened),
            follow_plan,
        )
        .await?;
        if self.harness.get_revision() != revision {
            return Ok(true);
        }
        let kind = self.state.bounds.fault.filter(|_| record.fault.is_some());
        *self.run_counts.entry(kind).or_default() += 1;
        let schedule = self.build_schedule(fault, stock, record.decisions.clone());
        let is_relevant = kind.is_some() || !self.state.bounds.requires_fault;
        let is_correct = match record.verdict {
            Verdict::Safe => Some(true),
            _ if !is_relevant => Some(false),
            _ => {
                self.examine_violation(fault, &schedule, &record, started)
                    .await?
            }
        };
        if let Some((explorer, is_correct)) = self.explorers.get_mut(&stock).zip(is_correct) {
            explorer.record_verdict(&cursor, is_correct);
        }
        self.collect_sample(&record, &schedule);
        self.collect_observations(record, &schedule)?;
        Ok(true)
    }

    fn build_schedule(
        &self,
        fault: CheckFault,
        variant: u64,
        decisions: Vec<Decision>,
    ) -> Schedule {
        Schedule {
            fault: if decisions.contains(&Decision::Fault) {
                fault
            } else {
                CheckFault::None
            },
            variant,
            scenario: self.scenario,
            decisions,
        }
    }

    fn collect_observations(&mut self, record: Record, schedule: &Schedule) -> anyhow::Result<()> {
        self.state.has_slow_recovery |= record.has_slow_recovery;
        for note in record.notes {
            if self.state.notes.len() < MAX_FINDINGS {
                self.state
                    .notes
                    .entry(note)
                    .or_insert_with(|| schedule.clone());
            }
        }
        if let Some(unexplained) = record.unexplained {
            self.state.unexplained_count += 1;
            if self.state.unexplained_count >= MAX_UNEXPLAINED {
                self.harness.profile.gaps.insert(unexplained.clone());
                bail!("see --replay {schedule}");
            }
        }
        Ok(())
    }
}
