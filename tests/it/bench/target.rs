//! The benchmark against a mock shop with injectable defects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stocklock::bench::{self, BenchEvent, BenchReport, BenchTarget, Plan};
use stocklock::harness::client::{SHOP, ServiceClient};
use stocklock::harness::load::StopCondition;
use stocklock::history::checkers::{Discrepancies, Verdict, Violation};
use tokio_util::sync::CancellationToken;

/// What the shop does with every tenth sale.
#[derive(Clone, Copy, Default, PartialEq)]
enum Defect {
    #[default]
    None,
    LosesSale,
    ReportsBusy,
    ReportsUnknown,
    DelaysResponse,
    /// Its counts are right, but its order feed has the sale under the key of the one before.
    RecordsWrongKey,
}

#[derive(Default)]
struct Shop {
    defect: Defect,
    /// Remaining and sold.
    items: HashMap<String, (u64, u64)>,
    keys: HashSet<String>,
    events: Vec<Value>,
}

type Shared = State<Arc<Mutex<Shop>>>;

async fn stock(shop: Shared, Path(sku): Path<String>, Json(body): Json<Value>) {
    shop.lock()
        .items
        .insert(sku, (body["stock"].as_u64().unwrap(), 0));
}

async fn get_counts(shop: Shared, Path(sku): Path<String>) -> Json<Value> {
    let (remaining, sold) = shop.lock().items[&sku];
    Json(json!({ "remaining": remaining, "sold": sold }))
}

/// The order feed, seven events to a page.
async fn orders(shop: Shared, query: Query<HashMap<String, String>>) -> Json<Value> {
    let shop = shop.lock();
    let after = query["after"].parse().unwrap_or(0);
    let of_item = shop.events.iter().filter(|it| it["sku"] == query["sku"]);
    let events: Vec<_> = of_item.skip(after).take(7).collect();
    let next = (after + events.len()).to_string();
    Json(json!({ "events": events, "next": next, "more": events.len() == 7 }))
}

async fn deduct(
    shop: Shared,
    headers: HeaderMap,
    query: Query<HashMap<String, String>>,
) -> StatusCode {
    let defect = {
        let mut shop = shop.lock();
        let key = headers["idempotency-key"].to_str().unwrap();
        assert!(key.len() == 36 && shop.keys.insert(key.to_owned()));
        let defect = if shop.keys.len().is_multiple_of(10) {
            shop.defect
        } else {
            Defect::None
        };
        let quantity: u64 = query["quantity"].parse().unwrap();
        let (remaining, sold) = shop.items.get_mut(&query["sku"]).unwrap();
        if *remaining < quantity {
            return StatusCode::CONFLICT;
        }
        if defect != Defect::LosesSale {
            *remaining -= quantity;
            *sold += quantity;
        }
        let key = match defect {
            Defect::RecordsWrongKey => shop.events.last().unwrap()["idempotency_key"].clone(),
            _ => key.into(),
        };
        let id = shop.events.len().to_string();
        shop.events.push(json!({
            "kind": "sold", "order_id": id, "idempotency_key": key,
            "sku": query["sku"], "quantity": quantity,
        }));
        defect
    };
    match defect {
        Defect::ReportsBusy => return StatusCode::LOCKED,
        Defect::ReportsUnknown => return StatusCode::GATEWAY_TIMEOUT,
        Defect::DelaysResponse => tokio::time::sleep(Duration::from_millis(50)).await,
        Defect::None | Defect::LosesSale | Defect::RecordsWrongKey => {}
    }
    StatusCode::OK
}

/// Two instances of one shop.
async fn start_mock_shop(defect: Defect) -> BenchTarget {
    let routes = Router::new()
        .route("/stock/{sku}", put(stock).get(get_counts))
        .route("/deduct_stock", post(deduct))
        .route("/orders", get(orders))
        .with_state(Arc::new(Mutex::new(Shop {
            defect,
            ..Shop::default()
        })));
    let mut urls = Vec::new();
    for _ in 0..2 {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        urls.push(format!("http://{}", listener.local_addr().unwrap()));
        tokio::spawn(axum::serve(listener, routes.clone()).into_future());
    }
    BenchTarget::Running(ServiceClient::new(&urls, None).unwrap())
}

fn build_small_plan() -> Plan {
    Plan {
        connections: vec![4],
        stop_condition: StopCondition::Requests(200),
        ..Plan::new([SHOP])
    }
}

async fn measure_mock_shop(defect: Defect, plan: Plan) -> BenchReport {
    let target = start_mock_shop(defect).await;
    let cancellation = CancellationToken::new();
    // Spawned, as a page's handler would: the future must be Send.
    let task = tokio::spawn(async move { bench::run(&plan, &target, &drop, &cancellation).await });
    task.await.unwrap().unwrap()
}

#[tokio::test]
async fn a_correct_shop_is_safe_at_every_point_of_a_sweep() {
    let plan = Plan {
        quantity: vec![1, 3],
        skus: vec![1, 12],
        skew: vec![1.0],
        stock: Some(50),
        repeat: 2,
        ..build_small_plan()
    };
    let report = measure_mock_shop(Defect::None, plan).await;
    let runs: Vec<_> = (report.runs.iter())
        .map(|run| (run.workload.skus, run.sold, run.trials.len()))
        .collect();
    assert_eq!(runs, [(1, 50, 2), (1, 48, 2), (12, 50, 2), (12, 48, 2)]);
    for run in &report.runs {
        assert_eq!((run.verdict, run.unknown), (Verdict::Safe, 0));
        assert_eq!(run.trials[1].timed.answers.sales, 200);
        assert!((run.shares[0] + run.shares[1] - 1.0).abs() < 1e-9);
        let [least, most] = run.spread.sales_per_second.unwrap();
        assert_eq!(run.sales_per_second, least.midpoint(most));
    }
}

#[tokio::test]
async fn responses_expose_a_shop_whose_counters_are_self_consistent() {
    for (defect, verdict) in [
        (Defect::LosesSale, Verdict::Oversold),
        (Defect::ReportsBusy, Verdict::MissingStock),
        (Defect::ReportsUnknown, Verdict::Safe),
    ] {
        let run = measure_mock_shop(defect, build_small_plan())
            .await
            .runs
            .remove(0);
        assert_eq!(run.verdict, verdict);
        assert_eq!(run.unknown > 0, defect == Defect::ReportsUnknown);
    }
}

#[tokio::test]
async fn only_the_order_checker_catches_a_shop_whose_counts_are_right() {
    for (defect, checks_orders, verdict) in [
        (Defect::None, true, Verdict::Safe),
        (Defect::ReportsUnknown, true, Verdict::Safe),
        (Defect::RecordsWrongKey, false, Verdict::Safe),
        (Defect::RecordsWrongKey, true, Verdict::LostSale),
    ] {
        let run = measure_mock_shop(
            defect,
            Plan {
                checks_orders,
                ..build_small_plan()
            },
        )
        .await
        .runs
        .remove(0);
        let sell_out = &run.trials[0].sell_out;
        let timed = &run.trials[0].timed;
        assert_eq!(
            (run.verdict, sell_out.audit),
            (verdict, Discrepancies::default())
        );
        // 100 sales, and one refusal for each of the four buyers.
        assert_eq!(sell_out.orders_checked, checks_orders.then_some(104));
        assert_eq!(timed.orders_checked, None);
        let is_sold_twice = |it: &Violation| matches!(it, Violation::SoldTwice { .. });
        assert_eq!(
            sell_out.violations.iter().any(is_sold_twice),
            verdict != Verdict::Safe
        );
    }
}

#[tokio::test]
async fn refusals_are_responses_but_not_sales() {
    let report = measure_mock_shop(
        Defect::None,
        Plan {
            sold_out: true,
            ..build_small_plan()
        },
    )
    .await;
    let run = &report.runs[0];
    assert_eq!(
        (run.sales_per_second, run.trials[0].timed.answers.sold_out),
        (0.0, 200)
    );
    assert!(run.answers_per_second > 0.0 && run.p99_ms.is_some());
    assert!(report.to_document().to_string().contains("answers/s"));
}

#[tokio::test]
async fn on_a_schedule_a_stall_counts_against_the_orders_behind_it() {
    let plan = Plan {
        connections: vec![1],
        rate: vec![1000],
        stock: Some(1),
        stop_condition: StopCondition::Elapsed(Duration::from_millis(300)),
        ..build_small_plan()
    };
    let run = measure_mock_shop(Defect::DelaysResponse, plan.clone())
        .await
        .runs
        .remove(0);
    let timed = &run.trials[0].timed;
    assert!(timed.unsent > 0);
    assert_eq!(timed.answers.sales + timed.unsent, 300);

    // Only one in ten is slow, but the median order waits behind several of those.
    let plan = Plan {
        stop_condition: StopCondition::Requests(100),
        ..plan
    };
    let run = measure_mock_shop(Defect::DelaysResponse, plan)
        .await
        .runs
        .remove(0);
    assert!(run.p50_ms.unwrap() > 100.0);
}

#[tokio::test]
async fn a_strategy_that_the_target_lacks_is_listed_and_the_rest_run() {
    let strategies = vec!["other lock".into(), SHOP.into()];
    let report = measure_mock_shop(
        Defect::None,
        Plan {
            strategies,
            ..build_small_plan()
        },
    )
    .await;
    assert_eq!(report.runs.len(), 1);
    assert!(report.unavailable[0].reason.contains("404"));
}

#[tokio::test]
async fn cancelling_keeps_the_trials_that_had_ended() {
    let plan = Plan {
        repeat: 100,
        ..build_small_plan()
    };
    let cancel = CancellationToken::new();
    let on_event = |event| {
        if matches!(event, BenchEvent::Measured(_)) {
            cancel.cancel();
        }
    };
    let report = bench::run(
        &plan,
        &start_mock_shop(Defect::None).await,
        &on_event,
        &cancel,
    )
    .await
    .unwrap();
    assert!(report.cancelled);
    assert_eq!(report.runs[0].trials.len(), 1);
}
