//! Lua scripts and calls to them.

use std::sync::OnceLock;

use redis::{Arg, Cmd, Pipeline, ToRedisArgs};

/// A Lua script, sent by its hash and loaded whenever a server does not know it.
pub struct Script {
    source: &'static str,
    sha1: OnceLock<String>,
}

/// A script with its keys and arguments, ready to send any number of times.
#[derive(Clone)]
pub struct ScriptCall {
    pub(super) source: &'static str,
    pub(super) first_key: String,
    pub(super) cmd: Cmd,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        let sha1 = OnceLock::new();
        Self { source, sha1 }
    }

    /// Starts a call on `keys`. There must be at least one, and all must share a Cluster slot.
    pub fn with_keys<K: AsRef<str>>(&self, keys: &[K]) -> ScriptCall {
        let hash = || redis::Script::new(self.source).get_hash().to_owned();
        let mut cmd = Cmd::with_capacity(16, 512);
        cmd.arg("EVALSHA");
        cmd.arg(self.sha1.get_or_init(hash)).arg(keys.len());
        for key in keys {
            cmd.arg(key.as_ref());
        }
        ScriptCall {
            source: self.source,
            first_key: keys[0].as_ref().to_owned(),
            cmd,
        }
    }
}

impl ScriptCall {
    /// Appends to `ARGV`.
    #[must_use]
    pub fn arg(mut self, value: impl ToRedisArgs) -> Self {
        self.cmd.arg(value);
        self
    }
}

/// A copy of `pipeline` whose first command, an `EVALSHA`, is replaced with an `EVAL` of `source`.
pub(super) fn convert_to_eval(pipeline: &Pipeline, source: &str) -> Pipeline {
    let mut commands = pipeline.cmd_iter();
    let evalsha = commands.next().expect("a request has a command");
    let mut converted = Pipeline::new();
    converted.cmd("EVAL").arg(source);
    for argument in evalsha.args_iter().skip(2) {
        if let Arg::Simple(bytes) = argument {
            converted.arg(bytes);
        }
    }
    for command in commands {
        converted.add_command(command.clone());
    }
    converted
}
