//! The report as Markdown, which goes into `docs/performance.md` as it is.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use stocklock::harness::spread::Spread;

use crate::candidate::Role;
use crate::driver::RoundResult;
use crate::outcome::{Metric, Outcome, Row};
use crate::processor::{ProcessorTime, Usage};
use crate::report::Report;
use crate::workload::Kind;

const TARGETS_HEADER: &str = "\
| Workload | Ours, a second | Best peer | Ratio | Target | Met | Also |
|---|--:|--:|--:|--:|---|---|";

const CANDIDATES_HEADER: &str = "\
<details><summary>Every contestant</summary>

| Race | Contestant | A second | p99, ms | Notes |
|---|---|--:|--:|---|";

const PROCESSOR_HEADER: &str = "\
<details><summary>Where the processor time goes</summary>

Microseconds for each answer, in the program + in the kernel, over all timed runs. A replica and the
proxy that adds the delay are not counted.

| Race | Contestant | Instance | Redis | Driver | Cores busy |
|---|---|--:|--:|--:|--:|";

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "{TARGETS_HEADER}")?;
        for outcome in &self.workloads {
            write_target(out, outcome)?;
        }
        if self.workloads.iter().all(Outcome::is_valid) {
            writeln!(out, "\nThe audit of every round passed.")?;
        }
        writeln!(out, "\n{}", self.environment)?;

        writeln!(out, "{CANDIDATES_HEADER}")?;
        let rows = self.workloads.iter().flat_map(|it| &it.findings.rows);
        deduplicate_rows(rows).try_for_each(|row| write_candidate(out, row))?;
        writeln!(out, "\n</details>\n\n{PROCESSOR_HEADER}")?;
        let rows = self.workloads.iter().flat_map(select_processor_rows);
        deduplicate_rows(rows).try_for_each(|row| write_processor_time(out, row))?;
        writeln!(out, "\n</details>")
    }
}

/// Workloads that share a comparison have the same rows.
fn deduplicate_rows<'a>(rows: impl Iterator<Item = &'a Row>) -> impl Iterator<Item = &'a Row> {
    let mut seen = HashSet::new();
    rows.filter(move |row| seen.insert((row.race, row.name, row.tuning)))
}

/// In a comparison of the shops: ours, the best peer and the ceiling.
fn select_processor_rows(outcome: &Outcome) -> impl Iterator<Item = &Row> {
    let is_shop = matches!(
        outcome.kind,
        Kind::Shop | Kind::ShopAndTail | Kind::RedisTime
    );
    let best = outcome.findings.best_peer.as_ref().map(|peer| peer.name);
    let rows = outcome.findings.rows.iter();
    rows.filter(move |row| is_shop && (row.role != Role::Peer || Some(row.name) == best))
}

fn write_target(out: &mut Formatter, outcome: &Outcome) -> fmt::Result {
    let Outcome {
        title,
        target,
        findings,
        ..
    } = outcome;
    let ours = findings.ours.map(format_number).unwrap_or_default();
    let peer = (findings.best_peer.as_ref()).map_or(String::new(), |peer| {
        format!("{} ({})", format_number(peer.value), peer.name)
    });
    // Rounded down, so that a miss never reads as the target.
    let ratio = findings.ratio.map_or(String::new(), |ratio| {
        format!("{:.2}", (ratio * 100.0).floor() / 100.0)
    });
    let met = match outcome.met {
        _ if !outcome.is_valid() => "FAILED",
        Some(true) => "yes",
        Some(false) => "no",
        None => "no peer ran",
    };
    let figures: Vec<_> = findings.figures.iter().map(Metric::to_string).collect();
    let also = figures.join("; ");
    writeln!(
        out,
        "| {title} | {ours} | {peer} | {ratio} | {target} | {met} | {also} |"
    )
}

fn write_candidate(out: &mut Formatter, row: &Row) -> fmt::Result {
    let Row { race, name, .. } = row;
    let speed = format_with_range(row.per_second);
    let p99_ms = row.p99_ms.map(format_with_range).unwrap_or_default();
    let notes = [
        row.fault.as_ref().map(|fault| format!("**{fault}**")),
        (row.role == Role::Ceiling).then(|| "not audited".to_owned()),
        match row.shares_percent[..] {
            [first, second] => Some(format!("shares {first:.0}:{second:.0}")),
            _ => None,
        },
        (row.busy > 0).then(|| format!("{} busy", row.busy)),
        (!row.tuning.is_empty()).then(|| format!("`{}`", row.tuning)),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    writeln!(out, "| {race} | {name} | {speed} | {p99_ms} | {notes} |")
}

fn write_processor_time(out: &mut Formatter, row: &Row) -> fmt::Result {
    let results = || row.rounds.iter();
    let sum = |part: fn(Usage) -> Option<ProcessorTime>| -> Option<ProcessorTime> {
        results().map(|result| part(result.processor_seconds)).sum()
    };
    let parts = [
        sum(|it| it.instances),
        sum(|it| Some(it.redis)),
        sum(|it| it.driver),
    ];
    let millions = results().map(RoundResult::count_responses).sum::<f64>() / 1e6;
    let [instance, redis, driver] = parts.map(|time| {
        time.map_or(String::new(), |time| {
            format!(
                "{:.1} + {:.1}",
                time.user / millions,
                time.kernel / millions
            )
        })
    });
    let seconds: f64 = results().map(RoundResult::seconds).sum();
    let all: Option<ProcessorTime> = parts.into_iter().sum();
    let cores = all.map_or(String::new(), |all| format_number(all.total() / seconds));
    let Row { race, name, .. } = row;
    writeln!(
        out,
        "| {race} | {name} | {instance} | {redis} | {driver} | {cores} |"
    )
}

fn format_with_range(spread: Spread) -> String {
    let [median, least, most] = [spread.median, spread.least, spread.most].map(format_number);
    format!("{median} ({least}–{most})")
}

impl Display for Metric {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.what, format_number(self.value))?;
        match &self.bound {
            Some(bound) if self.met => write!(out, " ({bound})"),
            Some(bound) => write!(out, " (**not** {bound})"),
            None => Ok(()),
        }
    }
}

fn format_number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format_with_commas(value.round() as u64),
    }
}

fn format_with_commas(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", format_with_commas(value / 1000), value % 1000),
    }
}
