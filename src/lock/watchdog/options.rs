//! The constructors and options of a [`Watchdog`].

use super::pubsub::PubSub;
use super::{RENEW, Watchdog, replicas};
use crate::lock::Properties;
use crate::lock::primitives::{KeyedMutex, Renewer};
use crate::store::{Redis, Script};

/// The mistake: `PEXPIRE` extends any key that exists, whoever holds it.
static RENEW_UNCHECKED: Script = replicas::script!(
    r"
    return {redis.call('PEXPIRE', KEYS[1], ARGV[2]), 0}"
);

pub struct Options {
    pub fenced: bool,
    pub handover: bool,
    pub renew: &'static Script,
}

impl Options {
    pub fn get_properties(&self) -> Properties {
        match self.fenced {
            true => Properties::FENCED.with_reentry(),
            false => Properties::RENEWED.with_reentry(),
        }
    }
}

impl Watchdog {
    /// A lock on `redis`.
    pub fn new(redis: Redis) -> Self {
        Self::build(redis, "watchdog", false)
    }

    /// Releases the lock in Redis after each holder, as Redisson does. By default it can pass
    /// straight to a waiter in the same process, which is several times as fast.
    #[must_use]
    pub fn without_handover(mut self) -> Self {
        self.options.handover = false;
        self
    }

    /// **Unsafe, for a lesson:** renews whenever the key exists, and so extends a successor's lock.
    #[doc(hidden)]
    #[must_use]
    pub fn with_unchecked_renewal(mut self) -> Self {
        self.options.renew = &RENEW_UNCHECKED;
        self
    }

    /// Renewals and lost leases are counted under the label `strategy`.
    pub(in crate::lock) fn build(redis: Redis, strategy: &'static str, fenced: bool) -> Self {
        Self {
            pubsub: PubSub::new(redis.clone()),
            redis,
            waiters: KeyedMutex::default(),
            renewer: Renewer::new(strategy),
            options: Options {
                fenced,
                handover: true,
                renew: &RENEW,
            },
        }
    }
}
