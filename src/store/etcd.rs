//! The few etcd calls that a lock needs, through the JSON gateway, which needs no `protoc` to
//! build.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use url::Url;

use super::{BadAddress, Cause, StoreError, create_round_trip_counter};

const TIMEOUT: Duration = Duration::from_secs(3);
/// gRPC's status for a lease that does not exist.
const NOT_FOUND: u64 = 5;
/// A waiter re-reads the queue at this interval, since a partitioned member reports no changes.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
const REWATCH_DELAY: Duration = Duration::from_millis(50);

/// A cheaply cloned client for an etcd cluster. It uses one endpoint until that fails.
#[derive(Clone)]
pub struct EtcdClient {
    http: reqwest::Client,
    endpoints: Arc<[Url]>,
    /// The index of the endpoint in use.
    endpoint_index: Arc<AtomicUsize>,
    round_trips: metrics::Counter,
}

/// Whether a request that may have run can be sent again.
#[derive(Clone, Copy, PartialEq)]
enum Resend {
    Safe,
    Unsafe,
}

/// A key's position among the keys with its prefix.
pub struct QueuePosition {
    pub revision: u64,
    pub is_oldest: bool,
}

impl EtcdClient {
    /// `urls` is a comma-separated list of endpoints.
    pub fn open(urls: &str) -> Result<Self, BadAddress> {
        let endpoints = urls.split(',').map(parse_endpoint).collect::<Option<_>>();
        let endpoints = endpoints.ok_or_else(|| {
            let pattern = "http://HOST:PORT[,http://HOST:PORT]";
            BadAddress(format!(
                "an etcd URL has the form {pattern}, without TLS or a login"
            ))
        })?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .connect_timeout(TIMEOUT);
        Ok(Self {
            http: http
                .build()
                .map_err(|error| BadAddress(format!("cannot create the etcd client: {error}")))?,
            endpoints,
            endpoint_index: Arc::default(),
            round_trips: create_round_trip_counter("etcd"),
        })
    }

    /// Returns the new lease's id and TTL, which is whole seconds and at least the server's
    /// minimum.
    pub async fn grant_lease(&self, ttl: Duration) -> Result<(u64, Duration), StoreError> {
        let request = json!({"TTL": ttl.as_millis().div_ceil(1000)});
        // A lease that is granted twice holds no key the first time, and expires.
        let reply = self.call("lease/grant", request, Resend::Safe).await?;
        Ok((
            parse_number(&reply["ID"]),
            Duration::from_secs(parse_number(&reply["TTL"])),
        ))
    }

    /// Renews a lease, if it still exists.
    pub async fn keep_alive(&self, lease_id: u64) -> Result<(), StoreError> {
        let request = json!({"ID": lease_id.to_string()});
        let reply = self.call("lease/keepalive", request, Resend::Safe).await?;
        match parse_number(&reply["result"]["TTL"]) {
            0 => Err(StoreError::Unavailable(
                format!("etcd lease {lease_id} has expired").into(),
            )),
            _ => Ok(()),
        }
    }

    /// Revokes a lease and deletes its keys. A missing lease is not an error.
    pub async fn revoke_lease(&self, lease_id: u64) -> Result<(), StoreError> {
        let request = json!({"ID": lease_id.to_string()});
        self.call("lease/revoke", request, Resend::Safe)
            .await
            .map(drop)
    }

    /// Creates `key`, which starts with `prefix`, under `lease_id`. `None` if the lease has
    /// expired.
    pub async fn enqueue(
        &self,
        prefix: &str,
        key: &str,
        lease_id: u64,
    ) -> Result<Option<QueuePosition>, StoreError> {
        let key = BASE64.encode(key);
        let request = json!({"success": [
            {"request_put": {"key": key, "lease": lease_id.to_string()}},
            {"request_range": {"key": key}},
            {"request_range": build_oldest_key_range(prefix)},
        ]});
        // A second put keeps the revision at which the first created the key.
        let reply = self.call("kv/txn", request, Resend::Safe).await?;
        let [own_revision, oldest] = [1, 2]
            .map(|index| parse_first_create_revision(&reply["responses"][index]["response_range"]));
        Ok(own_revision.map(|revision| QueuePosition {
            revision,
            is_oldest: oldest == own_revision,
        }))
    }

    /// Waits until no key under `prefix` is older than `revision`. Returns whether the key created
    /// at that revision is still there.
    ///
    /// etcd's own lock service watches from a past revision, and such watchers are served only
    /// every 100 ms. This watches from now on, and reads the keys once the watch is active.
    pub async fn wait_until_oldest(&self, prefix: &str, revision: u64) -> Result<bool, StoreError> {
        let mut deletions = build_prefix_range(prefix);
        deletions["filters"] = json!(["NOPUT"]);
        let request = json!({"create_request": deletions});
        let mut watch = None;
        loop {
            let next_message = async {
                let mut stream = match watch.take() {
                    Some(stream) => stream,
                    None => {
                        let url = &self.endpoints[self.endpoint_index.load(Relaxed)];
                        self.build_request(url, "watch", &request)
                            .send()
                            .await
                            .ok()?
                    }
                };
                // The first message confirms that the watch is active.
                stream.chunk().await.ok()?.map(|_| stream)
            };
            watch = timeout(RECHECK_INTERVAL, next_message).await.ok().flatten();
            // This also fails over from a dead endpoint, and fails if none responds.
            match self.get_oldest_revision(prefix).await? {
                Some(oldest) if oldest < revision => {}
                oldest => return Ok(oldest == Some(revision)),
            }
            if watch.is_none() {
                sleep(REWATCH_DELAY).await;
            }
        }
    }

    /// The revision at which `key` was created, if it exists.
    pub async fn get_create_revision(&self, key: &str) -> Result<Option<u64>, StoreError> {
        let request = json!({"key": BASE64.encode(key)});
        let reply = self.call("kv/range", request, Resend::Safe).await?;
        Ok(parse_first_create_revision(&reply))
    }

    /// The revision at which the oldest key that starts with `prefix` was created.
    pub async fn get_oldest_revision(&self, prefix: &str) -> Result<Option<u64>, StoreError> {
        let reply = self
            .call("kv/range", build_oldest_key_range(prefix), Resend::Safe)
            .await?;
        Ok(parse_first_create_revision(&reply))
    }

    /// Returns whether `key` existed.
    pub async fn delete(&self, key: &str) -> Result<bool, StoreError> {
        let request = json!({"key": BASE64.encode(key)});
        // A retry would not find the key.
        let reply = self.call("kv/deleterange", request, Resend::Unsafe).await?;
        Ok(parse_number(&reply["deleted"]) > 0)
    }

    pub async fn delete_prefix(&self, prefix: &str) -> Result<(), StoreError> {
        // A retry could delete the key of a later holder.
        let deletion = self.call("kv/deleterange", build_prefix_range(prefix), Resend::Unsafe);
        deletion.await.map(drop)
    }

    /// The reply, which is null if the call names a lease that does not exist.
    ///
    /// After a failure it tries the next endpoint. It makes two passes, since healthy members also
    /// fail during a leader election.
    async fn call(
        &self,
        method: &str,
        request: Value,
        resend: Resend,
    ) -> Result<Value, StoreError> {
        let endpoint_count = self.endpoints.len();
        let mut attempts_left = 2 * endpoint_count - 1;
        let mut indeterminate_error = None;
        loop {
            let index = self.endpoint_index.load(Relaxed);
            let error = match self
                .call_endpoint(&self.endpoints[index], method, &request)
                .await
            {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // Many callers can see the same failure, and only one advances the index.
            _ = (self.endpoint_index).compare_exchange(
                index,
                (index + 1) % endpoint_count,
                Relaxed,
                Relaxed,
            );
            if let StoreError::Unknown(_) = error {
                indeterminate_error = Some(error.clone());
            }
            attempts_left -= 1;
            if attempts_left == 0 || (indeterminate_error.is_some() && resend == Resend::Unsafe) {
                return Err(indeterminate_error.unwrap_or(error));
            }
        }
    }

    async fn call_endpoint(
        &self,
        url: &Url,
        method: &str,
        request: &Value,
    ) -> Result<Value, StoreError> {
        let exchange = async {
            let response = self
                .build_request(url, method, request)
                .timeout(TIMEOUT)
                .send()
                .await?;
            reqwest::Result::Ok((response.status(), response.json::<Value>().await?))
        };
        let format_server = || format!("etcd at {}", url.authority());
        match exchange.await {
            Ok((status, reply)) if status.is_success() => Ok(reply),
            Ok((_, reply)) if reply["code"] == NOT_FOUND => Ok(Value::Null),
            // A proposal that timed out may yet be committed.
            Ok((status, reply)) => Err(StoreError::Unknown(Cause::from_server_reply(
                format_server(),
                &reply["code"].to_string(),
                &format!("(HTTP {status}): {}", reply["message"]),
            ))),
            Err(error) if error.is_connect() => Err(StoreError::Unavailable(
                Cause::from_connect_error(format_server(), error),
            )),
            Err(error) => Err(StoreError::Unknown(Cause::from_lost_reply(
                format_server(),
                error,
            ))),
        }
    }

    fn build_request(&self, url: &Url, method: &str, request: &Value) -> reqwest::RequestBuilder {
        let mut url = url.clone();
        url.set_path(&format!("/v3/{method}"));
        self.round_trips.increment(1);
        self.http.post(url).json(request)
    }
}

fn parse_endpoint(url: &str) -> Option<Url> {
    let url = url.trim();
    let scheme = if url.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{url}")).ok();
    url.filter(|url| url.scheme() == "http" && url.password().is_none())
}

/// The gateway writes 64-bit numbers as strings, and leaves zeros out.
fn parse_number(value: &Value) -> u64 {
    value
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn build_prefix_range(prefix: &str) -> Value {
    // No UTF-8 text holds this byte.
    let end = [prefix.as_bytes(), &[0xFF]].concat();
    json!({"key": BASE64.encode(prefix), "range_end": BASE64.encode(end)})
}

fn build_oldest_key_range(prefix: &str) -> Value {
    let mut range = build_prefix_range(prefix);
    range["sort_target"] = "CREATE".into();
    range["sort_order"] = "ASCEND".into();
    range["limit"] = 1.into();
    range
}

fn parse_first_create_revision(reply: &Value) -> Option<u64> {
    let first = reply["kvs"].get(0)?;
    Some(parse_number(&first["create_revision"]))
}
