//! A mutex for each name, inside this process.
//!
//! A distributed lock's waiters queue on one, so that only the first of them sends commands.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout_at;

use super::Wait;
use crate::lock::LockError;

/// The capacity that the index keeps when it is empty.
const IDLE_CAPACITY: usize = 64;

type Index<S> = parking_lot::Mutex<HashMap<Arc<str>, Weak<NamedMutex<S>>>>;

/// Each name in use has a mutex, and some state `S`. An idle name takes no memory.
#[derive(Default)]
pub struct KeyedMutex<S = ()>(Arc<Index<S>>);

pub struct NamedMutex<S = ()> {
    pub name: Arc<str>,
    pub state: S,
    /// Tokio's mutex is first come, first served.
    mutex: Arc<Mutex<()>>,
    caller_count: AtomicUsize,
    index: Arc<Index<S>>,
}

/// Dropping it unlocks the mutex.
pub struct NamedMutexGuard<S = ()> {
    _locked: OwnedMutexGuard<()>,
    _caller: Caller<S>,
}

/// Counts in [`NamedMutex::caller_count`] until it is dropped.
struct Caller<S>(Arc<NamedMutex<S>>);

impl<S: Default> KeyedMutex<S> {
    pub fn entry(&self, name: &str) -> Arc<NamedMutex<S>> {
        let mut index = self.0.lock();
        if let Some(entry) = index.get(name).and_then(Weak::upgrade) {
            return entry;
        }
        let entry = Arc::new(NamedMutex {
            name: name.into(),
            state: S::default(),
            mutex: Arc::default(),
            caller_count: AtomicUsize::new(0),
            index: Arc::clone(&self.0),
        });
        index.insert(Arc::clone(&entry.name), Arc::downgrade(&entry));
        entry
    }

    /// Gives later callers a new mutex.
    pub fn remove(&self, name: &str) {
        self.0.lock().remove(name);
    }
}

impl<S> NamedMutex<S> {
    pub async fn lock(self: &Arc<Self>, wait: &mut Wait) -> Result<NamedMutexGuard<S>, LockError> {
        self.caller_count.fetch_add(1, Ordering::Relaxed);
        let _caller = Caller(Arc::clone(self));
        if let Ok(_locked) = Arc::clone(&self.mutex).try_lock_owned() {
            return Ok(NamedMutexGuard { _locked, _caller });
        }
        wait.check_deadline().await?;
        let locked = timeout_at(wait.deadline, Arc::clone(&self.mutex).lock_owned()).await;
        let _locked = locked.map_err(|_| LockError::Busy)?;
        Ok(NamedMutexGuard { _locked, _caller })
    }

    /// The number of holders and waiters.
    pub fn caller_count(&self) -> usize {
        self.caller_count.load(Ordering::Relaxed)
    }
}

impl<S> Drop for Caller<S> {
    fn drop(&mut self) {
        self.0.caller_count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<S> Drop for NamedMutex<S> {
    fn drop(&mut self) {
        let mut index = self.index.lock();
        // A new mutex may have taken the name already.
        if (index.get(&self.name)).is_some_and(|entry| entry.strong_count() == 0) {
            index.remove(&self.name);
        }
        if index.is_empty() {
            index.shrink_to(IDLE_CAPACITY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_names_take_no_memory() {
        let mutexes = KeyedMutex::<()>::default();
        let busy: Vec<_> = (0..10_000).map(|n| mutexes.entry(&n.to_string())).collect();
        assert!(Arc::ptr_eq(&busy[7], &mutexes.entry("7")));
        drop(busy);
        let index = mutexes.0.lock();
        assert!(index.is_empty() && index.capacity() < 4 * IDLE_CAPACITY);
    }

    #[test]
    fn dropping_a_removed_mutex_keeps_its_replacement() {
        let mutexes = KeyedMutex::<()>::default();
        let old = mutexes.entry("name");
        mutexes.remove("name");
        let new = mutexes.entry("name");
        drop(old);
        assert!(Arc::ptr_eq(&new, &mutexes.entry("name")));
    }
}
