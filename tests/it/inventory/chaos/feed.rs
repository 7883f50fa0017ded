//! A consumer of the whole shop's feed, and the ledger's rows to compare it with.

use std::cell::Cell;
use std::time::Duration;

use serde::Deserialize;
use stocklock::harness::servers::PostgresServer;
use stocklock::history::OrderEvent;
use stocklock::process::wait_for;

use super::client::{Client, Request};
use crate::support::shop::query_rows;

const MAX_FEED_REQUESTS: usize = 1_000_000;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// One line of an event, as both the feed and the ledger have it.
#[derive(Debug, PartialEq)]
pub struct Row {
    event_id: String,
    kind: String,
    order_id: Option<String>,
    key: Option<String>,
    sku: String,
    quantity: i64,
}

#[derive(Deserialize)]
struct Page {
    events: Vec<Event>,
    next: Option<String>,
    more: bool,
}

#[derive(Deserialize)]
struct Event {
    id: String,
    kind: String,
    order_id: Option<String>,
    idempotency_key: Option<String>,
    items: Vec<Line>,
}

#[derive(Default, Deserialize)]
struct Line {
    sku: String,
    quantity: i64,
}

/// Follows the feed to its end after `has_ended` is set. Each partition's rows stay in their order.
pub async fn follow(urls: Vec<String>, has_ended: &Cell<bool>) -> Vec<Row> {
    let client = Client::new(urls);
    let caller = client.create_caller(0);
    let mut seen = Vec::new();
    let mut after = String::new();
    for _ in 0..MAX_FEED_REQUESTS {
        let had_ended = has_ended.get();
        let path = format!("/orders?limit=1000&after={after}");
        let response = caller.send(&Request::get(&path)).await;
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        let page: Page = serde_json::from_value(response.body).unwrap();
        seen.extend(page.events.into_iter().flat_map(Event::rows));
        after = page.next.unwrap_or_default();
        // A cursor from one instance must hold at the other.
        caller.change_instance();
        if !page.more && had_ended {
            seen.sort_by_cached_key(|row| row.event_id.split('-').next()?.parse::<u8>().ok());
            return seen;
        } else if !page.more {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    panic!("the feed did not end within {MAX_FEED_REQUESTS} requests")
}

pub async fn read_ledger(postgres: &PostgresServer) -> Vec<Row> {
    let sql = "SELECT concat_ws('-', partition, entry_ms, entry_seq, position - line), \
                      kind, order_id, idempotency_key, sku, quantity \
               FROM stocklock_events ORDER BY partition, entry_ms, entry_seq, position";
    let rows = wait_for("the ledger", || query_rows(postgres, sql)).await;
    let row = |row: &tokio_postgres::Row| Row {
        event_id: row.get(0),
        kind: row.get(1),
        order_id: row.get(2),
        key: row.get(3),
        sku: row.get(4),
        quantity: row.get(5),
    };
    rows.unwrap().iter().map(row).collect()
}

impl Event {
    fn rows(mut self) -> impl Iterator<Item = Row> {
        // The ledger has a blank row for an event with no lines.
        if self.items.is_empty() {
            self.items.push(Line::default());
        }
        self.items
            .into_iter()
            .map(move |Line { sku, quantity }| Row {
                event_id: self.id.clone(),
                kind: self.kind.clone(),
                order_id: self.order_id.clone(),
                key: self.idempotency_key.clone(),
                sku,
                quantity,
            })
    }
}

impl Row {
    pub fn to_order_event(&self) -> Option<OrderEvent> {
        Some(OrderEvent {
            kind: self.kind.clone(),
            order_id: self.order_id.clone()?,
            key: self.key.clone(),
            sku: self.sku.clone(),
            quantity: self.quantity.cast_unsigned(),
        })
    }
}
