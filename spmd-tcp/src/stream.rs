//! The kinds of connection between two ranks, behind one type that never blocks.

use std::fmt::{self, Display};
use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use mio::event::Source;
use mio::net::TcpStream;

use crate::{shm, socket};

pub(crate) enum Stream {
    /// With the address of the other end.
    Tcp(TcpStream, SocketAddr),
    /// The socket that goes with a pair of rings in shared memory.
    Local(shm::Stream),
}

impl Stream {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// Whether a read that fills less than its buffer is followed by a new event when more comes.
    /// Only epoll and kqueue promise that. Elsewhere reading must go on until it would block.
    pub(crate) fn short_read_drains(&self) -> bool {
        cfg!(any(
            target_os = "linux",
            target_os = "android",
            target_vendor = "apple",
            target_os = "freebsd",
            target_os = "netbsd",
            target_os = "openbsd",
            target_os = "dragonfly",
        )) && !cfg!(mio_unsupported_force_poll_poll)
    }

    pub(crate) fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream, _) => stream,
            Self::Local(stream) => stream,
        }
    }

    pub(crate) fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream, _) => socket::write(stream, parts),
            Self::Local(stream) => socket::write(stream, parts),
        }
    }

    /// Setting the options fails only on a socket that has just been reset, as its next read says.
    pub(crate) fn tune(&self, liveness: Option<Duration>) {
        if let Self::Tcp(stream, _) = self {
            let _ = socket::tune(stream, liveness);
        }
    }

    /// Tells the peer that nothing more will come.
    pub(crate) fn shut_down(&self) {
        let _ = match self {
            Self::Tcp(stream, _) => stream.shutdown(Shutdown::Write),
            Self::Local(stream) => stream.shutdown(Shutdown::Write),
        };
    }

    /// Closes at once, for a peer that has no use for what is still on its way to it.
    pub(crate) fn abandon(self) {
        if let Self::Tcp(stream, _) = self {
            socket::reset(&stream);
        }
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Stream::Tcp(stream, _) => (&*stream).read(buffer),
            Stream::Local(stream) => (&*stream).read(buffer),
        }
    }
}

/// Says where the other end is.
impl Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(_, peer) => peer.fmt(f),
            Self::Local(_) => f.write_str("this host"),
        }
    }
}
