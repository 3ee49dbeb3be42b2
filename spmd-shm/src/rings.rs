//! One process's rings to and from all its peers.

use std::num::NonZeroU64;
use std::{fmt, io};

use crate::cell::{Corrupt, HEADER_WORDS};
use crate::doorbell::{self, Doorbell, Sleep};
use crate::layout::{CHUNK, Layout};
use crate::pool::Pool;
use crate::reader::Reader;
use crate::segment::{Descriptor, Memory, Segment, Window};
use crate::space::Space;
use crate::writer::{Payload, Writer};

/// How many bytes should be on their way to all peers together, so that the chunks in use stay in
/// the caches. With 8 processes on 2 cores, long collectives were slower with twice as much.
const BUDGET: usize = 512 << 10;
/// A longer payload is worth leaving in its ring until it is wanted.
const LONG: usize = 2 << 10;

/// One process's rings to and from the others of its host.
///
/// The processes are numbered from 0, and a number is called a slot. Each ring carries a stream of
/// bytes. A peer that is not attached takes everything, and has nothing to read.
pub struct Rings {
    slot: usize,
    layout: Layout,
    own: Segment,
    pool: Pool,
    peers: Vec<Option<Box<Peer>>>,
}

struct Peer {
    segment: Segment,
    writer: Writer,
    reader: Reader,
    /// Whether anything has been read since the last [`Rings::forget_idle`].
    busy: bool,
    /// How many cells the peer had read when the writer last gave up waiting for it.
    given_up_at: Option<u64>,
}

impl Rings {
    /// Makes the memory of process `slot` of `slots`. Also returns the descriptor that its peers
    /// need. The memory has no name, and lasts as long as some process maps it.
    pub fn create(slot: usize, slots: usize) -> io::Result<(Self, Descriptor)> {
        if slot >= slots {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Self::with_layout(slot, Layout::new(slots))
    }

    /// The bytes that a process maps once all the others of `slots` are attached. That is also the
    /// memory which they all take together.
    pub fn total_bytes(slots: usize) -> u64 {
        slots as u64 * Layout::new(slots.max(1)).len() as u64
    }

    pub(crate) fn with_layout(slot: usize, layout: Layout) -> io::Result<(Self, Descriptor)> {
        let (own, memory) = Segment::create(&layout)?;
        let peers = (0..layout.slots).map(|_| None).collect();
        let pool = Pool::new(layout.pool_start(), layout.chunks);
        Ok((Self { slot, layout, own, pool, peers }, memory))
    }

    /// Maps the memory of a peer. Each peer can be attached once.
    pub fn attach(&mut self, peer: usize, memory: Memory) -> io::Result<()> {
        let (layout, slot) = (&self.layout, self.slot);
        let vacant = self.peers.get_mut(peer).filter(|place| place.is_none() && peer != slot);
        *vacant.ok_or(io::ErrorKind::InvalidInput)? = Some(Box::new(Peer {
            segment: Segment::map(memory, layout)?,
            writer: Writer::new(
                layout.ring(slot, peer),
                Space::new(layout.buffer_start(slot, peer), layout.buffer),
            ),
            reader: Reader::new(layout.ring(peer, slot)),
            busy: false,
            given_up_at: None,
        }));
        Ok(())
    }

    /// This process's own slot.
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// The window of this process, or of a peer that is attached.
    pub fn window(&self, slot: usize) -> Option<Window> {
        let theirs = self.peers.get(slot)?.as_ref().map(|peer| &peer.segment);
        let segment = if slot == self.slot { Some(&self.own) } else { theirs };
        segment.map(|segment| segment.window(self.layout.window_start()))
    }

    /// Lets go of a peer's memory. If it `may_still_read`, as a frozen one may, the blocks that it
    /// has not read are never used again, so that it cannot take another peer's bytes for its own.
    pub fn detach(&mut self, peer: usize, may_still_read: bool) {
        match self.peers[peer].take() {
            Some(mut peer) if may_still_read => peer.writer.reclaim(&self.own, &mut self.pool),
            Some(peer) => peer.writer.abandon(&mut self.pool),
            None => {}
        }
    }

    /// Writes as much of `header` and then `payload` as fits, and returns how many bytes that was.
    ///
    /// Only those words of the header travel that differ from the last one. It must be a whole
    /// number of 8-byte words, at most eight, or nothing is written. It may be empty.
    #[inline]
    pub fn write(
        &mut self,
        peer: usize,
        header: &[u8],
        payload: &[u8],
        wake: impl FnMut(),
    ) -> usize {
        let fill = |start: usize, to: &mut [u8]| to.copy_from_slice(&payload[start..][..to.len()]);
        self.write_with(peer, header, (payload.len(), None), fill, wake)
    }

    /// As [`write`](Self::write), for a payload of `len` bytes. `fill` gets each block that is to take
    /// some, in order, with their offset in the payload.
    ///
    /// A payload that has the same `id` as the last one with an id must have the same bytes too. Its
    /// blocks are not filled again: this peer reads them where the others do.
    #[inline]
    pub fn write_with(
        &mut self,
        peer: usize,
        header: &[u8],
        (len, id): (usize, Option<NonZeroU64>),
        fill: impl FnMut(usize, &mut [u8]),
        mut wake: impl FnMut(),
    ) -> usize {
        let is_copied = id.is_some_and(|id| self.pool.turn_to(id));
        if !is_copied && len >= CHUNK / 2 {
            self.reclaim(peer, len);
        }
        let (payload, len) = (Payload::new(len, fill, id.is_some()), header.len() + len);
        let Some(Peer { segment, writer, .. }) = self.peers[peer].as_deref_mut() else {
            return len;
        };
        let (words, []) = header.as_chunks() else { return 0 };
        if words.len() > HEADER_WORDS {
            return 0;
        }
        let doorbell = Doorbell::of(segment);
        let written = writer.write((&mut self.own, &mut self.pool), words, payload, || {
            if doorbell.announce(self.slot) {
                wake();
            }
        });
        if written < len && doorbell.summon() {
            wake();
        }
        written
    }

    /// Whether a payload of `len` bytes would fit now, and be within the budget of what is on its
    /// way to all peers. It is also true if waiting cannot help.
    pub fn has_room(&mut self, peer: usize, len: usize, wake: impl FnOnce()) -> bool {
        self.reclaim(peer, len);
        let Some(Peer { writer, segment, .. }) = self.peers[peer].as_deref() else { return true };
        let fits = writer.has_room(len, &self.pool) || writer.is_drained();
        let has_room = fits && self.is_within_budget(len);
        if !has_room && !writer.is_drained() && Doorbell::of(segment).summon() {
            wake();
        }
        has_room
    }

    /// Leaves what the peers hold now out of the budget, until they read again.
    pub fn give_up_waiting(&mut self) {
        for peer in self.peers.iter_mut().flatten() {
            peer.given_up_at = (peer.writer.chunks() > 0).then_some(peer.writer.released());
        }
    }

    /// A number that grows whenever a write or a look for room finds that the peer has read more.
    pub fn progress(&self, peer: usize) -> u64 {
        self.peers[peer].as_ref().map_or(0, |peer| peer.writer.released())
    }

    /// The lowest slot from `first` on that has announced something to read. It looks only at the
    /// rings that have been busy lately, so its cost does not grow with the number of peers.
    #[inline]
    pub fn next_with_input(&self, first: usize) -> Option<usize> {
        let mut from_first = u64::MAX << (first % 64);
        for group in first / 64..self.peers.len().div_ceil(64) {
            let bits = Doorbell::of(&self.own).bits(group) & from_first;
            if let Some(peer) = doorbell::slots(group, bits).find(|&peer| self.has_input(peer)) {
                return Some(peer);
            }
            from_first = u64::MAX;
        }
        None
    }

    /// Whether [`read`](Self::read) has anything to deliver or to refuse, announced or not.
    #[inline]
    pub fn has_input(&self, peer: usize) -> bool {
        let Some(Some(peer)) = self.peers.get(peer) else { return false };
        peer.reader.has_input(&peer.segment)
    }

    /// Whether the next thing to read is a piece of a long payload.
    #[inline]
    pub fn is_long_next(&self, peer: usize) -> bool {
        self.peers[peer].as_ref().is_some_and(|peer| peer.reader.next_len(&peer.segment) > LONG)
    }

    /// Delivers what has come of the peer's next write, piece by piece. A piece is the header if it is
    /// the first, and then some of the payload, in place if the [`Memory`] allows it.
    #[inline]
    pub fn read(
        &mut self,
        peer: usize,
        deliver: impl FnMut([&[u8]; 2]),
        wake: impl FnOnce(),
    ) -> Result<(), Corrupt> {
        let Some(peer) = self.peers[peer].as_deref_mut() else { return Ok(()) };
        peer.busy = true;
        peer.reader.read(&peer.segment, deliver)?;
        if peer.reader.take_room_request(&peer.segment) && Doorbell::of(&peer.segment).summon() {
            wake();
        }
        Ok(())
    }

    /// Fails if the ring to that peer has been found corrupt, which only makes it seem full.
    pub fn check(&self, peer: usize) -> Result<(), Corrupt> {
        let corrupt = self.peers[peer].as_ref().is_some_and(|peer| peer.writer.is_corrupt());
        if corrupt { Err(Corrupt) } else { Ok(()) }
    }

    /// How many calls of [`read`](Self::read) are enough for all that a ring can hold.
    pub fn capacity(&self) -> usize {
        self.layout.cells
    }

    /// Stops looking at the rings that have had nothing since the last call, until they have.
    pub fn forget_idle(&mut self) {
        for group in 0..self.peers.len().div_ceil(64) {
            let mut idle = 0;
            for slot in doorbell::slots(group, Doorbell::of(&self.own).bits(group)) {
                let peer = self.peers.get_mut(slot).and_then(Option::as_mut);
                if !peer.is_some_and(|peer| std::mem::take(&mut peer.busy)) {
                    idle |= doorbell::bit(slot);
                }
            }
            self.forget(group, idle);
        }
    }

    /// Asks the peers for a wake-up, also for when one of `full` has read something. Returns
    /// `false` if that has happened already. Either way, [`wake_up`](Self::wake_up) must follow.
    #[must_use]
    pub fn fall_asleep(&mut self, sleep: Sleep, full: &[usize]) -> bool {
        // Room in the budget can come from any peer that holds chunks.
        let mut awaited = full.to_vec();
        if !full.is_empty() {
            let holds =
                |peer: &Option<Box<Peer>>| peer.as_ref().is_some_and(|peer| peer.charge() > 0);
            awaited.extend((0..self.peers.len()).filter(|&peer| holds(&self.peers[peer])));
        }
        for peer in awaited.iter().filter_map(|&peer| self.peers[peer].as_ref()) {
            peer.writer.request_room(&self.own);
        }
        Doorbell::of(&self.own).fall_asleep(sleep);
        let mut any_unread = false;
        for &peer in &awaited {
            let Some(Peer { writer, .. }) = self.peers[peer].as_deref_mut() else { return false };
            let before = writer.released();
            writer.reclaim(&self.own, &mut self.pool);
            any_unread |= !writer.is_drained();
            if writer.released() != before {
                return false;
            }
        }
        if !full.is_empty() && !any_unread {
            return false;
        }
        (0..self.peers.len().div_ceil(64))
            .all(|group| self.forget(group, Doorbell::of(&self.own).bits(group)) == 0)
    }

    /// Tells the peers that this process needs no wake-up.
    pub fn wake_up(&mut self) {
        Doorbell::of(&self.own).wake_up();
    }

    /// Clears those bits of the doorbell whose rings are empty. Returns the bits that stay set.
    fn forget(&self, group: usize, bits: u64) -> u64 {
        if bits == 0 {
            return 0;
        }
        let doorbell = Doorbell::of(&self.own);
        doorbell.clear(group, bits);
        let waiting = doorbell::slots(group, bits).filter(|&peer| self.has_input(peer));
        let waiting = waiting.map(doorbell::bit).sum();
        if waiting != 0 {
            doorbell.set(group, waiting);
        }
        waiting
    }

    /// Frees what `peer` has read, and what the others have if `len` bytes would be too many.
    fn reclaim(&mut self, peer: usize, len: usize) {
        if let Some(peer) = &mut self.peers[peer] {
            peer.writer.reclaim(&self.own, &mut self.pool);
        }
        if self.pool.lent_bytes() + len > BUDGET {
            for peer in self.peers.iter_mut().flatten().filter(|peer| peer.writer.chunks() > 0) {
                peer.writer.reclaim(&self.own, &mut self.pool);
            }
        }
    }

    fn is_within_budget(&self, len: usize) -> bool {
        let charged = || self.peers.iter().flatten().map(|peer| peer.charge()).sum::<usize>();
        self.pool.lent_bytes() + len <= BUDGET || charged() + len.min(BUDGET) <= BUDGET
    }
}

impl Peer {
    /// The bytes that count against the budget. A peer that is not reading is not worth a wait.
    fn charge(&self) -> usize {
        let is_reading = || {
            self.given_up_at != Some(self.writer.released())
                && !Doorbell::of(&self.segment).sleeps_deeply()
        };
        if self.writer.chunks() > 0 && is_reading() { self.writer.chunks() * CHUNK } else { 0 }
    }
}

impl fmt::Debug for Rings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rings").field("slot", &self.slot).field("layout", &self.layout).finish()
    }
}
