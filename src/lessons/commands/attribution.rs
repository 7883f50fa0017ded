//! Decides which event each command led to.
//!
//! The buyers of one instance share a connection, so each tags its commands with `CLIENT SETNAME`.
//! A command belongs to the next event that its buyer reported after the command was sent. The
//! time of the reply is irrelevant, since a reply can be delayed past later events.

use std::collections::HashMap;
use std::time::Instant;

use super::{Command, CommandLog, Report};
use crate::history::{EventKind, TimelineEvent};

/// The buyer that a command was sent for, and when the operation that it is part of began.
#[derive(Clone, Copy)]
struct Origin {
    buyer: char,
    started_at: Instant,
}

impl CommandLog {
    /// The commands of each of `events`. `commands` and `reports` must be sorted by time.
    pub(super) fn group_by_event(&self, events: &[TimelineEvent]) -> Vec<Vec<&Command>> {
        let mut groups = vec![Vec::new(); events.len()];
        let mut origin_by_owner_id = HashMap::new();
        let mut first_sent_at = HashMap::new();
        for command in &self.commands {
            let sent_at = command.exchange.arrived_at;
            let report = match (command.tag, command.get_owner_id()) {
                (Some(tag), _) if tag.is_ascii_lowercase() => {
                    self.find_renewal_report(events, tag.to_ascii_uppercase(), sent_at)
                }
                (Some(buyer), owner_id) => {
                    // Redlock goes on once a majority has replied, so the other copies can be late.
                    let tokens = &command.exchange.request.tokens;
                    let started_at = match command.server {
                        Some(_) => *first_sent_at.entry(tokens).or_insert(sent_at),
                        None => sent_at,
                    };
                    let origin = Origin { buyer, started_at };
                    origin_by_owner_id.extend(owner_id.map(|id| (id, origin)));
                    self.find_step_report(events, origin)
                }
                // Background cleanup belongs to the attempt or release that it completes. An unknown
                // id is that of the request that stocked the item.
                (None, Some(owner_id)) => (origin_by_owner_id.get(owner_id))
                    .and_then(|&origin| self.find_step_report(events, origin)),
                (None, None) => self.find_stock_report(events, sent_at),
            };
            if let Some(report) = report {
                groups[report.event_index].push(command);
            }
        }
        groups
    }

    /// `None` for a waiter's repeated attempt.
    fn find_step_report(&self, events: &[TimelineEvent], origin: Origin) -> Option<&Report> {
        let Origin { buyer, started_at } = origin;
        let is_repeated = self.waits.iter().any(|&(waiter, first, latest)| {
            waiter == buyer && first < started_at && started_at <= latest
        });
        if is_repeated {
            return None;
        }
        let mut reports = self.reports.iter().filter(|report| {
            let event = &events[report.event_index];
            event.buyer == Some(buyer) && !is_watchdog_event(&event.kind)
        });
        // A buyer that was killed, or is still waiting, has no later report.
        (reports.clone().find(|it| it.reported_at >= started_at)).or_else(|| reports.next_back())
    }

    /// The nearest in time, because a renewal can reach a Redlock server after it was reported.
    fn find_renewal_report(
        &self,
        events: &[TimelineEvent],
        buyer: char,
        sent_at: Instant,
    ) -> Option<&Report> {
        let reports = self.reports.iter().filter(|report| {
            let event = &events[report.event_index];
            let is_result = matches!(event.kind, EventKind::Renewed { .. } | EventKind::LeaseLost);
            event.buyer == Some(buyer) && is_result
        });
        let nearest =
            reports.min_by_key(|it| it.reported_at.max(sent_at) - it.reported_at.min(sent_at));
        let origin = Origin {
            buyer,
            started_at: sent_at,
        };
        nearest.or_else(|| self.find_step_report(events, origin))
    }

    /// For a batch or a pooled connection, which have no tag. Only one buyer at a time may access
    /// the stock, so the next such report is its sender's.
    fn find_stock_report(&self, events: &[TimelineEvent], sent_at: Instant) -> Option<&Report> {
        self.reports.iter().find(|report| {
            let follows_access = matches!(
                events[report.event_index].kind,
                EventKind::Read { .. }
                    | EventKind::Wrote { .. }
                    | EventKind::Refused
                    | EventKind::Answered { .. }
                    | EventKind::ReplyLost
            );
            follows_access && report.reported_at >= sent_at
        })
    }
}

impl Command {
    /// The id of the lock's owner, if this is a command on a lock that names one.
    fn get_owner_id(&self) -> Option<&str> {
        let request = &self.exchange.request;
        let (key, id) = match (request.name(), &request.tokens[..]) {
            ("SET" | "SETNX", [_, key, id, ..]) => (key, id),
            ("EVAL" | "EVALSHA", [_, _, key_count, rest @ ..]) => {
                (rest.first()?, rest.get(key_count.parse::<usize>().ok()?)?)
            }
            _ => return None,
        };
        key.contains("}:lock").then_some(id)
    }
}

fn is_watchdog_event(kind: &EventKind) -> bool {
    matches!(
        kind,
        EventKind::RenewalHeld | EventKind::Renewed { .. } | EventKind::LeaseLost
    )
}
