//! Keeps a forked child from passing for its parent.
//!
//! # Why it is sound
//!
//! The handler runs in the child, where only what a signal handler may do is safe. It uses atomics,
//! `open`, `dup2`, `fcntl` and `close`. A descriptor that it replaces stays open, so whoever owns
//! that number still does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// How many forks lie between this process and the first that asked.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// A bit for each descriptor, up to Linux's usual highest limit, and how many words are in use.
static WITHHELD: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS: AtomicUsize = AtomicUsize::new(0);

/// Tells the process that made it from the children that it forks.
#[derive(Clone, Copy, Debug)]
pub struct Parent(u32);

/// While it lasts, a forked child gets `/dev/null` in place of a descriptor. A child's copy of a
/// socket would otherwise hide its parent's death. Drop it before the descriptor is closed.
#[derive(Debug)]
pub struct Withheld(usize);

impl Parent {
    /// This process.
    pub fn this_process() -> Self {
        watch();
        Self(FORKS.load(Relaxed))
    }

    /// Whether the caller is in a forked child of that process.
    #[inline(always)]
    pub fn is_in_child(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

impl Withheld {
    /// For a descriptor that stays open for longer than the result.
    #[cfg(unix)]
    pub fn new(descriptor: &impl std::os::fd::AsRawFd) -> Self {
        watch();
        let number = descriptor.as_raw_fd() as usize;
        if let Some(word) = WITHHELD.get(number / 64) {
            WORDS.fetch_max(number / 64 + 1, Relaxed);
            word.fetch_or(1 << (number % 64), Relaxed);
        }
        Self(number)
    }

    /// This system does not fork.
    #[cfg(not(unix))]
    pub fn new<D>(_: &D) -> Self {
        Self(usize::MAX)
    }
}

impl Drop for Withheld {
    fn drop(&mut self) {
        if let Some(word) = WITHHELD[..WORDS.load(Relaxed)].get(self.0 / 64) {
            word.fetch_and(!(1 << (self.0 % 64)), Relaxed);
        }
    }
}

fn watch() {
    #[cfg(unix)]
    {
        static WATCH: std::sync::Once = std::sync::Once::new();
        // SAFETY: see the module's argument.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    }
}

#[cfg(unix)]
extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    let mut null = None;
    for (index, word) in WITHHELD[..WORDS.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for number in (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| index as i32 * 64 + bit)
        {
            // SAFETY: see the module's argument.
            unsafe {
                let null =
                    *null.get_or_insert_with(|| libc::open(c"/dev/null".as_ptr(), libc::O_RDWR));
                libc::dup2(null, number);
                libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
    if let Some(null) = null {
        // SAFETY: it was opened above.
        unsafe { libc::close(null) };
    }
}
