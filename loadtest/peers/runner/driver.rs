//! The one load driver and audit: `stocklock bench --target`.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::Value;
use stocklock::bench::{BenchReport, Run};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};

use crate::candidate::Role;
use crate::deployment::Deployment;
use crate::processor::{ProcessorTime, Usage};
use crate::workload::Load;

#[derive(Debug, Clone, Copy)]
pub enum Length {
    Seconds(f64),
    Orders(u64),
}

/// One candidate's result in one round.
#[derive(Clone, Serialize)]
pub struct RoundResult {
    #[serde(flatten)]
    pub run: Run,
    /// Sales a second or, with zero stock, refusals.
    pub rate: f64,
    /// During the timed run alone, without its stocking and its audit.
    pub processor_seconds: Usage,
}

impl RoundResult {
    /// The length of the timed run.
    pub fn seconds(&self) -> f64 {
        self.run.trials[0].timed.seconds
    }

    /// The responses that `rate` counts.
    pub fn count_responses(&self) -> f64 {
        self.rate * self.seconds()
    }
}

/// An audited sell-out, and then an audited timed run.
pub async fn run_load(
    binary: &Path,
    deployment: &Deployment,
    load: Load,
    length: Length,
) -> anyhow::Result<RoundResult> {
    let mut command = Command::new(binary);
    command
        .args(build_arguments(deployment, load, length))
        .kill_on_drop(true);
    let mut driver = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let id = driver.id();
    let mut stdout = driver.stdout.take();
    let stderr = driver.stderr.take();
    let mut json = Vec::new();
    let stdout = stdout.as_mut().expect("it was piped");
    let events_future = read_events(
        deployment,
        id.expect("it is not reaped"),
        stderr.expect("it was piped"),
    );
    let (events, read) = tokio::join!(events_future, stdout.read_to_end(&mut json));
    let (usage, error_output) = events?;
    let _ = read?;
    ensure!(
        driver.wait().await?.success(),
        "loading {} failed: {error_output}\n{}",
        deployment.candidate.name,
        deployment.first_process().read_log_tail()
    );
    let mut report: BenchReport = serde_json::from_slice(&json)?;
    ensure!(
        !report.environment.debug_build,
        "{} is a debug build",
        binary.display()
    );
    let run = report.runs.pop().context("the driver measured nothing")?;
    Ok(RoundResult {
        rate: if load.sold_out {
            run.answers_per_second
        } else {
            run.sales_per_second
        },
        processor_seconds: usage.context("the driver reported no timed run")?,
        run,
    })
}

fn build_arguments(deployment: &Deployment, load: Load, length: Length) -> Vec<String> {
    let candidate = deployment.candidate;
    let mut arguments = vec![
        "bench".into(),
        "--json".into(),
        "--events".into(),
        format!("--target={}", deployment.urls().join(",")),
        format!("--strategies={}", candidate.strategy),
        format!("--connections={}", load.connections),
        format!("--skus={}", load.skus),
        format!("--skew={}", load.skew),
        format!("--work={}ms", load.work_ms),
        match length {
            Length::Seconds(seconds) => format!("--duration={:.0}ms", seconds * 1000.0),
            Length::Orders(count) => format!("--requests={count}"),
        },
    ];
    arguments.extend(load.cart.map(|lines| format!("--cart={lines}")));
    arguments.extend(load.sold_out.then(|| "--sold-out".into()));
    arguments.extend((candidate.role == Role::Ceiling).then(|| "--keys=true".into()));
    arguments
}

/// The processor time of the timed run, and the driver's output other than events.
///
/// The first event of that run follows its stocking, and the last comes before its audit.
async fn read_events(
    deployment: &Deployment,
    driver_id: u32,
    stderr: ChildStderr,
) -> anyhow::Result<(Option<Usage>, String)> {
    let mut lines = BufReader::new(stderr).lines();
    let mut error_output = String::new();
    let mut first = None;
    let mut used = None;
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str::<Value>(&line) {
            Ok(event) if event["phase"] == "timed" => {
                let now = Usage {
                    redis: ProcessorTime::read_from_redis(&deployment.redis).await?,
                    instances: deployment
                        .process_ids()
                        .map(ProcessorTime::read_from_process)
                        .sum(),
                    driver: ProcessorTime::read_from_process(driver_id),
                };
                used = Some(now.since(*first.get_or_insert(now)));
            }
            Ok(_) => {}
            Err(_) => error_output += &line,
        }
    }
    Ok((used, error_output))
}
