//! An optimisation that Redisson does not have: the lock passes from one holder in this process to
//! the next with no round trip.
//!
//! A turn lasts from taking the lock in Redis to releasing it there. Redis sees one holder for the
//! whole turn, so other processes are kept out as before.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::fairness::Fairness;
use super::reentry::Holder;
use super::{LocalState, RECHECK_INTERVAL, Watchdog};
use crate::lock::guard::{Hold, Notes, ReentryFuture, TokenFuture, UnlockFuture};
use crate::lock::primitives::{NamedMutex, Wait};
use crate::lock::{Claim, Guard, LockError, Successor};

/// The most holders that one turn serves.
const MAX_HOLDERS: u64 = 64;
/// No holder starts later than this after the lock was requested from Redis. Otherwise other
/// processes would wait too long, and a new holder could start on a lock that Redis lost long ago.
const MAX_TURN_AGE: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Handover {
    /// Belongs to the turn, if one is running. When the turn ends, the waiter in it is woken.
    slot: Mutex<Weak<Slot>>,
    fairness: Fairness,
}

/// The first waiter's request for a hand-over.
type Slot = Mutex<Option<(Claim, oneshot::Sender<Guard>)>>;

/// Moves from each holder's guard to the next one's.
struct Turn {
    /// The guard that Redis granted.
    granted: Guard,
    holder: Arc<Holder>,
    local: Arc<NamedMutex<LocalState>>,
    slot: Arc<Slot>,
    lease_ms: u64,
    closes_at: Instant,
    handovers_left: AtomicU64,
    notes: Mutex<Notes>,
}

/// Gets the lock from the holder in this process if it can, and otherwise from Redis.
pub async fn acquire(
    lock: &Watchdog,
    local: &Arc<NamedMutex<LocalState>>,
    claim: Claim,
    wait: &mut Wait,
) -> Result<Guard, LockError> {
    let LocalState {
        holder,
        releases,
        handover,
    } = &local.state;
    if let Some(guard) = handover.receive(claim, wait).await {
        return Ok(guard);
    }
    let fairness = &handover.fairness;
    (fairness.yield_to_contenders(releases, &lock.pubsub, &local.name, wait)).await;

    let get_quota = || {
        fairness
            .get_holder_quota(releases)
            .unwrap_or(u64::MAX)
            .min(MAX_HOLDERS)
    };
    // Each holder of a turn needs a token. They are reserved only for those who are waiting now.
    let mut token_count = None;
    let get_token_count = || *token_count.insert(get_quota().min(local.caller_count() as u64));
    let granted = lock.lock(local, claim, wait, get_token_count).await?;

    let (Some(holder), Some(lease)) = (holder.get(), &granted.lease) else {
        return Ok(granted);
    };
    let slot = Arc::default();
    *handover.slot.lock() = Arc::downgrade(&slot);
    let turn = Turn {
        closes_at: lease.requested_at + MAX_TURN_AGE.min(claim.get_bounded_lease() / 3),
        granted,
        holder,
        local: Arc::clone(local),
        slot,
        lease_ms: claim.get_lease_ms(),
        handovers_left: (token_count.unwrap_or_else(get_quota) - 1).into(),
        notes: Mutex::default(),
    };
    Ok(turn.into_guard())
}

impl Handover {
    /// `None` if no turn is running, or if it ends or times out without handing the lock over.
    async fn receive(&self, claim: Claim, wait: &mut Wait) -> Option<Guard> {
        let slot = self.slot.lock().upgrade()?;
        wait.check_deadline().await.ok()?;
        let (sender, receiver) = oneshot::channel();
        *slot.lock() = Some((claim, sender));
        drop(slot);
        let guard = timeout_at(wait.cap_deadline(RECHECK_INTERVAL), receiver)
            .await
            .ok()?
            .ok()?;
        guard.lease.as_ref()?.validity.attach_current_probe();
        Some(guard)
    }
}

impl Turn {
    fn into_guard(self) -> Guard {
        let token = self.granted.token;
        let lease = self.granted.lease.clone();
        let mut guard = Guard::new(self);
        guard.token = token;
        guard.lease = lease;
        guard
    }

    fn can_pass_to(&self, (claim, sender): &(Claim, oneshot::Sender<Guard>)) -> bool {
        claim.get_lease_ms() == self.lease_ms
            && !sender.is_closed()
            && self.handovers_left.load(Relaxed) > 0
            && Instant::now() < self.closes_at
            && !self.granted.is_lost()
    }

    fn get_next_token(&self) -> Option<u64> {
        self.granted.token.map(|token| token + 1)
    }
}

impl Hold for Turn {
    fn end(mut self: Box<Self>) -> Option<UnlockFuture> {
        let token = self.get_next_token();
        let successor =
            (self.slot.lock()).take_if(|next| self.can_pass_to(next) && self.holder.pass_on(token));
        if let Some((_, sender)) = successor {
            self.granted.token = token;
            *self.handovers_left.get_mut() -= 1;
            let notes = self.notes.get_mut();
            notes.from_predecessor = notes.for_successor.take();
            // If the waiter has just been cancelled, its guard is dropped and releases the lock.
            _ = sender.send(self.into_guard());
            return None;
        }
        let previous_count = self.local.state.releases.get_count();
        let unlock = self.granted.end()?;
        Some(Box::pin(async move {
            let result = unlock.await;
            if let Some(&listeners) = self.holder.listeners.get() {
                let fairness = &self.local.state.handover.fairness;
                fairness.record_release(listeners, previous_count);
            }
            // Only now is the waiter woken: any sooner, it would find the lock still taken.
            drop(self);
            result
        }))
    }

    fn successor(&self) -> Option<Successor> {
        let token = self.get_next_token();
        let is_eligible = (self.slot.lock().as_ref()).is_some_and(|next| self.can_pass_to(next));
        is_eligible.then_some(Successor { token })
    }

    fn reenter(&self) -> Option<ReentryFuture> {
        self.holder.reenter()
    }

    fn notes(&self) -> Option<&Mutex<Notes>> {
        Some(&self.notes)
    }

    /// Ends the turn with this holder, since the tokens reserved for the others are too low as
    /// well.
    fn reserve_token_above(&self, highest: u64) -> Option<TokenFuture> {
        self.handovers_left.store(0, Relaxed);
        self.holder.reserve_token_above(highest)
    }
}
