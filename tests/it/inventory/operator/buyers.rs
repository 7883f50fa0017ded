//! Buyers who remember every confirmed sale. No unit returns, so a sale's `remaining` names its unit.

use std::collections::{BTreeMap, HashSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::api::Api;

pub const SKU: &str = "kettle";

#[derive(Default)]
pub struct Buyers {
    /// The response to each key.
    sales: BTreeMap<String, Value>,
    request_count: usize,
    pub refusal_count: usize,
}

impl Buyers {
    pub fn list_order_ids(&self) -> impl Iterator<Item = &str> {
        self.sales.values().map(get_order_id)
    }

    pub fn retain_orders(&mut self, order_ids: &HashSet<String>) {
        self.sales
            .retain(|_, sale| order_ids.contains(get_order_id(sale)));
    }

    /// Retries an earlier order, and places a new one. Returns whether that was sold.
    pub async fn place_orders(&mut self, api: &Api, rng: &mut Rng) -> Result<bool, String> {
        let index = rng.usize(..) % self.sales.len().max(1);
        if let Some(key) = self.sales.keys().nth(index).cloned() {
            self.send_order(api, key).await?;
        }
        self.request_count += 1;
        self.send_order(api, format!("key-{}", self.request_count))
            .await
    }

    pub async fn retry_all(&mut self, api: &Api) -> Result<(), String> {
        for key in Vec::from_iter(self.sales.keys().cloned()) {
            if !self.send_order(api, key.clone()).await? {
                return Err(format!("{key} was refused after the recovery"));
            }
        }
        Ok(())
    }

    async fn send_order(&mut self, api: &Api, key: String) -> Result<bool, String> {
        let reply = api
            .buy_with_key(&key, json!({"sku": SKU, "buyer": key}))
            .await;
        if reply.status != 200 {
            self.refusal_count += 1;
            return Ok(false);
        }
        let sale = reply.json;
        let is_same_unit = |other: &&Value| other["remaining"] == sale["remaining"];
        match self
            .sales
            .get(&key)
            .or(self.sales.values().find(is_same_unit))
        {
            Some(earlier) if *earlier != sale => {
                Err(format!("sold twice: {earlier}, and to {key} {sale}"))
            }
            _ => {
                self.sales.insert(key, sale);
                Ok(true)
            }
        }
    }
}

fn get_order_id(sale: &Value) -> &str {
    sale["order_id"].as_str().unwrap()
}
