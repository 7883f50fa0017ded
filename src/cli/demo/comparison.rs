//! The demo's table: the six main strategies under a normal load, and under two faults.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use futures_util::future::join_all;
use indicatif::HumanCount;
use tokio_util::sync::CancellationToken;

use crate::bench::{self, BenchReport, BenchTarget, Plan, terminal};
use crate::harness::deployment::{Deployment, ServerPool};
use crate::harness::load::StopCondition;
use crate::lessons::{Lesson, Subject};

/// Each fixes a fault of the one before it, or in the last case its speed.
pub(super) const STRATEGIES: [&str; 6] = [
    "naive",
    "local-mutex",
    "setnx",
    "ttl",
    "watchdog",
    "segmented",
];
/// Each lesson, with the heading of its column.
const FAULTS: [(&str, &str); 2] = [
    ("crash", "the holder\nis killed"),
    ("slow-work", "work outlasts\nthe lease"),
];
const CONNECTIONS: usize = 50;
const TIMED_DURATION: Duration = Duration::from_millis(250);

/// For each of [`STRATEGIES`], the verdict of each of [`FAULTS`].
pub(super) struct FaultVerdicts(Vec<Vec<&'static str>>);

pub(super) struct Comparison {
    pub load: BenchReport,
    pub faults: FaultVerdicts,
}

/// The plays mostly wait for a lease, so all run at once.
pub(super) async fn play_faults(pool: &Arc<ServerPool>) -> FaultVerdicts {
    let play = async |strategy, lesson| {
        let subject = Subject::new(strategy, None).expect("the strategy is in the table");
        let result = Lesson::find(lesson)
            .expect("the lesson is built in")
            .play_with_retries(pool, subject, false)
            .await;
        let result = result
            .inspect_err(|error| eprintln!("cannot play {lesson} under {strategy}: {error:#}"));
        result.map_or("not tested", |play| play.finding.verdict.as_bench_text())
    };
    let rows =
        STRATEGIES.map(|strategy| join_all(FAULTS.map(|(lesson, _)| play(strategy, lesson))));
    FaultVerdicts(join_all(rows).await)
}

pub(super) async fn measure_load(lab: &Deployment) -> anyhow::Result<BenchReport> {
    let plan = Plan {
        connections: vec![CONNECTIONS],
        stop_condition: StopCondition::Elapsed(TIMED_DURATION),
        ..Plan::new(STRATEGIES)
    };
    let target = BenchTarget::from_deployment(lab).await?;
    bench::run(
        &plan,
        &target,
        &terminal::create_progress_bar(),
        &CancellationToken::new(),
    )
    .await
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        let headings = ["strategy", "sold", "sales/s", "normal load"];
        table.set_header(
            headings
                .into_iter()
                .chain(FAULTS.map(|(_, heading)| heading)),
        );
        for (strategy, verdicts) in STRATEGIES.iter().zip(&self.faults.0) {
            let load = match self.load.runs.iter().find(|run| run.strategy == *strategy) {
                Some(run) => {
                    let counts = [run.sold, run.sales_per_second.round() as u64]
                        .map(|count| HumanCount(count).to_string());
                    [&counts[..], &[run.format_summary()]].concat()
                }
                None => ["-", "-", "not tested"].map(str::to_owned).to_vec(),
            };
            let cells = load
                .iter()
                .map(String::as_str)
                .chain(verdicts.iter().copied());
            table.add_row(std::iter::once(*strategy).chain(cells));
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if matches!(index, 1 | 2) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        if let Some(run) = self.load.runs.first() {
            let bench::Workload {
                connections,
                stock,
                work_ms,
                ..
            } = run.workload;
            let instances = run.shape.instances;
            writeln!(
                f,
                "Stock: {stock}. Buyers: {connections}. Instances: {instances}. Work in each sale: {work_ms} ms.\n"
            )?;
        }
        writeln!(f, "{}\n", table.trim_fmt())?;
        let [(crash, _), (slow_work, _)] = FAULTS;
        writeln!(
            f,
            "To watch the two faults: `stocklock lesson {crash}`, `stocklock lesson {slow_work}`."
        )?;
        writeln!(
            f,
            "\nNotes on the normal load, with the flags of `stocklock bench`:"
        )?;
        for note in self.load.list_notes() {
            writeln!(
                f,
                "{}",
                textwrap::fill(
                    &note,
                    textwrap::Options::new(100)
                        .initial_indent("- ")
                        .subsequent_indent("  ")
                )
            )?;
        }
        for entry in &self.load.unavailable {
            writeln!(f, "{} is unavailable: {}", entry.strategy, entry.reason)?;
        }
        Ok(())
    }
}
