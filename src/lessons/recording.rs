//! What a scheduler recorded: the only input to the verdict of a lesson or a game.
//!
//! Nothing here reads a clock, a store or the scheduler.

use super::explain::explain_finding;
use super::order::list_earlier_in_order;
use crate::history::checkers::{Finding, Property, Verdict, evaluate_timeline};
use crate::history::{EventKind, TimelineEvent};
use crate::strategy::Counts;

#[derive(Debug, Clone, Copy)]
pub struct Recording<'a> {
    /// The stock before the first event.
    pub stocked: u64,
    pub events: &'a [TimelineEvent],
}

impl Recording<'_> {
    /// If several properties are violated, `first` gives the verdict.
    pub fn judge(self, first: Option<Property>) -> Finding {
        let mut finding = evaluate_timeline(first, self.stocked, self.events);
        for violation in &mut finding.violations {
            if violation.verdict == Verdict::Stuck {
                violation.event = self
                    .find_self_wait(violation.event)
                    .unwrap_or(violation.event);
            }
        }
        let first_index = finding.violations.first().map(|it| it.event);
        finding.violation_index = first_index.or(finding.violation_index);
        finding
    }

    /// Where the order that ended at `response_index` began to wait for its own lock. The response
    /// proves that deadlock, but comes after the timeout and the unlock.
    fn find_self_wait(self, response_index: usize) -> Option<usize> {
        let wait = list_earlier_in_order(self.events, response_index)
            .find(|it| it.kind == EventKind::Waiting && it.holder == it.buyer)?;
        self.events.iter().position(|it| std::ptr::eq(it, wait))
    }

    pub fn explain(self, finding: &Finding) -> String {
        explain_finding(finding, self.events, &self.get_counts())
    }

    /// The counts after the last event.
    pub fn get_counts(self) -> Counts {
        let last = self.events.last();
        Counts {
            stocked: self.stocked,
            remaining: last.map_or(self.stocked, |event| event.remaining.cast_unsigned()),
            sold: last.map_or(0, |event| event.sold),
        }
    }

    /// Whether the latest order of `buyer` has neither a response, a lost reply nor a kill.
    pub(super) fn has_open_order(self, buyer: char) -> bool {
        let events = self.events.iter().rev();
        let latest =
            events
                .filter(|event| event.buyer == Some(buyer))
                .find_map(|event| match event.kind {
                    EventKind::Asked { .. } => Some(true),
                    EventKind::Answered { .. }
                    | EventKind::ReplyLost
                    | EventKind::Killed { .. } => Some(false),
                    _ => None,
                });
        latest.unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_event(buyer: char, kind: EventKind, remaining: i64, sold: u64) -> TimelineEvent {
        TimelineEvent {
            remaining,
            sold,
            ..TimelineEvent::new(0, Some(buyer), kind)
        }
    }

    #[test]
    fn the_verdict_and_the_counts_follow_from_the_events_alone() {
        let events = [
            build_event('A', EventKind::Asked { again: false }, 1, 0),
            build_event('B', EventKind::Asked { again: false }, 1, 0),
            build_event('A', EventKind::Wrote { stock: 0 }, 0, 1),
            build_event('B', EventKind::Wrote { stock: 0 }, 0, 2),
        ];
        for (length, verdict, remaining, sold) in [
            (0, Verdict::Unfinished, 1, 0),
            (3, Verdict::Unfinished, 0, 1),
            (4, Verdict::Oversold, 0, 2),
        ] {
            let recording = Recording {
                stocked: 1,
                events: &events[..length],
            };
            let counts = recording.get_counts();
            assert_eq!(recording.judge(None).verdict, verdict);
            assert_eq!((counts.remaining, counts.sold), (remaining, sold));
        }
    }

    #[test]
    fn an_order_is_open_from_its_request_until_its_end() {
        let events = [
            EventKind::Asked { again: false },
            EventKind::ReplyLost,
            EventKind::Asked { again: true },
            EventKind::Paused { instance: 1 },
            EventKind::Killed { instance: 1 },
        ]
        .map(|kind| build_event('A', kind, 1, 0));
        for (length, expected) in [false, true, false, true, true, false]
            .into_iter()
            .enumerate()
        {
            let recording = Recording {
                stocked: 1,
                events: &events[..length],
            };
            assert_eq!(recording.has_open_order('A'), expected, "{length} events");
            assert!(!recording.has_open_order('B'));
        }
    }
}
