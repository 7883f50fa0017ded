//! Waits until the replicas have a lock, as Redisson does, so that most failovers keep it.
//!
//! It waits up to a second for every connected replica, and fails only if none confirms. A replica
//! whose link is closed is not counted. If that one is promoted, the lock is still lost.

use crate::lock::primitives::Key;
use crate::store::{Script, ScriptCall, StoreError};

/// A script for [`eval`]. `$body` returns `{1, n}` if it wrote, or else `{0, n}`.
///
/// This adds the count of replicas to the reply, so without any there is no further round trip.
/// With `pcall`, a login that may not run `INFO` counts zero. A client such as `redis-cli --replica`
/// has no port and acknowledges nothing, so it is not counted.
macro_rules! script {
    ($body:literal) => {
        Script::new(concat!(
            "local function main()",
            $body,
            r"
    end
    local reply = main()
    local info = reply[1] == 1 and redis.pcall('INFO', 'replication')
    local has_replicas = type(info) == 'string' and info:find('state=online', 1, true)
    local function count(text) return select(2, info:gsub(text, '')) end
    reply[3] = has_replicas and count('state=online') - count('port=0,state=online,offset=0,') or 0
    return reply"
        ))
    };
}
pub(super) use script;

/// `WAIT` blocks its connection, so it is sent on a different one from the lock command. It covers
/// only what came before that connection's last write, so this writes, and changes nothing.
static TOUCH: Script = Script::new(
    r"
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
    redis.call('HINCRBY', KEYS[1], ARGV[1], 0)
    return 1",
);

/// Runs `call`, and waits for the replicas if it wrote. Returns whether it did, and its number.
pub async fn eval(key: &Key, call: ScriptCall) -> Result<(bool, i64), StoreError> {
    let (wrote, number, replicas): (bool, i64, u32) = key.redis.eval(call).await?;
    if replicas > 0 {
        // The script has run, so no failure from here on may say that it did not.
        let result = key
            .redis
            .eval_and_wait(key.build_call(&TOUCH), replicas)
            .await;
        let (is_ours, confirmed): (bool, _) = result.map_err(StoreError::into_unknown)?;
        if !is_ours || confirmed == Some(0) {
            let message = "no Redis replica confirmed the lock within 1s";
            return Err(StoreError::Unknown(message.into()));
        }
    }
    Ok((wrote, number))
}
