//! An operator with two Redis servers, one ledger and two instances, and the steps that they can take.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};
use stocklock::harness::faults::Fault;
use stocklock::harness::servers::{Instance, PostgresServer, RedisServer};

use super::buyers::{Buyers, SKU};
use crate::inventory::durability::stores::{Backup, create_backup, load_backup};
use crate::support::api::{Api, BINARY};
use crate::support::shop::{
    configure_durable_redis, query_rows, run_clean_audit, run_subcommand, start_shop,
};

const META: &str = "stocklock:shop:{10}:meta";

/// For the controls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DisabledGuard {
    KeyList,
    LedgerBinding,
}

/// `server` is the index of a Redis.
#[derive(Debug, Clone)]
#[expect(dead_code, reason = "some fields are only printed")]
pub enum Step {
    RestartInstance {
        slot: usize,
        server: usize,
        has_ledger: bool,
        is_disposable: bool,
    },
    RestartRedis {
        server: usize,
    },
    CreateBackup,
    /// Without an index, the server is emptied.
    LoadBackup {
        server: usize,
        index: Option<usize>,
        restarts_redis: bool,
        kills_instances: bool,
    },
    DeleteKey {
        name: &'static str,
    },
    StopLedger,
    StartLedger,
    Restore {
        server: usize,
        has_ledger: bool,
        takes_over: bool,
        accepts_loss: bool,
    },
    Configure {
        server: usize,
        has_ledger: bool,
        flag: &'static str,
    },
    /// The step would have been one that no software could make safe.
    Skipped(Box<Step>),
}

struct RunningInstance {
    _instance: Instance,
    api: Api,
    server: usize,
    /// Whether it has seen the newest sale.
    is_witness: bool,
}

pub struct Operator {
    rng: Rng,
    disabled_guard: Option<DisabledGuard>,
    servers: [RedisServer; 2],
    postgres: PostgresServer,
    is_ledger_running: bool,
    /// The server that the operator regards as the shop's.
    writer: usize,
    instances: [Option<RunningInstance>; 2],
    backups: Vec<Backup>,
    buyers: Buyers,
    exported_orders: HashSet<String>,
    /// The steps that have run since a sale last succeeded.
    idle_step_count: usize,
}

impl Operator {
    pub async fn start(rng: Rng, disabled_guard: Option<DisabledGuard>) -> Self {
        let start_redis = || configure_durable_redis("redis-server").start();
        let (first, second, postgres) =
            tokio::try_join!(start_redis(), start_redis(), PostgresServer::start()).unwrap();
        let (instance, api) =
            start_shop(&["--redis", &first.url(), "--postgres", &postgres.url()]).await;
        api.create_item(SKU, json!({"stock": 1000})).await;
        let instance = RunningInstance {
            _instance: instance,
            api,
            server: 0,
            is_witness: true,
        };
        let mut operator = Self {
            rng,
            disabled_guard,
            backups: vec![create_backup(&first).await],
            servers: [first, second],
            postgres,
            is_ledger_running: true,
            writer: 0,
            instances: [Some(instance), None],
            buyers: Buyers::default(),
            exported_orders: HashSet::new(),
            idle_step_count: 0,
        };
        operator.place_orders().await.unwrap();
        assert!(operator.wait_for_export().await);
        operator
    }

    pub fn describe_sales(&self) -> String {
        format!(
            "{} sales and {} refusals",
            self.buyers.list_order_ids().count(),
            self.buyers.refusal_count
        )
    }

    pub async fn run_random_step(&mut self) -> Step {
        let step = self.choose_step();
        match self.is_recoverable(&step).await {
            true => self.run_step(&step).await,
            false => return Step::Skipped(step.into()),
        }
        step
    }

    pub async fn place_orders(&mut self) -> Result<(), String> {
        self.idle_step_count += 1;
        for slot in 0..self.instances.len() {
            let Some(instance) = &self.instances[slot] else {
                continue;
            };
            if self
                .buyers
                .place_orders(&instance.api, &mut self.rng)
                .await?
            {
                self.idle_step_count = 0;
                for (index, instance) in self.instances.iter_mut().enumerate() {
                    instance
                        .iter_mut()
                        .for_each(|instance| instance.is_witness = index == slot);
                }
            }
        }
        Ok(())
    }

    /// The documented recovery must work from any state, and keep every sale that was not given up.
    pub async fn recover_and_verify(&mut self) -> Result<(), String> {
        self.run_step(&Step::StartLedger).await;
        let server = self.writer;
        self.instances = [None, None];
        let (_, text) = self
            .run_command("restore", server, true, &["--take-over"])
            .await;
        if text.contains("different shops") {
            load_backup(&self.servers[server], &Backup::default()).await;
        }
        let accepts_loss = text.contains("--accept-loss");
        self.run_step(&Step::Restore {
            server,
            has_ledger: true,
            takes_over: true,
            accepts_loss,
        })
        .await;
        let urls = [self.servers[server].url(), self.postgres.url()];
        let flags = ["--redis", &urls[0], "--postgres", &urls[1]];
        let (_instance, api) = start_shop(&flags).await;
        self.buyers.retry_all(&api).await?;
        assert!(self.buyers.place_orders(&api, &mut self.rng).await?);
        run_clean_audit(&flags).await;
        Ok(())
    }

    /// While nothing sells, every other step works towards a recovery.
    fn choose_step(&mut self) -> Step {
        let rng = &mut self.rng;
        let is_recovering = self.idle_step_count >= 2 && rng.u8(..3) > 0;
        let mut choose_usual = || is_recovering || rng.u8(..4) > 0;
        let server = if choose_usual() {
            self.writer
        } else {
            1 - self.writer
        };
        let has_ledger = rng.u8(..3) > 0;
        let has_instance = self
            .instances
            .iter()
            .flatten()
            .any(|it| it.server == self.writer);
        let kind = match is_recovering {
            true if !self.is_ledger_running => 9,
            true if !has_instance || rng.u8(..3) == 0 => 0,
            true => 11,
            false => rng.u8(..15),
        };
        match kind {
            0..3 => Step::RestartInstance {
                slot: rng.usize(..2),
                server,
                has_ledger,
                is_disposable: rng.bool(),
            },
            3 => Step::RestartRedis { server },
            4 => Step::CreateBackup,
            5..7 => {
                let index = rng.usize(..self.backups.len());
                let index = (rng.u8(..4) > 0).then_some(index);
                Step::LoadBackup {
                    server,
                    index,
                    restarts_redis: rng.bool(),
                    kills_instances: rng.bool(),
                }
            }
            7..9 => {
                let names = [
                    "answers", "answers", "stock", "skus", "buyers", "events", "meta",
                ];
                Step::DeleteKey {
                    name: rng.choice(names).unwrap(),
                }
            }
            9..11 if self.is_ledger_running => Step::StopLedger,
            9..11 => Step::StartLedger,
            11..14 => {
                let server = if is_recovering || rng.bool() {
                    self.writer
                } else {
                    1 - self.writer
                };
                let accepts_loss = self.idle_step_count > 4 || rng.u8(..8) == 0;
                Step::Restore {
                    server,
                    has_ledger,
                    takes_over: has_ledger && rng.bool(),
                    accepts_loss,
                }
            }
            _ => {
                let flag = rng
                    .choice(["--retention=1h", "--refund-window=30d", "--detach-ledger"])
                    .unwrap();
                Step::Configure {
                    server,
                    has_ledger,
                    flag,
                }
            }
        }
    }

    /// Two kinds of step are left out, since nothing could show that sales are lost: one that
    /// destroys the last trace of a sale, and a backup of a shop that has no ledger.
    async fn is_recoverable(&mut self, step: &Step) -> bool {
        let ledger_id = self.servers[self.writer]
            .query::<Option<String>>(&["HGET", META, "ledger"])
            .await;
        let is_bound = ledger_id.unwrap().is_some();
        let has_witness = self.instances.iter().flatten().any(|it| it.is_witness);
        match *step {
            Step::CreateBackup => is_bound,
            Step::LoadBackup { server, .. } if server != self.writer => true,
            Step::LoadBackup {
                kills_instances: true,
                ..
            } => self.wait_for_export().await,
            Step::LoadBackup { .. }
            | Step::DeleteKey {
                name: "events" | "meta",
            } => {
                self.wait_for_export().await || has_witness && is_bound && self.idle_step_count == 0
            }
            Step::Restore {
                server,
                takes_over: true,
                ..
            } if server != self.writer => is_bound && self.wait_for_export().await,
            _ => true,
        }
    }

    /// Returns whether the ledger has every sale. A running export needs less than this waits.
    async fn wait_for_export(&mut self) -> bool {
        for _ in 0..20 {
            self.read_exported_orders().await;
            if self
                .buyers
                .list_order_ids()
                .all(|id| self.exported_orders.contains(id))
            {
                return true;
            } else if !self.is_ledger_running {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        false
    }

    async fn read_exported_orders(&mut self) {
        let rows = query_rows(
            &self.postgres,
            "SELECT order_id FROM stocklock_events WHERE kind = 'sold'",
        )
        .await;
        self.exported_orders.extend(
            rows.into_iter()
                .flatten()
                .map(|row| row.get::<_, String>(0)),
        );
    }

    async fn run_step(&mut self, step: &Step) {
        match *step {
            Step::RestartInstance {
                slot,
                server,
                has_ledger,
                is_disposable,
            } => {
                self.instances[slot] = None;
                let mut flags = self.build_flags(server, has_ledger);
                flags.extend(is_disposable.then(|| "--disposable".to_owned()));
                // An instance that refuses to start sells nothing.
                self.instances[slot] =
                    Instance::start(BINARY, flags)
                        .await
                        .ok()
                        .map(|instance| RunningInstance {
                            api: Api::new(&instance),
                            _instance: instance,
                            server,
                            is_witness: false,
                        });
            }
            Step::RestartRedis { server } => {
                self.servers[server].process().restart().await.unwrap()
            }
            Step::CreateBackup => self
                .backups
                .push(create_backup(&self.servers[self.writer]).await),
            Step::LoadBackup {
                server,
                index,
                restarts_redis,
                kills_instances,
            } => {
                if kills_instances {
                    self.kill_instances(server);
                }
                let redis = &self.servers[server];
                load_backup(
                    redis,
                    index.map_or(&Backup::default(), |index| &self.backups[index]),
                )
                .await;
                if self.disabled_guard == Some(DisabledGuard::LedgerBinding) {
                    redis.query::<()>(&["HDEL", META, "ledger"]).await.unwrap();
                }
                if restarts_redis {
                    redis.process().restart().await.unwrap();
                }
            }
            Step::DeleteKey { name } => {
                let script = match self.disabled_guard {
                    Some(DisabledGuard::KeyList) if name != "meta" => {
                        "redis.call('DEL', KEYS[2]) redis.call('HSET', KEYS[1], 'keys', cmsgpack.pack(KEYS[1]))"
                    }
                    _ => "redis.call('DEL', KEYS[2])",
                };
                let command = ["EVAL", script, "2", META, &META.replace("meta", name)];
                self.servers[self.writer]
                    .query::<()>(&command)
                    .await
                    .unwrap();
            }
            Step::StopLedger => {
                self.read_exported_orders().await;
                self.postgres.process().kill();
                self.is_ledger_running = false;
            }
            Step::StartLedger => {
                if !std::mem::replace(&mut self.is_ledger_running, true) {
                    Fault::Kill(self.postgres.process()).heal().await.unwrap();
                }
            }
            Step::Restore {
                server,
                has_ledger,
                takes_over,
                accepts_loss,
            } => {
                self.run_restore(server, has_ledger, takes_over, accepts_loss)
                    .await;
            }
            Step::Configure {
                server,
                has_ledger,
                flag,
            } => {
                self.run_command("configure", server, has_ledger, &[flag])
                    .await;
            }
            Step::Skipped(_) => {}
        }
    }

    async fn run_restore(
        &mut self,
        server: usize,
        has_ledger: bool,
        takes_over: bool,
        accepts_loss: bool,
    ) {
        let flags = [
            Some("--json"),
            takes_over.then_some("--take-over"),
            accepts_loss.then_some("--accept-loss"),
        ];
        let (_, text) = self
            .run_command(
                "restore",
                server,
                has_ledger,
                &Vec::from_iter(flags.into_iter().flatten()),
            )
            .await;
        let Ok(report) = serde_json::from_str::<Value>(&text) else {
            return;
        };
        if !report["is_old_writer_stopped"].is_null() {
            self.writer = server;
        }
        if report["is_old_writer_stopped"] == false {
            // As the output tells the operator to.
            let old_writer = 1 - server;
            self.kill_instances(old_writer);
            self.servers[old_writer].process().restart().await.unwrap();
        }
        // Only the sales that the ledger lacks may be given up, and only where a loss was reported.
        if accepts_loss && server == self.writer && report["gaps"] != json!([]) {
            self.read_exported_orders().await;
            self.buyers.retain_orders(&self.exported_orders);
        }
    }

    fn kill_instances(&mut self, server: usize) {
        for slot in &mut self.instances {
            slot.take_if(|instance| instance.server == server);
        }
    }

    async fn run_command(
        &self,
        name: &str,
        server: usize,
        has_ledger: bool,
        flags: &[&str],
    ) -> (bool, String) {
        let mut all_flags = self.build_flags(server, has_ledger);
        all_flags.extend(flags.iter().map(ToString::to_string));
        run_subcommand(name, &all_flags).await
    }

    fn build_flags(&self, server: usize, has_ledger: bool) -> Vec<String> {
        let mut flags = vec![format!("--redis={}", self.servers[server].url())];
        flags.extend(has_ledger.then(|| format!("--postgres={}", self.postgres.url())));
        flags
    }
}
