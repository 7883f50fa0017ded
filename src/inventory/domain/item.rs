//! An item and its unit counts.

use super::{Identifier, Rules};

/// The maximum stock of an item. Lua's numbers are exact well beyond it.
pub const MAX_STOCK: u64 = 1_000_000_000_000;

/// An item's counts, in units, and its rules.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Item {
    /// The initial stock, plus adjustments.
    pub stocked: u64,
    pub remaining: u64,
    /// Sold, net of refunds.
    pub sold: u64,
    /// In open holds.
    pub held: u64,
    /// Sold or held beyond the stock, after Redis lost data. Units that return reduce it first.
    pub shortfall: u64,
    pub rules: Rules,
}

/// Items sorted by SKU.
#[derive(Debug)]
pub struct ItemPage {
    pub items: Vec<(Identifier, Item)>,
    /// The SKU after which the next page starts. `None` on the last page.
    pub next: Option<Identifier>,
}

/// An item's counts, or a change to them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct UnitCounts {
    pub stocked: i64,
    pub sold: i64,
    pub held: i64,
}

impl UnitCounts {
    pub fn get_remaining(self) -> i64 {
        self.stocked - self.sold - self.held
    }
}

impl std::ops::AddAssign for UnitCounts {
    fn add_assign(&mut self, delta: Self) {
        self.stocked += delta.stocked;
        self.sold += delta.sold;
        self.held += delta.held;
    }
}
