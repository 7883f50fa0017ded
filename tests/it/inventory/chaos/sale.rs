//! A sale in rounds of orders, and the history that it leaves.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use stocklock::history::{BuyerCounts, History, ItemHistory, OrderLog, StoreCounts};
use stocklock::process::wait_for;
use tokio::sync::Notify;

use super::buyers::{BUYERS, Buyers, ITEMS, Intent, list_skus};
use super::client::Request;
use super::feed::Row;
use super::lab::ChaosLab;

/// Between rounds, each buyer orders one unit at this interval, so that the stock lasts.
const IDLE_ORDER_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sale {
    pub lab: ChaosLab,
    pub buyers: Buyers,
    /// For the orders alone, so that timing cannot change them.
    rng: RefCell<Rng>,
    units_per_round: u64,
    is_buying: Cell<bool>,
    /// Whether buyers hold, refund and void orders. Those actions assert that the order exists.
    pub has_follow_ups: bool,
    /// The orders for [`Self::sell_throughout`].
    queue: RefCell<VecDeque<Intent>>,
    queue_changed: Notify,
}

#[derive(Deserialize)]
pub struct Stock {
    sku: String,
    stocked: u64,
    remaining: u64,
    sold: u64,
    held: u64,
}

impl Sale {
    pub async fn open(lab: ChaosLab, units: u64, units_per_round: u64, rng: Rng) -> Self {
        lab.wait_until_ready().await;
        let buyers = Buyers::new(lab.urls());
        let body = json!({ "stock": units / ITEMS });
        for sku in list_skus() {
            let path = format!("/stock/{sku}");
            let request = Request {
                method: Method::PUT,
                ..Request::post(&path, None, &body)
            };
            let created = buyers.client.create_caller(0).send(&request).await;
            assert_eq!(created.status, 200, "{}", created.body);
        }
        Self {
            lab,
            buyers,
            rng: RefCell::new(rng),
            units_per_round,
            is_buying: Cell::default(),
            has_follow_ups: true,
            queue: RefCell::default(),
            queue_changed: Notify::new(),
        }
    }

    fn generate_round(&self) -> Vec<Intent> {
        let intents = Intent::random(self.units_per_round, &mut self.rng.borrow_mut());
        match self.has_follow_ups {
            true => intents,
            false => intents.into_iter().map(Intent::without_follow_up).collect(),
        }
    }

    /// Sells one round. It ends only when each order has a definite response, so the shop must be selling.
    pub async fn sell(&self) {
        self.is_buying.set(true);
        self.buyers.buy(self.generate_round()).await;
        self.is_buying.set(false);
    }

    /// Sells one round, with `event` starting when requests are in flight.
    pub async fn sell_during<T>(&self, event: impl Future<Output = T>) -> T {
        let event = async {
            self.wait_for_requests(BUYERS / 4).await;
            event.await
        };
        tokio::join!(biased; self.sell(), event).1
    }

    /// Keeps every buyer ordering until `event` ends, and then until each order has a definite response.
    pub async fn sell_throughout(&self, event: impl Future<Output = ()>) {
        // The number of idle orders depends on timing, so they must not advance `self.rng`.
        let idle_rng = RefCell::new(self.rng.borrow_mut().fork());
        let has_ended = Cell::new(false);
        let next_intent = async || {
            if self.queue.borrow().is_empty() && !has_ended.get() {
                let _ =
                    tokio::time::timeout(IDLE_ORDER_INTERVAL, self.queue_changed.notified()).await;
            }
            let create_idle_order = || Intent::generate_single_unit(&mut idle_rng.borrow_mut());
            let queued = self.queue.borrow_mut().pop_front();
            queued.or_else(|| (!has_ended.get()).then(create_idle_order))
        };
        let run_event = async {
            event.await;
            has_ended.set(true);
            self.queue_changed.notify_waiters();
        };
        self.is_buying.set(true);
        tokio::join!(self.buyers.buy_from(next_intent), run_event);
        self.is_buying.set(false);
    }

    /// Adds a round to the orders of [`Self::sell_throughout`].
    pub fn enqueue_round(&self) {
        self.queue.borrow_mut().extend(self.generate_round());
        self.queue_changed.notify_waiters();
    }

    /// Waits until `requests` more have ended, in any way, or the round has.
    pub async fn wait_for_requests(&self, requests: u64) {
        let client = &self.buyers.client;
        let goal = client.counts().requests + requests;
        client
            .wait_until("the buyers", |counts| {
                counts.requests >= goal || !self.is_buying.get()
            })
            .await;
    }

    /// The stock, once no hold is open.
    pub async fn wait_for_final_stock(&self) -> Vec<Stock> {
        let unheld = || async {
            let mut page = self
                .buyers
                .client
                .create_caller(0)
                .send(&Request::get("/stock"))
                .await;
            let stock: Vec<Stock> = serde_json::from_value(page.body["items"].take()).unwrap();
            stock.iter().all(|item| item.held == 0).then_some(stock)
        };
        wait_for("the holds to expire", unheld).await.unwrap()
    }

    /// Buys what is left, and then asks for one more of each item.
    pub async fn sell_out(&self) {
        let stock = self.wait_for_final_stock().await;
        let rest = stock
            .iter()
            .flat_map(|item| Intent::exactly(&item.sku, item.remaining));
        self.buyers.buy(rest.collect()).await;
        let more = stock.iter().flat_map(|item| Intent::exactly(&item.sku, 1));
        self.buyers.buy(more.collect()).await;
    }

    /// Collects the buyers' responses, the stock counters and the ledger.
    pub async fn collect_history(&self, ledger: &[Row]) -> History {
        let stock = self.wait_for_final_stock().await;
        let placed = self.buyers.observed.borrow().clone();
        let item = |stock: Stock| ItemHistory {
            observed: BuyerCounts::from_orders(&stock.sku, &placed),
            store: StoreCounts {
                remaining: stock.remaining.cast_signed(),
                sold: stock.sold,
            },
            stocked: stock.stocked,
            sku: stock.sku,
        };
        History {
            items: stock.into_iter().map(item).collect(),
            orders: Some(OrderLog {
                placed,
                recorded: ledger.iter().filter_map(Row::to_order_event).collect(),
            }),
            timeline: Vec::new(),
        }
    }
}
