//! Stock records that refuse a holder once they have seen a higher fencing token.
//!
//! The field `fence` holds the highest token so far. A read must bring a higher one, and stores it.
//! A write passes only while its token is still the one stored.
//!
//! A lock's store that loses data can reissue a token. So a refused reader asks its lock for
//! a higher token. The present holder gets one and continues, and a stale holder does not.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;

use super::{Snapshot, StockStore};
use crate::lock::Guard;
use crate::probe::{self, Step};
use crate::store::{Redis, Script, StoreError};
use crate::strategy::{Error, Record, Sale, UNKNOWN_SKU};

static READ: Script = Script::new(include_str!("fenced_read.lua"));
static WRITE: Script = Script::new(include_str!("fenced_write.lua"));

/// Once refused, a live holder is refused again only if a stale one with a higher token reads too.
const MAX_READ_ATTEMPTS: usize = 3;

/// One or more segments of an item, read and written together.
pub struct FencedRecord {
    redis: Redis,
    keys: Vec<String>,
    stamps: Vec<Stamp>,
    /// Their stock at the last read or write.
    pub stock: Snapshot,
}

/// For the next holder in this process: the stamp that the write left for it, and the stock.
struct NextRead(Stamp, Snapshot);

/// A token, and an id that no other holder has: a reset clears the tokens, and they can repeat.
type Stamp = String;

/// Each record that refused a read: its index, and the highest token that it has seen.
type Refusals = Vec<(usize, u64)>;

impl StockStore {
    pub fn open_fenced_record(&self, sku: &str, segments: &[u16]) -> FencedRecord {
        FencedRecord {
            redis: self.redis.clone(),
            keys: segments
                .iter()
                .map(|&segment| self.build_record_key(sku, segment))
                .collect(),
            stamps: Vec::new(),
            stock: Snapshot::default(),
        }
    }
}

impl FencedRecord {
    /// Reads and stamps each segment, under the guard of its own lock.
    pub async fn read_each(&mut self, guards: &[&Guard]) -> Result<(), Error> {
        self.stamps.clear();
        for guard in guards {
            match guard.take_note() {
                Some(NextRead(stamp, stock)) if guards.len() == 1 => {
                    self.stamps = vec![stamp];
                    self.stock = stock;
                    return Ok(());
                }
                Some(NextRead(stamp, _)) => self.stamps.push(stamp),
                None => self.stamps.push(create_stamp(guard.token())),
            }
        }
        for _ in 0..MAX_READ_ATTEMPTS {
            let refusals = self.try_read().await?;
            if refusals.is_empty() {
                return Ok(());
            }
            for (index, highest) in refusals {
                let raised = guards[index].token_above(highest).await;
                match raised.map_err(StoreError::without_effect)? {
                    None => return report_refusal().await,
                    Some(token) => {
                        probe::reach(Step::TokenRaised(token)).await;
                        self.stamps[index] = create_stamp(Some(token));
                    }
                }
            }
        }
        report_refusal().await
    }

    async fn try_read(&mut self) -> Result<Refusals, Error> {
        let reply = self
            .redis
            .eval(READ.with_keys(&self.keys).arg(&self.stamps))
            .await;
        let reply: Option<_> = reply.map_err(StoreError::without_effect)?;
        let (generation, remaining, refusals) = reply.ok_or(UNKNOWN_SKU)?;
        self.stock.generation = generation;
        self.stock.remaining = remaining;
        Ok(refusals)
    }

    /// Writes all the segments, or none if any has seen a higher token.
    ///
    /// If the lock is about to pass straight to another buyer, this stamps the record for that
    /// buyer too, which saves its read.
    pub async fn write_each(&mut self, guard: &Guard, remaining: Vec<u64>) -> Result<(), Error> {
        let successor = guard.successor().filter(|_| self.keys.len() == 1);
        let next_stamp = successor.map(|next| create_stamp(next.token));
        let mut call = WRITE.with_keys(&self.keys).arg(self.stock.generation);
        for (index, stamp) in self.stamps.iter().enumerate() {
            let before = self.stock.remaining[index];
            let after = remaining[index];
            call = call.arg((stamp, after, before - after));
        }
        check_written(self.redis.eval(call.arg(&next_stamp)).await?).await?;
        self.stock.remaining = remaining;
        if let Some(stamp) = next_stamp {
            guard.leave_note(NextRead(stamp, self.stock.clone()));
        }
        Ok(())
    }
}

#[async_trait]
impl Record for FencedRecord {
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error> {
        self.read_each(&[guard]).await?;
        Ok(self.stock.remaining[0])
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        self.write_each(guard, vec![remaining]).await?;
        Ok(Sale::with_remaining(remaining))
    }
}

/// Converts the reply of a write script to a result.
pub(super) async fn check_written(reply: String) -> Result<(), Error> {
    match reply.as_str() {
        "reset" => Err(Error::Reset),
        "overtaken" => report_refusal().await,
        _ => Ok(()),
    }
}

async fn report_refusal() -> Result<(), Error> {
    probe::reach(Step::Refused).await;
    Err(Error::LeaseLost)
}

fn create_stamp(token: Option<u64>) -> Stamp {
    static PROCESS: LazyLock<String> = LazyLock::new(|| uuid::Uuid::new_v4().simple().to_string());
    static HOLDERS: AtomicU64 = AtomicU64::new(0);
    let holder = HOLDERS.fetch_add(1, Ordering::Relaxed);
    format!("{}:{}-{holder}", token.unwrap_or_default(), *PROCESS)
}
