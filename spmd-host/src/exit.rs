//! Runs functions when the process calls `exit`.
//!
//! # Why it is sound
//!
//! The C library is given a function of ours that follows no pointer and cannot unwind. If this code
//! is in a shared library, unloading that runs the function and forgets it.

use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

static HOOK: OnceLock<fn(Option<i32>)> = OnceLock::new();
static LAST_HOOK: OnceLock<fn(Option<i32>)> = OnceLock::new();

/// Has `hook` called when the process exits, with the exit code where the C library tells it. Only
/// the first hook counts.
pub fn at_exit(hook: fn(Option<i32>)) {
    if HOOK.set(hook).is_ok() {
        register();
    }
}

/// The same for a hook that must follow that of [`at_exit`], whichever is given first. It ends what
/// the worlds need for leaving, and runs before the exit handlers that exist by now.
pub fn last_at_exit(hook: fn(Option<i32>)) {
    if LAST_HOOK.set(hook).is_ok() {
        register();
    }
}

fn run(code: Option<i32>) {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.swap(true, SeqCst) {
        for hook in [&HOOK, &LAST_HOOK].into_iter().filter_map(OnceLock::get) {
            let _ = catch_unwind(|| hook(code));
        }
    }
}

/// glibc passes the code to these handlers too. Its `on_exit` would outlast an unloaded library.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn register() {
    use std::ffi::{c_int, c_void};

    type Handler = extern "C" fn(*mut c_void, c_int);
    unsafe extern "C" {
        static __dso_handle: u8;
        fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *const u8) -> c_int;
    }
    extern "C" fn handler(_: *mut c_void, code: c_int) {
        run(Some(code & 0xff));
    }
    // SAFETY: see the module's argument.
    unsafe { __cxa_atexit(handler, std::ptr::null_mut(), &raw const __dso_handle) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn register() {
    extern "C" fn handler() {
        run(None);
    }
    // SAFETY: see the module's argument.
    unsafe { libc::atexit(handler) };
}
