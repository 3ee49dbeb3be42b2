//! Reads the environment into types: the user's settings, and this process's place in a job.

mod binding;
mod interface;
mod launcher;
mod marker;
mod nesting;
mod nodelist;
mod place;
pub(crate) mod procfs;
mod settings;
mod slurm;
mod values;
mod variables;

pub(crate) use binding::warn_if_crowded;
#[cfg(any(feature = "mpi", feature = "tcp"))]
pub(crate) use nesting::Claim;
pub(crate) use place::{Place, is_child_of_rank, locate};
pub(crate) use settings::Settings;
pub(crate) use variables::{Env, invalid};
#[cfg(feature = "tcp")]
pub(crate) use {
    interface::Interface,
    launcher::Launcher,
    nodelist::hosts,
    settings::Secret,
    slurm::local_ranks,
    values::{Address, Topology, port},
    variables::hash,
};
