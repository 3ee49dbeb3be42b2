//! The dynamic loader, huge pages, and the end of the process.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

/// A library that has been loaded, and stays so.
pub(crate) struct SharedObject {
    handle: NonNull<c_void>,
    name: CString,
}

impl SharedObject {
    /// Loads a file, or a bare name from the loader's path. Other code does not see its symbols yet.
    pub(crate) fn load(name: &Path) -> Result<Self, String> {
        Self::open(name, libc::RTLD_LOCAL)
    }

    pub(crate) fn if_loaded(name: &Path) -> Option<Self> {
        Self::open(name, libc::RTLD_LOCAL | libc::RTLD_NOLOAD).ok()
    }

    pub(crate) fn has(&self, name: &CStr) -> bool {
        // SAFETY: the handle is open, and the name ends with a zero byte.
        !unsafe { libc::dlsym(self.handle.as_ptr(), name.as_ptr()) }.is_null()
    }

    /// Shows its symbols to [`symbol`], and to the plugins that the library loads.
    pub(crate) fn publish(&self) {
        // SAFETY: the library is loaded, so none of its code runs.
        unsafe { libc::dlopen(self.name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    }

    fn open(name: &Path, flags: c_int) -> Result<Self, String> {
        let name = CString::new(name.as_os_str().as_bytes()).map_err(|why| why.to_string())?;
        // SAFETY: this runs the library's constructors. It is one that the user or the site has chosen.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        NonNull::new(handle).map(|handle| Self { handle, name }).ok_or_else(|| {
            // SAFETY: the text, if there is one, lasts until this thread's next call of the loader.
            let text = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
            text.unwrap_or_default().to_string_lossy().into_owned()
        })
    }
}

/// The address that C code in this process has for a name. It need not be in the library that
/// defines it: a program has its own copy of the variables that it uses, and a profiler wraps functions.
pub(crate) fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name ends with a zero byte, and the search changes nothing.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// A hint for memory that starts at a page, which only Linux takes.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn prefer_huge_pages(memory: &mut [u8]) {
    // SAFETY: the memory is the caller's, and the advice changes none of its contents.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::madvise(memory.as_mut_ptr().cast(), memory.len(), libc::MADV_HUGEPAGE)
    };
}

/// Runs no handlers, since another thread is in the middle of MPI.
pub(crate) fn exit_at_once(code: i32) -> ! {
    // SAFETY: it takes an integer, and does not return.
    unsafe { libc::_exit(code) }
}
