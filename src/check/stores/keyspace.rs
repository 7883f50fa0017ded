//! Follows Redis's keys through one run: their versions, and who holds which of them as a lock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use tokio::time::Instant;

use crate::check::command::{compile_pattern, mask_values};
use crate::check::explorer::{A, ActorId, C, Write, hash_value};
use crate::check::schedule::ACTOR_NAMES;
use crate::harness::wire::escape_bytes;

/// A key that no sale removes is taken for a lock only if it expires within this time.
pub const LONGEST_GUESSED_LEASE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub database: u8,
    pub name: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct KeyState {
    pub digest: String,
    /// The expiry of the key, which has no field name, and those of its fields.
    pub expiries: Vec<(Option<Vec<u8>>, Instant)>,
}

#[derive(Debug, Clone)]
pub struct Lock {
    pub key: Key,
    /// The hash field, if only that expires.
    pub field: Option<Vec<u8>>,
    pub is_private: bool,
    pub holder: ActorId,
    pub expires: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LockEnd {
    pub holder: ActorId,
    /// `None` if it expired.
    pub removed_by: Option<ActorId>,
    /// Whether the key is still there, with another holder.
    pub is_overwritten: bool,
}

#[derive(Debug, Default)]
pub struct Keyspace {
    /// The resources that an order creates and removes again, or that keep another order out.
    pub lock_resources: HashSet<String>,
    /// The keys that hold the stock. Their expiry is no lease.
    pub stock_keys: HashSet<Vec<u8>>,
    /// Each order's `{buyer}`, and its name in resources.
    pub buyers: Vec<(String, char)>,
    /// The keys with a long id in their name that an order has used in any run, and whether that has
    /// happened in several. If not, the id is random, and the key is that order's own.
    keys_with_ids: HashMap<Vec<u8>, bool>,
    owners: HashMap<Vec<u8>, ActorId>,
    initial: HashMap<Key, KeyState>,
    creators: HashMap<Key, ActorId>,
    /// The keys that have changed, each with the actor that changed it last.
    changed: BTreeMap<Key, (Option<KeyState>, Option<ActorId>)>,
    lock_ends: Vec<LockEnd>,
}

impl Keyspace {
    pub fn reset(&mut self, keys: HashMap<Key, KeyState>) {
        self.initial = keys;
        self.changed.clear();
        self.creators.clear();
        self.buyers.clear();
        self.owners.clear();
        self.lock_ends.clear();
    }

    /// The same in every run: keys that differ only in an id share a resource.
    pub fn name_resource(&self, key: &[u8]) -> String {
        let replace_buyer =
            |name: String, (id, actor): &(String, char)| name.replace(id, &format!("{{{actor}}}"));
        let name = self.buyers.iter().fold(escape_bytes(key), replace_buyer);
        match self.owners.get(key) {
            Some(&owner) => format!("key {} of {}", mask_values(&name), ACTOR_NAMES[owner]),
            None => format!("key {}", mask_values(&name)),
        }
    }

    pub fn note_keys(&mut self, keys: &[Vec<u8>], actor: ActorId) {
        static LONG_ID: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"[\da-fA-F-]{24,}"));
        for key in keys
            .iter()
            .filter(|it| actor <= C && LONG_ID.is_match(&String::from_utf8_lossy(it)))
        {
            if !self.owners.contains_key(key) {
                let is_shared = self
                    .keys_with_ids
                    .entry(key.clone())
                    .and_modify(|it| *it = true)
                    .or_default();
                self.owners
                    .extend((!*is_shared).then(|| (key.clone(), actor)));
            }
        }
    }

    pub fn is_random_key(&self, name: &[u8]) -> bool {
        self.owners.contains_key(name)
    }

    /// Increases when a key that seemed to be one order's own is used by another.
    pub fn count_shared_ids(&self) -> usize {
        self.keys_with_ids
            .values()
            .filter(|is_shared| **is_shared)
            .count()
    }

    /// Applies the present state of the keys called `names`, or of all keys. Returns the changes.
    pub fn update_keys(
        &mut self,
        names: Option<&[Vec<u8>]>,
        mut present: HashMap<Key, KeyState>,
        actor: Option<ActorId>,
    ) -> Vec<Write> {
        let locks_before = self.list_locks();
        let known = self.initial.keys().chain(self.changed.keys());
        let known = known.filter(|key| names.is_none_or(|names| names.contains(&key.name)));
        let keys: HashSet<_> = known.chain(present.keys()).cloned().collect();
        let mut resources = HashSet::new();
        for key in keys {
            let new = present.remove(&key);
            let (old, old_holder) = self.get_key(&key);
            let is_changed = hash_key(old) != hash_key(new.as_ref());
            match (actor, old.is_some(), new.is_some()) {
                (Some(actor), false, true) if !self.initial.contains_key(&key) => {
                    self.creators.insert(key.clone(), actor);
                }
                (_, true, false)
                    if actor.is_some() && actor == self.creators.get(&key).copied() =>
                {
                    self.lock_resources.insert(self.name_resource(&key.name));
                }
                _ => {}
            }
            if is_changed {
                resources.insert(self.name_resource(&key.name));
            }
            if is_changed || self.changed.contains_key(&key) {
                let holder = if is_changed {
                    actor.or(old_holder)
                } else {
                    old_holder
                };
                self.changed.insert(key, (new, holder));
            }
        }
        let locks = self.list_locks();
        for before in locks_before {
            if !locks
                .iter()
                .any(|it| (&it.key, it.holder) == (&before.key, before.holder))
            {
                let has_expired = before.expires.is_some_and(|it| it <= Instant::now());
                self.lock_ends.push(LockEnd {
                    holder: before.holder,
                    removed_by: actor.filter(|_| !has_expired),
                    is_overwritten: locks.iter().any(|it| it.key == before.key),
                });
            }
        }
        resources
            .into_iter()
            .map(|it| self.build_write(it, &locks))
            .collect()
    }

    pub fn take_lock_ends(&mut self) -> Vec<LockEnd> {
        std::mem::take(&mut self.lock_ends)
    }

    pub fn list_locks(&self) -> Vec<Lock> {
        let soon = Instant::now() + LONGEST_GUESSED_LEASE;
        let locks = self.changed.iter().filter_map(|(key, (state, holder))| {
            let initial = self.initial.get(key).map_or(&[][..], |it| &it.expiries);
            let is_lease = |(field, _): &&(Option<Vec<u8>>, Instant)| {
                !initial.iter().any(|it| it.0 == *field)
                    && (field.is_some() || !self.stock_keys.contains(&key.name))
            };
            let lease = state
                .as_ref()?
                .expiries
                .iter()
                .filter(is_lease)
                .min_by_key(|it| it.1);
            let is_known = self.lock_resources.contains(&self.name_resource(&key.name));
            let is_lock = match lease {
                Some((field, end)) => is_known || field.is_some() || *end <= soon,
                None => is_known && !self.initial.contains_key(key),
            };
            // An order's own key excludes nobody by its name, but with an expiry it may be a hold.
            let is_private = self.is_private(key);
            (is_lock && (!is_private || lease.is_some())).then_some(Lock {
                is_private,
                key: key.clone(),
                field: lease.and_then(|it| it.0.clone()),
                holder: (*holder)?,
                expires: lease.map(|it| it.1),
            })
        });
        locks.collect()
    }

    /// The resource of each key that `actor` changed and that expires, whether a lock or not, and when.
    pub fn list_expiring(&self, actor: ActorId) -> Vec<(String, Instant)> {
        let keys = self
            .changed
            .iter()
            .filter(|(_, (_, holder))| *holder == Some(actor));
        let expiring = keys.filter_map(|(key, (state, _))| {
            Some((
                self.name_resource(&key.name),
                state.as_ref()?.expiries.first()?.1,
            ))
        });
        expiring.collect()
    }

    fn is_private(&self, key: &Key) -> bool {
        let name = String::from_utf8_lossy(&key.name);
        self.owners.contains_key(&key.name) || self.buyers.iter().any(|(id, _)| name.contains(id))
    }

    fn get_key(&self, key: &Key) -> (Option<&KeyState>, Option<ActorId>) {
        match self.changed.get(key) {
            Some((state, holder)) => (state.as_ref(), *holder),
            None => (self.initial.get(key), None),
        }
    }

    /// The content is 0 once every key of the resource is as it was at the start.
    fn build_write(&self, resource: String, locks: &[Lock]) -> Write {
        let mut write = Write::default();
        for (key, (state, _)) in &self.changed {
            let content = hash_key(state.as_ref());
            if content != hash_key(self.initial.get(key))
                && self.name_resource(&key.name) == resource
            {
                let lock = locks.iter().find(|it| it.key == *key);
                write.content ^= hash_value(&(key, content, lock.map(|it| it.holder)));
                write.is_leased |= lock.is_some_and(|it| it.holder == A && it.expires.is_some());
            }
        }
        Write { resource, ..write }
    }
}

/// A renewal is no change.
fn hash_key(state: Option<&KeyState>) -> u64 {
    hash_value(&state.map(|it| (&it.digest, it.expiries.len())))
}
