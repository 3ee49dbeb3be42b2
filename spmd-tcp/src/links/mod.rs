//! The event loop that serves all of a rank's links.
//!
//! A peer is reached by one of three kinds of link:
//!
//! - a `socket` of its own, over TCP or TLS;
//! - a `ring` in shared memory. It has a Unix socket beside it, which carries wake-ups, heartbeats
//!   and routed frames, and tells of the peer's death;
//! - a `routed` link, whose frames share the socket to rank 0.
//!
//! `sending` and `receiving` choose among them, and `closing` ends them all.

mod closing;
mod ending;
mod heartbeats;
mod looks;
mod pace;
mod queue;
mod receiving;
mod record;
mod ring;
mod routed;
mod sending;
mod socket;
mod stalls;

use std::io;
use std::time::{Duration, Instant};

use ending::Endings;
use heartbeats::Heartbeats;
use looks::SocketLooks;
use mio::{Poll, Waker};
use pace::Pace;
use receiving::Reading;
use record::Ending;
pub(crate) use record::root_has_ended;
pub(crate) use ring::RingLinks;
use routed::RoutedLinks;
pub(crate) use routed::Routes;
use socket::SocketLinks;
use spmd_core::Result;
use spmd_core::transport::{Inbox, Upkeep};
use spmd_shm::Window;
use stalls::Stalls;

use crate::stream::Stream;

/// The most steps of one sweep, when no progress thread sleeps on the sockets. At 256 KiB each,
/// they empty the kernel's buffers and leave a quick sender no way to hold the poll up.
const SWEEP_STEPS: usize = 64;

pub(crate) struct Links {
    sockets: SocketLinks,
    /// `None` if no peer shares memory with this rank.
    rings: Option<RingLinks>,
    routed: RoutedLinks,
    stalls: Stalls,
    heartbeats: Heartbeats,
    endings: Endings,
    looks: SocketLooks,
    pace: Pace,
    /// For reads from sockets that do not go straight to the engine.
    buffer: Vec<u8>,
    /// Whether anything has moved that `close` waits for, since it last looked.
    has_progressed: bool,
}

/// A connection as joining leaves it, registered with the poller.
pub(crate) struct Established {
    pub(crate) peer: usize,
    pub(crate) withheld: spmd_host::Withheld,
    pub(crate) stream: Stream,
    /// The last bytes of joining, which the socket has not taken yet.
    pub(crate) unsent: Vec<u8>,
}

impl Links {
    pub(crate) fn new(
        poll: Poll,
        connections: Vec<Established>,
        rings: Option<RingLinks>,
        routes: Routes,
        liveness: Option<Duration>,
    ) -> Result<Self> {
        for connection in &connections {
            connection.stream.tune(liveness);
        }
        let all_local =
            rings.is_some() && connections.iter().all(|connection| connection.stream.is_local());
        let (liveness, now) = (liveness.unwrap_or(Duration::MAX), Instant::now());
        Ok(Self {
            sockets: SocketLinks::new(routes.rank(), routes.size(), poll, connections)?,
            rings,
            looks: SocketLooks::new(!all_local || routes.has_routed_pairs()),
            routed: RoutedLinks::new(routes),
            stalls: Stalls::default(),
            heartbeats: Heartbeats::new(liveness, now),
            endings: Endings::new(liveness),
            pace: Pace::new(now),
            buffer: vec![0; receiving::LONGEST_READ],
            has_progressed: false,
        })
    }

    pub(crate) fn routes(&self) -> &Routes {
        self.routed.routes()
    }

    /// The host number of the ranks that share memory with this one, if any do.
    pub(crate) fn shared_host(&self) -> Option<u64> {
        self.rings.as_ref().map(RingLinks::host)
    }

    /// By rank. It is empty if no rank shares memory with this one.
    pub(crate) fn windows(&self) -> Vec<Option<Window>> {
        self.rings.as_ref().map(|rings| rings.windows(self.routes().rank())).unwrap_or_default()
    }

    /// Makes a sleep on another thread return. There can be only one.
    pub(crate) fn waker(&self) -> io::Result<Waker> {
        self.sockets.waker()
    }

    pub(crate) fn is_relaying(&self) -> bool {
        self.routed.is_relaying(&self.sockets)
    }

    pub(crate) fn was_frozen(&self) -> bool {
        self.heartbeats.was_frozen()
    }

    /// From now on a progress thread polls while the program computes.
    pub(crate) fn attach(&mut self, upkeep: Upkeep) {
        self.pace.attach(upkeep, self.is_relaying());
        self.sockets.allow_bursts();
    }

    /// Sleeps until heartbeats are due and sends them, but reads nothing. A peer that closes is
    /// let go, since all that it has sent stays here to be read.
    pub(crate) fn stand_by(&mut self) -> io::Result<()> {
        self.sockets.wait(self.heartbeats.until_due(Instant::now()))?;
        self.sockets.answer_hang_ups();
        // A peer that is silent now is found again by the first polls.
        self.heartbeats.beat(Instant::now(), &mut self.sockets);
        Ok(())
    }

    #[inline]
    pub(crate) fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let is_sweep = self.pace.take_sweep();
        if wait.is_zero() && !is_sweep && !self.looks.is_look_due() {
            return self.poll_rings(inbox);
        }
        self.poll_all(inbox, wait, is_sweep)
    }

    /// The usual poll of a rank that talks through shared memory. It makes no system call.
    #[inline]
    fn poll_rings(&mut self, inbox: &mut Inbox<'_>) -> Result<()> {
        if self.has_stalls() {
            self.move_backlogs(Instant::now());
        }
        self.read_awaited_from_rings(inbox);
        if self.endings.has_given_up() { self.endings.report(inbox) } else { Ok(()) }
    }

    #[inline(never)]
    fn poll_all(&mut self, inbox: &mut Inbox<'_>, wait: Duration, is_sweep: bool) -> Result<()> {
        let reading = if is_sweep || !wait.is_zero() { Reading::All } else { Reading::Awaited };
        self.step(Some(inbox), wait, reading)?;
        if is_sweep && !self.pace.is_attached() {
            for _ in 1..SWEEP_STEPS {
                if self.sockets.readable() == 0 || self.endings.has_given_up() {
                    break;
                }
                self.step(Some(inbox), Duration::ZERO, reading)?;
            }
        }
        self.pace.note_burst(self.sockets.is_holding());
        self.endings.report(inbox)
    }

    /// Writes what can be written, sleeps if there is nothing to read, and then reads. With no
    /// `inbox`, the frames for this rank are dropped.
    fn step(
        &mut self,
        mut inbox: Option<&mut Inbox<'_>>,
        wait: Duration,
        reading: Reading,
    ) -> io::Result<()> {
        self.sockets.note_poll(wait);
        let now = Instant::now();
        let until_beat = self.heartbeats.until_due(now);
        let until_room = self.move_backlogs(now);
        if !self.sockets.try_sole_link(wait.is_zero())? {
            self.sleep(wait.min(until_room).min(until_beat), inbox.is_none())?;
        }
        self.read_rings(inbox.as_deref_mut(), reading, until_beat.is_zero());
        self.read_sockets(inbox.as_deref_mut(), reading);
        if self.has_stalls() {
            self.move_backlogs(Instant::now());
        }
        if until_beat.is_zero() {
            for peer in self.heartbeats.beat(now, &mut self.sockets) {
                self.end(inbox.as_deref_mut(), peer, Ending::Silent, None);
            }
        }
        Ok(())
    }

    /// Looks at the sockets, and waits for up to `nap` if nothing is there to be read.
    fn sleep(&mut self, nap: Duration, is_closing: bool) -> io::Result<()> {
        let nap = if self.sockets.readable() > 0 { Duration::ZERO } else { nap };
        let Some(rings) = self.rings.as_mut().filter(|_| !nap.is_zero()) else {
            return self.sockets.wait(nap);
        };
        let awaits_frames = !is_closing && !self.pace.is_idle();
        rings.while_asleep(awaits_frames, self.stalls.dests(), nap, |nap| self.sockets.wait(nap))
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use socket2::SockRef;
    use spmd_core::Options;

    use super::socket::SocketLink;
    use super::*;
    use crate::{Config, Listener, Topology, join};

    /// A user cannot reach the sockets, so this is tested from the inside.
    #[test]
    fn every_socket_has_keepalive_on_nagle_off_and_tls_if_asked() {
        let (star, mesh) = (Topology::Star, Topology::Mesh);
        for (topology, ends, tls) in [(star, 4, false), (mesh, 6, false), (mesh, 6, true)] {
            let options = Options::default().timeout(Some(Duration::from_secs(60)));
            let config =
                Config::default().secret("s").options(options).topology(topology).liveness(None);
            let config = config.secret([7; 16]).tls(tls);
            let Listener { socket, addr } = Listener::bind("127.0.0.1:0").unwrap();
            let ranks = thread::scope(|scope| {
                let joiners = [(); 2].map(|()| scope.spawn(|| join::as_joiner(&addr, &config)));
                let root = join::as_root(socket, addr, 3, &config);
                let [one, two] = joiners.map(|joiner| joiner.join().unwrap());
                [root, one, two].map(|joined| joined.unwrap().0.sockets)
            });
            let links = ranks.iter().flat_map(|rank| rank.peers().filter_map(|p| rank.get(p)));
            let streams = Vec::from_iter(links.map(SocketLink::stream));
            assert_eq!(streams.len(), ends);
            for stream in streams {
                let socket = SockRef::from(stream.tcp().unwrap().0);
                assert!(socket.keepalive().unwrap() && socket.tcp_nodelay().unwrap());
                assert_eq!(stream.session().is_some(), tls);
            }
        }
    }
}
