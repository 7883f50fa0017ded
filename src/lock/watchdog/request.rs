//! Sends the lock and renewal scripts, and handles a lost reply or an unresponsive replica.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{LOCK, names, replicas, unlock};
use crate::lock::Claim;
use crate::lock::primitives::{Key, spawn_orphan_cleanup};
use crate::store::{Redis, Script, StoreError};

pub enum LockReply {
    /// The holder's key, when the lock was requested, and the last fencing token reserved.
    Granted(Key, Instant, u64),
    Taken {
        expires_in: Duration,
    },
}

/// An attempt with an unknown outcome is undone, and retried once under a new id. So a first
/// command that is only delayed differs from the second, and is removed when it arrives.
pub async fn lock(
    redis: Redis,
    name: Arc<str>,
    claim: Claim,
    token_count: Option<u64>,
) -> Result<LockReply, StoreError> {
    let mut may_retry = !claim.wait.is_zero();
    loop {
        let key = names::build_holder_key(&redis, &name, claim);
        match lock_once(&key, token_count).await {
            Err(error @ StoreError::Unknown(_)) => {
                if undo(key).await.is_err() || !std::mem::take(&mut may_retry) {
                    return Err(error);
                }
            }
            reply => return reply,
        }
    }
}

/// Returns whether the lock is still the holder's.
pub async fn renew(key: Key, script: &Script) -> Result<bool, StoreError> {
    Ok(replicas::eval(&key, key.build_call(script)).await?.0)
}

async fn lock_once(key: &Key, token_count: Option<u64>) -> Result<LockReply, StoreError> {
    let call = LOCK.with_keys(&names::build_script_keys(&key.name, token_count.is_some()));
    let call = call.arg((&*key.id, key.lease_ms, token_count));
    let requested_at = Instant::now();
    Ok(match replicas::eval(key, call).await? {
        (true, token) => LockReply::Granted(key.clone(), requested_at, token.cast_unsigned()),
        // A key with no expiry has a PTTL of -1.
        (false, ttl_ms) => LockReply::Taken {
            expires_in: u64::try_from(ttl_ms).map_or(Duration::MAX, Duration::from_millis),
        },
    })
}

async fn undo(key: Key) -> Result<(), StoreError> {
    let result = unlock(key.clone()).await;
    if !matches!(result, Ok(Some(_))) {
        spawn_orphan_cleanup(move || {
            let release = unlock(key.clone());
            async { matches!(release.await, Ok(Some(_))) }
        });
    }
    result.map(drop)
}
