//! The inventory's errors. `http::explain` adds what a caller can do about each.

use std::time::Duration;

use humantime::format_duration;
use jiff::Timestamp;

use super::domain::{Conflict, EntryId, EventId, Identifier, InvalidEventId, OrderConflict};
use crate::store::{Cause, StoreError};

/// A refusal, which changed nothing, or a store failure, which says whether it may have.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("no item has this SKU")]
    UnknownSku,
    #[error("no order has this id")]
    UnknownOrder,
    #[error("fewer units remain than were asked for")]
    SoldOut,
    #[error("this order would take the buyer past the item's limit")]
    LimitReached,
    #[error("this item has a limit per buyer")]
    BuyerRequired,
    #[error("a hold may last at most {max_seconds} seconds")]
    HoldTooLong { max_seconds: u64 },
    #[error("the sale of this item is not open")]
    SaleClosed,
    #[error("this key was used for a different request")]
    KeyReused,
    #[error("this key has been used for {max_orders} orders, which is the limit")]
    KeyOverused { max_orders: u32 },
    #[error("this key has been voided")]
    KeyVoided,
    #[error("{0:?} and {1:?} are in different partitions, so they cannot be in one order")]
    SplitCart(Identifier, Identifier),
    /// The refusal of one line of a cart.
    #[error("{0:?}: {1}")]
    Line(Identifier, Box<Error>),
    #[error("too many orders are waiting")]
    Overloaded,
    #[error("the stock for this order may be in holds that have expired and are not yet ended")]
    HoldsExpiring,
    #[error("this partition already has {max_holds} open holds, the limit on a Cluster")]
    TooManyHolds { max_holds: u32 },
    #[error(transparent)]
    Conflict(#[from] Conflict),
    #[error(transparent)]
    Admission(#[from] AdmissionError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why the stores cannot serve a shop until an operator acts, or a server recovers.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum AdmissionError {
    #[error("Redis has not been checked yet")]
    Unchecked,
    #[error("Redis cannot be checked: {reason}")]
    CheckFailed { reason: String },
    #[error("Redis at {address} is a Cluster node")]
    ClusterNode { address: String },
    #[error("Redis at {address} is a replica, not a primary")]
    NotPrimary { address: String },
    #[error("Redis is loading its data")]
    Loading,
    #[error("Redis is rewriting its AOF, and may have none until that ends")]
    RewritingAof,
    #[error("Redis cannot write its AOF: its disk is full or failing")]
    DiskFailing,
    #[error("this Redis is not durable enough for a shop: {0}")]
    NotDurable(UnsafeSetting),
    #[error("Redis has {online} replicas online, and a sale needs {required}")]
    TooFewReplicas { online: u32, required: u32 },
    #[error("the replica at {address} could be promoted, and is not in sync with this primary")]
    ReplicaDetached { address: String },
    #[error(
        "Sentinel could promote a replica that has replica-announced no, and is not in sync with this primary"
    )]
    HiddenReplica,
    #[error("too few replicas are known to have an AOF on disk: {address}: {fault}")]
    ReplicaNotDurable {
        address: String,
        fault: ReplicaFault,
    },
    #[error("Redis refuses the command WAIT, so no replica can confirm a sale")]
    WaitRefused,
    #[error(
        "the data in Redis has format {stored}, and this version of stocklock uses format {supported}"
    )]
    FormatMismatch { stored: u32, supported: u32 },
    #[error("Redis has lost changes that were confirmed{}", format_loss(*.has_until, *.confirmed_until))]
    DataLoss {
        has_until: Option<Timestamp>,
        confirmed_until: Option<Timestamp>,
    },
    #[error("Redis has lost the key {key}, by eviction or deletion")]
    LostKey { key: String },
    #[error("this Redis is a copy: another one is the ledger's writer")]
    NotWriter,
    #[error("Redis now holds another shop under this prefix")]
    ForeignRedis,
    #[error("the shop is being restored or upgraded, or that was interrupted")]
    Paused,
    #[error("Redis changed while it was compared with the ledger")]
    ComparisonInterrupted,
    #[error("Redis and the ledger hold different shops under this prefix")]
    ForeignLedger,
    #[error("this is not the ledger that the shop has been using")]
    OtherLedger,
    #[error("the ledger lacks events that Redis has already trimmed")]
    LedgerBehind,
    #[error("the ledger lacks some of the shop's history, so Redis cannot be rebuilt from it")]
    LedgerIncomplete,
    #[error("some of the shop's events are lost, so its keys cannot be rebuilt from them")]
    HistoryIncomplete,
    #[error("Redis's records disagree with the events, and a rebuild could put sold units on sale")]
    UnsafeRebuild,
    #[error("this shop has a ledger, without which a rollback of Redis would go unnoticed")]
    LedgerRequired,
    #[error("the ledger has not responded, and nothing else shows that this Redis has every sale")]
    HistoryUnverified,
    #[error("only the ledger can show which shop this Redis should have: {reason}")]
    LedgerUnavailable { reason: String },
    #[error("nothing shows that this Redis has every sale that is in the ledger")]
    UnsafeDetach,
    #[error("older events have moved to the ledger")]
    NoLedger,
    #[error("neither Redis nor a ledger has a shop under this prefix")]
    NoShop,
    #[error("only the ledger has a shop under this prefix")]
    NotInRedis,
    #[error("this shop is in format {format}, which did not store its retention")]
    RetentionUnknown { format: u32 },
    #[error("this shop was created with {stored} partition{s}, and that cannot change", s = if *.stored == 1 { "" } else { "s" })]
    PartitionCountMismatch { stored: u8 },
    #[error("this shop's retention is {}", format_duration(*.stored))]
    RetentionMismatch { stored: Duration },
    #[error("this shop's refund window is {}", format_duration(*.stored))]
    RefundWindowMismatch { stored: Duration },
}

/// A Redis setting under which a confirmed sale could be lost.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum UnsafeSetting {
    #[error("its INFO lacks {field}, so that cannot be checked; use a Redis that shows it")]
    Hidden { field: &'static str },
    #[error("it refuses CONFIG GET, so {name} cannot be checked")]
    ConfigBlocked { name: &'static str },
    #[error(
        "maxmemory-policy is {policy}, so it could evict stock and orders; set it to noeviction"
    )]
    Eviction { policy: String },
    #[error(
        "appendonly is no, so a crash would lose sales; set appendonly yes and appendfsync always"
    )]
    NoAof,
    #[error("{name} is {value}, so a crash could lose the last sales; set it to {expected}")]
    DelayedSync {
        name: &'static str,
        value: String,
        expected: &'static str,
    },
}

/// Why a replica's acknowledgement does not prove that a write is on its disk.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ReplicaFault {
    #[error("it is loading its data")]
    Loading,
    #[error("it is rewriting its AOF, and may have none until that ends")]
    RewritingAof,
    #[error("it cannot write its AOF")]
    DiskFailing,
    #[error(transparent)]
    Setting(UnsafeSetting),
    #[error("{reason}")]
    Unreachable { reason: String },
    #[error("INFO timed out after {0:?}")]
    Timeout(Duration),
}

/// A store failure that the inventory detects itself. It becomes the cause of a [`StoreError`].
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the {record} record in Redis is damaged")]
    DamagedRecord { record: &'static str },
    #[error("a ledger row of entry {entry} is damaged")]
    DamagedLedgerRow { entry: EntryId },
    #[error("Redis at {address} has version {version}, which is older than 7.0")]
    OldRedis { address: String, version: String },
    #[error("connecting to Postgres timed out after {timeout:?}")]
    LedgerConnectTimeout { timeout: Duration },
    #[error("ledger lookup for order {order_id} timed out after {timeout:?}")]
    LedgerLookupTimeout {
        order_id: EventId,
        timeout: Duration,
    },
    #[error("{count} expired holds cannot be ended: {first}")]
    HoldsNotEnded { count: usize, first: Error },
    #[error("another restore has taken over, or Redis has failed over")]
    RestoreSuperseded,
    #[error("{operation} was interrupted by a concurrent change in each of {attempts} attempts")]
    RetriesExhausted {
        operation: &'static str,
        attempts: usize,
    },
    #[error("unreadable data in Redis: {0}")]
    Unreadable(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("too few Redis replicas acknowledged it in time")]
    NotReplicated,
    #[error("the request was interrupted")]
    Interrupted,
    #[error("some partitions applied the request, and one failed: {0}")]
    PartlyApplied(#[source] Error),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Store(fault.into())
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unreadable(_)
            | Fault::NotReplicated
            | Fault::Interrupted
            | Fault::PartlyApplied(_) => Self::Unknown(Cause::from_error(fault)),
            Fault::DamagedRecord { .. }
            | Fault::DamagedLedgerRow { .. }
            | Fault::OldRedis { .. }
            | Fault::LedgerConnectTimeout { .. }
            | Fault::LedgerLookupTimeout { .. }
            | Fault::HoldsNotEnded { .. }
            | Fault::RestoreSuperseded
            | Fault::RetriesExhausted { .. } => Self::Unavailable(Cause::from_error(fault)),
        }
    }
}

impl From<OrderConflict> for Error {
    fn from(conflict: OrderConflict) -> Self {
        Self::Conflict(conflict.into())
    }
}

impl From<InvalidEventId> for Error {
    fn from(_: InvalidEventId) -> Self {
        Self::UnknownOrder
    }
}

impl Error {
    /// The failure of a step that changes nothing even if it ran, such as a read.
    pub fn without_effect(self) -> Self {
        match self {
            Self::Store(error) => error.without_effect().into(),
            refusal => refusal,
        }
    }

    /// Whether it may end without an operator.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Admission(error) => error.is_transient(),
            error => matches!(error, Self::Store(_)),
        }
    }

    pub(super) fn from_damaged(record: &'static str) -> Self {
        Fault::DamagedRecord { record }.into()
    }

    pub(super) fn from_unreadable(
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Fault::Unreadable(cause.into()).into()
    }
}

impl AdmissionError {
    /// Whether it shows that the instance was started with the wrong stores or settings.
    pub(super) fn prevents_startup(&self) -> bool {
        matches!(
            self,
            Self::ClusterNode { .. }
                | Self::NotPrimary { .. }
                | Self::NotDurable(_)
                | Self::FormatMismatch { .. }
                | Self::WaitRefused
                | Self::OtherLedger
                | Self::LedgerBehind
                | Self::LedgerRequired
        )
    }

    /// Whether it may end without an operator.
    pub(super) fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Unchecked
                | Self::CheckFailed { .. }
                | Self::Loading
                | Self::RewritingAof
                | Self::ComparisonInterrupted
                | Self::HistoryUnverified
                | Self::LedgerUnavailable { .. }
                | Self::TooFewReplicas { .. }
                | Self::ReplicaDetached { .. }
                | Self::HiddenReplica
                | Self::ReplicaNotDurable { .. }
                | Self::NotPrimary { .. }
                | Self::Paused
        )
    }
}

fn format_loss(has_until: Option<Timestamp>, confirmed_until: Option<Timestamp>) -> String {
    let confirmed = confirmed_until.map(|time| format!(" up to {time}"));
    let stored = match has_until {
        Some(time) => format!("its newest change is from {time}"),
        None => "it is empty".to_owned(),
    };
    format!("{} ({stored})", confirmed.unwrap_or_default())
}
