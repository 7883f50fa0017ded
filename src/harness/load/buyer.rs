//! One buyer: one connection, one order at a time.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::pacer::Pacer;
use super::slow::SlowOrderSampler;
use super::stats::{LoadStats, OrderOutcome, SentOrder};
use super::wire::{self, OrderRequest, OrderResponse};
use super::{LiveCounts, Load};
use crate::harness::client::{ServiceClient, describe_refusal};
use crate::history::{FinalState, OrderHistory};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Without it, the buyers of a dead instance would retry in a tight loop.
const RECONNECT_DELAY: Duration = Duration::from_millis(20);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

/// What all the buyers of a load share.
pub(super) struct LoadState {
    pub load: Load,
    pub pacer: Pacer,
    /// In a sell-out, the items for which no order has been refused yet.
    pub on_sale: Option<RefCell<BTreeSet<usize>>>,
    pub slow_orders: RefCell<SlowOrderSampler>,
    pub stats: RefCell<LoadStats>,
    pub live: Arc<LiveCounts>,
}

pub(super) struct Buyer {
    instance: usize,
    address: SocketAddr,
    stream: Option<TcpStream>,
    request: OrderRequest,
    slow_request: Option<OrderRequest>,
    response_buffer: Vec<u8>,
    random: fastrand::Rng,
}

impl Buyer {
    pub async fn connect(
        service: &ServiceClient,
        instance: usize,
        load: &Load,
    ) -> io::Result<Self> {
        let url = &service.urls()[instance];
        let connected = async { connect(&url.socket_addrs(|| None)?).await };
        let stream = connected.await.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot connect to {url}: {error}"))
        })?;
        let request = |work| OrderRequest::new(url, service.token(), load, work);
        Ok(Self {
            instance,
            address: stream.peer_addr()?,
            stream: Some(stream),
            request: request(load.work),
            slow_request: load.slow.map(|slow| request(slow.work)),
            response_buffer: Vec::with_capacity(1024),
            random: fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1),
        })
    }

    /// Orders until the load ends.
    pub async fn run(mut self, state: Rc<LoadState>) {
        let load = &state.load;
        // Resetting one timer is far cheaper than creating one for each order.
        let mut timer = pin!(sleep(load.timeout));
        let mut order = SentOrder {
            items: vec![0; load.cart.unwrap_or(1)],
            instance: self.instance,
            units: load.quantity.into(),
            is_slow: false,
        };
        while let Some(start) = state.pacer.wait_for_next_order().await {
            state.choose_order(&mut order, &mut self.random);
            let outcome = match self.open_stream().await {
                Ok(stream) => {
                    let deadline = Instant::now() + load.timeout;
                    timer.as_mut().reset(deadline.into());
                    let response = tokio::select! {
                        biased;
                        response = self.send_order(stream, &order) => response,
                        () = &mut timer => Err(ErrorKind::TimedOut.into()),
                    };
                    let outcome = self.classify_response(&response, &state);
                    if load.records_orders {
                        for line in self.build_order_history(&order, load, outcome, response.ok()) {
                            state.stats.borrow_mut().record_order(line);
                        }
                    }
                    outcome
                }
                Err(error) => {
                    state.record_first_error(|| format!("cannot connect: {error}"));
                    sleep(RECONNECT_DELAY).await;
                    OrderOutcome::Unavailable
                }
            };
            state.record_outcome(&order, outcome, start);
            if state.ends_sell_out(&order, outcome) {
                return;
            }
        }
    }

    async fn open_stream(&mut self) -> io::Result<TcpStream> {
        // An order sent on a connection that the server closed while idle would count as unknown.
        let is_idle = |stream: &TcpStream| {
            (stream.try_read(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        match self.stream.take().filter(is_idle) {
            Some(stream) => Ok(stream),
            None => connect(&[self.address]).await,
        }
    }

    /// Keeps `stream` for the next order only if this one ends cleanly.
    async fn send_order(
        &mut self,
        mut stream: TcpStream,
        order: &SentOrder,
    ) -> io::Result<OrderResponse> {
        let slow_request = self.slow_request.as_mut().filter(|_| order.is_slow);
        let request = slow_request
            .unwrap_or(&mut self.request)
            .encode_order(&order.items, &mut self.random);
        stream.write_all(request).await?;
        self.response_buffer.clear();
        while self.response_buffer.len() < MAX_RESPONSE_BYTES {
            if stream.read_buf(&mut self.response_buffer).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Some(response) = wire::parse_response(&self.response_buffer)? {
                self.stream = response.reusable.then_some(stream);
                return Ok(response);
            }
        }
        Err(io::Error::other(format!(
            "the response exceeds {MAX_RESPONSE_BYTES} bytes"
        )))
    }

    fn build_order_history(
        &self,
        order: &SentOrder,
        load: &Load,
        outcome: OrderOutcome,
        response: Option<OrderResponse>,
    ) -> Vec<OrderHistory> {
        let body = response.map_or(&[][..], |response| &self.response_buffer[response.body]);
        let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let line = |&item| OrderHistory {
            key: self.request.get_idempotency_key(),
            sku: load.items.format_sku(item),
            quantity: order.units,
            ids: Vec::from_iter(body["order_id"].as_str().map(str::to_owned)),
            final_state: match outcome {
                OrderOutcome::Sold => FinalState::Kept,
                OrderOutcome::Unknown => FinalState::Unknown,
                _ => FinalState::Refused,
            },
        };
        order.items.iter().map(line).collect()
    }

    fn classify_response(
        &self,
        response: &io::Result<OrderResponse>,
        state: &LoadState,
    ) -> OrderOutcome {
        match response {
            Ok(OrderResponse { status, body, .. }) => {
                let outcome = OrderOutcome::from_status(*status);
                if !matches!(
                    outcome,
                    OrderOutcome::Sold | OrderOutcome::SoldOut | OrderOutcome::Busy
                ) {
                    state.record_first_error(|| {
                        describe_refusal(*status, &self.response_buffer[body.clone()])
                    });
                }
                outcome
            }
            Err(error) => {
                state.record_first_error(|| format!("no response: {error}"));
                OrderOutcome::Unknown
            }
        }
    }
}

impl LoadState {
    fn choose_order(&self, order: &mut SentOrder, random: &mut fastrand::Rng) {
        order.is_slow = self.slow_orders.borrow_mut().is_next_slow();
        self.load.items.fill_order(&mut order.items, random);
        if let (Some(on_sale), [item]) = (&self.on_sale, &mut order.items[..]) {
            let on_sale = on_sale.borrow();
            let next_on_sale = on_sale.range(*item..).next().or(on_sale.first());
            *item = next_on_sale.copied().unwrap_or(*item);
        }
    }

    /// Whether a buyer that received `outcome` has nothing left to order.
    fn ends_sell_out(&self, order: &SentOrder, outcome: OrderOutcome) -> bool {
        let (Some(on_sale), OrderOutcome::SoldOut | OrderOutcome::Rejected) =
            (&self.on_sale, outcome)
        else {
            return false;
        };
        let mut on_sale = on_sale.borrow_mut();
        for item in &order.items {
            on_sale.remove(item);
        }
        on_sale.is_empty()
    }

    fn record_outcome(&self, order: &SentOrder, outcome: OrderOutcome, start: Instant) {
        let now = Instant::now();
        (self.stats.borrow_mut()).record_outcome(order, outcome, now - start);
        self.live.requests.fetch_add(1, Relaxed);
        if outcome == OrderOutcome::Sold {
            let sold = self.pacer.record_sale(order.units, now);
            self.live.sold.store(sold, Relaxed);
        }
    }

    fn record_first_error(&self, describe_error: impl FnOnce() -> String) {
        let mut stats = self.stats.borrow_mut();
        stats.first_error.get_or_insert_with(describe_error);
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(addresses)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
