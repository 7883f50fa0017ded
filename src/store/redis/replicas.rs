//! Scripts that are followed by `WAIT`, which covers only the calling connection's own writes.

use std::time::Duration;

use redis::{FromRedisValue, InfoDict, Value};

use super::discovery::Address;
use super::{Redis, Request, ScriptCall, decode};
use crate::store::StoreError;

/// The timeout of `WAIT`. Well under the reply timeout.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(1);

/// A replica acknowledges every second, even when nothing is written.
const MAX_LAG_SECONDS: u64 = 2;

/// A replica as its primary lists it.
#[derive(Debug, Clone)]
pub struct Replica {
    pub address: Address,
    /// Whether it has finished its sync.
    pub is_online: bool,
    /// Whether it is online and has acknowledged recently. A frozen replica stays listed for a minute.
    pub is_responsive: bool,
    /// The replication offset that it has acknowledged.
    pub offset: u64,
}

/// Which replicas have everything that a script saw.
#[derive(Default)]
pub struct Acknowledgements {
    /// The result of `WAIT`.
    pub count: u32,
    pub acknowledged: Vec<Replica>,
    /// The other attached replicas.
    pub pending: Vec<Replica>,
}

impl Replica {
    /// Reads the `replication` section of a primary's `INFO`.
    pub fn parse_all(info: &InfoDict) -> Vec<Self> {
        let count: u32 = info.get("connected_slaves").unwrap_or(0);
        let lines = (0..count).filter_map(|number| info.get::<String>(&format!("slave{number}")));
        lines.filter_map(|line| Self::parse(&line)).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let get_field = |name| {
            line.split(',')
                .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
        };
        let parse_number = |name| {
            get_field(name)
                .and_then(|value| value.parse::<u64>().ok())
                .unwrap_or(0)
        };
        let is_online = get_field("state") == Some("online");
        let replica = Self {
            address: (get_field("ip")?.to_owned(), parse_number("port") as u16),
            is_online,
            is_responsive: is_online && parse_number("lag") <= MAX_LAG_SECONDS,
            offset: parse_number("offset"),
        };
        // Managed services list replicas without a port. So is a backup by `redis-cli --rdb`, which
        // never acknowledges anything.
        (replica.address.1 > 0 || replica.offset > 0).then_some(replica)
    }
}

impl Acknowledgements {
    /// `replies` are those of the commands that [`Redis::commit`] appends.
    fn parse(replies: &[Value]) -> Option<Self> {
        let [before, increment, Value::Int(count), after] = replies else {
            return None;
        };
        let parse_info = |reply| InfoDict::from_redis_value_ref(reply).ok();
        let write_offset = parse_info(before)?
            .get("master_repl_offset")
            .unwrap_or(u64::MAX);
        let (acknowledged, pending) = Replica::parse_all(&parse_info(after)?)
            .into_iter()
            .partition::<Vec<_>, _>(|replica| replica.is_online && replica.offset >= write_offset);
        let count = match increment {
            Value::Int(_) => u32::try_from(*count).ok()?,
            // A full Redis refuses the increment, so `WAIT` may have had no write to wait for.
            _ => u32::try_from(*count).ok()?.min(acknowledged.len() as u32),
        };
        Some(Self {
            count,
            acknowledged,
            pending,
        })
    }
}

impl Redis {
    /// Runs a script whose first key is a hash, then waits until `replica_count` replicas have
    /// caught up.
    ///
    /// A script that only reports an earlier write makes none, so this increments the hash's field
    /// `commits`. `INFO` gives the script's replication offset, and afterwards each replica's.
    pub(crate) async fn commit<T: FromRedisValue>(
        &self,
        call: ScriptCall,
        replica_count: u32,
    ) -> Result<(T, Acknowledgements), StoreError> {
        let mut request = Request::new(&call.first_key, call.cmd, Some(call.source));
        if replica_count > 0 {
            request.pipeline.cmd("INFO").arg("replication");
            request.pipeline.hincr(&call.first_key, "commits", 1);
            request.append_wait(replica_count);
            request.pipeline.cmd("INFO").arg("replication");
        }
        let mut replies = self.send(&request).await?;
        let acknowledgements = Acknowledgements::parse(&replies[1..]).unwrap_or_default();
        if acknowledgements.count < replica_count {
            // The replicas may be following a new primary.
            self.invalidate_route(&call.first_key);
        }
        Ok((decode(replies.swap_remove(0))?, acknowledgements))
    }

    /// Runs a script that writes, then waits for `replicas` replicas. Returns the script's reply,
    /// and how many acknowledged it: `None` if the server lacks or forbids `WAIT`.
    pub(crate) async fn eval_and_wait<T: FromRedisValue>(
        &self,
        call: ScriptCall,
        replicas: u32,
    ) -> Result<(T, Option<u32>), StoreError> {
        let mut request = Request::new(&call.first_key, call.cmd, Some(call.source));
        request.append_wait(replicas);
        let mut replies = self.send(&request).await?;
        let acknowledged = match replies.remove(1) {
            Value::ServerError(error) if matches!(error.code(), "ERR" | "NOPERM") => None,
            reply => Some(decode(reply)?),
        };
        if acknowledged == Some(0) {
            self.invalidate_route(&call.first_key);
        }
        Ok((decode(replies.remove(0))?, acknowledged))
    }
}

impl Request<'_> {
    fn append_wait(&mut self, replicas: u32) {
        let wait = self.pipeline.cmd("WAIT");
        wait.arg((replicas, REPLICA_TIMEOUT.as_millis()));
        self.is_blocking = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_without_a_port_counts_and_a_backup_does_not() {
        let info = "connected_slaves:2\n\
                    slave0:ip=10.0.0.1,port=0,state=online,offset=0,lag=0\n\
                    slave1:ip=10.0.0.2,port=0,state=online,offset=812,lag=1";
        let [replica] = &Replica::parse_all(&InfoDict::new(info))[..] else {
            panic!("not one replica")
        };
        assert_eq!(
            (&*replica.address.0, replica.is_responsive),
            ("10.0.0.2", true)
        );
    }
}
