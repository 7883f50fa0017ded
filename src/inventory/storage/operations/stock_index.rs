//! The items and buyer counts that a batch needs: the arguments of `load_stock` in `prelude/items.lua`.

use crate::inventory::storage::msgpack::{StringTable, ValueList};
use crate::inventory::storage::records::buyer_count;

#[derive(Default)]
pub(super) struct StockIndex<'a> {
    skus: StringTable<&'a str>,
    buyer_fields: StringTable<String>,
}

impl<'a> StockIndex<'a> {
    /// Returns the Lua indexes of the item and of the buyer's count.
    pub fn intern(&mut self, sku: &'a str, buyer: Option<&str>) -> (i64, i64) {
        let field = buyer.map(|buyer| buyer_count::build_field(sku, buyer));
        (self.skus.intern(Some(sku)), self.buyer_fields.intern(field))
    }

    pub fn into_arguments(self) -> (ValueList, ValueList) {
        (self.skus.into_list(), self.buyer_fields.into_list())
    }
}
