//! Splits a `schema` file into what a server can run. It may be the plain output of `pg_dump` or `mysqldump`.

use std::sync::LazyLock;

use regex::Regex;

use crate::check::command::compile_pattern;

/// Statements, or one `COPY … FROM stdin` and its rows.
#[derive(Debug, PartialEq, Eq)]
pub struct Section {
    pub first_line: usize,
    pub sql: String,
    pub rows: Option<String>,
}

/// Lines that are left out stay as empty lines, so that an error's line number is that of the file.
pub fn split_postgres_schema(text: &str) -> Vec<Section> {
    static COPY: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"(?i)^COPY .* FROM stdin.*;\s*$"));
    // Commands of psql, and settings that an older server does not have.
    static CLIENT_ONLY: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(r"^(\\(un)?restrict |SET \w+_timeout = 0;$)"));
    static PRIVILEGE: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(r"^(ALTER .* OWNER TO|GRANT|REVOKE|ALTER DEFAULT PRIVILEGES) .*;$")
    });
    // A dump names roles that it does not create.
    let has_roles = compile_pattern(r"(?i)\bCREATE (ROLE|USER)\b").is_match(text);
    let mut sections = Vec::<Section>::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((first_line, line)) = lines.next() {
        if COPY.is_match(line) {
            let rows = lines
                .by_ref()
                .map(|(_, row)| row)
                .take_while(|row| *row != r"\.");
            let rows = Some(rows.flat_map(|row| [row, "\n"]).collect());
            sections.push(Section {
                first_line,
                sql: line.to_owned(),
                rows,
            });
            continue;
        }
        let section = match sections.last_mut() {
            Some(section) if section.rows.is_none() => section,
            _ => sections.push_mut(Section {
                first_line,
                sql: String::new(),
                rows: None,
            }),
        };
        if !CLIENT_ONLY.is_match(line) && (has_roles || !PRIVILEGE.is_match(line)) {
            section.sql += line;
        }
        section.sql.push('\n');
    }
    sections
}

/// A statement ends with a line that ends with the delimiter, outside a string.
pub fn split_mysql_schema(text: &str) -> Vec<Section> {
    static COMPLETE_STRINGS: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?:-- |#)[^\n]*"#)
    });
    let mut sections = Vec::new();
    let mut delimiter = ";";
    let mut open: Option<Section> = None;
    for (first_line, line) in (1..).zip(text.lines()) {
        let line_start = line.trim_start();
        if open.is_none() {
            if let Some((word, new)) = line_start.split_once(' ')
                && word.eq_ignore_ascii_case("DELIMITER")
            {
                delimiter = new.trim();
                continue;
            }
            if line_start.is_empty() || line_start.starts_with("--") || line_start.starts_with('#')
            {
                continue;
            }
        }
        let section = open.get_or_insert(Section {
            first_line,
            sql: String::new(),
            rows: None,
        });
        section.sql += line;
        let is_in_string = || {
            section.sql.contains('\n')
                && COMPLETE_STRINGS
                    .replace_all(&section.sql, "")
                    .contains('\'')
        };
        match section
            .sql
            .trim_end()
            .strip_suffix(delimiter)
            .filter(|_| !is_in_string())
        {
            Some(statement) => {
                section.sql.truncate(statement.len());
                sections.extend(open.take());
            }
            None => section.sql.push('\n'),
        }
    }
    sections.extend(open);
    sections
}
