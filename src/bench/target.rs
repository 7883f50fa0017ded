//! Where a benchmark runs.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::lock_settings::LockSettings;
use super::plan::{Plan, SHOP_WITH_LEDGER, ensure_in_range, enumerate_combinations};
use super::report::{BenchSettings, ServiceShape};
use crate::harness::client::{SHOP, ServiceClient};
use crate::harness::deployment::{Deployment, DeploymentConfig, ServerPool, StoreInfo};
use crate::harness::load::StopCondition;
use crate::harness::servers::RedisServer;
use crate::millis::to_ms;
use crate::strategy::{self, Handover, Server};

const MAX_LABS: usize = 1000;

pub enum BenchTarget {
    Managed(LabSweep),
    Running(ServiceClient),
    /// Instances that this process has started, so their settings and stores are known.
    Deployed {
        service: ServiceClient,
        locks: LockSettings,
        stores: Vec<StoreInfo>,
    },
}

/// One lab for each combination of the listed values.
#[derive(Debug, Clone)]
pub struct LabSweep {
    pub binary: PathBuf,
    pub instances: Vec<usize>,
    pub delay: Vec<Duration>,
    pub segments: Vec<u16>,
    /// The URL of the user's own Redis.
    pub redis: Option<String>,
    /// The URLs of the user's own SQL servers.
    pub sql_urls: HashMap<Server, String>,
    pub pool_size: Vec<u16>,
    pub durable: bool,
    pub lease: Vec<Duration>,
    pub handover: Vec<Handover>,
    /// With none, each lock that polls chooses its own pause.
    pub retry: Vec<Duration>,
    pub wait: Duration,
}

/// A lab to start, and the strategies to measure on it.
pub(super) struct LabPlan<'a> {
    pub config: DeploymentConfig,
    pub strategies: Vec<(&'a str, ServiceShape)>,
}

impl LabSweep {
    /// A strategy is in the first of the labs that differ only in settings which it ignores.
    pub(super) fn plan_labs<'a>(&self, plan: &'a Plan) -> anyhow::Result<Vec<LabPlan<'a>>> {
        ensure_in_range("instances", &self.instances, 1, 64)?;
        ensure_in_range("delay", &self.delay, Duration::ZERO, Duration::from_secs(1))?;
        ensure_in_range(
            "the number of labs",
            &[self.count_combinations()],
            1,
            MAX_LABS,
        )?;
        let mut labs = Vec::new();
        let mut planned = Vec::new();
        for [
            instances,
            delay,
            segments,
            lease,
            handover,
            retry,
            pool_size,
        ] in enumerate_combinations(self.get_axis_lengths())
        {
            let locks = LockSettings {
                lease: self.lease[lease],
                wait: self.wait,
                segments: self.segments[segments],
                handover: self.handover[handover],
                retry: self.retry.get(retry).copied(),
                pool_size: self.pool_size[pool_size],
            };
            let config = DeploymentConfig {
                instances: vec![locks.to_flags(); self.instances[instances]],
                redis: self.redis.clone(),
                sql_urls: self.sql_urls.clone(),
                delay: self.delay[delay],
                ..DeploymentConfig::default()
            };
            // Any instance with a Postgres gives its shop a ledger, so `shop` may need a lab without one.
            let has_postgres = plan
                .strategies
                .iter()
                .any(|name| find_server(name).is_ok_and(|it| it == Server::Postgres));
            let mut pair = [config.clone(), config].map(|config| LabPlan {
                config,
                strategies: Vec::new(),
            });
            for name in &plan.strategies {
                let shape = locks.build_shape(name, self.instances[instances], self.delay[delay]);
                if !planned.contains(&(&**name, shape)) {
                    planned.push((name, shape));
                    let lab = &mut pair[usize::from(name == SHOP && has_postgres)];
                    lab.strategies.push((name, shape));
                    lab.config.servers.insert(find_server(name)?);
                }
            }
            labs.extend(pair.into_iter().filter(|lab| !lab.strategies.is_empty()));
        }
        Ok(labs)
    }

    pub(super) fn count_combinations(&self) -> usize {
        self.get_axis_lengths()
            .into_iter()
            .fold(1, usize::saturating_mul)
    }

    fn get_axis_lengths(&self) -> [usize; 7] {
        [
            self.instances.len(),
            self.delay.len(),
            self.segments.len(),
            self.lease.len(),
            self.handover.len(),
            self.retry.len().max(1),
            self.pool_size.len(),
        ]
    }

    /// Starts a lab on new servers, so that no run inherits another's data.
    pub(super) async fn start(&self, config: &DeploymentConfig) -> anyhow::Result<Deployment> {
        let mut redis = RedisServer::builder();
        if self.durable {
            redis = redis.durable();
        }
        Deployment::start(&ServerPool::with_redis(&self.binary, redis), config).await
    }
}

impl BenchTarget {
    /// `deployment` must add no delay, and give each instance the same lock flags.
    pub async fn from_deployment(deployment: &Deployment) -> anyhow::Result<Self> {
        let flags = deployment
            .instance_flags
            .first()
            .context("the deployment has no instance")?;
        Ok(Self::Deployed {
            service: deployment.create_client(),
            locks: LockSettings::from_flags(flags)?,
            stores: deployment.describe_stores().await,
        })
    }

    /// How long a buyer may be kept waiting for a lock, as far as is known.
    pub(super) fn get_lock_wait(&self) -> Duration {
        match self {
            Self::Managed(labs) => labs.wait,
            Self::Deployed { locks, .. } => locks.wait,
            Self::Running(_) => Duration::from_secs(10),
        }
    }

    pub(super) fn build_settings(&self, plan: &Plan) -> BenchSettings {
        let mut settings = BenchSettings {
            repeat: plan.repeat,
            sold_out: plan.sold_out,
            seed: plan.slow.map(|_| plan.seed),
            ..BenchSettings::default()
        };
        match plan.stop_condition {
            StopCondition::Elapsed(time) => settings.duration_ms = Some(to_ms(time)),
            StopCondition::Requests(count) => settings.requests = Some(count),
            StopCondition::SoldOut { .. } => {}
        }
        match self {
            Self::Managed(labs) => {
                settings.lease_ms = (labs.lease.len() == 1).then(|| to_ms(labs.lease[0]));
                settings.wait_ms = Some(to_ms(labs.wait));
            }
            Self::Deployed { locks, .. } => {
                settings.lease_ms = Some(to_ms(locks.lease));
                settings.wait_ms = Some(to_ms(locks.wait));
            }
            Self::Running(service) => {
                settings.targets = service.urls().iter().map(ToString::to_string).collect();
            }
        }
        settings
    }
}

pub fn find_server(name: &str) -> anyhow::Result<Server> {
    Ok(match name {
        SHOP => Server::Redis,
        SHOP_WITH_LEDGER => Server::Postgres,
        _ => {
            strategy::find(name)
                .map_err(|unknown| anyhow!("{unknown}, {SHOP}, {SHOP_WITH_LEDGER}, all"))?
                .server
        }
    })
}
