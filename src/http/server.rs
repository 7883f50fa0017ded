//! The accept loop. `axum::serve` has no header timeout, connection cap or shutdown deadline.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::header::CONNECTION;
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::catch_panic::{CatchPanic, ResponseForPanic};
use tower_http::limit::RequestBodyLimit;
use tower_http::timeout::RequestBodyDeadline;
use tower_service::Service;

use super::client_stream::{ClientStream, RequestPhase};
use super::{Code, Problem};

/// The longest that [`run`] waits for tasks after the shutdown signal.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);
/// From a response to the end of the next request's head. It is above the 60 s for which load
/// balancers commonly keep a connection, so that none sends an order into one as we close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 16 * 1024;
/// Large enough for a burst of simultaneous connections. The kernel caps it at its own limit.
const BACKLOG: u32 = 65_535;
/// Connections over the limit that are being sent a 503. Further ones wait in the backlog.
const MAX_REJECTED_CONNECTIONS: usize = 128;
/// File descriptors reserved for store connections and rejected clients.
const RESERVED_FILES: u64 = 512;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// An instance's resource limits.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Open connections. One more gets a 503.
    pub max_connections: usize,
}

impl Limits {
    /// Raises the process's limit on open files, and lowers `max_connections` to what that allows.
    pub fn fit_to_file_limit(max_connections: usize) -> Self {
        let required_files = (max_connections as u64).saturating_add(RESERVED_FILES);
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let mut file_limit = current.unwrap_or(u64::MAX);
        let raised_limit = required_files.min(maximum.unwrap_or(u64::MAX));
        if raised_limit > file_limit
            && setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(raised_limit),
                    maximum,
                },
            )
            .is_ok()
        {
            file_limit = raised_limit;
        }
        let allowed_connections = file_limit
            .saturating_sub(RESERVED_FILES)
            .max(file_limit / 2);
        Self {
            max_connections: max_connections
                .min(allowed_connections.try_into().unwrap_or(usize::MAX)),
        }
    }
}

/// Binds `address`, with a long backlog.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves `router` until `shutdown`, then lets the requests in flight and the rest of `tasks` finish.
pub async fn run(
    listener: TcpListener,
    router: Router,
    limits: Limits,
    tasks: TaskTracker,
    shutdown: impl Future<Output = ()>,
) {
    let shutdown_token = CancellationToken::new();
    tokio::select! {
        () = run_accept_loop(listener, router, limits, &tasks, &shutdown_token) => {}
        () = shutdown => {}
    }
    shutdown_token.cancel();
    tasks.close();
    if timeout(SHUTDOWN_TIMEOUT, tasks.wait()).await.is_err() {
        tracing::warn!(unfinished = tasks.len(), "stopping at the deadline");
    }
}

async fn run_accept_loop(
    listener: TcpListener,
    router: Router,
    limits: Limits,
    tasks: &TaskTracker,
    shutdown_token: &CancellationToken,
) {
    let socket_slots = Arc::new(Semaphore::new(
        limits.max_connections + MAX_REJECTED_CONNECTIONS,
    ));
    let service_slots = Arc::new(Semaphore::new(limits.max_connections));
    let overloaded_router = Router::new().fallback(async || {
        (
            [(CONNECTION, "close")],
            Problem::new(Code::Overloaded, "too many connections are open"),
        )
    });
    while let Ok(socket_permit) = Arc::clone(&socket_slots).acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let service_permit = Arc::clone(&service_slots).try_acquire_owned();
        let router = if service_permit.is_ok() {
            router.clone()
        } else {
            overloaded_router.clone()
        };
        let shutdown_token = shutdown_token.child_token();
        tasks.spawn(async move {
            serve_connection(stream, router, shutdown_token).await;
            drop((socket_permit, service_permit));
        });
    }
}

async fn serve_connection(stream: TcpStream, router: Router, shutdown_token: CancellationToken) {
    // A connection's errors are not logged, or any client could fill the log.
    let _ = stream.set_nodelay(true);
    let progress = &RequestPhase::new();
    let stream = ClientStream::new(stream, progress);
    let service = service_fn(move |request| {
        progress.mark_head_received();
        handle_request(router.clone(), request).inspect(move |_| progress.mark_responded())
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES)
            // Responses are small: one buffer is cheaper to send than a head and a body.
            .writev(false)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = shutdown_token.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// The layers wrap the whole router. `Router::layer` would box each of them for every request.
fn handle_request(
    router: Router,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response, Infallible>> + Send {
    let routes = RequestBodyDeadline::new(router, BODY_TIMEOUT);
    let routes = RequestBodyLimit::new(routes, MAX_BODY_BYTES);
    let response_future = CatchPanic::custom(routes, PanicResponder).call(request);
    response_future.map_ok(|response| match response.status() {
        // `RequestBodyLimit`'s own response is plain text.
        StatusCode::PAYLOAD_TOO_LARGE => build_body_size_problem().into_response(),
        _ => response.map(Body::new),
    })
}

pub(super) fn build_body_size_problem() -> Problem {
    let detail = format!("body: must be at most {MAX_BODY_BYTES} bytes");
    Problem::new(Code::TooLarge, detail)
}

pub(super) fn build_body_timeout_problem() -> Problem {
    let detail = format!("body: must arrive within {BODY_TIMEOUT:?}");
    Problem::new(Code::RequestTimeout, detail)
}

#[derive(Clone)]
struct PanicResponder;

impl ResponseForPanic for PanicResponder {
    type ResponseBody = Body;

    fn response_for_panic(&mut self, _: Box<dyn std::any::Any + Send>) -> Response {
        Problem::new(Code::OutcomeUnknown, "the request handler panicked").into_response()
    }
}
