//! Seeded random games. Each verdict, mark and sentence is compared with the history, by rules that
//! share no code with the checkers.

use stocklock::history::checkers::Severity;
use stocklock::history::{EventKind, TimelineEvent};
use stocklock::lessons::{SchedulerState, Setup};

use super::scheduler::build_two_instance_setup;
use super::*;

const SEEDS: u64 = 6;
const STRATEGIES: [&str; 8] = [
    "naive",
    "local-mutex",
    "setnx",
    "ttl",
    "ttl-owner",
    "watchdog",
    "fenced",
    "atomic",
];

fn generate_move(random: &mut fastrand::Rng) -> Move {
    let buyer = random.char('A'..='C');
    let instance = random.usize(1..=2);
    match random.u8(..40) {
        0 => Move::Kill { instance },
        1 => Move::LoseReply { buyer },
        2 => Move::Retry { buyer },
        3..5 => Move::Pause { instance },
        5..9 => Move::Resume { instance },
        9..13 => Move::OutlastLease,
        13..17 => Move::Finish { buyer },
        _ => Move::Step { buyer },
    }
}

#[tokio::test]
async fn no_verdict_mark_or_sentence_contradicts_the_history() {
    let pool = ServerPool::new(BINARY);
    let game = async |number: usize, seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed * 100 + number as u64);
        let setup = Setup {
            stock: [1, 2, 100][random.usize(..3)],
            ..build_two_instance_setup(300, &[('A', 1), ('B', 2), ('C', 1)])
        };
        let subject = Subject::new(STRATEGIES[number], None).unwrap();
        let mut scheduler = Scheduler::start(&pool, subject, setup).await.unwrap();
        let final_moves = [1, 2].map(|instance| Move::Resume { instance });
        let moves = (0..random.usize(4..24)).map(|_| generate_move(&mut random));
        for next in moves.chain(final_moves).chain([Move::FinishAll]) {
            let played = scheduler.play(next).await;
            assert!(
                matches!(played, Ok(_) | Err(SchedulerError::Invalid(_))),
                "{played:?}"
            );
            let state = scheduler.get_state();
            let events = scheduler.events();
            let problem = find_contradiction(&state, events);
            assert_eq!(
                problem, None,
                "{subject}, seed {seed}: {state:#?} {events:#?}"
            );
        }
        scheduler.get_state().finding.verdict.get_severity()
    };
    let mut tones = Vec::new();
    for seed in 0..SEEDS {
        tones.extend(join_all((0..STRATEGIES.len()).map(|number| game(number, seed))).await);
    }
    for tone in [Severity::Pass, Severity::Fail, Severity::Inconclusive] {
        assert!(tones.contains(&tone), "no game ended as {tone:?}");
    }
}

fn find_contradiction(state: &SchedulerState, events: &[TimelineEvent]) -> Option<&'static str> {
    let verdict = state.finding.verdict;
    let stocked = state.stocked;
    let is_write = |it: &TimelineEvent| matches!(it.kind, EventKind::Wrote { .. });
    let first = |test: &dyn Fn(usize, &TimelineEvent) -> bool| {
        (0..events.len()).find(|&index| test(index, &events[index]))
    };
    let violations = [
        (Verdict::Oversold, first(&|_, it| it.sold > stocked)),
        (
            Verdict::LostUpdate,
            first(&|_, it| it.sold + it.remaining.cast_unsigned() > stocked),
        ),
        (
            Verdict::WrongRelease,
            first(&|_, it| it.text.starts_with("deletes ")),
        ),
        (
            Verdict::FalseSoldOut,
            first(&|_, it| it.text == "told: sold out" && it.remaining > 0),
        ),
        (
            Verdict::DoubleSale,
            first(&|index, it| {
                is_write(it)
                    && (events[..index].iter()).any(|old| is_write(old) && old.buyer == it.buyer)
            }),
        ),
    ];
    let marked = state.finding.violation_index;
    let has = |text: &str| events.iter().any(|it| it.text.contains(text));
    let explanation_contains = |text: &str| state.explanation.contains(text);
    let is_running =
        |it: &BuyerState| matches!(it.status, BuyerStatus::Waiting | BuyerStatus::At { .. });
    let is_marked_write = marked.is_some_and(|index| is_write(&events[index]));
    let rules = [
        (
            violations.iter().any(|it| it.1.is_some()) && verdict.get_severity() != Severity::Fail,
            "a violation was overlooked",
        ),
        (
            violations
                .iter()
                .any(|&(kind, at)| kind == verdict && (at.is_none() || at != marked)),
            "the mark is not where the violation first shows",
        ),
        (
            matches!(verdict, Verdict::Oversold | Verdict::LostUpdate) && !is_marked_write,
            "the mark is not on a write",
        ),
        (
            events.iter().filter(|it| is_write(it)).count() as u64 != state.sold,
            "a sale has no write",
        ),
        (
            verdict == Verdict::Stuck && !has("killed"),
            "a deadlock with no dead holder",
        ),
        (
            verdict == Verdict::Safe && state.buyers.iter().any(is_running),
            "safe in mid-sale",
        ),
        (
            verdict == Verdict::Safe && !orders_overlap(events),
            "safe, but in turn",
        ),
        (
            explanation_contains("refused") && !has("refused") && !has("unavailable"),
            "a refusal that never was",
        ),
        (
            explanation_contains("waited while") && !has("waits"),
            "a wait that never was",
        ),
        (
            explanation_contains("watchdog renewed") && !has("renews"),
            "a renewal that never was",
        ),
        (
            explanation_contains("were sold")
                && !explanation_contains(&format!("{} units were sold", state.sold)),
            "a wrong count of sales",
        ),
    ];
    rules
        .into_iter()
        .find_map(|(is_broken, name)| is_broken.then_some(name))
}

/// Whether some order was sent before an earlier one had its response.
fn orders_overlap(events: &[TimelineEvent]) -> bool {
    let mut open = 0;
    events.iter().any(|event| {
        match event.kind {
            EventKind::Asked { .. } => open += 1,
            EventKind::Answered { .. } => open -= 1,
            _ => {}
        }
        open > 1
    })
}

#[tokio::test]
async fn a_lease_that_was_renewed_and_then_expired_is_reported_as_expired() {
    let subject = Subject::new("watchdog", None).unwrap();
    let setup = build_two_instance_setup(2000, &[('A', 1), ('B', 2)]);
    let pool = ServerPool::new(BINARY);
    let mut scheduler = Scheduler::start(&pool, subject, setup).await.unwrap();
    for next in [
        "step A",
        "outlast lease",
        "kill 1",
        "outlast lease",
        "finish B",
    ] {
        assert!(scheduler.play(next.parse().unwrap()).await.unwrap());
    }
    let explanation = scheduler.get_state().explanation;
    assert!(explanation.starts_with("A's lock expired"), "{explanation}");
}
