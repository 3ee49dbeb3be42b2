//! A process's hold on its rank, which lasts through every world that it rejoins.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use spmd_core::{Error, ErrorKind, Options, Result, World};
use spmd_tcp::Tcp;

use super::join::{ONE_WORLD, Rendezvous};
use super::report::Reporter;
use crate::AnyTransport;
use crate::env::{Claim, invalid};
use crate::run::calls::Call;

/// A process that a launcher has started has one world at a time, so at most one seat.
static CURRENT: Mutex<Weak<Seat>> = Mutex::new(Weak::new());

/// Keeps other calls and other processes from using this process's rank, until it is dropped.
pub(in crate::run) struct Seat {
    _claim: Claim,
    call: Option<Call>,
    reporter: Arc<Reporter>,
    /// `None` in a world of one.
    rendezvous: Option<Rendezvous>,
    options: Options,
    /// Whether the others may have given this process up because it was stopped.
    was_frozen: AtomicBool,
    /// Whether the current world has failed, and has not recovered.
    has_failed: Arc<AtomicBool>,
}

impl Seat {
    pub(super) fn take(
        claim: Claim,
        call: Option<Call>,
        reporter: Arc<Reporter>,
        rendezvous: Option<Rendezvous>,
        options: Options,
    ) -> Arc<Self> {
        let (was_frozen, has_failed) = Default::default();
        let seat = Arc::new(Self {
            _claim: claim,
            call,
            reporter,
            rendezvous,
            options,
            was_frozen,
            has_failed,
        });
        *current() = Arc::downgrade(&seat);
        seat
    }

    pub(in crate::run) fn current() -> Option<Arc<Self>> {
        current().upgrade()
    }

    /// Has the launcher told of the world's failure as soon as this rank learns of it, because the
    /// program may exit when a call returns the error. The same goes for a recovery.
    pub(in crate::run) fn watch(&self, world: &World<AnyTransport>) {
        self.has_failed.store(false, Relaxed);
        let (reporter, has_failed) = (self.reporter.clone(), self.has_failed.clone());
        world.on_failure(move |failure| {
            has_failed.store(true, Relaxed);
            reporter.failed(failure);
        });
        let (reporter, has_failed) = (self.reporter.clone(), self.has_failed.clone());
        world.on_recovery(move |gone| {
            has_failed.store(false, Relaxed);
            reporter.recovered(gone);
        });
    }

    /// Keeps what a transport that has closed knows about this process.
    pub(in crate::run) fn note_closed(&self, transport: &mut Tcp) {
        self.was_frozen.fetch_or(transport.was_frozen(), Relaxed);
    }

    /// Whether the launcher has seen all these ranks exit.
    pub(in crate::run) fn are_dead(&self, ranks: &[usize]) -> bool {
        self.reporter.are_dead(ranks)
    }

    /// Puts the job's next world in the place of `world`, which stays failed if that goes wrong.
    #[track_caller]
    pub(in crate::run) fn rejoin(self: &Arc<Self>, world: &mut World<AnyTransport>) -> Result<()> {
        let Some(rendezvous) = &self.rendezvous else {
            return Err(invalid("rejoin in a world of one, which has no other rank to replace"));
        };
        if !rendezvous.is_first_call() {
            return Err(invalid(format_args!("rejoin after an earlier world: {ONE_WORLD}")));
        }
        let ((failure, timeout), rank) = (world.end_after_loss()?, world.world_rank());
        let was_frozen = self.was_frozen.load(Relaxed);
        if was_frozen || (failure.kind(), failure.culprit()) == (ErrorKind::Lost, Some(rank)) {
            let why = if was_frozen {
                "was stopped for about the liveness or more"
            } else {
                "could not be reached"
            };
            let message = format!(
                "rank {rank} cannot rejoin: it {why}, so the others have given it up and wait for a new process"
            );
            return Err(Error::new(ErrorKind::Lost, message).with_culprit(rank));
        }
        let options = self.options.clone().timeout(timeout);
        let next = loop {
            self.reporter.joining();
            let transport = rendezvous.rejoin(&options).inspect_err(|e| self.reporter.failed(e))?;
            self.reporter.joined();
            match World::new(AnyTransport::process(Some(transport), self.clone()), options.clone())
            {
                // A traced world waits for the other ranks' clocks, and can lose a rank meanwhile.
                Err(error) if error.kind() == ErrorKind::Lost => {}
                started => break started.inspect_err(|error| self.reporter.failed(error))?,
            }
        };
        self.watch(&next);
        // This only repeats the failure.
        let _ = std::mem::replace(world, next).close();
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Some(call) = self.call.as_ref().filter(|_| !self.has_failed.load(Relaxed)) {
            call.world_finished();
        }
        self.reporter.closed();
    }
}

fn current() -> MutexGuard<'static, Weak<Seat>> {
    CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
}
