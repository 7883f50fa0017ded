//! Sales, holds and adjustments, which `deduct.lua` decides a batch at a time.

use serde::Deserialize;

use super::stock_index::StockIndex;
use crate::inventory::Error;
use crate::inventory::domain::{ClockSkew, Conflict, Event, EventKind, IdempotencyKey, MAX_STOCK};
use crate::inventory::storage::keys::MAX_HOLDS_ON_CLUSTER;
use crate::inventory::storage::legacy::LegacyFormat;
use crate::inventory::storage::msgpack::{StringTable, ValueList, append_event};
use crate::inventory::storage::records::get_lua_index;
use crate::inventory::storage::records::idempotency::{self, RequestId};
use crate::inventory::storage::records::item::ItemRecord;
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Mutation, Operation, use_script};
use crate::store::ScriptCall;

/// One sale, hold or adjustment.
pub struct Deduction {
    /// The event that is written if it is accepted.
    pub event: Event,
    /// The id of its idempotency record.
    request_id: RequestId,
    /// Another record that can have an earlier use of its key.
    alias_id: Option<RequestId>,
    expected_stocked: Option<i64>,
}

/// A batch of deductions, packed for the script.
pub struct Deduct {
    parameters: ValueList,
    stock: (ValueList, ValueList),
    request_ids: ValueList,
    events: Vec<u8>,
    requests: ValueList,
}

pub struct DeductOutput {
    /// These two are 0 unless a refusal is due to holds.
    pub now_ms: i64,
    pub next_expiry_ms: i64,
    /// Read only if a decision may be about a hold.
    pub clock_skew: ClockSkew,
    /// One for each deduction, in order.
    pub decisions: Vec<Decision>,
}

pub enum Decision {
    /// With the remaining stock after each line.
    Accepted(Vec<u64>),
    /// With the idempotency entries of the earlier uses of its key.
    Duplicate(Vec<u8>),
    Refused {
        refusal: Refusal,
        line_index: usize,
        /// Whether the end of open holds could lift the refusal.
        is_due_to_holds: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    UnknownSku,
    Damaged,
    SoldOut,
    LimitReached,
    SaleClosed,
    BuyerRequired,
    TooManyHolds,
    HoldTooLong,
    KeyOverused,
    BelowZero,
    TooMuchStock,
    StockChanged,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum RawDecision<'a> {
    AcceptedLine(u64),
    Refused(Refusal),
    AcceptedCart(Vec<u64>),
    RefusedLine(Refusal, usize),
    Duplicate(#[serde(borrow)] (&'a [u8],)),
}

impl Deduction {
    pub fn new(
        mut event: Event,
        key: Option<IdempotencyKey>,
        expected_stocked: Option<i64>,
        legacy_format: Option<&dyn LegacyFormat>,
    ) -> Self {
        let key_alias = legacy_format.and_then(|format| format.get_key_alias(key.as_ref()?));
        let key_alias = key_alias.cloned();
        event.key = key.map(|key| key.text);
        let alias_id = match (key_alias, &event.key) {
            (Some(alias), _) => idempotency::derive_event_id(&Event {
                key: Some(alias),
                ..event.clone()
            }),
            (None, Some(key)) if event.kind == EventKind::Adjusted => {
                Some(idempotency::derive_order_key_id(key))
            }
            (None, _) => None,
        };
        Self {
            request_id: idempotency::derive_event_id(&event)
                .unwrap_or_else(idempotency::generate_request_id),
            event,
            alias_id,
            expected_stocked,
        }
    }

    /// Adds the request's values to the script's refusal code.
    pub fn explain_refusal(
        &self,
        refusal: Refusal,
        line_index: usize,
        max_hold_seconds: u64,
    ) -> Error {
        let line = &self.event.lines[line_index];
        let delta = line.quantity;
        let error = match refusal {
            Refusal::TooManyHolds => {
                return Error::TooManyHolds {
                    max_holds: MAX_HOLDS_ON_CLUSTER,
                };
            }
            Refusal::KeyOverused => {
                return Error::KeyOverused {
                    max_orders: idempotency::MAX_KEY_USES,
                };
            }
            Refusal::HoldTooLong => {
                return Error::HoldTooLong {
                    max_seconds: max_hold_seconds,
                };
            }
            Refusal::UnknownSku => Error::UnknownSku,
            Refusal::Damaged => Error::from_damaged("item"),
            Refusal::SoldOut => Error::SoldOut,
            Refusal::LimitReached => Error::LimitReached,
            Refusal::SaleClosed => Error::SaleClosed,
            Refusal::BuyerRequired => Error::BuyerRequired,
            Refusal::BelowZero => Conflict::BelowZero { delta }.into(),
            Refusal::TooMuchStock => Conflict::TooMuchStock { delta }.into(),
            Refusal::StockChanged => {
                let expected = self.expected_stocked.unwrap_or_default();
                Conflict::StockChanged { expected }.into()
            }
        };
        match self.event.is_cart {
            true => Error::Line(line.sku.clone(), error.into()),
            false => error,
        }
    }
}

impl Deduct {
    pub fn new<'a>(
        deductions: impl ExactSizeIterator<Item = &'a Deduction>,
        partition: u8,
        is_cluster: bool,
        max_hold_seconds: u64,
        is_resend: bool,
    ) -> Self {
        let mut stock = StockIndex::default();
        let mut request_ids = StringTable::with_capacity(deductions.len());
        let mut events = Vec::with_capacity(96 * deductions.len());
        let mut requests = ValueList::with_capacity(40 * deductions.len());
        // These two buffers are reused for each deduction.
        let mut identity = Vec::new();
        let mut other_lines = ValueList::default();

        for deduction in deductions {
            let event = &deduction.event;
            append_event(&mut events, event);
            identity.clear();
            idempotency::append_identity(&mut identity, event);
            let counter = match event.kind {
                EventKind::Sold => get_lua_index!(ItemRecord, sold),
                EventKind::Held => get_lua_index!(ItemRecord, held),
                _ => get_lua_index!(ItemRecord, stocked),
            };
            requests.push_integers(&[
                counter,
                event.hold_seconds.into(),
                deduction.expected_stocked.unwrap_or(-1),
                events.len() as i64,
                request_ids.intern(Some(&deduction.request_id)),
                request_ids.intern(deduction.alias_id.as_ref()),
            ]);
            requests.push_string(&identity);

            other_lines.clear();
            let mut list = &mut requests;
            for line in &event.lines {
                let (item_index, buyer_index) = stock.intern(&line.sku, event.buyer.as_deref());
                list.push_integers(&[item_index, line.quantity, buyer_index]);
                list = &mut other_lines;
            }
            requests.push_string(&other_lines);
        }

        // A retention shorter than the resend window must not make a resend look new.
        let min_lifetime_ms = if is_resend {
            idempotency::MIN_LIFETIME_MS
        } else {
            0
        };
        let max_holds = if is_cluster { MAX_HOLDS_ON_CLUSTER } else { 0 };
        let mut parameters = ValueList::with_capacity(32);
        parameters.push_integers(&[
            partition.into(),
            min_lifetime_ms,
            MAX_STOCK.cast_signed(),
            max_holds.into(),
            max_hold_seconds.cast_signed(),
        ]);
        Self {
            parameters,
            stock: stock.into_arguments(),
            request_ids: request_ids.into_list(),
            events,
            requests,
        }
    }
}

impl Mutation for Deduct {}

impl Operation for Deduct {
    type Output = DeductOutput;
    const IS_BACKGROUND: bool = false;
    use_script!("deduct.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg((
            self.parameters,
            self.stock,
            self.request_ids,
            self.events,
            self.requests,
        ))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<DeductOutput, Error> {
        let (now_ms, next_expiry_ms, clock_skew, blocked_indexes, decisions): (
            _,
            _,
            _,
            Vec<usize>,
            Vec<RawDecision>,
        ) = body.deserialize()?;
        let decisions = decisions.into_iter().enumerate().map(|(index, decision)| {
            let build_refusal = |refusal, line_index| Decision::Refused {
                refusal,
                line_index,
                is_due_to_holds: blocked_indexes.binary_search(&index).is_ok(),
            };
            match decision {
                RawDecision::AcceptedLine(remaining) => Decision::Accepted(vec![remaining]),
                RawDecision::AcceptedCart(remaining) => Decision::Accepted(remaining),
                RawDecision::Refused(refusal) => build_refusal(refusal, 0),
                RawDecision::RefusedLine(refusal, line_index) => build_refusal(refusal, line_index),
                RawDecision::Duplicate((entries,)) => Decision::Duplicate(entries.to_vec()),
            }
        });
        Ok(DeductOutput {
            now_ms,
            next_expiry_ms,
            clock_skew,
            decisions: decisions.collect(),
        })
    }
}
