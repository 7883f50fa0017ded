//! Writes a run's timeline.

use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use crate::check::explorer::ActorId;
use crate::history::{EventKind, TimelineEvent};

impl Run<'_, '_> {
    pub(super) fn record_in_store(&mut self, description: &str) {
        let description = description.to_owned();
        self.record_event(None, EventKind::Fault { description });
    }

    pub(super) fn record_event(
        &mut self,
        actor: Option<ActorId>,
        kind: EventKind,
    ) -> &mut TimelineEvent {
        let milliseconds = |time: Duration| time.as_millis() as u64;
        let lock = self
            .harness
            .stores
            .redis
            .keyspace
            .list_locks()
            .into_iter()
            .min_by_key(|it| it.is_private);
        let holder = lock.as_ref().map(|lock| self.actors[lock.holder].name);
        let lease_left = lock.and_then(|lock| Some(lock.expires? - Instant::now()));
        let events = &mut self.record.events;
        let sold_before = events.last().map_or(0, |last| last.sold);
        let name = actor.map(|actor| self.actors[actor].name);
        events.push_mut(TimelineEvent {
            holder,
            holders: vec![holder],
            lease_left_ms: lease_left.map(milliseconds),
            remaining: self.record.remaining,
            sold: sold_before + u64::from(kind.is_response("sold")),
            ..TimelineEvent::new(milliseconds(self.started.elapsed()), name, kind)
        })
    }
}
