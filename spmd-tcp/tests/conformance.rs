//! Every way of linking ranks passes the conformance suite.

#![forbid(unsafe_code)]

use std::thread;
use std::time::Duration;

use spmd_core::Options;
use spmd_tcp::{Config, Listener, Tcp, Topology, join_transport};

mod star {
    spmd_testkit::conformance!(|size| crate::connect(size, spmd_tcp::Topology::Star, |_| false));
}

mod mesh {
    spmd_testkit::conformance!(|size| crate::connect(size, spmd_tcp::Topology::Mesh, |_| false));
}

#[cfg(target_os = "linux")]
mod shared_memory {
    spmd_testkit::conformance!(|size| crate::connect(size, spmd_tcp::Topology::Mesh, |_| true));
}

/// Ranks 1, 4, 7 and so on have only TCP, so the others have links of both kinds.
#[cfg(target_os = "linux")]
mod mixed {
    spmd_testkit::conformance!(|size| {
        crate::connect(size, spmd_tcp::Topology::Mesh, |rank| rank % 3 != 1)
    });
}

mod star_with_tls {
    spmd_testkit::conformance!(|size| crate::encrypted(size, spmd_tcp::Topology::Star));
}

mod mesh_with_tls {
    spmd_testkit::conformance!(|size| crate::encrypted(size, spmd_tcp::Topology::Mesh));
}

fn connect(size: usize, topology: Topology, shares: fn(usize) -> bool) -> Vec<Tcp> {
    let open = Config::default().allow_unauthenticated(true);
    form(size, |rank| open.clone().topology(topology).shared_memory(shares(rank)))
}

fn encrypted(size: usize, topology: Topology) -> Vec<Tcp> {
    form(size, |_| Config::default().topology(topology).secret("sixteen bytes or more").tls(true))
}

fn form(size: usize, config: impl Fn(usize) -> Config + Sync) -> Vec<Tcp> {
    // The suite's watchdog starts only once the ranks have joined.
    let options = Options::default().timeout(Some(Duration::from_secs(60)));
    let config = &|rank| config(rank).options(options.clone());
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr();
    thread::scope(|scope| {
        let join = |rank| scope.spawn(move || join_transport(addr, &config(rank).rank(rank)));
        let joiners: Vec<_> = (1..size).map(join).collect();
        let root = listener.accept_transport(size, &config(0)).unwrap();
        let joiners = joiners.into_iter().map(|joiner| joiner.join().unwrap().unwrap());
        std::iter::once(root).chain(joiners).collect()
    })
}
