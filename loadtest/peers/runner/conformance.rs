//! Checks that every shop implements the behaviour that the audit cannot observe.

use std::time::Duration;

use anyhow::ensure;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use stocklock::harness::client::SHOP;
use stocklock::harness::faults::Fault;

use crate::deployment::Deployment;

/// Long enough for a shop that does not wait for its replica to confirm the sale.
const REPLICA_PAUSE_DURATION: Duration = Duration::from_millis(300);

/// The shop must replay an idempotency key, sell a cart atomically, and wait for its replica.
pub async fn check_conformance(deployment: &Deployment) -> anyhow::Result<()> {
    let name = deployment.candidate.name;
    let service = deployment.create_client()?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .timeout(Duration::from_secs(30))
        .build()?;
    let url = format!("{}/deduct_stock", deployment.urls()[0]);
    let order = |key: &str| client.post(&url).header("Idempotency-Key", key);
    let one = |key| order(key).query(&[("sku", "ample"), ("quantity", "1")]);
    let line = |sku| json!({ "sku": sku, "quantity": 1 });
    let cart = |key| order(key).json(&json!({ "items": [line("ample"), line("last")] }));
    service.set_stock(SHOP, "ample", 10).await?;
    service.set_stock(SHOP, "last", 1).await?;

    let sale = buy(one("a")).await?;
    let cart_sale = buy(cart("b")).await?;
    for (first, again) in [(&sale, one("a")), (&cart_sale, cart("b"))] {
        let again = buy(again).await?;
        ensure!(*first == again, "{name} replayed {first} as {again}");
    }
    let status = cart("c").send().await?.status();
    ensure!(
        status == StatusCode::CONFLICT,
        "{name} returned {status} for a cart with a sold-out line"
    );
    // Neither the replays nor the refused cart may have taken a unit.
    let other = buy(one("d")).await?;
    ensure!(
        other["remaining"] == 7 && other["order_id"] != sale["order_id"],
        "{name} returned {other} for its third sale"
    );

    if let Some(replica) = &deployment.replica {
        let pause = Fault::Pause(replica.process());
        pause.inject().await?;
        let response = tokio::time::timeout(REPLICA_PAUSE_DURATION, buy(one("e"))).await;
        pause.heal().await?;
        ensure!(
            !matches!(response, Ok(Ok(_))),
            "{name} confirmed a sale that the replica did not have"
        );
        deployment.wait_for_replica().await?;
    }
    Ok(())
}

async fn buy(order: RequestBuilder) -> reqwest::Result<Value> {
    order.send().await?.error_for_status()?.json().await
}
