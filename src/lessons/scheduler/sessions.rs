//! Tracks which buyers a SQL database has blocked. A blocked buyer cannot report that itself.

use tokio::time::Instant;

use super::{BuyerStatus, ProcessState, Result, STEP_TIMEOUT, Scheduler};
use crate::history::EventKind;
use crate::lessons::gate::{Message, Progress};
use crate::probe::Step;

const MAX_VICTIM_POLLS: usize = 25;

impl Scheduler {
    pub(super) fn handle_connected(&mut self, index: usize, id: u64) {
        // A pool lends the same connection to one buyer after another.
        for buyer in &mut self.buyers {
            buyer.session_id.take_if(|it| *it == id);
        }
        self.buyers[index].session_id = Some(id);
        if let Some(inspector) = &mut self.stores.inspector {
            inspector.session_ids.push(id);
        }
    }

    /// Any step or fault may have freed a row, so the database must be asked again.
    pub(super) fn forget_blocked_sessions(&mut self) {
        self.buyers
            .iter_mut()
            .for_each(|it| it.is_session_blocked = false);
    }

    /// If every other buyer is running or blocked too, the database will end the wait by itself.
    pub(super) fn waits_for_stopped_session(&self, index: usize) -> bool {
        let is_stopped = |other: usize| match self.buyers[other].status {
            BuyerStatus::At { .. } => true,
            BuyerStatus::Moving | BuyerStatus::Waiting => {
                self.instances[self.setup.buyers[other].instance - 1] == ProcessState::Paused
            }
            _ => false,
        };
        self.buyers[index].is_session_blocked && (0..self.buyers.len()).any(is_stopped)
    }

    /// If buyer `index` was in a deadlock and has survived it, the victim's report is the cause of its
    /// own. That one is sent later, since the victim rolls back first.
    pub(super) async fn receive_victim_report(
        &mut self,
        index: usize,
        message: &Message,
    ) -> Result<Option<Message>> {
        let is_blocked = |other: &usize| self.buyers[*other].is_session_blocked;
        let other = (0..self.buyers.len())
            .filter(is_blocked)
            .find(|&it| it != index);
        let has_survived = is_blocked(&index)
            && !self.waits_for_stopped_session(index)
            && matches!(message.progress, Progress::Step(Step::Updated(_), _));
        for _ in 0..MAX_VICTIM_POLLS {
            if other.is_none() || !has_survived {
                break;
            }
            if let report @ Some(_) = self
                .receive_message(other, Instant::now() + STEP_TIMEOUT)
                .await?
            {
                return Ok(report);
            }
        }
        Ok(None)
    }

    pub(super) async fn poll_sessions(&mut self) -> Result<()> {
        let Some(database) = &self.stores.database else {
            return Ok(());
        };
        let sessions = database
            .list_transactions()
            .await
            .map_err(anyhow::Error::from)?;
        for index in 0..self.buyers.len() {
            let buyer = &mut self.buyers[index];
            buyer.is_session_blocked = sessions
                .iter()
                .any(|it| it.is_blocked && Some(it.id) == buyer.session_id);
            if buyer.is_session_blocked && buyer.status == BuyerStatus::Moving {
                buyer.status = BuyerStatus::Waiting;
                self.record_event(Some(index), EventKind::Blocked).await?;
                let mut commands = self.gates.inbox.commands.lock();
                commands.record_block(self.events.len() - 1, self.get_buyer_name(index));
            }
        }
        Ok(())
    }
}
