//! Turns the buyers' messages into timeline events, until every buyer has stopped.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, timeout};

use super::{BuyerStatus, Result, STEP_TIMEOUT, Scheduler};
use crate::history::EventKind;
use crate::lessons::gate::{Gate, Message, Progress};
use crate::lessons::moves::Breakpoint;
use crate::probe::Step;
use crate::strategy::{Phase, Server, Variant};

/// How often the lock is checked while no message comes.
const POLL_INTERVAL: Duration = Duration::from_millis(40);

impl Scheduler {
    /// Handles one buyer's messages until it stops. Other buyers' messages are deferred, so that "A
    /// unlocks" is recorded before "B locks" even if B's message arrives first.
    pub(super) async fn wait_until_buyer_stops(&mut self, index: usize) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        while !self.has_stopped(index) {
            // A buyer that holds the lock may be releasing it now. Polling the store during the
            // release would record the release as an expiry.
            let buyer = &self.buyers[index];
            let waits_outside = buyer.status == BuyerStatus::Waiting
                && (!buyer.assumes_lock_held || buyer.is_session_blocked);
            // A waiter may be waiting for a buyer who has just locked, and is held at that gate.
            let filter = (!waits_outside).then_some(index);
            match self.receive_message(filter, deadline).await? {
                Some(message) => self.handle_message(message).await?,
                None if waits_outside => self.poll_stores().await?,
                None => self.poll_sessions().await?,
            }
        }
        Ok(())
    }

    /// Waits until every buyer has stopped.
    pub(super) async fn wait_until_quiescent(&mut self) -> Result<()> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        while !(self.deferred.is_empty()
            && self.gates.messages.is_empty()
            && (0..self.buyers.len()).all(|index| self.has_stopped(index)))
        {
            self.handle_next_message(deadline).await?;
        }
        Ok(())
    }

    /// Handles one message. If none arrives within `POLL_INTERVAL`, it polls the lock in the store.
    pub(super) async fn handle_next_message(&mut self, deadline: Instant) -> Result<()> {
        match self.receive_message(None, deadline).await? {
            Some(message) => self.handle_message(message).await,
            None => self.poll_stores().await,
        }
    }

    async fn poll_stores(&mut self) -> Result<()> {
        self.poll_locks().await?;
        self.poll_sessions().await
    }

    pub(super) async fn receive_message(
        &mut self,
        filter: Option<usize>,
        deadline: Instant,
    ) -> Result<Option<Message>> {
        if Instant::now() > deadline {
            return Err(
                anyhow!("waiting for the buyers to stop timed out after {STEP_TIMEOUT:?}").into(),
            );
        }
        let filter = filter.map(|index| self.get_buyer_name(index));
        let matches_filter = |name: char| filter.is_none_or(|filter| filter == name);
        let deferred_index = self.deferred.iter().position(|it| matches_filter(it.buyer));
        let received = match deferred_index {
            Some(position) => self.deferred.remove(position),
            None => timeout(POLL_INTERVAL, self.gates.messages.recv())
                .await
                .ok()
                .flatten(),
        };
        match received {
            Some(message) if matches_filter(message.buyer) => Ok(Some(message)),
            other => {
                self.deferred.extend(other);
                Ok(None)
            }
        }
    }

    fn has_stopped(&self, index: usize) -> bool {
        match self.buyers[index].status {
            BuyerStatus::Moving => !self.is_instance_running(index),
            BuyerStatus::Waiting => {
                !self.is_instance_running(index)
                    || self.is_blocked(index)
                    || self.waits_for_stopped_session(index)
            }
            _ => true,
        }
    }

    /// Whether another buyer has the lock that this one is acquiring.
    fn is_blocked(&self, index: usize) -> bool {
        (self.get_holder(self.buyers[index].lock_index)).is_some_and(|holder| holder != index)
    }

    pub(super) async fn handle_message(&mut self, message: Message) -> Result<()> {
        let index = self.find_buyer_index(message.buyer)?;
        if self.buyers[index].status == BuyerStatus::Dead {
            return Ok(());
        }
        if let Some(cause) = self.receive_victim_report(index, &message).await? {
            self.deferred.push_front(message);
            self.forget_blocked_sessions();
            return Box::pin(self.handle_message(cause)).await;
        }
        // A renewal can be merged into the last event.
        let is_renewal = matches!(message.progress, Progress::Step(Step::Renewed, _));
        if !is_renewal {
            self.forget_blocked_sessions();
        }
        let event_count = self.events.len();
        self.handle_progress(index, message.progress).await?;
        let event_index = self
            .events
            .iter()
            .rposition(|it| it.buyer == Some(message.buyer));
        let event_index = event_index.filter(|&position| match self.events[position].kind {
            EventKind::Renewed { .. } => is_renewal,
            _ => position >= event_count,
        });
        if let Some(event_index) = event_index {
            let mut commands = self.gates.inbox.commands.lock();
            commands.record_report(event_index, message.reported_at);
        }
        Ok(())
    }

    async fn handle_progress(&mut self, index: usize, progress: Progress) -> Result<()> {
        let (what, outcome) = match progress {
            Progress::Step(step, gate) => return self.handle_step(index, step, gate).await,
            Progress::Response { outcome, replayed } => {
                let what = EventKind::Answered {
                    outcome: outcome.clone(),
                    replayed,
                };
                (what, outcome)
            }
            Progress::ReplyLost => (EventKind::ReplyLost, "no_answer".into()),
        };
        self.buyers[index].status = BuyerStatus::Done { outcome };
        self.buyers[index].assumes_lock_held = false;
        self.record_event(Some(index), what).await?;
        if self.stores.inspector.is_none() {
            self.clear_holder(index);
        }
        self.poll_locks().await
    }

    async fn handle_step(&mut self, index: usize, step: Step, gate: Option<Gate>) -> Result<()> {
        let (what, mark) = match step {
            Step::Picked(_) if self.setup.segments == 1 => return Ok(()),
            Step::Picked(segment) => {
                self.buyers[index].lock_index = segment.into();
                let segment = segment + 1;
                (EventKind::Picked { segment }, None)
            }
            Step::Waiting => return self.handle_waiting(index).await,
            Step::LockWritten => {
                let stops = self.take_target(index, Breakpoint::LockWritten);
                // In etcd and ZooKeeper the first command only joins a queue.
                let queues = matches!(self.subject.row.server, Server::Etcd | Server::ZooKeeper);
                if !queues || (stops && !self.is_blocked(index)) {
                    self.buyers[index].status = BuyerStatus::Moving;
                    self.buyers[index].displaced = self.handle_acquired(index).await?;
                }
                if !stops {
                    return Ok(());
                }
                (EventKind::LockWritten, Some(Breakpoint::LockWritten))
            }
            Step::Acquired(token) => {
                let deferred_index = self.buyers[index].displaced.take();
                let from = self.handle_acquired(index).await?.or(deferred_index);
                // An `unfenced` strategy gets a token and ignores it, so the timeline shows none.
                let token = token.filter(|_| self.subject.variant != Some(Variant::Unfenced));
                (
                    EventKind::Acquired { token, from },
                    Some(Breakpoint::Acquired),
                )
            }
            Step::TokenRaised(token) => (EventKind::TokenRaised { token }, None),
            Step::Reentered => (EventKind::Reentered, None),
            Step::Starved => (EventKind::Starved, None),
            Step::Checked(has_coupon) => {
                (EventKind::Checked { has_coupon }, Some(Breakpoint::Checked))
            }
            Step::Read(stock) => (EventKind::Read { stock }, Some(Breakpoint::Read)),
            Step::Writing => (EventKind::Worked, Some(Breakpoint::Writing)),
            Step::Connected(id) => {
                self.handle_connected(index, id);
                return Ok(());
            }
            Step::Updated(sku) => {
                self.buyers[index].status = BuyerStatus::Moving;
                let stops = self.take_target(index, Breakpoint::Uncommitted);
                (
                    EventKind::Updated { sku },
                    stops.then_some(Breakpoint::Uncommitted),
                )
            }
            Step::Committing if self.take_target(index, Breakpoint::Uncommitted) => {
                (EventKind::Uncommitted, Some(Breakpoint::Uncommitted))
            }
            Step::Committing => return Ok(()),
            Step::Deadlocked => {
                self.buyers[index].status = BuyerStatus::Moving;
                (EventKind::Deadlocked, None)
            }
            Step::Wrote(stock) => {
                if self.subject.row.find_step_index(Phase::Release).is_none() {
                    self.clear_holder(index);
                }
                (EventKind::Wrote { stock }, Some(Breakpoint::Wrote))
            }
            Step::Refused if self.buyers[index].is_writing => {
                self.buyers[index].status = BuyerStatus::Moving;
                (EventKind::Refused, None)
            }
            Step::Refused => (EventKind::ReadRefused, None),
            Step::ReleaseFailed if self.still_has_lock(index).await? => {
                self.buyers[index].assumes_lock_held = false;
                (EventKind::ReleaseFailed, None)
            }
            Step::Released | Step::ReleaseFailed => {
                let whose = self.handle_released(index).await?;
                (EventKind::Released { whose }, None)
            }
            Step::Renewing => {
                self.buyers[index].is_renewal_held = true;
                return self.record_event(Some(index), EventKind::RenewalHeld).await;
            }
            Step::Renewed => return self.handle_renewed(index).await,
            Step::LeaseLost => (EventKind::LeaseLost, None),
        };
        self.record_event(Some(index), what).await?;
        if let Some(mark) = mark {
            self.buyers[index].status = BuyerStatus::At { mark };
            self.buyers[index].is_writing = mark == Breakpoint::Writing;
            self.buyers[index].gate = gate;
        }
        Ok(())
    }

    fn take_target(&mut self, index: usize, mark: Breakpoint) -> bool {
        self.buyers[index]
            .target
            .take_if(|it| *it == mark)
            .is_some()
    }

    async fn handle_waiting(&mut self, index: usize) -> Result<()> {
        self.buyers[index].status = BuyerStatus::Waiting;
        self.poll_locks().await?;
        if self.get_holder(self.buyers[index].lock_index).is_some() {
            self.record_event(Some(index), EventKind::Waiting).await?;
        }
        Ok(())
    }
}
