//! The game: a scheduler with one unit and two buyers, whose moves come from the page.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::guidance::{Guidance, build_guidance};
use super::stream::{self, UpdateSender};
use super::{JsonBody, PageState, RELEASE_TIMEOUT};
use crate::history::TimelineEvent;
use crate::http::{Code, Problem};
use crate::lessons::{
    BuyerSetup, InstanceSetup, Move, Scheduler, SchedulerError, SchedulerState, Setup, Subject,
};
use crate::strategy::Variant;

/// Each holds one of the six connections that a browser opens to one site. A move holds none.
const MAX_GAMES: usize = 3;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const GAME_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How often the page is updated between moves, when a lease may expire.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Each tab's game, by the name that the tab gave itself.
#[derive(Default)]
pub(super) struct Games(Mutex<HashMap<String, OpenGame>>);

struct OpenGame {
    id: String,
    moves: mpsc::Sender<Move>,
    _cancel_on_drop: DropGuard,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct GameRequest {
    strategy: String,
    variant: Option<Variant>,
    lease_ms: u64,
    /// A tab has one game, so a new one ends its old one.
    tab: String,
}

/// All that the page draws.
#[derive(Serialize)]
struct GameState {
    game: String,
    /// How many moves have ended, rejected ones included.
    move_count: u64,
    /// Why the last of them was rejected.
    move_error: Option<String>,
    #[serde(flatten)]
    state: SchedulerState,
    #[serde(flatten)]
    guidance: Guidance,
    events: Vec<TimelineEvent>,
}

impl Games {
    /// A game counts towards the limit until the receiver of its moves is dropped.
    async fn register(&self, tab: String, game: OpenGame) -> Result<(), Problem> {
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while Instant::now() < deadline {
            {
                let mut games = self.0.lock();
                games.retain(|_, game| !game.moves.is_closed());
                if games.len() < MAX_GAMES || games.contains_key(&tab) {
                    games.insert(tab, game);
                    return Ok(());
                }
            }
            sleep(POLL_INTERVAL).await;
        }
        let detail = format!("{MAX_GAMES} games are open in other tabs; close one of those tabs");
        Err(Problem::new(Code::Overloaded, detail))
    }

    fn find_move_sender(&self, id: &str) -> Option<mpsc::Sender<Move>> {
        let games = self.0.lock();
        Some(games.values().find(|game| game.id == id)?.moves.clone())
    }
}

impl GameRequest {
    fn to_setup(&self) -> Setup {
        let instance = InstanceSetup {
            lease_ms: self.lease_ms,
            ..InstanceSetup::default()
        };
        let buyer = |name, instance| BuyerSetup {
            name,
            instance,
            ..BuyerSetup::default()
        };
        Setup {
            stock: 1,
            instances: vec![instance; 2],
            buyers: vec![buyer('A', 1), buyer('B', 2)],
            ..Setup::default()
        }
    }
}

pub(super) async fn start_game(
    State(page): State<Arc<PageState>>,
    JsonBody(request): JsonBody<GameRequest>,
) -> Result<Response, Problem> {
    let subject = Subject::new(&request.strategy, request.variant)
        .map_err(|error| Problem::invalid("strategy", error.to_string()))?;
    let setup = request.to_setup();
    setup.validate().map_err(SchedulerError::Invalid)?;
    let id = uuid::Uuid::new_v4().to_string();
    let (sender, moves) = mpsc::channel(1);
    let replaced = CancellationToken::new();
    let game = OpenGame {
        id: id.clone(),
        moves: sender,
        _cancel_on_drop: replaced.clone().drop_guard(),
    };
    page.games.register(request.tab, game).await?;
    Ok(stream::stream_updates(GAME_TIMEOUT, |updates| async move {
        let game = async {
            let scheduler = Scheduler::start(&page.pool, subject, setup).await?;
            run_game_loop(id, scheduler, moves, &updates).await
        };
        let ended = replaced.run_until_cancelled(game).await;
        ended.context("this tab started another game")?
    }))
}

/// Makes each move, and reports it in the next update. Returns after `IDLE_TIMEOUT` with no move.
async fn run_game_loop(
    id: String,
    mut scheduler: Scheduler,
    mut moves: mpsc::Receiver<Move>,
    updates: &UpdateSender,
) -> anyhow::Result<()> {
    let mut move_count = 0;
    let mut move_error = None;
    let mut moved_at = Instant::now();
    while moved_at.elapsed() < IDLE_TIMEOUT {
        let state = scheduler.get_state();
        updates.try_send(&GameState {
            game: id.clone(),
            move_count,
            move_error: move_error.clone(),
            guidance: build_guidance(&state, scheduler.as_recording()),
            events: scheduler.events().to_vec(),
            state,
        });
        if let Ok(Some(next)) = timeout(POLL_INTERVAL, moves.recv()).await {
            move_error = (scheduler.play(next).await.err()).map(|error| format!("{error:#}"));
            move_count += 1;
            moved_at = Instant::now();
        } else {
            scheduler.refresh().await?;
        }
    }
    Ok(())
}

/// Queues the move and responds at once. A move can last longer than a lease, and a response that
/// waited for it would hold a connection that the browser's other tabs need.
pub(super) async fn make_move(
    State(page): State<Arc<PageState>>,
    Path(id): Path<String>,
    JsonBody(next): JsonBody<Move>,
) -> Result<StatusCode, Problem> {
    let build_not_found_error =
        || Problem::new(Code::NotFound, "this game is over; start a new one");
    let moves = page
        .games
        .find_move_sender(&id)
        .ok_or_else(build_not_found_error)?;
    moves.try_send(next).map_err(|error| match error {
        mpsc::error::TrySendError::Full(_) => Problem::new(Code::Conflict, "one move at a time"),
        mpsc::error::TrySendError::Closed(_) => build_not_found_error(),
    })?;
    Ok(StatusCode::ACCEPTED)
}
