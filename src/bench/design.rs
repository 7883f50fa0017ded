//! What a reader must know about a row's design to compare its speed.

use serde::{Deserialize, Serialize};

use super::plan::{Workload, is_shop};
use crate::harness::deployment::StoreInfo;
use crate::strategy::{self, Phase, Server};

/// Each is `None` for an external service, whose strategy names may mean anything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Design {
    /// The name of the server that has the stock.
    pub stock_in: Option<String>,
    /// When that server writes to disk.
    pub durability: Option<String>,
    /// Whether that is before each response.
    pub syncs: Option<bool>,
    /// Whether the work comes between the read and the write. Also `None` if there is no work.
    pub work_inside_lock: Option<bool>,
    /// The lessons that break it. Also `None` for the shop, which is not in the matrix.
    pub matrix_failures: Option<Vec<String>>,
}

impl Design {
    pub(super) fn describe(name: &str, workload: Workload, stores: &[StoreInfo]) -> Self {
        let row = strategy::find(name).ok();
        let names: &[&str] = match row.map_or(Server::Redis, |row| row.stock_server) {
            Server::Postgres => &["Postgres"],
            Server::Mysql => &["MySQL", "MariaDB"],
            _ => &["Redis", "Valkey"],
        };
        let store = stores.iter().find(|it| names.contains(&&*it.name));
        let has_work = !is_shop(name) && (workload.work_ms > 0.0 || workload.slow_ms.is_some());
        Self {
            stock_in: store.map(|it| it.name.clone()),
            durability: store.and_then(|it| it.durability.clone()),
            syncs: store.and_then(StoreInfo::syncs),
            work_inside_lock: row
                .filter(|_| has_work)
                .map(|row| row.find_step_index(Phase::Work) != Some(0)),
            matrix_failures: row.map(|row| {
                row.list_failures(workload.keys)
                    .into_iter()
                    .map(String::from)
                    .collect()
            }),
        }
    }
}
