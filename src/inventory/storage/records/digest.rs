//! The hash functions of stored ids and digests.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

/// The first 128 bits of the SHA-256 of `parts`, which is too many to guess or to collide by chance.
pub fn compute_digest(parts: &[&[u8]]) -> u128 {
    let mut context = ring::digest::Context::new(&ring::digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    let hash = context.finish();
    u128::from_be_bytes(*hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

/// A 40-bit hash, for values that are compared only with a few others from the same caller.
pub fn compute_short_digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> i64 {
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(part);
        hasher.write(b"\n");
    }
    (hasher.finish() >> 24).cast_signed()
}
