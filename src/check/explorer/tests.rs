//! The explorer finds the same outcomes as brute force, on random programs over shared variables.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::state::{ActorState, Version};
use super::*;

const VARIABLE_COUNT: usize = 4;
/// Only this variable's final value is part of an outcome.
const JUDGED: usize = 0;
/// The variable that holds a lock's owner.
const LOCK: usize = 3;

#[derive(Debug, Clone, Copy)]
enum Instruction {
    Load(usize),
    /// Writes the register, plus one.
    Store(usize),
    /// Adds to a variable without looking at it, as an SQL update does.
    Append(usize),
    /// Loads a variable, and finishes if it is odd.
    ExitIfOdd(usize),
    Sum,
    SpinLock,
    BlockingLock,
    Unlock,
}

#[derive(Debug, Clone, Default)]
struct Thread {
    counter: Option<usize>,
    register: u64,
    status: Option<Status>,
    loses_reply: bool,
}

/// Stands in for the service and its stores.
#[derive(Debug, Clone)]
struct Machine<'a> {
    programs: &'a [Vec<Instruction>; 3],
    variables: [u64; VARIABLE_COUNT],
    threads: [Thread; 3],
}

type Outcome = (u64, [Option<Status>; 3]);

fn name_variable(variable: usize) -> String {
    format!("variable {variable}")
}

impl<'a> Machine<'a> {
    fn new(programs: &'a [Vec<Instruction>; 3]) -> Self {
        Self {
            programs,
            variables: [0; VARIABLE_COUNT],
            threads: Default::default(),
        }
    }

    fn get_outcome(&self) -> Outcome {
        let statuses = self.threads.each_ref().map(|it| it.status);
        (self.variables[JUDGED], statuses)
    }

    fn apply_decision(&mut self, decision: Decision, fault: Option<FaultKind>) -> Effect {
        let mut effect = Effect::default();
        match (decision, fault) {
            (Decision::Run(actor), _) => self.run_instruction(actor, &mut effect),
            (Decision::Wait, _) => {}
            (Decision::Fault, Some(FaultKind::LostReply)) => {
                self.threads[A].loses_reply = true;
                self.run_instruction(A, &mut effect);
            }
            (Decision::Fault, Some(FaultKind::Crash)) => {
                self.run_instruction(A, &mut effect);
                effect.updates.clear();
                let status = Status::Finished {
                    outcome: 0,
                    is_alive: false,
                };
                self.update_status(A, status, 0, &mut effect);
            }
            (Decision::Fault, _) => self.write_variable(LOCK, 0, &mut effect),
        }
        for actor in [A, B, C] {
            if self.threads[actor].status == Some(Status::Blocked) {
                effect.reads.push(name_variable(LOCK));
                if self.variables[LOCK] == 0 {
                    self.run_instruction(actor, &mut effect);
                }
            }
        }
        effect
    }

    /// An instruction whose reply is lost runs, and is then sent again.
    fn run_instruction(&mut self, actor: ActorId, effect: &mut Effect) {
        let program = &self.programs[actor];
        let Some(counter) = self.threads[actor].counter else {
            return self.jump_to(actor, 0, 0, effect);
        };
        let mut next = counter + 1;
        let mut reply = None;
        match program[counter] {
            instruction @ (Instruction::Load(variable) | Instruction::ExitIfOdd(variable)) => {
                effect.reads.push(name_variable(variable));
                reply = Some(self.variables[variable]);
                if matches!(instruction, Instruction::ExitIfOdd(_))
                    && self.variables[variable] % 2 == 1
                {
                    next = program.len();
                }
            }
            Instruction::Store(variable) => {
                self.write_variable(variable, self.threads[actor].register + 1, effect);
            }
            Instruction::Append(variable) => {
                self.variables[variable] = self.variables[variable] * 3 + actor as u64;
                effect.writes.push(Write {
                    resource: name_variable(variable),
                    author: Some(actor),
                    inputs: vec![name_variable(variable)],
                    ..Write::default()
                });
            }
            Instruction::Sum => {
                effect.reads_everything = true;
                reply = Some(self.variables.iter().sum());
            }
            Instruction::SpinLock | Instruction::BlockingLock if self.variables[LOCK] == 0 => {
                self.write_variable(LOCK, actor as u64 + 1, effect);
            }
            instruction @ (Instruction::SpinLock | Instruction::BlockingLock) => {
                effect.reads.push(name_variable(LOCK));
                let status = match instruction {
                    Instruction::SpinLock => Status::Polling {
                        site: counter as u64,
                        may_time_out: false,
                    },
                    _ => Status::Blocked,
                };
                return self.update_status(actor, status, 0, effect);
            }
            Instruction::Unlock => self.write_variable(LOCK, 0, effect),
        }
        if std::mem::take(&mut self.threads[actor].loses_reply) {
            return self.jump_to(actor, counter, u64::MAX, effect);
        }
        if let Some(reply) = reply {
            self.threads[actor].register = reply;
        }
        self.jump_to(actor, next, reply.unwrap_or_default(), effect);
    }

    fn jump_to(&mut self, actor: ActorId, counter: usize, observation: u64, effect: &mut Effect) {
        self.threads[actor].counter = Some(counter);
        let status = match self.programs[actor].get(counter) {
            Some(instruction) => Status::Ready {
                site: counter as u64,
                may_write: !matches!(instruction, Instruction::Load(_)),
                has_timed_lease: false,
            },
            None => Status::Finished {
                outcome: self.threads[actor].register,
                is_alive: true,
            },
        };
        self.update_status(actor, status, observation, effect);
    }

    fn update_status(
        &mut self,
        actor: ActorId,
        status: Status,
        observation: u64,
        effect: &mut Effect,
    ) {
        self.threads[actor].status = Some(status);
        effect.updates.push(Update {
            actor,
            observation,
            status,
        });
    }

    fn write_variable(&mut self, variable: usize, value: u64, effect: &mut Effect) {
        self.variables[variable] = value;
        effect.writes.push(Write {
            resource: name_variable(variable),
            content: value,
            is_leased: variable == LOCK && value == 1,
            ..Write::default()
        });
    }
}

fn generate_programs(rng: &mut Rng) -> [Vec<Instruction>; 3] {
    let lock = [Instruction::SpinLock, Instruction::BlockingLock][rng.usize(..2)];
    std::array::from_fn(|_| {
        let generate = |_| match (rng.u8(..9), rng.usize(..LOCK)) {
            (0..3, variable) => Instruction::Load(variable),
            (3..6, variable) => Instruction::Store(variable),
            (6, variable) => Instruction::Append(variable),
            (7, variable) => Instruction::ExitIfOdd(variable),
            _ => Instruction::Sum,
        };
        let mut program: Vec<_> = (0..4).map(generate).collect();
        program.truncate(rng.usize(1..=4));
        if rng.bool() {
            let start = rng.usize(..program.len());
            program.insert(start, lock);
            program.insert(rng.usize(start + 1..=program.len()), Instruction::Unlock);
        }
        program
    })
}

/// Plays every schedule on the machine itself. Returns how many there are.
fn search_exhaustively(
    machine: &Machine<'_>,
    state: &State,
    bounds: &Bounds,
    preemptions_left: usize,
    outcomes: &mut BTreeSet<String>,
) -> usize {
    let decisions = state.list_decisions(bounds);
    if decisions.is_empty() {
        outcomes.insert(format!("{:?}", machine.get_outcome()));
        return 1;
    }
    let affordable = decisions.into_iter().filter(|it| it.1 <= preemptions_left);
    let counts = affordable.map(|(decision, cost)| {
        let mut machine = machine.clone();
        let effect = machine.apply_decision(decision, bounds.fault);
        let mut next = state.clone();
        for (actor, thread) in machine.threads.iter().enumerate() {
            let has_run = effect.updates.iter().any(|it| it.actor == actor);
            next.actors[actor] = ActorState {
                history: 0,
                status: thread.status.unwrap_or(Status::Idle),
                is_awake: !has_run && (state.actors[actor].is_awake || !effect.writes.is_empty()),
            };
        }
        next.versions = vec![Version {
            content: 0,
            is_leased: machine.variables[LOCK] == 1,
        }];
        next.is_stalled = decision == Decision::Wait;
        next.current = (0..ACTOR_COUNT).find(|&actor| decision == Decision::Run(actor));
        if decision == Decision::Fault {
            next.fault = bounds.fault.zip(Some(0));
        }
        search_exhaustively(&machine, &next, bounds, preemptions_left - cost, outcomes)
    });
    counts.sum()
}

/// Plays the runs that the explorer asks for. `select_programs` is called for each. Returns their number.
fn explore<'a>(
    explorer: &mut Explorer,
    bounds: &Bounds,
    mut select_programs: impl FnMut() -> &'a [Vec<Instruction>; 3],
    outcomes: &mut BTreeSet<String>,
) -> usize {
    let mut run_count = 0;
    let mut rng = Rng::with_seed(outcomes.len() as u64);
    let has_spurious_reads = !outcomes.is_empty() && rng.bool();
    while let Some(mut cursor) = explorer.start_run(bounds).unwrap() {
        let mut machine = Machine::new(select_programs());
        while let Some(decision) = explorer.choose_decision(&mut cursor) {
            let mut effect = machine.apply_decision(decision, bounds.fault);
            // A real step may report more reads than it needs, and not the same ones each time.
            effect.reads.extend(
                (has_spurious_reads && rng.bool())
                    .then(|| name_variable(rng.usize(..VARIABLE_COUNT))),
            );
            explorer.record_effect(&mut cursor, decision, &effect);
        }
        explorer.record_verdict(&cursor, true);
        outcomes.insert(format!("{:?}", machine.get_outcome()));
        run_count += 1;
        assert!(run_count < 100_000, "the search does not end");
    }
    run_count
}

fn create_explorer() -> Explorer {
    Explorer::new([&name_variable(JUDGED)])
}

#[test]
fn the_explorer_finds_the_outcomes_of_brute_force_in_fewer_runs() {
    let faults = [
        None,
        Some(FaultKind::LeaseEnd { variant: 0 }),
        Some(FaultKind::Crash),
        Some(FaultKind::LostReply),
    ];
    let mut total_runs = 0;
    let mut total_schedules = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let programs = generate_programs(&mut rng);
        let mut bounds = Bounds {
            has_third_order: rng.bool(),
            fault: faults[rng.usize(..faults.len())],
            ..Bounds::default()
        };
        let mut explorer = create_explorer();
        let mut found = BTreeSet::new();
        for preemptions in 0..=2 {
            bounds.preemptions = preemptions;
            total_runs += explore(&mut explorer, &bounds, || &programs, &mut found);
            let mut expected = BTreeSet::new();
            let machine = Machine::new(&programs);
            total_schedules += search_exhaustively(
                &machine,
                &State::default(),
                &bounds,
                preemptions,
                &mut expected,
            );
            assert_eq!(found, expected, "seed {seed}: {bounds:?} {programs:?}");
        }
    }
    assert!(
        total_runs * 10 < total_schedules,
        "{total_runs} of {total_schedules}"
    );
}

#[test]
fn reads_of_what_nobody_writes_add_no_run() {
    let count_runs = |padding: usize| {
        let reads = vec![Instruction::Load(1); padding];
        let program = [
            &reads[..],
            &[Instruction::Load(0)],
            &reads,
            &[Instruction::Append(0)],
        ]
        .concat();
        let programs = [(); 3].map(|()| program.clone());
        let bounds = Bounds {
            preemptions: 2,
            has_third_order: true,
            ..Bounds::default()
        };
        explore(
            &mut create_explorer(),
            &bounds,
            || &programs,
            &mut BTreeSet::new(),
        )
    };
    assert!(count_runs(40) <= count_runs(1) + 2);
}

#[test]
fn a_program_that_chooses_at_random_has_both_variants_searched() {
    let racy = [Instruction::Load(0), Instruction::Store(0)];
    let variants = [vec![], vec![Instruction::Load(1)]]
        .map(|prefix| [(); 3].map(|()| [&racy[..], &prefix].concat()));
    let bounds = Bounds {
        preemptions: 2,
        ..Bounds::default()
    };
    let mut expected = BTreeSet::new();
    for programs in &variants {
        search_exhaustively(
            &Machine::new(programs),
            &State::default(),
            &bounds,
            2,
            &mut expected,
        );
    }
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut calls = 0;
        // The first runs show both variants.
        let select_programs = || {
            calls += 1;
            &variants[if calls < 3 { calls - 1 } else { rng.usize(..2) }]
        };
        let mut found = BTreeSet::new();
        explore(&mut create_explorer(), &bounds, select_programs, &mut found);
        assert!(found.is_subset(&expected), "seed {seed}");
        assert!(
            found.iter().any(|it| it.starts_with("(1,")),
            "seed {seed} misses the lost update"
        );
    }
}

#[test]
fn a_final_state_that_no_run_judges_is_not_covered() {
    let programs = [(); 3].map(|()| vec![Instruction::Store(JUDGED)]);
    let mut explorer = Explorer::default();
    while let Some(mut cursor) = explorer.start_run(&Bounds::default()).unwrap() {
        let mut machine = Machine::new(&programs);
        while let Some(decision) = explorer.choose_decision(&mut cursor) {
            explorer.record_effect(
                &mut cursor,
                decision,
                &machine.apply_decision(decision, None),
            );
        }
    }
    assert!(explorer.get_abandoned_plan().is_some());
}
