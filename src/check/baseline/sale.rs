//! The baseline of a sale: it must take one unit, and differ from a refusal.

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::warm_up::{describe_wrong_stock, ensure_sold, warm_up_copies};
use super::{learn_order, run_order};
use crate::check::command::Shape;
use crate::check::counts::Counts;
use crate::check::explorer::{A, B};
use crate::check::harness::{Harness, RETRY_INTERVAL, WARM_UP_TIMEOUT};
use crate::check::response::Outcome;
use crate::check::run::Record;
use crate::check::spec::Sale;
use crate::harness::wire::Request;

const REPEATED_READS: usize = 4;

pub async fn record_sale(harness: &mut Harness<'_>, sale: &Sale) -> anyhow::Result<()> {
    harness.profile.may_have_timer = harness
        .drain_commands()
        .iter()
        .any(|(_, it)| may_be_poll(&it.request));
    let deadline = Instant::now() + WARM_UP_TIMEOUT;
    while harness.set_state(2).await.is_err() && Instant::now() < deadline {
        sleep(RETRY_INTERVAL).await;
    }
    harness.stores.load_catalog().await?;
    let mut snapshots = Vec::new();
    for stock in Counts::SAMPLED_STOCKS {
        harness.set_state(stock).await?;
        snapshots.push(harness.stores.read_cells(None).await?);
    }
    harness.profile.counts = Counts::find_candidates(harness.spec, &snapshots);
    let reading = find_stock_resources(harness, sale).await?;
    warm_up_copies(harness, &reading).await?;
    harness.stores.load_catalog().await?;

    let first = run_sale(harness, A, "with 2 in stock").await?;
    let second = run_sale(harness, B, "from its second copy").await?;
    let refusal = run_order(harness, A, 0).await?;
    if refusal.responses[0].outcome == Outcome::Sold {
        let hint = match refusal.remaining {
            0 => "say in `sold` how a sale differs from a refusal",
            _ => "it sells without looking at the stock",
        };
        return Err(harness.services[A].build_error(&format!(
            "cannot distinguish a sale from a refusal: {hint}\n\
             With 2 in stock the response was: {}\nWith 0 in stock it was: {}",
            first.responses[0].text, refusal.responses[0].text
        )));
    }
    let third = run_sale(
        harness,
        A,
        "once it had sold out and `set_stock` had run again",
    )
    .await?;
    harness.profile.sales = vec![learn_order(harness, &third, &[&first, &second])];
    learn_counts(harness, &third, &refusal);
    if let Some(sql) = &mut harness.stores.sql {
        sql.select_digested_tables(&harness.profile.stock_resources)
            .await?;
    }
    Ok(())
}

/// Notes the resources that the file's readers read. Returns the commands that the service sends for them.
async fn find_stock_resources(
    harness: &mut Harness<'_>,
    sale: &Sale,
) -> anyhow::Result<Vec<Shape>> {
    let mut shapes = Vec::new();
    let has_timer = harness.profile.may_have_timer;
    for reader in [&sale.get_stock].into_iter().chain(&sale.get_other_stock) {
        let mut trace = harness.trace_reader(reader).await?;
        ensure!(
            trace.value == 2,
            "`set_stock` was given 2, and then `{}` gave {}",
            reader.key,
            trace.value
        );
        ensure!(
            !(reader.uses_http() && trace.shapes.is_empty()),
            "`{}` returned without a command to our Redis or database, \
             so the stock is kept where the check cannot see it",
            reader.key
        );
        // A timer's commands are not in every read.
        for _ in (0..REPEATED_READS).filter(|_| has_timer) {
            harness.set_state(2).await?;
            let other = harness.trace_reader(reader).await?;
            trace.resources.retain(|it| other.resources.contains(it));
            trace.shapes.retain(|it| other.shapes.contains(it));
        }
        shapes.extend(trace.shapes);
        harness.profile.stock_resources.extend(trace.resources);
    }
    Ok(shapes)
}

async fn run_sale(
    harness: &mut Harness<'_>,
    copy: usize,
    scenario: &str,
) -> anyhow::Result<Record> {
    let record = run_order(harness, copy, 2).await?;
    let response = &record.responses[0];
    ensure_sold(harness, copy, response, scenario)?;
    let problem = match record.remaining {
        1 if record
            .steps
            .iter()
            .any(|it| !it.footprint.modified.is_empty() || !it.footprint.writes.is_empty()) =>
        {
            harness.profile.counts.confirm(&harness.stores).await?;
            return Ok(record);
        }
        1 => "the stock fell, but the order wrote nothing to our Redis or database".to_owned(),
        left => describe_wrong_stock(left),
    };
    Err(harness.services[copy]
        .build_error(&format!("{problem}\nIts response was: {}", response.text)))
}

fn learn_counts(harness: &mut Harness<'_>, last: &Record, refusal: &Record) {
    let profile = &mut harness.profile;
    let keyspace = &mut harness.stores.redis.keyspace;
    let sale = || last.steps.iter().filter(|it| it.actor == A);
    profile.deductions = last
        .steps
        .iter()
        .filter(|it| it.moves_stock)
        .map(|it| it.shape.clone())
        .collect();
    profile.decrements_on_refusal =
        refusal.remaining < 0 || refusal.events.iter().any(|it| it.remaining < 0);
    if let Some(job) = &mut profile.job {
        job.follows_refusal = refusal.steps.iter().any(|it| it.actor != A);
    }

    let counts = &profile.counts;
    profile
        .stock_resources
        .extend(counts.list_cells().map(|it| it.resource.clone()));
    keyspace
        .stock_keys
        .extend(counts.list_cells().map(|it| it.container.clone()));
    profile.gaps.extend(counts.list_unreadable(&profile.stock_resources).map(|cell| {
        format!(
            "`set_stock` and a sale both change `{0}`, and no number can be read from it. Add \
             `get_other_stock = {{ http = \"GET /…\" }}`, or `ignore = [\"{0}\"]` if it is no count",
            cell.label
        )
    }));
    let read_by_sale = sale().flat_map(|it| &it.footprint.reads);
    let is_restored = |resource: &&String| {
        let mut writes = last.steps.iter().flat_map(|it| &it.footprint.writes);
        (writes.rfind(|it| it.resource == **resource))
            .is_none_or(|it| it.content == 0 && it.inputs.is_empty())
    };
    profile.guard_resources = read_by_sale.clone().filter(is_restored).cloned().collect();
    let read_stock = read_by_sale.filter(|it| profile.stock_resources.contains(*it));
    profile.read_stock = read_stock.cloned().collect();
}

/// Whether a command from before the first order may be a timer's, and not a part of starting up.
fn may_be_poll(request: &Request) -> bool {
    const STARTUP_WORDS: [&str; 10] = [
        "CREATE", "ALTER", "DROP", "INSERT", "BEGIN", "COMMIT", "SET", "SETNX", "DEL", "XGROUP",
    ];
    !STARTUP_WORDS.iter().any(|it| {
        request
            .name()
            .split(' ')
            .next()
            .is_some_and(|first| first.eq_ignore_ascii_case(it))
    })
}
