//! One rank's protocol state. The engine has no rules of its own: it passes each event to the part
//! that owns the rule, and makes that part's error the world's failure.

mod incoming;
mod leaving;
mod meetings;
mod outgoing;
mod waits;

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::call::Call;
use super::lifecycle::Lifecycle;
use super::lines::Lines;
use super::order::{self, Order};
use super::outbox::Outbox;
use super::peers::{Peers, Start};
use super::receipts::Receipts;
use super::recv::{Fault, Found, Matcher, Pattern, RecvOp};
use super::send::{OpId, Sender};
use super::sites::Sites;
use super::stall::Stall;
use super::wording::Wording;
use crate::error::{Error, ErrorKind, Result, panic_text};
use crate::group::{Group, Groups};
use crate::placement::Placement;
use crate::wire::codec::escape;
use crate::wire::{Header, Hello, Kind, Signature};

pub(crate) struct Engine {
    rank: usize,
    size: usize,
    lifecycle: Lifecycle,
    peers: Peers,
    groups: Groups,
    sender: Sender,
    matcher: Matcher,
    order: Order,
    lines: Lines,
    sites: Sites,
    receipts: Receipts,
    /// The latest `Awaiting` from each peer.
    awaiters: BTreeMap<usize, Header>,
    stall: Stall,
    outbox: Outbox,
    /// Whether a greeting, a receipt or a goodbye has come since this was last asked.
    has_news: bool,
    /// The peer of which a part of a frame has just come.
    trickling: Option<usize>,
    /// The peers whose messages have arrived in parts since they were last told so.
    arriving: BTreeSet<usize>,
    /// The peer whose frame a receive or a probe has last taken, or else this rank.
    mover: usize,
    /// An operator's panic, which goes on once the transport's poll has returned.
    panic: Option<Box<dyn Any + Send>>,
}

impl Engine {
    pub(crate) fn new(rank: usize, size: usize, hello: Hello, start: Start) -> Self {
        let mut outbox = Outbox::default();
        if start == Start::Apart {
            outbox.push_to_all(Header::new(Kind::Hello), hello.encode());
        }
        Self {
            rank,
            size,
            lifecycle: Lifecycle::default(),
            peers: Peers::new(rank, size, hello.place, start),
            groups: Groups::new(rank, size),
            sender: Sender::new(size, hello.limits),
            matcher: Matcher::new(rank, size, hello.limits),
            order: Order::new(rank),
            lines: Lines::new(hello.program),
            sites: Sites::new(size),
            receipts: Receipts::new(size),
            awaiters: BTreeMap::new(),
            stall: Stall::default(),
            outbox,
            has_news: false,
            trickling: None,
            arriving: BTreeSet::new(),
            mover: rank,
            panic: None,
        }
    }

    /// Starts afresh, in a world of these ranks. They keep their numbers, and the rest have left.
    pub(crate) fn renew(&mut self, survivors: Vec<usize>, hello: Hello, start: Start) {
        let mut next = Self::new(self.rank, self.size, hello, start);
        let gone = (0..self.size).filter(|peer| survivors.binary_search(peer).is_err());
        for peer in gone {
            next.peers.left(peer);
        }
        next.groups = Groups::of_survivors(self.rank, survivors);
        *self = next;
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    pub(crate) fn lifecycle_mut(&mut self) -> &mut Lifecycle {
        &mut self.lifecycle
    }

    #[inline]
    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    #[inline]
    pub(crate) fn groups(&self) -> &Groups {
        &self.groups
    }

    pub(crate) fn groups_mut(&mut self) -> &mut Groups {
        &mut self.groups
    }

    /// The world's failure, if it has failed.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.lifecycle.check()
    }

    #[inline]
    pub(crate) fn is_sound(&self) -> bool {
        self.lifecycle.is_sound()
    }

    /// Whether it has news, a send in a backlog that may go, or a failure.
    #[inline(always)]
    pub(crate) fn needs_attention(&self) -> bool {
        self.has_news || self.sender.may_have_ready() || !self.is_sound()
    }

    /// Whether a greeting, a receipt or a goodbye has come since this was last asked.
    #[inline]
    pub(crate) fn take_news(&mut self) -> bool {
        self.has_news && std::mem::take(&mut self.has_news)
    }

    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        self.lifecycle.fail(error)
    }

    /// Fails the world for a reason of this rank's own. `what` completes "rank 3 …".
    #[cold]
    pub(crate) fn abort(&mut self, what: impl Display) -> Error {
        let message = escape(&format!("rank {} {what}", self.rank));
        self.fail(Error::blaming(self.rank, ErrorKind::Failed, message))
    }

    /// Fails the world for a panic that is to go on once the transport's poll has returned.
    #[cold]
    pub(super) fn hold_panic(&mut self, panic: Box<dyn Any + Send>) {
        self.abort(format_args!("panicked: {}", panic_text(&*panic)));
        self.panic = Some(panic);
    }

    #[inline]
    pub(crate) fn resume_panic(&mut self) {
        if self.panic.is_some()
            && let Some(panic) = self.panic.take()
        {
            std::panic::resume_unwind(panic);
        }
    }

    fn wording(&self) -> Wording<'_> {
        Wording::new(self.rank, &self.groups, self.matcher.unexpected())
    }

    #[cold]
    fn fault(&mut self, fault: Fault) {
        let error = match fault {
            Fault::Mismatch(from, header) => self.mismatch_with(from, &header),
            Fault::Other(error) => error,
        };
        self.fail(error);
    }
}

/// Receives and probes.
impl Engine {
    /// Posts a receive, and gives it what has arrived for it.
    #[inline(always)]
    pub(crate) fn post(&mut self, id: OpId, call: &Call, op: &mut RecvOp<'_>) {
        if let Err(fault) = self.matcher.post(id, call, op, &self.sites, &mut self.outbox) {
            self.fault(fault);
        }
    }

    /// The source and the bytes of a receive that is done, or why its message was refused. A message
    /// for which there was no memory is lost, so that fails the world.
    #[inline(always)]
    pub(crate) fn outcome_of(&mut self, call: &Call, op: &RecvOp<'_>) -> Result<(usize, usize)> {
        let (source, bytes) = op.outcome()?;
        if op.lacks_memory() {
            return Err(self.fail(call.out_of_memory(self.rank, bytes as u64)));
        }
        Ok((source, bytes))
    }

    /// Ends a receive for which no message can come. Only for a named source does the world fail.
    pub(crate) fn check_senders(&mut self, call: &Call, op: &mut RecvOp<'_>, group: &Group) {
        match (self.peers.all_gone(op.source(), group), op.source()) {
            (None, _) => {}
            (Some(_), Some(leaver)) => self.fail_for_leaver(call, leaver),
            (Some(leaver), None) => op.refuse(self.nobody_left(call, leaver)),
        }
    }

    /// The group's number for the source of a message. Only a broken peer has none, which fails the
    /// world.
    pub(crate) fn source_in(&mut self, group: &Group, source: usize) -> Result<usize> {
        let stranger =
            || self.fail(Error::protocol(source, "a message in a group that it is not in"));
        group.rank_of(source).ok_or_else(stranger)
    }

    /// The peer whose frame a receive or a probe has last taken, since this was last asked.
    pub(crate) fn take_mover(&mut self) -> Option<usize> {
        Some(std::mem::replace(&mut self.mover, self.rank)).filter(|&peer| peer != self.rank)
    }

    #[inline]
    pub(crate) fn holds_any(&self) -> bool {
        !self.matcher.unexpected().is_empty()
    }

    /// A number that changes whenever a frame of a point-to-point message is held.
    pub(crate) fn held_arrivals(&self) -> u64 {
        self.matcher.unexpected().arrivals()
    }

    pub(crate) fn begin_probe(&mut self, pattern: Pattern) {
        self.matcher.begin_probe(pattern, &mut self.outbox);
    }

    pub(super) fn is_probed(&self, from: usize, header: &Header) -> bool {
        self.matcher.is_probed(from, &header.signature)
    }

    pub(crate) fn probed(&mut self) -> Option<Found> {
        self.matcher.probed().inspect(|found| self.mover = found.source)
    }

    /// Makes a message that was received whole the next one from its source again.
    #[cfg(feature = "serde")]
    pub(crate) fn restore(
        &mut self,
        call: &Call,
        source: usize,
        bytes: &[u8],
        pool: &mut crate::transport::Pool,
    ) {
        for start in (0..bytes.len().max(1)).step_by(crate::wire::SEGMENT).rev() {
            let segment = &bytes[start..bytes.len().min(start + crate::wire::SEGMENT)];
            // Its credit has been returned, and a granted message has none to return.
            let mut header = Header::of_message(Kind::Granted, call.signature, bytes.len() as u64);
            header.len = segment.len() as u32;
            self.matcher.restore(source, &header, crate::transport::Payload::copy(segment, pool));
        }
    }
}

/// Collectives.
impl Engine {
    #[inline]
    pub(crate) fn begin_collective(&mut self, call: &Call) {
        self.order.begin(call);
    }

    #[inline]
    pub(crate) fn finish_collective(&mut self, call: &Call, group: &Group) -> Result<()> {
        group.finish_collective(call.signature.sequence);
        if self.matcher.unexpected().holds(&call.signature) {
            self.check_strays()?;
        }
        self.order.finish(call);
        Ok(())
    }

    /// Checks a receive of a collective that is done. An error is the world's failure.
    #[inline(always)]
    pub(crate) fn check_received(&mut self, call: &Call, op: &RecvOp<'_>) -> Result<()> {
        if op.is_usual(call) { Ok(()) } else { self.check_unusual(call, op) }
    }

    #[inline(never)]
    fn check_unusual(&mut self, call: &Call, op: &RecvOp<'_>) -> Result<()> {
        let ((peer, _), (line, site)) = (self.outcome_of(call, op)?, op.origin());
        if line == call.signature.line {
            return Ok(());
        }
        if !self.lines.are_strict(peer) {
            return self.check_crossing(call, peer, line);
        }
        let mut header = Header::of_message(Kind::Data, Signature { line, ..call.signature }, 0);
        header.site = site;
        Err(self.fail(self.mismatch_with(peer, &header)))
    }

    /// For a call that a peer has made from another `line`. An error is the world's failure.
    fn check_crossing(&mut self, call: &Call, peer: usize, line: u32) -> Result<()> {
        let Some(crossing) = self.lines.cross(call, peer, line) else { return Ok(()) };
        let what = call.signature.describe(call.describe_element);
        let group = order::of_group(call.signature.group, &self.groups);
        Err(self.fail(crossing.error([self.rank, peer], &what, &group)))
    }

    /// Asks for the receipts that a barrier of this group has to wait for.
    #[inline]
    pub(crate) fn ask_for_receipts(&mut self, group: &Group) {
        self.receipts.ping(group, &self.sender, &mut self.outbox);
    }

    #[inline]
    pub(crate) fn missing_receipt(&self, group: &Group) -> Option<usize> {
        self.receipts.missing(group)
    }

    /// Where the ranks of a group run. All of them must have greeted.
    pub(crate) fn placement_of(&self, group: &Group) -> Placement {
        let place = |rank| self.peers.place(group.member(rank));
        Placement::of((group.rank(), group.size()), place, group.lane().is_some())
    }

    /// Looks through all that is held for a frame of a collective that this rank made differently.
    #[cold]
    fn check_strays(&self) -> Result<()> {
        let is_stray =
            |theirs| self.order.is_stray(theirs, &self.groups) || self.order.has_passed(theirs);
        match self
            .matcher
            .unexpected()
            .collectives()
            .find(|(_, header)| is_stray(&header.signature))
        {
            Some((from, header)) => Err(self.mismatch_with(from, header)),
            None => self.check_awaiters(),
        }
    }

    fn mismatch_with(&self, from: usize, header: &Header) -> Error {
        self.order.mismatch_with(from, &self.sites.record(from, header), &self.groups)
    }
}
