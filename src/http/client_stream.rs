//! A client's socket, with timeouts for receiving a request's head and for writing responses.
//! hyper has no write timeout, and uses one timeout for both an idle connection and the head.
//!
//! A timer starts only when the socket would block in one of those phases, so a request that
//! arrives in one read on a reused connection starts none.

use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// Measured from a head's first byte, or for a connection's first head from the accept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// The longest that a write may stay blocked on a full send buffer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

/// The phase of a connection's current request. One task uses it; it is atomic to be `Send`.
pub(super) struct RequestPhase(AtomicU8);

pub(super) struct ClientStream<'a> {
    socket: TcpStream,
    phase: &'a RequestPhase,
    head_timer: LazyTimer,
    write_timer: LazyTimer,
}

/// Starts when it is first polled.
#[derive(Default)]
struct LazyTimer(Option<Pin<Box<Sleep>>>);

impl RequestPhase {
    const AWAITING_HEAD: u8 = 0;
    const HANDLING: u8 = 1;
    const RESPONDED: u8 = 2;

    pub(super) fn new() -> Self {
        Self(AtomicU8::new(Self::AWAITING_HEAD))
    }

    pub(super) fn mark_head_received(&self) {
        self.0.store(Self::HANDLING, Relaxed);
    }

    pub(super) fn mark_responded(&self) {
        self.0.store(Self::RESPONDED, Relaxed);
    }
}

impl<'a> ClientStream<'a> {
    pub(super) fn new(socket: TcpStream, progress: &'a RequestPhase) -> Self {
        Self {
            socket,
            phase: progress,
            head_timer: LazyTimer::default(),
            write_timer: LazyTimer::default(),
        }
    }
}

impl AsyncRead for ClientStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        match self.phase.0.load(Relaxed) {
            RequestPhase::AWAITING_HEAD if read.is_pending() => {
                return self.head_timer.poll_expired(HEAD_TIMEOUT, context);
            }
            RequestPhase::AWAITING_HEAD => return read,
            RequestPhase::RESPONDED if read.is_ready() => {
                self.phase.0.store(RequestPhase::AWAITING_HEAD, Relaxed);
            }
            _ => {}
        }
        self.head_timer.stop();
        read
    }
}

impl AsyncWrite for ClientStream<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        if written.is_pending() {
            return self.write_timer.poll_expired(WRITE_TIMEOUT, context);
        }
        self.write_timer.stop();
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl LazyTimer {
    fn poll_expired<T>(
        &mut self,
        timeout: Duration,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep(timeout)));
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn stop(&mut self) {
        self.0 = None;
    }
}
