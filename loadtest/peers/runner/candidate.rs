//! The candidates, and the tunings of each.

use serde::Serialize;
use stocklock::harness::client::SHOP;

/// A service. Each peer's source is in the directory of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Program {
    Spring,
    Go,
    Axum,
    #[value(name = "none")]
    Stocklock,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The candidate under test.
    Ours,
    /// A baseline to compare with.
    Peer,
    /// Sells nothing: the most that HTTP and the driver allow.
    Ceiling,
}

/// Environment variables, as `NAME=value` words.
pub type Tuning = &'static str;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub name: &'static str,
    pub program: Program,
    /// The name in its route.
    pub strategy: &'static str,
    pub role: Role,
    /// Each is measured, and the comparison uses the best.
    pub tunings: &'static [Tuning],
}

const fn define_peer(
    name: &'static str,
    program: Program,
    strategy: &'static str,
    tunings: &'static [Tuning],
) -> Candidate {
    Candidate {
        name,
        program,
        strategy,
        role: Role::Peer,
        tunings,
    }
}

const fn define_ours(name: &'static str, strategy: &'static str) -> Candidate {
    define_peer(name, Program::Stocklock, strategy, DEFAULTS).with_role(Role::Ours)
}

impl Candidate {
    const fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Whether it is a peer whose waiters sleep between tries.
    pub fn is_polling(self) -> bool {
        [REDSYNC, RSLOCK].contains(&self)
    }
}

const DEFAULTS: &[Tuning] = &[""];
const AXUM_THREADS: &[Tuning] = &["PEER_THREADS=1", ""];

pub const STOCKLOCK: Candidate = define_ours("stocklock", SHOP);

pub const SHOPS: &[Candidate] = &[
    STOCKLOCK,
    define_peer("Spring Boot, script", Program::Spring, SHOP, DEFAULTS),
    define_peer(
        "Go, script",
        Program::Go,
        SHOP,
        &[
            "GOMAXPROCS=1",
            "",
            "GOMAXPROCS=1 PEER_FLUSH_MICROS=20",
            "PEER_FLUSH_MICROS=20",
        ],
    ),
    define_peer("axum, script", Program::Axum, SHOP, AXUM_THREADS),
];

pub const CEILING: Candidate = define_peer(
    "axum, doing nothing",
    Program::Axum,
    "nothing",
    AXUM_THREADS,
)
.with_role(Role::Ceiling);

pub const WATCHDOG: Candidate = define_ours("stocklock watchdog", "watchdog");
pub const FENCED: Candidate = define_ours("stocklock fenced", "fenced");
pub const TTL_OWNER: Candidate = define_ours("stocklock ttl-owner", "ttl-owner");
pub const REDLOCK: Candidate = define_ours("stocklock redlock", "redlock");

const REDSYNC: Candidate = define_peer(
    "redsync",
    Program::Go,
    "redsync",
    &[
        "GOMAXPROCS=1 PEER_RETRY_MS=5",
        "GOMAXPROCS=1 PEER_RETRY_MS=20",
        "GOMAXPROCS=1 PEER_RETRY_MS=80",
        "GOMAXPROCS=1 PEER_RETRY_MS=250",
        "PEER_RETRY_MS=80",
    ],
);
const RSLOCK: Candidate = define_peer(
    "rslock",
    Program::Axum,
    "rslock",
    &[
        "PEER_THREADS=1 PEER_RETRY_MS=5",
        "PEER_THREADS=1 PEER_RETRY_MS=20",
        "PEER_THREADS=1 PEER_RETRY_MS=80",
        "PEER_THREADS=1 PEER_RETRY_MS=250",
    ],
);

pub const LOCKS_ON_ONE_SERVER: &[Candidate] = &[
    WATCHDOG,
    FENCED,
    TTL_OWNER,
    define_peer("Redisson", Program::Spring, "redisson", DEFAULTS),
    define_peer(
        "rueidislock",
        Program::Go,
        "rueidislock",
        &["GOMAXPROCS=1", ""],
    ),
    REDSYNC,
    RSLOCK,
];

pub const LOCKS_ON_FIVE_SERVERS: &[Candidate] = &[REDLOCK, REDSYNC, RSLOCK];

pub const SEGMENTED: &[Candidate] = &[
    define_ours("stocklock segmented", "segmented"),
    WATCHDOG.with_role(Role::Peer),
];
