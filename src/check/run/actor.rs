//! One actor's progress: an order, or a worker's job.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::check::command::Shape;
use crate::check::explorer::{Status, hash_value};
use crate::check::profile::Profile;
use crate::check::response::{OrderResponse, Outcome};
use crate::check::stores::is_unchanged;
use crate::harness::wire::{Access, Delivery, Exchange, MAX_RECORDED_BYTES, PendingRequest, Store};

/// A loop is examined once it has had so many rounds more than a sale has.
const SUSPICIOUS_ROUNDS: usize = 3;
/// Shorter words are too often equal by chance.
const MIN_REMEMBERED_BYTES: usize = 4;

pub struct Actor {
    pub name: char,
    /// The copy of the service that it runs in. `None` while it is idle.
    pub copy: Option<usize>,
    /// The HTTP request, until its response arrives.
    pub request: Option<AbortOnDropHandle<OrderResponse>>,
    pub response: Option<OrderResponse>,
    /// Equal for two responses that the verdict does not distinguish.
    pub response_hash: u64,
    /// Its commands that the proxy holds, oldest first.
    pub held: Vec<PendingRequest>,
    /// Its commands that a store has, and has not replied to.
    pub in_flight: Vec<InFlight>,
    pub shapes: Vec<Shape>,
    pub last_connection: Option<(Store, u64)>,
    pub quiet_since: Instant,
    /// Whether its last command changed nothing, and read what another actor had changed.
    pub is_contending: bool,
    pub is_sleeping: bool,
    pub is_finished: bool,
    pub is_dead: bool,
    pub has_deadlocked: bool,
    pub has_started_job: bool,
    /// Whether any of its commands has changed or locked something.
    pub has_written: bool,
    /// The status that the explorer last saw.
    pub reported_status: Status,
    /// A hash of its replies since then, if it has had any.
    pub observation: Option<u64>,
    /// A hash of all its replies.
    pub history: u64,
    /// The words that it has sent or been given, each with the position of its first use.
    words: HashMap<Vec<u8>, (usize, usize)>,
}

pub struct InFlight {
    pub pending: PendingRequest,
    pub delivery: Delivery,
    pub sent_at: Instant,
    pub think_time: Duration,
    pub was_blocked: bool,
}

impl Actor {
    pub fn new(name: char) -> Self {
        Self {
            name,
            copy: None,
            request: None,
            response: None,
            response_hash: 0,
            held: Vec::new(),
            in_flight: Vec::new(),
            shapes: Vec::new(),
            last_connection: None,
            quiet_since: Instant::now(),
            is_contending: false,
            is_sleeping: false,
            is_finished: false,
            is_dead: false,
            has_deadlocked: false,
            has_started_job: false,
            has_written: false,
            reported_status: Status::Idle,
            observation: None,
            history: 0,
            words: HashMap::new(),
        }
    }

    /// A worker between two jobs. It remembers nothing.
    pub fn reset_worker(worker: &Self) -> Self {
        Self {
            reported_status: worker.reported_status,
            observation: Some(0),
            ..Self::new(worker.name)
        }
    }

    pub fn is_active(&self) -> bool {
        self.copy.is_some() && !self.is_finished
    }

    pub fn get_outcome(&self) -> Outcome {
        self.response
            .as_ref()
            .map_or(Outcome::Unknown, |it| it.outcome)
    }

    /// The held command that it can send now. One behind a blocked command must wait for that.
    pub fn get_next_command(&self) -> Option<&PendingRequest> {
        let is_behind = |next| self.in_flight.iter().any(|it| it.pending.is_ahead_of(next));
        self.held
            .first()
            .filter(|next| self.is_active() && !is_behind(next))
    }

    pub fn get_status(&self, profile: &Profile) -> Status {
        if self.copy.is_none() {
            return Status::Idle;
        }
        if self.is_finished {
            let outcome = hash_value(&(self.response_hash, self.has_deadlocked));
            return Status::Finished {
                outcome,
                is_alive: !self.is_dead,
            };
        }
        let Some(next) = self.get_next_command() else {
            return Status::Blocked;
        };
        let shape = Shape::from_request(&next.request);
        let site = hash_value(&shape);
        match self
            .find_round(&shape)
            .and_then(|round| profile.polls.get(round))
        {
            Some(&may_time_out) => Status::Polling { site, may_time_out },
            None => Status::Ready {
                site,
                may_write: next.request.access == Access::Write,
                has_timed_lease: self.has_written && profile.timed_leases.contains_key(&shape),
            },
        }
    }

    /// Its commands since it last sent `next`.
    pub fn find_round(&self, next: &Shape) -> Option<&[Shape]> {
        let start = self.shapes.iter().rposition(|it| it == next)?;
        Some(&self.shapes[start..])
    }

    /// The round that it keeps repeating, unless that is known already.
    pub fn find_new_loop(&self, profile: &Profile) -> Option<Vec<Shape>> {
        let next = Shape::from_request(&self.get_next_command()?.request);
        let round = self.find_round(&next)?;
        let rounds = self
            .shapes
            .rchunks(round.len())
            .take_while(|it| *it == round)
            .count();
        let is_rotation = |known: &Vec<Shape>| {
            known.len() == round.len() && round.iter().all(|it| known.contains(it))
        };
        let is_new = !profile.polls.keys().any(is_rotation);
        // A loop over a sale's own data may take another branch in each round.
        let usual_rounds = round.iter().map(|it| profile.count_in_sale(it)).max()?;
        (rounds >= SUSPICIOUS_ROUNDS + usual_rounds && is_new).then(|| round.to_vec())
    }

    /// Adds a reply to its hashes. A word that it has used before counts as "that word", so that the
    /// hashes are equal in two runs that differ only in their random ids.
    pub fn record_reply(&mut self, exchange: &Exchange, is_generated: bool) {
        let step = self.shapes.len();
        let sent = exchange
            .request
            .tokens
            .iter()
            .flat_map(|it| split_words(it.as_bytes()));
        let given = split_words(&exchange.raw_reply).filter(|_| is_generated);
        for (index, word) in sent.chain(given).enumerate() {
            if word.len() >= MIN_REMEMBERED_BYTES {
                self.words.entry(word.to_vec()).or_insert((step, index));
            }
        }
        let reply = match exchange.raw_reply.len() {
            _ if is_generated => hash_value(&(
                exchange.reply.starts_with('('),
                Vec::from_iter(exchange.reply.split("; ").map(is_unchanged)),
            )),
            MAX_RECORDED_BYTES.. => fastrand::u64(..),
            _ => {
                let words =
                    split_words(&exchange.raw_reply).map(|word| self.words.get(word).ok_or(word));
                hash_value(&Vec::from_iter(words))
            }
        };
        self.record_observation(reply);
    }

    pub fn record_observation(&mut self, value: u64) {
        self.observation = Some(hash_value(&(self.observation, value)));
        self.history = hash_value(&(self.history, self.shapes.last(), value));
        self.quiet_since = Instant::now();
    }
}

/// Runs of letters and digits, and the runs between them.
fn split_words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.chunk_by(|one, other| one.is_ascii_alphanumeric() == other.is_ascii_alphanumeric())
}
