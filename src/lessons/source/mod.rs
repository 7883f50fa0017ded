//! The source code of a play, and the lines of it that each event ran.
//!
//! Rust lines come from the subject's listing. Lua lines come from the scripts that were sent.

mod file;
mod listing;

use std::collections::BTreeSet;

use serde::Serialize;

use self::file::{DEDUCT_LUA, Excerpt, FILES, Lines, LuaFragment};
use self::listing::Listing;
use super::order::list_earlier_in_order;
use super::play::Play;
use crate::history::{EventKind, TimelineEvent};

/// The files that the inventory sends ahead of `deduct.lua`, shown as the one text that they form.
const PRELUDE_PATH: &str = "src/inventory/storage/prelude/*.lua";

#[derive(Debug, Default, Serialize)]
pub struct Source {
    /// In the order in which they first ran.
    pub files: Vec<SourceFile>,
    /// For each event, one mark for each file that it ran. The first has the deciding lines.
    pub marks: Vec<Vec<SourceMark>>,
}

#[derive(Debug, Serialize)]
pub struct SourceFile {
    pub path: &'static str,
    pub text: String,
}

/// Line numbers count from 1.
#[derive(Debug, Serialize)]
pub struct SourceMark {
    pub path: &'static str,
    pub lines: BTreeSet<usize>,
    /// Those of `lines` that matter most to the event's result.
    pub deciding_lines: Vec<usize>,
}

/// Lines of one file, with the file's text.
struct Span<'a> {
    path: &'static str,
    file_text: &'a str,
    lines: Lines,
}

impl Source {
    pub fn from_play(play: &Play) -> Self {
        let listing = Listing::find(play.subject).expect("each strategy has a listing");
        let fragments: Vec<_> = FILES
            .iter()
            .flat_map(|it| it.list_lua_fragments())
            .collect();
        let mut source = Self::default();
        // The scripts of the commands that precede an event.
        let mut scripts = Vec::new();
        for (index, event) in play.events.iter().enumerate() {
            let mut spans = Vec::new();
            if let EventKind::Command { command, .. } = &event.kind {
                scripts.extend(play.find_script(command));
            } else {
                let excerpts = select_excerpts(&listing, &play.events, index);
                spans = find_spans(&excerpts, &std::mem::take(&mut scripts), &fragments);
            }
            source.add_event(spans);
        }
        source
    }

    fn add_event(&mut self, spans: Vec<Span<'_>>) {
        let mut marks = Vec::<SourceMark>::new();
        for span in spans {
            let path = span.path;
            if self.files.iter().all(|file| file.path != path) {
                let text = span.file_text.to_owned();
                self.files.push(SourceFile { path, text });
            }
            match marks.iter_mut().find(|mark| mark.path == path) {
                Some(mark) => mark.lines.extend(span.lines),
                None => marks.push(SourceMark {
                    path,
                    lines: span.lines.clone().collect(),
                    deciding_lines: span.lines.collect(),
                }),
            }
        }
        self.marks.push(marks);
    }
}

/// The lines of `excerpts`, except Lua that is in none of `scripts`, and then all of `scripts`.
fn find_spans<'a>(
    excerpts: &[Excerpt],
    scripts: &[&'a str],
    fragments: &[LuaFragment],
) -> Vec<Span<'a>> {
    let (sent, unsent): (Vec<_>, Vec<_>) =
        (fragments.iter()).partition(|it| scripts.iter().any(|script| script.contains(it.text)));
    let quoted = excerpts.iter().filter_map(|excerpt| {
        let lines = excerpt.find_lines()?;
        let is_unsent = (unsent.iter())
            .any(|it| it.file.path == excerpt.file.path && it.lines.contains(lines.end()));
        (!is_unsent).then_some((excerpt.file, lines))
    });
    let spans = quoted.chain(sent.iter().map(|it| (it.file, it.lines.clone())));
    let spans = spans.map(|(file, lines)| Span {
        path: file.path,
        file_text: file.text,
        lines,
    });
    let preludes = scripts.iter().filter_map(|script| {
        let prelude = script.strip_suffix(DEDUCT_LUA.text)?;
        Some(Span {
            path: PRELUDE_PATH,
            file_text: prelude,
            lines: 1..=prelude.lines().count(),
        })
    });
    spans.chain(preludes).collect()
}

/// The code that led to the event at `index`.
fn select_excerpts(listing: &Listing, events: &[TimelineEvent], index: usize) -> Vec<Excerpt> {
    let Listing { lock, stock } = listing;
    let event = &events[index];
    let earlier = || list_earlier_in_order(events, index).map(|it| &it.kind);
    let failed_attempt = lock.failed_attempt.unwrap_or(lock.acquire);
    let first_command = lock.first_command.unwrap_or(lock.acquire);
    let has_locked = earlier().any(|it| matches!(it, EventKind::Acquired { .. }));
    match &event.kind {
        EventKind::Picked { .. } if has_locked => vec![listing::PICK_AGAIN, listing::PICK_SEGMENT],
        EventKind::Picked { .. } => vec![listing::PICK_SEGMENT],
        EventKind::Waiting if event.holder == event.buyer && has_locked => {
            [lock.reenter, failed_attempt].concat()
        }
        EventKind::Waiting => failed_attempt.into(),
        EventKind::LockWritten => first_command.into(),
        EventKind::Killed { .. } | EventKind::Paused { .. }
            if earlier().next() == Some(&EventKind::LockWritten) =>
        {
            first_command.into()
        }
        EventKind::Acquired { .. } => lock.acquire.into(),
        EventKind::TokenRaised { .. } => vec![listing::COMPARE_TOKEN, listing::RAISE_TOKEN],
        EventKind::Reentered => lock.reenter.into(),
        EventKind::Starved => vec![listing::CHECK_OUT_CONNECTION],
        EventKind::Checked { .. } => vec![listing::CHECK_COUPON],
        EventKind::Read { .. } | EventKind::ReadRefused => stock.read.into(),
        EventKind::Worked => stock.work.into(),
        EventKind::Updated { .. }
        | EventKind::Uncommitted
        | EventKind::Deadlocked
        | EventKind::Wrote { .. }
        | EventKind::Refused => stock.write.into(),
        EventKind::Released { .. } | EventKind::ReleaseFailed => lock.release.into(),
        EventKind::RenewalHeld => vec![listing::HOLD_RENEWAL],
        EventKind::Renewed { .. } => lock.renew.into(),
        EventKind::LeaseLost => {
            let owner_check = lock.renew.first().copied();
            owner_check
                .into_iter()
                .chain([listing::DETECT_LOSS])
                .collect()
        }
        EventKind::Answered { replayed: true, .. } => stock.write.into(),
        EventKind::Answered { outcome, .. } => match outcome.as_str() {
            "sold_out" => stock.sold_out.into(),
            "limit_reached" => stock.limit_reached.into(),
            "busy" | "unavailable" if !has_locked => failed_attempt.into(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}
