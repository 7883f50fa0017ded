//! Fails requests once the store's files are lost. Redis continues to write to a deleted AOF, and
//! reports success.
//!
//! A response requires a check that started after its request did. So no request sent after the
//! loss can succeed, and one check covers all the requests in flight.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::problem::{Code, Problem};

pub struct StorageCheck {
    check: Box<dyn Fn() -> io::Result<()> + Send + Sync>,
    /// Checks are numbered from 1, as they begin.
    last_started: AtomicU64,
    last_passed: AtomicU64,
}

/// Created before a request goes to the store.
pub(super) struct PendingCheck<'a> {
    storage: &'a StorageCheck,
    last_started: u64,
}

impl StorageCheck {
    /// `check` runs on a worker thread, so it must not block for long.
    pub fn new(check: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self {
            check: Box::new(check),
            last_started: AtomicU64::new(0),
            last_passed: AtomicU64::new(0),
        }
    }

    pub(super) fn begin_request(&self) -> PendingCheck<'_> {
        PendingCheck {
            storage: self,
            last_started: self.last_started.load(SeqCst),
        }
    }
}

impl PendingCheck<'_> {
    /// Succeeds if a check that started after this request has passed. Runs one if necessary.
    pub(super) fn verify_storage(self, changes_state: bool) -> Result<(), Problem> {
        let storage = self.storage;
        if storage.last_passed.load(SeqCst) > self.last_started {
            return Ok(());
        }
        let check_number = storage.last_started.fetch_add(1, SeqCst) + 1;
        (storage.check)().map_err(|cause| {
            // A directory that was only moved still contains the change.
            let code = match changes_state {
                true => Code::OutcomeUnknown,
                false => Code::Unavailable,
            };
            Problem::new(code, format!("the data directory cannot be used: {cause}"))
        })?;
        storage.last_passed.fetch_max(check_number, SeqCst);
        Ok(())
    }
}
