//! How a rank ends its links: with a goodbye, or with the world's failure.

use std::fmt::Display;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use spmd_host::Stopwatch;

use super::goal::Goal;
use super::profiler::Event;
use super::state::State;
use super::table::ScopeId;
use super::wait::warn;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Call, Observer};
use crate::transport::FOREVER;

/// How long a failed world waits for its links. With the time to unwind, that keeps a panic's wait
/// under a second.
const LINGER: Duration = Duration::from_millis(800);

impl State {
    /// Fails the world for a reason of this rank's own. `what` completes "rank 3 …".
    pub(crate) fn fail(&mut self, what: impl Display) -> Error {
        let failure = self.pump.engine.abort(what);
        self.fail_operations();
        failure
    }

    /// Fails the world, unless it has failed already, and ends the links, so no recovery can follow.
    pub(crate) fn abort(&mut self, call: &Call, what: impl Display) -> Error {
        if self.has_left {
            return self.void_handle(call);
        }
        // A failure may be waiting to be read.
        if self.pump.engine.is_sound() {
            self.turn(Duration::ZERO);
        }
        let error = match self.pump.engine.check() {
            Ok(()) => self.fail(what),
            Err(failure) => self.report(call, failure),
        };
        self.end_links();
        error
    }

    /// Ends the links of a world whose failure a new process can mend. Returns that failure and the
    /// timeout.
    pub(crate) fn end_after_loss(&mut self, call: &Call) -> Result<(Error, Option<Duration>)> {
        use ErrorKind::{Failed, Left, Lost};
        let problem = match self.failure() {
            Some(failure) if matches!(failure.kind(), Lost | Failed | Left) => {
                let timeout = Some(self.deadlines.timeout).filter(|&limit| limit < FOREVER);
                self.report(call, failure.clone());
                self.end_links();
                return Ok((failure, timeout));
            }
            Some(failure) => format!("after a failure that no new process can mend: {failure}"),
            None => "on a sound world; call it after a call has failed with Lost or Failed".into(),
        };
        Err(call.invalid(self.pump.engine.rank(), problem))
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.pump.engine.check().err()
    }

    pub(crate) fn observe_failure(&mut self, observer: Observer) {
        self.pump.engine.lifecycle_mut().observe(observer);
    }

    /// The world's failure, if a call has returned it to the program, which has now ended. If it
    /// `passes_on` the `Left` of a probe or a `recv_any`, it has failed because of the rank that left.
    pub(crate) fn told_failure(&mut self, passes_on: impl FnOnce(&Error) -> bool) -> Option<Error> {
        let lifecycle = self.pump.engine.lifecycle_mut();
        if let Some(left) = lifecycle.refusal().cloned().filter(passes_on) {
            lifecycle.fail_as_told(left);
        }
        lifecycle.told_failure().cloned()
    }

    /// Finishes the requests, delivers what was sent, says goodbye, and ends the links.
    pub(super) fn leave(&mut self, call: &Call, is_strict: bool) -> Result<()> {
        if self.has_left {
            return Ok(());
        }
        let unseen = self.finish_requests();
        let was_told = self.pump.engine.lifecycle().told_failure().is_some();
        self.pump.note(Event::Called(call));
        if self.pump.engine.is_sound() {
            self.turn(Duration::ZERO);
            let said = self.pump.engine.check().and_then(|()| self.say_goodbye(is_strict));
            said.unwrap_or_else(|error| drop(self.pump.engine.fail(error)));
        }
        self.end_links();
        let failure = self.failure().filter(|failure| was_told || !self.leave_without(failure));
        self.pump.drop_transport();
        self.pump.engine.groups_mut().disown_all();
        (self.has_left, self.panic) = (true, None);
        match unseen.or_else(|| failure.map(|failure| (*call, failure))) {
            Some((call, error)) => Err(self.report(&call, error)),
            None => Ok(()),
        }
    }

    /// A failure does this before the program hears of it. The program may then exit at once, and
    /// peers would blame this rank if the cause were still queued. The links stay only for a recovery.
    #[cold]
    pub(super) fn spread_failure(&mut self) {
        self.fail_operations();
        if self.may_recover() {
            self.drain();
        }
        if !self.may_recover() {
            self.end_links();
        }
    }

    /// Tells the peers of a failure that no recovery can follow, and says whether that has left this
    /// rank. A program that computes then owes its peers nothing more.
    pub(super) fn has_had_last_word(&mut self) -> bool {
        if self.pump.engine.is_sound() || self.may_recover() {
            return false;
        }
        self.pump.announce_failure();
        let (rank, size) = (self.pump.engine.rank(), self.pump.engine.size());
        (0..size)
            .all(|peer| peer == rank || self.pump.is_flushed(peer) || self.pump.has_dropped(peer))
    }

    #[cold]
    pub(super) fn end_links(&mut self) {
        if !self.pump.engine.lifecycle().is_closed() {
            self.stand_down();
            let waited = self.drain();
            self.pump.engine.lifecycle_mut().closed();
            self.pump.close_transport(self.limit().saturating_sub(waited));
            self.pump.write_profile();
        }
    }

    /// Waits for all but the receives that no message has matched, and withdraws those. They stay
    /// posted meanwhile, since two ranks that leave may each have a long send for the other's.
    /// Returns the first error of a lasting request that nobody has waited for.
    fn finish_requests(&mut self) -> Option<(Call, Error)> {
        self.fail_operations();
        loop {
            let slots = self.table.in_order().into_iter();
            let begun = slots.filter(|&slot| !self.table[slot].is_unmatched());
            let begun =
                Vec::from_iter(begun.map(|slot| (self.table.entry(slot), self.table[slot].call)));
            if begun.is_empty() {
                break;
            }
            for (entry, call) in begun {
                self.wait_for(Goal::Request(entry), &call);
            }
        }
        let unseen = self.mailbox.unclaimed.end_scope(ScopeId::LASTING);
        for slot in self.table.in_order() {
            self.withdraw(slot, "the rank left its world before a message came");
        }
        // Only to a scope that is still open is a withdrawal an error: its buffer was never filled.
        self.mailbox.unclaimed.end_scope(ScopeId::LASTING);
        unseen
    }

    fn say_goodbye(&mut self, is_strict: bool) -> Result<()> {
        let engine = &self.pump.engine;
        engine.check_skipped()?;
        if let Some(messages) = engine.unreceived() {
            let rank = engine.rank();
            let text = format!(
                "rank {rank} closed without receiving {messages}; check that every send has its receive"
            );
            if is_strict {
                return Err(Error::new(ErrorKind::Mismatch, text).with_origin(rank));
            }
            warn(&text);
        }
        self.pump.hand_in_profile();
        self.pump.engine.say_goodbye();
        self.pump.flush();
        // Of two ranks that close at once, this lets at least one see what the other has skipped,
        // wherever frames arrive as they are sent.
        self.turn(Duration::ZERO);
        self.pump.engine.check_skipped()
    }

    /// Polls until the transport has flushed, and for as long as it carries others' frames or their
    /// profiles are to come. Returns how long it has been since anything moved.
    fn drain(&mut self) -> Duration {
        let (rank, size) = (self.pump.engine.rank(), self.pump.engine.size());
        let (mut stopwatch, mut unflushed) = (None, 0);
        self.poll_until(|state| {
            let (limit, pump) = (state.limit(), &mut state.pump);
            pump.announce_failure();
            let (is_sound, now) = (pump.engine.is_sound(), pump.now());
            if is_sound && (pump.transport().relaying() || pump.awaits_profiles()) {
                stopwatch = None;
                return Continue(Stopwatch::start(now).nap(FOREVER, FOREVER));
            }
            let slow = (unflushed..size)
                .find(|&peer| peer != rank && !pump.is_flushed(peer) && !pump.has_dropped(peer));
            if slow.is_some_and(|peer| pump.engine.has_reached(peer)) && is_sound {
                stopwatch = None;
            }
            let stopwatch = stopwatch.get_or_insert_with(|| Stopwatch::start(now));
            let waited = stopwatch.read(now);
            let Some(peer) = slow else { return Break(waited) };
            if waited >= limit {
                let message =
                    format!("rank {peer} did not take the last frames of rank {rank} in time");
                pump.engine.fail(Error::blaming(peer, ErrorKind::Timeout, message));
                pump.announce_failure();
                return Break(waited);
            }
            unflushed = peer;
            Continue(stopwatch.nap(limit - waited, limit))
        })
    }

    fn limit(&self) -> Duration {
        let timeout = self.deadlines.timeout;
        if self.pump.engine.is_sound() { timeout } else { timeout.min(LINGER) }
    }
}
