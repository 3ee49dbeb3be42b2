//! The Unix socket that goes with each pair of rings in shared memory, on Linux.
//!
//! The socket has an abstract name, so it needs no file system and leaves nothing behind, and only
//! processes in the same network namespace can reach it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

pub(crate) use mio::net::{UnixListener as Listener, UnixStream as Stream};
use rustix::cmsg_space;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use spmd_shm::{Descriptor, Memory};

pub(crate) fn listen(name: &[u8; 16]) -> io::Result<Listener> {
    Listener::bind_addr(&address(name)?)
}

pub(crate) fn connect(name: &[u8; 16]) -> io::Result<Stream> {
    Stream::connect_addr(&address(name)?)
}

/// Writes a few bytes with the descriptor attached. An idle socket takes them whole.
pub(crate) fn send_memory(stream: &Stream, bytes: &[u8], memory: &Descriptor) -> io::Result<()> {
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
    let (len, received) = Memory::receive(stream, bytes)?;
    *memory = received.or(memory.take());
    Ok(len)
}

const SPACE: usize = cmsg_space!(ScmRights(1));

fn address(name: &[u8; 16]) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("spmd-{:032x}", u128::from_le_bytes(*name)))
}
