//! The whole comparison, and what it ran on.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use serde::Serialize;
use stocklock::process::find_program;

use crate::Options;
use crate::candidate::Program;
use crate::outcome::Outcome;

const BUILD_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/loadtest/peers/build");

#[derive(Serialize)]
pub struct Report {
    pub workloads: Vec<Outcome>,
    pub environment: Environment,
}

#[derive(Serialize)]
pub struct Environment {
    started_at: jiff::Timestamp,
    hardware: String,
    versions: Vec<String>,
    rounds: u8,
    seconds: f64,
}

impl Report {
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("plain data always serialises") + "\n"
    }
}

impl Display for Environment {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let Self {
            hardware,
            rounds,
            seconds,
            ..
        } = self;
        writeln!(
            out,
            "Medians (least–most) of {rounds} × {seconds} s, on {hardware}."
        )?;
        writeln!(out, "{}.", self.versions.join("; "))
    }
}

impl Environment {
    /// Builds the chosen peers, and records the versions and the hardware.
    pub fn prepare(options: &Options) -> anyhow::Result<Self> {
        let redis =
            find_program(&["redis-server", "valkey-server"]).context("Redis is not on PATH")?;
        let redis = capture_output(Command::new(redis).arg("--version"))?;
        let mut versions = vec![
            capture_output(Command::new(&options.binary).arg("--version"))?,
            redis.split(" sha=").take(1).collect(),
        ];
        let candidates = options
            .list_workloads()
            .flat_map(|workload| options.list_candidates(workload));
        let needed: BTreeSet<_> = candidates.map(|candidate| candidate.program).collect();
        for peer in needed.iter().filter(|&&peer| peer != Program::Stocklock) {
            let name = peer.to_possible_value().expect("no program is hidden");
            eprintln!("building the {} peer", name.get_name());
            let parts = capture_output(Command::new(BUILD_SCRIPT).arg(name.get_name()))?;
            versions.extend(parts.lines().map(str::to_owned));
        }
        let cores = std::thread::available_parallelism()?;
        let system = capture_output(Command::new("uname").arg("-srm"))?;
        Ok(Self {
            started_at: jiff::Timestamp::now(),
            hardware: format!(
                "{cores} cores of {}, {system}",
                read_processor_name().unwrap_or("an unnamed processor".into())
            ),
            versions,
            rounds: options.rounds,
            seconds: options.seconds,
        })
    }
}

fn read_processor_name() -> Option<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = info.lines().find(|line| line.starts_with("model name"))?;
    Some(line.split_once(": ")?.1.to_owned())
}

fn capture_output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
