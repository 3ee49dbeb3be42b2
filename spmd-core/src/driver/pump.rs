//! Moves frames between the engine and the transport, in both directions.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::backoff::{Backoff, Pace, Stage};
use super::recovering::Recovery;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::options::Options;
use crate::placement::{Cores, Place};
use crate::proto::{Arrivals, Blocked, Call, Deadlines, Engine, OpId, Posted, SendOp, Start};
use crate::recovery::{Membership, Ranks, Sieve};
use crate::transport::{Decoder, FOREVER, Frame, Inbox, Loans, Packet, Transport};
use crate::wire::{Header, Hello, Kind};

/// A rank's engine and its transport.
pub(crate) struct DriverOf<T: ?Sized> {
    engine: Engine,
    decoder: Decoder,
    backoff: Backoff,
    /// Frames from this rank to itself, which obey the same limits as any others.
    loopback: VecDeque<Packet>,
    deadlines: Deadlines,
    strict: bool,
    /// Whether the current call has polled. Every call that moves messages does so at least once,
    /// so that a rank that never waits still hears of failures.
    polled: bool,
    recovery: Option<Box<Recovery>>,
    presence: Presence,
    transport: T,
}

/// What a rank knows when it starts, besides its transport and its options.
#[derive(Clone, Copy)]
pub(crate) struct Outset {
    pub(crate) start: Start,
    pub(crate) cores: Option<Cores>,
}

/// Whether the program is in a call. One test of it covers both of the rare ways to enter one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Outside,
    /// Outside, with the profile on.
    Recorded,
    Inside,
}

pub(crate) type Driver<'t> = DriverOf<dyn Transport + 't>;

impl<T: Transport> DriverOf<T> {
    pub(crate) fn new(transport: T, options: &Options, Outset { start, cores }: Outset) -> Self {
        let hello = Hello {
            limits: options.limits(),
            place: Place { host: transport.host(), cores },
            recoverable: options.is_recoverable(),
        };
        let recovery = hello.recoverable.then(|| {
            let membership = Membership::new(transport.rank(), transport.size());
            Box::new(Recovery { membership, greeting: (hello, start), observers: Vec::new() })
        });
        let deadlines = Deadlines {
            timeout: bound(options.get_timeout()),
            warn_after: bound(options.get_warn_after()),
        };
        let mut driver = Self {
            engine: Engine::new(transport.rank(), transport.size(), hello, start),
            decoder: Decoder::default(),
            backoff: Backoff::new(&transport),
            loopback: VecDeque::new(),
            deadlines,
            strict: options.is_strict(),
            polled: false,
            recovery,
            presence: if options.outputs().is_on() {
                Presence::Recorded
            } else {
                Presence::Outside
            },
            transport,
        };
        Driver::flush(&mut driver);
        driver
    }

    pub(crate) fn host(&self) -> Option<u64> {
        self.transport.host()
    }
}

impl<T: ?Sized> DriverOf<T> {
    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// What the engine then wants to send waits for the next `flush` or `poll`.
    #[inline]
    pub(crate) fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// The world's failure, if it has failed.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.engine.lifecycle().check()
    }

    #[inline]
    pub(crate) fn is_strict(&self) -> bool {
        self.strict
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.deadlines.timeout = bound(timeout);
    }
}

impl Driver<'_> {
    /// Begins a call, unless the world has failed.
    #[inline]
    pub(crate) fn enter(&mut self, call: &Call) -> Result<()> {
        self.polled = false;
        match std::mem::replace(&mut self.presence, Presence::Inside) {
            Presence::Outside => {}
            rare => self.enter_rarely(call, rare),
        }
        self.check()
    }

    #[inline]
    pub(crate) fn exit(&mut self, call: &Call) {
        self.presence = Presence::Outside;
        if self.engine.recorder().is_some() {
            self.presence = Presence::Recorded;
            self.record_exit(call);
        }
    }

    #[cold]
    fn enter_rarely(&mut self, call: &Call, presence: Presence) {
        match presence {
            // An operator or a transport that panicked has left its call half done.
            Presence::Inside => drop(self.engine.abort("panicked inside a call")),
            _ => self.record_entry(call),
        }
    }

    pub(crate) fn now(&self) -> Instant {
        self.transport.now()
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.transport.is_simulated()
    }

    /// Gives what has arrived to the posted receives and the engine. If nothing has, it sleeps for
    /// up to `nap`.
    #[inline(always)]
    pub(crate) fn poll(&mut self, posted: &mut impl Posted, mut nap: Duration) {
        if !self.loopback.is_empty() {
            self.loop_back(posted);
            nap = Duration::ZERO;
        }
        if self.recovery.is_none() {
            let mut arrivals = Arrivals::new(&mut self.engine, posted);
            let polled =
                self.transport.poll(&mut Inbox::new(&mut self.decoder, &mut arrivals), nap);
            if let Err(error) = polled {
                self.transport_failed(error);
            }
        } else {
            self.poll_through_sieve(posted, nap);
        }
        self.polled = true;
        self.engine.lifecycle_mut().resume_panic();
        self.flush();
    }

    /// Polls without waiting, unless the current call has polled already.
    #[inline(always)]
    pub(crate) fn poll_once(&mut self, posted: &mut impl Posted) {
        if !self.polled {
            self.poll(posted, Duration::ZERO);
        }
    }

    /// For a call that has done its work. If that took no poll, it looks for a failure now.
    #[inline]
    pub(crate) fn check_once(&mut self) -> Result<()> {
        if self.polled {
            return Ok(());
        }
        self.poll(&mut (), Duration::ZERO);
        self.check()
    }

    /// The group's number for the source of a message. Only a broken peer has none, which fails the
    /// world.
    pub(crate) fn source_in(&mut self, group: &Group, source: usize) -> Result<usize> {
        let stranger =
            || self.engine.fail(Error::protocol(source, "a message in a group that it is not in"));
        group.rank_of(source).ok_or_else(stranger)
    }

    /// Sends the control frames that have fallen due.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        if self.engine.has_control() {
            self.send_control();
        }
    }

    /// Sends as much of a message as can go now.
    #[inline(always)]
    pub(crate) fn push<'buf>(
        &mut self,
        id: OpId,
        op: &mut SendOp,
        bytes: &'buf [u8],
        mut loans: Option<&mut Loans<'buf>>,
    ) {
        let dest = op.dest();
        while !op.is_sent() && self.engine.lifecycle().is_sound() {
            if self.engine.peers().has_left(dest) {
                return self.engine.fail_for_leaver(op.call(), dest);
            }
            let waits = op.segment().start > 0 || waits_for_room(op.call(), bytes);
            if waits && !self.has_room(dest) {
                return;
            }
            let header = self.engine.next_segment(op, id);
            self.flush();
            let Some(header) = header else { return };
            self.record_send(op.call(), dest, (op.segment().start == 0).then_some(op.total()));
            self.emit(dest, header, &bytes[op.segment()], loans.as_deref_mut());
            self.engine.segment_sent(op);
            self.flush();
        }
        if op.is_sent() && (self.is_flushed(dest) || self.engine.peers().has_left(dest)) {
            op.flushed();
        }
    }

    /// Sends a message of one frame that needs no waiting for credit. `None` if it is no such.
    #[inline(always)]
    pub(crate) fn push_at_once(&mut self, call: &Call, dest: usize, bytes: &[u8]) -> Option<()> {
        if waits_for_room(call, bytes) && !self.has_room(dest) {
            return None;
        }
        let header = self.engine.only_segment(call, dest, bytes.len())?;
        self.flush();
        self.record_send(call, dest, Some(bytes.len()));
        self.emit(dest, header, bytes, None);
        Some(())
    }

    /// Whether all that was sent to `dest` will arrive without further calls.
    #[inline]
    pub(crate) fn is_flushed(&self, dest: usize) -> bool {
        if dest == self.engine.rank() {
            self.loopback.is_empty()
        } else {
            self.transport.flushed(dest)
        }
    }

    /// Adds an unfinished send to what a call waits for.
    pub(crate) fn describe_send(&self, op: &SendOp, blocked: &mut Blocked) {
        let dest = op.dest();
        blocked.on(dest);
        if op.is_sent() || !self.is_flushed(dest) || !self.has_room(dest) {
            blocked.transient();
        } else if let Some(cap) = self.engine.sender().obstacle(op) {
            blocked.held_by(dest, cap);
        }
    }

    /// Whether a message of that length is worth lending to its receiver, in place of a copy.
    #[inline]
    pub(super) fn should_lend(&self, dest: usize, len: usize) -> bool {
        len >= self.backoff.lend_from() && dest != self.engine.rank()
    }

    /// Gives receivers a moment to take `bytes` that were lent, and copies the rest.
    pub(super) fn end_loans(&mut self, loans: &mut Loans<'_>, bytes: usize) {
        self.backoff.await_loans(loans, bytes);
        loans.finish(self.decoder.pool());
    }

    #[inline]
    pub(super) fn pace(&mut self, stage: &mut Stage, moved: bool) -> Pace {
        self.backoff.pace(stage, moved, &self.transport)
    }

    /// It goes even to a rank that has left, because rank 0 stays for the others' records.
    #[inline(never)]
    pub(super) fn emit_profile(&mut self, dest: usize, payload: &[u8]) {
        if !self.has_dropped(dest) {
            self.emit(dest, Header::new(Kind::Profile), payload, None);
        }
    }

    pub(super) fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    pub(super) fn is_relaying(&self) -> bool {
        self.transport.relaying()
    }

    pub(super) fn close_transport(&mut self, limit: Duration) {
        if let Err(error) = self.transport.close(limit)
            && !error.culprit().is_some_and(|peer| self.has_dropped(peer))
        {
            self.transport_failed(error);
        }
    }

    /// Makes a message that was received whole the next one from its source again.
    #[cfg(feature = "serde")]
    pub(crate) fn restore(&mut self, call: &Call, source: usize, bytes: &[u8]) {
        self.engine.restore(call, source, bytes, self.decoder.pool());
    }

    #[inline]
    fn has_room(&self, dest: usize) -> bool {
        if dest == self.engine.rank() {
            self.loopback.is_empty()
        } else {
            self.transport.has_room(dest)
        }
    }

    #[inline(always)]
    fn emit<'buf>(
        &mut self,
        dest: usize,
        mut header: Header,
        payload: &'buf [u8],
        loans: Option<&mut Loans<'buf>>,
    ) {
        self.engine.stamp(dest, &mut header, payload.len());
        let frame = Frame::new(
            &header,
            payload,
            self.decoder.pool(),
            loans.map(|loans| loans.permit(payload)),
        );
        if dest == self.engine.rank() {
            return queue(&mut self.loopback, frame);
        }
        self.transport.send(dest, frame);
    }

    #[inline(never)]
    fn send_control(&mut self) {
        let (rank, size) = (self.engine.rank(), self.engine.size());
        while let Some(control) = self.engine.next_control() {
            for dest in control.dest.map_or(rank + 1..rank + size, |dest| dest..dest + 1) {
                if self.has_dropped(dest % size) {
                    continue;
                }
                if control.header.can_unblock() {
                    self.send_delays(dest % size);
                }
                self.emit(dest % size, control.header, &control.payload, None);
            }
        }
    }

    #[inline(never)]
    fn loop_back(&mut self, posted: &mut impl Posted) {
        while let Some(Packet { header, payload }) = self.loopback.pop_front() {
            Arrivals::new(&mut self.engine, posted).own_packet(&header, payload);
            self.engine.lifecycle_mut().resume_panic();
            self.flush();
        }
    }

    #[cold]
    fn transport_failed(&mut self, error: Error) {
        let (rank, size) = (self.engine.rank(), self.engine.size());
        let error = match error.culprit() {
            Some(culprit) if culprit < size => error,
            _ => {
                let message = format!("the transport of rank {rank} failed: {error}");
                Error::new(error.kind(), message).with_origin(rank)
            }
        };
        self.rule_out_recovery(&error);
        self.engine.fail(error);
    }
}

/// What a recovery needs of the engine, the decoder and the transport.
impl Driver<'_> {
    pub(super) fn recovery(&self) -> Option<&Recovery> {
        self.recovery.as_deref()
    }

    pub(super) fn recovery_mut(&mut self) -> Option<&mut Recovery> {
        self.recovery.as_deref_mut()
    }

    /// The poll of a recoverable rank. It sends nothing.
    #[inline(never)]
    pub(super) fn poll_through_sieve(&mut self, posted: &mut impl Posted, nap: Duration) {
        let Some(Recovery { membership, .. }) = self.recovery.as_deref_mut() else { return };
        let mut arrivals = Arrivals::new(&mut self.engine, posted);
        let mut sieve = Sieve::new(membership, &mut arrivals);
        let polled = self.transport.poll(&mut Inbox::new(&mut self.decoder, &mut sieve), nap);
        if let Some(fault) = membership.fault() {
            self.engine.fail(fault.clone());
        }
        if let Err(error) = polled {
            self.transport_failed(error);
        }
    }

    pub(super) fn send_note(&mut self, dest: usize, note: &[u8]) {
        let mut header = Header::new(Kind::Recovery);
        header.len = note.len() as u32;
        self.transport.send(dest, Frame::new(&header, note, self.decoder.pool(), None));
    }

    /// Replaces all that the last epoch has left behind.
    pub(super) fn renew(&mut self, survivors: &Ranks) {
        let Some(Recovery { membership, greeting, .. }) = self.recovery.as_deref() else { return };
        self.engine.renew(survivors.iter().copied().collect(), greeting.0, greeting.1);
        membership.endings().for_each(|(peer, why)| self.engine.link_ended(peer, &why));
        let gone = (0..self.engine.size()).filter(|peer| !survivors.contains(peer));
        gone.for_each(|peer| self.decoder.forget(peer));
        self.loopback.clear();
    }
}

/// Whether even the first frame of a message waits for room, which saves the transport a copy. A
/// point-to-point message does not, so that no later one can overtake it.
#[inline(always)]
fn waits_for_room(call: &Call, bytes: &[u8]) -> bool {
    bytes.len() >= 128 << 10 && call.signature.is_collective()
}

#[inline(never)]
fn queue(loopback: &mut VecDeque<Packet>, frame: Frame<'_>) {
    loopback.push_back(frame.detach());
}

fn bound(limit: Option<Duration>) -> Duration {
    limit.map_or(FOREVER, |limit| limit.min(FOREVER))
}
