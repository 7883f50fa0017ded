//! The writes that rebuild a partition, or restart it after a loss.

use super::records::{Record, RecordKind, flatten_records};
use crate::inventory::Error;
use crate::inventory::domain::ShopMetadata;
use crate::inventory::storage::records::meta::{InitialState, encode_fields};
use crate::inventory::storage::reply::ReplyBody;
use crate::inventory::storage::script::{Operation, Repair, use_script};
use crate::store::ScriptCall;

/// One step of a rebuild. The output is false if the pause token is not `expected_token`.
pub struct RestoreStep {
    pub expected_token: String,
    pub next_token: String,
    pub action: RestoreAction,
}

pub enum RestoreAction {
    /// Stops the partition's sales, and any other restore of it.
    Pause,
    ClearStream {
        shop: ShopMetadata,
        trimmed_ms: i64,
    },
    /// Deletes everything that is derived from the events.
    ClearTables,
    Write(RecordKind, Vec<Record>),
    /// Keeps the partition stopped until a loss is accepted.
    Stop,
    Resume,
}

/// Restarts a partition without the changes and the keys that it has lost.
pub struct AcceptLoss;

/// Rebuilds the index of the stream's segments, if it is lost. The output is whether it was.
pub struct IndexSegments;

impl Repair for RestoreStep {}

impl Operation for RestoreStep {
    type Output = bool;
    const IS_BACKGROUND: bool = false;
    use_script!("restore.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        let call = call.arg((self.expected_token, self.next_token));
        match self.action {
            RestoreAction::Pause => call.arg("pause"),
            RestoreAction::ClearStream { shop, trimmed_ms } => call.arg((
                "clear_stream",
                trimmed_ms,
                encode_fields(&shop, InitialState::Running),
            )),
            RestoreAction::ClearTables => call.arg("clear_tables"),
            RestoreAction::Write(kind, records) => {
                call.arg((kind.as_str(), flatten_records(records)))
            }
            RestoreAction::Stop => call.arg("stop"),
            RestoreAction::Resume => call.arg("resume"),
        }
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<bool, Error> {
        body.deserialize()
    }
}

impl Repair for AcceptLoss {}

impl Operation for AcceptLoss {
    type Output = ();
    const IS_BACKGROUND: bool = false;
    use_script!("accept_loss.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call
    }

    fn decode_reply(_: ReplyBody<'_>) -> Result<(), Error> {
        Ok(())
    }
}

impl Repair for IndexSegments {}

impl Operation for IndexSegments {
    type Output = bool;
    const IS_BACKGROUND: bool = false;
    use_script!("index_segments.lua");

    fn add_arguments(self, call: ScriptCall) -> ScriptCall {
        call
    }

    fn decode_reply(body: ReplyBody<'_>) -> Result<bool, Error> {
        body.deserialize()
    }
}
