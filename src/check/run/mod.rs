//! One run on the real service. It carries out each decision, and reports its effect.

mod actor;
mod events;
mod faults;
mod forward;
mod gate;
mod jobs;
mod judge;
mod leases;
mod liveness;
mod observe;
mod probe;
mod record;
mod scenario;
mod settle;
mod waiting;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::actor::Actor;
use self::jobs::Jobs;
pub use self::leases::{UNSEEN_LEASE, UNSEEN_MARGIN};
pub use self::probe::Exclusion;
pub use self::record::{LeaseResult, Record, Step};
use super::explorer::{
    A, ACTOR_COUNT, ActorId, B, C, Decision, Effect, MAX_DECISIONS, Status, Update,
    find_predecessor,
};
use super::harness::Harness;
use super::response::{Order, OrderResponse};
use super::schedule::{ACTOR_NAMES, CheckFault};
use crate::harness::wire::Store;
use crate::history::EventKind;

/// How long an order gets to finish once its run is over and no command is held.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// Every decision depends on how much real time has passed.
const CLOCK: &str = "clock *";

/// How a lease comes to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Timing {
    /// Its key is made to expire at once, and a crash only cuts the process off. Nothing is
    /// reported from such a run.
    Shortened,
    /// It is waited for.
    Real,
    /// The same, for a slow order whose client will not wait a whole lease for one reply. The
    /// process is stopped between two commands, and runs again just before the lease ends. A
    /// watchdog then still has time to renew.
    RealWithStop,
    /// There is one order, and no fault.
    Baseline,
}

pub struct Run<'a, 'spec> {
    harness: &'a mut Harness<'spec>,
    fault: Option<CheckFault>,
    timing: Timing,
    started: Instant,
    observed_at: std::time::Instant,
    actors: [Actor; ACTOR_COUNT],
    /// Those that are prepared, and not sent yet.
    orders: Vec<Option<Order>>,
    /// The actor of each command that was held, by its copy, its store and its id.
    owners: HashMap<(usize, Store, u64), ActorId>,
    /// The actor that the last decision ran.
    turn: Option<ActorId>,
    /// Of the decision that is being carried out.
    effect: Effect,
    /// The resources that each actor has changed.
    changes: HashSet<(ActorId, String)>,
    jobs: Jobs,
    /// The state of `A`'s copy.
    is_stopped: bool,
    is_cut_off: bool,
    /// Whether leases are being left to end, and whether that is because `A` is slow.
    is_outlasting: bool,
    is_slow: bool,
    /// When `A`'s lease was to end, if its watchdog has had a chance to move that since.
    lease_due: Option<Instant>,
    has_passed_time: bool,
    peeked_counts: Vec<i64>,
    has_seen_renewal: bool,
    /// The request of an order that crashed. Its process may still be running it.
    abandoned_request: Option<AbortOnDropHandle<OrderResponse>>,
    record: Record,
}

impl<'a, 'spec> Run<'a, 'spec> {
    /// Starts a run, lets `body` play it, and cleans up also if that fails.
    pub async fn play<T>(
        harness: &'a mut Harness<'spec>,
        (stock, fault, timing): (u64, Option<CheckFault>, Timing),
        body: impl AsyncFnOnce(&mut Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Record, T)> {
        let mut run = Self::start(harness, stock, fault, timing).await?;
        let result = body(&mut run).await;
        Ok((run.finish().await?, result?))
    }

    async fn start(
        harness: &'a mut Harness<'spec>,
        stock: u64,
        fault: Option<CheckFault>,
        timing: Timing,
    ) -> anyhow::Result<Self> {
        harness.reset(stock).await?;
        let mut orders = Vec::new();
        for actor in A..=harness.get_sale().map_or(B, |_| C) {
            orders.push(Some(
                harness
                    .create_order(select_operation(actor, stock), actor.min(B))
                    .await?,
            ));
        }
        harness.drain_commands();
        harness.stores.begin_run().await?;
        harness.hold_commands();
        Ok(Self {
            harness,
            fault,
            timing,
            started: Instant::now(),
            observed_at: std::time::Instant::now(),
            actors: ACTOR_NAMES.map(Actor::new),
            orders,
            owners: HashMap::new(),
            turn: None,
            effect: Effect::default(),
            changes: HashSet::new(),
            jobs: Jobs::default(),
            is_stopped: false,
            is_cut_off: false,
            is_outlasting: false,
            is_slow: false,
            lease_due: None,
            has_passed_time: false,
            peeked_counts: Vec::new(),
            has_seen_renewal: false,
            abandoned_request: None,
            record: Record::new(stock),
        })
    }

    pub fn get_revision(&self) -> usize {
        self.harness.get_revision()
    }

    /// Carries out `decision`, and waits until every actor is held, waiting or finished.
    pub async fn apply_decision(&mut self, decision: Decision) -> anyhow::Result<Effect> {
        ensure!(
            self.record.decisions.len() < MAX_DECISIONS,
            "one schedule needed more than {MAX_DECISIONS} commands"
        );
        self.record.decisions.push(decision);
        match decision {
            Decision::Run(actor) if self.actors[actor].copy.is_none() => {
                self.start_order(actor).await?
            }
            Decision::Run(actor) => self.run_command(actor).await?,
            Decision::Fault => self.inject_fault().await?,
            Decision::Wait => self.wait_for_progress().await?,
        }
        self.settle().await?;
        self.examine_loops().await?;
        Ok(self.take_effect())
    }

    /// Plays `decisions`, and then runs to the end. Returns whether each of them was possible.
    pub async fn replay(&mut self, decisions: &[Decision]) -> anyhow::Result<bool> {
        let fault_index = decisions.iter().position(|it| *it == Decision::Fault);
        let before_fault = &decisions[..fault_index.unwrap_or_default()];
        let last_before_fault = before_fault.iter().rposition(|it| *it == Decision::Run(A));
        let mut is_followed = true;
        for (index, &decision) in decisions.iter().enumerate() {
            if !self.is_possible(decision) {
                is_followed = false;
            } else if self.timing == Timing::RealWithStop && Some(index) == last_before_fault {
                self.record.decisions.push(decision);
                self.run_command_with_stop().await?;
            } else {
                self.apply_decision(decision).await?;
            }
        }
        self.run_to_end().await?;
        Ok(is_followed)
    }

    /// Runs the actors that have started, with no preemption, until nothing more happens.
    async fn run_to_end(&mut self) -> anyhow::Result<()> {
        loop {
            let is_ready =
                |actor: &ActorId| matches!(self.get_status(*actor), Status::Ready { .. });
            let decision = match self.turn.into_iter().chain(0..ACTOR_COUNT).find(is_ready) {
                Some(actor)
                    if self.timing == Timing::Baseline
                        && self.release_timer_command(actor).await? =>
                {
                    continue;
                }
                Some(actor) => Decision::Run(actor),
                None if self.is_possible(Decision::Wait) => Decision::Wait,
                None => return Ok(()),
            };
            if self.apply_decision(decision).await?.updates.is_empty() {
                return Ok(());
            }
        }
    }

    fn is_possible(&self, decision: Decision) -> bool {
        match decision {
            Decision::Run(actor) if self.actors[actor].copy.is_none() => {
                self.choose_copy(actor).is_some()
            }
            Decision::Run(actor) => self.actors[actor].get_next_command().is_some(),
            Decision::Fault => self.actors[A].get_next_command().is_some(),
            Decision::Wait => (0..ACTOR_COUNT).any(|actor| self.get_status(actor).is_waiting()),
        }
    }

    fn get_status(&self, actor: ActorId) -> Status {
        self.actors[actor].get_status(&self.harness.profile)
    }

    fn choose_copy(&self, actor: ActorId) -> Option<usize> {
        match actor {
            A | B => Some(actor),
            C if self.harness.get_sale().is_some() => find_predecessor(|it| self.get_status(it)),
            _ => None,
        }
    }

    async fn start_order(&mut self, actor: ActorId) -> anyhow::Result<()> {
        match self.choose_copy(actor) {
            Some(copy) => self.send_order(actor, copy).await,
            None => Ok(()),
        }
    }

    async fn send_order(&mut self, actor: ActorId, copy: usize) -> anyhow::Result<()> {
        self.observe().await?;
        let operation = select_operation(actor, self.record.stocked);
        let order = match self.orders.get_mut(actor).and_then(Option::take) {
            Some(order) => order,
            None => self.harness.create_order(operation, copy).await?,
        };
        self.harness.hold_commands();
        let id = order.buyer_id;
        let calls: Vec<_> = order.calls.iter().map(ToString::to_string).collect();
        let state = &mut self.actors[actor];
        self.harness
            .stores
            .redis
            .keyspace
            .buyers
            .push((id.to_string(), state.name));
        state.copy = Some(copy);
        state.request = Some(AbortOnDropHandle::new(tokio::spawn(
            order.send(self.harness.services[copy].endpoint.clone()),
        )));
        let is_scenario = self.harness.get_scenario().is_some();
        state.record_observation(if is_scenario { operation as u64 } else { 0 });
        self.turn = Some(actor);
        let event = self.record_event(Some(actor), EventKind::Asked { again: false });
        if is_scenario {
            event.text = format!("{}: {}", ['a', 'b'][operation], calls.join(", then "));
        }
        Ok(())
    }

    fn take_effect(&mut self) -> Effect {
        let mut effect = std::mem::take(&mut self.effect);
        effect.reads.push(CLOCK.to_owned());
        for actor in 0..ACTOR_COUNT {
            let status = self.get_status(actor);
            let state = &mut self.actors[actor];
            let observation = state.observation.take();
            if std::mem::replace(&mut state.reported_status, status) != status
                || observation.is_some()
            {
                let observation = observation.unwrap_or_default();
                effect.updates.push(Update {
                    actor,
                    observation,
                    status,
                });
                self.check_explained(actor, status);
            }
        }
        self.jobs.add_to_effect(&mut effect);
        effect
    }

    /// Leaves no lock and no open order for the next run, and completes a scenario's verdict.
    async fn finish(mut self) -> anyhow::Result<Record> {
        let is_orderly = !self.is_cut_off
            && !self.actors.iter().any(Actor::is_active)
            && self.jobs.queued_count == 0
            && !self.record.has_stray_job;
        if self.is_stopped {
            self.harness.services[A].endpoint.processes.resume();
        }
        let keyspace = &self.harness.stores.redis.keyspace;
        let lost = self
            .record
            .steps
            .iter()
            .filter(|it| it.has_lost_reply)
            .map(|it| &it.request.raw_tokens);
        let lost = lost.filter(|words| words.iter().any(|it| keyspace.is_random_key(it)));
        self.harness.profile.lost_commands.extend(lost.cloned());
        self.remove_locks().await?;
        self.harness
            .services
            .iter()
            .for_each(|it| it.forward_commands());
        let requests = self
            .actors
            .iter_mut()
            .filter_map(|it| it.copy.zip(it.request.take()));
        let requests: Vec<_> = requests
            .chain(self.abandoned_request.take().map(|it| (A, it)))
            .collect();
        for (copy, request) in requests {
            if timeout(DRAIN_TIMEOUT, request).await.is_err() {
                self.harness.services[copy].kill().await?;
            }
        }
        if !is_orderly {
            self.harness
                .wait_until_quiet(self.harness.profile.get_job_timeout())
                .await;
            self.harness.stores.redis.refresh_all_keys(Some(A)).await?;
            self.remove_locks().await?;
        }
        self.compare_with_serial_runs().await?;
        Ok(self.record)
    }
}

/// A scenario's second variant swaps `a` and `b`, so that the fault happens to `b`.
fn select_operation(actor: ActorId, variant: u64) -> usize {
    actor.min(B) ^ usize::from(variant == 2)
}
