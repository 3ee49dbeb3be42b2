//! Tells a rank from its children, which inherit the variables that made it one.
//!
//! A library cannot safely change its process's environment. So a rank instead holds a name in
//! Linux's abstract socket namespace, made of its process id and its place, and a process that finds
//! its own place under an ancestor's id is a child. The name leaves no file, and ends with its
//! holder. Other systems have no such names, and there every process takes itself for the rank.

use crate::env::{Env, Place};

/// Shows this process's descendants that the place is taken, until it is dropped.
pub(super) struct Claim {
    #[cfg(target_os = "linux")]
    _name: Option<std::os::unix::net::UnixDatagram>,
}

/// `None` if an ancestor is this rank.
#[cfg(target_os = "linux")]
pub(super) fn claim(place: &Place, env: &Env) -> Option<Claim> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    // With the address, so that a rank can start a job of its own, as with `spmd run`.
    let address = env.text("SPMD_ADDR").unwrap_or_default();
    let key =
        super::hash(&format!("{} {} {} {address}", place.launcher, place.rank, place.job(env)));
    let name = |pid: u32| SocketAddr::from_abstract_name(format!("spmd/{pid}/{key:x}"));
    let holds_it =
        |pid| name(pid).and_then(|name| UnixDatagram::unbound()?.connect_addr(&name)).is_ok();

    let parent = Some(std::os::unix::process::parent_id());
    // Bounded, since ids that are reused while we read could form a circle.
    if std::iter::successors(parent, |&pid| crate::env::procfs::parent(pid)).take(64).any(holds_it)
    {
        return None;
    }
    let held = name(std::process::id()).and_then(|name| UnixDatagram::bind_addr(&name));
    Some(Claim { _name: held.ok() })
}

#[cfg(not(target_os = "linux"))]
pub(super) fn claim(_: &Place, _: &Env) -> Option<Claim> {
    Some(Claim {})
}
