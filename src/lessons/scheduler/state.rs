//! The state of a scheduler, for whoever chooses the next move.

use serde::Serialize;

use super::{Scheduler, Subject};
use crate::history::checkers::Finding;

use crate::lessons::moves::Breakpoint;
use crate::strategy::Phase;

#[derive(Debug, Clone, Serialize)]
pub struct SchedulerState {
    #[serde(flatten)]
    pub subject: Subject,
    pub buyers: Vec<BuyerState>,
    pub instances: Vec<ProcessState>,
    /// Who has the lock; where there are several, the first that is held.
    pub holder: Option<char>,
    /// What is left of the holder's lease, if the store reports it.
    pub lease_left_ms: Option<u64>,
    pub stocked: u64,
    pub remaining: u64,
    pub sold: u64,
    /// The history so far, judged by every property.
    #[serde(flatten)]
    pub finding: Finding,
    pub explanation: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct BuyerState {
    pub name: char,
    /// Its instance, counting from 1.
    pub instance: usize,
    #[serde(flatten)]
    pub status: BuyerStatus,
    /// Which of its row's steps it takes next, or is waiting in.
    pub next_step: Option<usize>,
    pub can_step: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum BuyerStatus {
    /// It has not sent its order.
    #[default]
    Ready,
    /// It is between two gates.
    Moving,
    Waiting,
    At {
        mark: Breakpoint,
    },
    /// `outcome` is `sold`, a problem's code, or `no_answer`.
    Done {
        outcome: String,
    },
    /// Its instance was killed during its request.
    Dead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessState {
    Running,
    Paused,
    Dead,
}

impl Scheduler {
    pub fn get_state(&self) -> SchedulerState {
        let recording = self.as_recording();
        let finding = recording.judge(None);
        let counts = recording.get_counts();
        let lock = self.holders.iter().position(Option::is_some).unwrap_or(0);
        SchedulerState {
            subject: self.subject,
            buyers: (0..self.buyers.len())
                .map(|index| self.get_buyer_state(index))
                .collect(),
            instances: self.instances.clone(),
            holder: self.get_holder_name(lock),
            lease_left_ms: self.get_lease_left_ms(lock),
            stocked: counts.stocked,
            remaining: counts.remaining,
            sold: counts.sold,
            explanation: recording.explain(&finding),
            finding,
        }
    }

    fn get_buyer_state(&self, index: usize) -> BuyerState {
        let buyer = &self.buyers[index];
        let row = self.subject.row;
        let next_step = match buyer.status {
            BuyerStatus::Ready | BuyerStatus::Waiting => Some(0),
            BuyerStatus::At { mark } => row.find_step_index(match mark {
                Breakpoint::LockWritten => Phase::Acquire,
                Breakpoint::Acquired | Breakpoint::Checked => Phase::Read,
                Breakpoint::Read => Phase::Work,
                Breakpoint::Writing | Breakpoint::Uncommitted => Phase::Write,
                Breakpoint::Wrote => Phase::Release,
            }),
            BuyerStatus::Moving | BuyerStatus::Done { .. } | BuyerStatus::Dead => None,
        };
        BuyerState {
            name: self.get_buyer_name(index),
            instance: self.setup.buyers[index].instance,
            status: buyer.status.clone(),
            next_step,
            can_step: self.is_instance_running(index)
                && matches!(buyer.status, BuyerStatus::Ready | BuyerStatus::At { .. }),
        }
    }
}
