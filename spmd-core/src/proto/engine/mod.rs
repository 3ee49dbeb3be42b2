//! One rank's protocol state. The engine has no rules of its own: it passes each event to the part
//! that owns the rule, and makes that part's error the world's failure.

mod incoming;
mod leaving;
mod waits;

use std::any::Any;
use std::fmt::Display;

use super::call::Call;
use super::lifecycle::Lifecycle;
use super::order::Order;
use super::outbox::{Control, Outbox};
use super::peers::{Peers, Start};
use super::receipts::Receipts;
use super::recv::{Fault, Found, Matcher, Pattern, RecvOp, Sink};
use super::send::{OpId, SendOp, Sender};
use super::sites::Sites;
use super::stall::Stall;
use super::wording::Wording;
use crate::error::{Error, ErrorKind, Result, panic_text};
use crate::group::{Group, Groups};
use crate::placement::Placement;
use crate::profile::Recorder;
use crate::wire::codec::escape;
use crate::wire::{self, Header, Hello, Kind, Limits};

pub(crate) struct Engine {
    rank: usize,
    size: usize,
    lifecycle: Lifecycle,
    peers: Peers,
    groups: Groups,
    sender: Sender,
    matcher: Matcher,
    order: Order,
    sites: Sites,
    receipts: Receipts,
    stall: Stall,
    outbox: Outbox,
    /// Ticks whenever bytes of a call move.
    moves: u64,
    /// The peer of which a part of a frame has just come that no receive takes.
    trickling: Option<usize>,
    /// The peer whose frame a receive or a probe has last taken, or else this rank.
    mover: usize,
    recorder: Option<Box<Recorder>>,
}

impl Engine {
    pub(crate) fn new(rank: usize, size: usize, hello: Hello, start: Start) -> Self {
        let mut outbox = Outbox::default();
        if start == Start::Apart {
            let mut header = Header::new(Kind::Hello);
            header.total = wire::VERSION.into();
            outbox.push_to_all(header, hello.encode());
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
            sites: Sites::new(size),
            receipts: Receipts::new(size),
            stall: Stall::default(),
            outbox,
            moves: 0,
            trickling: None,
            mover: rank,
            recorder: None,
        }
    }

    /// Starts afresh, in a world of these ranks. They keep their numbers, and the rest have left.
    pub(crate) fn renew(&mut self, survivors: Vec<usize>, hello: Hello, start: Start) {
        let mut next = Self::new(self.rank, self.size, hello, start);
        let gone = (0..self.size).filter(|peer| survivors.binary_search(peer).is_err());
        gone.for_each(|peer| next.peers.left(peer));
        next.groups = Groups::of_survivors(self.rank, survivors);
        next.recorder = self.recorder.take();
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
    pub(crate) fn limits(&self) -> &Limits {
        self.matcher.limits()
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

    #[inline]
    pub(crate) fn sender(&self) -> &Sender {
        &self.sender
    }

    #[inline]
    pub(crate) fn moves(&self) -> u64 {
        self.moves
    }

    #[inline]
    pub(crate) fn moved(&mut self) {
        self.moves += 1;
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
        self.lifecycle.hold_panic(panic);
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

/// Frames on their way out.
impl Engine {
    /// Refuses a point-to-point message that either end finds too large. `dest` has greeted.
    #[inline]
    pub(crate) fn check_length(&self, call: &Call, dest: usize, bytes: usize) -> Result<()> {
        let checked = self.sender.check_length(self.rank, dest, bytes as u64);
        checked.map_err(|error| error.noticed(self.rank, call))
    }

    /// Pays for the next segment of a send, if that may go now. The outbox goes out ahead of it.
    #[inline(always)]
    pub(crate) fn next_segment(&mut self, op: &mut SendOp, id: OpId) -> Option<Header> {
        let kind = self.sender.pay(op, id, &mut self.outbox)?;
        Some(self.segment_header(kind, op.call(), op.dest(), op.total()))
    }

    /// The same for a whole message of one frame, which then needs no [`SendOp`].
    #[inline(always)]
    pub(crate) fn only_segment(&mut self, call: &Call, dest: usize, len: usize) -> Option<Header> {
        (self.peers.is_present(dest) && self.lifecycle.is_sound() && len <= wire::SEGMENT)
            .then_some(())?;
        self.sender.pay_at_once(dest, call.signature.is_collective(), len)?;
        Some(self.segment_header(Kind::Data, call, dest, len))
    }

    #[inline(always)]
    pub(crate) fn segment_sent(&mut self, op: &mut SendOp) {
        self.sender.advance(op, &mut self.outbox);
    }

    #[inline]
    pub(crate) fn has_control(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// The next control frame that is still of use.
    pub(crate) fn next_control(&mut self) -> Option<Control> {
        loop {
            let mut control = self.outbox.pop()?;
            let Some(dest) = control.dest else { return Some(control) };
            if !self.lifecycle.is_member() || self.peers.has_left(dest) {
                continue;
            }
            if control.header.is(Kind::Credit) {
                let Some(header) = self.matcher.credit_frame(dest) else { continue };
                // More may be owed than one header can carry.
                self.outbox.signal(dest, Kind::Credit);
                control.header = header;
            }
            return Some(control);
        }
    }

    /// What every frame gets at the moment that it goes.
    #[inline(always)]
    pub(crate) fn stamp(&mut self, dest: usize, header: &mut Header, len: usize) {
        header.len = len as u32;
        if header.can_unblock() {
            self.sender.count_frame(dest);
            header.credit = self.matcher.credit(dest);
        } else if header.is(Kind::Goodbye) {
            header.credit = self.matcher.credit(dest);
        }
    }

    #[inline(always)]
    fn segment_header(&mut self, kind: Kind, call: &Call, dest: usize, total: usize) -> Header {
        let mut header = Header::of_message(kind, call.signature, total as u64);
        if call.signature.is_collective() {
            header.site = self.sites.number(dest, call, &mut self.outbox);
            if !call.signature.is_unanimous() {
                self.receipts.sent(dest, call, self.sender.window_mark(dest));
            }
        }
        self.moved();
        header
    }
}

/// Receives and probes.
impl Engine {
    /// Posts a receive, and gives it what has arrived for it.
    #[inline(always)]
    pub(crate) fn post(&mut self, id: OpId, op: &mut RecvOp, sink: Sink<'_>) {
        if let Err(fault) = self.matcher.post((id, op, sink), &mut self.outbox) {
            self.fault(fault);
        }
        if !op.is_posted() {
            self.moved();
        }
    }

    /// Ends a receive for which no message can come. Only for a named source does the world fail.
    pub(crate) fn check_senders(&mut self, op: &mut RecvOp, group: &Group) {
        match (self.peers.all_gone(op.source(), group), op.source()) {
            (None, _) => {}
            (Some(_), Some(leaver)) => self.fail_for_leaver(op.call(), leaver),
            (Some(leaver), None) => op.refuse(self.nobody_left(op.call(), leaver)),
        }
    }

    #[inline]
    pub(crate) fn holds_any(&self) -> bool {
        !self.matcher.unexpected().is_empty()
    }

    pub(crate) fn begin_probe(&mut self, pattern: Pattern) {
        self.matcher.begin_probe(pattern, &mut self.outbox);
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
        for start in (0..bytes.len().max(1)).step_by(wire::SEGMENT).rev() {
            let segment = &bytes[start..bytes.len().min(start + wire::SEGMENT)];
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

    /// Asks for the receipts that a barrier of this group has to wait for.
    #[inline]
    pub(crate) fn ask_for_receipts(&mut self, group: &Group) {
        self.receipts.ping(group, &self.sender, &mut self.outbox);
    }

    #[inline]
    pub(crate) fn missing_receipts(&self) -> &[usize] {
        self.receipts.pinged()
    }

    /// Where the ranks of a group run. All of them must have greeted.
    pub(crate) fn placement_of(&self, group: &Group) -> Placement {
        Placement::of(group.world_ranks().map(|rank| self.peers.place(rank)))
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
            None => Ok(()),
        }
    }

    fn mismatch_with(&self, from: usize, header: &Header) -> Error {
        self.order.mismatch_with(from, &self.sites.record(from, header), &self.groups)
    }
}

/// The profile.
impl Engine {
    pub(crate) fn set_recorder(&mut self, recorder: Option<Recorder>) {
        self.recorder = recorder.map(Box::new);
    }

    #[inline]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_deref()
    }

    #[inline]
    pub(crate) fn recorder_mut(&mut self) -> Option<&mut Recorder> {
        self.recorder.as_deref_mut()
    }

    /// The peer whose frame a receive or a probe has last taken, since this was last asked.
    #[inline]
    pub(crate) fn take_mover(&mut self) -> Option<usize> {
        Some(std::mem::replace(&mut self.mover, self.rank)).filter(|&peer| peer != self.rank)
    }
}
