//! Gives a finished run its verdict.

use std::time::Duration;

use tokio::time::Instant;

use super::actor::Actor;
use super::{Run, Timing};
use crate::check::explorer::{A, B, C, WORKERS};
use crate::check::response::{OrderResponse, Outcome};
use crate::check::schedule::CheckFault;
use crate::check::spec::{Sale, Workload};
use crate::history::checkers::{Verdict, check_history};
use crate::history::{BuyerCounts, History, ItemHistory, StoreCounts};

/// How long wrong counts may take to become right: with no worker, and with one.
const SHORT_RECOVERY: Duration = Duration::from_millis(100);
const LONG_RECOVERY: Duration = Duration::from_secs(3);
const RECOVERY_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Run<'_, '_> {
    /// A scenario's verdict stays `unfinished` until [`finish`](Self::finish) has compared it.
    pub async fn judge(&mut self) -> anyhow::Result<()> {
        // After a fault, A may never get a response. That is an unknown outcome, and no more.
        let first = if self.record.fault.is_some() { B } else { A };
        let is_stuck = self.actors[first..=C].iter().any(Actor::is_active);
        self.collect_responses();
        let has_workers = !self.harness.profile.background.is_empty();
        // A timer may return an abandoned hold, and it may do that wrongly.
        if !is_stuck
            && has_workers
            && self.is_damaged()
            && self.actors[A].get_outcome() != Outcome::Sold
            && self.count_deadlines() > 0
        {
            let hold = self.harness.spec.lease.unwrap_or(LONG_RECOVERY);
            self.run_workers_until(
                Instant::now() + hold + self.harness.profile.poll_interval + SHORT_RECOVERY,
            )
            .await?;
        }
        let mut verdict = match self.harness.workload {
            _ if is_stuck => Verdict::Stuck,
            Workload::Sale(sale) => self.judge_counts(sale).await?,
            Workload::Scenario(scenario) => self.judge_invariants(scenario).await?,
        };
        if verdict == Verdict::Safe && self.record.steps.iter().any(|it| it.footprint.is_deadlock) {
            verdict = Verdict::Deadlock;
        }
        let keyspace = &self.harness.stores.redis.keyspace;
        self.record.remaining_locks = keyspace.list_locks();
        self.record
            .lock_resources
            .clone_from(&keyspace.lock_resources);
        self.record.verdict = match self.harness.workload {
            _ if verdict != Verdict::Safe => verdict,
            Workload::Sale(sale) => match self.can_still_sell(sale).await? {
                true => Verdict::Safe,
                false => Verdict::Stuck,
            },
            Workload::Scenario(_) => {
                self.record.changes = Some(self.harness.stores.read_changes().await?);
                Verdict::Unfinished
            }
        };
        Ok(())
    }

    pub(super) fn collect_responses(&mut self) {
        let orders = self.actors[..=C].iter().filter(|it| it.copy.is_some());
        let missing = || OrderResponse::from_failure("the order never completed");
        self.record.responses = orders
            .map(|it| it.response.clone().unwrap_or_else(missing))
            .collect();
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.record.fault.is_some() && !self.fault.is_some_and(CheckFault::ends_leases)
    }

    pub(super) async fn run_workers_until(&mut self, end: Instant) -> anyhow::Result<()> {
        while Instant::now() < end {
            match WORKERS
                .into_iter()
                .find(|&it| self.actors[it].get_next_command().is_some())
            {
                Some(worker) => self.run_command(worker).await?,
                None => self.wait_for_change(end - Instant::now()).await?,
            }
            self.settle().await?;
        }
        Ok(())
    }

    /// Compares every count with the responses, once the stores are quiet.
    pub(super) async fn judge_counts(&mut self, sale: &Sale) -> anyhow::Result<Verdict> {
        let mut deadline = None;
        loop {
            let verdict = self.read_counts(sale).await?;
            if verdict == Verdict::Safe
                || Instant::now()
                    >= *deadline.get_or_insert(Instant::now() + self.get_recovery_time())
            {
                if (self.record.events.last())
                    .is_some_and(|last| last.remaining != self.record.remaining)
                {
                    self.record_in_store(&format!("the stock is now {}", self.record.remaining));
                }
                return Ok(verdict);
            }
            self.restart_crashed_copy().await?;
            self.run_workers_until(Instant::now() + RECOVERY_POLL_INTERVAL)
                .await?;
        }
    }

    pub(super) fn get_recovery_time(&self) -> Duration {
        let profile = &self.harness.profile;
        let has_workers = profile.job.is_some() || !profile.background.is_empty();
        let is_damaged = self.is_damaged();
        match (has_workers, self.timing) {
            (false, Timing::Shortened) => Duration::ZERO,
            (false, _) => SHORT_RECOVERY,
            (true, _) if is_damaged => LONG_RECOVERY + self.harness.spec.lease.unwrap_or_default(),
            (true, _) => SHORT_RECOVERY + 2 * profile.get_job_timeout() + profile.poll_interval,
        }
    }

    /// A service may repair its counts when it starts.
    pub(super) async fn restart_crashed_copy(&mut self) -> anyhow::Result<()> {
        if self.harness.services[A].needs_restart && self.timing != Timing::Shortened {
            self.harness.services[A].restart().await?;
            self.record.has_restarted = true;
            self.record_in_store("A's process has started again");
        }
        Ok(())
    }

    async fn read_counts(&mut self, sale: &Sale) -> anyhow::Result<Verdict> {
        let harness = &*self.harness;
        let remaining = harness.read_number(&sale.get_stock).await?;
        let mut counts = harness.profile.counts.read_all(&harness.stores).await?;
        for (number, reader) in (1..).zip(&sale.get_other_stock) {
            counts.push((
                format!("get_other_stock {number}"),
                harness.read_number(reader).await?,
            ));
        }
        harness.services[B].hold_commands();
        let floor = if harness.profile.decrements_on_refusal {
            0
        } else {
            i64::MIN
        };
        counts.retain(|it| it.1.max(floor) != remaining.max(floor));
        let values = counts.iter().map(|it| it.1).chain([remaining]);
        let verdicts = values.map(|value| {
            judge_count(
                self.record.stocked,
                value.max(floor),
                &self.record.responses,
            )
        });
        let disagreement = (!counts.is_empty()).then_some(Verdict::MissingStock);
        let verdict = verdicts.chain(disagreement).max();
        self.record.remaining = remaining;
        self.record.differing_counts = counts;
        Ok(verdict.unwrap_or(Verdict::Unfinished))
    }
}

fn judge_count(stocked: u64, remaining: i64, responses: &[OrderResponse]) -> Verdict {
    let count = |outcome| responses.iter().filter(|it| it.outcome == outcome).count() as u64;
    let sold = count(Outcome::Sold);
    let unknown = count(Outcome::Unknown);
    let taken = stocked.saturating_add_signed(remaining.saturating_neg());
    let item = ItemHistory {
        sku: String::new(),
        stocked,
        observed: BuyerCounts {
            sold,
            unknown,
            smallest_sold_out: None,
        },
        // The service keeps no count of sales that we know of. This is the one that fits best.
        store: StoreCounts {
            remaining,
            sold: taken.clamp(sold, sold + unknown),
        },
    };
    Verdict::from_violations(&check_history(&History {
        items: vec![item],
        ..History::default()
    }))
}
