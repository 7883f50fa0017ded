//! Proof of holding a lock.

use std::any::Any;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::primitives::{Lease, spawn_detached};
use super::{GuardError, Release};
use crate::store::StoreError;

/// A held lock. Dropping it releases the lock in the background.
#[must_use = "dropping a guard releases the lock"]
pub struct Guard {
    /// `None` once it has ended.
    hold: Option<Box<dyn Hold>>,
    pub(super) token: Option<u64>,
    pub(super) lease: Option<Lease>,
    /// A guard may be dropped on any thread.
    runtime: Handle,
}

/// The next waiter for a lock.
#[derive(Debug, Clone, Copy)]
pub struct Successor {
    /// The fencing token that it would get.
    pub token: Option<u64>,
}

/// The part of a guard that is specific to one kind of lock.
pub(super) trait Hold: Send + Sync {
    /// Ends the hold in this process. Returns the commands that release it in the store, if any.
    fn end(self: Box<Self>) -> Option<UnlockFuture>;

    fn successor(&self) -> Option<Successor> {
        None
    }

    fn notes(&self) -> Option<&Mutex<Notes>> {
        None
    }

    /// The command for [`Guard::reenter`], if the lock is reentrant.
    fn reenter(&self) -> Option<ReentryFuture> {
        None
    }

    /// The command for [`Guard::token_above`], if the lock has a counter that can be advanced.
    fn reserve_token_above(&self, _highest: u64) -> Option<TokenFuture> {
        None
    }
}

pub(super) type ReentryFuture = BoxFuture<'static, Result<Guard, GuardError>>;
pub(super) type TokenFuture = BoxFuture<'static, Result<Option<u64>, StoreError>>;
pub(super) type UnlockFuture = BoxFuture<'static, Result<Release, StoreError>>;

#[derive(Default)]
pub(super) struct Notes {
    pub from_predecessor: Option<Box<dyn Any + Send>>,
    pub for_successor: Option<Box<dyn Any + Send>>,
}

impl Guard {
    /// The fencing token, if the lock gives one. Pass it to the guarded resource with every access.
    pub fn token(&self) -> Option<u64> {
        self.token
    }

    /// Another guard for the same holder, with the same token. The last one to end frees the lock.
    pub async fn reenter(&self) -> Result<Self, GuardError> {
        let reentry = self.hold.as_ref().and_then(|hold| hold.reenter());
        reentry.ok_or(GuardError::NotReentrant)?.await
    }

    /// A token greater than `highest`, but only if the store confirms that the lock is still this
    /// guard's. Use it in place of [`token`](Self::token).
    ///
    /// Call this when the resource refuses a read and names the highest token that it has seen.
    /// Either this holder is stale, and gets `None`, or the lock's store has lost data and its
    /// tokens went back. A lock that gives no tokens also returns `None`.
    pub async fn token_above(&self, highest: u64) -> Result<Option<u64>, StoreError> {
        let (Some(hold), Some(lease), Some(token)) = (&self.hold, &self.lease, self.token) else {
            return Ok(None);
        };
        if self.is_lost() {
            return Ok(None);
        }
        let raised = match hold.reserve_token_above(highest) {
            Some(reservation) => reservation.await?,
            None => (lease.is_held().await?).then(|| token.max(highest.saturating_add(1))),
        };
        if raised.is_none() {
            lease.validity.mark_lost();
        }
        Ok(raised)
    }

    /// Whether the lease is known to be lost. A lock without renewal never detects a loss.
    ///
    /// `false` proves nothing about the next instant: only fencing makes a paused holder safe.
    pub fn is_lost(&self) -> bool {
        (self.lease.as_ref()).is_some_and(|lease| lease.validity.is_lost())
    }

    /// Completes once the lease is known to be lost, and so never for a lock without renewal.
    pub async fn lost(&self) {
        match &self.lease {
            Some(lease) => lease.validity.wait_until_lost().await,
            None => std::future::pending().await,
        }
    }

    /// The caller in this process to whom a release now would hand the lock, if there is one.
    pub fn successor(&self) -> Option<Successor> {
        self.hold.as_ref()?.successor()
    }

    /// Leaves `note` for the next holder. It arrives only if the lock passes straight from this
    /// guard to that one, so what it says of the guarded resource is still true.
    pub fn leave_note(&self, note: impl Any + Send) {
        if let Some(notes) = self.hold.as_ref().and_then(|hold| hold.notes()) {
            notes.lock().for_successor = Some(Box::new(note));
        }
    }

    /// The note that the previous holder left with [`leave_note`](Self::leave_note).
    pub fn take_note<T: Any>(&self) -> Option<T> {
        let note = self.hold.as_ref()?.notes()?.lock().from_predecessor.take();
        Some(*note?.downcast().ok()?)
    }

    /// Releases the lock. The release continues if the future is dropped.
    pub async fn release(mut self) -> Result<Release, StoreError> {
        if let Some(unlock) = self.end() {
            return spawn_detached(unlock).await;
        }
        // The lock was handed to a local task. Every waiter depends on that one, so it runs first.
        tokio::task::yield_now().await;
        Ok(Release::Released)
    }

    /// **Unsafe, for a lesson:** the same hold, but it never reports a lost lease.
    #[cfg(feature = "cli")]
    pub(crate) fn without_loss_detection(self) -> Self {
        let token = self.token;
        let mut guard = Self::from_unlock(self.release());
        guard.token = token;
        guard
    }

    pub(super) fn new(hold: impl Hold + 'static) -> Self {
        Self {
            hold: Some(Box::new(hold)),
            token: None,
            lease: None,
            runtime: Handle::current(),
        }
    }

    /// A guard that runs `unlock` exactly once, on release or on drop.
    pub(super) fn from_unlock(
        unlock: impl Future<Output = Result<Release, StoreError>> + Send + 'static,
    ) -> Self {
        Self::new(Mutex::<UnlockFuture>::new(Box::pin(unlock)))
    }

    pub(super) fn end(&mut self) -> Option<UnlockFuture> {
        // Dropping the lease first stops its renewal, which would report the release as a loss.
        let validity = self.lease.take().map(|lease| lease.validity);
        let unlock = self.hold.take()?.end()?;
        Some(Box::pin(async move {
            let result = unlock.await;
            if let (Ok(Release::NotOurs), Some(validity)) = (&result, validity) {
                validity.mark_lost();
            }
            result
        }))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(unlock) = self.end() {
            self.runtime.spawn(unlock);
        }
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut guard = formatter.debug_struct("Guard");
        guard.field("token", &self.token).finish_non_exhaustive()
    }
}

/// The mutex is only there because a guard must be `Sync`, and a future is not.
impl Hold for Mutex<UnlockFuture> {
    fn end(self: Box<Self>) -> Option<UnlockFuture> {
        Some(self.into_inner())
    }
}
