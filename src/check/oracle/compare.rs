//! Compares how two runs of a scenario ended. Responses, rows and keys are all multisets of rows.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::command::truncate_text;
use crate::check::stores::Change;

/// The container of responses, and the fields that say which request a row is from and what its status is.
pub const RESPONSE: &str = "response";
pub const REQUEST_FIELD: &str = "request";
pub const STATUS_FIELD: &str = "status";
const MAX_QUOTED_CHARS: usize = 40;
const MAX_QUOTED_FIELDS: usize = 4;

/// A container, and one of its fields.
pub type Column = (String, String);

#[derive(Debug, Clone)]
pub struct Difference {
    pub text: String,
    pub resource: String,
    /// The pattern for `ignore` that hides it. A status has none.
    pub pattern: Option<String>,
    /// Whether it is a Redis key that only the serial run has, as after a cache miss.
    pub is_missing_key: bool,
}

/// Orders the serial runs by how near they are. Equal statuses count most, then equal rows, then equal
/// bodies, and missing keys least.
pub fn measure_distance(differences: &[Difference]) -> [usize; 4] {
    let responses = || differences.iter().filter(|it| it.resource.is_empty());
    let statuses = responses().filter(|it| it.pattern.is_none());
    [
        statuses.count(),
        differences.len()
            - responses().count()
            - differences.iter().filter(|it| it.is_missing_key).count(),
        responses().count(),
        differences.len(),
    ]
}

/// The rows that `one` has more often (a positive count) or less often than `other`.
pub fn subtract_rows(one: &[Change], other: &[Change]) -> Vec<Change> {
    let mut totals = BTreeMap::new();
    for (row, sign) in one
        .iter()
        .map(|it| (it, 1))
        .chain(other.iter().map(|it| (it, -1)))
    {
        let total = totals
            .entry((&row.container, &row.fields))
            .or_insert(Change {
                count: 0,
                ..row.clone()
            });
        total.count += sign * row.count;
    }
    totals.into_values().filter(|it| it.count != 0).collect()
}

/// The columns whose values differ between two runs that should be alike.
pub fn find_random_columns(one: &[Change], other: &[Change]) -> BTreeSet<Column> {
    let mut totals = BTreeMap::<_, i64>::new();
    for row in subtract_rows(one, other) {
        let request = row
            .fields
            .get(REQUEST_FIELD)
            .filter(|_| row.container == RESPONSE)
            .cloned();
        for (name, value) in row.fields {
            *totals
                .entry((row.container.clone(), name, value, request.clone()))
                .or_default() += row.count;
        }
    }
    totals
        .into_iter()
        .filter(|(_, total)| *total != 0)
        .map(|((container, name, ..), _)| (container, name))
        .collect()
}

/// How `actual` differs from `expected`. A surplus row is paired with the missing one that is most like it.
pub fn list_differences(actual: &[Change], expected: &[Change]) -> Vec<Difference> {
    let (surplus, mut missing): (Vec<_>, Vec<_>) = subtract_rows(actual, expected)
        .into_iter()
        .partition(|it| it.count > 0);
    let mut differences = Vec::new();
    for row in surplus {
        let list_differing = |other: &Change| {
            let names = row
                .fields
                .keys()
                .filter(|name| row.fields.get(*name) != other.fields.get(*name));
            Vec::from_iter(names.cloned())
        };
        let is_alike = |other: &Change| {
            other.container == row.container
                && other.fields.keys().eq(row.fields.keys())
                && (row.container != RESPONSE
                    || other.fields.get(REQUEST_FIELD) == row.fields.get(REQUEST_FIELD))
        };
        let candidates = (0..missing.len()).filter(|&index| is_alike(&missing[index]));
        let Some(index) = candidates.min_by_key(|&index| list_differing(&missing[index]).len())
        else {
            differences.push(describe_row(&row, "only this run has"));
            continue;
        };
        let other = missing.remove(index);
        differences.extend(list_differing(&other).into_iter().map(|name| Difference {
            text: format!(
                "{}: {name} is {}, and {} in the serial run",
                name_container(&row),
                quote_value(&row.fields[&name]),
                quote_value(&other.fields[&name])
            ),
            resource: row.resource.clone(),
            pattern: build_pattern(&row, Some(&name)),
            is_missing_key: false,
        }));
    }
    differences.extend(
        missing
            .iter()
            .map(|row| describe_row(row, "only the serial run has")),
    );
    // Rows explain more than the responses that echo them.
    differences.sort_by_key(|it| it.resource.is_empty());
    differences
}

fn describe_row(row: &Change, relation: &str) -> Difference {
    let fields = row
        .fields
        .iter()
        .filter(|(name, _)| row.container != RESPONSE || *name != REQUEST_FIELD);
    let shown: Vec<_> = fields
        .clone()
        .take(MAX_QUOTED_FIELDS)
        .map(|(name, it)| format!("{name} = {}", quote_value(it)))
        .collect();
    let rest = if fields.clone().count() > MAX_QUOTED_FIELDS {
        ", …"
    } else {
        ""
    };
    let times = if row.count.abs() > 1 {
        format!(" {} times", row.count.abs())
    } else {
        String::new()
    };
    Difference {
        text: match shown.is_empty() {
            true => format!("{}: {relation} a row{times}", name_container(row)),
            false => format!(
                "{}: {relation} ({}{rest}){times}",
                name_container(row),
                shown.join(", ")
            ),
        },
        resource: row.resource.clone(),
        is_missing_key: row.count < 0 && row.resource.starts_with("key "),
        pattern: build_pattern(
            row,
            fields
                .map(|(name, _)| name)
                .next()
                .filter(|_| row.container == RESPONSE),
        ),
    }
}

pub fn name_container(row: &Change) -> String {
    match row
        .fields
        .get(REQUEST_FIELD)
        .filter(|_| row.container == RESPONSE)
    {
        Some(request) => format!("the response to {request}"),
        None => row.container.clone(),
    }
}

fn build_pattern(row: &Change, field: Option<&String>) -> Option<String> {
    match field {
        None if row.container == RESPONSE => None,
        Some(name) if row.container == RESPONSE && name == STATUS_FIELD => None,
        Some(name) if !row.resource.starts_with("key ") => {
            Some(format!("{}.{name}", row.container))
        }
        _ => Some(row.container.replace('#', "*")),
    }
}

fn quote_value(value: &str) -> String {
    truncate_text(
        &crate::harness::wire::escape_bytes(value.as_bytes()),
        MAX_QUOTED_CHARS,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_rows(rng: &mut fastrand::Rng) -> Vec<Change> {
        let rows = (0..rng.usize(..6)).map(|_| Change {
            container: ["item", "orders"][rng.usize(..2)].to_owned(),
            resource: "table".to_owned(),
            fields: ["a", "b"]
                .map(|name| (name.to_owned(), rng.u8(..2).to_string()))
                .into(),
            count: [-1, 1][rng.usize(..2)],
        });
        rows.collect()
    }

    #[test]
    fn two_states_have_differences_exactly_if_a_row_has_another_count() {
        let count_rows = |rows: &[Change], row: &Change| -> i64 {
            let equal = rows
                .iter()
                .filter(|it| (&it.container, &it.fields) == (&row.container, &row.fields));
            equal.map(|it| it.count).sum()
        };
        let mut rng = fastrand::Rng::with_seed(23);
        for _ in 0..2000 {
            let one = generate_rows(&mut rng);
            let mut other = if rng.bool() {
                one.clone()
            } else {
                generate_rows(&mut rng)
            };
            rng.shuffle(&mut other);
            let is_equal = one
                .iter()
                .chain(&other)
                .all(|row| count_rows(&one, row) == count_rows(&other, row));
            assert_eq!(
                list_differences(&one, &other).is_empty(),
                is_equal,
                "{one:?} {other:?}"
            );
        }
    }
}
