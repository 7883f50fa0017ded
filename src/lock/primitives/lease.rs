//! Renews a lease in the background, and tracks how long it is valid.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::probe::{Probe, Step};
use crate::store::StoreError;

/// The part of `lease` that this process may rely on, as the store's clock can run faster.
pub fn subtract_clock_drift(lease: Duration) -> Duration {
    lease.saturating_sub(lease / 100 + Duration::from_millis(2))
}

/// Renews leases, and counts renewals and losses.
#[derive(Clone)]
pub struct Renewer {
    renewals: metrics::Counter,
    losses: metrics::Counter,
}

/// A lease that is renewed until it is lost, or until its last clone is dropped.
#[derive(Clone)]
pub struct Lease {
    pub requested_at: Instant,
    pub validity: Arc<Validity>,
    renew: Renew,
    _renewal: Arc<AbortOnDropHandle<()>>,
}

type Renew = Arc<dyn Fn() -> BoxFuture<'static, Result<bool, StoreError>> + Send + Sync>;

/// The expiry time of a lease, by the local clock.
pub struct Validity {
    /// `None` once the loss has been counted. A lost lease stays lost.
    valid_until: Mutex<Option<Instant>>,
    lost: CancellationToken,
    probe: Mutex<Probe>,
    renewer: Renewer,
}

impl Renewer {
    pub fn new(strategy: &'static str) -> Self {
        Self {
            renewals: metrics::counter!("stocklock_lock_renewals_total", "strategy" => strategy),
            losses: metrics::counter!("stocklock_lock_leases_lost_total", "strategy" => strategy),
        }
    }

    /// Calls `renew` in the background, every third of `ttl`. It returns whether the lock is still
    /// the caller's.
    ///
    /// `requested_at` is when the lease was requested: the store's countdown began no earlier.
    pub fn start_renewal<F>(
        &self,
        ttl: Duration,
        requested_at: Instant,
        renew: impl Fn() -> F + Send + Sync + 'static,
    ) -> Lease
    where
        F: Future<Output = Result<bool, StoreError>> + Send + 'static,
    {
        let validity = Arc::new(Validity {
            valid_until: Mutex::new(Some(requested_at + subtract_clock_drift(ttl))),
            lost: CancellationToken::new(),
            probe: Mutex::new(Probe::current()),
            renewer: self.clone(),
        });
        let renew: Renew = Arc::new(move || renew().boxed());
        let renewal = Arc::clone(&validity).renew_until_lost(requested_at, ttl, Arc::clone(&renew));
        let _renewal = Arc::new(AbortOnDropHandle::new(tokio::spawn(renewal)));
        Lease {
            requested_at,
            validity,
            renew,
            _renewal,
        }
    }
}

impl Lease {
    /// Queries the store immediately.
    pub async fn is_held(&self) -> Result<bool, StoreError> {
        (self.renew)().await
    }
}

impl Validity {
    /// Also checks the clock: a process that resumes from a pause may call this before the renewal
    /// runs.
    pub fn is_lost(&self) -> bool {
        self.valid_until().is_none()
    }

    pub async fn wait_until_lost(&self) {
        while let Some(expiry) = self.valid_until() {
            _ = timeout_at(expiry, self.lost.cancelled()).await;
        }
    }

    pub fn mark_lost(&self) {
        if self.valid_until.lock().take().is_some() {
            self.notify_loss();
        }
    }

    /// Reports renewals to the running task's observer from now on.
    pub fn attach_current_probe(&self) {
        *self.probe.lock() = Probe::current();
    }

    async fn renew_until_lost(self: Arc<Self>, requested_at: Instant, ttl: Duration, renew: Renew) {
        let mut next_renewal = requested_at + ttl / 3;
        loop {
            sleep_until(next_renewal).await;
            self.report(Step::Renewing).await;
            let requested_at = Instant::now();
            let probe = self.probe.lock().clone().into_renewal();
            match probe.scope(renew()).await {
                Ok(true) => {
                    self.renewer.renewals.increment(1);
                    self.extend_to(requested_at + subtract_clock_drift(ttl));
                    self.report(Step::Renewed).await;
                    next_renewal = requested_at + ttl / 3;
                }
                Ok(false) => self.mark_lost(),
                // The store may recover before the lease ends.
                Err(_) => next_renewal = Instant::now() + ttl / 20,
            }
            if self.is_lost() {
                return self.report(Step::LeaseLost).await;
            }
        }
    }

    fn valid_until(&self) -> Option<Instant> {
        let mut expiry = self.valid_until.lock();
        if expiry.take_if(|expiry| *expiry <= Instant::now()).is_some() {
            self.notify_loss();
        }
        *expiry
    }

    fn extend_to(&self, expires_at: Instant) {
        if let Some(expiry) = &mut *self.valid_until.lock()
            && *expiry > Instant::now()
        {
            *expiry = expires_at;
        }
    }

    fn notify_loss(&self) {
        self.renewer.losses.increment(1);
        self.lost.cancel();
    }

    async fn report(&self, step: Step) {
        let probe = self.probe.lock().clone();
        probe.reach(step).await;
    }
}
