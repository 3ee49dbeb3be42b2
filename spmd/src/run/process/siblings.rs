//! Notices that a rank on this host has exited while this one waits for the world to form.
//!
//! No launcher but `spmd run` ends a job when a rank exits with 0, and some do not when it fails.
//! A launcher's daemon is the parent of all the ranks on its host, so Linux shows when one is gone.

use std::time::Duration;

use spmd_core::{Error, ErrorKind, Result};

use crate::env::procfs::{self, Process};
use crate::env::{Env, Launcher, Place, local_ranks};

/// How often [`Siblings::check`] is to be called.
pub(super) const CHECK_EVERY: Duration = Duration::from_millis(250);

/// How many checks in a row must find the same ranks missing. The time covers a daemon that is
/// still starting ranks, and a rank that has joined and finished before this one has heard of it.
/// Counting checks leaves out any time in which this process was stopped.
const CONFIRMATIONS: u32 = 14;

/// The most ranks that the error lists.
const LISTED: usize = 8;

pub(super) struct Siblings {
    launcher: Launcher,
    daemon: u32,
    /// How many ranks the daemon starts.
    started: usize,
    /// Which ranks those are, if the variables tell.
    ranks: Option<Vec<usize>>,
    /// The daemon's children at the last check, and how many checks in a row have found them.
    alive: Vec<u32>,
    checks: u32,
}

impl Siblings {
    /// `None` if the ranks of this host cannot be seen.
    pub(super) fn new(place: &Place, env: &Env) -> Option<Self> {
        let Place { launcher, size, daemon, .. } = *place;
        let (started, ranks) = match launcher.local_size_variable() {
            Some(variable) => {
                let started = env.count(variable).ok()??;
                (started, (started == size).then(|| (0..size).collect()))
            }
            None => local_ranks(env).map(|ranks| (ranks.len(), Some(ranks)))?,
        };
        Some(Self { launcher, daemon: daemon?, started, ranks, alive: Vec::new(), checks: 0 })
    }

    pub(super) fn check(&mut self) -> Result<()> {
        let Some(alive) = procfs::children(self.daemon) else { return Ok(()) };
        self.checks = if alive == self.alive { self.checks.saturating_add(1) } else { 1 };
        self.alive = alive;
        if self.alive.len() >= self.started || self.checks < CONFIRMATIONS {
            return Ok(());
        }
        let missing = self.missing();
        let who = match &missing[..] {
            [] => format!("{} of the ranks on this host", self.started - self.alive.len()),
            [rank] => format!("rank {rank}"),
            many => {
                let listed: Vec<_> = many.iter().take(LISTED).map(usize::to_string).collect();
                format!(
                    "ranks {}{}",
                    listed.join(", "),
                    if many.len() > LISTED { ", …" } else { "" }
                )
            }
        };
        let message = format!(
            "{who} exited without joining the other ranks; every rank must call spmd::run or \
             spmd::init equally often"
        );
        Err(missing
            .into_iter()
            .take(1)
            .fold(Error::new(ErrorKind::Lost, message), Error::with_culprit))
    }

    /// The ranks that are gone, or none if the others cannot all be identified.
    fn missing(&self) -> Vec<usize> {
        let rank_of = |&pid| Process::read(pid).env.number(self.launcher.rank_variable()).ok()?;
        let present: Option<Vec<_>> = self.alive.iter().map(rank_of).collect();
        let (Some(ranks), Some(present)) = (&self.ranks, present) else { return Vec::new() };
        ranks.iter().copied().filter(|rank| !present.contains(rank)).collect()
    }
}
