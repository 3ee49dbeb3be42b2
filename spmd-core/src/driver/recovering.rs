//! Runs a recovery over the transport. `crate::recovery` has the protocol.

use std::time::Duration;

use super::ending::end_links;
use super::pump::Driver;
use super::stopwatch::Stopwatch;
use super::wait::warn;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::{Call, Start};
use crate::recovery::{Membership, Note, Ranks, Step};
use crate::wire::Hello;

pub(crate) type RecoveryObserver = Box<dyn FnMut(&[usize]) + Send + Sync>;

/// What only a recoverable rank has.
pub(super) struct Recovery {
    pub(super) membership: Membership,
    /// What each epoch's engine starts with.
    pub(super) greeting: (Hello, Start),
    pub(super) observers: Vec<RecoveryObserver>,
}

/// The wait of one call of `recover`.
struct Vigil<'a> {
    call: &'a Call,
    stopwatch: Stopwatch,
    moves: u64,
    warn_after: Duration,
}

/// Starts the next epoch, and returns the ranks that are not in it.
pub(crate) fn recover(driver: &mut Driver<'_>, call: &Call) -> Result<Vec<usize>> {
    let Err(failure) = driver.check() else {
        let problem = match driver.recovery() {
            Some(_) => {
                "the world has not failed; a refusal, or Left from recv_any or a probe, leaves it sound"
            }
            None => NOT_RECOVERABLE,
        };
        return Err(call.invalid(driver.engine().rank(), problem));
    };
    let gone = driver.check_recoverable(call, &failure).and_then(|()| next_epoch(driver, call));
    if let Err(error) = &gone {
        driver.rule_out_recovery(error);
        end_links(driver);
    }
    gone
}

const NOT_RECOVERABLE: &str =
    "the world is not recoverable; set Options::recoverable on every rank";

fn next_epoch(driver: &mut Driver<'_>, call: &Call) -> Result<Vec<usize>> {
    driver.engine_mut().announce_failure();
    driver.flush();
    // They hear of the next epoch's failure only after the news of the recovery.
    let observers = driver.engine_mut().lifecycle_mut().take_observers();
    let (before, vigil) = (driver.membership().members().clone(), &mut Vigil::new(driver, call));
    let gone = Vec::from_iter(before.difference(&agree(driver, vigil)?).copied());
    settle(driver, vigil).inspect_err(|error| drop(driver.engine_mut().fail(error.clone())))?;
    driver.recovered(&gone);
    observers.into_iter().for_each(|it| driver.engine_mut().lifecycle_mut().observe(it));
    Ok(gone)
}

/// Returns the survivors, once this rank has their engine and has passed the decision on.
fn agree(driver: &mut Driver<'_>, vigil: &mut Vigil<'_>) -> Result<Ranks> {
    loop {
        let (step, notes) = driver.membership().advance();
        if let Step::Survived(survivors) = &step {
            driver.renew(survivors);
        }
        driver.send_notes(notes);
        match step {
            Step::Awaits(peer) => vigil.wait_for(driver, peer)?,
            Step::Survived(survivors) => return Ok(survivors),
            Step::Failed(error) => return Err(error.noticed(driver.engine().rank(), vigil.call)),
        }
    }
}

/// Waits until no frame of the last epoch can come, and then lets the new engine speak.
fn settle(driver: &mut Driver<'_>, vigil: &mut Vigil<'_>) -> Result<()> {
    while let Some(peer) = driver.membership().straggler() {
        vigil.wait_for(driver, peer)?;
    }
    driver.flush();
    // The peers are waiting for the decision, and the program may not make another call for long.
    for peer in Vec::from_iter(driver.membership().peers()) {
        while !driver.is_flushed(peer) {
            vigil.wait_for(driver, peer)?;
        }
    }
    driver.flush();
    Ok(())
}

impl Driver<'_> {
    pub(crate) fn observe_recoveries(&mut self, observer: RecoveryObserver) {
        if let Some(recovery) = self.recovery_mut() {
            recovery.observers.push(observer);
        }
    }

    /// Whether the links are worth keeping after the world's failure.
    pub(super) fn may_recover(&self) -> bool {
        let is_open = |Recovery { membership, .. }: &Recovery| {
            membership.fault().is_none() && membership.unwilling().is_none()
        };
        self.recovery().is_some_and(is_open)
            && self.check().is_err_and(|failure| is_a_loss(&failure) && !self.is_own(&failure))
            && !self.engine().lifecycle().is_closed()
    }

    /// Whether a recovery has left that rank out of the world.
    pub(super) fn has_dropped(&self, peer: usize) -> bool {
        self.recovery().is_some_and(|recovery| !recovery.membership.members().contains(&peer))
    }

    /// Tells the peers of a failed rank that is about to end its links not to wait for it.
    pub(super) fn stand_down(&mut self) {
        if self.recovery().is_some() && self.check().is_err() {
            self.engine_mut().announce_failure();
            self.flush();
            let notes = self.membership().farewell();
            self.send_notes(notes);
        }
    }

    pub(super) fn rule_out_recovery(&mut self, error: &Error) {
        if let Some(recovery) = self.recovery_mut() {
            recovery.membership.fail(error.clone());
        }
    }

    fn check_recoverable(&self, call: &Call, failure: &Error) -> Result<()> {
        let invalid = |problem| Err(call.invalid(self.engine().rank(), problem));
        let Some(Recovery { membership, .. }) = self.recovery() else {
            return invalid(NOT_RECOVERABLE.to_owned());
        };
        if !is_a_loss(failure) {
            return invalid(format!(
                "only the loss of a rank can be mended, and not this: {failure}"
            ));
        }
        check_membership(self.engine().rank(), call, membership)?;
        if self.may_recover() { Ok(()) } else { Err(failure.clone()) }
    }

    fn is_own(&self, failure: &Error) -> bool {
        failure.kind() == ErrorKind::Failed && failure.culprit() == Some(self.engine().rank())
    }

    fn membership(&mut self) -> &mut Membership {
        &mut self.recovery_mut().expect("the world is recoverable").membership
    }

    fn recovered(&mut self, gone: &[usize]) {
        let observers = self.recovery_mut().into_iter().flat_map(|it| &mut it.observers);
        observers.for_each(|observer| observer(gone));
    }

    fn send_notes(&mut self, notes: Vec<(usize, Note)>) {
        notes.into_iter().for_each(|(dest, note)| self.send_note(dest, &note.encode()));
    }
}

impl<'a> Vigil<'a> {
    fn new(driver: &mut Driver<'_>, call: &'a Call) -> Self {
        let (stopwatch, moves) = (Stopwatch::start(driver.now()), driver.membership().moves());
        Self { call, stopwatch, moves, warn_after: driver.deadlines().warn_after }
    }

    /// Polls once. `peer` is the rank to blame if the time has run out.
    fn wait_for(&mut self, driver: &mut Driver<'_>, peer: usize) -> Result<()> {
        let (rank, now, moves) =
            (driver.engine().rank(), driver.now(), driver.membership().moves());
        if std::mem::replace(&mut self.moves, moves) != moves {
            self.stopwatch = Stopwatch::start(now);
        }
        let (waited, timeout) = (self.stopwatch.read(now), driver.deadlines().timeout);
        let why = || {
            let call = self.call;
            format!(
                "rank {rank} waits for rank {peer} in {call}; every rank that remains must call it, \
                 or close; if rank {peer} is only slow, raise"
            )
        };
        if waited >= timeout {
            let why = why();
            let message =
                format!("timed out after {timeout:?}: {why} Options::timeout or SPMD_TIMEOUT");
            return Err(Error::blaming(peer, ErrorKind::Timeout, message));
        }
        if waited >= self.warn_after {
            // All the ranks wait for the same one, so only the lowest of the others says so.
            if driver.membership().peers().all(|other| other > rank || other == peer) {
                let why = why();
                warn(&format!(
                    "no progress for {waited:.1?}: {why} Options::warn_after or SPMD_WARN_AFTER"
                ));
            }
            self.warn_after = waited.saturating_mul(2);
        }
        let nap = self.stopwatch.nap(timeout.min(self.warn_after) - waited, timeout);
        driver.poll_through_sieve(&mut (), nap);
        check_membership(rank, self.call, driver.membership())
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
