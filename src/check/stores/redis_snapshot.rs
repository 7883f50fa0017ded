//! A copy of all of Redis, which later states are compared with and restored to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::keyspace::{Key, KeyState, LONGEST_GUESSED_LEASE};
use super::{Change, RedisStore};
use crate::check::command::mask_values;
use crate::harness::wire::escape_bytes;

const DUMP_SCRIPT: &str = "redis.call('SELECT', ARGV[1]) return redis.call('DUMP', KEYS[1])";
const RESTORE_SCRIPT: &str = "redis.call('SELECT', ARGV[1]) redis.call('DEL', KEYS[1])
    if ARGV[2] then redis.call('RESTORE', KEYS[1], ARGV[2], ARGV[3]) end";

#[derive(Debug, Default)]
pub struct RedisSnapshot {
    keys: HashMap<Key, SavedKey>,
    /// The parts of each key, and their values.
    parts: Vec<[Vec<u8>; 3]>,
}

#[derive(Debug)]
struct SavedKey {
    digest: String,
    dump: Vec<u8>,
    /// Zero if it does not expire.
    ttl: Duration,
}

impl RedisSnapshot {
    pub async fn take(redis: &RedisStore) -> anyhow::Result<Self> {
        let mut keys = HashMap::new();
        for (key, state) in redis.read_keys(&[]).await? {
            let dump: Option<Vec<u8>> = redis
                .query(redis::cmd("EVAL").arg((DUMP_SCRIPT, 1, &key.name, key.database)))
                .await?;
            let expiry = state.expiries.iter().find(|(field, _)| field.is_none());
            let ttl = expiry.map_or(Duration::ZERO, |(_, end)| {
                (*end - Instant::now()).max(Duration::from_millis(1))
            });
            keys.extend(dump.map(|dump| {
                (
                    key,
                    SavedKey {
                        digest: state.digest,
                        dump,
                        ttl,
                    },
                )
            }));
        }
        Ok(Self {
            keys,
            parts: redis.read_parts(&[]).await?,
        })
    }

    pub async fn restore(&self, redis: &RedisStore) -> anyhow::Result<()> {
        let present = redis.read_keys(&[]).await?;
        let new = present.keys().filter(|key| !self.keys.contains_key(key));
        for key in self.keys.keys().chain(new) {
            let saved = self.keys.get(key);
            let is_unchanged = saved.zip(present.get(key)).is_some_and(|(saved, now)| {
                saved.digest == now.digest && saved.ttl.is_zero() && now.expiries.is_empty()
            });
            if !is_unchanged {
                let value = saved.map(|it| (it.ttl.as_millis() as u64, &it.dump));
                redis
                    .query::<()>(redis::cmd("EVAL").arg((
                        RESTORE_SCRIPT,
                        1,
                        &key.name,
                        key.database,
                        value,
                    )))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn remove_leases(&self, redis: &RedisStore) -> anyhow::Result<()> {
        for (key, state) in redis.read_keys(&[]).await? {
            if !self.keys.contains_key(&key) && is_lease(redis, &key, &state) {
                let arguments = (RESTORE_SCRIPT, 1, &key.name, key.database);
                redis.query::<()>(redis::cmd("EVAL").arg(arguments)).await?;
            }
        }
        Ok(())
    }

    /// New keys that are leases, or that expire as soon as one, are left out.
    pub async fn read_changes(&self, redis: &RedisStore) -> anyhow::Result<Vec<Change>> {
        let present = redis.read_keys(&[]).await?;
        // By name: whether the key is new, and whether it has gained (1) or lost (-1) an expiry.
        let mut changed = BTreeMap::new();
        for (key, saved) in &self.keys {
            let state = present.get(key);
            let gained = i64::from(state.is_some_and(has_expiry)) - i64::from(!saved.ttl.is_zero());
            let may_have_expired = !saved.ttl.is_zero() && saved.ttl <= LONGEST_GUESSED_LEASE;
            if state.map_or(!may_have_expired, |it| {
                it.digest != saved.digest || gained != 0
            }) {
                changed.insert(&key.name, (false, gained));
            }
        }
        for (key, state) in present
            .iter()
            .filter(|(key, _)| !self.keys.contains_key(key))
        {
            if !is_lease(redis, key, state) {
                changed.insert(&key.name, (true, i64::from(has_expiry(state))));
            }
        }
        if changed.is_empty() {
            return Ok(Vec::new());
        }
        let mut counts = BTreeMap::<_, i64>::new();
        let now = redis
            .read_parts(&Vec::from_iter(changed.keys().copied()))
            .await?;
        let old = self.parts.iter().filter(|it| changed.contains_key(&it[0]));
        let old_names: HashSet<_> = old.clone().map(|[key, part, _]| (key, &part[..])).collect();
        for ([key, part, value], count) in
            now.iter().map(|it| (it, 1)).chain(old.map(|it| (it, -1)))
        {
            *counts.entry((key, &part[..], &value[..])).or_default() += count;
        }
        counts.extend(
            changed
                .iter()
                .map(|(&key, it)| ((key, &b"expiry"[..], &b"set"[..]), it.1)),
        );
        counts.retain(|(_, part, _), count| *count != 0 && *part != b"size");
        let changes = counts.into_iter().map(|((key, part, value), count)| {
            // A new name may have an id that differs in each run.
            let format_name = |name: &[u8], is_new| match is_new {
                true => mask_values(&escape_bytes(name)),
                false => escape_bytes(name),
            };
            let name = if part.is_empty() {
                b"value"
            } else {
                part.strip_prefix(b"field ").unwrap_or(part)
            };
            // JSON stays readable as JSON.
            let value = String::from_utf8(value.to_vec()).unwrap_or_else(|_| escape_bytes(value));
            Change {
                container: format_name(key, changed[key].0),
                resource: redis.keyspace.name_resource(key),
                fields: [(format_name(name, !old_names.contains(&(key, part))), value)].into(),
                count,
            }
        });
        Ok(changes.collect())
    }
}

fn is_lease(redis: &RedisStore, key: &Key, state: &KeyState) -> bool {
    let is_lock =
        (redis.keyspace.lock_resources).contains(&redis.keyspace.name_resource(&key.name));
    let soon = Instant::now() + LONGEST_GUESSED_LEASE;
    state
        .expiries
        .iter()
        .any(|(_, end)| is_lock || *end <= soon)
}

fn has_expiry(state: &KeyState) -> bool {
    state.expiries.iter().any(|(field, _)| field.is_none())
}
