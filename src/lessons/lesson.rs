//! A lesson, and the strategies that it applies to.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::moves::Move;
use super::scheduler::{Setup, Subject};
use crate::history::checkers::Property;
use crate::strategy::{Row, Server, TABLE, Variant};

macro_rules! built_in {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("scripts/", $name, ".lesson")))),*]
    };
}

/// The built-in lessons, in the order in which to teach them.
pub static LESSONS: LazyLock<Vec<Lesson>> = LazyLock::new(|| {
    let files = built_in![
        "race",
        "last-unit",
        "two-instances",
        "crash",
        "crash-on-acquire",
        "clock-skew",
        "slow-work",
        "wrong-release",
        "wrong-renewal",
        "pause",
        "stale-reader",
        "failover",
        "reentry",
        "redlock-jitter",
        "redlock-restart",
        "pool-exhaustion",
        "segments",
        "coupon",
        "lost-reply",
        "transaction",
        "early-unlock",
        "two-carts",
    ];
    let parse =
        |(name, text)| Lesson::parse(name, text).unwrap_or_else(|error| panic!("{name}: {error}"));
    files.into_iter().map(parse).collect()
});

/// One fault, as a script of moves.
#[derive(Debug, Clone, Serialize)]
pub struct Lesson {
    /// Its file's name, without the extension.
    pub name: String,
    pub title: String,
    /// Why it goes wrong, and what fixes it.
    pub moral: String,
    /// The property that it is about, whose violation is reported first.
    pub judges: Property,
    /// What it plays by default: the strategy that breaks, then one that holds.
    pub plays: Vec<Subject>,
    /// The variants that get cells of their own in the matrix.
    pub variants: Vec<Variant>,
    pub setup: Setup,
    pub moves: Vec<ScriptedMove>,
    pub source: String,
    #[serde(skip)]
    pub(super) requirements: Vec<Requirement>,
    #[serde(skip)]
    pub(super) allowed_subjects: Vec<Subject>,
}

/// A move, and its line in the file.
#[derive(Debug, Clone, Serialize)]
pub struct ScriptedMove {
    #[serde(flatten)]
    pub action: Move,
    /// The one strategy that makes this move, if not all do.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub only_under: Option<&'static str>,
    #[serde(skip)]
    pub line: usize,
    #[serde(skip)]
    pub source_text: String,
}

/// What a strategy must have for a fault to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Requirement {
    Lock,
    SharedLock,
    LockServer,
    Renewal,
    Redis,
    Sql,
}

impl Lesson {
    /// The built-in lesson called `name`, whatever its letter case and with `_` for `-`.
    pub fn find(name: &str) -> Option<&'static Self> {
        let name = name.to_ascii_lowercase().replace('_', "-");
        LESSONS.iter().find(|lesson| lesson.name == name)
    }

    /// Whether `row` has anything for this fault to act on.
    pub fn applies_to(&self, row: &Row) -> bool {
        let is_met = |requirement: &Requirement| match requirement {
            Requirement::Lock => row.properties.is_some(),
            Requirement::SharedLock => row.properties.is_some_and(|lock| lock.distributed),
            Requirement::LockServer => row.has_lock_server(),
            Requirement::Renewal => row.properties.is_some_and(|lock| lock.renewal),
            Requirement::Redis => matches!(row.get_lock_server(), Server::Redis | Server::Redlock),
            Requirement::Sql => row.stock_server.is_sql(),
        };
        let is_listed = self
            .allowed_subjects
            .iter()
            .any(|subject| subject.row.name == row.name);
        self.requirements.iter().all(is_met)
            && (self.allowed_subjects.is_empty() || is_listed)
            && (row.has_coupons || !self.setup.has_customers())
            && (row.variants.contains(&Variant::Unsorted) || !self.setup.has_carts())
    }

    pub fn needs_sql(&self) -> bool {
        self.requirements.contains(&Requirement::Sql)
    }

    /// Every strategy, each followed by its variants that this lesson is about.
    pub fn list_subjects(&self) -> impl Iterator<Item = Subject> {
        let is_relevant = |it: &Subject| {
            it.variant
                .is_none_or(|variant| self.variants.contains(&variant))
        };
        TABLE
            .iter()
            .flat_map(Subject::list_for_strategy)
            .filter(is_relevant)
    }

    /// Those [subjects](Self::list_subjects) that are one of `strategies`, or a variant of one.
    pub fn list_subjects_among(&self, strategies: &[&Row]) -> impl Iterator<Item = Subject> {
        (self.list_subjects()).filter(|it| strategies.iter().any(|row| row.name == it.row.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_lesson_explains_itself_and_applies_to_what_it_plays() {
        for lesson in LESSONS.iter() {
            assert!(
                !lesson.title.is_empty() && !lesson.moral.is_empty(),
                "{}",
                lesson.name
            );
            // The page and the terminal show both as plain text.
            let text = format!("{} {}", lesson.title, lesson.moral);
            assert!(!text.contains('`'), "{text}");
            for played in &lesson.plays {
                assert!(lesson.applies_to(played.row), "{}", lesson.name);
                assert!(
                    lesson.list_subjects().any(|it| it == *played),
                    "{}",
                    lesson.name
                );
            }
        }
    }
}
