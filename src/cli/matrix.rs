//! `stocklock matrix`: every lesson against every strategy.

use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::harness::deployment::ServerPool;
use crate::lessons::{LESSONS, Lesson, Matrix, MatrixCell};
use crate::strategy::{self, TABLE};

/// What `matrix` takes.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only these lessons: names, or paths of your own files [default: all, but those about SQL only with a SQL strategy]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    lessons: Vec<String>,
    /// Only these strategies, or "all" [default: all but most of those with stock in SQL]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    strategies: Vec<String>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print a Markdown table
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

/// Succeeds whatever the verdicts.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let chosen = args
        .lessons
        .iter()
        .map(|name| super::lesson::load_lesson(name.trim()));
    let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
    let names: Vec<_> = args.strategies.iter().map(|name| name.trim()).collect();
    let strategies: Vec<_> = match names[..] {
        [] if !chosen.iter().any(Lesson::needs_sql) => TABLE
            .iter()
            .filter(|row| row.is_in_default_matrix)
            .collect(),
        [] | ["all"] => TABLE.iter().collect(),
        _ => names
            .into_iter()
            .map(strategy::find)
            .collect::<Result<_, _>>()?,
    };
    let has_sql =
        !args.strategies.is_empty() && strategies.iter().any(|row| row.stock_server.is_sql());
    let built_in = LESSONS
        .iter()
        .filter(|lesson| has_sql || !lesson.needs_sql());
    let lessons = &if chosen.is_empty() {
        built_in.cloned().collect()
    } else {
        chosen
    };
    let cells = lessons
        .iter()
        .flat_map(|it| it.list_subjects_among(&strategies));
    let bar = ProgressBar::new(cells.count() as u64)
        .with_style(ProgressStyle::with_template(
            "{bar:24} {pos}/{len} {wide_msg}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    let progress = move |cell: &MatrixCell| {
        bar.set_message(format!(
            "{} under {}: {}",
            cell.lesson, cell.subject, cell.verdict
        ));
        bar.inc(1);
    };
    let pool = ServerPool::new(std::env::current_exe()?);
    super::run_until_stop_signal(async {
        let matrix = Matrix::play(&pool, lessons, &strategies, progress).await?;
        if args.markdown {
            return super::print_result(&matrix.to_markdown(), false);
        }
        super::print_result(&matrix, args.json)
    })
    .await
}
