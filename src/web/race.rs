//! A race: a small benchmark of the demo's own instances, watched as it runs.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::lane::{Lane, LaneCounts};
use super::results::BenchResults;
use super::stream::{self, UpdateSender};
use super::{JsonBody, PageState, render_bench_report};
use crate::bench::{self, BenchEvent, BenchReport, BenchTarget, Plan, Progress, TrialPhase};
use crate::harness::client::ServiceClient;
use crate::harness::load::StopCondition;
use crate::history::checkers::{Label, Severity, Verdict};
use crate::http::Problem;
use crate::lessons::{InputError, Subject};

pub(super) const LIMITS: RaceLimits = RaceLimits {
    stock: 1..=1000,
    buyers: 1..=256,
    work_ms: 0..=50,
};
const TIMED_RUN_DURATION: Duration = Duration::from_secs(1);
const RACE_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const MAX_UNSENT_EVENTS: usize = 64;

#[derive(Serialize)]
pub(super) struct RaceLimits {
    stock: RangeInclusive<u16>,
    buyers: RangeInclusive<u16>,
    work_ms: RangeInclusive<u16>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RaceRequest {
    strategies: Vec<String>,
    stock: u16,
    buyers: u16,
    work_ms: u16,
}

#[derive(Serialize)]
#[serde(tag = "update", rename_all = "snake_case")]
enum RaceUpdate<'a> {
    Progress {
        strategy: &'a str,
        status: &'static str,
        /// Only during a sell-out.
        lane: Option<Lane>,
        rate: Option<f64>,
    },
    /// One strategy has finished. This is all that the page needs if the race ends here.
    Finished {
        strategy: &'a str,
        lane: Lane,
        rate: Option<f64>,
        results: Box<BenchResults>,
        /// The same results as a report, for the tab to save.
        file: String,
    },
}

impl RaceRequest {
    fn to_plan(&self) -> Result<Plan, Problem> {
        for (field, value, range) in [
            ("stock", self.stock, LIMITS.stock),
            ("buyers", self.buyers, LIMITS.buyers),
            ("work_ms", self.work_ms, LIMITS.work_ms),
        ] {
            if !range.contains(&value) {
                let reason = format!("must be from {} to {}", range.start(), range.end());
                return Err(Problem::invalid(field, reason));
            }
        }
        let names = (self.strategies.iter()).map(|name| Ok(Subject::new(name, None)?.row.name));
        let names: Result<Vec<_>, InputError> = names.collect();
        let names = names.map_err(|error| Problem::invalid("strategies", error.to_string()))?;
        if names.is_empty() {
            return Err(Problem::invalid("strategies", "choose at least one"));
        }
        Ok(Plan {
            connections: vec![self.buyers.into()],
            work: vec![Duration::from_millis(self.work_ms.into())],
            stock: Some(self.stock.into()),
            stop_condition: StopCondition::Elapsed(TIMED_RUN_DURATION),
            ..Plan::new(bench::deduplicate(names.into_iter()))
        })
    }
}

pub(super) async fn start_race(
    State(page): State<Arc<PageState>>,
    JsonBody(request): JsonBody<RaceRequest>,
) -> Result<Response, Problem> {
    let plan = request.to_plan()?;
    let permit = page.acquire_benchmark_permit().await?;
    Ok(stream::stream_updates(RACE_TIMEOUT, |updates| async move {
        let _permit = permit;
        run_race(&plan, &page, &updates).await
    }))
}

/// Measures one strategy at a time, so that there is a whole report after each.
async fn run_race(plan: &Plan, page: &PageState, updates: &UpdateSender) -> anyhow::Result<()> {
    let service = page.deployment.create_client();
    let target = BenchTarget::from_deployment(&page.deployment).await?;
    let mut merged_report: Option<BenchReport> = None;
    for strategy in &plan.strategies {
        let single_strategy_plan = Plan {
            strategies: vec![strategy.clone()],
            ..plan.clone()
        };
        let (strategy_report, counts) =
            measure_strategy(&single_strategy_plan, &target, &service, updates).await?;
        let run = strategy_report.runs.first();
        let label = match run {
            Some(run) => run.judge_label(plan.repeat),
            None => match Lane::from_counts(counts).label {
                _ if !strategy_report.unaudited_oversells.is_empty() => {
                    Verdict::Oversold.to_bench_label()
                }
                label if label.severity == Severity::Fail => label,
                _ if counts.sold > 0 => Label::new(Severity::Inconclusive, "Could not finish"),
                _ => Label::new(Severity::Inconclusive, "Could not run"),
            },
        };
        let rate = run.map(|run| run.sales_per_second);

        let mut report = merged_report.take().map_or_else(
            || strategy_report.clone(),
            |mut report| {
                report.runs.extend_from_slice(&strategy_report.runs);
                report
                    .unavailable
                    .extend_from_slice(&strategy_report.unavailable);
                report
                    .unaudited_oversells
                    .extend_from_slice(&strategy_report.unaudited_oversells);
                report
            },
        );
        report.cancelled = plan.strategies.last() != Some(strategy);
        let finished = RaceUpdate::Finished {
            strategy,
            lane: Lane::from_audit(counts, label),
            rate,
            results: Box::new(BenchResults::from_report(report.clone())),
            file: render_bench_report(&report),
        };
        updates.send(&finished).await;
        merged_report = Some(report);
    }
    Ok(())
}

/// Runs a plan of one strategy. Returns its report, and the counts that its sell-out ended with.
/// If the store has failed, those are the last counts that could be read.
async fn measure_strategy(
    plan: &Plan,
    target: &BenchTarget,
    service: &ServiceClient,
    updates: &UpdateSender,
) -> anyhow::Result<(BenchReport, LaneCounts)> {
    let (sender, mut events) = mpsc::channel(MAX_UNSENT_EVENTS);
    let race = async move {
        let on_event = move |event| {
            if let BenchEvent::Progress(progress) = event {
                let _ = sender.try_send(progress);
            }
        };
        bench::run(plan, target, &on_event, &CancellationToken::new()).await
    };
    let stocked = plan.stock.unwrap_or_default();
    let mut last_counts = LaneCounts {
        stocked,
        sold: 0,
        remaining: stocked,
        held: 0,
    };
    let forward = async {
        let mut sell_out = None;
        while let Some(progress) = events.recv().await {
            let (status, counts) = match progress.phase {
                TrialPhase::SellOut => {
                    sell_out = Some(progress.clone());
                    ("Selling…", read_counts(service, &progress).await.ok())
                }
                _ => ("Measuring its speed…", None),
            };
            last_counts = counts.unwrap_or(last_counts);
            updates.try_send(&RaceUpdate::Progress {
                strategy: &progress.strategy,
                status,
                lane: counts.map(Lane::from_counts),
                rate: (progress.sold > 0).then(|| progress.sold as f64 / progress.seconds),
            });
        }
        sell_out
    };
    let (report, sell_out) = tokio::join!(race, forward);
    let report = report?;
    let counts = match sell_out {
        Some(sell_out) if !report.runs.is_empty() => {
            read_counts(service, &sell_out).await.unwrap_or(last_counts)
        }
        _ => last_counts,
    };
    Ok((report, counts))
}

/// Both counts come from one read of the store, so they are consistent.
async fn read_counts(service: &ServiceClient, load: &Progress) -> anyhow::Result<LaneCounts> {
    let store = service.get_counts(&load.strategy, &load.sku).await?;
    Ok(LaneCounts {
        stocked: load.stocked,
        sold: store.sold,
        remaining: store.remaining.try_into()?,
        held: 0,
    })
}
