//! Computes a partition's state from its events. The audit compares that state with Redis, and
//! `restore` writes it there.
//!
//! It takes two passes. The first finds the orders that change, so that the second need not keep
//! the unchanged sales, which are the majority.

use std::collections::{HashMap, HashSet};

use super::{
    EntryId, Event, EventId, EventKind, Identifier, Order, OrderConflict, OrderStatus, Rules,
    UnitCounts,
};

#[derive(Default)]
pub struct Replay {
    items: HashMap<Identifier, ItemState>,
    /// Items whose first events are missing, each with its earliest event. Their events are ignored.
    incomplete_items: HashMap<Identifier, EventId>,
    /// Open holds, and orders that have pending changes.
    orders: HashMap<EventId, Order>,
    pending_change_counts: HashMap<EventId, u32>,
    created_skus: HashSet<Identifier>,
}

#[derive(Clone, Copy, Default)]
pub struct ItemState {
    pub counts: UnitCounts,
    pub rules: Rules,
    pub initial_stock: i64,
    pub created_at: EntryId,
    /// `None` until an event records the item's rules.
    pub creation_digest: Option<u64>,
}

/// An event that is invalid after the events before it.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("{sku:?} was created again by event {event}")]
    DuplicateItem { sku: Identifier, event: EventId },
    #[error("order {order} was {} but never placed", kind.as_str())]
    UnknownOrder { order: EventId, kind: EventKind },
    #[error("order {order} was {} when it was {status:?} ({conflict})", kind.as_str())]
    InvalidTransition {
        order: EventId,
        kind: EventKind,
        status: OrderStatus,
        conflict: OrderConflict,
    },
}

impl Replay {
    /// The first pass.
    pub fn index_event(&mut self, event: &Event) {
        if let Some(order) = get_changed_order(event) {
            *self.pending_change_counts.entry(order).or_default() += 1;
        }
        for line in &event.lines {
            if event.kind == EventKind::Stocked {
                self.created_skus.insert(line.sku.clone());
            } else if event.kind != EventKind::Voided && !self.created_skus.contains(&line.sku) {
                self.incomplete_items
                    .entry(line.sku.clone())
                    .or_insert(event.id);
            }
        }
    }

    /// The second pass. Returns the order that `event` changed. An invalid event changes nothing.
    pub fn apply_event(&mut self, event: &Event) -> Result<Option<Order>, ReplayError> {
        let changed_order = match get_changed_order(event) {
            Some(id) => self.change_order(id, event)?,
            None => None,
        };
        if event.kind == EventKind::Held
            || event.kind == EventKind::Sold && self.pending_change_counts.contains_key(&event.id)
        {
            self.orders.insert(event.id, Order::new(event.clone()));
        }
        for line in &event.lines {
            if self.incomplete_items.contains_key(&line.sku) {
                continue;
            }
            if event.kind == EventKind::Stocked {
                let sku = line.sku.clone();
                if self.items.contains_key(&sku) {
                    return Err(ReplayError::DuplicateItem {
                        sku,
                        event: event.id,
                    });
                }
                let item = ItemState {
                    initial_stock: line.quantity,
                    created_at: event.id.entry,
                    ..ItemState::default()
                };
                self.items.insert(sku, item);
            }
            if let Some(item) = self.items.get_mut(&line.sku) {
                item.apply_line(event, line.quantity);
            }
        }
        Ok(changed_order)
    }

    pub fn items(&self) -> &HashMap<Identifier, ItemState> {
        &self.items
    }

    pub fn incomplete_items(&self) -> &HashMap<Identifier, EventId> {
        &self.incomplete_items
    }

    /// Whether the second pass has yet to reach a change to `order`.
    pub fn has_pending_changes(&self, order: EventId) -> bool {
        self.pending_change_counts.contains_key(&order)
    }

    pub fn list_open_holds(&self) -> impl Iterator<Item = &Order> {
        self.orders
            .values()
            .filter(|order| order.status == OrderStatus::Held)
    }

    /// The remaining units of `sku`. Negative if it is oversold.
    pub fn get_remaining(&self, sku: &Identifier) -> i64 {
        self.items
            .get(sku)
            .map_or(0, |item| item.counts.get_remaining())
    }

    fn change_order(&mut self, id: EventId, event: &Event) -> Result<Option<Order>, ReplayError> {
        let pending_count = self.pending_change_counts.remove(&id).unwrap_or(1) - 1;
        if pending_count > 0 {
            self.pending_change_counts.insert(id, pending_count);
        }
        let kind = event.kind;
        let Some(mut order) = self.orders.remove(&id) else {
            let mut skus = event.lines.iter().map(|line| &line.sku);
            return match skus.any(|sku| self.incomplete_items.contains_key(sku)) {
                true => Ok(None),
                false => Err(ReplayError::UnknownOrder { order: id, kind }),
            };
        };
        let status = order.status;
        let result = order.apply_event(event);
        if pending_count > 0 || order.status == OrderStatus::Held {
            self.orders.insert(id, order.clone());
        }
        match result {
            Ok(()) => Ok(Some(order)),
            Err(conflict) => Err(ReplayError::InvalidTransition {
                order: id,
                kind,
                status,
                conflict,
            }),
        }
    }
}

impl ItemState {
    fn apply_line(&mut self, event: &Event, quantity: i64) {
        self.counts += event.kind.get_unit_delta(quantity);
        let Some(detail) = &event.detail else { return };
        // A second creation digest comes from upgrading an old backup, whose rules are outdated.
        if detail.creation_digest.is_some() && self.creation_digest.is_some() {
            return;
        }
        self.creation_digest = self.creation_digest.or(detail.creation_digest);
        detail.rules.unwrap_or_default().apply_to(&mut self.rules);
    }
}

/// A `voided` event names its order, but another event changes it.
fn get_changed_order(event: &Event) -> Option<EventId> {
    event
        .changed_order
        .filter(|_| event.kind != EventKind::Voided)
}
