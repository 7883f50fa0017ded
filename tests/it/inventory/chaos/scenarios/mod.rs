//! The fault scenarios of a sale.

mod overlap;

use fastrand::Rng;
use stocklock::harness::backup::Backup;
use stocklock::harness::faults::Fault;
use stocklock::harness::proxy::Direction;
use stocklock::harness::servers::{Host, RedisServer};
use stocklock::process::{Process, wait_for};

use super::buyers::BUYERS;
use super::lab::ProxiedInstance;
use super::sale::Sale;
use super::sequence::Step;
use super::store::{Shard, Store, wait_for_promotion};

/// Every kill is a SIGKILL. The seed decides whether a lost server is killed or paused.
#[derive(Debug, Clone)]
pub enum Scenario {
    KillInstance,
    KillPostgres,
    KillRedis,
    DropRepliesToBuyers,
    DropRepliesFromRedis,
    MoveSlot,
    /// An old backup is loaded, and `restore` is run.
    RestoreBackup,
    /// In these three, a whole round is sold before the server recovers.
    LosePrimary,
    LoseReplica,
    LoseSentinel,
    /// An instance reaches one shard and nothing else: no sentinel, and no other node.
    PartitionInstanceFromMonitors,
    /// The primary and an instance are partitioned from the rest, which keep selling.
    IsolatePrimary,
    /// The primary, a replica, an instance and a sentinel are partitioned from the rest.
    SplitShard,
    /// A generated sequence of faults that overlap.
    Overlap(Vec<Step>),
}

/// The targets of a scenario's faults.
pub struct ScenarioRunner<'a> {
    sale: &'a Sale,
    shard: Shard<'a>,
    target: &'a ProxiedInstance,
    sentinel: Option<&'a RedisServer>,
    should_pause: bool,
}

impl Scenario {
    /// The number of rounds of orders that the scenario needs.
    pub fn round_count(&self) -> u64 {
        match self {
            Self::RestoreBackup
            | Self::LosePrimary
            | Self::LoseReplica
            | Self::LoseSentinel
            | Self::IsolatePrimary => 3,
            Self::Overlap(steps) => {
                let has_round = |step: &&Step| matches!(step, Step::Inject(_) | Step::Heal(_));
                steps.iter().filter(has_round).count() as u64
            }
            _ => 1,
        }
    }
}

impl<'a> ScenarioRunner<'a> {
    pub async fn new(sale: &'a Sale, rng: &mut Rng) -> Self {
        let shard = sale.lab.store.pick_healthy_shard(rng).await;
        sale.lab.wait_until_ready().await;
        Self {
            sale,
            shard,
            target: rng.choice(&sale.lab.instances).unwrap(),
            // A sentinel that was paused is passive for 30 s (TILT mode), and a quorum needs two.
            sentinel: sale.lab.store.sentinels().first(),
            should_pause: rng.bool(),
        }
    }

    pub async fn run_scenario(&self, scenario: &Scenario) {
        let lab = &self.sale.lab;
        let Shard {
            primary,
            replicas,
            key,
        } = &self.shard;
        match (scenario, &lab.store) {
            (Scenario::KillInstance, _) => {
                self.inject_within_round(Fault::Kill(self.target.instance.process()))
                    .await
            }
            (Scenario::KillPostgres, _) => {
                self.inject_within_round(Fault::Kill(lab.postgres.process()))
                    .await
            }
            (Scenario::KillRedis, _) => {
                self.inject_within_round(Fault::Kill(primary.process()))
                    .await
            }
            (Scenario::DropRepliesToBuyers, _) => {
                self.inject_within_round(Fault::DropReplies(&self.target.proxy))
                    .await
            }
            (Scenario::DropRepliesFromRedis, Store::Single(_, proxy)) => {
                self.inject_within_round(Fault::DropReplies(proxy)).await
            }
            (Scenario::DropRepliesFromRedis, _) => {
                self.inject_within_round(Fault::Disconnect(primary)).await
            }
            (Scenario::MoveSlot, Store::Cluster(cluster)) => {
                self.inject_within_round(Fault::MoveSlot(cluster, key))
                    .await
            }
            (Scenario::MoveSlot, _) => panic!("only a Cluster has slots"),
            (Scenario::RestoreBackup, _) => self.restore_backup().await,
            (Scenario::LosePrimary, _) => self.fail_server(primary.process()).await,
            (Scenario::LoseReplica, _) => self.fail_server(replicas[0].process()).await,
            (Scenario::LoseSentinel, _) => self.fail_server(self.sentinel.unwrap().process()).await,
            (Scenario::PartitionInstanceFromMonitors, _) => {
                let shard = [primary, replicas[0], replicas[1]].map(get_host);
                let side = [self.target.host];
                let monitors = self.list_hosts_except(&shard);
                let fault = Fault::Partition(&lab.network, &side, &monitors);
                self.sale.sell_during(inject(fault)).await;
                heal(fault).await;
            }
            (Scenario::IsolatePrimary, _) => {
                let minority = [get_host(primary), self.target.host];
                let majority = self.list_hosts_except(&minority);
                self.inject_across_rounds(Fault::Partition(&lab.network, &minority, &majority))
                    .await;
            }
            (Scenario::SplitShard, _) => self.split_shard().await,
            (Scenario::Overlap(steps), _) => {
                let run_and_recover = async {
                    self.run_steps(steps).await;
                    lab.wait_until_ready().await;
                    lab.store.wait_until_healthy().await;
                };
                self.sale.sell_throughout(run_and_recover).await;
            }
        }
    }

    /// Injects and heals `fault` within one round.
    async fn inject_within_round(&self, fault: Fault<'_>) {
        let sale = self.sale;
        let inject_and_heal = async {
            inject(fault).await;
            match fault {
                Fault::DropReplies(proxy) => {
                    // Buyers that wait for a dropped reply do not advance.
                    let dropped = || async {
                        (proxy.intercepted_bytes(Direction::Replies) > 1000).then_some(())
                    };
                    tokio::select! {
                        _ = wait_for("replies to be dropped", dropped) => {}
                        () = sale.wait_for_requests(2 * BUYERS) => {}
                    }
                }
                Fault::Disconnect(_) => {
                    for _ in 0..3 {
                        sale.wait_for_requests(BUYERS / 2).await;
                        inject(fault).await;
                    }
                }
                _ => sale.wait_for_requests(BUYERS).await,
            }
            heal(fault).await;
        };
        sale.sell_during(inject_and_heal).await;
    }

    async fn fail_server(&self, process: &Process) {
        let fault = if self.should_pause {
            Fault::Pause
        } else {
            Fault::Kill
        };
        self.inject_across_rounds(fault(process)).await;
    }

    async fn inject_across_rounds(&self, fault: Fault<'_>) {
        self.sale.sell_during(inject(fault)).await;
        self.sell_then_heal(fault).await;
    }

    /// Selling must resume by itself, with the fault still there.
    async fn sell_then_heal(&self, fault: Fault<'_>) {
        self.sale.sell().await;
        if !matches!(fault, Fault::Partition(..)) {
            self.sale.lab.wait_until_ready().await;
        }
        let recover = async {
            heal(fault).await;
            self.sale.lab.store.reattach_replicas().await;
        };
        self.sale.sell_during(recover).await;
    }

    /// Neither side may sell: the old primary can be replaced, and the new one has no replica.
    async fn split_shard(&self) {
        let Shard {
            primary, replicas, ..
        } = &self.shard;
        let mut minority = vec![get_host(primary), get_host(replicas[0]), self.target.host];
        minority.extend(self.sentinel.map(get_host));
        let majority = self.list_hosts_except(&minority);
        let fault = Fault::Partition(&self.sale.lab.network, &minority, &majority);
        let split = async {
            inject(fault).await;
            wait_for_promotion(replicas).await;
            self.sale.wait_for_requests(BUYERS).await;
            heal(fault).await;
            self.sale.lab.store.reattach_replicas().await;
        };
        self.sale.sell_during(split).await;
    }

    async fn restore_backup(&self) {
        let sale = self.sale;
        let lab = &self.sale.lab;
        let create_backup = async { Backup::create(lab.store.list_primaries().await).await };
        let backup = sale.sell_during(create_backup).await.unwrap();
        sale.sell().await;
        // Sales that neither Redis nor the ledger has are unrecoverable. The control covers that
        // case.
        sale.wait_for_final_stock().await;
        lab.audit_when_copied().await;
        inject(Fault::LoadBackup(&backup)).await;

        let client = &sale.buyers.client;
        let before = client.counts();
        let restore = async {
            sale.wait_for_requests(2 * BUYERS).await;
            let now = client.counts();
            assert!(
                now.responded == before.responded && now.unavailable > before.unavailable,
                "buyers must get 503 from an old backup: {before:?}, then {now:?}"
            );
            assert!(!lab.is_ready().await);
            let (is_ok, report) = lab.run("restore", &[]).await;
            assert!(is_ok && report["rebuilt_partitions"] != 0, "{report}");
        };
        sale.sell_during(restore).await;
    }

    /// Every server's and instance's host, except these.
    fn list_hosts_except(&self, excluded: &[Host]) -> Vec<Host> {
        let lab = &self.sale.lab;
        let servers = lab.store.nodes().iter().chain(lab.store.sentinels());
        let hosts = servers
            .map(get_host)
            .chain(lab.instances.iter().map(|it| it.host));
        hosts.filter(|host| !excluded.contains(host)).collect()
    }
}

fn get_host(server: &RedisServer) -> Host {
    server
        .host()
        .expect("only a single Redis is off the network")
}

async fn inject(fault: Fault<'_>) {
    fault.inject().await.unwrap();
}

async fn heal(fault: Fault<'_>) {
    fault.heal().await.unwrap();
}
