//! Sends the steps of one partition's restore, buffered and pipelined.
//!
//! Each step replaces a token in Redis. So a restore stops if another has taken over, or if a
//! failover has undone a step.

use std::collections::HashMap;

use futures_util::future::BoxFuture;

use crate::inventory::Error;
use crate::inventory::durability::RepairPartition;
use crate::inventory::error::Fault;
use crate::inventory::prefetch::start_request;
use crate::inventory::storage::{
    MAX_RECORDS_PER_CALL, Record, RecordKind, RestoreAction, RestoreStep,
};

const MAX_STEP_BYTES: usize = 1 << 20;

/// Where a restore reads the events. It starts each token, so that a repeat can tell what was interrupted.
#[derive(Clone, Copy)]
pub(super) enum EventSource {
    Ledger,
    Stream,
}

pub(super) struct RestoreSession<'a> {
    partition: &'a RepairPartition,
    source: EventSource,
    /// The token that the last step wrote.
    token: String,
    buffers: HashMap<RecordKind, Buffer>,
    /// Redis runs this step while the next is prepared.
    step_in_flight: Option<BoxFuture<'a, Result<(), Error>>>,
}

#[derive(Default)]
struct Buffer {
    records: Vec<Record>,
    byte_count: usize,
}

impl EventSource {
    fn get_token_prefix(self) -> &'static str {
        match self {
            Self::Ledger => "restoring",
            Self::Stream => "rebuilding",
        }
    }

    pub fn has_written(self, token: &str) -> bool {
        token.starts_with(self.get_token_prefix())
    }
}

impl<'a> RestoreSession<'a> {
    pub fn new(partition: &'a RepairPartition, source: EventSource) -> Self {
        Self {
            partition,
            source,
            token: String::new(),
            buffers: HashMap::new(),
            step_in_flight: None,
        }
    }

    /// Stops the partition's sales, and any other restore of it.
    pub async fn pause(partition: &'a RepairPartition, source: EventSource) -> Result<Self, Error> {
        let mut session = Self::new(partition, source);
        session.run_step(RestoreAction::Pause).await?;
        Ok(session)
    }

    pub async fn write_record(&mut self, record: Record) -> Result<(), Error> {
        let kind = record.kind;
        let buffer = self.buffers.entry(kind).or_default();
        buffer.byte_count += record.value.len();
        buffer.records.push(record);
        if buffer.records.len() < MAX_RECORDS_PER_CALL && buffer.byte_count < MAX_STEP_BYTES {
            return Ok(());
        }
        let records = self.buffers.remove(&kind).unwrap_or_default().records;
        self.start_step(RestoreAction::Write(kind, records)).await
    }

    pub async fn flush_buffers(&mut self) -> Result<(), Error> {
        for (kind, buffer) in std::mem::take(&mut self.buffers) {
            self.run_step(RestoreAction::Write(kind, buffer.records))
                .await?;
        }
        Ok(())
    }

    pub async fn resume_sales(mut self) -> Result<(), Error> {
        self.run_step(RestoreAction::Resume).await
    }

    pub async fn run_step(&mut self, action: RestoreAction) -> Result<(), Error> {
        self.start_step(action).await?;
        self.finish_step().await
    }

    async fn start_step(&mut self, action: RestoreAction) -> Result<(), Error> {
        let next_token = format!(
            "{} {}",
            self.source.get_token_prefix(),
            uuid::Uuid::new_v4()
        );
        let step = RestoreStep {
            expected_token: std::mem::replace(&mut self.token, next_token.clone()),
            next_token,
            action,
        };
        self.finish_step().await?;
        let partition = self.partition;
        let request = async move {
            match partition.commit(step).await? {
                true => Ok(()),
                false => Err(Fault::RestoreSuperseded.into()),
            }
        };
        self.step_in_flight = Some(start_request(request).await);
        Ok(())
    }

    async fn finish_step(&mut self) -> Result<(), Error> {
        match self.step_in_flight.take() {
            Some(step) => step.await,
            None => Ok(()),
        }
    }
}
