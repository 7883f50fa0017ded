//! What the codecs of both SQL protocols do with a statement's text.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::message::{Store, escape_bytes};

/// The maximum number of prepared statements that are remembered for a connection.
pub const MAX_STATEMENTS: usize = 10_000;
/// The maximum number of rows, and of columns, displayed for a result.
pub const MAX_DISPLAYED: usize = 4;

/// One line with no comments, so that no word of a comment is taken for the statement's.
pub fn normalize_sql(sql: &[u8], store: Store) -> String {
    // The first group is what stays: quoted text, and a comment that MySQL runs.
    static POSTGRES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"(?s-u)(\b[Ee]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|\$\$.*?\$\$)|--[^\n]*|/\*.*?\*/"#,
        )
        .expect("the pattern is valid")
    });
    static MYSQL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`|/\*M?!.*?\*/)|(?:--[ \t]|#)[^\n]*|--\r?\n|/\*.*?\*/"#).expect("the pattern is valid")
    });
    let pattern = if store == Store::Mysql {
        &MYSQL
    } else {
        &POSTGRES
    };
    let sql = pattern.replace_all(sql, |it: &Captures| {
        it.get(1).map_or(&b" "[..], |it| it.as_bytes()).to_vec()
    });
    let tokens = sql.split(u8::is_ascii_whitespace);
    let tokens: Vec<_> = tokens
        .filter(|it| !it.is_empty())
        .map(escape_bytes)
        .collect();
    match tokens.is_empty() {
        true => ";".to_owned(),
        false => tokens.join(" "),
    }
}

/// A parameter that is not null, as a literal.
pub fn quote_parameter(value: &str) -> String {
    match value.parse::<f64>() {
        Ok(_) => value.to_owned(),
        Err(_) => format!("'{}'", value.replace('\'', "''")),
    }
}

/// In capitals.
pub fn get_first_keyword(sql: &str) -> String {
    sql.split([' ', ';'])
        .next()
        .unwrap_or_default()
        .to_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_between_words_change_no_statement() {
        let words = [
            "UPDATE",
            "\"a--b\"",
            "SET",
            "x",
            "=",
            "'-- it''s /*'",
            "WHERE",
            "y",
            "=",
            "'*/ #'",
        ];
        let comments = [
            "\n",
            " -- set it's\n",
            "/* start\n'x */",
            "/**/",
            " --\n",
            " -- /*\r\n",
        ];
        let mut rng = fastrand::Rng::with_seed(22);
        for store in [Store::Postgres, Store::Mysql].repeat(200) {
            let mut choose_comment = || rng.choice(comments).unwrap();
            let sql = words
                .map(|word| format!("{}{word}", choose_comment()))
                .concat();
            assert_eq!(
                normalize_sql(sql.as_bytes(), store),
                words.join(" "),
                "{sql}"
            );
        }
    }
}
