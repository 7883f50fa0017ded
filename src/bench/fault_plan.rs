//! Which fault `bench --fault` injects, and when.

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use tokio::time::sleep;

use crate::harness::deployment::Deployment;
use crate::harness::faults::Fault;

const FAULT_COUNT: u32 = 4;
/// How long a replica is behind before its primary dies.
const REPLICATION_LAG: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// An instance is stopped for longer than the lease
    Pause,
    /// An instance is killed, and started again
    Crash,
    /// A Redis that holds locks dies, and a replica that is behind takes over
    Failover,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ScheduledFault {
    /// The time since the start, or since the last fault was healed.
    pub after_ms: u64,
    /// The instance that a pause or a crash hits, counting from 1.
    pub instance: usize,
}

/// The same `seed` gives the same faults. The times between them add up to less than `duration`.
pub(super) fn generate_schedule(
    seed: u64,
    duration: Duration,
    instances: usize,
) -> Vec<ScheduledFault> {
    let mut random = fastrand::Rng::with_seed(seed);
    let longest_ms = (duration / (FAULT_COUNT + 1)).as_millis() as u64;
    // The instances are targeted round-robin, since one instance may have the lock nearly all the time.
    let first = random.usize(..instances);
    let fault = |index| ScheduledFault {
        after_ms: random.u64(longest_ms / 4..=longest_ms),
        instance: (first + index as usize) % instances + 1,
    };
    (0..FAULT_COUNT).map(fault).collect()
}

impl FaultKind {
    /// How long the fault is left in effect.
    pub(super) fn get_duration(self, lease: Duration) -> Duration {
        match self {
            Self::Pause => lease + lease / 4,
            Self::Crash => Duration::ZERO,
            Self::Failover => REPLICATION_LAG,
        }
    }

    /// Injects the fault, and returns once it is healed.
    pub(super) async fn inject_and_heal(
        self,
        lab: &Deployment,
        instance: usize,
        lease: Duration,
    ) -> anyhow::Result<()> {
        let instance = lab.instances[instance - 1].process();
        let (fault, failover_fault) = match self {
            Self::Pause => (Fault::Pause(instance), None),
            Self::Crash => (Fault::Kill(instance), None),
            Self::Failover => {
                let server = &lab.lock_servers[0];
                let lag = server
                    .build_lag_fault()
                    .context("the lock server's replica has died")?;
                (lag, server.build_failover_fault())
            }
        };
        fault.inject().await?;
        sleep(self.get_duration(lease)).await;
        match failover_fault {
            // The failover also ends the lag.
            Some(failover) => {
                failover.inject().await?;
                failover.heal().await
            }
            None => fault.heal().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_a_schedule_that_fits_the_run() {
        let generate = |seed| generate_schedule(seed, Duration::from_secs(2), 2);
        assert_ne!(generate(1), generate(2));
        for seed in 0..100 {
            assert_eq!(generate(seed), generate(seed));
            assert!(generate(seed).iter().map(|it| it.after_ms).sum::<u64>() < 2000);
            assert!(
                generate(seed)
                    .iter()
                    .all(|it| (1..=2).contains(&it.instance))
            );
        }
    }
}
