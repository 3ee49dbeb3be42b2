//! Runs this process as one rank of a job that a launcher started.
//!
//! [`plan`] says from the environment where rank 0 is, and [`mod@meet`] goes there.

#[cfg(unix)]
mod exchange;
#[cfg(unix)]
mod inherited;
mod meet;
mod nesting;
mod plan;
#[cfg(unix)]
mod pmi;
mod report;

use std::sync::Arc;

use spmd_core::{BoxError, LaunchError, Options, World, launch};

use super::AnyTransport;
use crate::env::{Env, Place, Settings};
use meet::meet;
use report::Reporter;

type Body<'a> = dyn Fn(&mut World<AnyTransport>) -> Result<(), BoxError> + Sync + 'a;

pub(super) struct Rank {
    place: Place,
    _claim: nesting::Claim,
}

impl Rank {
    /// `None` if this process only inherited the place, from the rank that started it.
    pub(super) fn claim(place: Place, env: &Env) -> Option<Self> {
        let Some(claim) = nesting::claim(&place, env) else {
            log::info!("this process is a child of rank {}, so it runs alone", place.rank);
            return None;
        };
        Some(Self { place, _claim: claim })
    }

    pub(super) fn run(
        self,
        env: &Env,
        settings: &Settings,
        options: Options,
        body: &Body<'_>,
    ) -> Result<(), LaunchError> {
        let Place { launcher, rank, size } = self.place;
        log::info!("this process is rank {rank} of {size}, according to {launcher}");
        if let Some(ignored) = settings.size.filter(|&asked| asked != size) {
            log::warn!("SPMD_SIZE is {ignored}, but {launcher} started {size} ranks, which holds");
        }
        let reporter = Arc::new(Reporter::new(&self.place, env));
        reporter.joining();
        let transport = match size {
            1 => AnyTransport::solo(),
            _ => meet(&self.place, env, settings, &options)
                .map(AnyTransport::tcp)
                .inspect_err(|error| reporter.blame(error.culprit()))?,
        };
        reporter.joined();
        let outcome = launch(vec![transport], options, |world| {
            let reporter = reporter.clone();
            world.__on_failure(move |failure| reporter.blame(failure.culprit()));
            body(world)
        });
        // Again, since this also knows who began a failure that has no culprit.
        outcome.map(drop).inspect_err(|error| reporter.blame(error.culprit()))
    }
}

/// FNV-1a. Unlike std's hasher, it gives the same in every build, as all ranks must.
fn hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
