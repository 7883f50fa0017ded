//! Schedules the attempts on a lock that has to be polled.
//!
//! Only the first waiter of a process polls. When a local holder unlocks, that waiter tries
//! immediately, so the lock is never idle. No other process could win that race. So after a turn of
//! several holders, this process yields for long enough that the others poll once.
//!
//! Every holder still acquires and releases the lock in Redis. This module provides no exclusion.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::primitives::{KeyedMutex, NamedMutex, NamedMutexGuard, Wait};
use super::{Claim, Guard, LockError, Release};
use crate::store::StoreError;
use crate::timer;

const MAX_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Each delay is the mean interval times a random factor in this range.
const JITTER: [f64; 2] = [0.5, 1.5];
/// The mean interval is the last hold time divided by this, so the lock is rarely idle.
const POLLS_PER_HOLD: u32 = 8;
/// The length of a turn, in mean intervals.
const INTERVALS_PER_TURN: u32 = 4;
/// Yielding is wasted without contenders, so such a turn is longer.
const INTERVALS_PER_UNCONTENDED_TURN: u32 = 48;
/// A contender that is starved of CPU time can miss several turns while it is still waiting.
const TURNS_UNTIL_UNCONTENDED: u32 = 4;
/// Well over a contender's longest delay, since its attempt also takes time.
const INTERVALS_TO_YIELD: u32 = 3;
/// A waiter's mean interval is at least its time waited, divided by this.
const BACKOFF_DIVISOR: u32 = 100;

pub struct PollScheduler {
    waiters: KeyedMutex<LocalState>,
    interval: PollInterval,
}

#[derive(Clone, Copy)]
struct PollInterval {
    min: Duration,
    fixed: Option<Duration>,
}

/// This process's state for one lock, while it is in use.
#[derive(Default)]
struct LocalState {
    /// Holders set it. It replaces the first waiter's own delay.
    next_attempt: watch::Sender<Option<Instant>>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    last_hold: Duration,
    held_in_turn: Duration,
    turns_since_contention: u32,
}

/// The one waiter of this process that polls. Dropping it lets the next one poll.
///
/// A holder must not keep it. That would keep this process's other buyers out after the lease has
/// ended, and hide the lock's flaw.
pub struct FirstWaiter {
    pub wait: Wait,
    pub turn: Turn,
    next_attempt: watch::Receiver<Option<Instant>>,
    polling_since: Instant,
    _queue_guard: NamedMutexGuard<LocalState>,
}

/// What a waiter needs to become a holder, in whichever task its attempt completes.
#[derive(Clone)]
pub struct Turn {
    local: Arc<NamedMutex<LocalState>>,
    interval: PollInterval,
    lease: Duration,
}

impl PollScheduler {
    pub fn new(min_interval: Duration) -> Self {
        Self {
            waiters: KeyedMutex::default(),
            interval: PollInterval {
                min: min_interval,
                fixed: None,
            },
        }
    }

    /// Fixes the mean interval. With `None`, it adapts to the hold and wait times.
    pub fn set_retry(&mut self, interval: Option<Duration>) {
        self.interval.fixed = interval;
    }

    /// Waits until the caller is this process's first waiter, and its first attempt is due.
    pub async fn enqueue(&self, name: &str, claim: &Claim) -> Result<FirstWaiter, LockError> {
        let local = self.waiters.entry(name);
        let mut wait = Wait::new(claim);
        let _queue_guard = local.lock(&mut wait).await?;
        let mut waiter = FirstWaiter {
            wait,
            next_attempt: local.state.next_attempt.subscribe(),
            polling_since: Instant::now(),
            turn: Turn {
                local,
                interval: self.interval,
                lease: claim.get_bounded_lease(),
            },
            _queue_guard,
        };
        let due = *waiter.next_attempt.borrow_and_update();
        waiter.sleep_until(due).await;
        Ok(waiter)
    }
}

impl FirstWaiter {
    /// Call after a failed attempt. Returns when the next attempt is due.
    pub async fn back_off(&mut self) -> Result<(), LockError> {
        self.wait.check_deadline().await?;
        let last_hold = {
            let mut usage = self.turn.local.state.usage.lock();
            usage.turns_since_contention = 0;
            usage.last_hold
        };
        let mean = self
            .turn
            .interval
            .compute_mean(last_hold, self.polling_since.elapsed());
        let delay = mean.mul_f64(JITTER[0] + (JITTER[1] - JITTER[0]) * fastrand::f64());
        self.sleep_until(Some(Instant::now() + delay)).await;
        Ok(())
    }

    async fn sleep_until(&mut self, mut due: Option<Instant>) {
        while let Some(instant) = due {
            due = tokio::select! {
                biased;
                Ok(()) = self.next_attempt.changed() => *self.next_attempt.borrow_and_update(),
                () = timer::sleep_until(instant.min(self.wait.deadline.into_std())) => None,
            };
        }
    }
}

impl Turn {
    pub fn name(&self) -> &Arc<str> {
        &self.local.name
    }

    /// The guard of a lock that has just been taken. It runs `unlock`.
    pub fn into_guard(
        self,
        unlock: impl Future<Output = Result<Release, StoreError>> + Send + 'static,
    ) -> Guard {
        let acquired_at = Instant::now();
        // Suspends polling, but only briefly: the lock can expire, or be deleted by mistake.
        self.set_next_attempt(Some(acquired_at + self.lease.min(MAX_POLL_INTERVAL)));
        Guard::from_unlock(async move {
            let Some(yield_duration) = self.end_hold(acquired_at.elapsed()) else {
                // The next attempt follows the unlock on the same connection, so it need not wait
                // for the reply. If it overtakes the unlock, it only fails.
                let wake = async { self.set_next_attempt(None) };
                return tokio::join!(unlock, wake).0;
            };
            let result = unlock.await;
            self.set_next_attempt(Some(Instant::now() + yield_duration));
            result
        })
    }

    /// How long to yield, if this hold was the last of a turn.
    fn end_hold(&self, hold: Duration) -> Option<Duration> {
        let interval = self.interval.compute_mean(hold, Duration::ZERO);
        let mut usage = self.local.state.usage.lock();
        usage.last_hold = hold;
        usage.held_in_turn += hold;
        let interval_count = match usage.turns_since_contention < TURNS_UNTIL_UNCONTENDED {
            true => INTERVALS_PER_TURN,
            false => INTERVALS_PER_UNCONTENDED_TURN,
        };
        (usage.held_in_turn >= interval * interval_count).then(|| {
            usage.held_in_turn = Duration::ZERO;
            usage.turns_since_contention = usage.turns_since_contention.saturating_add(1);
            interval * INTERVALS_TO_YIELD
        })
    }

    fn set_next_attempt(&self, due: Option<Instant>) {
        self.local.state.next_attempt.send_replace(due);
    }
}

impl PollInterval {
    fn compute_mean(self, last_hold: Duration, waited: Duration) -> Duration {
        let interval = (last_hold / POLLS_PER_HOLD).max(waited / BACKOFF_DIVISOR);
        (self.fixed).unwrap_or(interval.clamp(self.min, MAX_POLL_INTERVAL))
    }
}
