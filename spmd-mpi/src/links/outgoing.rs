//! The messages that this rank sends, each from a copy.
//!
//! MPI cannot be made to give up a send. If it read the program's own buffer, a call could not return
//! its `Timeout` while the receiver is frozen.

use std::collections::VecDeque;

use spmd_core::{Error, ErrorKind, Result};

use super::next_tag;
use super::pieces::EagerLimit;
use crate::ffi::{Comm, Copier, Message, Transfer};

/// The most sends that MPI has for one peer. The rest wait here, so tags never come round.
const MOST_POSTED: usize = 64;
/// With this much under way, the next frames of a long message hide the handshake of each.
const PIPELINE_BYTES: usize = 1 << 20;

pub(super) struct Outgoing {
    peers: Vec<Peer>,
    /// The peers for which something is under way, in no order.
    busy: Vec<usize>,
    copier: Copier,
    /// Whether a send counts only when the receiver has matched it. Otherwise MPI may complete it
    /// from a queue of its own, which moves only while this process calls MPI.
    pub(super) is_synchronous: bool,
}

struct Peer {
    next_tag: u16,
    /// Oldest first, here and in the next.
    posted: VecDeque<Transfer<Message>>,
    queued: VecDeque<Message>,
    /// The length of both together.
    bytes: usize,
    limit: EagerLimit,
    is_listed: bool,
    has_last_message: bool,
}

impl Outgoing {
    pub(super) fn new(size: usize, is_open_mpi: bool) -> Self {
        let peers = (0..size).map(|_| Peer::new(EagerLimit::new(is_open_mpi))).collect();
        Self { peers, busy: Vec::new(), copier: Copier::default(), is_synchronous: true }
    }

    /// Sends a frame, or as much of it as MPI may take now.
    #[inline]
    pub(super) fn send(&mut self, comm: &Comm, dest: usize, frame: [&[u8]; 2]) -> Result<()> {
        let ([mut header, mut payload], peer) = (frame, &mut self.peers[dest]);
        if peer.has_last_message {
            return Ok(());
        }
        let piece = peer.limit.piece_for(header.len() + payload.len());
        loop {
            let (part, rest) = payload.split_at(payload.len().min(piece - header.len()));
            let message = self.copier.copy([header, part]);
            self.send_message(comm, dest, message)?;
            if rest.is_empty() {
                return Ok(());
            }
            (header, payload) = (&[], rest);
        }
    }

    /// Puts a frame in line for the next [`advance_all`](Self::advance_all).
    pub(super) fn push(&mut self, dest: usize, frame: [&[u8]; 2]) {
        if !self.peers[dest].has_last_message {
            let message = self.copier.copy(frame);
            self.enqueue(dest, message);
        }
    }

    /// Puts the empty message that ends the link in line, unless that has been done.
    pub(super) fn push_end(&mut self, dest: usize) {
        if !std::mem::replace(&mut self.peers[dest].has_last_message, true) {
            self.enqueue(dest, Message::EMPTY);
        }
    }

    /// Ends the link to a peer that wants no more frames.
    pub(super) fn answer_end(&mut self, dest: usize) {
        let peer = &mut self.peers[dest];
        peer.bytes -= peer.queued.iter().map(|message| message.len()).sum::<usize>();
        peer.queued.retain(|message| message.is_empty());
        self.push_end(dest);
    }

    /// Returns whether a send to any peer has completed.
    #[inline]
    pub(super) fn advance_all(&mut self, comm: &Comm) -> Result<bool> {
        let mut has_moved = false;
        for place in (0..self.busy.len()).rev() {
            let dest = self.busy[place];
            has_moved |= self.advance(comm, dest)?;
            if self.under_way(dest) == 0 {
                self.peers[dest].is_listed = false;
                self.busy.swap_remove(place);
            }
        }
        Ok(has_moved)
    }

    /// Whether nothing has been under way since the last [`advance_all`](Self::advance_all).
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// The peers for which more is under way than the message that ends the link.
    pub(super) fn owed_frames(&self) -> impl Iterator<Item = usize> {
        let is_owed =
            |&dest: &usize| self.under_way(dest) > self.peers[dest].has_last_message.into();
        self.busy.iter().copied().filter(is_owed)
    }

    #[inline]
    pub(super) fn is_flushed(&self, dest: usize) -> bool {
        self.under_way(dest) == 0
    }

    #[inline]
    pub(super) fn has_room(&self, dest: usize) -> bool {
        self.peers[dest].bytes < PIPELINE_BYTES
    }

    #[inline]
    fn under_way(&self, dest: usize) -> usize {
        self.peers[dest].posted.len() + self.peers[dest].queued.len()
    }

    #[inline]
    fn send_message(&mut self, comm: &Comm, dest: usize, message: Message) -> Result<()> {
        if self.under_way(dest) > 0 {
            self.enqueue(dest, message);
            return self.advance(comm, dest).map(drop);
        }
        let (peer, len) = (&mut self.peers[dest], message.len());
        let mut send = peer.post(comm, dest, message, self.is_synchronous)?;
        let buffer = send.finished().map_err(|why| unreachable_peer(dest, &why))?;
        peer.limit.observe(len, buffer.is_some());
        match buffer {
            Some(buffer) => self.copier.recycle(buffer),
            None => {
                peer.posted.push_back(send);
                self.note_under_way(dest, len);
            }
        }
        Ok(())
    }

    /// Returns whether a send has completed.
    fn advance(&mut self, comm: &Comm, dest: usize) -> Result<bool> {
        let (peer, mut has_moved) = (&mut self.peers[dest], false);
        loop {
            while peer.posted.len() < MOST_POSTED
                && let Some(message) = peer.queued.pop_front()
            {
                // The last message shows that all before it have arrived.
                let is_synchronous = self.is_synchronous || message.is_empty();
                let send = peer.post(comm, dest, message, is_synchronous)?;
                peer.posted.push_back(send);
            }
            let Some(oldest) = peer.posted.front_mut() else { return Ok(has_moved) };
            let finished = oldest.finished().map_err(|why| unreachable_peer(dest, &why))?;
            let Some(buffer) = finished else { return Ok(has_moved) };
            peer.posted.pop_front();
            peer.bytes -= buffer.len();
            self.copier.recycle(buffer);
            has_moved = true;
        }
    }

    fn enqueue(&mut self, dest: usize, message: Message) {
        self.note_under_way(dest, message.len());
        self.peers[dest].queued.push_back(message);
    }

    fn note_under_way(&mut self, dest: usize, len: usize) {
        let peer = &mut self.peers[dest];
        peer.bytes += len;
        if !std::mem::replace(&mut peer.is_listed, true) {
            self.busy.push(dest);
        }
    }
}

impl Peer {
    fn new(limit: EagerLimit) -> Self {
        let (next_tag, posted, queued, bytes, is_listed, has_last_message) = Default::default();
        Self { next_tag, posted, queued, bytes, limit, is_listed, has_last_message }
    }

    #[inline]
    fn post(
        &mut self,
        comm: &Comm,
        dest: usize,
        message: Message,
        is_synchronous: bool,
    ) -> Result<Transfer<Message>> {
        let tag = self.next_tag;
        self.next_tag = next_tag(tag);
        comm.send((dest, tag), message, is_synchronous).map_err(|why| unreachable_peer(dest, &why))
    }
}

#[cold]
fn unreachable_peer(dest: usize, why: &Error) -> Error {
    let message = format!("rank {dest} is lost: {why}; look at its log, its host and the network");
    Error::new(ErrorKind::Lost, message).with_culprit(dest)
}
