//! Compares the candidates on one workload: tuning runs, warm-up, and interleaved rounds.

use std::time::Instant;

use stocklock::harness::client::SHOP;

use crate::Options;
use crate::candidate::{Candidate, Program, Role, Tuning};
use crate::conformance::check_conformance;
use crate::deployment::Deployment;
use crate::driver::{Length, RoundResult, run_load};
use crate::outcome::{Findings, Row};
use crate::workload::{Kind, Load, Store, Workload};

const WARM_UP_SLICE_SECONDS: f64 = 3.0;
/// A JVM is warm once this many slices in a row fail to beat its best by `WARM_UP_GAIN`.
const STEADY_SLICES: usize = 3;
const WARM_UP_GAIN: f64 = 1.03;
/// A round ends with its last response, which a polling lock delays by its sleep. A short round
/// would penalise it.
const POLLING_DURATION_FACTOR: f64 = 2.5;

type TuningKey = (Candidate, Store, Load);

/// Caches each comparison and each tuning result, and keeps JVMs warm between comparisons.
pub struct ComparisonRunner<'a> {
    options: &'a Options,
    warm: Vec<Deployment>,
    warm_on: Store,
    completed: Vec<(Workload, Vec<Row>)>,
    tuned: Vec<(TuningKey, Vec<Tuning>)>,
}

impl<'a> ComparisonRunner<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            warm: Vec::new(),
            warm_on: Store::Plain,
            completed: Vec::new(),
            tuned: Vec::new(),
        }
    }

    /// Stops the JVMs that `workload` has no use for.
    pub fn prepare_for(&mut self, workload: &Workload) {
        let same_store = self.warm_on == workload.store;
        let candidates = workload.list_candidates();
        self.warm
            .retain(|deployment| same_store && candidates.contains(&deployment.candidate));
        self.warm_on = workload.store;
    }

    pub async fn run(&mut self, workload: &Workload) -> anyhow::Result<Findings> {
        let mut completed = self.completed.iter();
        let mut rows = match completed.find(|(earlier, _)| earlier.shares_comparison_with(workload))
        {
            Some((_, rows)) => rows.clone(),
            None => {
                let rows = self.run_comparison(workload).await?;
                self.completed.push((*workload, rows.clone()));
                rows
            }
        };
        if let Kind::Lock(ours) = workload.kind {
            rows.retain(|row| row.role != Role::Ours || row.name == ours.name);
        }
        Ok(Findings::from_comparison(workload, rows))
    }

    fn round_seconds(&self, deployment: &Deployment) -> f64 {
        let stretch = if deployment.candidate.is_polling() {
            POLLING_DURATION_FACTOR
        } else {
            1.0
        };
        self.options.seconds * stretch
    }

    async fn run_comparison(&mut self, workload: &Workload) -> anyhow::Result<Vec<Row>> {
        let options = self.options;
        let mut deployments = Vec::new();
        for candidate in options.list_candidates(workload) {
            for tuning in self.find_best_tunings(candidate, workload).await? {
                deployments.push(self.prepare_deployment(candidate, tuning, workload).await?);
            }
        }

        let mut runs = vec![Vec::new(); deployments.len()];
        for round in 0..usize::from(options.rounds) {
            // Each round starts with another candidate.
            for index in (0..deployments.len())
                .cycle()
                .skip(round)
                .take(deployments.len())
            {
                let deployment = &deployments[index];
                let run = self.measure_round(
                    "round",
                    deployment,
                    workload.load,
                    self.round_seconds(deployment),
                );
                runs[index].push(run.await?);
            }
        }
        let rows = deployments.iter().zip(runs);
        let rows = rows
            .map(|(deployment, runs)| Row::new(deployment, workload, runs))
            .collect();
        deployments.retain(|deployment| deployment.candidate.program == Program::Spring);
        self.warm = deployments;
        Ok(rows)
    }

    /// The fastest tuning and, for a lock, whose tail latency is also compared, the one with the lowest p99.
    async fn find_best_tunings(
        &mut self,
        candidate: Candidate,
        workload: &Workload,
    ) -> anyhow::Result<Vec<Tuning>> {
        if let [only] = candidate.tunings {
            return Ok(vec![only]);
        }
        let tuning_key = (
            candidate,
            workload.store,
            workload.load.with_minimal_items(),
        );
        if let Some((_, best)) = self
            .tuned
            .iter()
            .find(|(earlier, _)| *earlier == tuning_key)
        {
            return Ok(best.clone());
        }
        let mut measurements = Vec::new();
        for &tuning in candidate.tunings {
            let deployment =
                Deployment::start(&self.options.binary, candidate, tuning, workload, &[]).await?;
            let result = self.run_half_round("tuning", &deployment, workload).await?;
            measurements.push((tuning, result.rate, result.run.p99_ms.unwrap_or(f64::MAX)));
        }
        let fastest = measurements.iter().max_by(|a, b| a.1.total_cmp(&b.1));
        let lowest_p99 = measurements.iter().min_by(|a, b| a.2.total_cmp(&b.2));
        let lowest_p99 = lowest_p99.filter(|_| matches!(workload.kind, Kind::Lock(_)));
        let mut best: Vec<_> = fastest
            .into_iter()
            .chain(lowest_p99)
            .map(|measurements| measurements.0)
            .collect();
        best.dedup();
        self.tuned.push((tuning_key, best.clone()));
        Ok(best)
    }

    async fn prepare_deployment(
        &mut self,
        candidate: Candidate,
        tuning: Tuning,
        workload: &Workload,
    ) -> anyhow::Result<Deployment> {
        if let Some(index) = self
            .warm
            .iter()
            .position(|warm| warm.candidate == candidate)
        {
            let deployment = self.warm.remove(index);
            // Another load takes other branches, which the JVM must compile first.
            if workload.load.cart.is_some() {
                self.warm_up(&deployment, workload).await?;
            } else {
                self.run_half_round("warm-up", &deployment, workload)
                    .await?;
            }
            return Ok(deployment);
        }
        let deployment =
            Deployment::start(&self.options.binary, candidate, tuning, workload, &[]).await?;
        if candidate.strategy == SHOP {
            check_conformance(&deployment).await?;
        }
        if candidate.program == Program::Spring {
            self.warm_up(&deployment, workload).await?;
        }
        deployment.reset().await?;
        Ok(deployment)
    }

    async fn warm_up(&self, deployment: &Deployment, workload: &Workload) -> anyhow::Result<()> {
        let load = Load {
            connections: 128,
            ..workload.load.with_minimal_items()
        };
        let start = Instant::now();
        let timeout_seconds = self.options.warm_up;
        let mut best = 0.0;
        let mut steady = 0;
        while steady < STEADY_SLICES && start.elapsed().as_secs_f64() < timeout_seconds {
            let slice = self.measure_round(
                "warm-up",
                deployment,
                load,
                WARM_UP_SLICE_SECONDS.min(timeout_seconds),
            );
            let rate = slice.await?.rate;
            steady = if rate > best * WARM_UP_GAIN {
                0
            } else {
                steady + 1
            };
            best = rate.max(best);
        }
        if steady < STEADY_SLICES {
            eprintln!(
                "  warning: {} was still warming up; raise --warm-up",
                deployment.candidate.name
            );
        }
        Ok(())
    }

    /// Runs half a round.
    async fn run_half_round(
        &self,
        step: &str,
        deployment: &Deployment,
        workload: &Workload,
    ) -> anyhow::Result<RoundResult> {
        let load = workload.load.with_minimal_items();
        self.measure_round(step, deployment, load, self.round_seconds(deployment) / 2.0)
            .await
    }

    async fn measure_round(
        &self,
        step: &str,
        deployment: &Deployment,
        load: Load,
        seconds: f64,
    ) -> anyhow::Result<RoundResult> {
        let result = run_load(
            &self.options.binary,
            deployment,
            load,
            Length::Seconds(seconds),
        )
        .await?;
        deployment.reset().await?;
        let Candidate { name, role, .. } = deployment.candidate;
        let audit = if role == Role::Ceiling {
            ""
        } else {
            result.run.verdict.as_bench_text()
        };
        let rate = result.rate;
        let p99_ms = result.run.p99_ms.unwrap_or(f64::NAN);
        eprintln!(
            "  {step:8}{name:21}{rate:7.0}/s  p99 {p99_ms:7.2} ms  {audit:13}  {}",
            deployment.tuning
        );
        Ok(result)
    }
}
