//! For the `stale-reader` lesson: fencing as it is often taught, which checks only the write.
//!
//! A (token 1) and B (token 2) both read 100. A writes 99, then B writes 99. The tokens of the
//! writes go up, so both pass, and an update is lost.

use std::sync::Arc;

use async_trait::async_trait;

use super::fenced::check_written;
use super::{PlainRecord, StockStore};
use crate::lock::{Claim, Guard, Lock, LockError, Properties};
use crate::store::{Script, StoreError};
use crate::strategy::{Error, Record, Sale};

/// `ARGV` is the generation that was read, the token, the new remaining units and the units sold.
static WRITE_UNLESS_LOWER: Script = Script::new(
    r"
    local record = redis.call('HMGET', KEYS[1], 'generation', 'last_writer')
    if (record[1] or '0') ~= ARGV[1] then return 'reset' end
    if tonumber(ARGV[2]) < tonumber(record[2] or 0) then return 'overtaken' end
    redis.call('HSET', KEYS[1], 'remaining', ARGV[3], 'last_writer', ARGV[2])
    redis.call('HINCRBY', KEYS[1], 'sold', ARGV[4])
    return 'written'",
);

pub struct UncheckedRead(PlainRecord);

/// A lock whose holder relies on the token alone, and never checks whether its lease is lost.
pub struct WithoutLossDetection(pub Arc<dyn Lock>);

impl StockStore {
    pub fn open_unchecked_read_record(&self, sku: &str) -> UncheckedRead {
        UncheckedRead(self.open_plain_record(sku))
    }
}

#[async_trait]
impl Record for UncheckedRead {
    /// The mistake: the read does not present its token.
    async fn read(&mut self, _: &Guard) -> Result<u64, Error> {
        self.0.get().await
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        let PlainRecord {
            redis,
            key,
            last_read,
        } = &self.0;
        let token = guard.token().unwrap_or(0);
        let sold = last_read.remaining - remaining;
        let call = WRITE_UNLESS_LOWER.with_keys(&[key]);
        let call = call.arg((last_read.generation, token, remaining, sold));
        check_written(redis.eval(call).await?).await?;
        Ok(Sale::with_remaining(remaining))
    }
}

#[async_trait]
impl Lock for WithoutLossDetection {
    fn properties(&self) -> Properties {
        self.0.properties()
    }

    async fn acquire(&self, name: &str, claim: Claim) -> Result<Guard, LockError> {
        Ok(self.0.acquire(name, claim).await?.without_loss_detection())
    }

    async fn clear(&self, name: &str) -> Result<(), StoreError> {
        self.0.clear(name).await
    }
}
