//! The strategies, lessons and games that the page offers.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use super::guidance;
use super::matrix::VerdictView;
use super::{PageState, race};
use crate::history::checkers::Verdict;
use crate::lessons::{LESSONS, Lesson, Subject};
use crate::strategy::{Description, Row, TABLE, Variant};

#[derive(Serialize)]
pub(super) struct Catalog {
    strategies: Vec<CatalogStrategy>,
    lessons: Vec<CatalogLesson>,
    games: Vec<CatalogGame>,
    /// The matrix's legend.
    verdicts: Vec<VerdictView>,
    race_limits: race::RaceLimits,
}

#[derive(Serialize)]
struct CatalogStrategy {
    #[serde(flatten)]
    row: &'static Row,
    /// Why it cannot run, with the command that fixes that.
    reason: Option<String>,
    has_session: bool,
    /// By the variant's name.
    variant_descriptions: BTreeMap<String, Description>,
}

#[derive(Serialize)]
struct CatalogGame {
    subject: Subject,
    hint: &'static str,
}

#[derive(Serialize)]
struct CatalogLesson {
    #[serde(flatten)]
    lesson: &'static Lesson,
    /// Those that its fault has something to act on.
    subjects: Vec<Subject>,
}

pub(super) async fn get_catalog(State(page): State<Arc<PageState>>) -> Json<Catalog> {
    let strategies = TABLE.iter().map(|row| CatalogStrategy {
        row,
        reason: page.deployment.get_start_error(row.server),
        has_session: guidance::has_session(row),
        variant_descriptions: (row.variants.iter())
            .map(|&variant| (variant.to_string(), row.describe(Some(variant))))
            .collect(),
    });
    let lessons = LESSONS.iter().map(|lesson| CatalogLesson {
        lesson,
        subjects: (lesson.list_subjects())
            .filter(|subject| lesson.applies_to(subject.row))
            .collect(),
    });
    // The other variants differ only under faults that the game does not have.
    let games = (TABLE.iter().flat_map(Subject::list_for_strategy))
        .filter(|subject| matches!(subject.variant, None | Some(Variant::Unfenced)))
        .map(|subject| CatalogGame {
            subject,
            hint: guidance::get_hint(subject),
        });
    Json(Catalog {
        games: games.collect(),
        verdicts: Verdict::MATRIX_LEGEND.map(VerdictView::from).into(),
        strategies: strategies.collect(),
        lessons: lessons.collect(),
        race_limits: race::LIMITS,
    })
}
