//! Which runs of a benchmark may be compared: those that had the same settings.

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Map, Value};

use super::deduplicate::deduplicate;
use super::plan::is_shop;
use super::report::{BenchReport, Run};
use crate::history::checkers::Severity;

/// These follow from a run's strategy and its other settings.
const DERIVED_SETTINGS: [&str; 2] = ["stock", "keys"];

type Settings = Map<String, Value>;

#[derive(Serialize)]
pub struct Comparisons {
    /// The settings that took several values.
    swept: Vec<String>,
    /// One for each combination of those values that was measured, in ascending order.
    comparisons: Vec<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    /// The value of each swept setting.
    at: Vec<Value>,
    /// Indexes into the report's runs.
    runs: Vec<usize>,
    /// Which of these runs was the fastest, or why none is called so.
    sentence: String,
}

impl Comparisons {
    pub fn from_report(report: &BenchReport) -> Self {
        let all: Vec<_> = report.runs.iter().map(extract_settings).collect();
        let varies =
            |name: &&String| deduplicate(all.iter().filter_map(|it| it.get(*name))).len() > 1;
        let names = deduplicate(all.iter().flat_map(Map::keys));
        let swept: Vec<_> = names.into_iter().filter(varies).cloned().collect();

        // No single run need have all the swept settings, so the values are combined here.
        let mut points = vec![Vec::new()];
        for name in &swept {
            let values = deduplicate(all.iter().filter_map(|settings| settings.get(name)));
            let extend = |point: Vec<Value>| {
                (values.iter())
                    .map(move |&value| [&point[..], std::slice::from_ref(value)].concat())
            };
            points = points.into_iter().flat_map(extend).collect();
        }
        points.sort_by(|one, other| {
            let numbers = |point: &[Value]| point.iter().map(Value::as_f64).collect::<Vec<_>>();
            let order = numbers(one).partial_cmp(&numbers(other));
            order.expect("JSON has no NaN")
        });

        let compare = |at: Vec<Value>| {
            let matches_point = |&index: &usize| {
                let mut expected = swept.iter().zip(&at);
                expected.all(|(name, value)| all[index].get(name).is_none_or(|own| own == value))
            };
            let runs: Vec<_> = (0..all.len()).filter(matches_point).collect();
            let sentence = match report.is_incomplete() {
                true => "The run stopped early, so the strategies are not ranked.".into(),
                false => describe_ranking(report, &runs),
            };
            Comparison { at, runs, sentence }
        };
        let comparisons = points.into_iter().map(compare);
        let comparisons = comparisons.filter(|it| !it.runs.is_empty()).collect();
        Self { swept, comparisons }
    }

    /// Each comparison's sentence, after the values that it is for.
    pub(super) fn list_sentences(&self) -> impl Iterator<Item = String> {
        self.comparisons
            .iter()
            .map(|Comparison { at, sentence, .. }| {
                let values = Vec::from_iter(
                    self.swept
                        .iter()
                        .zip(at)
                        .map(|(name, value)| format!("{name} {value}")),
                );
                match self.is_sweep() {
                    true => format!("At {}: {sentence}", values.join(", ")),
                    false => sentence.clone(),
                }
            })
    }

    pub fn is_sweep(&self) -> bool {
        !self.swept.is_empty()
    }
}

/// A run lacks a setting that its strategy ignores, so it is compared at each of its values.
fn extract_settings(run: &Run) -> Settings {
    let parts = [
        serde_json::to_value(run.shape),
        serde_json::to_value(run.workload),
    ];
    let fields = parts.into_iter().flat_map(|part| match part {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a struct of plain data serialises as an object"),
    });
    let is_ignored = |name: &str| is_shop(&run.strategy) && name == "work_ms";
    fields
        .filter(|(name, _)| !DERIVED_SETTINGS.contains(&&**name) && !is_ignored(name))
        .filter(|(_, value)| !value.is_null())
        .collect()
}

/// What two runs must share, besides their settings, for their speeds to be ranked.
#[derive(Clone, PartialEq, Eq, Hash)]
struct RankingGroup<'a> {
    has_work: bool,
    work_inside_lock: Option<bool>,
    durability: Option<&'a str>,
}

impl<'a> RankingGroup<'a> {
    fn from_run(run: &'a Run) -> Self {
        Self {
            has_work: run.workload.work_ms > 0.0 || run.workload.slow_ms.is_some(),
            work_inside_lock: run.design.work_inside_lock,
            durability: run.design.durability.as_deref(),
        }
    }

    /// Names what distinguishes this group from the rest of `groups`.
    fn describe(&self, groups: &[Self]) -> String {
        let get_work = |group: &Self| match (group.has_work, group.work_inside_lock) {
            (false, _) => "no work",
            (true, None) => "work",
            (true, Some(true)) => "work inside the lock",
            (true, Some(false)) => "work outside the lock",
        };
        let work = Some(get_work(self)).filter(|own| groups.iter().any(|it| get_work(it) != *own));
        let durability = (groups.iter().any(|it| it.durability != self.durability))
            .then(|| self.durability.unwrap_or("unknown durability"));
        Vec::from_iter(work.into_iter().chain(durability)).join(" and ")
    }
}

/// A strategy that failed at any setting is not ranked at another.
fn describe_ranking(report: &BenchReport, compared: &[usize]) -> String {
    let failed = (report.runs.iter()).filter(|run| run.label.severity == Severity::Fail);
    let unaudited = report.unaudited_oversells.iter().map(|it| &it.strategy);
    let failed = deduplicate(failed.map(|run| &run.strategy).chain(unaudited));
    let passed: Vec<_> = (compared.iter().map(|&index| &report.runs[index]))
        .filter(|run| {
            run.judge_label(report.settings.repeat).severity == Severity::Pass
                && !failed.contains(&&run.strategy)
        })
        .collect();
    let groups = deduplicate(passed.iter().map(|run| RankingGroup::from_run(run)));
    let describe_group = |group: &RankingGroup<'_>| {
        let members = passed
            .iter()
            .filter(|run| RankingGroup::from_run(run) == *group);
        describe_fastest(report, &Vec::from_iter(members.copied()))
    };
    match &groups[..] {
        [] => "No strategy passed the audit here, so none is ranked.".into(),
        [group] => describe_group(group),
        _ => {
            let sentences = groups.iter().map(|group| {
                format!(
                    "With {}: {}",
                    group.describe(&groups),
                    describe_group(group)
                )
            });
            let sentences = Vec::from_iter(sentences).join(" ");
            format!(
                "These ran under different conditions, so they are ranked separately. {sentences}"
            )
        }
    }
}

/// `passed` has at least one run.
fn describe_fastest(report: &BenchReport, passed: &[&Run]) -> String {
    let (unit, speed): (_, fn(&Run) -> f64) = match report.settings.sold_out {
        true => ("answers", |run| run.answers_per_second),
        false => ("sales", |run| run.sales_per_second),
    };
    let best = passed.iter().max_by(|a, b| speed(a).total_cmp(&speed(b)));
    let best = best.expect("a group has a run");
    let name = &best.strategy;
    let speed = HumanCount(speed(best).round() as u64);
    match passed.len() {
        1 => format!("{name} passed the audit, at {speed} {unit} a second."),
        count => format!(
            "Of the {count} strategies that passed the audit, {name} was the fastest, at {speed} {unit} a second."
        ),
    }
}
