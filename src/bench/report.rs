//! What a benchmark found. This is the JSON that `bench --json` prints.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::design::Design;
use super::plan::Workload;
use crate::harness::Unavailable;
use crate::harness::deployment::StoreInfo;
use crate::harness::load::{GroupFigures, Latency, ResponseCounts};
use crate::harness::spread::Spread;
use crate::history::checkers::{Discrepancies, Label, Severity, Verdict, Violation};
use crate::strategy::Handover;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BenchReport {
    /// One for each strategy at each combination of settings.
    pub runs: Vec<Run>,
    pub unavailable: Vec<Unavailable>,
    #[serde(default)]
    pub unaudited_oversells: Vec<UnauditedOversell>,
    /// Whether it was stopped early. The trials that had finished are kept.
    pub cancelled: bool,
    /// The error that ended it early, if a lab failed after some trials had finished.
    pub failure: Option<String>,
    pub settings: BenchSettings,
    pub environment: Environment,
}

/// A sell-out that confirmed more than its stock, in a trial that then failed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnauditedOversell {
    pub strategy: String,
    pub stocked: u64,
    pub sold: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BenchSettings {
    pub duration_ms: Option<f64>,
    pub requests: Option<u64>,
    pub repeat: usize,
    pub sold_out: bool,
    /// What fixed the slow orders, if there were any.
    pub seed: Option<u64>,
    /// The lease, if the benchmark started the instances and gave them all the same.
    pub lease_ms: Option<f64>,
    /// The wait for a lock, if the benchmark started the instances.
    pub wait_ms: Option<f64>,
    /// The URLs of a service that was already running.
    pub targets: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Environment {
    pub started_at: jiff::Timestamp,
    pub stocklock: String,
    pub debug_build: bool,
    pub platform: String,
    /// The cores that the driver, and any instances and stores that it started, had between them.
    pub cores: usize,
    /// The stores, if the benchmark started the instances.
    pub stores: Vec<StoreInfo>,
}

impl BenchReport {
    pub fn is_incomplete(&self) -> bool {
        self.cancelled || self.failure.is_some()
    }
}

impl Environment {
    pub(super) fn detect() -> Self {
        Self {
            started_at: jiff::Timestamp::now(),
            stocklock: env!("CARGO_PKG_VERSION").to_owned(),
            debug_build: cfg!(debug_assertions),
            platform: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            stores: Vec::new(),
        }
    }
}

/// A setting is `None` if it is not known, or if the run's strategy ignores it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceShape {
    /// Instances, or target URLs.
    pub instances: usize,
    /// Time added to each round trip to a store.
    pub delay_ms: Option<f64>,
    pub segments: Option<u16>,
    pub lease_ms: Option<f64>,
    pub handover: Option<Handover>,
    /// Also `None` if the lock chose its own pause.
    pub retry_ms: Option<f64>,
    /// The SQL connections of each instance.
    pub pool_size: Option<u16>,
}

/// One strategy at one combination of settings.
///
/// Speeds are medians over the trials. Each count is the worst of any trial, so that one bad trial
/// is not averaged away.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub strategy: String,
    #[serde(flatten)]
    pub shape: ServiceShape,
    #[serde(flatten)]
    pub workload: Workload,
    /// The worst of any load.
    pub verdict: Verdict,
    pub label: Label,
    #[serde(flatten)]
    pub design: Design,
    /// Units confirmed to buyers in the sell-out.
    pub sold: u64,
    pub oversold: u64,
    /// Units sold but not taken off the stock, in both loads.
    pub lost_updates: u64,
    /// Orders refused because the lock was busy, in both loads.
    pub busy: u64,
    /// Orders that may or may not have sold, in both loads.
    pub unknown: u64,
    /// Orders refused as unavailable or invalid, in both loads.
    pub errors: u64,
    /// Transactions that were tried again, in both loads, if the service counts them.
    pub retries: Option<u64>,
    /// Transactions that the database ended to break a deadlock. Those that were tried again are retries too.
    pub deadlocks: Option<u64>,
    /// Confirmed sales in the timed run. Refusals never count.
    pub sales_per_second: f64,
    /// Sales and "sold out" responses in the timed run.
    pub answers_per_second: f64,
    /// The median time of a sale, or of a refusal if the stock was zero.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// With a hot share, the figures of that item, and of all the others.
    pub hot: Option<GroupFigures>,
    pub rest: Option<GroupFigures>,
    /// Exchanges with the stores for each sale, if the service counts them.
    pub round_trips_per_sale: Option<f64>,
    /// The mean time for which the lock was held, if the service measures it.
    pub hold_ms: Option<f64>,
    /// The mean time that the delay actually added to a round trip.
    pub delay_achieved_ms: Option<f64>,
    /// Each instance's share of the sales in all timed runs, from 0 to 1.
    pub shares: Vec<f64>,
    pub spread: Extremes,
    pub trials: Vec<Trial>,
}

/// The least and the greatest of each figure over a run's trials.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Extremes {
    pub sales_per_second: Option<[f64; 2]>,
    pub answers_per_second: Option<[f64; 2]>,
    pub p99_ms: Option<[f64; 2]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trial {
    pub sell_out: Measurement,
    pub timed: Measurement,
    /// Over both loads.
    pub delay_achieved_ms: Option<f64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct Measurement {
    pub stocked: u64,
    pub sold: u64,
    /// From the first order to the last response.
    pub seconds: f64,
    pub answers: ResponseCounts,
    pub unsent: u64,
    pub slow_orders: u64,
    #[serde(rename = "first_complaint")]
    pub first_error: Option<String>,
    pub sale_latency: Option<Latency>,
    pub refusal_latency: Option<Latency>,
    pub sales_by_instance: Vec<u64>,
    /// Empty if the service does not count them, or if `has_other_load`.
    pub round_trips: BTreeMap<String, f64>,
    /// Whether the service handled requests that were not part of this load.
    #[serde(default)]
    pub has_other_load: bool,
    pub hold_ms: Option<f64>,
    pub retries: Option<u64>,
    pub deadlocks: Option<u64>,
    /// With a hot share: that item, and all the others.
    pub groups: Option<[GroupFigures; 2]>,
    pub verdict: Verdict,
    pub audit: Discrepancies,
    /// The first few.
    pub violations: Vec<Violation>,
    /// How many orders were checked one by one. `None` if only the counts were checked.
    pub orders_checked: Option<usize>,
}

impl Trial {
    fn sum_phases(&self, count: impl Fn(&Measurement) -> u64) -> u64 {
        count(&self.sell_out).saturating_add(count(&self.timed))
    }

    fn get_worst_verdict(&self) -> Verdict {
        self.sell_out.verdict.max(self.timed.verdict)
    }
}

impl Measurement {
    fn compute_sales_rate(&self) -> Option<f64> {
        Some(self.answers.sales as f64 / self.seconds)
    }

    fn compute_response_rate(&self) -> Option<f64> {
        Some((self.answers.sales + self.answers.sold_out) as f64 / self.seconds)
    }

    fn get_latency(&self) -> Option<Latency> {
        match self.stocked {
            0 => self.refusal_latency,
            _ => self.sale_latency,
        }
    }

    fn get_p99_ms(&self) -> Option<f64> {
        Some(self.get_latency()?.p99_ms)
    }

    fn compute_round_trips_per_sale(&self) -> Option<f64> {
        let known = self.answers.sales > 0 && !self.round_trips.is_empty();
        known.then(|| self.round_trips.values().sum::<f64>() / self.answers.sales as f64)
    }
}

impl Run {
    /// Aggregates `trials`, of which there is at least one.
    pub(super) fn new(
        strategy: &str,
        shape: ServiceShape,
        workload: Workload,
        trials: Vec<Trial>,
    ) -> Self {
        let max_count = |count: fn(&Measurement) -> u64| {
            let counts = trials.iter().map(|trial| trial.sum_phases(count));
            counts.max().unwrap_or_default()
        };
        // Selling too much is worse than selling too little.
        let worst_sell_out = (trials.iter().map(|trial| &trial.sell_out))
            .max_by_key(|load| (load.audit.oversold, Reverse(load.sold)))
            .expect("a run has a trial");
        let spread = |metric: fn(&Measurement) -> Option<f64>| {
            Spread::from_values(trials.iter().filter_map(|trial| metric(&trial.timed)))
        };
        let median = |metric| spread(metric).map(|it| it.median);
        let extremes = |metric| spread(metric).map(|it| [it.least, it.most]);
        let delays = Spread::from_values(trials.iter().filter_map(|trial| trial.delay_achieved_ms));
        let verdict = trials
            .iter()
            .map(Trial::get_worst_verdict)
            .fold(Verdict::Safe, Ord::max);
        // Overselling shows only at the end of the stock, so a sale that stopped early proves
        // little.
        let label = match verdict {
            Verdict::Safe if !workload.is_sold_out_by(worst_sell_out.sold) => {
                Label::new(Severity::Inconclusive, "Did not sell out")
            }
            _ => verdict.to_bench_label(),
        };
        Self {
            strategy: strategy.to_owned(),
            shape,
            workload,
            design: Design::default(),
            verdict,
            label,
            sold: worst_sell_out.sold,
            oversold: max_count(|load| load.audit.oversold),
            lost_updates: max_count(|load| load.audit.lost_updates),
            busy: max_count(|load| load.answers.busy),
            unknown: max_count(|load| load.answers.unknown),
            errors: max_count(|load| load.answers.unavailable + load.answers.rejected),
            retries: trials
                .iter()
                .filter_map(|it| Some(it.sell_out.retries? + it.timed.retries?))
                .max(),
            deadlocks: trials
                .iter()
                .filter_map(|it| Some(it.sell_out.deadlocks? + it.timed.deadlocks?))
                .max(),
            hot: aggregate_group(&trials, 0),
            rest: aggregate_group(&trials, 1),
            sales_per_second: median(Measurement::compute_sales_rate).unwrap_or_default(),
            answers_per_second: median(Measurement::compute_response_rate).unwrap_or_default(),
            p50_ms: median(|load| Some(load.get_latency()?.p50_ms)),
            p99_ms: median(Measurement::get_p99_ms),
            round_trips_per_sale: median(Measurement::compute_round_trips_per_sale),
            hold_ms: median(|load| load.hold_ms),
            delay_achieved_ms: delays.map(|it| it.median),
            shares: compute_shares(&trials, shape.instances),
            spread: Extremes {
                sales_per_second: extremes(Measurement::compute_sales_rate),
                answers_per_second: extremes(Measurement::compute_response_rate),
                p99_ms: extremes(Measurement::get_p99_ms),
            },
            trials,
        }
    }

    /// A run with no violation passes only if it could have detected one.
    pub fn judge_label(&self, planned_trials: usize) -> Label {
        let reason = match self.label.severity {
            Severity::Pass if self.has_one_buyer() => "Not tested: one buyer",
            Severity::Pass if self.trials.len() < planned_trials => "Stopped early",
            _ => return self.label.clone(),
        };
        Label::new(Severity::Inconclusive, reason)
    }

    pub fn has_one_buyer(&self) -> bool {
        self.workload.connections == 1
    }

    /// Formats the verdict, with any reason why it is inconclusive.
    pub fn format_summary(&self) -> String {
        let words = self.verdict.as_bench_text();
        if self.sold == 0 {
            format!("{words}, but nothing sold")
        } else if !self.workload.is_sold_out_by(self.sold) {
            format!("{words}, but did not sell out")
        } else {
            words.to_owned()
        }
    }
}

fn aggregate_group(trials: &[Trial], index: usize) -> Option<GroupFigures> {
    let groups = || {
        trials
            .iter()
            .filter_map(|trial| Some(trial.timed.groups?[index]))
    };
    let median = |metric: fn(GroupFigures) -> Option<f64>| {
        Some(Spread::from_values(groups().filter_map(metric))?.median)
    };
    Some(GroupFigures {
        sales_per_second: median(|it| Some(it.sales_per_second))?,
        p50_ms: median(|it| it.p50_ms),
        p99_ms: median(|it| it.p99_ms),
        busy: groups().map(|it| it.busy).max()?,
    })
}

fn compute_shares(trials: &[Trial], instances: usize) -> Vec<f64> {
    let timed = || trials.iter().map(|trial| &trial.timed);
    let total: u64 = timed().map(|load| load.answers.sales).sum();
    let sales_of = |instance: usize| {
        timed()
            .map(|load| load.sales_by_instance[instance])
            .sum::<u64>()
    };
    (0..instances)
        .map(|instance| sales_of(instance) as f64 / total.max(1) as f64)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Plan;

    #[test]
    fn a_run_reports_the_worst_count_of_any_trial() {
        let trial = |sold, lost_updates, busy| {
            let mut sell_out = Measurement::default();
            let timed = Measurement::default();
            sell_out.sold = sold;
            sell_out.answers.busy = busy;
            sell_out.audit.lost_updates = lost_updates;
            if lost_updates > 0 {
                sell_out.verdict = Verdict::LostUpdate;
            }
            Trial {
                sell_out,
                timed,
                delay_achieved_ms: None,
            }
        };
        let workload = Plan::new(["ttl"]).list_cases()[0].1;
        let shape = ServiceShape::default();
        let mut trials = vec![trial(60, 0, 0), trial(100, 7, 0), trial(100, 1, 9)];
        for _ in 0..trials.len() {
            trials.rotate_left(1);
            let run = Run::new("ttl", shape, workload, trials.clone());
            assert_eq!((run.sold, run.lost_updates, run.busy), (60, 7, 9));
            assert_eq!(run.format_summary(), "LOSES UPDATES, but did not sell out");
        }
    }
}
