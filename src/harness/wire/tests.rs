//! The protocol parsers, on valid, oversized and fuzzed input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::message::{Codec, MAX_MESSAGE_BYTES, ServerMessage};
use super::mysql::MysqlCodec;
use super::postgres::PostgresCodec;
use super::redis::RedisCodec;
use super::resp::{self, Frame};

const STARTUP: &[u8] = b"\0\0\0\x09\0\x03\0\0\0";

fn encode(frame: &Frame) -> Vec<u8> {
    let blob = |kind, bytes: &[u8]| {
        let head = format!("{kind}{}\r\n", bytes.len());
        [head.as_bytes(), bytes, b"\r\n"].concat()
    };
    let list = |kind, frames: &[Frame]| {
        let head = format!("{kind}{}\r\n", frames.len()).into_bytes();
        [head, frames.iter().flat_map(encode).collect()].concat()
    };
    match frame {
        Frame::Null => b"_\r\n".to_vec(),
        Frame::Text(bytes) => blob('$', bytes),
        Frame::Error(bytes) => blob('!', bytes),
        Frame::Array(frames) => list('*', frames),
        Frame::Push(frames) => list('>', frames),
    }
}

fn frames() -> impl Strategy<Value = Frame> {
    let bytes = || vec(any::<u8>(), 0..12);
    let leaf = prop_oneof![
        Just(Frame::Null),
        bytes().prop_map(Frame::Text),
        bytes().prop_map(Frame::Error)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Frame::Array),
            vec(inner, 0..4).prop_map(Frame::Push)
        ]
    })
}

/// Random bytes seldom get past the first line, so these are made of protocol tokens.
fn fuzz_resp() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "* $ % > | = ! _ # : - + 0 1 2 -1 99999999999999999999 \r\n \r\n \r\n \n \x1b \
        MULTI EXEC EVAL SCRIPT LOAD subscribe unsubscribe message";
    let pieces: Vec<_> = pieces.split(' ').chain([" "]).collect();
    vec(prop::sample::select(pieces), 0..60).prop_map(|pieces| pieces.concat().into_bytes())
}

fn fuzz_postgres() -> impl Strategy<Value = Vec<u8>> {
    let kind = prop::sample::select(b"PBEDCQSHXZTAs".to_vec());
    let byte = prop::sample::select(b"\0\0\0\0\0\x01\x02\xff$1M;\x1b".to_vec());
    let message = (kind, vec(byte, 0..24)).prop_map(|(kind, body)| {
        let length = u32::try_from(body.len() + 4).unwrap();
        [&[kind][..], &length.to_be_bytes(), &body].concat()
    });
    vec(message, 0..8).prop_map(|messages| [STARTUP, &messages.concat()].concat())
}

/// Packets whose first bytes are those of commands and replies.
fn fuzz_mysql() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop::sample::select(
        b"\0\0\0\0\x01\x01\x02\x03\x08\x16\x17\x19\x1b\x1c?\xfb\xfc\xfe\xff".to_vec(),
    );
    let packet = (0..2_u8, vec(byte, 0..40)).prop_map(|(sequence, payload)| {
        [
            &[u8::try_from(payload.len()).unwrap(), 0, 0, sequence][..],
            &payload,
        ]
        .concat()
    });
    vec(packet, 0..8).prop_map(|packets| packets.concat())
}

/// Whatever is parsed has a length within the input, and is safe to print.
fn assert_decodes_safely(codec: &mut dyn Codec, mut requests: &[u8], replies: &[u8]) {
    while let Ok(Some((request, length))) = codec.request(requests) {
        assert!((1..=requests.len()).contains(&length));
        assert!(!request.to_string().contains(char::is_control));
        requests = &requests[length..];
        let mut replies = replies;
        while let Ok(Some((_, length))) = codec.server_message(replies, Some(&request)) {
            assert!((1..=replies.len()).contains(&length));
            replies = &replies[length..];
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_frame_is_parsed_once_all_of_it_is_there(frame in frames(), after in fuzz_resp()) {
        let bytes = encode(&frame);
        for length in 0..bytes.len() {
            prop_assert_eq!(resp::parse_frame(&bytes[..length]), Ok(None));
        }
        prop_assert!(!frame.to_string().contains(char::is_control));
        let parsed = resp::parse_frame(&[&bytes[..], &after].concat());
        prop_assert_eq!(parsed, Ok(Some((frame, bytes.len()))));
    }

    #[test]
    fn fuzzed_input_does_not_break_the_redis_codec(requests in fuzz_resp(), replies in fuzz_resp()) {
        assert_decodes_safely(&mut RedisCodec::default(), &requests, &replies);
    }

    #[test]
    fn fuzzed_input_does_not_break_the_postgres_codec(sent in fuzz_postgres(), received in fuzz_postgres()) {
        assert_decodes_safely(&mut PostgresCodec::default(), &sent, &received[STARTUP.len()..]);
    }

    #[test]
    fn fuzzed_input_does_not_break_the_mysql_codec(sent in fuzz_mysql(), received in fuzz_mysql()) {
        assert_decodes_safely(&mut MysqlCodec::default(), &sent, &received);
    }

    #[test]
    fn random_bytes_break_no_codec(bytes in vec(any::<u8>(), 0..64)) {
        assert_decodes_safely(&mut MysqlCodec::default(), &bytes, &bytes);
        assert_decodes_safely(&mut RedisCodec::default(), &bytes, &bytes);
        assert_decodes_safely(&mut PostgresCodec::default(), &bytes, &bytes);
    }
}

#[test]
fn each_type_of_frame_is_shown_as_one_line() {
    for (bytes, line) in [
        ("+OK\r\n", "OK"),
        ("$-1\r\n", "(nil)"),
        ("*-1\r\n", "(nil)"),
        ("*2\r\n:100\r\n$1\r\n7\r\n", "[100, 7]"),
        ("-ERR no\r\n", "(error) ERR no"),
        ("%1\r\n+a\r\n#t\r\n", "[a, true]"),
        ("=7\r\ntxt:a\nb\r\n", "a\\nb"),
        ("|1\r\n+ttl\r\n:3\r\n,1.5\r\n", "1.5"),
    ] {
        let (frame, length) = resp::parse_frame(bytes.as_bytes()).unwrap().unwrap();
        assert_eq!((frame.to_string().as_str(), length), (line, bytes.len()));
    }
}

#[test]
fn oversized_input_is_refused() {
    let megabyte = format!("$1000000\r\n{}\r\n", "x".repeat(1_000_000));
    for bytes in [
        format!("${}\r\n", MAX_MESSAGE_BYTES + 1),
        format!("*{}\r\n", resp::MAX_ELEMENTS + 1),
        "*1\r\n".repeat(resp::MAX_DEPTH + 2),
        "|0\r\n".repeat(resp::MAX_DEPTH + 2),
        "+".repeat(70_000),
        format!("*20\r\n{}", megabyte.repeat(17)),
    ] {
        assert!(resp::parse_frame(bytes.as_bytes()).is_err(), "{bytes:.20}");
    }
    assert!(MysqlCodec::default().request(b"\xff\xff\xff").is_err());
    assert!(PostgresCodec::default().request(b"\x7f\0\0\0").is_err());
    let mut codec = PostgresCodec::default();
    codec.request(STARTUP).unwrap().unwrap();
    assert!(codec.request(b"Q\x7f\0\0\0").is_err());
    let without_sync = [b"D\0\x10\0\x04".as_slice(), &[0; 1 << 20]].concat();
    assert!(codec.request(&without_sync.repeat(17)).is_err());
}

#[test]
fn a_published_message_is_not_matched_to_a_pending_request() {
    for kind in ['*', '>'] {
        let mut codec = RedisCodec::default();
        let mut receive = |command: &str, words: &str| {
            let (request, _) = codec.request(command.as_bytes()).unwrap().unwrap();
            let bytes = format!("{kind}3\r\n{words}");
            let message = codec.server_message(bytes.as_bytes(), Some(&request));
            message.unwrap().unwrap().0
        };
        receive("SUBSCRIBE a\r\n", "+subscribe\r\n+a\r\n:1\r\n");
        let message = receive("PING\r\n", "+message\r\n+a\r\n+news\r\n");
        assert_eq!(message, ServerMessage::Unsolicited);
    }
}
