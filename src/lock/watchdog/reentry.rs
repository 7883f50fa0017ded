//! Re-entry: the holder may take its lock again, and only its last guard unlocks.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::pubsub::Listeners;
use super::{LocalState, tokens, unlock};
use crate::lock::guard::{Hold, ReentryFuture, TokenFuture, UnlockFuture};
use crate::lock::primitives::{Key, Lease, NamedMutex, retry_if_failed};
use crate::lock::{Guard, GuardError, Release};
use crate::store::{Script, StoreError};

/// Sets the count, where Redisson adds to it: a command that is sent twice must not count twice.
static SET_COUNT: Script = Script::new(
    r"
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
    return 1",
);

/// The holder in this process, if there is one.
#[derive(Default)]
pub struct CurrentHolder(Mutex<Weak<Holder>>);

/// Lives from when Redis grants the lock until the last guard has unlocked it.
pub struct Holder {
    key: Key,
    /// `None` once the last guard has ended.
    entries: Mutex<Option<Entries>>,
    /// The subscribers that received the release message.
    pub listeners: OnceLock<Listeners>,
    /// Keeps the name's [`LocalState`] alive, where the next holder looks for this one.
    _local: Arc<NamedMutex<LocalState>>,
}

struct Entries {
    count: u32,
    lease: Lease,
    token: Option<u64>,
}

/// The guard for a lock that Redis has just granted.
pub fn create_first_guard(
    local: Arc<NamedMutex<LocalState>>,
    key: Key,
    lease: Lease,
    token: Option<u64>,
) -> Guard {
    let mut entries = Entries {
        count: 0,
        lease,
        token,
    };
    let holder = Arc::new(Holder {
        key,
        entries: Mutex::default(),
        listeners: OnceLock::new(),
        _local: Arc::clone(&local),
    });
    let guard = entries.enter(&holder);
    *holder.entries.lock() = Some(entries);
    let mut current = local.state.holder.0.lock();
    // Redis would not have granted the lock if an earlier holder here still had it.
    if let Some(earlier) = std::mem::replace(&mut *current, Arc::downgrade(&holder)).upgrade()
        && let Some(entries) = &*earlier.entries.lock()
    {
        entries.lease.validity.mark_lost();
    }
    guard
}

impl CurrentHolder {
    pub fn get(&self) -> Option<Arc<Holder>> {
        self.0.lock().upgrade()
    }
}

impl Entries {
    fn enter(&mut self, holder: &Arc<Holder>) -> Guard {
        self.count += 1;
        let mut guard = Guard::new(Arc::clone(holder));
        guard.token = self.token;
        guard.lease = Some(self.lease.clone());
        guard
    }
}

impl Holder {
    /// Gives the lock to the next holder, with `token`. It fails if the current one has re-entered.
    pub fn pass_on(&self, token: Option<u64>) -> bool {
        let mut entries = self.entries.lock();
        let sole = entries.as_mut().filter(|entries| entries.count == 1);
        sole.map(|entries| entries.token = token).is_some()
    }

    /// Returns whether the lock is still this holder's.
    async fn set_count(&self, count: u32) -> Result<bool, StoreError> {
        let call = self.key.build_call(&SET_COUNT).arg(count);
        let is_ours: bool = self.key.redis.eval(call).await?;
        // If the last guard has unlocked meanwhile, a missing lock is not a loss.
        let Some(entries) = &*self.entries.lock() else {
            return Ok(true);
        };
        if !is_ours {
            entries.lease.validity.mark_lost();
        }
        Ok(is_ours)
    }
}

impl Hold for Arc<Holder> {
    fn end(self: Box<Self>) -> Option<UnlockFuture> {
        let mut entries = self.entries.lock();
        entries.take_if(|entries| {
            entries.count -= 1;
            entries.count == 0
        });
        let count = entries.as_ref().map(|entries| entries.count);
        drop(entries);
        Some(Box::pin(async move {
            if let Some(count) = count {
                return self.set_count(count).await.map(Release::from_owner_check);
            }
            let key = self.key.clone();
            let listeners = retry_if_failed(move || unlock(key.clone())).await?;
            let recorded = listeners.map(|listeners| self.listeners.set(listeners));
            Ok(Release::from_owner_check(recorded.is_some()))
        }))
    }

    fn reenter(&self) -> Option<ReentryFuture> {
        let holder = Arc::clone(self);
        Some(Box::pin(async move {
            let (guard, count) = match &mut *holder.entries.lock() {
                Some(entries) if !entries.lease.validity.is_lost() => {
                    (entries.enter(&holder), entries.count)
                }
                _ => return Err(GuardError::LeaseLost),
            };
            holder
                .set_count(count)
                .await?
                .then_some(guard)
                .ok_or(GuardError::LeaseLost)
        }))
    }

    fn reserve_token_above(&self, highest: u64) -> Option<TokenFuture> {
        Some(Box::pin(tokens::reserve_above(self.key.clone(), highest)))
    }
}
