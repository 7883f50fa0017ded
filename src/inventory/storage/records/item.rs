//! The item record: the value of a SKU in the hash `stock`.

use super::digest::compute_digest;
use super::layout::Encoding::Float;
use super::layout::{Layout, define_record};
use crate::inventory::Error;
use crate::inventory::domain::{EntryId, Item, RuleChanges, Rules, UnitCounts};
use crate::inventory::storage::msgpack::pack;

define_record! {
    /// A limit or a time of 0 means no rule. A negative `remaining` is a shortfall.
    ItemRecord {
        stocked: Float,
        remaining: Float,
        sold: Float,
        held: Float,
        limit: Float,
        opens_ms: Float,
        closes_ms: Float,
        /// How often the lab has reset the item. A reset invalidates its idempotency records.
        reset_count: Float,
        /// See [`compute_creation_digest`].
        creation_digest: Float,
    }
}

impl ItemRecord {
    pub fn new(counts: UnitCounts, rules: Rules, creation_digest: u64) -> Self {
        let [limit, opens_ms, closes_ms] = RuleChanges::from(rules)
            .to_integers()
            .map(Option::unwrap_or_default);
        Self {
            stocked: counts.stocked,
            remaining: counts.get_remaining(),
            sold: counts.sold,
            held: counts.held,
            limit,
            opens_ms,
            closes_ms,
            reset_count: 0,
            creation_digest: creation_digest.cast_signed(),
        }
    }

    pub fn to_item(self) -> Result<Item, Error> {
        let to_count = |value| u64::try_from(value).map_err(|_| Error::from_damaged("item"));
        Ok(Item {
            // Units that were sold twice can also be written off twice.
            stocked: to_count(self.stocked.max(0))?,
            remaining: to_count(self.remaining.max(0))?,
            shortfall: to_count(-self.remaining.min(0))?,
            sold: to_count(self.sold)?,
            held: to_count(self.held)?,
            rules: Rules {
                per_buyer_limit: Some(to_count(self.limit)?).filter(|&limit| limit > 0),
                opens_at: EntryId::from_ms(self.opens_ms).get_time(),
                closes_at: EntryId::from_ms(self.closes_ms).get_time(),
            },
        })
    }
}

/// The stock and the three rules in decimal. A rule that is not given is empty.
pub(in crate::inventory::storage) fn format_parameters(
    stock: u64,
    rules: RuleChanges,
) -> [String; 4] {
    let [limit, opens_ms, closes_ms] = rules.to_integers();
    [Some(stock.cast_signed()), limit, opens_ms, closes_ms]
        .map(|value| value.map(|value| value.to_string()).unwrap_or_default())
}

/// A digest of an item's initial stock and rules, which identifies a repeated creation. It has 48
/// bits, which a Lua number holds exactly.
pub fn compute_creation_digest(stock: u64, rules: RuleChanges) -> u64 {
    (compute_digest(&[&pack(&format_parameters(stock, rules))]) >> 80) as u64
}
