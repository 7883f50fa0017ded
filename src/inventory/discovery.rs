//! Finds the shop under a namespace, and creates, upgrades or completes it for a caller that writes.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use tokio::time::timeout;

use super::domain::{EntryId, ShopConfig, ShopMetadata};
use super::durability::{DurabilityChecker, DurabilityPolicy, DurableWriter};
use super::ledger::{Ledger, LedgerPosition, RedisIdentity, STARTUP_TIMEOUT};
use super::migration::{self, Upgrade};
use super::storage::meta::{FORMAT, InitialState, MetaEdit, MetaFields};
use super::storage::{
    Access, CreatePartition, PartitionReader, PartitionStore, SLOT_COUNT, get_slot,
};
use super::{AdmissionError, Error};
use crate::store::{Postgres, Redis};

/// A shop needs at most an upgrade or a creation, each followed by a new scan.
const MAX_SCANS: usize = 3;

/// Which shop to open, and how.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Starts each of its keys, and names its rows in the ledger. It contains no braces.
    pub namespace: String,
    pub durability: DurabilityPolicy,
    pub config: ShopConfig,
    pub redis_identity: RedisIdentity,
}

pub(super) struct Discovery<'a> {
    redis: &'a Redis,
    settings: &'a Settings,
    ledger: Option<Ledger>,
}

pub(super) enum Finding {
    Current(ShopMetadata),
    OnlyInLedger(ShopMetadata),
    Outdated(Box<Upgrade>),
    Nothing,
}

pub(super) struct OpenedShop {
    pub metadata: ShopMetadata,
    pub partitions: Vec<OpenedPartition>,
    /// Whether this process created it.
    pub is_new: bool,
}

pub(super) struct OpenedPartition {
    pub store: PartitionStore,
    pub max_replicas: u32,
    pub loss_accepted_ms: i64,
}

/// The `meta` of every key group that a partition could occupy.
struct Scan(Vec<Result<MetaFields, Error>>);

impl Finding {
    pub fn get_metadata(&self) -> Option<&ShopMetadata> {
        match self {
            Self::Current(shop) | Self::OnlyInLedger(shop) => Some(shop),
            Self::Outdated(upgrade) => Some(upgrade.shop()),
            Self::Nothing => None,
        }
    }

    /// For a command that creates no shop, and whose flags need not be those of the shop's instances.
    pub fn require_shop(&self, accepts_other_ledger: bool) -> Result<(), AdmissionError> {
        match self {
            Self::Current(_) | Self::OnlyInLedger(_) => Ok(()),
            Self::Outdated(upgrade) if accepts_other_ledger => upgrade.require_known_retention(),
            Self::Outdated(upgrade) => upgrade
                .require_own_ledger()
                .and(upgrade.require_known_retention()),
            Self::Nothing => Err(AdmissionError::NoShop),
        }
    }
}

impl<'a> Discovery<'a> {
    pub fn new(redis: &'a Redis, postgres: Option<Postgres>, settings: &'a Settings) -> Self {
        let create_ledger =
            |postgres| Ledger::new(postgres, &settings.namespace, &settings.redis_identity);
        Self {
            redis,
            settings,
            ledger: postgres.map(create_ledger),
        }
    }

    pub fn into_ledger(self) -> Option<Ledger> {
        self.ledger
    }

    /// A writer for each of `partitions`, in order.
    pub fn create_writers(&self, partitions: &[OpenedPartition]) -> Vec<DurableWriter> {
        let checker = Arc::new(DurabilityChecker::new(self.redis, self.settings.durability));
        let create_writer = |partition: &OpenedPartition| {
            DurableWriter::new(
                partition.store.clone(),
                Arc::clone(&checker),
                partition.max_replicas,
            )
        };
        partitions.iter().map(create_writer).collect()
    }

    /// Changes nothing.
    pub async fn find_shop(&self) -> Result<Finding, Error> {
        self.interpret_scan(&self.scan_slots().await?).await
    }

    pub fn create_stores(&self, shop: &ShopMetadata) -> Vec<PartitionStore> {
        let legacy_format = migration::get_legacy_format(shop);
        PartitionStore::create_all(
            self.redis,
            &self.settings.namespace,
            shop.partition_count,
            legacy_format,
        )
    }

    /// Fails if Redis is known to be misconfigured, so that nothing is written to it.
    pub async fn reject_misconfigured_redis(&self) -> Result<(), AdmissionError> {
        let checker = DurabilityChecker::new(self.redis, self.settings.durability);
        let report = checker
            .check_primary(self.create_slot_stores()[0].routing_key(), 0)
            .await;
        match report.map(|report| report.requirement) {
            Ok(Err(error)) if error.prevents_startup() => Err(error),
            _ => Ok(()),
        }
    }

    /// Creates or upgrades the shop, unless `validate` rejects what is found. A partition that an
    /// existing shop lacks is created in `state_if_absent`.
    pub async fn open_for_writing(
        &self,
        state_if_absent: InitialState,
        validate: impl Fn(&Finding) -> Result<(), AdmissionError>,
    ) -> Result<OpenedShop, Error> {
        let mut is_new = false;
        // Each step is followed by a new scan, since other instances may be running it too.
        for _ in 0..MAX_SCANS {
            let scan = self.scan_slots().await?;
            let finding = self.interpret_scan(&scan).await?;
            validate(&finding)?;
            match finding {
                Finding::Current(metadata) | Finding::OnlyInLedger(metadata) => {
                    let partitions = self
                        .complete_partitions(&metadata, &scan, state_if_absent)
                        .await?;
                    return Ok(OpenedShop {
                        metadata,
                        partitions,
                        is_new,
                    });
                }
                Finding::Outdated(upgrade) => {
                    upgrade.run(&self.create_stores(upgrade.shop())).await?;
                    let namespace = &self.settings.namespace;
                    tracing::warn!(namespace, "upgraded the stored data to format {FORMAT}");
                }
                // Of instances that start together, the one that creates the first partition decides.
                Finding::Nothing => {
                    let id = uuid::Uuid::new_v4().to_string();
                    let shop = ShopMetadata::new(id, self.settings.config, self.redis.is_cluster());
                    is_new |= create_partition(
                        &self.create_stores(&shop)[0],
                        &shop,
                        InitialState::Creating,
                    )
                    .await?;
                }
            }
        }
        Err(Error::from_damaged("meta"))
    }

    fn create_slot_stores(&self) -> Vec<PartitionStore> {
        PartitionStore::create_all(self.redis, &self.settings.namespace, SLOT_COUNT, None)
    }

    async fn scan_slots(&self) -> Result<Scan, Error> {
        let scan = Scan(join_all(self.create_slot_stores().into_iter().map(read_meta)).await);
        match scan.0.iter().flatten().map(MetaFields::get_format).max() {
            Some(stored) if stored > FORMAT => Err(AdmissionError::FormatMismatch {
                stored,
                supported: FORMAT,
            }
            .into()),
            _ => Ok(scan),
        }
    }

    async fn interpret_scan(&self, scan: &Scan) -> Result<Finding, Error> {
        let slots: Vec<_> = scan.0.iter().flatten().collect();
        let needs_upgrade = Upgrade::is_needed(&slots);
        if !needs_upgrade && let Some(shop) = slots.iter().find_map(|meta| meta.get_metadata()) {
            return Ok(Finding::Current(shop));
        }
        // Any other conclusion needs every slot.
        if let Some(Err(error)) = scan.0.iter().find(|slot| slot.is_err()) {
            return Err(error.clone());
        }
        let config = self.settings.config;
        Ok(match self.read_ledger_position().await? {
            position if needs_upgrade => {
                let mut upgrade = Upgrade::plan(&slots, position, config);
                if let Some(ledger) = &self.ledger {
                    upgrade
                        .compare_with_ledger(&self.create_stores(upgrade.shop()), ledger)
                        .await?;
                }
                Finding::Outdated(Box::new(upgrade))
            }
            Some(LedgerPosition {
                registration: Some(registration),
                ..
            }) => Finding::OnlyInLedger(registration.shop),
            Some(position) if position.has_events => {
                Finding::OnlyInLedger(migration::infer_unregistered_shop(config))
            }
            _ => Finding::Nothing,
        })
    }

    async fn read_ledger_position(&self) -> Result<Option<LedgerPosition>, Error> {
        let Some(ledger) = &self.ledger else {
            return Ok(None);
        };
        let reason = match timeout(STARTUP_TIMEOUT, ledger.read_position(0)).await {
            Ok(Ok(position)) => return Ok(Some(position)),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("reading it timed out after {STARTUP_TIMEOUT:?}"),
        };
        Err(AdmissionError::LedgerUnavailable { reason }.into())
    }

    /// Creates the partitions that Redis lacks.
    async fn complete_partitions(
        &self,
        shop: &ShopMetadata,
        scan: &Scan,
        state_if_absent: InitialState,
    ) -> Result<Vec<OpenedPartition>, Error> {
        let stores = self.create_stores(shop);
        let get_meta = |store: &PartitionStore| {
            scan.0[get_slot(store.number(), shop.partition_count)]
                .as_ref()
                .ok()
        };
        let is_absent =
            |store: &&PartitionStore| get_meta(store).is_some_and(|meta| !meta.has_shop());
        let absent: Vec<_> = stores.iter().filter(is_absent).collect();
        if !absent.is_empty() || scan.0.iter().flatten().any(MetaFields::is_creating) {
            // Read again, since another instance may have begun to create the shop during the scan.
            let state = match read_meta(stores[0].clone()).await?.is_creating() {
                true => InitialState::Running,
                false => state_if_absent,
            };
            try_join_all(
                absent
                    .into_iter()
                    .map(|store| create_partition(store, shop, state)),
            )
            .await?;
            stores[0].edit_meta(MetaEdit::FinishCreation).await?;
        }
        let partitions = stores.into_iter().map(|store| {
            let meta = get_meta(&store);
            OpenedPartition {
                max_replicas: meta.map_or(0, MetaFields::get_max_replicas),
                loss_accepted_ms: meta.map_or(0, MetaFields::get_loss_accepted_ms),
                store,
            }
        });
        Ok(partitions.collect())
    }
}

async fn read_meta(store: PartitionStore) -> Result<MetaFields, Error> {
    Ok(migration::open_in_any_format(store)
        .describe(EntryId::default())
        .await?
        .meta)
}

/// Returns false if the partition already exists.
async fn create_partition(
    store: &PartitionStore,
    shop: &ShopMetadata,
    state: InitialState,
) -> Result<bool, Error> {
    let shop = shop.clone();
    Ok(store
        .execute(CreatePartition { shop, state }, Access::Unguarded)
        .await?
        .output)
}
