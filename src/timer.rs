//! High-resolution sleeps. Tokio's timer rounds up to whole milliseconds and then fires up to 1 ms
//! late, so a sleep of 0.3 ms would take five times as long.

use std::collections::BTreeMap;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// How late tokio's timer can be on an idle machine.
const TOKIO_TIMER_SLACK: Duration = Duration::from_millis(2);
/// The typical wake-up latency of a sleeping thread, which is subtracted from its deadline.
const WAKEUP_LATENCY: Duration = Duration::from_micros(70);

/// The process's pending timers, by deadline. One thread fires them all.
static TIMERS: Mutex<BTreeMap<TimerId, oneshot::Sender<()>>> = Mutex::new(BTreeMap::new());
static FIRST_CHANGED: Condvar = Condvar::new();

type TimerId = (Instant, u64);

/// Dropping it cancels the timer.
struct Timer(TimerId);

/// Never returns before `deadline`.
pub async fn sleep_until(deadline: Instant) {
    if deadline > Instant::now() + TOKIO_TIMER_SLACK {
        tokio::time::sleep_until((deadline - TOKIO_TIMER_SLACK).into()).await;
    }
    if deadline > Instant::now() + WAKEUP_LATENCY {
        let (_timer, receiver) = Timer::register(deadline - WAKEUP_LATENCY);
        _ = receiver.await;
    }
    while Instant::now() < deadline {
        tokio::task::yield_now().await;
    }
}

/// [`sleep_until`], for a thread that may block.
pub fn block_until(deadline: Instant) {
    let remaining = deadline.saturating_duration_since(Instant::now());
    std::thread::sleep(remaining.saturating_sub(WAKEUP_LATENCY));
    while Instant::now() < deadline {
        std::hint::spin_loop();
    }
}

impl Timer {
    fn register(deadline: Instant) -> (Self, oneshot::Receiver<()>) {
        static THREAD: Once = Once::new();
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        THREAD.call_once(|| {
            let thread = std::thread::Builder::new().name("stocklock-timer".into());
            thread
                .spawn(run_timer_loop)
                .expect("a thread can be started");
        });
        let id = (deadline, NEXT_ID.fetch_add(1, Relaxed));
        let (sender, receiver) = oneshot::channel();
        let mut timers = TIMERS.lock();
        timers.insert(id, sender);
        if timers.keys().next() == Some(&id) {
            FIRST_CHANGED.notify_one();
        }
        (Self(id), receiver)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // Dropping a sender can wake a task, which must not happen under the lock.
        let _sender = TIMERS.lock().remove(&self.0);
    }
}

fn run_timer_loop() {
    loop {
        let mut timers = TIMERS.lock();
        match timers.keys().next() {
            None => FIRST_CHANGED.wait(&mut timers),
            Some(&(deadline, _)) if deadline > Instant::now() => {
                _ = FIRST_CHANGED.wait_until(&mut timers, deadline)
            }
            Some(_) => {
                let later = timers.split_off(&(Instant::now(), u64::MAX));
                let expired = std::mem::replace(&mut *timers, later);
                drop(timers);
                expired.into_values().for_each(|sender| _ = sender.send(()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn hundreds_of_sleeps_all_end_and_none_early() {
        let (distant_timer, _receiver) = Timer::register(Instant::now() + Duration::from_hours(1));
        let mut random = fastrand::Rng::with_seed(1);
        let sleeps = (0..500).map(|_| Duration::from_micros(random.u64(..5000)));
        let sleeps = sleeps.map(async |duration| {
            let deadline = Instant::now() + duration;
            sleep_until(deadline).await;
            assert!(Instant::now() >= deadline);
        });
        let all = futures_util::future::join_all(sleeps);
        let all = tokio::time::timeout(Duration::from_secs(30), all);
        all.await.unwrap();

        let id = distant_timer.0;
        assert!(TIMERS.lock().contains_key(&id));
        drop(distant_timer);
        assert!(!TIMERS.lock().contains_key(&id));
    }
}
