mod quorum;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

use self::quorum::{Quorum, Vote, count_votes};
use super::poll_scheduler::PollScheduler;
use super::primitives::{Key, Renewer, retry_if_failed, spawn_detached, subtract_clock_drift};
use super::{Claim, Guard, Lock, LockError, Properties, Release, ttl};
use crate::probe::{self, Step};
use crate::store::{BadAddress, Cause, Script, StoreError};

static RENEW: Script = Script::new(
    r"
    if redis.call('GET', KEYS[1]) == ARGV[1] then
      return redis.call('PEXPIRE', KEYS[1], ARGV[2])
    end
    return 0",
);

/// The timeout of one attempt to lock.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(200);
/// The timeout of a renewal or a release.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// If A has two servers and B has two, both wait for the fifth, which may be unresponsive. They
/// retry after this long. It doubles with each attempt, in case the fifth is only slow.
const INITIAL_GRACE: Duration = Duration::from_millis(1);
/// Longer than for one server, since each attempt is a command on every server.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(800);

/// The same key on a majority of 3, 5 or 7 independent Redis servers.
///
/// Commands go to all of them concurrently. The lock is valid for the lease, less the time that the
/// winning attempt took and an allowance for clock drift. It is renewed, and released everywhere,
/// as is each attempt that fails. With no replica involved, no failover can lose it.
///
/// **What breaks it:** a paused holder, as there is no fencing token; and a server that restarts
/// empty within a lease, whose vote then goes to a second holder.
pub struct Redlock {
    quorum: Arc<Quorum>,
    scheduler: PollScheduler,
    renewer: Renewer,
}

/// One attempt's key on one server, and that server's reply.
#[derive(Clone)]
struct LockRequest {
    key: Key,
    reply: Shared<BoxFuture<'static, Result<bool, StoreError>>>,
}

impl Redlock {
    /// A lock on the servers at `urls`. A server that is listed twice is refused: here if its
    /// address repeats, and by `acquire` if it has two.
    pub fn new(urls: &[impl AsRef<str>]) -> Result<Self, BadAddress> {
        Ok(Self {
            quorum: Quorum::new(urls)?,
            scheduler: PollScheduler::new(MIN_POLL_INTERVAL),
            renewer: Renewer::new("redlock"),
        })
    }

    pub(crate) fn with_retry(mut self, interval: Option<Duration>) -> Self {
        self.scheduler.set_retry(interval);
        self
    }

    /// Each attempt has an id of its own, so that cleaning up after one cannot undo the next.
    fn send_requests(&self, name: &Arc<str>, lease_ms: u64) -> Vec<LockRequest> {
        let id = Key::generate_id();
        let servers = self.quorum.servers.iter().cloned().enumerate();
        let requests = servers.map(|(index, redis)| {
            let key = Key {
                redis,
                name: Arc::clone(name),
                id: Arc::clone(&id),
                lease_ms,
            };
            let quorum = Arc::clone(&self.quorum);
            let request_key = key.clone();
            let reply = spawn_detached(async move {
                quorum.identify(index).await?;
                ttl::try_lock(request_key).await
            });
            LockRequest {
                key,
                reply: reply.boxed().shared(),
            }
        });
        requests.collect()
    }
}

impl LockRequest {
    fn was_refused(&self) -> bool {
        matches!(self.reply.peek(), Some(Ok(false)))
    }

    /// Waits for the reply first: a delete that overtook the `SET` would leave the key behind.
    async fn undo(self) -> Result<bool, StoreError> {
        if let Ok(false) | Err(StoreError::Unavailable(_)) = self.reply.await {
            return Ok(false);
        }
        let result = retry_if_failed(move || self.key.clone().delete_if_ours()).await?;
        Ok(result == Release::Released)
    }
}

async fn renew(requests: Vec<LockRequest>) -> Result<bool, StoreError> {
    let replies = requests
        .into_iter()
        .map(|request| spawn_detached(request.key.eval(&RENEW)));
    count_votes(replies, REPLY_TIMEOUT, REPLY_TIMEOUT)
        .await
        .into_result()
}

async fn release(requests: Vec<LockRequest>) -> Result<Release, StoreError> {
    let replies = requests
        .into_iter()
        .map(|request| spawn_detached(request.undo()));
    count_votes(replies, REPLY_TIMEOUT, REPLY_TIMEOUT)
        .await
        .into_result()
        .map(Release::from_owner_check)
}

#[async_trait]
impl Lock for Redlock {
    fn properties(&self) -> Properties {
        Properties::RENEWED
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        let mut waiter = self.scheduler.enqueue(name, &claim).await?;
        let lease = claim.get_bounded_lease();
        let mut grace = INITIAL_GRACE;
        loop {
            if waiter.wait.get_remaining().is_zero() {
                grace = ATTEMPT_TIMEOUT;
            }
            let requested_at = Instant::now();
            let requests = self.send_requests(waiter.turn.name(), claim.get_lease_ms());
            let mut attempt = Guard::from_unlock(release(requests.clone()));
            let replies = requests.clone().into_iter().map(|request| request.reply);
            let outcome = count_votes(replies, ATTEMPT_TIMEOUT, grace).await;
            self.quorum.check_distinct()?;
            let has_timed_out = match outcome {
                Vote::Accepted if requested_at.elapsed() < subtract_clock_drift(lease) => {
                    let unlock = attempt.end().expect("an attempt has requests to undo");
                    let mut guard = waiter.turn.clone().into_guard(unlock);
                    let renew = move || renew(requests.clone());
                    guard.lease = Some(self.renewer.start_renewal(lease, requested_at, renew));
                    probe::reach(Step::LockWritten).await;
                    return Ok(guard);
                }
                Vote::Accepted => true,
                Vote::Undecided => {
                    grace = ATTEMPT_TIMEOUT.min(grace * 2);
                    !requests.iter().any(LockRequest::was_refused)
                }
                Vote::Rejected => false,
                Vote::Failed(error) => return Err(error.without_effect().into()),
            };
            drop(attempt);
            match waiter.back_off().await {
                Err(_) if has_timed_out => {
                    let limit = ATTEMPT_TIMEOUT.min(subtract_clock_drift(lease));
                    let cause = Cause::from_timeout("the wait for a Redlock majority", limit);
                    return Err(StoreError::Unavailable(cause).into());
                }
                result => result?,
            }
        }
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        let replies = (0..self.quorum.servers.len()).map(|index| {
            let quorum = Arc::clone(&self.quorum);
            let name = name.to_owned();
            spawn_detached(async move {
                quorum.identify(index).await?;
                let deletion = quorum.servers[index].query(&name, redis::Cmd::del(&name));
                deletion.await.map(|()| true)
            })
        });
        let outcome = count_votes(replies, REPLY_TIMEOUT, REPLY_TIMEOUT).await;
        self.quorum.check_distinct()?;
        outcome.into_result().map(drop)
    }
}
