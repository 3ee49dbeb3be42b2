//! Makes this process one rank of a job that a launcher started.
//!
//! A [`Call`] makes sure that the ranks are at the same call. [`plan`] says from the environment how
//! to find rank 0, and [`mod@join`] goes there, while [`siblings`] watches for ranks that will
//! never come. The process then has its [`seat`], from which it can rejoin after a loss.

#[cfg(unix)]
mod descriptors;
mod interface;
mod join;
mod plan;
#[cfg(unix)]
mod pmi;
mod report;
mod root;
mod search;
mod seat;
mod siblings;

use std::panic::{Location, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use spmd_core::{Error, LaunchError, Options, Result, World};
use spmd_tcp::Tcp;

use super::calls::Call;
use crate::env::{Claim, Env, Launcher, Place, Settings, warn_if_crowded};
use join::Rendezvous;
use report::Reporter;
pub(super) use seat::Seat;
use siblings::Siblings;

/// This process's rank in one world.
pub(super) struct Rank {
    place: Place,
    env: Env,
    reporter: Arc<Reporter>,
}

impl Rank {
    pub(super) fn new(place: Place, env: Env) -> Self {
        let Place { launcher, rank, size, .. } = place;
        log::info!("this process is rank {rank} of {size}, according to {launcher}");
        // The ranks of `spmd run` inherit the binding of a launcher further out.
        if launcher == Launcher::SpmdRun && rank == 0 {
            warn_if_crowded(size, &env);
        }
        #[cfg(unix)]
        descriptors::make_room(size);
        Self { reporter: Arc::new(Reporter::new(&place, &env)), place, env }
    }

    /// Joins the other ranks, for a call from `site`, and lets the environment override `options`.
    /// A world of one needs no transport.
    pub(super) fn join(
        &self,
        options: &mut Options,
        site: &'static Location<'static>,
    ) -> Result<(Option<Tcp>, Arc<Seat>)> {
        let Place { launcher, rank, size, .. } = self.place;
        self.try_join(options, site).map_err(|error| {
            let identity = format_args!("this is rank {rank} of {size}, according to {launcher}");
            let error = join::with_note(&error, identity);
            self.reporter.failed(&error);
            error
        })
    }

    /// Tells the launcher of a failure that came before there was a world to [watch](Seat::watch).
    pub(super) fn failed(&self, error: &Error) {
        self.reporter.failed(error);
    }

    /// The same for a launch whose body never ran. Returns the error without "rank 2 failed", since
    /// every rank has it, and the launcher shows equal lines once.
    pub(super) fn unstarted(&self, error: LaunchError) -> LaunchError {
        let cause = error.failures().first().and_then(|it| it.error().downcast_ref::<Error>());
        let Some(cause) = cause else { return error };
        self.failed(cause);
        LaunchError::new(self.place.rank, cause.clone())
    }

    /// Tells the launcher whom the error of the whole launch blames.
    pub(super) fn blame(&self, error: &LaunchError) {
        self.reporter.blame(error);
    }

    fn try_join(
        &self,
        options: &mut Options,
        site: &'static Location<'static>,
    ) -> Result<(Option<Tcp>, Arc<Seat>)> {
        let Place { launcher, rank, size, .. } = self.place;
        // Ranks that are started by hand may come at any time, so a program may keep trying.
        let call =
            (size > 1).then(|| Call::begin(site, launcher == Launcher::ByHand)).transpose()?;
        let settings = Settings::read(&self.env)?;
        settings.apply(options)?;
        if let Some(ignored) = settings.size.filter(|&asked| asked != size) {
            log::warn!("SPMD_SIZE is {ignored}, but {launcher} started {size} ranks, which holds");
        }
        let mut claim = Claim::new(launcher, &self.env);
        let mut joined = None;
        if let Some(call) = &call {
            claim.exclude_others(rank)?;
            call.await_competitors(options.get_timeout())?;
            self.reporter.joining();
            joined = Some(self.join_while_watching(call, settings, options.clone())?);
            call.world_formed();
        }
        self.reporter.joined();
        let (transport, rendezvous) = joined.unzip();
        Ok((transport, Seat::take(claim, call, self.reporter.clone(), rendezvous, options.clone())))
    }

    /// Joins on another thread, so that this one can give up when the world can no longer form.
    /// That other thread is then left to its timeout, since joining cannot be interrupted.
    fn join_while_watching(
        &self,
        call: &Call,
        settings: Settings,
        options: Options,
    ) -> Result<(Tcp, Rendezvous)> {
        let (place, env, history) = (self.place, self.env.clone(), call.history());
        let (done, until_done) = mpsc::sync_channel::<()>(0);
        let joining = spmd_host::spawn("spmd join".into(), move || {
            let _done = done;
            join::join(&place, &env, &settings, &options, history)
        });
        let joining = joining.map_err(|why| {
            Error::new(spmd_core::ErrorKind::Io, format_args!("cannot start a thread: {why}"))
        })?;
        let mut siblings = Siblings::new(&self.place, &self.env);
        while until_done.recv_timeout(siblings::CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
            call.check()?;
            siblings.as_mut().map_or(Ok(()), Siblings::check)?;
        }
        let (transport, rendezvous) =
            joining.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        match call.check() {
            Ok(()) => Ok((transport, rendezvous)),
            Err(error) => {
                // The other ranks have a world by now, and learn from it why this one gives up.
                World::new(transport, Options::default())?.abort(&error);
                Err(error)
            }
        }
    }
}
