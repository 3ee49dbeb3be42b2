//! One process's rings to and from all its peers.

use std::{fmt, io};

use crate::cell::{Corrupt, HEADER_WORDS};
use crate::doorbell::{self, Doorbell, Sleep};
use crate::layout::{CHUNK, Layout};
use crate::reader::Reader;
use crate::segment::{Memory, Segment};
use crate::space::{Pool, Space};
use crate::writer::Writer;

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
}

impl Rings {
    /// Makes the memory of process `slot` of `slots`. Also returns the descriptor that its peers
    /// need. The memory has no name, and lasts as long as some process maps it.
    pub fn create(slot: usize, slots: usize) -> io::Result<(Self, Memory)> {
        if slot >= slots {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Self::with_layout(slot, Layout::new(slots))
    }

    pub(crate) fn with_layout(slot: usize, layout: Layout) -> io::Result<(Self, Memory)> {
        let (own, memory) = Segment::create(&layout)?;
        let peers = (0..layout.slots).map(|_| None).collect();
        Ok((Self { slot, layout, own, pool: layout.chunk_starts().collect(), peers }, memory))
    }

    /// Maps the memory of a peer. Each peer can be attached once.
    pub fn attach(&mut self, peer: usize, memory: &Memory) -> io::Result<()> {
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
        }));
        Ok(())
    }

    /// Unmaps the memory of a peer. If it `may_still_read`, as a frozen one may, the blocks that it
    /// has not read are never used again, so that it cannot take another peer's bytes for its own.
    pub fn detach(&mut self, peer: usize, may_still_read: bool) {
        if let Some(peer) = self.peers[peer].take().filter(|_| !may_still_read) {
            peer.writer.abandon(&mut self.pool);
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
        mut wake: impl FnMut(),
    ) -> usize {
        let len = header.len() + payload.len();
        if payload.len() >= CHUNK {
            self.reclaim(peer, payload.len());
        }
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

    /// Whether a payload of `len` bytes would fit now, or waiting for this peer cannot help.
    pub fn has_room(&mut self, peer: usize, len: usize, wake: impl FnOnce()) -> bool {
        self.reclaim(peer, len);
        let Some(peer) = &self.peers[peer] else { return true };
        let has_room = peer.writer.has_room(len, &self.pool) || peer.writer.is_drained();
        if !has_room && Doorbell::of(&peer.segment).summon() {
            wake();
        }
        has_room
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

    /// Delivers what has come of the peer's next write. A short one comes as one slice, from a
    /// private copy. A long payload comes in pieces, straight from the peer's memory.
    #[inline]
    pub fn read(
        &mut self,
        peer: usize,
        deliver: impl FnMut(&[u8]),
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
    /// `false` if that has happened already. Input is no reason to stay awake if it is from a peer
    /// that is `ignored`. Either way, [`wake_up`](Self::wake_up) must follow.
    #[must_use]
    pub fn fall_asleep(
        &mut self,
        sleep: Sleep,
        full: &[usize],
        ignored: impl Fn(usize) -> bool,
    ) -> bool {
        for peer in full.iter().filter_map(|&peer| self.peers[peer].as_ref()) {
            peer.writer.request_room(&self.own);
        }
        Doorbell::of(&self.own).fall_asleep(sleep);
        for &peer in full {
            let Some(Peer { writer, .. }) = self.peers[peer].as_deref_mut() else { return false };
            let before = writer.released();
            writer.reclaim(&self.own, &mut self.pool);
            if writer.released() != before || writer.is_drained() {
                return false;
            }
        }
        (0..self.peers.len().div_ceil(64)).all(|group| {
            let waiting = self.forget(group, Doorbell::of(&self.own).bits(group));
            doorbell::slots(group, waiting).all(&ignored)
        })
    }

    /// Tells the peers that this process needs no wake-up.
    pub fn wake_up(&mut self) {
        Doorbell::of(&self.own).wake_up();
    }

    /// Clears those bits of the doorbell, but for the rings that have input, which it returns.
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

    /// Frees what `peer` has read, and what the others have if the pool lacks `len` bytes.
    fn reclaim(&mut self, peer: usize, len: usize) {
        if let Some(peer) = &mut self.peers[peer] {
            peer.writer.reclaim(&self.own, &mut self.pool);
        }
        if self.pool.len() * CHUNK < len {
            for peer in self.peers.iter_mut().flatten().filter(|peer| peer.writer.holds_chunks()) {
                peer.writer.reclaim(&self.own, &mut self.pool);
            }
        }
    }
}

impl fmt::Debug for Rings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rings").field("slot", &self.slot).field("layout", &self.layout).finish()
    }
}
