//! The lock flags of an instance, and which of them each strategy uses.

use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use humantime::{format_duration, parse_duration};

use super::report::ServiceShape;
use crate::harness::deployment::build_lock_flags;
use crate::millis::to_ms;
use crate::strategy::{self, DEFAULT_POOL_SIZE, Handover, Waiting};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LockSettings {
    pub lease: Duration,
    pub wait: Duration,
    pub segments: u16,
    pub handover: Handover,
    pub retry: Option<Duration>,
    pub pool_size: u16,
}

impl LockSettings {
    pub(super) fn to_flags(self) -> Vec<String> {
        let mut flags = build_lock_flags(self.lease, self.wait, self.segments);
        flags.push(format!("--handover={}", self.handover));
        flags.extend((self.retry).map(|pause| format!("--retry={}", format_duration(pause))));
        flags.extend(["postgres", "mysql"].map(|it| format!("--{it}-pool={}", self.pool_size)));
        flags
    }

    /// The inverse of [`Self::to_flags`]. `--handover`, `--retry` and the pools may be absent, as for `serve`.
    pub(super) fn from_flags(flags: &[String]) -> anyhow::Result<Self> {
        let find_value =
            |name: &str| (flags.iter()).find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='));
        let require_value =
            |name| find_value(name).with_context(|| format!("{name} is not in {flags:?}"));
        let handover = find_value("--handover").map(|value| Handover::from_str(value, true));
        Ok(Self {
            lease: parse_duration(require_value("--lease")?)?,
            wait: parse_duration(require_value("--wait")?)?,
            segments: require_value("--segments")?.parse()?,
            handover: handover
                .unwrap_or(Ok(Handover::On))
                .map_err(anyhow::Error::msg)?,
            retry: find_value("--retry").map(parse_duration).transpose()?,
            pool_size: find_value("--postgres-pool").map_or(Ok(DEFAULT_POOL_SIZE), str::parse)?,
        })
    }

    /// The settings that `strategy` uses. Those that it ignores are `None`.
    pub(super) fn build_shape(
        self,
        strategy: &str,
        instances: usize,
        delay: Duration,
    ) -> ServiceShape {
        let is_used = |flag| uses_lock_flag(strategy, flag);
        ServiceShape {
            instances,
            delay_ms: Some(to_ms(delay)),
            segments: is_used("segments").then_some(self.segments),
            lease_ms: is_used("lease").then(|| to_ms(self.lease)),
            handover: is_used("handover").then_some(self.handover),
            retry_ms: self.retry.filter(|_| is_used("retry")).map(to_ms),
            pool_size: is_used("pool_size").then_some(self.pool_size),
        }
    }
}

/// Whether `flag`, given without its dashes, is a lock flag that affects `strategy`.
pub fn uses_lock_flag(strategy: &str, flag: &str) -> bool {
    strategy::find(strategy).is_ok_and(|row| match flag {
        "lease" => row.accepts.lease,
        "segments" => row.name == "segmented",
        "handover" => row.waiting == Waiting::Notified,
        "retry" => row.waiting == Waiting::Polls,
        "pool_size" => row.server.is_sql(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_round_trip() {
        let settings = LockSettings {
            lease: Duration::from_millis(1500),
            wait: Duration::from_secs(7),
            segments: 3,
            handover: Handover::Off,
            retry: Some(Duration::from_millis(4)),
            pool_size: 5,
        };
        assert_eq!(
            LockSettings::from_flags(&settings.to_flags()).unwrap(),
            settings
        );
    }
}
