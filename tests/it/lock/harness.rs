//! Servers for a lock, and clients that reach them through proxies.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::lock::{Claim, Guard, Lock, LockError};
use stocklock::probe::{Observer, Probe, Step};
use stocklock::store::Redis;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

pub use crate::support::wait_until;

/// A lease that no test outlasts: a lock that is orphaned fails the test.
pub const LONG_LEASE: Duration = Duration::from_secs(600);
/// A lease that tests wait out, long enough for a busy machine to renew it.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);
/// The timeout for an event that must happen.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

pub fn no_wait_options() -> Claim {
    Claim::new(LONG_LEASE, Duration::ZERO)
}

pub fn long_wait_options() -> Claim {
    Claim::new(LONG_LEASE, WAIT_TIMEOUT)
}

pub fn short_lease_options() -> Claim {
    Claim::new(SHORT_LEASE, WAIT_TIMEOUT)
}

pub fn open_redis(addresses: &[SocketAddr]) -> Redis {
    Redis::open(&addresses[0].to_string()).unwrap()
}

pub type LockFactory = fn(&[SocketAddr]) -> Arc<dyn Lock>;

/// Simulates one process: a lock that shares only its servers with the others.
#[derive(Clone)]
pub struct Client {
    lock: Arc<dyn Lock>,
    pub proxies: Arc<[Proxy]>,
}

impl Deref for Client {
    type Target = dyn Lock;

    fn deref(&self) -> &Self::Target {
        &*self.lock
    }
}

impl Client {
    pub fn new(servers: &[SocketAddr], build: LockFactory) -> Self {
        let proxies: Arc<[_]> = servers
            .iter()
            .map(|server| Proxy::start(*server).unwrap())
            .collect();
        let addresses: Vec<_> = proxies.iter().map(Proxy::address).collect();
        Self {
            lock: build(&addresses),
            proxies,
        }
    }

    pub fn without_proxies(lock: impl Lock + 'static) -> Self {
        Self {
            lock: Arc::new(lock),
            proxies: Arc::new([]),
        }
    }

    pub async fn must_acquire(&self, name: &str) -> Guard {
        self.acquire(name, long_wait_options()).await.unwrap()
    }

    /// Connects and loads scripts, so that the next bytes sent are the next command's.
    pub async fn warm_up(&self, name: &str) {
        self.must_acquire(&format!("{name} warm-up"))
            .await
            .release()
            .await
            .unwrap();
    }

    /// Whether the lock can be acquired with `claim`. It is released again.
    pub async fn can_acquire(&self, name: &str, claim: Claim) -> bool {
        match self.acquire(name, claim).await {
            Ok(guard) => guard.release().await.is_ok(),
            Err(LockError::Busy) => false,
            Err(error) => panic!("{name}: {error}"),
        }
    }

    pub fn spawn_acquire(&self, name: &str, claim: Claim, probe: Probe) -> AcquireTask {
        let lock = Arc::clone(&self.lock);
        let name = name.to_owned();
        tokio::spawn(probe.scope(async move { lock.acquire(&name, claim).await }))
    }

    /// Returns once the caller has found the lock taken.
    pub async fn spawn_waiter(&self, name: &str, claim: Claim) -> AcquireTask {
        let gate = Gate::new(Step::Waiting);
        let task = self.spawn_acquire(name, claim, gate.to_probe());
        gate.wait_until_reached().await;
        // A waiter that polls reaches the step again after each attempt.
        gate.open_permanently();
        task
    }

    /// Starts to acquire, and returns once the servers' replies have been intercepted by `fault`.
    pub async fn spawn_with_reply_fault(&self, name: &str, fault: Flow) -> AcquireTask {
        self.warm_up(name).await;
        self.for_each_proxy(|proxy| proxy.set_flow(Direction::Replies, fault));
        let task = self.spawn_acquire(name, long_wait_options(), Probe::default());
        let has_intercepted = |proxy: &Proxy| proxy.intercepted_bytes(Direction::Replies) > 0;
        wait_until("the replies", async || {
            self.proxies.iter().all(has_intercepted)
        })
        .await;
        task
    }

    pub fn for_each_proxy(&self, action: impl Fn(&Proxy)) {
        self.proxies.iter().for_each(action);
    }
}

pub type AcquireTask = JoinHandle<Result<Guard, LockError>>;

pub async fn cancel(task: AcquireTask) {
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
}

pub async fn await_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.unwrap()
}

/// Suspends each task that reaches one step.
pub struct Gate {
    step: Step,
    reached: Notify,
    opened: Notify,
    stays_open: AtomicBool,
}

impl Gate {
    pub fn new(step: Step) -> Arc<Self> {
        Arc::new(Self {
            step,
            reached: Notify::new(),
            opened: Notify::new(),
            stays_open: AtomicBool::new(false),
        })
    }

    pub fn to_probe(self: &Arc<Self>) -> Probe {
        Probe::new(Arc::clone(self) as _)
    }

    pub async fn wait_until_reached(&self) {
        await_with_timeout(self.reached.notified()).await;
    }

    fn open_permanently(&self) {
        self.stays_open.store(true, Ordering::Relaxed);
        self.open();
    }

    pub fn open(&self) {
        self.opened.notify_one();
    }
}

#[async_trait]
impl Observer for Gate {
    async fn reached(&self, step: Step) {
        if step == self.step && !self.stays_open.load(Ordering::Relaxed) {
            self.reached.notify_one();
            self.opened.notified().await;
        }
    }
}
