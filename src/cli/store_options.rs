//! The flags that say where a shop's data is, and how the shop is configured.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::builder::BoolishValueParser;

use super::options::build_duration_parser;
use super::redis_identity;
use crate::http;
use crate::inventory::{self, DurabilityPolicy, Settings, ShopConfig};
use crate::process::BuiltInRedis;
use crate::store::{Postgres, PostgresError, Redis, Topology};

/// In the data directory: where the built-in Redis listens, for `audit` to find it.
const URL_FILE: &str = "redis.url";
const LEDGER_POOL_SIZE: usize = 8;
/// 365.25 days, which is what `1y` means.
const YEAR: Duration = Duration::from_hours(8766);

#[derive(clap::Args)]
#[command(next_help_heading = "Where the data is")]
pub(super) struct StoreOptions {
    /// A Redis or Valkey primary: redis://HOST:PORT, or rediss:// for TLS [default: a built-in one]
    #[arg(long, env = "STOCKLOCK_REDIS", value_name = "URL", group = "where")]
    redis: Option<String>,
    /// Redis Sentinels, which name the primary
    #[arg(
        long,
        env = "STOCKLOCK_SENTINEL",
        value_name = "URL,…",
        value_delimiter = ',',
        group = "where"
    )]
    sentinel: Vec<String>,
    /// The name under which the sentinels monitor the primary
    #[arg(
        long,
        env = "STOCKLOCK_SENTINEL_NAME",
        value_name = "NAME",
        default_value = "mymaster"
    )]
    sentinel_name: String,
    /// Any nodes of a Redis Cluster
    #[arg(
        long,
        env = "STOCKLOCK_CLUSTER",
        value_name = "URL,…",
        value_delimiter = ',',
        group = "where"
    )]
    cluster: Vec<String>,
    /// Where the built-in Redis keeps its data [default: stocklock-data]
    #[arg(long, env = "STOCKLOCK_DATA_DIR", value_name = "DIR", group = "where")]
    data_dir: Option<PathBuf>,
    /// The user on the Redis servers that hold data
    #[arg(long, env = "STOCKLOCK_REDIS_USERNAME", value_name = "NAME")]
    redis_username: Option<String>,
    /// Their password. A sentinel's own goes in its URL
    #[arg(long, env = "STOCKLOCK_REDIS_PASSWORD", value_name = "PASSWORD")]
    redis_password: Option<String>,
    /// Postgres, for the ledger and the lab's Postgres strategies
    #[arg(long, env = "STOCKLOCK_POSTGRES", value_name = "URL")]
    postgres: Option<String>,
    /// Starts every key in Redis, and names the shop in the ledger
    #[arg(long, env = "STOCKLOCK_PREFIX", default_value = "stocklock", value_parser = parse_prefix)]
    pub prefix: String,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The shop")]
pub(super) struct DurabilityOptions {
    /// Replicas that must have a sale before it is confirmed [default: all that could be promoted]
    #[arg(long, env = "STOCKLOCK_MIN_REPLICAS", value_name = "COUNT")]
    pub min_replicas: Option<u32>,
    /// Accept a Redis that could evict or forget its keys. Implied by --lab
    #[arg(long, env = "STOCKLOCK_DISPOSABLE", value_parser = BoolishValueParser::new())]
    disposable: bool,
    /// Where Redis refuses CONFIG GET, trust that it syncs every write
    #[arg(long, env = "STOCKLOCK_ASSUME_DURABLE", value_parser = BoolishValueParser::new())]
    assume_durable: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The shop")]
pub(super) struct ConfigOptions {
    /// How long idempotency keys are honoured. The shop stores it [default: 24h]
    #[arg(long, env = "STOCKLOCK_RETENTION", value_parser = build_duration_parser(Duration::from_secs(1)..=YEAR))]
    retention: Option<Duration>,
    /// How long a sale can be refunded. The shop stores it [default: the retention]
    #[arg(long, env = "STOCKLOCK_REFUND_WINDOW", value_name = "TIME", value_parser = build_duration_parser(Duration::from_secs(1)..=YEAR * 10))]
    refund_window: Option<Duration>,
}

impl DurabilityOptions {
    pub fn to_policy(&self) -> DurabilityPolicy {
        DurabilityPolicy {
            min_replicas: self.min_replicas,
            is_disposable: self.disposable,
            is_assumed_durable: self.assume_durable,
        }
    }
}

impl ConfigOptions {
    pub fn to_config(&self) -> ShopConfig {
        ShopConfig {
            partition_count: None,
            retention: self.retention,
            refund_window: self.refund_window,
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "for map_err")]
pub(super) fn explain_error(error: inventory::Error) -> anyhow::Error {
    anyhow!(http::explain(&error))
}

impl StoreOptions {
    /// The Redis that the flags name, or else the built-in one, which runs for as long as it is kept.
    pub async fn open_redis(&self) -> anyhow::Result<(Redis, Option<BuiltInRedis>)> {
        if let Some(topology) = self.build_topology() {
            let redis = Redis::new(
                topology,
                self.redis_username.as_deref(),
                self.redis_password.as_deref(),
            )?;
            return Ok((redis, None));
        }
        let directory = self.get_data_directory();
        let built_in = BuiltInRedis::start(&directory).await?;
        std::fs::write(directory.join(URL_FILE), built_in.url())?;
        tracing::info!(data_dir = %directory.canonicalize()?.display(), "running the built-in Redis");
        Ok((Redis::open(&built_in.url())?, Some(built_in)))
    }

    /// [`open_redis`](Self::open_redis), but joins a built-in Redis that is running, and creates none.
    pub async fn open_existing_redis(&self) -> anyhow::Result<(Redis, Option<BuiltInRedis>)> {
        if self.build_topology().is_none() {
            let directory = self.get_data_directory();
            if let Ok(url) = std::fs::read_to_string(directory.join(URL_FILE)) {
                let running = Redis::open(&url)?;
                if running.query::<()>("", redis::cmd("PING")).await.is_ok() {
                    return Ok((running, None));
                }
            }
            anyhow::ensure!(
                BuiltInRedis::has_data(&directory),
                "no shop's data in {}; pass the --data-dir or --redis that `serve` uses",
                directory.display()
            );
        }
        self.open_redis().await
    }

    /// A new pool, if Postgres was given.
    pub fn open_postgres(&self, pool_size: usize) -> anyhow::Result<Option<Postgres>> {
        self.postgres
            .as_deref()
            .map(|url| Postgres::open(url, pool_size))
            .transpose()
            .context("--postgres")
    }

    pub fn has_ledger(&self) -> bool {
        self.postgres.is_some()
    }

    /// The ledger for a command that writes to it. One that can never work is an error, and one
    /// that is only unreachable is not.
    pub async fn open_writable_ledger(&self) -> anyhow::Result<Option<Postgres>> {
        let Some(postgres) = self.open_postgres(LEDGER_POOL_SIZE)? else {
            return Ok(None);
        };
        match postgres.check_ledger().await {
            Ok(()) => {}
            Err(PostgresError::Permanent(cause)) => anyhow::bail!("--postgres: {cause}"),
            Err(PostgresError::Transient(error)) => {
                tracing::warn!(%error, "the ledger is unreachable, so it could not be checked");
            }
        }
        Ok(Some(postgres))
    }

    /// The ledger for a command that only reads, and so migrates nothing.
    pub fn open_read_only_ledger(&self) -> anyhow::Result<Option<Postgres>> {
        Ok(self
            .open_postgres(LEDGER_POOL_SIZE)?
            .map(Postgres::without_migrating))
    }

    /// Call this once Redis is open, since the built-in one is identified by its directory.
    pub fn build_settings(&self, durability: DurabilityPolicy, config: ShopConfig) -> Settings {
        Settings {
            namespace: format!("{}:shop", self.prefix),
            durability,
            config,
            redis_identity: match self.build_topology() {
                Some(topology) => redis_identity::identify_servers(&topology),
                None => redis_identity::identify_directory(&self.get_data_directory()),
            },
        }
    }

    /// For `restore`. With a ledger, the data directory may be a new one.
    pub async fn open_redis_to_restore(&self) -> anyhow::Result<(Redis, Option<BuiltInRedis>)> {
        match self.has_ledger() && !self.get_data_directory().join(URL_FILE).exists() {
            true => self.open_redis().await,
            false => self.open_existing_redis().await,
        }
    }

    /// Where Redis keeps the shop, without any secret.
    pub fn describe_location(&self) -> String {
        let directory = self.get_data_directory();
        match self.build_topology() {
            Some(_) => "your Redis".to_owned(),
            None => directory
                .canonicalize()
                .unwrap_or(directory)
                .display()
                .to_string(),
        }
    }

    fn get_data_directory(&self) -> PathBuf {
        self.data_dir
            .clone()
            .unwrap_or_else(|| "stocklock-data".into())
    }

    fn build_topology(&self) -> Option<Topology> {
        if !self.sentinel.is_empty() {
            Some(Topology::Sentinel {
                sentinels: self.sentinel.clone(),
                primary_name: self.sentinel_name.clone(),
            })
        } else if !self.cluster.is_empty() {
            Some(Topology::Cluster(self.cluster.clone()))
        } else {
            self.redis.clone().map(Topology::Single)
        }
    }
}

fn parse_prefix(text: &str) -> anyhow::Result<String> {
    inventory::Identifier::new(text)?;
    ensure!(
        !text.contains(['{', '}']),
        "must not hold braces, which choose a key's Cluster slot"
    );
    Ok(text.to_owned())
}
