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
use crate::wire::{Cap, Credit, FRAME_COST, Kind, Limits, SEGMENT, Signature, WINDOW};

pub(crate) struct Sender {
    /// This rank's limits, which stand for a peer's until that says otherwise.
    usual: Limits,
    peers: PerPeer<Outbound>,
}

/// What this rank has under way to one peer.
#[derive(Default)]
struct Outbound {
    limits: Option<Limits>,
    spent: Account,
    /// What is used of the window for granted messages.
    streaming: u64,
    /// How much of the window for collectives has been used, ever.
    window_used: u64,
    backlog: Backlog,
    /// How many frames that can end a wait have gone.
    frames: u64,
}

impl Sender {
    pub(super) fn new(size: usize, usual: Limits) -> Self {
        Self { usual, peers: PerPeer::new(size) }
    }

    pub(super) fn set_limits(&mut self, peer: usize, limits: Limits) {
        if limits != self.usual {
            self.peers.at(peer).limits = Some(limits);
        }
    }

    /// Refuses a point-to-point message that either end finds too large.
    #[inline]
    pub(super) fn check_length(&self, rank: usize, dest: usize, bytes: u64) -> Result<()> {
        let ours = self.usual.message;
        let theirs = self.peers.get(dest).and_then(|peer| peer.limits.as_ref());
        let theirs = theirs.map_or(ours, |limits| limits.message);
        let (limit, owner) = if ours <= theirs { (ours, rank) } else { (theirs, dest) };
        if bytes > limit { Err(Error::too_large(rank, bytes, owner, limit)) } else { Ok(()) }
    }

    /// Pays for a message of one frame if it can go at once, with no place in the backlog.
    #[inline(always)]
    pub(super) fn pay_at_once(&mut self, dest: usize, collective: bool, len: usize) -> Option<()> {
        let peer = self.peers.at(dest);
        if collective {
            peer.spent.charge_frame(len as u64)?;
            peer.window_used += len as u64 + FRAME_COST;
            return Some(());
        }
        let limits = peer.limits.as_ref().unwrap_or(&self.usual);
        (len <= SEGMENT && peer.backlog.is_empty()).then_some(())?;
        peer.spent.charge_message(len as u64, limits).ok()
    }

    /// Pays for the next segment of a send if that may go now, and gives its kind of frame.
    #[inline(always)]
    pub(super) fn pay(&mut self, op: &mut SendOp, id: OpId, outbox: &mut Outbox) -> Option<Kind> {
        let (dest, signature) = (op.dest(), op.call().signature);
        if signature.is_collective() {
            return self.pay_at_once(dest, true, op.segment().len()).map(|()| Kind::Data);
        }
        if op.is_new() {
            if self.pay_at_once(dest, false, op.total()).is_some() {
                return Some(Kind::Data);
            }
            op.start();
            let (backlog, terms) = self.backlog(dest, outbox);
            backlog.push(id, signature, op.total() as u64, terms);
        }
        let peer = self.peers.at(dest);
        let (_, kind) = peer.backlog.current().filter(|&(current, _)| current == id)?;
        if kind == Kind::Granted {
            let streaming = peer.streaming + op.segment().len() as u64 + FRAME_COST;
            peer.streaming = Some(streaming).filter(|&streaming| streaming <= WINDOW)?;
        }
        Some(kind)
    }

    /// The segment that was paid for has gone.
    #[inline(always)]
    pub(super) fn advance(&mut self, op: &mut SendOp, outbox: &mut Outbox) {
        let in_backlog = !op.is_new() && !op.call().signature.is_collective();
        op.advance();
        if in_backlog {
            let (backlog, terms) = self.backlog(op.dest(), outbox);
            backlog.advance(op.is_sent(), terms);
        }
    }

    /// The send in the backlog for `dest` whose turn it is.
    pub(crate) fn current(&self, dest: usize) -> Option<OpId> {
        self.peers.get(dest)?.backlog.current().map(|(id, _)| id)
    }

    /// The limit that holds a point-to-point send.
    pub(crate) fn obstacle(&self, op: &SendOp) -> Option<Cap> {
        let signature = Some(&op.call().signature).filter(|signature| !signature.is_collective());
        self.peers.get(op.dest())?.backlog.obstacle(signature?)
    }

    /// Takes back credit, and `streamed` of the window for granted messages.
    #[inline]
    pub(super) fn credited(&mut self, from: usize, credit: Credit, streamed: u64) -> Result<()> {
        let peer = self.peers.at(from);
        let rest = peer.spent.subtract(credit).and(peer.streaming.checked_sub(streamed));
        peer.streaming =
            rest.ok_or_else(|| Error::protocol(from, "back more credit than was spent"))?;
        peer.backlog.pay(&mut peer.spent, peer.limits.as_ref().unwrap_or(&self.usual));
        Ok(())
    }

    pub(super) fn granted(&mut self, from: usize, offer: &Signature) {
        self.peers.at(from).backlog.grant(offer);
    }

    pub(super) fn wanted(&mut self, from: usize, want: &Signature, outbox: &mut Outbox) {
        if let Some(offer) = self.peers.at(from).backlog.wanted(want) {
            outbox.push(from, offer, Vec::new());
        }
    }

    /// Marks the end of the collective frames sent to a peer so far, for [`Self::has_taken`].
    #[inline]
    pub(super) fn window_mark(&self, peer: usize) -> u64 {
        self.peers.get(peer).map_or(0, |peer| peer.window_used)
    }

    /// Whether a peer has returned the credit for all collective frames up to a mark.
    pub(super) fn has_taken(&self, peer: usize, mark: u64) -> bool {
        self.peers.get(peer).is_none_or(|peer| peer.window_used - peer.spent.window() >= mark)
    }

    #[inline]
    pub(super) fn count_frame(&mut self, dest: usize) {
        self.peers.at(dest).frames += 1;
    }

    pub(super) fn frames(&self, peer: usize) -> u64 {
        self.peers.get(peer).map_or(0, |peer| peer.frames)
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
