//! The stock checker.

use crate::history::checkers::{self, Discrepancies, Verdict, Violation};
use crate::history::{BuyerCounts, History, ItemHistory, StoreCounts};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn find_violations(items: &[ItemHistory]) -> Vec<Violation> {
    checkers::check_history(&History {
        items: items.to_vec(),
        ..History::default()
    })
}

fn count_discrepancies(items: &[ItemHistory]) -> Discrepancies {
    Discrepancies::from_violations(&find_violations(items))
}

/// An item with 100 units.
fn build_item(confirmed: u64, unknown: u64, recorded: u64, remaining: i64) -> ItemHistory {
    ItemHistory {
        sku: "x".into(),
        stocked: 100,
        observed: BuyerCounts {
            sold: confirmed,
            unknown,
            smallest_sold_out: None,
        },
        store: StoreCounts {
            remaining,
            sold: recorded,
        },
    }
}

fn with_refusal(quantity: u64, mut item: ItemHistory) -> ItemHistory {
    item.observed.smallest_sold_out = Some(quantity);
    item
}

#[test]
fn each_kind_of_violation_is_classified_and_counted() {
    use Verdict::*;
    let none = Discrepancies::default();
    for (description, history, verdict, audit) in [
        (
            "a sell-out",
            with_refusal(1, build_item(100, 0, 100, 0)),
            Safe,
            none,
        ),
        (
            "too few left",
            with_refusal(3, build_item(98, 0, 98, 2)),
            Safe,
            none,
        ),
        ("unknowns that sold", build_item(10, 5, 13, 87), Safe, none),
        (
            "five read 100",
            build_item(5, 0, 5, 99),
            LostUpdate,
            Discrepancies {
                lost_updates: 4,
                ..none
            },
        ),
        (
            "unknowns excuse no lost update",
            build_item(5, 50, 5, 99),
            LostUpdate,
            Discrepancies {
                lost_updates: 4,
                ..none
            },
        ),
        (
            "naive",
            build_item(130, 0, 130, 0),
            Oversold,
            Discrepancies {
                oversold: 30,
                lost_updates: 30,
                ..none
            },
        ),
        (
            "a negative count",
            build_item(103, 0, 103, -3),
            Oversold,
            Discrepancies {
                oversold: 3,
                ..none
            },
        ),
        (
            "a rollback",
            build_item(10, 0, 7, 93),
            LostSale,
            Discrepancies {
                lost_sales: 3,
                ..none
            },
        ),
        (
            "a lost order",
            build_item(10, 0, 9, 90),
            LostSale,
            Discrepancies {
                lost_sales: 1,
                ..none
            },
        ),
        (
            "a refusal that sold",
            build_item(10, 2, 13, 87),
            MissingStock,
            Discrepancies {
                unclaimed: 1,
                ..none
            },
        ),
        (
            "half a sale",
            build_item(10, 2, 10, 88),
            MissingStock,
            Discrepancies {
                vanished: 2,
                ..none
            },
        ),
        (
            "stock in other segments",
            with_refusal(3, build_item(97, 0, 97, 3)),
            FalseSoldOut,
            Discrepancies {
                stranded: 3,
                ..none
            },
        ),
    ] {
        let items = [history];
        assert_eq!(count_discrepancies(&items), audit, "{description}");
        assert_eq!(
            Verdict::from_violations(&find_violations(&items)),
            verdict,
            "{description}"
        );
    }
}

#[test]
fn opposite_faults_on_two_items_do_not_cancel() {
    let audit = count_discrepancies(&[build_item(10, 0, 10, 91), build_item(10, 0, 10, 89)]);
    assert_eq!((audit.lost_updates, audit.vanished), (1, 1));
}

/// Simulates orders, each a quantity and whether its request and its reply arrive, on a correct store.
fn simulate_orders(orders: &[(u64, bool, bool)]) -> ItemHistory {
    let mut history = build_item(0, 0, 0, 100);
    let observed = &mut history.observed;
    let store = &mut history.store;
    for &(quantity, arrives, has_response) in orders {
        let sells = arrives && store.remaining >= quantity as i64;
        if sells {
            store.remaining -= quantity as i64;
            store.sold += quantity;
        }
        if !(arrives && has_response) {
            observed.unknown += quantity;
        } else if sells {
            observed.sold += quantity;
        } else {
            observed.smallest_sold_out =
                Some(observed.smallest_sold_out.unwrap_or(quantity).min(quantity));
        }
    }
    history
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_correct_store_passes_and_any_miscount_fails(
        orders in prop::collection::vec((1..9_u64, any::<bool>(), any::<bool>()), 0..100),
        miscount in prop_oneof![-50..0_i64, 1..50_i64],
    ) {
        let mut items = [simulate_orders(&orders)];
        prop_assert_eq!(count_discrepancies(&items), Discrepancies::default());
        items[0].store.remaining += miscount;
        let audit = count_discrepancies(&items);
        prop_assert_eq!(audit.lost_updates as i64 - audit.vanished as i64, miscount);
        prop_assert_ne!(Verdict::from_violations(&find_violations(&items)), Verdict::Safe);
    }
}

#[test]
fn a_fault_run_is_safe_only_if_it_sold_out_under_a_fault() {
    let sold_out = with_refusal(1, build_item(100, 0, 100, 0));
    for (item, fault_count, expected) in [
        (sold_out.clone(), 1, Verdict::Safe),
        (sold_out, 0, Verdict::NoFault),
        (build_item(60, 0, 60, 40), 1, Verdict::Stuck),
        (build_item(60, 0, 60, 41), 1, Verdict::LostUpdate),
    ] {
        let history = History {
            items: vec![item],
            ..History::default()
        };
        assert_eq!(
            checkers::evaluate_fault_run(&history, fault_count),
            expected
        );
    }
}
