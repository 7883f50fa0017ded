//! Checks that a partition and a ledger belong together.

use super::client::{Ledger, LedgerPosition};
use super::writer_rule::{RedisIdentity, Role};
use crate::inventory::storage::{Description, PartitionReader};
use crate::inventory::{AdmissionError, Error};

pub struct Comparison {
    pub position: LedgerPosition,
    /// Its `has_entry` is whether Redis has the ledger's last entry.
    pub redis: Description,
    /// Whether the ledger has another shop under this prefix.
    pub is_foreign: bool,
    /// What Redis is to the ledger, and the names by which that was decided.
    pub role: Role,
    pub redis_names: Vec<String>,
    /// An error if the two must not be used together.
    pub result: Result<(), AdmissionError>,
}

impl Comparison {
    pub async fn read(
        partition: &impl PartitionReader,
        ledger: &Ledger,
        shop_id: &str,
    ) -> Result<Self, Error> {
        let is_foreign = |position: &LedgerPosition| match &position.registration {
            Some(registration) => registration.shop.id != shop_id,
            None => {
                position.has_events
                    && !partition
                        .legacy_format()
                        .is_some_and(|format| format.owns_unregistered_rows())
            }
        };
        let position = ledger.read_position(partition.number()).await?;
        let redis = partition.describe(position.cursor).await?;
        let mut result = check_pair(&position, &redis, is_foreign(&position));
        if result.is_err() {
            // Another instance may have exported and trimmed between the two reads.
            let position = ledger.read_position(partition.number()).await?;
            result = check_pair(&position, &redis, is_foreign(&position));
        }
        let redis_names = ledger.redis_identity().list_names(redis.list_server_ids());
        Ok(Self {
            role: decide_role(&position, &redis, &redis_names, ledger.redis_identity()),
            redis_names,
            is_foreign: is_foreign(&position),
            position,
            redis,
            result,
        })
    }

    /// Makes this Redis the active writer, under all its names. Returns the epoch, or `None` if the
    /// writer has changed since the comparison.
    pub async fn claim_ledger(&self, ledger: &Ledger, partition: u8) -> Result<Option<i64>, Error> {
        // A replica has its primary's replication id, but its address must not become the writer's.
        if self.redis.is_replica {
            return Ok(None);
        }
        let old = &self.position.writer;
        let mut new = old.with_active_writer(
            &self.redis_names,
            !ledger.redis_identity().has_all_addresses,
        );
        new.epoch = new.epoch.max(self.redis.meta.get_writer_epoch());
        Ok(ledger
            .replace_writer(partition, old, &new)
            .await?
            .then_some(new.epoch))
    }
}

fn decide_role(
    position: &LedgerPosition,
    redis: &Description,
    names: &[String],
    identity: &RedisIdentity,
) -> Role {
    let writer = &position.writer;
    let is_up_to_date = redis.has_entry && redis.meta.get_missing_entry().is_none();
    // The ledger has been rolled back to before this Redis became the writer.
    let has_later_epoch = redis.meta.get_writer_epoch() > writer.epoch;
    // A replica that was promoted by hand has a new address.
    let is_successor =
        redis.has_entry && writer.is_active(&identity.format_name(&redis.former_primary));
    let role = match writer.get_role(names) {
        _ if has_later_epoch => Role::Candidate,
        Role::Other if is_successor => Role::Candidate,
        // An older version recorded no writer, and that one may still be selling.
        Role::Candidate if position.has_events && !is_up_to_date => Role::Other,
        role => role,
    };
    // Only a take-over ends the state of a copy.
    if role.is_writer() && redis.meta.is_copy() {
        Role::Other
    } else {
        role
    }
}

fn check_pair(
    position: &LedgerPosition,
    redis: &Description,
    is_foreign: bool,
) -> Result<(), AdmissionError> {
    let ledger_id = position
        .registration
        .as_ref()
        .map(|registration| &*registration.ledger_id);
    if redis
        .meta
        .get_ledger_id()
        .is_some_and(|bound_id| Some(bound_id) != ledger_id)
    {
        Err(AdmissionError::OtherLedger)
    } else if is_foreign {
        Err(AdmissionError::ForeignLedger)
    } else if position.cursor.ms < redis.trimmed_ms {
        Err(AdmissionError::LedgerBehind)
    } else {
        Ok(())
    }
}
