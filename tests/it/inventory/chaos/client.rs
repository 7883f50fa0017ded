//! A client that retries a request, at any instance, until it gets a definite response.

use std::cell::Cell;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::Value;
use stocklock::process::wait_for;

const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Without it, every caller would eventually block on a paused instance.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);
/// For all attempts of a request. It covers a whole sequence of faults.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// Request counts by outcome.
#[derive(Debug, Clone, Copy, Default)]
pub struct RequestCounts {
    pub requests: u64,
    pub responded: u64,
    pub no_response: u64,
    pub unavailable: u64,
    pub unknown: u64,
    /// Retries that received the replay of a lost response.
    pub recovered: u64,
}

pub struct Client {
    http: reqwest::Client,
    urls: Vec<String>,
    counts: Cell<RequestCounts>,
}

/// One caller. It switches instance after a failure, so that one faulty instance does not block
/// every caller.
pub struct Caller<'a> {
    client: &'a Client,
    instance_index: Cell<usize>,
}

pub struct Request<'a> {
    pub method: Method,
    pub path: &'a str,
    pub key: Option<&'a str>,
    pub body: &'a Value,
}

pub struct Response {
    pub status: u16,
    pub body: Value,
    /// Whether an earlier attempt may have taken effect.
    pub is_after_indeterminate: bool,
}

impl Client {
    pub fn new(urls: Vec<String>) -> Self {
        Self {
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            urls,
            counts: Cell::default(),
        }
    }

    /// `number` picks the instance that it tries first.
    pub fn create_caller(&self, number: usize) -> Caller<'_> {
        Caller {
            client: self,
            instance_index: Cell::new(number),
        }
    }

    pub fn counts(&self) -> RequestCounts {
        self.counts.get()
    }

    /// Waits until the counts satisfy `predicate`.
    pub async fn wait_until(
        &self,
        description: &'static str,
        predicate: impl Fn(RequestCounts) -> bool,
    ) {
        let reached = || async { predicate(self.counts()).then_some(()) };
        wait_for(description, reached).await.unwrap();
    }

    fn update_counts(&self, change: impl FnOnce(&mut RequestCounts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }
}

impl<'a> Request<'a> {
    pub fn get(path: &'a str) -> Self {
        Self {
            method: Method::GET,
            path,
            key: None,
            body: &Value::Null,
        }
    }

    pub fn post(path: &'a str, key: Option<&'a str>, body: &'a Value) -> Self {
        Self {
            method: Method::POST,
            path,
            key,
            body,
        }
    }
}

impl Caller<'_> {
    pub fn change_instance(&self) {
        self.instance_index.set(self.instance_index.get() + 1);
    }

    pub async fn send(&self, request: &Request<'_>) -> Response {
        let started = Instant::now();
        let mut is_after_indeterminate = false;
        loop {
            match self.send_once(request, is_after_indeterminate).await {
                Ok(response) => return response,
                Err((is_indeterminate, failure)) => {
                    is_after_indeterminate |= is_indeterminate;
                    let path = request.path;
                    assert!(
                        started.elapsed() < RESPONSE_TIMEOUT,
                        "{path} still gets {failure}"
                    );
                }
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Without a definite response, returns whether the request may have taken effect, and the
    /// error.
    pub async fn send_once(
        &self,
        request: &Request<'_>,
        is_after_indeterminate: bool,
    ) -> Result<Response, (bool, String)> {
        let client = self.client;
        let url = client.urls[self.instance_index.get() % client.urls.len()].clone() + request.path;
        let mut http = client.http.request(request.method.clone(), url);
        if let Some(key) = request.key {
            http = http.header("Idempotency-Key", key);
        }
        if !request.body.is_null() {
            http = http.json(request.body);
        }
        let exchange = async {
            let response = http.timeout(ATTEMPT_TIMEOUT).send().await?;
            let replayed = response.headers().contains_key("idempotent-replayed");
            let status = response.status().as_u16();
            let text = response.text().await?;
            let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
            reqwest::Result::Ok((status, replayed, body))
        };
        let result = exchange.await;
        client.update_counts(|counts| counts.requests += 1);
        match result {
            Err(_) => client.update_counts(|counts| counts.no_response += 1),
            Ok((503, ..)) => client.update_counts(|counts| counts.unavailable += 1),
            Ok((504, ..)) => client.update_counts(|counts| counts.unknown += 1),
            Ok((status, replayed, body)) => {
                client.update_counts(|counts| {
                    counts.responded += 1;
                    counts.recovered += u64::from(replayed && is_after_indeterminate);
                });
                return Ok(Response {
                    status,
                    body,
                    is_after_indeterminate,
                });
            }
        }
        self.change_instance();
        Err((!matches!(result, Ok((503, ..))), format!("{result:?}")))
    }
}
