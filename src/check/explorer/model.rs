//! What the runs so far have shown: for each decision that was played, what it read and what it did.

use std::collections::{HashMap, HashSet};

use super::hash_value;
use super::state::{A, ActorId, ActorState, Decision, FaultKind, Site, State, Status, Version};

/// What one decision did in a real run. A resource is a key, a table, a lock or the clock.
#[derive(Debug, Clone, Default)]
pub struct Effect {
    pub reads: Vec<String>,
    /// Whether it is unknown which resources were read.
    pub reads_everything: bool,
    pub writes: Vec<Write>,
    /// The actors that did something.
    pub updates: Vec<Update>,
    /// Whether a lease ended that no decision ended. That may not happen again.
    pub has_lapsed_lease: bool,
}

/// The new version is a hash of `content`, the history of `author` and the versions of `inputs`.
/// With neither of those, a `content` of 0 is the initial content.
#[derive(Debug, Clone, Default)]
pub struct Write {
    pub resource: String,
    pub content: u64,
    pub author: Option<ActorId>,
    pub inputs: Vec<String>,
    pub is_leased: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Update {
    pub actor: ActorId,
    /// A hash of the replies that it received.
    pub observation: u64,
    pub status: Status,
}

/// The history with which each actor last reached each site in one run.
pub type LoopHeads = HashMap<(ActorId, Site), u64>;

#[derive(Debug)]
pub struct Transition {
    reads: Vec<(usize, Version)>,
    /// A hash of every version, if it may have read any resource.
    all_versions: Option<u64>,
    writes: Vec<(usize, Version)>,
    updates: Vec<(ActorId, u64, Status)>,
    /// A hash of the statuses that it leads to, and of whether a lease lapsed.
    signature: u64,
    /// How many runs in a row needed this transition and got another.
    pub miss_count: usize,
}

#[derive(Debug, Default)]
pub struct Model {
    resources: HashMap<String, usize>,
    /// The resources that any transition writes.
    written: HashSet<usize>,
    pub transitions: Vec<Transition>,
    by_context: HashMap<u64, Vec<usize>>,
}

impl Model {
    pub fn intern_resource(&mut self, name: &str) -> usize {
        let next = self.resources.len();
        *self.resources.entry(name.to_owned()).or_insert(next)
    }

    /// The transitions that apply in `state`. A deterministic service has at most one.
    pub fn find_transitions(&self, state: &State, context: u64) -> Vec<usize> {
        let candidates = self.by_context.get(&context).into_iter().flatten().copied();
        let applies = |index: &usize| {
            let transition = &self.transitions[*index];
            (transition.reads.iter()).all(|&(resource, it)| state.get_version(resource) == it)
                && (transition.all_versions).is_none_or(|it| it == hash_value(&state.versions))
        };
        // Transitions with the same visible result cannot be told apart in a run, so the first stands for all.
        let mut found = Vec::<usize>::new();
        for index in candidates.filter(applies) {
            let signature = self.transitions[index].signature;
            if found
                .iter()
                .all(|&it| self.transitions[it].signature != signature)
            {
                found.push(index);
            }
        }
        found
    }

    /// Equal for the states in which one run would probably show the same unknown transition.
    pub fn hash_unknown(&self, state: &State, context: u64) -> u64 {
        let sibling = self.by_context.get(&context).and_then(|it| it.last());
        let versions = sibling.map(|&index| match &self.transitions[index] {
            it if it.all_versions.is_some() => state.versions.clone(),
            it => Vec::from_iter(it.reads.iter().map(|read| state.get_version(read.0))),
        });
        hash_value(&(context, versions))
    }

    /// Whether the transition commutes with every other, and leaves its actor ready.
    pub fn is_independent(&self, index: usize) -> bool {
        let transition = &self.transitions[index];
        matches!(transition.updates[..], [(_, _, Status::Ready { .. })])
            && transition.writes.is_empty()
            && transition.all_versions.is_none()
            && !(transition.reads.iter()).any(|(resource, _)| self.written.contains(resource))
    }

    /// Returns the transition that `effect` shows, which is added if it is new.
    pub fn record_effect(
        &mut self,
        state: &State,
        (decision, context): (Decision, u64),
        effect: &Effect,
        loop_heads: &LoopHeads,
    ) -> usize {
        let statuses: Vec<_> = effect
            .updates
            .iter()
            .map(|it| (it.actor, it.status))
            .collect();
        let signature = hash_value(&(statuses, effect.has_lapsed_lease));
        let is_same = |index: &usize| self.transitions[*index].signature == signature;
        if let Some(known) = self
            .find_transitions(state, context)
            .into_iter()
            .find(is_same)
        {
            return known;
        }
        let mut next = state.clone();
        let mut reads: Vec<_> = effect
            .reads
            .iter()
            .map(|it| self.intern_resource(it))
            .collect();
        let mut writes = Vec::new();
        for write in &effect.writes {
            let inputs: Vec<_> = write
                .inputs
                .iter()
                .map(|it| self.intern_resource(it))
                .collect();
            let versions: Vec<_> = inputs.iter().map(|&it| next.get_version(it)).collect();
            let author = write.author.map(|it| (it, state.actors[it].history));
            let version = Version {
                content: match (author, &versions[..]) {
                    (None, []) => write.content,
                    _ => hash_value(&(write.content, author, versions)),
                },
                is_leased: write.is_leased,
            };
            let resource = self.intern_resource(&write.resource);
            next.set_version(resource, version);
            self.written.insert(resource);
            writes.push((resource, version));
            reads.extend(inputs);
            reads.push(resource);
        }
        reads.sort_unstable();
        reads.dedup();
        let updates = effect.updates.iter().map(|update| {
            let actor = update.actor;
            let extended = (
                state.actors[actor].history,
                update.observation,
                update.status,
                // A fault at a command that is blocked shows only later.
                decision == Decision::Fault && actor == A,
            );
            let history = match update.status {
                Status::Idle => None,
                // A failed round of a retry loop leaves the actor where it was.
                Status::Polling { site, .. } => {
                    Some((loop_heads.get(&(actor, site)).copied()).unwrap_or(hash_value(&extended)))
                }
                _ => Some(hash_value(&extended)),
            };
            (actor, history.unwrap_or_default(), update.status)
        });
        self.transitions.push(Transition {
            reads: reads
                .iter()
                .map(|&it| (it, state.get_version(it)))
                .collect(),
            all_versions: effect.reads_everything.then(|| hash_value(&state.versions)),
            writes,
            updates: updates.collect(),
            signature,
            miss_count: 0,
        });
        let index = self.transitions.len() - 1;
        self.by_context.entry(context).or_default().push(index);
        index
    }

    pub fn apply_transition(
        &self,
        state: &mut State,
        decision: Decision,
        index: usize,
        fault: Option<FaultKind>,
    ) {
        let transition = &self.transitions[index];
        if decision == Decision::Fault {
            state.fault = fault.zip(state.actors[A].status.get_site());
        }
        for &(resource, version) in &transition.writes {
            state.set_version(resource, version);
        }
        for actor in &mut state.actors {
            actor.is_awake |= !transition.writes.is_empty() && actor.status.is_waiting();
        }
        for &(actor, history, status) in &transition.updates {
            state.actors[actor] = ActorState {
                history,
                status,
                is_awake: false,
            };
        }
        state.is_stalled = decision == Decision::Wait && transition.updates.is_empty();
        state.current = match decision {
            Decision::Run(actor) => Some(actor),
            Decision::Fault | Decision::Wait => None,
        };
    }
}
