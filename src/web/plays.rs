//! The built-in lessons, played one at a time.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{JsonBody, PageState};
use crate::http::{Code, Problem};
use crate::lessons::{Lesson, MatrixCell, Play, Source, Subject};
use crate::strategy::Variant;

pub(super) const MAX_CONCURRENT_PLAYS: usize = 3;
/// A play takes a few seconds, so one that finds others running waits this long for a permit.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlayRequest {
    lesson: String,
    strategy: String,
    variant: Option<Variant>,
}

#[derive(Serialize)]
pub(super) struct PlayWithSource {
    #[serde(flatten)]
    play: Play,
    source: Source,
}

/// If the tab closes, this future is dropped, which ends the instances.
pub(super) async fn play_lesson(
    State(page): State<Arc<PageState>>,
    JsonBody(request): JsonBody<PlayRequest>,
) -> Result<Json<PlayWithSource>, Problem> {
    let lesson = Lesson::find(&request.lesson)
        .ok_or_else(|| Problem::invalid("lesson", "there is no such lesson"))?;
    let subject = Subject::new(&request.strategy, request.variant)
        .map_err(|error| Problem::invalid("strategy", error.to_string()))?;
    let permit = timeout(QUEUE_TIMEOUT, page.play_permits.acquire()).await;
    let _permit = permit.map_err(|_| {
        let detail =
            format!("{MAX_CONCURRENT_PLAYS} lessons are being played; waiting for one to end timed out after {QUEUE_TIMEOUT:?}");
        Problem::new(Code::Overloaded, detail)
    })?;
    let play = lesson.play(&page.pool, subject).await?;
    page.matrix.record_cell(&MatrixCell::from(&play));
    let source = Source::from_play(&play);
    Ok(Json(PlayWithSource { play, source }))
}
