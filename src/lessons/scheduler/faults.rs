//! The moves that inject a fault, through [`Fault`], or that wait for a lease to expire.
//!
//! Each returns whether it had anything to act on.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::inspector::Expiry;
use super::{BuyerStatus, ProcessState, Result, STEP_TIMEOUT, Scheduler, SchedulerError};
use crate::harness::faults::Fault;
use crate::history::{EventKind, LossCause};
use crate::lessons::gate::Progress;
use crate::lessons::moves::{Breakpoint, Move};
use crate::probe::Step;

impl Scheduler {
    pub(super) async fn set_process_state(
        &mut self,
        instance: usize,
        target_state: ProcessState,
    ) -> Result<bool> {
        let state = &mut self.instances[instance - 1];
        if *state == target_state || *state == ProcessState::Dead {
            return Ok(false);
        }
        *state = target_state;
        self.forget_blocked_sessions();
        let process = self.deployment.instances[instance - 1].process();
        let what = match target_state {
            ProcessState::Paused => {
                Fault::Pause(process).inject().await?;
                EventKind::Paused { instance }
            }
            ProcessState::Running => {
                Fault::Pause(process).heal().await?;
                EventKind::Resumed { instance }
            }
            ProcessState::Dead => {
                Fault::Kill(process).inject().await?;
                EventKind::Killed { instance }
            }
        };
        let has_open_order = |&index: &usize| {
            let is_idle = matches!(
                self.buyers[index].status,
                BuyerStatus::Ready | BuyerStatus::Done { .. }
            );
            self.setup.buyers[index].instance == instance && !is_idle
        };
        let affected: Vec<_> = (0..self.buyers.len()).filter(has_open_order).collect();
        if affected.is_empty() {
            self.record_event(None, what.clone()).await?;
        }
        for index in affected {
            if target_state == ProcessState::Dead {
                let buyer = &mut self.buyers[index];
                buyer.status = BuyerStatus::Dead;
                buyer.gate = None;
                buyer.assumes_lock_held = false;
                // A lock that lives in the process dies with it.
                if self.stores.inspector.is_none() {
                    self.clear_holder(index);
                }
            }
            self.record_event(Some(index), what.clone()).await?;
        }
        let deadline = Instant::now() + STEP_TIMEOUT;
        // A buyer that has its response can still hold a lock, if it could not unlock.
        for index in 0..self.buyers.len() {
            let is_killed =
                target_state == ProcessState::Dead && self.setup.buyers[index].instance == instance;
            if is_killed && self.never_expires(index) {
                self.wait_for_lease(index).await?;
            }
            // Otherwise the position of the watchdog's event in the timeline would be
            // nondeterministic.
            while target_state == ProcessState::Running && self.will_detect_expiry(index) {
                self.handle_next_message(deadline).await?;
            }
        }
        Ok(true)
    }

    fn will_detect_expiry(&self, index: usize) -> bool {
        let name = self.get_buyer_name(index);
        let mut has_expired = false;
        // The holder can notice the loss before the scheduler does, so the two events come in either order.
        for event in self.events.iter().rev() {
            match event.kind {
                EventKind::LockGone { whose, cause } if whose == name => {
                    has_expired |= cause == LossCause::Expired
                }
                EventKind::LeaseLost if event.buyer == Some(name) => return false,
                EventKind::Acquired { .. } if event.buyer == Some(name) => break,
                _ => {}
            }
        }
        let is_inside = matches!(self.buyers[index].status, BuyerStatus::At { mark } if mark >= Breakpoint::Acquired);
        has_expired && is_inside && self.is_renewing(index)
    }

    fn is_renewing(&self, index: usize) -> bool {
        self.subject.row.properties.is_some_and(|lock| lock.renewal)
            && self.is_instance_running(index)
            && !self.buyers[index].is_renewal_held
    }

    /// Whether the buyer holds a lock that has no expiry.
    fn never_expires(&self, index: usize) -> bool {
        self.get_held_lock(index)
            .is_some_and(|lock| match lock.expiry {
                Expiry::Never => true,
                Expiry::WithSession => {
                    !self.subject.row.accepts.lease
                        && self.instances[self.setup.buyers[index].instance - 1]
                            != ProcessState::Dead
                }
                Expiry::At(_) => false,
            })
    }

    /// Returns true even with no lock to wait for, if the wait models a buyer's slow work or crash.
    pub(super) async fn wait_for_leases(&mut self) -> Result<bool> {
        let holders: Vec<_> = self.holders.iter().flatten().map(|it| it.buyer).collect();
        for &index in &holders {
            self.wait_for_lease(index).await?;
        }
        let is_inside =
            |status: &BuyerStatus| matches!(status, BuyerStatus::At { .. } | BuyerStatus::Dead);
        Ok(!holders.is_empty() || self.buyers.iter().any(|it| is_inside(&it.status)))
    }

    /// Waits until the buyer's lock expires, even if load delays that. A lock that is being renewed
    /// is polled for 1.25 leases.
    async fn wait_for_lease(&mut self, index: usize) -> Result<()> {
        let whose = self.get_buyer_name(index);
        if self.never_expires(index) {
            let what = EventKind::NeverExpires { whose };
            let is_recorded = self.events.last().is_some_and(|last| last.kind == what);
            return if is_recorded {
                Ok(())
            } else {
                self.record_event(None, what).await
            };
        }
        let instance = self.setup.buyers[index].instance - 1;
        let lease = Duration::from_millis(self.setup.instances[instance].lease_ms);
        let lease_deadline = Instant::now() + lease + lease / 4;
        while self.get_held_lock(index).is_some() {
            if self.is_renewing(index) && Instant::now() > lease_deadline {
                return self.record_event(None, EventKind::LockKept { whose }).await;
            }
            self.handle_next_message(lease_deadline + STEP_TIMEOUT)
                .await?;
        }
        Ok(())
    }

    /// Only a Redis lock's renewal can be held: the other stores' clients keep a session alive too.
    pub(super) async fn hold_renewal(&mut self, index: usize) -> Result<bool> {
        let has_ttl =
            (self.get_held_lock(index)).is_some_and(|it| matches!(it.expiry, Expiry::At(_)));
        if !has_ttl || !self.is_renewing(index) {
            return Ok(false);
        }
        let name = self.get_buyer_name(index);
        Fault::HoldRenewal(&self.gates.inbox.renewals, name)
            .inject()
            .await?;
        let deadline = Instant::now() + STEP_TIMEOUT;
        while !self.buyers[index].is_renewal_held {
            if self.get_held_lock(index).is_none() {
                return Err(SchedulerError::LeaseEndedEarly(name));
            }
            self.handle_next_message(deadline).await?;
        }
        Ok(true)
    }

    pub(super) async fn send_renewal(&mut self, index: usize) -> Result<bool> {
        if !self.is_instance_running(index) || !self.buyers[index].is_renewal_held {
            return Ok(false);
        }
        self.buyers[index].is_renewal_held = false;
        let name = self.get_buyer_name(index);
        Fault::HoldRenewal(&self.gates.inbox.renewals, name)
            .heal()
            .await?;
        let deadline = Instant::now() + STEP_TIMEOUT;
        while self.buyers[index].assumes_lock_held {
            if let Some(message) = self.receive_message(Some(index), deadline).await? {
                let has_renewal_ended = matches!(
                    message.progress,
                    Progress::Step(Step::Renewed | Step::LeaseLost, _)
                );
                self.handle_message(message).await?;
                if has_renewal_ended {
                    return Ok(true);
                }
            }
        }
        // The buyer has unlocked, which stopped its watchdog.
        Ok(false)
    }

    pub(super) async fn inject_lock_server_fault(&mut self, next: Move) -> Result<bool> {
        let Some((fault, description)) = self.resolve_fault(next) else {
            return Ok(false);
        };
        fault.inject().await?;
        match next {
            Move::FailOver => {
                self.stores
                    .reconnect_after_failover(&self.deployment)
                    .await?
            }
            Move::Isolate { .. } | Move::Delay { .. } => self.network_faults.push(next),
            _ => {}
        }
        self.record_fault(description).await
    }

    pub(super) async fn heal_network(&mut self) -> Result<bool> {
        let moves = std::mem::take(&mut self.network_faults);
        if moves.is_empty() {
            return Ok(false);
        }
        let faults = moves.into_iter().filter_map(|it| self.resolve_fault(it));
        try_join_all(faults.map(|(fault, _)| fault.heal())).await?;
        self.record_fault("the network works again".into()).await
    }

    /// The fault for `next`, and its description. `None` if the strategy lacks that server.
    fn resolve_fault(&self, next: Move) -> Option<(Fault<'_>, String)> {
        let number = match next {
            Move::Isolate { server } | Move::Delay { server, .. } | Move::Restart { server } => {
                server
            }
            _ => 1,
        };
        let server = self.deployment.lock_servers.get(number.checked_sub(1)?)?;
        let Some(redis) = server.as_redis() else {
            return match next {
                Move::CutReplication => Some((
                    server.build_lag_fault()?,
                    "one follower of two is stopped".into(),
                )),
                Move::FailOver => Some((
                    server.build_failover_fault()?,
                    "the leader dies; the followers elect one".into(),
                )),
                _ => None,
            };
        };
        let (fault, what) = match next {
            Move::CutReplication => (server.build_lag_fault()?, "'s replica is cut off".into()),
            Move::FailOver => (
                server.build_failover_fault()?,
                " dies; its replica takes over".into(),
            ),
            Move::Isolate { .. } => (Fault::Isolate(&redis.proxy), " is out of reach".into()),
            Move::Restart { .. } => (
                Fault::RestartEmpty(redis.get_primary()),
                " restarts empty".into(),
            ),
            Move::Delay { ms, .. } => {
                let delay = Duration::from_millis(ms);
                (
                    Fault::DelayReplies(&redis.proxy, delay),
                    format!(" answers {delay:?} late"),
                )
            }
            _ => return None,
        };
        Some(match self.deployment.lock_servers.len() {
            1 => (fault, format!("the lock server{what}")),
            _ => (fault, format!("lock server {number}{what}")),
        })
    }

    async fn record_fault(&mut self, description: String) -> Result<bool> {
        self.record_event(None, EventKind::Fault { description })
            .await?;
        self.poll_locks_with_cause(LossCause::Forgotten).await?;
        Ok(true)
    }
}
