//! Runs operations on one partition. It applies no policy: `durability` decides what may be written.

use std::sync::Arc;

use redis::Value;

use super::keys::{build_script_keys, get_slot};
use super::legacy::LegacyFormat;
use super::records::meta::MetaEdit;
use super::reply::{Reply, ReplyBody};
use super::script::{Access, Operation};
use crate::inventory::Error;
use crate::store::{Acknowledgements, Redis, ScriptCall};

#[derive(Clone)]
pub struct PartitionStore {
    number: u8,
    keys: Arc<[String; 2]>,
    redis: Redis,
    background_redis: Redis,
    legacy_format: Option<&'static dyn LegacyFormat>,
}

impl PartitionStore {
    /// All partitions of a shop that has `partition_count`.
    pub fn create_all(
        redis: &Redis,
        namespace: &str,
        partition_count: u8,
        legacy_format: Option<&'static dyn LegacyFormat>,
    ) -> Vec<Self> {
        let create_store = |number| Self {
            number,
            keys: Arc::new(build_script_keys(
                namespace,
                get_slot(number, partition_count),
            )),
            redis: redis.clone(),
            background_redis: redis.without_metrics(),
            legacy_format,
        };
        (0..partition_count).map(create_store).collect()
    }

    pub fn number(&self) -> u8 {
        self.number
    }

    pub fn legacy_format(&self) -> Option<&'static dyn LegacyFormat> {
        self.legacy_format
    }

    pub fn is_cluster(&self) -> bool {
        self.redis.is_cluster()
    }

    pub fn get_connection_generation(&self) -> Option<u64> {
        self.redis.get_connection_generation(self.routing_key())
    }

    /// A key that routes a command to this partition's primary.
    pub fn routing_key(&self) -> &str {
        &self.keys[0]
    }

    /// Runs an operation without waiting for replicas. No caller relies on its effect, if it has
    /// one, so a failure is never reported as an unknown outcome.
    pub async fn execute<O: Operation>(
        &self,
        operation: O,
        access: Access<'_>,
    ) -> Result<Reply<O::Output>, Error> {
        let call = self.build_call(operation, access, false);
        let reply = match self.select_redis::<O>().eval(call).await {
            Ok(value) => self.decode_reply::<O>(&value, false),
            Err(error) => Err(error.into()),
        };
        reply.map_err(Error::without_effect)
    }

    /// Runs an operation, and then waits for `replica_count` replicas. The reply's `is_replicated`
    /// is whether that many acknowledged it.
    pub async fn commit<O: Operation>(
        &self,
        operation: O,
        access: Access<'_>,
        replica_count: u32,
    ) -> Result<(Reply<O::Output>, Acknowledgements), Error> {
        let call = self.build_call(operation, access, true);
        let (value, acknowledgements) =
            self.select_redis::<O>().commit(call, replica_count).await?;
        let reply = self.decode_reply::<O>(&value, acknowledgements.count >= replica_count)?;
        Ok((reply, acknowledgements))
    }

    pub async fn edit_meta(&self, edit: MetaEdit<'_>) -> Result<(), Error> {
        let key = self.routing_key();
        Ok(self
            .background_redis
            .query(key, edit.to_command(key))
            .await?)
    }

    fn select_redis<O: Operation>(&self) -> &Redis {
        match O::IS_BACKGROUND {
            true => &self.background_redis,
            false => &self.redis,
        }
    }

    fn build_call<O: Operation>(
        &self,
        operation: O,
        access: Access<'_>,
        is_write: bool,
    ) -> ScriptCall {
        operation.add_arguments(O::get_script().start_call(&self.keys, access, is_write))
    }

    fn decode_reply<O: Operation>(
        &self,
        value: &Value,
        is_replicated: bool,
    ) -> Result<Reply<O::Output>, Error> {
        let body = ReplyBody::parse(value, self.number, self.legacy_format)?;
        Ok(Reply {
            newest_entry: body.newest_entry,
            is_replicated,
            output: O::decode_reply(body)?,
        })
    }
}
