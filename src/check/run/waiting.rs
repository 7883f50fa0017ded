//! Lets time pass for actors that poll, sleep or are blocked.

use std::time::Duration;

use tokio::time::Instant;

use super::{CLOCK, Run, Timing};
use crate::check::command::Shape;
use crate::check::explorer::{A, ACTOR_COUNT, ActorId, Status, Write};
use crate::check::response::Outcome;
use crate::harness::wire::Delivery;

/// With shortened leases, actors that have waited so long for each other are stalled.
const SHORT_STALL: Duration = Duration::from_millis(300);
/// A retry loop that lasts longer is not followed until it gives up.
const LONGEST_FOLLOWED_LOOP: Duration = Duration::from_secs(1);
const POLL_PAUSE: Duration = Duration::from_millis(5);

impl Run<'_, '_> {
    /// Returns once a waiting actor has done something new, or once they are stalled.
    pub(super) async fn wait_for_progress(&mut self) -> anyhow::Result<()> {
        let list_statuses =
            |run: &Self| Vec::from_iter((0..ACTOR_COUNT).map(|it| run.get_status(it)));
        let before = list_statuses(self);
        let is_forced = !before.iter().any(|it| matches!(it, Status::Ready { .. }));
        if is_forced && self.is_stopped {
            self.record_resumption();
            self.resume_copy().await?;
        }
        self.turn = None;
        let started = Instant::now();
        let is_abandoned = |actor: &ActorId| !self.actors[*actor].is_active();
        self.end_leases(&Vec::from_iter((0..ACTOR_COUNT).filter(is_abandoned)))
            .await?;
        let is_silent =
            |actor: ActorId| self.actors[actor].is_sleeping && !self.actors[actor].is_contending;
        let is_real = self.timing != Timing::Shortened || self.harness.profile.waits_in_real_time;
        let timeout = match is_forced {
            true if is_real || (0..ACTOR_COUNT).any(is_silent) => self.get_unseen_lease(),
            true => 2 * SHORT_STALL,
            false => 3 * LONGEST_FOLLOWED_LOOP,
        };
        let mut deadline = Instant::now() + timeout;
        let mut has_ended_own_leases = !is_forced;
        loop {
            self.poll_once().await?;
            if list_statuses(self) != before {
                return Ok(());
            }
            if Instant::now() > deadline {
                // Polls that changed nothing are no progress.
                self.actors.iter_mut().for_each(|it| it.observation = None);
                return Ok(());
            }
            self.has_passed_time |= started.elapsed() > SHORT_STALL;
            // An actor may wait for a lock of its own, after a lost reply.
            if started.elapsed() > SHORT_STALL
                && !std::mem::replace(&mut has_ended_own_leases, true)
            {
                // One that is silent may only be waiting to reconnect.
                let is_waiting_for_lock = |actor: &ActorId| {
                    !self.actors[*actor].is_sleeping || self.actors[*actor].is_contending
                };
                self.end_leases(&Vec::from_iter(
                    (0..ACTOR_COUNT).filter(is_waiting_for_lock),
                ))
                .await?;
                deadline = deadline.max(Instant::now() + SHORT_STALL);
            }
        }
    }

    /// Lets `duration` pass in real time. Actors that poll go on polling.
    pub(super) async fn pass_time(&mut self, duration: Duration) -> anyhow::Result<()> {
        let end = Instant::now() + duration;
        self.ensure_time_for(end)?;
        self.has_passed_time = true;
        while Instant::now() < end {
            self.poll_once().await?;
        }
        // A timer may have changed any key.
        self.effect
            .writes
            .extend(self.harness.stores.redis.refresh_all_keys(None).await?);
        self.record_lock_ends();
        // So may rows and sessions have changed, in a way that depends on how far each holder had come.
        let has_lease = |actor: &ActorId| {
            matches!(
                self.get_status(*actor),
                Status::Ready {
                    has_timed_lease: true,
                    ..
                }
            )
        };
        let holders: Vec<_> = (0..ACTOR_COUNT)
            .filter(|it| *it == A || has_lease(it))
            .collect();
        self.effect
            .writes
            .extend(holders.into_iter().map(|actor| Write {
                resource: CLOCK.to_owned(),
                author: Some(actor),
                inputs: vec![CLOCK.to_owned()],
                ..Write::default()
            }));
        Ok(())
    }

    /// Runs one round of each actor that polls.
    pub(super) async fn poll_once(&mut self) -> anyhow::Result<()> {
        let is_polling =
            |actor: &ActorId| matches!(self.get_status(*actor), Status::Polling { .. });
        let pollers: Vec<_> = (0..ACTOR_COUNT).filter(is_polling).collect();
        if pollers.is_empty() {
            self.wait_for_change(POLL_PAUSE).await?;
        }
        for actor in pollers {
            let next = self.get_next_shape(actor);
            let round = next.and_then(|it| Some(self.actors[actor].find_round(&it)?.to_vec()));
            self.actors[actor].observation = None;
            self.run_round(actor, &round.unwrap_or_default()).await?;
        }
        self.settle().await
    }

    /// Returns whether the actor sent the whole of `round`.
    async fn run_round(&mut self, actor: ActorId, round: &[Shape]) -> anyhow::Result<bool> {
        for shape in round {
            if self.get_next_shape(actor).as_ref() != Some(shape) {
                return Ok(false);
            }
            self.forward_command(actor, Delivery::Normal).await?;
            self.settle().await?;
        }
        Ok(true)
    }

    pub(super) fn get_next_shape(&self, actor: ActorId) -> Option<Shape> {
        self.actors[actor]
            .get_next_command()
            .map(|it| Shape::from_request(&it.request))
    }

    /// Adds a retry loop to the profile, once it is known whether the loop soon gives up. That makes
    /// this run and all earlier ones invalid.
    pub(super) async fn examine_loops(&mut self) -> anyhow::Result<()> {
        for actor in 0..ACTOR_COUNT {
            let Some(round) = self.actors[actor].find_new_loop(&self.harness.profile) else {
                continue;
            };
            self.has_passed_time = true;
            let deadline = Instant::now() + LONGEST_FOLLOWED_LOOP;
            while Instant::now() < deadline && self.run_round(actor, &round).await? {}
            let may_time_out = match self.get_next_shape(actor) {
                Some(next) => next != round[0],
                None => self.actors[actor].get_outcome() == Outcome::Sold,
            };
            self.harness.profile.polls.insert(round, may_time_out);
            self.harness.profile.revision += 1;
        }
        Ok(())
    }
}
