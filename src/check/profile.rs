//! What the check has learned about the service: first from the baseline, then from every run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::command::Shape;
use super::counts::Counts;
use super::stores::Words;
use crate::harness::wire::Request;

const JOB_MARGIN: Duration = Duration::from_millis(40);

#[derive(Debug, Default)]
pub struct Profile {
    /// The commands of one sale. A scenario has those of `a`, and then those of `b` if that differs.
    pub sales: Vec<Vec<Shape>>,
    /// Those of them that change anything.
    pub changing: HashSet<Shape>,
    /// Hashes of a scenario's responses in its serial runs.
    pub serial_responses: HashSet<u64>,
    /// The longest time that a sale takes between two commands.
    pub think_time: Duration,
    /// Commands that the service sends when it has no order. They are never held.
    pub background: HashMap<Shape, Request>,
    /// Whether the service sent a command at its start that may be one of them.
    pub may_have_timer: bool,
    /// Those of them that an order may send too.
    pub ambiguous: HashSet<Shape>,
    /// Those of them whose first reply has been examined.
    pub examined_timers: HashSet<Shape>,
    /// The resources that they write with no order, each with the words that say how.
    pub timer_writes: BTreeMap<String, String>,
    /// The longest time between two rounds of them.
    pub poll_interval: Duration,
    /// For each process, how many of them a store blocks while there is no job.
    pub idle_worker_counts: Vec<usize>,
    pub job: Option<Job>,
    pub counts: Counts,
    /// The resources that hold the stock.
    pub stock_resources: BTreeSet<String>,
    /// Those of them that an order reads.
    pub read_stock: BTreeSet<String>,
    /// What a sale reads and leaves as it was, such as a lock or a flag. It decides whether the next can sell.
    pub guard_resources: BTreeSet<String>,
    /// Whether a refusal takes the stock below zero, if only for a moment. That then means zero.
    pub decrements_on_refusal: bool,
    /// The commands of a sale that change a count.
    pub deductions: HashSet<Shape>,
    /// Commands after which an order may respond and still send another.
    pub precedes_trailing: HashSet<Shape>,
    /// Insertions whose reply is a new id each time.
    pub generated_replies: HashSet<Shape>,
    /// Commands on an earlier order's own key whose reply was lost. A client may resend one in a later run.
    pub lost_commands: HashSet<Words>,
    /// What a sale publishes when it unlocks.
    pub unlock_notifications: Vec<Words>,
    /// Each retry loop, and whether it soon gives up and then sends other commands.
    pub polls: HashMap<Vec<Shape>, bool>,
    /// The commands before which `A` holds a lock that ends by a clock, and how long that takes.
    pub timed_leases: HashMap<Shape, Duration>,
    /// Whether a wait that looked endless has ended in real time.
    pub waits_in_real_time: bool,
    /// Each sequence of replies after which an order was seen to go on.
    pub continued_histories: HashSet<u64>,
    /// Why no search can pass, whatever it finds.
    pub gaps: BTreeSet<String>,
    /// Increases with each fact that changes how a run is played.
    pub revision: usize,
}

/// The commands that follow a sale outside its request: a queue's consumer, or a timer.
#[derive(Debug, Default)]
pub struct Job {
    pub shapes: Vec<Shape>,
    /// The longest time before one of its commands.
    pub delay: Duration,
    /// Whether a command of the order starts it. If not, it is expected after the response.
    pub has_queue: bool,
    pub follows_refusal: bool,
}

impl Profile {
    pub fn count_in_sale(&self, shape: &Shape) -> usize {
        let counts = self
            .sales
            .iter()
            .map(|sale| sale.iter().filter(|it| *it == shape).count());
        counts.max().unwrap_or_default()
    }

    /// Each reason why no search can pass.
    pub fn list_gaps(&self) -> impl Iterator<Item = String> {
        let writes = self
            .timer_writes
            .iter()
            .filter(|it| self.read_stock.contains(it.0));
        self.gaps.iter().cloned().chain(writes.map(|(_, how)| {
            format!(
                "a timer writes the stock {how}, and a timer's commands cannot be scheduled. \
                 Turn that timer off in `run`"
            )
        }))
    }

    /// How long a job's next command is waited for.
    pub fn get_job_timeout(&self) -> Duration {
        (self.job.as_ref()).map_or(Duration::ZERO, |job| job.delay.mul_f32(1.5) + JOB_MARGIN)
    }
}
