//! `stocklock check` gives the verdicts in `verdicts.toml`, on services that use real clients.
//!
//! `scripts/test-check` builds the services first.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

type Verdicts = BTreeMap<String, String>;

/// Checks the files in `directory` that `is_selected` accepts.
fn check_directory(directory: &str, is_selected: impl Fn(&str) -> bool) {
    let mut files: BTreeMap<String, Verdicts> =
        toml::from_str(include_str!("verdicts.toml")).unwrap();
    files.retain(|file, _| Path::new(file).starts_with(directory));
    let entries = std::fs::read_dir(directory).unwrap().flatten();
    let present = entries.filter(|it| it.path().extension().is_some_and(|it| it == "toml"));
    assert_eq!(present.count(), files.len(), "every file needs verdicts");

    files.retain(|file, _| is_selected(file));
    assert!(!files.is_empty());
    for (file, expected) in files {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stocklock"));
        command.args(["check", "--json", "--time-limit=20m", &file]);
        let is_safe = expected.values().all(|verdict| verdict == "safe");
        if is_safe {
            command.args(expected.keys().map(|fault| format!("--faults={fault}")));
        }
        let output = command.output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{file}: {}", String::from_utf8_lossy(&output.stderr)));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let faults = report["faults"].as_array().unwrap().iter();
        let verdicts: Verdicts = faults
            .map(|it| (text(&it["fault"]), text(&it["verdict"])))
            .collect();
        assert_eq!(verdicts, expected, "{file}: {report:#}");
        assert_eq!(output.status.code(), Some(i32::from(!is_safe)), "{file}");
    }
}

/// Redisson's leases and timeouts are long, so each of its files runs beside the others.
#[test]
fn a_flawed_lock_in_redisson() {
    check_directory("tests/check/java", |file| file.contains("redisson-flawed"));
}

#[test]
fn a_sound_lock_in_redisson() {
    check_directory("tests/check/java", |file| file.contains("redisson-sound"));
}

macro_rules! check_directories {
    ($($name:ident: $directory:literal,)*) => {$(
        #[test]
        fn $name() {
            check_directory($directory, |file| !file.contains("redisson"));
        }
    )*};
}

check_directories! {
    clients_in_go: "tests/check/go",
    clients_in_java: "tests/check/java",
    clients_in_node: "tests/check/node",
    clients_in_python: "tests/check/python",
    example_in_node: "examples/check/node",
    example_in_python: "examples/check/python",
    example_in_spring: "examples/check/spring",
    example_in_spring_with_mysql: "examples/check/spring-mysql",
}
