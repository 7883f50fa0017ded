//! A SQL connection that is on loan from its pool.

use std::time::Duration;

use deadpool::managed::{Manager, Object};
use tokio::time::timeout;

use super::{Cause, StoreError};

/// Dropped in mid-transaction or mid-statement, it is closed rather than pooled, and the server
/// rolls back.
pub(crate) struct Checkout<M: Manager = deadpool_postgres::Manager> {
    client: Option<Object<M>>,
    /// The caller sets this before `BEGIN`, and clears it once the transaction has ended.
    pub(crate) in_transaction: bool,
    awaiting_reply: bool,
}

impl<M: Manager> Checkout<M> {
    pub(crate) fn new(client: Object<M>) -> Self {
        Self {
            client: Some(client),
            in_transaction: false,
            awaiting_reply: false,
        }
    }

    /// Whether the last exchange timed out or was abandoned.
    pub(crate) fn is_awaiting_reply(&self) -> bool {
        self.awaiting_reply
    }

    /// Runs `work` on the connection, with `limit` as its timeout.
    pub(crate) async fn exchange<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Object<M>) -> T,
    ) -> Result<T, StoreError> {
        self.awaiting_reply = true;
        let client = self.client.as_mut().expect("only the drop takes it");
        let reply = timeout(limit, work(client)).await;
        self.awaiting_reply = reply.is_err();
        reply.map_err(|_| StoreError::Unknown(Cause::from_timeout("a SQL statement", limit)))
    }
}

impl<M: Manager> Drop for Checkout<M> {
    fn drop(&mut self) {
        if self.in_transaction || self.awaiting_reply {
            drop(self.client.take().map(Object::take));
        }
    }
}
