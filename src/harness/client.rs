//! A client of a running service: it stocks items, and reads counts, orders and metrics.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde::Deserialize;
use url::Url;

use crate::history::{OrderEvent, StoreCounts};

/// Selects the shop's own route where a strategy's name is expected.
pub const SHOP: &str = "shop";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DETAIL_CHARS: usize = 300;
const MAX_ORDER_PAGES: usize = 2000;

/// The instances of one service, which share their stock.
#[derive(Clone)]
pub struct ServiceClient {
    urls: Vec<Url>,
    token: Option<String>,
    client: Client,
}

#[derive(Deserialize)]
struct OrdersPage {
    events: Vec<OrderEvent>,
    next: Option<String>,
    more: bool,
}

/// Prometheus samples by series, such as `name{label="value"}`, summed over the instances.
pub type Samples = BTreeMap<String, f64>;

impl ServiceClient {
    /// A service at these `http://` URLs. `token` is sent as a bearer token.
    pub fn new(urls: &[String], token: Option<String>) -> anyhow::Result<Self> {
        let is_supported = |url: &Url| {
            let has_login = !url.username().is_empty() || url.password().is_some();
            url.scheme() == "http" && !has_login && url.query().is_none()
        };
        let urls: Option<Vec<_>> = (urls.iter())
            .map(|url| Url::parse(url).ok().filter(is_supported))
            .collect();
        let urls = urls.filter(|urls| !urls.is_empty());
        let urls = urls.context(
            "a target must look like http://127.0.0.1:8080, with no login, query or TLS",
        )?;
        let is_printable = |token: &String| token.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            token.iter().all(is_printable),
            "a token must be printable ASCII"
        );
        let client = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .build();
        Ok(Self {
            urls,
            token,
            client: client.expect("a client without TLS has nothing to load"),
        })
    }

    pub fn urls(&self) -> &[Url] {
        &self.urls
    }

    pub(super) fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    pub async fn is_lab(&self) -> anyhow::Result<bool> {
        let url = join_url(&self.urls[0], &["strategies"]);
        let (status, _) = self
            .send_request(self.build_request(Method::GET, url))
            .await?;
        Ok(status.is_success())
    }

    /// Sets the stock of `sku` under `strategy`.
    pub async fn set_stock(&self, strategy: &str, sku: &str, stock: u64) -> anyhow::Result<()> {
        let request = self.build_request(Method::PUT, self.build_item_url(strategy, sku));
        let body = serde_json::json!({ "stock": stock });
        self.fetch_success_body(request.json(&body)).await.map(drop)
    }

    /// Returns the counters of `sku` under `strategy`.
    pub async fn get_counts(&self, strategy: &str, sku: &str) -> anyhow::Result<StoreCounts> {
        let request = self.build_request(Method::GET, self.build_item_url(strategy, sku));
        serde_json::from_str(&self.fetch_success_body(request).await?)
            .map_err(|error| anyhow!("cannot parse the response to GET /stock/{sku}: {error}"))
    }

    /// The shop's order events for `sku`, oldest first.
    pub async fn get_order_events(&self, sku: &str) -> anyhow::Result<Vec<OrderEvent>> {
        let mut events = Vec::new();
        let mut after = String::new();
        for _ in 0..MAX_ORDER_PAGES {
            let request = self.build_request(Method::GET, join_url(&self.urls[0], &["orders"]));
            let request = request.query(&[("sku", sku), ("after", &after), ("limit", "1000")]);
            let page: OrdersPage = serde_json::from_str(&self.fetch_success_body(request).await?)
                .map_err(|error| {
                anyhow!("cannot parse the response to GET /orders: {error}")
            })?;
            events.extend(page.events);
            if !page.more {
                return Ok(events);
            }
            after = page.next.unwrap_or_default();
        }
        anyhow::bail!("GET /orders has more than {MAX_ORDER_PAGES} pages")
    }

    pub async fn get_metrics(&self) -> anyhow::Result<Samples> {
        let mut samples = Samples::new();
        for base in &self.urls {
            let request = self.build_request(Method::GET, join_url(base, &["metrics"]));
            let text = self.fetch_success_body(request).await?;
            for line in text.lines().filter(|line| !line.starts_with('#')) {
                if let Some((series, value)) = line.rsplit_once(' ')
                    && let Ok(value) = value.parse::<f64>()
                {
                    *samples.entry(series.to_owned()).or_default() += value;
                }
            }
        }
        Ok(samples)
    }

    fn build_item_url(&self, strategy: &str, sku: &str) -> Url {
        let mut url = join_url(&self.urls[0], &["stock", sku]);
        if strategy != SHOP {
            url.query_pairs_mut().append_pair("strategy", strategy);
        }
        url
    }

    fn build_request(&self, method: Method, url: Url) -> RequestBuilder {
        let request = self.client.request(method, url).timeout(REQUEST_TIMEOUT);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Returns the response body. A status other than 2xx is an error.
    async fn fetch_success_body(&self, request: RequestBuilder) -> anyhow::Result<String> {
        let (status, body) = self.send_request(request).await?;
        ensure!(
            status.is_success(),
            describe_refusal(status.as_u16(), body.as_bytes())
        );
        Ok(body)
    }

    async fn send_request(&self, request: RequestBuilder) -> anyhow::Result<(StatusCode, String)> {
        let describe_failure = |error: reqwest::Error| {
            let url = join_url(error.url().unwrap_or(&self.urls[0]), &[]);
            anyhow!("no response from {url}: {}", anyhow!(error).root_cause())
        };
        let response = request.send().await.map_err(describe_failure)?;
        Ok((
            response.status(),
            response.text().await.map_err(describe_failure)?,
        ))
    }
}

/// `base` with path segments added, each escaped.
pub(super) fn join_url(base: &Url, segments: &[&str]) -> Url {
    let mut url = base.clone();
    url.path_segments_mut()
        .expect("an http URL has a path")
        .pop_if_empty()
        .extend(segments);
    url
}

/// One short line with no control characters, whatever the service sent.
pub(super) fn describe_refusal(status: u16, body: &[u8]) -> String {
    let problem: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let raw_body = String::from_utf8_lossy(body);
    let detail = problem["detail"].as_str().unwrap_or(&raw_body);
    let printable = detail.chars().filter(|character| !character.is_control());
    let detail: String = printable.take(MAX_DETAIL_CHARS).collect();
    format!("the service responded with {status}: {detail}")
}
