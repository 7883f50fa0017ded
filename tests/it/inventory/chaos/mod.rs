//! A seeded sale through a random schedule of faults, checked against the buyers' responses.
//!
//! The seed fixes the orders and the faults, though not the timing. `scripts/chaos` runs the same
//! faults at full size through `CHAOS_UNITS` and `CHAOS_SEED`.

mod buyers;
mod client;
mod feed;
mod lab;
mod monitors;
mod sale;
mod scenarios;
mod sequence;
mod store;

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Instant;

use fastrand::Rng;
use stocklock::history::checkers::{Discrepancies, check_history};
use stocklock::process::wait_for;

use self::lab::{ChaosLab, Configuration};
use self::sale::Sale;
use self::scenarios::{Scenario, ScenarioRunner};
use self::sequence::{LAGGING_REPLICA_PROMOTION, Role, generate_sequence};
use self::store::Layout;

/// About three orders from each buyer.
const UNITS_PER_ROUND: u64 = 1400;
/// The stock for one generated sequence, which has four or six rounds.
const UNITS_PER_SEQUENCE: u64 = 8000;

fn read_env_u64(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
}

fn read_seed() -> u64 {
    read_env_u64("CHAOS_SEED", 1)
}

fn shuffle_scenarios(scenarios: &[&[Scenario]]) -> Vec<Scenario> {
    let mut schedule = scenarios.concat();
    Rng::with_seed(read_seed()).shuffle(&mut schedule);
    schedule
}

/// Every seed's schedule starts with the sequence that the control runs.
fn generate_overlaps(layout: Layout) -> Vec<Scenario> {
    let mut rng = Rng::with_seed(read_seed());
    let sequence_count = read_env_u64("CHAOS_UNITS", 4 * UNITS_PER_SEQUENCE) / UNITS_PER_SEQUENCE;
    let generated = (1..sequence_count).map(|_| generate_sequence(layout, &mut rng));
    let sequences = std::iter::once(LAGGING_REPLICA_PROMOTION.to_vec()).chain(generated);
    sequences.map(Scenario::Overlap).collect()
}

async fn preserves_invariants(layout: Layout, schedule: Vec<Scenario>) {
    let started = Instant::now();
    let seed = read_seed();
    let mut rng = Rng::with_seed(seed);
    let round_count: u64 = schedule.iter().map(Scenario::round_count).sum();
    let units = read_env_u64("CHAOS_UNITS", round_count * UNITS_PER_ROUND);
    let lab = ChaosLab::start(layout, Configuration::Default).await;
    // Demand exceeds the stock, so that items sell out during a fault.
    let sale = Sale::open(lab, units, units * 6 / 5 / round_count, rng.fork()).await;

    let has_ended = Cell::new(false);
    let run_schedule = async {
        for scenario in &schedule {
            let runner = ScenarioRunner::new(&sale, &mut rng).await;
            println!("  {layout:?} at {:.1?}: {scenario:?}", started.elapsed());
            runner.run_scenario(scenario).await;
        }
        sale.lab.store.wait_until_healthy().await;
        sale.sell_out().await;
        let audit = sale.lab.audit_when_copied().await;
        has_ended.set(true);
        audit
    };
    let (audit, followed) = tokio::join!(run_schedule, feed::follow(sale.lab.urls(), &has_ended));

    let ledger = feed::read_ledger(&sale.lab.postgres).await;
    let history = sale.collect_history(&ledger).await;
    assert_eq!(check_history(&history), [], "after {schedule:?}");
    assert_eq!(audit["sold"], units);
    let difference = followed.iter().zip(&ledger).find(|(seen, row)| seen != row);
    assert_eq!(difference, None, "the feed and the ledger differ");
    assert_eq!(
        followed.len(),
        ledger.len(),
        "rows in the feed and in the ledger"
    );
    let recorded = history.orders.unwrap().recorded.into_iter();
    let extended = recorded.filter(|event| event.kind == "extended");
    let extended: HashSet<_> = extended.map(|event| event.order_id).collect();
    assert_eq!(extended, sale.buyers.extended.take().into_iter().collect());

    let counts = sale.buyers.client.counts();
    let sold_out = sale.buyers.sold_out.get();
    println!(
        "{layout:?}, seed {seed}: sold {units} units through {} scenarios in {:.0?}; {} orders, {sold_out} sold out, {} ledger rows; {counts:?}",
        schedule.len(),
        started.elapsed(),
        sale.buyers.orders.get(),
        ledger.len(),
    );
    // In a generated schedule, a failover may undo every write whose reply was lost.
    let has_replays = counts.recovered > 0 || matches!(schedule[0], Scenario::Overlap(_));
    assert!(
        counts.no_response + counts.unknown > 0 && has_replays && sold_out > buyers::ITEMS,
        "the faults had no effect: {counts:?}"
    );
}

/// The control: the first sequence of the same schedule, and the same checker, with a count in
/// place of the replica rule.
async fn loses_sales_with_a_replica_count(layout: Layout) {
    let mut rng = Rng::with_seed(read_seed());
    let lab = ChaosLab::start(layout, Configuration::ReplicaCount).await;
    let mut sale = Sale::open(lab, 2 * UNITS_PER_SEQUENCE, UNITS_PER_ROUND, rng.fork()).await;
    sale.has_follow_ups = false;
    let runner = ScenarioRunner::new(&sale, &mut rng).await;
    let lab = &sale.lab;
    let run_and_accept_loss = async {
        runner.run_steps(&LAGGING_REPLICA_PROMOTION).await;
        // Until the monitors have seen the promotion, reattaching the replicas would undo it.
        runner.wait_for_failover(Role::Replica(0)).await;
        lab.store.reattach_replicas().await;
        lab.store.wait_until_healthy().await;
        assert!(!lab.is_ready().await, "the loss must stop the shop");
        // Each partition detects the loss by itself, and perhaps only after the first acceptance.
        let accept_loss = || async {
            let (is_ok, report) = lab.run("restore", &["--accept-loss"]).await;
            assert!(is_ok, "{report}");
            lab.is_ready().await.then_some(())
        };
        wait_for("the shop to sell again", accept_loss)
            .await
            .unwrap();
    };
    sale.sell_throughout(run_and_accept_loss).await;
    sale.sell_out().await;

    // These two counts compare the buyers with the stock, so they need no ledger.
    let found = Discrepancies::from_violations(&check_history(&sale.collect_history(&[]).await));
    println!(
        "{layout:?} with --min-replicas=1: {} confirmed units lost",
        found.lost_sales
    );
    assert!(found.lost_sales > 0 && found.oversold > 0, "{found:?}");
}

const COMMON: &[Scenario] = &[
    Scenario::KillInstance,
    Scenario::KillPostgres,
    Scenario::DropRepliesToBuyers,
    Scenario::DropRepliesFromRedis,
    Scenario::RestoreBackup,
];

const LOSSES: &[Scenario] = &[Scenario::LosePrimary, Scenario::LoseReplica];

const PARTITIONS: &[Scenario] = &[
    Scenario::PartitionInstanceFromMonitors,
    Scenario::IsolatePrimary,
    Scenario::SplitShard,
];

const SINGLE: &[Scenario] = &[Scenario::KillRedis];
const SENTINEL: &[Scenario] = &[Scenario::LoseSentinel];
const CLUSTER: &[Scenario] = &[Scenario::MoveSlot];

#[tokio::test]
async fn one_redis_preserves_invariants() {
    preserves_invariants(Layout::Single, shuffle_scenarios(&[COMMON, SINGLE])).await;
}

#[tokio::test]
async fn sentinel_preserves_invariants_through_crashes() {
    preserves_invariants(
        Layout::Sentinel,
        shuffle_scenarios(&[COMMON, LOSSES, SENTINEL]),
    )
    .await;
}

#[tokio::test]
async fn sentinel_preserves_invariants_through_partitions() {
    preserves_invariants(Layout::Sentinel, shuffle_scenarios(&[PARTITIONS])).await;
}

#[tokio::test]
#[ignore = "the two above in one sale, for scripts/chaos"]
async fn sentinel_preserves_invariants_through_everything() {
    preserves_invariants(
        Layout::Sentinel,
        shuffle_scenarios(&[COMMON, LOSSES, SENTINEL, PARTITIONS]),
    )
    .await;
}

#[tokio::test]
async fn cluster_preserves_invariants_through_crashes() {
    preserves_invariants(
        Layout::Cluster,
        shuffle_scenarios(&[COMMON, LOSSES, CLUSTER]),
    )
    .await;
}

#[tokio::test]
async fn cluster_preserves_invariants_through_partitions() {
    preserves_invariants(Layout::Cluster, shuffle_scenarios(&[PARTITIONS])).await;
}

#[tokio::test]
#[ignore = "the two above in one sale, for scripts/chaos"]
async fn cluster_preserves_invariants_through_everything() {
    preserves_invariants(
        Layout::Cluster,
        shuffle_scenarios(&[COMMON, LOSSES, CLUSTER, PARTITIONS]),
    )
    .await;
}

#[tokio::test]
async fn sentinel_preserves_invariants_through_overlapping_faults() {
    preserves_invariants(Layout::Sentinel, generate_overlaps(Layout::Sentinel)).await;
}

#[tokio::test]
async fn cluster_preserves_invariants_through_overlapping_faults() {
    preserves_invariants(Layout::Cluster, generate_overlaps(Layout::Cluster)).await;
}

#[tokio::test]
async fn sentinel_loses_sales_with_a_replica_count() {
    loses_sales_with_a_replica_count(Layout::Sentinel).await;
}

#[tokio::test]
async fn cluster_loses_sales_with_a_replica_count() {
    loses_sales_with_a_replica_count(Layout::Cluster).await;
}
