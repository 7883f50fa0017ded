//! The operations that a running instance serves, and its background tasks.

mod background_tasks;
mod batcher;
mod change_writer;
mod expiry;
mod feed;
mod health;
mod items;
mod lab;
mod metrics;
mod order_loader;
mod order_lookup;
mod orders;
mod partition_orders;
mod sales;
mod shop;

pub use self::background_tasks::BackgroundTasks;
pub use self::batcher::Batching;
pub use self::lab::LabInventory;
pub use self::metrics::BATCH_SIZE_METRIC;
pub use self::shop::{PendingShop, Shop};
