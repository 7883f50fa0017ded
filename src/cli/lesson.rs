//! `stocklock lesson`: one fault, step by step.

use std::io::{Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;

use crate::harness::deployment::ServerPool;
use crate::history::checkers::Verdict;
use crate::lessons::{LESSONS, Lesson, Play, Subject};
use crate::strategy::Variant;

const MAX_FILE_BYTES: u64 = 64 * 1024;

/// What `lesson` takes.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A lesson's name, or the path of your own lesson file. Without it, the lessons are listed
    name: Option<String>,
    /// The strategy to play it on [default: one that breaks, then one that holds]
    #[arg(long, requires = "name")]
    strategy: Option<String>,
    /// Alter the strategy
    #[arg(long, requires = "strategy")]
    variant: Option<Variant>,
    /// Show each Redis command or SQL statement, and its reply
    #[arg(long, requires = "name")]
    commands: bool,
    /// Exit with 1 unless the first play has this verdict. A list goes on to the next plays
    #[arg(long, value_name = "VERDICT", requires = "name", value_delimiter = ',', value_parser = parse_verdict)]
    expect: Vec<Verdict>,
    /// Print the lesson's file, to start your own from
    #[arg(long, requires = "name", conflicts_with_all = ["strategy", "json", "commands", "expect"])]
    source: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// The first play, with any others under `then`.
#[derive(Serialize)]
struct PlaysJson<'a> {
    #[serde(flatten)]
    first: &'a Play,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    then: &'a [Play],
}

/// A verdict's name in JSON, whatever its letter case and with `-` for `_`.
fn parse_verdict(name: &str) -> serde_json::Result<Verdict> {
    serde_json::from_value(
        name.trim()
            .to_ascii_lowercase()
            .replace(['-', ' '], "_")
            .into(),
    )
}

/// Without `--expect` it succeeds whatever the verdict: a lock that breaks is the point.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut stdout = std::io::stdout();
    let Some(name) = &args.name else {
        print_lessons(args.json)?;
        return Ok(ExitCode::SUCCESS);
    };
    let lesson = load_lesson(name)?;
    if args.source {
        write!(stdout, "{}", lesson.source)?;
        return Ok(ExitCode::SUCCESS);
    }
    let subjects = match &args.strategy {
        Some(name) => vec![Subject::new(name, args.variant)?],
        None => lesson.plays.clone(),
    };
    ensure!(
        !subjects.is_empty(),
        "{name} has no `plays:` line, so give --strategy"
    );
    ensure!(
        args.expect.len() <= subjects.len(),
        "--expect has more verdicts than the lesson has plays"
    );
    let pool = ServerPool::new(std::env::current_exe()?);
    super::run_until_stop_signal(async {
        let mut plays = Vec::new();
        for subject in subjects {
            let play = lesson.play(&pool, subject).await?;
            if !args.json {
                let gap = if plays.is_empty() { "" } else { "\n\n" };
                write!(stdout, "{gap}{}", play.display(args.commands))?;
            }
            plays.push(play);
        }
        if let (true, [first, then @ ..]) = (args.json, &plays[..]) {
            let json = serde_json::to_string_pretty(&PlaysJson { first, then })?;
            writeln!(stdout, "{json}")?;
        }
        for (play, &expected) in plays.iter().zip(&args.expect) {
            check_verdict(play, expected)?;
        }
        Ok(())
    })
    .await
}

fn check_verdict(play: &Play, expected: Verdict) -> anyhow::Result<()> {
    let subject = play.subject;
    let verdict = play.finding.verdict;
    let also = play
        .finding
        .violations
        .iter()
        .find(|it| it.verdict == expected);
    let hint = also.map(|it| {
        format!(
            ". That happened too; to have it told first, add `judges: {}`",
            it.property
        )
    });
    ensure!(
        verdict == expected,
        "the verdict under {subject} is {verdict}, not {expected}{}",
        hint.unwrap_or_default()
    );
    Ok(())
}

fn print_lessons(json: bool) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout();
    if json {
        let document = serde_json::json!({ "lessons": *LESSONS });
        return Ok(writeln!(stdout, "{document:#}")?);
    }
    for lesson in LESSONS.iter() {
        writeln!(stdout, "{:18}{}", lesson.name, lesson.title)?;
    }
    Ok(writeln!(stdout, "\nPlay one with: stocklock lesson NAME")?)
}

/// The built-in lesson called `name`, or else the file there.
pub(super) fn load_lesson(name: &str) -> anyhow::Result<Lesson> {
    if let Some(lesson) = Lesson::find(name) {
        return Ok(lesson.clone());
    }
    let path = Path::new(name);
    let names: Vec<_> = LESSONS.iter().map(|lesson| &*lesson.name).collect();
    ensure!(
        path.exists(),
        "no lesson or file is called `{name}`; there are {}",
        names.join(", ")
    );
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        text.len() as u64 <= MAX_FILE_BYTES,
        "{name} is longer than the limit of {MAX_FILE_BYTES} bytes"
    );
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    Lesson::parse(&stem, &text).map_err(|problem| anyhow!("{name}: {problem}"))
}
