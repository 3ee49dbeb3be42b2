//! The backend that this crate's features choose: `tcp` if it is on, and otherwise `mem`.

/// The chosen backend's transport.
#[cfg(not(feature = "tcp"))]
pub type Backend = spmd::mem::Mem;

/// The chosen backend's transport.
#[cfg(feature = "tcp")]
pub type Backend = spmd::tcp::Tcp;

/// The transports of all `size` ranks, in rank order.
#[cfg(not(feature = "tcp"))]
pub fn connect(size: usize) -> spmd::Result<Vec<Backend>> {
    spmd::mem::connect(size)
}

/// The transports of all `size` ranks, in rank order, linked over loopback.
#[cfg(feature = "tcp")]
pub fn connect(size: usize) -> spmd::Result<Vec<Backend>> {
    use spmd::tcp::{Config, Listener, join_transport};

    let listener = Listener::bind("127.0.0.1:0")?;
    let addr = listener.local_addr();
    // Each call returns only when all ranks have joined, so each needs a thread.
    std::thread::scope(|scope| {
        let joiners: Vec<_> = (1..size)
            .map(|rank| {
                scope.spawn(move || {
                    join_transport(addr, &Config::default().secret("of this test").rank(rank))
                })
            })
            .collect();
        let first = listener.accept_transport(size, &Config::default().secret("of this test"));
        let others = joiners.into_iter().map(|joiner| joiner.join().expect("joining panicked"));
        std::iter::once(first).chain(others).collect()
    })
}
