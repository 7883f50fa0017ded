//! Advances the fencing token counter, after Redis has lost increments.

use super::{names, replicas};
use crate::lock::primitives::Key;
use crate::store::{Script, StoreError};

/// `KEYS` are the lock and its counter. `ARGV` is the caller's id, and the token to exceed.
static RAISE_TOKEN: Script = replicas::script!(
    r"
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return {0, 0} end -- A stale holder.
    if tonumber(redis.call('GET', KEYS[2]) or 0) < tonumber(ARGV[2]) then
      redis.call('SET', KEYS[2], ARGV[2])
    end
    return {1, redis.call('INCR', KEYS[2])}"
);

/// `None` if the lock is no longer the caller's.
pub async fn reserve_above(key: Key, highest: u64) -> Result<Option<u64>, StoreError> {
    let call = RAISE_TOKEN.with_keys(&names::build_script_keys(&key.name, true));
    let (is_ours, token) = replicas::eval(&key, call.arg((&*key.id, highest))).await?;
    Ok(is_ours.then_some(token.cast_unsigned()))
}
