//! Measures the processor time of each process.

use std::iter::Sum;

use redis::InfoDict;
use serde::Serialize;
use stocklock::harness::servers::RedisServer;

/// The unit of `/proc`'s times, on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds, of all threads together.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct ProcessorTime {
    pub user: f64,
    pub kernel: f64,
}

/// The time of each process of a candidate. Only Redis's is known on a system without `/proc`.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Usage {
    pub instances: Option<ProcessorTime>,
    /// The server that has the stock.
    pub redis: ProcessorTime,
    pub driver: Option<ProcessorTime>,
}

impl ProcessorTime {
    pub fn read_from_process(id: u32) -> Option<Self> {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // The program's name may hold spaces. `utime` and `stime` are the 12th and 13th fields after it.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
        let mut seconds = || Some(fields.next()?.parse::<f64>().ok()? / TICKS_PER_SECOND);
        Some(Self {
            user: seconds()?,
            kernel: seconds()?,
        })
    }

    pub async fn read_from_redis(server: &RedisServer) -> anyhow::Result<Self> {
        let info: InfoDict = server.query(&["INFO", "cpu"]).await?;
        let seconds = |field| {
            info.get(field)
                .ok_or_else(|| anyhow::anyhow!("INFO has no {field}"))
        };
        Ok(Self {
            user: seconds("used_cpu_user")?,
            kernel: seconds("used_cpu_sys")?,
        })
    }

    pub fn total(self) -> f64 {
        self.user + self.kernel
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            user: self.user - earlier.user,
            kernel: self.kernel - earlier.kernel,
        }
    }
}

impl Sum for ProcessorTime {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::default(), |sum, time| Self {
            user: sum.user + time.user,
            kernel: sum.kernel + time.kernel,
        })
    }
}

impl Usage {
    pub fn since(self, earlier: Self) -> Self {
        let since = |now: Option<ProcessorTime>, then: Option<_>| Some(now?.since(then?));
        Self {
            instances: since(self.instances, earlier.instances),
            redis: self.redis.since(earlier.redis),
            driver: since(self.driver, earlier.driver),
        }
    }
}
