//! Each lock's failure on demand.
//!
//! A [`Scheduler`] runs one strategy in real processes and takes one [`Move`] at a time. A
//! [`Lesson`] is a script of moves, and the [`Matrix`] plays every lesson on every strategy.

mod captions;
mod commands;
mod error;
mod explain;
mod gate;
mod lesson;
mod limits;
mod matrix;
mod moves;
mod order;
mod parse;
mod play;
mod recording;
mod scheduler;
mod source;
mod terminal;

pub use self::error::{InputError, SchedulerError, SyntaxError};
pub use self::gate::with_gates;
pub use self::lesson::{LESSONS, Lesson};
pub use self::matrix::{Matrix, MatrixCell};
pub use self::moves::{Breakpoint, Move};
pub use self::play::Play;
pub use self::recording::Recording;
pub use self::scheduler::{
    BuyerSetup, BuyerState, BuyerStatus, InstanceSetup, ProcessState, Scheduler, SchedulerState,
    Setup, Subject,
};
pub use self::source::{Source, SourceFile, SourceMark};
