//! Every fault that the harness can inject, and how each is healed.
//!
//! Callers choose only the target and the time.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::backup::Backup;
use crate::harness::proxy::{Direction, Flow, Proxy};
use crate::harness::renewal_gate::RenewalGate;
use crate::harness::servers::{Ensemble, Host, Network, RedisCluster, RedisServer};
use crate::process::{Process, wait_for};

const PROXY_CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub enum Fault<'a> {
    /// SIGSTOP, as in a long garbage collection. Healing resumes the process.
    Pause(&'a Process),
    /// SIGKILL. Healing starts the process again, with whatever it had on disk.
    Kill(&'a Process),
    /// The server is killed, and restarts immediately with no data.
    RestartEmpty(&'a RedisServer),
    /// Requests arrive and run, but their replies are lost.
    DropReplies(&'a Proxy),
    DelayReplies(&'a Proxy, Duration),
    /// Open connections are closed, and new ones are refused.
    Isolate(&'a Proxy),
    /// Nothing passes between these two sets of hosts. Connections stay open, and silent.
    Partition(&'a Network, &'a [Host], &'a [Host]),
    /// The server closes the instances' connections, once. Used where no proxy can be inserted.
    Disconnect(&'a RedisServer),
    /// The replica gets all writes up to now, and no later ones.
    LagReplica(ReplicaPair<'a>),
    /// The primary is killed and the replica is promoted, however far it lags. The clients' proxy
    /// is redirected to it. Healing restarts the old primary as a replica.
    FailOver(ReplicaPair<'a>, &'a Proxy),
    /// One follower is killed, so it gets no later writes. The other two are still a majority.
    LagFollower(&'a Ensemble),
    /// The leader is killed, and a lagging follower is started again to take part in the election.
    /// Healing restarts the old leader as a follower.
    KillLeader(&'a Ensemble),
    /// The slot of this key moves to another shard.
    MoveSlot(&'a RedisCluster, &'a str),
    /// The servers' data is replaced with an older backup.
    LoadBackup(&'a Backup<'a>),
    /// This buyer's watchdog blocks just before its next renewal. Healing lets it send that renewal.
    HoldRenewal(&'a RenewalGate, char),
}

/// A fault that an instance is started with, and keeps until it exits.
#[derive(Debug, Clone, Copy)]
pub enum StartupFault {
    /// The instance adds this offset to its wall clock.
    ClockAhead(Duration),
}

impl StartupFault {
    /// The flag of `serve` that injects the fault.
    pub fn to_flag(self) -> String {
        match self {
            Self::ClockAhead(offset) => format!("--clock-ahead={}ms", offset.as_millis()),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ReplicaPair<'a> {
    pub primary: &'a RedisServer,
    pub replica: &'a RedisServer,
}

impl Fault<'_> {
    /// Returns once the fault is in effect.
    pub async fn inject(self) -> anyhow::Result<()> {
        match self {
            Self::Pause(process) => process.pause(),
            Self::Kill(process) => process.kill(),
            Self::RestartEmpty(server) => {
                server.process().restart().await?;
                // It may have loaded a snapshot that it once made for its replica.
                let () = server.query(&["FLUSHALL"]).await?;
            }
            Self::DropReplies(proxy) => proxy.set_flow(Direction::Replies, Flow::Drop),
            Self::DelayReplies(proxy, delay) => {
                proxy.set_flow(Direction::Replies, Flow::Delay(delay))
            }
            Self::Isolate(proxy) => {
                proxy.refuse_connections();
                proxy.close_connections();
            }
            Self::Partition(network, side, other_side) => network.partition(side, other_side),
            Self::Disconnect(server) => disconnect_instances(server).await?,
            Self::LagReplica(pair) => pair.break_replication().await?,
            Self::FailOver(pair, proxy) => pair.fail_over(proxy).await?,
            Self::LagFollower(ensemble) => ensemble.kill_follower().await?,
            Self::KillLeader(ensemble) => ensemble.replace_leader().await?,
            Self::HoldRenewal(gate, buyer) => gate.request_hold(buyer),
            Self::MoveSlot(cluster, key) => _ = cluster.move_slot(key).await?,
            Self::LoadBackup(backup) => backup.load().await?,
        }
        Ok(())
    }

    /// Ends a fault that was injected.
    pub async fn heal(self) -> anyhow::Result<()> {
        match self {
            Self::Pause(process) => process.resume(),
            Self::Kill(process) => {
                // Postgres refuses to start until all of its old processes have exited.
                wait_for("a restart", || async { process.restart().await.ok() }).await?;
            }
            Self::DropReplies(proxy) => {
                // A client that missed one reply would take the next one as the missing one.
                proxy.refuse_connections();
                proxy.close_connections();
                proxy.heal();
            }
            Self::DelayReplies(proxy, _) | Self::Isolate(proxy) => {
                // A connection attempt from during the fault must not get through after it. The
                // proxy accepts in order, so once it has closed the probe, none is pending.
                let mut probe = TcpStream::connect(proxy.address()).await?;
                let _ = probe.shutdown().await;
                let _ = tokio::time::timeout(PROXY_CLOSE_TIMEOUT, probe.read(&mut [0])).await;
                proxy.heal();
            }
            Self::Partition(network, side, other_side) => network.heal(side, other_side),
            Self::LagReplica(pair) => pair.set_replica_password("").await?,
            Self::FailOver(ReplicaPair { primary, replica }, _) => {
                primary.process().restart().await?;
                primary.replicate_from(replica).await?;
            }
            Self::LagFollower(ensemble) | Self::KillLeader(ensemble) => {
                ensemble.restart_members().await?
            }
            Self::HoldRenewal(gate, buyer) => gate.release_hold(buyer),
            Self::RestartEmpty(_)
            | Self::Disconnect(_)
            | Self::MoveSlot(..)
            | Self::LoadBackup(_) => {}
        }
        Ok(())
    }
}

impl ReplicaPair<'_> {
    /// Closes the link, and gives the replica a wrong password so that it cannot reconnect.
    /// Pausing the replica would not work: its socket would keep receiving the writes.
    async fn break_replication(self) -> anyhow::Result<()> {
        let link_is_down = wait_for("a replica to catch up", || async {
            (self
                .replica
                .get_info_field::<String>("master_link_status")
                .await?
                != "up")
                .then_some(())
        });
        tokio::select! {
            caught_up = self.primary.wait_for_replica() => caught_up?,
            down = link_is_down => down?,
        }
        self.set_replica_password("wrong").await?;
        let close_link = ["CLIENT", "KILL", "TYPE", "master"];
        self.replica.query(&close_link).await
    }

    async fn set_replica_password(self, password: &str) -> anyhow::Result<()> {
        let command = ["CONFIG", "SET", "masterauth", password];
        self.replica.query(&command).await
    }

    async fn fail_over(self, proxy: &Proxy) -> anyhow::Result<()> {
        self.primary.process().kill();
        self.set_replica_password("").await?;
        self.replica.promote().await?;
        proxy.redirect(self.replica.address());
        wait_for("a promotion", || async {
            (self.replica.get_info_field::<String>("role").await? == "master").then_some(())
        })
        .await
    }
}

/// Only the instances use RESP3, so Sentinels and replicas keep their connections.
async fn disconnect_instances(server: &RedisServer) -> anyhow::Result<()> {
    let clients: String = server.query(&["CLIENT", "LIST"]).await?;
    for client in clients.lines().filter(|client| client.contains("resp=3")) {
        let id = client.split(['=', ' ']).nth(1).unwrap_or_default();
        let () = server.query(&["CLIENT", "KILL", "ID", id]).await?;
    }
    Ok(())
}
