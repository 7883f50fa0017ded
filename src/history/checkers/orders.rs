//! Checks a sale order by order. It finds what counts cannot: if the store loses one order and
//! sells another twice, every count is still right.
//!
//! Each line of a cart is checked as an order of its own, against the responses for the cart.

use std::collections::{BTreeMap, HashMap};

use super::Violation;
use crate::history::{FinalState, ItemHistory, OrderEvent, OrderHistory, OrderLog};

/// The event that placed an order, and how the order ended. `None` is an impossible sequence.
type RecordedOrder<'a> = (&'a OrderEvent, Option<FinalState>);

pub(super) fn check_orders(items: &[ItemHistory], log: &OrderLog) -> Vec<Violation> {
    // Ordered, so that the same history always gives the same list of violations.
    let mut by_key = BTreeMap::<(Option<&str>, &str), Vec<RecordedOrder>>::new();
    let mut units_sold = HashMap::<&str, u64>::new();
    for order @ (event, final_state) in collect_recorded_orders(&log.recorded) {
        by_key
            .entry((event.key.as_deref(), &event.sku))
            .or_default()
            .push(order);
        if let Some(final_state) = final_state {
            *units_sold.entry(&event.sku).or_default() +=
                final_state.count_sold_units(event.quantity);
        }
    }

    let mut violations = Vec::new();
    for ItemHistory { sku, store, .. } in items {
        if store.sold != units_sold.get(&**sku).copied().unwrap_or(0) {
            violations.push(Violation::Miscounted { sku: sku.clone() });
        }
    }
    for order in &log.placed {
        let recorded = by_key
            .remove(&(Some(&*order.key), &*order.sku))
            .unwrap_or_default();
        violations.extend(check_order(order, &recorded));
    }
    // No buyer sent the keys that are left.
    for (event, _) in by_key.into_values().flatten() {
        let order_id = event.order_id.clone();
        violations.push(Violation::UnexpectedOrder { order_id });
    }
    violations
}

fn collect_recorded_orders(events: &[OrderEvent]) -> impl Iterator<Item = RecordedOrder<'_>> {
    let mut events_by_line = HashMap::<(&str, &str), Vec<(&str, u64)>>::new();
    // Voiding a key changes no stock. If it cancels an order, that is a separate event.
    for event in events.iter().filter(|event| event.kind != "voided") {
        let line_events = events_by_line
            .entry((&event.order_id, &event.sku))
            .or_default();
        line_events.push((&event.kind, event.quantity));
    }
    let places_an_order = |event: &&OrderEvent| matches!(&*event.kind, "sold" | "held");
    let placements = events.iter().filter(places_an_order);
    placements.map(move |event| {
        (
            event,
            derive_final_state(&events_by_line[&(&*event.order_id, &*event.sku)]),
        )
    })
}

/// Derives a line's final state from the kind and the quantity of each of its events.
fn derive_final_state(line_events: &[(&str, u64)]) -> Option<FinalState> {
    let (&(first, quantity), mut rest) = line_events.split_first()?;
    if first == "held" {
        let extensions = rest.iter().take_while(|&&it| it == ("extended", quantity));
        rest = match rest[extensions.count()..] {
            [("cancelled" | "expired", units)] if units == quantity => {
                return Some(FinalState::Returned);
            }
            [("confirmed", units), ref later @ ..] if units == quantity => later,
            _ => return None,
        };
    } else if first != "sold" {
        return None;
    }
    let refunds = rest
        .iter()
        .map(|&(kind, units)| (kind == "refunded").then_some(units));
    match refunds.sum::<Option<u64>>()? {
        0 => Some(FinalState::Kept),
        units if units < quantity => Some(FinalState::PartlyRefunded(units)),
        units => (units == quantity).then_some(FinalState::Returned),
    }
}

/// Compares one buyer's order with the orders that the store has under the same key.
fn check_order(order: &OrderHistory, recorded: &[RecordedOrder]) -> Option<Violation> {
    let key = order.key.clone();
    if recorded.len() > 1 || order.ids.iter().any(|id| *id != order.ids[0]) {
        return Some(Violation::SoldTwice { key });
    }
    let Some(&(event, final_state)) = recorded.first() else {
        let was_confirmed = !matches!(order.final_state, FinalState::Refused | FinalState::Unknown);
        return was_confirmed.then_some(Violation::OrderLost { key });
    };
    let order_id = event.order_id.clone();
    let is_same_order =
        event.quantity == order.quantity && order.ids.iter().all(|id| *id == order_id);
    match (order.final_state, final_state) {
        (FinalState::Refused, _) => Some(Violation::UnexpectedOrder { order_id }),
        _ if !is_same_order => Some(Violation::OrderLost { key }),
        (FinalState::Unknown, Some(_)) => None,
        (observed, final_state) => {
            (Some(observed) != final_state).then_some(Violation::WrongFinalState { order_id })
        }
    }
}
