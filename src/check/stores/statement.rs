//! Classifies SQL by its words and the database's catalog. Any word that is a table's name counts as
//! that table, so a mistake adds conflicts and never removes one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::check::command::compile_pattern;
use crate::harness::wire::{Access, Request, Store};

/// Stands for the state that no table holds: advisory locks and sequences.
pub const SESSION_STATE: &str = "(locks and sequences)";

const MODIFYING: [&str; 6] = ["insert", "update", "delete", "merge", "truncate", "copy"];
const TRANSACTION_CONTROL: [&str; 8] = [
    "begin",
    "start",
    "commit",
    "end",
    "rollback",
    "abort",
    "savepoint",
    "release",
];
/// Statements that start with any other word can do anything.
const UNDERSTOOD: [&str; 9] = [
    "select", "with", "values", "table", "lock", "set", "show", "notify", "reset",
];

#[derive(Debug, Default)]
pub struct Catalog {
    /// Each table, and the tables that its foreign keys refer to.
    pub parents: BTreeMap<String, BTreeSet<String>>,
    /// Views, functions, and tables with triggers, rules, policies or partitions.
    pub opaque_names: HashSet<String>,
    /// Tables from which a deletion cascades.
    pub cascading_tables: HashSet<String>,
    /// Procedures that commit.
    pub committing_names: HashSet<String>,
}

/// The statements of one request, taken together.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub tables: BTreeSet<String>,
    pub takes_locks: bool,
    pub modifies: bool,
    /// Whether all that it modifies is new rows.
    pub only_inserts: bool,
    /// Whether it may touch tables that it does not name.
    pub is_opaque: bool,
    /// Whether it reads and then writes, so that another transaction can commit in between.
    pub is_compound: bool,
    pub controls_transaction: bool,
    /// Whether it commits what it has written, at a point that the proxy cannot hold.
    pub commits_inside: bool,
    pub notifies: bool,
    pub is_copy: bool,
}

impl Catalog {
    pub fn classify_request(&self, request: &Request) -> Statement {
        let mut result = Statement {
            only_inserts: true,
            ..Statement::default()
        };
        let mut has_read = false;
        for words in split_statements(request) {
            let has_word = |word: &str| words.iter().any(|it| it == word);
            let first = words[0].as_str();
            if TRANSACTION_CONTROL.contains(&first) {
                result.controls_transaction = true;
                result.commits_inside |= result.modifies && ["commit", "end"].contains(&first);
                continue;
            }
            // In `FOR UPDATE` and `FOR NO KEY UPDATE`, it only locks.
            let is_verb =
                |index: usize| index == 0 || !["for", "key"].contains(&&*words[index - 1]);
            let verbs =
                (0..words.len()).filter(|&it| MODIFYING.contains(&&*words[it]) && is_verb(it));
            let verbs: Vec<_> = verbs.map(|index| words[index].as_str()).collect();
            let tables: BTreeSet<_> = words
                .iter()
                .filter(|it| self.parents.contains_key(*it))
                .cloned()
                .collect();
            let is_opaque = words.iter().any(|it| self.opaque_names.contains(it))
                || !(UNDERSTOOD.contains(&first) || MODIFYING.contains(&first))
                || (!verbs.is_empty() && tables.is_empty())
                || (has_word("delete")
                    && tables.iter().any(|it| self.cascading_tables.contains(it)));
            let modifies = is_opaque || !verbs.is_empty();
            let is_session_state = |word: &String| {
                word.contains("advisory")
                    || word.ends_with("_lock")
                    || word.ends_with("_locks")
                    || word == "nextval"
                    || word == "setval"
            };
            let uses_session_state = words.iter().any(is_session_state);
            let reads =
                has_word("select") || tables.len() > 1 || (first == "update" && has_word("from"));
            has_read |= reads;
            result.is_compound |= modifies && (is_opaque || has_read) && first != "copy";
            result.commits_inside |= words.iter().any(|it| self.committing_names.contains(it))
                || (first == "do" && has_word("commit"));
            result.takes_locks |= modifies
                || uses_session_state
                || ["update", "share", "lock"].into_iter().any(has_word);
            result.modifies |= modifies;
            result.is_copy |= first == "copy";
            result.only_inserts &= verbs == ["insert"] && !has_word("duplicate");
            result.is_opaque |= is_opaque;
            result.notifies |= first == "notify" || has_word("pg_notify");
            result.tables.extend(tables);
            result
                .tables
                .extend(uses_session_state.then(|| SESSION_STATE.to_owned()));
        }
        result
    }

    pub fn list_all_tables(&self) -> BTreeSet<String> {
        self.parents
            .keys()
            .cloned()
            .chain([SESSION_STATE.to_owned()])
            .collect()
    }

    /// The tables that a foreign key's check may read or lock when `table` is written.
    pub fn list_related<'a>(
        &'a self,
        table: &'a str,
        only_inserts: bool,
    ) -> impl Iterator<Item = &'a String> {
        let children = self
            .parents
            .iter()
            .filter(move |(_, parents)| !only_inserts && parents.contains(table));
        (self.parents.get(table).into_iter().flatten()).chain(children.map(|(child, _)| child))
    }
}

/// The lower-case words of each statement, without string literals.
fn split_statements(request: &Request) -> Vec<Vec<String>> {
    static IGNORED: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"'[^']*'"));
    let texts = request.tokens.iter().map(|text| match text.contains('\\') {
        // Where a string ends then depends on the server's settings.
        true => text.to_lowercase(),
        false => IGNORED.replace_all(text, " ").to_lowercase(),
    });
    let mut statements = Vec::new();
    for text in texts {
        // The body of a DO block has semicolons of its own.
        let is_separator = |character| character == ';' && !text.starts_with("do ");
        for statement in text.split(is_separator) {
            let words = statement.split(|it: char| !it.is_alphanumeric() && it != '_');
            let words: Vec<_> = words
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect();
            statements.extend((!words.is_empty()).then_some(words));
        }
        // The text of a prepared statement may be unknown.
        statements.extend(text.is_empty().then(|| vec![String::new()]));
    }
    statements
}

/// Whether no other client can notice `request`. That includes the start of a transaction, and a savepoint.
pub fn is_incidental(request: &Request) -> bool {
    let is_setup = |words: &Vec<String>| {
        ["begin", "start", "savepoint", "release", "set"].contains(&&*words[0])
            && !words
                .iter()
                .any(|it| ["select", "snapshot", "autocommit"].contains(&it.as_str()))
    };
    request.access == Access::None
        || (request.store != Store::Redis && split_statements(request).iter().all(is_setup))
}

/// Whether `reply` shows that no row was changed or locked.
pub fn is_unchanged(reply: &str) -> bool {
    const EMPTY_RESULTS: [&str; 7] = [
        "BEGIN",
        "SET",
        "(no rows)",
        "UPDATE 0",
        "DELETE 0",
        "INSERT 0 0",
        "INSERT 0",
    ];
    reply.split("; ").all(|it| EMPTY_RESULTS.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::wire::{Codec, PostgresCodec};

    fn classify(sql: &str) -> Statement {
        let catalog = Catalog {
            parents: ["item", "orders"]
                .map(|it| (it.to_owned(), BTreeSet::new()))
                .into(),
            opaque_names: ["buy".to_owned()].into(),
            ..Catalog::default()
        };
        catalog.classify_request(&{
            let (_, bytes) = PostgresCodec::default().build_statement(sql).unwrap();
            let mut codec = PostgresCodec::default();
            codec.request(&[0, 0, 0, 9, 0, 3, 0, 0, 0]).unwrap();
            codec.request(&bytes).unwrap().unwrap().0
        })
    }

    #[test]
    fn a_statement_is_classified_by_its_words() {
        // Whether it locks, modifies, is opaque, and is compound.
        for (sql, expected) in [
            (
                r#"SELECT "Item"."stock" FROM public."item" WHERE a = 'update orders'"#,
                "----",
            ),
            ("select * from item for no key update", "L---"),
            (
                "/* app */ UPDATE item SET stock = stock - 1 WHERE stock > 0",
                "LM--",
            ),
            (
                "INSERT INTO orders VALUES (1) ON CONFLICT DO NOTHING",
                "LM--",
            ),
            (
                "UPDATE item SET stock = (SELECT stock FROM item) - 1",
                "LM-C",
            ),
            ("SELECT stock FROM item; UPDATE item SET stock = 0", "LM-C"),
            ("SELECT buy(1)", "LMOC"),
            ("EXECUTE plan(1)", "LMOC"),
            ("DELETE FROM created_later", "LMOC"),
            ("SELECT pg_try_advisory_lock(1)", "L---"),
            ("COMMIT", "----"),
        ] {
            let it = classify(sql);
            let flags = [
                (it.takes_locks, 'L'),
                (it.modifies, 'M'),
                (it.is_opaque, 'O'),
                (it.is_compound, 'C'),
            ];
            let actual: String = flags
                .iter()
                .map(|&(is_set, flag)| if is_set { flag } else { '-' })
                .collect();
            assert_eq!(actual, expected, "{sql}");
        }
        assert_eq!(
            Vec::from_iter(classify("TABLE item /* orders */").tables),
            ["item"]
        );
        assert!(classify("BEGIN; SELECT buy(1); COMMIT").commits_inside);
    }
}
