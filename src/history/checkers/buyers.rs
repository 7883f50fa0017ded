//! Checks, in a timeline, each buyer's outcome.

use std::collections::{HashMap, HashSet};

use super::Violation;
use crate::history::{EventKind, TimelineEvent};

pub(super) fn check_buyers(timeline: &[TimelineEvent]) -> Vec<Violation> {
    let mut customer_by_buyer = HashMap::new();
    let mut buyers_with_sale = HashSet::new();
    let mut customers_with_coupon = HashSet::new();
    let mut violations = Vec::new();
    for (event, current) in timeline.iter().enumerate() {
        match current.kind {
            EventKind::Identified { customer } => {
                _ = customer_by_buyer.insert(current.buyer, customer)
            }
            EventKind::Wrote { .. } => {
                if !buyers_with_sale.insert(current.buyer) {
                    violations.push(Violation::WroteTwice { event });
                }
                if (customer_by_buyer.get(&current.buyer))
                    .is_some_and(|&it| !customers_with_coupon.insert(it))
                {
                    violations.push(Violation::OverLimit { event });
                }
            }
            _ if buyers_with_sale.contains(&current.buyer)
                && (current.kind.is_response("sold_out")
                    || current.kind.is_response("limit_reached")) =>
            {
                violations.push(Violation::SaleDenied { event });
            }
            _ if current.kind.is_response("sold_out") && current.remaining > 0 => {
                violations.push(Violation::EarlySoldOut { event });
            }
            _ => {}
        }
    }
    violations
}
