//! Converts durations to and from the fractional milliseconds of the lab's JSON and queries.

use std::time::Duration;

pub fn to_ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

pub fn from_ms(ms: f64) -> Duration {
    Duration::from_micros((ms * 1000.0).round() as u64)
}
