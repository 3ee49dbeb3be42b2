//! Keeps the program's signals away from spmd's threads.
//!
//! # Why it is sound
//!
//! The C library gets only pointers to sets on the stack, for which all zeros are valid.

use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a thread that takes no signal but those of its own faults.
pub fn spawn<R: Send + 'static>(
    name: String,
    work: impl FnOnce() -> R + Send + 'static,
) -> io::Result<JoinHandle<R>> {
    // A thread inherits its mask, so there is no moment in which it could take one.
    without_signals(|| Builder::new().name(name).spawn(work))
}

/// Runs `work` while signals for the process go to its other threads.
#[cfg(unix)]
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: see the module's argument.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
        }
    }

    // SAFETY: see the module's argument.
    let _restore = unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        // A fault that is blocked kills the process with no word of a stack overflow.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        Restore(before)
    };
    work()
}

/// Runs `work`. This system sends no signals to threads.
#[cfg(not(unix))]
pub fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    work()
}
