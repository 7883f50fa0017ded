//! An order or a scenario's operation: its requests, their responses, and its outcome.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Client;
use tokio::time::{Instant, sleep};

use super::action::{HttpCall, Variables};
use super::http_response::HttpResponse;
use super::process_tree::ProcessTree;
use super::spec::SoldRule;

/// A logger may write its line after the response was sent.
const LOG_DELAY: Duration = Duration::from_millis(100);
const MAX_LOG_DELAY: Duration = Duration::from_secs(2);

/// Ordered from the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outcome {
    /// In a scenario, any success.
    Sold,
    Refused,
    /// A 5xx, or no response.
    Unknown,
}

/// Requests that are sent one after another.
#[derive(Debug, Clone)]
pub struct Order {
    pub calls: Vec<HttpCall>,
    pub variables: Variables,
    pub buyer_id: u64,
    pub rule: SoldRule,
    /// Whether a redirect is a success, if `rule` has no status.
    pub accepts_redirect: bool,
}

#[derive(Debug, Clone)]
pub struct OrderResponse {
    /// The worst of its requests' outcomes.
    pub outcome: Outcome,
    /// Each status and the start of each body, or why there are none.
    pub text: String,
    /// Whether a request got no response.
    pub is_failure: bool,
    pub responses: Vec<(Outcome, HttpResponse)>,
}

/// Where a copy of the service takes requests.
#[derive(Clone)]
pub struct Endpoint {
    pub client: Client,
    pub address: SocketAddr,
    pub processes: Arc<ProcessTree>,
}

impl Order {
    /// Stops at an unknown outcome, and at a response that lacks a value for a later request.
    pub async fn send(mut self, endpoint: Endpoint) -> OrderResponse {
        let mut responses = Vec::new();
        for index in 0..self.calls.len() {
            match self.send_request(index, &endpoint).await {
                Ok((outcome, response, has_captures)) => {
                    responses.push((outcome, response));
                    if outcome == Outcome::Unknown || !has_captures {
                        break;
                    }
                }
                Err(error) => {
                    return OrderResponse {
                        responses,
                        ..OrderResponse::from_failure(&error.root_cause().to_string())
                    };
                }
            }
        }
        let texts: Vec<_> = responses.iter().map(|(_, it)| it.to_string()).collect();
        OrderResponse {
            outcome: responses
                .iter()
                .map(|it| it.0)
                .max()
                .unwrap_or(Outcome::Unknown),
            text: texts.join(", then "),
            is_failure: false,
            responses,
        }
    }

    /// Also returns whether the response had every value that the request captures.
    pub async fn send_request(
        &mut self,
        index: usize,
        endpoint: &Endpoint,
    ) -> anyhow::Result<(Outcome, HttpResponse, bool)> {
        let call = &self.calls[index];
        let rule = &self.rule;
        let processes = &endpoint.processes;
        let log_start = rule.log.as_ref().map_or(0, |_| processes.read_log().len());
        let response = HttpResponse::fetch(call.build_request(
            &endpoint.client,
            endpoint.address,
            &self.variables,
        ))
        .await?;
        let successes = if self.accepts_redirect {
            200..400
        } else {
            200..300
        };
        let mut is_sale = (rule.status).map_or(successes.contains(&response.status), |it| {
            it == response.status
        }) && rule
            .body
            .as_ref()
            .is_none_or(|it| it.is_match(&response.body));
        if let Some(pattern) = rule.log.as_ref().filter(|_| is_sale) {
            let responded_at = Instant::now();
            let may_still_log = || match responded_at.elapsed() {
                waited if waited < LOG_DELAY => true,
                waited => waited < MAX_LOG_DELAY && processes.is_busy(),
            };
            let has_logged =
                || pattern.is_match(processes.read_log().get(log_start..).unwrap_or(""));
            while !has_logged() && may_still_log() {
                sleep(LOG_DELAY / 10).await;
            }
            is_sale = has_logged();
        }
        let outcome = match response.status {
            _ if is_sale => Outcome::Sold,
            500.. => Outcome::Unknown,
            _ => Outcome::Refused,
        };
        let has_captures = self.variables.record_response(call, &response).is_ok();
        Ok((outcome, response, has_captures))
    }
}

impl OrderResponse {
    pub fn from_failure(reason: &str) -> Self {
        Self {
            outcome: Outcome::Unknown,
            text: format!("no answer ({reason})"),
            is_failure: true,
            responses: Vec::new(),
        }
    }
}
