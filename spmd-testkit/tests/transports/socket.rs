//! A transport over byte streams with no thread of its own, so it flushes only while it is polled.

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

pub(crate) struct Sockets {
    rank: usize,
    /// `None` for this rank, and for links that have ended.
    links: Vec<Option<Link>>,
}

struct Link {
    stream: UnixStream,
    unsent: VecDeque<u8>,
}

pub(crate) fn connect(size: usize) -> Vec<Sockets> {
    let unlinked = |rank| Sockets { rank, links: (0..size).map(|_| None).collect() };
    let mut ends: Vec<_> = (0..size).map(unlinked).collect();
    for (a, b) in (0..size).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let (ab, ba) = UnixStream::pair().unwrap();
        for (rank, peer, stream) in [(a, b, ab), (b, a, ba)] {
            stream.set_nonblocking(true).unwrap();
            ends[rank].links[peer] = Some(Link { stream, unsent: VecDeque::new() });
        }
    }
    ends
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
            frame.bytes().into_iter().for_each(|part| link.unsent.extend(part));
            link.write();
        }
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let mut interests: Vec<_> = self.links.iter().flatten().map(Link::interest).collect();
        // A signal only ends the sleep early.
        let _ = rustix::event::poll(&mut interests, Timespec::try_from(wait).ok().as_ref());
        for (peer, place) in self.links.iter_mut().enumerate() {
            let Some(link) = place else { continue };
            link.write();
            let end = loop {
                match inbox.read(peer, &mut link.stream) {
                    Ok(0) => break Some(ErrorKind::UnexpectedEof),
                    Ok(_) => {}
                    Err(error) => break Some(error.kind()).filter(|&e| e != ErrorKind::WouldBlock),
                }
            };
            if let Some(why) = end {
                inbox.ended(peer, why);
                *place = None;
            }
        }
        Ok(())
    }

    fn flushed(&self, dest: usize) -> bool {
        self.links[dest].as_ref().is_none_or(|link| link.unsent.is_empty())
    }
}

impl Link {
    fn interest(&self) -> PollFd<'_> {
        let out = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | out)
    }

    fn write(&mut self) {
        while !self.unsent.is_empty() {
            match self.stream.write(self.unsent.as_slices().0) {
                Ok(len) => drop(self.unsent.drain(..len)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // The link ends only when its last bytes have been read.
                Err(_) => self.unsent.clear(),
            }
        }
    }
}
