//! The result of a check, as JSON and as a terminal shows it.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::explain::explain_finding;
use super::harness::Harness;
use super::run::Record;
use super::schedule::{CheckFault, Schedule};
use super::timeline::{fold_timeline, write_timeline};
use crate::history::checkers::{Severity, Verdict};
use crate::history::{TimelineEvent, wrap_paragraph};

/// The columns before a row's note, and the width that is left for it.
const NOTE_INDENT: usize = 42;
const NOTE_WIDTH: usize = PAGE_WIDTH - NOTE_INDENT;
const PAGE_WIDTH: usize = 120;
const MAX_SHOWN_DIFFERENCES: usize = 10;

#[derive(Debug, Serialize)]
pub struct CheckReport {
    pub file: String,
    /// How many commands one sale sends.
    pub commands: usize,
    /// The bounds of the search.
    pub bounds: String,
    /// How many were played. Several faults share those in which no fault happens.
    pub schedules: usize,
    /// Measured from when both copies were listening.
    pub elapsed_ms: u64,
    pub faults: Vec<FaultReport>,
    /// Not tried, because the service fails without them.
    pub left_out: Vec<CheckFault>,
}

#[derive(Debug, Serialize)]
pub struct FaultReport {
    /// `None` for the sale of stock.
    pub scenario: Option<String>,
    pub fault: CheckFault,
    pub schedules: usize,
    /// The simplest finding. Without one, only its verdict and its explanation are set.
    #[serde(flatten)]
    pub result: Finding,
    pub other_findings: Vec<Finding>,
    /// What was seen, although it decides no verdict.
    pub notes: Vec<String>,
    /// Whether its search had lower bounds than the report's.
    #[serde(skip)]
    pub is_reduced: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    /// What went wrong, what a pass has shown, or why the search did not finish.
    pub explanation: String,
    pub fix: Option<&'static str>,
    pub lesson: Option<&'static str>,
    pub stocked: Option<u64>,
    /// How a scenario's rows, keys and responses differ from those of the nearest serial run.
    pub differences: Vec<String>,
    /// The fault that it needs, which may be none under any fault.
    #[serde(skip)]
    pub fault: CheckFault,
    /// The argument of `--replay` that plays it again.
    pub replay: Option<String>,
    /// The replay in real time.
    pub events: Vec<TimelineEvent>,
    pub wrong_at: Option<usize>,
}

impl Finding {
    pub(super) fn from_record(schedule: &Schedule, record: &Record, harness: &Harness<'_>) -> Self {
        let profile = &harness.profile;
        let is_scenario = schedule.scenario.is_some();
        let differences = record.mismatch.iter().flat_map(|it| &it.differences);
        let explanation = explain_finding(schedule.fault, record, profile, is_scenario);
        let (events, wrong_at) = fold_timeline(record, profile, explanation.step_index);
        let last = events
            .len()
            .checked_sub(1)
            .filter(|_| record.verdict != Verdict::Safe);
        Self {
            verdict: record.verdict,
            explanation: explanation.description,
            fix: explanation.advice.map(|it| it.0),
            lesson: explanation.advice.and_then(|it| it.1),
            stocked: (!is_scenario).then_some(record.stocked),
            differences: differences.map(|it| it.text.clone()).collect(),
            fault: schedule.fault,
            replay: Some(schedule.to_string()),
            events,
            wrong_at: wrong_at.or(last),
        }
    }
}

impl Display for Finding {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.fault {
            CheckFault::None => writeln!(out, "With no fault: {}\n", self.verdict)?,
            fault => writeln!(out, "Under {fault}: {}\n", self.verdict)?,
        }
        write_timeline(out, &self.events, self.wrong_at, self.stocked.is_some())?;
        writeln!(out, "\n{}", wrap_paragraph(&self.explanation))?;
        let options = textwrap::Options::new(PAGE_WIDTH)
            .initial_indent("  - ")
            .subsequent_indent("    ");
        for difference in self.differences.iter().take(MAX_SHOWN_DIFFERENCES) {
            writeln!(out, "{}", textwrap::fill(difference, &options))?;
        }
        if let Some(rest @ 1..) = self.differences.len().checked_sub(MAX_SHOWN_DIFFERENCES) {
            writeln!(out, "  - and {rest} more, which --json lists")?;
        }
        if let Some(fix) = self.fix {
            writeln!(out, "{}", wrap_paragraph(&format!("Fix: {fix}")))?;
        }
        if let Some(lesson) = self.lesson {
            writeln!(out, "See: stocklock lesson {lesson}")?;
        }
        writeln!(
            out,
            "Play it again with --replay {}\n",
            self.replay.as_deref().unwrap_or_default()
        )
    }
}

impl FaultReport {
    /// `otherwise` is the verdict and its explanation if there are no `findings`. If that is
    /// `unfinished`, its explanation becomes a note beside them.
    pub(super) fn new(
        fault: CheckFault,
        schedules: usize,
        otherwise: (Verdict, String),
        mut findings: Vec<Finding>,
        mut notes: Vec<String>,
    ) -> Self {
        let (verdict, explanation) = otherwise;
        let result = if findings.is_empty() {
            Finding {
                verdict,
                explanation,
                fix: None,
                lesson: None,
                stocked: None,
                differences: Vec::new(),
                fault,
                replay: None,
                events: Vec::new(),
                wrong_at: None,
            }
        } else {
            notes.extend(
                (verdict == Verdict::Unfinished && !explanation.is_empty()).then_some(explanation),
            );
            findings.remove(0)
        };
        Self {
            scenario: None,
            fault,
            schedules,
            result,
            other_findings: findings,
            notes,
            is_reduced: false,
        }
    }

    pub fn list_findings(&self) -> impl Iterator<Item = &Finding> {
        [&self.result]
            .into_iter()
            .chain(&self.other_findings)
            .filter(|it| it.replay.is_some())
    }

    fn write_row(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let others: String = self
            .other_findings
            .iter()
            .map(|it| format!("; also {}", it.verdict))
            .collect();
        let summary = match self.result.replay {
            Some(_) => &format!("see above{others}"),
            None => &self.result.explanation,
        };
        let verdict = self.result.verdict.to_string();
        let mut start = format!(
            "{:12}{verdict:19}{:9}  ",
            self.fault.to_string(),
            self.schedules
        );
        let options =
            textwrap::Options::new(NOTE_WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in [summary]
            .into_iter()
            .chain(&self.notes)
            .flat_map(|it| textwrap::wrap(it, &options))
        {
            writeln!(out, "{:NOTE_INDENT$}{line}", std::mem::take(&mut start))?;
        }
        Ok(())
    }
}

impl CheckReport {
    /// The worst severity: a violation ranks above an unfinished search.
    pub fn get_severity(&self) -> Severity {
        let has = |severity| {
            self.faults
                .iter()
                .any(|it| it.result.verdict.get_severity() == severity)
        };
        let worst = [Severity::Fail, Severity::Inconclusive, Severity::Pass]
            .into_iter()
            .find(|&it| has(it));
        worst.unwrap_or(Severity::Inconclusive)
    }

    /// The whole result in a sentence or two.
    pub fn format_conclusion(&self) -> String {
        let seconds = self.elapsed_ms as f64 / 1000.0;
        let plural = if self.schedules == 1 { "" } else { "s" };
        let cost = format!("{} schedule{plural} and {seconds:.1} s", self.schedules);
        match self.get_severity() {
            Severity::Pass => format!("Nothing was found in {cost}. {}", self.bounds),
            Severity::Inconclusive => {
                format!("The check did not finish, so this is no pass. It took {cost}.")
            }
            Severity::Fail if self.left_out.is_empty() => format!("A flaw was found in {cost}."),
            Severity::Fail => {
                format!("A flaw was found in {cost}. Fix it first: the faults were left out.")
            }
        }
    }
}

impl Display for CheckReport {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for rows in self
            .faults
            .chunk_by(|one, other| one.scenario == other.scenario)
        {
            if let Some(name) = &rows[0].scenario {
                writeln!(out, "Scenario: {name}\n")?;
            }
            let mut shown = HashSet::new();
            // A finding that needs no fault is the same under each.
            let mut findings = rows
                .iter()
                .flat_map(FaultReport::list_findings)
                .filter(|it| shown.insert(&it.replay));
            findings.try_for_each(|it| write!(out, "{it}"))?;
            writeln!(out, "fault       verdict            schedules")?;
            rows.iter().try_for_each(|it| it.write_row(out))?;
            writeln!(out)?;
        }
        writeln!(out, "{}", wrap_paragraph(&self.format_conclusion()))
    }
}
