//! Records where a rank's time goes, and reports it for the whole job.
//!
//! The engine tells a [`Recorder`] when calls and waits begin and end. That keeps the totals of
//! `summary`, the events of `timeline`, and asks `blame` which rank a wait is due to. Recorders
//! exchange the `message`s that align their `clock`s and bring their records to rank 0. There, `job`
//! collects them, and `output` writes them as a `table`, as `chrome` events or as an `svg` picture.

#![forbid(unsafe_code)]

mod blame;
mod chrome;
mod clock;
mod histogram;
mod job;
mod message;
mod output;
mod recorder;
mod shared;
mod summary;
mod svg;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod units;

pub use output::{OutputError, Outputs};
pub use recorder::{LineId, Outgoing, Recorder, Route};
pub use shared::SharedRecorder;
pub use summary::Profile;

/// A duration, or the time since a recorder started, in nanoseconds.
type Nanos = u64;

/// The rank that collects the job's records.
pub const ROOT: usize = 0;
