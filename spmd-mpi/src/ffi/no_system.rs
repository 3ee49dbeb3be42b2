//! Stands in for the dynamic loader on systems other than Unix, where no library is ever found.

use std::ffi::{CStr, c_void};
use std::path::Path;
use std::ptr::NonNull;

pub(crate) enum SharedObject {}

impl SharedObject {
    pub(crate) fn load(_: &Path) -> Result<Self, String> {
        Err("spmd loads MPI only on Unix".to_owned())
    }

    pub(crate) fn if_loaded(_: &Path) -> Option<Self> {
        None
    }

    pub(crate) fn has(&self, _: &CStr) -> bool {
        match *self {}
    }

    pub(crate) fn publish(&self) {
        match *self {}
    }
}

pub(crate) fn symbol(_: &CStr) -> Option<NonNull<c_void>> {
    None
}

pub(super) fn prefer_huge_pages(_: &mut [u8]) {}

pub(crate) fn exit_at_once(code: i32) -> ! {
    std::process::exit(code)
}
