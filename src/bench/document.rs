//! A report's sentences and tables, as plain text or as Markdown.

use std::fmt::{self, Display};

use comfy_table::{CellAlignment, Table, presets};

/// A heading, and how to fill its cell.
pub(super) type Column<R> = (&'static str, fn(&R) -> String);

/// It displays as plain text.
#[derive(Default)]
pub struct Document(Vec<Block>);

enum Block {
    Line(String),
    /// The first row has the headings.
    Table(Vec<Vec<String>>),
}

impl Document {
    pub(super) fn add_line(&mut self, line: impl Into<String>) {
        self.0.push(Block::Line(line.into()));
    }

    pub(super) fn add_table<R>(&mut self, columns: &[Column<R>], rows: &[R]) {
        let headings = columns.iter().map(|it| it.0.to_owned()).collect();
        let cells = rows
            .iter()
            .map(|row| columns.iter().map(|it| it.1(row)).collect());
        self.0.push(Block::Table(
            std::iter::once(headings).chain(cells).collect(),
        ));
    }

    /// Everything but the tables.
    pub fn list_lines(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|block| match block {
            Block::Line(line) => Some(line),
            Block::Table(_) => None,
        })
    }

    pub fn to_markdown(&self) -> String {
        let blocks = self.0.iter().map(|block| match block {
            Block::Line(line) => escape_markdown(line),
            Block::Table(rows) => {
                let rows = rows
                    .iter()
                    .map(|row| Vec::from_iter(row.iter().map(|it| escape_markdown(it))));
                build_table(presets::ASCII_MARKDOWN, rows.collect()).to_string()
            }
        });
        Vec::from_iter(blocks).join("\n\n") + "\n"
    }
}

impl Display for Document {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for block in &self.0 {
            match block {
                Block::Line(line) => writeln!(out, "{line}")?,
                Block::Table(rows) => {
                    let mut table = build_table(presets::NOTHING, rows.clone());
                    // The first and last columns are text.
                    for (index, column) in table.column_iter_mut().enumerate() {
                        column.set_padding((0, 2));
                        if (1..rows[0].len() - 1).contains(&index) {
                            column.set_cell_alignment(CellAlignment::Right);
                        }
                    }
                    writeln!(out, "\n{}\n", table.trim_fmt())?;
                }
            }
        }
        Ok(())
    }
}

fn build_table(style: comfy_table::TableStyle, mut rows: Vec<Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(style);
    table.set_header(rows.remove(0));
    table.add_rows(rows);
    table
}

/// One line of text that starts no link, emphasis, HTML, heading, list or cell.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in text.char_indices() {
        let starts_list = index == 0 && "-+".contains(character) && text.len() > 1;
        if starts_list || r"\`*_[]<>|#~&$@".contains(character) || text[index..].starts_with("://")
        {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() {
            ' '
        } else {
            character
        });
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_adds_a_cell_a_row_or_markup() {
        let mut rng = fastrand::Rng::with_seed(24);
        let escape = regex::Regex::new(r"\\.").unwrap();
        for _ in 0..500 {
            let text =
                String::from_iter((0..8).map(|_| rng.choice(*b"a|\\\n\r<`[*").unwrap() as char));
            let mut document = Document::default();
            document.add_table(
                &[("name", String::clone), ("rate", |_| "1".into())],
                std::slice::from_ref(&text),
            );
            let markdown = document.to_markdown();
            let unescaped = escape.replace_all(&markdown, "");
            let rows = Vec::from_iter(unescaped.lines().map(|it| it.matches('|').count()));
            assert_eq!(rows, [3; 3], "{text:?}");
            assert!(!unescaped.contains(['<', '`', '[', '*', '\r']), "{text:?}");
        }
    }
}
