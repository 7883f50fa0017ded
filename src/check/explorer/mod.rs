//! Chooses the schedules to play. It does no I/O, and knows no store.
//!
//! A real run is slow, so the explorer enumerates every schedule within its bounds on a [`Model`] of
//! the runs so far. It asks for a real run only to see a transition or a final state that is new.
//! Schedules that differ only in the order of commands that do not conflict have neither.

mod model;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

pub use self::model::{Effect, Update, Write};
use self::model::{LoopHeads, Model};
use self::state::State;
pub use self::state::{
    A, ACTOR_COUNT, ActorId, B, Bounds, C, Decision, FaultKind, Status, WORKERS, find_predecessor,
};

/// A transition that so many runs in a row did not repeat was caused by chance, and is dropped.
const MAX_MISSES: usize = 5;
/// A plan that so many runs did not complete is given up.
const MAX_ATTEMPTS: usize = 30;
/// A longer schedule has a loop that was not recognised.
pub const MAX_DECISIONS: usize = 5000;

/// The most states that one pass enumerates. Each takes 16 bytes.
const MAX_STATES: usize = 10_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the schedules have more than {MAX_STATES} states, or one has no end; lower --preemptions")]
pub struct TooManyStates;

pub fn hash_value(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Debug, Default)]
pub struct Explorer {
    model: Model,
    /// The resources that the verdict on a run depends on. If there are none, it depends on all.
    judged_resources: Vec<usize>,
    /// The final states that were judged, and whether each was correct.
    final_states: HashMap<u64, bool>,
    /// Each with a hash of what it is to show.
    plans: VecDeque<(u64, Plan)>,
    attempts: HashMap<u64, usize>,
    abandoned_plan: Option<Plan>,
}

/// The decisions that lead to something unknown, each with its expected transition if that is known.
#[derive(Debug, Clone, Default)]
pub struct Plan(Vec<(Decision, Option<usize>)>);

/// One real run's position in the model.
#[derive(Debug)]
pub struct Cursor {
    state: State,
    bounds: Bounds,
    remaining: VecDeque<(Decision, Option<usize>)>,
    loop_heads: LoopHeads,
}

impl Explorer {
    pub fn new<'a>(judged_resources: impl IntoIterator<Item = &'a String>) -> Self {
        let mut model = Model::default();
        let resources = judged_resources.into_iter();
        Self {
            judged_resources: resources.map(|it| model.intern_resource(it)).collect(),
            model,
            ..Self::default()
        }
    }

    /// Starts the next run that `bounds` needs. `None` means that every schedule is covered, unless a
    /// plan was abandoned.
    pub fn start_run(&mut self, bounds: &Bounds) -> Result<Option<Cursor>, TooManyStates> {
        let plan = loop {
            if self.plans.is_empty() {
                let mut plans = Enumeration::list_plans(self, bounds)?;
                let is_abandoned = |(target, plan): &mut (u64, Plan)| {
                    self.attempts.get(&hash_value(&(&*target, &plan.0))) >= Some(&MAX_ATTEMPTS)
                };
                self.abandoned_plan = plans.extract_if(.., is_abandoned).last().map(|it| it.1);
                // A run that deviates early also shows much of what the later deviations would. Faults
                // stay in their order, the last command first, where most leases and writes are.
                if bounds.fault.is_none() {
                    plans.sort_by_key(|it| it.1.0.len());
                }
                self.plans = plans.into();
            }
            let Some((target, plan)) = self.plans.pop_front() else {
                return Ok(None);
            };
            if self.is_still_needed(&plan, bounds) {
                *self
                    .attempts
                    .entry(hash_value(&(target, &plan.0)))
                    .or_default() += 1;
                break plan;
            }
        };
        Ok(Some(Cursor {
            state: State::default(),
            bounds: bounds.clone(),
            remaining: plan.0.into(),
            loop_heads: LoopHeads::new(),
        }))
    }

    /// How many more runs are planned. Those runs may show that more are needed.
    pub fn count_plans(&self) -> usize {
        self.plans.len()
    }

    /// Must be called when the bounds change.
    pub fn clear_plans(&mut self) {
        self.plans.clear();
    }

    /// Makes the next search play the wrong final states again, so that it reports them too.
    pub fn forget_violations(&mut self) {
        self.final_states.retain(|_, is_correct| *is_correct);
        self.attempts.clear();
    }

    /// How many transitions were dropped, since the service did not repeat them.
    pub fn count_unrepeated(&self) -> usize {
        let transitions = self.model.transitions.iter();
        transitions.filter(|it| it.miss_count >= MAX_MISSES).count()
    }

    /// The decisions of a plan that the last pass still needed, and gave up.
    pub fn get_abandoned_plan(&self) -> Option<Vec<Decision>> {
        let plan = self.abandoned_plan.as_ref()?;
        Some(plan.0.iter().map(|it| it.0).collect())
    }

    /// The planned decision. After the plan, one that costs no preemption, and if possible one that
    /// was not played yet. `None` once the run is over.
    pub fn choose_decision(&self, cursor: &mut Cursor) -> Option<Decision> {
        let possible = cursor.state.list_decisions(&cursor.bounds);
        while let Some(&(planned, _)) = cursor.remaining.front() {
            if possible.iter().any(|it| it.0 == planned) {
                return Some(planned);
            }
            cursor.remaining.pop_front();
        }
        let free = possible
            .iter()
            .filter(|it| it.1 == 0 && it.0 != Decision::Fault);
        let is_unknown = |decision: &Decision| {
            let context = cursor.state.hash_context(*decision, None);
            self.model
                .find_transitions(&cursor.state, context)
                .is_empty()
        };
        (free.map(|it| it.0).find(is_unknown)).or(possible.first().map(|it| it.0))
    }

    pub fn record_effect(&mut self, cursor: &mut Cursor, decision: Decision, effect: &Effect) {
        let fault = cursor.bounds.fault;
        let context = cursor.state.hash_context(decision, fault);
        let model = &mut self.model;
        let index = model.record_effect(
            &cursor.state,
            (decision, context),
            effect,
            &cursor.loop_heads,
        );
        if let Some((_, Some(expected))) = cursor.remaining.pop_front() {
            let misses = &mut model.transitions[expected].miss_count;
            *misses = if expected == index { 0 } else { *misses + 1 };
            if expected != index {
                cursor.remaining.iter_mut().for_each(|it| it.1 = None);
            }
        }
        model.apply_transition(&mut cursor.state, decision, index, fault);
        for (actor, state) in cursor.state.actors.iter().enumerate() {
            if let Some(site) = state.status.get_site() {
                cursor.loop_heads.insert((actor, site), state.history);
            }
        }
    }

    /// Records the verdict on a run that is over.
    pub fn record_verdict(&mut self, cursor: &Cursor, is_correct: bool) {
        let key = self.hash_final_state(&cursor.state);
        self.final_states.insert(key, is_correct);
    }

    fn hash_final_state(&self, state: &State) -> u64 {
        let judged = self.judged_resources.iter();
        let versions: Vec<_> = judged.map(|&it| state.get_version(it)).collect();
        let versions = if versions.is_empty() {
            &state.versions
        } else {
            &versions
        };
        hash_value(&(state.actors.map(|it| it.status), state.fault, versions))
    }

    /// The transitions that a run can be expected to repeat, or `None` if none is known. The last is
    /// never dropped, since the search would then lose every schedule that goes on from here.
    fn find_repeatable(&self, state: &State, context: u64) -> Option<Vec<usize>> {
        let mut known = self.model.find_transitions(state, context);
        let is_repeatable = |index: &usize| self.model.transitions[*index].miss_count < MAX_MISSES;
        if known.iter().any(is_repeatable) {
            known.retain(is_repeatable);
        }
        (!known.is_empty()).then_some(known)
    }

    /// An earlier run may have shown what `plan` was made for.
    fn is_still_needed(&self, plan: &Plan, bounds: &Bounds) -> bool {
        let mut state = State::default();
        for &(decision, expected) in &plan.0 {
            let repeatable =
                self.find_repeatable(&state, state.hash_context(decision, bounds.fault));
            let Some(index) = expected else {
                return repeatable.is_none();
            };
            if !repeatable.is_some_and(|it| it.contains(&index)) {
                return false;
            }
            (self.model).apply_transition(&mut state, decision, index, bounds.fault);
        }
        !self
            .final_states
            .contains_key(&self.hash_final_state(&state))
    }
}

/// One depth-first pass over every schedule that the model can predict.
struct Enumeration<'a> {
    explorer: &'a Explorer,
    bounds: &'a Bounds,
    /// Each state, and one more than the most preemptions that were left in it.
    visited: HashMap<u64, usize>,
    targets: HashSet<u64>,
    path: Plan,
    plans: Vec<(u64, Plan)>,
}

/// A decision that is still to be followed.
struct Branch {
    state: State,
    decision: Decision,
    transition: usize,
    preemptions_left: usize,
    depth: usize,
}

impl<'a> Enumeration<'a> {
    fn list_plans(
        explorer: &'a Explorer,
        bounds: &'a Bounds,
    ) -> Result<Vec<(u64, Plan)>, TooManyStates> {
        let mut pass = Self {
            explorer,
            bounds,
            visited: HashMap::new(),
            targets: HashSet::new(),
            path: Plan::default(),
            plans: Vec::new(),
        };
        let mut stack = Vec::new();
        pass.expand_state(State::default(), bounds.preemptions, &mut stack);
        while let Some(mut branch) = stack.pop() {
            if pass.visited.len() > MAX_STATES || branch.depth > MAX_DECISIONS {
                return Err(TooManyStates);
            }
            pass.path.0.truncate(branch.depth);
            pass.path.0.push((branch.decision, Some(branch.transition)));
            let state = &mut branch.state;
            (explorer.model).apply_transition(
                state,
                branch.decision,
                branch.transition,
                bounds.fault,
            );
            pass.expand_state(branch.state, branch.preemptions_left, &mut stack);
        }
        Ok(pass.plans)
    }

    fn expand_state(&mut self, state: State, preemptions_left: usize, stack: &mut Vec<Branch>) {
        let explorer = self.explorer;
        let mut decisions = state.list_decisions(self.bounds);
        if decisions.is_empty() {
            let key = explorer.hash_final_state(&state);
            let is_in_bounds = state.fault.is_some() || !self.bounds.requires_fault;
            if is_in_bounds && !explorer.final_states.contains_key(&key) {
                self.add_plan(key, None);
            }
            return;
        }
        decisions.retain(|&(_, cost)| cost <= preemptions_left);
        let visited = self.visited.entry(hash_value(&state)).or_default();
        if *visited > preemptions_left {
            return;
        }
        *visited = preemptions_left + 1;
        let first_branch = stack.len();
        let mut may_preempt = true;
        for (decision, cost) in decisions {
            if cost > 0 && !may_preempt {
                continue;
            }
            let context = state.hash_context(decision, self.bounds.fault);
            let Some(transitions) = explorer.find_repeatable(&state, context) else {
                self.add_plan(explorer.model.hash_unknown(&state, context), Some(decision));
                continue;
            };
            // A preemption before an independent command is the same as one after it.
            if state.current.map(Decision::Run) == Some(decision) {
                may_preempt = !transitions
                    .iter()
                    .all(|&it| explorer.model.is_independent(it));
            }
            stack.extend(transitions.into_iter().map(|transition| Branch {
                state: state.clone(),
                decision,
                transition,
                preemptions_left: preemptions_left - cost,
                depth: self.path.0.len(),
            }));
        }
        stack[first_branch..].reverse();
    }

    fn add_plan(&mut self, target: u64, last: Option<Decision>) {
        if self.targets.insert(target) {
            let mut plan = self.path.clone();
            plan.0.extend(last.map(|decision| (decision, None)));
            self.plans.push((target, plan));
        }
    }
}
