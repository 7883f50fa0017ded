//! `stocklock check`, run as a user runs it. `tests/check` has a service for each real client.

mod cleanup;
mod errors;
mod evidence;
mod flaws;
mod scenarios;
mod sql;
mod strategies;

use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const STOCKLOCK: &str = env!("CARGO_BIN_EXE_stocklock");
const SERVICE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/check/service.py");

/// A spec for the test service, which sells with the strategy that `arguments` name.
fn build_spec(arguments: &str) -> String {
    format!(
        r#"run = "python3 '{SERVICE}' {arguments}"
        buy = {{ http = "POST /buy" }}
        set_stock = {{ redis = "SET stock {{stock}}" }}
        get_stock = {{ redis = "GET stock" }}
        "#
    )
}

/// The command that checks `spec`, and the directory that contains it.
fn build_command(spec: &str, flags: &[&str]) -> (Command, TempDir) {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("shop.toml"), spec).unwrap();
    let mut command = Command::new(STOCKLOCK);
    command.args(["check", "shop.toml"]).args(flags);
    command.current_dir(&directory);
    (command, directory)
}

struct CheckOutput {
    status: i32,
    stdout: String,
    stderr: String,
}

fn run_check(spec: &str, flags: &[&str]) -> CheckOutput {
    let (mut command, _directory) = build_command(spec, flags);
    command.output().unwrap().into()
}

impl From<Output> for CheckOutput {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Checks `spec` under the faults that `expected` names, as in `none=safe crash=stuck`, and
/// returns what it reported for each.
fn assert_verdicts(spec: &str, expected: &str) -> Vec<Value> {
    assert_verdicts_with(spec, &[], expected)
}

fn assert_verdicts_with(spec: &str, flags: &[&str], expected: &str) -> Vec<Value> {
    let faults = expected.split(' ').map(|it| it.split('=').next().unwrap());
    let faults = faults.collect::<Vec<_>>().join(",");
    let output = run_check(spec, &[&["--json", "--faults", &faults], flags].concat());
    let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let faults = report["faults"].as_array().unwrap();
    let verdicts = faults
        .iter()
        .map(|it| format!("{}={}", it["fault"], it["verdict"]));
    let verdicts = verdicts.collect::<Vec<_>>().join(" ").replace('"', "");
    assert_eq!(verdicts, expected, "{spec}\n{report:#}");
    let is_safe = faults.iter().all(|it| it["verdict"] == "safe");
    assert_eq!(output.status, i32::from(!is_safe));
    assert!(faults.iter().all(|it| it["schedules"].as_u64() > Some(0)));
    faults.clone()
}
