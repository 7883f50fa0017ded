//! Sends a buyer's order to its instance.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use reqwest::RequestBuilder;
use serde_json::Value;

use super::setup::{BuyerSetup, Setup, Subject};
use super::{SKU, STEP_TIMEOUT};
use crate::harness::faults::Fault;
use crate::harness::proxy::{Direction, Proxy};
use crate::lessons::gate::{BUYER_HEADER, Inbox, Progress, format_buyer_header};
use crate::probe::{Role, format_cart_sku};
use crate::process::wait_for;
use crate::strategy::Variant;

pub(super) struct OrderClient {
    http: reqwest::Client,
    subject: Subject,
    tags_commands: bool,
}

impl OrderClient {
    pub fn new(subject: Subject, setup: &Setup) -> anyhow::Result<Self> {
        Ok(Self {
            http: reqwest::Client::builder().no_proxy().build()?,
            subject,
            tags_commands: setup.records_commands,
        })
    }

    /// Stocks the item. If its buyers are customers, it is a coupon.
    pub async fn set_stock(&self, instance: SocketAddr, setup: &Setup) -> anyhow::Result<()> {
        let role = Role {
            customer: setup.buyers.iter().find_map(|buyer| buyer.customer),
            ..Role::default()
        };
        for number in 1..=1 + u8::from(setup.has_carts()) {
            let mut request = (self.http.put(format!(
                "http://{instance}/stock/{}",
                format_cart_sku(number)
            )))
            .query(&[("strategy", self.subject.row.name)])
            .json(&serde_json::json!({ "stock": setup.stock }));
            // Only a shelf that has the limit built in needs the role, and this request reaches no
            // gate.
            if role.customer.is_some() && self.subject.row.accepts.key {
                request = request.header(BUYER_HEADER, format_buyer_header('-', role));
            }
            let response = request.timeout(STEP_TIMEOUT).send().await?;
            anyhow::ensure!(response.status().is_success(), response.text().await?);
        }
        Ok(())
    }

    /// A future that sends the order, and reports to `inbox` how it ended.
    pub fn build_order_task(
        &self,
        buyer: BuyerSetup,
        instance: SocketAddr,
        lose_reply: bool,
        inbox: Arc<Inbox>,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let lossy_proxy = lose_reply.then(|| Proxy::start(instance)).transpose();
        let lossy_proxy = lossy_proxy.context("cannot start a proxy")?;
        let address = lossy_proxy.as_ref().map_or(instance, Proxy::address);
        let row = self.subject.row;
        let role = Role {
            reenters: buyer.reenters,
            first_segment: buyer.segment.map(|number| number - 1),
            customer: buyer.customer,
            cart: buyer.cart,
            signs_commands_as: self.tags_commands.then_some(buyer.name),
        };
        let mut request = (self.http)
            .post(format!("http://{address}/deduct_stock/{}", row.name))
            .query(&[("sku", SKU)])
            .header(BUYER_HEADER, format_buyer_header(buyer.name, role));
        if let Some(wait_ms) = buyer.wait_ms.filter(|_| row.accepts.wait) {
            request = request.query(&[("wait_ms", wait_ms)]);
        }
        if self.subject.variant == Some(Variant::Keyed) {
            request = request.header("Idempotency-Key", format!("order-of-{}", buyer.name));
        }
        Ok(async move {
            let progress = match lossy_proxy {
                Some(proxy) => send_order_dropping_reply(request, &proxy).await,
                None => send_order(request).await,
            };
            inbox.report_completion(buyer.name, progress).await;
        })
    }
}

async fn send_order(request: RequestBuilder) -> Progress {
    let response = async {
        let reply = request.send().await.ok()?;
        let replayed = reply.headers().contains_key("Idempotent-Replayed");
        let body: Value = reply.json().await.ok()?;
        let outcome = body["outcome"].as_str().or(body["code"].as_str())?.into();
        Some(Progress::Response { outcome, replayed })
    };
    response.await.unwrap_or(Progress::ReplyLost)
}

/// Cancels `request` once `proxy` has dropped its reply.
async fn send_order_dropping_reply(request: RequestBuilder, proxy: &Proxy) -> Progress {
    (Fault::DropReplies(proxy).inject().await).expect("this only sets a flag");
    let dropped = wait_for("a reply to drop", || async {
        (proxy.intercepted_bytes(Direction::Replies) > 0).then_some(())
    });
    tokio::select! {
        progress = send_order(request) => progress,
        _ = dropped => Progress::ReplyLost,
    }
}
