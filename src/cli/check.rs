//! `stocklock check`: search for the race in your own service.

use std::cell::Cell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::logging;
use super::options::{build_duration_parser, parse_output_path};
use crate::check::{CheckFault, CheckOptions, Limits, Schedule, Spec, check_service, render_junit};
use crate::history::checkers::Severity;
use crate::web::render_check_report;

const EXIT_VIOLATION_FOUND: u8 = 1;
const EXIT_INCONCLUSIVE: u8 = 2;
const MAX_TIME_LIMIT: Duration = Duration::from_secs(24 * 3600);
/// How often progress is printed when there is no terminal to redraw it in.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// What `check` takes.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits with 0 if nothing was found, 1 if something was, and 2 if it could not check."
)]
pub struct Args {
    /// A TOML file that says how to run the service, and what to race in it
    file: PathBuf,
    /// Only these faults: none, slow, pause, crash, lost-reply [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = CheckFault::parse_name)]
    faults: Vec<CheckFault>,
    /// Only the scenario with this name
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// How often a schedule may interrupt an order that could continue [default: 2]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(0..=8))]
    preemptions: Option<u8>,
    /// How many orders a sale has
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=3))]
    orders: u8,
    /// Play only this schedule, as a finding printed it
    #[arg(long, value_name = "SCHEDULE", conflicts_with_all = ["faults", "preemptions", "orders"])]
    replay: Option<Schedule>,
    /// How long the search may take, real leases included
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = build_duration_parser(Duration::ZERO..=MAX_TIME_LIMIT))]
    time_limit: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Also write the result as one self-contained page
    #[arg(long, value_name = "FILE.html", value_parser = parse_output_path)]
    report: Option<PathBuf>,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE.xml", value_parser = parse_output_path)]
    junit: Option<PathBuf>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checked = tokio::select! {
        () = super::listen_for_stop_signal()? => return Ok(super::EXIT_INTERRUPTED.into()),
        checked = check_and_print(&args) => checked,
    };
    Ok(match checked {
        Ok(Severity::Pass) => ExitCode::SUCCESS,
        Ok(Severity::Fail) => EXIT_VIOLATION_FOUND.into(),
        Ok(Severity::Inconclusive) => EXIT_INCONCLUSIVE.into(),
        Err(error) => {
            logging::print_error(format!("error: {error:#}"));
            EXIT_INCONCLUSIVE.into()
        }
    })
}

async fn check_and_print(args: &Args) -> anyhow::Result<Severity> {
    let spec = Spec::load(&args.file)?;
    let bar = ProgressBar::new_spinner()
        .with_style(ProgressStyle::with_template(
            "{spinner} {elapsed:>3} {wide_msg}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    let last_logged = Cell::new(Instant::now());
    let show_progress = |message: String| {
        if bar.is_hidden() && last_logged.get().elapsed() > LOG_INTERVAL {
            last_logged.set(Instant::now());
            logging::print_error(format!("{} s: {message}", bar.elapsed().as_secs()));
        }
        bar.set_message(message);
    };
    let options = CheckOptions {
        faults: args.faults.clone(),
        scenario: args.scenario.clone(),
        limits: Limits {
            preemptions: args.preemptions.map(usize::from),
            has_third_order: args.orders == 3,
        },
        time_limit: args.time_limit,
        replay: args.replay.clone(),
    };
    let report = check_service(&spec, &options, &show_progress).await?;
    bar.finish_and_clear();
    super::print_result(&report, args.json)?;
    let page = args
        .report
        .iter()
        .map(|path| (path, render_check_report(&report)));
    for (path, text) in page.chain(args.junit.iter().map(|path| (path, render_junit(&report)))) {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(report.get_severity())
}
