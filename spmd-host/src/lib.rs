//! What a process of `spmd` asks its operating system: which machine it is on, which cores and how
//! much memory it may use, and for how long it has run. Also what a library has to know of
//! its process: forks, signals and the exit.
//!
//! Programs use this through the `spmd` crate.

mod cgroup;
mod clock;
mod cores;
#[allow(unsafe_code)]
mod current_core;
#[allow(unsafe_code)]
mod exit;
mod files;
#[allow(unsafe_code)]
mod fork;
mod identity;
#[allow(unsafe_code)]
mod interrupt;
mod memory;
#[allow(unsafe_code)]
mod signals;
mod stopwatch;

pub use clock::{Clock, LONGEST_NAP, Timer};
pub use cores::{Allowance, allowed_cores};
pub use current_core::current_core;
pub use exit::{at_exit, last_at_exit};
pub use fork::{Parent, Withheld};
pub use identity::{host_id, process_id, program_name};
pub use interrupt::BeforeInterrupt;
pub use memory::memory_limit;
pub use signals::{spawn, without_signals};
pub use stopwatch::Stopwatch;
