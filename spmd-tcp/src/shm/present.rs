//! Shared memory on Linux: the rings, and the Unix socket that goes with each pair of them.
//!
//! The socket has an abstract name, so it needs no file system and leaves nothing behind, and only
//! processes in the same network namespace can reach it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

pub(crate) use mio::net::{UnixListener as Listener, UnixStream as Stream};
use rustix::cmsg_space;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
pub(crate) use spmd_shm::{Corrupt, Rings, Sleep};

/// What a process passes to a peer so that the peer can map its memory.
pub(crate) type Memory = OwnedFd;

pub(crate) fn listen(name: &[u8; 16]) -> io::Result<Listener> {
    Listener::bind_addr(&address(name)?)
}

pub(crate) fn connect(name: &[u8; 16]) -> io::Result<Stream> {
    Stream::connect_addr(&address(name)?)
}

/// Writes a few bytes with the descriptor attached. An idle socket takes them whole.
pub(crate) fn send_memory(stream: &Stream, bytes: &[u8], memory: &Memory) -> io::Result<()> {
    let (descriptors, mut space) = ([memory.as_fd()], [MaybeUninit::uninit(); SPACE]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(stream, &[IoSlice::new(bytes)], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// A read that also keeps a descriptor that came with the bytes.
pub(crate) fn receive_memory(
    stream: &Stream,
    bytes: &mut [u8],
    memory: &mut Option<Memory>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let len = recvmsg(stream, &mut [IoSliceMut::new(bytes)], &mut ancillary, flags)?.bytes;
    if let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = ancillary.drain().next() {
        *memory = descriptors.next();
    }
    Ok(len)
}

const SPACE: usize = cmsg_space!(ScmRights(1));

fn address(name: &[u8; 16]) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("spmd-{:032x}", u128::from_le_bytes(*name)))
}
