//! Ignored signals and the process group, for which neither std nor rustix has a safe call.
#![allow(unsafe_code)]

use std::{mem, ptr};

pub(super) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: `sigaction` is plain data, valid when all zero. With a null new action the call
    // changes nothing, and only writes the current action to `current`, which outlives it.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn ignore(signal: libc::c_int) {
    // SAFETY: this installs no handler, so no code of ours can come to run in a signal's context.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Whether this process's parent leads its group. Either may be outside its pid namespace, and then
/// has the id 0, at which rustix panics.
pub(super) fn parent_leads_group() -> bool {
    // SAFETY: these calls take no arguments, and cannot fail.
    let (parent, leader) = unsafe { (libc::getppid(), libc::getpgrp()) };
    parent != 0 && parent == leader
}
