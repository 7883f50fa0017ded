//! A `[[scenario]]`: two sequences of requests that race, and the state that they start from.

use anyhow::{Context, ensure};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Reader;
use super::step::{Step, collect_actions, collect_requests};
use super::text::OneOrMore;
use crate::check::action::{Action, HttpCall};

/// The number of serial orders grows exponentially with this.
const MAX_REQUESTS: usize = 4;

#[derive(Debug, Deserialize)]
#[serde(try_from = "RawScenario")]
pub struct Scenario {
    pub name: String,
    pub before: Vec<Action>,
    /// For each of those, the index of its step in the file, and then the line of each step.
    step_indexes: Vec<usize>,
    step_lines: Vec<usize>,
    /// `a` and `b`.
    pub operations: [Vec<HttpCall>; 2],
    /// Whether `b` was left out, and so is the same as `a`.
    pub is_symmetric: bool,
    pub invariants: Vec<Invariant>,
}

#[derive(Debug)]
pub struct Invariant {
    pub reader: Reader,
    pub min: i64,
    pub max: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawScenario {
    name: String,
    before: Option<OneOrMore<Step>>,
    a: OneOrMore<Step>,
    b: Option<OneOrMore<Step>>,
    invariants: Option<OneOrMore<Step>>,
}

impl Scenario {
    /// `text` is the file, in which this is the scenario at `index`.
    pub(super) fn locate_steps(&mut self, text: &str, index: usize) -> Option<()> {
        fn list_values<'a>(value: &'a Spanned<DeValue<'a>>) -> &'a [Spanned<DeValue<'a>>] {
            value
                .get_ref()
                .as_array()
                .map_or(std::slice::from_ref(value), |it| it)
        }
        let file = DeTable::parse(text).ok()?;
        let scenario = list_values(file.get_ref().get("scenario")?).get(index)?;
        let steps = list_values(scenario.get_ref().get("before")?).iter();
        self.step_lines = steps
            .map(|it| text[..it.span().start].split('\n').count())
            .collect();
        Some(())
    }

    /// The line of the action at `index` of `before`.
    pub fn get_line(&self, index: usize) -> usize {
        self.step_lines[self.step_indexes[index]]
    }
}

impl TryFrom<RawScenario> for Scenario {
    type Error = anyhow::Error;

    fn try_from(raw: RawScenario) -> anyhow::Result<Self> {
        ensure!(
            !raw.name.trim().is_empty() && !raw.name.contains(char::is_control),
            "`name` must be one line of text"
        );
        let steps = OneOrMore::into_list(raw.before);
        let step_indexes = steps
            .iter()
            .enumerate()
            .flat_map(|(index, it)| vec![index; it.actions.len()])
            .collect();
        let before = collect_actions("before", steps)?;
        let a = collect_requests("a", raw.a.0)?;
        let is_symmetric = raw.b.is_none();
        let b = raw
            .b
            .map_or(Ok(a.clone()), |it| collect_requests("b", it.0))?;
        for operation in [&a, &b] {
            ensure!(
                operation.len() <= MAX_REQUESTS,
                "`a` and `b` may have at most {MAX_REQUESTS} requests each"
            );
            check_placeholders(
                before
                    .iter()
                    .cloned()
                    .chain(operation.iter().cloned().map(Action::Http)),
            )?;
        }
        let invariants = OneOrMore::into_list(raw.invariants)
            .into_iter()
            .map(|mut step| {
                let (min, max) = step
                    .bounds
                    .take()
                    .context("an invariant needs `min`, `max` or `equals`")?;
                Ok(Invariant {
                    reader: Reader::new("invariants", vec![step])?,
                    min,
                    max,
                })
            });
        let invariants = invariants.collect::<anyhow::Result<_>>()?;
        Ok(Self {
            name: raw.name,
            before,
            step_indexes,
            step_lines: Vec::new(),
            operations: [a, b],
            is_symmetric,
            invariants,
        })
    }
}

/// A mistyped name would be sent as it is. Only requests are checked, since Redis's keys use braces too.
fn check_placeholders(actions: impl Iterator<Item = Action>) -> anyhow::Result<()> {
    let mut known = vec!["buyer".to_owned()];
    for action in actions {
        let Action::Http(call) = &action else {
            continue;
        };
        let is_graphql = call.to_string().contains("graphql");
        for name in action.list_placeholders() {
            ensure!(
                is_graphql || known.contains(&name),
                "`{call}` uses {{{name}}}, which no earlier request captures"
            );
        }
        known.extend(call.captures.keys().cloned());
    }
    Ok(())
}
