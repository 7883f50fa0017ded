//! Requests that share one script call. These tests have one thread, so concurrent requests
//! are in one batch.

use std::fmt::Debug;

use futures_util::future::{join_all, try_join_all};
use stocklock::harness::proxy::{Direction, Flow, Proxy};
use stocklock::harness::servers::RedisServer;
use stocklock::inventory::{
    Error, Identifier, Line, OrderAction, Purchase, Refund, RefundPart, Rules, Shop,
};
use stocklock::store::StoreError;

use crate::support::in_process::Stores;
use crate::support::wait_until;

fn to_identifier(text: impl AsRef<str>) -> Identifier {
    Identifier::new(text.as_ref()).unwrap()
}

async fn create_item(shop: &Shop, sku: impl AsRef<str>, stock: u64) -> Identifier {
    let sku = to_identifier(sku);
    shop.items
        .create_item(&sku, stock, Rules::default())
        .await
        .unwrap();
    sku
}

fn create_cart(skus: &[Identifier]) -> Purchase {
    let line = |sku: &Identifier| Line {
        sku: sku.clone(),
        quantity: 1,
    };
    Purchase {
        lines: skus.iter().map(line).collect(),
        is_cart: true,
        ..Purchase::new(skus[0].clone(), 1, None)
    }
}

#[tokio::test]
async fn changes_to_one_order_in_one_batch_take_effect_one_after_another() {
    let redis = RedisServer::start().await.unwrap();
    let stores = Stores::new(&redis.url(), None, 1);
    let (shop, _tasks) = stores.start_shop().await;
    let sku = create_item(&shop, "a", 100).await;
    // With other units out, the item's own counts would not stop a second refund.
    let sales = [3, 50].map(|units| shop.sales.purchase(Purchase::new(sku.clone(), units, None)));
    let order = try_join_all(sales).await.unwrap()[0].id;

    let one_unit = OrderAction::Refund(Refund {
        part: RefundPart::Units(1),
        restock: true,
    });
    let key = |number| Some(to_identifier(format!("refund-{number}")).into());
    let refunds = (0..10).map(|number| {
        shop.orders
            .change_order(order, one_unit.clone(), key(number))
    });
    let made = join_all(refunds).await.into_iter().flatten().count();

    assert_eq!(
        (made, shop.items.get_item(&sku).await.unwrap().sold),
        (3, 50)
    );
    assert_eq!(stores.audit_shop().await.problems, [""; 0]);
}

#[tokio::test]
async fn a_key_that_is_voided_many_times_in_one_batch_has_one_event() {
    let redis = RedisServer::start().await.unwrap();
    let stores = Stores::new(&redis.url(), None, 1);
    let (shop, _tasks) = stores.start_shop().await;
    let (sku, key) = (create_item(&shop, "a", 1).await, to_identifier("k").into());

    let voids = (0..10).map(|_| shop.orders.void_key(&key, Some(&sku)));
    try_join_all(voids).await.unwrap();

    let (stocked, voided) = (1, 1);
    assert_eq!(stores.audit_shop().await.events, stocked + voided);
}

#[tokio::test]
async fn a_refused_cart_leaves_its_units_and_its_buyers_limit_to_the_rest_of_its_batch() {
    let redis = RedisServer::start().await.unwrap();
    let stores = Stores::new(&redis.url(), None, 1);
    let (shop, _tasks) = stores.start_shop().await;
    let one_each = Rules {
        per_buyer_limit: Some(1),
        ..Rules::default()
    };
    let skus = [to_identifier("a"), create_item(&shop, "b", 0).await];
    shop.items.create_item(&skus[0], 1, one_each).await.unwrap();
    let buy = |buyer, skus| {
        let buyer = Some(to_identifier(buyer));
        shop.sales.purchase(Purchase {
            buyer,
            ..create_cart(skus)
        })
    };

    let orders = [("x", &skus[..]), ("y", &skus), ("y", &skus[..1])];
    let results = join_all(orders.map(|(buyer, skus)| buy(buyer, skus))).await;

    for refused in &results[..2] {
        assert!(matches!(refused, Err(Error::Line(sku, _)) if *sku == skus[1]));
    }
    assert_eq!(results[2].as_ref().unwrap().remaining, [0]);
    let counts = redis.query::<Vec<String>>(&["HGETALL", "shop:{10}:buyers"]);
    // Every hash of a table has the empty field.
    assert_eq!(counts.await.unwrap(), ["", "", "a\ny", "1"]);
}

#[tokio::test]
async fn each_reader_gets_its_own_order_when_one_reply_cannot_hold_them_all() {
    let redis = RedisServer::start().await.unwrap();
    let stores = Stores::new(&redis.url(), None, 1);
    let (shop, _tasks) = stores.start_shop().await;
    let skus =
        join_all((0..100).map(|number| create_item(&shop, format!("{number:0128}"), 300))).await;
    // Each is 13 kB in the stream, and a reply stops at a megabyte.
    let sales = try_join_all((0..300).map(|_| shop.sales.purchase(create_cart(&skus))));
    let sales = sales.await.unwrap();

    // A void of an unused key reads an idempotency record and no order.
    let read_and_void = sales.iter().map(async |sale| {
        let key = to_identifier(sale.id.to_string()).into();
        let (order, voided) = tokio::join!(
            shop.orders.get_order(sale.id),
            shop.orders.void_key(&key, None)
        );
        assert_eq!(
            (order.unwrap().placed.id, voided.unwrap()),
            (sale.id, Vec::new())
        );
    });
    join_all(read_and_void).await;

    let cancels =
        (sales.iter()).map(|sale| shop.orders.change_order(sale.id, OrderAction::Cancel, None));
    try_join_all(cancels).await.unwrap();
    assert_eq!(shop.items.get_item(&skus[99]).await.unwrap().remaining, 300);
}

#[tokio::test]
async fn a_damaged_record_fails_its_own_requests_and_no_other_of_their_batch() {
    let redis = RedisServer::start().await.unwrap();
    let stores = Stores::new(&redis.url(), None, 1);
    let (shop, _tasks) = stores.start_shop().await;
    let skus = join_all(["bad", "good"].map(|sku| create_item(&shop, sku, 9))).await;
    let buy = |sku: &Identifier| shop.sales.purchase(Purchase::new(sku.clone(), 1, None));
    let damage = async |name, field: &str, record| {
        let script = format!("redis.call('HSET', KEYS[1], ARGV[1], {record})");
        let command = ["EVAL", &script, "1", &format!("shop:{{10}}:{name}"), field];
        redis.query::<()>(&command).await.unwrap();
    };

    let sales = try_join_all(skus.iter().map(buy)).await.unwrap();
    let cancels =
        (sales.iter()).map(|sale| shop.orders.change_order(sale.id, OrderAction::Cancel, None));
    try_join_all(cancels).await.unwrap();
    damage("orders", &sales[0].id.to_string(), r"'\255'").await;
    assert_only_first_fails(
        join_all(sales.iter().map(|sale| shop.orders.get_order(sale.id))).await,
    );

    let item = |numbers| format!("struct.pack('<ddddddddd', {numbers}, 0, 0, 0, 0)");
    let (no_number, too_many) = (item("9, 0/0, 0, 0, 0"), item("9, 9, 1, 0, 0"));
    for record in ["string.rep('x', 72)", &no_number, &too_many] {
        damage("stock", "bad", record).await;
        assert_only_first_fails(join_all(skus.iter().map(buy)).await);
        assert_only_first_fails(join_all(skus.iter().map(|sku| shop.items.get_item(sku))).await);
    }
    let half_a_limit = item("9, 9, 0, 0, 0.5");
    damage("stock", "bad", &half_a_limit).await;
    assert_only_first_fails(join_all(skus.iter().map(|sku| shop.items.get_item(sku))).await);
}

#[track_caller]
fn assert_only_first_fails<T: Debug>(results: Vec<Result<T, Error>>) {
    assert!(
        matches!(
            results[..],
            [Err(Error::Store(StoreError::Unavailable(_))), Ok(_)]
        ),
        "{results:?}"
    );
}

#[tokio::test]
async fn a_lone_order_does_not_wait_for_a_large_batch_that_has_no_reply_yet() {
    let redis = RedisServer::start().await.unwrap();
    let proxy = Proxy::start(redis.address()).unwrap();
    let proxy_url = format!("redis://{}", proxy.address());
    let (shop, _tasks) = Stores::new(&proxy_url, None, 1).start_shop().await;
    let sku = create_item(&shop, "a", 200).await;
    let buy = || shop.sales.purchase(Purchase::new(sku.clone(), 1, None));
    // Redis loads the script.
    buy().await.unwrap();
    let (observer, _observer_tasks) = Stores::new(&redis.url(), None, 1).start_shop().await;
    let wait_until_sold = async |units| {
        let is_sold = async || observer.items.get_item(&sku).await.unwrap().sold == units;
        wait_until("Redis to make the sales", is_sold).await;
    };

    proxy.set_flow(Direction::Replies, Flow::Hold);
    let large_batch = try_join_all((0..20).map(|_| buy()));
    let late_order = async {
        wait_until_sold(21).await;
        let release_replies = async {
            wait_until_sold(22).await;
            proxy.heal();
        };
        tokio::join!(buy(), release_replies).0
    };
    let (large_batch, late_order) = tokio::join!(large_batch, late_order);

    assert_eq!(large_batch.unwrap().len(), 20);
    assert_eq!(late_order.unwrap().remaining, [178]);
}
