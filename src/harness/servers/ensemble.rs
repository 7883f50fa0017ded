//! Three servers that elect a leader, and accept a write once two of them have it.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};

use crate::process::{Process, wait_for};

/// Frequent status requests would slow a server that is starting.
const ROLE_POLL_INTERVAL: Duration = Duration::from_millis(40);

/// A cluster of etcd or of ZooKeeper.
#[derive(Debug)]
pub struct Ensemble(Vec<Box<dyn Member>>);

#[async_trait]
pub trait Member: Debug + Send + Sync {
    /// Where clients connect.
    fn address(&self) -> SocketAddr;

    fn process(&self) -> &Process;

    /// `None` if it does not serve, as during an election.
    async fn get_role(&self) -> Option<Role>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
}

impl Ensemble {
    pub const SIZE: usize = 3;

    /// Returns once `members` have a leader.
    pub(super) async fn from_members(members: Vec<impl Member + 'static>) -> anyhow::Result<Self> {
        let ensemble = Self(members.into_iter().map(|it| Box::new(it) as _).collect());
        ensemble.wait_for_leader().await?;
        Ok(ensemble)
    }

    /// The addresses of all members, including killed ones.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.iter().map(|member| member.address()).collect()
    }

    /// The members that have not been killed.
    pub fn iter_running(&self) -> impl Iterator<Item = &dyn Member> {
        let members = self.0.iter().map(Box::as_ref);
        members.filter(|member| member.process().get_exit_status().is_none())
    }

    /// Waits until every running member serves, and one of them leads.
    pub async fn wait_for_leader(&self) -> anyhow::Result<&dyn Member> {
        let elected = async || {
            let running: Vec<_> = self.iter_running().collect();
            let roles = join_all(running.iter().map(|member| member.get_role())).await;
            let roles: Vec<_> = roles.into_iter().collect::<Option<_>>()?;
            let mut leaders = (0..roles.len()).filter(|&at| roles[at] == Role::Leader);
            let first = leaders.next()?;
            leaders.next().is_none().then(|| running[first])
        };
        wait_for("a leader to be elected", || async {
            let leader = elected().await;
            if leader.is_none() {
                tokio::time::sleep(ROLE_POLL_INTERVAL).await;
            }
            leader
        })
        .await
    }

    /// Kills one follower, unless a member is down already. Pausing it would not make it lag: its
    /// socket would keep receiving the writes.
    pub async fn kill_follower(&self) -> anyhow::Result<()> {
        if self.iter_running().count() == Self::SIZE {
            let leader = self.wait_for_leader().await?.address();
            let follower = self
                .iter_running()
                .find(|member| member.address() != leader);
            follower.context("no follower is running")?.process().kill();
        }
        Ok(())
    }

    /// Kills the leader, and starts a member that was down with the data that it had. Returns once
    /// the two have elected a new leader.
    pub async fn replace_leader(&self) -> anyhow::Result<()> {
        let leader = self.wait_for_leader().await?;
        leader.process().kill();
        self.restart_members_except(Some(leader.address())).await
    }

    /// Starts each member that is down, and waits until all serve.
    pub async fn restart_members(&self) -> anyhow::Result<()> {
        self.restart_members_except(None).await
    }

    async fn restart_members_except(&self, excluded: Option<SocketAddr>) -> anyhow::Result<()> {
        let mut restarts = Vec::new();
        for member in &self.0 {
            if member.process().get_exit_status().is_some() && Some(member.address()) != excluded {
                restarts.push(member.process().restart());
            }
        }
        try_join_all(restarts).await?;
        self.wait_for_leader().await.map(drop)
    }
}
