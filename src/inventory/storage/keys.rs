//! The names and size limits of a partition's keys. All keys of a partition share one Cluster slot.

use crate::inventory::domain::MAX_PARTITIONS;

/// The maximum number of lines in one stream entry. It keeps a script's lists within Lua's stack limit.
pub const MAX_ENTRY_LINES: usize = 2048;

/// A Cluster migrates a key in one piece of at most 512 MB, and `holds` and `stock` are not split.
pub(super) const MAX_HOLDS_ON_CLUSTER: u32 = 5_000_000;
pub(super) const MAX_ITEMS_ON_CLUSTER: u32 = 2_000_000;

/// The number of key groups that a partition can occupy.
pub const SLOT_COUNT: u8 = MAX_PARTITIONS;
/// One in each sixteenth of a Cluster's hash slots.
const HASH_TAGS: [u8; SLOT_COUNT as usize] =
    [10, 3, 61, 43, 11, 2, 60, 42, 12, 1, 63, 41, 13, 0, 62, 40];

/// The key group of partition `number`. Partitions are spread evenly over the groups.
pub fn get_slot(number: u8, partition_count: u8) -> usize {
    usize::from(number) * HASH_TAGS.len() / usize::from(partition_count)
}

/// The `KEYS` of every script: see `prelude/state.lua`.
pub(super) fn build_script_keys(namespace: &str, slot: usize) -> [String; 2] {
    let tag = HASH_TAGS[slot];
    ["meta", "never"].map(|name| format!("{namespace}:{{{tag}}}:{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_spread_evenly_over_a_clusters_slots() {
        for (partition, tag) in HASH_TAGS.iter().enumerate() {
            let slot = crc16::State::<crc16::XMODEM>::calculate(tag.to_string().as_bytes()) % 16384;
            assert_eq!(usize::from(slot / 1024), partition);
        }
    }
}
