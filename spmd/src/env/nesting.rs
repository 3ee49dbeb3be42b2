//! Tells a rank from its children, which inherit the variables that made it one.
//!
//! The rank is the outermost spmd program that has those variables. A library cannot safely change
//! its process's environment, so it is the child that looks for a rank among its ancestors. Two
//! signs show one. Its executable has a [`marker`], and its environment gives the same rank. Or it
//! holds a [`Claim`], which also works for a library that an interpreter has loaded, and for a
//! program that has set the variables itself. Both need Linux; elsewhere no process is a child.

use std::io;

use spmd_core::{Error, ErrorKind, Result};

use super::launcher::Launcher;
use super::marker;
use super::procfs::{self, Process};
use super::variables::{Env, hash};

/// The ancestor that is the rank which `env` describes, if there is one.
pub(super) fn rank_among(ancestors: &[Process], launcher: Launcher, env: &Env) -> Option<u32> {
    // A rank can start a job of its own by hand, which differs from its own only in the address.
    let same = |other: &Env| {
        launcher.same_rank(env, other) && env.text("SPMD_ADDR") == other.text("SPMD_ADDR")
    };
    let key = key(launcher, env);
    let is_the_rank = |process: &&Process| {
        (same(&process.env) && marker::is_spmd_program(process.pid))
            || name::is_held(&format!("spmd/{}/{key:x}", process.pid))
    };
    let mut in_this_job = ancestors.iter().take_while(|process| !launcher.is_daemon(process));
    in_this_job.find(is_the_rank).map(|process| process.pid)
}

/// Shows the other processes of this host that this one is a certain rank, until it is dropped.
pub(crate) struct Claim {
    /// What identifies the rank on this host. It is `None` if two jobs may have equal variables.
    unique_key: Option<u64>,
    names: Vec<name::Held>,
}

impl Claim {
    /// A claim that this process's descendants see.
    pub(crate) fn new(launcher: Launcher, env: &Env) -> Self {
        let (key, pid) = (key(launcher, env), std::process::id());
        let mut names = Vec::from_iter(name::hold(&format!("spmd/{pid}/{key:x}")));
        if !marker::is_spmd_program(pid) {
            // Nothing else would show this rank to a child that it starts after its world has ended.
            std::mem::forget(std::mem::take(&mut names));
        }
        let is_unique = match launcher {
            Launcher::SpmdRun => true,
            Launcher::OpenMpi | Launcher::SrunPmi | Launcher::Srun => !launcher.job(env).is_empty(),
            _ => false,
        };
        Self { unique_key: is_unique.then_some(key), names }
    }

    /// Fails if another process is using the rank, as when a script starts two programs at once.
    pub(crate) fn exclude_others(&mut self, rank: usize) -> Result<()> {
        let Some(key) = self.unique_key else { return Ok(()) };
        // Another user's process with the same variables must not keep this one out.
        match name::hold(&format!("spmd/user {}/{key:x}", procfs::user().unwrap_or_default())) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let message = format!(
                    "rank {rank} is taken by another process on this host; run a rank's programs \
                     one after another, or start one that is to run alone without the launcher's \
                     variables"
                );
                Err(Error::new(ErrorKind::Rejected, message))
            }
            held => {
                self.names.extend(held);
                Ok(())
            }
        }
    }
}

fn key(launcher: Launcher, env: &Env) -> u64 {
    let values = [launcher.rank_variable(), "SPMD_ADDR"].map(|name| env.text(name));
    hash(&format!("{launcher} {} {values:?}", launcher.job(env)))
}

/// Names in Linux's abstract socket namespace, which leave no file and end with their holder.
#[cfg(target_os = "linux")]
mod name {
    use std::io;
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    use spmd_host::Withheld;

    pub(super) struct Held {
        _withheld: Withheld,
        _socket: UnixDatagram,
    }

    pub(super) fn hold(name: &str) -> io::Result<Held> {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        Ok(Held { _withheld: Withheld::new(&socket), _socket: socket })
    }

    pub(super) fn is_held(name: &str) -> bool {
        SocketAddr::from_abstract_name(name)
            .and_then(|at| UnixDatagram::unbound()?.connect_addr(&at))
            .is_ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod name {
    pub(super) enum Held {}

    pub(super) fn hold(_: &str) -> std::io::Result<Held> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn is_held(_: &str) -> bool {
        false
    }
}
