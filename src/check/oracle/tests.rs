//! Generated values cause no difference, and hide none.

use fastrand::Rng;

use super::*;

/// A run that adds `line_count` lines to a cart. Each line refers to the payment at that index of `payments`.
fn generate_run(
    rng: &mut Rng,
    (balance, days): (u64, i64),
    line_count: usize,
    payments: [usize; 2],
) -> Rows {
    let build_row = |container: &str, fields: &[(&str, String)]| Change {
        container: container.to_owned(),
        resource: format!("table {container}"),
        fields: fields
            .iter()
            .map(|(name, it)| (name.to_string(), it.clone()))
            .collect(),
        count: 1,
    };
    let now = Timestamp::now().as_second() * 1000;
    let tokens = [(); 2].map(|()| uuid::Uuid::from_u128(rng.u128(..)).to_string());
    let first_id = rng.usize(..1_000_000);
    let lines = (0..line_count).map(|_| {
        format!(
            r#""{}": {{"quantity": 1, "salt": {}}}"#,
            rng.u64(..),
            rng.u32(..)
        )
    });
    let cart = format!(
        r#"{{"lines": {{{}}}, "at": "Sat, 09 Jan 2027 {}"}}"#,
        Vec::from_iter(lines).join(","),
        rng.u32(..1_000_000_000)
    );
    let rows = [
        build_row(
            "wallet",
            &[
                ("balance", balance.to_string()),
                (
                    "at",
                    (now + 86_400_000 * days + rng.i64(0..60_000)).to_string(),
                ),
            ],
        ),
        build_row("cart", &[("data", cart)]),
        build_row("charge", &[("token", tokens[0].clone())]),
        build_row("charge", &[("token", tokens[payments[0]].clone())]),
        build_row("refund", &[("charge_id", first_id.to_string())]),
        build_row(
            "refund",
            &[("charge_id", (first_id + payments[1]).to_string())],
        ),
    ];
    Rows::new(rows.iter().map(flatten_row), Timestamp::now())
}

#[test]
fn runs_differ_exactly_if_more_than_their_generated_values_does() {
    let mut rng = Rng::with_seed(23);
    for _ in 0..500 {
        let mut generate_state = || {
            (
                (1_800_000_000 + rng.u64(..2), rng.i64(0..2)),
                rng.usize(1..3),
                [rng.usize(..2), rng.usize(..2)],
            )
        };
        let states = [generate_state(), generate_state()];
        let [first, second, other] =
            [0, 0, 1].map(|it| generate_run(&mut rng, states[it].0, states[it].1, states[it].2));
        let mut oracle = SerialOracle::default();
        assert!(oracle.learn_from_repeat(&first, &second).unwrap());
        let differences = oracle.compare_rows(&other, &first);
        assert_eq!(
            differences.is_empty(),
            states[0] == states[1],
            "{states:?} {differences:?}"
        );
    }
}

#[test]
fn a_missing_row_is_not_taken_for_a_random_value() {
    let run = generate_run(&mut Rng::with_seed(23), (0, 0), 1, [0, 0]);
    let mut shorter = generate_run(&mut Rng::with_seed(23), (0, 0), 1, [0, 0]);
    shorter.rows.remove(0);
    let mut oracle = SerialOracle::default();
    assert!(oracle.learn_from_repeat(&run, &shorter).is_err());
    assert_eq!(oracle.list_uncompared_columns().count(), 0);
}

#[test]
fn response_hashes_differ_exactly_if_the_verdict_can() {
    let build_response = |status, body: u8| {
        let outcome = match status {
            200 => Outcome::Sold,
            500.. => Outcome::Unknown,
            _ => Outcome::Refused,
        };
        let body = format!(r#"{{"value": {body}}}"#);
        (
            outcome,
            HttpResponse {
                status,
                body,
                ..HttpResponse::default()
            },
        )
    };
    let mut oracle = SerialOracle::default();
    let responses = [200, 409, 503].map(|status| {
        let (outcome, response) = build_response(status, 0);
        ((A, 0), "a".to_owned(), outcome, response)
    });
    let ending = Ending {
        responses: responses.into(),
        ..Ending::default()
    };
    oracle.references.insert(Vec::new(), (ending, 0));
    let mut rng = Rng::with_seed(23);
    for _ in 0..500 {
        let [one, other] =
            [(); 2].map(|()| (rng.choice([200, 409, 423, 500, 503]).unwrap(), rng.u8(..2)));
        let hashes = [one, other].map(|(status, body)| {
            oracle.hash_response(&OrderResponse {
                responses: vec![build_response(status, body)],
                ..OrderResponse::from_failure("")
            })
        });
        let is_alike = one == other || (one.0 == other.0 && one.0 > 409);
        assert_eq!(hashes[0] == hashes[1], is_alike, "{one:?} {other:?}");
    }
}

#[test]
fn documents_differ_exactly_if_an_element_does() {
    let mut rng = Rng::with_seed(22);
    for is_list in [true, false].repeat(300) {
        let states = [(); 2].map(|()| [(); 3].map(|()| rng.u8(..2)));
        let [first, second, other] = [0, 0, 1].map(|state| {
            let entries = states[state]
                .iter()
                .enumerate()
                .map(|(id, flag)| match is_list {
                    true => format!(
                        r#"{{"id": {id}, "flag": {flag}, "salt": {}}}"#,
                        rng.u32(..1_000_000_000)
                    ),
                    false => format!(r#""10{id}": {flag}"#),
                });
            let mut entries = Vec::from_iter(entries);
            rng.shuffle(&mut entries);
            let entries = entries.join(",");
            let body = if is_list {
                format!("[{entries}]")
            } else {
                format!("{{{entries}}}")
            };
            let row = Change {
                container: "book".to_owned(),
                resource: "table book".to_owned(),
                fields: [("data".to_owned(), body.clone())].into(),
                count: 1,
            };
            let response = HttpResponse {
                body,
                ..HttpResponse::default()
            };
            [flatten_row(&row), flatten_response("a", &response)]
                .map(|it| Rows::new([it], Timestamp::now()))
        });
        for index in 0..2 {
            let mut oracle = SerialOracle::default();
            oracle
                .learn_from_repeat(&first[index], &second[index])
                .unwrap();
            let differences = oracle.compare_rows(&other[index], &first[index]);
            assert_eq!(
                differences.is_empty(),
                states[0] == states[1],
                "{states:?} {differences:?}"
            );
        }
    }
}

#[test]
fn each_digit_of_a_number_and_of_a_redirect_is_compared() {
    let mut rng = Rng::with_seed(22);
    for _ in 0..200 {
        let digits = String::from_iter((0..rng.usize(1..40)).map(|_| rng.char('1'..='9')));
        let [one, other] = [1, 2].map(|last| {
            let body = format!(r#"{{"balance": [{digits}{last}]}}"#);
            let mut redirect = HttpResponse::default();
            redirect
                .headers
                .insert("location", format!("/{digits}{last}").parse().unwrap());
            let responses = [
                HttpResponse {
                    body,
                    ..HttpResponse::default()
                },
                redirect,
            ];
            responses.map(|it| Rows::new([flatten_response("a", &it)], Timestamp::now()))
        });
        for (one, other) in one.iter().zip(&other) {
            assert_eq!(
                SerialOracle::default().compare_rows(one, other).len(),
                1,
                "{digits}"
            );
        }
    }
}

#[test]
fn a_token_is_followed_into_a_url() {
    let mut rng = Rng::with_seed(22);
    for prefix in ["", "http://127.0.0.1:80/s/", "https://shop.example/open?t="].repeat(50) {
        let [first, second, other] = [true, true, false].map(|is_shared| {
            let tokens = [(); 2].map(|()| {
                String::from_iter(
                    (0..22).map(|_| rng.choice(b"abcXYZ019-_").copied().unwrap() as char),
                )
            });
            let responses = [("a", 0), ("b", usize::from(!is_shared))].map(|(name, index)| {
                let body = format!(r#"{{"url": "{prefix}{}"}}"#, tokens[index]);
                flatten_response(
                    name,
                    &HttpResponse {
                        body,
                        ..HttpResponse::default()
                    },
                )
            });
            Rows::new(responses, Timestamp::now())
        });
        let mut oracle = SerialOracle::default();
        oracle.learn_from_repeat(&first, &second).unwrap();
        assert!(!oracle.compare_rows(&other, &first).is_empty(), "{prefix}");
    }
}
