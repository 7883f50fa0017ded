//! The game's labels and hints: what each move will do, and what to try.

use serde::Serialize;

use super::ending::{Ending, is_fenced};
use super::game_progress::{describe_remaining, find_closing_move};
use crate::history::EventKind;
use crate::lessons::{
    BuyerState, BuyerStatus, Move, ProcessState, Recording, SchedulerState, Subject,
};
use crate::strategy::{Phase, Row, Server};

#[derive(Serialize)]
pub(super) struct Guidance {
    /// Each buyer's next step.
    step_offers: Vec<MoveButton>,
    /// The stock that each buyer has read in its current order.
    last_reads: Vec<Option<u64>>,
    lease_offer: MoveButton,
    /// What to show instead of the time left on the lease, if anything.
    lease_note: Option<&'static str>,
    /// Exactly one of `closing` and `ending` is present.
    closing: Option<Closing>,
    ending: Option<Ending>,
}

/// The next move towards the ending, and why the game is not over yet.
#[derive(Serialize)]
struct Closing {
    r#move: Move,
    text: String,
}

/// A button. One with no move is disabled.
#[derive(Serialize)]
struct MoveButton {
    label: String,
    effect: String,
    r#move: Option<Move>,
}

pub(super) fn build_guidance(state: &SchedulerState, recording: Recording<'_>) -> Guidance {
    let last_read = |buyer: &BuyerState| {
        let own = recording
            .events
            .iter()
            .rev()
            .filter(|it| it.buyer == Some(buyer.name));
        let mut in_this_order = own.take_while(|it| !matches!(it.kind, EventKind::Asked { .. }));
        in_this_order.find_map(|it| match it.kind {
            EventKind::Read { stock } => Some(stock),
            _ => None,
        })
    };
    let step_offer = |buyer| build_step_button(state, buyer, last_read(buyer));
    let closing = find_closing_move(state).map(|r#move| Closing {
        r#move,
        text: describe_remaining(state, r#move),
    });
    Guidance {
        step_offers: state.buyers.iter().map(step_offer).collect(),
        last_reads: state.buyers.iter().map(last_read).collect(),
        lease_offer: build_lease_button(state),
        lease_note: match state.lease_left_ms {
            _ if is_renewed(state) => Some("the holder renews its lease"),
            Some(_) => None,
            None if has_session(state.subject.row) => Some("no TTL: tied to a session"),
            None => Some("no lease (no TTL)"),
        },
        ending: closing
            .is_none()
            .then(|| Ending::from_recording(state.subject, recording)),
        closing,
    }
}

fn build_button(label: &str, effect: String, r#move: Option<Move>) -> MoveButton {
    let label = label.to_owned();
    MoveButton {
        label,
        effect,
        r#move,
    }
}

fn build_step_button(
    state: &SchedulerState,
    buyer: &BuyerState,
    last_read: Option<u64>,
) -> MoveButton {
    let name = buyer.name;
    let instance = buyer.instance;
    let disabled = |label, effect| build_button(label, effect, None);

    match (state.instances[instance - 1], &buyer.status) {
        (ProcessState::Dead, _) => {
            disabled("Killed", format!("Instance {instance} does not restart."))
        }
        (ProcessState::Paused, _) => {
            disabled("Paused", format!("Resume instance {instance} to continue."))
        }
        (_, BuyerStatus::Done { outcome }) => {
            let description = format!("{name} got the answer: {}.", outcome.replace('_', " "));
            match &**outcome {
                "sold" => disabled("Bought it", description),
                "sold_out" => disabled("Sold out", description),
                _ => build_button(
                    "Order again",
                    description,
                    Some(Move::Retry { buyer: name }),
                ),
            }
        }
        _ if !buyer.can_step => {
            disabled("Waiting", format!("{name} waits until the lock is free."))
        }
        _ => {
            let (label, effect) = describe_next_step(state, buyer, last_read);
            build_button(
                &label,
                format!("{effect}."),
                Some(Move::Step { buyer: name }),
            )
        }
    }
}

/// The name of a buyer's next step, and what it will do.
fn describe_next_step(
    state: &SchedulerState,
    buyer: &BuyerState,
    last_read: Option<u64>,
) -> (String, String) {
    let name = buyer.name;
    let row = state.subject.row;
    let stock = state.remaining;
    let Some((phase, text)) = buyer
        .next_step
        .map(|index| row.describe(state.subject.variant).steps[index])
    else {
        return (
            "Get the answer".into(),
            format!("The service answers {name}"),
        );
    };
    let is_shared = row.properties.is_some_and(|lock| lock.distributed);
    let (label, effect) = match (phase, state.holder.filter(|_| is_shared), last_read) {
        (Phase::Acquire, Some(holder), _) => (
            "Try to take the lock",
            format!("{holder} has the lock, so {name} will wait"),
        ),
        (Phase::Acquire, ..) => ("Take the lock", text.into()),
        (Phase::Read, ..) => (
            "Read the stock",
            format!("{text}. {name} will read {stock}"),
        ),
        (Phase::Work, _, Some(0)) => (
            "Check the stock",
            format!("{name} read 0, so its answer is: sold out"),
        ),
        (Phase::Work, ..) => (
            "Do the work",
            format!("{name} works, and stops just before its write"),
        ),
        (Phase::Write, _, Some(read @ 1..)) => {
            (&*format!("Write {}, and sell", read - 1), text.into())
        }
        (Phase::Write, ..) if is_single_command(row) => ("Check and write", text.into()),
        (Phase::Write, ..) => ("Write the sale", text.into()),
        (Phase::Release, ..) => ("Unlock", text.into()),
    };
    (label.into(), effect)
}

fn build_lease_button(state: &SchedulerState) -> MoveButton {
    let row = state.subject.row;
    let expires = state.lease_left_ms.is_some() || (has_session(row) && row.accepts.lease);
    let effect = match state.holder {
        _ if row.properties.is_none() && row.stock_server.is_sql() => {
            "A transaction has no lease.".into()
        }
        _ if row.properties.is_none() => "There is no lock, so there is no lease.".into(),
        None => "Nobody holds the lock.".into(),
        Some(name) if is_renewed(state) => {
            format!("Wait for the length of one lease. {name} keeps renewing it.")
        }
        Some(name) if expires => format!("Wait until {name}'s lock expires."),
        Some(_) => "This lock has no TTL, so waiting does not free it.".into(),
    };
    let outlast = row.properties.and(state.holder).map(|_| Move::OutlastLease);
    build_button("Wait for the lease to expire", effect, outlast)
}

pub(super) fn get_hint(subject: Subject) -> &'static str {
    let row = subject.row;
    match row.properties {
        _ if is_single_command(row) => {
            "The check and the write are one atomic command. No other buyer can act between them."
        }
        None if row.has_unit_rows() => {
            "Let A lock the only unit. B finds no free row: see whether it says \"sold out\" while A can still fail."
        }
        None => {
            "Make a race condition: let both buyers read 1, then let both write. See whether the write checks anything."
        }
        Some(lock) if !lock.distributed => {
            "Each instance has its own mutex, like synchronized in Java. Let both buyers read 1, then let both write."
        }
        Some(_) if is_fenced(subject) => {
            "Stop A just before its write, and pause its instance. Wait for the lease to expire. Let B lock and read. Resume A, and let it write with its old fencing token. Then let both finish."
        }
        Some(lock) if lock.renewal => {
            "A paused holder cannot renew its lease. Stop A just before its write, and pause its instance. Wait for the lease to expire. Let B lock and read. Resume A, and let both write."
        }
        Some(_) if row.accepts.lease => {
            "Let A lock and read 1. Wait until the TTL of its lock expires. Now B can lock and also read 1. Then let both write."
        }
        Some(_) => {
            "This lock has no TTL, so it does not expire while A holds it. Kill the holder, and see whether that causes a deadlock."
        }
    }
}

/// Whether its lock lasts as long as a session or a connection, with no TTL that can be read.
pub(super) fn has_session(row: &Row) -> bool {
    !matches!(row.get_lock_server(), Server::Redis | Server::Redlock)
}

/// Whether the store checks and writes in one command, so that a buyer cannot be stopped between.
fn is_single_command(row: &Row) -> bool {
    row.find_step_index(Phase::Read).is_none()
}

fn is_renewed(state: &SchedulerState) -> bool {
    let holder = state.buyers.iter().find(|it| Some(it.name) == state.holder);
    let runs = holder.is_some_and(|it| state.instances[it.instance - 1] == ProcessState::Running);
    runs && (state.subject.row.properties).is_some_and(|lock| lock.renewal)
}
