//! The event loop that serves all of a rank's links. Only one thread runs it at a time.
//!
//! Every link has a socket. Between ranks that share memory their own frames go through rings, and
//! the socket carries wake-ups, heartbeats and routed frames, and tells of the peer's death.

mod batch;
mod ending;
mod link;
mod liveness;
mod local;
mod outgoing;
mod pace;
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
use ending::Endings;
use link::{Input, Link};
use liveness::{LONGEST_TICK, Pulse, Ticker};
pub(crate) use local::Local;
use log::debug;
use mio::{Poll, Waker};
pub(crate) use outgoing::Sent;
use outgoing::{Carriers, Outgoing};
use pace::Pace;
use queue::Spares;
pub(crate) use record::root_has_ended;
use record::{Ending, Envelope, Item, Kind};
use relay::Relay;
pub(crate) use routes::Routes;
use sockets::Sockets;
use spmd_core::transport::Inbox;
use spmd_core::{Error, ErrorKind, Options, Result};
use stash::Stash;

use crate::clock::{Clock, LONGEST_NAP};
use crate::shm::Sleep;
use crate::stream::Stream;

const LONGEST_READ: usize = 256 << 10;
/// Bytes that the kernel has taken move unseen, but for the peer's receipt at each of its ticks.
/// So no shorter time without a sign shows that a link has stopped.
const SHORTEST_CLOSE: Duration = LONGEST_TICK.saturating_mul(3);

pub(crate) struct Links {
    carriers: Carriers,
    outgoing: Outgoing,
    relay: Relay,
    stash: Stash,
    endings: Endings,
    ticker: Ticker,
    pace: Pace,
    /// For reads that do not go straight to the engine.
    buffer: Vec<u8>,
    /// Whether a receipt has come or a link has ended, which `close` counts as progress.
    acknowledged: bool,
}

/// A connection as joining leaves it, registered with the poller.
pub(crate) struct Joint {
    pub(crate) peer: usize,
    pub(crate) stream: Stream,
    /// The last bytes of joining, which the socket has not taken yet.
    pub(crate) unsent: Vec<u8>,
}

/// Where the frames for this rank go.
enum Sink<'a, 'b> {
    Engine(&'a mut Inbox<'b>),
    /// The rank is away.
    Stash,
    /// The world is closing.
    Nowhere,
}

impl Links {
    pub(crate) fn new(
        poll: Poll,
        joints: Vec<Joint>,
        local: Option<Local>,
        routes: Routes,
        liveness: Option<Duration>,
        options: &Options,
    ) -> Result<Self> {
        let (rank, size) = (routes.rank(), routes.size());
        joints.iter().for_each(|joint| joint.stream.tune(liveness));
        let all_local = local.is_some() && joints.iter().all(|joint| joint.stream.is_local());
        let pace = Pace::new(!all_local || routes.has_routed_pairs());
        let split = |Joint { peer, stream, unsent }| ((peer, stream), (peer, unsent));
        let (streams, unsent): (_, Vec<_>) = joints.into_iter().map(split).unzip();
        let (mut sockets, mut spares) =
            (Sockets::new(rank, size, poll, streams)?, Spares::default());
        for (peer, bytes) in unsent {
            sockets.put(peer, [&bytes, &[], &[]], &mut spares);
        }
        let liveness = liveness.unwrap_or(Duration::MAX);
        Ok(Self {
            carriers: Carriers { routes, sockets, local, spares },
            outgoing: Outgoing::new(size),
            relay: Relay::new(size),
            // Envelopes are not stashed, so the engine's bound is the stash's.
            stash: Stash::new(options.max_in_flight()),
            endings: Endings::new(liveness),
            ticker: Ticker::new(liveness, Instant::now()),
            pace,
            buffer: vec![0; LONGEST_READ],
            acknowledged: false,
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
            self.pace.frame_through_ring();
            return sent;
        }
        self.pace.frame_through_socket();
        if self.routes().via(dest) == dest || !self.endings.has_heard_of(dest) {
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

    /// Whether two ranks that talk through this one are both still there.
    pub(crate) fn relaying(&self) -> bool {
        let Carriers { routes, sockets, .. } = &self.carriers;
        let has_partner = |peer| routes.partners(peer).any(|other| sockets.get(other).is_some());
        routes.rank() == 0 && sockets.peers().any(has_partner)
    }

    /// The usual poll of a rank that talks through shared memory. It makes no system call and reads
    /// no clock. Returns `false` if [`poll`](Self::poll) is needed instead.
    #[inline]
    pub(crate) fn poll_rings_only(&mut self, inbox: &mut Inbox<'_>) -> bool {
        if !self.stash.is_empty() || self.pace.is_look_due() {
            return false;
        }
        if self.outgoing.is_waiting_for_room() {
            self.outgoing.advance(&mut self.carriers, Instant::now());
        }
        self.read_next_frames(inbox);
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
        if !self.stash.is_empty() {
            self.stash.hand_over(inbox, &mut self.carriers.spares)?;
            wait = Duration::ZERO;
        }
        self.step(&mut Sink::Engine(inbox), wait, thorough)?;
        self.stash.hand_over(inbox, &mut self.carriers.spares)
    }

    /// A step on the progress thread. Says whether to go on; an error waits for the rank.
    pub(crate) fn step_in_background(&mut self) -> bool {
        let result = self.step(&mut Sink::Stash, Duration::MAX, true);
        result.map_err(|error| self.stash.fail(error)).is_ok()
    }

    /// Shuts each link down once it is flushed, then reads it to its end. Closing a socket that has
    /// unread input would reset it, and lose what the peer has not read yet.
    pub(crate) fn close(&mut self, wait: Duration) -> Result<()> {
        self.end_burst();
        self.endings.take_silence();
        // A panic does not wait for a slow link.
        let patient = !std::thread::panicking();
        let mut timer = Clock::new().timer(if patient { wait.max(SHORTEST_CLOSE) } else { wait });
        while let Some(peer) = self.finish_flushed_links() {
            if timer.expired() {
                (0..self.routes().size()).for_each(|peer| drop(self.disconnect(peer, true)));
                let message = format!(
                    "rank {peer} took nothing more within {:.1?}, so it may lack the last messages",
                    timer.limit()
                );
                return Err(Error::new(ErrorKind::Timeout, message).with_culprit(peer));
            }
            self.step(&mut Sink::Nowhere, timer.rest().min(LONGEST_NAP), true)?;
            let written = self.carriers.sockets.take_progress() | self.outgoing.take_progress();
            if (std::mem::take(&mut self.acknowledged) || written) && patient {
                timer.restart();
            }
        }
        self.endings.take_silence().map_or(Ok(()), Err)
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

    /// Writes what can be written, sleeps if there is nothing to read, and reads each link that has
    /// input once. Reading only once lets the engine post its next receive before that message.
    fn step(&mut self, sink: &mut Sink<'_, '_>, wait: Duration, thorough: bool) -> Result<()> {
        self.outgoing.note_poll(&mut self.carriers, wait);
        let now = Instant::now();
        let until_tick = self.ticker.until_tick(now);
        let until_room = self.outgoing.advance(&mut self.carriers, now);
        let Carriers { sockets, spares, .. } = &mut self.carriers;
        if !sockets.try_sole_link(wait.is_zero(), spares)? {
            self.sleep(sink, wait.min(until_room).min(until_tick))?;
        }
        match sink {
            Sink::Engine(inbox) if !thorough && wait.is_zero() => self.read_next_frames(inbox),
            _ => self.empty_rings(sink, until_tick.is_zero()),
        }
        let turns = self.carriers.sockets.readable().len();
        for _ in 0..turns {
            let Some(peer) = self.carriers.sockets.next_turn() else { break };
            if !self.is_held_up(self.carriers.sockets.get(peer), sink) {
                self.read_socket(peer, sink);
            }
            self.carriers.sockets.end_turn(peer);
        }
        self.give_credit();
        if self.outgoing.is_waiting_for_room() {
            self.outgoing.advance(&mut self.carriers, Instant::now());
        }
        if until_tick.is_zero() {
            self.tick(now, sink);
        }
        Ok(())
    }

    /// Looks at the sockets, and waits for up to `nap` if nothing is there to be read.
    fn sleep(&mut self, sink: &Sink<'_, '_>, mut nap: Duration) -> Result<()> {
        if self.carriers.sockets.readable().any(|link| !self.is_held_up(link, sink)) {
            nap = Duration::ZERO;
        }
        let Carriers { sockets, local, spares, .. } = &mut self.carriers;
        let Some(local) = local.as_mut().filter(|_| !nap.is_zero()) else {
            return Ok(sockets.wait(nap, spares)?);
        };
        let sleep = if matches!(sink, Sink::Engine(_)) { Sleep::Light } else { Sleep::Deep };
        if !local.fall_asleep(sleep, self.outgoing.full(), |peer| sink.refuses(peer, &self.stash)) {
            nap = Duration::ZERO;
        }
        let result = sockets.wait(nap, spares);
        local.wake_up();
        Ok(result?)
    }

    fn is_held_up(&self, link: Option<&Link>, sink: &Sink<'_, '_>) -> bool {
        link.and_then(Link::last_source).is_some_and(|source| sink.refuses(source, &self.stash))
    }

    /// Reads one frame from each ring that has announced one.
    #[inline]
    fn read_next_frames(&mut self, inbox: &mut Inbox<'_>) {
        let mut first = 0;
        while let Carriers { local: Some(local), sockets, .. } = &mut self.carriers
            && let Some(slot) = local.next_with_input(first)
        {
            let peer = local.rank(slot);
            let deliver = |bytes: &[u8]| inbox.bytes(peer, bytes);
            if local.read_frame(slot, deliver, || sockets.wake(peer)).is_err() {
                self.end(peer, Ending::Corrupt, None, &mut Sink::Nowhere);
            }
            self.pace.frame_through_ring();
            first = slot + 1;
        }
    }

    /// Empties the rings that have announced input. Looking at `every` ring as well makes up for a
    /// doorbell that has been overwritten.
    fn empty_rings(&mut self, sink: &mut Sink<'_, '_>, every: bool) {
        let mut first = 0;
        while let Some(local) = &mut self.carriers.local {
            let next = if every { Some(first) } else { local.next_with_input(first) };
            let Some(slot) = next.filter(|&slot| slot < local.slot_count()) else {
                return local.forget_idle();
            };
            let peer = local.rank(slot);
            if !sink.refuses(peer, &self.stash) && self.empty_ring(slot, sink).is_none() {
                self.end(peer, Ending::Corrupt, None, sink);
            }
            first = slot + 1;
        }
    }

    /// Returns `None` if the ring holds nonsense.
    fn empty_ring(&mut self, slot: usize, sink: &mut Sink<'_, '_>) -> Option<()> {
        let Carriers { local, sockets, spares, .. } = &mut self.carriers;
        let local = local.as_mut()?;
        let peer = local.rank(slot);
        let deliver = |bytes: &[u8]| sink.take(peer, bytes, &mut self.stash, spares);
        local.read_all(slot, deliver, || sockets.wake(peer)).ok()
    }

    fn read_socket(&mut self, peer: usize, sink: &mut Sink<'_, '_>) {
        let rank = self.routes().rank();
        let Some(link) = self.carriers.sockets.get_mut(peer) else { return };
        let inbox = if let Sink::Engine(inbox) = sink { Some(&mut **inbox) } else { None };
        match link.read(&mut self.buffer, rank, inbox) {
            Input::Nothing => return,
            Input::Delivered => self.pace.frame_through_socket(),
            Input::Closed(error) => self.end(peer, Ending::Closed, error, sink),
            Input::Buffered(len) => {
                let buffer = std::mem::take(&mut self.buffer);
                let mut bytes = &buffer[..len];
                while let Some(link) = self.carriers.sockets.get_mut(peer)
                    && let Some(item) = link.parse(&mut bytes, rank)
                {
                    if self.dispatch(peer, item, sink).is_none() {
                        self.end(peer, Ending::Malformed, None, sink);
                    }
                }
                self.buffer = buffer;
            }
        }
        self.end_burst();
    }

    /// Acts on one item from the socket of `peer`. Returns `None` if it breaks the format.
    fn dispatch(&mut self, peer: usize, item: Item<'_>, sink: &mut Sink<'_, '_>) -> Option<()> {
        let Carriers { routes, sockets, spares, .. } = &mut self.carriers;
        match item {
            Item::Frames(envelope @ Envelope { source, dest, .. }, bytes) => {
                self.pace.frame_through_socket();
                if dest == routes.rank() {
                    sink.take(source, bytes, &mut self.stash, spares);
                } else {
                    self.relay.charge(source, dest, bytes.len()).ok()?;
                    sockets.put(dest, [&envelope.encode(), bytes, &[]], spares);
                }
            }
            Item::Envelope(envelope) if routes.allows(peer, envelope) => match envelope.kind {
                Kind::Frames | Kind::Heartbeat => {}
                Kind::Receipt => {
                    self.acknowledged = true;
                    // A rank that is closing while it waits for credit needs to hear of this too.
                    for source in self.relay.held_up_by(peer) {
                        sockets.get_mut(source).map(Link::owe_receipt);
                    }
                }
                Kind::Credit => {
                    let (dest, credit) = (envelope.source, envelope.len);
                    self.outgoing.take_credit(&mut self.carriers, dest, credit).ok()?;
                }
                Kind::Ended(ending) => {
                    // A cause that is still in a ring must be heard before the end.
                    self.empty_rings(sink, true);
                    self.outgoing.discard(envelope.source);
                    self.endings.heard_of(peer, envelope.source, ending, &mut self.stash);
                }
            },
            Item::Envelope(_) | Item::Nonsense => return None,
        }
        Some(())
    }

    fn give_credit(&mut self) {
        let Carriers { sockets, spares, .. } = &mut self.carriers;
        while let Some((sender, routed, len)) = self.relay.next_credit(|dest| sockets.queued(dest))
        {
            sockets
                .tell(Envelope { kind: Kind::Credit, len, source: routed, dest: sender }, spares);
        }
    }

    /// Sends the heartbeats that are due, and ends the links that have been silent for too long.
    fn tick(&mut self, now: Instant, sink: &mut Sink<'_, '_>) {
        let (tick, rank) = (self.ticker.tick(now), self.routes().rank());
        for peer in 0..self.routes().size() {
            let Carriers { sockets, spares, .. } = &mut self.carriers;
            let kind = match sockets.get_mut(peer).map(|link| link.tick(&tick)) {
                Some(Pulse::HeartbeatDue) => Kind::Heartbeat,
                Some(Pulse::ReceiptDue) => Kind::Receipt,
                Some(Pulse::Silent) => {
                    self.end(peer, Ending::Silent, None, sink);
                    continue;
                }
                Some(Pulse::Fine) | None => continue,
            };
            if sockets.queued(peer) == 0 {
                sockets.tell(Envelope::bare(kind, rank, peer), spares);
            }
        }
    }

    /// Ends the link to `peer`, after its last frames, and tells those who need to know.
    #[cold]
    fn end(
        &mut self,
        peer: usize,
        mut ending: Ending,
        error: Option<io::Error>,
        sink: &mut Sink<'_, '_>,
    ) {
        if let Some((_, slot, _)) = self.carriers.ring(peer)
            && ending != Ending::Corrupt
            && self.empty_ring(slot, sink).is_none()
        {
            ending = Ending::Corrupt;
        }
        let Some(place) = self.disconnect(peer, ending != Ending::Closed) else { return };
        self.acknowledged = true;
        let Carriers { routes, sockets, spares, .. } = &mut self.carriers;
        let rank = routes.rank();
        // Only the engine knows whether a peer that has closed its link had said goodbye.
        match ending {
            Ending::Closed => debug!("the link between ranks {rank} and {peer} has closed"),
            _ => debug!(
                "rank {rank} has ended its link to rank {peer}: {}",
                self.endings.describe(ending)
            ),
        }
        if rank == 0 {
            for dest in routes.partners(peer) {
                sockets.tell(Envelope::bare(Kind::Ended(ending), peer, dest), spares);
            }
        } else if peer == 0 {
            routes.partners(rank).for_each(|dest| self.outgoing.discard(dest));
        }
        let detail = error.map_or(place.clone(), |error| format!("{place}, {error}"));
        self.endings.of_own_link(peer, ending, &detail, routes, &mut self.stash);
    }

    /// Drops the link to `peer`, and says where that peer was.
    fn disconnect(&mut self, peer: usize, may_still_read: bool) -> Option<String> {
        if let Some((local, slot, _)) = self.carriers.ring(peer) {
            local.detach(slot, may_still_read);
        }
        let stream = self.carriers.sockets.remove(peer)?;
        let place = stream.to_string();
        stream.abandon();
        Some(place)
    }
}

impl Sink<'_, '_> {
    /// Whether more frames from `source` would overfill the stash.
    fn refuses(&self, source: usize, stash: &Stash) -> bool {
        matches!(self, Self::Stash) && stash.is_full(source)
    }

    fn take(&mut self, source: usize, bytes: &[u8], stash: &mut Stash, spares: &mut Spares) {
        match self {
            Self::Engine(inbox) => inbox.bytes(source, bytes),
            Self::Stash => stash.keep(source, bytes, spares),
            Self::Nowhere => {}
        }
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
                let joiners = [(); 2].map(|()| scope.spawn(|| join::as_joiner(&addr, &config)));
                let root = join::as_root(socket, addr, 3, &config);
                let [one, two] = joiners.map(|joiner| joiner.join().unwrap());
                [root, one, two].map(|joined| joined.unwrap().0.carriers.sockets)
            });
            let links = ranks.iter().flat_map(|rank| rank.peers().filter_map(|p| rank.get(p)));
            let streams = Vec::from_iter(links.map(Link::stream));
            assert_eq!(streams.len(), ends);
            for stream in streams {
                let Stream::Tcp(stream, _) = stream else { panic!("a link is not TCP") };
                let socket = SockRef::from(stream);
                assert!(socket.keepalive().unwrap() && socket.tcp_nodelay().unwrap());
            }
        }
    }
}
