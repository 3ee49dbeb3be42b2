//! All of a rank's sockets, the poller that watches them, and the list of those that have input.

mod batch;
mod link;

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use batch::Batch;
pub(super) use batch::HOLD;
pub(super) use link::{Input, SocketLink};
use mio::{Events, Interest, Poll, Token, Waker};

use super::Established;
use super::queue::Spares;
use super::record::{Envelope, Kind};

const WAKER: Token = Token(usize::MAX);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);

pub(super) struct SocketLinks {
    rank: usize,
    poll: Poll,
    events: Events,
    /// By the rank at the other end. `None` if there is no direct link, or no longer.
    links: Vec<Option<Box<SocketLink>>>,
    /// The links that may have input, each once, so that a step visits no idle one.
    readable: VecDeque<usize>,
    /// The peer of a rank that has just one link, over TCP.
    sole_link: Option<usize>,
    /// Whether the sole link is out of the poller.
    spinning: bool,
    /// Whether queued bytes have been written since the last [`SocketLinks::take_progress`].
    progressed: bool,
    /// `None` while no progress thread is known to write what a burst has left.
    batch: Option<Batch>,
    spares: Spares,
}

impl SocketLinks {
    /// The streams are registered with `poll` already, under other tokens.
    pub(super) fn new(
        rank: usize,
        size: usize,
        poll: Poll,
        connections: Vec<Established>,
    ) -> io::Result<Self> {
        let sole_link = match &connections[..] {
            [sole] if cfg!(unix) && !sole.stream.is_local() => Some(sole.peer),
            _ => None,
        };
        let mut links = Vec::from_iter((0..size).map(|_| None));
        let (mut readable, mut spares) = (VecDeque::new(), Spares::default());
        for Established { peer, withheld, stream, unsent } in connections {
            // TLS may have read past the last message of joining, which no event will announce.
            let has_read_ahead = stream.session().is_some();
            let link = links[peer].insert(Box::new(SocketLink::new(withheld, stream)));
            poll.registry().reregister(link.source(), Token(peer), BOTH_WAYS)?;
            if has_read_ahead && link.signal(false) {
                readable.push_back(peer);
            }
            link.put([&unsent, &[], &[]], &mut spares);
        }
        Ok(Self {
            rank,
            poll,
            events: Events::with_capacity(256),
            links,
            readable,
            sole_link,
            spinning: false,
            progressed: false,
            batch: None,
            spares,
        })
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    pub(super) fn size(&self) -> usize {
        self.links.len()
    }

    /// Makes a [`wait`](Self::wait) on another thread return.
    pub(super) fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKER)
    }

    pub(super) fn get(&self, peer: usize) -> Option<&SocketLink> {
        self.links[peer].as_deref()
    }

    pub(super) fn get_mut(&mut self, peer: usize) -> Option<&mut SocketLink> {
        self.links[peer].as_deref_mut()
    }

    /// Drops the socket to `peer` at once, and says where that peer was.
    pub(super) fn abandon(&mut self, peer: usize) -> Option<String> {
        let stream = self.links[peer].take()?.into_stream();
        let place = stream.to_string();
        stream.abandon();
        Some(place)
    }

    /// The peers whose links are open.
    pub(super) fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.links.len()).filter(|&peer| self.links[peer].is_some())
    }

    /// The bytes that wait for that peer's socket.
    pub(super) fn queued(&self, peer: usize) -> usize {
        self.get(peer).map_or(0, SocketLink::queued)
    }

    /// Writes bytes that are whole records. A link that has ended discards them.
    pub(super) fn put(&mut self, via: usize, parts: [&[u8]; 3]) {
        put(&mut self.links[via], parts, &mut self.spares);
    }

    /// Writes bytes of this rank's frames for `dest` to the socket of `via`, now or with their burst.
    pub(super) fn send(&mut self, via: usize, dest: usize, [head, rest]: [&[u8]; 2]) {
        let len = head.len() + rest.len();
        let envelope = Envelope { kind: Kind::Frames, len, source: self.rank, dest }.encode();
        let mut write =
            |via: usize, parts: [&[u8]; 3]| put(&mut self.links[via], parts, &mut self.spares);
        match &mut self.batch {
            _ if len == 0 => {}
            Some(batch) => batch.put(via, [&envelope, head, rest], Instant::now, write),
            None => write(via, [&envelope, head, rest]),
        }
    }

    pub(super) fn allow_bursts(&mut self) {
        self.batch.get_or_insert_default();
    }

    /// Whether frames may be held for a burst.
    pub(super) fn is_holding(&self) -> bool {
        self.batch.as_ref().is_some_and(Batch::is_holding)
    }

    /// Ends a burst if a poll with this `wait` means that the rank is waiting.
    pub(super) fn note_poll(&mut self, wait: Duration) {
        if self.batch.as_mut().is_some_and(Batch::is_ended_by_poll) || !wait.is_zero() {
            self.end_burst();
        }
    }

    pub(super) fn end_burst(&mut self) {
        if let Some(batch) = &mut self.batch {
            batch.end(|via, parts| put(&mut self.links[via], parts, &mut self.spares));
        }
    }

    /// Shuts down the sockets whose peers have done so, and leaves their input unread.
    pub(super) fn answer_hang_ups(&mut self) {
        for link in self.links.iter_mut().flatten().filter(|link| link.has_hung_up()) {
            link.finish();
        }
    }

    /// Writes a record that has no bytes to its destination.
    pub(super) fn tell(&mut self, envelope: Envelope) {
        self.put(envelope.dest, [&envelope.encode(), &[], &[]]);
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

    /// How many links may have input.
    pub(super) fn readable(&self) -> usize {
        self.readable.len()
    }

    /// The link whose turn it is to be read. [`end_turn`](Self::end_turn) must follow.
    pub(super) fn next_turn(&mut self) -> Option<usize> {
        self.readable.pop_front()
    }

    pub(super) fn end_turn(&mut self, peer: usize) {
        if self.get(peer).is_some_and(SocketLink::is_readable) {
            self.readable.push_back(peer);
        }
    }

    /// A rank that has one link and is `spinning` reads its socket without asking the poller. It
    /// also takes the socket out of the poller, which each write of the peer would have to notify.
    /// That saves an eighth of a short message's time. Returns whether this has replaced a
    /// [`wait`](Self::wait).
    pub(super) fn try_sole_link(&mut self, spinning: bool) -> io::Result<bool> {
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
            self.progressed |= link.flush(&mut self.spares);
            if link.signal(false) {
                self.readable.push_back(peer);
            }
        }
        Ok(spinning)
    }

    /// Sleeps until a socket signals, then lists those with input and flushes those with room.
    pub(super) fn wait(&mut self, wait: Duration) -> io::Result<()> {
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
                self.progressed |= link.flush(&mut self.spares);
            }
        }
        Ok(())
    }
}

/// A link that has ended discards the bytes.
fn put(link: &mut Option<Box<SocketLink>>, parts: [&[u8]; 3], spares: &mut Spares) {
    if let Some(link) = link {
        link.put(parts, spares);
    }
}
