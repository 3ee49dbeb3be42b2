//! All that differs between operating systems, behind one set of names.

#[cfg(unix)]
mod disposition;
#[cfg(unix)]
mod pipes;
#[cfg(unix)]
mod processes;
#[cfg(windows)]
mod windows;

#[cfg(windows)]
pub(super) use windows::*;
#[cfg(unix)]
pub(super) use {
    pipes::{Curfew, Pipe, Source, allow_descriptors, input, relay_input},
    processes::{Ranks, Signal, wait},
};
