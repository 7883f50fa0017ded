//! Flags and value parsers that several commands share.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use humantime::format_duration;

const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_hours(1);
pub(super) const SEGMENTS_VARIABLE: &str = "STOCKLOCK_SEGMENTS";
pub(super) const DEFAULT_SEGMENTS: &str = "16";
pub(super) const LEASE_VARIABLE: &str = "STOCKLOCK_LEASE";
pub(super) const DEFAULT_LEASE: &str = "30s";
pub(super) const LEASE_RANGE: RangeInclusive<Duration> = MILLISECOND..=HOUR;
pub(super) const HANDOVER_VARIABLE: &str = "STOCKLOCK_HANDOVER";
pub(super) const RETRY_VARIABLE: &str = "STOCKLOCK_RETRY";
pub(super) const RETRY_RANGE: RangeInclusive<Duration> =
    Duration::from_micros(100)..=Duration::from_secs(10);

/// How the lab's locks behave.
#[derive(Debug, Clone, clap::Args)]
pub(super) struct LockOptions {
    /// How long a lock outlives a silent holder
    #[arg(long, env = LEASE_VARIABLE, value_name = "TIME", default_value = DEFAULT_LEASE, value_parser = build_duration_parser(LEASE_RANGE))]
    pub lease: Duration,
    #[command(flatten)]
    pub wait_options: WaitOptions,
    /// How many parts `segmented` splits an item's stock into
    #[arg(long, env = SEGMENTS_VARIABLE, value_name = "N", default_value = DEFAULT_SEGMENTS, value_parser = build_segment_count_parser())]
    pub segments: u16,
}

/// The one lock flag for which `bench` takes no list.
#[derive(Debug, Clone, clap::Args)]
pub(super) struct WaitOptions {
    /// How long a buyer waits for a lock; 0 tries once
    #[arg(long, env = "STOCKLOCK_WAIT", value_name = "TIME", default_value = "5s", value_parser = build_duration_parser(Duration::ZERO..=HOUR))]
    pub wait: Duration,
}

/// Rejects a mistyped output path before a long run, without modifying an existing file.
pub(super) fn parse_output_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = Path::new(".").join(text);
    if path.is_dir() || text.ends_with('/') {
        Err("the path is a directory; expected a file")
    } else if !path.parent().is_some_and(Path::is_dir) {
        Err("the parent directory does not exist")
    } else {
        Ok(text.into())
    }
}

/// Parses a number of segments.
pub(super) fn build_segment_count_parser() -> clap::builder::RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=1024)
}

/// Parses a duration such as `30s` or `5ms` that lies in `range`.
pub(super) fn build_duration_parser(
    range: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let duration = humantime::parse_duration(text.trim())
            .map_err(|_| "expected a duration such as 30s or 5ms")?;
        if range.contains(&duration) {
            return Ok(duration);
        }
        Err(format!(
            "must be from {} to {}",
            format_duration(*range.start()),
            format_duration(*range.end())
        ))
    }
}
