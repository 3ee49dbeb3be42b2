//! One rank's protocol state. The engine has no rules of its own: it passes each event to the part
//! that owns the rule, and makes that part's error the world's failure.

use std::any::Any;
use std::fmt::Display;
use std::time::Duration;

use super::call::Call;
use super::lifecycle::Lifecycle;
use super::order::{self, LAST_CALLS, Order};
use super::outbox::{Control, Outbox};
use super::peers::{Peers, Start};
use super::receipts::Receipts;
use super::recv::{Fault, Found, Matcher, Pattern, Posted, RecvOp, Sink};
use super::send::{OpId, SendOp, Sender};
use super::sites::Sites;
use super::stall::{Advice, Blocked, Deadlines, Situation, Stall, Watch};
use super::wording::{self, Wording};
use crate::error::{Error, ErrorKind, Result, panic_text};
use crate::group::{Group, Groups};
use crate::placement::Placement;
use crate::profile::Recorder;
use crate::transport::Payload;
use crate::wire::codec::escape;
use crate::wire::{self, Credit, FrameCounts, Header, Hello, Kind, Limits, Record, Report};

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
            self.matcher.restore(source, &header, Payload::copy(segment, pool));
        }
    }
}

/// Frames on their way in. Nothing that a peer sends is trusted before it has been admitted.
impl Engine {
    /// Checks a rank that the transport has named.
    #[inline(always)]
    pub(super) fn is_peer(&mut self, from: usize) -> bool {
        #[cold]
        fn refuse(engine: &mut Engine, from: usize) -> bool {
            let Engine { rank, size, .. } = *engine;
            let message =
                format!("the transport of rank {rank} of {size} named rank {from} as a peer");
            engine.fail(Error::new(ErrorKind::Protocol, message).with_origin(rank));
            false
        }
        from < self.size && from != self.rank || refuse(self, from)
    }

    #[inline(always)]
    pub(super) fn admit(&mut self, from: usize, header: &Header) -> bool {
        self.lifecycle.is_sound()
            && self.check(from, header).map_err(|error| self.fail(error)).is_ok()
    }

    /// The short way for a message of one frame. With `None`, the frame has yet to be admitted.
    #[inline(always)]
    pub(super) fn take_at_once(
        &mut self,
        from: usize,
        header: &Header,
        bytes: &[u8],
        posted: &mut impl Posted,
    ) -> Option<()> {
        let is_usual = header.is_whole_message()
            && self.lifecycle.is_sound()
            && self.peers.is_present(from)
            && from != self.rank;
        is_usual.then_some(())?;
        let fed = self.matcher.take_at_once(
            (from, header),
            posted,
            &mut self.outbox,
            #[inline(always)]
            |op, sink| op.feed_guarded(sink, bytes),
        )?;
        fed.unwrap_or_else(|panic| self.hold_panic(panic));
        if header.credit != Credit::default()
            && let Err(error) = self.sender.credited(from, header.credit, 0)
        {
            self.fail(error);
        }
        self.mover = from;
        self.moved();
        Some(())
    }

    /// The receive that takes a segment, if there is one.
    #[inline(always)]
    pub(super) fn route(
        &mut self,
        from: usize,
        header: &Header,
        posted: &mut impl Posted,
    ) -> Option<OpId> {
        self.lifecycle.is_sound().then_some(())?;
        let routed = self.matcher.route(from, header, posted, &mut self.outbox);
        routed.map_err(|fault| self.fault(fault)).ok()?.inspect(|_| {
            self.mover = from;
            self.moved();
        })
    }

    /// The receive that has claimed a segment. After a failure its call may have returned.
    pub(super) fn claimant(&self, from: usize, header: &Header) -> Option<OpId> {
        self.matcher
            .claimant(from, header)
            .filter(|_| self.lifecycle.is_sound() && header.is_segment())
    }

    pub(super) fn hold(&mut self, from: usize, header: &Header, payload: Payload) {
        self.trickling.take_if(|peer| *peer == from);
        if header.signature.is_collective() && self.order.is_stray(&header.signature, &self.groups)
        {
            self.fault(Fault::Mismatch(from, Box::new(*header)));
        } else if self.lifecycle.is_sound() {
            self.matcher.hold(from, header, payload);
        }
    }

    #[inline(always)]
    pub(super) fn count_arrival(&mut self, from: usize) {
        self.matcher.count_frame(from);
    }

    /// A probe claims nothing, and nor does a receive that began after the frame did. On a slow
    /// link, they must not time out while their message is coming.
    pub(super) fn trickle(&mut self, from: usize, header: &Header, awaited: bool) {
        if header.is_segment() {
            self.trickling = Some(from);
            self.moves += u64::from(awaited || self.matcher.is_probed(from, &header.signature));
        }
    }

    pub(crate) fn link_ended(&mut self, from: usize, why: &dyn Display) {
        if !self.peers.has_left(from) {
            let why = escape(&why.to_string());
            let message =
                format!("rank {from} is lost: {why}; look at its log, its host and the network");
            self.fail(Error::blaming(from, ErrorKind::Lost, message));
        }
    }

    /// Any frame but a segment.
    #[inline(never)]
    pub(super) fn control(
        &mut self,
        from: usize,
        header: &Header,
        payload: Payload,
        posted: &mut impl Posted,
    ) {
        if header.can_unblock() {
            self.count_arrival(from);
        }
        let outcome = match header.is_offer() {
            _ if !self.lifecycle.is_sound() => return,
            true => self.matcher.offered((from, header, payload), posted, &mut self.outbox),
            false => payload.read(|bytes| self.dispatch(from, header, bytes)).map_err(Fault::Other),
        };
        outcome.unwrap_or_else(|fault| self.fault(fault));
    }

    #[inline(always)]
    fn check(&mut self, from: usize, header: &Header) -> Result<()> {
        if !(self.peers.is_present(from) && header.is_segment()) {
            self.peers.expect(from, header)?;
        }
        if header.credit != Credit::default() {
            self.sender.credited(from, header.credit, 0)?;
        }
        if header.is_segment() || header.is_offer() {
            self.matcher.admit(from, header)
        } else if header.len as usize > wire::max_control(self.size) {
            Err(Error::protocol(from, "a control frame of too many bytes"))
        } else {
            Ok(())
        }
    }

    fn dispatch(&mut self, from: usize, header: &Header, bytes: &[u8]) -> Result<()> {
        let Some(kind) = header.kind() else { return Ok(()) };
        let malformed = || Error::protocol(from, format_args!("a malformed {kind:?} frame"));
        match kind {
            Kind::Data | Kind::Granted | Kind::Offer | Kind::ExtraOffer => {}
            Kind::Credit => self.sender.credited(from, Credit::default(), header.total)?,
            Kind::Grant => self.sender.granted(from, &header.signature),
            Kind::Want => self.sender.wanted(from, &header.signature, &mut self.outbox),
            Kind::Drained => self.matcher.drained(from),
            Kind::Hello => {
                let hello = Hello::decode(bytes).ok_or_else(malformed)?;
                self.peers.greeted(from, hello.place);
                self.sender.set_limits(from, hello.limits);
            }
            Kind::Site => self.sites.learn(from, bytes).ok_or_else(malformed)?,
            Kind::Recovery => return Err(malformed()),
            Kind::Ping => self.outbox.signal(from, Kind::Pong),
            Kind::Pong => self.receipts.confirmed(from),
            Kind::Query => self.stall.asked_by(from),
            Kind::Moving => self.stall.reaching(from),
            Kind::Warning => self.stall.warning_from(from, header.total == 1),
            Kind::Profile => {
                let received = self.recorder_mut().map(|recorder| recorder.receive(from, bytes));
                received.unwrap_or(Some(())).ok_or_else(malformed)?;
            }
            Kind::Report => {
                let report = Report::decode(bytes, self.size).ok_or_else(malformed)?;
                report
                    .records()
                    .try_for_each(|theirs| self.order.compare(from, theirs, &self.groups))?;
                self.stall.answered_by(from, report);
            }
            Kind::Goodbye => {
                let last_calls = wire::decode_goodbye(bytes).ok_or_else(malformed)?;
                self.peer_left(from, header.total, last_calls)?;
            }
            Kind::Failure => {
                return Err(wire::decode_failure(bytes, self.size).ok_or_else(malformed)?);
            }
        }
        Ok(())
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

    /// The hosts of a group whose ranks have all greeted.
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

/// Long waits.
impl Engine {
    #[inline]
    pub(crate) fn is_asked(&self) -> bool {
        self.stall.is_asked()
    }

    pub(crate) fn answer(&mut self, blocked: Blocked, idle: Duration) {
        let report = self.report(blocked, idle);
        self.stall.answer(&report, &mut self.outbox);
    }

    pub(crate) fn take_trickle(&mut self) -> Option<usize> {
        self.trickling.take()
    }

    /// Tells a peer that its slow message is still arriving.
    pub(crate) fn reassure(&mut self, peer: usize) {
        self.outbox.signal(peer, Kind::Moving);
    }

    pub(crate) fn has_reached(&mut self, peer: usize) -> bool {
        self.stall.has_reached(peer)
    }

    /// How much longer a wait can go without diagnosis, if it is still that short.
    pub(crate) fn too_short(&mut self, waited: Duration, deadlines: Deadlines) -> Option<Duration> {
        self.stall.too_short(waited, deadlines)
    }

    /// An error is the world's failure.
    pub(crate) fn diagnose(
        &mut self,
        watch: &mut Watch,
        blocked: Blocked,
        now: Duration,
        deadlines: Deadlines,
    ) -> Result<Advice> {
        if self.order.current().is_some_and(|call| self.matcher.unexpected().holds(&call.signature))
        {
            self.check_strays()?;
        }
        let (location, own) = (blocked.call().location, self.report(blocked, now));
        let Self { rank, peers, groups, outbox, .. } = self;
        let situation =
            Situation { rank: *rank, own, location, now, deadlines, peers, groups, outbox };
        self.stall.diagnose(watch, situation).or_else(|error| self.check_strays().and(Err(error)))
    }

    fn report(&self, blocked: Blocked, idle: Duration) -> Report {
        let (call, report) = (*blocked.call(), blocked.into_report());
        let counts = (0..self.size).map(|peer| FrameCounts {
            peer: peer as u64,
            sent: self.sender.frames(peer),
            taken: self.matcher.frames(peer),
        });
        let source = if let [peer] = report.waits_for[..] { Some(peer as usize) } else { None };
        Report {
            call: self.wording().describe(&call, source),
            idle,
            counts: counts.filter(|counts| counts.sent + counts.taken > 0).collect(),
            current: self.order.current().map(Call::record),
            earlier: self.order.open_records().collect(),
            begun: self.groups.all().take(wire::MAX_GROUPS).map(|g| [g.id(), g.begun()]).collect(),
            ..report
        }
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

/// Leaving, and being left.
impl Engine {
    /// Fails the world, because `call` needs a rank that has left.
    #[cold]
    pub(crate) fn fail_for_leaver(&mut self, call: &Call, leaver: usize) {
        let mismatch =
            self.check_strays().and_then(|()| self.order.check_leavers(call, leaver, &self.groups));
        let error = mismatch.err().unwrap_or_else(|| self.nobody_left(call, Some(leaver)));
        self.fail(error);
    }

    /// The error of a call whose possible partners have all left, `leaver` among them.
    pub(crate) fn nobody_left(&self, call: &Call, leaver: Option<usize>) -> Error {
        self.wording().nobody_left(call, leaver)
    }

    /// Looks for a collective that others have made and returned from, and this rank never will.
    pub(crate) fn check_skipped(&self) -> Result<()> {
        self.check_strays()?;
        let mut held =
            self.matcher.unexpected().collectives().filter(|(_, h)| !h.signature.is_unanimous());
        held.try_for_each(|(from, header)| {
            let theirs = self.sites.record(from, header);
            if header.signature.is_before_world(self.groups.world().begun()) {
                Err(order::skipped(self.rank, (from, &theirs), &self.groups))
            } else if self.peers.has_left(from) {
                Err(wording::left(
                    self.rank,
                    from,
                    format_args!("{} at {}", theirs.signature, theirs.site),
                ))
            } else {
                // The sender learns of it from the goodbye.
                Ok(())
            }
        })
    }

    /// Describes the messages that are held, if there are any.
    pub(crate) fn unreceived(&self) -> Option<String> {
        self.wording().unreceived()
    }

    pub(crate) fn say_goodbye(&mut self) {
        let last_calls = Vec::from_iter(self.order.open_records().take(LAST_CALLS));
        let mut header = Header::new(Kind::Goodbye);
        header.total = self.groups.world().begun();
        self.outbox.push_to_all(header, wire::encode_goodbye(&last_calls));
        self.lifecycle.said_goodbye();
    }

    /// Every rank passes the cause on to all, ahead of the end of its own links. So whichever link
    /// a peer reads first, it never blames a rank that only failed second.
    pub(crate) fn announce_failure(&mut self) {
        if let Some(failure) = self.lifecycle.announce() {
            self.outbox.push_to_all(Header::new(Kind::Failure), wire::encode_failure(failure));
        }
    }

    /// `begun` is how many collectives of the whole world the peer had begun.
    fn peer_left(&mut self, from: usize, begun: u64, last_calls: Vec<Record>) -> Result<()> {
        if self.matcher.is_busy_with(from) {
            return Err(Error::protocol(from, "a goodbye in the middle of a message"));
        }
        self.peers.left(from);
        self.receipts.confirmed(from);
        self.order.peer_left(from, last_calls, &self.groups)?;
        match self.receipts.untaken(from, &self.sender).copied() {
            Some(call) if call.signature.is_before_world(begun) => {
                return Err(order::skipped(from, (self.rank, &call.record()), &self.groups));
            }
            Some(call) => self.fail_for_leaver(&call, from),
            None => {}
        }
        Ok(())
    }
}
