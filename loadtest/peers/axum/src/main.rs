//! The axum peers: rslock, the shared scripts on a multiplexed connection, and a route that does
//! nothing. A panic drops the connection, which the driver counts as an unknown result.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::extract::{FromRequest, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{post, put};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncCommands, AsyncConnectionConfig, Client, Cmd, FromRedisValue, IntoConnectionInfo,
};
use rslock::LockManager;
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LEASE: Duration = Duration::from_secs(30);
const WAIT_TIMEOUT: Duration = Duration::from_secs(5);

struct Peer {
    client: Client,
    shared: MultiplexedConnection,
    /// For `WAIT`, which would block every other request on the shared connection.
    idle: Mutex<Vec<MultiplexedConnection>>,
    locks: LockManager,
    replicas: u64,
    deduct_sha: String,
    cart_sha: String,
    write_sha: String,
}

#[derive(Deserialize)]
struct Order {
    sku: String,
    quantity: i64,
}

#[derive(Serialize)]
struct Sale {
    outcome: &'static str,
    sku: String,
    quantity: i64,
    remaining: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    order_id: Option<String>,
}

#[derive(Deserialize)]
struct Cart {
    items: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    sku: String,
    quantity: i64,
    #[serde(skip_deserializing)]
    remaining: i64,
}

#[derive(Serialize)]
struct CartSale {
    outcome: &'static str,
    items: Vec<Line>,
    order_id: String,
}

type App = State<&'static Peer>;
type Counts = Json<HashMap<String, i64>>;
type JsonResult<T = Sale> = Result<Json<T>, StatusCode>;

fn main() {
    let mut builder = match get_env_u64("PEER_THREADS") {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_all().build().unwrap().block_on(serve());
}

async fn serve() {
    let client = create_client(&get_env("PEER_REDIS"));
    let lock_servers = get_env("PEER_LOCK_REDIS");
    let mut locks = LockManager::from_clients(match lock_servers.as_str() {
        "" => vec![client.clone()],
        addresses => addresses.split(' ').map(create_client).collect(),
    });
    // rslock has no timeout, so `sell_with_lock` checks its deadline between batches of attempts.
    let retry_ms = get_env_u64("PEER_RETRY_MS").max(1);
    locks.set_retry(1 + 500 / retry_ms as u32, Duration::from_millis(retry_ms));
    let peer = Peer {
        shared: connect(&client).await,
        client,
        idle: Mutex::default(),
        locks,
        replicas: get_env_u64("PEER_REPLICAS"),
        deduct_sha: get_env("PEER_DEDUCT_SHA"),
        cart_sha: get_env("PEER_CART_SHA"),
        write_sha: get_env("PEER_WRITE_SHA"),
    };
    let router = Router::new()
        .route("/deduct_stock", post(sell_with_script))
        .route("/deduct_stock/rslock", post(sell_with_lock))
        .route("/deduct_stock/nothing", post(async || {}))
        .route("/stock/{sku}", put(put_stock).get(get_stock))
        .with_state::<()>(&*Box::leak(Box::new(peer)));
    let address = format!("127.0.0.1:{}", get_env("PEER_PORT"));
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    println!("peer is listening");
    axum::serve(listener, router).await.unwrap();
}

async fn sell_with_script(State(peer): App, request: Request) -> Response {
    let key = request.headers()["idempotency-key"].to_str().unwrap();
    if request.uri().query().is_none() {
        let record = format!("cart:{key}");
        let Json(cart) = Json::from_request(request, &()).await.unwrap();
        return sell_cart(peer, cart, record).await.into_response();
    }
    let Query(order) = Query::try_from_uri(request.uri()).unwrap();
    sell_one(peer, order, key).await.into_response()
}

async fn sell_one(peer: &Peer, order: Order, key: &str) -> JsonResult {
    let sku = &order.sku;
    let keys = (
        format!("item:{sku}"),
        format!("record:{sku}:{key}"),
        "orders",
    );
    let mut script = redis::cmd("EVALSHA");
    script.arg((&peer.deduct_sha, 3, keys, sku, order.quantity));
    let (remaining, order_id) = run_script(peer, script).await?;
    build_sale_response(order, remaining, Some(order_id))
}

async fn sell_cart(peer: &Peer, Cart { mut items }: Cart, record: String) -> JsonResult<CartSale> {
    let mut script = redis::cmd("EVALSHA");
    script.arg((&peer.cart_sha, 2 + items.len(), record, "orders"));
    for line in &items {
        script.arg(format!("item:{}", line.sku));
    }
    for line in &items {
        script.arg((&line.sku, line.quantity));
    }
    let (remaining_counts, order_id): (Vec<i64>, _) = run_script(peer, script).await?;
    for (line, remaining) in items.iter_mut().zip(remaining_counts) {
        line.remaining = remaining;
    }
    Ok(Json(CartSale {
        outcome: "sold",
        items,
        order_id,
    }))
}

/// The stock remaining and the order's id, once the replicas have the sale.
async fn run_script<T: FromRedisValue>(
    peer: &Peer,
    script: Cmd,
) -> Result<(T, String), StatusCode> {
    let (status, remaining, order_id) = if peer.replicas == 0 {
        script.query_async(&mut peer.shared.clone()).await.unwrap()
    } else {
        let idle = peer.idle.lock().unwrap().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => connect(&peer.client).await,
        };
        let mut pipeline = redis::pipe();
        pipeline
            .add_command(script)
            .cmd("WAIT")
            .arg((peer.replicas, 1000));
        let (reply, ack_count): (_, u64) = pipeline.query_async(&mut connection).await.unwrap();
        peer.idle.lock().unwrap().push(connection);
        if ack_count < peer.replicas {
            return Err(StatusCode::GATEWAY_TIMEOUT);
        }
        reply
    };
    match StatusCode::from_u16(status).unwrap() {
        StatusCode::OK => Ok((remaining, order_id)),
        error_status => Err(error_status),
    }
}

async fn sell_with_lock(State(peer): App, Query(order): Query<Order>) -> JsonResult {
    let lock_key = format!("lock:{}", order.sku);
    let item_key = format!("item:{}", order.sku);
    let deadline = Instant::now() + WAIT_TIMEOUT;
    let lock = loop {
        match peer.locks.lock(lock_key.as_bytes(), LEASE).await {
            Ok(lock) => break lock,
            Err(_) if Instant::now() > deadline => return Err(StatusCode::LOCKED),
            Err(_) => {}
        }
    };
    let mut redis = peer.shared.clone();
    let stock: i64 = redis.hget(&item_key, "remaining").await.unwrap();
    let remaining = stock - order.quantity;
    let response = if remaining < 0 {
        Err(StatusCode::CONFLICT)
    } else {
        let mut write = redis::cmd("EVALSHA");
        write.arg((&peer.write_sha, 1, item_key, remaining, order.quantity));
        write.exec_async(&mut redis).await.unwrap();
        build_sale_response(order, remaining, None)
    };
    peer.locks.unlock(&lock).await;
    response
}

fn build_sale_response(
    Order { sku, quantity }: Order,
    remaining: i64,
    order_id: Option<String>,
) -> JsonResult {
    let outcome = "sold";
    Ok(Json(Sale {
        outcome,
        sku,
        quantity,
        remaining,
        order_id,
    }))
}

async fn put_stock(State(peer): App, Path(sku): Path<String>, Json(body): Counts) {
    let mut reset = redis::cmd("HSET");
    reset.arg((format!("item:{sku}"), "remaining", body["stock"], "sold", 0));
    reset.exec_async(&mut peer.shared.clone()).await.unwrap();
}

async fn get_stock(State(peer): App, Path(sku): Path<String>) -> Counts {
    let mut redis = peer.shared.clone();
    Json(redis.hgetall(format!("item:{sku}")).await.unwrap())
}

fn create_client(address: &str) -> Client {
    let info = format!("redis://{address}").into_connection_info().unwrap();
    Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).unwrap()
}

async fn connect(client: &Client) -> MultiplexedConnection {
    // The defaults cost a timer for each command, and queue only 50 of them.
    let config = AsyncConnectionConfig::new()
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

fn get_env(name: &str) -> String {
    std::env::var(name).expect(name)
}

/// 0 if the variable is not set.
fn get_env_u64(name: &str) -> u64 {
    std::env::var(name).map_or(0, |value| value.parse().expect(name))
}
