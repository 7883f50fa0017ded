//! Evaluates every property on a timeline, and finds the event that first violates each.

use serde::{Deserialize, Serialize};

use super::verdict::Verdict;
use super::{Violation, check_timeline, conclusiveness, stock};
use crate::history::{EventKind, ItemHistory, TimelineEvent};

/// An invariant that a strategy may violate. Causes are ordered before their effects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Property {
    /// A release removes only the caller's lock.
    Release,
    /// A renewal extends only the caller's lock.
    Renewal,
    /// Every sale decrements the stock, and no more is sold than was stocked.
    Updates,
    /// An order sells once, however often it is sent.
    Retries,
    /// A customer gets one coupon.
    Limit,
    /// No order is refused because of a lock that its holder cannot release, and none deadlocks.
    Progress,
    /// No order is refused as sold out while a unit remains.
    SoldOut,
}

/// A verdict, and the event that determined it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// The index of the event that determined the verdict.
    #[serde(rename = "wrong_at")]
    pub violation_index: Option<usize>,
    /// One entry for each violated property. The first determines the verdict.
    #[serde(rename = "damage")]
    pub violations: Vec<PropertyViolation>,
}

/// The most severe violation of one property, and its first occurrence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct PropertyViolation {
    pub property: Property,
    pub verdict: Verdict,
    pub event: usize,
}

/// Formats the name that lesson files use.
impl std::fmt::Display for Property {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl From<Verdict> for Finding {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            violation_index: None,
            violations: Vec::new(),
        }
    }
}

/// Evaluates a sale of `stocked` units. If several properties are violated, `priority` is reported
/// first.
pub fn evaluate_timeline(
    priority: Option<Property>,
    stocked: u64,
    timeline: &[TimelineEvent],
) -> Finding {
    let step_violations = check_timeline(timeline).into_iter();
    let mut violations: Vec<_> = step_violations
        .map(|it| classify_violation(&it, 0))
        .collect();
    // Counts do not name an event, so they are checked after each one that can change them.
    let counts = |it: &TimelineEvent| (it.remaining, it.sold);
    let mut before = (stocked.cast_signed(), 0);
    for (index, event) in timeline.iter().enumerate() {
        let has_changed = std::mem::replace(&mut before, counts(event)) != counts(event);
        if has_changed || matches!(event.kind, EventKind::Answered { .. }) {
            let stock_violations =
                stock::check_stock(&ItemHistory::from_timeline(stocked, &timeline[..=index]));
            violations.extend(
                stock_violations
                    .iter()
                    .map(|it| classify_violation(it, index)),
            );
        }
    }
    violations.sort_by_key(|it| {
        let worst_first = std::cmp::Reverse(it.verdict);
        (
            Some(it.property) != priority,
            it.property,
            worst_first,
            it.event,
        )
    });
    violations.dedup_by_key(|it| it.property);
    match violations.first() {
        Some(first) => Finding {
            verdict: first.verdict,
            violation_index: Some(first.event),
            violations,
        },
        None => conclusiveness::find_inconclusive_verdict(timeline)
            .unwrap_or(Verdict::Safe)
            .into(),
    }
}

/// Every violation maps to a property, so none is omitted.
fn classify_violation(violation: &Violation, detection_index: usize) -> PropertyViolation {
    let (property, event) = match *violation {
        Violation::WrongRelease { event } => (Property::Release, event),
        Violation::WrongRenewal { event } => (Property::Renewal, event),
        Violation::WroteTwice { event } | Violation::SaleDenied { event } => {
            (Property::Retries, event)
        }
        Violation::OverLimit { event } => (Property::Limit, event),
        Violation::Stuck { event } | Violation::Deadlock { event } => (Property::Progress, event),
        Violation::EarlySoldOut { event } => (Property::SoldOut, event),
        Violation::Stranded { .. } => (Property::SoldOut, detection_index),
        Violation::Unclaimed { .. }
        | Violation::SoldTwice { .. }
        | Violation::UnexpectedOrder { .. } => (Property::Retries, detection_index),
        Violation::Oversold { .. }
        | Violation::LostUpdates { .. }
        | Violation::LostSales { .. }
        | Violation::Vanished { .. }
        | Violation::Miscounted { .. }
        | Violation::OrderLost { .. }
        | Violation::WrongFinalState { .. } => (Property::Updates, detection_index),
    };
    PropertyViolation {
        property,
        verdict: Verdict::from_violations(std::slice::from_ref(violation)),
        event,
    }
}
