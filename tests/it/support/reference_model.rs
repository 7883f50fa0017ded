//! A reference model of a shop, which makes random requests and knows each one's expected response.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use futures_util::future::join_all;
use stocklock::inventory::{
    Conflict, Error, EventId, Identifier, Line, OrderAction, OrderConflict, OrderStatus, Purchase,
    Receipt, Refund, RefundPart, Rules, Shop,
};

const LIMIT: i64 = 7;

type Units = BTreeMap<Identifier, i64>;

struct Order {
    id: EventId,
    buyer: Option<Identifier>,
    status: OrderStatus,
    /// What it has not returned.
    units: Units,
    was_refunded: bool,
    /// Each refund's key, with its parameters.
    refunds: HashMap<u64, (Units, bool)>,
}

#[derive(Default)]
struct KeyState {
    orders: Vec<(Purchase, Receipt)>,
    /// The item of each void. `None` bars every item.
    voids: Vec<Option<Identifier>>,
}

/// Some items of one shop, and everything that was done with them.
pub struct Model {
    seed: u64,
    random: Rng,
    stocked: Units,
    orders: Vec<Order>,
    key_states: HashMap<Identifier, KeyState>,
}

fn to_identifier(value: impl std::fmt::Display) -> Identifier {
    Identifier::new(&value.to_string()).unwrap()
}

fn sum_units(lines: &[Line]) -> Units {
    let mut units = Units::new();
    for line in lines {
        *units.entry(line.sku.clone()).or_default() += line.quantity;
    }
    units
}

impl Model {
    pub async fn new(shop: &Shop, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let stocked: Units = (0..3)
            .map(|item| {
                (
                    to_identifier(format!("{{{seed}}}{item}")),
                    random.i64(0..40),
                )
            })
            .collect();
        for (sku, stock) in &stocked {
            let rules = Rules {
                per_buyer_limit: Some(LIMIT as u64),
                ..Rules::default()
            };
            shop.items
                .create_item(sku, stock.cast_unsigned(), rules)
                .await
                .unwrap();
        }
        Self {
            seed,
            random,
            stocked,
            orders: Vec::new(),
            key_states: HashMap::new(),
        }
    }

    fn count_taken(&self, sku: &Identifier, predicate: impl Fn(&Order) -> bool) -> i64 {
        let orders = self.orders.iter().filter(|order| predicate(order));
        orders.filter_map(|order| order.units.get(sku)).sum()
    }

    fn count_remaining(&self, sku: &Identifier) -> i64 {
        self.stocked[sku] - self.count_taken(sku, |_| true)
    }

    fn choose_sku(&mut self) -> Identifier {
        self.random.choice(self.stocked.keys()).unwrap().clone()
    }

    fn generate_lines(&mut self, count: usize) -> Vec<Line> {
        (0..count)
            .map(|_| Line {
                sku: self.choose_sku(),
                quantity: self.random.i64(1..=2),
            })
            .collect()
    }

    fn generate_key(&mut self) -> Identifier {
        to_identifier(format!("{}-{}", self.seed, self.random.u8(..16)))
    }

    pub async fn run_step(&mut self, shop: &Shop) {
        match self.random.u8(..10) {
            0..3 => self.test_buy(shop).await,
            3 => self.test_adjust(shop).await,
            4 => self.test_void(shop).await,
            _ if self.orders.is_empty() => {}
            5..7 => self.test_refund(shop).await,
            _ => self.test_change(shop).await,
        }
        for (sku, &stocked) in &self.stocked {
            let item = shop.items.get_item(sku).await.unwrap();
            let [sold, held] = [OrderStatus::Sold, OrderStatus::Held]
                .map(|it| self.count_taken(sku, |order| order.status == it));
            let counts = [item.stocked, item.remaining, item.sold, item.held].map(u64::cast_signed);
            assert_eq!(
                counts,
                [stocked, self.count_remaining(sku), sold, held],
                "seed {}",
                self.seed
            );
        }
    }

    async fn test_buy(&mut self, shop: &Shop) {
        let mut purchases = Vec::<Purchase>::new();
        for _ in 0..self.random.usize(1..8) {
            let is_cart = self.random.bool();
            let count = if is_cart { self.random.usize(1..5) } else { 1 };
            let key = self.generate_key();
            let earlier = self
                .key_states
                .get(&key)
                .and_then(|state| state.orders.last());
            let purchase = match earlier {
                // One line is retried in either form.
                Some((first, _)) if self.random.bool() => Purchase {
                    is_cart: first.lines.len() > 1 || is_cart,
                    ..first.clone()
                },
                _ => Purchase {
                    lines: self.generate_lines(count),
                    is_cart,
                    buyer: Some(to_identifier(self.random.u8(..6))),
                    key: self.random.bool().then(|| key.into()),
                    hold_seconds: if self.random.bool() { 600 } else { 0 },
                },
            };
            purchases.push(purchase);
        }
        // Submitted together, so that they share a batch and are decided in this order.
        let results = join_all(purchases.iter().map(|it| shop.sales.purchase(it.clone()))).await;
        for (purchase, result) in purchases.into_iter().zip(results) {
            self.check_purchase(purchase, result);
        }
    }

    fn check_purchase(&mut self, purchase: Purchase, result: Result<Receipt, Error>) {
        let get_fingerprint =
            |it: &Purchase| (sum_units(&it.lines), it.buyer.clone(), it.hold_seconds);
        let units = sum_units(&purchase.lines);
        let key = purchase.key.clone().map(|key| key.text);
        let line_refusal = units.iter().find_map(|(sku, &quantity)| {
            let error = if self.count_taken(sku, |order| order.buyer == purchase.buyer) + quantity
                > LIMIT
            {
                Error::LimitReached
            } else {
                (quantity > self.count_remaining(sku)).then_some(Error::SoldOut)?
            };
            Some(if purchase.is_cart {
                Error::Line(sku.clone(), error.into())
            } else {
                error
            })
        });
        let unused = KeyState::default();
        let state = key
            .as_ref()
            .and_then(|key| self.key_states.get(key))
            .unwrap_or(&unused);
        let is_related = |(earlier, _): &&(Purchase, Receipt)| {
            earlier.is_cart && purchase.is_cart
                || earlier
                    .lines
                    .iter()
                    .any(|line| units.contains_key(&line.sku))
        };
        let related: Vec<_> = state.orders.iter().filter(is_related).collect();
        let original = related
            .iter()
            .find(|(it, _)| get_fingerprint(it) == get_fingerprint(&purchase));
        let is_voided = state
            .voids
            .iter()
            .any(|sku| sku.as_ref().is_none_or(|sku| units.contains_key(sku)));
        let refusal = match original {
            _ if is_voided => Some(Error::KeyVoided),
            Some((_, receipt)) => {
                return assert_eq!(
                    result.unwrap(),
                    Receipt {
                        replayed: true,
                        ..receipt.clone()
                    }
                );
            }
            None if related.is_empty() => line_refusal,
            None => Some(Error::KeyReused),
        };
        if let Some(refusal) = refusal {
            return assert_eq!(
                result.unwrap_err().to_string(),
                refusal.to_string(),
                "seed {}",
                self.seed
            );
        }
        let receipt = result.unwrap();
        let left = units
            .iter()
            .map(|(sku, quantity)| (self.count_remaining(sku) - quantity).cast_unsigned());
        assert_eq!(
            (&receipt.remaining, receipt.replayed),
            (&left.collect(), false)
        );
        self.orders.push(Order {
            id: receipt.id,
            buyer: purchase.buyer.clone(),
            status: if purchase.hold_seconds > 0 {
                OrderStatus::Held
            } else {
                OrderStatus::Sold
            },
            units,
            was_refunded: false,
            refunds: HashMap::new(),
        });
        if let Some(key) = key {
            self.key_states
                .entry(key)
                .or_default()
                .orders
                .push((purchase, receipt));
        }
    }

    async fn test_adjust(&mut self, shop: &Shop) {
        let sku = self.choose_sku();
        let delta = self.random.i64(-6..8);
        let error = self.random.i64(0..2);
        let if_stocked = self.random.bool().then_some(self.stocked[&sku] + error);
        let fits = self.count_remaining(&sku) + delta >= 0 && (if_stocked.is_none() || error == 0);
        assert_eq!(
            shop.sales
                .adjust_stock(&sku, delta, if_stocked, None)
                .await
                .is_ok(),
            fits,
            "seed {}",
            self.seed
        );
        *self.stocked.get_mut(&sku).unwrap() += if fits { delta } else { 0 };
    }

    async fn test_void(&mut self, shop: &Shop) {
        let sku = self.random.bool().then(|| self.choose_sku());
        let key = self.generate_key();
        let voided = shop
            .orders
            .void_key(&key.clone().into(), sku.as_ref())
            .await
            .unwrap();
        let state = self.key_states.entry(key).or_default();
        let has_item = |(_, receipt): &&(Purchase, Receipt)| {
            receipt
                .lines
                .iter()
                .any(|line| sku.as_ref().is_none_or(|sku| line.sku == *sku))
        };
        let ids: Vec<_> = state
            .orders
            .iter()
            .filter(has_item)
            .map(|(_, receipt)| receipt.id)
            .collect();
        assert_eq!(
            Vec::from_iter(voided.iter().map(|it| (it.placed.id, it.status))),
            Vec::from_iter(ids.iter().map(|&id| (id, OrderStatus::Cancelled)))
        );
        self.orders
            .iter_mut()
            .filter(|order| ids.contains(&order.id))
            .for_each(Order::cancel);
        state.voids.push(sku);
    }

    async fn test_change(&mut self, shop: &Shop) {
        let order = self.random.choice(&mut self.orders).unwrap();
        let (action, is_allowed) = match self.random.u8(..5) {
            0 | 1 => (OrderAction::Confirm, order.status != OrderStatus::Cancelled),
            2 => (OrderAction::Cancel, true),
            3 => (
                OrderAction::Release,
                order.status != OrderStatus::Sold && !order.was_refunded,
            ),
            _ => (OrderAction::Extend(900), order.status == OrderStatus::Held),
        };
        match (
            shop.orders
                .change_order(order.id, action.clone(), None)
                .await,
            is_allowed,
        ) {
            (Ok(_), true) if matches!(action, OrderAction::Confirm) => {
                order.status = OrderStatus::Sold
            }
            (Ok(_), true) if matches!(action, OrderAction::Cancel | OrderAction::Release) => {
                order.cancel()
            }
            (Ok(_), true) => {}
            (Err(Error::Conflict(Conflict::Order(OrderConflict::WrongStatus(status)))), false) => {
                assert_eq!(status, order.status)
            }
            (result, _) => panic!("seed {}: {action:?} gave {result:?}", self.seed),
        }
        assert_eq!(
            shop.orders.get_order(order.id).await.unwrap().status,
            order.status,
            "seed {}",
            self.seed
        );
    }

    async fn test_refund(&mut self, shop: &Shop) {
        let lines = self.generate_lines(1);
        let key = self.random.u64(..3);
        let restock = self.random.u8(..4) > 0;
        let order = self.random.choice(&mut self.orders).unwrap();
        let request = (sum_units(&lines), restock);
        let Line { sku, quantity } = lines[0].clone();
        let refund = OrderAction::Refund(Refund {
            part: RefundPart::Lines(lines),
            restock,
        });
        let result = shop
            .orders
            .change_order(order.id, refund, Some(to_identifier(key).into()))
            .await;
        match order.refunds.get(&key) {
            Some(first) if *first == request => assert!(result.unwrap().1, "it is a replay"),
            Some(_) => assert!(matches!(result, Err(Error::KeyReused)), "{result:?}"),
            None if order.status != OrderStatus::Sold
                || order.units.get(&sku).is_none_or(|&left| left < quantity) =>
            {
                assert!(matches!(result, Err(Error::Conflict(_))), "{result:?}");
            }
            None => {
                *order.units.get_mut(&sku).unwrap() -= quantity;
                *self.stocked.get_mut(&sku).unwrap() -= if restock { 0 } else { quantity };
                order.was_refunded = true;
                order.refunds.insert(key, request);
                if order.units.values().all(|&left| left == 0) {
                    order.cancel();
                }
                assert_eq!(result.unwrap().0.status, order.status);
            }
        }
    }
}

impl Order {
    fn cancel(&mut self) {
        self.was_refunded |= self.status == OrderStatus::Sold;
        self.status = OrderStatus::Cancelled;
        self.units.clear();
    }
}

/// Runs the models concurrently, so that a batch has the requests of many.
pub async fn run_models(shop: &Shop, models: &mut [Model]) {
    let runs = models.iter_mut().map(async |model| {
        for _ in 0..40 {
            model.run_step(shop).await;
        }
    });
    join_all(runs).await;
}
