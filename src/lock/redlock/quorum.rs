//! Independent Redis servers, and majority votes over their replies.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use redis::InfoDict;
use tokio::time::{Instant, timeout, timeout_at};

use super::REPLY_TIMEOUT;
use crate::lock::primitives::spawn_detached;
use crate::store::{BadAddress, Cause, Redis, StoreError, parse_redis_url};

/// A request for a server's `run_id`. It runs to completion even if its callers are cancelled.
type RunIdQuery = Shared<BoxFuture<'static, Result<String, StoreError>>>;

pub struct Quorum {
    pub servers: Vec<Redis>,
    run_ids: Vec<OnceLock<String>>,
    run_id_queries: Vec<Mutex<Option<RunIdQuery>>>,
}

/// How a vote ended.
pub enum Vote {
    Accepted,
    /// So many refused that a majority is impossible.
    Rejected,
    /// So many failed that a majority is impossible.
    Failed(StoreError),
    /// No majority before the timeout.
    Undecided,
}

impl Quorum {
    pub fn new(urls: &[impl AsRef<str>]) -> Result<Arc<Self>, BadAddress> {
        if ![3, 5, 7].contains(&urls.len()) {
            let count = urls.len();
            return Err(BadAddress(format!(
                "Redlock needs 3, 5 or 7 servers, not {count}"
            )));
        }
        let servers = urls
            .iter()
            .map(|url| Redis::open(url.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut addresses = HashSet::new();
        for address in urls
            .iter()
            .filter_map(|url| normalize_address(url.as_ref()))
        {
            if let Some(address) = addresses.replace(address) {
                return Err(BadAddress(format!(
                    "Redlock's servers must differ, but {address} is listed twice"
                )));
            }
        }
        Ok(Arc::new(Self {
            run_ids: servers.iter().map(|_| OnceLock::new()).collect(),
            run_id_queries: servers.iter().map(|_| Mutex::default()).collect(),
            servers,
        }))
    }

    /// Reads the `run_id` of server `index`, so that a server with two addresses never votes twice.
    /// It has a short timeout, so that an unresponsive server accumulates no backlog of requests.
    pub async fn identify(&self, index: usize) -> Result<(), StoreError> {
        if self.run_ids[index].get().is_none() {
            let map_timeout = |_| {
                let operation = format!("INFO on Redlock server {}", index + 1);
                StoreError::Unavailable(Cause::from_timeout(operation, REPLY_TIMEOUT))
            };
            let run_id = timeout(REPLY_TIMEOUT, self.get_or_start_query(index)).await;
            let run_id = run_id
                .map_err(map_timeout)?
                .map_err(StoreError::without_effect)?;
            self.run_ids[index].get_or_init(|| run_id);
        }
        self.check_distinct()
    }

    /// The last query, or a new one if that has failed.
    fn get_or_start_query(&self, index: usize) -> RunIdQuery {
        let mut last = self.run_id_queries[index].lock();
        last.take_if(|query| matches!(query.clone().now_or_never(), Some(Err(_))));
        let start_query = || {
            spawn_detached(query_run_id(self.servers[index].clone()))
                .boxed()
                .shared()
        };
        last.get_or_insert_with(start_query).clone()
    }

    pub fn check_distinct(&self) -> Result<(), StoreError> {
        let known = || {
            self.run_ids
                .iter()
                .enumerate()
                .filter_map(|(index, id)| Some((index + 1, id.get()?)))
        };
        for (first, id) in known() {
            if let Some((second, _)) = known().find(|(other, same)| *other > first && *same == id) {
                return Err(StoreError::Unavailable(format!(
                    "Redlock's servers must differ, but numbers {first} and {second} are one server, listed twice").into()));
            }
        }
        Ok(())
    }
}

async fn query_run_id(server: Redis) -> Result<String, StoreError> {
    let mut info = redis::cmd("INFO");
    info.arg("server");
    let info: InfoDict = server.query("", info).await?;
    info.get("run_id")
        .ok_or_else(|| StoreError::Unavailable("a Redlock server has no run_id".into()))
}

/// Counts replies as they arrive, and stops once the outcome is certain, so it never waits for an
/// unresponsive minority. If a majority has replied and is split, the rest get only `grace` more.
pub async fn count_votes<F>(
    replies: impl Iterator<Item = F>,
    limit: Duration,
    grace: Duration,
) -> Vote
where
    F: Future<Output = Result<bool, StoreError>>,
{
    let mut deadline = Instant::now() + limit;
    let mut replies: FuturesUnordered<F> = replies.collect();
    let minority = replies.len() / 2;
    let mut accept_count = 0;
    let mut reject_count = 0;
    let mut failure_count = 0;
    while let Ok(Some(reply)) = timeout_at(deadline, replies.next()).await {
        match reply {
            Ok(true) => accept_count += 1,
            Ok(false) => reject_count += 1,
            Err(error) if failure_count == minority => return Vote::Failed(error),
            Err(_) => failure_count += 1,
        }
        if accept_count > minority {
            return Vote::Accepted;
        }
        if reject_count > minority {
            return Vote::Rejected;
        }
        if accept_count + reject_count > minority {
            deadline = deadline.min(Instant::now() + grace);
        }
    }
    Vote::Undecided
}

impl Vote {
    pub fn into_result(self) -> Result<bool, StoreError> {
        match self {
            Self::Accepted => Ok(true),
            Self::Rejected => Ok(false),
            Self::Failed(error) => Err(error),
            Self::Undecided => Err(StoreError::Unknown(
                "no majority of Redlock's servers agreed before the timeout".into(),
            )),
        }
    }
}

/// The host and port alone: another database or login is still the same server.
fn normalize_address(url: &str) -> Option<String> {
    let address = parse_redis_url(url).ok()?.addr().to_string().to_lowercase();
    Some(match address.strip_prefix("localhost:") {
        Some(port) => format!("127.0.0.1:{port}"),
        None => address,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each server accepts (`y`), refuses (`n`), fails (`x`) or never replies (`-`).
    async fn run_vote(replies: &str) -> Vote {
        let replies = replies.chars().map(async |reply| match reply {
            '-' => std::future::pending().await,
            'x' => Err(StoreError::Unavailable("down".into())),
            reply => Ok(reply == 'y'),
        });
        let voting = count_votes(replies, Duration::from_hours(1), Duration::from_millis(1));
        tokio::time::timeout(Duration::from_secs(30), voting)
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn no_vote_waits_for_an_unresponsive_minority() {
        assert!(matches!(run_vote("--yyy").await, Vote::Accepted));
        assert!(matches!(run_vote("nxyyy").await, Vote::Accepted));
        assert!(matches!(run_vote("--nnn").await, Vote::Rejected));
        assert!(matches!(run_vote("--xxx").await, Vote::Failed(_)));
        assert!(matches!(run_vote("--yyn").await, Vote::Undecided));
    }
}
