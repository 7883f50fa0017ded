//! One caller's wait for a lock.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::lock::{Claim, LockError};
use crate::probe::{self, Step};

/// Replaces an infinite wait, which would overflow an `Instant`.
const MAX_WAIT: Duration = Duration::from_hours(24 * 365 * 30);
const MIN_BACKOFF: Duration = Duration::from_micros(500);
const MAX_BACKOFF: Duration = Duration::from_millis(25);

pub struct Wait {
    pub deadline: Instant,
    polling_since: Option<Instant>,
}

impl Wait {
    pub fn new(claim: &Claim) -> Self {
        Self {
            deadline: Instant::now() + claim.wait.min(MAX_WAIT),
            polling_since: None,
        }
    }

    pub fn get_remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// The earlier of the deadline and `duration` from now.
    pub fn cap_deadline(&self, duration: Duration) -> Instant {
        self.deadline.min(Instant::now() + duration)
    }

    /// Call after a failed attempt. Returns [`LockError::Busy`] if the deadline has passed.
    pub async fn check_deadline(&mut self) -> Result<(), LockError> {
        probe::reach(Step::Waiting).await;
        if self.get_remaining().is_zero() {
            return Err(LockError::Busy);
        }
        Ok(())
    }

    /// Checks the deadline, then sleeps. The delay grows with the time waited, and has jitter so
    /// that contenders do not retry together.
    pub async fn back_off(&mut self) -> Result<(), LockError> {
        self.check_deadline().await?;
        let elapsed = self
            .polling_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let mean_delay = (elapsed / 10).clamp(MIN_BACKOFF, MAX_BACKOFF);
        sleep_until(self.cap_deadline(mean_delay.mul_f64(2.0 * fastrand::f64()))).await;
        Ok(())
    }
}
