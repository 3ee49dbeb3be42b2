//! Does some last work when a signal is about to end the process, and then lets it.
//!
//! Only a signal whose action is the default is intercepted. If the program sets another action
//! later, that holds, even if it calls the handler that it has replaced.
//!
//! # Why it is sound
//!
//! The handler uses only atomics and functions that POSIX allows in one. The C library gets only
//! pointers to values on the stack, for which all zeros are valid.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// How often the thread looks whether a signal has come. A handler cannot wake it without a
/// descriptor, which could be closed under the handler.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// One of the two values below, or the signal that has come.
static CAUGHT: AtomicI32 = AtomicI32::new(IDLE);
const IDLE: c_int = -1;
const WATCHING: c_int = 0;
/// The process that has the thread. A forked child has only the handler.
static OWNER: AtomicU32 = AtomicU32::new(0);

static WATCH: Mutex<Watch> = Mutex::new(Watch { hooks: Vec::new(), next_id: 0, thread: None });

struct Watch {
    hooks: Vec<(u64, Box<dyn Fn() + Send>)>,
    next_id: u64,
    /// It runs while there are hooks.
    thread: Option<JoinHandle<()>>,
}

/// While it lasts, `SIGINT`, `SIGTERM` and `SIGHUP` end the process only after a hook has run.
#[derive(Debug)]
pub struct BeforeInterrupt(u64);

impl BeforeInterrupt {
    /// The hook runs on a thread of its own, while the program goes on.
    pub fn new(hook: impl Fn() + Send + 'static) -> io::Result<Self> {
        let mut watch = watch();
        if watch.thread.is_none() {
            OWNER.store(std::process::id(), SeqCst);
            CAUGHT.store(WATCHING, SeqCst);
            watch.thread = Some(crate::spawn("spmd interrupt".into(), await_signal)?);
            actions::intercept();
        }
        let id = watch.next_id;
        watch.next_id += 1;
        watch.hooks.push((id, Box::new(hook)));
        Ok(Self(id))
    }
}

impl Drop for BeforeInterrupt {
    fn drop(&mut self) {
        let mut watch = watch();
        watch.hooks.retain(|(id, _)| *id != self.0);
        if !watch.hooks.is_empty() {
            return;
        }
        actions::restore();
        if let signal @ 1.. = CAUGHT.swap(IDLE, SeqCst) {
            actions::die_of(signal);
        }
        if let Some(thread) = watch.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn watch() -> MutexGuard<'static, Watch> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

fn await_signal() {
    loop {
        match CAUGHT.load(SeqCst) {
            IDLE => return,
            WATCHING => thread::park_timeout(LOOK_EVERY),
            signal => {
                let watch = watch();
                for (_, hook) in &watch.hooks {
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(hook));
                }
                actions::die_of(signal);
            }
        }
    }
}

#[cfg(unix)]
mod actions {
    use std::{mem, ptr};

    use libc::{SIG_DFL, sighandler_t};

    use super::{CAUGHT, IDLE, OWNER, SeqCst, WATCHING, c_int};

    const SIGNALS: [c_int; 3] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];

    pub(super) fn intercept() {
        replace(SIG_DFL, ours());
    }

    pub(super) fn restore() {
        replace(ours(), SIG_DFL);
    }

    pub(super) fn die_of(signal: c_int) -> ! {
        set(signal, SIG_DFL);
        // SAFETY: see the module's argument.
        unsafe {
            let mut only = mem::zeroed();
            libc::sigemptyset(&mut only);
            libc::sigaddset(&mut only, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut());
            libc::raise(signal);
            // The first process of a container survives that.
            libc::_exit(128 + signal)
        }
    }

    extern "C" fn handler(signal: c_int) {
        let is_unwatched = || {
            OWNER.load(SeqCst) != std::process::id()
                || CAUGHT.compare_exchange(WATCHING, signal, SeqCst, SeqCst) == Err(IDLE)
        };
        // The action is the default if it was restored just now, and another if the program has set it.
        let current = action(signal);
        if current == SIG_DFL || (current == ours() && is_unwatched()) {
            die_of(signal);
        }
    }

    fn ours() -> sighandler_t {
        handler as extern "C" fn(c_int) as sighandler_t
    }

    fn replace(old: sighandler_t, new: sighandler_t) {
        for signal in SIGNALS.into_iter().filter(|&signal| action(signal) == old) {
            set(signal, new);
        }
    }

    fn action(signal: c_int) -> sighandler_t {
        // SAFETY: see the module's argument.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        }
    }

    fn set(signal: c_int, handler: sighandler_t) {
        // SAFETY: see the module's argument. `handler` is the default action or ours.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

/// This system has no such signals.
#[cfg(not(unix))]
mod actions {
    pub(super) fn intercept() {}

    pub(super) fn restore() {}

    pub(super) fn die_of(signal: super::c_int) -> ! {
        std::process::exit(128 + signal)
    }
}
