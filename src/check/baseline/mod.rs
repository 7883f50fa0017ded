//! The baseline: uncontended runs before the search. They show whether the service can be checked,
//! and what its commands, locks and counts are.

mod leases;
mod sale;
mod warm_up;

use std::time::Duration;

use anyhow::ensure;

pub use self::leases::{LeaseProbe, find_timed_leases};
use super::command::Shape;
use super::explorer::A;
use super::harness::Harness;
use super::run::{Record, Run, Timing};
use super::spec::{Scenario, Workload};

/// A job of a `before` step is complete once the service has been quiet for this long.
const QUIET_TIME: Duration = Duration::from_millis(300);

pub async fn record_baseline(harness: &mut Harness<'_>) -> anyhow::Result<()> {
    match harness.workload {
        Workload::Sale(sale) => sale::record_sale(harness, sale).await?,
        Workload::Scenario(scenario) => record_scenario(harness, scenario).await?,
    }
    for variant in harness.list_probed_variants() {
        check_connections(harness, variant).await?;
    }
    Ok(())
}

async fn record_scenario(harness: &mut Harness<'_>, scenario: &Scenario) -> anyhow::Result<()> {
    harness.run_before_steps(scenario).await?;
    harness.wait_until_quiet(QUIET_TIME).await;
    harness.stores.take_snapshot().await?;
    harness.stores.load_catalog().await?;
    let first = warm_up::warm_up_copies(harness, &[]).await?;
    if let Some(sql) = &harness.stores.sql {
        sql.check_change_log().await?;
    }
    harness.learn_serial_runs(scenario, &first).await?;
    let mut sales = Vec::new();
    for variant in harness.list_probed_variants() {
        let earlier = run_order(harness, A, variant).await?;
        let last = run_order(harness, A, variant).await?;
        sales.push(learn_order(harness, &last, &[&earlier]));
    }
    ensure!(
        sales.iter().all(|it| !it.is_empty()),
        "`a` or `b` sent no command that the check can schedule"
    );
    harness.profile.sales = sales;
    Ok(())
}

/// This order is not judged, since looking at the connections may outlast its lease.
async fn check_connections(harness: &mut Harness<'_>, variant: u64) -> anyhow::Result<()> {
    let (_, servers) = Run::play(
        harness,
        (variant, None, Timing::Shortened),
        Run::find_unseen_servers,
    )
    .await?;
    let unseen = servers
        .into_iter()
        .filter(|it| !harness.spec.external.contains(it));
    harness.profile.gaps.extend(unseen.map(|server| {
        format!(
            "the service is connected to {server}, which the check cannot see. If that is Redis or the \
             database, take its address from REDIS_URL or DATABASE_URL, or add `fixed_ports`. If it holds no lock and no \
             stock, add `external = [\"{server}\"]`"
        )
    }));
    Ok(())
}

async fn run_order(harness: &mut Harness<'_>, copy: usize, stock: u64) -> anyhow::Result<Record> {
    let body = async |run: &mut Run<'_, '_>| run.run_alone(copy).await;
    Ok(Run::play(harness, (stock, None, Timing::Baseline), body)
        .await?
        .0)
}

/// Returns the commands of the order in `last`. `earlier` are runs of the same order.
fn learn_order(harness: &mut Harness<'_>, last: &Record, earlier: &[&Record]) -> Vec<Shape> {
    let profile = &mut harness.profile;
    let keyspace = &harness.stores.redis.keyspace;
    let steps = || last.steps.iter().filter(|it| it.actor == A);
    for step in steps() {
        profile.think_time = profile.think_time.max(step.think_time);
        profile
            .changing
            .extend((!step.footprint.writes.is_empty()).then(|| step.shape.clone()));
        let text = step.request.tokens.join(" ").to_lowercase();
        let is_plain_insert = text.contains("insert into")
            && !["do update", "duplicate", "select"]
                .iter()
                .any(|it| text.contains(it));
        let differs = |record: &&Record| {
            record
                .steps
                .iter()
                .any(|it| it.shape == step.shape && it.reply != step.reply)
        };
        if is_plain_insert && earlier.iter().all(differs) {
            profile.generated_replies.insert(step.shape.clone());
        }
        if step
            .footprint
            .writes
            .iter()
            .any(|it| keyspace.lock_resources.contains(&it.resource))
        {
            profile
                .unlock_notifications
                .extend(step.footprint.notifications.iter().cloned());
        }
    }
    // A timer's command may have passed for the order's in one run, but not in each.
    let is_usual = |shape: &Shape| {
        let has_shape = |record: &&Record| record.steps.iter().any(|it| it.shape == *shape);
        !profile.background.contains_key(shape) || earlier.iter().all(has_shape)
    };
    steps()
        .map(|it| it.shape.clone())
        .filter(is_usual)
        .collect()
}
