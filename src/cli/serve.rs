//! `stocklock serve`: one instance of the service.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;
use tracing::level_filters::LevelFilter;

use super::options::{
    HANDOVER_VARIABLE, LockOptions, RETRY_RANGE, RETRY_VARIABLE, build_duration_parser,
};
use super::store_options::{ConfigOptions, DurabilityOptions, StoreOptions, explain_error};
use super::{empty_variables, logging};
use crate::http::routes::ShopState;
use crate::http::{self, Access, Api, Limits, StorageCheck, Telemetry, Token};
use crate::inventory::{
    self, AdmissionError, BackgroundTasks, MAX_PARTITIONS, PendingShop, Settings, Shop,
};
use crate::process::BuiltInRedis;
use crate::store::{Mysql, Postgres, PostgresError, Redis};
use crate::strategy::{self, Backends, DEFAULT_POOL_SIZE, Handover, Strategies, Variant};
use crate::{lab_api, lessons, web};

/// How long opening the shop is retried, since Redis may be starting at the same time.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(2);
const STARTUP_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Between attempts to open a shop that needs its ledger.
const LEDGER_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The address to listen on. Any but loopback needs tokens or --allow-anonymous
    #[arg(long, env = "STOCKLOCK_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDR", value_parser = parse_address)]
    listen: SocketAddr,
    /// Worker threads [default: half the cores, which leaves room for Redis]
    #[arg(long, env = "STOCKLOCK_THREADS", value_parser = clap::value_parser!(u8).range(1..))]
    threads: Option<u8>,
    /// Open connections; one more gets a 503
    #[arg(long, env = "STOCKLOCK_MAX_CONNECTIONS", default_value_t = 16_384, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// The least severe log lines to write, as JSON on standard error: off, error, warn, info or debug
    #[arg(
        long,
        env = "STOCKLOCK_LOG",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log: LevelFilter,
    #[command(flatten)]
    access: AccessOptions,
    #[command(flatten)]
    store: StoreOptions,
    #[command(flatten)]
    shop: ShopOptions,
    #[command(flatten)]
    lab: LabOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
struct AccessOptions {
    /// A bearer token that sells and reads. Repeat it to accept several
    #[arg(long, env = "STOCKLOCK_TOKEN")]
    token: Vec<String>,
    /// More of those, separated by spaces
    #[arg(long, env = "STOCKLOCK_TOKENS")]
    tokens: Option<String>,
    /// A bearer token that changes stock too. Repeat it to accept several
    #[arg(long, env = "STOCKLOCK_ADMIN_TOKEN", value_name = "TOKEN")]
    admin_token: Vec<String>,
    /// More of those, separated by spaces
    #[arg(long, env = "STOCKLOCK_ADMIN_TOKENS", value_name = "TOKENS")]
    admin_tokens: Option<String>,
    /// Serve callers without a token, on any address. An --admin-token still guards stock
    #[arg(long, env = "STOCKLOCK_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The shop")]
struct ShopOptions {
    /// How many parts a new shop is split into. A cart must lie in one [default: 1, or 16 on a Cluster]
    #[arg(long, env = "STOCKLOCK_PARTITIONS", value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_PARTITIONS)))]
    partitions: Option<u8>,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    durability: DurabilityOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The lab")]
struct LabOptions {
    /// Also serve every strategy, the unsafe ones included, each on stock of its own
    #[arg(long, env = "STOCKLOCK_LAB", value_parser = BoolishValueParser::new())]
    lab: bool,
    #[command(flatten)]
    locks: LockOptions,
    /// Whether `watchdog`, `fenced` and `segmented` pass their lock on within this instance
    #[arg(long, env = HANDOVER_VARIABLE, default_value = "on", ignore_case = true)]
    handover: Handover,
    /// The pause between two tries of a lock that polls [default: it follows the hold time]
    #[arg(long, env = RETRY_VARIABLE, value_name = "TIME", value_parser = build_duration_parser(RETRY_RANGE))]
    retry: Option<Duration>,
    /// A Redis for the locks, apart from the stock
    #[arg(
        long,
        env = "STOCKLOCK_LOCK_REDIS",
        value_name = "URL",
        requires = "lab"
    )]
    lock_redis: Option<String>,
    /// Three, five or seven independent Redis servers for `redlock`
    #[arg(
        long,
        env = "STOCKLOCK_REDLOCK",
        value_name = "URL,…",
        value_delimiter = ',',
        requires = "lab"
    )]
    redlock: Vec<String>,
    /// etcd, for `etcd`. Give a cluster's members with commas between them
    #[arg(long, env = "STOCKLOCK_ETCD", value_name = "URLS", requires = "lab")]
    etcd: Option<String>,
    /// ZooKeeper, for `zookeeper`
    #[arg(
        long,
        env = "STOCKLOCK_ZOOKEEPER",
        value_name = "ADDR",
        requires = "lab"
    )]
    zookeeper: Option<String>,
    /// Connections that the Postgres strategies share
    #[arg(long, env = "STOCKLOCK_POSTGRES_POOL", default_value_t = DEFAULT_POOL_SIZE, value_name = "SIZE", value_parser = clap::value_parser!(u16).range(1..))]
    postgres_pool: u16,
    /// MySQL or MariaDB, for the `mysql-` strategies, as mysql://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "STOCKLOCK_MYSQL",
        value_name = "URL",
        requires = "lab",
        hide_env_values = true
    )]
    mysql: Option<String>,
    /// Connections that the MySQL strategies share
    #[arg(long, env = "STOCKLOCK_MYSQL_POOL", default_value_t = DEFAULT_POOL_SIZE, value_name = "SIZE", value_parser = clap::value_parser!(u16).range(1..))]
    mysql_pool: u16,
    /// For lessons: alters the strategies that have this variant
    #[arg(long, hide = true, requires = "lab")]
    variant: Option<Variant>,
    /// For lessons: how far ahead this instance's clock runs
    #[arg(long, hide = true, requires = "lab", value_parser = humantime::parse_duration)]
    clock_ahead: Option<Duration>,
    /// For lessons: the address of the scheduler that pauses requests at their steps
    #[arg(long, hide = true, requires = "lab")]
    lab_gates: Option<SocketAddr>,
}

impl Args {
    pub fn get_thread_count(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.threads.map_or(cores.div_ceil(2), usize::from)
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let telemetry = Telemetry::install()?;
    logging::start(args.log)?;
    empty_variables::log_warnings();
    let access = args.access.build_access(args.listen)?;
    let limits = Limits::fit_to_file_limit(args.max_connections as usize);
    let listener =
        http::listen(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;

    let ledger = args.store.open_writable_ledger().await?;
    let (redis, built_in) = args.store.open_redis().await?;
    ensure!(
        built_in.is_none() || args.shop.durability.min_replicas.unwrap_or(0) == 0,
        "--min-replicas needs your own Redis: the built-in one has no replicas"
    );
    let tasks = TaskTracker::new();
    let opener = ShopOpener::new(&args, &redis, ledger);
    let opened = opener.open_at_startup().await?;
    let retention = match &opened {
        Some((shop, _)) => shop.retention(),
        None => opener.settings.config.get_retention(),
    };
    let strategies = (args.lab.lab).then(|| build_strategies(&args, &redis, retention, &tasks));
    let strategies = strategies.transpose()?;

    let mut api = Api::new(access, built_in.as_ref().map(build_storage_check));
    if !args.lab.lab {
        http::add_home(&mut api);
    }
    let shop = ShopState::add_routes(&mut api, retention, telemetry);
    match strategies {
        Some(strategies) => {
            let rates = lab_api::SalesRates::spawn(&redis, &args.store.prefix);
            lab_api::add_routes(&mut api, Arc::clone(&shop), strategies, rates);
        }
        None => lab_api::add_disabled_routes(&mut api, &shop),
    }
    let mut router = api.into_router();
    if args.lab.lab {
        router = router.merge(web::build_instance_router());
    }
    if let Some(scheduler_address) = args.lab.lab_gates.filter(|_| args.lab.lab) {
        router = lessons::with_gates(router, scheduler_address);
    }

    let mut background_tasks = opened.map(|(inventory, tasks)| {
        shop.set_inventory(inventory);
        tasks
    });
    let shutdown = wait_for_shutdown(built_in.as_ref(), super::listen_for_stop_signal()?);
    let address = listener.local_addr()?;
    tracing::info!(%address, lab = args.lab.lab, max_connections = limits.max_connections, "serving");
    logging::print(format!("listening on http://{address}"));
    let supervise = async {
        let background_tasks = match &mut background_tasks {
            Some(tasks) => tasks,
            unopened => {
                let (inventory, tasks) = opener.open_once_ledger_responds().await?;
                shop.set_inventory(inventory);
                unopened.insert(tasks)
            }
        };
        // Without its tasks the shop would pass health checks while no hold expires and the ledger lags.
        Err(anyhow!(
            "a background task failed: {}",
            background_tasks.wait_for_failure().await
        ))
    };
    tokio::select! {
        () = http::run(listener, router, limits, tasks, shutdown) => {}
        failure = supervise => return failure,
    }
    if let Ok(inventory) = shop.get_inventory()
        && !inventory.flush_ledger().await
    {
        tracing::warn!(
            "the ledger may lack the last events; keep Redis's data until an instance has copied them"
        );
    }

    drop(background_tasks);
    if let Some(built_in) = built_in {
        built_in.stop().await?;
    }
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

fn build_storage_check(built_in: &BuiltInRedis) -> StorageCheck {
    let directory = built_in.data_directory();
    StorageCheck::new(move || directory.check().map_err(std::io::Error::other))
}

/// Resolves with `stop_signal`, or as soon as the built-in Redis has failed permanently.
async fn wait_for_shutdown(built_in: Option<&BuiltInRedis>, stop_signal: impl Future<Output = ()>) {
    tokio::select! {
        () = stop_signal =>	{}
        Some(()) = OptionFuture::from(built_in.map(BuiltInRedis::wait_for_failure)) => {}
    }
}

impl AccessOptions {
    fn build_access(&self, address: SocketAddr) -> anyhow::Result<Access> {
        // Parsed here, since clap would print an invalid token in its message.
        let parse = |single: &[String], list: &Option<String>, flag| {
            // Only the list is split, or each word of a passphrase would become a token.
            let listed = list.iter().flat_map(|list| list.trim().split(' '));
            (single.iter().map(String::as_str).chain(listed))
                .map(str::parse)
                .collect::<Result<Vec<Token>, _>>()
                .map_err(|error| anyhow!("{flag}: {error}"))
        };
        let tokens = parse(&self.token, &self.tokens, "--token")?;
        let admin_tokens = parse(&self.admin_token, &self.admin_tokens, "--admin-token")?;
        ensure!(
            tokens.is_empty() || !self.allow_anonymous,
            "--token has no effect with --allow-anonymous; pass only one of them"
        );
        ensure!(
            address.ip().is_loopback()
                || !tokens.is_empty()
                || !admin_tokens.is_empty()
                || self.allow_anonymous,
            "anyone who can reach {address} could change stock; set --token and --admin-token, or pass --allow-anonymous"
        );
        Ok(Access {
            tokens,
            admin_tokens,
            allow_anonymous: self.allow_anonymous,
        })
    }
}

struct ShopOpener<'a> {
    store: &'a StoreOptions,
    redis: &'a Redis,
    ledger: Option<Postgres>,
    settings: Settings,
}

impl<'a> ShopOpener<'a> {
    fn new(args: &'a Args, redis: &'a Redis, ledger: Option<Postgres>) -> Self {
        let policy = args.shop.durability.to_policy();
        let mut settings = args
            .store
            .build_settings(policy, args.shop.config.to_config());
        settings.config.partition_count = args.shop.partitions;
        settings.durability.is_disposable |= args.lab.lab;
        Self {
            store: &args.store,
            redis,
            ledger,
            settings,
        }
    }

    /// `None` if only the ledger could say what to open, and it is unreachable.
    async fn open_at_startup(&self) -> anyhow::Result<Option<(Shop, BackgroundTasks)>> {
        let deadline = Instant::now() + STARTUP_TIMEOUT;
        loop {
            match self.open_shop().await {
                Err(inventory::Error::Admission(AdmissionError::LedgerUnavailable { .. })) => {
                    return Ok(None);
                }
                Err(_) if Instant::now() < deadline => sleep(STARTUP_RETRY_DELAY).await,
                result => return result.map(Some).map_err(explain_error),
            }
        }
    }

    async fn open_once_ledger_responds(&self) -> anyhow::Result<(Shop, BackgroundTasks)> {
        let mut last_message = String::new();
        loop {
            sleep(LEDGER_RETRY_DELAY).await;
            if let Some(ledger) = &self.ledger
                && let Err(PostgresError::Permanent(cause)) = ledger.check_ledger().await
            {
                anyhow::bail!("--postgres: {cause}");
            }
            let message = match self.open_shop().await {
                Err(error) if error.is_transient() => http::explain(&error),
                result => return result.map_err(explain_error),
            };
            if message != last_message {
                tracing::warn!(error = message, "the shop is not open yet");
                last_message = message;
            }
        }
    }

    async fn open_shop(&self) -> Result<(Shop, BackgroundTasks), inventory::Error> {
        let shop = PendingShop::open(self.redis, self.ledger.clone(), &self.settings).await?;
        if shop.is_new() {
            tracing::warn!(
                prefix = self.store.prefix,
                location = self.store.describe_location(),
                "created a new, empty shop; if you expected an existing one, check --prefix and the data's location"
            );
        }
        shop.start(http::explain).await
    }
}

fn build_strategies(
    args: &Args,
    redis: &Redis,
    retention: Duration,
    tasks: &TaskTracker,
) -> anyhow::Result<Strategies> {
    let lab = &args.lab;
    let mysql = lab
        .mysql
        .as_deref()
        .map(|url| Mysql::open(url, lab.mysql_pool.into()));
    let mysql = mysql.transpose().context("--mysql")?;
    ensure!(
        mysql.as_ref().is_none_or(Mysql::has_database),
        "--mysql: the URL must end in /DATABASE"
    );
    let backends = Backends {
        mysql,
        redis: redis.clone(),
        lock_redis: lab
            .lock_redis
            .as_deref()
            .map(Redis::open)
            .transpose()
            .context("--lock-redis")?,
        redlock: lab.redlock.clone(),
        etcd: lab.etcd.clone(),
        zookeeper: lab.zookeeper.clone(),
        postgres: args.store.open_postgres(lab.postgres_pool.into())?,
    };
    let settings = strategy::Settings {
        prefix: args.store.prefix.clone(),
        lease: lab.locks.lease,
        wait: lab.locks.wait_options.wait,
        handover: lab.handover,
        retry: lab.retry,
        segments: lab.locks.segments,
        retention,
        variant: lab.variant,
        clock_offset: lab.clock_ahead.unwrap_or_default(),
    };
    Ok(Strategies::new(backends, settings, tasks.clone())?)
}

/// Also resolves names such as `localhost:8080`, and prefers IPv4, as most load generators do.
fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or("expected HOST:PORT, such as 127.0.0.1:8080")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_non_loopback_address_requires_a_token_or_allow_anonymous() {
        let is_allowed =
            |address: &str, token: Option<&str>, admin: Option<&str>, allow_anonymous| {
                let options = AccessOptions {
                    token: Vec::from_iter(token.map(str::to_owned)),
                    tokens: None,
                    admin_token: Vec::from_iter(admin.map(str::to_owned)),
                    admin_tokens: None,
                    allow_anonymous,
                };
                options.build_access(address.parse().unwrap()).is_ok()
            };
        assert!(is_allowed("127.0.0.1:80", None, None, false));
        assert!(is_allowed("[::1]:80", None, None, false));
        for public in ["0.0.0.0:80", "[::]:80", "192.0.2.1:80"] {
            assert!(!is_allowed(public, None, None, false));
            assert!(!is_allowed(public, Some(""), None, false));
            assert!(is_allowed(public, Some("t"), None, false));
            assert!(is_allowed(public, None, Some("t"), false));
            assert!(is_allowed(public, None, None, true));
        }
    }
}
