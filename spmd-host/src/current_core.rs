//! The core that a thread is running on.
//!
//! # Why it is sound
//!
//! The C library's function takes no argument, and touches none of the program's memory.

/// `None` where the system does not say. The thread may have moved by the time that this returns.
#[inline]
pub fn current_core() -> Option<u32> {
    #[cfg(all(target_os = "linux", not(miri)))]
    // SAFETY: see the module's argument.
    return unsafe { libc::sched_getcpu() }.try_into().ok();
    #[cfg(not(all(target_os = "linux", not(miri))))]
    None
}
