//! The errors of a lesson file, a setup and a move.

use super::limits::{
    LEASE_MS_RANGE, MAX_DELAY_MS, MAX_INSTANCES, MAX_SEGMENTS, MAX_STOCK, MAX_WAIT_MS,
};
use crate::strategy::Variant;

/// A setup, a move or a line of a lesson file that is invalid.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("line {line}: {error}")]
    AtLine { line: usize, error: Box<Self> },
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    UnknownStrategy(anyhow::Error),
    #[error("{strategy} has no variant {variant}")]
    UnknownVariant {
        strategy: &'static str,
        variant: Variant,
    },
    #[error("there is no buyer {0}")]
    UnknownBuyer(char),
    #[error("there is no instance {0}")]
    UnknownInstance(usize),
    #[error("there must be from 1 to {MAX_INSTANCES} instances, not {0}")]
    InstanceCount(usize),
    #[error("there must be from 1 to {MAX_SEGMENTS} segments, not {0}")]
    SegmentCount(u16),
    #[error(
        "a lease is from {min} ms to {max} ms, not {0} ms",
        min = LEASE_MS_RANGE.start(),
        max = LEASE_MS_RANGE.end()
    )]
    LeaseOutOfRange(u64),
    #[error("the stock is {MAX_STOCK} at most, not {0}")]
    StockTooLarge(u64),
    #[error("a delay is {MAX_DELAY_MS} ms at most, not {0} ms")]
    DelayTooLong(u64),
    #[error("buyer {0} needs a unique capital letter as its name")]
    BuyerName(char),
    #[error("there is no instance {instance} for buyer {buyer}")]
    BuyerInstance { buyer: char, instance: usize },
    #[error("there is no segment {segment} for buyer {buyer}; see the `segments:` line")]
    BuyerSegment { buyer: char, segment: u16 },
    #[error("buyer {0} needs a `customer`, as other buyers have one")]
    MissingCustomer(char),
    #[error("buyer {buyer} may wait for {MAX_WAIT_MS} ms at most, not {wait_ms} ms")]
    WaitTooLong { buyer: char, wait_ms: u64 },
    #[error("this move needs dedicated lock servers, and the setup has none")]
    NoLockServers,
    #[error("a lesson needs at least one move")]
    NoMoves,
    #[error("{buyer} cannot move: instance {instance} is paused")]
    InstancePaused { buyer: char, instance: usize },
    #[error("{buyer} cannot move: instance {instance} is dead")]
    InstanceDead { buyer: char, instance: usize },
    #[error("the timeline has reached its limit of {limit} events")]
    TimelineFull { limit: usize },
    #[error(
        "the lesson ends with {0} in mid-sale, so there is no verdict. \
         End it with `finish all`, after any `resume` or `outlast lease` that {0} needs"
    )]
    UnfinishedOrder(char),
}

impl InputError {
    pub(super) fn with_line(self, line: usize) -> Self {
        let error = Box::new(self);
        Self::AtLine { line, error }
    }
}

/// Text that does not follow the format of a lesson file.
#[derive(Debug, thiserror::Error)]
pub enum SyntaxError {
    #[error("`{0}` is no move; docs/lessons.md lists them")]
    UnknownMove(String),
    #[error(
        "`{0}` is none of title, moral, judges, plays, only, needs, variants, stock, segments, \
         instance, buyer"
    )]
    UnknownKey(String),
    #[error("unknown word `{word}`, expected one of `{}`", .expected.join("`, `"))]
    UnknownKeyword {
        word: String,
        expected: &'static [&'static str],
    },
    #[error("a buyer is one capital letter, not `{0}`")]
    BuyerName(String),
    #[error("this move takes an instance or a server: a number from 1, not `{0}`")]
    Index(String),
    #[error("a time reads like 1s or 500ms, not `{0}`")]
    Duration(String),
    #[error("expected a whole number that is not too large, not `{0}`")]
    Integer(String),
    #[error("this instance reads like `{number}, lease 1s, clock 8s ahead`")]
    InstanceLine { number: usize },
    #[error("a buyer reads like `A on 1, waits 1s, reenters, segment 2, customer 7, cart 2 1`")]
    BuyerLine,
    #[error("put a comma between `{0}` and `{1}`")]
    MissingComma(String, String),
    #[error("`{0}` names no strategy")]
    MissingStrategy(String),
    /// Any other failure of a keyword's `Deserialize` implementation.
    #[error("{0}")]
    Deserialize(String),
}

/// Lets serde report a keyword's alternatives as values.
impl serde::de::Error for SyntaxError {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::Deserialize(message.to_string())
    }

    fn unknown_variant(word: &str, expected: &'static [&'static str]) -> Self {
        let word = word.to_owned();
        Self::UnknownKeyword { word, expected }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    /// The setup or the move was rejected.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// A lease expired before a buyer reached its breakpoint, as can happen on a loaded machine.
    #[error("the lease of buyer {0} expired before it reached its breakpoint")]
    LeaseEndedEarly(char),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}
