//! The usual fix for each cause that a timeline can show.

/// The usual fix, and the lesson that shows it.
pub type Advice = (&'static str, Option<&'static str>);

pub const RACE: Advice = (
    "Test and take the stock in one step: a Lua script, or UPDATE … WHERE stock > 0. \
     Or read and write it under a lock that all copies share.",
    Some("race"),
);
pub const EARLY_UNLOCK: Advice = (
    "Release the lock after the write has committed, or test and take the stock in one step.",
    Some("race"),
);
pub const EARLY_READ: Advice = ("Read the stock after taking the lock.", Some("race"));
pub const WRONG_RELEASE: Advice = (
    "Release a lock only if it is still yours: compare the owner and delete in one script.",
    None,
);
pub const SHORT_LEASE: Advice = (
    "Make the write test that the lock is still yours, in the same script or statement. \
     Renewing the lease helps with slow work, but not with a pause.",
    Some("slow-work"),
);
pub const PAUSED: Advice = (
    "No lease is long enough, and a watchdog pauses too. Make the store refuse the late write: \
     use a fencing token, or test and take the stock in one step.",
    Some("pause"),
);
pub const ENDLESS_LOCK: Advice = (
    "Give the lock an expiry in the command that takes it, as SET … NX PX does. \
     If yours ends by a clock after more than 10 s, give that time as `lease` in the file.",
    Some("crash"),
);
pub const PARTIAL_WRITE: Advice = (
    "Keep the stock in one place, or record the order with the first write so that a worker can finish it.",
    None,
);
pub const RESENT: Advice = (
    "Give each order an id, and let the script or transaction that takes the stock skip an id \
     that it has seen. Or turn off the client's resending.",
    Some("lost-reply"),
);
pub const FALSE_REFUSAL: Advice = (
    "After a connection error, a command may or may not have run. Answer with a 5xx, \
     or find out by an order id.",
    Some("lost-reply"),
);
pub const DEADLOCK: Advice = (
    "Take the strongest lock first, and take locks in the same order in every transaction.",
    None,
);
pub const OLD_SNAPSHOT: Advice = (
    "Take the lock before the transaction begins, or read with FOR UPDATE.",
    None,
);
