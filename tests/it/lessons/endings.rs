//! The endings of the page's game, on real processes. The rules here share no code with them.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use stocklock::history::checkers::Severity;
use stocklock::history::{EventKind, TimelineEvent};
use stocklock::lessons::Setup;
use stocklock::web::{Ending, find_closing_move};

use super::scheduler::build_two_instance_setup;
use super::*;

const SEED_COUNT: u64 = 6;
const MAX_CLOSING_MOVES: usize = 30;
const MAX_CONCURRENT_GAMES: usize = 4;
const STRATEGIES: [&str; 9] = [
    "naive",
    "local-mutex",
    "setnx",
    "ttl",
    "ttl-owner",
    "watchdog",
    "fenced",
    "optimistic",
    "atomic",
];

/// Makes `moves`, then the closing moves.
async fn play_to_ending(
    pool: &Arc<ServerPool>,
    strategy: &str,
    lease_ms: u64,
    moves: &[Move],
) -> (Ending, Vec<TimelineEvent>) {
    let setup = Setup {
        stock: 1,
        ..build_two_instance_setup(lease_ms, &[('A', 1), ('B', 2)])
    };
    let subject = Subject::new(strategy, None).unwrap();
    let mut scheduler = Scheduler::start(pool, subject, setup).await.unwrap();
    for &next in moves {
        let played = scheduler.play(next).await;
        let is_expected = matches!(played, Ok(_) | Err(SchedulerError::Invalid(_)));
        assert!(is_expected, "{strategy}, {moves:?}: {played:?}");
    }
    for _ in 0..MAX_CLOSING_MOVES {
        let Some(next) = find_closing_move(&scheduler.get_state()) else {
            let ending = Ending::from_recording(subject, scheduler.as_recording());
            return (ending, scheduler.events().to_vec());
        };
        let played = scheduler.play(next).await;
        let texts = Vec::from_iter(scheduler.events().iter().map(|it| (it.buyer, &it.text)));
        assert!(
            played.is_ok(),
            "{strategy}, {next:?}: {played:?} after {texts:?}"
        );
    }
    panic!(
        "{strategy} has no ending after {moves:?}: {:#?}",
        scheduler.get_state()
    );
}

fn generate_moves(random: &mut fastrand::Rng) -> Vec<Move> {
    let mut moves = Vec::new();
    for _ in 0..random.usize(2..9) {
        let buyer = random.char('A'..='B');
        let instance = random.usize(1..=2);
        match random.u8(..16) {
            0 => moves.push(Move::Kill { instance }),
            1 => moves.push(Move::Pause { instance }),
            2..4 => moves.push(Move::OutlastLease),
            4..7 => moves.extend([
                Move::Pause { instance },
                Move::OutlastLease,
                Move::Resume { instance },
            ]),
            _ => moves.extend(vec![Move::Step { buyer }; random.usize(1..=3)]),
        }
    }
    moves
}

/// Whether a buyer locked while another was inside the lock, and the store never refused that other.
fn has_unfenced_overlap(events: &[TimelineEvent]) -> bool {
    let mut holders = HashSet::new();
    let mut stale_holders = HashSet::new();
    for event in events {
        match event.kind {
            EventKind::Acquired { .. } => {
                stale_holders.extend(holders.iter().copied());
                holders.insert(event.buyer);
            }
            EventKind::Refused | EventKind::ReadRefused => _ = stale_holders.remove(&event.buyer),
            EventKind::Released { .. } | EventKind::Answered { .. } | EventKind::Killed { .. } => {
                holders.remove(&event.buyer);
            }
            _ => {}
        }
    }
    !stale_holders.is_empty()
}

#[tokio::test]
async fn random_games_end_and_never_pass_after_two_holders_overlapped() {
    let pool = ServerPool::new(BINARY);
    let games = (0..SEED_COUNT).flat_map(|_| STRATEGIES).zip(0..);
    let play_game = async |(strategy, seed): (&str, u64)| {
        let moves = generate_moves(&mut fastrand::Rng::with_seed(seed));
        // On a busy machine, a running watchdog cannot keep a short lease.
        let lease_ms = match strategy {
            "watchdog" | "fenced" => 2000,
            _ => 300,
        };
        let (ending, events) = play_to_ending(&pool, strategy, lease_ms, &moves).await;
        let has_overlap = has_unfenced_overlap(&events);
        let has_refusal = (events.iter())
            .any(|it| matches!(it.kind, EventKind::Refused | EventKind::ReadRefused));
        let is_untested = strategy == "naive" || (strategy == "fenced" && !has_refusal);
        assert!(
            ending.label.severity != Severity::Pass || !(has_overlap || is_untested),
            "{strategy}, seed {seed}: {ending:?} {events:#?}"
        );
        assert_eq!(
            ending.is_won,
            events.last().unwrap().sold == 2,
            "seed {seed}"
        );
        (ending.label.severity, has_overlap)
    };
    let games = stream::iter(games).map(play_game);
    let results: Vec<_> = games.buffer_unordered(MAX_CONCURRENT_GAMES).collect().await;
    for expected in [
        (Severity::Pass, false),
        (Severity::Fail, true),
        (Severity::Inconclusive, true),
        (Severity::Inconclusive, false),
    ] {
        assert!(results.contains(&expected), "no game ended as {expected:?}");
    }
}

#[tokio::test]
async fn each_ending_names_what_happened() {
    use Severity::{Inconclusive, Pass};
    let lose_lease = "run A until writing; pause 1; outlast lease";
    let stale_write = format!("{lose_lease}; step B; step B; resume 1; step A");
    let accepted_write = format!("{lose_lease}; resume 1; step A; step B");
    let late_unlock = "run A until wrote; outlast lease; step B; finish A";
    let paused_buyer = "step A; step B; pause 2; finish A";
    let cases = [
        (
            "fenced",
            &*stale_write,
            Pass,
            "refused A's write: its fencing token was",
        ),
        (
            "fenced",
            &accepted_write,
            Inconclusive,
            "Not tested: the fencing token",
        ),
        (
            "fenced",
            "step A; step B",
            Inconclusive,
            "Not tested: the fencing token",
        ),
        (
            "watchdog",
            &accepted_write,
            Inconclusive,
            "A wrote after it had lost its lock",
        ),
        (
            "ttl-owner",
            late_unlock,
            Inconclusive,
            "A and B were both inside the lock",
        ),
        (
            "local-mutex",
            "run A until wrote; step B",
            Inconclusive,
            "both inside the lock",
        ),
        (
            "naive",
            "step A; step B; kill 2",
            Inconclusive,
            "Not tested: a conflicting write",
        ),
        (
            "ttl",
            "step A; kill 1",
            Pass,
            "A was killed, and its lock expired",
        ),
        (
            "setnx",
            paused_buyer,
            Pass,
            "B waited while A held the lock",
        ),
        (
            "setnx",
            "finish A",
            Inconclusive,
            "Not tested: the buyers never met",
        ),
        ("optimistic", "step A; step B", Pass, "refused a write"),
        (
            "postgres-row",
            "step A; kill 1",
            Pass,
            "its connection closed",
        ),
        (
            "postgres-row",
            "step A; step B",
            Pass,
            "B waited while A held the lock",
        ),
    ];
    let pool = ServerPool::new(BINARY);
    let check_case =
        async |(strategy, script, severity, expected): (&str, &str, Severity, &str)| {
            let moves: Vec<Move> = script.split("; ").map(|it| it.parse().unwrap()).collect();
            let (ending, _) = play_to_ending(&pool, strategy, 3000, &moves).await;
            let text = format!("{}. {}", ending.label.text, ending.text);
            assert!(
                ending.label.severity == severity && text.contains(expected),
                "{strategy}, {script}: {ending:?}"
            );
            assert!(
                strategy != "postgres-row" || !text.contains("expire"),
                "{text}"
            );
        };
    (stream::iter(cases).for_each_concurrent(MAX_CONCURRENT_GAMES, check_case)).await;
}
