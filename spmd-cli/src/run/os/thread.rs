//! The launcher's helper threads.

use std::{io, thread};

/// Starts a helper thread, which ends with the process at the latest.
pub(crate) fn background(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // Thousands of default stacks would pass the address space limits that clusters set.
    thread::Builder::new().stack_size(128 << 10).spawn(work).map(drop)
}
