//! A log of changed rows in MySQL, so that comparing and restoring cost in proportion to what changed.
//!
//! A logged row is its values in hexadecimal, with `-` for NULL.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::Change;
use super::sessions::name_table;
use super::sql::SqlServer;
use crate::harness::wire::escape_bytes;

const CREATE_LOG: &str = "CREATE DATABASE IF NOT EXISTS stocklock;
    CREATE TABLE IF NOT EXISTS stocklock.log (
        id bigint AUTO_INCREMENT PRIMARY KEY, relation text, sign int, content longtext, is_kept bool DEFAULT false)";
const UNLOGGED_COLUMNS: &str = "SELECT table_schema, table_name, column_name, data_type, column_key = 'PRI'
    FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
    WHERE table_type = 'BASE TABLE' AND extra NOT LIKE '%VIRTUAL%' AND extra NOT LIKE '%STORED%'
        AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'stocklock')
        AND (table_schema, table_name) NOT IN (
            SELECT event_object_schema, event_object_table FROM information_schema.triggers WHERE trigger_name LIKE 'stocklock%')
    ORDER BY ordinal_position";
/// A cascade fires no trigger, so a trigger on the parent makes the same change first.
const CASCADES: &str = "SELECT r.constraint_schema, r.referenced_table_name, r.table_name, r.delete_rule,
        group_concat(concat('`', column_name, '` = OLD.`', referenced_column_name, '`') SEPARATOR ' AND '),
        group_concat(concat('`', column_name, '` = NULL'))
    FROM information_schema.referential_constraints AS r JOIN information_schema.key_column_usage AS k
        USING (constraint_schema, constraint_name)
    WHERE r.delete_rule IN ('CASCADE', 'SET NULL') AND r.table_name = k.table_name AND r.table_name <> r.referenced_table_name
    GROUP BY r.constraint_schema, r.constraint_name, r.referenced_table_name, r.table_name, r.delete_rule";
const NET_CHANGES: &str =
    "SELECT min(relation), sum(sign) AS count, min(content) FROM stocklock.log WHERE NOT is_kept
    GROUP BY sha2(concat(relation, content), 256) HAVING count <> 0 ORDER BY count DESC";
/// The service's own triggers fire during a restore too, and their changes are undone in the next round.
const MAX_UNDO_ROUNDS: usize = 3;

/// Each row of the log has this, as JSON, so that it can be read without the catalog.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Relation {
    schema: String,
    table: String,
    columns: Vec<Column>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Column {
    name: String,
    is_json: bool,
    is_key: bool,
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn format_value(column: &str) -> String {
    format!("ifnull(hex(cast({column} AS BINARY)), '-')")
}

impl Relation {
    fn format_name(&self) -> String {
        format!("{}.{}", quote_name(&self.schema), quote_name(&self.table))
    }

    /// `row` is `OLD` or `NEW`.
    fn format_log_entry(&self, row: &str, sign: i8) -> anyhow::Result<String> {
        let values = self
            .columns
            .iter()
            .map(|it| format_value(&format!("{row}.{}", quote_name(&it.name))));
        let description: String = serde_json::to_vec(self)?
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Ok(format!(
            "INSERT INTO stocklock.log (relation, sign, content) VALUES (convert(x'{description}' USING utf8mb4), {sign}, concat_ws(',', {}));",
            Vec::from_iter(values).join(", ")
        ))
    }

    fn format_undo(&self, count: i64, content: &str) -> String {
        let values = || self.columns.iter().zip(content.split(','));
        if count < 0 {
            let names = self.columns.iter().map(|it| quote_name(&it.name));
            let values = values().map(|(column, hex)| match hex {
                "-" => "NULL".to_owned(),
                _ if column.is_json => format!("convert(unhex('{hex}') USING utf8mb4)"),
                _ => format!("unhex('{hex}')"),
            });
            let row = format!("({})", Vec::from_iter(values).join(", "));
            let rows = vec![row; count.unsigned_abs() as usize].join(", ");
            return format!(
                "INSERT INTO {} ({}) VALUES {rows};",
                self.format_name(),
                Vec::from_iter(names).join(", ")
            );
        }
        let has_key = self.columns.iter().any(|it| it.is_key);
        let conditions = values()
            .filter(|(column, _)| column.is_key || !has_key)
            .map(|(column, hex)| {
                let name = quote_name(&column.name);
                // As a literal of its own type, a key is found by its index.
                match decode_hex(hex).filter(|text| {
                    has_key
                        && text
                            .chars()
                            .all(|it| it.is_ascii_alphanumeric() || it == '-')
                }) {
                    Some(text) => format!("{name} = '{text}'"),
                    None => format!("{} = '{hex}'", format_value(&name)),
                }
            });
        format!(
            "DELETE FROM {} WHERE {} LIMIT {count};",
            self.format_name(),
            Vec::from_iter(conditions).join(" AND ")
        )
    }
}

/// `None` for NULL.
fn decode_hex(hex: &str) -> Option<String> {
    let bytes = (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    let bytes = bytes.collect::<Option<Vec<_>>>()?;
    Some(String::from_utf8(bytes).unwrap_or_else(|it| escape_bytes(it.as_bytes())))
}

async fn query_texts<const N: usize>(
    server: &dyn SqlServer,
    sql: &str,
) -> anyhow::Result<Vec<[String; N]>> {
    let rows = server.query_rows(sql).await?;
    Ok(rows
        .iter()
        .map(|row| std::array::from_fn(|index| row[index].clone().unwrap_or_default()))
        .collect())
}

pub async fn add_triggers(server: &dyn SqlServer) -> anyhow::Result<usize> {
    server.query_rows(CREATE_LOG).await?;
    let mut relations = BTreeMap::<_, Relation>::new();
    for [schema, table, name, kind, is_key] in query_texts(server, UNLOGGED_COLUMNS).await? {
        let relation = relations.entry((schema.clone(), table.clone()));
        let relation = relation.or_insert(Relation {
            schema,
            table,
            columns: Vec::new(),
        });
        relation.columns.push(Column {
            name,
            is_json: kind == "json",
            is_key: is_key == "1",
        });
    }
    let cascades = query_texts(server, CASCADES).await?;
    for relation in relations.values() {
        let mut before_delete = String::new();
        for [schema, parent, child, rule, condition, assignments] in &cascades {
            let child = format!("{}.{}", quote_name(schema), quote_name(child));
            before_delete += &match &**rule {
                _ if (schema, parent) != (&relation.schema, &relation.table) => continue,
                "CASCADE" => {
                    format!("DELETE FROM {child} WHERE {condition} AND @@foreign_key_checks;")
                }
                _ => format!(
                    "UPDATE {child} SET {assignments} WHERE {condition} AND @@foreign_key_checks;"
                ),
            };
        }
        let old = relation.format_log_entry("OLD", -1)?;
        let new = relation.format_log_entry("NEW", 1)?;
        let bodies = [
            ("AFTER INSERT", &new),
            ("AFTER UPDATE", &format!("{old} {new}")),
            ("AFTER DELETE", &old),
            ("BEFORE DELETE", &before_delete),
        ];
        for (event, body) in bodies.iter().filter(|(_, body)| !body.is_empty()) {
            let name = format!(
                "{}.stocklock_{}",
                quote_name(&relation.schema),
                uuid::Uuid::new_v4().simple()
            );
            let table = relation.format_name();
            server
                .query_rows(&format!(
                    "CREATE TRIGGER {name} {event} ON {table} FOR EACH ROW BEGIN {body} END"
                ))
                .await?;
        }
    }
    Ok(relations.len())
}

async fn read_log(server: &dyn SqlServer) -> anyhow::Result<Vec<(Relation, i64, String)>> {
    let rows = query_texts(server, NET_CHANGES).await?.into_iter();
    rows.map(|[relation, count, content]| {
        Ok((serde_json::from_str(&relation)?, count.parse()?, content))
    })
    .collect()
}

pub async fn read_changes(server: &dyn SqlServer) -> anyhow::Result<Vec<Change>> {
    let changes = read_log(server)
        .await?
        .into_iter()
        .map(|(relation, count, content)| {
            let values = content
                .split(',')
                .map(|hex| decode_hex(hex).unwrap_or("null".into()));
            Change {
                resource: name_table(&relation.table),
                fields: relation
                    .columns
                    .into_iter()
                    .map(|it| it.name)
                    .zip(values)
                    .collect(),
                container: relation.table,
                count,
            }
        });
    Ok(changes.collect())
}

pub async fn undo_changes(server: &dyn SqlServer) -> anyhow::Result<()> {
    for _ in 0..=MAX_UNDO_ROUNDS {
        let changes = read_log(server).await?;
        if changes.is_empty() {
            return server
                .query_rows("DELETE FROM stocklock.log WHERE NOT is_kept")
                .await
                .map(drop);
        }
        let statements: String = changes
            .iter()
            .map(|(relation, count, content)| relation.format_undo(*count, content))
            .collect();
        let sql = format!(
            "SET foreign_key_checks = 0, sql_mode = 'NO_AUTO_VALUE_ON_ZERO'; {statements} SET foreign_key_checks = 1, sql_mode = DEFAULT"
        );
        server
            .query_rows(&sql)
            .await
            .context("cannot restore the snapshot")?;
    }
    bail!("cannot restore the snapshot: the database's triggers keep changing it")
}
