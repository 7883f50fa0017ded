//! The state of a run between two decisions, and the decisions that are possible in it.

use std::collections::HashSet;

use super::hash_value;

pub type ActorId = usize;
/// Faults happen to this actor.
pub const A: ActorId = 0;
pub const B: ActorId = 1;
/// The third order. It takes the copy of the service that `A` or `B` has finished with.
pub const C: ActorId = 2;
pub const WORKERS: [ActorId; 2] = [3, 4];
pub const ACTOR_COUNT: usize = 5;

/// Identifies a command, without the values that differ from one run to the next.
pub type Site = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Decision {
    /// Starts this actor's order, or forwards its held command.
    Run(ActorId),
    /// The fault happens at `A`'s held command.
    Fault,
    /// Time passes: abandoned leases end, and waiting actors retry or time out.
    Wait,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FaultKind {
    /// `A`'s leases end. Kinds with different `variant`s share no transitions.
    LeaseEnd {
        variant: u8,
    },
    Crash,
    LostReply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Status {
    /// An order that was not sent yet, or a worker with no job.
    Idle,
    /// Its next command is held.
    Ready {
        site: Site,
        may_write: bool,
        /// Whether it holds a lease that no store shows as an expiry.
        has_timed_lease: bool,
    },
    /// Its next command starts another round of a retry loop.
    Polling {
        site: Site,
        may_time_out: bool,
    },
    /// A store has blocked its command, or it sleeps.
    Blocked,
    Finished {
        outcome: u64,
        is_alive: bool,
    },
}

/// Which schedules a search covers.
#[derive(Debug, Clone, Default)]
pub struct Bounds {
    /// How often an actor that could continue may be interrupted.
    pub preemptions: usize,
    pub has_third_order: bool,
    /// Whether `A` and `B` are interchangeable, so that `A` may be taken to start first.
    pub is_symmetric: bool,
    pub fault: Option<FaultKind>,
    /// Whether schedules in which the fault does not happen are left out.
    pub requires_fault: bool,
    /// Commands at which the fault does not happen.
    pub excluded_sites: HashSet<Site>,
}

/// Equal versions of a resource stand for equal contents. The default is the initial content.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Version {
    pub content: u64,
    /// Whether it is a lease that `A` holds.
    pub is_leased: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ActorState {
    /// A hash of all that the actor has sent and received, which determines what it does next.
    pub history: u64,
    pub status: Status,
    /// Whether anything has changed since it last polled.
    pub is_awake: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct State {
    pub actors: [ActorState; ACTOR_COUNT],
    /// By resource index. Resources past the end have their initial content.
    pub versions: Vec<Version>,
    /// The actor that ran last.
    pub current: Option<ActorId>,
    pub fault: Option<(FaultKind, Site)>,
    /// Whether waiting has changed nothing.
    pub is_stalled: bool,
}

impl Default for State {
    fn default() -> Self {
        let actor = ActorState {
            history: 0,
            status: Status::Idle,
            is_awake: false,
        };
        Self {
            actors: [actor; ACTOR_COUNT],
            versions: Vec::new(),
            current: None,
            fault: None,
            is_stalled: false,
        }
    }
}

impl Status {
    pub fn get_site(self) -> Option<Site> {
        match self {
            Self::Ready { site, .. } | Self::Polling { site, .. } => Some(site),
            _ => None,
        }
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Polling { .. } | Self::Blocked)
    }
}

/// The actor whose copy of the service the third order can use.
pub fn find_predecessor(get_status: impl Fn(ActorId) -> Status) -> Option<ActorId> {
    let is_free = |actor| matches!(get_status(actor), Status::Finished { is_alive: true, .. });
    [B, A].into_iter().find(|&actor| is_free(actor))
}

impl State {
    pub fn get_version(&self, resource: usize) -> Version {
        self.versions.get(resource).copied().unwrap_or_default()
    }

    pub fn set_version(&mut self, resource: usize, version: Version) {
        if self.versions.len() <= resource {
            self.versions.resize(resource + 1, Version::default());
        }
        self.versions[resource] = version;
        // Equal states must have equal hashes.
        while self
            .versions
            .pop_if(|it| *it == Version::default())
            .is_some()
        {}
    }

    /// The possible decisions, each with the number of preemptions that it costs. The first one
    /// continues the run with no preemption and no fault. There are none once the run is over.
    pub fn list_decisions(&self, bounds: &Bounds) -> Vec<(Decision, usize)> {
        let running = self.current.filter(|&actor| self.can_run(actor, bounds));
        // A fault does harm only if the others run before `A` goes on.
        let first = if self.fault.is_some() { B } else { A };
        let others = (first..ACTOR_COUNT)
            .chain(0..first)
            .filter(|&it| Some(it) != running && self.can_run(it, bounds));
        let get_cost = |actor| usize::from(running.is_some_and(|it| it != actor));
        let actors = running.into_iter().chain(others);
        let mut decisions: Vec<_> = actors.map(|it| (Decision::Run(it), get_cost(it))).collect();
        let mut statuses = self.actors.iter().map(|it| it.status);
        if decisions.is_empty() {
            if !self.is_stalled && statuses.any(Status::is_waiting) {
                decisions.push((Decision::Wait, 0));
            }
        } else if statuses.any(|it| {
            matches!(
                it,
                Status::Polling {
                    may_time_out: true,
                    ..
                }
            )
        }) {
            decisions.push((Decision::Wait, 1));
        }
        if self.can_inject(bounds) {
            decisions.push((Decision::Fault, get_cost(A)));
        }
        decisions
    }

    fn can_run(&self, actor: ActorId, bounds: &Bounds) -> bool {
        match self.actors[actor].status {
            Status::Ready { .. } => true,
            Status::Polling { .. } => self.actors[actor].is_awake,
            Status::Idle if actor == C => {
                bounds.has_third_order && self.get_predecessor().is_some()
            }
            Status::Idle if actor == B && bounds.is_symmetric => {
                self.actors[A].status != Status::Idle
            }
            Status::Idle => actor < C,
            Status::Blocked | Status::Finished { .. } => false,
        }
    }

    fn can_inject(&self, bounds: &Bounds) -> bool {
        let Status::Ready {
            site,
            may_write,
            has_timed_lease,
        } = self.actors[A].status
        else {
            return false;
        };
        let is_effective = match bounds.fault {
            None => false,
            Some(FaultKind::LeaseEnd { .. }) => {
                has_timed_lease || self.versions.iter().any(|it| it.is_leased)
            }
            // After a read, the stores are as they were after the command before it.
            Some(FaultKind::Crash) => may_write,
            Some(FaultKind::LostReply) => true,
        };
        is_effective && self.fault.is_none() && !bounds.excluded_sites.contains(&site)
    }

    fn get_predecessor(&self) -> Option<ActorId> {
        find_predecessor(|actor| self.actors[actor].status)
    }

    /// A hash of all that the result of `decision` depends on, apart from the resources it reads.
    pub fn hash_context(&self, decision: Decision, fault: Option<FaultKind>) -> u64 {
        let fault = fault.filter(|_| decision == Decision::Fault);
        let passes_time = matches!(fault, Some(FaultKind::LeaseEnd { .. }))
            && matches!(
                self.actors[A].status,
                Status::Ready {
                    has_timed_lease: true,
                    ..
                }
            );
        let is_involved = |actor: ActorId| match (decision, self.actors[actor].status) {
            // Any command may end a wait, or give a worker a job.
            (_, Status::Blocked) => true,
            (_, Status::Idle) if actor > C => true,
            // The copy's memory may have what its last order left.
            (Decision::Run(C), _) if self.actors[C].status == Status::Idle => {
                self.get_predecessor() == Some(actor)
            }
            (Decision::Run(running), _) => running == actor,
            (Decision::Fault, _) if actor == A => true,
            // Time passes for its leases too.
            (
                Decision::Fault,
                Status::Ready {
                    has_timed_lease, ..
                },
            ) => actor > C || (passes_time && has_timed_lease),
            (_, status) => status.is_waiting() && (decision == Decision::Wait || passes_time),
        };
        let histories: [_; ACTOR_COUNT] =
            std::array::from_fn(|actor| is_involved(actor).then_some(self.actors[actor].history));
        let everything = matches!(decision, Decision::Wait).then_some(&self.versions);
        let leases = (fault.is_some()).then(|| {
            let indexes = 0..self.versions.len();
            Vec::from_iter(indexes.filter(|&index| self.versions[index].is_leased))
        });
        // Which leases are abandoned depends on who has finished.
        let finished = everything.map(|_| {
            self.actors
                .map(|it| matches!(it.status, Status::Finished { .. }))
        });
        hash_value(&(decision, fault, histories, everything, leases, finished))
    }
}
