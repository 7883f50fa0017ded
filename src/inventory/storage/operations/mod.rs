//! The operations. Each module packs the arguments and decodes the reply of the Lua files beside it.

mod apply_changes;
mod deduct;
mod describe;
mod items;
mod maintenance;
mod read_orders;
mod read_stream;
mod records;
mod restore;
mod stock_index;

pub use self::apply_changes::{ApplyChanges, Change, ChangeResult, IdempotencyUpdate};
pub use self::deduct::{Decision, Deduct, DeductOutput, Deduction};
pub use self::describe::{Describe, Description};
pub use self::items::{ItemListing, ItemWrite, ListItems, ReadItems, WriteItem};
pub use self::maintenance::{CreatePartition, Probe, Sweep, SweepOutput};
pub use self::read_orders::{OrderSources, ReadExpiredHolds, ReadOrders, ReadVersion, StoredOrder};
pub use self::read_stream::{MAX_PAGE_BYTES, ReadStream, StreamPage};
pub use self::records::{
    MAX_RECORDS_PER_CALL, MergeKeys, ReadRecords, Record, RecordKind, flatten_records,
};
pub use self::restore::{AcceptLoss, IndexSegments, RestoreAction, RestoreStep};
