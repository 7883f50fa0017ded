//! Taps in front of real servers.

mod postgres;
mod redis;

use stocklock::harness::wire::{PendingRequest, Tap};
use stocklock::process::wait_for;

/// The finished exchanges, each as one line.
fn lines(tap: &Tap) -> Vec<String> {
    let exchanges = tap.drain_exchanges().into_iter();
    exchanges
        .map(|it| format!("{} -> {}", it.request, it.reply))
        .collect()
}

async fn pending(tap: &Tap, count: usize) -> Vec<PendingRequest> {
    let arrived = || async { Some(tap.list_pending()).filter(|it| it.len() == count) };
    wait_for("requests to arrive", arrived).await.unwrap()
}
