//! The workloads that stocklock runs alone: ledger throughput, and memory.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use stocklock::harness::servers::PostgresServer;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::candidate::STOCKLOCK;
use crate::deployment::Deployment;
use crate::driver::{Length, RoundResult, run_load};
use crate::outcome::{Findings, Metric, Row};
use crate::workload::Workload;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// The ledger's load lasts this many times all the rounds, so that a backlog has time to show.
const LEDGER_DURATION_FACTOR: f64 = 2.5;
const LEDGER_GRACE: Duration = Duration::from_secs(1);
const LEDGER_TIMEOUT: Duration = Duration::from_secs(300);
const MEMORY_SLICES: u64 = 10;
const MAX_RESIDENT_MB: f64 = 64.0;
const MAX_GROWTH: f64 = 1.1;
const MAX_BYTES_PER_ORDER: f64 = 256.0;

pub async fn measure_ledger(options: &Options, workload: &Workload) -> anyhow::Result<Findings> {
    let postgres = PostgresServer::start().await?;
    let ledger = ["--postgres", &postgres.url()];
    let deployment = Deployment::start(&options.binary, STOCKLOCK, "", workload, &ledger).await?;
    let service = deployment.create_client()?;
    let metric = async |name: &str| anyhow::Ok(service.get_metrics().await?.remove(name));
    let lag = async || Ok(metric("stocklock_ledger_lag_seconds").await?.unwrap_or(0.0));
    let copied = async || {
        anyhow::Ok(
            metric("stocklock_ledger_events_total")
                .await?
                .unwrap_or(0.0),
        )
    };

    let length =
        Length::Seconds(options.seconds * f64::from(options.rounds) * LEDGER_DURATION_FACTOR);
    let load = run_load(&options.binary, &deployment, workload.load, length);
    let (result, peak_lag) = sample_peak(load, lag).await?;
    let end = Instant::now();
    let sales = count_sales(&result);
    let copied_at_end = copied().await?;
    let mut copied_in_time = copied_at_end;
    loop {
        let copied = copied().await?;
        if end.elapsed() <= LEDGER_GRACE {
            copied_in_time = copied;
        }
        if copied >= sales {
            break;
        }
        ensure!(
            end.elapsed() < LEDGER_TIMEOUT,
            "the ledger has only {copied} of {sales} sales"
        );
        sleep(SAMPLE_INTERVAL / 10).await;
    }
    let catch_up_seconds = end.elapsed().as_secs_f64();
    eprintln!(
        "  {:7.0}/s, caught up after {catch_up_seconds:.2} s",
        result.rate
    );

    let mut audit = Command::new(&options.binary);
    audit
        .args(["audit", "--redis", &deployment.redis.url()])
        .args(ledger);
    let audit = audit.kill_on_drop(true).output().await?;
    let output = [audit.stdout, audit.stderr].concat();
    ensure!(
        audit.status.success(),
        "the ledger's audit failed: {}",
        String::from_utf8_lossy(&output)
    );

    let figures = vec![
        Metric::unbounded("events copied a second", copied_at_end / result.seconds()),
        Metric::unbounded("peak lag in seconds", peak_lag),
        Metric::unbounded("seconds to catch up", catch_up_seconds),
    ];
    Ok(Findings {
        // Stocking an item is an event too.
        ratio: Some((copied_in_time / sales).min(1.0)),
        figures,
        rows: vec![Row::new(&deployment, workload, vec![result])],
        ..Findings::default()
    })
}

pub async fn measure_memory(options: &Options, workload: &Workload) -> anyhow::Result<Findings> {
    let deployment = Deployment::start(&options.binary, STOCKLOCK, "", workload, &[]).await?;
    let redis_bytes = async || {
        deployment
            .redis
            .get_info_field::<f64>("used_memory")
            .await
            .context("Redis did not report used_memory")
    };
    let empty_bytes = redis_bytes().await?;
    let mut results = Vec::new();
    let mut peaks_mb = Vec::new();
    for slice in 1..=MEMORY_SLICES {
        let length = Length::Orders(options.sales.div_ceil(MEMORY_SLICES));
        let load = run_load(&options.binary, &deployment, workload.load, length);
        let (result, peak_mb) = sample_peak(load, async || {
            read_resident_mb(deployment.first_process().id()).await
        })
        .await?;
        eprintln!("  slice {slice:2}  {:7.0}/s  {peak_mb:5.1} MB", result.rate);
        results.push(result);
        peaks_mb.push(peak_mb);
    }
    let sales: f64 = results.iter().map(count_sales).sum();
    let bytes_an_order = (redis_bytes().await? - empty_bytes) / sales;
    let peak = |peaks: &[f64]| peaks.iter().copied().fold(0.0, f64::max);
    let fifth = peaks_mb.len() / 5;
    let growth = peak(&peaks_mb[peaks_mb.len() - fifth..]) / peak(&peaks_mb[..fifth]);
    Ok(Findings {
        ratio: Some(MAX_RESIDENT_MB / peak(&peaks_mb)),
        figures: vec![
            Metric::unbounded("sales", sales),
            Metric::at_most("peak MB", peak(&peaks_mb), MAX_RESIDENT_MB),
            Metric::at_most("last fifth's peak over the first's", growth, MAX_GROWTH),
            Metric::at_most("Redis bytes an order", bytes_an_order, MAX_BYTES_PER_ORDER),
        ],
        rows: vec![Row::new(&deployment, workload, results)],
        ..Findings::default()
    })
}

/// Runs `load`, and returns with it the highest `sample` seen meanwhile or just after.
async fn sample_peak(
    load: impl Future<Output = anyhow::Result<RoundResult>>,
    sample: impl AsyncFn() -> anyhow::Result<f64>,
) -> anyhow::Result<(RoundResult, f64)> {
    let mut load = pin!(load);
    let mut peak = 0.0;
    loop {
        let ended = timeout(SAMPLE_INTERVAL, &mut load).await;
        peak = sample().await?.max(peak);
        if let Ok(result) = ended {
            return Ok((result?, peak));
        }
    }
}

async fn read_resident_mb(process_id: u32) -> anyhow::Result<f64> {
    let arguments = ["-o", "rss=", "-p", &process_id.to_string()];
    let output = Command::new("ps")
        .args(arguments)
        .output()
        .await
        .context("cannot run ps")?;
    let kibibytes: f64 = str::from_utf8(&output.stdout)?.trim().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

fn count_sales(result: &RoundResult) -> f64 {
    let loads = result
        .run
        .trials
        .iter()
        .flat_map(|trial| [&trial.sell_out, &trial.timed]);
    loads.map(|load| load.answers.sales as f64).sum()
}
