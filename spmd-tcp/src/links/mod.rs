//! The event loop that serves all of a rank's links. Only one thread runs it at a time.
//!
//! Every link has a socket. Between ranks that share memory their own frames go through rings, and
//! the socket carries wake-ups, heartbeats and routed frames, and tells of the peer's death.

mod batch;
mod carriers;
mod ending;
mod incoming;
mod link;
mod liveness;
mod local;
mod looks;
mod outgoing;
mod queue;
mod record;
mod relay;
mod routes;
mod sockets;
mod stalls;
mod stash;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use batch::HOLD;
use carriers::Carriers;
use incoming::{Context, Incoming, Sink};
use liveness::{LONGEST_TICK, Ticker};
pub(crate) use local::Local;
use looks::SocketLooks;
use mio::{Poll, Waker};
use outgoing::Outgoing;
pub(crate) use outgoing::Sent;
use queue::Spares;
use record::Ending;
pub(crate) use record::root_has_ended;
pub(crate) use routes::Routes;
use sockets::Sockets;
use spmd_core::transport::Inbox;
use spmd_core::{Error, ErrorKind, Options, Result};

use crate::clock::{Clock, LONGEST_NAP};
use crate::shm::Sleep;
use crate::stream::Stream;

/// Bytes that the kernel has taken move unseen, but for the peer's receipt at each of its ticks.
/// So no shorter time without a sign shows that a link has stopped.
const SHORTEST_CLOSE: Duration = LONGEST_TICK.saturating_mul(3);

pub(crate) struct Links {
    carriers: Carriers,
    outgoing: Outgoing,
    incoming: Incoming,
    ticker: Ticker,
    looks: SocketLooks,
}

/// A connection as joining leaves it, registered with the poller.
pub(crate) struct Established {
    pub(crate) peer: usize,
    pub(crate) stream: Stream,
    /// The last bytes of joining, which the socket has not taken yet.
    pub(crate) unsent: Vec<u8>,
}

impl Links {
    pub(crate) fn new(
        poll: Poll,
        connections: Vec<Established>,
        local: Option<Local>,
        routes: Routes,
        liveness: Option<Duration>,
        options: &Options,
    ) -> Result<Self> {
        let (rank, size) = (routes.rank(), routes.size());
        connections.iter().for_each(|connection| connection.stream.tune(liveness));
        let all_local =
            local.is_some() && connections.iter().all(|connection| connection.stream.is_local());
        let looks = SocketLooks::new(!all_local || routes.has_routed_pairs());
        let split = |Established { peer, stream, unsent }| ((peer, stream), (peer, unsent));
        let (streams, unsent): (_, Vec<_>) = connections.into_iter().map(split).unzip();
        let (mut sockets, mut spares) =
            (Sockets::new(rank, size, poll, streams)?, Spares::default());
        for (peer, bytes) in unsent {
            sockets.put(peer, [&bytes, &[], &[]], &mut spares);
        }
        let liveness = liveness.unwrap_or(Duration::MAX);
        Ok(Self {
            carriers: Carriers { routes, sockets, local, spares },
            outgoing: Outgoing::new(size),
            incoming: Incoming::new(size, liveness, options.max_in_flight()),
            ticker: Ticker::new(liveness, Instant::now()),
            looks,
        })
    }

    pub(crate) fn routes(&self) -> &Routes {
        &self.carriers.routes
    }

    /// Makes a step that sleeps on another thread return.
    pub(crate) fn waker(&self) -> io::Result<Waker> {
        self.carriers.sockets.waker()
    }

    #[inline]
    pub(crate) fn send(&mut self, dest: usize, frame: [&[u8]; 2]) -> Sent {
        if let Some(sent) = self.outgoing.send_to_ring(&mut self.carriers, dest, frame) {
            self.looks.frame_through_ring();
            return sent;
        }
        self.looks.frame_through_socket();
        if self.routes().via(dest) == dest || !self.incoming.has_heard_end_of(dest) {
            self.outgoing.send_to_socket(&mut self.carriers, dest, frame);
        }
        Sent::Otherwise
    }

    pub(crate) fn flushed(&mut self, dest: usize) -> bool {
        self.outgoing.flushed(&mut self.carriers, dest)
    }

    pub(crate) fn has_room(&mut self, dest: usize) -> bool {
        self.outgoing.has_room(&mut self.carriers, dest)
    }

    pub(crate) fn is_waiting_for_room(&self) -> bool {
        self.outgoing.is_waiting_for_room()
    }

    /// Whether frames may be held for a burst, which the progress thread must look after soon.
    pub(crate) fn is_batching(&self) -> bool {
        self.outgoing.is_batching()
    }

    pub(crate) fn end_burst(&mut self) {
        self.outgoing.end_burst(&mut self.carriers);
    }

    pub(crate) fn relaying(&self) -> bool {
        self.carriers.is_relaying()
    }

    /// The usual poll of a rank that talks through shared memory. It makes no system call and reads
    /// no clock. Returns `false` if [`poll`](Self::poll) is needed instead.
    #[inline]
    pub(crate) fn poll_rings_only(&mut self, inbox: &mut Inbox<'_>) -> bool {
        if self.incoming.has_news() || self.looks.is_look_due() {
            return false;
        }
        if self.outgoing.is_waiting_for_room() {
            self.outgoing.advance(&mut self.carriers, Instant::now());
        }
        if self.incoming.read_next_frames(&mut self.carriers, &mut self.outgoing, inbox) {
            self.looks.frame_through_ring();
        }
        true
    }

    /// A step on the rank's own thread. If it is `thorough`, it empties every ring.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        inbox: &mut Inbox<'_>,
        mut wait: Duration,
        thorough: bool,
    ) -> Result<()> {
        if self.incoming.has_news() {
            self.incoming.hand_over(inbox, &mut self.carriers.spares)?;
            wait = Duration::ZERO;
        }
        self.step(Sink::Engine(inbox), wait, thorough)?;
        self.incoming.hand_over(inbox, &mut self.carriers.spares)
    }

    /// A step on the progress thread. Says whether to go on; an error waits for the rank.
    pub(crate) fn step_in_background(&mut self) -> bool {
        let result = self.step(Sink::Stash, Duration::MAX, true);
        result.map_err(|error| self.incoming.fail(error)).is_ok()
    }

    /// Shuts each link down once it is flushed, then reads it to its end. Closing a socket that has
    /// unread input would reset it, and lose what the peer has not read yet.
    pub(crate) fn close(&mut self, wait: Duration) -> Result<()> {
        self.end_burst();
        self.incoming.take_silence();
        // A panic does not wait for a slow link.
        let patient = !std::thread::panicking();
        let mut timer = Clock::new().timer(if patient { wait.max(SHORTEST_CLOSE) } else { wait });
        while let Some(peer) = self.finish_flushed_links() {
            if timer.expired() {
                (0..self.routes().size())
                    .for_each(|peer| drop(self.carriers.disconnect(peer, true)));
                let message = format!(
                    "rank {peer} took nothing more within {:.1?}, so it may lack the last messages",
                    timer.limit()
                );
                return Err(Error::new(ErrorKind::Timeout, message).with_culprit(peer));
            }
            self.step(Sink::Nowhere, timer.rest().min(LONGEST_NAP), true)?;
            let written = self.carriers.sockets.take_progress() | self.outgoing.take_progress();
            if (self.incoming.take_progress() || written) && patient {
                timer.restart();
            }
        }
        self.incoming.take_silence().map_or(Ok(()), Err)
    }

    /// Returns a rank that `close` is still waiting for.
    fn finish_flushed_links(&mut self) -> Option<usize> {
        let mut awaited = None;
        for peer in 0..self.routes().size() {
            let held = self.outgoing.held_for_link(&mut self.carriers, peer);
            let Some(link) = self.carriers.sockets.get_mut(peer) else { continue };
            if held.is_none() {
                link.finish();
            }
            awaited = awaited.or(held).or(Some(peer));
        }
        awaited
    }

    /// Writes what can be written, sleeps if there is nothing to read, and then reads.
    fn step(&mut self, sink: Sink<'_, '_>, wait: Duration, thorough: bool) -> Result<()> {
        self.outgoing.note_poll(&mut self.carriers, wait);
        let now = Instant::now();
        let until_tick = self.ticker.until_tick(now);
        let until_room = self.outgoing.advance(&mut self.carriers, now);
        let Carriers { sockets, spares, .. } = &mut self.carriers;
        if !sockets.try_sole_link(wait.is_zero(), spares)? {
            self.sleep(&sink, wait.min(until_room).min(until_tick))?;
        }
        let Self { carriers, outgoing, incoming, ticker, looks } = self;
        let context = &mut Context { carriers, outgoing, sink };
        match &mut context.sink {
            Sink::Engine(inbox) if !thorough && wait.is_zero() => {
                if incoming.read_next_frames(context.carriers, context.outgoing, inbox) {
                    looks.frame_through_ring();
                }
            }
            _ => incoming.empty_rings(context, until_tick.is_zero()),
        }
        if incoming.read_sockets(context, thorough || !wait.is_zero()) {
            looks.frame_through_socket();
        }
        if context.outgoing.is_waiting_for_room() {
            context.outgoing.advance(context.carriers, Instant::now());
        }
        if until_tick.is_zero() {
            for peer in context.carriers.beat(&ticker.tick(now)) {
                incoming.end(context, peer, Ending::Silent, None);
            }
        }
        Ok(())
    }

    /// Looks at the sockets, and waits for up to `nap` if nothing is there to be read.
    fn sleep(&mut self, sink: &Sink<'_, '_>, mut nap: Duration) -> Result<()> {
        let Carriers { sockets, local, spares, .. } = &mut self.carriers;
        if sockets.readable().any(|link| !self.incoming.refuses_link(link, sink)) {
            nap = Duration::ZERO;
        }
        let Some(local) = local.as_mut().filter(|_| !nap.is_zero()) else {
            return Ok(sockets.wait(nap, spares)?);
        };
        let sleep = if matches!(sink, Sink::Engine(_)) { Sleep::Light } else { Sleep::Deep };
        let refused = |peer| self.incoming.refuses(peer, sink);
        if !local.fall_asleep(sleep, self.outgoing.full(), refused) {
            nap = Duration::ZERO;
        }
        let result = sockets.wait(nap, spares);
        local.wake_up();
        Ok(result?)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use socket2::SockRef;

    use super::link::Link;
    use super::*;
    use crate::{Config, Listener, Topology, join};

    /// A user cannot reach the sockets, so this is tested from the inside.
    #[test]
    fn every_socket_has_keepalive_on_nagle_off_and_tls_if_asked() {
        let (star, mesh) = (Topology::Star, Topology::Mesh);
        for (topology, ends, tls) in [(star, 4, false), (mesh, 6, false), (mesh, 6, true)] {
            let options = Options::default().timeout(Some(Duration::from_secs(60)));
            let config = Config::default().options(options).topology(topology).liveness(None);
            let config = config.secret([7; 16]).tls(tls);
            let Listener { socket, addr } = Listener::bind("127.0.0.1:0").unwrap();
            let ranks = thread::scope(|scope| {
                let joiners = [(); 2].map(|()| scope.spawn(|| join::as_joiner(&addr, &config)));
                let root = join::as_root(socket, addr, 3, &config);
                let [one, two] = joiners.map(|joiner| joiner.join().unwrap());
                [root, one, two].map(|joined| joined.unwrap().0.carriers.sockets)
            });
            let links = ranks.iter().flat_map(|rank| rank.peers().filter_map(|p| rank.get(p)));
            let streams = Vec::from_iter(links.map(Link::stream));
            assert_eq!(streams.len(), ends);
            for stream in streams {
                let socket = SockRef::from(stream.tcp().unwrap().0);
                assert!(socket.keepalive().unwrap() && socket.tcp_nodelay().unwrap());
                assert_eq!(stream.session().is_some(), tls);
            }
        }
    }
}
