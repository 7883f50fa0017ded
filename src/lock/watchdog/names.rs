//! The names of a lock's keys, holders and channels. Redisson uses the same names.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use uuid::Uuid;

use crate::lock::Claim;
use crate::lock::primitives::Key;
use crate::store::{Redis, Topology};

/// The lock's key with a new holder id, `<client id>:<number>`. No id is used twice, so a command
/// that arrives late cannot change a later holder's lock.
pub fn build_holder_key(redis: &Redis, name: &Arc<str>, claim: Claim) -> Key {
    static CLIENT_ID: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);
    static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
    let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
    Key {
        redis: redis.clone(),
        name: Arc::clone(name),
        id: format!("{}:{number}", *CLIENT_ID).into(),
        lease_ms: claim.get_lease_ms(),
    }
}

/// The lock's key with the id that unlocks it whoever holds it.
pub fn build_wildcard_key(redis: &Redis, name: &str) -> Key {
    Key {
        redis: redis.clone(),
        name: name.into(),
        id: "anyone".into(),
        lease_ms: 0,
    }
}

/// The lock, and the counter of its fencing tokens if it has one.
pub fn build_script_keys(name: &str, fenced: bool) -> Vec<String> {
    let counter = fenced.then(|| build_name_in_slot(name, "redisson_lock_token"));
    [name.to_owned()].into_iter().chain(counter).collect()
}

/// Redisson's channel, and one whose only use is to count which of its listeners are stocklock.
pub fn build_channel_names(name: &str) -> [String; 2] {
    ["redisson_lock__channel", "stocklock_lock__channel"]
        .map(|prefix| build_name_in_slot(name, prefix))
}

/// On a Cluster, Redisson keeps a lock's messages within its shard.
pub fn is_sharded(redis: &Redis) -> bool {
    matches!(redis.topology(), Topology::Cluster(_))
}

pub fn get_publish_command(redis: &Redis) -> &'static str {
    match is_sharded(redis) {
        true => "SPUBLISH",
        false => "PUBLISH",
    }
}

/// Redisson's rule for a name in the same Cluster slot as `name`.
fn build_name_in_slot(name: &str, prefix: &str) -> String {
    if name.contains('{') {
        format!("{prefix}:{name}")
    } else {
        format!("{prefix}:{{{name}}}")
    }
}
