//! What is shown around a verdict: the marked source, the commands and the captions.

use std::collections::HashMap;

use stocklock::history::{EventKind, TimelineEvent};
use stocklock::lessons::{Lesson, Play, Source, SourceMark};
use stocklock::strategy::Phase;

use super::*;

/// A command, with the event that it is shown under.
struct ShownCommand<'a> {
    command: &'a str,
    reply: &'a str,
    buyer: Option<char>,
    step_index: usize,
}

fn list_commands(play: &Play) -> Vec<ShownCommand<'_>> {
    let is_step = |it: &TimelineEvent| !matches!(it.kind, EventKind::Command { .. });
    let commands = play.events.iter().enumerate().filter_map(|(index, event)| {
        let EventKind::Command { command, reply } = &event.kind else {
            return None;
        };
        Some(ShownCommand {
            command,
            reply,
            buyer: event.buyer,
            step_index: index + play.events[index..].iter().position(is_step).unwrap(),
        })
    });
    commands.collect()
}

fn get_text<'a>(source: &Source, path: &str, lines: impl Iterator<Item = &'a usize>) -> String {
    let file = source.files.iter().find(|it| it.path == path).unwrap();
    let file_lines: Vec<_> = file.text.lines().collect();
    Vec::from_iter(lines.map(|number| file_lines[number - 1])).join("\n")
}

fn get_marked_text(source: &Source, event_index: usize) -> String {
    let get_mark_text = |mark: &SourceMark| get_text(source, mark.path, mark.lines.iter());
    Vec::from_iter(source.marks[event_index].iter().map(get_mark_text)).join("\n")
}

/// Each way in which the panels of `play` disagree with its history.
pub(super) fn list_panel_errors(play: &Play) -> Vec<String> {
    let errors = [check_source(play), check_senders(play), check_notes(play)].concat();
    let label = |error| format!("{} under {}: {error}", play.lesson, play.subject);
    errors.iter().map(label).collect()
}

/// Each script is marked at the step that sent it, and no other Lua is.
fn check_source(play: &Play) -> Vec<String> {
    let source = Source::from_play(play);
    let commands = list_commands(play);
    let mut errors = Vec::new();
    for (index, event) in play.events.iter().enumerate() {
        let marked = get_marked_text(&source, index);
        let mut sent = String::new();
        for it in commands.iter().filter(|it| it.step_index == index) {
            match play.find_script(it.command) {
                Some(script) => sent += &format!("{script}\n"),
                None if it.command.starts_with("EVAL") => {
                    errors.push(format!("no script for {}", it.command))
                }
                None => {}
            }
        }
        // `replicas::script!` puts this line ahead of its argument.
        let mut sent_lines = sent.lines().filter(|it| *it != "local function main()");
        if let Some(line) = sent_lines.find(|line| !marked.contains(line)) {
            errors.push(format!("`{}` does not mark `{line}`", event.text));
        }
        let mut lua_lines = marked.lines().filter(|it| it.contains("redis.call("));
        if let Some(line) = lua_lines.find(|it| !sent.contains(it.trim_end_matches(['"', ',']))) {
            errors.push(format!("`{}` marks the unsent `{line}`", event.text));
        }
        let is_command = matches!(event.kind, EventKind::Command { .. });
        if event.step.is_some() && !is_command && marked.is_empty() {
            errors.push(format!("`{}` marks nothing", event.text));
        }
    }
    errors
}

/// Uses what the commands contain, and not the tags by which they were attributed.
fn check_senders(play: &Play) -> Vec<String> {
    let mut errors = Vec::new();
    let mut order_by_owner_id = HashMap::new();
    let mut owner_id_uses = Vec::new();
    for it in list_commands(play) {
        let step = &play.events[it.step_index];
        let phase = step.step.map(|index| play.subject.row.steps[index].0);
        let script = play.find_script(it.command).unwrap_or_default();
        let words: Vec<_> = it.command.split(' ').collect();
        let takes_lock = words[0].starts_with("SET")
            || script.contains("'EXISTS', KEYS[1]) == 1")
            || script.contains("'SETNX'");
        let is_at_its_step = match (words[0], &step.kind) {
            ("HSET", EventKind::Wrote { stock }) => words[3] == stock.to_string(),
            ("HSET", kind) => *kind == EventKind::Refused,
            ("HMGET", EventKind::Read { stock }) => it.reply.starts_with(&format!("[{stock},")),
            ("HMGET", _) => false,
            ("DEL", _) => phase == Some(Phase::Release),
            (_, kind) if takes_lock => {
                phase == Some(Phase::Acquire) || matches!(kind, EventKind::Answered { .. })
            }
            _ => true,
        };
        if !is_at_its_step || it.buyer != step.buyer {
            errors.push(format!("`{}` is under `{}`", it.command, step.text));
        }
        // An owner's id starts with a UUID. One order creates it, when it asks for the lock.
        let is_owner_id = |word: &&&str| word.len() >= 36 && word.as_bytes()[8] == b'-';
        if let Some(id) = words
            .iter()
            .find(is_owner_id)
            .filter(|_| it.command.contains("}:lock"))
        {
            let order = play.events[..it.step_index].iter().rposition(|event| {
                event.buyer == it.buyer && matches!(event.kind, EventKind::Asked { .. })
            });
            if takes_lock {
                order_by_owner_id.entry(*id).or_insert(order);
            }
            owner_id_uses.push((*id, order, it.command));
        }
    }
    for (id, order, command) in owner_id_uses {
        if order_by_owner_id.get(id) != Some(&order) {
            errors.push(format!(
                "`{command}` is not under the order that has its id"
            ));
        }
    }
    errors
}

fn check_notes(play: &Play) -> Vec<String> {
    let mut errors = Vec::new();
    for (index, event) in play.events.iter().enumerate() {
        let note = event.note.unwrap_or_default();
        let mut later = play.events[index..]
            .iter()
            .filter(|it| it.buyer == event.buyer);
        let writes =
            later.any(|it| matches!(it.kind, EventKind::Wrote { .. } | EventKind::Refused));
        let promises_write = ["when it writes", "is the write", "about to be sent"]
            .iter()
            .any(|phrase| note.contains(phrase));
        let blames_other = note.starts_with("Another buyer has");
        if (promises_write && !writes) || (blames_other && event.holder == event.buyer) {
            errors.push(format!("`{}` has the note `{note}`", event.text));
        }
    }
    errors
}

async fn play_lesson(lesson: &str, strategy: &str) -> Play {
    let subject = Subject::new(strategy, None).unwrap();
    let pool = ServerPool::new(BINARY);
    Lesson::find(lesson)
        .unwrap()
        .play(&pool, subject)
        .await
        .unwrap()
}

/// For a play of the matrix: an event's text, and code that must be among its deciding lines.
const DECIDING_LINES: [(&str, &str, &str, &str); 10] = [
    (
        "wrong-renewal",
        "watchdog",
        "learns the lease is lost",
        "'HEXISTS'",
    ),
    (
        "wrong-renewal",
        "watchdog (unchecked-renewal)",
        "renews B's lock",
        "{redis.call('PEXPIRE'",
    ),
    (
        "pool-exhaustion",
        "watchdog (pooled)",
        "gets no connection",
        "pools.checkout(",
    ),
    (
        "stale-reader",
        "fenced (unchecked-read)",
        "reads 100",
        "does not present its token",
    ),
    ("stale-reader", "fenced", "read refused", "<= highest"),
    ("pause", "fenced", "write refused", "'overtaken'"),
    ("pause", "etcd (unfenced)", "writes 99", "\"HSET\""),
    (
        "segments",
        "segmented (one-segment)",
        "told: sold out",
        "tries_one_segment",
    ),
    (
        "crash-on-acquire",
        "setnx-expire",
        "instance 1 killed",
        "A crash here",
    ),
    ("reentry", "watchdog", "locks again", "ARGV[1], ARGV[3])"),
];

/// One result for each entry of `DECIDING_LINES` that is about `play`.
pub(super) fn check_deciding_lines(play: &Play) -> Vec<Result<(), String>> {
    let cases = DECIDING_LINES
        .iter()
        .filter(|it| it.0 == play.lesson && it.1 == play.subject.to_string());
    let results = cases.map(|&(lesson, subject, text, expected)| {
        let source = Source::from_play(play);
        let index = play.events.iter().position(|it| it.text.starts_with(text));
        let mark = index.and_then(|index| source.marks[index].first());
        match mark.map(|it| get_text(&source, it.path, it.deciding_lines.iter())) {
            Some(deciding) if deciding.contains(expected) => Ok(()),
            other => Err(format!(
                "{lesson} under {subject}: `{text}` marks {other:?}"
            )),
        }
    });
    results.collect()
}

pub(super) const DECIDING_LINE_COUNT: usize = DECIDING_LINES.len();

#[tokio::test]
async fn a_holder_that_waits_for_itself_is_marked_before_it_unlocks() {
    let play = play_lesson("reentry", "local-mutex").await;
    let marked = &play.events[play.finding.violation_index.unwrap()];
    assert_eq!(
        (&*marked.text, marked.holder),
        ("waits for itself", Some('A'))
    );
}

#[tokio::test]
async fn every_renewal_is_counted_and_has_its_command() {
    let play = play_lesson("slow-work", "watchdog").await;
    let is_renewal = |it: &TimelineEvent| matches!(it.kind, EventKind::Renewed { .. });
    let index = play.events.iter().position(is_renewal).unwrap();
    let commands = list_commands(&play);
    let count = commands.iter().filter(|it| it.step_index == index).count();
    assert!(count >= 2, "{}", play.display(true));
    assert_eq!(
        play.events[index].text,
        format!("renews its lease {count} times")
    );
}

#[tokio::test]
async fn a_late_redlock_release_counts_the_keys_that_it_deleted() {
    let play = play_lesson("redlock-restart", "redlock").await;
    let is_release = |it: &&TimelineEvent| matches!(it.kind, EventKind::Released { .. });
    let release = play.events.iter().find(is_release).unwrap();
    assert_eq!(release.text, "unlocks only 2 servers");
}

#[tokio::test]
async fn packed_commands_show_the_item_and_the_decision() {
    let play = play_lesson("last-unit", "atomic").await;
    let is_command = |it: &&TimelineEvent| matches!(it.kind, EventKind::Command { .. });
    let commands = play.events.iter().filter(is_command);
    let endings = commands.map(|it| it.text.split_once("product_001").unwrap().1);
    let replies: Vec<_> = endings.map(|it| it.split_once("-> ").unwrap().1).collect();
    assert_eq!(replies, ["(sold, 0 left)", "(sold_out)"]);
    let refusal = &list_commands(&play)[1];
    assert!(refusal.reply.contains("\"sold_out\"") && !refusal.command.contains("\\x"));
}
