//! A word of memory that two ranks on one machine share, without any help from their transport.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

const BYTES: usize = 4096;

/// The name of a page in the file system. Dropping it removes the file, and leaves the mappings.
pub(crate) struct Name(PathBuf);

impl Name {
    /// Makes the page with this number. It fails on a system that has no `/dev/shm`.
    pub(crate) fn create(number: u64) -> io::Result<Self> {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(path(number))?;
        let name = Self(path(number));
        // A full file system fails this write, whereas a hole in the file would fail a later store.
        file.write_all(&[0; BYTES])?;
        Ok(name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The first word of the page with this number, which stays mapped until the process ends.
#[cfg(unix)]
#[allow(unsafe_code)]
pub(crate) fn map(number: u64) -> io::Result<&'static AtomicU64> {
    use std::os::fd::AsRawFd;

    let file = File::options().read(true).write(true).open(path(number))?;
    let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: The kernel chooses the address, so the mapping replaces no other.
    let page =
        unsafe { libc::mmap(anywhere, BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    if page == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: A page is aligned, `Name::create` has filled it, and nothing unmaps it. Only the two
    // ranks know its random name, and both use it through this atomic alone.
    Ok(unsafe { AtomicU64::from_ptr(page.cast()) })
}

#[cfg(not(unix))]
pub(crate) fn map(_number: u64) -> io::Result<&'static AtomicU64> {
    Err(io::ErrorKind::Unsupported.into())
}

fn path(number: u64) -> PathBuf {
    format!("/dev/shm/spmd-bench-{number:016x}").into()
}
