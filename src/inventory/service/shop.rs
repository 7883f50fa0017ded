//! Opens a shop, and assembles its services over guarded partitions.

use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;

use super::background_tasks::BackgroundTasks;
use super::batcher::Batching;
use super::change_writer::ChangeWriter;
use super::expiry::HoldExpirer;
use super::feed::FeedService;
use super::health::{HealthMonitor, run_check_loop, run_route_refresh_loop};
use super::items::ItemService;
use super::metrics::SalesMetrics;
use super::orders::OrderService;
use super::partition_orders::PartitionOrders;
use super::sales::SalesService;
use crate::inventory::discovery::{Discovery, Finding, Settings};
use crate::inventory::domain::{ShopConfig, ShopMetadata};
use crate::inventory::durability::GuardedPartition;
use crate::inventory::failure_log::{ErrorFormatter, FailureLog};
use crate::inventory::ledger::{Archive, Ledger, LedgerExporter};
use crate::inventory::storage::meta::InitialState;
use crate::inventory::{AdmissionError, Error};
use crate::store::{Postgres, Redis};

/// A running shop. Its services reach Redis only through `GuardedPartition`.
pub struct Shop {
    pub sales: SalesService<GuardedPartition>,
    pub items: Arc<ItemService<GuardedPartition>>,
    pub orders: OrderService,
    pub feed: FeedService,
    health: HealthMonitor,
    retention: Duration,
}

/// A shop that exists in Redis, and has not passed its startup check.
pub struct PendingShop {
    redis: Redis,
    ledger: Option<Ledger>,
    metadata: ShopMetadata,
    partitions: Vec<Arc<GuardedPartition>>,
    is_new: bool,
}

impl PendingShop {
    /// Upgrades the shop if necessary, or creates it if neither store has it.
    pub async fn open(
        redis: &Redis,
        postgres: Option<Postgres>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let has_ledger = postgres.is_some();
        let discovery = Discovery::new(redis, postgres, settings);
        discovery.reject_misconfigured_redis().await?;
        let validate = |finding: &Finding| {
            if let Finding::Outdated(upgrade) = finding {
                upgrade.require_own_ledger()?;
            }
            finding
                .get_metadata()
                .map_or(Ok(()), |shop| check_config(shop, settings.config))
        };
        let opened = discovery
            .open_for_writing(InitialState::DataLost, validate)
            .await?;
        let writers = discovery.create_writers(&opened.partitions).into_iter();
        let partitions = writers.zip(&opened.partitions).map(|(writer, partition)| {
            let shop = opened.metadata.clone();
            Arc::new(GuardedPartition::new(
                writer,
                shop,
                has_ledger,
                partition.loss_accepted_ms,
            ))
        });
        let partitions = partitions.collect();
        Ok(Self {
            redis: redis.clone(),
            partitions,
            ledger: discovery.into_ledger(),
            metadata: opened.metadata,
            is_new: opened.is_new,
        })
    }

    /// Whether [`open`](Self::open) created it.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Checks the stores once, and starts the background tasks.
    pub async fn start(
        self,
        format_error: ErrorFormatter,
    ) -> Result<(Shop, BackgroundTasks), Error> {
        let Self {
            redis,
            ledger,
            metadata,
            partitions,
            ..
        } = self;
        let create_exporter = |partition| {
            Some(Arc::new(LedgerExporter::new(
                Arc::clone(partition),
                ledger.clone()?,
            )))
        };
        let exporters: Vec<_> = partitions.iter().filter_map(create_exporter).collect();
        let health = HealthMonitor::new(partitions.clone(), exporters.clone());
        health.run_startup_check().await?;

        let mut tasks = BackgroundTasks::default();
        let metrics = Arc::new(SalesMetrics::new());
        let mut sales = Vec::new();
        let mut orders = Vec::new();
        let mut feeds = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            let archive = Archive::new(exporters.get(index).cloned());
            let writer = Arc::new(ChangeWriter::new(
                Arc::clone(partition),
                Arc::clone(&metrics),
            ));
            let expirer = Arc::new(HoldExpirer::new(
                Arc::clone(partition),
                archive.clone(),
                Arc::clone(&writer),
            ));
            tasks.spawn(run_check_loop(
                Arc::clone(partition),
                Arc::clone(&expirer),
                format_error,
            ));
            let log = FailureLog::new(
                format!("ending the holds of partition {index}"),
                format_error,
            );
            tasks.spawn(Arc::clone(&expirer).run_expiry_loop(log));
            sales.push((Arc::clone(partition), Some(expirer)));
            orders.push(PartitionOrders::spawn(
                Arc::clone(partition),
                archive.clone(),
                writer,
                &mut tasks,
            ));
            feeds.push((Arc::clone(partition), archive));
        }
        for (index, exporter) in exporters.into_iter().enumerate() {
            let log = FailureLog::new(
                format!("copying partition {index} to the ledger"),
                format_error,
            );
            tasks.spawn(exporter.run_export_loop(log));
        }
        tasks.spawn(run_route_refresh_loop(redis));

        let items = Arc::new(ItemService::spawn(
            &metadata,
            &partitions,
            &metrics,
            Batching::Enabled,
            &mut tasks,
        ));
        let shop = Shop {
            sales: SalesService::spawn(&metadata, sales, &metrics, Batching::Enabled, &mut tasks),
            orders: OrderService::new(metadata.clone(), orders, Arc::clone(&items)),
            feed: FeedService::new(metadata, feeds, Arc::clone(&items)),
            items,
            health,
            retention: partitions[0].get_status().retention,
        };
        Ok((shop, tasks))
    }
}

impl Shop {
    /// How long an idempotency key was valid when the shop started.
    pub fn retention(&self) -> Duration {
        self.retention
    }

    /// Fails unless every partition could confirm an order now.
    pub async fn check_readiness(&self) -> Result<(), Error> {
        self.health.check_readiness().await
    }

    /// Exports the last sales before the instance stops. Returns false if the ledger lacks some.
    pub async fn flush_ledger(&self) -> bool {
        self.health.flush_ledger().await
    }

    /// Sets the gauges of an instance that could not open its shop.
    pub fn report_unopened() {
        gauge!("stocklock_partitions_stopped").set(1);
        gauge!("stocklock_ledger_failing").set(1);
    }

    pub fn update_gauges(&self) {
        self.health.update_gauges();
        let queue_depth = self.sales.get_queue_depth() + self.orders.get_queue_depth();
        gauge!("stocklock_queue_depth").set(queue_depth as f64);
    }
}

/// Each value that `config` specifies must equal the stored one.
fn check_config(shop: &ShopMetadata, config: ShopConfig) -> Result<(), AdmissionError> {
    if config
        .partition_count
        .is_some_and(|count| count != shop.partition_count)
    {
        Err(AdmissionError::PartitionCountMismatch {
            stored: shop.partition_count,
        })
    } else if config
        .retention
        .is_some_and(|retention| retention != shop.retention)
    {
        Err(AdmissionError::RetentionMismatch {
            stored: shop.retention,
        })
    } else if config
        .refund_window
        .is_some_and(|window| window != shop.get_refund_window())
    {
        Err(AdmissionError::RefundWindowMismatch {
            stored: shop.get_refund_window(),
        })
    } else {
        Ok(())
    }
}
