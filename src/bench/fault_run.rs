//! `bench --fault`: each strategy sells out a stock while faults are injected at random times.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::MAX_OVERSELL_FACTOR;
use super::fault_plan::{FaultKind, ScheduledFault, generate_schedule};
use super::fault_report::{FaultReport, FaultRun};
use super::measure::{evaluate_load, record_history, stock_items};
use super::plan::{Plan, Workload};
use super::target::{LabSweep, find_server};
use crate::harness::Unavailable;
use crate::harness::client::ServiceClient;
use crate::harness::deployment::{Deployment, DeploymentConfig};
use crate::harness::load::{self, LiveCounts, Load, StopCondition};
use crate::history::ItemHistory;
use crate::history::checkers::{count_stalled_units, evaluate_fault_run};
use crate::inventory::MAX_STOCK;
use crate::strategy::{self, Server};

/// A run of this length, with no fault, measures how fast the strategy sells.
const CALIBRATION_DURATION: Duration = Duration::from_millis(400);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// A gap between sales that is this much longer than the work is a stall.
const STALL_THRESHOLD: Duration = Duration::from_millis(100);

/// Runs each of `plan`'s strategies in a lab of its own, under the same schedule of faults.
pub async fn run_with_faults(
    plan: &Plan,
    sweep: &LabSweep,
    fault: FaultKind,
    on_run: impl Fn(&FaultRun),
    cancel: &CancellationToken,
) -> anyhow::Result<FaultReport> {
    plan.validate(1)?;
    let labs = sweep.plan_labs(plan)?;
    let cases = plan.list_cases();
    let names: HashSet<_> = cases.iter().map(|(name, _)| name).collect();
    let is_swept = names.len() < cases.len() || sweep.count_combinations() > 1;
    let ([lab, ..], &[lease], StopCondition::Elapsed(duration), false) =
        (&labs[..], &sweep.lease[..], plan.stop_condition, is_swept)
    else {
        bail!("--fault takes one value for each setting, not a list");
    };
    let mut report = FaultReport {
        fault,
        seed: plan.seed,
        schedule: generate_schedule(plan.seed, duration, lab.config.instances.len()),
        lease_ms: lease.as_millis() as u64,
        runs: Vec::new(),
        unavailable: Vec::new(),
        cancelled: false,
        failure: None,
    };
    for (strategy, workload) in cases {
        let trial = FaultTrial {
            plan,
            sweep,
            strategy,
            workload,
            duration,
            lease,
            fault,
            schedule: &report.schedule,
        };
        let (run, cleanup) = match trial.start_lab(lab.config.clone()).await {
            Ok(lab) => (
                cancel.run_until_cancelled(trial.run_sell_out(&lab)).await,
                lab.stop().await,
            ),
            Err(error) => (Some(Err(error)), Ok(())),
        };
        match run {
            Some(Ok(run)) => on_run(report.runs.push_mut(run)),
            Some(Err(error)) => report.unavailable.push(Unavailable {
                strategy: strategy.to_owned(),
                reason: error.to_string(),
            }),
            None => {}
        }
        report.failure = cleanup.err().map(|error| format!("{error:#}"));
        if report.failure.is_some() || cancel.is_cancelled() {
            break;
        }
    }
    report.cancelled = cancel.is_cancelled();
    Ok(report)
}

struct FaultTrial<'a> {
    plan: &'a Plan,
    sweep: &'a LabSweep,
    strategy: &'a str,
    workload: Workload,
    duration: Duration,
    lease: Duration,
    fault: FaultKind,
    schedule: &'a [ScheduledFault],
}

impl FaultTrial<'_> {
    async fn start_lab(&self, mut config: DeploymentConfig) -> anyhow::Result<Deployment> {
        let server = find_server(self.strategy)?;
        config.servers = [server].into();
        if self.fault == FaultKind::Failover {
            let row = strategy::find(self.strategy)
                .ok()
                .filter(|row| row.has_lock_server());
            config.lock_servers_for = row.map(|row| row.get_lock_server());
            ensure!(
                matches!(
                    config.lock_servers_for,
                    Some(Server::Redis | Server::Redlock)
                ),
                "it keeps no lock in Redis"
            );
        }
        let mut lab = self.sweep.start(&config).await?;
        lab.failures.remove(&server).map_or(Ok(lab), Err)
    }

    async fn run_sell_out(&self, lab: &Deployment) -> anyhow::Result<FaultRun> {
        let service = lab.create_client();
        let stock = match self.plan.stock {
            Some(stock) => stock,
            None => self.calibrate_stock(&service).await?,
        };
        let total_stock = stock.saturating_mul(self.workload.skus as u64);
        let max_units =
            total_stock.saturating_mul(MAX_OVERSELL_FACTOR * self.workload.connections as u64);
        let mut load = self.build_load(StopCondition::SoldOut { max_units });
        load.records_orders = self.plan.records_orders(self.strategy, self.workload);
        stock_items(&service, &load, stock).await?;

        let live = Arc::<LiveCounts>::default();
        let sale_ended = CancellationToken::new();
        let load_future = async {
            let _cancels_at_the_end = sale_ended.drop_guard_ref();
            load::run(&service, &load, Arc::clone(&live)).await
        };
        let (stats, fault_count, (mut stalled, since_last_sale)) = tokio::join!(
            load_future,
            self.inject_faults(lab, &sale_ended),
            measure_stalls(&live, STALL_THRESHOLD + load.get_max_work(), &sale_ended)
        );
        let mut stats = stats?;
        let fault_count = fault_count?;
        let history = record_history(&service, &load, stock, &mut stats).await?;
        let measured = evaluate_load(&load, stock, stats, &history);

        let unsold = count_stalled_units(&history);
        if unsold > 0 {
            stalled += since_last_sale;
        }
        let responses = measured.answers;
        Ok(FaultRun {
            strategy: self.strategy.to_owned(),
            verdict: evaluate_fault_run(&history, fault_count),
            fault_count,
            stock: total_stock,
            sold: measured.sold,
            oversold: measured.audit.oversold,
            lost_updates: measured.audit.lost_updates,
            unsold,
            sales_lost: responses.busy + responses.unavailable,
            unknown: responses.unknown,
            stalled_ms: stalled.as_millis() as u64,
            sales_per_second: responses.sales as f64 / measured.seconds,
            p99_ms: measured.sale_latency.map(|latency| latency.p99_ms),
            violations: measured.violations,
            orders_checked: measured.orders_checked,
        })
    }

    /// Follows the schedule until `sale_ended` is cancelled. Returns the number of injected faults.
    async fn inject_faults(
        &self,
        lab: &Deployment,
        sale_ended: &CancellationToken,
    ) -> anyhow::Result<usize> {
        for (injected, next) in self.schedule.iter().enumerate() {
            let wait = sleep(Duration::from_millis(next.after_ms));
            if sale_ended.run_until_cancelled(wait).await.is_none() {
                return Ok(injected);
            }
            (self.fault.inject_and_heal(lab, next.instance, self.lease)).await?;
        }
        Ok(self.schedule.len())
    }

    /// Returns a stock for each item that outlasts the fault schedule. Strategies differ in speed
    /// by a factor of a thousand, so each needs its own.
    async fn calibrate_stock(&self, service: &ServiceClient) -> anyhow::Result<u64> {
        let load = self.build_load(StopCondition::Elapsed(CALIBRATION_DURATION));
        stock_items(service, &load, MAX_STOCK).await?;
        let mut stats = load::run(service, &load, Arc::default()).await?;
        let history = record_history(service, &load, MAX_STOCK, &mut stats).await?;
        let calibration = evaluate_load(&load, MAX_STOCK, stats, &history);
        let first_error = calibration.first_error.unwrap_or_default();
        ensure!(
            calibration.answers.sales > 0,
            "the calibration run without faults sold nothing.  {first_error}"
        );
        // Not the sales: a strategy that loses updates takes far fewer units off the stock.
        let taken = |item: &ItemHistory| MAX_STOCK as f64 - item.store.remaining as f64;
        let taken = history.items.iter().map(taken).sum::<f64>() / history.items.len() as f64;
        let faults = self.schedule.len() as u32;
        let span = self.duration + self.fault.get_duration(self.lease) * (faults - 1);
        let units = taken * span.as_secs_f64() / calibration.seconds;
        Ok((units as u64).max(load.quantity.into()))
    }

    fn build_load(&self, stop_condition: StopCondition) -> Load {
        let timeout = self.sweep.wait + self.lease * 3;
        Load {
            items: self.workload.generate_items(),
            ..self
                .plan
                .build_load(self.strategy, self.workload, stop_condition, timeout)
        }
    }
}

/// Samples until `sale_ended` is cancelled. Returns the sum of the gaps between sales that exceed
/// `limit`, and the time since the last sale.
async fn measure_stalls(
    live: &LiveCounts,
    limit: Duration,
    sale_ended: &CancellationToken,
) -> (Duration, Duration) {
    let mut stalled = Duration::ZERO;
    let mut sold = 0;
    let mut last_sale = Instant::now();
    while sale_ended
        .run_until_cancelled(sleep(SAMPLE_INTERVAL))
        .await
        .is_some()
    {
        if std::mem::replace(&mut sold, live.sold.load(Relaxed)) != sold {
            let gap = std::mem::replace(&mut last_sale, Instant::now()).elapsed();
            stalled += if gap > limit { gap } else { Duration::ZERO };
        }
    }
    (stalled, last_sale.elapsed())
}
