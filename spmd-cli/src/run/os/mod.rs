//! All that differs between operating systems, behind one set of names.

#[cfg(unix)]
mod disposition;
mod exit;
#[cfg(unix)]
mod pipes;
#[cfg(unix)]
mod processes;
#[cfg_attr(windows, path = "no_signal.rs")]
mod signal;
mod thread;
#[cfg(windows)]
mod windows;

pub(super) use exit::Exit;
pub(super) use signal::Signal;
pub(super) use thread::background;
#[cfg(windows)]
pub(super) use windows::*;
#[cfg(unix)]
pub(super) use {
    pipes::{
        Cutoff, Pipe, Source, allow_descriptors, input_needs_relay, read_input,
        streams_are_one_file, unbuffered_stdout, wait_for_datagram,
    },
    processes::{Group, catch_signals, create_program, host_name, platform, wait},
};
