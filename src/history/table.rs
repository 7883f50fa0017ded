//! Renders a timeline for a terminal: a column for each buyer, and one for the store.

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};

use super::{EventKind, TimelineEvent};

const PAGE_WIDTH: usize = 96;
/// The buyers' columns share this width, but none is made narrower than `MIN_LANE_WIDTH`.
const LANES_WIDTH: usize = 88;
const MIN_LANE_WIDTH: usize = 28;
const COLUMN_SEPARATOR: &str = "  ";

pub struct TimelineTable<'a> {
    pub lanes: Vec<Lane>,
    pub events: &'a [TimelineEvent],
    /// The index of the event to mark.
    pub violation_index: Option<usize>,
    /// Whether commands replace the descriptions of ordinary steps.
    pub shows_commands: bool,
    /// Whether the store's column shows each lock's holder. A mutex is not in the store.
    pub shows_locks: bool,
}

/// One buyer's column.
pub struct Lane {
    pub buyer: char,
    pub heading: String,
}

#[derive(Default)]
struct Row {
    at_ms: String,
    lane: Option<usize>,
    text: String,
    store: String,
    is_command: bool,
    is_violation: bool,
}

impl TimelineTable<'_> {
    fn build_rows(&self) -> Vec<Row> {
        let mut rows = Vec::<Row>::new();
        let mut before = None;
        for (index, event) in self.events.iter().enumerate() {
            let is_command = matches!(event.kind, EventKind::Command { .. });
            // The work changes nothing in the store, so it gets no row.
            if event.kind == EventKind::Worked || (is_command && !self.shows_commands) {
                continue;
            }
            let row = Row {
                at_ms: event.at_ms.to_string(),
                lane: (self.lanes.iter()).position(|lane| event.buyer == Some(lane.buyer)),
                text: event.text.clone(),
                store: self.format_store_cell(event, before.replace(event)),
                is_command,
                is_violation: self.violation_index == Some(index),
            };
            match rows.last_mut() {
                Some(last)
                    if last.is_command && last.lane == row.lane && is_implied_by_command(event) =>
                {
                    last.store = row.store;
                    last.is_violation = row.is_violation;
                    last.is_command = false;
                }
                _ => rows.push(row),
            }
        }
        rows
    }

    /// The store's own event, or else what changed in it.
    fn format_store_cell(&self, event: &TimelineEvent, before: Option<&TimelineEvent>) -> String {
        if event.buyer.is_none() {
            return event.text.clone();
        }
        let mut changes = Vec::new();
        let counts = |it: &TimelineEvent| (it.remaining, it.sold);
        if before.map(counts) != Some(counts(event)) {
            changes.push(format!("stock {}, sold {}", event.remaining, event.sold));
        }
        let earlier = before.filter(|_| self.shows_locks).map(|it| &it.holders);
        for (number, (now, earlier)) in
            (1..).zip(event.holders.iter().zip(earlier.into_iter().flatten()))
        {
            let holder = now.map_or("free".into(), String::from);
            match event.holders.len() {
                _ if now == earlier => {}
                1 => changes.push(format!("lock: {holder}")),
                _ => changes.push(format!("lock {number}: {holder}")),
            }
        }
        changes.join("; ")
    }
}

/// Whether the preceding command makes the description of `event` redundant.
fn is_implied_by_command(event: &TimelineEvent) -> bool {
    match event.kind {
        EventKind::Released { whose } | EventKind::Renewed { whose } => whose == event.buyer,
        EventKind::Acquired { token, from } => token.is_none() && from.is_none(),
        EventKind::LockWritten | EventKind::Read { .. } | EventKind::Wrote { .. } => true,
        _ => false,
    }
}

impl Display for TimelineTable<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let lanes = self.lanes.len();
        let lane_width = MIN_LANE_WIDTH.max(LANES_WIDTH / lanes.max(1));
        let mut heading = vec!["ms".to_owned()];
        heading.extend(self.lanes.iter().map(|lane| lane.heading.clone()));
        heading.push("store".to_owned());
        let mut lines = vec![(heading, false)];
        for mut row in self.build_rows() {
            // Continuation lines hold only the wrapped text.
            for text in wrap_text(&row.text, row.lane.map_or(usize::MAX, |_| lane_width), "  ") {
                let mut cells = vec![String::new(); lanes + 2];
                cells[0] = std::mem::take(&mut row.at_ms);
                cells[lanes + 1] = std::mem::take(&mut row.store);
                if let Some(lane) = row.lane {
                    cells[lane + 1] = text.into_owned();
                }
                lines.push((cells, std::mem::take(&mut row.is_violation)));
            }
        }

        let width = |column: usize| lines.iter().map(|(it, _)| it[column].chars().count()).max();
        let widths: Vec<_> = (0..lanes + 2).filter_map(width).collect();
        let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
        lines.insert(1, (rule, false));
        for (cells, is_violation) in lines {
            let mut line = format!("{:>1$}", cells[0], widths[0]);
            for (cell, &width) in cells.iter().zip(&widths).skip(1) {
                line += &format!("{COLUMN_SEPARATOR}{cell:width$}");
            }
            if is_violation {
                line += "  <== it goes wrong here";
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Wraps `text` to the terminal's width.
pub fn wrap_paragraph(text: &str) -> String {
    wrap_text(text, PAGE_WIDTH, "").join("\n")
}

/// Breaks `text` at spaces. Lines after the first start with `indent`.
fn wrap_text<'a>(text: &'a str, width: usize, indent: &'a str) -> Vec<Cow<'a, str>> {
    let options = textwrap::Options::new(width)
        .subsequent_indent(indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options)
}
