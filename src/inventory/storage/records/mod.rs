//! The stored records, one module each. Records that only Lua touches are defined in `prelude/`.

pub mod buyer_count;
mod digest;
pub mod idempotency;
pub mod item;
mod layout;
pub mod meta;
pub mod order;
pub(super) mod stream_entry;

pub(super) use self::layout::get_lua_index;

#[cfg(test)]
mod tests {
    use super::idempotency;
    use super::item::ItemRecord;
    use super::meta::FORMAT;

    /// The layouts that Lua shares with Rust, as Lua constants.
    fn generate_lua_layouts() -> String {
        let item_fields = ItemRecord::LAYOUT
            .list_field_names()
            .join(", ")
            .to_uppercase();
        let item_indexes = (1..=ItemRecord::LAYOUT.0.len()).map(|index| index.to_string());
        format!(
            "-- Generated from `records/`, whose test prints this file when it is out of date.\n\
             local STORAGE_FORMAT = '{FORMAT}'\n\
             local ITEM_FORMAT, ITEM_BYTES = '{}', {}\n\
             local {item_fields} =\n  {}\n\
             {}\n",
            ItemRecord::LAYOUT.to_lua_format(),
            ItemRecord::BYTES,
            item_indexes.collect::<Vec<_>>().join(", "),
            idempotency::generate_lua_layout(),
        )
    }

    #[test]
    fn the_lua_layouts_are_up_to_date() {
        let expected = generate_lua_layouts();
        assert!(
            include_str!("../prelude/layouts.lua") == expected,
            "prelude/layouts.lua must be:\n{expected}"
        );
    }
}
