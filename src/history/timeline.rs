//! The events of a sale that a scheduler ran step by step.

use serde::Serialize;

use crate::strategy::{Phase, Row};

/// One event, and the state after it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TimelineEvent {
    /// Milliseconds since the scheduler was ready.
    pub at_ms: u64,
    /// `None` for an event in the store.
    pub buyer: Option<char>,
    #[serde(flatten)]
    pub kind: EventKind,
    pub text: String,
    /// An explanation, where `text` is not self-explanatory.
    pub note: Option<&'static str>,
    /// Which of its row's [steps](Row::steps) the buyer was taking.
    pub step: Option<usize>,
    /// The actual holder of this event's lock, according to the store.
    pub holder: Option<char>,
    /// The holder of every lock: there is one for each segment, and one mutex in each instance.
    pub holders: Vec<Option<char>>,
    /// The holder's remaining lease, if the store reports it.
    pub lease_left_ms: Option<u64>,
    /// Signed, because a service that oversells may count below zero.
    pub remaining: i64,
    pub sold: u64,
    /// Whether those two counts show a lost update.
    pub shows_lost_update: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventKind {
    /// The buyer sent its order, perhaps `again`.
    Asked {
        again: bool,
    },
    /// The order is for a coupon, of which each customer may have one.
    Identified {
        customer: u32,
    },
    /// A command as it was sent, and the store's reply.
    Command {
        command: String,
        reply: String,
    },
    /// So many commands in a row are not shown.
    Folded {
        count: usize,
    },
    /// It chose a segment of the stock, counting from 1.
    Picked {
        segment: u16,
    },
    /// It found the lock taken.
    Waiting,
    /// A SQL database has blocked its statement.
    Blocked,
    /// It updated the row of one item of its cart.
    Updated {
        sku: String,
    },
    /// It has sent its writes, and not its commit.
    Uncommitted,
    /// The database rolled its transaction back to break a deadlock.
    Deadlocked,
    /// Its first lock command succeeded.
    LockWritten,
    /// It holds the lock. `from` is a holder whose lease had not run out.
    Acquired {
        token: Option<u64>,
        from: Option<char>,
    },
    /// The stock had already seen its token, so it requested from its lock a higher one.
    TokenRaised {
        token: u64,
    },
    /// It took its own lock a second time.
    Reentered,
    /// It holds the lock, and found no pooled connection to read with.
    Starved,
    /// It looked up whether its customer has a coupon already.
    Checked {
        has_coupon: bool,
    },
    Read {
        stock: u64,
    },
    /// The store refused its read.
    ReadRefused,
    /// It finished its work, and is about to write.
    Worked,
    Wrote {
        stock: u64,
    },
    /// The store refused its write.
    Refused,
    /// Its release removed `whose` lock, or none.
    Released {
        whose: Option<char>,
    },
    /// Its release did not reach the store, which still has its lock.
    ReleaseFailed,
    /// Its watchdog was stopped just before a renewal.
    RenewalHeld,
    /// Its watchdog set the expiry of `whose` lock.
    Renewed {
        whose: Option<char>,
    },
    /// Its watchdog found the lease gone.
    LeaseLost,
    /// It received its response: `sold`, or the error code.
    Answered {
        outcome: String,
        replayed: bool,
    },
    ReplyLost,
    Paused {
        instance: usize,
    },
    Resumed {
        instance: usize,
    },
    Killed {
        instance: usize,
    },
    /// `whose` lock left the store, and not by a release that a buyer reported.
    LockGone {
        whose: char,
        cause: LossCause,
    },
    /// More than a lease has passed, and the lock is still this buyer's.
    LockKept {
        whose: char,
    },
    /// This buyer's lock has no lease, so time will not free it.
    NeverExpires {
        whose: char,
    },
    /// A fault was injected into the lock's servers.
    Fault {
        description: String,
    },
    /// A script asked for a move that had nothing to act on.
    MoveNotMade {
        line: usize,
        written: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    /// Its lease or its session ended.
    Expired,
    /// Its holder was killed, so its connection to the database closed.
    Disconnected,
    /// A server lost it.
    Forgotten,
    /// Its holder released it on exit.
    CleanedUp,
}

impl TimelineEvent {
    /// Creates an event with the default text, no lock holder and zero counts.
    pub fn new(at_ms: u64, buyer: Option<char>, kind: EventKind) -> Self {
        Self {
            at_ms,
            buyer,
            text: kind.describe(buyer),
            note: kind.get_note(),
            kind,
            step: None,
            holder: None,
            holders: Vec::new(),
            lease_left_ms: None,
            remaining: 0,
            sold: 0,
            shows_lost_update: false,
        }
    }
}

impl EventKind {
    /// Returns a short description for `buyer`'s lane.
    pub fn describe(&self, buyer: Option<char>) -> String {
        match self {
            Self::Asked { again: false } => "orders 1".into(),
            Self::Asked { again: true } => "sends the order again".into(),
            Self::Identified { customer } => format!("is customer {customer}"),
            Self::Command { command, reply } => format!("{command} -> {reply}"),
            Self::Folded { count } => format!("… {count} other commands"),
            Self::Picked { segment } => format!("picks segment {segment}"),
            Self::Waiting => "waits".into(),
            Self::Blocked => "waits for a row".into(),
            Self::Updated { sku } => format!("updates {sku}"),
            Self::Uncommitted => "has not committed yet".into(),
            Self::Deadlocked => "deadlock: rolled back".into(),
            Self::LockWritten => "sends its first lock command".into(),
            Self::Acquired {
                from: Some(whose), ..
            } => format!("takes {whose}'s live lock"),
            Self::Acquired {
                token: Some(token), ..
            } => format!("locks, token {token}"),
            Self::Acquired { .. } => "locks".into(),
            Self::TokenRaised { token } => format!("gets a new token, {token}"),
            Self::Reentered => "locks again".into(),
            Self::Starved => "gets no connection".into(),
            Self::Checked { has_coupon: false } => "finds no coupon yet".into(),
            Self::Checked { has_coupon: true } => "finds a coupon".into(),
            Self::Read { stock } => format!("reads {stock}"),
            Self::ReadRefused => "read refused".into(),
            Self::Worked => "works".into(),
            Self::Wrote { stock } => format!("writes {stock}"),
            Self::Refused => "write refused".into(),
            Self::Released { whose } if *whose == buyer => "unlocks".into(),
            Self::Released { whose: Some(whose) } => format!("deletes {whose}'s lock"),
            Self::Released { whose: None } => "unlocks nothing".into(),
            Self::ReleaseFailed => "cannot unlock".into(),
            Self::RenewalHeld => "renewal is held up".into(),
            Self::Renewed { whose: Some(whose) } if Some(*whose) != buyer => {
                format!("renews {whose}'s lock")
            }
            Self::Renewed { .. } => "renews its lease".into(),
            Self::LeaseLost => "learns the lease is lost".into(),
            Self::Answered {
                outcome,
                replayed: true,
            } => format!("told: {outcome} (a replay)"),
            Self::Answered { outcome, .. } => format!("told: {}", outcome.replace('_', " ")),
            Self::ReplyLost => "the reply is lost".into(),
            Self::Paused { instance } => format!("instance {instance} paused"),
            Self::Resumed { instance } => format!("instance {instance} resumes"),
            Self::Killed { instance } => format!("instance {instance} killed"),
            Self::LockGone { whose, cause } => match cause {
                LossCause::Expired => format!("{whose}'s lock expires"),
                LossCause::Disconnected => {
                    format!("{whose}'s connection closes, which frees the lock")
                }
                LossCause::Forgotten => format!("{whose}'s lock is forgotten"),
                LossCause::CleanedUp => format!("{whose}'s lock is cleaned up"),
            },
            Self::LockKept { whose } => format!("a lease later, still {whose}'s"),
            Self::NeverExpires { whose } => format!("{whose}'s lock has no TTL"),
            Self::Fault { description } => description.clone(),
            Self::MoveNotMade { written, .. } => format!("not made: {written}"),
        }
    }

    pub fn get_note(&self) -> Option<&'static str> {
        Some(match self {
            Self::Waiting => "Another buyer has the lock.",
            Self::Blocked => "Another transaction has locked that row.",
            Self::Updated { .. } => "That row is now locked until the commit.",
            Self::Uncommitted => "Other transactions cannot see its write yet.",
            Self::Deadlocked => {
                "The database ends one of the transactions that wait for each other."
            }
            Self::Read { .. } => "The buyer will use this number when it writes.",
            Self::ReadRefused => "The stock has seen a higher fencing token.",
            Self::TokenRaised { .. } => {
                "The stock had seen the old token. Only the real holder can get a new one."
            }
            Self::Worked => "The next step is the write.",
            Self::Refused => "Another buyer used the stock after this buyer's read.",
            Self::LeaseLost => "The watchdog cannot stop a write that is about to be sent.",
            Self::Paused { .. } => "The whole process stops. It cannot renew a lease.",
            Self::Resumed { .. } => "The process goes on from the same line of code.",
            Self::Killed { .. } => "The process cannot unlock or clean up.",
            Self::LockGone { .. } => "The lock is free. Any buyer can take it.",
            Self::LockKept { .. } => "The lease was renewed, so the lock did not expire.",
            Self::NeverExpires { .. } => "Waiting will not free this lock.",
            Self::ReplyLost => "The buyer does not know whether it bought anything.",
            Self::MoveNotMade { .. } => "This move had nothing to act on.",
            _ => return None,
        })
    }

    pub fn find_step_index(&self, row: &Row) -> Option<usize> {
        let phase = match self {
            Self::Picked { .. } | Self::Waiting | Self::LockWritten | Self::Acquired { .. } => {
                Phase::Acquire
            }
            Self::Starved | Self::Checked { .. } | Self::Read { .. } | Self::ReadRefused => {
                Phase::Read
            }
            Self::Worked => Phase::Work,
            Self::Updated { .. }
            | Self::Uncommitted
            | Self::Deadlocked
            | Self::Wrote { .. }
            | Self::Refused => Phase::Write,
            Self::Released { .. } | Self::ReleaseFailed => Phase::Release,
            _ => return None,
        };
        row.find_step_index(phase)
    }

    pub fn is_response(&self, expected: &str) -> bool {
        matches!(self, Self::Answered { outcome, .. } if outcome == expected)
    }
}
