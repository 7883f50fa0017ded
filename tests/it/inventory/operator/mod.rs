//! Seeded sequences of operator steps, with buyers after each. No unit may be sold twice, except
//! one whose loss `--accept-loss` has accepted.
//!
//! `OPERATOR_SEEDS` gives the number of seeds for each test. The seed fixes the steps, though not the timing.

mod buyers;
mod steps;

use fastrand::Rng;

use self::steps::{DisabledGuard, Operator};

const STEP_COUNT: usize = 40;

/// Returns the steps and the first violation, if there is one.
async fn play_sequence(seed: u64, disabled_guard: Option<DisabledGuard>) -> Result<(), String> {
    let mut operator = Operator::start(Rng::with_seed(seed), disabled_guard).await;
    let mut steps = Vec::new();
    let result = async {
        for _ in 0..STEP_COUNT {
            steps.push(operator.run_random_step().await);
            operator.place_orders().await?;
        }
        operator.recover_and_verify().await
    };
    let result = result.await;
    println!("seed {seed}: {} after {steps:?}", operator.describe_sales());
    result.map_err(|violation| format!("seed {seed}: {violation}"))
}

async fn assert_no_unit_is_sold_twice(first_seed: u64) {
    let seed_count =
        std::env::var("OPERATOR_SEEDS").map_or(1, |text| text.parse().expect("a whole number"));
    for seed in first_seed..first_seed + seed_count {
        assert_eq!(play_sequence(seed, None).await, Ok(()));
    }
}

#[tokio::test]
async fn no_sequence_sells_a_unit_twice() {
    tokio::join!(
        assert_no_unit_is_sold_twice(1000),
        assert_no_unit_is_sold_twice(2000),
        assert_no_unit_is_sold_twice(3000),
    );
}

/// The control: the same steps and the same checks, with one guard's data removed from Redis.
async fn assert_some_sequence_sells_twice(disabled_guard: DisabledGuard) {
    for seed in 1004..1014 {
        if let Err(violation) = play_sequence(seed, Some(disabled_guard)).await {
            return assert!(violation.contains("sold twice"), "{violation}");
        }
    }
    panic!("no sequence sold a unit twice without {disabled_guard:?}");
}

#[tokio::test]
async fn a_unit_is_sold_twice_without_the_key_list() {
    assert_some_sequence_sells_twice(DisabledGuard::KeyList).await;
}

#[tokio::test]
async fn a_unit_is_sold_twice_without_the_ledger_binding() {
    assert_some_sequence_sells_twice(DisabledGuard::LedgerBinding).await;
}
