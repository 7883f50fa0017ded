//! Hides the values that the service generates. A value is compared exactly
//! until two equal runs have shown that it cannot be.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::{Captures, Regex};

use super::compare::{Column, Difference, REQUEST_FIELD, RESPONSE, STATUS_FIELD, name_container};
use crate::check::command::{compile_pattern, measure_time_until};
use crate::check::stores::Change;

/// Separates the values that one path has in a JSON document.
pub const SEPARATOR: &str = "\u{1f}";
const UUID: &str = r"\b[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}\b";
/// Two random words of this length are not equal by chance.
const MIN_TOKEN_CHARS: usize = 16;

/// A run is much shorter than this.
const TIME_STEP_MINUTES: f64 = 5.0;

/// How much of a column is compared.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    #[default]
    Exact,
    /// All but UUIDs, a copy's address, and the last few minutes of a time.
    Masked,
    /// How many values it has.
    Counted,
    Dropped,
}

/// Where one generated value occurs: each column, as a message names it and as itself, and how often.
pub type Occurrences = BTreeMap<(String, Column, String), i64>;

impl Precision {
    pub fn reduce(&mut self) {
        *self = match self {
            Self::Exact => Self::Masked,
            Self::Masked => Self::Counted,
            Self::Counted | Self::Dropped => Self::Dropped,
        };
    }
}

pub fn is_id_column(field: &str) -> bool {
    static ID: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"(^|[._])(id|ID)$|[a-z]I[dD]$"));
    ID.is_match(field)
}

/// A time keeps its distance from `now`, so that a lost extension of a deadline shows.
fn mask_generated(value: &str, now: Timestamp) -> String {
    let offset = measure_time_until(value, now).filter(|_| !value.contains(char::is_lowercase));
    match offset.map(|it| (it / 60.0 / TIME_STEP_MINUTES).round() * TIME_STEP_MINUTES) {
        None | Some(0.0) => "*".to_owned(),
        Some(minutes) => format!("now{minutes:+}min"),
    }
}

/// A container is left out if the precision of its field `*` is `Dropped`.
pub fn normalize_rows(
    rows: &[Change],
    now: Timestamp,
    get_precision: impl Fn(&str, &str) -> Precision,
) -> Vec<Change> {
    static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
        let time = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[\d.:+Z-]*|\b[12]\d{9}(\d{3}|\.\d+)?\b";
        compile_pattern(&format!(r"127\.0\.0\.1:\d+|{time}|{UUID}"))
    });
    let rows = rows.iter().filter_map(|row| {
        let is_response = row.container == RESPONSE;
        let fields = row.fields.iter().filter_map(|(name, values)| {
            let precision = match &**name {
                REQUEST_FIELD | STATUS_FIELD if is_response => Precision::Exact,
                _ => get_precision(&row.container, name),
            };
            let values = values.split(SEPARATOR).map(|value| match precision {
                Precision::Exact => value.into(),
                Precision::Masked => {
                    GENERATED.replace_all(value, |it: &Captures| mask_generated(&it[0], now))
                }
                Precision::Counted | Precision::Dropped => "*".into(),
            });
            let mut values: Vec<_> = values.collect();
            values.sort();
            (precision != Precision::Dropped).then(|| (name.clone(), values.join(", ")))
        });
        let fields: BTreeMap<_, _> = fields.collect();
        let is_kept = fields.len() > usize::from(is_response)
            || (!is_response && get_precision(&row.container, "*") != Precision::Dropped);
        is_kept.then(|| Change {
            fields,
            ..row.clone()
        })
    });
    rows.collect()
}

/// Where each generated value of the columns that `is_generated` selects occurs. The values differ in
/// each run, but which of them are equal does not.
pub fn list_occurrences(
    rows: &[Change],
    is_generated: impl Fn(&Column) -> bool,
) -> Vec<Occurrences> {
    static UUID_PATTERN: LazyLock<Regex> = LazyLock::new(|| compile_pattern(UUID));
    let mut by_value = BTreeMap::<_, Occurrences>::new();
    for row in rows {
        for (name, values) in &row.fields {
            let column = (row.container.clone(), name.clone());
            for value in values.split(SEPARATOR).filter(|_| is_generated(&column)) {
                // A token may be a part of a URL. A slash or a plus may also be a part of the token.
                let mut parts =
                    value.split(|it: char| !(it.is_alphanumeric() || r"-_+/\".contains(it)));
                let is_long = |it: &&str| it.len() >= MIN_TOKEN_CHARS;
                let token = parts.rfind(|it| is_long(it) && it.contains(char::is_alphabetic));
                let last_segment =
                    token.map(|it| it.rsplit('/').next().filter(is_long).unwrap_or(it));
                let key = match UUID_PATTERN
                    .find(value)
                    .map(|it| it.as_str())
                    .or(last_segment)
                {
                    Some(token) => (None, token),
                    // Numbers from two sequences may be equal by chance.
                    None if is_id_column(name) => (Some(column.clone()), value),
                    None => continue,
                };
                let label = format!("{name} of {}", name_container(row));
                let occurrences = by_value.entry(key).or_default();
                *occurrences
                    .entry((label, column.clone(), row.resource.clone()))
                    .or_default() += row.count;
            }
        }
    }
    let occurrences = by_value.into_values().filter_map(|mut it| {
        it.retain(|_, count| *count != 0);
        (!it.is_empty()).then_some(it)
    });
    occurrences.collect()
}

/// The elements of `one` that `other` lacks.
pub fn subtract_occurrences<'a>(
    one: &'a [Occurrences],
    other: &[Occurrences],
) -> Vec<&'a Occurrences> {
    let mut rest: Vec<_> = one.iter().collect();
    for removed in other {
        rest.iter()
            .position(|it| *it == removed)
            .map(|index| rest.remove(index));
    }
    rest
}

pub fn describe_occurrences(occurrences: &Occurrences, relation: &str) -> Difference {
    let labels = occurrences.iter().map(|((label, ..), count)| match count {
        1 => label.clone(),
        _ => format!("{label} ({count} times)"),
    });
    let main = occurrences.keys().max_by_key(|it| &it.2);
    Difference {
        text: format!(
            "{relation} the same generated value in {}",
            Vec::from_iter(labels).join(" and ")
        ),
        resource: main.map(|it| it.2.clone()).unwrap_or_default(),
        is_missing_key: false,
        pattern: main
            .map(|(_, (container, field), _)| format!("{container}.{field}").replace('#', "*")),
    }
}
