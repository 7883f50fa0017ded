//! The table `buyers`: the units of an item that a buyer has bought or held, in decimal.

pub fn build_field(sku: &str, buyer: &str) -> String {
    format!("{sku}\n{buyer}")
}
