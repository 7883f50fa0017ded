//! Decides which actor sent each command, and forwards those that no schedule controls.

use std::time::Duration;

use tokio::time::Instant;

use super::{Run, Timing};
use crate::check::command::{Shape, only_sets_expiry, runs_script};
use crate::check::explorer::{A, ActorId, B, C, WORKERS};
use crate::check::schedule::CheckFault;
use crate::check::stores::is_incidental;
use crate::harness::wire::{Delivery, PendingRequest, Store, escape_bytes};

/// A command that comes this long after a held one was not sent together with it.
const SENT_APART: Duration = Duration::from_millis(20);

/// An order that is silent for this long waits for its held command.
const OWN_COMMAND_TIMEOUT: Duration = Duration::from_millis(100);

impl Run<'_, '_> {
    /// Gives each held command of `copy` to an actor, or forwards it.
    pub(super) fn assign_commands(&mut self, copy: usize, open: &[PendingRequest]) {
        for actor in self.actors.iter_mut().filter(|it| it.copy == Some(copy)) {
            actor.held.clear();
        }
        let mut kept = Vec::<&PendingRequest>::new();
        for pending in open.iter().filter(|it| it.is_held) {
            let key = (copy, pending.request.store, pending.id);
            let ahead = kept.iter().find(|it| it.is_ahead_of(pending)).copied();
            let mut owner = self
                .owners
                .get(&key)
                .copied()
                .filter(|&it| self.actors[it].is_active());
            let mut passes = false;
            if owner.is_none() && self.is_from_watchdog(copy, pending) {
                // In Redis it may pass a held command, unless that would put it into a transaction.
                // Its reply cannot pass, so a watchdog that needs a reply to go on is held up.
                passes = ahead.is_none_or(|it| {
                    it.request.store == Store::Redis && it.request.name() != "EXEC"
                });
                passes &= !(self.is_stopped && copy == A);
                self.record.has_blocked_watchdog |= self.is_slow && ahead.is_some();
                self.has_seen_renewal |= self.is_slow;
            } else if owner.is_none() {
                let preceding =
                    ahead.and_then(|it| self.owners.get(&(copy, it.request.store, it.id)).copied());
                owner = self.choose_owner(copy, pending, preceding);
                passes = owner.is_none()
                    && ahead.is_none()
                    && !self.is_frozen_command(copy, pending)
                    && !self.opens_held_transaction(copy, pending, open);
            }
            if passes {
                self.harness.services[copy].release_command(pending, Delivery::Normal);
                continue;
            }
            kept.push(pending);
            if let Some(actor) = owner {
                self.owners.insert(key, actor);
                self.actors[actor].held.push(pending.clone());
                self.actors[actor].is_sleeping = false;
            }
        }
    }

    /// `preceding` is the actor of a held command before it on its connection.
    fn choose_owner(
        &mut self,
        copy: usize,
        pending: &PendingRequest,
        preceding: Option<ActorId>,
    ) -> Option<ActorId> {
        if is_incidental(&pending.request)
            || self
                .harness
                .profile
                .lost_commands
                .contains(&pending.request.raw_tokens)
        {
            return None;
        }
        let profile = &self.harness.profile;
        let shape = Shape::from_request(&pending.request);
        let find_active = |actors: &[ActorId]| {
            actors
                .iter()
                .copied()
                .find(|&it| self.actors[it].is_active() && self.actors[it].copy == Some(copy))
        };
        let order = find_active(&[A, B, C]);
        let worker = find_active(&WORKERS);
        let connection = Some((pending.request.store, pending.connection));
        let is_occupied = |actor: ActorId| {
            !(self.actors[actor].held.is_empty() && self.actors[actor].in_flight.is_empty())
        };
        let uses_connection = |actor: ActorId| self.actors[actor].last_connection == connection;
        let is_in_sale = profile.count_in_sale(&shape) > 0;
        let is_in_job = profile
            .job
            .as_ref()
            .is_some_and(|job| job.shapes.contains(&shape));
        if profile.background.contains_key(&shape) {
            // An actor may send the same command as a timer does. It is then scheduled.
            let may_own = |&actor: &ActorId| {
                (self.timing == Timing::Baseline || !is_occupied(actor))
                    && self.may_send_background(actor, pending, &shape)
            };
            return order.filter(may_own).or(worker.filter(may_own));
        }
        if preceding.is_some() {
            return preceding;
        }
        let is_for_worker = match (order, worker) {
            (None, _) => true,
            _ if is_in_job && !is_in_sale => true,
            (Some(order), Some(worker)) if uses_connection(order) == uses_connection(worker) => {
                !is_occupied(worker) && (is_occupied(order) || self.turn == Some(worker))
            }
            (Some(_), Some(worker)) => uses_connection(worker) && !is_occupied(worker),
            (Some(_), None) => false,
        };
        if !is_for_worker {
            return order;
        }
        let has_cause = is_in_job
            || self.actors[..=C]
                .iter()
                .any(|it| it.copy == Some(copy) || it.has_started_job);
        let may_be_job = self.harness.profile.job.is_some() && !self.record.steps.is_empty();
        if worker.is_none() && !has_cause && !may_be_job {
            // Earlier runs have scheduled it.
            self.harness.profile.revision += 1;
            self.harness
                .profile
                .background
                .insert(shape, (*pending.request).clone());
            return None;
        }
        if !is_in_job && self.harness.profile.count_in_sale(&shape) > 0 {
            let orders = self.actors[..=C].iter().filter(|it| it.copy == Some(copy));
            self.harness
                .profile
                .precedes_trailing
                .extend(orders.filter_map(|it| it.shapes.last().cloned()));
        }
        worker.or_else(|| self.start_worker(copy))
    }

    fn may_send_background(&self, actor: ActorId, pending: &PendingRequest, shape: &Shape) -> bool {
        let profile = &self.harness.profile;
        let state = &self.actors[actor];
        let sent = state.shapes.iter().filter(|it| *it == shape).count();
        let is_expected = match self.timing {
            // Forwarding an order's command unscheduled would hide races. See `release_timer_command`.
            Timing::Baseline => profile.ambiguous.contains(shape),
            _ => sent < profile.count_in_sale(shape),
        };
        self.is_lock_session(actor, pending.request.store, pending.port)
            || (actor <= C && state.response.is_none() && is_expected)
    }

    pub(super) fn is_lock_session(&self, actor: ActorId, store: Store, port: u16) -> bool {
        self.harness
            .stores
            .list_lock_sessions()
            .contains(&(store, port, actor))
    }

    /// Tests whether the order's next command is a timer's, and if so forwards it. An order waits for
    /// the reply to its own command, so it goes on only past a timer's.
    pub(super) async fn release_timer_command(&mut self, actor: ActorId) -> anyhow::Result<bool> {
        let is_background = |run: &Self, it: &PendingRequest| {
            run.harness
                .profile
                .background
                .contains_key(&Shape::from_request(&it.request))
                && !run.is_lock_session(actor, it.request.store, it.port)
        };
        let state = &self.actors[actor];
        let next = state
            .get_next_command()
            .filter(|it| actor <= C && is_background(self, it));
        let Some((copy, pending)) = state.copy.zip(next.cloned()) else {
            return Ok(false);
        };
        let started = Instant::now();
        while self.actors[actor].response.is_none()
            && self.actors[actor]
                .held
                .iter()
                .all(|it| is_background(self, it))
        {
            let is_busy = self.harness.services[copy].endpoint.processes.is_busy();
            if started.elapsed() > OWN_COMMAND_TIMEOUT * (1 + u32::from(is_busy)) {
                return Ok(false);
            }
            self.wait_for_change(OWN_COMMAND_TIMEOUT).await?;
        }
        self.owners
            .remove(&(copy, pending.request.store, pending.id));
        self.harness.services[copy].release_command(&pending, Delivery::Normal);
        self.settle().await.map(|()| true)
    }

    /// Under `slow`, a transaction that came in one piece is held in one piece, so that a renewal can pass it.
    fn opens_held_transaction(
        &self,
        copy: usize,
        pending: &PendingRequest,
        open: &[PendingRequest],
    ) -> bool {
        let mut later = open
            .iter()
            .filter(|it| pending.is_ahead_of(it) && !is_incidental(&it.request));
        let is_in_sale = |it: &PendingRequest| {
            self.harness
                .profile
                .count_in_sale(&Shape::from_request(&it.request))
                > 0
        };
        (copy == A && self.fault == Some(CheckFault::Slow) && self.timing != Timing::Shortened)
            && pending.request.name() == "MULTI"
            && later
                .next()
                .is_some_and(|it| it.request.name() == "EXEC" && is_in_sale(it))
    }

    /// A stopped process has not sent what is still on its way.
    fn is_frozen_command(&self, copy: usize, pending: &PendingRequest) -> bool {
        copy == A && self.is_stopped && !is_incidental(&pending.request)
    }

    /// A renewal that no sale sends is a watchdog's. While `A` is slow, its order waits for a held
    /// command, so any later command about its lease is too.
    fn is_from_watchdog(&self, copy: usize, pending: &PendingRequest) -> bool {
        if is_incidental(&pending.request) {
            return false;
        }
        let request = &pending.request;
        let shape = Shape::from_request(request);
        let locks = self.harness.stores.redis.keyspace.list_locks();
        let mut leases = locks
            .iter()
            .filter(|it| it.expires.is_some() && self.actors[it.holder].copy == Some(copy));
        let names_lease = leases.any(|it| request.has_argument(&escape_bytes(&it.key.name)));
        let is_in_sale = self.harness.profile.count_in_sale(&shape) > 0;
        let is_late = (self.actors[A].held.first())
            .is_some_and(|it| pending.arrived_at > it.arrived_at + SENT_APART);
        // A watchdog may still renew a lock that has just been released.
        let keyspace = &self.harness.stores.redis.keyspace;
        let names_lock = || {
            request.raw_tokens.iter().any(|it| {
                keyspace
                    .lock_resources
                    .contains(&keyspace.name_resource(it))
            })
        };
        if !is_in_sale && runs_script(request) && only_sets_expiry(request) && names_lock() {
            return true;
        }
        let is_during_slow = self.is_slow && copy == A;
        match names_lease {
            true => {
                (only_sets_expiry(request) && !is_in_sale)
                    || (is_during_slow && (is_late || !is_in_sale))
            }
            false => {
                is_during_slow
                    && is_late
                    && !is_in_sale
                    && !self.harness.profile.background.contains_key(&shape)
            }
        }
    }
}
