//! Waits until every actor is held, waiting or finished.
//!
//! That is read from the protocol where possible: a held command, a response, or a command that the
//! store has blocked. Silence counts only if the service has no runnable thread, so machine load does
//! not change a schedule.

use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use super::actor::Actor;
use crate::check::command::format_command;
use crate::check::explorer::{A, ACTOR_COUNT, ActorId, C};
use crate::check::response::Outcome;
use crate::history::EventKind;

/// Most replies come sooner, so the store is not asked why one is late before this.
const PROMPT_REPLY: Duration = Duration::from_millis(3);
/// How long an order must be silent to count as idle: after its response, when it has been refused a
/// lock and has subscribed, and for no known reason.
const IDLE_AFTER_RESPONSE: Duration = Duration::from_millis(2);
const IDLE_WHILE_SUBSCRIBED: Duration = Duration::from_millis(30);
const IDLE_UNEXPLAINED: Duration = Duration::from_secs(3);
/// A client may notice a lost reply only by its own timeout.
const IDLE_AFTER_LOST_REPLY: Duration = Duration::from_secs(10);
/// How much longer a service that uses the processor is waited for: after a response, and before it.
pub(super) const MAX_BUSY_AFTER_RESPONSE: Duration = Duration::from_millis(50);
const MAX_BUSY_TIME: Duration = Duration::from_secs(30);
/// How long a command that follows the response may take, and a process that is dying.
const TRAILING_DELAY: Duration = Duration::from_millis(50);

impl Run<'_, '_> {
    pub(super) async fn settle(&mut self) -> anyhow::Result<()> {
        self.observe().await?;
        loop {
            let mut is_settled = !self.is_job_due();
            for actor in 0..ACTOR_COUNT {
                is_settled &= self.has_stopped_sending(actor);
            }
            if is_settled
                && !self.end_closed_sessions().await?
                && self.are_commands_blocked(0..ACTOR_COUNT).await?
            {
                return Ok(());
            }
            self.wait_for_change(Duration::from_millis(1)).await?;
        }
    }

    /// Waits until the store has replied to the actor's commands, or has blocked them.
    pub(super) async fn wait_for_reply(&mut self, actor: ActorId) -> anyhow::Result<()> {
        while !self.are_commands_blocked(actor..actor + 1).await? {
            self.wait_for_change(Duration::from_millis(1)).await?;
        }
        Ok(())
    }

    pub(super) fn wake_subscribers(&mut self) {
        for actor in self.actors.iter_mut().filter(|it| it.is_sleeping) {
            if actor
                .copy
                .is_some_and(|copy| self.harness.services[copy].is_subscribed())
            {
                actor.is_sleeping = false;
                actor.quiet_since = Instant::now();
            }
        }
    }

    /// Whether the actor will send nothing more until a decision or a store lets it.
    fn has_stopped_sending(&mut self, actor: ActorId) -> bool {
        let state = &self.actors[actor];
        let Some(copy) = state.copy.filter(|_| state.is_active()) else {
            return true;
        };
        if !state.held.is_empty()
            || !state.in_flight.is_empty()
            || state.is_sleeping
            || (copy == A && self.is_stopped)
        {
            return true;
        }
        let profile = &self.harness.profile;
        let service = &self.harness.services[copy];
        // What it sent just before it went idle may not have been assigned yet.
        let has_new_command = || {
            let mut open = service.list_pending().into_iter();
            open.any(|it| it.is_held && it.arrived_at > self.observed_at)
        };
        let is_silent_for = |time: Duration, busy_time: Duration| {
            let elapsed = state.quiet_since.elapsed();
            elapsed > time
                && (elapsed > time + busy_time
                    || (!service.endpoint.processes.is_busy() && !has_new_command()))
        };
        if actor > C {
            let is_silent = is_silent_for(profile.get_job_timeout(), MAX_BUSY_AFTER_RESPONSE);
            if !self.has_finished_job(actor, copy, is_silent) {
                return false;
            }
            self.actors[actor] = Actor::reset_worker(state);
            self.expect_job();
            return self.jobs.deadline.is_none();
        }
        if let Some(response) = &state.response {
            let is_whole_sale =
                response.outcome == Outcome::Sold && profile.sales.contains(&state.shapes);
            let may_trail = state
                .shapes
                .last()
                .is_some_and(|it| profile.precedes_trailing.contains(it));
            let delay = if response.is_failure || may_trail {
                TRAILING_DELAY
            } else {
                IDLE_AFTER_RESPONSE
            };
            // It may be about to close a session that holds a lock.
            let has_session = self
                .harness
                .stores
                .list_lock_sessions()
                .iter()
                .any(|it| it.2 == actor);
            if (has_session || !is_whole_sale) && !is_silent_for(delay, MAX_BUSY_AFTER_RESPONSE) {
                return false;
            }
            self.finish_order(actor, copy);
            return true;
        }
        let is_subscriber = state.is_contending && service.is_subscribed();
        let is_reconnecting = self
            .record
            .steps
            .iter()
            .rfind(|it| it.actor == actor)
            .is_some_and(|it| it.has_lost_reply);
        let timeout = match is_subscriber {
            true => IDLE_WHILE_SUBSCRIBED,
            false if is_reconnecting => IDLE_AFTER_LOST_REPLY,
            false => IDLE_UNEXPLAINED,
        };
        if !is_silent_for(timeout + 2 * profile.think_time, MAX_BUSY_TIME) {
            return false;
        }
        self.actors[actor].is_sleeping = true;
        if !self
            .record
            .events
            .iter()
            .rev()
            .find(|it| it.buyer == Some(self.actors[actor].name))
            .is_some_and(|it| it.kind == EventKind::Waiting)
        {
            self.record_event(Some(actor), EventKind::Waiting);
        }
        true
    }

    fn finish_order(&mut self, actor: ActorId, copy: usize) {
        self.actors[actor].is_finished = true;
        let is_failure = self.actors[actor]
            .response
            .as_ref()
            .is_some_and(|it| it.is_failure);
        if is_failure
            && let Some(status) = self.harness.services[copy]
                .endpoint
                .processes
                .read_exit_status()
        {
            self.actors[actor].is_dead = true;
            self.harness.services[copy].needs_restart = true;
            self.record.notes.push(format!(
                "The service's process died, with exit status {status}"
            ));
            self.record_event(Some(actor), EventKind::Killed { instance: copy + 1 })
                .text = "its process dies".into();
        }
    }

    /// Closing a connection frees its locks. Returns whether any had closed.
    async fn end_closed_sessions(&mut self) -> anyhow::Result<bool> {
        let mut has_ended = false;
        for (store, port, actor) in self.harness.stores.list_lock_sessions() {
            if !self
                .harness
                .services
                .iter()
                .any(|it| it.has_connection(store, port))
            {
                let footprint = self.harness.stores.end_session(store, port).await?;
                self.apply_footprint(actor, &footprint);
                has_ended = true;
            }
        }
        Ok(has_ended)
    }

    /// Whether each command of `actors` that a store has is waiting for another client.
    async fn are_commands_blocked(
        &mut self,
        actors: std::ops::Range<ActorId>,
    ) -> anyhow::Result<bool> {
        for actor in actors {
            for index in 0..self.actors[actor].in_flight.len() {
                let command = &self.actors[actor].in_flight[index];
                let pending = command.pending.clone();
                if command.sent_at.elapsed() < PROMPT_REPLY
                    || !self.harness.stores.is_blocked(&pending).await?
                {
                    return Ok(false);
                }
                if !std::mem::replace(&mut self.actors[actor].in_flight[index].was_blocked, true) {
                    let footprint = self
                        .harness
                        .stores
                        .observe_command(actor, &pending, None)
                        .await?;
                    self.effect.reads.extend(footprint.reads);
                    self.effect.writes.extend(footprint.writes);
                    let text = format!("waits in {}", format_command(&pending.request));
                    self.record_event(Some(actor), EventKind::Waiting).text = text;
                }
            }
        }
        Ok(true)
    }
}
