//! The benchmark: it runs a [`Plan`], emits [`BenchEvent`]s, and returns a [`BenchReport`].
//!
//! Each trial is two checked loads on fresh items: a small sell-out, which shows overselling, and a
//! timed run on ample stock, which shows speed. With `--fault`, [`run_with_faults`] runs instead.

mod comparison;
mod csv;
mod deduplicate;
mod design;
mod document;
mod fault_plan;
mod fault_report;
mod fault_run;
mod lock_settings;
mod measure;
mod notes;
mod plan;
mod report;
mod target;
pub mod terminal;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio_util::sync::CancellationToken;

pub use self::comparison::Comparisons;
pub use self::csv::format_csv;
pub use self::deduplicate::deduplicate;
pub use self::design::Design;
pub use self::document::Document;
pub use self::fault_plan::FaultKind;
pub use self::fault_report::FaultRun;
pub use self::fault_run::run_with_faults;
pub use self::lock_settings::{LockSettings, uses_lock_flag};
use self::measure::measure_load;
pub use self::plan::{Plan, SHOP_WITH_LEDGER, Workload, is_shop};
pub use self::report::{
    BenchReport, BenchSettings, Environment, Extremes, Measurement, Run, ServiceShape, Trial,
    UnauditedOversell,
};
use self::target::LabPlan;
pub use self::target::{BenchTarget, LabSweep, find_server};
use crate::harness::Unavailable;
use crate::harness::client::ServiceClient;
use crate::harness::deployment::Deployment;
use crate::harness::load::{LiveCounts, Load, StopCondition};
use crate::millis::to_ms;

/// A sell-out ends once this many times the stock has been sold.
const MAX_OVERSELL_FACTOR: u64 = 10;
/// Beyond the wait for a lock and the work, how long a response may take.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum BenchEvent {
    Starting,
    /// Sent once the items are stocked, then ten times a second, and last before the audit.
    Progress(Progress),
    /// A trial ended. This is its run so far.
    Measured(Box<Run>),
    Unavailable(Unavailable),
}

#[derive(Debug, Clone, Serialize)]
pub struct Progress {
    pub strategy: String,
    pub phase: TrialPhase,
    pub trials_done: usize,
    pub trials: usize,
    /// The first item of this load. A sell-out has no other.
    pub sku: String,
    /// Time since this load began, its stocking included.
    pub seconds: f64,
    /// Units of each item at the start of this load.
    pub stocked: u64,
    pub sold: u64,
    pub requests: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialPhase {
    /// A small stock, bought until it is sold out.
    SellOut,
    /// Ample stock, bought for a fixed duration or request count.
    Timed,
}

/// Runs `plan` at `target`. Once `cancel` fires, it cleans up and reports the trials that had
/// ended.
///
/// A strategy that cannot be measured is listed in the report, and the rest still run. If a lab
/// fails once something has been measured, the report has the [failure](BenchReport::failure).
pub async fn run(
    plan: &Plan,
    target: &BenchTarget,
    on_event: &(dyn Fn(BenchEvent) + Sync),
    cancel: &CancellationToken,
) -> anyhow::Result<BenchReport> {
    let labs = match target {
        BenchTarget::Managed(sweep) => sweep.plan_labs(plan)?,
        BenchTarget::Running(_) | BenchTarget::Deployed { .. } => Vec::new(),
    };
    plan.validate(labs.len().max(1))?;
    let cases = match target {
        BenchTarget::Managed(_) => labs
            .iter()
            .map(|lab| select_cases(plan, &lab.strategies).len())
            .sum(),
        BenchTarget::Running(_) | BenchTarget::Deployed { .. } => plan.list_cases().len(),
    };
    let mut bench = Bench {
        plan,
        on_event,
        timeout: target.get_lock_wait().saturating_add(RESPONSE_TIMEOUT),
        trials_done: 0,
        sell_out_units: AtomicU64::new(0),
        trials: cases * plan.repeat,
        report: BenchReport {
            runs: Vec::new(),
            unavailable: Vec::new(),
            unaudited_oversells: Vec::new(),
            cancelled: false,
            failure: None,
            settings: target.build_settings(plan),
            environment: Environment::detect(),
        },
    };
    match target {
        BenchTarget::Running(service) => {
            let shape = ServiceShape {
                instances: service.urls().len(),
                ..ServiceShape::default()
            };
            let strategies = Vec::from_iter(plan.strategies.iter().map(|name| (&**name, shape)));
            cancel
                .run_until_cancelled(bench.run_cases(service, None, &strategies))
                .await;
        }
        BenchTarget::Deployed {
            service,
            locks,
            stores,
        } => {
            bench.report.environment.stores.clone_from(stores);
            let build_shape = |name| locks.build_shape(name, service.urls().len(), Duration::ZERO);
            let strategies = Vec::from_iter(
                plan.strategies
                    .iter()
                    .map(|name| (&**name, build_shape(name))),
            );
            cancel
                .run_until_cancelled(bench.run_cases(service, None, &strategies))
                .await;
        }
        BenchTarget::Managed(sweep) => match bench.run_labs(sweep, labs, cancel).await {
            Err(error) if bench.report.runs.is_empty() => return Err(error),
            result => bench.report.failure = result.err().map(|error| format!("{error:#}")),
        },
    }
    bench.report.cancelled = cancel.is_cancelled();
    for run in &mut bench.report.runs {
        run.label = run.judge_label(plan.repeat);
    }
    Ok(bench.report)
}

/// The plan's cases for these strategies.
fn select_cases<'a>(
    plan: &'a Plan,
    strategies: &[(&str, ServiceShape)],
) -> Vec<(&'a str, ServiceShape, Workload)> {
    let with_shape = |(name, workload)| {
        let &(_, shape) = strategies.iter().find(|(each, _)| *each == name)?;
        Some((name, shape, workload))
    };
    plan.list_cases()
        .into_iter()
        .filter_map(with_shape)
        .collect()
}

struct Bench<'a> {
    plan: &'a Plan,
    on_event: &'a (dyn Fn(BenchEvent) + Sync),
    timeout: Duration,
    trials_done: usize,
    trials: usize,
    /// Units confirmed so far in the current trial's sell-out.
    sell_out_units: AtomicU64,
    report: BenchReport,
}

impl Bench<'_> {
    async fn run_labs(
        &mut self,
        sweep: &LabSweep,
        labs: Vec<LabPlan<'_>>,
        cancel: &CancellationToken,
    ) -> anyhow::Result<()> {
        for LabPlan { config, strategies } in labs {
            (self.on_event)(BenchEvent::Starting);
            // Instances write as they start, and only a lab that has started can be cleaned up.
            let started = match config.redis.is_none() && config.sql_urls.is_empty() {
                _ if cancel.is_cancelled() => None,
                true => cancel.run_until_cancelled(sweep.start(&config)).await,
                false => Some(sweep.start(&config).await),
            };
            let Some(lab) = started.transpose()? else {
                break;
            };
            cancel
                .run_until_cancelled(self.run_lab(&lab, &strategies))
                .await;
            lab.stop().await?;
        }
        Ok(())
    }

    async fn run_lab(&mut self, lab: &Deployment, strategies: &[(&str, ServiceShape)]) {
        // The first lab has every store.
        if self.report.environment.stores.is_empty() {
            self.report.environment.stores = lab.describe_stores().await;
        }
        for name in &self.plan.strategies {
            if let Ok(server) = find_server(name)
                && let Some(reason) = lab.get_start_error(server)
            {
                self.mark_unavailable(name, reason);
            }
        }
        self.run_cases(&lab.create_client(), Some(lab), strategies)
            .await;
    }

    /// Repeats are interleaved, so that background load affects every strategy equally.
    async fn run_cases(
        &mut self,
        service: &ServiceClient,
        lab: Option<&Deployment>,
        strategies: &[(&str, ServiceShape)],
    ) {
        let cases = select_cases(self.plan, strategies);
        for &(strategy, shape, workload) in
            cases.iter().cycle().take(cases.len() * self.plan.repeat)
        {
            if !self.is_unavailable(strategy) {
                self.sell_out_units.store(0, Relaxed);
                match self.run_trial(service, lab, strategy, workload).await {
                    Ok(trial) => self.record_trial(strategy, shape, workload, trial),
                    Err(error) => self.record_failed_trial(strategy, workload, &error),
                }
            }
            self.trials_done += 1;
        }
    }

    async fn run_trial(
        &self,
        service: &ServiceClient,
        lab: Option<&Deployment>,
        strategy: &str,
        workload: Workload,
    ) -> anyhow::Result<Trial> {
        let max_units = workload.stock * MAX_OVERSELL_FACTOR;
        let sell_out = Load {
            records_orders: self.plan.records_orders(strategy, workload),
            ..self.plan.build_load(
                strategy,
                workload,
                StopCondition::SoldOut { max_units },
                self.timeout,
            )
        };
        let timed = Load {
            items: workload.generate_items(),
            rate: workload.rate,
            ..self
                .plan
                .build_load(strategy, workload, self.plan.stop_condition, self.timeout)
        };
        let sell_out = self.run_phase(
            service,
            strategy,
            TrialPhase::SellOut,
            &sell_out,
            workload.stock,
        );
        let timed = self.run_phase(
            service,
            strategy,
            TrialPhase::Timed,
            &timed,
            self.plan.get_timed_stock(),
        );
        let take_delay_ms = || lab.and_then(Deployment::take_measured_delay).map(to_ms);
        take_delay_ms();
        Ok(Trial {
            sell_out: sell_out.await?,
            timed: timed.await?,
            delay_achieved_ms: take_delay_ms(),
        })
    }

    async fn run_phase(
        &self,
        service: &ServiceClient,
        strategy: &str,
        phase: TrialPhase,
        load: &Load,
        stocked: u64,
    ) -> anyhow::Result<Measurement> {
        let started_at = Instant::now();
        let progress = |live: &LiveCounts| {
            if phase == TrialPhase::SellOut {
                self.sell_out_units.store(live.sold.load(Relaxed), Relaxed);
            }
            (self.on_event)(BenchEvent::Progress(Progress {
                strategy: strategy.to_owned(),
                phase,
                trials_done: self.trials_done,
                trials: self.trials,
                sku: load.items.format_sku(0),
                seconds: started_at.elapsed().as_secs_f64(),
                stocked,
                sold: live.sold.load(Relaxed),
                requests: live.requests.load(Relaxed),
            }));
        };
        measure_load(service, load, stocked, progress).await
    }

    fn record_trial(
        &mut self,
        strategy: &str,
        shape: ServiceShape,
        workload: Workload,
        trial: Trial,
    ) {
        let runs = &mut self.report.runs;
        let earlier = (runs.iter()).position(|run| {
            (&*run.strategy, run.shape, run.workload) == (strategy, shape, workload)
        });
        let mut trials = earlier.map_or_else(Vec::new, |index| runs.remove(index).trials);
        trials.push(trial);
        let mut run = Run::new(strategy, shape, workload, trials);
        if self.report.settings.targets.is_empty() {
            run.design = Design::describe(strategy, workload, &self.report.environment.stores);
        }
        runs.insert(earlier.unwrap_or(runs.len()), run.clone());
        (self.on_event)(BenchEvent::Measured(Box::new(run)));
    }

    /// The buyers' responses prove overselling even if the store can no longer be audited.
    fn record_failed_trial(&mut self, strategy: &str, workload: Workload, error: &anyhow::Error) {
        let sold = self.sell_out_units.load(Relaxed);
        if sold > workload.stock {
            self.report.unaudited_oversells.push(UnauditedOversell {
                strategy: strategy.to_owned(),
                stocked: workload.stock,
                sold,
            });
        }
        self.mark_unavailable(strategy, error.to_string());
    }

    fn is_unavailable(&self, strategy: &str) -> bool {
        (self.report.unavailable.iter()).any(|entry| entry.strategy == strategy)
    }

    fn mark_unavailable(&mut self, strategy: &str, reason: String) {
        if !self.is_unavailable(strategy) {
            let strategy = strategy.to_owned();
            let entry = Unavailable { strategy, reason };
            self.report.unavailable.push(entry.clone());
            (self.on_event)(BenchEvent::Unavailable(entry));
        }
    }
}
