//! The first sale on each copy, with nothing held. It separates the commands of an order from those of
//! its job and those of the idle service.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;

use crate::check::command::Shape;
use crate::check::explorer::{A, B};
use crate::check::harness::Harness;
use crate::check::response::{OrderResponse, Outcome};
use crate::check::spec::Sale;
use crate::check::stores::is_incidental;
use crate::harness::wire::{Access, Exchange, escape_bytes};

/// How long a job may take to change the count that `get_stock` reads, and any other.
const STOCK_TIMEOUT: Duration = Duration::from_secs(8);
const OTHER_COUNT_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const QUIET_TIME: Duration = Duration::from_millis(50);
/// Long enough for a timer of one second to fire twice.
const IDLE_OBSERVATION: Duration = Duration::from_millis(2300);
/// A command that recurs over this time, with no order, is periodic.
const MIN_RECURRENCE: Duration = Duration::from_millis(700);
/// A command that is sent just before the response may arrive just after it.
const RESPONSE_MARGIN: Duration = Duration::from_millis(2);

/// `reading` is the commands that the service sends for `get_stock`. Returns the first response.
pub async fn warm_up_copies(
    harness: &mut Harness<'_>,
    reading: &[Shape],
) -> anyhow::Result<OrderResponse> {
    let mut responses = Vec::new();
    let mut poll_interval = Duration::ZERO;
    for (round, copy) in [A, B, A, A].into_iter().enumerate() {
        // A job in the order's own process looks like a part of the order, if it ends before the
        // response. A store wakes its waiters in turn, so one of two more orders has its job elsewhere.
        let profile = &harness.profile;
        let has_unseen_job =
            profile.job.is_none() && profile.idle_worker_counts.iter().any(|&it| it > 0);
        if round > 1 && !has_unseen_job {
            break;
        }
        let response = harness.warm_up(copy).await?;
        let responded_at = Instant::now();
        let mut commands = harness.drain_commands();
        if commands.is_empty() {
            commands = harness.wait_until_quiet(QUIET_TIME).await;
        }
        // A scenario's second request may be refused from memory, which its serial runs show.
        if commands.is_empty() && (copy == A || harness.get_sale().is_some()) {
            return Err(build_no_commands_error(harness, &response));
        }
        if let Some(sale) = harness.get_sale() {
            ensure_sold(
                harness,
                copy,
                &response,
                ["with 2 in stock", "from its second copy"][copy],
            )?;
            wait_for_counts(harness, sale, copy, &response).await?;
        }
        responses.push(response);
        let mut later = match round {
            // Background commands are not known yet, and may never stop.
            0 => {
                sleep(QUIET_TIME).await;
                harness.drain_commands()
            }
            _ => {
                harness
                    .wait_until_quiet(QUIET_TIME.max(harness.profile.get_job_timeout()))
                    .await
            }
        };
        later.retain(|(from, it)| {
            *from != B || !reading.contains(&Shape::from_request(&it.request))
        });
        commands.extend(later);
        let is_own = |(from, it): &(usize, Exchange)| {
            *from == copy && it.arrived_at < responded_at + RESPONSE_MARGIN
        };
        let (own, mut others): (Vec<_>, Vec<_>) = commands.into_iter().partition(is_own);
        // A scenario has no count that shows whether a job is still to come.
        if round == 0
            && (!others.is_empty()
                || has_pending_command(harness)
                || harness.profile.may_have_timer
                || harness.get_scenario().is_some())
        {
            poll_interval = observe_idle_service(harness, &mut others).await?;
        }

        let profile = &mut harness.profile;
        let is_scheduled = |it: &Exchange| !is_incidental(&it.request);
        let shapes = own
            .iter()
            .filter(|it| is_scheduled(&it.1))
            .map(|(_, it)| Shape::from_request(&it.request));
        let (ambiguous, shapes): (Vec<_>, Vec<_>) =
            shapes.partition(|it| profile.background.contains_key(it));
        profile.ambiguous.extend(ambiguous);
        profile.sales.push(shapes);
        others.retain(|(_, it)| {
            is_scheduled(it)
                && !profile
                    .background
                    .contains_key(&Shape::from_request(&it.request))
        });
        others.sort_by_key(|(_, it)| it.arrived_at);
        let mut previous = responded_at;
        if !others.is_empty() {
            let job = profile.job.get_or_insert_default();
            for (_, exchange) in others {
                job.shapes.push(Shape::from_request(&exchange.request));
                job.delay = job
                    .delay
                    .max(exchange.arrived_at - previous)
                    .max(poll_interval);
                previous = exchange.arrived_at;
            }
        }
    }
    Ok(responses.remove(0))
}

async fn wait_for_counts(
    harness: &Harness<'_>,
    sale: &Sale,
    copy: usize,
    response: &OrderResponse,
) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let stock = harness.read_number(&sale.get_stock).await?;
        let counts = harness.profile.counts.read_all(&harness.stores).await?;
        let may_change = copy == A && started.elapsed() < OTHER_COUNT_TIMEOUT;
        match stock {
            1 if !may_change || counts.iter().all(|it| it.1 != 2) => return Ok(()),
            1 | 2 if started.elapsed() < STOCK_TIMEOUT => sleep(POLL_INTERVAL).await,
            left => {
                let problem = format!(
                    "{}\nIts response was: {}",
                    describe_wrong_stock(left),
                    response.text
                );
                return Err(harness.services[copy].build_error(&problem));
            }
        }
    }
}

fn has_pending_command(harness: &Harness<'_>) -> bool {
    let mut pending = harness.services.iter().flat_map(|it| it.list_pending());
    pending.any(|it| it.request.access != Access::None)
}

/// Notes the background commands, and adds the rest to `commands`. Returns the time between two
/// polls of a worker, which is zero if it blocks in the store.
async fn observe_idle_service(
    harness: &mut Harness<'_>,
    commands: &mut Vec<(usize, Exchange)>,
) -> anyhow::Result<Duration> {
    // By the second half, the last order's job is over. The log shows what a script writes too.
    sleep(IDLE_OBSERVATION / 2).await;
    harness.stores.redis.clear_command_log().await?;
    sleep(IDLE_OBSERVATION / 2).await;
    let redis = &harness.stores.redis;
    for key in redis.read_logged_keys(None).await?.written {
        let how = format!("in `{}`", escape_bytes(&key));
        harness
            .profile
            .timer_writes
            .insert(redis.keyspace.name_resource(&key), how);
    }
    let idle = harness.drain_commands();
    let mut by_shape = HashMap::<_, Vec<_>>::new();
    for (copy, exchange) in &idle {
        by_shape
            .entry(Shape::from_request(&exchange.request))
            .or_default()
            .push((*copy, exchange));
    }
    let mut interval = Duration::ZERO;
    for (shape, seen) in by_shape {
        let (first_copy, first) = seen[0];
        let in_first_copy: Vec<_> = seen
            .iter()
            .filter(|it| it.0 == first_copy)
            .map(|it| it.1.arrived_at)
            .collect();
        let span = in_first_copy[in_first_copy.len() - 1] - first.arrived_at;
        if span < MIN_RECURRENCE && in_first_copy.len() == seen.len() {
            continue;
        }
        let gaps = in_first_copy
            .array_windows()
            .map(|[earlier, later]| *later - *earlier);
        interval = interval.max(gaps.max().unwrap_or(IDLE_OBSERVATION));
        let last = seen[seen.len() - 1].1;
        harness
            .profile
            .background
            .insert(shape, last.request.clone());
        harness.examine_timer(last);
    }
    commands.extend(idle);
    let mut is_blocking = false;
    for copy in 0..harness.services.len() {
        let blocked = harness.list_blocked_commands(copy).await;
        is_blocking |= !blocked.is_empty();
        let profile = &mut harness.profile;
        profile.idle_worker_counts.push(blocked.len());
        let blocked = blocked
            .into_iter()
            .map(|it| (Shape::from_request(&it), (*it).clone()));
        profile.background.extend(blocked);
    }
    harness.profile.poll_interval = interval;
    Ok(if is_blocking {
        Duration::ZERO
    } else {
        interval
    })
}

fn build_no_commands_error(harness: &Harness<'_>, response: &OrderResponse) -> anyhow::Error {
    let hint = match harness.spec.sql_store.is_some() {
        true => "it must take their addresses from REDIS_URL and DATABASE_URL",
        false => "it must take Redis's address from REDIS_URL; for a SQL database, set `stores`",
    };
    harness.services[A].build_error(&format!(
        "an order never reached our Redis or database. Its response was: {}\n\
         Is the request right? If so, {hint}",
        response.text
    ))
}

pub fn describe_wrong_stock(left: i64) -> String {
    match left {
        2 => "the response reports a sale, but `get_stock` still gives 2; \
              does it write the stock somewhere else, or is this response a refusal?"
            .to_owned(),
        _ => format!("one order took the stock from 2 to {left}; `buy` must order one unit"),
    }
}

pub fn ensure_sold(
    harness: &Harness<'_>,
    copy: usize,
    response: &OrderResponse,
    scenario: &str,
) -> anyhow::Result<()> {
    let problem = format!(
        "the service did not sell {scenario}\nIts response was: {}",
        response.text
    );
    ensure!(
        response.outcome == Outcome::Sold,
        harness.services[copy].build_error(&problem)
    );
    Ok(())
}
