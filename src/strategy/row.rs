//! One row of the strategy table.

use serde::Serialize;

use super::context::{Context, Variant};
use super::server::Server;
use super::{Attempt, Error, Strategy};
use crate::lock::Properties;
use crate::store::BadAddress;

/// One strategy: what it is, and how to build it.
#[derive(Debug, Serialize)]
pub struct Row {
    pub name: &'static str,
    pub summary: &'static str,
    /// What a sale does, in plain words.
    pub steps: &'static [(Phase, &'static str)],
    /// The server that it needs. Every instance also has a Redis.
    pub server: Server,
    /// Where its stock is.
    pub stock_server: Server,
    pub accepts: Accepts,
    /// What its lock guarantees, if it has one.
    pub properties: Option<Properties>,
    pub variants: &'static [Variant],
    /// Whether it has the code that limits a customer to one, for the `coupon` lesson.
    #[serde(skip)]
    pub has_coupons: bool,
    /// Whether `stocklock matrix` plays it without `--strategies`.
    #[serde(skip)]
    pub is_in_default_matrix: bool,
    #[serde(skip)]
    pub waiting: Waiting,
    #[serde(skip)]
    pub(super) build: fn(&Context) -> BuildResult,
}

/// The default values of a row.
pub(super) const DEFAULTS: Row = Row {
    name: "",
    summary: "",
    steps: &[],
    server: Server::Redis,
    stock_server: Server::Redis,
    accepts: Accepts {
        key: false,
        lease: true,
        wait: true,
    },
    properties: None,
    variants: &[],
    has_coupons: true,
    is_in_default_matrix: true,
    waiting: Waiting::Unconfigurable,
    build: |_| Err(BuildError::NoServer),
};

pub(super) type BuildResult = Result<Box<dyn Strategy>, BuildError>;

#[derive(Debug, thiserror::Error)]
pub(super) enum BuildError {
    #[error("no server")]
    NoServer,
    #[error(transparent)]
    BadAddress(#[from] BadAddress),
}

/// How the next buyer gets the lock, which decides what settings can change that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    /// It polls, with `--retry` between two attempts.
    Polls,
    /// It is notified of a release, or handed the lock if `--handover` is on.
    Notified,
    /// It queues at a mutex or a server, or there is no lock.
    Unconfigurable,
}

/// A part of a sale.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Acquire,
    Read,
    Work,
    Write,
    Release,
}

/// The optional parameters of an [`Attempt`] that a strategy honours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Accepts {
    pub key: bool,
    pub lease: bool,
    pub wait: bool,
}

impl Row {
    /// The index of `phase` in its [steps](Self::steps), if it has one.
    pub fn find_step_index(&self, phase: Phase) -> Option<usize> {
        self.steps
            .iter()
            .position(|(step_phase, _)| *step_phase == phase)
    }

    /// Whether a buyer takes rows of units, and so reads no count of the stock.
    pub fn has_unit_rows(&self) -> bool {
        self.name.ends_with("skip-locked")
    }

    /// Where its lock is, if it has one that instances share.
    pub fn get_lock_server(&self) -> Server {
        match self.waiting {
            Waiting::Notified => Server::Redis,
            Waiting::Polls | Waiting::Unconfigurable => self.server,
        }
    }

    /// Whether its lock is on a server that can be kept apart from the stock, and replicated.
    pub fn has_lock_server(&self) -> bool {
        !self.get_lock_server().is_sql() && self.properties.is_some_and(|lock| lock.distributed)
    }

    /// Refuses a parameter that this strategy would have to ignore.
    pub(super) fn validate_attempt(&self, attempt: &Attempt) -> Result<(), Error> {
        let Accepts { key, lease, wait } = self.accepts;
        let (field, limitation) = if attempt.key.is_some() && !key {
            (
                "Idempotency-Key",
                "keeps no keys; atomic, batched and those with stock in SQL do",
            )
        } else if attempt.lease.is_some() && !lease {
            ("lease_ms", "has no lease that a request can set")
        } else if attempt.wait.is_some() && !wait {
            ("wait_ms", "has no lock to wait for")
        } else {
            return Ok(());
        };
        let reason = format!("{} {limitation}", self.name);
        Err(Error::Unsupported { field, reason })
    }
}
