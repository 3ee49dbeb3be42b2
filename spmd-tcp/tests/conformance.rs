//! Both topologies pass the conformance suite.

#![forbid(unsafe_code)]

use std::thread;
use std::time::Duration;

use spmd_core::Options;
use spmd_tcp::{Config, Listener, Tcp, Topology, join_transport};

mod star {
    spmd_testkit::conformance!(|size| crate::connect(size, spmd_tcp::Topology::Star));
}

mod mesh {
    spmd_testkit::conformance!(|size| crate::connect(size, spmd_tcp::Topology::Mesh));
}

fn connect(size: usize, topology: Topology) -> Vec<Tcp> {
    // The suite's watchdog starts only once the ranks have joined.
    let options = Options::default().timeout(Some(Duration::from_secs(60)));
    let config = &Config::default().topology(topology).options(options);
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr();
    thread::scope(|scope| {
        let join = |rank| scope.spawn(move || join_transport(addr, &config.clone().rank(rank)));
        let guests: Vec<_> = (1..size).map(join).collect();
        let host = listener.accept_transport(size, config).unwrap();
        let guests = guests.into_iter().map(|guest| guest.join().unwrap().unwrap());
        std::iter::once(host).chain(guests).collect()
    })
}
