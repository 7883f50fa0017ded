//! A small client for an instance's HTTP API.

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use stocklock::harness::servers::Instance;

pub const BINARY: &str = env!("CARGO_BIN_EXE_stocklock");

/// A feed that has more pages than this is treated as not terminating.
pub const MAX_FEED_PAGES: usize = 10_000;

pub struct Api {
    base_url: String,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is not JSON.
    pub json: Value,
    pub text: String,
}

impl Api {
    pub fn new(instance: &Instance) -> Self {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Self {
            base_url: instance.url(),
            client,
        }
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("{}{path}", self.base_url))
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.build_request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str) -> Reply {
        send(self.build_request(Method::POST, path)).await
    }

    pub async fn send_json(&self, method: Method, path: &str, body: Value) -> Reply {
        send(self.build_request(method, path).json(&body)).await
    }

    /// Creates an item in the shop.
    pub async fn create_item(&self, sku: &str, body: Value) {
        self.send_json(Method::PUT, &format_stock_path(sku), body)
            .await
            .assert_ok();
    }

    /// `[stocked, remaining, sold, held]`.
    pub async fn get_counts(&self, sku: &str) -> [u64; 4] {
        let item = self.get(&format_stock_path(sku)).await.assert_ok();
        ["stocked", "remaining", "sold", "held"].map(|count| item[count].as_u64().unwrap())
    }

    pub async fn buy(&self, order: Value) -> Reply {
        self.send_json(Method::POST, "/deduct_stock", order).await
    }

    pub async fn post_with_key(&self, path: &str, key: &str, body: Value) -> Reply {
        send(
            self.build_request(Method::POST, path)
                .header("Idempotency-Key", key)
                .json(&body),
        )
        .await
    }

    pub async fn buy_with_key(&self, key: &str, order: Value) -> Reply {
        self.post_with_key("/deduct_stock", key, order).await
    }

    /// Places an order that must succeed, and returns its path.
    pub async fn place_order(&self, order: Value) -> String {
        format!(
            "/orders/{}",
            self.buy(order).await.assert_ok()["order_id"]
                .as_str()
                .unwrap()
        )
    }

    /// The value of one line of `/metrics`.
    pub async fn get_metric(&self, name: &str) -> f64 {
        let text = self.get("/metrics").await.text;
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value
            .unwrap_or_else(|| panic!("no {name} in {text}"))
            .parse()
            .unwrap()
    }

    /// Every event of an item's feed, read `limit` at a time.
    pub async fn read_feed(&self, sku: &str, limit: u16) -> Vec<Value> {
        let mut events = Vec::new();
        let mut after = json!("");
        for _ in 0..MAX_FEED_PAGES {
            let query = [
                ("sku", json!(sku)),
                ("after", after),
                ("limit", json!(limit)),
            ];
            let page = send(self.build_request(Method::GET, "/orders").query(&query))
                .await
                .assert_ok();
            events.extend_from_slice(page["events"].as_array().unwrap());
            after = page["next"].clone();
            if page["more"] == false {
                return events;
            }
        }
        panic!("the feed of {sku} has more than {MAX_FEED_PAGES} pages");
    }
}

pub fn format_stock_path(sku: &str) -> String {
    format!(
        "/stock/{}",
        percent_encoding::utf8_percent_encode(sku, percent_encoding::NON_ALPHANUMERIC)
    )
}

pub async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    let text = response.text().await.unwrap();
    Reply {
        status,
        headers,
        json: serde_json::from_str(&text).unwrap_or_default(),
        text,
    }
}

impl Reply {
    /// Asserts that the status is 200, and returns the body.
    #[track_caller]
    pub fn assert_ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json
    }

    /// Asserts that this is the given problem.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) {
        assert_eq!(
            (self.status, self.json["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
    }

    pub fn is_replayed(&self) -> bool {
        self.headers
            .get("idempotent-replayed")
            .is_some_and(|value| value == "true")
    }
}
