//! Makes this process one rank of a job that a launcher started.
//!
//! [`calls`] makes sure that the ranks are at the same call. [`plan`] says from the environment how
//! to find rank 0, and [`mod@join`] goes there, while [`siblings`] watches for ranks that will
//! never come.

mod calls;
#[cfg(unix)]
mod descriptors;
mod join;
mod plan;
#[cfg(unix)]
mod pmi;
mod report;
mod root;
mod search;
mod siblings;

use std::panic::{Location, resume_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use spmd_core::{Error, LaunchError, Options, Result, Transport, World};
use spmd_tcp::Tcp;

use crate::env::{Claim, Env, Launcher, Place, Settings};
use calls::Call;
use report::Reporter;
use siblings::Siblings;

/// This process's rank in one world.
pub(super) struct Rank {
    place: Place,
    env: Env,
    reporter: Arc<Reporter>,
}

/// Keeps other calls and other processes from using this process's rank, until it is dropped.
pub(super) struct Reservation {
    _claim: Claim,
    _call: Option<Call>,
    reporter: Arc<Reporter>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reporter.closed();
    }
}

impl Rank {
    pub(super) fn new(place: Place, env: Env) -> Self {
        let Place { launcher, rank, size, .. } = place;
        log::info!("this process is rank {rank} of {size}, according to {launcher}");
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
    ) -> Result<(Option<Tcp>, Reservation)> {
        let Place { launcher, rank, size, .. } = self.place;
        self.try_join(options, site).map_err(|error| {
            let identity = format_args!("this is rank {rank} of {size}, according to {launcher}");
            let error = join::with_note(&error, identity);
            self.reporter.failed(&error);
            error
        })
    }

    /// Has the launcher told of the world's failure as soon as this rank learns of it, because the
    /// program may exit when a call returns the error. The same goes for a recovery.
    pub(super) fn watch(&self, world: &mut World<impl Transport>) {
        let reporter = self.reporter.clone();
        world.on_failure(move |failure| reporter.failed(failure));
        let reporter = self.reporter.clone();
        world.on_recovery(move |gone| reporter.recovered(gone));
    }

    /// Tells the launcher whom the error of the whole launch blames.
    pub(super) fn blame(&self, error: &LaunchError) {
        self.reporter.blame(error);
    }

    fn try_join(
        &self,
        options: &mut Options,
        site: &'static Location<'static>,
    ) -> Result<(Option<Tcp>, Reservation)> {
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
        let mut transport = None;
        if let Some(call) = &call {
            claim.exclude_others(rank)?;
            call.await_competitors(options.get_timeout())?;
            self.reporter.joining();
            transport = Some(self.join_while_watching(call, settings, options.clone())?);
            call.world_formed();
        }
        self.reporter.joined();
        Ok((transport, Reservation { _claim: claim, _call: call, reporter: self.reporter.clone() }))
    }

    /// Joins on another thread, so that this one can give up when the world can no longer form.
    /// That other thread is then left to its timeout, since joining cannot be interrupted.
    fn join_while_watching(
        &self,
        call: &Call,
        settings: Settings,
        options: Options,
    ) -> Result<Tcp> {
        let (place, env, skipped) = (self.place, self.env.clone(), call.skipped());
        let (done, until_done) = mpsc::sync_channel::<()>(0);
        let joining = thread::Builder::new().name("spmd join".into()).spawn(move || {
            let _done = done;
            join::join(&place, &env, &settings, &options, skipped)
        });
        let joining = joining.map_err(|why| {
            Error::new(spmd_core::ErrorKind::Io, format_args!("cannot start a thread: {why}"))
        })?;
        let mut siblings = Siblings::new(&self.place, &self.env);
        while until_done.recv_timeout(siblings::CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
            call.check()?;
            siblings.as_mut().map_or(Ok(()), Siblings::check)?;
        }
        let transport = joining.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        match call.check() {
            Ok(()) => Ok(transport),
            Err(error) => {
                // The other ranks have a world by now, and learn from it why this one gives up.
                World::new(transport, Options::default())?.abort(&error);
                Err(error)
            }
        }
    }
}
