//! An item's stock split over segments, each with its own lock, so that sales run in parallel.
//!
//! A buyer picks a segment that has enough stock and few buyers, and runs the usual section on it.
//! If it turns out to be empty, the buyer picks again, and says "sold out" only when all segments
//! together hold too few. An order that fits no single segment locks several.
//!
//! Each lock is [`Fenced`](crate::lock::Fenced): the watchdog's `LOCK`, `RENEW` and `UNLOCK`
//! scripts, plus a token. The read and the write are one script each, not `HMGET` and `HSET`. Each
//! is refused if the segment has seen a higher token.
//!
//! **What breaks it:** a rollback of the stock itself, as after a failover. And a segment's lock
//! guards only that segment, not a rule about the whole item such as one for each customer.

mod view;

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;

use self::view::{Choice, Views};
use super::context::{Context, Variant};
use super::coupon::Coupon;
use super::locked_stock::LockedStock;
use super::stock_store::FencedRecord;
use super::{Attempt, Counts, Error, Record, SOLD_OUT, Sale, Strategy, reentry};
use crate::inventory::Error::{SoldOut, UnknownSku};
use crate::inventory::Identifier;
use crate::lock::{Claim, Guard};
use crate::probe::{self, Step};

/// Each failed pick finds an empty segment, so a buyer runs out of segments long before this.
const MAX_PICKS: usize = 4096;

pub(super) struct Segmented {
    locked: LockedStock,
    /// The cached stock of each segment. It only guides the picks.
    views: Views,
    /// The variant `one-segment`, which shows why a buyer must pick again.
    tries_one_segment: bool,
}

/// The segments of one sale, as one record for the section.
struct Segments {
    choice: Choice,
    record: FencedRecord,
    /// The locks of all but the last segment, which the section holds. Dropping them unlocks.
    other_guards: Vec<Guard>,
}

#[async_trait]
impl Strategy for Segmented {
    async fn deduct(&self, attempt: Attempt) -> Result<Sale, Error> {
        let claim = self.locked.settings.build_claim(&attempt);
        let deadline = Instant::now() + claim.wait;
        let mut first_choice = self.pick_unchecked(&attempt.sku);
        let mut take_all = false;
        for _ in 0..MAX_PICKS {
            let choice = match first_choice.take() {
                Some(choice) => choice,
                None => self.pick(&attempt, take_all).await?,
            };
            probe::reach(Step::Picked(choice.segments[0])).await;
            // A large order can lose to small ones again and again, so its second attempt locks
            // all.
            take_all |= choice.segments.len() > 1;
            match self.sell_from(choice, &attempt, claim, deadline).await {
                Err(Error::Inventory(SoldOut)) if !self.tries_one_segment => {}
                // A reset has removed the segment.
                Err(Error::Inventory(UnknownSku)) => self.views.invalidate(&attempt.sku),
                sale => return sale,
            }
        }
        Err(Error::Busy)
    }

    /// The number of segments is stored with the item, so all instances agree on it.
    async fn reset(&self, sku: &Identifier, stock: u64) -> Result<(), Error> {
        (self.locked.reset(sku, stock, self.locked.settings.segments)).await?;
        self.views.invalidate(sku);
        Ok(())
    }

    async fn get_counts(&self, sku: &Identifier) -> Result<Counts, Error> {
        let (counts, stock) = self.locked.store.read_segments(sku).await?;
        self.views.refresh(sku, stock);
        Ok(counts)
    }

    fn get_lock_keys(&self, sku: &Identifier) -> Vec<String> {
        let segments = self
            .views
            .get_segment_count(sku)
            .unwrap_or(self.locked.settings.segments);
        self.locked.get_lock_keys(sku, segments)
    }

    async fn check_lock(&self) -> Result<(), Error> {
        self.locked.check_lock().await
    }
}

impl Segmented {
    pub fn new(context: &Context) -> Self {
        Self {
            locked: LockedStock::new(context, Arc::new(context.build_fenced())),
            views: Views::default(),
            tries_one_segment: context.variant == Some(Variant::OneSegment),
        }
    }

    /// A first segment that ignores the stock: the one that a lesson names, or the variant's.
    fn pick_unchecked(&self, sku: &Identifier) -> Option<Choice> {
        let at_random = || fastrand::u16(..self.locked.settings.segments);
        let segment =
            (probe::get_role().first_segment).or(self.tries_one_segment.then(at_random))?;
        Some(Choice::with_segment(
            &self.views.get_or_insert(sku),
            segment,
        ))
    }

    /// Segments that can fill the order, by the cached view. It re-reads them all before it fails.
    async fn pick(&self, attempt: &Attempt, take_all: bool) -> Result<Choice, Error> {
        let view = self.views.get_or_insert(&attempt.sku);
        let quantity = attempt.quantity.into();
        if let Some(choice) = Choice::new(&view, None, quantity, take_all) {
            return Ok(choice);
        }
        let (_, stock) = self.locked.store.read_segments(&attempt.sku).await?;
        Choice::new(&view, Some(stock), quantity, take_all).ok_or(SOLD_OUT)
    }

    /// Every buyer locks in ascending order. If A locked 1 and then 2 while B locked 2 and then 1,
    /// each would wait for the other: a deadlock.
    async fn sell_from(
        &self,
        choice: Choice,
        attempt: &Attempt,
        claim: Claim,
        deadline: Instant,
    ) -> Result<Sale, Error> {
        let LockedStock { store, section, .. } = &self.locked;
        let sku = &attempt.sku;
        let lock = &section.lock;
        let build_claim = || Claim {
            wait: deadline.saturating_duration_since(Instant::now()),
            ..claim
        };
        let (&last, others) = choice
            .segments
            .split_last()
            .expect("a choice has a segment");
        let mut other_guards = Vec::new();
        for &segment in others {
            let name = store.build_lock_name(sku, segment);
            other_guards.push(lock.acquire(&name, build_claim()).await?);
        }
        let record = Box::new(Segments {
            record: store.open_fenced_record(sku, &choice.segments),
            choice,
            other_guards,
        });
        let name = store.build_lock_name(sku, last);
        let record = Coupon::from_role(store, sku).wrap_record(record);
        let record = reentry::wrap_record(record, lock, &name, claim);
        (self
            .locked
            .sell(&name, build_claim(), record, attempt.clone()))
        .await
    }
}

#[async_trait]
impl Record for Segments {
    async fn read(&mut self, last_guard: &Guard) -> Result<u64, Error> {
        let guards: Vec<_> = self.other_guards.iter().chain([last_guard]).collect();
        self.record.read_each(&guards).await?;
        self.choice.record_reading(&self.record.stock);
        Ok(self.record.stock.remaining.iter().sum())
    }

    /// Takes the units from the first segments that have them.
    async fn write(&mut self, last_guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        let mut after = self.record.stock.remaining.clone();
        let mut outstanding = after.iter().sum::<u64>() - remaining;
        let mut sale = Sale::default();
        let mut deducted_segments = Vec::new();
        for (units, &segment) in after.iter_mut().zip(&self.choice.segments) {
            let deducted = outstanding.min(*units);
            *units -= deducted;
            outstanding -= deducted;
            if deducted > 0 {
                sale.remaining += *units;
                deducted_segments.push(segment);
            }
        }
        self.record.write_each(last_guard, after).await?;
        self.choice.record_reading(&self.record.stock);
        sale.segments = Some(deducted_segments);
        Ok(sale)
    }
}
