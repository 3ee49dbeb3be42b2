//! A transport over a pair of Unix sockets for every two ranks, with no thread of its own.

use std::collections::VecDeque;
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, IoSlice, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use spmd::transport::{Frame, Inbox};
use spmd::{Error, ErrorKind, Transport};

/// One rank's sockets.
pub struct Sockets {
    rank: usize,
    /// By rank. `None` for this rank, and once a link has ended.
    links: Vec<Option<Link>>,
}

/// The transports of all `size` ranks, in rank order.
pub fn connect(size: usize) -> io::Result<Vec<Sockets>> {
    let unlinked = |rank| Sockets { rank, links: (0..size).map(|_| None).collect() };
    let mut ranks: Vec<_> = (0..size).map(unlinked).collect();
    for (a, b) in (0..size).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let (ours, theirs) = UnixStream::pair()?;
        ranks[a].links[b] = Some(Link::new(ours)?);
        ranks[b].links[a] = Some(Link::new(theirs)?);
    }
    Ok(ranks)
}

struct Link {
    socket: UnixStream,
    queue: VecDeque<u8>,
    /// A write has failed. What the peer sent before that is still to be read.
    broken: bool,
}

impl Link {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket, queue: VecDeque::new(), broken: false })
    }

    fn send(&mut self, parts: [&[u8]; 2]) {
        let mut done =
            if self.queue.is_empty() { write(&self.socket, &mut self.broken, parts) } else { 0 };
        for part in parts {
            self.queue.extend(part.get(done..).unwrap_or_default());
            done = done.saturating_sub(part.len());
        }
    }

    fn flush(&mut self) {
        if !self.queue.is_empty() {
            let done = write(&self.socket, &mut self.broken, self.queue.as_slices().into());
            self.queue.drain(..done);
        }
    }

    fn interest(&self) -> PollFd<'_> {
        let out = if self.queue.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | out)
    }
}

/// How many bytes are done with: written, or discarded because the link is broken.
fn write(mut socket: &UnixStream, broken: &mut bool, parts: [&[u8]; 2]) -> usize {
    if !*broken {
        match socket.write_vectored(&parts.map(IoSlice::new)) {
            Ok(written) => return written,
            Err(error) if is_transient(&error) => return 0,
            Err(_) => *broken = true,
        }
    }
    parts[0].len() + parts[1].len()
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), WouldBlock | Interrupted)
}

impl Sockets {
    /// Sleeps for up to `wait`, and returns the peers whose sockets are ready.
    fn ready(&self, wait: Duration) -> io::Result<Vec<usize>> {
        let open = self.links.iter().enumerate();
        let (peers, mut fds): (Vec<_>, Vec<_>) =
            open.filter_map(|(peer, link)| Some((peer, link.as_ref()?.interest()))).unzip();
        let wait = Timespec::try_from(wait).map_err(io::Error::other)?;
        rustix::event::poll(&mut fds, Some(&wait))?;
        let ready = peers.into_iter().zip(fds).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(peer, _)| peer).collect())
    }
}

impl Transport for Sockets {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.links.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        if let Some(link) = &mut self.links[dest] {
            link.send(frame.bytes());
        }
    }

    fn flushed(&self, dest: usize) -> bool {
        self.links[dest].as_ref().is_none_or(|link| link.queue.is_empty())
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> spmd::Result<()> {
        let ready = match self.ready(wait) {
            Ok(ready) => ready,
            Err(error) if is_transient(&error) => return Ok(()),
            Err(error) => return Err(Error::new(ErrorKind::Io, format!("cannot poll: {error}"))),
        };
        for peer in ready {
            let Some(link) = &mut self.links[peer] else { continue };
            link.flush();
            match inbox.read(peer, &mut link.socket) {
                Ok(1..) => continue,
                Err(error) if is_transient(&error) => continue,
                Ok(0) => inbox.ended(peer, "its socket was closed"),
                Err(error) => inbox.ended(peer, error),
            }
            self.links[peer] = None;
        }
        Ok(())
    }
}
