//! Named steps at which a lesson can observe a request, and suspend it.
//!
//! Code calls [`reach`] at each step. Outside a lesson no observer is set, and that costs one
//! task-local lookup.

use std::sync::Arc;

use async_trait::async_trait;

tokio::task_local! {
    static CURRENT: Probe;
}

/// A point that a request passes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
pub enum Step {
    /// The buyer has chosen this segment of the stock, counting from 0.
    Picked(u16),
    /// A command that takes the lock has succeeded. `setnx-expire` has two.
    LockWritten,
    /// The lock is taken, so the caller will wait or fail. Reached after each failed attempt.
    Waiting,
    /// A renewal is about to be sent.
    Renewing,
    /// The store accepted the renewal.
    Renewed,
    /// The holder has detected that its lease is lost.
    LeaseLost,
    /// The lock is held, with this fencing token if it gives one.
    Acquired(Option<u64>),
    /// The stock had already seen the holder's token, and the lock gave it this higher one.
    TokenRaised(u64),
    /// The holder has taken its own lock a second time.
    Reentered,
    /// The holder found no pooled connection to read with.
    Starved,
    /// The customer was looked up, and has a coupon already or not.
    Checked(bool),
    /// The stock was read, and this many units remained.
    Read(u64),
    /// The work is done, and the write is about to be sent.
    Writing,
    /// The order has the SQL connection with this id.
    Connected(u64),
    /// The row of this SKU of a cart was updated, and is locked until the commit.
    Updated(String),
    /// The transaction's writes are sent, and its commit is next.
    Committing,
    /// The database rolled the transaction back to break a deadlock.
    Deadlocked,
    /// The stock was written, and this many units remain.
    Wrote(u64),
    /// The store rejected the access, because another request had changed the record.
    Refused,
    /// The store has acknowledged the release.
    Released,
    /// The release failed or timed out, so the lock may still be held.
    ReleaseFailed,
}

/// Observes one request.
#[async_trait]
pub trait Observer: Send + Sync {
    /// Called at each step. The calling task is suspended until this returns.
    async fn reached(&self, step: Step);

    fn get_role(&self) -> Role {
        Role::default()
    }
}

/// A lesson's options for one request.
#[derive(Debug, Clone, Copy, Default)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
pub struct Role {
    /// Its work calls code that takes the same lock again.
    pub reenters: bool,
    /// The segment to try first, counting from 0.
    pub first_segment: Option<u16>,
    /// It orders a coupon for this customer, who may have only one.
    pub customer: Option<u32>,
    /// It orders these two items in this order. See [`format_cart_sku`].
    pub cart: Option<[u8; 2]>,
    /// The client name for its Redis commands. Buyers share a connection, so a proxy needs this to
    /// attribute each command. A renewal uses it in lower case.
    pub signs_commands_as: Option<char>,
}

/// An observer, or none, in a form that can be moved to another task.
#[derive(Clone, Default)]
pub struct Probe {
    observer: Option<Arc<dyn Observer>>,
    is_renewal: bool,
}

impl Probe {
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self {
            observer: Some(observer),
            is_renewal: false,
        }
    }

    /// The probe of the running task.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The same probe, for a renewal that runs concurrently with the request.
    pub fn into_renewal(self) -> Self {
        Self {
            is_renewal: true,
            ..self
        }
    }

    /// Runs `work` with this as its probe. To propagate the probe to a new task, spawn
    /// `Probe::current().scope(work)`.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Reports `step`, and waits until the observer resumes the caller.
    pub async fn reach(&self, step: Step) {
        if let Some(observer) = &self.observer {
            observer.reached(step).await;
        }
    }
}

/// The running task's role in a lesson. Outside a lesson, it is the default.
pub fn get_role() -> Role {
    let role = CURRENT.try_with(|probe| {
        let mut role = probe.observer.as_ref()?.get_role();
        if probe.is_renewal {
            role.signs_commands_as = role.signs_commands_as.map(|it| it.to_ascii_lowercase());
        }
        Some(role)
    });
    role.ok().flatten().unwrap_or_default()
}

/// Whether the running task has an observer.
pub fn is_observed() -> bool {
    CURRENT
        .try_with(|probe| probe.observer.is_some())
        .unwrap_or(false)
}

/// The SKU of a lesson's item `number`, counting from 1.
pub fn format_cart_sku(number: u8) -> String {
    format!("product_{number:03}")
}

/// Reports `step` to the running task's observer, if it has one.
pub async fn reach(step: Step) {
    Probe::current().reach(step).await;
}
