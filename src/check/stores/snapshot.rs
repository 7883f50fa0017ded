//! Takes a snapshot of all stores, compares them with it, and restores it.

use super::{Change, RedisSnapshot, Stores};

impl Stores {
    /// The first call starts to log changes. Each later one undoes all changes since the first.
    pub async fn return_to_base(&mut self) -> anyhow::Result<()> {
        if let Some(sql) = &self.sql {
            sql.server.start_change_log().await?;
            sql.keep_changes(false).await?;
            sql.server.undo_changes().await?;
        }
        match &self.base {
            Some(base) => base.restore(&self.redis).await?,
            None => self.base = Some(RedisSnapshot::take(&self.redis).await?),
        }
        Ok(())
    }

    /// [`return_to_base`](Self::return_to_base) must have been called.
    pub async fn take_snapshot(&mut self) -> anyhow::Result<()> {
        if let Some(sql) = &self.sql {
            sql.server.start_change_log().await?;
            sql.keep_changes(true).await?;
        }
        self.snapshot = RedisSnapshot::take(&self.redis).await?;
        Ok(())
    }

    pub async fn restore_snapshot(&self) -> anyhow::Result<()> {
        if let Some(sql) = &self.sql {
            sql.server.undo_changes().await?;
        }
        self.snapshot.restore(&self.redis).await
    }

    pub async fn remove_leases(&self) -> anyhow::Result<()> {
        self.snapshot.remove_leases(&self.redis).await
    }

    /// How the stores differ from the snapshot.
    pub async fn read_changes(&self) -> anyhow::Result<Vec<Change>> {
        let mut changes = self.snapshot.read_changes(&self.redis).await?;
        if let Some(sql) = &self.sql {
            changes.extend(sql.server.read_changes().await?);
        }
        Ok(changes)
    }
}
