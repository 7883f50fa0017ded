//! Makes the fault happen to order `A`.

use std::time::Duration;

use tokio::time::Instant;

use super::actor::Actor;
use super::{LeaseResult, Run, Timing};
use crate::check::explorer::{A, ACTOR_COUNT, C, Status};
use crate::check::response::OrderResponse;
use crate::check::schedule::CheckFault;
use crate::check::stores::LockEnd;
use crate::harness::wire::Delivery;
use crate::history::EventKind;

/// What is left of the lease when a stopped slow order runs again.
const TIME_TO_RENEW: Duration = Duration::from_secs(1);
/// Lets a reply reach the socket of a stopped process.
const DELIVERY_TIME: Duration = Duration::from_millis(3);

impl Run<'_, '_> {
    pub(super) async fn inject_fault(&mut self) -> anyhow::Result<()> {
        let Some((fault, shape)) = self.fault.zip(self.get_next_shape(A)) else {
            return Ok(());
        };
        let timed_lease = self.harness.profile.timed_leases.get(&shape).copied();
        self.record.fault = Some((self.record.steps.len(), shape));
        match fault {
            CheckFault::None => Ok(()),
            CheckFault::Slow | CheckFault::Pause => self.outlast_lease(fault, timed_lease).await,
            CheckFault::Crash => self.crash_copy().await,
            CheckFault::LostReply => {
                self.harness.services[A].needs_warm_up = true;
                self.forward_command(A, Delivery::DropReply).await
            }
        }
    }

    async fn outlast_lease(
        &mut self,
        fault: CheckFault,
        timed_lease: Option<Duration>,
    ) -> anyhow::Result<()> {
        self.delay_order(
            fault,
            self.timing != Timing::Shortened || timed_lease.is_some(),
        );
        let expiry = self.get_last_expiry(&[A]).filter(|_| timed_lease.is_none());
        self.record.skipped_time = expiry.map(|it| it - Instant::now());
        self.is_outlasting = true;
        self.record.lease = self.end_leases(&[A]).await?;
        if let Some(duration) = timed_lease {
            self.pass_time(duration).await?;
            self.record_in_store(&format!("{:.1} s pass", duration.as_secs_f64()));
            self.record.lock_ends.push((
                self.record.steps.len(),
                LockEnd {
                    holder: A,
                    removed_by: None,
                    is_overwritten: false,
                },
            ));
            self.record.lease = LeaseResult::Ended;
        }
        self.is_outlasting = false;
        self.is_slow = false;
        // The explorer must see that the fault has had an effect on it.
        self.actors[A].observation = self.actors[A].observation.or(timed_lease.map(|_| 0));
        Ok(())
    }

    /// Starts `slow` or `pause`. They differ only if real time passes.
    pub(super) fn delay_order(&mut self, fault: CheckFault, takes_time: bool) {
        if fault == CheckFault::Slow {
            self.is_slow = takes_time;
            let description = "is slow".to_owned();
            self.record_event(Some(A), EventKind::Fault { description });
            return;
        }
        if takes_time {
            self.stop_copy();
        }
        self.record_event(Some(A), EventKind::Paused { instance: 1 })
            .text = "its process is paused".into();
    }

    /// The held command reaches the store, and nothing after it does.
    async fn crash_copy(&mut self) -> anyhow::Result<()> {
        let is_real = self.timing != Timing::Shortened;
        self.abandoned_request = self.actors[A].request.take();
        if is_real {
            self.stop_copy();
        }
        self.forward_command(A, Delivery::Normal).await?;
        self.wait_for_reply(A).await?;
        self.is_cut_off = true;
        let in_copy: Vec<_> = (0..ACTOR_COUNT)
            .filter(|&it| self.actors[it].copy == Some(A))
            .collect();
        let service = &mut self.harness.services[A];
        let blocked = service.list_pending().into_iter().filter(|it| !it.is_held);
        let mut sessions: Vec<_> = blocked.map(|it| (it.request.store, it.port)).collect();
        let holders = self.harness.stores.list_lock_sessions().into_iter();
        let holders = holders.map(|(store, port, _)| (store, port));
        sessions.extend(holders.filter(|&(store, port)| service.has_connection(store, port)));
        service.needs_warm_up |= !sessions.is_empty();
        if is_real {
            service.kill().await?;
            self.is_stopped = false;
        }
        for (store, port) in sessions {
            let footprint = self.harness.stores.end_session(store, port).await?;
            self.apply_footprint(A, &footprint);
        }
        for &actor in &in_copy {
            let state = &mut self.actors[actor];
            state.held.clear();
            state.in_flight.clear();
            state.is_finished = true;
            state.is_dead = true;
            state
                .response
                .get_or_insert(OrderResponse::from_failure("it was killed"));
            if actor > C {
                *state = Actor::reset_worker(state);
            }
        }
        self.record_event(Some(A), EventKind::Killed { instance: 1 })
            .text = "its process is killed".into();
        self.end_leases(&in_copy).await.map(drop)
    }

    /// See [`Timing::RealWithStop`].
    pub(super) async fn run_command_with_stop(&mut self) -> anyhow::Result<()> {
        let shape = self.get_next_shape(A);
        self.stop_copy();
        self.forward_command(A, Delivery::Normal).await?;
        self.wait_for_reply(A).await?;
        self.lease_due = self.get_last_expiry(&[A]);
        if let Some(end) = self.lease_due {
            self.ensure_time_for(end)?;
            self.is_outlasting = true;
            self.wait_until(end - TIME_TO_RENEW).await?;
        }
        self.resume_copy().await?;
        self.is_slow = true;
        self.settle().await?;
        // Its client may see its timeout before it sees the reply, and send that command again.
        let is_usual = self
            .harness
            .profile
            .sales
            .iter()
            .any(|it| it.get(self.actors[A].shapes.len()) == shape.as_ref());
        if self.get_next_shape(A) == shape
            && !is_usual
            && matches!(self.get_status(A), Status::Ready { .. })
        {
            self.forward_command(A, Delivery::Normal).await?;
            self.settle().await?;
        }
        self.take_effect();
        Ok(())
    }

    fn stop_copy(&mut self) {
        self.harness.services[A].endpoint.processes.pause();
        self.is_stopped = true;
    }

    pub(super) fn record_resumption(&mut self) {
        self.record_event(Some(A), EventKind::Resumed { instance: 1 })
            .text = "its process runs again".into();
    }

    pub(super) async fn resume_copy(&mut self) -> anyhow::Result<()> {
        self.wait_until(Instant::now() + DELIVERY_TIME).await?;
        self.harness.services[A].endpoint.processes.resume();
        self.is_stopped = false;
        self.actors[A].quiet_since = Instant::now();
        Ok(())
    }
}
