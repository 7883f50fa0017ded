//! Whether a game is over and, if it is not, which move brings it closer to its ending.

use crate::history::checkers::Verdict;
use crate::lessons::{BuyerState, BuyerStatus, Move, ProcessState, SchedulerState};

/// Returns `None` exactly when the game is over, so repeating it always reaches an ending.
pub fn find_closing_move(state: &SchedulerState) -> Option<Move> {
    if state.sold > state.stocked || state.finding.verdict == Verdict::Stuck {
        return None;
    }
    let get_process = |buyer: &BuyerState| state.instances[buyer.instance - 1];
    let is_done = |buyer: &BuyerState| matches!(buyer.status, BuyerStatus::Done { .. });
    let alive = (state.buyers.iter()).filter(|it| get_process(it) != ProcessState::Dead);
    let unfinished: Vec<_> = (alive.clone())
        .filter(|it| !is_done(it) || state.sold == 0 || state.holder == Some(it.name))
        .collect();
    let find_buyer = |test: &dyn Fn(&BuyerState) -> bool| unfinished.iter().find(|it| test(it));

    if let Some(paused) = find_buyer(&|it| get_process(it) == ProcessState::Paused) {
        let instance = paused.instance;
        return Some(Move::Resume { instance });
    }
    // An open order goes first, so that these moves start no contention of their own.
    let open = find_buyer(&|it| it.can_step && it.status != BuyerStatus::Ready);
    if let Some(buyer) = open.or_else(|| find_buyer(&|it| it.can_step)) {
        return Some(Move::Step { buyer: buyer.name });
    }
    match find_buyer(&|it| is_done(it) && state.sold == 0) {
        Some(buyer) => Some(Move::Retry { buyer: buyer.name }),
        // A dead holder's lock must expire before the history can be judged.
        None => (!unfinished.is_empty() || (state.holder.is_some() && alive.count() > 0))
            .then_some(Move::OutlastLease),
    }
}

/// Says why the game is not over, given its `closing_move`.
pub(super) fn describe_remaining(state: &SchedulerState, closing_move: Move) -> String {
    let reason = match (closing_move, state.holder) {
        (Move::Resume { instance }, _) => format!("instance {instance} is paused"),
        (Move::Step { buyer }, _) => format!("{buyer} has not finished its order"),
        (Move::Retry { buyer }, _) => format!("the unit is unsold, and {buyer} can order again"),
        (_, Some(holder)) => format!("{holder}'s lock is still there"),
        (_, None) => "a buyer is waiting for the lock".into(),
    };
    format!("The game is not over: {reason}.")
}
