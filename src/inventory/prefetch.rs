//! Lets a store process one request while this process does other work.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

/// Runs `request` up to its first suspension, which sends it if a connection is open. Awaiting what this
/// returns runs the rest.
pub(super) async fn start_request<'a, T: Send + 'a>(
    request: impl Future<Output = T> + Send + 'a,
) -> BoxFuture<'a, T> {
    let mut request = request.boxed();
    if let Some(result) = (&mut request).now_or_never() {
        return ready(result).boxed();
    }
    // The connection's own task is what writes it to the socket.
    tokio::task::yield_now().await;
    request
}
