//! Carries out a [`Plan`]: rank 0 listens, and the other ranks join it.

use std::fmt::Display;

use spmd_core::{Error, Options, Result};
use spmd_tcp::{Config, Tcp};

use super::plan::Plan;
use super::search;
use crate::env::{Env, Place, Settings, Topology};

/// Returns when the world has formed. `skipped` counts this process's calls just before this one
/// that formed none.
pub(super) fn join(
    place: &Place,
    env: &Env,
    settings: &Settings,
    options: &Options,
    skipped: u64,
) -> Result<Tcp> {
    let timeout = options.get_timeout();
    let (root, listener) = match Plan::read(place, env, settings)? {
        Plan::At(root) => (root, None),
        #[cfg(unix)]
        Plan::AskPmi { one_host } => super::pmi::root_address(place, one_host, env, timeout)?,
        #[cfg(not(unix))]
        Plan::AskPmi { .. } => {
            let message = "PMI_FD works only on Unix; set SPMD_ADDR to rank 0's host and a port";
            return Err(crate::env::invalid(message));
        }
    };
    let source = root.source;
    log::info!("rank 0 is at {root}, from {source}");

    let job = if skipped == 0 { root.job.clone() } else { format!("{} +{skipped}", root.job) };
    let config = config(settings, options).job(job);
    let transport = if place.rank == 0 {
        let listener = listener.map_or_else(|| root.bind(), Ok);
        listener.and_then(|listener| listener.accept_transport(place.size, &config))
    } else {
        search::join(&root, &config.rank(place.rank).size(place.size), timeout)
    };
    transport.map_err(|mut error| {
        if skipped > 0 {
            let note = "this process's last world did not form, so it joins only ranks whose last \
                one did not either";
            error = with_note(&error, note);
        }
        let advice =
            if settings.address.is_some() { "" } else { "; set SPMD_ADDR to choose another" };
        with_note(&error, format_args!("rank 0's address is {root}, from {source}{advice}"))
    })
}

/// The same error with one more line. A user whose job will not start may have installed no logger,
/// so the error has to say everything.
pub(super) fn with_note(error: &Error, note: impl Display) -> Error {
    let noted = Error::new(error.kind(), format_args!("{error}\n  {note}"));
    error.culprit().into_iter().fold(noted, Error::with_culprit)
}

fn config(settings: &Settings, options: &Options) -> Config {
    let mut config = Config::default()
        .options(options.clone())
        .shared_memory(settings.shared_memory)
        .tls(settings.tls)
        .allow_unauthenticated(settings.allow_unauthenticated);
    if let Some(secret) = &settings.secret {
        config = config.secret(secret);
    }
    if let Some(liveness) = settings.liveness {
        config = config.liveness(liveness);
    }
    match settings.topology {
        None | Some(Topology::Auto) => config,
        Some(Topology::Star) => config.topology(spmd_tcp::Topology::Star),
        Some(Topology::Mesh) => config.topology(spmd_tcp::Topology::Mesh),
    }
}
