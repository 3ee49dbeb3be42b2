//! Takes up a socket that a launcher left open for this process. It is this crate's only `unsafe`.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

/// A descriptor of our own for the inherited socket `fd`, which stays open.
///
/// The number comes from the environment. A wrapper may have closed it, and this program may since
/// have got the same number for something else, which must not be written to.
pub(super) fn socket(fd: RawFd) -> io::Result<UnixStream> {
    // SAFETY: both commands take integers only, and neither changes the descriptor that it is
    // given. For one that is not open they fail.
    let (flags, copy) =
        unsafe { (libc::fcntl(fd, libc::F_GETFD), libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0)) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: `copy` was opened just now, and nothing else knows of it.
    let socket = unsafe { UnixStream::from_raw_fd(copy) };
    // What came through `exec` cannot have this flag, and all that Rust opens has it.
    if flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::other("it was not inherited"));
    }
    // A launcher makes a socket pair, whose ends have no names.
    if !socket.peer_addr()?.is_unnamed() {
        return Err(io::Error::other("it is not a launcher's socket"));
    }
    Ok(socket)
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
}
