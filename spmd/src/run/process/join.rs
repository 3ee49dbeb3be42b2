//! Carries out a [`Plan`]: rank 0 listens, and the other ranks join it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use spmd_core::{Error, ErrorKind, Options, Result};
use spmd_tcp::{Config, Lineage, Listener, Tcp};

use super::plan::Plan;
use super::root::{self, RootAddress};
use super::{interface, search};
use crate::env::{Env, Interface, Place, Secret, Settings, Topology, invalid};
use crate::run::calls::History;

pub(super) const ONE_WORLD: &str = "a new process starts at the program's first call of spmd::run or \
    spmd::init, so a rank can be replaced only there; do all the work in one world";

/// Where and how this process meets the other ranks, for its first world and after each loss.
pub(super) struct Rendezvous {
    place: Place,
    root: RootAddress,
    /// Whether the user has chosen rank 0's address.
    is_given: bool,
    interface: Option<Interface>,
    config: Config,
    lineage: Lineage,
    /// Whether the launcher starts a rank again that dies.
    is_respawning: bool,
    /// How many worlds this process had finished before this call.
    finished: u64,
}

/// Returns when the world has formed.
pub(super) fn join(
    place: &Place,
    env: &Env,
    settings: &Settings,
    options: &Options,
    history: History,
) -> Result<(Tcp, Rendezvous)> {
    let config = config(settings)?;
    let (root, listener) = match Plan::read(place, env, settings)? {
        Plan::At(root) => (root, None),
        #[cfg(unix)]
        Plan::AskPmi { one_host } => {
            super::pmi::root_address(place, one_host, env, options.get_timeout())?
        }
        #[cfg(not(unix))]
        Plan::AskPmi { .. } => {
            let message = "PMI_FD works only on Unix; set SPMD_ADDR to rank 0's host and a port";
            return Err(invalid(message));
        }
    };
    log::info!("rank 0 is at {root}, from {}", root.source);
    let mut interface = settings.interface.clone();
    let is_one_host = !root.everywhere && root::is_loopback(&root.hosts[0]);
    if let Some(unused) = interface.take_if(|_| is_one_host) {
        interface::addresses(&unused)?;
    }
    let rendezvous = Rendezvous {
        place: *place,
        root,
        is_given: settings.address.is_some(),
        interface,
        config,
        lineage: Lineage::default(),
        is_respawning: env.has("SPMD_INTERNAL_RESPAWN"),
        finished: history.finished,
    };
    Ok((rendezvous.join(options, listener, history.skipped)?, rendezvous))
}

impl Rendezvous {
    /// Whether a new process, which starts at the program's first call, would come to this one.
    pub(super) fn is_first_call(&self) -> bool {
        self.finished == 0
    }

    /// Forms the next world, with the ranks that remain and new processes for the rest.
    pub(super) fn rejoin(&self, options: &Options) -> Result<Tcp> {
        self.join(options, None, 0)
    }

    fn join(&self, options: &Options, mut listener: Option<Listener>, skipped: u64) -> Result<Tcp> {
        let (start, timeout) = (Instant::now(), options.get_timeout());
        let config = self.config.clone().options(options.clone());
        // Ranks that differ in any of these would not understand each other.
        let skips = if skipped == 0 { String::new() } else { format!(" +{skipped}") };
        let moves = if self.interface.is_some() { " SPMD_INTERFACE" } else { "" };
        let finished = if self.is_respawning { self.finished } else { 0 };
        let after = if finished == 0 { String::new() } else { format!(" after {finished}") };
        let job = format!("{}{skips}{moves}{after}", self.root.job);
        loop {
            let mut meet = |config: Config| {
                let met = self.meet(config.job(&job), listener.take(), timeout);
                met.map_err(|error| self.explain(error, skipped))
            };
            let joined = match &self.interface {
                Some(interface) => interface::join(interface, &config, timeout, meet),
                None => meet(config.clone()),
            };
            match joined {
                Err(error)
                    if self.outlasts(&error) && timeout.is_none_or(|t| start.elapsed() < t) =>
                {
                    log::info!("joining again, since {error}");
                }
                joined => return joined,
            }
        }
    }

    fn meet(
        &self,
        config: Config,
        listener: Option<Listener>,
        timeout: Option<Duration>,
    ) -> Result<Tcp> {
        let (Place { rank, size, .. }, config) = (self.place, config.lineage(&self.lineage));
        if rank == 0 {
            listener.map_or_else(|| self.root.bind(), Ok)?.accept_transport(size, &config)
        } else {
            search::join(&self.root, &config.rank(rank).size(size), timeout)
        }
    }

    /// Whether this is the loss of another rank during joining, in a job whose ranks are replaced.
    fn outlasts(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Lost
            && error.culprit() != Some(self.place.rank)
            && (self.is_respawning || self.lineage.is_rejoining())
    }

    fn explain(&self, mut error: Error, skipped: u64) -> Error {
        if skipped > 0 {
            let note = "this process's last world did not form, so it joins only ranks whose last \
                one did not either";
            error = with_note(&error, note);
        }
        if self.is_respawning && error.kind() == ErrorKind::Rejected {
            error = with_note(&error, ONE_WORLD);
        }
        if self.interface.is_some() {
            error = with_note(&error, "SPMD_INTERFACE is set here, so it must be on every rank");
        }
        let (root, source) = (&self.root, self.root.source);
        let advice = if self.is_given { "" } else { "; set SPMD_ADDR to choose another" };
        with_note(&error, format_args!("rank 0's address is {root}, from {source}{advice}"))
    }
}

/// The same error with one more line. A user whose job will not start may have installed no logger,
/// so the error has to say everything.
pub(super) fn with_note(error: &Error, note: impl Display) -> Error {
    let noted = Error::new(error.kind(), format_args!("{error}\n  {note}"));
    error.culprit().into_iter().fold(noted, Error::with_culprit)
}

fn config(settings: &Settings) -> Result<Config> {
    let mut config = Config::default()
        .shared_memory(settings.shared_memory)
        .allow_unauthenticated(settings.allow_unauthenticated);
    config = match &settings.secret {
        Some(Secret::Given(secret)) => config.secret(secret),
        Some(Secret::File(path)) => config
            .secret_file(path)
            .map_err(|error| invalid(format_args!("SPMD_SECRET_FILE: {error}")))?,
        None => config,
    };
    if let Some(tls) = settings.tls {
        config = config.tls(tls);
    }
    if let Some(liveness) = settings.liveness {
        config = config.liveness(liveness);
    }
    Ok(match settings.topology {
        None | Some(Topology::Auto) => config,
        Some(Topology::Star) => config.topology(spmd_tcp::Topology::Star),
        Some(Topology::Mesh) => config.topology(spmd_tcp::Topology::Mesh),
    })
}
