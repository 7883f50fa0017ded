//! Every caveat on a benchmark's figures. The terminal, the page and the report each show the whole
//! of [`BenchReport::list_notes`], and add none of their own.

use indicatif::HumanCount;

use super::plan::{SHOP_WITH_LEDGER, is_shop};
use super::report::{BenchReport, Run, UnauditedOversell};
use crate::history::checkers::Verdict;
use crate::strategy::{self, Handover, Phase, Row, Waiting};

impl BenchReport {
    /// Notes on the whole run, then notes prefixed by the strategies that they apply to.
    pub fn list_notes(&self) -> Vec<String> {
        let mut grouped: Vec<(String, Vec<&str>)> = Vec::new();
        for run in &self.runs {
            let row_notes = self.find_row(run).map(|row| list_row_notes(row, run));
            let row_notes = row_notes.into_iter().flatten().map(str::to_owned);
            for note in row_notes.chain(list_measurement_notes(run)) {
                match grouped.iter_mut().find(|(each, _)| *each == note) {
                    Some((_, names)) if names.contains(&&*run.strategy) => {}
                    Some((_, names)) => names.push(&run.strategy),
                    None => grouped.push((note, vec![&run.strategy])),
                }
            }
        }
        let add_names = |(note, names): (_, Vec<_>)| format!("{}: {note}", names.join(", "));
        let mut notes = self.list_general_notes();
        notes.extend(grouped.into_iter().map(add_names));
        notes
    }

    /// `None` for an external service, whose strategy names may mean anything.
    fn find_row(&self, run: &Run) -> Option<&'static Row> {
        (strategy::find(&run.strategy).ok()).filter(|_| self.settings.targets.is_empty())
    }

    fn list_general_notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(
            (self.failure.iter()).map(|it| format!("The run ended with an error: {it}")),
        );
        notes.extend(self.unaudited_oversells.iter().map(|oversell| {
            let UnauditedOversell { strategy, stocked, sold } = oversell;
            let (sold, stocked) = (HumanCount(*sold), HumanCount(*stocked));
            format!("{strategy} oversold before its trial failed: it confirmed {sold} units of {stocked}.")
        }));
        let has_runs = !self.runs.is_empty();
        let mut durabilities = self
            .runs
            .iter()
            .filter_map(|it| it.design.durability.as_deref());
        let first_durability = durabilities.next();
        let conditional_notes = [
            (
                self.cancelled,
                "The run stopped early. Only the trials that had ended are shown.",
            ),
            (
                has_runs,
                "No fault was injected. A strategy that passes here may still fail after a pause, a crash or a failover: see `stocklock matrix`.",
            ),
            (
                durabilities.any(|it| Some(it) != first_durability),
                "The stores differ in when they write to disk, so speeds on different stores are not comparable. `bench --durable` makes Redis sync every write too.",
            ),
            (
                has_runs && self.environment.debug_build,
                "This is a debug build. It is much slower than a release build.",
            ),
        ];
        let applicable = conditional_notes
            .into_iter()
            .filter(|&(applies, _)| applies);
        notes.extend(applicable.map(|(_, text)| text.to_owned()));
        notes
    }
}

/// What the throughput of `run` includes besides its lock.
fn list_row_notes(row: &Row, run: &Run) -> Vec<&'static str> {
    let is_local = row.properties.is_some_and(|lock| !lock.distributed);
    match (row.waiting, run.shape.handover) {
        (Waiting::Polls, _) => vec![
            "Only one buyer in each instance polls. It tries at once when a buyer there unlocks.",
            match run.shape.retry_ms {
                Some(_) => "The pause between polls is --retry on average.",
                None => {
                    "The pause between polls grows with the hold time, up to 25 ms. --retry sets it."
                }
            },
        ],
        (_, Some(Handover::On)) => vec![
            "With hand-over on, the lock passes between an instance's buyers with no round trip. Redisson's does not: see --handover off.",
        ],
        (_, Some(Handover::Off)) => vec![
            "With hand-over off, the lock goes back to Redis after each sale, as Redisson's does. Only one buyer in each instance waits at Redis.",
        ],
        _ if row.find_step_index(Phase::Work) == Some(0) => {
            vec!["The work is done outside any lock, so all buyers work at the same time."]
        }
        _ if is_local && run.shape.instances == 1 => {
            vec!["A mutex inside the process does not protect the stock from a second instance."]
        }
        _ => Vec::new(),
    }
}

/// Limits on the validity of the measurements in `run`.
fn list_measurement_notes(run: &Run) -> Vec<String> {
    let mut loads = (run.trials.iter()).flat_map(|trial| [&trial.sell_out, &trial.timed]);
    let mut notes = Vec::from_iter(loads.find_map(|load| load.first_error.clone()));
    let timed_loads = || run.trials.iter().map(|trial| &trial.timed);
    let max_unsent = timed_loads().map(|load| load.unsent).max();
    if let (Some(unsent @ 1..), Some(rate)) = (max_unsent, run.workload.rate) {
        let unsent = HumanCount(unsent);
        notes.push(format!(
            "fell behind {rate} orders a second; {unsent} were never sent"
        ));
    }
    if timed_loads().any(|load| load.has_other_load) {
        notes.push("Other requests reached the service during a timed run. They slowed it, and its round trips were not counted.".into());
    }
    if let Some((requested_ms, achieved_ms)) = run.shape.delay_ms.zip(run.delay_achieved_ms) {
        notes.push(format!(
            "The real delay was {achieved_ms:.2} ms for each round trip, where {requested_ms} ms was requested."
        ));
    }
    if run.strategy == SHOP_WITH_LEDGER {
        notes.push("Its orders reach Postgres after their responses, so only Redis decides whether a sale is on disk.".into());
    }
    if is_shop(&run.strategy) {
        notes.push("Its route does no work, so --work and --slow do not apply to it.".into());
    }
    if run.workload.connections == 1 && run.verdict == Verdict::Safe {
        notes.push("one buyer cannot race, so this run says nothing about safety".into());
    }
    notes
}
