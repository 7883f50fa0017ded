//! The tasks that a shop needs in order to sell.

use tokio::task::JoinSet;

/// The tasks stop when this is dropped.
#[must_use]
#[derive(Default)]
pub struct BackgroundTasks(JoinSet<()>);

impl BackgroundTasks {
    pub(super) fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    /// Resolves with the cause if a task ends, which only a panic makes it do while the shop
    /// exists. The shop must not be used afterwards.
    pub async fn wait_for_failure(&mut self) -> String {
        match self.0.join_next().await {
            Some(Err(panic)) => panic.to_string(),
            _ => "it returned".to_owned(),
        }
    }
}
