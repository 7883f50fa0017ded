//! Store commands that continue after their caller is cancelled, so that no lock is orphaned.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};

use crate::probe::Probe;
use crate::store::StoreError;

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(25);
/// The delay doubles, so the retries span 25 seconds: most of a typical lease.
const MAX_RETRIES: u32 = 10;
const ORPHAN_CLEANUP_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_ORPHAN_CLEANUP_DELAY: Duration = Duration::from_millis(500);

/// Starts `work` at once, and runs it to completion even if the caller stops waiting. Its output is
/// then dropped, and a guard in it releases its lock.
pub fn spawn_detached<T, F>(
    work: F,
) -> impl Future<Output = Result<T, StoreError>> + Send + use<T, F>
where
    T: Send + 'static,
    F: Future<Output = Result<T, StoreError>> + Send + 'static,
{
    tokio::spawn(Probe::current().scope(work)).map(|joined| match joined {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(StoreError::Unknown("the runtime is shutting down".into())),
    })
}

/// Retries `unlock` in the background, up to [`MAX_RETRIES`] times. It must check the owner.
pub fn retry_in_background<T, F>(unlock: impl Fn() -> F + Send + 'static)
where
    F: Future<Output = Result<T, StoreError>> + Send,
{
    tokio::spawn(async move {
        for retry in 0..MAX_RETRIES {
            sleep(INITIAL_RETRY_DELAY * 2_u32.pow(retry)).await;
            if unlock().await.is_ok() {
                return;
            }
        }
    });
}

/// Removes a lock whose acquire got no reply. That command may still be in flight, so an absent
/// lock proves nothing: this repeats `unlock` until it removes one, or the cleanup times out.
pub fn spawn_orphan_cleanup<F: Future<Output = bool> + Send>(
    unlock: impl Fn() -> F + Send + 'static,
) {
    tokio::spawn(timeout(ORPHAN_CLEANUP_TIMEOUT, async move {
        let mut delay = INITIAL_RETRY_DELAY;
        loop {
            sleep(delay).await;
            if unlock().await {
                return;
            }
            delay = MAX_ORPHAN_CLEANUP_DELAY.min(delay * 2);
        }
    }));
}

/// Returns the first result of `unlock`, and [retries](retry_in_background) if it failed.
pub async fn retry_if_failed<T, F>(unlock: impl Fn() -> F + Send + 'static) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>> + Send,
{
    unlock().await.inspect_err(|_| retry_in_background(unlock))
}
