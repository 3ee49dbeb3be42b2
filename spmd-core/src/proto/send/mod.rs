//! The sending side: decides when each segment of a message may go, and as which kind of frame.

mod backlog;
mod op;

pub(super) use backlog::OFFERS;
use backlog::{Backlog, Terms};
pub(crate) use op::{OpId, SendOp};

use super::credit::Account;
use super::outbox::Outbox;
use super::peers::PerPeer;
use crate::error::{Error, Result};
use crate::wire::{Cap, Channel, Credit, FRAME_COST, Header, Kind, Limits, Signature, WINDOW};

pub(crate) struct Sender {
    /// This rank's limits, which stand for a peer's until that says otherwise.
    usual: Limits,
    /// No rank's limit on a message is below this.
    least_message: u64,
    peers: PerPeer<Outbound>,
    /// The peers that are `is_listed`. All for which a send is ready are among them.
    ready: Vec<usize>,
}

/// What this rank has under way to one peer.
#[derive(Default)]
struct Outbound {
    limits: Option<Limits>,
    spent: Account,
    /// What is used of the window for granted messages.
    streaming: u64,
    /// How much of the window for collectives has ever been used, and ever been returned.
    window_used: u64,
    window_returned: u64,
    backlog: Backlog,
    is_listed: bool,
    /// How many frames that can end a wait have gone.
    frames: u64,
}

impl Sender {
    pub(super) fn new(size: usize, usual: Limits) -> Self {
        Self { usual, least_message: usual.message, peers: PerPeer::new(size), ready: Vec::new() }
    }

    pub(super) fn set_limits(&mut self, peer: usize, limits: Limits) {
        if limits != self.usual {
            self.peers.at(peer).limits = Some(limits);
            self.least_message = self.least_message.min(limits.message);
        }
    }

    /// Refuses a point-to-point message that either end finds too large.
    #[inline]
    pub(super) fn check_length(&self, rank: usize, dest: usize, bytes: u64) -> Result<()> {
        if bytes <= self.least_message {
            return Ok(());
        }
        let ours = self.usual.message;
        let theirs = self.peers.get(dest).and_then(|peer| peer.limits.as_ref());
        let theirs = theirs.map_or(ours, |limits| limits.message);
        let (limit, owner) = if ours <= theirs { (ours, rank) } else { (theirs, dest) };
        if bytes > limit { Err(Error::too_large(rank, bytes, owner, limit)) } else { Ok(()) }
    }

    /// Pays for a message of one frame, unless it needs a place in the backlog.
    #[inline(always)]
    pub(super) fn pay_at_once(&mut self, dest: usize, signature: &Signature, len: usize) -> bool {
        let peer = self.peers.at(dest);
        let limits = peer.limits.as_ref().unwrap_or(&self.usual);
        peer.backlog.is_clear_for(signature)
            && peer.spent.charge(signature.is_collective(), len as u64, limits).is_ok()
    }

    /// `header` is that of the message's frames, if credit pays for it.
    pub(super) fn enqueue(&mut self, dest: usize, id: OpId, header: Header, outbox: &mut Outbox) {
        let (backlog, terms) = self.backlog(dest, outbox);
        backlog.push(id, header, terms);
        self.list(dest);
    }

    /// False only if no send is ready for any peer.
    #[inline]
    pub(super) fn may_have_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The peer at this place among those for which a send is ready.
    #[inline]
    pub(super) fn ready_peer(&mut self, place: usize) -> Option<usize> {
        loop {
            let dest = *self.ready.get(place)?;
            if self.has_ready(dest) {
                return Some(dest);
            }
            self.peers.at(self.ready.swap_remove(place)).is_listed = false;
        }
    }

    pub(super) fn has_ready(&self, dest: usize) -> bool {
        self.peers.get(dest).is_some_and(|peer| peer.backlog.has_ready())
    }

    /// The send whose turn it is in that lane.
    pub(super) fn current(&self, dest: usize, lane: usize) -> Option<OpId> {
        self.peers.get(dest)?.backlog.current(lane).map(|(id, _)| id)
    }

    /// The header for `len` more bytes of the current send, unless they have to wait for the window.
    pub(super) fn pay_segment(&mut self, dest: usize, lane: usize, len: usize) -> Option<Header> {
        let peer = self.peers.at(dest);
        let (_, header) = peer.backlog.current(lane)?;
        if header.is(Kind::Granted) {
            let streaming = peer.streaming + len as u64 + FRAME_COST;
            peer.streaming = Some(streaming).filter(|&streaming| streaming <= WINDOW)?;
        }
        Some(header)
    }

    /// A segment of the current send has gone.
    pub(super) fn advance(
        &mut self,
        dest: usize,
        lane: usize,
        was_last: bool,
        outbox: &mut Outbox,
    ) {
        let (backlog, terms) = self.backlog(dest, outbox);
        backlog.advance(lane, was_last, terms);
    }

    /// The pending limit that holds the point-to-point sends on a channel.
    pub(super) fn obstacle(&self, dest: usize, channel: Channel) -> Option<Cap> {
        channel.tag.and(self.peers.get(dest)?.backlog.obstacle(channel))
    }

    /// Takes back credit, and `streamed` of the window for granted messages.
    #[inline]
    pub(super) fn credited(&mut self, from: usize, credit: Credit, streamed: u64) -> Result<()> {
        let peer = self.peers.at(from);
        let rest = peer.spent.subtract(credit).and(peer.streaming.checked_sub(streamed));
        peer.streaming =
            rest.ok_or_else(|| Error::protocol(from, "back more credit than was spent"))?;
        peer.window_returned += u64::from(credit.window);
        if !peer.backlog.is_empty() {
            peer.backlog.pay(&mut peer.spent, peer.limits.as_ref().unwrap_or(&self.usual));
            self.list(from);
        }
        Ok(())
    }

    pub(super) fn granted(&mut self, from: usize, channel: Channel, offer: u64) {
        self.peers.at(from).backlog.grant(channel, offer);
        self.list(from);
    }

    pub(super) fn wanted(
        &mut self,
        from: usize,
        channel: Channel,
        any_tag: bool,
        outbox: &mut Outbox,
    ) {
        let (backlog, terms) = self.backlog(from, outbox);
        backlog.repeat_offer(channel, any_tag, terms);
    }

    /// Counts a collective's frame that credit has paid for. Returns a mark for [`Self::has_taken`].
    #[inline]
    pub(super) fn use_window(&mut self, dest: usize, len: usize) -> u64 {
        let peer = self.peers.at(dest);
        peer.window_used += len as u64 + FRAME_COST;
        peer.window_used
    }

    /// Whether a peer has returned as much credit as the collectives' frames up to a mark took.
    pub(super) fn has_taken(&self, peer: usize, mark: u64) -> bool {
        self.peers.get(peer).is_none_or(|peer| peer.window_returned >= mark)
    }

    #[inline]
    pub(super) fn count_frame(&mut self, dest: usize) {
        self.peers.at(dest).frames += 1;
    }

    pub(super) fn frames(&self, peer: usize) -> u64 {
        self.peers.get(peer).map_or(0, |peer| peer.frames)
    }

    fn list(&mut self, dest: usize) {
        let peer = self.peers.at(dest);
        if peer.backlog.has_ready() && !std::mem::replace(&mut peer.is_listed, true) {
            self.ready.push(dest);
        }
    }

    fn backlog<'a>(
        &'a mut self,
        dest: usize,
        outbox: &'a mut Outbox,
    ) -> (&'a mut Backlog, Terms<'a>) {
        let Outbound { limits, spent, backlog, .. } = self.peers.at(dest);
        let limits = limits.as_ref().unwrap_or(&self.usual);
        (backlog, Terms { dest, account: spent, limits, outbox })
    }
}
