//! The order record: the JSON in the table `orders`, for an order that changed after it was placed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::inventory::domain::{Event, Order, OrderStatus};

#[derive(Serialize, Deserialize)]
struct OrderRecord {
    status: OrderStatus,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    refunded: Vec<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    written_off: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    /// Set for an extended hold, which may outlive its event in the stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    placed: Option<Event>,
}

/// Empty if `order` is unchanged since it was placed.
pub fn encode(order: &Order) -> String {
    let initial = Order::new(order.placed.clone());
    if *order == initial {
        return String::new();
    }
    let record = OrderRecord {
        status: order.status,
        refunded: order.refunded.clone(),
        written_off: order.is_written_off,
        expires_at: order
            .expires_at
            .filter(|_| order.expires_at != initial.expires_at),
        placed: (order.status == OrderStatus::Held).then_some(initial.placed),
    };
    serde_json::to_string(&record).expect("plain data always serialises")
}

pub fn decode(placed: Event, record: &str) -> serde_json::Result<Order> {
    let record: OrderRecord = serde_json::from_str(record)?;
    Ok(Order {
        status: record.status,
        expires_at: record.expires_at.or(placed.get_expiry()),
        refunded: record.refunded,
        is_written_off: record.written_off,
        placed,
    })
}

/// Whether two records allow the same changes. An order that has ended allows none, and older
/// formats stored only its status.
pub fn is_equivalent(a: &[u8], b: &[u8]) -> bool {
    let [a_status, b_status] = [a, b].map(|record| {
        let status = serde_json::from_slice::<OrderRecord>(record).ok()?.status;
        matches!(status, OrderStatus::Cancelled | OrderStatus::Expired).then_some(status)
    });
    a == b || a_status.is_some() && a_status == b_status
}

/// The event that placed the order, if `record` includes it.
pub fn decode_placing_event(record: &str) -> Option<Event> {
    serde_json::from_str::<OrderRecord>(record).ok()?.placed
}
