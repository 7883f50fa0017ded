//! The order state machine. The shop, the audit and `restore` all use it.
//!
//! ```text
//! held ──confirmed──> sold ──refunded (the last unit)──> cancelled
//!  │ ╰─extended         ╰─refunded (some units)
//!  ├──cancelled──> cancelled
//!  ╰──expired────> expired
//! ```

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Event, EventDetail, EventKind, Line, to_timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrderStatus {
    /// Its units are reserved until it is confirmed, cancelled or expires.
    Held,
    /// It was sold, directly or by confirming a hold, and some units are not refunded.
    Sold,
    /// All its units were returned on request.
    Cancelled,
    /// Its units were returned because the hold expired.
    Expired,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Order {
    pub placed: Event,
    pub status: OrderStatus,
    /// If it was placed as a hold, when that expires or would have expired.
    pub expires_at: Option<Timestamp>,
    /// The units refunded of each line. Empty until the first refund.
    pub refunded: Vec<i64>,
    /// Whether the units of its last refund were written off.
    pub is_written_off: bool,
}

/// A requested change to an order.
#[derive(Debug, Clone)]
pub enum OrderAction {
    Confirm,
    /// Ends a hold or refunds a sale, whichever it is.
    Cancel,
    /// Ends a hold, and never touches a sale.
    Release,
    /// The hold lasts at least this many seconds from now.
    Extend(u32),
    Refund(Refund),
    /// Only ends an expired hold, which every other action does first.
    Expire,
}

#[derive(Debug, Clone, Serialize)]
pub struct Refund {
    pub part: RefundPart,
    /// If not, the units are written off.
    pub restock: bool,
}

/// The variants' names are stored, as part of a refund's digest.
#[derive(Debug, Clone, Serialize)]
pub enum RefundPart {
    #[serde(rename = "AllThatIsLeft")]
    Remainder,
    /// Units of an order that has one line.
    Units(i64),
    Lines(Vec<Line>),
}

/// Why an action does not apply to an order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum OrderConflict {
    #[error("{}", match .0 {
        OrderStatus::Held => "this order is a hold, not a sale",
        OrderStatus::Sold => "this order is a sale, not a hold",
        OrderStatus::Cancelled => "this order was cancelled",
        OrderStatus::Expired => "this hold has expired",
    })]
    WrongStatus(OrderStatus),
    #[error("this order is older than the refund window")]
    RefundWindowExpired,
    #[error("this would refund more of an item than the order has left")]
    ExcessRefund,
    #[error("this order has several lines")]
    AmbiguousLine,
}

impl Order {
    pub fn new(placed: Event) -> Self {
        Self {
            status: if placed.kind == EventKind::Held {
                OrderStatus::Held
            } else {
                OrderStatus::Sold
            },
            expires_at: placed.get_expiry(),
            refunded: Vec::new(),
            is_written_off: false,
            placed,
        }
    }

    /// The state transitions. An event that is invalid in the current state changes nothing.
    pub fn apply_event(&mut self, event: &Event) -> Result<(), OrderConflict> {
        match (self.status, event.kind) {
            (OrderStatus::Sold, EventKind::Refunded) => return self.apply_refund(event),
            (OrderStatus::Held, EventKind::Extended) => self.expires_at = event.get_expiry(),
            (OrderStatus::Held, EventKind::Confirmed) => self.status = OrderStatus::Sold,
            (OrderStatus::Held, EventKind::Cancelled) => self.status = OrderStatus::Cancelled,
            (OrderStatus::Held, EventKind::Expired) => self.status = OrderStatus::Expired,
            (status, _) => return Err(OrderConflict::WrongStatus(status)),
        }
        Ok(())
    }

    /// Applies `action` at `now_ms`, and returns the resulting events. A refused action can still
    /// produce one: the end of an expired hold.
    pub fn apply_action(
        &mut self,
        action: &OrderAction,
        now_ms: i64,
        refund_window_ms: i64,
    ) -> (Vec<Event>, Result<(), OrderConflict>) {
        let mut events = Vec::new();
        if self.status == OrderStatus::Held && self.expires_at <= Some(to_timestamp(now_ms)) {
            events.push(self.create_event(EventKind::Expired, self.placed.lines.clone()));
            self.status = OrderStatus::Expired;
        }
        // A hold became a sale by its end at the latest.
        let sold_by = self.expires_at.unwrap_or(self.placed.id.get_time());
        let can_refund = now_ms - sold_by.as_millisecond() <= refund_window_ms;
        let result = self.plan_event(action, now_ms).and_then(|event| {
            let Some(event) = event else { return Ok(()) };
            if event.kind == EventKind::Refunded && self.status == OrderStatus::Sold && !can_refund
            {
                return Err(OrderConflict::RefundWindowExpired);
            }
            self.apply_event(&event)?;
            let lines = event.lines.iter().filter(|_| self.is_written_off);
            let write_offs: Vec<_> = lines
                .map(|it| Event::for_item(EventKind::Adjusted, &it.sku, -it.quantity))
                .collect();
            events.extend([event].into_iter().chain(write_offs));
            Ok(())
        });
        (events, result)
    }

    /// The event that `action` requires, or `None` if the order is already in the requested state.
    fn plan_event(
        &self,
        action: &OrderAction,
        now_ms: i64,
    ) -> Result<Option<Event>, OrderConflict> {
        use OrderStatus::{Cancelled, Expired, Held, Sold};
        let create_for_all_lines = |kind| self.create_event(kind, self.placed.lines.clone());
        let was_refunded = !self.refunded.is_empty();
        Ok(match (action, self.status) {
            (OrderAction::Expire, _)
            | (OrderAction::Confirm, Sold)
            | (OrderAction::Cancel, Cancelled | Expired) => None,
            (OrderAction::Release, Cancelled | Expired) if !was_refunded => None,
            (OrderAction::Confirm, _) => Some(create_for_all_lines(EventKind::Confirmed)),
            (OrderAction::Cancel, Held) | (OrderAction::Release, _) => {
                Some(create_for_all_lines(EventKind::Cancelled))
            }
            (OrderAction::Cancel, Sold) => {
                Some(self.create_event(EventKind::Refunded, self.get_unrefunded_lines()))
            }
            (OrderAction::Extend(seconds), status) => {
                let expires_at = Some(to_timestamp(now_ms + i64::from(*seconds) * 1000));
                let detail = EventDetail {
                    expires_at,
                    ..EventDetail::default()
                };
                (status != Held || expires_at > self.expires_at)
                    .then(|| create_for_all_lines(EventKind::Extended).with_detail(detail))
            }
            (OrderAction::Refund(Refund { part, restock }), status) => {
                let is_repeated =
                    status == Cancelled && was_refunded && self.is_written_off != *restock;
                let lines = match (part, &self.placed.lines[..]) {
                    (RefundPart::Remainder, _) if is_repeated => return Ok(None),
                    (RefundPart::Remainder, _) => self.get_unrefunded_lines(),
                    (RefundPart::Lines(lines), _) => lines.clone(),
                    (&RefundPart::Units(quantity), [line]) => vec![Line {
                        quantity,
                        ..line.clone()
                    }],
                    (RefundPart::Units(_), _) => return Err(OrderConflict::AmbiguousLine),
                };
                let event = self.create_event(EventKind::Refunded, lines);
                Some(match restock {
                    true => event,
                    false => event.with_detail(EventDetail {
                        written_off: true,
                        ..EventDetail::default()
                    }),
                })
            }
        })
    }

    fn apply_refund(&mut self, event: &Event) -> Result<(), OrderConflict> {
        let lines = &self.placed.lines;
        let mut refunded = self.refunded.clone();
        refunded.resize(lines.len(), 0);
        for Line { sku, quantity } in &event.lines {
            let index = lines.iter().position(|line| line.sku == *sku);
            let fits = |&index: &usize| refunded[index] + quantity <= lines[index].quantity;
            let index = index.filter(fits).ok_or(OrderConflict::ExcessRefund)?;
            refunded[index] += quantity;
        }
        self.refunded = refunded;
        self.is_written_off = event
            .detail
            .as_ref()
            .is_some_and(|detail| detail.written_off);
        if self.get_unrefunded_lines().is_empty() {
            self.status = OrderStatus::Cancelled;
        }
        Ok(())
    }

    fn get_unrefunded_lines(&self) -> Vec<Line> {
        let mut lines = self.placed.lines.clone();
        for (line, refunded) in lines.iter_mut().zip(&self.refunded) {
            line.quantity -= refunded;
        }
        lines.retain(|line| line.quantity > 0);
        lines
    }

    fn create_event(&self, kind: EventKind, lines: Vec<Line>) -> Event {
        Event {
            buyer: self.placed.buyer.clone(),
            key: self.placed.key.clone(),
            is_cart: self.placed.is_cart,
            changed_order: Some(self.placed.id),
            ..Event::new(kind, lines)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Identifier;
    use super::*;
    use crate::inventory::storage::order_record;

    fn create_line(sku: &str, quantity: i64) -> Line {
        let sku = Identifier::new(sku).unwrap();
        Line { sku, quantity }
    }

    fn generate_action() -> impl Strategy<Value = OrderAction> {
        let lines = prop::collection::vec(
            ("[abc]", 1..4_i64).prop_map(|(sku, units)| create_line(&sku, units)),
            1..3,
        );
        let part = prop_oneof![
            Just(RefundPart::Remainder),
            Just(RefundPart::Units(1)),
            lines.prop_map(RefundPart::Lines)
        ];
        prop_oneof![
            Just(OrderAction::Confirm),
            Just(OrderAction::Cancel),
            Just(OrderAction::Release),
            Just(OrderAction::Expire),
            (1..4_u32).prop_map(OrderAction::Extend),
            (part, any::<bool>())
                .prop_map(|(part, restock)| OrderAction::Refund(Refund { part, restock })),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn no_unit_returns_twice_and_no_status_goes_back(
            is_hold: bool,
            actions in prop::collection::vec((generate_action(), 0..900_i64), 0..10),
        ) {
            let kind = if is_hold { EventKind::Held } else { EventKind::Sold };
            let placed = Event { hold_seconds: 2 * u32::from(is_hold), ..Event::new(kind, vec![create_line("a", 3), create_line("b", 2)]) };
            let mut order = Order::new(placed.clone());
            let mut replayed = order.clone();
            let mut now_ms = 0;
            let mut taken = [3, 2];
            for (action, elapsed_ms) in actions {
                now_ms += elapsed_ms;
                let before = order.clone();
                let (events, result) = order.apply_action(&action, now_ms, 4000);
                prop_assert!(result.is_ok() || events.iter().all(|event| event.kind == EventKind::Expired));
                for event in events.iter().filter(|event| event.kind != EventKind::Adjusted) {
                    replayed.apply_event(event).unwrap();
                    for line in &event.lines {
                        taken[usize::from(&*line.sku == "b")] -= event.kind.get_unit_delta(line.quantity).get_remaining();
                    }
                }
                let is_final = |status| matches!(status, OrderStatus::Cancelled | OrderStatus::Expired);
                prop_assert_eq!(&replayed, &order);
                prop_assert!(taken.iter().all(|&units| units >= 0));
                prop_assert_eq!(taken == [0, 0], is_final(order.status));
                prop_assert!(!is_final(before.status) || order == before);
                prop_assert!(order.status != OrderStatus::Held || before.status == OrderStatus::Held);
                // A refund that succeeds has the effect on the stock that it asked for.
                if let (OrderAction::Refund(refund), Ok(())) = (&action, result) {
                    prop_assert_eq!(order.is_written_off, !refund.restock);
                }
                prop_assert!(order.expires_at >= before.expires_at);
                prop_assert!(!matches!(action, OrderAction::Release) || order.refunded == before.refunded);
                if order != Order::new(placed.clone()) {
                    prop_assert_eq!(&order_record::decode(placed.clone(), &order_record::encode(&order)).unwrap(), &order);
                }
            }
        }
    }
}
