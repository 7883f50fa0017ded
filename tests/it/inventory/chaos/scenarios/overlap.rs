//! Runs a generated sequence of overlapping faults.

use stocklock::harness::faults::Fault;
use stocklock::harness::servers::{Host, RedisServer};
use stocklock::process::Process;

use super::super::buyers::BUYERS;
use super::super::monitors::Monitors;
use super::super::sequence::{PlannedFault, Role, ShardModel, Step, Target};
use super::super::store::wait_for_promotion;
use super::{ScenarioRunner, get_host, heal, inject};

impl ScenarioRunner<'_> {
    /// Returns once every fault is healed. Buyers must be ordering: see `Sale::sell_throughout`.
    pub async fn run_steps(&self, steps: &[Step]) {
        let lab = &self.sale.lab;
        let monitors = Monitors::new(&lab.store, &self.shard);
        let mut model = ShardModel::default();
        for (index, &step) in steps.iter().enumerate() {
            println!("    at {:.1?}: {step:?}", lab.started_at.elapsed());
            match step {
                Step::Inject(fault) => {
                    if let PlannedFault::Kill(Target::Node(role)) = fault {
                        lab.store.save_role(self.get_node(role)).await;
                    }
                    self.sale.enqueue_round();
                    if index == 0 {
                        self.sale.wait_for_requests(BUYERS / 4).await;
                    }
                    self.apply_fault(fault, inject).await;
                }
                Step::Heal(fault) => {
                    self.sale.enqueue_round();
                    self.apply_fault(fault, heal).await;
                }
                // At most `BUYERS` of these requests were already in flight.
                Step::WaitForRequests => self.sale.wait_for_requests(BUYERS + BUYERS / 2).await,
                Step::WaitUntilMarkedDown(role) => {
                    monitors.wait_until_marked_down(self.get_node(role)).await;
                }
                Step::WaitUntilReady => {
                    let is_target = |host| host == self.target.host;
                    let index = lab.instances.iter().position(|it| !is_target(it.host));
                    lab.wait_until_instance_is_ready(index.unwrap()).await;
                }
                Step::WaitForPromotion => {
                    wait_for_promotion(&self.list_available_nodes(&model)).await
                }
                Step::WaitForPrimary => {
                    monitors
                        .wait_for_primary(&self.list_available_nodes(&model))
                        .await
                }
            }
            model.apply_step(step);
        }
    }

    /// Waits until the monitors agree that `role` is the primary.
    pub async fn wait_for_failover(&self, role: Role) {
        let monitors = Monitors::new(&self.sale.lab.store, &self.shard);
        monitors.wait_for_primary(&[self.get_node(role)]).await;
    }

    async fn apply_fault(&self, fault: PlannedFault, action: impl AsyncFn(Fault<'_>)) {
        let lab = &self.sale.lab;
        match fault {
            PlannedFault::Pause(target) => {
                action(Fault::Pause(self.resolve_target(target).0)).await
            }
            PlannedFault::Kill(target) => {
                action(Fault::Kill(self.resolve_target(target).0)).await;
            }
            PlannedFault::Isolate(target) => {
                let side = [self.resolve_target(target).1];
                // The instances still reach an isolated server, and so can write to an old primary.
                let instances = lab.instances.iter().map(|instance| instance.host);
                let servers = self.list_hosts_except(&instances.chain(side).collect::<Vec<_>>());
                action(Fault::Partition(&lab.network, &side, &servers)).await;
            }
            PlannedFault::PartitionReplica(index) => {
                let [side, other_side] =
                    [self.shard.primary, self.shard.replicas[index]].map(|it| [get_host(it)]);
                action(Fault::Partition(&lab.network, &side, &other_side)).await;
            }
        }
    }

    fn resolve_target(&self, target: Target) -> (&Process, Host) {
        let server = match target {
            Target::Node(role) => self.get_node(role),
            Target::Sentinel => self.sentinel.expect("the layout has sentinels"),
            Target::Instance => return (self.target.instance.process(), self.target.host),
        };
        (server.process(), get_host(server))
    }

    fn list_available_nodes(&self, model: &ShardModel) -> Vec<&RedisServer> {
        let roles = model.list_available_nodes().into_iter();
        roles.map(|role| self.get_node(role)).collect()
    }

    fn get_node(&self, role: Role) -> &RedisServer {
        match role {
            Role::Primary => self.shard.primary,
            Role::Replica(index) => self.shard.replicas[index],
        }
    }
}
