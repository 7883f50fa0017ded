//! Finds locks and holds that no store shows as an expiry. `A` is held before each of its commands in
//! turn, and `B` orders. If `B` is kept out, real time passes, to see whether that ends.

use std::collections::HashMap;
use std::time::Duration;

use crate::check::command::Shape;
use crate::check::harness::Harness;
use crate::check::run::{Exclusion, Run, Timing, UNSEEN_MARGIN};
use crate::check::schedule::CheckFault;

/// Added to a lease's measured length, unless the service's clock has whole seconds.
const MEASURED_MARGIN: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct LeaseProbe {
    /// How long a lock that never ended was waited for.
    pub endless_wait: Option<Duration>,
    /// Whether a slow order's copy sent what may be renewals.
    pub has_seen_renewal: bool,
    /// A lease that could not be ended.
    pub gap: Option<String>,
    /// So that each lock is waited for once: by the variant, the command that keeps `B` out, and the
    /// number of deadlines that `A` has written.
    durations: HashMap<(u64, Option<Shape>, usize), Option<Duration>>,
}

/// Sets the profile's timed leases for `fault`. Under any fault but `slow` and `pause`, no time passes.
pub async fn find_timed_leases(
    harness: &mut Harness<'_>,
    fault: CheckFault,
) -> anyhow::Result<LeaseProbe> {
    let mut probe = LeaseProbe::default();
    let mut timed_leases = HashMap::new();
    let mut sales: Vec<_> = harness
        .list_probed_variants()
        .into_iter()
        .zip(harness.profile.sales.clone())
        .collect();
    // A hold on one unit keeps the other order out only if that unit is the last.
    sales.extend(
        harness
            .get_sale()
            .map(|_| (1, harness.profile.sales[0].clone())),
    );
    for (variant, sale) in sales {
        let mut duration = None;
        for (position, [before, site]) in (1..).zip(sale.array_windows()) {
            // A command that changes nothing takes no lock, and releases none.
            if harness.profile.changing.contains(before) && !timed_leases.contains_key(site) {
                duration = probe
                    .probe_position(harness, fault, variant, position)
                    .await?;
            }
            if let Some(duration) = duration {
                timed_leases.entry(site.clone()).or_insert(duration);
            }
        }
    }
    harness.profile.timed_leases = timed_leases;
    Ok(probe)
}

impl LeaseProbe {
    async fn probe_position(
        &mut self,
        harness: &mut Harness<'_>,
        fault: CheckFault,
        variant: u64,
        position: usize,
    ) -> anyhow::Result<Option<Duration>> {
        let is_stated = harness.spec.lease.is_some();
        let is_sale = harness.get_sale().is_some();
        let has_session_timeout =
            (harness.stores.sql.as_ref()).is_some_and(|it| it.sessions.has_session_timeout);
        let measure = async |run: &mut Run<'_, '_>| {
            let Some(exclusion) = run.find_exclusion(position).await? else {
                return Ok(None);
            };
            let Exclusion {
                is_blocked,
                is_ordinary,
                deadline_count,
                ..
            } = exclusion;
            let may_end = match (is_blocked, is_ordinary) {
                // A lock that blocks in a store lasts as long as its session.
                (true, _) => !is_ordinary && (has_session_timeout || is_stated),
                (false, true) => deadline_count > 0 || exclusion.is_tested_by_clock,
                (false, false) => true,
            };
            if !fault.ends_leases() || !may_end {
                return Ok(None);
            }
            let key = (
                // In a sale, one lock keeps `B` out at any stock.
                variant * u64::from(is_ordinary || !is_sale),
                exclusion.command,
                if is_ordinary { deadline_count } else { 0 },
            );
            if let Some(&known) = self.durations.get(&key) {
                return Ok(known);
            }
            let timeout = run.get_unseen_lease();
            let margin = if exclusion.has_coarse_clock {
                UNSEEN_MARGIN
            } else {
                MEASURED_MARGIN
            };
            let duration = run
                .wait_for_entry(timeout)
                .await?
                .map(|it| timeout.min(it + margin));
            self.durations.insert(key, duration);
            let is_renewed = fault == CheckFault::Slow && run.has_renewed();
            self.has_seen_renewal |= is_renewed;
            if duration.is_none() && !is_renewed {
                let waited = timeout - UNSEEN_MARGIN;
                self.endless_wait = self.endless_wait.or((!is_ordinary).then_some(waited));
                let depends_on_clock = match (is_blocked, is_ordinary) {
                    (true, _) => has_session_timeout && !is_stated,
                    (false, true) => !is_stated && deadline_count > 0,
                    (false, false) => exclusion.mentions_clock,
                };
                self.gap = self.gap.take().or(depends_on_clock.then(|| {
                    format!(
                        "a lock or a hold depends on a clock, and did not end within {}. Add its length to the \
                         file, as in `lease = \"30s\"`",
                        humantime::format_duration(waited)
                    )
                }));
            }
            anyhow::Ok(duration)
        };
        Ok(
            Run::play(harness, (variant, Some(fault), Timing::Shortened), measure)
                .await?
                .1,
        )
    }
}
