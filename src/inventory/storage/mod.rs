//! The shop's data in Redis: key layout, record codecs, and a typed operation for each Lua script.
//! `docs/storage.md` describes the format.

mod capability;
mod keys;
mod legacy;
mod msgpack;
mod operations;
mod partition;
mod records;
mod reply;
mod script;

pub use self::capability::{PartitionReader, PartitionWriter, ReadOnlyPartition};
pub use self::keys::{MAX_ENTRY_LINES, SLOT_COUNT, get_slot};
pub use self::legacy::LegacyFormat;
pub use self::msgpack::{append_event, unpack};
pub use self::operations::*;
pub use self::partition::PartitionStore;
pub use self::records::{
    buyer_count, idempotency, item as item_record, meta, order as order_record,
};
pub use self::reply::{Reply, ReplyBody};
pub(super) use self::script::use_script;
pub use self::script::{Access, Mutation, Operation, PartitionScript, Query, Repair};
