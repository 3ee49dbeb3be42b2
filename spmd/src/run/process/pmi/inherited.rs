//! Takes up a socket that a launcher left open for this process.
#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

/// A descriptor of our own for the inherited socket `fd`, which stays open.
///
/// The number comes from the environment. A wrapper may have closed it, and this program may since
/// have got the same number for something else. That must not be written to, nor even duplicated:
/// closing any descriptor of a file drops all the locks that the process has on it.
pub(super) fn socket(fd: RawFd) -> io::Result<UnixStream> {
    // SAFETY: the command takes integers only and changes nothing. It fails if `fd` is not open.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    if flags < 0 {
        return Err(io::Error::last_os_error());
    }
    // What came through `exec` cannot have this flag, and all that Rust opens has it.
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other("it was not inherited"));
    }
    // SAFETY: `fd` is open, and is never closed through this value. The value is only asked for its
    // peer and then duplicated, neither of which disturbs whoever else may own the descriptor.
    let inherited = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(fd) });
    // A launcher makes a socket pair, whose ends have no names.
    if !inherited.peer_addr()?.is_unnamed() {
        return Err(io::Error::other("it is not a launcher's socket"));
    }
    inherited.try_clone()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn refuses_what_is_closed_or_belongs_to_this_program() {
        let (own_socket, _peer) = UnixStream::pair().unwrap();
        let own_file = tempfile::tempfile().unwrap();
        for fd in [-1, RawFd::MAX, own_socket.as_raw_fd(), own_file.as_raw_fd()] {
            assert!(socket(fd).is_err(), "{fd}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_that_has_the_number_keeps_its_lock() {
        use rustix::fs::{FlockOperation, fcntl_lock};
        use rustix::io::{FdFlags, fcntl_setfd};

        for flags in [FdFlags::CLOEXEC, FdFlags::empty()] {
            let file = tempfile::tempfile().unwrap();
            fcntl_setfd(&file, flags).unwrap();
            fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
            assert!(socket(file.as_raw_fd()).is_err());
            let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()));
            assert!(info.unwrap().contains("POSIX"));
        }
    }
}
