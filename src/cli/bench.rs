//! `stocklock bench`: which strategies oversell, and how fast each is.

mod ignored_settings;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::ArgPredicate;
use humantime::parse_duration;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::ignored_settings::{ExplicitFlags, reject_ignored_settings};
use super::options::{
    DEFAULT_LEASE, DEFAULT_SEGMENTS, HANDOVER_VARIABLE, LEASE_RANGE, LEASE_VARIABLE, RETRY_RANGE,
    RETRY_VARIABLE, SEGMENTS_VARIABLE, WaitOptions, build_duration_parser,
    build_segment_count_parser, parse_output_path,
};
use super::{EXIT_INTERRUPTED, print_result};
use crate::bench::{
    self, BenchTarget, Document, FaultKind, FaultRun, LabSweep, Plan, SHOP_WITH_LEDGER, terminal,
};
use crate::harness::Unavailable;
use crate::http::Limits;

use crate::harness::client::{SHOP, ServiceClient};
use crate::harness::load::{SlowOrderConfig, StopCondition};
use crate::strategy::{self, DEFAULT_POOL_SIZE, Handover, Server, TABLE};
use crate::web::render_bench_report;

/// Those that need only Redis, without the small variations of `setnx`.
const MAIN_STRATEGIES: [&str; 10] = [
    "naive",
    "local-mutex",
    "setnx",
    "ttl",
    "ttl-owner",
    "watchdog",
    "fenced",
    "segmented",
    "atomic",
    "batched",
];
const LOAD: &str = "Load (a list such as 1,2,4 sweeps over its values)";
const LAB: &str = "The lab that is started";

/// The arguments of `bench`.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("random").args(["fault", "slow"]).multiple(true))]
pub struct Args {
    // First, because parsing the other fields empties the matches.
    #[command(flatten)]
    explicit_flags: ExplicitFlags,
    /// Strategies to measure, "all", or "shop" or "shop-ledger" for POST /deduct_stock [default: the main ten, or the seven designs on a given SQL server]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    strategies: Vec<String>,
    /// Length of each timed run
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    /// End each timed run after this many orders instead
    #[arg(long, value_name = "N", conflicts_with = "duration")]
    requests: Option<u64>,
    /// Units in the sell-out [default: 100 orders' worth, fewer if work is slow]
    #[arg(long, value_name = "UNITS")]
    stock: Option<u64>,
    /// Time "sold out" answers: run the timed part with no stock
    #[arg(long)]
    sold_out: bool,
    /// Send a fresh Idempotency-Key with each order [default: only to the shop]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    keys: Option<bool>,
    /// Measure everything this many times, and show medians with their range
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: usize,
    /// Load a service that is already running, on fresh SKUs; one URL for each instance
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    #[arg(conflicts_with_all = ["instances", "delay", "durable", "redis", "postgres", "mysql", "pool_size"])]
    target: Vec<String>,
    /// The target's admin token
    #[arg(long, env = "STOCKLOCK_TARGET_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Count the damage that this fault does, at random under load; the lease is then 1s by default
    #[arg(long, conflicts_with_all = ["target", "requests", "sold_out", "repeat", "rate", "cart"])]
    fault: Option<FaultKind>,
    /// Fixes when and where faults strike, and which orders are slow [default: a new one, which is printed]
    #[arg(long, value_name = "N", requires = "random")]
    seed: Option<u64>,
    /// What to print
    #[arg(
        long,
        default_value = "table",
        default_value_if("json", "true", "json"),
        ignore_case = true
    )]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write each event to standard error as a line of JSON. `loadtest/peers` times the load by them
    #[arg(long, hide = true, conflicts_with = "fault")]
    events: bool,
    /// Also write the verdicts, charts and settings as one self-contained page
    #[arg(long, value_name = "FILE.html", conflicts_with = "fault", value_parser = parse_output_path)]
    report: Option<PathBuf>,

    /// Buyers, each on its own connection
    #[arg(long, help_heading = LOAD, value_name = "N", value_delimiter = ',', default_value = "128")]
    connections: Vec<usize>,
    /// Business time between reading and writing the stock; 0 by default under --sold-out
    #[arg(long, help_heading = LOAD, value_name = "TIME", value_delimiter = ',')]
    #[arg(default_value = "5ms", value_parser = parse_duration)]
    #[arg(default_value_if("sold_out", "true", "0ms"))]
    work: Vec<Duration>,
    /// Make a share of the orders work this long instead, as in 200ms@1%
    #[arg(long, help_heading = LOAD, value_name = "TIME@SHARE")]
    slow: Option<SlowOrderConfig>,
    /// Orders a second on a fixed schedule; latency then counts from when each was due
    #[arg(long, help_heading = LOAD, value_name = "N", value_delimiter = ',')]
    rate: Vec<u32>,
    /// Items in the timed run; 100 by default under --hot-share
    #[arg(long, help_heading = LOAD, value_name = "N", value_delimiter = ',', default_value = "1")]
    #[arg(default_value_if("hot_share", ArgPredicate::IsPresent, "100"))]
    skus: Vec<usize>,
    /// How much buyers favour some items: 0 is uniform, 1 is Zipf's law
    #[arg(long, help_heading = LOAD, value_name = "S", value_delimiter = ',', default_value = "0")]
    skew: Vec<f64>,
    /// The share of the orders that is for one item, as in 80%. It and the rest get figures of their own
    #[arg(long, help_heading = LOAD, value_name = "PERCENT", value_delimiter = ',', value_parser = parse_percent)]
    #[arg(conflicts_with_all = ["cart", "fault", "sold_out"])]
    hot_share: Vec<f64>,
    /// Units in each order
    #[arg(long, help_heading = LOAD, value_name = "N", value_delimiter = ',', default_value = "1")]
    quantity: Vec<u32>,
    /// Make each order a cart of this many different items out of --skus; for the shop only
    #[arg(long, help_heading = LOAD, value_name = "N", value_delimiter = ',')]
    cart: Vec<usize>,

    /// Instances; a list sweeps
    #[arg(long, help_heading = LAB, value_name = "N", value_delimiter = ',', default_value = "2")]
    instances: Vec<usize>,
    /// Network delay added to each round trip to a store; a list sweeps
    #[arg(long, help_heading = LAB, value_name = "TIME", value_delimiter = ',')]
    #[arg(default_value = "0ms", value_parser = parse_duration)]
    delay: Vec<Duration>,
    /// Make Redis sync every write to disk
    #[arg(long, help_heading = LAB, conflicts_with = "redis")]
    durable: bool,
    /// Use this Redis, under a fresh prefix that is removed afterwards
    #[arg(long, help_heading = LAB, value_name = "URL")]
    redis: Option<String>,
    /// Use this Postgres, in a new schema that is removed afterwards
    #[arg(long, help_heading = LAB, value_name = "URL")]
    postgres: Option<String>,
    /// Use this MySQL or MariaDB, in a new database that is removed afterwards
    #[arg(long, help_heading = LAB, value_name = "URL")]
    mysql: Option<String>,
    /// Connections from each instance to each SQL server; a list sweeps
    #[arg(long, help_heading = LAB, value_name = "N", value_delimiter = ',')]
    #[arg(default_values_t = [DEFAULT_POOL_SIZE], value_parser = clap::value_parser!(u16).range(1..=1000))]
    pool_size: Vec<u16>,
    /// How long a lock outlives a silent holder; a list sweeps
    #[arg(long, help_heading = LAB, value_name = "TIME", value_delimiter = ',')]
    #[arg(env = LEASE_VARIABLE, default_value = DEFAULT_LEASE, value_parser = build_duration_parser(LEASE_RANGE))]
    #[arg(default_value_if("fault", ArgPredicate::IsPresent, "1s"))]
    lease: Vec<Duration>,
    #[command(flatten, next_help_heading = LAB)]
    wait_options: WaitOptions,
    /// Whether `watchdog`, `fenced` and `segmented` pass their lock on within an instance; a list sweeps
    #[arg(long, help_heading = LAB, value_delimiter = ',')]
    #[arg(env = HANDOVER_VARIABLE, default_value = "on", ignore_case = true)]
    handover: Vec<Handover>,
    /// The pause between two tries of a lock that polls; a list sweeps [default: it follows the hold time]
    #[arg(long, help_heading = LAB, value_name = "TIME", value_delimiter = ',')]
    #[arg(env = RETRY_VARIABLE, value_parser = build_duration_parser(RETRY_RANGE))]
    retry: Vec<Duration>,
    /// How many parts `segmented` splits an item's stock into; a list sweeps
    #[arg(long, help_heading = LAB, value_name = "N", value_delimiter = ',')]
    #[arg(env = SEGMENTS_VARIABLE, default_value = DEFAULT_SEGMENTS, value_parser = build_segment_count_parser())]
    segments: Vec<u16>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Markdown,
}

impl Format {
    fn print_report(
        self,
        report: &impl Serialize,
        runs: &[impl Serialize],
        document: &Document,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Table => document.to_string(),
            Self::Json => serde_json::to_string_pretty(report)? + "\n",
            Self::Markdown => document.to_markdown(),
            Self::Csv => {
                // The notes, and the strategies that could not run, have no cell.
                document.list_lines().for_each(|line| eprintln!("{line}"));
                bench::format_csv(runs)?
            }
        };
        print_result(&text, false)
    }
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text
        .trim()
        .strip_suffix('%')
        .and_then(|it| it.trim_end().parse().ok());
    number.ok_or("expected a percentage, as in 80%")
}

/// Succeeds if anything was measured and no lab failed. Overselling is a finding, not a failure.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = args.build_target()?;
    let plan = args.build_plan(&target).await?;
    reject_ignored_settings(&args, &plan)?;
    let max_connections = plan.connections.iter().copied().max().unwrap_or_default();
    anyhow::ensure!(
        Limits::fit_to_file_limit(max_connections).max_connections == max_connections,
        "{max_connections} connections need more open files than this system allows (ulimit -n)"
    );
    let cancel = CancellationToken::new();
    let stop = super::listen_for_stop_signal()?;
    let trigger = cancel.clone();
    tokio::spawn(async move {
        stop.await;
        trigger.cancel();
    });
    if let (Some(fault), BenchTarget::Managed(sweep)) = (args.fault, &target) {
        let progress =
            |run: &FaultRun| eprintln!("{}: {}", run.strategy, run.verdict.as_bench_text());
        let report = bench::run_with_faults(&plan, sweep, fault, progress, &cancel).await?;
        args.format
            .print_report(&report, &report.runs, &report.to_document())?;
        let first_unavailable = report
            .unavailable
            .first()
            .filter(|_| report.runs.is_empty());
        return select_exit_code(report.failure, report.cancelled, first_unavailable);
    }
    let progress_bar = terminal::create_progress_bar();
    let on_event = |event| match args.events {
        true => {
            // One write, since standard error has no buffer.
            let line = format!("{}\n", serde_json::json!(event));
            eprint!("{line}");
        }
        false => progress_bar(event),
    };
    let report = bench::run(&plan, &target, &on_event, &cancel).await?;
    args.format
        .print_report(&report, &report.runs, &report.to_document())?;
    if let Some(path) = args.report.filter(|_| !report.runs.is_empty()) {
        std::fs::write(&path, render_bench_report(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Wrote {}", path.display());
    }
    let first_unavailable = report
        .unavailable
        .first()
        .filter(|_| report.runs.is_empty());
    select_exit_code(report.failure, report.cancelled, first_unavailable)
}

fn select_exit_code(
    failure: Option<String>,
    cancelled: bool,
    first_unavailable: Option<&Unavailable>,
) -> anyhow::Result<ExitCode> {
    match (failure, cancelled, first_unavailable) {
        (Some(failure), ..) => anyhow::bail!(failure),
        (None, true, _) => Ok(EXIT_INTERRUPTED.into()),
        (None, false, Some(first)) => anyhow::bail!("nothing was measured: {}", first.reason),
        (None, false, None) => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn list_sql_urls(&self) -> impl Iterator<Item = (Server, String)> {
        let urls = [
            (Server::Postgres, self.postgres.clone()),
            (Server::Mysql, self.mysql.clone()),
        ];
        urls.into_iter()
            .filter_map(|(server, url)| Some((server, url?)))
    }

    fn build_target(&self) -> anyhow::Result<BenchTarget> {
        if !self.target.is_empty() {
            return Ok(BenchTarget::Running(ServiceClient::new(
                &self.target,
                self.token.clone(),
            )?));
        }
        Ok(BenchTarget::Managed(LabSweep {
            binary: std::env::current_exe()?,
            instances: self.instances.clone(),
            delay: self.delay.clone(),
            segments: self.segments.clone(),
            redis: self.redis.clone(),
            sql_urls: self.list_sql_urls().collect(),
            pool_size: self.pool_size.clone(),
            durable: self.durable,
            lease: self.lease.clone(),
            handover: self.handover.clone(),
            retry: self.retry.clone(),
            wait: self.wait_options.wait,
        }))
    }

    async fn build_plan(&self, target: &BenchTarget) -> anyhow::Result<Plan> {
        let strategies = match target {
            _ if !self.strategies.is_empty() => self
                .strategies
                .iter()
                .flat_map(|name| expand_strategy_name(name))
                .collect(),
            _ if !self.cart.is_empty() => vec![SHOP],
            BenchTarget::Running(service) if !service.is_lab().await? => vec![SHOP],
            _ if self.list_sql_urls().next().is_some() => {
                let rows = TABLE
                    .iter()
                    .filter(|row| self.list_sql_urls().any(|it| it.0 == row.stock_server));
                rows.map(|row| row.name).collect()
            }
            _ => MAIN_STRATEGIES.to_vec(),
        };
        Ok(Plan {
            connections: self.connections.clone(),
            work: self.work.clone(),
            slow: self.slow,
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            rate: self.rate.clone(),
            skus: self.skus.clone(),
            skew: self.skew.clone(),
            hot_percent: self.hot_share.clone(),
            quantity: self.quantity.clone(),
            cart: self.cart.clone(),
            stock: self.stock,
            stop_condition: (self.requests).map_or(
                StopCondition::Elapsed(self.duration),
                StopCondition::Requests,
            ),
            sold_out: self.sold_out,
            keys: self.keys,
            checks_orders: matches!(target, BenchTarget::Managed(_)),
            repeat: self.repeat,
            ..Plan::new(strategies)
        })
    }
}

/// An unknown name is kept, since a target may have strategies of its own.
fn expand_strategy_name(name: &str) -> Vec<&str> {
    let name = name.trim();
    if name.eq_ignore_ascii_case("all") {
        TABLE.iter().map(|row| row.name).collect()
    } else if name.eq_ignore_ascii_case(SHOP) {
        vec![SHOP]
    } else if name
        .replace('_', "-")
        .eq_ignore_ascii_case(SHOP_WITH_LEDGER)
    {
        vec![SHOP_WITH_LEDGER]
    } else {
        vec![strategy::find(name).map_or(name, |row| row.name)]
    }
}
