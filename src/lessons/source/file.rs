//! The source files that a lesson can show, and ranges of their lines.

use std::ops::RangeInclusive;

/// Line numbers, counting from 1.
pub(super) type Lines = RangeInclusive<usize>;

#[derive(Debug)]
pub(super) struct File {
    pub path: &'static str,
    pub text: &'static str,
}

macro_rules! files {
    ($($name:ident = $path:literal,)*) => {
        $(pub(super) const $name: &File = &File {
            path: concat!("src/", $path),
            text: include_str!(concat!("../../", $path)),
        };)*
        pub(super) static FILES: &[&File] = &[$($name),*];
    };
}

files! {
    ADVISORY = "lock/postgres_advisory.rs",
    COUPON = "strategy/coupon.rs",
    DEDUCT_LUA = "inventory/storage/operations/deduct.lua",
    ETCD = "lock/etcd.rs",
    FENCED_READ_LUA = "strategy/stock_store/fenced_read.lua",
    FENCED_RECORD = "strategy/stock_store/fenced.rs",
    FENCED_WRITE_LUA = "strategy/stock_store/fenced_write.lua",
    KEY = "lock/primitives/key.rs",
    LEASE = "lock/primitives/lease.rs",
    MUTEX = "lock/local_mutex.rs",
    NAIVE = "strategy/naive.rs",
    OPTIMISTIC = "strategy/optimistic.rs",
    PLAIN_RECORD = "strategy/stock_store/plain.rs",
    POOLED = "strategy/pooled.rs",
    READ_SEGMENTS_LUA = "strategy/stock_store/read_segments.lua",
    REDLOCK = "lock/redlock/mod.rs",
    REENTRY = "strategy/reentry.rs",
    SCRIPTED = "strategy/scripted.rs",
    SECTION = "strategy/section.rs",
    SEGMENTED = "strategy/segmented.rs",
    SETNX = "lock/setnx.rs",
    SETNX_EXPIRE = "lock/setnx_expire.rs",
    SETNX_LUA = "lock/setnx_lua.rs",
    SETNX_TIMESTAMP = "lock/setnx_timestamp.rs",
    SQL_NAIVE = "strategy/sql/naive.rs",
    SQL_ROW = "strategy/sql/row.rs",
    SQL_SKIP_LOCKED = "strategy/sql/skip_locked.rs",
    SQL_STOCK_FILE = "strategy/sql/stock.rs",
    SQL_TRANSACTION = "strategy/sql/transaction.rs",
    SQL_UPDATE = "strategy/sql/update.rs",
    SQL_VERSION = "strategy/sql/version.rs",
    SQL_WATCHDOG = "strategy/sql/watchdog.rs",
    TTL = "lock/ttl.rs",
    UNCHECKED_READ = "strategy/stock_store/unchecked_read.rs",
    WATCHDOG = "lock/watchdog.rs",
    WATCHDOG_OPTIONS = "lock/watchdog/options.rs",
    WATCHDOG_REENTRY = "lock/watchdog/reentry.rs",
    WATCHDOG_REPLICAS = "lock/watchdog/replicas.rs",
    WATCHDOG_TOKENS = "lock/watchdog/tokens.rs",
    ZOOKEEPER = "lock/zookeeper/mod.rs",
    ZOOKEEPER_SESSION = "lock/zookeeper/session.rs",
}

/// The lines from the only occurrence of `start` to the first occurrence of `end` from there on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Excerpt {
    pub file: &'static File,
    pub start: &'static str,
    pub end: &'static str,
}

/// Lua code in a file: all of a `.lua` file, or one raw string of a Rust file.
pub(super) struct LuaFragment {
    pub file: &'static File,
    pub text: &'static str,
    pub lines: Lines,
}

impl File {
    pub const fn quote_lines(&'static self, start: &'static str, end: &'static str) -> Excerpt {
        Excerpt {
            file: self,
            start,
            end,
        }
    }

    pub const fn quote_line(&'static self, text: &'static str) -> Excerpt {
        self.quote_lines(text, text)
    }

    pub fn list_lua_fragments(&'static self) -> Vec<LuaFragment> {
        let build_fragment = |offset: usize, text: &'static str| LuaFragment {
            file: self,
            text,
            lines: self.find_lines(offset, offset + text.trim_end().len()),
        };
        if self.path.ends_with(".lua") {
            return vec![build_fragment(0, self.text)];
        }
        let openings = self.text.match_indices(" r\"\n");
        let fragments = openings.filter_map(|(offset, opening)| {
            let start = offset + opening.len();
            Some(build_fragment(start, self.text[start..].split_once('"')?.0))
        });
        fragments.collect()
    }

    /// The lines that the bytes from `start` to `end` are on.
    fn find_lines(&self, start: usize, end: usize) -> Lines {
        let get_line_number = |offset: usize| self.text[..offset].matches('\n').count() + 1;
        get_line_number(start)..=get_line_number(end)
    }
}

impl Excerpt {
    /// `None` if `start` is missing or ambiguous, or `end` does not follow it.
    pub fn find_lines(&self) -> Option<Lines> {
        let text = self.file.text;
        let start = text.find(self.start)?;
        let end = start + text[start..].find(self.end)? + self.end.len();
        (text.rfind(self.start) == Some(start)).then(|| self.file.find_lines(start, end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &File = &File {
        path: "sample.rs",
        text: "fn sell() {\nread();\n        write();\n}\nscript( r\"\n  one()\n  two()\");\nread();\n",
    };

    #[test]
    fn an_excerpt_is_found_by_its_text_and_must_be_unambiguous() {
        for (start, end, expected) in [
            ("fn sell", "write()", Some(1..=3)),
            ("write()", "write()", Some(3..=3)),
            ("write()", "read()", Some(3..=8)),
            ("read()", "write()", None),
            ("write()", "fn sell", None),
            ("fn buy", "write()", None),
        ] {
            let lines = SAMPLE.quote_lines(start, end).find_lines();
            assert_eq!(lines, expected, "{start} to {end}");
        }
    }

    #[test]
    fn a_raw_string_is_a_lua_fragment() {
        let fragments = SAMPLE.list_lua_fragments().into_iter();
        let fragments: Vec<_> = fragments.map(|it| (it.text, it.lines)).collect();
        assert_eq!(fragments, [("  one()\n  two()", 6..=7)]);
    }
}
