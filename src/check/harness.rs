//! The service's processes on their stores, and how they are made ready for each run.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::action::Variables;
use super::command::{Shape, format_command};
use super::explorer::{A, B};
use super::oracle::SerialOracle;
use super::profile::Profile;
use super::response::{Order, OrderResponse, Outcome};
use super::service::{Role, Service};
use super::spec::{Sale, Scenario, Spec, Workload};
use super::stores::{Stores, is_unchanged};
use crate::harness::wire::{Access, Exchange};

/// Long enough not to occur in a command by chance, and short enough for a 32-bit column.
const FIRST_BUYER_ID: u64 = 7_000_001;
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A service may listen a little before it can sell.
pub const WARM_UP_TIMEOUT: Duration = Duration::from_secs(3);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(50);
pub const QUIET_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A service that still uses the processor so long after its last command counts as quiet.
const MAX_BUSY_TIME: Duration = Duration::from_millis(100);
const MAX_LOCK_RELEASE_POLLS: u32 = 20;

pub struct Harness<'a> {
    pub spec: &'a Spec,
    /// The copies of `A` and `B`, and then each of the file's workers.
    pub services: Vec<Service>,
    pub stores: Stores,
    /// When the whole check must be over.
    pub deadline: Instant,
    /// This field and the following ones change with the workload.
    pub workload: &'a Workload,
    pub profile: Profile,
    pub oracle: SerialOracle,
    /// What a scenario's `before` steps have left.
    pub variables: Variables,
    last_buyer_id: u64,
}

impl<'a> Harness<'a> {
    /// `time_limit` starts once the service is up.
    pub async fn start(spec: &'a Spec, time_limit: Duration) -> anyhow::Result<Self> {
        let stores = Stores::start(spec).await?;
        if let Some(command) = &spec.setup {
            Service::start(spec, &stores, Role::Script { command, url: None })
                .await
                .context("`setup` failed")?;
        }
        // Two copies that create their tables concurrently would conflict.
        let start = || Service::start(spec, &stores, Role::Copy);
        let mut services = match spec.sql_store {
            Some(_) => vec![start().await?, start().await?],
            None => <[_; 2]>::from(tokio::try_join!(start(), start())?).into(),
        };
        for command in &spec.workers {
            services.push(Service::start(spec, &stores, Role::Worker(command)).await?);
        }
        Ok(Self {
            spec,
            services,
            stores,
            deadline: Instant::now() + time_limit,
            workload: &spec.workloads[0],
            profile: Profile::default(),
            oracle: SerialOracle::default(),
            variables: Variables::default(),
            last_buyer_id: FIRST_BUYER_ID - 1,
        })
    }

    /// Forgets the last workload. If there is any scenario, the stores are as they were before the first.
    pub async fn select_workload(&mut self, workload: &'a Workload) -> anyhow::Result<()> {
        if self.spec.workloads.iter().any(|it| it.get_name().is_some()) {
            self.stores.return_to_base().await?;
            self.restart_services().await?;
        }
        self.workload = workload;
        self.profile = Profile::default();
        self.oracle = SerialOracle::new(self.spec.ignore.clone());
        self.variables = Variables::default();
        Ok(())
    }

    pub fn get_sale(&self) -> Option<&'a Sale> {
        match self.workload {
            Workload::Sale(sale) => Some(sale),
            Workload::Scenario(_) => None,
        }
    }

    pub fn get_scenario(&self) -> Option<&'a Scenario> {
        match self.workload {
            Workload::Sale(_) => None,
            Workload::Scenario(scenario) => Some(scenario),
        }
    }

    /// The variants of a run in which `A` sends each of the profile's sales. See [`Schedule::variant`].
    ///
    /// [`Schedule::variant`]: super::Schedule
    pub fn list_probed_variants(&self) -> Vec<u64> {
        match self.get_scenario() {
            None => vec![2],
            Some(scenario) if scenario.is_symmetric => vec![1],
            Some(_) => vec![1, 2],
        }
    }

    /// Changes whenever what was learned from earlier runs becomes invalid.
    pub fn get_revision(&self) -> usize {
        self.profile.revision + self.stores.get_revision()
    }

    /// A scenario's `operation`, or a new buyer's order. The requests of `buy` before its last are sent
    /// to `copy` now.
    pub async fn create_order(&mut self, operation: usize, copy: usize) -> anyhow::Result<Order> {
        let (calls, buyer_id) = match self.workload {
            Workload::Scenario(scenario) => (
                &scenario.operations[operation][..],
                FIRST_BUYER_ID + operation as u64,
            ),
            Workload::Sale(sale) => {
                self.last_buyer_id += 1;
                (&sale.buy[..], self.last_buyer_id)
            }
        };
        let mut variables = self.variables.clone().with_value("buyer", buyer_id);
        let (preparation, raced) = calls.split_at(self.get_sale().map_or(0, |_| calls.len() - 1));
        for call in preparation {
            let sent = self.services[copy]
                .send_request(call, &mut variables, CALL_TIMEOUT)
                .await;
            sent.with_context(|| format!("`{call}` in `buy` failed"))?;
        }
        let accepts_redirect = self.get_scenario().is_some();
        Ok(Order {
            calls: raced.to_vec(),
            variables,
            buyer_id,
            rule: self.spec.sold.clone(),
            accepts_redirect,
        })
    }

    /// Orders with nothing held, until the outcome is known. The copy has then connected and loaded
    /// its scripts.
    pub async fn warm_up(&mut self, copy: usize) -> anyhow::Result<OrderResponse> {
        let deadline = Instant::now() + WARM_UP_TIMEOUT;
        loop {
            self.set_state(2).await?;
            let order = self.create_order(copy, copy).await?;
            self.drain_commands();
            let service = &self.services[copy];
            let response = timeout(CALL_TIMEOUT, order.send(service.endpoint.clone())).await;
            let response = response.unwrap_or_else(|_| {
                OrderResponse::from_failure(&format!("timed out after {CALL_TIMEOUT:?}"))
            });
            if response.outcome != Outcome::Unknown || Instant::now() > deadline {
                return service.check_protocol().map(|()| response);
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Takes the finished commands of every process. Returns those that touched data, each with its sender.
    pub fn drain_commands(&mut self) -> Vec<(usize, Exchange)> {
        let mut commands = Vec::new();
        for (copy, service) in self.services.iter().enumerate() {
            for exchange in service.drain_exchanges() {
                self.stores.observe_unscheduled(&exchange);
                commands
                    .extend((exchange.request.access != Access::None).then_some((copy, exchange)));
            }
        }
        commands
    }

    /// Notes what a background command writes. Only its first reply counts: a later one may come after
    /// a hold has ended, which a timer rightly returns.
    pub fn examine_timer(&mut self, exchange: &Exchange) {
        let request = &exchange.request;
        let shape = Shape::from_request(request);
        if self.profile.background.contains_key(&shape)
            && self.profile.examined_timers.insert(shape)
            && request.access == Access::Write
            && !is_unchanged(&exchange.reply)
        {
            let how = format!("with `{}`", format_command(request));
            let targets = self.stores.list_targets(request).into_iter();
            self.profile
                .timer_writes
                .extend(targets.map(|it| (it, how.clone())));
        }
    }

    /// Waits until only background commands have come for `quiet_time`. Returns the others.
    pub async fn wait_until_quiet(&mut self, quiet_time: Duration) -> Vec<(usize, Exchange)> {
        let deadline = Instant::now() + WARM_UP_TIMEOUT + 4 * quiet_time;
        let mut last_command = Instant::now();
        let mut commands = Vec::new();
        while Instant::now() < deadline {
            sleep(QUIET_POLL_INTERVAL).await;
            let mut new = self.drain_commands();
            new.retain(|(_, it)| {
                !self
                    .profile
                    .background
                    .contains_key(&Shape::from_request(&it.request))
            });
            if !new.is_empty() {
                last_command = Instant::now();
            }
            commands.extend(new);
            let elapsed = last_command.elapsed();
            if elapsed > quiet_time && (elapsed > quiet_time + MAX_BUSY_TIME || !self.is_busy()) {
                break;
            }
        }
        commands
    }

    pub fn is_busy(&self) -> bool {
        self.services
            .iter()
            .any(|it| it.endpoint.processes.is_busy())
    }

    pub fn hold_commands(&self) {
        self.services.iter().for_each(Service::hold_commands);
    }

    /// Repairs each process that the last run left unusable, and sets the initial state.
    pub async fn reset(&mut self, stock: u64) -> anyhow::Result<()> {
        let mut polls = 0;
        while polls < MAX_LOCK_RELEASE_POLLS && self.stores.has_idle_sql_lock().await? {
            polls += 1;
            sleep(RETRY_INTERVAL).await;
        }
        if polls == MAX_LOCK_RELEASE_POLLS || self.oracle.needs_restarts {
            for service in &mut self.services {
                service.kill().await?;
            }
        }
        let stuck = self.wait_for_idle_workers(WARM_UP_TIMEOUT).await;
        for &copy in &stuck {
            self.services[copy].kill().await?;
        }
        // A process may load the state into its memory when it starts, or take a job that never ends.
        if self.oracle.needs_restarts || !stuck.is_empty() {
            self.set_state(stock).await?;
        }
        if self.restart_services().await?
            && self.get_scenario().is_some()
            && let Some(sql) = &self.stores.sql
        {
            sql.check_change_log().await?;
        }
        for copy in [A, B] {
            if std::mem::take(&mut self.services[copy].needs_warm_up) && !self.oracle.needs_restarts
            {
                self.repair_copy(copy).await?;
            }
        }
        // A job of an earlier run would change this run's data.
        if let Some(&copy) = self.wait_for_idle_workers(CALL_TIMEOUT).await.first() {
            let problem = format!("a worker did not return to its queue within {CALL_TIMEOUT:?}");
            return Err(self.services[copy].build_error(&problem));
        }
        self.set_state(stock).await
    }

    /// Returns whether any needed it.
    async fn restart_services(&mut self) -> anyhow::Result<bool> {
        let mut has_restarted = false;
        for service in &mut self.services {
            if service.needs_restart || service.endpoint.processes.read_exit_status().is_some() {
                service.restart().await?;
                has_restarted = true;
            }
        }
        Ok(has_restarted)
    }

    async fn repair_copy(&mut self, copy: usize) -> anyhow::Result<()> {
        let worst = if self.get_sale().is_some() {
            Outcome::Sold
        } else {
            Outcome::Refused
        };
        if !self.warm_up(copy).await.is_ok_and(|it| it.outcome <= worst) {
            self.services[copy].restart().await?;
            let response = self.warm_up(copy).await?;
            let problem = format!(
                "the service no longer serves a request that is alone; if a fault left a lock or a flag \
                 behind, reset that in `set_stock`\nIts response was: {}",
                response.text
            );
            ensure!(
                response.outcome <= worst,
                self.services[copy].build_error(&problem)
            );
        }
        self.services[copy].needs_warm_up = false;
        self.wait_until_quiet(self.profile.get_job_timeout()).await;
        Ok(())
    }

    /// Sets the stock, or restores a scenario's snapshot.
    pub async fn set_state(&mut self, stock: u64) -> anyhow::Result<()> {
        match self.workload {
            Workload::Sale(sale) => self.set_stock(sale, stock, A).await?,
            Workload::Scenario(_) => self.stores.restore_snapshot().await?,
        }
        self.drain_commands();
        Ok(())
    }
}
