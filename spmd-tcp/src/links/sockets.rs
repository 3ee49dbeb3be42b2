//! All of a rank's sockets, the poller that watches them, and the list of those that have input.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use mio::{Events, Interest, Poll, Token, Waker};

use super::link::Link;
use super::queue::Spares;
use super::record::{Envelope, Kind};
use crate::stream::Stream;

const WAKER: Token = Token(usize::MAX);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(super) struct Sockets {
    rank: usize,
    poll: Poll,
    events: Events,
    /// By the rank at the other end. `None` if there is no direct link, or no longer.
    links: Vec<Option<Box<Link>>>,
    /// The links that may have input, each once, so that a step visits no idle one.
    readable: VecDeque<usize>,
    /// The peer of a rank that has just one link, over TCP.
    sole_link: Option<usize>,
    /// Whether the sole link is out of the poller.
    spinning: bool,
    /// Whether queued bytes have been written since the last [`Sockets::take_progress`].
    progressed: bool,
}

impl Sockets {
    /// The streams are registered with `poll` already, under other tokens.
    pub(super) fn new(
        rank: usize,
        size: usize,
        poll: Poll,
        streams: Vec<(usize, Stream)>,
    ) -> io::Result<Self> {
        let sole_link = match streams[..] {
            [(peer, ref stream)] if cfg!(unix) && !stream.is_local() => Some(peer),
            _ => None,
        };
        let mut links = Vec::from_iter((0..size).map(|_| None));
        let (events, mut readable) = (Events::with_capacity(256), VecDeque::new());
        for (peer, mut stream) in streams {
            poll.registry().reregister(stream.source(), Token(peer), BOTH_WAYS)?;
            // TLS may have read past the last message of joining, which no event will announce.
            let read_ahead = stream.session().is_some();
            let link = links[peer].insert(Box::new(Link::new(stream)));
            readable.extend((read_ahead && link.signal(false)).then_some(peer));
        }
        let (spinning, progressed) = (false, false);
        Ok(Self { rank, poll, events, links, readable, sole_link, spinning, progressed })
    }

    /// Makes a [`wait`](Self::wait) on another thread return.
    pub(super) fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKER)
    }

    pub(super) fn get(&self, peer: usize) -> Option<&Link> {
        self.links[peer].as_deref()
    }

    pub(super) fn get_mut(&mut self, peer: usize) -> Option<&mut Link> {
        self.links[peer].as_deref_mut()
    }

    pub(super) fn remove(&mut self, peer: usize) -> Option<Stream> {
        self.links[peer].take().map(|link| link.into_stream())
    }

    /// The peers whose links are open.
    pub(super) fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.links.len()).filter(|&peer| self.links[peer].is_some())
    }

    /// The bytes that wait for that peer's socket.
    pub(super) fn queued(&self, peer: usize) -> usize {
        self.get(peer).map_or(0, Link::queued)
    }

    /// Writes bytes that are whole records. A link that has ended discards them.
    pub(super) fn put(&mut self, via: usize, parts: [&[u8]; 3], spares: &mut Spares) {
        if let Some(link) = self.get_mut(via) {
            link.put(parts, spares);
        }
    }

    /// Writes a record that has no bytes to its destination.
    pub(super) fn tell(&mut self, envelope: Envelope, spares: &mut Spares) {
        self.put(envelope.dest, [&envelope.encode(), &[], &[]], spares);
    }

    /// Wakes a peer that shares memory with this rank.
    #[cold]
    pub(super) fn wake(&mut self, peer: usize) {
        let heartbeat = Envelope::bare(Kind::Heartbeat, self.rank, peer);
        if let Some(link) = self.get_mut(peer) {
            link.wake(heartbeat);
        }
    }

    pub(super) fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    /// The links that may have input.
    pub(super) fn readable(&self) -> impl ExactSizeIterator<Item = Option<&Link>> {
        self.readable.iter().map(|&peer| self.get(peer))
    }

    /// The link whose turn it is to be read. [`end_turn`](Self::end_turn) must follow.
    pub(super) fn next_turn(&mut self) -> Option<usize> {
        self.readable.pop_front()
    }

    pub(super) fn end_turn(&mut self, peer: usize) {
        if self.get(peer).is_some_and(Link::is_readable) {
            self.readable.push_back(peer);
        }
    }

    /// A rank with one link that is `spinning` just tries its socket, and takes that out of the
    /// poller, which otherwise costs the peer's every write a wake-up call. That saves an eighth
    /// of a short message's time. Returns whether this has replaced a [`wait`](Self::wait).
    pub(super) fn try_sole_link(
        &mut self,
        spinning: bool,
        spares: &mut Spares,
    ) -> io::Result<bool> {
        let Some(peer) = self.sole_link else { return Ok(false) };
        let Some(link) = &mut self.links[peer] else { return Ok(false) };
        match (std::mem::replace(&mut self.spinning, spinning), spinning) {
            (false, true) => self.poll.registry().deregister(link.source())?,
            (true, false) => {
                self.poll.registry().register(link.source(), Token(peer), BOTH_WAYS)?
            }
            _ => {}
        }
        if spinning {
            self.progressed |= link.flush(spares);
            if link.signal(false) {
                self.readable.push_back(peer);
            }
        }
        Ok(spinning)
    }

    /// Sleeps until a socket signals, then lists those with input and flushes those with room.
    pub(super) fn wait(&mut self, wait: Duration, spares: &mut Spares) -> io::Result<()> {
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(why) if why.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            let Token(peer) = event.token();
            let Some(Some(link)) = self.links.get_mut(peer) else { continue };
            let hung_up = event.is_read_closed() || event.is_error();
            if (event.is_readable() || hung_up) && link.signal(hung_up) {
                self.readable.push_back(peer);
            }
            if event.is_writable() || hung_up {
                self.progressed |= link.flush(spares);
            }
        }
        Ok(())
    }
}
