//! The peers that share memory with this rank: their rings, and what has not fitted into them.

use super::queue::{Queue, Spares};
use super::stalls::Room;
use crate::shm::{Corrupt, Rings, Sleep};

/// The longest payload that the engine puts in one frame.
const LONGEST_PAYLOAD: usize = 256 << 10;

/// A peer is named by its slot, which is its place among the ranks of this host.
pub(crate) struct Local {
    rings: Rings,
    /// The slot of each rank of the world that has rings.
    slots: Vec<Option<u16>>,
    peers: Vec<Peer>,
}

#[derive(Default)]
struct Peer {
    rank: usize,
    /// What the ring has not taken. The engine's flow control bounds it.
    backlog: Queue,
    /// What the rings said of the peer's progress when it was last asked for room.
    progress: u64,
}

impl Local {
    /// `ranks` has the rank of each slot, and `None` for those that are not attached.
    pub(crate) fn new(rings: Rings, ranks: &[Option<usize>], size: usize) -> Self {
        let mut slots = vec![None; size];
        for (slot, rank) in ranks.iter().enumerate() {
            rank.inspect(|&rank| slots[rank] = Some(slot as u16));
        }
        let peer = |rank: &Option<usize>| Peer { rank: rank.unwrap_or(0), ..Peer::default() };
        Self { rings, slots, peers: ranks.iter().map(peer).collect() }
    }

    #[inline]
    pub(super) fn slot(&self, rank: usize) -> Option<usize> {
        self.slots[rank].map(usize::from)
    }

    #[inline]
    pub(super) fn rank(&self, slot: usize) -> usize {
        self.peers[slot].rank
    }

    pub(super) fn slot_count(&self) -> usize {
        self.peers.len()
    }

    /// Writes what fits of a frame, and queues the rest. Says whether all of it has fitted.
    #[inline]
    pub(super) fn send(
        &mut self,
        slot: usize,
        [header, payload]: [&[u8]; 2],
        spares: &mut Spares,
        wake: impl FnMut(),
    ) -> bool {
        let backlog = &mut self.peers[slot].backlog;
        let written =
            if backlog.is_empty() { self.rings.write(slot, header, payload, wake) } else { 0 };
        let whole = written == header.len() + payload.len();
        if !whole {
            backlog.push_after(written, &[header, payload], spares);
        }
        whole
    }

    pub(super) fn is_flushed(&self, slot: usize) -> bool {
        self.peers[slot].backlog.is_empty()
    }

    /// Writes what fits of the backlog, and says whether a further frame would fit.
    pub(super) fn flush(
        &mut self,
        slot: usize,
        spares: &mut Spares,
        mut wake: impl FnMut(),
    ) -> Room {
        let (peer, rings) = (&mut self.peers[slot], &mut self.rings);
        let had_backlog = !peer.backlog.is_empty();
        peer.backlog.drain_with(spares, |piece, _| rings.write(slot, &[], piece, &mut wake));
        // A send that waits only for the backlog must not wait for more. One that needs more room
        // asks again.
        if peer.backlog.is_empty() && (had_backlog || rings.has_room(slot, LONGEST_PAYLOAD, wake)) {
            Room::Free
        } else if std::mem::replace(&mut peer.progress, rings.progress(slot)) != peer.progress {
            Room::Draining
        } else {
            Room::Full
        }
    }

    pub(super) fn has_room(&mut self, slot: usize, wake: impl FnOnce()) -> bool {
        self.is_flushed(slot) && self.rings.has_room(slot, LONGEST_PAYLOAD, wake)
    }

    /// Stops waiting for the peers that have not read what they were sent.
    pub(super) fn give_up_waiting(&mut self) {
        self.rings.give_up_waiting();
    }

    /// The lowest slot from `first` on whose ring has announced input.
    #[inline]
    pub(super) fn next_with_input(&self, first: usize) -> Option<usize> {
        self.rings.next_with_input(first)
    }

    #[inline]
    pub(super) fn is_long_next(&self, slot: usize) -> bool {
        self.rings.is_long_next(slot)
    }

    /// Delivers the next frame of that peer.
    #[inline]
    pub(super) fn read_frame(
        &mut self,
        slot: usize,
        deliver: impl FnMut(&[u8]),
        wake: impl FnOnce(),
    ) -> Result<(), Corrupt> {
        self.rings.read(slot, deliver, wake)
    }

    /// Delivers all that is in that peer's ring. It stops after a ring's worth of frames, so that
    /// a quick peer cannot keep it going.
    pub(super) fn read_all(
        &mut self,
        slot: usize,
        mut deliver: impl FnMut(&[u8]),
        mut wake: impl FnMut(),
    ) -> Result<(), Corrupt> {
        let mut frames = 0;
        while frames < self.rings.capacity() && self.rings.has_input(slot) {
            self.rings.read(slot, &mut deliver, &mut wake)?;
            frames += 1;
        }
        self.rings.check(slot)
    }

    pub(super) fn forget_idle(&mut self) {
        self.rings.forget_idle();
    }

    /// Asks for a wake-up, also for room at the ranks in `full`. Returns `false` if there is
    /// something to do already, other than input from a rank that is `ignored`.
    pub(super) fn fall_asleep(
        &mut self,
        sleep: Sleep,
        full: impl Iterator<Item = usize>,
        ignored: impl Fn(usize) -> bool,
    ) -> bool {
        let full = Vec::from_iter(full.filter_map(|rank| self.slot(rank)));
        self.rings.fall_asleep(sleep, &full, |slot| ignored(self.peers[slot].rank))
    }

    pub(super) fn wake_up(&mut self) {
        self.rings.wake_up();
    }

    /// Ends the link. Frames for that peer are discarded from now on.
    pub(super) fn detach(&mut self, slot: usize, may_still_read: bool) {
        self.rings.detach(slot, may_still_read);
        self.peers[slot].backlog = Queue::default();
    }
}
