//! Creating a partition, probing it with a write, and its periodic maintenance.

use serde::Deserialize;

use crate::inventory::Error;
use crate::inventory::domain::{ClockSkew, EntryId, ShopMetadata};
use crate::inventory::storage::msgpack::pack;
use crate::inventory::storage::records::meta::{InitialState, encode_fields};
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{
    Mutation, Operation, Repair, format_known_entry, use_script,
};
use crate::store::ScriptCall;

/// Creates a partition unless it exists. The output is whether it did.
pub struct CreatePartition {
    pub shop: ShopMetadata,
    pub state: InitialState,
}

/// A write that changes no data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    /// Fails wherever an order would.
    Readiness,
    /// Gives the replicas a write to acknowledge, also if Redis is full.
    Replication,
}

/// Records data loss, deletes expired records and trims the stream. It makes the guard's checks itself.
pub struct Sweep {
    pub shop: ShopMetadata,
    /// The state in which the partition is created if Redis lacks it.
    pub state_if_absent: InitialState,
    /// The ledger that it is then bound to.
    pub ledger_id: Option<String>,
    /// An entry that the partition must have, or else it is stopped. `None` in the lab.
    pub known_entry: Option<EntryId>,
    /// A loss that was accepted after this time covers `known_entry`.
    pub loss_accepted_ms: i64,
    pub has_ledger: bool,
    /// The Redis process that counts as verified once it has passed the check of `known_entry`.
    pub admitted_process: Option<String>,
    pub trim_before_ms: i64,
    pub max_replicas: u32,
}

#[derive(Deserialize)]
pub struct SweepOutput {
    pub now_ms: i64,
    pub clock_skew: ClockSkew,
    /// 0 if there is no open hold.
    pub next_expiry_ms: i64,
    pub max_replicas: u32,
    pub retention_ms: u64,
    pub loss_accepted_ms: i64,
    /// Whether Redis lacks `known_entry`, and an operator has accepted that.
    pub is_loss_accepted: bool,
    /// Empty for a shop without a ledger.
    pub process_id: String,
    pub is_process_verified: bool,
    /// Empty if there is none.
    pub ledger_id: String,
    pub is_copy: bool,
    /// Whether Redis refuses writes, as at `maxmemory`.
    pub is_full: bool,
}

impl Operation for CreatePartition {
    type Output = bool;
    const IS_BACKGROUND: bool = true;
    use_script!("create_partition.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(encode_fields(&self.shop, self.state))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<bool, Error> {
        body.deserialize()
    }
}

impl Mutation for Probe {}

impl Repair for Probe {}

impl Operation for Probe {
    type Output = ();
    const IS_BACKGROUND: bool = true;
    use_script!("probe.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call.arg(self == Self::Replication)
    }

    fn decode_reply(_: ReplyBody<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl Operation for Sweep {
    type Output = SweepOutput;
    const IS_BACKGROUND: bool = true;
    use_script!("sweep.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        let mut fields = encode_fields(&self.shop, self.state_if_absent);
        if let Some(ledger_id) = self.ledger_id {
            fields.extend(["ledger".to_owned(), ledger_id]);
        }
        call.arg(pack(&(
            &self.shop.id,
            format_known_entry(self.known_entry),
            fields,
            self.loss_accepted_ms,
            self.has_ledger,
            self.admitted_process.unwrap_or_default(),
            self.trim_before_ms,
            self.max_replicas,
        )))
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<SweepOutput, Error> {
        body.deserialize()
    }
}
