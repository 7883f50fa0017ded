//! Generates sequences of overlapping faults on one shard. It does no I/O.
//!
//! A sequence injects two or three faults, and then heals them in random order. It stays within the
//! documented guarantee: a node that may have missed sales recovers only when no failover is pending.

use fastrand::Rng;

use super::store::Layout;

/// A node, by its role when the sequence starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Primary,
    Replica(usize),
}

const ROLES: [Role; 3] = [Role::Primary, Role::Replica(0), Role::Replica(1)];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Node(Role),
    Sentinel,
    Instance,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PlannedFault {
    Pause(Target),
    Kill(Target),
    /// A server is partitioned from all other servers, or an instance from all servers.
    Isolate(Target),
    /// The replica with this index is partitioned from only the primary.
    PartitionReplica(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Step {
    Inject(PlannedFault),
    Heal(PlannedFault),
    /// Waits until orders that started in the current state have ended, in any way.
    WaitForRequests,
    WaitUntilMarkedDown(Role),
    /// Waits until an instance can sell, with the faults still active.
    WaitUntilReady,
    /// Waits until a replica has become a primary. The monitors may still name the old one.
    WaitForPromotion,
    /// Waits until the monitors agree on an available primary. That may need a failover.
    WaitForPrimary,
}

/// A replica that lacks the latest writes is promoted. Then the old primary recovers, together with
/// a replica that acknowledges its writes.
pub const LAGGING_REPLICA_PROMOTION: [Step; 11] = {
    let primary = PlannedFault::Pause(Target::Node(Role::Primary));
    let replica = PlannedFault::Pause(Target::Node(Role::Replica(1)));
    [
        Step::Inject(PlannedFault::PartitionReplica(0)),
        Step::WaitForRequests,
        Step::Inject(replica),
        Step::WaitUntilMarkedDown(Role::Replica(1)),
        Step::WaitForRequests,
        Step::Inject(primary),
        Step::WaitForPromotion,
        Step::Heal(replica),
        Step::Heal(primary),
        Step::WaitForRequests,
        Step::Heal(PlannedFault::PartitionReplica(0)),
    ]
};

/// The state of a shard after some steps.
#[derive(Debug, Default)]
pub struct ShardModel {
    active_faults: Vec<PlannedFault>,
    /// The nodes that were unavailable while the other two could confirm sales.
    stale_nodes: Vec<Role>,
}

impl PlannedFault {
    fn generate(layout: Layout, rng: &mut Rng) -> Self {
        let target = match rng.u8(0..10) {
            0..3 => Target::Node(Role::Primary),
            3..6 => Target::Node(Role::Replica(rng.usize(0..2))),
            6 if matches!(layout, Layout::Sentinel) => Target::Sentinel,
            7 => Target::Instance,
            _ => return Self::PartitionReplica(rng.usize(0..2)),
        };
        match rng.u8(0..5) {
            0..2 => Self::Pause(target),
            2..4 => Self::Kill(target),
            _ => Self::Isolate(target),
        }
    }

    /// What the fault makes unavailable.
    fn get_target(self) -> Option<Target> {
        match self {
            Self::Pause(target) | Self::Kill(target) | Self::Isolate(target) => Some(target),
            Self::PartitionReplica(_) => None,
        }
    }

    fn get_role(self) -> Option<Role> {
        match self.get_target()? {
            Target::Node(role) => Some(role),
            Target::Sentinel | Target::Instance => None,
        }
    }
}

impl ShardModel {
    pub fn apply_step(&mut self, step: Step) {
        match step {
            Step::Inject(fault) => self.active_faults.push(fault),
            Step::Heal(fault) => self.active_faults.retain(|&active| active != fault),
            _ => return,
        }
        // A sale needs a primary and a replica that reach each other.
        let available = self.list_available_nodes();
        let can_sell = match available[..] {
            [Role::Primary, Role::Replica(index)] => !self.is_partitioned(index),
            [_, _] => true,
            _ => false,
        };
        if can_sell {
            let unavailable = ROLES.iter().filter(|role| !available.contains(role));
            self.stale_nodes.extend(unavailable);
        }
    }

    pub fn list_available_nodes(&self) -> Vec<Role> {
        let is_available = |&role: &Role| self.is_available(Target::Node(role));
        ROLES.into_iter().filter(is_available).collect()
    }

    fn is_available(&self, target: Target) -> bool {
        let mut faults = self.active_faults.iter();
        faults.all(|fault| fault.get_target() != Some(target))
    }

    fn is_partitioned(&self, replica_index: usize) -> bool {
        let fault = PlannedFault::PartitionReplica(replica_index);
        self.active_faults.contains(&fault)
    }

    fn can_inject(&self, fault: PlannedFault) -> bool {
        let target = fault.get_target();
        !self.active_faults.contains(&fault) && target.is_none_or(|it| self.is_available(it))
    }

    /// Whether healing `fault` makes a stale node promotable.
    fn is_target_stale(&self, fault: PlannedFault) -> bool {
        let role = fault.get_role();
        role.is_some_and(|role| self.stale_nodes.contains(&role))
    }

    /// Whether the documentation says that sales continue: one node of three is lost.
    fn must_sell(&self) -> bool {
        self.list_available_nodes().len() == 2 && !self.is_partitioned(0) && !self.is_partitioned(1)
    }
}

pub fn generate_sequence(layout: Layout, rng: &mut Rng) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut model = ShardModel::default();
    let fault_count = rng.choice([2, 3, 3]).unwrap();
    while model.active_faults.len() < fault_count {
        let fault = PlannedFault::generate(layout, rng);
        if !model.can_inject(fault) {
            continue;
        }
        steps.push(Step::Inject(fault));
        model.apply_step(Step::Inject(fault));
        // Otherwise the next step races the failure detection.
        if let Some(role) = fault.get_role()
            && rng.bool()
        {
            steps.push(match model.must_sell() {
                true => Step::WaitUntilReady,
                false => Step::WaitUntilMarkedDown(role),
            });
        }
        let is_last = model.active_faults.len() == fault_count;
        if !is_last && rng.u8(0..4) > 0 {
            steps.push(Step::WaitForRequests);
        }
    }
    for heal_index in 0..fault_count {
        let can_have_primary = !model.list_available_nodes().is_empty();
        let mut healable = model.active_faults.clone();
        healable.retain(|&fault| can_have_primary || !model.is_target_stale(fault));
        let fault = rng
            .choice(healable)
            .expect("the last node to fail is not stale");
        let can_fail_over = can_have_primary && !model.is_available(Target::Node(Role::Primary));
        if can_fail_over && !model.is_target_stale(fault) && rng.bool() {
            steps.push(Step::WaitForPromotion);
        } else if heal_index == 0 || rng.bool() {
            steps.push(Step::WaitForRequests);
        }
        if model.is_target_stale(fault) {
            steps.push(Step::WaitForPrimary);
        }
        steps.push(Step::Heal(fault));
        model.apply_step(Step::Heal(fault));
    }
    steps
}

fn generate_samples(layout: Layout) -> impl Iterator<Item = Vec<Step>> {
    (0..20_000).map(move |seed| generate_sequence(layout, &mut Rng::with_seed(seed)))
}

#[test]
fn the_generator_produces_the_promotion_of_a_lagging_replica() {
    // The faults up to the first heal, and the promotion. The other steps are optional waits.
    let get_prefix = |steps: &[Step]| -> Vec<Step> {
        let prefix = steps
            .iter()
            .copied()
            .take_while(|step| !matches!(step, Step::Heal(_)));
        prefix
            .filter(|step| matches!(step, Step::Inject(_) | Step::WaitForPromotion))
            .collect()
    };
    let expected = get_prefix(&LAGGING_REPLICA_PROMOTION);
    for layout in [Layout::Sentinel, Layout::Cluster] {
        let mut prefixes = generate_samples(layout).map(|steps| get_prefix(&steps));
        assert!(prefixes.any(|prefix| prefix == expected), "{layout:?}");
    }
}

#[test]
fn a_node_that_missed_sales_recovers_only_after_the_monitors_agree_on_a_primary() {
    let mut checked_count = 0;
    for steps in generate_samples(Layout::Sentinel) {
        if let [Step::Inject(fault), Step::WaitUntilReady, ..] = steps[..] {
            let expected = [Step::WaitForPrimary, Step::Heal(fault)];
            assert!(steps.windows(2).any(|pair| pair == expected), "{steps:?}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 1000, "checked_count is {checked_count}");
}
