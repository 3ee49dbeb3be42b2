//! The kinds of connection between two ranks, behind one type that never blocks.

use std::fmt::{self, Display};
use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use mio::event::Source;
use mio::net::TcpStream;
use spmd_host::Withheld;

use crate::tls::Session;
use crate::{shm, socket};

pub(crate) enum Stream {
    /// With the address of the other end.
    Tcp(TcpStream, SocketAddr),
    Tls(TcpStream, SocketAddr, Box<Session>),
    /// The socket that goes with a pair of rings in shared memory.
    Local(shm::Stream),
}

/// The socket under a TLS session, whose writes must raise no signal either.
struct Quiet<'a>(&'a mut TcpStream);

impl Stream {
    /// Puts a TCP stream that has carried nothing yet under TLS, if there is a session for it.
    pub(crate) fn secured(self, session: Option<Session>) -> Self {
        match (self, session) {
            (Self::Tcp(stream, peer), Some(session)) => Self::Tls(stream, peer, Box::new(session)),
            (other, _) => other,
        }
    }

    /// The socket and the address of its other end, unless the stream is local.
    pub(crate) fn tcp(&self) -> Option<(&TcpStream, SocketAddr)> {
        match self {
            Self::Tcp(stream, peer) | Self::Tls(stream, peer, _) => Some((stream, *peer)),
            Self::Local(_) => None,
        }
    }

    /// Keeps the socket from forked children, for as long as the result lasts.
    pub(crate) fn withhold(&self) -> Withheld {
        match self {
            Self::Tcp(stream, _) | Self::Tls(stream, ..) => Withheld::new(stream),
            Self::Local(stream) => Withheld::new(stream),
        }
    }

    pub(crate) fn session(&self) -> Option<&Session> {
        if let Self::Tls(.., session) = self { Some(session) } else { None }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }

    /// After a read that has filled less than its buffer, says whether an event will announce
    /// whatever else there is to read. Only epoll and kqueue promise that. Elsewhere reading must
    /// go on until it would block.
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
            && self.session().is_none_or(Session::is_drained)
    }

    pub(crate) fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(stream, _) | Self::Tls(stream, ..) => stream,
            Self::Local(stream) => stream,
        }
    }

    pub(crate) fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream, _) => socket::write(stream, parts),
            Self::Tls(stream, _, session) => session.write(&mut Quiet(stream), parts),
            Self::Local(stream) => socket::write(stream, parts),
        }
    }

    /// Whether a write has taken bytes that will not go on without a [`flush`](Self::flush).
    pub(crate) fn has_unsent(&self) -> bool {
        self.session().is_some_and(Session::has_unsent)
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Tls(stream, _, session) => session.flush(&mut Quiet(stream)),
            _ => Ok(()),
        }
    }

    /// Setting the options fails only on a socket that has just been reset, as its next read says.
    pub(crate) fn tune(&self, liveness: Option<Duration>) {
        if let Some((stream, _)) = self.tcp() {
            let _ = socket::tune(stream, liveness);
        }
    }

    /// Tells the peer that nothing more will come.
    pub(crate) fn shut_down(&self) {
        let _ = match self {
            Self::Tcp(stream, _) | Self::Tls(stream, ..) => stream.shutdown(Shutdown::Write),
            Self::Local(stream) => stream.shutdown(Shutdown::Write),
        };
    }

    /// Closes at once, for a peer that has no use for what is still on its way to it.
    pub(crate) fn abandon(self) {
        if let Some((stream, _)) = self.tcp() {
            socket::reset(stream);
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream, _) => stream.read(buffer),
            Self::Tls(stream, _, session) => session.read(&mut Quiet(stream), buffer),
            Self::Local(stream) => stream.read(buffer),
        }
    }
}

/// Says where the other end is.
impl Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tcp() {
            Some((_, peer)) => peer.fmt(f),
            None => f.write_str("this host"),
        }
    }
}

impl Read for Quiet<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        socket::write(&mut *self.0, parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
