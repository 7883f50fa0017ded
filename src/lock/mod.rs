//! Distributed locks behind one trait, for any tokio program.
//!
//! ```no_run
//! use std::time::Duration;
//! use stocklock::lock::{Claim, Fenced, Lock};
//! use stocklock::store::Redis;
//!
//! # async fn write_report(token: Option<u64>) {}
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let lock = Fenced::new(Redis::open("redis://127.0.0.1:6379")?);
//!
//! let claim = Claim::new(Duration::from_secs(30), Duration::from_secs(5));
//! lock.with_lock("report", claim, async |guard| write_report(guard.token()).await)
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! Make one lock and share it between tasks: its waiters then queue in memory, and only the first
//! competes at the store.
//!
//! | Locks | Use |
//! |---|---|
//! | [`Fenced`], `Etcd`, `ZooKeeper`, `PostgresAdvisory` | Safe, if the resource checks the token |
//! | [`Watchdog`], [`Redlock`] | Where a rare overlap only wastes work |
//! | [`LocalMutex`] | Within one process |
//! | [`Setnx`], [`SetnxExpire`], [`SetnxTimestamp`], [`SetnxLua`], [`Ttl`], [`TtlOwner`] | For teaching: each has a known flaw |

#[cfg(feature = "etcd")]
mod etcd;
mod fenced;
mod guard;
mod local_mutex;
mod poll_scheduler;
mod polling;
#[cfg(feature = "postgres")]
mod postgres_advisory;
mod primitives;
mod redlock;
mod setnx;
mod setnx_expire;
mod setnx_lua;
mod setnx_timestamp;
mod ttl;
mod ttl_owner;
mod watchdog;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

#[cfg(feature = "etcd")]
pub use self::etcd::Etcd;
pub use self::fenced::Fenced;
pub use self::guard::{Guard, Successor};
pub use self::local_mutex::LocalMutex;
#[cfg(feature = "postgres")]
pub use self::postgres_advisory::PostgresAdvisory;
pub use self::redlock::Redlock;
pub use self::setnx::Setnx;
pub use self::setnx_expire::SetnxExpire;
pub use self::setnx_lua::SetnxLua;
pub use self::setnx_timestamp::SetnxTimestamp;
pub use self::ttl::Ttl;
pub use self::ttl_owner::TtlOwner;
pub use self::watchdog::Watchdog;
#[cfg(feature = "zookeeper")]
pub use self::zookeeper::ZooKeeper;
use crate::store::StoreError;

/// A scheme for mutual exclusion. One value serves any number of names and tasks.
#[async_trait]
pub trait Lock: Send + Sync {
    /// What the scheme guarantees.
    fn properties(&self) -> Properties;

    /// Takes the lock called `name`. Dropping the future leaves nothing held.
    ///
    /// The wait does not interrupt a command in flight, so an unresponsive store can add its
    /// timeout of a few seconds.
    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError>;

    /// Takes the lock called `name` without waiting. `None` if it is taken.
    async fn try_acquire(&self, name: &str, lease: Duration) -> Result<Option<Guard>, LockError> {
        match self.acquire(name, Claim::new(lease, Duration::ZERO)).await {
            Err(LockError::Busy) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Runs `work` under the lock called `name`, and releases it.
    ///
    /// It fails with [`GuardError::LeaseLost`] if the lease was lost before the release. A renewed
    /// lock reports that at once, and `work` is then cancelled. If the release fails, the error is
    /// [`GuardError::Store`], although `work` has run.
    fn with_lock<T>(
        &self,
        name: &str,
        claim: Claim,
        work: impl AsyncFnOnce(&Guard) -> T,
    ) -> impl Future<Output = Result<T, GuardError>>
    where
        Self: Sized,
    {
        async move {
            let guard = self.acquire(name, claim).await?;
            let output = tokio::select! {
                biased;
                () = guard.lost() => return Err(GuardError::LeaseLost),
                output = work(&guard) => output,
            };
            let was_lost = guard.is_lost();
            match guard.release().await? {
                Release::Released | Release::DeletedUnchecked if !was_lost => Ok(output),
                _ => Err(GuardError::LeaseLost),
            }
        }
    }

    /// Frees `name` whoever holds it. This is for a stuck lock: a live holder is not stopped.
    async fn clear(&self, name: &str) -> Result<(), StoreError>;

    /// The key of the lock `name` in its store, whether or not it is held.
    fn key(&self, name: &str) -> String {
        name.to_owned()
    }
}

/// Makes [`with_lock`](Lock::with_lock) available on an `Arc<dyn Lock>`.
#[async_trait]
impl<L: Lock + ?Sized> Lock for Arc<L> {
    fn properties(&self) -> Properties {
        (**self).properties()
    }

    // Written as `async_trait` expands it, so that the inner future is not boxed again.
    fn acquire<'a, 'b, 'c>(
        &'a self,
        name: &'b str,
        claim: Claim,
    ) -> BoxFuture<'c, Result<Guard, LockError>>
    where
        'a: 'c,
        'b: 'c,
        Self: 'c,
    {
        (**self).acquire(name, claim)
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        (**self).clear(name).await
    }

    fn key(&self, name: &str) -> String {
        (**self).key(name)
    }
}

/// What a lock guarantees. The conformance suite checks each property, whether true or false.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
pub struct Properties {
    /// It excludes other processes.
    pub distributed: bool,
    /// A release does not remove another holder's lock.
    pub owner_check: bool,
    /// It has a lease, and so expires if its holder stops responding.
    pub expiry: bool,
    /// A live holder keeps it beyond the lease, and is notified if it loses it.
    pub renewal: bool,
    /// Its holder can take it again, with [`Guard::reenter`].
    pub reentry: bool,
    /// Each holder gets a [token](Guard::token) greater than the last one's.
    pub fencing: bool,
}

impl Properties {
    /// Excludes other processes, with no other guarantee.
    pub(crate) const BARE: Self = Self {
        distributed: true,
        owner_check: false,
        expiry: false,
        renewal: false,
        reentry: false,
        fencing: false,
    };
    pub(crate) const EXPIRING: Self = Self {
        expiry: true,
        ..Self::BARE
    };
    pub(crate) const OWNED: Self = Self {
        owner_check: true,
        ..Self::EXPIRING
    };
    pub(crate) const RENEWED: Self = Self {
        renewal: true,
        ..Self::OWNED
    };
    pub(crate) const FENCED: Self = Self {
        fencing: true,
        ..Self::RENEWED
    };
    pub(crate) const LOCAL: Self = Self {
        distributed: false,
        owner_check: true,
        ..Self::BARE
    };

    pub(crate) const fn with_reentry(mut self) -> Self {
        self.reentry = true;
        self
    }
}

/// The lease and wait timeout of an acquire. It can be shared: every acquire is a new holder.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    /// How long the lock outlives an unresponsive holder. It is clamped to between a millisecond
    /// and a week.
    pub lease: Duration,
    /// How long to wait for a lock that is taken. Zero tries once.
    pub wait: Duration,
}

impl Claim {
    /// A claim with this lease and wait timeout.
    pub const fn new(lease: Duration, wait: Duration) -> Self {
        Self { lease, wait }
    }

    fn get_bounded_lease(&self) -> Duration {
        Duration::from_millis(self.get_lease_ms())
    }

    fn get_lease_ms(&self) -> u64 {
        const WEEK_MS: u128 = 7 * 24 * 60 * 60 * 1000;
        self.lease.as_millis().clamp(1, WEEK_MS) as u64
    }
}

/// The result of a release.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The lock was still the caller's, and this hold on it has ended.
    Released,
    /// A lock was deleted without checking its owner.
    DeletedUnchecked,
    /// The lock had expired or had another owner, and nothing was changed.
    NotOurs,
}

impl Release {
    fn from_owner_check(was_ours: bool) -> Self {
        match was_ours {
            true => Self::Released,
            false => Self::NotOurs,
        }
    }

    fn from_unchecked_delete(was_deleted: bool) -> Self {
        match was_deleted {
            true => Self::DeletedUnchecked,
            false => Self::NotOurs,
        }
    }
}

/// Why a lock was not acquired. Either way the caller holds nothing.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LockError {
    /// The wait ended before the lock was acquired.
    #[error("the lock is busy")]
    Busy,
    /// The lock's store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why [`Lock::with_lock`] or [`Guard::reenter`] failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum GuardError {
    /// The lock was not acquired, so the work has not run.
    #[error(transparent)]
    Acquire(#[from] LockError),
    /// The lease ended while the lock was in use, so another holder may have overlapped.
    #[error("the lock's lease was lost")]
    LeaseLost,
    /// The store failed while the lock was held, so the lease may have been lost.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The lock does not support re-entry.
    #[error("this lock is not reentrant")]
    NotReentrant,
}
