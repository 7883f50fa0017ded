//! A report's rows as CSV. The columns are the fields of the JSON, so both have the same figures.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

/// The other columns follow in alphabetical order.
const FIRST_COLUMNS: [&str; 5] = [
    "strategy",
    "verdict",
    "sales_per_second",
    "p50_ms",
    "p99_ms",
];
const OMITTED_FIELDS: [&str; 2] = ["trials", "violations"];

pub fn format_csv(rows: &[impl Serialize]) -> anyhow::Result<String> {
    let mut records = Vec::new();
    for row in rows {
        flatten_value(
            "",
            &serde_json::to_value(row)?,
            records.push_mut(BTreeMap::new()),
        );
    }
    let mut columns = Vec::from_iter(BTreeSet::from_iter(records.iter().flat_map(BTreeMap::keys)));
    columns.sort_by_key(|name| {
        FIRST_COLUMNS
            .iter()
            .position(|it| it == name)
            .unwrap_or(usize::MAX)
    });
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&columns)?;
    for record in &records {
        writer.write_record(
            columns
                .iter()
                .map(|name| record.get(*name).map_or("", String::as_str)),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn flatten_value(name: &str, value: &Value, record: &mut BTreeMap<String, String>) {
    let Value::Object(fields) = value else {
        record.insert(name.to_owned(), format_cell(value));
        return;
    };
    for (field, value) in fields
        .iter()
        .filter(|it| !OMITTED_FIELDS.contains(&&**it.0))
    {
        flatten_value(
            format!("{name}_{field}").trim_start_matches('_'),
            value,
            record,
        );
    }
}

fn format_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(format_cell)).join(" "),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_stays_one_cell_and_is_no_formula() {
        let mut rng = fastrand::Rng::with_seed(24);
        for _ in 0..500 {
            let text =
                String::from_iter((0..5).map(|_| rng.choice(*b"a=+-@,\"\n\r\t ").unwrap() as char));
            let output =
                format_csv(&[json!({ "hot": { "p99_ms": 1.5 }, "strategy": text })]).unwrap();
            let mut reader = csv::Reader::from_reader(output.as_bytes());
            assert_eq!(reader.headers().unwrap(), vec!["strategy", "hot_p99_ms"]);
            let records = Vec::from_iter(reader.records().map(Result::unwrap));
            let cell = &records[0][0];
            assert_eq!(
                (records.len(), cell.trim_start_matches('\''), &records[0][1]),
                (1, &*text, "1.5")
            );
            assert!(
                !cell.trim_start().starts_with(['=', '+', '-', '@']),
                "{text:?}"
            );
        }
    }
}
