//! The faults, and a schedule as `--replay` takes it.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;
use serde::Serialize;

use super::explorer::{ACTOR_COUNT, Decision, MAX_DECISIONS};

/// The three orders, and the two workers.
pub(super) const ACTOR_NAMES: [char; ACTOR_COUNT] = ['A', 'B', 'C', 'W', 'X'];
const MAX_STOCK: u64 = 1000;

/// What happens to buyer A at one of its commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum CheckFault {
    /// Only the order of the buyers' commands changes
    None,
    /// The work outlasts the lease. The process lives, so a watchdog may renew
    Slow,
    /// The process is stopped, with whatever it has sent, until the lease has ended
    Pause,
    /// The process is killed
    Crash,
    /// The store runs the command, and the connection breaks before the reply
    LostReply,
}

impl CheckFault {
    /// Takes a name in either case, with `-` or `_`.
    pub fn parse_name(name: &str) -> Result<Self, &'static str> {
        Self::from_str(&name.trim().replace('_', "-"), true)
            .map_err(|_| "the faults are none, slow, pause, crash and lost-reply")
    }

    pub(super) fn ends_leases(self) -> bool {
        matches!(self, Self::Slow | Self::Pause)
    }
}

impl fmt::Display for CheckFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// Written as `pause:1:A3.fault.B5.A2`: the fault, the stock, and the decisions. `A3` is three
/// decisions to run `A`, of which an order's first sends its request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    pub(super) fault: CheckFault,
    /// The stock. In a scenario it is 1, or 2 if `a` and `b` are swapped.
    pub(super) variant: u64,
    /// The scenario's position in the file, from 1. It is written last, as `@2`.
    pub(super) scenario: Option<usize>,
    pub(super) decisions: Vec<Decision>,
}

impl fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_same_turn =
            |one: &Decision, other: &Decision| one == other && matches!(one, Decision::Run(_));
        let turns = self
            .decisions
            .chunk_by(is_same_turn)
            .map(|turn| match turn[0] {
                Decision::Run(actor) => format!("{}{}", ACTOR_NAMES[actor], turn.len()),
                Decision::Fault => "fault".to_owned(),
                Decision::Wait => "wait".to_owned(),
            });
        write!(
            formatter,
            "{}:{}:{}",
            self.fault,
            self.variant,
            Vec::from_iter(turns).join(".")
        )?;
        self.scenario
            .iter()
            .try_for_each(|number| write!(formatter, "@{number}"))
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, scenario) = match text.trim().split_once('@') {
            Some((text, number)) => (
                text,
                Some(
                    number
                        .parse()
                        .map_err(|_| format!("the scenario `{number}` is not a number"))?,
                ),
            ),
            None => (text.trim(), None),
        };
        let parts: Vec<_> = text.split(':').collect();
        let [fault, stock, turns] = parts[..] else {
            return Err(
                "a schedule has the form that a finding prints, such as none:1:A2.B3.A1".into(),
            );
        };
        let fault = CheckFault::parse_name(fault)?;
        let stock = (stock.parse().ok().filter(|&it| it <= MAX_STOCK)).ok_or(format!(
            "the stock `{stock}` is not a number from 0 to {MAX_STOCK}"
        ))?;
        let mut decisions = Vec::new();
        for turn in turns.split('.') {
            let (decision, count) = parse_turn(&turn.to_uppercase()).ok_or(format!(
                "`{turn}` is not `fault`, `wait`, or an actor and a count such as A3"
            ))?;
            if count > MAX_DECISIONS - decisions.len() {
                return Err(format!("a schedule has at most {MAX_DECISIONS} decisions"));
            }
            decisions.extend(std::iter::repeat_n(decision, count));
        }
        let fault_count = decisions
            .iter()
            .filter(|it| **it == Decision::Fault)
            .count();
        if fault_count != usize::from(fault != CheckFault::None) {
            return Err("`fault` must occur once under a fault, and never under `none`".into());
        }
        Ok(Self {
            fault,
            variant: stock,
            scenario,
            decisions,
        })
    }
}

fn parse_turn(turn: &str) -> Option<(Decision, usize)> {
    match turn {
        "FAULT" => Some((Decision::Fault, 1)),
        "WAIT" => Some((Decision::Wait, 1)),
        _ => {
            let actor = ACTOR_NAMES
                .iter()
                .position(|&name| turn.starts_with(name))?;
            Some((
                Decision::Run(actor),
                turn[1..].parse().ok().filter(|&count| count > 0)?,
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_printed_schedule_parses_to_itself() {
        let mut rng = fastrand::Rng::with_seed(22);
        for _ in 0..200 {
            let generate = |_| match rng.usize(..=ACTOR_COUNT) {
                ACTOR_COUNT => Decision::Wait,
                actor => Decision::Run(actor),
            };
            let mut decisions: Vec<_> = (0..20).map(generate).collect();
            decisions.insert(rng.usize(..20), Decision::Fault);
            let schedule = Schedule {
                fault: CheckFault::LostReply,
                variant: rng.u64(..3),
                scenario: rng.bool().then_some(3),
                decisions,
            };
            assert_eq!(schedule.to_string().parse(), Ok(schedule));
        }
    }

    #[test]
    fn each_error_names_its_cause() {
        for (text, expected) in [
            ("A2.B3", "has the form"),
            ("crush:1:A2", "the faults are"),
            ("none:-1:A2", "the stock `-1`"),
            ("none:1:A2..B1", "`` is not"),
            ("none:1:É2", "`É2` is not"),
            ("none:1:A99999999999", "at most"),
            ("pause:1:A2", "once"),
        ] {
            let error = text.parse::<Schedule>().unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
