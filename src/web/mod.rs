//! The page that `demo` serves, and the report that is made from the same components.
//!
//! The browser's side is in `assets/`. This side runs benchmarks, lessons and games for it, a few
//! at a time, and ends each when its tab closes. Every verdict and explanation is written here.

mod assets;
mod catalog;
mod ending;
mod game;
mod game_progress;
mod guidance;
mod lane;
mod matrix;
mod plays;
mod race;
mod report;
mod results;
mod stream;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::Method;
use axum::http::header::ORIGIN;
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub use self::ending::Ending;
pub use self::game_progress::find_closing_move;
pub use self::report::{render_bench_report, render_check_report};
use crate::harness::deployment::{Deployment, ServerPool};
use crate::http::{Access, Code, Problem};
use crate::lessons::SchedulerError;

const MAX_BODY_BYTES: usize = 4096;
/// How long new work waits for a slot. A tab may start new work before the server has seen that it
/// stopped its old work, or reloaded.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

struct PageState {
    deployment: Deployment,
    /// For lessons and games, so that load on the deployment does not slow them.
    pool: Arc<ServerPool>,
    /// One permit, for a race or the matrix. Together they would slow each other down.
    benchmark_permit: Arc<Semaphore>,
    play_permits: Semaphore,
    games: game::Games,
    matrix: matrix::MatrixResults,
}

/// The page alone, as `serve --lab` has it: it shows one instance, and starts nothing.
pub fn build_instance_router() -> Router {
    assets::build_router().route("/page/api/lane", get(lane::get_lane))
}

/// The page, and all that it can start. Races load `deployment`; lessons run the program at
/// `binary`.
pub fn build_demo_router(deployment: Deployment, binary: PathBuf) -> Router {
    let page = PageState {
        matrix: matrix::MatrixResults::new(&deployment),
        deployment,
        pool: ServerPool::new(binary),
        benchmark_permit: Arc::new(Semaphore::new(1)),
        play_permits: Semaphore::new(plays::MAX_CONCURRENT_PLAYS),
        games: game::Games::default(),
    };
    Router::new()
        .route("/page/api/catalog", get(catalog::get_catalog))
        .route("/page/api/race", post(race::start_race))
        .route("/page/api/play", post(plays::play_lesson))
        .route(
            "/page/api/matrix",
            get(matrix::get_matrix).post(matrix::play_all_cells),
        )
        .route("/page/api/games", post(game::start_game))
        .route("/page/api/games/{id}", post(game::make_move))
        .route_layer(from_fn(require_page_origin))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(page))
        .merge(build_instance_router())
}

/// Other routes accept a request with no `Origin`, so that curl works. These start processes, so
/// they do not.
async fn require_page_origin(request: Request, next: Next) -> Result<Response, Problem> {
    Access::default().reject_cross_site_request(request.method(), request.headers())?;
    if request.method() == Method::POST && !request.headers().contains_key(ORIGIN) {
        let detail = "only the page may start this; use `stocklock bench`, `lesson` or `matrix`";
        return Err(Problem::new(Code::Forbidden, detail));
    }
    Ok(next.run(request).await)
}

impl PageState {
    async fn acquire_benchmark_permit(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let detail = "a race or the matrix is running, maybe in another tab; stop it, or wait";
        let permit = timeout(
            RELEASE_TIMEOUT,
            Arc::clone(&self.benchmark_permit).acquire_owned(),
        )
        .await;
        let permit = permit.ok().and_then(Result::ok);
        permit.ok_or_else(|| Problem::new(Code::Conflict, detail))
    }
}

/// A JSON body, whose errors are returned as a [`Problem`].
struct JsonBody<T>(T);

impl<T, S: Sync> FromRequest<S> for JsonBody<T>
where
    Json<T>: FromRequest<S, Rejection = JsonRejection>,
{
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        match Json::from_request(request, state).await {
            Ok(Json(body)) => Ok(Self(body)),
            Err(rejection) => Err(Problem::invalid("body", rejection.body_text())),
        }
    }
}

impl From<SchedulerError> for Problem {
    fn from(error: SchedulerError) -> Self {
        let code = match error {
            SchedulerError::Invalid(_) => Code::InvalidRequest,
            _ => Code::Unavailable,
        };
        Self::new(code, format!("{error:#}"))
    }
}
