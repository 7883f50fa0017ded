//! The scheduler, played move by move.

use stocklock::lessons::{BuyerSetup, InstanceSetup, Setup};

use super::*;

/// Each buyer is a name and the instance that it orders from.
pub fn build_two_instance_setup(lease_ms: u64, buyers: &[(char, usize)]) -> Setup {
    let instance = InstanceSetup {
        lease_ms,
        ..InstanceSetup::default()
    };
    let buyer = |&(name, instance)| BuyerSetup {
        name,
        instance,
        ..BuyerSetup::default()
    };
    Setup {
        instances: vec![instance; 2],
        buyers: buyers.iter().map(buyer).collect(),
        ..Setup::default()
    }
}

#[tokio::test]
async fn a_scheduler_takes_moves_as_json_and_reports_its_state() {
    let pool = ServerPool::new(BINARY);
    let setup = build_two_instance_setup(30_000, &[('A', 1), ('B', 2)]);
    let subject = Subject::new("ttl", None).unwrap();
    let mut scheduler = Scheduler::start(&pool, subject, setup).await.unwrap();
    for next in [
        json!({"move": "step", "buyer": "A"}),
        json!({"move": "step", "buyer": "B"}),
        json!({"move": "pause", "instance": 1}),
    ] {
        scheduler
            .play(serde_json::from_value(next).unwrap())
            .await
            .unwrap();
    }
    let state = serde_json::to_value(scheduler.get_state()).unwrap();
    assert_eq!(
        json!([state["holder"], state["instances"]]),
        json!(["A", ["paused", "running"]])
    );
    let expected = json!([
        {"name": "A", "instance": 1, "status": "at", "mark": "acquired", "next_step": 1, "can_step": false},
        {"name": "B", "instance": 2, "status": "waiting", "next_step": 0, "can_step": false},
    ]);
    assert_eq!(state["buyers"], expected);
    for impossible in [
        Move::Step { buyer: 'A' },
        Move::Kill { instance: 0 },
        Move::FailOver,
    ] {
        assert!(matches!(
            scheduler.play(impossible).await,
            Err(SchedulerError::Invalid(_))
        ));
    }
    scheduler.play(Move::Resume { instance: 1 }).await.unwrap();
    scheduler.play(Move::FinishAll).await.unwrap();
    assert_eq!(
        (
            scheduler.get_state().remaining,
            scheduler.get_state().finding.verdict
        ),
        (98, Verdict::Safe)
    );
}

/// The two recipes of `docs/page.md`.
#[tokio::test]
async fn renewal_survives_slow_work_and_only_fencing_survives_a_pause() {
    let slow = "step A,step A,outlast lease,step B,step B,finish all";
    let paused = "step A,step A,step A,pause 1,outlast lease,step B,step B,step B,step B,resume 1,step A,finish all";
    let pool = ServerPool::new(BINARY);
    for (moves, name, sold, reason) in [
        (slow, "fenced", 1, "A's watchdog renewed the lease"),
        (paused, "watchdog", 2, "2 units were sold"),
        (paused, "fenced", 1, "The store refused A's stale write"),
    ] {
        let setup = Setup {
            stock: 1,
            ..build_two_instance_setup(3000, &[('A', 1), ('B', 2)])
        };
        let subject = Subject::new(name, None).unwrap();
        let mut scheduler = Scheduler::start(&pool, subject, setup).await.unwrap();
        for next in moves.split(',') {
            scheduler.play(next.parse().unwrap()).await.unwrap();
        }
        let state = scheduler.get_state();
        assert!(
            state.sold == sold && state.explanation.starts_with(reason),
            "{state:#?}"
        );
    }
}

/// Whatever a player does, a scheduler becomes quiescent, and a sound strategy is never blamed.
#[tokio::test]
async fn no_order_of_moves_breaks_a_sound_strategy() {
    let pool = ServerPool::new(BINARY);
    let names = [
        "fenced",
        "etcd",
        "zookeeper",
        "postgres-advisory",
        "postgres-row",
        "postgres-skip-locked",
        "mysql-row",
        "mysql-serializable",
        "optimistic",
    ];
    let game = async |name, seed| {
        let setup = build_two_instance_setup(1000, &[('A', 1), ('B', 2), ('C', 1)]);
        let subject = Subject::new(name, None).unwrap();
        let mut scheduler = Scheduler::start(&pool, subject, setup).await.unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let moves = (0..24).map(|_| match (random.u8(..12), random.usize(1..=2)) {
            (0 | 1, instance) => Move::Pause { instance },
            (2 | 3, instance) => Move::Resume { instance },
            (4, _) => Move::OutlastLease,
            _ => Move::Step {
                buyer: random.char('A'..='C'),
            },
        });
        let final_moves = [1, 2].map(|instance| Move::Resume { instance });
        for next in moves.chain(final_moves).chain([Move::FinishAll]) {
            let played = scheduler.play(next).await.map(drop);
            assert!(
                matches!(played, Ok(()) | Err(SchedulerError::Invalid(_))),
                "{name}, seed {seed}: {played:?}"
            );
        }
        let state = scheduler.get_state();
        let events = scheduler.events();
        assert_eq!(
            state.finding.violations,
            [],
            "{name}, seed {seed}: {events:#?}"
        );
        let is_over =
            |it: &BuyerState| matches!(it.status, BuyerStatus::Ready | BuyerStatus::Done { .. });
        assert!(
            state.buyers.iter().all(is_over),
            "{name}, seed {seed}: {state:#?}"
        );
    };
    for seed in 0..3 {
        join_all(names.map(|name| game(name, seed))).await;
    }
}
