//! Reads the environment into types: the user's settings, and this process's place in a job.

mod launcher;
mod marker;
mod nesting;
mod nodelist;
mod place;
pub(crate) mod procfs;
mod secret;
mod settings;
mod slurm;
mod values;
mod variables;

pub(crate) use place::{Place, locate};
pub(crate) use settings::Settings;
pub(crate) use variables::{Env, invalid};
#[cfg(feature = "tcp")]
pub(crate) use {
    launcher::Launcher,
    nesting::Claim,
    nodelist::hosts,
    slurm::local_ranks,
    values::{Address, Topology, port},
    variables::hash,
};
