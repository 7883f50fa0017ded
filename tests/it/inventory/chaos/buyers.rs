//! Buyers: the actions of each, and the responses that it received.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};
use stocklock::history::{FinalState, OrderHistory};

use super::client::{Caller, Client, Request};

pub const BUYERS: u64 = 48;
/// The items of one tag share a partition, and so can share a cart. These reach all three shards.
const TAGS: [&str; 5] = ["show-0", "show-6", "show-9", "gig-0", "gig-3"];
const ITEMS_PER_TAG: u64 = 4;
pub const ITEMS: u64 = TAGS.len() as u64 * ITEMS_PER_TAG;
/// In one line. Large orders let a full run spend its time on faults.
const MAX_LINE_QUANTITY: u64 = 15;

/// An order, and the actions that its buyer takes.
pub struct Intent {
    /// Several are sent as a cart.
    lines: BTreeMap<String, u64>,
    plan: Plan,
}

#[derive(Clone, Copy, PartialEq)]
enum Plan {
    Buy,
    /// Sends the order again after a response.
    BuyTwice,
    /// Cancels a sale.
    Refund,
    /// Returns one unit under a key, and sends that twice.
    RefundOne,
    /// Sends one attempt, and voids the key whatever the outcome.
    VoidAfterAttempt,
    /// Voids the key, and then the order arrives.
    VoidBeforeAttempt,
    Confirm,
    ExtendAndConfirm,
    Cancel,
    Release,
    LetExpire,
}

pub fn list_skus() -> impl Iterator<Item = String> {
    let items = |tag| (0..ITEMS_PER_TAG).map(move |item| format_sku(tag, item));
    TAGS.into_iter().flat_map(items)
}

fn format_sku(tag: &str, item: u64) -> String {
    format!("{{{tag}}}seat-{item}")
}

impl Intent {
    /// Orders for about `units` in all.
    pub fn random(units: u64, rng: &mut Rng) -> Vec<Self> {
        let mut intents = Vec::new();
        let mut requested_units = 0;
        while requested_units < units {
            let tag = rng.choice(TAGS).unwrap();
            let width = rng.choice([1, 1, 1, 2, 3]).unwrap();
            // Each tag's first item is the most popular, so it sells out while the others still sell.
            let line = |_| {
                let item = rng.u64(0..=2 * ITEMS_PER_TAG) % ITEMS_PER_TAG;
                (format_sku(tag, item), rng.u64(1..=MAX_LINE_QUANTITY))
            };
            let lines: BTreeMap<_, _> = (0..width).map(line).collect();
            requested_units += lines.values().sum::<u64>();
            let plan = match rng.u8(0..100) {
                0..4 => Plan::BuyTwice,
                4..6 => Plan::Refund,
                6..10 => Plan::RefundOne,
                10..12 => Plan::VoidAfterAttempt,
                12 => Plan::VoidBeforeAttempt,
                13..18 => Plan::Confirm,
                18..21 => Plan::ExtendAndConfirm,
                21 => Plan::Cancel,
                22..24 => Plan::Release,
                24..26 => Plan::LetExpire,
                _ => Plan::Buy,
            };
            intents.push(Self { lines, plan });
        }
        intents
    }

    /// A plain order for one unit of a random item.
    pub fn generate_single_unit(rng: &mut Rng) -> Self {
        let sku = format_sku(rng.choice(TAGS).unwrap(), rng.u64(0..ITEMS_PER_TAG));
        Self {
            lines: [(sku, 1)].into(),
            plan: Plan::Buy,
        }
    }

    /// The same order, with no later action.
    pub fn without_follow_up(self) -> Self {
        Self {
            plan: Plan::Buy,
            ..self
        }
    }

    /// Plain orders for exactly `units` of `sku`.
    pub fn exactly(sku: &str, units: u64) -> impl Iterator<Item = Self> {
        (0..units)
            .step_by(MAX_LINE_QUANTITY as usize)
            .map(move |taken| Self {
                lines: [(sku.to_owned(), MAX_LINE_QUANTITY.min(units - taken))].into(),
                plan: Plan::Buy,
            })
    }

    /// Its one line, unless it is a cart.
    fn get_single_line(&self) -> Option<(&String, &u64)> {
        self.lines
            .first_key_value()
            .filter(|_| self.lines.len() == 1)
    }

    fn build_body(&self) -> Value {
        let line = |(sku, quantity)| json!({ "sku": sku, "quantity": quantity });
        let cart = || json!({ "items": self.lines.iter().map(line).collect::<Vec<_>>() });
        let mut body = self.get_single_line().map_or_else(cart, line);
        if let Plan::Confirm
        | Plan::ExtendAndConfirm
        | Plan::Cancel
        | Plan::Release
        | Plan::LetExpire = self.plan
        {
            // Short enough for some changes to race the expiry.
            body["hold_seconds"] = 1.into();
        }
        body
    }
}

pub struct Buyers {
    pub client: Client,
    /// Each line of each completed order.
    pub observed: RefCell<Vec<OrderHistory>>,
    pub orders: Cell<u64>,
    pub sold_out: Cell<u64>,
    /// The orders whose holds were reported as extended.
    pub extended: RefCell<Vec<String>>,
}

/// One order in progress.
struct Checkout<'a> {
    buyers: &'a Buyers,
    caller: &'a Caller<'a>,
    intent: &'a Intent,
    key: String,
    /// The order's id in each response that had one.
    ids: Vec<String>,
}

impl Buyers {
    pub fn new(urls: Vec<String>) -> Self {
        Self {
            client: Client::new(urls),
            observed: RefCell::default(),
            orders: Cell::default(),
            sold_out: Cell::default(),
            extended: RefCell::default(),
        }
    }

    /// Returns once every order has had a definite response.
    pub async fn buy(&self, intents: Vec<Intent>) {
        let queue = RefCell::new(intents.into_iter());
        self.buy_from(async || queue.borrow_mut().next()).await;
    }

    /// Each buyer places the orders that `next_intent` gives it, until that returns `None`.
    pub async fn buy_from(&self, next_intent: impl AsyncFn() -> Option<Intent>) {
        let buyer = async |number| {
            let caller = self.client.create_caller(number);
            while let Some(intent) = next_intent().await {
                self.check_out(&caller, &intent).await;
            }
        };
        join_all((0..BUYERS as usize).map(buyer)).await;
    }

    async fn check_out(&self, caller: &Caller<'_>, intent: &Intent) {
        let mut checkout = Checkout {
            buyers: self,
            caller,
            intent,
            key: format!("key-{}", self.orders.replace(self.orders.get() + 1)),
            ids: Vec::new(),
        };
        let final_state = checkout.run().await;
        for (index, (sku, &quantity)) in intent.lines.iter().enumerate() {
            self.observed.borrow_mut().push(OrderHistory {
                key: checkout.key.clone(),
                sku: sku.clone(),
                quantity,
                ids: checkout.ids.clone(),
                final_state: match final_state {
                    FinalState::PartlyRefunded(_) if index > 0 => FinalState::Kept,
                    FinalState::PartlyRefunded(units) if units == quantity => FinalState::Returned,
                    final_state => final_state,
                },
            });
        }
    }
}

impl Checkout<'_> {
    /// A partial refund is of the first line.
    async fn run(&mut self) -> FinalState {
        let key = self.key.clone();
        let body = self.intent.build_body();
        let order = Request::post("/deduct_stock", Some(&key), &body);
        if let Plan::VoidAfterAttempt | Plan::VoidBeforeAttempt = self.intent.plan {
            if self.intent.plan == Plan::VoidAfterAttempt
                && let Ok(response) = self.caller.send_once(&order, false).await
            {
                self.record_order_id(&response.body);
            }
            let final_state = self.void().await;
            let late = self.caller.send(&order).await;
            assert_eq!(
                late.body["code"], "conflict",
                "{key} is void: {}",
                late.body
            );
            return final_state;
        }

        let first = self.caller.send(&order).await;
        if first.status != 200 {
            assert_eq!(first.body["code"], "sold_out", "{}", first.body);
            self.buyers.sold_out.update(|count| count + 1);
            // An earlier attempt may still be in flight, and find returned stock.
            return match first.is_after_indeterminate {
                true => self.void().await,
                false => FinalState::Refused,
            };
        }
        self.record_order_id(&first.body);
        if self.intent.plan == Plan::BuyTwice {
            self.caller.change_instance();
            let again = self.caller.send(&order).await;
            let id = again.body["order_id"].as_str().unwrap_or("a refusal");
            self.ids.push(id.to_owned());
        }
        self.run_follow_up().await
    }

    async fn run_follow_up(&self) -> FinalState {
        let empty_body = json!({});
        match self.intent.plan {
            Plan::LetExpire => FinalState::Returned,
            Plan::Refund | Plan::Cancel => {
                self.change("cancel", None, &empty_body).await;
                FinalState::Returned
            }
            Plan::Release => {
                self.change("release", None, &empty_body).await;
                FinalState::Returned
            }
            Plan::RefundOne => {
                let sku = self.intent.lines.keys().next();
                let body = json!({ "items": [{ "sku": sku, "quantity": 1 }] });
                for _ in 0..2 {
                    self.change("refund", Some("refund"), &body).await;
                }
                FinalState::PartlyRefunded(1)
            }
            Plan::Confirm if self.is_expired_on("confirm", &empty_body).await => {
                FinalState::Returned
            }
            Plan::ExtendAndConfirm => {
                if self
                    .is_expired_on("extend", &json!({ "hold_seconds": 600 }))
                    .await
                {
                    return FinalState::Returned;
                }
                self.buyers.extended.borrow_mut().push(self.ids[0].clone());
                self.change("confirm", None, &empty_body).await;
                FinalState::Kept
            }
            _ => FinalState::Kept,
        }
    }

    /// Makes a change that the order cannot refuse.
    async fn change(&self, action: &str, key: Option<&str>, body: &Value) {
        let path = format!("/orders/{}/{action}", self.ids[0]);
        let response = self.caller.send(&Request::post(&path, key, body)).await;
        assert_eq!(response.status, 200, "{path}: {}", response.body);
    }

    /// Changes a hold, unless it has expired.
    async fn is_expired_on(&self, action: &str, body: &Value) -> bool {
        let path = format!("/orders/{}/{action}", self.ids[0]);
        let response = self.caller.send(&Request::post(&path, None, body)).await;
        assert!(
            matches!(response.status, 200 | 409),
            "{path}: {}",
            response.body
        );
        response.status == 409
    }

    async fn void(&mut self) -> FinalState {
        let body =
            json!({ "key": self.key, "sku": self.intent.get_single_line().map(|(sku, _)| sku) });
        let response = self
            .caller
            .send(&Request::post("/orders/void", None, &body))
            .await;
        assert_eq!(response.status, 200, "{body}: {}", response.body);
        let had_order = self.record_order_id(&response.body["order"]);
        assert!(
            had_order || self.ids.is_empty(),
            "{body} missed {:?}",
            self.ids
        );
        if had_order {
            FinalState::Returned
        } else {
            FinalState::Refused
        }
    }

    fn record_order_id(&mut self, order: &Value) -> bool {
        let id = order["order_id"].as_str();
        self.ids.extend(id.map(str::to_owned));
        id.is_some()
    }
}
