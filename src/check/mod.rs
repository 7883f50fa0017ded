//! `stocklock check`: searches for a schedule that breaks the user's service.
//!
//! Two copies of the service run unchanged, each behind [taps](crate::harness::wire) of its own. A
//! baseline records what one sale does. The explorer then chooses schedules, which are played with
//! shortened leases. One that fails is replayed in real time before it is reported.

mod action;
mod baseline;
mod command;
mod counts;
mod explain;
mod explorer;
mod harness;
mod http_response;
mod idle_workers;
mod junit;
mod namespace;
mod oracle;
mod perform;
mod process_tree;
mod profile;
mod report;
mod response;
mod run;
mod schedule;
mod search;
mod serial_runs;
mod service;
mod sockets;
mod spec;
mod stores;
mod timeline;

use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use tokio::time::Instant;

pub use self::junit::render_junit;
pub use self::namespace::run_in_namespace;
pub use self::report::{CheckReport, FaultReport, Finding};
pub use self::schedule::{CheckFault, Schedule};
pub use self::search::Limits;
pub use self::spec::Spec;
use self::{harness::Harness, search::Search, spec::Workload};
use crate::history::checkers::Verdict;

#[derive(Debug)]
pub struct CheckOptions {
    /// If there are none, all are tried.
    pub faults: Vec<CheckFault>,
    /// The only scenario to check.
    pub scenario: Option<String>,
    pub limits: Limits,
    /// It starts once the service is up.
    pub time_limit: Duration,
    /// The only schedule to play.
    pub replay: Option<Schedule>,
}

/// `progress` receives status messages.
pub async fn check_service(
    spec: &Spec,
    options: &CheckOptions,
    progress: &dyn Fn(String),
) -> anyhow::Result<CheckReport> {
    let workloads = select_workloads(spec, options)?;
    progress("starting the stores and two copies of the service".into());
    let mut harness = Harness::start(spec, options.time_limit).await?;
    let started = Instant::now();
    let mut report = CheckReport {
        file: spec.name.clone(),
        commands: 0,
        bounds: describe_bounds(&workloads, options),
        schedules: 0,
        elapsed_ms: 0,
        faults: Vec::new(),
        left_out: Vec::new(),
    };
    let has_several = workloads.len() > 1;
    for (number, workload) in workloads {
        progress("trying single requests".into());
        harness.select_workload(workload).await?;
        let recorded = baseline::record_baseline(&mut harness).await;
        let scenario = workload.get_name().map(str::to_owned);
        match (recorded, &scenario) {
            (Ok(()), _) => {}
            // The other scenarios may still have findings.
            (Err(error), _) if has_several => {
                let result = (Verdict::Unfinished, format!("{error:#}"));
                let row = FaultReport::new(CheckFault::None, 0, result, Vec::new(), Vec::new());
                report.faults.push(FaultReport { scenario, ..row });
                continue;
            }
            (Err(error), Some(name)) => return Err(error.context(format!("scenario `{name}`"))),
            (Err(error), None) => return Err(error),
        }
        report.commands = harness
            .profile
            .sales
            .iter()
            .map(Vec::len)
            .fold(report.commands, usize::max);
        let mut search = Search::new(&mut harness, number, options.limits, progress);
        let rows = match &options.replay {
            Some(schedule) => vec![search.replay_schedule(schedule).await?],
            None => search_faults(&mut search, &options.faults, &mut report.left_out).await,
        };
        report.schedules += search.count_runs();
        report
            .faults
            .extend(rows.into_iter().map(|row| FaultReport {
                scenario: scenario.clone(),
                ..row
            }));
    }
    if let Some(row) = report.faults.iter().find(|it| it.is_reduced) {
        report.bounds += &format!(" But {} had two requests and no preemption.", row.fault);
    }
    report.elapsed_ms = started.elapsed().as_millis() as u64;
    Ok(report)
}

/// Each with its position among the scenarios, if it is one.
fn select_workloads<'a>(
    spec: &'a Spec,
    options: &CheckOptions,
) -> anyhow::Result<Vec<(Option<usize>, &'a Workload)>> {
    let mut numbers = 1..;
    let numbered = spec
        .workloads
        .iter()
        .map(|it| (it.get_name().and_then(|_| numbers.next()), it));
    let selected = numbered.filter(|(number, workload)| {
        options
            .replay
            .as_ref()
            .is_none_or(|it| it.scenario == *number)
            && options
                .scenario
                .as_ref()
                .is_none_or(|name| workload.get_name() == Some(name.trim()))
    });
    let selected: Vec<_> = selected.collect();
    let names: Vec<_> = spec
        .workloads
        .iter()
        .filter_map(Workload::get_name)
        .collect();
    ensure!(
        !selected.is_empty(),
        "--scenario or --replay names nothing in this file, whose scenarios are {names:?}"
    );
    Ok(selected)
}

async fn search_faults(
    search: &mut Search<'_, '_>,
    chosen: &[CheckFault],
    left_out: &mut Vec<CheckFault>,
) -> Vec<FaultReport> {
    let mut rows = Vec::new();
    for &fault in CheckFault::value_variants() {
        let is_race_reported = rows
            .iter()
            .flat_map(FaultReport::list_findings)
            .any(|it| it.fault == CheckFault::None);
        if chosen.is_empty() && is_race_reported {
            left_out.extend((!left_out.contains(&fault)).then_some(fault));
        } else if chosen.is_empty() || chosen.contains(&fault) {
            rows.push(search.search_fault(fault, is_race_reported).await);
        }
    }
    rows
}

fn describe_bounds(workloads: &[(Option<usize>, &Workload)], options: &CheckOptions) -> String {
    let sale = match workloads[0].1 {
        _ if options.replay.is_some() => return "This covers that schedule only.".to_owned(),
        Workload::Sale(_) if !options.limits.has_third_order => {
            "A sale has two buyers of one unit each, with a stock of 1 or 2."
        }
        Workload::Sale(_) => {
            "A sale has two buyers of one unit each and a third after either, with a stock of 1 or 2. "
        }
        Workload::Scenario(_) => "",
    };
    format!(
        "This covers the schedules of two copies of the service with at most one fault and a preemption bound of {}. {sale}",
        options.limits.preemptions.unwrap_or(search::DEFAULT_PREEMPTIONS)
    )
    .trim_end()
    .to_owned()
}
