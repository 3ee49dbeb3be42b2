//! The event loop that serves all of a rank's links. Only one thread runs it at a time.

mod batch;
mod ending;
mod link;
mod liveness;
mod queue;
mod reading;
mod record;
mod routes;
mod stash;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::time::{Duration, Instant};

pub(crate) use batch::HOLD;
use link::Link;
use mio::{Events, Interest, Poll, Token, Waker};
pub(crate) use reading::Sink;
pub(crate) use record::host_has_ended;
use record::{Envelope, Kind};
pub(crate) use routes::Routes;
use spmd_core::transport::Inbox;
use spmd_core::{Options, Result};

use crate::join::Connection;
use crate::socket;

const WAKER: Token = Token(usize::MAX);
const BOTH_WAYS: Interest = Interest::READABLE.add(Interest::WRITABLE);
/// How long a sender waits for a full socket, in the hope of writing straight from its buffer.
/// After that the rest is queued, and the deputy sees it out.
const STALL: Duration = Duration::from_millis(2);

pub(crate) struct Links {
    routes: Routes,
    poll: Poll,
    events: Events,
    /// By the rank at the other end. `None` if there is no direct link, or no longer.
    links: Vec<Option<Box<Link>>>,
    /// The links that may have input, so that a step visits no idle one.
    readable: VecDeque<usize>,
    sole_link: Option<usize>,
    /// Whether the sole link is out of the poller.
    spinning: bool,
    /// For reads that do not go straight to the engine.
    buffer: Vec<u8>,
    spares: queue::Spares,
    batch: batch::Batch,
    stash: stash::Stash,
    clock: liveness::Clock,
    /// When the link that filled up last will count as flushed.
    stall_ends: Option<Instant>,
    /// Routed peers whose link to rank 0 has ended.
    ended_elsewhere: BTreeSet<usize>,
    /// What `close` goes by.
    progressed: bool,
    gone_silent: Option<usize>,
}

impl Links {
    pub(crate) fn new(
        poll: Poll,
        connections: Vec<(usize, Connection)>,
        routes: Routes,
        liveness: Option<Duration>,
        options: &Options,
    ) -> Result<Self> {
        let mut this = Self {
            links: (0..routes.size).map(|_| None).collect(),
            routes,
            poll,
            events: Events::with_capacity(256),
            readable: VecDeque::new(),
            sole_link: match connections[..] {
                [(peer, _)] if cfg!(unix) => Some(peer),
                _ => None,
            },
            spinning: false,
            buffer: vec![0; reading::LONGEST_READ],
            spares: Default::default(),
            batch: Default::default(),
            // Envelopes are not stashed, so the engine's bound is the stash's.
            stash: stash::Stash::new(options.max_in_flight()),
            clock: liveness::Clock::new(liveness),
            stall_ends: None,
            ended_elsewhere: BTreeSet::new(),
            progressed: false,
            gone_silent: None,
        };
        for (peer, Connection { mut stream, peer: address, output, .. }) in connections {
            let _ = socket::tune(&stream, liveness);
            this.poll.registry().reregister(&mut stream, Token(peer), BOTH_WAYS)?;
            let link = this.links[peer].insert(Box::new(Link::new(stream, address)));
            link.put([&output, &[], &[]], &mut this.spares);
        }
        Ok(this)
    }

    pub(crate) fn rank_and_size(&self) -> (usize, usize) {
        (self.routes.rank, self.routes.size)
    }

    /// Makes a `step` on another thread return.
    pub(crate) fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKER)
    }

    pub(crate) fn send(&mut self, dest: usize, parts: [&[u8]; 2]) {
        let (len, source) = (parts[0].len() + parts[1].len(), self.routes.rank);
        let via = self.routes.via(dest);
        self.put_or_hold(via, Envelope { kind: Kind::Frames, len, source, dest }, parts);
        self.stall_ends = self.stall_ends.max(self.blocked_until(via));
    }

    pub(crate) fn flushed(&self, dest: usize) -> bool {
        self.blocked_until(self.routes.via(dest)).is_none_or(|end| end <= Instant::now())
    }

    /// A step on the rank's own thread.
    pub(crate) fn poll(&mut self, inbox: &mut Inbox<'_>, mut wait: Duration) -> Result<()> {
        if !self.stash.is_empty() {
            self.stash.hand_over(inbox, &mut self.spares)?;
            wait = Duration::ZERO;
        }
        if let Some(end) = self.stall_ends {
            let rest = end.saturating_duration_since(Instant::now());
            self.stall_ends = (!rest.is_zero()).then_some(end);
            wait = wait.min(rest);
        }
        self.step(&mut Sink::Engine(inbox), wait)?;
        self.stash.hand_over(inbox, &mut self.spares)
    }

    /// A step on the deputy's thread. Says whether to go on; an error waits for the rank.
    pub(crate) fn stand_in(&mut self) -> bool {
        self.step(&mut Sink::Stash, Duration::MAX).map_err(|error| self.stash.fail(error)).is_ok()
    }

    /// Writes what can be written, and reads each link that has input once.
    fn step(&mut self, sink: &mut Sink<'_, '_>, wait: Duration) -> Result<()> {
        self.before_step(wait);
        let now = Instant::now();
        let until_tick = self.clock.until_tick(now);
        if !self.spin_on_sole_link(wait)? {
            let busy = self.readable.iter().any(|&peer| !self.is_held_up(peer, sink));
            self.await_events(if busy { Duration::ZERO } else { wait.min(until_tick) })?;
        }
        for _ in 0..self.readable.len() {
            let Some(peer) = self.readable.pop_front() else { break };
            if self.is_held_up(peer, sink) || self.read(peer, sink) {
                self.readable.push_back(peer);
            }
        }
        if until_tick.is_zero() {
            self.tick(now);
        }
        Ok(())
    }

    /// A rank with one link that is not about to sleep just tries its socket, and takes that out of
    /// the poller, which otherwise costs the peer's every write a wake-up call. That saves an eighth
    /// of a short message's time. Says whether it has done so.
    fn spin_on_sole_link(&mut self, wait: Duration) -> Result<bool> {
        let Some(peer) = self.sole_link else { return Ok(false) };
        let Some(link) = &mut self.links[peer] else { return Ok(false) };
        match (std::mem::replace(&mut self.spinning, wait.is_zero()), wait.is_zero()) {
            (false, true) => self.poll.registry().deregister(&mut link.stream)?,
            (true, false) => {
                self.poll.registry().register(&mut link.stream, Token(peer), BOTH_WAYS)?
            }
            _ => {}
        }
        if self.spinning {
            self.progressed |= link.flush(&mut self.spares);
            if link.cursor.signal(false) {
                self.readable.push_back(peer);
            }
        }
        Ok(self.spinning)
    }

    fn await_events(&mut self, wait: Duration) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(wait)) {
            Ok(()) => {}
            Err(why) if why.kind() == io::ErrorKind::Interrupted => return Ok(()),
            Err(why) => return Err(why.into()),
        }
        for event in &self.events {
            let Token(peer) = event.token();
            let Some(Some(link)) = self.links.get_mut(peer) else { continue };
            let hung_up = event.is_read_closed() || event.is_error();
            if (event.is_readable() || hung_up) && link.cursor.signal(hung_up) {
                self.readable.push_back(peer);
            }
            if event.is_writable() || hung_up {
                self.progressed |= link.flush(&mut self.spares);
            }
        }
        Ok(())
    }

    fn put(&mut self, via: usize, envelope: Envelope, [head, rest]: [&[u8]; 2]) {
        if let Some(link) = &mut self.links[via] {
            link.put([&envelope.encode(), head, rest], &mut self.spares);
        }
    }

    fn blocked_until(&self, via: usize) -> Option<Instant> {
        Some(self.links[via].as_ref()?.blocked_since()? + STALL)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use socket2::SockRef;

    use super::*;
    use crate::{Config, Listener, Topology, join};

    /// A user cannot reach the sockets, so this is tested from the inside.
    #[test]
    fn every_socket_has_keepalive_on_and_nagle_off() {
        for (topology, ends) in [(Topology::Star, 4), (Topology::Mesh, 6)] {
            let options = Options::default().timeout(Some(Duration::from_secs(60)));
            let config = Config::default().options(options).topology(topology).liveness(None);
            let Listener { socket, addr } = Listener::bind("127.0.0.1:0").unwrap();
            let ranks = thread::scope(|scope| {
                let guests = [(); 2].map(|()| scope.spawn(|| join::as_guest(&addr, &config)));
                let host = join::as_host(socket, addr, 3, &config);
                let [one, two] = guests.map(|guest| guest.join().unwrap());
                [host, one, two].map(Result::unwrap)
            });
            let links = ranks.iter().flat_map(|rank| rank.links.iter().flatten());
            let sockets = Vec::from_iter(links.map(|link| SockRef::from(&link.stream)));
            assert_eq!(sockets.len(), ends);
            for socket in sockets {
                assert!(socket.keepalive().unwrap() && socket.tcp_nodelay().unwrap());
            }
        }
    }
}
