//! `stocklock demo`: a comparison of six strategies, then an interactive lab.

mod comparison;

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use tokio_util::task::TaskTracker;

use self::comparison::{Comparison, STRATEGIES};
use super::options::LockOptions;
use crate::harness::client::SHOP;
use crate::harness::deployment::{Deployment, DeploymentConfig, ServerPool, build_lock_flags};
use crate::harness::load_balancer;
use crate::http::{self, Limits};
use crate::strategy::{Server, TABLE};
use crate::web;

const SKU: &str = "product_001";
const STOCK: u64 = 100;
const MAX_CONNECTIONS: usize = 4096;

/// The arguments of `demo`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The port to serve on, at 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// How many instances share the stock
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=64))]
    instances: u8,
    /// Also start MySQL, for the `mysql-` strategies. That takes some seconds
    #[arg(long)]
    with_mysql: bool,
    #[command(flatten)]
    locks: LockOptions,
}

/// Serves until Ctrl-C, which ends every process that it started.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = super::listen_for_stop_signal()?;
    tokio::select! {
        failure = run_demo(args) => failure?,
        () = stop => {}
    }
    Ok(ExitCode::SUCCESS)
}

async fn run_demo(args: Args) -> anyhow::Result<()> {
    // Listen first, so that a port in use is reported at once.
    // Connections wait in the backlog until the items are stocked.
    let listener = http::listen((Ipv4Addr::LOCALHOST, args.port).into()).with_context(|| {
        format!(
            "cannot listen on port {}; choose another with --port",
            args.port
        )
    })?;
    // Each of the load balancer's connections may need one to an instance.
    let mut limits = Limits::fit_to_file_limit(2 * MAX_CONNECTIONS);
    limits.max_connections /= 2;
    eprintln!("Starting the stores and {} instances...", args.instances);
    let binary = std::env::current_exe()?;
    let LockOptions {
        lease,
        wait_options,
        segments,
    } = args.locks;
    let config = DeploymentConfig {
        instances: vec![
            build_lock_flags(lease, wait_options.wait, segments);
            args.instances.into()
        ],
        servers: TABLE
            .iter()
            .map(|row| row.server)
            .filter(|&it| it != Server::Mysql || args.with_mysql)
            .collect(),
        ..DeploymentConfig::default()
    };
    // The faults are played while the slower servers start, so that the load has the machine to itself.
    let pool = ServerPool::new(&binary);
    let fault_pool = ServerPool::new(&binary);
    let (lab, faults) = tokio::join!(
        Deployment::start(&pool, &config),
        comparison::play_faults(&fault_pool)
    );
    drop(fault_pool);
    let mut lab = lab?;
    let load = comparison::measure_load(&lab).await?;
    println!("\n{}", Comparison { load, faults });
    stock_items(&lab, &config).await?;
    if !args.with_mysql {
        lab.failures
            .insert(Server::Mysql, anyhow!("start the demo with --with-mysql"));
    }

    print_usage_examples(listener.local_addr()?);
    let router =
        load_balancer::build_router(lab.create_client()).merge(web::build_demo_router(lab, binary));
    http::run(listener, router, limits, TaskTracker::new(), pending()).await;
    Ok(())
}

async fn stock_items(lab: &Deployment, config: &DeploymentConfig) -> anyhow::Result<()> {
    let service = lab.create_client();
    service.set_stock(SHOP, SKU, STOCK).await?;
    for row in TABLE
        .iter()
        .filter(|row| config.servers.contains(&row.server))
    {
        let reason = match lab.get_start_error(row.server) {
            Some(reason) => Some(reason),
            // As when its server cannot grant so short a lease.
            None => service
                .set_stock(row.name, SKU, STOCK)
                .await
                .err()
                .map(|error| error.to_string()),
        };
        if let Some(reason) = reason {
            println!("{} is unavailable: {reason}", row.name);
        }
    }
    Ok(())
}

/// `scripts/test-readme` checks that the README has the same commands.
fn print_usage_examples(address: SocketAddr) {
    let url = format!("http://{address}");
    let strategies = STRATEGIES.join(" ");
    let format_run = |stock, load| {
        format!(
            "  curl -X PUT '{url}/scoreboard.txt?stock={stock}' &&\n  \
             for name in {strategies}; do\n    \
             oha {load} -c 50 --no-tui \"{url}/deduct_stock/$name?work_ms=5\" >/dev/null\n  \
             done && curl {url}/scoreboard.txt"
        )
    };
    println!(
        "Open {url}/\n\n\
         Or load them yourself, with oha (`cargo install --locked oha`). To see which oversell:\n\n{}\n\n\
         To see how fast each is, with a stock that does not run out:\n\n{}\n\n\
         Ctrl-C stops everything.",
        format_run(STOCK, "-n 1000"),
        format_run(1_000_000, "-z 2s -w"),
    );
}
