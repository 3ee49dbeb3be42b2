//! Runs a recovery over the transport. `crate::recovery` has the protocol.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use spmd_host::Stopwatch;

use super::state::State;
use super::wait::{Wait, warn};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::proto::{Call, Start};
use crate::recovery::{Membership, Note, Ranks, Step};
use crate::wire::Hello;

const NOT_RECOVERABLE: &str =
    "the world is not recoverable; set Options::recoverable on every rank";

pub(crate) type RecoveryObserver = Box<dyn FnMut(&[usize]) + Send + Sync>;

/// What only a recoverable rank has.
pub(super) struct Recovery {
    pub(super) membership: Membership,
    /// What each epoch's engine starts with.
    pub(super) hello: Hello,
    pub(super) start: Start,
    /// Whether the old engine has had its last word, and the new one may not speak yet.
    pub(super) is_between_epochs: bool,
    observers: Vec<RecoveryObserver>,
}

/// Times one call of `recover`.
struct Timer<'a> {
    call: &'a Call,
    stopwatch: Stopwatch,
    moves: u64,
    warn_after: Duration,
}

impl Recovery {
    pub(super) fn new(rank: usize, size: usize, hello: Hello, start: Start) -> Self {
        let membership = Membership::new(rank, size);
        Self { membership, hello, start, is_between_epochs: false, observers: Vec::new() }
    }
}

impl State {
    /// Starts the next epoch, and returns the ranks that are not in it.
    pub(crate) fn recover(&mut self, call: &Call) -> Result<Vec<usize>> {
        if self.table.has_open_scope() {
            let problem = "inside a scope; call it once `overlap` has returned";
            return Err(call.invalid(self.pump.engine.rank(), problem));
        }
        let Err(failure) = self.pump.engine.check() else {
            let problem = match self.pump.recovery {
                Some(_) => {
                    "the world has not failed; a refusal, or Left from recv_any or a probe, leaves it sound"
                }
                None => NOT_RECOVERABLE,
            };
            return Err(call.invalid(self.pump.engine.rank(), problem));
        };
        let gone = self.check_recoverable(call, &failure).and_then(|()| self.next_epoch(call));
        if let Err(error) = &gone {
            if let Some(recovery) = &mut self.pump.recovery {
                recovery.membership.fail(error.clone());
                recovery.is_between_epochs = false;
            }
            self.end_links();
        }
        gone
    }

    /// The group of all ranks that remain.
    pub(crate) fn whole_world(&self) -> Group {
        self.pump.engine.groups().world().clone()
    }

    /// The ranks that all recoveries so far have left out.
    pub(crate) fn dropped_ranks(&self) -> Vec<usize> {
        let size = if self.pump.recovery.is_some() { self.pump.engine.size() } else { 0 };
        (0..size).filter(|&rank| self.pump.has_dropped(rank)).collect()
    }

    pub(crate) fn observe_recoveries(&mut self, observer: RecoveryObserver) {
        if let Some(recovery) = &mut self.pump.recovery {
            recovery.observers.push(observer);
        }
    }

    /// Whether the links are worth keeping after the world's failure.
    pub(super) fn may_recover(&self) -> bool {
        let (Some(recovery), Some(failure)) = (&self.pump.recovery, self.failure()) else {
            return false;
        };
        let is_own = failure.kind() == ErrorKind::Failed
            && failure.culprit() == Some(self.pump.engine.rank());
        recovery.membership.fault().is_none()
            && recovery.membership.unwilling().is_none()
            && is_a_loss(&failure)
            && !is_own
            && !self.pump.engine.lifecycle().is_closed()
    }

    /// Whether a rank that has made all its calls may disregard a failure: a recoverable one goes
    /// on without a lost peer, and has nothing left to agree on.
    pub(super) fn leave_without(&mut self, failure: &Error) -> bool {
        let rank = self.pump.engine.rank();
        let is_lost = matches!(failure.kind(), ErrorKind::Lost | ErrorKind::Timeout);
        let peer = failure.culprit().filter(|&peer| is_lost && peer != rank);
        let (Some(peer), Some(recovery)) = (peer, &mut self.pump.recovery) else { return false };
        if recovery.membership.unwilling().is_some() {
            return false;
        }
        warn(&format!("rank {rank} has finished without rank {peer}: {}", failure.cause()));
        for observer in &mut recovery.observers {
            observer(&[peer]);
        }
        true
    }

    /// Tells the peers of a failed rank that is about to end its links not to wait for it.
    pub(super) fn stand_down(&mut self) {
        if self.pump.recovery.is_some() && !self.pump.engine.is_sound() {
            self.pump.announce_failure();
            let notes = self.recovery().membership.farewell();
            self.send_notes(notes);
        }
    }

    fn check_recoverable(&self, call: &Call, failure: &Error) -> Result<()> {
        let rank = self.pump.engine.rank();
        let Some(recovery) = &self.pump.recovery else {
            return Err(call.invalid(rank, NOT_RECOVERABLE));
        };
        if !is_a_loss(failure) {
            let problem =
                format_args!("only the loss of a rank can be mended, and not this: {failure}");
            return Err(call.invalid(rank, problem));
        }
        check_membership(rank, call, &recovery.membership)?;
        if self.may_recover() { Ok(()) } else { Err(failure.clone()) }
    }

    fn next_epoch(&mut self, call: &Call) -> Result<Vec<usize>> {
        self.fail_operations();
        self.pump.announce_failure();
        self.recovery().is_between_epochs = true;
        // They hear of the next epoch's failure only after the news of the recovery.
        let observers = self.pump.engine.lifecycle_mut().take_observers();
        let (before, mut timer) =
            (self.recovery().membership.members().clone(), Timer::new(self, call));
        let survivors = self.poll_until(|state| state.agree(&mut timer))?;
        let settled = self.poll_until(|state| state.settle(&mut timer));
        settled.inspect_err(|error| drop(self.pump.engine.fail(error.clone())))?;
        let gone = Vec::from_iter(before.difference(&survivors).copied());
        for observer in &mut self.recovery().observers {
            observer(&gone);
        }
        for observer in observers {
            self.observe_failure(observer);
        }
        Ok(gone)
    }

    /// Breaks with the survivors, once this rank has their engine and has passed the decision on.
    fn agree(&mut self, timer: &mut Timer<'_>) -> ControlFlow<Result<Ranks>, Duration> {
        timer.check(self)?;
        let (step, notes) = self.pump.advance_recovery();
        if let Step::Survived(survivors) = &step {
            self.pump.renew(survivors);
            self.mailbox.unclaimed.clear();
            (self.departures, self.polling) =
                (self.pump.engine.peers().departures(), Wait::default());
        }
        self.send_notes(notes);
        match step {
            Step::Awaits(peer) => timer.wait_for(self, peer),
            Step::Survived(survivors) => Break(Ok(survivors)),
            Step::Failed(error) => Break(Err(error.noticed(self.pump.engine.rank(), timer.call))),
        }
    }

    /// Breaks once no frame of the last epoch can come, and the new engine's greeting has gone.
    fn settle(&mut self, timer: &mut Timer<'_>) -> ControlFlow<Result<()>, Duration> {
        timer.check(self)?;
        if let Some(peer) = self.recovery().membership.straggler() {
            return timer.wait_for(self, peer);
        }
        self.recovery().is_between_epochs = false;
        self.pump.flush();
        // The peers are waiting for the decision, and the program may not make another call for long.
        let peers = Vec::from_iter(self.recovery().membership.peers());
        match peers.into_iter().find(|&peer| !self.pump.is_flushed(peer)) {
            Some(peer) => timer.wait_for(self, peer),
            None => Break(Ok(())),
        }
    }

    fn recovery(&mut self) -> &mut Recovery {
        self.pump.recovery.as_mut().expect("the world is recoverable")
    }

    fn send_notes(&mut self, notes: Vec<(usize, Note)>) {
        for (dest, note) in notes {
            self.pump.send_note(dest, &note.encode());
        }
    }
}

impl<'a> Timer<'a> {
    fn new(state: &mut State, call: &'a Call) -> Self {
        let (stopwatch, moves) =
            (Stopwatch::start(state.pump.now()), state.recovery().membership.moves());
        Self { call, stopwatch, moves, warn_after: state.deadlines.warn_after }
    }

    /// Breaks if the last poll has ruled the recovery out.
    fn check<R>(&self, state: &mut State) -> ControlFlow<Result<R>> {
        match check_membership(state.pump.engine.rank(), self.call, &state.recovery().membership) {
            Ok(()) => Continue(()),
            Err(error) => Break(Err(error)),
        }
    }

    /// How long the next poll may sleep. `peer` is the rank to blame if the time has run out.
    fn wait_for<R>(&mut self, state: &mut State, peer: usize) -> ControlFlow<Result<R>, Duration> {
        let (rank, now, timeout) =
            (state.pump.engine.rank(), state.pump.now(), state.deadlines.timeout);
        let membership = &state.recovery().membership;
        if std::mem::replace(&mut self.moves, membership.moves()) != membership.moves() {
            self.stopwatch = Stopwatch::start(now);
        }
        let (waited, call) = (self.stopwatch.read(now), self.call);
        let why = || {
            format!(
                "rank {rank} waits for rank {peer} in {call}; every rank that remains must call it, \
                 or close; if rank {peer} is only slow, raise"
            )
        };
        if waited >= timeout {
            let message =
                format!("timed out after {timeout:?}: {} Options::timeout or SPMD_TIMEOUT", why());
            return Break(Err(Error::blaming(peer, ErrorKind::Timeout, message)));
        }
        if waited >= self.warn_after {
            // All the ranks wait for the same one, so only the lowest of the others says so.
            if membership.peers().all(|other| other > rank || other == peer) {
                warn(&format!(
                    "no progress for {waited:.1?}: {} Options::warn_after or SPMD_WARN_AFTER",
                    why()
                ));
            }
            self.warn_after = waited.saturating_mul(2);
        }
        Continue(self.stopwatch.nap(timeout.min(self.warn_after) - waited, timeout))
    }
}

fn check_membership(rank: usize, call: &Call, membership: &Membership) -> Result<()> {
    if let Some(peer) = membership.unwilling() {
        let problem =
            format!("rank {peer} is not recoverable; set Options::recoverable on every rank");
        return Err(call.invalid(rank, problem));
    }
    membership.fault().cloned().map_or(Ok(()), Err)
}

fn is_a_loss(failure: &Error) -> bool {
    matches!(failure.kind(), ErrorKind::Lost | ErrorKind::Failed | ErrorKind::Left)
}
