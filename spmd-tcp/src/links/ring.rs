//! The links through shared memory: their rings, and what has not fitted into them.
//!
//! A ring cannot wake a peer that sleeps, so each method that may have to takes the sockets.

use std::num::NonZeroU64;
use std::time::Duration;

use spmd_core::transport::{Inbox, Pieces};
use spmd_shm::{Corrupt, Rings, Sleep, Window};

use super::queue::{Queue, Spares};
use super::socket::SocketLinks;
use super::stalls::Room;

/// The longest payload that the engine puts in one frame.
const LONGEST_PAYLOAD: usize = 256 << 10;

/// The rings name a peer by its slot, which is its place among the ranks of this host.
pub(crate) struct RingLinks {
    rings: Rings,
    /// The host number of the ranks that share these rings.
    host: u64,
    /// The slot of each rank of the world that has rings.
    slots: Vec<Option<u16>>,
    peers: Vec<Peer>,
    spares: Spares,
}

/// The link to one peer.
pub(super) struct RingLink<'a> {
    all: &'a mut RingLinks,
    slot: usize,
}

/// The ring from or to that rank holds nonsense.
pub(super) struct CorruptRing(pub(super) usize);

#[derive(Default)]
struct Peer {
    rank: usize,
    /// What the ring has not taken. The engine's flow control bounds it.
    backlog: Queue,
    /// What the rings said of the peer's progress when it was last asked for room.
    progress: u64,
}

/// The link to `rank`, if that shares memory with this rank.
#[inline]
pub(super) fn ring_to(rings: &mut Option<RingLinks>, rank: usize) -> Option<RingLink<'_>> {
    let all = rings.as_mut()?;
    Some(RingLink { slot: all.slots[rank]?.into(), all })
}

impl RingLinks {
    /// `ranks` has the rank of each slot, and `None` for those that are not attached.
    pub(crate) fn new(rings: Rings, ranks: &[Option<usize>], size: usize, host: u64) -> Self {
        let mut slots = vec![None; size];
        for (slot, rank) in ranks.iter().enumerate() {
            if let Some(rank) = *rank {
                slots[rank] = Some(slot as u16);
            }
        }
        let peer = |rank: &Option<usize>| Peer { rank: rank.unwrap_or(0), ..Peer::default() };
        let peers = ranks.iter().map(peer).collect();
        Self { rings, host, slots, peers, spares: Spares::default() }
    }

    pub(super) fn host(&self) -> u64 {
        self.host
    }

    /// By rank, the windows of this one, which is `own`, and of those that share memory with it.
    pub(super) fn windows(&self, own: usize) -> Vec<Option<Window>> {
        let slot = |rank: usize| match rank == own {
            true => Some(self.rings.slot()),
            false => self.slots[rank].map(usize::from),
        };
        (0..self.slots.len()).map(|rank| self.rings.window(slot(rank)?)).collect()
    }

    /// Reads one frame from each ring that has announced one, but no long frame that the engine
    /// does not await. Says whether any ring had input.
    #[inline]
    pub(super) fn read_awaited(
        &mut self,
        inbox: &mut Inbox<'_>,
        sockets: &mut SocketLinks,
    ) -> Result<bool, CorruptRing> {
        let mut first = 0;
        while let Some(slot) = self.rings.next_with_input(first) {
            let peer = self.peers[slot].rank;
            first = slot + 1;
            if !self.rings.is_long_next(slot) || inbox.awaits(peer) {
                let deliver = |parts: [&[u8]; 2]| inbox.parts(peer, parts);
                self.rings.read(slot, deliver, || sockets.wake(peer)).or(Err(CorruptRing(peer)))?;
            }
        }
        Ok(first > 0)
    }

    /// Empties the rings that have announced input, or `every` ring.
    pub(super) fn read_all(
        &mut self,
        mut inbox: Option<&mut Inbox<'_>>,
        every: bool,
        sockets: &mut SocketLinks,
    ) -> Result<(), CorruptRing> {
        let mut first = 0;
        while let Some(slot) = if every { Some(first) } else { self.rings.next_with_input(first) }
            && let Some(&Peer { rank, .. }) = self.peers.get(slot)
        {
            let read = RingLink { all: self, slot }.read_all(inbox.as_deref_mut(), sockets);
            read.or(Err(CorruptRing(rank)))?;
            first = slot + 1;
        }
        self.rings.forget_idle();
        Ok(())
    }

    /// Runs `sleep` while the peers know to wake this rank: for room at the ranks in `full`, for a
    /// writer that has run out of room, and for any frame if it `awaits_frames`. `sleep` gets no
    /// time if there is something to do already.
    pub(super) fn while_asleep<R>(
        &mut self,
        awaits_frames: bool,
        full: impl Iterator<Item = usize>,
        nap: Duration,
        sleep: impl FnOnce(Duration) -> R,
    ) -> R {
        let full = Vec::from_iter(full.filter_map(|rank| self.slots[rank].map(usize::from)));
        let depth = if awaits_frames { Sleep::Light } else { Sleep::Deep };
        let result = sleep(if self.rings.fall_asleep(depth, &full) { nap } else { Duration::ZERO });
        self.rings.wake_up();
        result
    }
}

impl RingLink<'_> {
    /// Writes what fits of a frame, and queues the rest. Says whether all of it has fitted.
    #[inline]
    pub(super) fn send(
        &mut self,
        [header, payload]: [&[u8]; 2],
        payload_id: Option<NonZeroU64>,
        sockets: &mut SocketLinks,
    ) -> bool {
        let RingLinks { rings, peers, spares, .. } = self.all;
        let Peer { rank, backlog, .. } = &mut peers[self.slot];
        let wake = || sockets.wake(*rank);
        let written = match backlog.is_empty() {
            true => rings.write_with(
                self.slot,
                header,
                (payload.len(), payload_id),
                from(payload),
                wake,
            ),
            false => 0,
        };
        let is_whole = written == header.len() + payload.len();
        if !is_whole {
            backlog.push_after(written, &[header, payload], spares);
        }
        is_whole
    }

    /// The same for a payload in pieces.
    pub(super) fn send_pieces(
        &mut self,
        header: &[u8],
        mut payload: Pieces<'_>,
        sockets: &mut SocketLinks,
    ) -> bool {
        let RingLinks { rings, peers, spares, .. } = self.all;
        let (Peer { rank, backlog, .. }, len) = (&mut peers[self.slot], payload.bytes_left());
        let (fill, wake) = (|_, block: &mut [u8]| payload.fill(block), || sockets.wake(*rank));
        let written = match backlog.is_empty() {
            true => rings.write_with(self.slot, header, (len, None), fill, wake),
            false => 0,
        };
        let is_whole = written == header.len() + len;
        if !is_whole {
            backlog.push_after(written, &[header], spares);
            payload.for_each(|piece| backlog.push(piece, spares));
        }
        is_whole
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.all.peers[self.slot].backlog.is_empty()
    }

    pub(super) fn has_room(&mut self, sockets: &mut SocketLinks) -> bool {
        let rank = self.all.peers[self.slot].rank;
        self.is_flushed()
            && self.all.rings.has_room(self.slot, LONGEST_PAYLOAD, || sockets.wake(rank))
    }

    /// Writes what fits of the backlog, and says whether a further frame would fit. Once the wait
    /// for room `has_timed_out`, peers that have not read what they were sent are not waited for.
    pub(super) fn flush(&mut self, has_timed_out: bool, sockets: &mut SocketLinks) -> Room {
        let (RingLinks { rings, peers, spares, .. }, slot) = (&mut *self.all, self.slot);
        let Peer { rank, backlog, progress } = &mut peers[slot];
        if has_timed_out {
            rings.give_up_waiting();
        }
        let (had_backlog, mut wake) = (!backlog.is_empty(), || sockets.wake(*rank));
        backlog.drain_with(spares, |piece| {
            rings.write_with(slot, &[], (piece.len(), None), from(piece), &mut wake)
        });
        // A send that waits only for the backlog must not wait for more. One that needs more room
        // asks again.
        if backlog.is_empty() && (had_backlog || rings.has_room(slot, LONGEST_PAYLOAD, wake)) {
            return Room::Free;
        }
        let before = std::mem::replace(progress, rings.progress(slot));
        if *progress == before { Room::Full } else { Room::Draining }
    }

    /// Delivers all that is in the ring, or drops it if there is no `inbox`. It stops after a
    /// ring's worth of frames, so that a quick peer cannot keep it going.
    pub(super) fn read_all(
        &mut self,
        mut inbox: Option<&mut Inbox<'_>>,
        sockets: &mut SocketLinks,
    ) -> Result<(), Corrupt> {
        let (rings, peer) = (&mut self.all.rings, self.all.peers[self.slot].rank);
        let mut deliver = |parts: [&[u8]; 2]| {
            if let Some(inbox) = &mut inbox {
                inbox.parts(peer, parts);
            }
        };
        let mut frames = 0;
        while frames < rings.capacity() && rings.has_input(self.slot) {
            rings.read(self.slot, &mut deliver, || sockets.wake(peer))?;
            frames += 1;
        }
        rings.check(self.slot)
    }

    /// Ends the link. Frames for that peer are discarded from now on.
    pub(super) fn detach(self, may_still_read: bool) {
        self.all.rings.detach(self.slot, may_still_read);
        self.all.peers[self.slot].backlog = Queue::default();
    }
}

/// Fills the blocks of a ring from these bytes.
#[inline(always)]
fn from(bytes: &[u8]) -> impl FnMut(usize, &mut [u8]) {
    #[inline(always)]
    |start, block| spmd_kernels::copy(block, &bytes[start..][..block.len()])
}
