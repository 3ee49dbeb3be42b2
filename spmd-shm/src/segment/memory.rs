//! A peer's memory on its way to being mapped, and what is known of who can write it.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::cmsg_space;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

/// What a process sends its peers over Unix sockets, so that they can map its memory.
pub type Descriptor = OwnedFd;

/// A peer's memory, for [`Rings::attach`](crate::Rings::attach).
///
/// Memory that was [received](Self::receive) from another process is read in place. Any other is
/// read through a copy, because code in this process could write to it meanwhile.
#[derive(Debug)]
pub struct Memory {
    pub(super) file: Descriptor,
    /// Whether it came straight from another process.
    pub(super) is_foreign: bool,
}

impl Memory {
    /// Reads from a Unix socket. Returns how many bytes came, and the memory that came with them.
    pub fn receive(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Option<Self>)> {
        let socket = socket.as_fd();
        let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let len = recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut ancillary, flags)?.bytes;
        let file = match ancillary.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next(),
            _ => None,
        };
        Ok((len, file.map(|file| Self { file, is_foreign: leads_to_another_process(socket) })))
    }
}

impl From<Descriptor> for Memory {
    fn from(file: Descriptor) -> Self {
        Self { file, is_foreign: false }
    }
}

/// A peer in another pid namespace has the pid 0, which rustix's type for this option cannot hold.
fn leads_to_another_process(socket: BorrowedFd<'_>) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: The socket is open, and the kernel writes at most `len` bytes to `peer`.
    let status = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, option, (&raw mut peer).cast(), &mut len)
    };
    // A socket that has no peer, such as one for datagrams, gives -1 for the user.
    status == 0 && peer.uid != libc::uid_t::MAX && peer.pid as u32 != std::process::id()
}
