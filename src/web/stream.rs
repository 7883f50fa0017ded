//! Streams the progress of a long task as one response of newline-delimited JSON.
//!
//! The task is aborted when the client disconnects, so a closed tab leaves nothing running.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

const MAX_UNREAD_LINES: usize = 64;

pub(super) struct UpdateSender(mpsc::Sender<String>);

impl UpdateSender {
    /// Drops the update if the queue is full, so a later one must replace it.
    pub fn try_send(&self, update: &impl Serialize) {
        let _ = self.0.try_send(to_json_line(update));
    }

    /// Waits for the reader, for an update that must not be dropped.
    pub async fn send(&self, update: &impl Serialize) {
        let _ = self.0.send(to_json_line(update)).await;
    }
}

/// Runs `work` for at most `timeout`. The last line is `{"done": RESULT}` or `{"failed": REASON}`.
pub(super) fn stream_updates<T, F>(
    timeout: Duration,
    work: impl FnOnce(UpdateSender) -> F,
) -> Response
where
    T: Serialize + Send,
    F: Future<Output = anyhow::Result<T>> + Send + 'static,
{
    let (sender, mut lines) = mpsc::channel(MAX_UNREAD_LINES);
    let work = tokio::time::timeout(timeout, work(UpdateSender(sender.clone())));
    let worker = AbortOnDropHandle::new(tokio::spawn(async move {
        let timeout = humantime::format_duration(timeout);
        let last = match work.await {
            Ok(Ok(result)) => json!({ "done": result }),
            Ok(Err(error)) => json!({ "failed": format!("{error:#}") }),
            Err(_) => json!({ "failed": format!("it reached its time limit of {timeout}") }),
        };
        let _ = sender.send(to_json_line(&last)).await;
    }));
    let body = futures_util::stream::poll_fn(move |context| {
        let _aborted_on_drop = &worker;
        let next = lines.poll_recv(context);
        next.map(|line| line.map(Ok::<_, Infallible>))
    });
    let headers = [
        (CONTENT_TYPE, "application/x-ndjson"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, Body::from_stream(body)).into_response()
}

fn to_json_line(update: &impl Serialize) -> String {
    serde_json::to_string(update).expect("plain data always serialises") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_update_sent_before_the_timeout_is_delivered() {
        let response = stream_updates(Duration::from_millis(1), |updates| async move {
            updates.send(&"a result").await;
            std::future::pending::<anyhow::Result<()>>().await
        });
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        let expected = "\"a result\"\n{\"failed\":\"it reached its time limit of 1ms\"}\n";
        assert_eq!(body.unwrap(), expected);
    }
}
