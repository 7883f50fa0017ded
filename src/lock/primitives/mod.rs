//! Building blocks that the locks share, so that each lock's file has only its own algorithm.

mod background;
mod key;
mod keyed_mutex;
mod lease;
mod wait;

use std::fmt::Write;

pub(super) use self::background::{
    retry_if_failed, retry_in_background, spawn_detached, spawn_orphan_cleanup,
};
pub(super) use self::key::Key;
pub(super) use self::keyed_mutex::{KeyedMutex, NamedMutex, NamedMutexGuard};
pub(super) use self::lease::{Lease, Renewer, subtract_clock_drift};
pub(super) use self::wait::Wait;

/// Percent-encodes the characters that are special in a store's paths, so that no two names share a
/// path.
pub(super) fn escape(name: &str) -> String {
    name.bytes().fold(String::new(), |mut escaped, byte| {
        if byte.is_ascii_graphic() && !b"/%".contains(&byte) {
            escaped.push(byte.into());
        } else {
            write!(escaped, "%{byte:02X}").expect("writing to a String cannot fail");
        }
        escaped
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_escaped_name_is_one_path_segment_and_can_be_read_back(name in "[/%2Fa \\x00库]{0,8}") {
            let escaped = super::escape(&name);
            prop_assert!(escaped.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/'));
            let pair = format!("name={escaped}");
            let (_, decoded) = form_urlencoded::parse(pair.as_bytes()).next().unwrap();
            prop_assert_eq!(decoded, name);
        }
    }
}
