//! Everything that knows an older storage format: reading it, and upgrading it in place.

mod format_1;
mod upgrade;

pub use self::format_1::{get_legacy_format, infer_unregistered_shop, open_in_any_format};
pub use self::upgrade::Upgrade;
