//! Records the commands and statements of a play, and inserts each before the event that it led to.

mod attribution;
mod format;
mod message_pack;

use std::collections::BTreeMap;
use std::time::Instant;

pub(super) use self::format::abbreviate_word;
use crate::harness::deployment::StoreTap;
use crate::harness::wire::{Access, Exchange, Request, Store};
use crate::history::TimelineEvent;

/// The one item of every lesson.
pub(super) const SKU: &str = "product_001";
/// The prefix of every key of a lesson.
pub(super) const PREFIX: &str = "lesson";

/// Without taps, it stays empty.
#[derive(Default)]
pub(super) struct CommandLog {
    taps: Vec<StoreTap>,
    /// The tag that is set on each connection of each tap.
    tags: BTreeMap<(usize, u64), Option<char>>,
    commands: Vec<Command>,
    reports: Vec<Report>,
    /// For each wait, its buyer, and the times of its first and its latest failed attempt.
    waits: Vec<(char, Instant, Instant)>,
}

struct Command {
    /// The buyer's name, in lower case for a renewal. `None` if a background task sent it.
    tag: Option<char>,
    /// Which of Redlock's servers it went to, counting from 1.
    server: Option<usize>,
    exchange: Exchange,
}

/// When a buyer reported the event at `event_index`.
struct Report {
    event_index: usize,
    reported_at: Instant,
}

/// A timeline with its commands.
pub(super) struct Transcript {
    pub events: Vec<TimelineEvent>,
    /// The source of each script that a command in `events` ran, by its hash.
    pub scripts: BTreeMap<String, String>,
}

impl CommandLog {
    /// A log of what passes `taps` from now on.
    pub fn new(taps: Vec<StoreTap>) -> Self {
        for StoreTap { tap, .. } in &taps {
            tap.drain_exchanges();
        }
        Self {
            taps,
            ..Self::default()
        }
    }

    pub fn record_report(&mut self, event_index: usize, reported_at: Instant) {
        if !self.taps.is_empty() {
            self.reports.push(Report {
                event_index,
                reported_at,
            });
        }
    }

    /// The statements of `buyer` that have a reply come before `event_index`, and the blocked one after it.
    pub fn record_block(&mut self, event_index: usize, buyer: char) {
        self.drain_taps();
        if let Some(last) = self.commands.iter().rfind(|it| it.tag == Some(buyer)) {
            self.record_report(event_index, last.exchange.arrived_at);
        }
    }

    /// Omits the attempts that `buyer` makes from its first failed one until `now`.
    pub fn record_failed_attempt(&mut self, buyer: char, is_first: bool, now: Instant) {
        match self.waits.iter_mut().rfind(|wait| wait.0 == buyer) {
            Some((.., latest)) if !is_first => *latest = now,
            _ => self.waits.push((buyer, now, now)),
        }
        // A tap keeps a limited number of exchanges, and a waiter can poll for a minute.
        self.drain_taps();
    }

    /// `events`, each preceded by the commands that led to it.
    pub fn build_transcript(&mut self, events: &[TimelineEvent]) -> Transcript {
        self.drain_taps();
        self.commands.sort_by_key(|it| it.exchange.arrived_at);
        self.reports.sort_by_key(|it| it.reported_at);
        let mut transcript = Transcript {
            events: Vec::new(),
            scripts: BTreeMap::new(),
        };
        for (step, commands) in events.iter().zip(self.group_by_event(events)) {
            // The commands carry the state before their step.
            let before = transcript.events.last().unwrap_or(step).clone();
            let lock_index = (step.holders.iter().zip(&before.holders))
                .position(|(now, earlier)| step.buyer == *now || step.buyer == *earlier);
            let holder = lock_index.map_or(step.holder, |index| before.holders[index]);
            for command in commands {
                transcript.scripts.extend(command.get_script());
                transcript.events.push(TimelineEvent {
                    at_ms: step.at_ms,
                    buyer: step.buyer,
                    step: step.step,
                    kind: command.to_event_kind(),
                    text: command.abbreviate(),
                    note: None,
                    holder,
                    ..before.clone()
                });
            }
            transcript.events.push(step.clone());
        }
        transcript
    }

    fn drain_taps(&mut self) {
        for (index, StoreTap { tap, server }) in self.taps.iter().enumerate() {
            for exchange in tap.drain_exchanges() {
                let Exchange { request, reply, .. } = &exchange;
                let tag = self.tags.entry((index, exchange.connection)).or_default();
                if let ("CLIENT", [_, setname, name]) = (request.name(), &request.tokens[..])
                    && setname == "SETNAME"
                {
                    *tag = name.chars().next();
                } else if request.store != Store::Redis {
                    match request.tokens.concat().rsplit_once(" AS buyer_") {
                        Some((_, name)) => *tag = name.chars().next(),
                        None if tag.is_some() && is_sale_statement(request) => {
                            self.commands.push(Command {
                                tag: *tag,
                                server: None,
                                exchange,
                            });
                        }
                        None => {}
                    }
                } else if is_sale_command(request, tag.is_some()) && !reply.contains("NOSCRIPT") {
                    self.commands.push(Command {
                        tag: *tag,
                        server: *server,
                        exchange,
                    });
                }
            }
        }
    }
}

/// False for a statement's preparation, and a ping.
fn is_sale_statement(request: &Request) -> bool {
    request.access != Access::None || request.tokens.concat().contains("BEGIN")
}

/// False for handshakes, script loads, subscriptions and the instance's periodic tasks.
fn is_sale_command(request: &Request, is_tagged: bool) -> bool {
    match request.name() {
        "MULTI" | "EXEC" | "WAIT" => true,
        "SCRIPT" | "INFO" => false,
        name if name.ends_with("SUBSCRIBE") => false,
        _ => is_tagged || request.tokens.iter().any(|word| word.contains(SKU)),
    }
}
