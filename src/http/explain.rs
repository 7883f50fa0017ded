//! The inventory's errors for a caller: which route, field, flag or command to use.

use super::problem::{Code, Problem};
use crate::inventory::{
    AdmissionError, Conflict, Error, InvalidEventId, OrderConflict, UnsafeSetting,
};
use crate::store::StoreError;

/// What went wrong and what to do about it, for a log line or the command line.
pub fn explain(error: &Error) -> String {
    format!("{error}{}", get_advice(error))
}

fn get_advice(error: &Error) -> &'static str {
    match error {
        Error::Line(_, error) => get_advice(error),
        Error::Admission(error) => get_operator_advice(error),
        Error::UnknownSku => "; create it with PUT /stock/{sku}",
        Error::SplitCart(..) => {
            "; give their SKUs the same {tag}, or create the shop with --partitions 1"
        }
        Error::Conflict(Conflict::ItemExists { .. }) => {
            "; restock it with POST /stock/{sku}/adjustments, or change its rules with PATCH"
        }
        Error::Conflict(Conflict::EmptyWindow) => "; check opens_at and closes_at",
        Error::Conflict(Conflict::Order(OrderConflict::RefundWindowExpired)) => {
            " (the shop's --refund-window, by default its --retention)"
        }
        Error::Conflict(Conflict::UnknownCursor(_) | Conflict::CursorBeforeGap(_)) => {
            "; compare your records with GET /stock, and start again without `after`"
        }
        Error::KeyReused | Error::KeyOverused { .. } | Error::KeyVoided => {
            "; send a new Idempotency-Key"
        }
        Error::Store(error) if error.server_code() == Some("CLUSTERDOWN") => {
            "; with cluster-require-full-coverage no, one dead shard does not stop the others"
        }
        _ => "",
    }
}

fn get_operator_advice(error: &AdmissionError) -> &'static str {
    match error {
        AdmissionError::ClusterNode { .. } => "; pass it as --cluster",
        AdmissionError::NotPrimary { .. } => "; if it is a sentinel, pass it as --sentinel",
        AdmissionError::NotDurable(UnsafeSetting::ConfigBlocked { .. }) => {
            "; allow that command, or pass --assume-durable if it has appendfsync always and \
             no-appendfsync-on-rewrite no"
        }
        AdmissionError::NotDurable(_) | AdmissionError::ReplicaNotDurable { .. } => {
            ", or pass --disposable if losing its data is acceptable"
        }
        AdmissionError::TooFewReplicas { .. } => {
            "; bring a replica back, or lower the count with --min-replicas"
        }
        AdmissionError::ReplicaDetached { .. } => {
            "; sales resume once it has synced, or is marked as down"
        }
        AdmissionError::HiddenReplica => {
            "; sales resume once it has synced. If it is gone, run SENTINEL RESET"
        }
        AdmissionError::WaitRefused => {
            "; allow it, or pass --min-replicas 0 if a failover may lose sales"
        }
        AdmissionError::FormatMismatch { stored, supported } if stored > supported => {
            "; use the newer version that wrote it"
        }
        AdmissionError::FormatMismatch { .. } | AdmissionError::DataLoss { .. } => {
            "; sales are stopped. Unless this is the wrong Redis or a replaced primary, run \
             `stocklock restore` with the same --postgres, or without a ledger `stocklock restore --accept-loss`"
        }
        AdmissionError::ForeignRedis | AdmissionError::ForeignLedger => {
            "; sales are stopped. Check the addresses and --prefix. If Redis lost the shop, run \
             `stocklock restore` on an empty Redis"
        }
        AdmissionError::LostKey { .. } => {
            "; sales are stopped. Run `stocklock restore` with the same flags"
        }
        AdmissionError::NotWriter => {
            "; it can be read, and cannot sell. If it replaces the other, run `stocklock restore --take-over`"
        }
        AdmissionError::HistoryIncomplete => {
            "; load a backup, or go on with the keys that remain: `stocklock restore --accept-loss`"
        }
        AdmissionError::UnsafeRebuild => {
            "; see `stocklock audit`. To take the events as right, pass --accept-loss"
        }
        AdmissionError::NotInRedis => {
            "; pass the Redis that `serve` uses, or run `stocklock restore` if it has lost the shop"
        }
        AdmissionError::Paused => "; if this lasts, run `stocklock restore` again",
        AdmissionError::OtherLedger | AdmissionError::LedgerBehind => {
            "; nothing is copied or trimmed. Check --postgres. To go on with this ledger, run \
             `stocklock restore`, with --accept-loss unless it has the start of this shop's history"
        }
        AdmissionError::LedgerIncomplete => {
            "; load Redis's newest backup, and run `stocklock restore --accept-loss` with an empty \
             database as --postgres"
        }
        AdmissionError::NoShop => "; check --prefix, and pass the stores that `serve` uses",
        AdmissionError::RetentionUnknown { .. } => {
            "; pass the --retention that its instances use, or start one of this version"
        }
        AdmissionError::LedgerRequired => {
            "; pass its --postgres, or give the ledger up with `stocklock configure --detach-ledger`"
        }
        AdmissionError::HistoryUnverified | AdmissionError::LedgerUnavailable { .. } => {
            "; sales start once Postgres can be reached"
        }
        AdmissionError::UnsafeDetach => {
            "; pass --postgres, after `stocklock restore` if Redis is behind it. If the ledger is \
             lost, pass --accept-loss"
        }
        AdmissionError::NoLedger => "; start with --postgres to read them",
        AdmissionError::PartitionCountMismatch { .. } => "; leave --partitions out",
        AdmissionError::RetentionMismatch { .. } => {
            "; leave --retention out, or change it with `stocklock configure`"
        }
        AdmissionError::RefundWindowMismatch { .. } => {
            "; leave --refund-window out, or change it with `stocklock configure`"
        }
        AdmissionError::Unchecked
        | AdmissionError::CheckFailed { .. }
        | AdmissionError::Loading
        | AdmissionError::RewritingAof
        | AdmissionError::ComparisonInterrupted
        | AdmissionError::DiskFailing => "",
    }
}

impl From<InvalidEventId> for Problem {
    fn from(error: InvalidEventId) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Line(sku, error) => return Self::from((**error).clone()).with_sku(sku),
            Error::BuyerRequired => {
                return Self::invalid("buyer", format_args!("is required, since {error}"));
            }
            Error::HoldTooLong { max_seconds } => {
                let reason = format!("must be at most {max_seconds}, the shop's --retention");
                return Self::invalid("hold_seconds", reason);
            }
            Error::SplitCart(..) => return Self::invalid("items", explain(&error)),
            Error::Conflict(Conflict::Order(OrderConflict::WrongStatus(status))) => {
                return Self::new(Code::Conflict, explain(&error)).with_order_status(*status);
            }
            Error::Conflict(Conflict::Order(OrderConflict::AmbiguousLine)) => {
                return Self::new(
                    Code::Conflict,
                    format!("{error}; say which to refund with items"),
                );
            }
            Error::Store(StoreError::Unknown(cause)) => {
                let advice =
                    "it may have taken effect; retry with the same Idempotency-Key to learn which";
                return Self::new(Code::OutcomeUnknown, format!("{advice} ({cause})"));
            }
            Error::Store(StoreError::Unavailable(_)) | Error::Admission(_) => Code::Unavailable,
            Error::UnknownSku => Code::UnknownSku,
            Error::UnknownOrder => Code::UnknownOrder,
            Error::SoldOut => Code::SoldOut,
            Error::LimitReached => Code::LimitReached,
            Error::SaleClosed => Code::SaleClosed,
            Error::KeyReused | Error::KeyOverused { .. } => Code::KeyReused,
            Error::Conflict(_) | Error::KeyVoided => Code::Conflict,
            Error::Overloaded | Error::HoldsExpiring | Error::TooManyHolds { .. } => {
                Code::Overloaded
            }
        };
        Self::new(code, explain(&error))
    }
}
