//! Finds every place in which `set_stock` keeps the stock, by comparing the stores at several stocks.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::spec::Spec;
use super::stores::{Cell, CellValues, Stores};

/// A number in a cell that follows the stock.
#[derive(Debug, Clone)]
struct Count {
    cell: Cell,
    /// Where it is in the cell, if that holds JSON.
    pointer: String,
    /// Its value with no stock. Other rows add to a column's sum.
    offset: i64,
}

#[derive(Debug, Default)]
pub struct Counts {
    counts: Vec<Count>,
    /// The cells that depend on the stock in any way, with their values at a stock of 2.
    dependent: CellValues,
    /// Those of them that a sale changed.
    changed: BTreeSet<Cell>,
}

impl Counts {
    pub const SAMPLED_STOCKS: [u64; 4] = [2, 1, 3, 2];

    /// `snapshots` are the cells at each sampled stock. [`confirm`](Self::confirm) then removes the
    /// candidates that a sale does not decrease.
    pub fn find_candidates(spec: &Spec, snapshots: &[CellValues]) -> Self {
        let mut found = Self::default();
        for (cell, value) in &snapshots[0] {
            let [one, three, two] = [1, 2, 3].map(|index| snapshots[index].get(cell));
            let names = [&*cell.label, &String::from_utf8_lossy(&cell.container)];
            if three == Some(value) || spec.ignore.matches_any(&names) {
                continue;
            }
            if two == Some(value) {
                found.dependent.insert(cell.clone(), value.clone());
            }
            for (pointer, number) in list_numbers(value) {
                let numbers = [one, three, two].map(|it| parse_integer_at(it?, &pointer));
                if numbers == [-1, 1, 0].map(|step| number.checked_add(step)) {
                    found.counts.push(Count {
                        cell: cell.clone(),
                        pointer,
                        offset: number - 2,
                    });
                }
            }
        }
        found
    }

    /// Must be called after a sale from a stock of 2.
    pub async fn confirm(&mut self, stores: &Stores) -> anyhow::Result<()> {
        let mut cells: Vec<_> = self.dependent.keys().cloned().collect();
        cells.extend(self.counts.iter().map(|it| it.cell.clone()));
        let values = stores.read_cells(Some(&cells)).await?;
        self.counts
            .retain(|count| count.read_value(&values) == Some(1));
        let changed = self
            .dependent
            .iter()
            .filter(|(cell, old)| values.get(cell).is_some_and(|new| new != *old));
        self.changed.extend(changed.map(|(cell, _)| cell.clone()));
        Ok(())
    }

    /// Each count's label and value. A key that is missing, as an evicted cache is, has none.
    pub async fn read_all(&self, stores: &Stores) -> anyhow::Result<Vec<(String, i64)>> {
        let cells: Vec<_> = self.counts.iter().map(|it| it.cell.clone()).collect();
        let values = stores.read_cells(Some(&cells)).await?;
        let counts = self
            .counts
            .iter()
            .filter_map(|it| Some((it.cell.label.clone(), it.read_value(&values)?)));
        Ok(counts.collect())
    }

    pub fn list_cells(&self) -> impl Iterator<Item = &Cell> {
        self.counts.iter().map(|it| &it.cell)
    }

    /// The cells that both `set_stock` and a sale change, outside `readable` resources.
    pub fn list_unreadable(&self, readable: &BTreeSet<String>) -> impl Iterator<Item = &Cell> {
        self.changed
            .iter()
            .filter(|cell| !readable.contains(&cell.resource))
    }
}

impl Count {
    fn read_value(&self, values: &CellValues) -> Option<i64> {
        match values.get(&self.cell) {
            Some(value) => Some(parse_integer_at(value, &self.pointer)? - self.offset),
            // Redis removes an empty collection.
            None => (self.cell.part == "size").then_some(-self.offset),
        }
    }
}

/// The whole numbers in `text`, by JSON pointer.
fn list_numbers(text: &str) -> BTreeMap<String, i64> {
    let mut numbers = BTreeMap::new();
    let mut open: Vec<_> = serde_json::from_str::<Value>(text)
        .map(|it| (String::new(), it))
        .into_iter()
        .collect();
    while let Some((pointer, value)) = open.pop() {
        match value {
            Value::Object(fields) => {
                let escape = |name: String| name.replace('~', "~0").replace('/', "~1");
                open.extend(
                    fields
                        .into_iter()
                        .map(|(name, it)| (format!("{pointer}/{}", escape(name)), it)),
                );
            }
            Value::Array(items) => open.extend(
                (0..)
                    .zip(items)
                    .map(|(index, it)| (format!("{pointer}/{index}"), it)),
            ),
            _ => numbers
                .extend(parse_integer_at(&value.to_string(), "").map(|number| (pointer, number))),
        }
    }
    numbers
}

/// A bare number is JSON too. Many services keep theirs in a string.
pub fn parse_integer_at(text: &str, pointer: &str) -> Option<i64> {
    let document: serde_json::Value = serde_json::from_str(text).ok()?;
    let number = match document.pointer(pointer)? {
        serde_json::Value::String(text) => text.trim().parse().ok()?,
        value => value.as_f64()?,
    };
    (number.fract() == 0.0).then_some(number as i64)
}
