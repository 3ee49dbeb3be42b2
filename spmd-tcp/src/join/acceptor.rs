//! A listening socket, and when it is worth trying.

use std::io;
use std::time::Duration;

use mio::event::Source;
use mio::net::TcpListener;
use spmd_core::Result;
use spmd_host::Withheld;

use crate::handshake::Key;
use crate::stream::Stream;
use crate::{shm, socket};

/// The pause after an error. It may last, as a lack of memory or descriptors does, and the socket
/// stays readable meanwhile.
const PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Acceptor {
    _withheld: Withheld,
    listener: Listener,
    /// What those who dial must prove that they know.
    key: Key,
    /// When to try next, or `None` if no connection is waiting.
    due: Option<Duration>,
}

enum Listener {
    Tcp(TcpListener),
    Local(shm::Listener),
}

pub(super) enum Accepted {
    Stream(Stream, Key),
    Nothing,
    OutOfDescriptors,
}

impl Acceptor {
    pub(super) fn tcp(listener: std::net::TcpListener, key: Key) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let _withheld = Withheld::new(&listener);
        let listener = Listener::Tcp(TcpListener::from_std(listener));
        Ok(Self { _withheld, listener, key, due: Some(Duration::ZERO) })
    }

    pub(super) fn local(listener: shm::Listener, key: Key) -> Self {
        let _withheld = Withheld::new(&listener);
        Self { _withheld, listener: Listener::Local(listener), key, due: Some(Duration::ZERO) }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.listener, Listener::Local(_))
    }

    pub(super) fn source(&mut self) -> &mut dyn Source {
        match &mut self.listener {
            Listener::Tcp(listener) => listener,
            Listener::Local(listener) => listener,
        }
    }

    /// Notes that a connection may be waiting.
    pub(super) fn signal(&mut self) {
        self.due.get_or_insert_default();
    }

    /// Ends the pause after an error whose cause is gone.
    pub(super) fn resume(&mut self) {
        self.due = Some(Duration::ZERO);
    }

    pub(super) fn until_due(&self, now: Duration) -> Option<Duration> {
        self.due.map(|due| due.saturating_sub(now))
    }

    pub(super) fn accept(&mut self, now: Duration) -> Result<Accepted> {
        let result = match &self.listener {
            Listener::Tcp(listener) => listener.accept().map(|(new, peer)| Stream::Tcp(new, peer)),
            Listener::Local(listener) => listener.accept().map(|(new, _)| Stream::Local(new)),
        };
        match result {
            Ok(stream) => Ok(Accepted::Stream(stream, self.key.clone())),
            Err(why) => self.note_error(&why, now),
        }
    }

    fn note_error(&mut self, why: &io::Error, now: Duration) -> Result<Accepted> {
        match why.kind() {
            io::ErrorKind::WouldBlock => self.due = None,
            io::ErrorKind::InvalidInput => return Err(socket::refused("cannot accept", why)),
            // This is the error of one connection, which is now gone from the queue.
            io::ErrorKind::ConnectionAborted => {}
            _ => self.due = Some(now + PAUSE),
        }
        let no_descriptor = socket::is_out_of_descriptors(why);
        Ok(if no_descriptor { Accepted::OutOfDescriptors } else { Accepted::Nothing })
    }
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn an_error_that_may_last_is_not_retried_at_once_even_if_the_socket_signals() {
        for errno in [Errno::NOBUFS, Errno::NOMEM, Errno::MFILE, Errno::PERM] {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let mut acceptor = Acceptor::tcp(listener, Key::new(None)).unwrap();
            let now = Duration::from_secs(1);
            assert!(acceptor.note_error(&errno.into(), now).is_ok());
            acceptor.signal();
            assert_eq!(acceptor.until_due(now), Some(PAUSE), "{errno}");
        }
    }
}
