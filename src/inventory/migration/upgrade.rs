//! Upgrades a shop from format 1 or 2, in place. Any instance may repeat or take over any step.

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;

use super::format_1::{ADAPTER, SHOP_ID, infer_unregistered_shop, open_in_any_format};
use crate::inventory::domain::{
    EntryId, Event, EventDetail, EventKind, ShopConfig, ShopMetadata, get_hash_tag,
};
use crate::inventory::key_index::derive_key_records;
use crate::inventory::ledger::{Comparison, EventLog, Ledger, LedgerPosition};
use crate::inventory::storage::meta::{InitialState, MetaFields, encode_fields};
use crate::inventory::storage::{
    Access, ListItems, Operation, PartitionReader, PartitionStore, ReadStream, Record, ReplyBody,
    append_event, flatten_records, use_script,
};
use crate::inventory::{AdmissionError, Error};
use crate::store::ScriptCall;

/// The pause of a partition that is converted from format 1, and of one that is converted from format 2.
const PAUSE_REASONS: [&str; 2] = ["upgrading", "indexing keys"];
const ITEMS_PER_STEP: u16 = 1000;

/// A planned upgrade.
pub struct Upgrade {
    /// The metadata that the shop gets.
    shop: ShopMetadata,
    /// Set if an earlier upgrade has decided it.
    uses_hash_tags: Option<bool>,
    is_retention_known: bool,
    has_format_1: bool,
    ledger_position: Option<LedgerPosition>,
    /// The source of the events that Redis has trimmed, or why the shop's ledger is unavailable.
    ledger: Result<Option<Ledger>, AdmissionError>,
}

/// One call of `upgrade.lua`. The output is whether the step must be repeated.
enum UpgradeStep {
    Begin(ShopMetadata),
    ConvertItems,
    ConvertOrders,
    AppendRuleEvents(Vec<u8>),
    MergeKeys {
        counter: String,
        records: Vec<Record>,
    },
    Finish {
        counter: String,
        step_count: usize,
        uses_hash_tags: bool,
    },
}

impl Upgrade {
    pub fn is_needed(slots: &[&MetaFields]) -> bool {
        let has_format_2 = |meta: &&MetaFields| {
            meta.get_format() == 2 || meta.get_pause_reason() == Some(PAUSE_REASONS[1])
        };
        has_format_1(slots) || slots.iter().any(has_format_2)
    }

    pub fn plan(slots: &[&MetaFields], ledger: Option<LedgerPosition>, config: ShopConfig) -> Self {
        let registered = ledger
            .as_ref()
            .and_then(|position| Some(position.registration.as_ref()?.shop.clone()));
        let registered = registered.filter(|shop| shop.id == SHOP_ID);
        let upgraded = slots
            .iter()
            .filter(|meta| !is_upgrading(meta))
            .find_map(|meta| meta.get_metadata());
        let uses_hash_tags = upgraded
            .as_ref()
            .or(registered.as_ref())
            .map(|shop| shop.uses_hash_tags);
        let stored = slots
            .iter()
            .find_map(|meta| meta.get_metadata())
            .or(registered);
        Self {
            is_retention_known: stored.is_some() || config.retention.is_some(),
            shop: stored.unwrap_or_else(|| ShopMetadata {
                refund_window: config.refund_window,
                ..infer_unregistered_shop(config)
            }),
            uses_hash_tags,
            has_format_1: has_format_1(slots),
            ledger_position: ledger,
            ledger: match slots.iter().any(|meta| meta.get_ledger_id().is_some()) {
                true => Err(AdmissionError::LedgerRequired),
                false => Ok(None),
            },
        }
    }

    pub fn shop(&self) -> &ShopMetadata {
        &self.shop
    }

    /// Fails if the upgrade would store the default retention, which may not be the shop's.
    pub fn require_known_retention(&self) -> Result<(), AdmissionError> {
        match self.is_retention_known {
            true => Ok(()),
            false => Err(AdmissionError::RetentionUnknown { format: 1 }),
        }
    }

    pub async fn compare_with_ledger(
        &mut self,
        stores: &[PartitionStore],
        ledger: &Ledger,
    ) -> Result<(), Error> {
        let has_events = self
            .ledger_position
            .as_ref()
            .is_some_and(|position| position.has_events);
        let mut result = Ok(());
        if self.has_format_1 && has_events {
            result = check_shared_history(stores, ledger).await?;
        }
        for store in stores {
            let partition = open_in_any_format(store.clone());
            result = result.and(
                Comparison::read(&partition, ledger, &self.shop.id)
                    .await?
                    .result,
            );
        }
        self.ledger = result.map(|()| Some(ledger.clone()));
        Ok(())
    }

    /// Fails if the shop has a ledger and was not given it. The upgrade cannot be undone, so this comes first.
    pub fn require_own_ledger(&self) -> Result<(), AdmissionError> {
        self.ledger.as_ref().map(drop).map_err(Clone::clone)
    }

    pub async fn run(&self, stores: &[PartitionStore]) -> Result<(), Error> {
        // Older formats copied the configuration from Redis to the ledger, and this one does the reverse.
        if let (Ok(Some(ledger)), Some(position)) = (&self.ledger, &self.ledger_position)
            && position.registration.is_some()
            && position.writer.epoch == 0
        {
            ledger.register_shop(&self.shop, 0).await?;
        }
        let counter = format!("upgrade:{}", uuid::Uuid::new_v4());
        let conversions = stores
            .iter()
            .map(|store| self.convert_partition(store, &counter));
        let results = try_join_all(conversions).await?;
        // Format 1 ignored tags, so an item that has one would be looked up in the wrong partition.
        let has_tagged_skus = results.iter().any(|&(has_tagged_skus, _)| has_tagged_skus);
        let uses_hash_tags = self.uses_hash_tags.unwrap_or(!has_tagged_skus);
        let steps = stores.iter().zip(results).map(|(store, (_, step_count))| {
            let counter = counter.clone();
            run_step(
                store,
                UpgradeStep::Finish {
                    counter,
                    step_count,
                    uses_hash_tags,
                },
            )
        });
        try_join_all(steps).await.map(drop)
    }

    /// Returns whether it has found a SKU with a tag, and how many steps `counter` has counted.
    async fn convert_partition(
        &self,
        store: &PartitionStore,
        counter: &str,
    ) -> Result<(bool, usize), Error> {
        let partition = open_in_any_format(store.clone());
        // Since format 2, a partition that does not exist has been lost.
        if self.has_format_1
            || partition
                .describe(EntryId::default())
                .await?
                .meta
                .has_shop()
        {
            run_step(store, UpgradeStep::Begin(self.shop.clone())).await?;
        }
        let meta = partition.describe(EntryId::default()).await?.meta;
        if !meta
            .get_pause_reason()
            .is_some_and(|reason| PAUSE_REASONS.contains(&reason))
        {
            return Ok((false, 0));
        }
        let has_tagged_skus = is_upgrading(&meta) && convert_from_format_1(store).await?;

        // Both formats stored a key for each form of a request, where a void could not find it.
        let log = EventLog {
            partition: &partition,
            ledger: self
                .ledger
                .as_ref()
                .ok()
                .and_then(Option::as_ref)
                .map(Some)
                .ok_or(AdmissionError::NoLedger),
        };
        let mut step_count = 0;
        let merge_keys = |records| {
            step_count += 1;
            let counter = counter.to_owned();
            run_step(store, UpgradeStep::MergeKeys { counter, records }).map_ok(drop)
        };
        derive_key_records(&log, &self.shop, merge_keys).await?;
        Ok((has_tagged_skus, step_count))
    }
}

fn is_upgrading(meta: &MetaFields) -> bool {
    meta.get_pause_reason() == Some(PAUSE_REASONS[0])
}

fn has_format_1(slots: &[&MetaFields]) -> bool {
    // An instance of format 1 that is pointed at a newer shop marks the slots that it finds empty.
    let shop = slots.iter().find_map(|meta| meta.get_metadata());
    shop.is_none_or(|shop| shop.id == SHOP_ID)
        && slots
            .iter()
            .any(|meta| meta.get_format() == 1 || is_upgrading(meta))
}

/// Shops of format 1 have no ids, so only an entry in both stores shows that they belong together.
async fn check_shared_history(
    partitions: &[PartitionStore],
    ledger: &Ledger,
) -> Result<Result<(), AdmissionError>, Error> {
    let mut has_events = false;
    for store in partitions {
        let partition = open_in_any_format(store.clone());
        let from = EntryId::from_ms(partition.describe(EntryId::default()).await?.trimmed_ms);
        let query = ReadStream {
            max_bytes: 1,
            ..ReadStream::new(from, EntryId::MAX)
        };
        let page = partition.query(query).await?.output;
        let Some(first) = page.events.first() else {
            continue;
        };
        if ledger
            .read_page(store.number(), first.id.entry, first.id.entry)
            .await?
            .contains(first)
        {
            return Ok(Ok(()));
        }
        has_events = true;
    }
    Ok(match has_events {
        true => Err(AdmissionError::ForeignLedger),
        false => Ok(()),
    })
}

/// Returns whether any of the partition's SKUs has a tag.
async fn convert_from_format_1(store: &PartitionStore) -> Result<bool, Error> {
    // Each repetition removes records from a key that nothing adds to.
    while run_step(store, UpgradeStep::ConvertItems).await? {}
    while run_step(store, UpgradeStep::ConvertOrders).await? {}

    // Format 1 had no events for rules, and the ledger needs them to rebuild Redis.
    let partition = open_in_any_format(store.clone());
    let mut after = String::new();
    let mut has_tagged_skus = false;
    loop {
        let query = ListItems {
            after,
            limit: ITEMS_PER_STEP,
        };
        let items = partition.query(query).await?.output.items;
        let Some((last_sku, _)) = items.last() else {
            return Ok(has_tagged_skus);
        };
        after = last_sku.to_string();
        let mut events = Vec::new();
        for (sku, record) in items {
            has_tagged_skus |= get_hash_tag(&sku).is_some();
            let record = record.ok();
            let detail = EventDetail {
                rules: record.and_then(|record| Some(record.to_item().ok()?.rules.into())),
                creation_digest: record.map(|record| record.creation_digest.cast_unsigned()),
                ..EventDetail::default()
            };
            append_event(
                &mut events,
                &Event::for_item(EventKind::RulesChanged, &sku, 0).with_detail(detail),
            );
        }
        run_step(store, UpgradeStep::AppendRuleEvents(events)).await?;
    }
}

async fn run_step(store: &PartitionStore, step: UpgradeStep) -> Result<bool, Error> {
    Ok(store.execute(step, Access::Adapted(ADAPTER)).await?.output)
}

impl Operation for UpgradeStep {
    type Output = bool;
    const IS_BACKGROUND: bool = true;
    use_script!("upgrade.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        match self {
            Self::Begin(shop) => call.arg(("begin", encode_fields(&shop, InitialState::Running))),
            Self::ConvertItems => call.arg("items"),
            Self::ConvertOrders => call.arg("orders"),
            Self::AppendRuleEvents(events) => call.arg(("rules", events)),
            Self::MergeKeys { counter, records } => {
                call.arg(("keys", counter, flatten_records(records)))
            }
            Self::Finish {
                counter,
                step_count,
                uses_hash_tags,
            } => call.arg(("finish", counter, step_count, uses_hash_tags)),
        }
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<bool, Error> {
        body.deserialize()
    }
}
