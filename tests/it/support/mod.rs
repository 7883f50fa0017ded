//! Helpers that the tests share.

pub mod api;
pub mod in_process;
pub mod reference_model;
pub mod shop;

use stocklock::process::wait_for;

/// Polls until `condition` is true, and panics on timeout.
pub async fn wait_until(description: &'static str, condition: impl AsyncFn() -> bool) {
    wait_for(description, || async { condition().await.then_some(()) })
        .await
        .unwrap();
}
