//! Measures stocklock beside its peers. `loadtest/peers/README.md` gives the method.

mod candidate;
mod comparison;
mod conformance;
mod deployment;
mod driver;
mod markdown;
mod outcome;
mod processor;
mod report;
mod soak;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::candidate::{Candidate, Program};
use crate::outcome::Outcome;
use crate::report::{Environment, Report};
use crate::workload::{Kind, WORKLOADS, Workload};

/// Measures stocklock beside its peers. A missed target is a finding; a failed audit is a failure.
#[derive(Parser)]
#[command(bin_name = "loadtest/peers/run")]
struct Options {
    /// Workloads to run [default: all]
    #[arg(long, value_name = "WORKLOADS", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    only: Vec<String>,
    /// Peers to run beside stocklock
    #[arg(long, value_delimiter = ',', default_value = "spring,go,axum")]
    peers: Vec<Program>,
    /// Length of each round; for a peer that polls for its lock, 2.5 times this
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: f64,
    /// Rounds of each candidate in each workload
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The longest that a JVM is warmed up, in seconds; it ends once the rate stops rising
    #[arg(long, default_value = "60", value_parser = parse_seconds)]
    warm_up: f64,
    /// Sales over which memory must stay flat
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(100_000..=100_000_000))]
    sales: u64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Also write DIR/peers.md and DIR/peers.json, after each workload
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// The stocklock to measure, which also drives the load
    #[arg(long, env = "STOCKLOCK_BINARY", hide = true)]
    binary: PathBuf,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn list_workloads(&self) -> impl Iterator<Item = &'static Workload> {
        let is_named = |name| self.only.is_empty() || self.only.iter().any(|only| only == name);
        WORKLOADS
            .iter()
            .filter(move |workload| is_named(workload.name))
    }

    /// Returns the candidates of `workload` that `--peers` selects.
    fn list_candidates(&self, workload: &Workload) -> Vec<Candidate> {
        let mut candidates = workload.list_candidates();
        candidates
            .retain(|one| one.program == Program::Stocklock || self.peers.contains(&one.program));
        candidates
    }
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok();
    (seconds.filter(|seconds| (0.1..=600.0).contains(seconds))).ok_or("expected 0.1 to 600")
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    if let Some(output_directory) = &options.save {
        std::fs::create_dir_all(output_directory)?;
    }
    let mut report = Report {
        workloads: Vec::new(),
        environment: Environment::prepare(&options)?,
    };
    let mut runner = comparison::ComparisonRunner::new(&options);
    let start = Instant::now();
    for workload in options.list_workloads() {
        let seconds = start.elapsed().as_secs();
        eprintln!("[{seconds:3} s] {}: {}", workload.name, workload.title);
        runner.prepare_for(workload);
        let findings = match workload.kind {
            Kind::Ledger => soak::measure_ledger(&options, workload).await,
            Kind::Memory => soak::measure_memory(&options, workload).await,
            _ => runner.run(workload).await,
        };
        // One workload's failure must not discard the results of the others.
        let findings = findings.inspect_err(|error| eprintln!("error: {error:#}"));
        report.workloads.push(Outcome::new(workload, findings));
        if let Some(output_directory) = &options.save {
            std::fs::write(output_directory.join("peers.json"), report.to_json())?;
            std::fs::write(output_directory.join("peers.md"), report.to_string())?;
        }
    }

    if options.json {
        print!("{}", report.to_json());
    } else {
        print!("{report}");
    }
    let is_valid = report.workloads.iter().all(Outcome::is_valid);
    Ok(ExitCode::from(u8::from(!is_valid)))
}
