//! The serial oracle: a concurrent run must end like some run of the same requests one at a time.

mod compare;
mod documents;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use self::compare::{Column, find_random_columns, list_differences, subtract_rows};
pub use self::compare::{Difference, measure_distance};
use self::documents::{Element, flatten_response, flatten_row};
use self::values::{
    Occurrences, Precision, describe_occurrences, is_id_column, list_occurrences, normalize_rows,
    subtract_occurrences,
};
use super::explorer::{A, B, hash_value};
use super::http_response::HttpResponse;
use super::response::{OrderResponse, Outcome};
use super::spec::IgnoreList;
use super::stores::Change;

/// An operation, which is 0 for `a` and 1 for `b`, and the index of one of its requests.
pub type RequestId = (usize, usize);

/// The step of a serial order at which every lease ends.
pub const LEASE_END: RequestId = (usize::MAX, 0);

#[derive(Debug, Default)]
pub struct SerialOracle {
    /// How each serial order ended, and how often it has been run again.
    pub references: HashMap<Vec<RequestId>, (Ending, usize)>,
    /// Whether the service's memory makes runs differ, so that it is started again for each.
    pub needs_restarts: bool,
    ignored: IgnoreList,
    /// The columns that have differed between equal runs.
    precisions: BTreeMap<Column, Precision>,
    /// Those of them in which it also differed which values are equal.
    unrelated_columns: BTreeSet<Column>,
    /// The paths whose values have been in other elements in equal runs.
    unrelated_elements: BTreeSet<Column>,
}

#[derive(Debug, Clone, Default)]
pub struct Ending {
    /// Each with the request's name.
    pub responses: Vec<(RequestId, String, Outcome, HttpResponse)>,
    pub changes: Vec<Change>,
    pub ended_at: Timestamp,
}

/// An ending's changes and responses in one form, and its time.
pub struct Rows {
    rows: Vec<Change>,
    elements: Vec<Element>,
    ended_at: Timestamp,
}

/// The serial run that is most like a concurrent one, and how that differs from it.
#[derive(Debug, Clone)]
pub struct Mismatch {
    pub serial_order: String,
    pub differences: Vec<Difference>,
}

impl Ending {
    pub fn list_rows(&self, includes: impl Fn(RequestId) -> bool) -> Rows {
        let responses = self.responses.iter().filter(|it| includes(it.0));
        let responses = responses.map(|(_, name, _, response)| flatten_response(name, response));
        Rows::new(
            self.changes.iter().map(flatten_row).chain(responses),
            self.ended_at,
        )
    }
}

impl Rows {
    fn new(
        parts: impl IntoIterator<Item = (Vec<Change>, Vec<Element>)>,
        ended_at: Timestamp,
    ) -> Self {
        let (rows, elements): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        Self {
            rows: rows.concat(),
            elements: elements.into_iter().flatten().collect(),
            ended_at,
        }
    }
}

impl SerialOracle {
    pub fn new(ignored: IgnoreList) -> Self {
        Self {
            ignored,
            ..Self::default()
        }
    }

    pub fn compare_rows(&self, actual: &Rows, expected: &Rows) -> Vec<Difference> {
        for normalize in [Self::normalize, Self::normalize_elements] {
            let differences =
                list_differences(&normalize(self, actual), &normalize(self, expected));
            if !differences.is_empty() {
                return differences;
            }
        }
        let [actual, expected] = [actual, expected].map(|it| self.list_occurrences(it));
        let sides = [
            (&actual, &expected, "only this run has"),
            (&expected, &actual, "only the serial run has"),
        ];
        let differences = sides.into_iter().flat_map(|(one, other, relation)| {
            subtract_occurrences(one, other)
                .into_iter()
                .map(move |it| (it, relation))
        });
        // A value that occurs once is only what is left of one that is shared in the other run.
        let (shared, single): (Vec<_>, Vec<_>) =
            differences.partition(|it| it.0.values().sum::<i64>() > 1);
        let shown = if shared.is_empty() { single } else { shared };
        shown
            .into_iter()
            .map(|(it, relation)| describe_occurrences(it, relation))
            .collect()
    }

    /// Compares less of each column in which two equal runs differ. Returns whether there was any, or a
    /// difference that no random value explains. In that case nothing is learned.
    pub fn learn_from_repeat(&mut self, first: &Rows, second: &Rows) -> Result<bool, Difference> {
        let before = (self.precisions.clone(), self.count_unrelated());
        for _ in [Precision::Masked, Precision::Counted, Precision::Dropped] {
            for column in find_random_columns(&self.normalize(first), &self.normalize(second)) {
                self.precisions.entry(column).or_default().reduce();
            }
        }
        if let Some(difference) = list_differences(&self.normalize(second), &self.normalize(first))
            .into_iter()
            .next()
        {
            self.precisions = before.0;
            return Err(difference);
        }
        // Which element has which value may be random too. Its row's other columns are not.
        let own_paths = first.elements.iter().flat_map(|it| {
            it.own_paths
                .iter()
                .map(|path| (it.row.container.clone(), path.clone()))
        });
        let unequal = subtract_rows(
            &self.normalize_elements(first),
            &self.normalize_elements(second),
        );
        self.unrelated_elements
            .extend(own_paths.filter(|(container, path)| {
                unequal
                    .iter()
                    .any(|it| it.container == *container && it.fields.contains_key(path))
            }));
        let [one, other] = [first, second].map(|it| self.list_occurrences(it));
        let unequal = [
            subtract_occurrences(&one, &other),
            subtract_occurrences(&other, &one),
        ]
        .concat();
        self.unrelated_columns.extend(
            unequal
                .into_iter()
                .flat_map(|it| it.keys().map(|it| it.1.clone())),
        );
        Ok(before.0 != self.precisions || before.1 != self.count_unrelated())
    }

    fn count_unrelated(&self) -> usize {
        self.unrelated_columns.len() + self.unrelated_elements.len()
    }

    /// The columns whose values are not compared, other than ids.
    pub fn list_uncompared_columns(&self) -> impl Iterator<Item = &Column> {
        let columns = self
            .precisions
            .iter()
            .filter(|it| *it.1 > Precision::Masked);
        columns.map(|it| it.0).filter(|it| !is_id_column(&it.1))
    }

    /// A number that a run updates, and that differs, is more likely remembered than random.
    pub fn find_remembered_number(&self) -> Option<&Column> {
        self.list_uncompared_columns().find(|(container, field)| {
            let rows = self.references.values().flat_map(|it| &it.0.changes);
            let mut old_rows = rows.filter(|it| it.count < 0 && it.container == *container);
            old_rows.any(|it| {
                it.fields
                    .get(field)
                    .is_some_and(|it| it.parse::<f64>().is_ok())
            })
        })
    }

    /// Equal for responses that differ only in what is not compared. A body is not compared if its
    /// outcome is unknown or no serial run has its status, and nothing shows which of its values are random.
    pub fn hash_response(&self, response: &OrderResponse) -> u64 {
        let rows = response.responses.iter().map(|(outcome, response)| {
            let mut serial = self.references.values().flat_map(|it| &it.0.responses);
            let is_compared =
                *outcome != Outcome::Unknown && serial.any(|it| it.3.status == response.status);
            let rows = Rows::new([flatten_response("", response)], Timestamp::now());
            let rows = [self.normalize(&rows), self.normalize_elements(&rows)].concat();
            let mut rows = Vec::from_iter(rows.into_iter().map(|it| it.fields));
            rows.sort();
            (*outcome, response.status, is_compared.then_some(rows))
        });
        hash_value(&Vec::from_iter(rows))
    }

    fn get_precision(&self, container: &str, field: &str) -> Precision {
        match self
            .ignored
            .matches_any(&[container, &format!("{container}.{field}")])
        {
            true => Precision::Dropped,
            false => self
                .precisions
                .get(&(container.to_owned(), field.to_owned()))
                .copied()
                .unwrap_or_default(),
        }
    }

    fn normalize(&self, rows: &Rows) -> Vec<Change> {
        normalize_rows(&rows.rows, rows.ended_at, |container, field| {
            self.get_precision(container, field)
        })
    }

    fn normalize_elements(&self, rows: &Rows) -> Vec<Change> {
        let elements = rows.elements.iter().filter(|Element { row, own_paths }| {
            own_paths.iter().any(|path| {
                self.get_precision(&row.container, path) != Precision::Dropped
                    && !self
                        .unrelated_elements
                        .contains(&(row.container.clone(), path.clone()))
            })
        });
        let elements = Vec::from_iter(elements.map(|it| it.row.clone()));
        normalize_rows(&elements, rows.ended_at, |container, field| {
            self.get_precision(container, field)
        })
    }

    fn list_occurrences(&self, Rows { rows, .. }: &Rows) -> Vec<Occurrences> {
        list_occurrences(rows, |column| {
            matches!(
                self.get_precision(&column.0, &column.1),
                Precision::Masked | Precision::Counted
            ) && !self.unrelated_columns.contains(column)
        })
    }
}

/// Every interleaving of the two operations' requests. One that did not succeed may be left out. If a
/// lease has ended, it may have between any two requests.
pub fn list_serial_orders(
    outcomes: &[Vec<Outcome>; 2],
    has_lease_ended: bool,
) -> Vec<Vec<RequestId>> {
    let mut orders = Vec::new();
    let mut open = vec![(Vec::new(), [0, 0])];
    while let Some((order, next)) = open.pop() {
        let unfinished: Vec<_> = [B, A]
            .into_iter()
            .filter(|&it| next[it] < outcomes[it].len())
            .collect();
        if unfinished.is_empty() && !orders.contains(&order) {
            orders.push(order.clone());
        }
        for operation in unfinished {
            let mut after = next;
            after[operation] += 1;
            match outcomes[operation][next[operation]] {
                Outcome::Sold => {}
                Outcome::Refused => open.push((order.clone(), after)),
                // Nothing follows a request that never ran.
                Outcome::Unknown => {
                    let mut end = next;
                    end[operation] = outcomes[operation].len();
                    open.push((order.clone(), end));
                }
            }
            open.push((
                [&order[..], &[(operation, next[operation])]].concat(),
                after,
            ));
        }
    }
    orders.sort_by_key(|order| std::cmp::Reverse(order.len()));
    let delayed = orders.iter().filter(|_| has_lease_ended).flat_map(|order| {
        (1..order.len()).map(|index| [&order[..index], &[LEASE_END], &order[index..]].concat())
    });
    orders.iter().cloned().chain(delayed).collect()
}
