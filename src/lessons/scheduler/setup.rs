//! A scheduler's strategy, instances and buyers.

use serde::Serialize;

use crate::lessons::error::InputError;
use crate::lessons::limits::{
    LEASE_MS_RANGE, MAX_DELAY_MS, MAX_INSTANCES, MAX_SEGMENTS, MAX_STOCK, MAX_WAIT_MS,
};
use crate::lessons::moves::Move;
use crate::strategy::{self, Variant};

/// Each buyer orders one unit of the same item.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Setup {
    pub instances: Vec<InstanceSetup>,
    /// In the order of their lanes.
    pub buyers: Vec<BuyerSetup>,
    pub stock: u64,
    /// How many parts `segmented` makes of the stock. With one, its buyers always contend.
    pub segments: u16,
    /// Keeps the lock on dedicated servers that accept faults, apart from the stock.
    pub own_lock_servers: bool,
    /// Puts each command and statement in the timeline.
    #[serde(skip)]
    pub records_commands: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            instances: Vec::new(),
            buyers: Vec::new(),
            stock: 100,
            segments: 1,
            own_lock_servers: false,
            records_commands: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct InstanceSetup {
    /// Its `--lease`. Leases run in real time, between moves too.
    pub lease_ms: u64,
    pub clock_ahead_ms: u64,
}

impl Default for InstanceSetup {
    fn default() -> Self {
        Self {
            lease_ms: 30_000,
            clock_ahead_ms: 0,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct BuyerSetup {
    /// A capital letter.
    pub name: char,
    /// The instance that it orders from, counting from 1.
    pub instance: usize,
    /// How long it waits for the lock. By default, a minute.
    pub wait_ms: Option<u64>,
    /// Whether it takes the lock a second time while it holds it.
    pub reenters: bool,
    /// The segment that it tries first under `segmented`, counting from 1.
    pub segment: Option<u16>,
    /// If it has one, it orders a coupon, of which each customer may have one.
    pub customer: Option<u32>,
    /// If it has one, it orders a unit of each of these items, and lists them in this order.
    pub cart: Option<[u8; 2]>,
}

impl Setup {
    pub fn validate(&self) -> Result<(), InputError> {
        if !(1..=MAX_INSTANCES).contains(&self.instances.len()) {
            return Err(InputError::InstanceCount(self.instances.len()));
        }
        let mut leases = self.instances.iter().map(|instance| instance.lease_ms);
        if let Some(lease_ms) = leases.find(|it| !LEASE_MS_RANGE.contains(it)) {
            return Err(InputError::LeaseOutOfRange(lease_ms));
        }
        if self.stock > MAX_STOCK {
            return Err(InputError::StockTooLarge(self.stock));
        }
        if !(1..=MAX_SEGMENTS).contains(&self.segments) {
            return Err(InputError::SegmentCount(self.segments));
        }
        for (index, buyer) in self.buyers.iter().enumerate() {
            let name = buyer.name;
            if !name.is_ascii_uppercase()
                || self.buyers[..index].iter().any(|other| other.name == name)
            {
                return Err(InputError::BuyerName(name));
            }
            if !(1..=self.instances.len()).contains(&buyer.instance) {
                return Err(InputError::BuyerInstance {
                    buyer: name,
                    instance: buyer.instance,
                });
            }
            if let Some(segment) = buyer.segment.filter(|it| !(1..=self.segments).contains(it)) {
                return Err(InputError::BuyerSegment {
                    buyer: name,
                    segment,
                });
            }
            if buyer.customer.is_some() != self.has_customers() {
                return Err(InputError::MissingCustomer(name));
            }
            if let Some(wait_ms) = buyer.wait_ms.filter(|&it| it > MAX_WAIT_MS) {
                return Err(InputError::WaitTooLong {
                    buyer: name,
                    wait_ms,
                });
            }
        }
        Ok(())
    }

    pub fn has_carts(&self) -> bool {
        self.buyers.iter().any(|buyer| buyer.cart.is_some())
    }

    pub fn has_customers(&self) -> bool {
        self.buyers.iter().any(|buyer| buyer.customer.is_some())
    }

    /// Fails if `next` refers to a buyer, instance or server that this setup lacks.
    pub fn validate_move(&self, next: Move) -> Result<(), InputError> {
        match next {
            Move::Step { buyer }
            | Move::Run { buyer, .. }
            | Move::Finish { buyer }
            | Move::HoldRenewal { buyer }
            | Move::SendRenewal { buyer }
            | Move::LoseReply { buyer }
            | Move::Retry { buyer }
                if !self.buyers.iter().any(|it| it.name == buyer) =>
            {
                Err(InputError::UnknownBuyer(buyer))
            }
            Move::Pause { instance } | Move::Resume { instance } | Move::Kill { instance }
                if !(1..=self.instances.len()).contains(&instance) =>
            {
                Err(InputError::UnknownInstance(instance))
            }
            Move::Delay { ms, .. } if ms > MAX_DELAY_MS => Err(InputError::DelayTooLong(ms)),
            _ if next.targets_lock_servers() && !self.own_lock_servers => {
                Err(InputError::NoLockServers)
            }
            _ => Ok(()),
        }
    }
}

/// The strategy under test, or a variant of it.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Subject {
    #[serde(rename = "strategy", serialize_with = "serialize_name")]
    pub row: &'static strategy::Row,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<Variant>,
}

fn serialize_name<S: serde::Serializer>(
    row: &strategy::Row,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(row.name)
}

impl Subject {
    /// The strategy of `row`, then each of its variants.
    pub fn list_for_strategy(row: &'static strategy::Row) -> impl Iterator<Item = Self> {
        let variants = std::iter::once(None).chain(row.variants.iter().copied().map(Some));
        variants.map(move |variant| Self { row, variant })
    }

    pub fn new(name: &str, variant: Option<Variant>) -> Result<Self, InputError> {
        let row = strategy::find(name).map_err(InputError::UnknownStrategy)?;
        match variant {
            Some(variant) if !row.variants.contains(&variant) => Err(InputError::UnknownVariant {
                strategy: row.name,
                variant,
            }),
            _ => Ok(Self { row, variant }),
        }
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        (self.row.name, self.variant) == (other.row.name, other.variant)
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.row.name)?;
        self.variant
            .map_or(Ok(()), |variant| write!(formatter, " ({variant})"))
    }
}
