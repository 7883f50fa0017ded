//! The verdicts of lessons, on small synthetic timelines.

use crate::history::checkers::{Property, Verdict, evaluate_timeline};
use crate::history::{EventKind, TimelineEvent};

/// The buyer, what happened, then the holder, the stock and the units sold. `-` is nobody.
type Line = (char, EventKind, char, i64, u64);

const ASKED: EventKind = EventKind::Asked { again: false };
const KILLED: EventKind = EventKind::Killed { instance: 1 };
const LOCKS: EventKind = EventKind::Acquired {
    token: None,
    from: None,
};

fn build_response(outcome: &str) -> EventKind {
    EventKind::Answered {
        outcome: outcome.into(),
        replayed: false,
    }
}

fn build_events(lines: &[Line]) -> Vec<TimelineEvent> {
    let to_buyer = |name: char| (name != '-').then_some(name);
    let event = |(buyer, kind, holder, remaining, sold)| TimelineEvent {
        holder: to_buyer(holder),
        holders: vec![to_buyer(holder)],
        remaining,
        sold,
        ..TimelineEvent::new(0, to_buyer(buyer), kind)
    };
    lines.iter().cloned().map(event).collect()
}

/// The first reported violation, in a sale of 100 units.
fn find_first_violation(first: Option<Property>, lines: &[Line]) -> Option<(Verdict, usize)> {
    let finding = evaluate_timeline(first, 100, &build_events(lines));
    Some((finding.verdict, finding.violation_index?))
}

fn get_verdict(lines: &[Line]) -> Verdict {
    evaluate_timeline(None, 100, &build_events(lines)).verdict
}

#[test]
fn the_second_write_of_one_value_is_the_lost_update_whichever_property_has_priority() {
    let history = [
        ('A', ASKED, '-', 100, 0),
        ('B', ASKED, '-', 100, 0),
        ('A', EventKind::Wrote { stock: 99 }, '-', 99, 1),
        ('B', EventKind::Wrote { stock: 99 }, '-', 99, 2),
        ('B', build_response("sold"), '-', 99, 2),
    ];
    for first in [None, Some(Property::Updates), Some(Property::Release)] {
        assert_eq!(
            find_first_violation(first, &history),
            Some((Verdict::LostUpdate, 3))
        );
    }
}

#[test]
fn the_priority_property_is_reported_first() {
    let history = [
        ('A', ASKED, '-', 100, 0),
        ('B', ASKED, '-', 100, 0),
        ('A', EventKind::Wrote { stock: 99 }, 'B', 99, 1),
        ('A', EventKind::Released { whose: Some('B') }, '-', 99, 1),
        ('B', EventKind::Wrote { stock: 99 }, '-', 99, 2),
    ];
    assert_eq!(
        find_first_violation(None, &history),
        Some((Verdict::WrongRelease, 3))
    );
    let finding = evaluate_timeline(Some(Property::Updates), 100, &build_events(&history));
    let reported: Vec<_> = finding
        .violations
        .iter()
        .map(|it| (it.verdict, it.event))
        .collect();
    assert_eq!(
        reported,
        [(Verdict::LostUpdate, 4), (Verdict::WrongRelease, 3)]
    );
}

#[test]
fn a_store_that_lost_a_confirmed_sale_is_caught() {
    let history = [
        ('A', ASKED, '-', 100, 0),
        ('A', build_response("sold"), '-', 100, 0),
    ];
    assert_eq!(
        find_first_violation(None, &history),
        Some((Verdict::LostSale, 1))
    );
}

#[test]
fn only_touching_another_buyers_lock_is_wrong() {
    for (whose, wrong) in [(Some('A'), false), (None, false), (Some('B'), true)] {
        for (kind, verdict) in [
            (EventKind::Released { whose }, Verdict::WrongRelease),
            (EventKind::Renewed { whose }, Verdict::WrongRenewal),
        ] {
            let found = find_first_violation(None, &[('A', kind, '-', 100, 0)]);
            assert_eq!(found, wrong.then_some((verdict, 0)));
        }
    }
}

#[test]
fn busy_is_stuck_only_when_the_holder_cannot_release() {
    let killed = ('A', KILLED, 'A', 100, 0);
    let busy = |buyer, holder| (buyer, build_response("busy"), holder, 100, 0);
    let is_stuck = |history: &[Line]| get_verdict(history) == Verdict::Stuck;
    assert!(!is_stuck(&[busy('B', 'A')]));
    assert!(!is_stuck(&[killed.clone(), busy('B', '-')]));
    let lease_continues = [('A', ASKED, 'A', 100, 0), killed.clone(), busy('B', 'A')];
    assert_eq!(get_verdict(&lease_continues), Verdict::Unfinished);
    let no_ttl = ('-', EventKind::NeverExpires { whose: 'A' }, 'A', 100, 0);
    let never_expires = [killed.clone(), no_ttl, busy('B', 'A')];
    assert_eq!(
        find_first_violation(None, &never_expires),
        Some((Verdict::Stuck, 2))
    );
    assert!(is_stuck(&[('B', ASKED, '-', 100, 0), busy('B', '-')]));
    let acquired = ('A', LOCKS, 'A', 100, 0);
    assert!(is_stuck(&[acquired.clone(), busy('A', '-')]));
    assert!(is_stuck(&[
        acquired,
        ('A', EventKind::Starved, 'A', 100, 0)
    ]));
    for kept in [
        EventKind::LockKept { whose: 'A' },
        EventKind::NeverExpires { whose: 'A' },
    ] {
        let kept = ('-', kept, 'A', 100, 0);
        assert!(!is_stuck(std::slice::from_ref(&kept)));
        assert!(is_stuck(&[killed.clone(), kept]));
    }
}

/// B may have bought a unit, which must not excuse A's second one.
#[test]
fn a_retry_may_sell_only_if_the_first_attempt_did_not() {
    let history = |sells_again: bool| {
        let (remaining, sold) = if sells_again { (98, 2) } else { (99, 1) };
        let mut lines = vec![
            ('B', ASKED, '-', 100, 0),
            ('B', KILLED, '-', 100, 0),
            ('A', ASKED, '-', 100, 0),
            ('A', EventKind::Wrote { stock: 99 }, '-', 99, 1),
            ('A', EventKind::ReplyLost, '-', 99, 1),
            ('A', EventKind::Asked { again: true }, '-', 99, 1),
        ];
        lines.extend(sells_again.then_some(('A', EventKind::Wrote { stock: 98 }, '-', 98, 2)));
        lines.push(('A', build_response("sold"), '-', remaining, sold));
        lines
    };
    assert_eq!(get_verdict(&history(false)), Verdict::Safe);
    assert_eq!(
        find_first_violation(None, &history(true)),
        Some((Verdict::DoubleSale, 6))
    );
}

#[test]
fn a_unit_that_was_taken_for_a_refused_buyer_is_missing() {
    let history = [
        ('A', ASKED, '-', 100, 0),
        ('A', build_response("lease_lost"), '-', 99, 1),
    ];
    assert_eq!(
        find_first_violation(None, &history),
        Some((Verdict::MissingStock, 1))
    );
}

#[test]
fn a_history_without_violations_is_safe_only_if_it_is_conclusive() {
    let a_sells = [
        ('A', EventKind::Wrote { stock: 99 }, '-', 99, 1),
        ('A', build_response("sold"), '-', 99, 1),
    ];
    let requests =
        |buyer, remaining: i64| [(buyer, ASKED, '-', remaining, remaining.abs_diff(100))];
    let b_is_refused = [('B', build_response("unavailable"), '-', 99, 1)];
    let overlap = [
        &requests('A', 100)[..],
        &requests('B', 100),
        &a_sells,
        &b_is_refused,
    ]
    .concat();
    assert_eq!(get_verdict(&overlap), Verdict::Safe);

    let serial = [
        &requests('A', 100)[..],
        &a_sells,
        &requests('B', 99),
        &b_is_refused,
    ]
    .concat();
    assert_eq!(get_verdict(&serial), Verdict::NeverMet);
    assert_eq!(get_verdict(&overlap[..4]), Verdict::Unfinished);
    assert_eq!(get_verdict(&[]), Verdict::Unfinished);
    let both_die = ['A', 'B'].map(|buyer| (buyer, KILLED, '-', 100, 0));
    assert_eq!(
        get_verdict(&[&overlap[..2], &both_die].concat()),
        Verdict::Unfinished
    );
    let line = 9;
    let written = "heal".into();
    let idle = [('-', EventKind::MoveNotMade { line, written }, '-', 99, 1)];
    assert_eq!(
        get_verdict(&[&overlap[..], &idle].concat()),
        Verdict::MoveNotMade
    );
}
