//! From raw runs to medians, ratios and verdicts.

use std::ops::RangeInclusive;

use serde::Serialize;
use stocklock::bench::Run;
use stocklock::harness::spread::Spread;
use stocklock::history::checkers::Verdict;

use crate::candidate::{Role, Tuning};
use crate::deployment::Deployment;
use crate::driver::RoundResult;
use crate::workload::{Kind, Workload};

const FAIR_SHARE_PERCENT: RangeInclusive<f64> = 40.0..=60.0;
const TAIL: &str = "p99 over the best peer's";

#[derive(Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub kind: Kind,
    pub name: &'static str,
    pub title: &'static str,
    pub target: f64,
    /// Whether the ratio, every bounded figure and every audit hold. Absent without a ratio.
    pub met: Option<bool>,
    pub error: Option<String>,
    #[serde(flatten)]
    pub findings: Findings,
}

#[derive(Default, Serialize)]
pub struct Findings {
    /// Higher is better. Absent if no peer ran.
    pub ratio: Option<f64>,
    /// The two figures that the ratio of a comparison divides.
    pub ours: Option<f64>,
    pub best_peer: Option<BestPeer>,
    pub figures: Vec<Metric>,
    /// Ours first.
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct BestPeer {
    pub name: &'static str,
    pub value: f64,
}

/// An additional metric, which may have a bound.
#[derive(Serialize)]
pub struct Metric {
    pub what: &'static str,
    pub value: f64,
    pub bound: Option<String>,
    pub met: bool,
}

/// One candidate in one comparison.
#[derive(Clone, Serialize)]
pub struct Row {
    /// The first workload that needed the comparison.
    pub race: &'static str,
    pub name: &'static str,
    pub role: Role,
    pub tuning: Tuning,
    pub per_second: Spread,
    /// For each second of processor time in the Redis that has the stock.
    pub per_redis_second: Spread,
    pub p99_ms: Option<Spread>,
    /// Each instance's mean share of the sales.
    pub shares_percent: Vec<f64>,
    /// Orders refused because the lock was not free in time.
    pub busy: u64,
    /// The first audit failure. The ceiling is not audited.
    pub fault: Option<String>,
    pub rounds: Vec<RoundResult>,
}

impl Outcome {
    pub fn new(workload: &Workload, findings: anyhow::Result<Findings>) -> Self {
        let mut outcome = Self {
            kind: workload.kind,
            name: workload.name,
            title: workload.title,
            target: workload.target,
            met: None,
            error: findings.as_ref().err().map(|error| format!("{error:#}")),
            findings: findings.unwrap_or_default(),
        };
        let holds = outcome.is_valid() && outcome.findings.figures.iter().all(|figure| figure.met);
        outcome.met = (outcome.findings.ratio).map(|ratio| holds && ratio >= workload.target);
        outcome
    }

    /// Whether it ran to its end, and every audit passed.
    pub fn is_valid(&self) -> bool {
        self.error.is_none() && self.findings.rows.iter().all(|row| row.fault.is_none())
    }
}

impl Findings {
    pub fn from_comparison(workload: &Workload, rows: Vec<Row>) -> Self {
        let ours = &rows[0];
        let peers = || rows.iter().filter(|row| row.role == Role::Peer);
        let get_score = |row: &Row| match workload.kind {
            Kind::RedisTime => row.per_redis_second.median,
            _ => row.per_second.median,
        };
        let best = peers().max_by(|a, b| get_score(a).total_cmp(&get_score(b)));
        let best_p99 = peers()
            .filter_map(|row| Some(row.p99_ms?.median))
            .reduce(f64::min);
        let tail = (ours.p99_ms.zip(best_p99)).map(|(ours, best)| ours.median / best);
        let mut figures = Vec::new();
        match workload.kind {
            Kind::ShopAndTail => figures.extend(tail.map(|tail| Metric::at_most(TAIL, tail, 1.0))),
            Kind::Lock(_) => {
                figures.extend(tail.map(|tail| Metric::at_most(TAIL, tail, 0.25)));
                let share = ours.shares_percent[0];
                let fair = FAIR_SHARE_PERCENT;
                figures.push(Metric {
                    bound: Some(format!("{} to {}", fair.start(), fair.end())),
                    met: fair.contains(&share),
                    ..Metric::unbounded("first instance's % of sales", share)
                });
            }
            _ => {}
        }
        Self {
            ratio: best.map(|best| get_score(ours) / get_score(best)),
            ours: Some(get_score(ours)),
            best_peer: best.map(|best| BestPeer {
                name: best.name,
                value: get_score(best),
            }),
            figures,
            rows,
        }
    }
}

impl Metric {
    pub fn unbounded(what: &'static str, value: f64) -> Self {
        Self {
            what,
            value,
            bound: None,
            met: true,
        }
    }

    pub fn at_most(what: &'static str, value: f64, most: f64) -> Self {
        Self {
            what,
            value,
            bound: Some(format!("at most {most}")),
            met: value <= most,
        }
    }
}

impl Row {
    pub fn new(deployment: &Deployment, workload: &Workload, rounds: Vec<RoundResult>) -> Self {
        let role = deployment.candidate.role;
        let runs = || rounds.iter().map(|result| &result.run);
        let share = |instance: usize| {
            100.0 * runs().map(|run| run.shares[instance]).sum::<f64>() / rounds.len() as f64
        };
        let spread = |figure: fn(&RoundResult) -> f64| {
            Spread::from_values(rounds.iter().map(figure)).expect("a row has a round")
        };
        Self {
            race: workload.name,
            name: deployment.candidate.name,
            role,
            tuning: deployment.tuning,
            per_second: spread(|result| result.rate),
            per_redis_second: spread(|result| {
                result.count_responses() / result.processor_seconds.redis.total()
            }),
            p99_ms: Spread::from_values(runs().filter_map(|run| run.p99_ms)),
            shares_percent: (0..deployment.urls().len()).map(share).collect(),
            busy: runs().map(|run| run.busy).sum(),
            fault: runs().find_map(fault).filter(|_| role != Role::Ceiling),
            rounds,
        }
    }
}

fn fault(run: &Run) -> Option<String> {
    if run.verdict != Verdict::Safe || run.sold != run.workload.stock {
        Some(run.format_summary())
    } else if run.unknown + run.errors > 0 {
        Some(format!("{} unknown, {} errors", run.unknown, run.errors))
    } else {
        None
    }
}
