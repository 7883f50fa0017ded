//! Sends an actor's held command to its store.

use tokio::time::Instant;

use super::Run;
use super::actor::InFlight;
use crate::check::command::Shape;
use crate::check::explorer::{A, ActorId};
use crate::harness::wire::{Access, Delivery};

impl Run<'_, '_> {
    /// Forwards the actor's next command. A paused process runs again once the reply is there, so
    /// that its client finds a reply and not a timeout.
    pub(super) async fn run_command(&mut self, actor: ActorId) -> anyhow::Result<()> {
        let resumes = self.is_stopped && self.actors[actor].copy == Some(A);
        if resumes {
            self.record_resumption();
        }
        self.forward_command(actor, Delivery::DeferCommit).await?;
        if resumes {
            self.wait_for_reply(actor).await?;
            self.resume_copy().await?;
        }
        Ok(())
    }

    /// `DeferCommit` applies only to a statement that needs it.
    pub(super) async fn forward_command(
        &mut self,
        actor: ActorId,
        mut delivery: Delivery,
    ) -> anyhow::Result<()> {
        self.turn = Some(actor);
        self.maintain_locks().await?;
        let state = &self.actors[actor];
        let (Some(copy), Some(pending)) = (state.copy, state.get_next_command().cloned()) else {
            return Ok(());
        };
        let stores = &self.harness.stores;
        let service = &self.harness.services[copy];
        let open = service.list_pending();
        let is_alone = !open
            .iter()
            .any(|it| it.is_ahead_of(&pending) || pending.is_ahead_of(it));
        if delivery == Delivery::DeferCommit && !(is_alone && stores.should_defer_commit(&pending))
        {
            delivery = Delivery::Normal;
        }
        stores.redis.prepare_command(&pending.request).await?;
        for earlier in open
            .iter()
            .filter(|it| it.is_ahead_of(&pending) && it.request.access == Access::None)
        {
            service.release_command(earlier, Delivery::Normal);
        }
        service.release_command(&pending, delivery);
        let state = &mut self.actors[actor];
        state.held.remove(0);
        if state.response.is_some() {
            self.harness
                .profile
                .precedes_trailing
                .extend(state.shapes.last().cloned());
        }
        state.shapes.push(Shape::from_request(&pending.request));
        state.last_connection = Some((pending.request.store, pending.connection));
        state.observation.get_or_insert_default();
        state.in_flight.push(InFlight {
            think_time: pending
                .arrived_at
                .saturating_duration_since(state.quiet_since.into()),
            pending,
            delivery,
            sent_at: Instant::now(),
            was_blocked: false,
        });
        Ok(())
    }
}
