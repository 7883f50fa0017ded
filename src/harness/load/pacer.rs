//! When the next order is due, and when there are no more.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::{Load, StopCondition};

pub(super) struct Pacer {
    start: Instant,
    stop_condition: StopCondition,
    stall_timeout: Duration,
    issued: Cell<u64>,
    sold_units: Cell<u64>,
    last_sale: Cell<Instant>,
    schedule: Option<Schedule>,
}

/// An open loop: orders become due whether or not earlier ones have completed.
struct Schedule {
    rate: u32,
    total: u64,
    /// One permit for each order that is due.
    due: Arc<Semaphore>,
}

impl Pacer {
    pub fn start(load: &Load) -> io::Result<Self> {
        let start = Instant::now();
        let schedule = load
            .rate
            .map(|rate| Schedule::start(start, rate, load.stop_condition));
        Ok(Self {
            start,
            stop_condition: load.stop_condition,
            stall_timeout: load.timeout,
            issued: Cell::new(0),
            sold_units: Cell::new(0),
            last_sale: Cell::new(start),
            schedule: schedule.transpose()?,
        })
    }

    /// Waits for the next order, and returns the instant from which its latency is measured.
    ///
    /// On a schedule that is when it became due, so the latency includes any wait for a free
    /// connection. Otherwise a slow service would hide its own queue (coordinated omission).
    pub async fn wait_for_next_order(&self) -> Option<Instant> {
        let now = Instant::now();
        let has_more = match self.stop_condition {
            StopCondition::Requests(total) => self.issued.get() < total,
            StopCondition::Elapsed(length) => now < self.start + length,
            StopCondition::SoldOut { max_units } => {
                self.sold_units.get() < max_units && now < self.last_sale.get() + self.stall_timeout
            }
        };
        let Some(schedule) = &self.schedule else {
            self.issued.update(|issued| issued + 1);
            return has_more.then_some(now);
        };
        if !has_more {
            return None;
        }
        schedule.due.acquire().await.ok()?.forget();
        let number = self.issued.replace(self.issued.get() + 1);
        if number + 1 == schedule.total {
            schedule.due.close();
        }
        Some(self.start + compute_due_offset(number, schedule.rate))
    }

    /// Records a sale, and returns the units sold so far.
    pub fn record_sale(&self, units: u64, at: Instant) -> u64 {
        self.last_sale.set(at);
        self.sold_units.update(|sold| sold + units);
        self.sold_units.get()
    }

    pub fn elapsed(&self) -> Duration {
        match (&self.schedule, self.stop_condition) {
            // The last order of a schedule is due before its end.
            (Some(_), StopCondition::Elapsed(length)) => self.start.elapsed().max(length),
            _ => self.start.elapsed(),
        }
    }

    pub fn count_unsent(&self) -> u64 {
        match (&self.schedule, self.stop_condition) {
            (Some(schedule), StopCondition::Elapsed(_)) => schedule.total - self.issued.get(),
            _ => 0,
        }
    }
}

impl Schedule {
    fn start(start: Instant, rate: u32, stop_condition: StopCondition) -> io::Result<Self> {
        let total = match stop_condition {
            StopCondition::Requests(total) => total,
            StopCondition::Elapsed(length) => {
                (length.as_secs_f64() * f64::from(rate)).ceil() as u64
            }
            StopCondition::SoldOut { .. } => u64::MAX,
        };
        let due = Arc::new(Semaphore::new(0));
        let weak = Arc::downgrade(&due);
        // Not a tokio timer, which would add a millisecond or two to every latency.
        std::thread::Builder::new().spawn(move || release_permits(&weak, start, rate, total))?;
        Ok(Self { rate, total, due })
    }
}

fn release_permits(due: &Weak<Semaphore>, start: Instant, rate: u32, total: u64) {
    let mut released = 0;
    while released < total {
        let next = start + compute_due_offset(released, rate);
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        let due_count = (start.elapsed().as_secs_f64() * f64::from(rate)) as u64 + 1;
        let now_released = due_count.clamp(released + 1, total);
        let Some(due) = due.upgrade() else { return };
        due.add_permits((now_released - released) as usize);
        released = now_released;
    }
}

fn compute_due_offset(number: u64, rate: u32) -> Duration {
    Duration::from_secs(number) / rate
}
