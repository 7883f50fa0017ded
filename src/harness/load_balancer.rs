//! An HTTP reverse proxy that balances requests over a lab's instances.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::harness::client::ServiceClient;
use crate::http::{Code, Problem};

/// Above the instances' own limit, so that a large body gets their error message and not ours.
const MAX_BODY_BYTES: usize = 1024 * 1024;
const HOP_BY_HOP: [&str; 5] = [
    "connection",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
    "expect",
];

struct LoadBalancer {
    service: ServiceClient,
    next_index: AtomicUsize,
}

/// Sends requests to the instances round-robin, so that even one connection reaches them all.
///
/// Forwarding is the router's fallback: routes that are merged into it take precedence. `Host` is passed
/// on unchanged, because the instances compare it with `Origin`.
pub fn build_router(service: ServiceClient) -> Router {
    let next_index = AtomicUsize::new(0);
    Router::new()
        .route("/metrics", get(get_metrics))
        .fallback(forward_request)
        .with_state(Arc::new(LoadBalancer {
            service,
            next_index,
        }))
}

async fn forward_request(State(balancer): State<Arc<LoadBalancer>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MAX_BODY_BYTES).await else {
        return Problem::new(
            Code::TooLarge,
            format!("body: larger than {MAX_BODY_BYTES} bytes"),
        )
        .into_response();
    };
    let headers = strip_hop_by_hop_headers(head.headers);
    let urls = balancer.service.urls();
    let next_index = balancer.next_index.fetch_add(1, Ordering::Relaxed) % urls.len();
    for base in urls.iter().cycle().skip(next_index).take(urls.len()) {
        let mut url = base.clone();
        url.set_path(head.uri.path());
        url.set_query(head.uri.query());
        let request = balancer.service.client().request(head.method.clone(), url);
        match send_upstream(request.headers(headers.clone()).body(body.clone())).await {
            Ok(response) => return response,
            // Nothing was sent, so another instance may safely take it.
            Err(error) if error.is_connect() => {}
            Err(_) => {
                let detail = format!("the instance at {base} did not respond");
                return Problem::new(Code::OutcomeUnknown, detail).into_response();
            }
        }
    }
    Problem::new(Code::Unavailable, "no instance is running").into_response()
}

async fn send_upstream(request: reqwest::RequestBuilder) -> reqwest::Result<Response> {
    let mut response = request.send().await?;
    let headers = strip_hop_by_hop_headers(std::mem::take(response.headers_mut()));
    Ok((
        response.status(),
        headers,
        Body::from(response.bytes().await?),
    )
        .into_response())
}

fn strip_hop_by_hop_headers(mut headers: HeaderMap) -> HeaderMap {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    headers
}

/// Sums the instances' metrics. Scraped from one instance at a time, the counters would not be
/// monotonic.
async fn get_metrics(State(balancer): State<Arc<LoadBalancer>>) -> Response {
    match balancer.service.get_metrics().await {
        Ok(samples) => {
            let mut text = String::new();
            for (series, value) in samples {
                let _ = writeln!(text, "{series} {value}");
            }
            text.into_response()
        }
        Err(error) => Problem::new(Code::Unavailable, error.to_string()).into_response(),
    }
}
