//! A lock's key in Redis.

use std::sync::Arc;

use redis::{FromRedisValue, ToRedisArgs};
use uuid::Uuid;

use super::{retry_in_background, spawn_orphan_cleanup};
use crate::lock::Release;
use crate::store::{Redis, Script, ScriptCall, StoreError};

/// As two commands, the lock could change owner between the check and the delete.
static DELETE_IF_OURS: Script = Script::new(
    r"
    if redis.call('GET', KEYS[1]) == ARGV[1] then
      return redis.call('DEL', KEYS[1])
    end
    return 0",
);

/// One caller's view of a lock's key.
#[derive(Clone)]
pub struct Key {
    pub redis: Redis,
    pub name: Arc<str>,
    /// Unique to the caller.
    pub id: Arc<str>,
    pub lease_ms: u64,
}

impl Key {
    pub fn generate_id() -> Arc<str> {
        Uuid::new_v4().to_string().into()
    }

    /// Sends `COMMAND key ARGUMENTS`.
    pub async fn run_command<T: FromRedisValue>(
        &self,
        command: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, StoreError> {
        let mut cmd = redis::cmd(command);
        cmd.arg(&*self.name).arg(arguments);
        self.redis.query(&self.name, cmd).await
    }

    /// Sends `COMMAND key`.
    pub async fn run_without_arguments<T: FromRedisValue>(
        &self,
        command: &str,
    ) -> Result<T, StoreError> {
        self.run_command(command, None::<&str>).await
    }

    /// A call with this key as `KEYS[1]`, the caller's id as `ARGV[1]` and the lease as `ARGV[2]`.
    pub fn build_call(&self, script: &Script) -> ScriptCall {
        script
            .with_keys(&[&self.name])
            .arg((&*self.id, self.lease_ms))
    }

    pub async fn eval<T: FromRedisValue>(self, script: &Script) -> Result<T, StoreError> {
        self.redis.eval(self.build_call(script)).await
    }

    /// Removes the lock only if it still holds the caller's id.
    pub async fn delete_if_ours(self) -> Result<Release, StoreError> {
        self.eval(&DELETE_IF_OURS)
            .await
            .map(Release::from_owner_check)
    }

    /// Call after an acquire that got no reply, since it may have taken the lock.
    pub fn undo_acquire(self) {
        spawn_orphan_cleanup(move || {
            let deletion = self.clone().delete_if_ours();
            async { matches!(deletion.await, Ok(Release::Released)) }
        });
    }

    /// Call after a failed release.
    pub fn retry_release(self) {
        retry_in_background(move || self.clone().delete_if_ours());
    }
}
