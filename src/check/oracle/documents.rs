//! Splits the JSON in a row or a response into values by their paths, so that one random value does not
//! hide the rest.

use std::collections::BTreeMap;

use reqwest::header::LOCATION;
use serde_json::value::RawValue;

use super::compare::{REQUEST_FIELD, RESPONSE, STATUS_FIELD};
use super::values::SEPARATOR;
use crate::check::command::mask_values;
use crate::check::http_response::HttpResponse;
use crate::check::stores::Change;

/// What is nested deeper is compared as text.
const MAX_DEPTH: usize = 64;

/// A member of a list, or of an object whose keys are ids. It shows which values belong together.
pub struct Element {
    /// Its own values, and those of the row and the elements that it is in.
    pub row: Change,
    pub own_paths: Vec<String>,
}

struct Leaf {
    path: String,
    value: String,
    /// The numbers of the elements that it is in, from the outermost.
    parents: Vec<usize>,
}

/// The values of `fields`. A path has no positions in arrays, and no ids in names.
fn list_leaves<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<Leaf> {
    let fields = fields.into_iter();
    let mut open =
        Vec::from_iter(fields.map(|(name, text)| (name.to_owned(), text, Vec::new(), 0)));
    let mut element_count = 0;
    let mut leaves = Vec::new();
    while let Some((path, text, parents, depth)) = open.pop() {
        let mut add_element = || {
            element_count += 1;
            [&parents[..], &[element_count]].concat()
        };
        // Values stay text, since a parsed number would lose its last digits.
        let document = if depth < MAX_DEPTH { text } else { "" };
        if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(document) {
            for (name, value) in fields {
                let masked = mask_values(&name);
                let child = format!("{path}.{masked}");
                let mut parents = parents.clone();
                if masked != name {
                    parents = add_element();
                    leaves.push(Leaf {
                        path: format!("{child}.key_id"),
                        value: name,
                        parents: parents.clone(),
                    });
                }
                open.push((child, value.get(), parents, depth + 1));
            }
        } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(document) {
            open.extend(
                items
                    .into_iter()
                    .map(|it| (path.clone(), it.get(), add_element(), depth + 1)),
            );
        } else {
            let unquoted = serde_json::from_str(text).ok().filter(|_| depth > 0);
            leaves.push(Leaf {
                path,
                value: unquoted.unwrap_or_else(|| text.to_owned()),
                parents,
            });
        }
    }
    leaves
}

/// `row`, with a field for each path of `leaves`.
fn build_row<'a>(row: &Change, leaves: impl IntoIterator<Item = &'a Leaf>) -> Change {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for leaf in leaves {
        fields
            .entry(leaf.path.clone())
            .or_default()
            .push(&*leaf.value);
    }
    Change {
        container: row.container.clone(),
        resource: row.resource.clone(),
        fields: fields
            .into_iter()
            .map(|(path, values)| (path, values.join(SEPARATOR)))
            .collect(),
        count: row.count,
    }
}

fn list_elements(row: &Change, leaves: &[Leaf]) -> Vec<Element> {
    let mut by_parents = BTreeMap::<_, Vec<_>>::new();
    for leaf in leaves {
        by_parents.entry(&leaf.parents[..]).or_default().push(leaf);
    }
    let elements = by_parents
        .iter()
        .filter(|it| !it.0.is_empty())
        .map(|(parents, own)| {
            let levels = (0..=parents.len()).filter_map(|depth| by_parents.get(&parents[..depth]));
            Element {
                row: build_row(row, levels.flatten().copied()),
                own_paths: own.iter().map(|it| it.path.clone()).collect(),
            }
        });
    elements.collect()
}

/// One row for the status, one for a `Location` header, and one for each value in the body.
pub fn flatten_response(request: &str, response: &HttpResponse) -> (Vec<Change>, Vec<Element>) {
    let empty = Change {
        container: RESPONSE.to_owned(),
        resource: String::new(),
        fields: BTreeMap::new(),
        count: 1,
    };
    let status = response.status.to_string();
    let location = response
        .headers
        .get(LOCATION)
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    let location = location.as_deref().map(|it| ("location", it));
    let leaves = list_leaves(
        [("body", &*response.body), (STATUS_FIELD, &status)]
            .into_iter()
            .chain(location),
    );
    let mut rows = Vec::from_iter(leaves.iter().map(|leaf| build_row(&empty, [leaf])));
    let mut elements = list_elements(&empty, &leaves);
    for row in rows
        .iter_mut()
        .chain(elements.iter_mut().map(|it| &mut it.row))
    {
        row.fields
            .insert(REQUEST_FIELD.to_owned(), request.to_owned());
    }
    (rows, elements)
}

pub fn flatten_row(row: &Change) -> (Vec<Change>, Vec<Element>) {
    let leaves = list_leaves(row.fields.iter().map(|(name, text)| (&**name, &**text)));
    (vec![build_row(row, &leaves)], list_elements(row, &leaves))
}
