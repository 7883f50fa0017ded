//! Operations, and the assembly of their Lua scripts.

use std::sync::OnceLock;

use super::reply::ReplyBody;
use crate::inventory::Error;
use crate::inventory::domain::EntryId;
use crate::store::{Script, ScriptCall};

const PRELUDE: &str = concat!(
    include_str!("prelude/layouts.lua"),
    include_str!("prelude/state.lua"),
    include_str!("prelude/key_list.lua"),
    include_str!("prelude/stream.lua"),
    include_str!("prelude/tables.lua"),
    include_str!("prelude/items.lua"),
    include_str!("prelude/idempotency.lua"),
    include_str!("prelude/partition.lua"),
);
const GUARD: &str = include_str!("prelude/guard.lua");
const WRITE_GUARD: &str = concat!(
    include_str!("prelude/guard.lua"),
    include_str!("prelude/write_guard.lua"),
);

/// One script call, with typed arguments and a typed reply.
pub trait Operation: Send + 'static {
    type Output: Send;

    /// Whether its round trips are left out of the metric that is compared with sales.
    const IS_BACKGROUND: bool;

    fn get_script() -> &'static PartitionScript;

    /// Appends `ARGV[3]` and the arguments after it.
    fn add_arguments(self, call: ScriptCall) -> ScriptCall;

    fn decode_reply(body: ReplyBody<'_>) -> Result<Self::Output, Error>;
}

/// An operation that writes nothing.
pub trait Query: Operation {}

/// A write that a shop makes.
pub trait Mutation: Operation {}

/// A write that recovery makes, also while the partition is stopped.
pub trait Repair: Operation {}

/// The Lua code that runs between the prelude and an operation's script.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// The guard: it refuses unless the partition is running, is this shop's, and has this entry
    /// and all its keys. Without an entry, it checks only the first two. A copy refuses writes.
    Guarded {
        shop_id: &'a str,
        known_entry: Option<EntryId>,
    },
    Unguarded,
    /// The adapter from `migration`, with which a script can read every older format.
    Adapted(&'static str),
}

impl Access<'_> {
    /// The same access, where a guard requires `entry`.
    pub fn with_known_entry(mut self, entry: EntryId) -> Self {
        if let Self::Guarded { known_entry, .. } = &mut self {
            *known_entry = Some(entry);
        }
        self
    }
}

/// An operation's Lua code, assembled on first use for each kind of [`Access`].
pub struct PartitionScript {
    body: &'static str,
    guarded_read: OnceLock<Script>,
    guarded_write: OnceLock<Script>,
    unguarded: OnceLock<Script>,
    adapted: OnceLock<Script>,
}

impl PartitionScript {
    pub const fn new(body: &'static str) -> Self {
        Self {
            body,
            guarded_read: OnceLock::new(),
            guarded_write: OnceLock::new(),
            unguarded: OnceLock::new(),
            adapted: OnceLock::new(),
        }
    }

    pub(super) fn start_call(
        &self,
        keys: &[String; 2],
        access: Access<'_>,
        is_write: bool,
    ) -> ScriptCall {
        let (script, prefix) = match access {
            Access::Guarded { .. } if is_write => (&self.guarded_write, WRITE_GUARD),
            Access::Guarded { .. } => (&self.guarded_read, GUARD),
            Access::Unguarded => (&self.unguarded, ""),
            Access::Adapted(adapter) => (&self.adapted, adapter),
        };
        let script =
            script.get_or_init(|| Script::new([PRELUDE, prefix, self.body].concat().leak()));
        let call = script.with_keys(keys);
        match access {
            Access::Guarded {
                shop_id,
                known_entry,
            } => call.arg((shop_id, format_known_entry(known_entry))),
            Access::Unguarded | Access::Adapted(_) => call.arg(("", "")),
        }
    }
}

pub(super) fn format_known_entry(entry: Option<EntryId>) -> String {
    entry.map(|entry| entry.to_string()).unwrap_or_default()
}

/// Implements [`Operation::get_script`] with a Lua file beside the calling module.
macro_rules! use_script {
    ($file:literal) => {
        fn get_script() -> &'static $crate::inventory::storage::PartitionScript {
            static SCRIPT: $crate::inventory::storage::PartitionScript =
                $crate::inventory::storage::PartitionScript::new(include_str!($file));
            &SCRIPT
        }
    };
}
pub(in crate::inventory) use use_script;
