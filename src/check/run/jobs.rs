//! Follows the jobs that orders queue. No schedule controls the command with which a worker takes one.

use std::time::Duration;

use tokio::time::Instant;

use super::Run;
use super::actor::Actor;
use super::settle::MAX_BUSY_AFTER_RESPONSE;
use crate::check::explorer::{A, ActorId, C, Effect, WORKERS, Write, hash_value};

/// Waiting for a slower poll after every job would make the search too slow.
const MAX_AWAITED_POLL: Duration = Duration::from_millis(250);
/// How long a worker that is known to have a job may be silent.
const MAX_JOB_SILENCE: Duration = Duration::from_secs(3);
/// What a worker does next depends on this resource.
const QUEUE: &str = "jobs *";

#[derive(Default)]
pub struct Jobs {
    /// Each order that has queued a job since the queue was empty, with its history then.
    origins: Vec<(ActorId, u64)>,
    /// How many of those jobs no worker has started.
    pub queued_count: usize,
    /// Until when a job's first command is waited for.
    pub deadline: Option<Instant>,
    reported_content: u64,
}

impl Jobs {
    /// Tells the next job from any other, in whichever order a worker takes them.
    fn hash_content(&self) -> u64 {
        match self.queued_count {
            0 => 0,
            count => hash_value(&(&self.origins, count)),
        }
    }

    pub fn add_to_effect(&mut self, effect: &mut Effect) {
        let content = self.hash_content();
        if std::mem::replace(&mut self.reported_content, content) != content {
            let resource = QUEUE.to_owned();
            effect.writes.push(Write {
                resource,
                content,
                ..Write::default()
            });
        }
        if effect.updates.iter().any(|it| it.actor > C) {
            effect.reads.push(QUEUE.to_owned());
        }
    }
}

impl Run<'_, '_> {
    pub(super) fn queue_job(&mut self, actor: ActorId) {
        if self.jobs.queued_count == 0 {
            self.jobs.origins.clear();
        }
        self.actors[actor].has_started_job = true;
        self.jobs.origins.push((actor, self.actors[actor].history));
        self.jobs.queued_count += 1;
        self.expect_job();
    }

    /// Workers are numbered in the order in which they start, since either copy may get a job.
    pub(super) fn start_worker(&mut self, copy: usize) -> Option<ActorId> {
        let worker = WORKERS
            .into_iter()
            .find(|&it| self.actors[it].copy.is_none())?;
        self.actors[worker].copy = Some(copy);
        self.actors[worker].record_observation(self.jobs.hash_content());
        self.record.has_stray_job |= self.jobs.queued_count == 0;
        self.jobs.queued_count = self.jobs.queued_count.saturating_sub(1);
        self.jobs.deadline = None;
        self.expect_job();
        Some(worker)
    }

    /// Waits for a queued job's first command, if a worker is free to send it.
    pub(super) fn expect_job(&mut self) {
        let profile = &self.harness.profile;
        let interval = profile.poll_interval;
        let timeout = match self.jobs.queued_count {
            1.. => profile.get_job_timeout(),
            // A worker that only looks at its queue may find a job that another has started.
            0 if profile.job.is_some() && !interval.is_zero() && interval < MAX_AWAITED_POLL => {
                interval.mul_f32(1.5)
            }
            0 => return,
        };
        if WORKERS.iter().any(|&it| self.actors[it].copy.is_none()) {
            self.jobs.deadline = Some(Instant::now() + timeout);
        }
    }

    /// Whether the worker `actor` has sent its job's last command.
    pub(super) fn has_finished_job(&self, actor: ActorId, copy: usize, is_silent: bool) -> bool {
        let state = &self.actors[actor];
        let last = self
            .harness
            .profile
            .job
            .as_ref()
            .and_then(|job| job.shapes.last());
        last == state.shapes.last()
            || (is_silent
                && (self.count_jobs(copy) < self.count_active_workers(copy)
                    || state.quiet_since.elapsed() > MAX_JOB_SILENCE))
    }

    /// The jobs that `copy` is known to have taken, and can go on with.
    fn count_jobs(&self, copy: usize) -> usize {
        match copy == A && (self.is_stopped || self.is_cut_off) {
            true => 0,
            false => self.harness.count_busy_workers(copy),
        }
    }

    fn count_active_workers(&self, copy: usize) -> usize {
        let workers = self.actors[C + 1..].iter();
        workers.filter(|it| it.copy == Some(copy)).count()
    }

    pub(super) fn is_job_due(&mut self) -> bool {
        let Some(deadline) = self.jobs.deadline else {
            return false;
        };
        let now = Instant::now();
        let has_silent_worker = || {
            let mut copies = 0..self.harness.services.len();
            copies.any(|copy| self.count_jobs(copy) > self.count_active_workers(copy))
        };
        if now < deadline
            || (now < deadline + MAX_BUSY_AFTER_RESPONSE && self.harness.is_busy())
            || (now < deadline + MAX_JOB_SILENCE && has_silent_worker())
        {
            return true;
        }
        self.jobs.deadline = None;
        // A job may be waiting for a worker that has one already.
        if !self.actors[C + 1..].iter().any(Actor::is_active) {
            self.jobs.queued_count = 0;
        }
        false
    }
}
