//! Stands in for `present.rs` on other systems and without the feature `shm`, so that the rest of
//! the crate needs no conditions. Listening fails, and so no rank ever has rings.

use std::io;

pub(crate) use mio::net::{TcpListener as Listener, TcpStream as Stream};
use spmd_shm::{Descriptor, Memory};

pub(crate) fn listen(_: &[u8; 16]) -> io::Result<Listener> {
    unsupported()
}

pub(crate) fn connect(_: &[u8; 16]) -> io::Result<Stream> {
    unsupported()
}

pub(crate) fn send_memory(_: &Stream, _: &[u8], _: &Descriptor) -> io::Result<()> {
    unsupported()
}

pub(crate) fn receive_memory(
    _: &Stream,
    _: &mut [u8],
    _: &mut Option<Memory>,
) -> io::Result<usize> {
    unsupported()
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "it takes Linux and the feature shm"))
}
