//! A stock record that is read and written with plain commands, as `redis-cli MONITOR` shows.
//!
//! Nothing here guards against other buyers: the write replaces whatever is there.

use async_trait::async_trait;
use redis::Cmd;

use super::StockStore;
use crate::lock::Guard;
use crate::store::{Redis, Script, StoreError};
use crate::strategy::{Error, Record, Sale, UNKNOWN_SKU};

/// Undoes the write of a sale that read before a reset and wrote after it. `ARGV` is the generation
/// at the time of the write, and the units that it sold.
static UNDO_WRITE: Script = Script::new(
    r"
    local record = redis.call('HMGET', KEYS[1], 'generation', 'stocked')
    if not record[1] then return redis.call('DEL', KEYS[1]) end
    if record[1] ~= ARGV[1] then return 0 end
    local sold = redis.call('HINCRBY', KEYS[1], 'sold', -ARGV[2])
    redis.call('HSET', KEYS[1], 'remaining', math.max(0, record[2] - sold))
    return redis.call('HDEL', KEYS[1], 'based_on')",
);

pub struct PlainRecord {
    pub(super) redis: Redis,
    pub key: String,
    pub(super) last_read: LastRead,
}

#[derive(Clone, Copy, Default)]
pub(super) struct LastRead {
    pub remaining: u64,
    pub generation: u64,
}

impl StockStore {
    pub fn open_plain_record(&self, sku: &str) -> PlainRecord {
        PlainRecord {
            redis: self.redis.clone(),
            key: self.build_record_key(sku, 0),
            last_read: LastRead::default(),
        }
    }
}

impl PlainRecord {
    pub async fn get(&mut self) -> Result<u64, Error> {
        let fields = self.redis.query(&self.key, self.build_read_command()).await;
        let fields: [Option<u64>; 3] = fields.map_err(StoreError::without_effect)?;
        let units = self.apply_read_reply(fields);
        if matches!(units, Err(Error::Reset)) {
            // The sale that should undo its write may have crashed. It then stays sold.
            let repair = UNDO_WRITE
                .with_keys(&[&self.key])
                .arg((fields[1].unwrap_or(0), 0));
            self.redis
                .eval::<()>(repair)
                .await
                .map_err(StoreError::without_effect)?;
        }
        units
    }

    /// `HSET` is the write that can lose an update. The rest of the transaction counts the sale for
    /// the audit, and detects a reset.
    pub async fn set(&mut self, remaining: u64) -> Result<(), Error> {
        let key = &*self.key;
        let generation = self.last_read.generation;
        let units = self.last_read.remaining - remaining;
        let mut write = redis::cmd("HSET");
        write.arg((key, "remaining", remaining, "based_on", generation));
        let commands = [
            write,
            Cmd::hincr(key, "sold", units),
            Cmd::hget(key, "generation"),
        ];
        let (_, _, current_generation): (u64, u64, Option<u64>) =
            self.redis.transaction(key, commands).await?;
        if current_generation.unwrap_or(0) != generation {
            let undo = UNDO_WRITE
                .with_keys(&[key])
                .arg((current_generation.unwrap_or(0), units));
            self.redis.eval::<()>(undo).await?;
            return Err(Error::Reset);
        }
        self.last_read.remaining = remaining;
        Ok(())
    }

    pub fn build_read_command(&self) -> Cmd {
        Cmd::hmget(&self.key, &["remaining", "generation", "based_on"])
    }

    /// Stores the reply to [`build_read_command`](Self::build_read_command), and returns the units.
    pub fn apply_read_reply(&mut self, fields: [Option<u64>; 3]) -> Result<u64, Error> {
        let [remaining, generation, based_on] = fields;
        let remaining = remaining.ok_or(UNKNOWN_SKU)?;
        let generation = generation.unwrap_or(0);
        // `remaining` comes from a sale that began before a reset, and is about to be undone.
        if based_on.is_some_and(|based_on| based_on != generation) {
            return Err(Error::Reset);
        }
        self.last_read = LastRead {
            remaining,
            generation,
        };
        Ok(remaining)
    }
}

/// If the lock passes straight to the next buyer in this process, so does the stock just written.
#[async_trait]
impl Record for PlainRecord {
    async fn read(&mut self, guard: &Guard) -> Result<u64, Error> {
        let Some(last_read) = guard.take_note() else {
            return self.get().await;
        };
        self.last_read = last_read;
        Ok(self.last_read.remaining)
    }

    async fn write(&mut self, guard: &Guard, remaining: u64) -> Result<Sale, Error> {
        self.set(remaining).await?;
        guard.leave_note(self.last_read);
        Ok(Sale::with_remaining(remaining))
    }
}
