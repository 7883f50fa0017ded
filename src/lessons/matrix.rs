//! Every lesson against every strategy.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::error::SchedulerError;
use super::lesson::Lesson;
use super::play::Play;
use super::scheduler::Subject;
use crate::harness::Unavailable;
use crate::harness::deployment::ServerPool;
use crate::history::checkers::{Severity, Verdict};
use crate::process::ProcessError;
use crate::strategy::{Row, Server, TABLE};

/// A play mostly waits, so several share two cores well.
const MAX_CONCURRENT_PLAYS: usize = 5;

/// The verdicts. It displays as a table.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Matrix {
    /// By lesson, then by strategy.
    pub cells: Vec<MatrixCell>,
    /// The strategies that have no cells, because their server is not installed.
    pub unavailable: Vec<Unavailable>,
}

#[derive(Debug, Clone, Serialize)]
pub struct MatrixCell {
    pub lesson: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub verdict: Verdict,
}

impl From<&Play> for MatrixCell {
    fn from(play: &Play) -> Self {
        Self {
            lesson: play.lesson.clone(),
            subject: play.subject,
            verdict: play.finding.verdict,
        }
    }
}

impl Matrix {
    /// Plays `lessons` on `strategies`, calling `progress` with each finished cell.
    pub async fn play(
        pool: &Arc<ServerPool>,
        lessons: &[Lesson],
        strategies: &[&Row],
        progress: impl Fn(&MatrixCell) + Sync,
    ) -> anyhow::Result<Self> {
        let inspect = |play: &Play| progress(&MatrixCell::from(play));
        Self::play_cells(pool, lessons, strategies, false, inspect).await
    }

    /// Like [`play`](Self::play), but records the Redis commands and passes each play to `inspect`.
    pub async fn play_with_commands(
        pool: &Arc<ServerPool>,
        lessons: &[Lesson],
        strategies: &[&Row],
        inspect: impl Fn(&Play) + Sync,
    ) -> anyhow::Result<Self> {
        Self::play_cells(pool, lessons, strategies, true, inspect).await
    }

    async fn play_cells(
        pool: &Arc<ServerPool>,
        lessons: &[Lesson],
        strategies: &[&Row],
        records_commands: bool,
        inspect: impl Fn(&Play) + Sync,
    ) -> anyhow::Result<Self> {
        pool.get_or_start(Server::Redis).await?;
        let mut plays = Vec::new();
        for lesson in lessons {
            for subject in lesson.list_subjects_among(strategies) {
                plays.push(play_cell(
                    plays.len(),
                    pool,
                    lesson,
                    subject,
                    records_commands,
                    &inspect,
                ));
            }
        }
        let plays = stream::iter(plays).buffer_unordered(MAX_CONCURRENT_PLAYS);
        let mut results: Vec<_> = plays.try_collect().await?;
        results.sort_by_key(|(index, _)| *index);
        let mut cells = Vec::new();
        let mut unavailable = Vec::new();
        for (_, result) in results {
            match result {
                Ok(cell) => cells.push(cell),
                Err(missing) if unavailable.contains(&missing) => {}
                Err(missing) => unavailable.push(missing),
            }
        }
        cells.retain(|cell| (unavailable.iter()).all(|it| it.strategy != cell.subject.row.name));
        Ok(Self { cells, unavailable })
    }

    /// The table as `docs/lessons.md` has it.
    pub fn to_markdown(&self) -> String {
        let lessons = self.list_lessons();
        let mut table = format!(
            "| | {} |\n|---|{}\n",
            lessons.join(" | "),
            "---|".repeat(lessons.len())
        );
        for (subject, verdicts) in self.build_rows() {
            let cells = verdicts.into_iter().map(|verdict| match verdict {
                Some(broken) if broken.get_severity() == Severity::Fail => {
                    format!("**{}**", broken.as_matrix_symbol())
                }
                _ => get_symbol(verdict).to_owned(),
            });
            table += &format!(
                "| {subject} | {} |\n",
                cells.collect::<Vec<_>>().join(" | ")
            );
        }
        table
    }

    fn list_lessons(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.cells.iter().map(|cell| &*cell.lesson).collect();
        names.dedup();
        names
    }

    /// Each strategy and variant that has a cell, with its verdict in each lesson.
    fn build_rows(&self) -> Vec<(Subject, Vec<Option<Verdict>>)> {
        let lessons = self.list_lessons();
        let row = |subject| {
            let verdict = |lesson: &&str| {
                let mut cells = self.cells.iter();
                let cell = cells.find(|cell| cell.subject == subject && cell.lesson == *lesson);
                cell.map(|cell| cell.verdict)
            };
            (subject, lessons.iter().map(verdict).collect::<Vec<_>>())
        };
        let rows = TABLE.iter().flat_map(Subject::list_for_strategy).map(row);
        rows.filter(|(_, verdicts)| verdicts.iter().any(Option::is_some))
            .collect()
    }
}

async fn play_cell(
    index: usize,
    pool: &Arc<ServerPool>,
    lesson: &Lesson,
    subject: Subject,
    records_commands: bool,
    inspect: &impl Fn(&Play),
) -> anyhow::Result<(usize, Result<MatrixCell, Unavailable>)> {
    let play = match lesson
        .play_with_retries(pool, subject, records_commands)
        .await
    {
        Err(SchedulerError::Failed(missing))
            if matches!(missing.downcast_ref(), Some(ProcessError::Missing { .. })) =>
        {
            let strategy = subject.row.name.to_owned();
            let reason = missing.to_string();
            return Ok((index, Err(Unavailable { strategy, reason })));
        }
        played => played.with_context(|| format!("cannot play {} under {subject}", lesson.name))?,
    };
    inspect(&play);
    Ok((index, Ok(MatrixCell::from(&play))))
}

fn get_symbol(verdict: Option<Verdict>) -> &'static str {
    verdict.map_or("", Verdict::as_matrix_symbol)
}

impl Display for Matrix {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let rows = self.build_rows();
        let names = rows.iter().map(|(subject, _)| subject.to_string().len());
        let indent = names.max().unwrap_or_default();
        let width = |column: usize| {
            let lengths = rows
                .iter()
                .map(|(_, verdicts)| get_symbol(verdicts[column]).len());
            lengths.max().unwrap_or_default()
        };
        // Each heading is on its own line, which keeps the columns narrow.
        let mut heading_prefix = " ".repeat(indent + 1);
        for (column, lesson) in self.list_lessons().into_iter().enumerate() {
            writeln!(out, "{heading_prefix}{lesson}")?;
            heading_prefix += &format!("{:1$} ", "|", width(column));
        }
        writeln!(out, "{}", heading_prefix.trim_end())?;
        for (subject, verdicts) in &rows {
            let mut line = format!("{:indent$}", subject.to_string());
            for (column, &verdict) in verdicts.iter().enumerate() {
                line += &format!(" {:1$}", get_symbol(verdict), width(column));
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        writeln!(out)?;
        for verdict in BTreeSet::from_iter(self.cells.iter().map(|cell| cell.verdict)) {
            writeln!(
                out,
                "{:8}{}",
                verdict.as_matrix_symbol(),
                verdict.to_lesson_label().text
            )?;
        }
        writeln!(
            out,
            "\nTo watch a cell: stocklock lesson NAME --strategy STRATEGY [--variant VARIANT]"
        )?;
        for Unavailable { strategy, reason } in &self.unavailable {
            writeln!(out, "{strategy} is unavailable: {reason}")?;
        }
        Ok(())
    }
}
