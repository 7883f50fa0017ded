mod fairness;
mod handover;
mod names;
mod options;
mod pubsub;
mod reentry;
mod replicas;
mod request;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout_at;

use self::pubsub::{Listeners, PubSub};
use self::request::LockReply;
use super::primitives::{Key, KeyedMutex, NamedMutex, Renewer, Wait, spawn_detached};
use super::{Claim, Guard, Lock, LockError, Properties};
use crate::probe::{self, Step};
use crate::store::{Redis, Script, StoreError};

/// The lock of Redisson, a Java library. Services that use it can share this one.
///
/// The lock is a hash from its holder's id to a count of re-entries, with an expiry: the lease. A
/// watchdog task renews the lease every third of its length. So work may take any time, and a crash
/// costs one lease. A release is published, which wakes the waiters. If Redis has replicas, locking
/// and renewing wait for them.
///
/// **What breaks it:** a process that is paused for longer than its lease, since its watchdog is
/// paused too; and a failover to a replica that was partitioned, and so was not waited for.
/// [`Fenced`](super::Fenced) survives both.
pub struct Watchdog {
    redis: Redis,
    waiters: KeyedMutex<LocalState>,
    pubsub: PubSub,
    renewer: Renewer,
    options: options::Options,
}

/// This process's state for one lock, while it is in use.
#[derive(Default)]
struct LocalState {
    holder: reentry::CurrentHolder,
    releases: pubsub::Releases,
    handover: handover::Handover,
}

// In each script KEYS[1] is the lock, ARGV[1] the caller's id and ARGV[2] the lease in ms.
static LOCK: Script = replicas::script!(
    r"
    if redis.call('EXISTS', KEYS[1]) == 1 and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then
      return {0, redis.call('PTTL', KEYS[1])} -- Another holder has it, for this many more ms.
    end
    local token = KEYS[2] and redis.call('INCRBY', KEYS[2], ARGV[3]) -- Only `fenced` has KEYS[2].
    redis.call('HSET', KEYS[1], ARGV[1], 1)
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
    return {1, token or 0}"
);
static RENEW: Script = replicas::script!(
    r"
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return {0, 0} end -- The lease is lost.
    return {1, redis.call('PEXPIRE', KEYS[1], ARGV[2])}"
);
static UNLOCK: Script = Script::new(
    r"
    if ARGV[1] ~= 'anyone' and redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return nil end
    redis.call('DEL', KEYS[1])
    -- ARGV[3] is PUBLISH, on Redisson's channel and on ours. With pcall, a refusal is no error.
    local function wake(channel) return tonumber(redis.pcall(ARGV[3], channel, 0)) or 0 end
    return {wake(ARGV[4]), wake(ARGV[5])}",
);

/// A waiter retries at this interval even without a notification, since a message can be lost.
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

#[async_trait]
impl Lock for Watchdog {
    fn properties(&self) -> Properties {
        self.options.get_properties()
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let local = self.waiters.entry(name);
        let mut wait = Wait::new(&claim);
        // The other waiters in this process queue here, and send nothing to Redis.
        let _first_waiter = local.lock(&mut wait).await?;
        match self.options.handover {
            // On by default: a release passes the lock to the next local waiter, with no UNLOCK or
            // LOCK. The algorithm is complete without this optimisation.
            true => handover::acquire(self, &local, claim, &mut wait).await,
            false => self.lock(&local, claim, &mut wait, || 1).await,
        }
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        unlock(names::build_wildcard_key(&self.redis, name))
            .await
            .map(drop)
    }
}

impl Watchdog {
    /// Tries to take the lock. If it is taken, sleeps until it is released or expires, and repeats.
    async fn lock(
        &self,
        local: &Arc<NamedMutex<LocalState>>,
        claim: Claim,
        wait: &mut Wait,
        mut get_token_count: impl FnMut() -> u64,
    ) -> Result<Guard, LockError> {
        loop {
            // Before the attempt, so that a release just after it is not missed.
            let next_release = local
                .state
                .releases
                .wait_for_next(&self.pubsub, &local.name);
            let token_count = self.options.fenced.then(&mut get_token_count);
            let expires_in = match self.try_lock(local, claim, token_count).await? {
                Ok(guard) => {
                    probe::reach(Step::LockWritten).await;
                    return Ok(guard);
                }
                Err(expires_in) => expires_in,
            };
            wait.check_deadline().await?;
            _ = timeout_at(
                wait.cap_deadline(expires_in.min(RECHECK_INTERVAL)),
                next_release,
            )
            .await;
        }
    }

    /// Runs `LOCK` and starts the watchdog, or returns the current holder's remaining TTL.
    fn try_lock(
        &self,
        local: &Arc<NamedMutex<LocalState>>,
        claim: Claim,
        token_count: Option<u64>,
    ) -> impl Future<Output = Result<Result<Guard, Duration>, StoreError>> + use<> {
        let lock_request =
            request::lock(self.redis.clone(), local.name.clone(), claim, token_count);
        let local = local.clone();
        let renewer = self.renewer.clone();
        let script = self.options.renew;
        spawn_detached(async move {
            let (key, requested_at, last_token) = match lock_request.await? {
                LockReply::Granted(key, requested_at, last_token) => {
                    (key, requested_at, last_token)
                }
                LockReply::Taken { expires_in } => return Ok(Err(expires_in)),
            };
            // The watchdog runs RENEW until the lock is released, or RENEW finds it lost.
            let renewed = key.clone();
            let watchdog = move || request::renew(renewed.clone(), script);
            let lease = renewer.start_renewal(claim.get_bounded_lease(), requested_at, watchdog);

            let token = token_count.map(|count| last_token.saturating_sub(count - 1));
            let guard = reentry::create_first_guard(local, key, lease, token);
            Ok(Ok(guard))
        })
    }
}

/// Runs when the holder's last guard is released. `None` if the lock was no longer the holder's.
async fn unlock(key: Key) -> Result<Option<Listeners>, StoreError> {
    let call = key
        .build_call(&UNLOCK)
        .arg(names::get_publish_command(&key.redis));
    key.redis
        .eval(call.arg(&names::build_channel_names(&key.name)))
        .await
}
