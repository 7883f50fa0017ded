//! An instance's output. A dedicated thread writes it, so a reader that blocks or closes the stream
//! only causes dropped lines.
//!
//! `tracing-appender` does not fit: when full, it drops the newest lines, such as a panic's.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::io::{self, Write, stderr, stdout};
use std::panic::PanicHookInfo;
use std::sync::OnceLock;
use std::time::Duration;

use metrics::Counter;
use parking_lot::{Condvar, Mutex};
use tracing::level_filters::LevelFilter;

const MAX_QUEUED_LINES: usize = 4096;
/// The longest that the process waits at exit for queued lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<LineQueue> = OnceLock::new();

struct LineQueue {
    state: Mutex<QueueState>,
    state_changed: Condvar,
    dropped_counter: Counter,
}

#[derive(Default)]
struct QueueState {
    lines: VecDeque<Line>,
    is_writing: bool,
}

enum Line {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

/// Waits up to `FLUSH_TIMEOUT` for the queued lines to be written, also when `main` panics.
pub struct FlushOnDrop;

/// Sends log events and panics to standard error, as JSON. Call it once, after the metrics'
/// recorder is installed.
pub fn start(level: LevelFilter) -> io::Result<()> {
    let queue = QUEUE.get_or_init(|| LineQueue {
        state: Mutex::default(),
        state_changed: Condvar::new(),
        dropped_counter: metrics::counter!("stocklock_log_lines_dropped_total"),
    });
    let writer = std::thread::Builder::new().name("log".into());
    writer.spawn(|| queue.run_write_loop())?;
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_max_level(level)
        .with_writer(move || queue)
        .init();
    std::panic::set_hook(Box::new(log_panic));
    Ok(())
}

/// Writes a plain line to standard output, after what has been logged.
pub(super) fn print(text: String) {
    write_line(Line::Stdout((text + "\n").into()));
}

/// Writes a plain line to standard error, after what has been logged.
pub(super) fn print_error(text: String) {
    write_line(Line::Stderr((text + "\n").into()));
}

fn write_line(line: Line) {
    match QUEUE.get() {
        Some(queue) => queue.push(line),
        None => _ = line.write(),
    }
}

fn log_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let is_captured = backtrace.status() == BacktraceStatus::Captured;
    tracing::error!(
        error = panic.payload_as_str(),
        location = panic.location().map(ToString::to_string),
        backtrace = is_captured.then(|| backtrace.to_string()),
        "panicked"
    );
}

impl LineQueue {
    /// A full queue drops its oldest line, since the newest explain why a process stopped.
    fn push(&self, line: Line) {
        let lines = &mut self.state.lock().lines;
        if lines.len() == MAX_QUEUED_LINES {
            lines.pop_front();
            self.dropped_counter.increment(1);
        }
        lines.push_back(line);
        self.state_changed.notify_all();
    }

    fn run_write_loop(&self) {
        loop {
            if self.wait_for_line().write().is_err() {
                self.dropped_counter.increment(1);
            }
            self.state.lock().is_writing = false;
            self.state_changed.notify_all();
        }
    }

    fn wait_for_line(&self) -> Line {
        let mut state = self.state.lock();
        (self.state_changed).wait_while(&mut state, |state| state.lines.is_empty());
        state.is_writing = true;
        state
            .lines
            .pop_front()
            .expect("the wait ends only when a line is queued")
    }
}

/// The subscriber writes each event in a single call.
impl Write for &LineQueue {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.push(Line::Stderr(event.to_vec()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Line {
    fn write(&self) -> io::Result<()> {
        match self {
            Self::Stdout(bytes) => stdout().write_all(bytes),
            Self::Stderr(bytes) => stderr().write_all(bytes),
        }
    }
}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        if let Some(queue) = QUEUE.get() {
            let is_busy = |state: &mut QueueState| state.is_writing || !state.lines.is_empty();
            (queue.state_changed).wait_while_for(&mut queue.state.lock(), is_busy, FLUSH_TIMEOUT);
        }
    }
}
