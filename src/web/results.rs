//! What the page and the report say about a benchmark.

use serde::Serialize;

use crate::bench::{BenchReport, Comparisons, Run, deduplicate, is_shop};
use crate::history::checkers::Severity;

#[derive(Serialize)]
pub(super) struct BenchResults {
    #[serde(flatten)]
    report: BenchReport,
    /// Which strategies failed, at any setting.
    headline: String,
    /// What was run.
    conditions: String,
    /// Limits on the validity of the figures.
    caveats: Vec<String>,
    #[serde(flatten)]
    comparisons: Comparisons,
}

impl BenchResults {
    pub fn from_report(mut report: BenchReport) -> Self {
        for run in &mut report.runs {
            run.label = run.judge_label(report.settings.repeat);
        }
        let comparisons = Comparisons::from_report(&report);
        Self {
            headline: format_headline(&report),
            conditions: format_conditions(&report.runs, comparisons.is_sweep()),
            caveats: report.list_notes(),
            comparisons,
            report,
        }
    }
}

fn format_headline(report: &BenchReport) -> String {
    let runs = &report.runs;
    let failed = runs
        .iter()
        .filter(|run| run.label.severity == Severity::Fail);
    let unaudited = report.unaudited_oversells.iter().map(|it| &*it.strategy);
    match &deduplicate(failed.map(|run| &*run.strategy).chain(unaudited))[..] {
        [] if runs.is_empty() => "Nothing was measured".into(),
        [] if report.is_incomplete() => "The run stopped early".into(),
        [] if runs.iter().all(Run::has_one_buyer) => {
            "One buyer cannot cause a race condition".into()
        }
        [] if runs
            .iter()
            .all(|run| run.label.severity == Severity::Inconclusive) =>
        {
            "The audit has no clear result".into()
        }
        [] => "No strategy failed the audit".into(),
        [one] => format!("{one} failed the audit"),
        [few @ .., last] if few.len() < 3 => {
            format!("{} and {last} failed the audit", few.join(", "))
        }
        many => format!("{} strategies failed the audit", many.len()),
    }
}

fn format_conditions(runs: &[Run], is_sweep: bool) -> String {
    let has_work = runs.iter().any(|run| run.workload.work_ms > 0.0);
    let exception = match has_work && runs.iter().any(|run| is_shop(&run.strategy)) {
        true => ", but none for shop",
        false => "",
    };
    // The shop has no work time, so any other strategy's settings say more.
    match runs
        .iter()
        .rfind(|run| !is_shop(&run.strategy))
        .or(runs.last())
    {
        None => String::new(),
        Some(_) if is_sweep => "This covers every setting in the audit table.".into(),
        Some(Run {
            workload, shape, ..
        }) => format!(
            "Stock: {}. Buyers: {}. Work for each order: {} ms{exception}. Instances: {}.",
            workload.stock, workload.connections, workload.work_ms, shape.instances
        ),
    }
}
