//! The order checker, together with the stock checker.

use crate::history::checkers::Violation::{self, *};
use crate::history::checkers::check_history;
use crate::history::{
    BuyerCounts, FinalState, History, ItemHistory, OrderEvent, OrderHistory, OrderLog, StoreCounts,
};

struct Sale {
    orders: Vec<OrderHistory>,
    stocked: u64,
    store: StoreCounts,
    ledger: Vec<OrderEvent>,
}

fn build_order(key: &str, final_state: FinalState) -> OrderHistory {
    let ids =
        matches!(final_state, FinalState::Kept | FinalState::Returned).then(|| key.to_uppercase());
    OrderHistory {
        key: key.into(),
        sku: "x".into(),
        quantity: 1,
        ids: ids.into_iter().collect(),
        final_state,
    }
}

fn build_event(kind: &str, key: &str) -> OrderEvent {
    OrderEvent {
        kind: kind.into(),
        order_id: key.to_uppercase(),
        key: Some(key.into()),
        sku: "x".into(),
        quantity: 1,
    }
}

/// What the checker finds in a valid sale after `mutate`.
fn check_mutated_sale(mutate: impl FnOnce(&mut Sale)) -> Vec<Violation> {
    let mut sale = Sale {
        orders: vec![
            build_order("a", FinalState::Kept),
            build_order("b", FinalState::Kept),
            build_order("c", FinalState::Returned),
            build_order("d", FinalState::Refused),
            build_order("e", FinalState::Unknown),
        ],
        stocked: 3,
        store: StoreCounts {
            remaining: 1,
            sold: 2,
        },
        ledger: vec![
            build_event("sold", "a"),
            build_event("held", "b"),
            build_event("confirmed", "b"),
            build_event("held", "c"),
            build_event("expired", "c"),
        ],
    };
    mutate(&mut sale);
    let item = ItemHistory {
        sku: "x".into(),
        stocked: sale.stocked,
        observed: BuyerCounts::from_orders("x", &sale.orders),
        store: sale.store,
    };
    check_history(&History {
        items: vec![item],
        orders: Some(OrderLog {
            placed: sale.orders,
            recorded: sale.ledger,
        }),
        timeline: Vec::new(),
    })
}

/// Records one more sold unit in both the stock and the ledger.
fn record_sale(sale: &mut Sale, row: OrderEvent) {
    sale.ledger.push(row);
    sale.store.remaining = 0;
    sale.store.sold = 3;
}

#[test]
fn a_valid_history_passes_whichever_way_an_unknown_order_went() {
    assert_eq!(check_mutated_sale(|_| {}), []);
    assert_eq!(
        check_mutated_sale(|sale| record_sale(sale, build_event("sold", "e"))),
        []
    );
}

#[test]
fn a_store_that_rolled_back_is_caught_although_it_agrees_with_itself() {
    let found = check_mutated_sale(|sale| sale.orders.push(build_order("f", FinalState::Kept)));
    assert_eq!(
        found,
        [
            LostSales {
                sku: "x".into(),
                units: 1
            },
            OrderLost { key: "f".into() }
        ]
    );
}

#[test]
fn overselling_is_caught() {
    let found = check_mutated_sale(|sale| (sale.stocked, sale.store.remaining) = (1, 0));
    assert!(found.contains(&Oversold {
        sku: "x".into(),
        units: 1
    }));
}

#[test]
fn a_second_sale_is_caught_in_the_ledger_or_in_the_responses() {
    let duplicate = OrderEvent {
        order_id: "A2".into(),
        ..build_event("sold", "a")
    };
    let expected = [SoldTwice { key: "a".into() }];
    assert_eq!(
        check_mutated_sale(|sale| record_sale(sale, duplicate)),
        expected
    );
    assert_eq!(
        check_mutated_sale(|sale| sale.orders[0].ids.push("A2".into())),
        expected
    );
}

#[test]
fn a_row_that_is_repeated_missing_or_different_is_caught() {
    let repeated = check_mutated_sale(|sale| sale.ledger.push(build_event("sold", "a")));
    assert!(repeated.contains(&SoldTwice { key: "a".into() }));
    let mutations: [fn(&mut Sale); 3] = [
        |sale| drop(sale.ledger.remove(0)),
        |sale| sale.ledger[0].quantity = 2,
        |sale| sale.ledger[0].order_id = "Z".into(),
    ];
    for mutate in mutations {
        assert!(check_mutated_sale(mutate).contains(&OrderLost { key: "a".into() }));
    }
}

#[test]
fn a_sale_that_was_refused_or_never_requested_is_caught() {
    for key in ["d", "z"] {
        let found = check_mutated_sale(|sale| record_sale(sale, build_event("sold", key)));
        assert_eq!(
            found,
            [UnexpectedOrder {
                order_id: key.to_uppercase()
            }]
        );
    }
}

#[test]
fn an_order_that_ends_twice_or_contradicts_its_responses_is_caught() {
    let twice = check_mutated_sale(|sale| sale.ledger.push(build_event("cancelled", "c")));
    assert_eq!(
        twice,
        [WrongFinalState {
            order_id: "C".into()
        }]
    );
    let contradictory =
        check_mutated_sale(|sale| sale.orders[1].final_state = FinalState::Returned);
    assert_eq!(
        contradictory,
        [WrongFinalState {
            order_id: "B".into()
        }]
    );
}

#[test]
fn stock_that_was_returned_twice_is_caught() {
    let found = check_mutated_sale(|sale| sale.store.remaining += 1);
    assert_eq!(
        found,
        [LostUpdates {
            sku: "x".into(),
            units: 1
        }]
    );
}

#[test]
fn a_count_of_sales_that_is_not_the_sum_of_the_orders_is_caught() {
    let found = check_mutated_sale(|sale| sale.ledger.push(build_event("sold", "e")));
    assert_eq!(found, [Miscounted { sku: "x".into() }]);
}

#[test]
fn a_partial_refund_must_be_recorded_exactly_once() {
    let with_refunds = |count| {
        check_mutated_sale(|sale| {
            sale.orders[0].quantity = 3;
            sale.ledger[0].quantity = 3;
            sale.orders[0].final_state = FinalState::PartlyRefunded(1);
            sale.store.remaining = 0;
            sale.store.sold = 3;
            sale.ledger
                .extend(vec![build_event("refunded", "a"); count]);
        })
    };
    assert_eq!(with_refunds(1), []);
    for count in [0, 2, 4] {
        let order_id = "A".into();
        assert!(with_refunds(count).contains(&WrongFinalState { order_id }));
    }
}

#[test]
fn only_an_open_hold_can_be_extended() {
    assert_eq!(
        check_mutated_sale(|sale| sale.ledger.insert(2, build_event("extended", "b"))),
        []
    );
    let late = check_mutated_sale(|sale| sale.ledger.push(build_event("extended", "c")));
    assert_eq!(
        late,
        [WrongFinalState {
            order_id: "C".into()
        }]
    );
}

#[test]
fn half_a_cart_is_caught() {
    let with_second_line = |kinds: &[&str]| {
        check_mutated_sale(|sale| {
            sale.orders.push(OrderHistory {
                sku: "y".into(),
                ..build_order("b", FinalState::Kept)
            });
            let line = |kind: &&str| OrderEvent {
                sku: "y".into(),
                ..build_event(kind, "b")
            };
            sale.ledger.extend(kinds.iter().map(line));
        })
    };
    assert_eq!(with_second_line(&["held", "confirmed"]), []);
    assert_eq!(with_second_line(&[]), [OrderLost { key: "b".into() }]);
    assert_eq!(
        with_second_line(&["held", "expired"]),
        [WrongFinalState {
            order_id: "B".into()
        }]
    );
}

#[test]
fn violations_are_listed_in_a_deterministic_order() {
    let keys = Vec::from_iter(('k'..='z').map(String::from));
    let found = check_mutated_sale(|sale| {
        sale.ledger
            .extend(keys.iter().map(|key| build_event("held", key)));
    });
    let expected = keys.iter().map(|key| UnexpectedOrder {
        order_id: key.to_uppercase(),
    });
    assert_eq!(found, Vec::from_iter(expected));
}
