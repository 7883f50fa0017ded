//! The scheduler runs real instances on real servers, and moves one buyer one step at a time.
//!
//! A move returns only when no buyer is running: each is stopped at a gate, or waits for a lock
//! that the store shows to be held, or has its response. So the result of a move does not depend on
//! how fast the machine is.

mod client;
mod faults;
mod follow;
mod holder;
mod inspector;
mod record;
mod sessions;
mod setup;
mod state;
mod stores;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::client::OrderClient;
use self::holder::Holder;
pub use self::setup::{BuyerSetup, InstanceSetup, Setup, Subject};
pub use self::state::{BuyerState, BuyerStatus, ProcessState, SchedulerState};
use self::stores::StoreReader;
use super::commands::{CommandLog, SKU};
use super::error::{InputError, SchedulerError};
use super::gate::{Gate, Gates, Message};
use super::moves::{Breakpoint, Move};
use super::recording::Recording;
use crate::harness::deployment::{Deployment, ServerPool};
use crate::history::{EventKind, TimelineEvent};
use crate::strategy::Counts;

/// The timeout for an event that must occur. It is longer than any lease or lock wait.
const STEP_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_EVENTS: usize = 2000;

type Result<T> = std::result::Result<T, SchedulerError>;

/// Runs [moves](Move) on one strategy. Dropping it kills its processes.
pub struct Scheduler {
    subject: Subject,
    setup: Setup,
    deployment: Deployment,
    stores: StoreReader,
    client: OrderClient,
    gates: Gates,
    /// Other buyers' messages that arrived while one buyer was being followed.
    deferred: VecDeque<Message>,
    /// In the same order as in `setup`.
    buyers: Vec<ScheduledBuyer>,
    instances: Vec<ProcessState>,
    /// The holder of each lock: one for each segment, or one mutex in each instance, or none.
    holders: Vec<Option<Holder>>,
    /// The `isolate` and `delay` moves that are not yet healed.
    network_faults: Vec<Move>,
    /// The stock before the first event.
    stocked: u64,
    /// The store's counts when they were last read.
    stock: Counts,
    events: Vec<TimelineEvent>,
    started_at: Instant,
}

#[derive(Default)]
struct ScheduledBuyer {
    status: BuyerStatus,
    /// The index in `holders` of the lock that it is acquiring or holds.
    lock_index: usize,
    gate: Option<Gate>,
    is_renewal_held: bool,
    /// How many renewals its latest renewal event stands for.
    renewal_count: usize,
    assumes_lock_held: bool,
    is_writing: bool,
    /// The buyer whose unexpired lock its first lock command replaced.
    displaced: Option<char>,
    /// The breakpoint that it is being run to. It passes some others without stopping.
    target: Option<Breakpoint>,
    /// The id of its SQL connection, and whether the database has blocked that.
    session_id: Option<u64>,
    is_session_blocked: bool,
    drops_next_reply: bool,
    request: Option<AbortOnDropHandle<()>>,
}

impl Scheduler {
    pub async fn start(pool: &Arc<ServerPool>, subject: Subject, setup: Setup) -> Result<Self> {
        setup.validate()?;
        let gates = Gates::bind().await.map_err(anyhow::Error::from)?;
        let (mut deployment, stores) =
            stores::start_deployment(pool, subject, &setup, gates.address).await?;
        let client = OrderClient::new(subject, &setup)?;
        // On every instance, so that each opens its connections before the first move.
        for instance in &deployment.instances {
            let stocked = client.set_stock(instance.address(), &setup).await;
            stocked.context("cannot stock the item")?;
        }
        *gates.inbox.commands.lock() = CommandLog::new(std::mem::take(&mut deployment.taps));
        let is_local = stores.inspector.is_none();
        let locks = match &stores.inspector {
            Some(inspector) => inspector.keys.len(),
            None => subject.row.properties.map_or(0, |_| setup.instances.len()),
        };
        let buyers = setup.buyers.iter().map(|buyer| ScheduledBuyer {
            lock_index: if is_local { buyer.instance - 1 } else { 0 },
            ..ScheduledBuyer::default()
        });
        let stock = stores.read_counts().await?;
        Ok(Self {
            buyers: buyers.collect(),
            instances: vec![ProcessState::Running; setup.instances.len()],
            stocked: stock.stocked,
            stock,
            subject,
            setup,
            deployment,
            stores,
            client,
            gates,
            deferred: VecDeque::new(),
            holders: (0..locks).map(|_| None).collect(),
            network_faults: Vec::new(),
            events: Vec::new(),
            started_at: Instant::now(),
        })
    }

    pub fn events(&self) -> &[TimelineEvent] {
        &self.events
    }

    pub fn as_recording(&self) -> Recording<'_> {
        Recording {
            stocked: self.stocked,
            events: &self.events,
        }
    }

    /// Records what has happened since the last move, such as an expiry.
    pub async fn refresh(&mut self) -> Result<()> {
        self.poll_locks().await?;
        self.wait_until_quiescent().await
    }

    /// Makes a move. Returns whether it had anything to act on. Do not cancel it halfway.
    pub async fn play(&mut self, next: Move) -> Result<bool> {
        self.ensure_timeline_capacity()?;
        self.setup.validate_move(next)?;
        self.refresh().await?;
        let was_applied = match next {
            Move::Step { buyer } => {
                let index = self.find_buyer_index(buyer)?;
                self.step_buyer(index).await? || self.buyers[index].status == BuyerStatus::Waiting
            }
            Move::Run { buyer, until } => {
                self.run_to_breakpoint(self.find_buyer_index(buyer)?, until)
                    .await?
            }
            Move::Finish { buyer } => self.finish_buyer(self.find_buyer_index(buyer)?).await?,
            Move::FinishAll => self.finish_all_buyers().await.map(|()| true)?,
            Move::OutlastLease => self.wait_for_leases().await?,
            Move::Pause { instance } => {
                self.set_process_state(instance, ProcessState::Paused)
                    .await?
            }
            Move::Resume { instance } => {
                self.set_process_state(instance, ProcessState::Running)
                    .await?
            }
            Move::Kill { instance } => self.set_process_state(instance, ProcessState::Dead).await?,
            Move::HoldRenewal { buyer } => self.hold_renewal(self.find_buyer_index(buyer)?).await?,
            Move::SendRenewal { buyer } => self.send_renewal(self.find_buyer_index(buyer)?).await?,
            Move::LoseReply { buyer } => {
                let index = self.find_buyer_index(buyer)?;
                !std::mem::replace(&mut self.buyers[index].drops_next_reply, true)
            }
            Move::Retry { buyer } => self.schedule_retry(self.find_buyer_index(buyer)?),
            Move::Heal => self.heal_network().await?,
            Move::CutReplication
            | Move::FailOver
            | Move::Isolate { .. }
            | Move::Delay { .. }
            | Move::Restart { .. } => self.inject_lock_server_fault(next).await?,
        };
        self.wait_until_quiescent().await?;
        Ok(was_applied)
    }

    /// Whether `earlier` acts on a request that has not been sent yet.
    pub fn is_pending(&self, earlier: Move) -> bool {
        let buyer = |name| self.find_buyer_index(name).map(|index| &self.buyers[index]);
        match earlier {
            Move::LoseReply { buyer: name } => buyer(name).is_ok_and(|it| it.drops_next_reply),
            Move::Retry { buyer: name } => buyer(name).is_ok_and(ScheduledBuyer::will_retry),
            _ => false,
        }
    }

    /// Each step records an event, so this also bounds the loops that step a buyer.
    fn ensure_timeline_capacity(&self) -> Result<()> {
        if self.events.len() >= MAX_EVENTS {
            return Err(InputError::TimelineFull { limit: MAX_EVENTS }.into());
        }
        Ok(())
    }

    fn schedule_retry(&mut self, index: usize) -> bool {
        let status = &mut self.buyers[index].status;
        let is_done = matches!(status, BuyerStatus::Done { .. });
        if is_done {
            *status = BuyerStatus::Ready;
        }
        is_done
    }

    /// Runs a buyer until it stops again. Returns whether it could run at all.
    async fn step_buyer(&mut self, index: usize) -> Result<bool> {
        self.ensure_timeline_capacity()?;
        let setup = self.setup.buyers[index];
        match self.buyers[index].status {
            BuyerStatus::Ready | BuyerStatus::At { .. } if !self.is_instance_running(index) => {
                let BuyerSetup {
                    name: buyer,
                    instance,
                    ..
                } = setup;
                let error = match self.instances[instance - 1] {
                    ProcessState::Paused => InputError::InstancePaused { buyer, instance },
                    _ => InputError::InstanceDead { buyer, instance },
                };
                return Err(error.into());
            }
            BuyerStatus::At { .. } => self.buyers[index].gate = None,
            BuyerStatus::Ready => {
                let again = self.buyers[index].request.is_some();
                self.record_event(Some(index), EventKind::Asked { again })
                    .await?;
                if let Some(customer) = setup.customer.filter(|_| !again) {
                    let what = EventKind::Identified { customer };
                    self.record_event(Some(index), what).await?;
                }
                let address = self.deployment.instances[setup.instance - 1].address();
                let lose_reply = std::mem::take(&mut self.buyers[index].drops_next_reply);
                let inbox = Arc::clone(&self.gates.inbox);
                let order = self
                    .client
                    .build_order_task(setup, address, lose_reply, inbox)?;
                self.buyers[index].request = Some(AbortOnDropHandle::new(tokio::spawn(order)));
            }
            _ => return Ok(false),
        }
        self.buyers[index].status = BuyerStatus::Moving;
        self.forget_blocked_sessions();
        self.wait_until_buyer_stops(index).await?;
        Ok(true)
    }

    async fn run_to_breakpoint(&mut self, index: usize, until: Breakpoint) -> Result<bool> {
        self.buyers[index].target = Some(until);
        let has_reached =
            |status: &BuyerStatus| matches!(status, BuyerStatus::At { mark } if *mark >= until);
        let is_new = self.buyers[index].status == BuyerStatus::Ready;
        let mut moved = false;
        while !has_reached(&self.buyers[index].status) && self.step_buyer(index).await? {
            moved = true;
        }
        match &self.buyers[index].status {
            BuyerStatus::Done { outcome }
                if is_new && until < Breakpoint::Wrote && outcome == "lease_lost" =>
            {
                Err(SchedulerError::LeaseEndedEarly(self.get_buyer_name(index)))
            }
            BuyerStatus::Done { .. } | BuyerStatus::Dead => Ok(moved),
            _ => Ok(true),
        }
    }

    async fn finish_buyer(&mut self, index: usize) -> Result<bool> {
        while self.step_buyer(index).await? {}
        Ok(self.buyers[index].status != BuyerStatus::Dead)
    }

    async fn finish_all_buyers(&mut self) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        loop {
            let mut live = (0..self.buyers.len()).filter(|&index| self.is_instance_running(index));
            let is_runnable = |&index: &usize| {
                self.buyers[index].gate.is_some() || self.buyers[index].will_retry()
            };
            let will_time_out = |index: usize| {
                self.buyers[index].status == BuyerStatus::Waiting
                    && self.setup.buyers[index].wait_ms.is_some()
            };
            // An unlock that failed is tried again in the background.
            let will_clean_up = |index: usize| {
                let is_done = matches!(self.buyers[index].status, BuyerStatus::Done { .. });
                is_done && self.get_held_lock(index).is_some() && self.network_faults.is_empty()
            };
            if let Some(index) = live.clone().find(is_runnable) {
                self.finish_buyer(index).await?;
            } else if live.any(|index| will_time_out(index) || will_clean_up(index)) {
                self.handle_next_message(deadline).await?;
            } else {
                return Ok(());
            }
            self.wait_until_quiescent().await?;
        }
    }

    fn find_buyer_index(&self, name: char) -> Result<usize> {
        let index = self.setup.buyers.iter().position(|it| it.name == name);
        Ok(index.ok_or(InputError::UnknownBuyer(name))?)
    }

    /// Whether the buyer's instance is neither paused nor dead.
    fn is_instance_running(&self, index: usize) -> bool {
        self.instances[self.setup.buyers[index].instance - 1] == ProcessState::Running
    }

    fn get_buyer_name(&self, index: usize) -> char {
        self.setup.buyers[index].name
    }
}

impl ScheduledBuyer {
    fn will_retry(&self) -> bool {
        self.status == BuyerStatus::Ready && self.request.is_some()
    }
}
