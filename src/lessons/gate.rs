//! The gates at which an instance blocks a buyer until the scheduler resumes it.
//!
//! At each step the instance connects to the scheduler, writes one line of JSON, and waits until
//! the scheduler closes the connection. So if the scheduler exits or crashes, every buyer resumes.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::commands::CommandLog;
use crate::harness::renewal_gate::RenewalGate;
use crate::probe::{Observer, Probe, Role, Step};

/// Names the buyer behind a request, and its role, in JSON.
pub(super) const BUYER_HEADER: &str = "Stocklock-Buyer";
/// Bounds each side's wait at a gate. It is longer than any game, whose player may keep a buyer
/// blocked or an instance paused.
const GATE_TIMEOUT: Duration = Duration::from_hours(2);
const MAX_LINE_BYTES: u64 = 256;
const MAX_UNREAD_MESSAGES: usize = 256;

/// Makes each request that names a buyer report its steps to `scheduler`.
pub fn with_gates(router: Router, scheduler: SocketAddr) -> Router {
    router.layer(from_fn(move |request: Request, next: Next| {
        let header = request.headers().get(BUYER_HEADER);
        let probe = header.and_then(|header| create_probe(scheduler, header.to_str().ok()?));
        probe.unwrap_or_default().scope(next.run(request))
    }))
}

fn create_probe(scheduler: SocketAddr, header: &str) -> Option<Probe> {
    let (buyer, role) = serde_json::from_str(header).ok()?;
    Some(Probe::new(Arc::new(StepReporter {
        scheduler,
        buyer,
        role,
    })))
}

pub(super) fn format_buyer_header(buyer: char, role: Role) -> String {
    serde_json::json!([buyer, role]).to_string()
}

struct StepReporter {
    scheduler: SocketAddr,
    buyer: char,
    role: Role,
}

#[async_trait]
impl Observer for StepReporter {
    async fn reached(&self, step: Step) {
        let report = async {
            let mut line = serde_json::to_vec(&(self.buyer, step))?;
            line.push(b'\n');
            let mut gate = TcpStream::connect(self.scheduler).await?;
            gate.write_all(&line).await?;
            gate.read(&mut [0]).await
        };
        let result = timeout(GATE_TIMEOUT, report).await;
        if let Err(error) = result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!(%error, buyer = %self.buyer, "cannot report a step to the scheduler");
        }
    }

    fn get_role(&self) -> Role {
        self.role
    }
}

/// Blocks a buyer until it is dropped.
pub(super) type Gate = TcpStream;

pub(super) enum Progress {
    Step(Step, Option<Gate>),
    Response { outcome: String, replayed: bool },
    ReplyLost,
}

pub(super) struct Message {
    pub buyer: char,
    pub progress: Progress,
    /// It is after the commands that led to the step, and before those that follow it.
    pub reported_at: Instant,
}

/// The scheduler's end of the gates.
pub(super) struct Gates {
    pub address: SocketAddr,
    pub inbox: Arc<Inbox>,
    pub messages: mpsc::Receiver<Message>,
    _accept_task: AbortOnDropHandle<()>,
}

/// Receives the buyers' messages, also between moves.
pub(super) struct Inbox {
    pub renewals: RenewalGate,
    pub commands: Mutex<CommandLog>,
    /// The buyers whose last lock attempt failed.
    waiting: Mutex<HashSet<char>>,
    sender: mpsc::Sender<Message>,
}

impl Gates {
    pub async fn bind() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (sender, messages) = mpsc::channel(MAX_UNREAD_MESSAGES);
        let inbox = Arc::new(Inbox {
            renewals: RenewalGate::default(),
            commands: Mutex::default(),
            waiting: Mutex::default(),
            sender,
        });
        Ok(Self {
            address: listener.local_addr()?,
            inbox: Arc::clone(&inbox),
            messages,
            _accept_task: AbortOnDropHandle::new(tokio::spawn(async move {
                while let Ok((gate, _)) = listener.accept().await {
                    tokio::spawn(Arc::clone(&inbox).receive_step(gate));
                }
            })),
        })
    }
}

impl Inbox {
    /// Reports how the buyer's request ended.
    pub async fn report_completion(&self, buyer: char, progress: Progress) {
        self.waiting.lock().remove(&buyer);
        let message = Message {
            buyer,
            progress,
            reported_at: Instant::now(),
        };
        _ = self.sender.send(message).await;
    }

    /// Waiters and watchdogs are not blocked. A watchdog must keep renewing between two moves, or
    /// the lease would expire while the player is idle.
    async fn receive_step(self: Arc<Self>, mut gate: Gate) -> Option<()> {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut gate).take(MAX_LINE_BYTES));
        timeout(GATE_TIMEOUT, reader.read_line(&mut line))
            .await
            .ok()?
            .ok()?;
        let (buyer, step) = serde_json::from_str(&line).ok()?;
        let reported_at = Instant::now();
        let build_message = |progress| Message {
            buyer,
            progress,
            reported_at,
        };
        let progress = match step {
            Step::Renewing => {
                if !self.renewals.hold_if_requested(buyer, gate) {
                    return None;
                }
                self.waiting.lock().remove(&buyer);
                Progress::Step(step, None)
            }
            // If the queue is full this message is dropped, because waiting would delay renewals.
            Step::Renewed => {
                let message = build_message(Progress::Step(step, None));
                return self.sender.try_send(message).ok();
            }
            // Only the first failed attempt is shown.
            Step::Waiting => {
                let is_first = self.waiting.lock().insert(buyer);
                self.commands
                    .lock()
                    .record_failed_attempt(buyer, is_first, reported_at);
                is_first.then_some(Progress::Step(step, None))?
            }
            Step::LeaseLost => Progress::Step(step, None),
            _ => {
                self.waiting.lock().remove(&buyer);
                let message = build_message(Progress::Step(step, Some(gate)));
                return self.sender.send(message).await.ok();
            }
        };
        self.sender.send(build_message(progress)).await.ok()
    }
}
