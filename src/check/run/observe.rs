//! Observes what the services and the stores have done.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::{OptionFuture, select_all};
use tokio::time::{Instant, sleep};

use super::actor::InFlight;
use super::{Run, Step, Timing};
use crate::check::command::{
    Shape, abbreviate_text, format_command, mentions_deadline, truncate_text,
};
use crate::check::explorer::{A, ACTOR_COUNT, ActorId, B, C, Status, hash_value};
use crate::check::response::{OrderResponse, Outcome};
use crate::check::stores::Footprint;
use crate::harness::wire::{Access, Delivery, Exchange};
use crate::history::EventKind;

pub const TICK: Duration = Duration::from_millis(20);
/// A run that is still going so long after the check's time is up is stopped.
const DEADLINE_GRACE_PERIOD: Duration = Duration::from_secs(20);
const MAX_REPLY_DELAY: Duration = Duration::from_millis(200);
const MAX_RESPONSE_CHARS: usize = 48;
const SLOW_RECOVERY: Duration = Duration::from_secs(1);
/// The timeline shows so many equal polls in a row.
const MAX_SHOWN_POLLS: usize = 2;

impl Run<'_, '_> {
    /// Waits until something happens, but not longer than `limit` or a tick. Then records it.
    pub(super) async fn wait_for_change(&mut self, limit: Duration) -> anyhow::Result<()> {
        ensure!(
            Instant::now() < self.harness.deadline + DEADLINE_GRACE_PERIOD,
            "the time limit was reached; raise --time-limit"
        );
        let [a, b, c, ..] = &mut self.actors;
        let services = &self.harness.services;
        let responded = tokio::select! {
            _ = select_all(services.iter().map(|it| Box::pin(it.wait_for_change()))) => None,
            Some(response) = OptionFuture::from(a.request.as_mut()) => Some((A, response?)),
            Some(response) = OptionFuture::from(b.request.as_mut()) => Some((B, response?)),
            Some(response) = OptionFuture::from(c.request.as_mut()) => Some((C, response?)),
            () = sleep(limit.min(TICK)) => None,
        };
        if let Some((actor, _)) = responded {
            self.actors[actor].request = None;
        }
        self.observe().await?;
        if let Some((actor, response)) = responded {
            self.record_response(actor, response);
        }
        self.maintain_locks().await
    }

    pub(super) async fn wait_until(&mut self, time: Instant) -> anyhow::Result<()> {
        while Instant::now() < time {
            self.wait_for_change(time - Instant::now()).await?;
        }
        Ok(())
    }

    /// Records the commands that have a reply, and assigns those that are new.
    pub(super) async fn observe(&mut self) -> anyhow::Result<()> {
        // A command of the actor whose turn it is may have unblocked one in the other copy.
        let first = self.turn.and_then(|it| self.actors[it].copy).unwrap_or(A);
        let count = self.harness.services.len();
        let copies = (first..count).chain(0..first);
        // The reply to that one may even come first. It is recorded after its cause.
        let mut in_flight = self.actors.iter().flat_map(|it| &it.in_flight);
        let is_awaited = |it: &InFlight| !it.was_blocked && it.sent_at.elapsed() < MAX_REPLY_DELAY;
        let may_unblock = in_flight.any(|it| it.was_blocked)
            && self
                .turn
                .is_some_and(|it| self.actors[it].in_flight.iter().any(is_awaited));
        let copies = copies.filter(|&copy| copy == first || !may_unblock);
        self.observed_at = std::time::Instant::now();
        let mut open = vec![Vec::new(); count];
        let mut exchanges = vec![Vec::new(); count];
        for copy in copies.clone().rev() {
            let service = &self.harness.services[copy];
            service.check_protocol()?;
            open[copy] = service.list_pending();
            exchanges[copy] = service.drain_exchanges();
        }
        for copy in copies {
            if copy == A && self.is_cut_off {
                continue;
            }
            for exchange in &exchanges[copy] {
                self.record_exchange(copy, exchange).await?;
            }
            // A command whose connection has closed will get no reply.
            for actor in self.actors.iter_mut().filter(|it| it.copy == Some(copy)) {
                let is_open = |it: &InFlight| {
                    open[copy]
                        .iter()
                        .any(|open| open.has_id(it.pending.request.store, it.pending.id))
                };
                if actor.in_flight.extract_if(.., |it| !is_open(it)).count() > 0 {
                    actor.record_observation(0);
                }
            }
            self.assign_commands(copy, &open[copy]);
        }
        Ok(())
    }

    async fn record_exchange(&mut self, copy: usize, exchange: &Exchange) -> anyhow::Result<()> {
        let is_match = |it: &InFlight| it.pending.has_id(exchange.request.store, exchange.id);
        for actor in (0..ACTOR_COUNT)
            .filter(|&it| self.actors[it].copy == Some(copy))
            .collect::<Vec<_>>()
        {
            let state = &mut self.actors[actor];
            if let Some(index) = state.in_flight.iter().position(is_match) {
                let sent = state.in_flight.remove(index);
                return self.record_reply(actor, sent, exchange).await;
            }
            // It may be connecting or subscribing.
            if exchange.request.access == Access::None && exchange.request.name() != "PING" {
                state.quiet_since = Instant::now();
            }
        }
        // A watchdog that must load its script first may be held up while it does.
        self.record.has_blocked_watchdog |= self.is_slow && exchange.reply.contains("NOSCRIPT");
        // Any statement restarts the idle timeout of a session, and so renews its locks.
        self.has_seen_renewal |=
            self.is_slow && self.is_lock_session(A, exchange.request.store, exchange.port);
        self.harness.stores.observe_unscheduled(exchange);
        self.harness.examine_timer(exchange);
        Ok(())
    }

    async fn record_reply(
        &mut self,
        actor: ActorId,
        sent: InFlight,
        exchange: &Exchange,
    ) -> anyhow::Result<()> {
        let request = sent.pending.request.clone();
        let shape = Shape::from_request(&request);
        let mut footprint = self
            .harness
            .stores
            .observe_command(actor, &sent.pending, Some(exchange))
            .await?;
        let has_lost_reply = sent.delivery == Delivery::DropReply;
        if has_lost_reply {
            let closed = self
                .harness
                .stores
                .end_session(request.store, sent.pending.port)
                .await?;
            footprint.writes.extend(closed.writes);
        }
        if footprint.is_unschedulable {
            self.harness.profile.gaps.insert(format!(
                "`{}` reads, writes and commits in one request, so no schedule can come between those. \
                 Let the service send BEGIN and COMMIT by themselves",
                format_command(&request)
            ));
        }
        let is_changed_by_other = |it: &String| {
            (0..ACTOR_COUNT)
                .any(|other| other != actor && self.changes.contains(&(other, it.clone())))
        };
        let is_contending = footprint.reads.iter().any(is_changed_by_other);
        let state = &mut self.actors[actor];
        match has_lost_reply {
            true => state.record_observation(u64::MAX),
            false => state.record_reply(
                exchange,
                self.harness.profile.generated_replies.contains(&shape),
            ),
        }
        state.is_contending = is_contending && !has_lost_reply;
        state.has_written |= !footprint.writes.is_empty();
        state.has_deadlocked |= footprint.is_deadlock;
        self.apply_footprint(actor, &footprint);

        let mut moves_stock = self.harness.profile.deductions.contains(&shape);
        if self.timing != Timing::Shortened && !footprint.writes.is_empty() {
            let counts = self.harness.peek_counts().await;
            self.record.remaining = counts.first().copied().unwrap_or(self.record.remaining);
            let before = std::mem::replace(&mut self.peeked_counts, counts);
            moves_stock |= self
                .peeked_counts
                .iter()
                .zip(
                    before
                        .iter()
                        .chain(std::iter::repeat(&self.record.stocked.cast_signed())),
                )
                .any(|(new, old)| new != old);
        }
        let stock_resources = &self.harness.profile.stock_resources;
        moves_stock &= footprint
            .writes
            .iter()
            .any(|it| stock_resources.contains(&it.resource));
        let own_steps = self
            .record
            .steps
            .iter()
            .rev()
            .take_while(|it| it.actor == actor && it.footprint.writes.is_empty());
        let is_redundant = footprint.writes.is_empty()
            && own_steps.filter(|it| it.shape == shape).count() >= MAX_SHOWN_POLLS;
        let event_index = (!is_redundant).then_some(self.record.events.len());
        if !is_redundant {
            let command = format_command(&request);
            self.record_event(
                Some(actor),
                EventKind::Command {
                    command,
                    reply: abbreviate_text(&exchange.reply),
                },
            );
        }
        self.record_lock_ends();
        if has_lost_reply {
            self.record_event(Some(actor), EventKind::ReplyLost).note = None;
        }
        let locks = self.harness.stores.redis.keyspace.list_locks();
        self.record.has_slow_recovery |= actor == A
            && self.record.steps.iter().any(|it| it.has_lost_reply)
            && sent.think_time > SLOW_RECOVERY + self.harness.profile.think_time;
        let step = self.record.steps.push_mut(Step {
            has_deadline: false,
            actor,
            shape,
            request,
            reply: exchange.reply.clone(),
            footprint,
            think_time: sent.think_time,
            was_blocked: sent.was_blocked,
            has_lost_reply,
            moves_stock,
            event_index,
            holds_lock: locks.iter().any(|it| it.holder == actor && !it.is_private),
        });
        step.has_deadline = !step.footprint.writes.is_empty()
            && mentions_deadline(&step.format_in_full(), jiff::Timestamp::now());
        Ok(())
    }

    /// Adds `footprint` to the decision's effect, and notes whom it may have woken.
    pub(super) fn apply_footprint(&mut self, actor: ActorId, footprint: &Footprint) {
        self.effect.reads.extend(footprint.reads.iter().cloned());
        self.effect.reads_everything |= footprint.reads_everything;
        self.effect.writes.extend(footprint.writes.iter().cloned());
        self.changes.extend(
            footprint
                .writes
                .iter()
                .map(|it| (actor, it.resource.clone())),
        );
        if !footprint.notifications.is_empty() {
            self.wake_subscribers();
        }
        let profile = &mut self.harness.profile;
        let mut polls = profile.background.values();
        if actor <= C
            && let Some(job) = &mut profile.job
            && polls.any(|poll| self.harness.stores.names_modified(poll, footprint))
        {
            job.has_queue = true;
            self.queue_job(actor);
        }
    }

    fn record_response(&mut self, actor: ActorId, response: OrderResponse) {
        let quoted = abbreviate_text(&response.text);
        let (outcome, mut text) = match response.outcome {
            Outcome::Sold => ("sold", "told: sold".to_owned()),
            Outcome::Refused => ("refused", format!("told: refused: {quoted}")),
            Outcome::Unknown => ("outcome_unknown", format!("told: unknown: {quoted}")),
        };
        let mut hash = hash_value(&response.outcome);
        if self.harness.get_scenario().is_some() {
            text = format!("gets {}", truncate_text(&quoted, MAX_RESPONSE_CHARS));
            hash = self.harness.oracle.hash_response(&response);
        }
        if response.outcome == Outcome::Unknown
            && self.record.fault.is_none()
            && !self.has_passed_time
        {
            self.record
                .notes
                .push(format!("With no fault, a request got {quoted}"));
        }
        if let Some(job) = &self.harness.profile.job
            && !job.has_queue
            && (response.outcome != Outcome::Refused
                || job.follows_refusal
                || self.timing == Timing::Baseline)
        {
            self.queue_job(actor);
        }
        let is_after_lost_reply = self
            .record
            .steps
            .iter()
            .rfind(|it| it.actor == actor)
            .is_some_and(|it| it.has_lost_reply);
        let state = &mut self.actors[actor];
        self.record.has_slow_recovery |= is_after_lost_reply
            && state.quiet_since.elapsed() > SLOW_RECOVERY + self.harness.profile.think_time;
        state.response = Some(response);
        state.response_hash = hash;
        state.is_sleeping = false;
        state.quiet_since = Instant::now();
        let kind = EventKind::Answered {
            outcome: outcome.to_owned(),
            replayed: false,
        };
        self.record_event(Some(actor), kind).text = text;
    }

    /// An order that has had the replies of a sale must go on as that sale did. If it does not, it
    /// depends on something that the proxies do not carry.
    pub(super) fn check_explained(&mut self, actor: ActorId, status: Status) {
        let state = &self.actors[actor];
        let histories = &mut self.harness.profile.continued_histories;
        let behaviour = match status {
            Status::Blocked if state.in_flight.is_empty() => "waited".to_owned(),
            Status::Finished { .. } if state.get_outcome() != Outcome::Sold => {
                format!(
                    "got {}",
                    state.response.as_ref().map_or("no response", |it| &it.text)
                )
            }
            Status::Blocked | Status::Idle => return,
            _ => {
                histories.extend((actor <= C).then_some(state.history));
                return;
            }
        };
        // A copy may remember that the stock has run out, and a retry loop may time out.
        let is_usual = histories.contains(&state.history);
        let has_taken = |other: &ActorId| self.has_changed_stock(*other);
        let may_be_sold_out =
            (0..ACTOR_COUNT).filter(has_taken).count() as u64 >= self.record.stocked;
        let is_faulted = actor == A && self.record.fault.is_some();
        if actor < C
            && !(may_be_sold_out || is_faulted || state.is_contending || self.has_passed_time)
            && is_usual
        {
            self.record.unexplained = Some(format!(
                "an order {} although its replies were those of a sale, so it depends on something that \
                 the check cannot see. If that is a lock in Redis or the database, take its address from \
                 REDIS_URL or DATABASE_URL",
                abbreviate_text(&behaviour)
            ));
        }
    }

    pub(super) fn has_changed_stock(&self, actor: ActorId) -> bool {
        let mut resources = self.harness.profile.stock_resources.iter();
        resources.any(|it| self.changes.contains(&(actor, it.clone())))
    }
}
