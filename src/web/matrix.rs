//! The matrix as the page shows it: the latest verdict of each cell, whichever tab played it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::{PageState, stream};
use crate::harness::deployment::Deployment;
use crate::history::checkers::{Label, Severity, Verdict};
use crate::http::Problem;
use crate::lessons::{LESSONS, Matrix, MatrixCell, Subject};
use crate::strategy::TABLE;

const MATRIX_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct MatrixResults {
    /// The cells that this machine can play.
    total: usize,
    cells: Mutex<Vec<MatrixCell>>,
}

#[derive(Serialize)]
pub(super) struct MatrixState {
    cells: Vec<CellView>,
    total: usize,
    tally: String,
}

#[derive(Serialize)]
struct CellView {
    lesson: String,
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    words: VerdictView,
}

/// A verdict as a cell or the legend shows it.
#[derive(Serialize)]
pub(super) struct VerdictView {
    verdict: Verdict,
    mark: String,
    label: Label,
}

impl From<Verdict> for VerdictView {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            mark: match verdict.as_matrix_symbol() {
                "ok" => "✓".into(),
                "-" => "–".into(),
                word => word[..1].to_owned() + &word[1..].to_lowercase(),
            },
            label: verdict.to_lesson_label(),
        }
    }
}

impl MatrixResults {
    pub fn new(deployment: &Deployment) -> Self {
        let rows = LESSONS.iter().flat_map(|lesson| {
            let rows = lesson.list_subjects().map(|subject| subject.row);
            rows.filter(|row| lesson.applies_to(row))
        });
        let playable = rows.filter(|row| deployment.get_start_error(row.server).is_none());
        Self {
            total: playable.count(),
            cells: Mutex::default(),
        }
    }

    /// Stores `cell`, replacing its earlier verdict. Returns false if the matrix has no such cell.
    pub fn record_cell(&self, cell: &MatrixCell) -> bool {
        let lesson = LESSONS.iter().find(|lesson| lesson.name == cell.lesson);
        let is_listed =
            lesson.is_some_and(|it| it.list_subjects().any(|each| each == cell.subject));
        if !is_listed || cell.verdict == Verdict::NotApplicable {
            return false;
        }
        let mut cells = self.cells.lock();
        cells.retain(|old| (&old.lesson, old.subject) != (&cell.lesson, cell.subject));
        cells.push(cell.clone());
        true
    }

    pub fn get_state(&self) -> MatrixState {
        let cells = self.cells.lock().clone();
        let total = self.total;
        let count = |tone| (cells.iter().filter(|it| it.verdict.get_severity() == tone)).count();
        let mut tally = format!("{} of {total} cells played.", cells.len());
        for (tone, words) in [
            (Severity::Fail, "Failed"),
            (Severity::Inconclusive, "No clear result"),
        ] {
            if let number @ 1.. = count(tone) {
                tally += &format!(" {words}: {number}.");
            }
        }
        let views = cells.into_iter().map(|cell| CellView {
            lesson: cell.lesson,
            subject: cell.subject,
            words: cell.verdict.into(),
        });
        MatrixState {
            cells: views.collect(),
            total,
            tally,
        }
    }
}

pub(super) async fn get_matrix(State(page): State<Arc<PageState>>) -> Json<MatrixState> {
    Json(page.matrix.get_state())
}

/// Plays every cell again. Each update has the whole matrix, and how many cells this run has played.
pub(super) async fn play_all_cells(
    State(page): State<Arc<PageState>>,
) -> Result<Response, Problem> {
    let permit = page.acquire_benchmark_permit().await?;
    Ok(stream::stream_updates(
        MATRIX_TIMEOUT,
        |updates| async move {
            let _permit = permit;
            let played = AtomicUsize::new(0);
            let record = |cell: &MatrixCell| {
                if page.matrix.record_cell(cell) {
                    let played = played.fetch_add(1, Ordering::Relaxed) + 1;
                    updates
                        .try_send(&json!({ "matrix": page.matrix.get_state(), "played": played }));
                }
            };
            let rows = TABLE
                .iter()
                .filter(|row| page.deployment.get_start_error(row.server).is_none());
            Matrix::play(&page.pool, &LESSONS, &Vec::from_iter(rows), record).await?;
            Ok(page.matrix.get_state())
        },
    ))
}
