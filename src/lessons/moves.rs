//! The scheduler's moves, and their syntax in a lesson file.

use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use super::error::SyntaxError;

/// One thing to do. Buyers are capital letters; instances and lock servers count from 1.
///
/// A move that has nothing to act on, such as a step by a buyer who is done, does nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "move", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Move {
    /// `step A`: the buyer takes its next step, or finds that it must wait.
    Step {
        buyer: char,
    },
    /// `run A until read`: it steps until it reaches the breakpoint, must wait, or is done.
    Run {
        buyer: char,
        until: Breakpoint,
    },
    /// `finish A`: it steps until it must wait or is done.
    Finish {
        buyer: char,
    },
    /// `finish all`: every buyer that has started finishes, and sends any retry. One with `waits`
    /// waits that long.
    FinishAll,
    /// `outlast lease`: time passes until the lock is gone, or has outlived its lease.
    OutlastLease,
    Pause {
        instance: usize,
    },
    Resume {
        instance: usize,
    },
    Kill {
        instance: usize,
    },
    /// `hold-renewal A`: its watchdog is stopped just before it next renews.
    HoldRenewal {
        buyer: char,
    },
    /// `send-renewal A`: the held renewal goes out.
    SendRenewal {
        buyer: char,
    },
    /// `lose-reply A`: the reply to its next request is dropped by a proxy.
    LoseReply {
        buyer: char,
    },
    /// `retry A`: a buyer who is done will send the same order again.
    Retry {
        buyer: char,
    },
    /// `cut-replication`: the first lock server's replica gets no more writes from it.
    CutReplication,
    /// `fail-over`: the first lock server is killed, and its replica is promoted.
    FailOver,
    /// `isolate 4`: the instances cannot reach this lock server.
    Isolate {
        server: usize,
    },
    /// `delay 1 by 2s`: this lock server's replies are delayed.
    Delay {
        server: usize,
        ms: u64,
    },
    /// `heal`: isolation and delay end.
    Heal,
    /// `restart 1`: this lock server is killed, and restarts with no data.
    Restart {
        server: usize,
    },
}

/// A step at which a buyer can be stopped, in the order of a sale.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Breakpoint {
    /// Its first lock command has succeeded. Only `run … until lock-written` stops here.
    LockWritten,
    Acquired,
    /// It has looked up its customer. Only an order for a coupon stops here.
    Checked,
    /// It has read the stock, and has started its work.
    Read,
    Writing,
    /// It has sent a write that is not committed. Only `run … until uncommitted` stops here.
    Uncommitted,
    /// It has written, and not yet released.
    Wrote,
}

impl Move {
    /// Whether it needs dedicated lock servers to inject its fault into.
    pub fn targets_lock_servers(self) -> bool {
        use Move::{CutReplication, Delay, FailOver, Heal, Isolate, Restart};
        matches!(
            self,
            CutReplication | FailOver | Isolate { .. } | Delay { .. } | Heal | Restart { .. }
        )
    }
}

impl FromStr for Move {
    type Err = SyntaxError;

    fn from_str(line: &str) -> Result<Self, SyntaxError> {
        let lower_case = line.to_ascii_lowercase();
        let words: Vec<_> = lower_case.split_whitespace().collect();
        let subject = words.get(1).copied().unwrap_or_default();
        let buyer = parse_buyer_name(subject);
        let number = parse_one_based_index(subject);
        Ok(match words[..] {
            ["step", _] => Self::Step { buyer: buyer? },
            ["run", _, "until", mark] => Self::Run {
                buyer: buyer?,
                until: parse_keyword(mark)?,
            },
            ["finish", "all"] => Self::FinishAll,
            ["finish", _] => Self::Finish { buyer: buyer? },
            ["outlast", "lease"] => Self::OutlastLease,
            ["pause", _] => Self::Pause { instance: number? },
            ["resume", _] => Self::Resume { instance: number? },
            ["kill", _] => Self::Kill { instance: number? },
            ["hold-renewal", _] => Self::HoldRenewal { buyer: buyer? },
            ["send-renewal", _] => Self::SendRenewal { buyer: buyer? },
            ["lose-reply", _] => Self::LoseReply { buyer: buyer? },
            ["retry", _] => Self::Retry { buyer: buyer? },
            ["cut-replication"] => Self::CutReplication,
            ["fail-over"] => Self::FailOver,
            ["isolate", _] => Self::Isolate { server: number? },
            ["delay", _, "by", time] => Self::Delay {
                server: number?,
                ms: parse_milliseconds(time)?,
            },
            ["heal"] => Self::Heal,
            ["restart", _] => Self::Restart { server: number? },
            _ => return Err(SyntaxError::UnknownMove(line.into())),
        })
    }
}

pub(super) fn parse_buyer_name(text: &str) -> Result<char, SyntaxError> {
    let letter = text
        .to_ascii_uppercase()
        .parse()
        .ok()
        .filter(char::is_ascii_uppercase);
    letter.ok_or_else(|| SyntaxError::BuyerName(text.into()))
}

fn parse_one_based_index(text: &str) -> Result<usize, SyntaxError> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| SyntaxError::Index(text.into()))
}

pub(super) fn parse_milliseconds(text: &str) -> Result<u64, SyntaxError> {
    let time = humantime::parse_duration(text).ok();
    let ms = time.and_then(|time| time.as_millis().try_into().ok());
    ms.ok_or_else(|| SyntaxError::Duration(text.into()))
}

/// The variant of an enum whose name in JSON is `text`. The error lists the others.
pub(super) fn parse_keyword<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, SyntaxError> {
    T::deserialize(text.into_deserializer())
}
