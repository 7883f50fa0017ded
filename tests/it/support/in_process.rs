//! Opens a shop in the test's own process.

use stocklock::inventory::{
    AuditReport, Auditor, BackgroundTasks, DurabilityPolicy, PendingShop, RedisIdentity,
    RestoreOptions, Restorer, Settings, Shop, ShopConfig,
};
use stocklock::store::{Postgres, Redis};

pub struct Stores {
    redis_url: String,
    postgres_url: Option<String>,
    settings: Settings,
}

impl Stores {
    /// The shop's namespace is `shop`.
    pub fn new(redis_url: &str, postgres_url: Option<String>, partition_count: u8) -> Self {
        let settings = Settings {
            namespace: "shop".into(),
            durability: DurabilityPolicy {
                is_disposable: true,
                ..DurabilityPolicy::default()
            },
            config: ShopConfig {
                partition_count: Some(partition_count),
                ..ShopConfig::default()
            },
            redis_identity: RedisIdentity::default(),
        };
        Self {
            redis_url: redis_url.to_owned(),
            postgres_url,
            settings,
        }
    }

    pub async fn start_shop(&self) -> (Shop, BackgroundTasks) {
        let shop =
            PendingShop::open(&self.open_redis(), self.open_postgres(), &self.settings).await;
        shop.unwrap().start(ToString::to_string).await.unwrap()
    }

    pub async fn audit_shop(&self) -> AuditReport {
        let auditor = Auditor::open(&self.open_redis(), self.open_postgres(), &self.settings).await;
        auditor.unwrap().audit_shop().await.unwrap()
    }

    pub async fn open_restorer(&self) -> Restorer {
        Restorer::open(
            &self.open_redis(),
            self.open_postgres(),
            &self.settings,
            RestoreOptions::default(),
        )
        .await
        .unwrap()
    }

    /// Also asserts that every audit until then is clean.
    pub async fn wait_until_exported(&self) {
        super::wait_until("the ledger to catch up", async || {
            let report = self.audit_shop().await;
            assert_eq!(report.problems, [""; 0]);
            report.awaiting_ledger == Some(0)
        })
        .await;
    }

    fn open_redis(&self) -> Redis {
        Redis::open(&self.redis_url).unwrap()
    }

    fn open_postgres(&self) -> Option<Postgres> {
        Some(Postgres::open(self.postgres_url.as_ref()?, 2).unwrap())
    }
}
