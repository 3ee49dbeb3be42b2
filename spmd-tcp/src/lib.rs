//! The TCP backend of `spmd`: one process per rank, on any number of machines.
//!
//! Rank 0 [`listen`]s and the others [`join`] it, in any order. Its address is all that they need.
//! With no settings, the user's own [secret](Config::secret) keeps others out, and every link that
//! leaves the host is [encrypted](Config::tls). Ranks on one Linux host can
//! [share memory](Config::shared_memory) instead of using TCP.
//!
//! ```
//! # mod spmd { pub use {spmd_core::*, spmd_tcp as tcp}; }
//! use spmd::op::Sum;
//! use spmd::tcp::{Config, Listener, join};
//!
//! let listener = Listener::bind("127.0.0.1:0")?;
//! let addr = listener.local_addr();
//! let config = || Config::default();
//! # let config = move || config().secret("so that this test writes no file");
//! let other = std::thread::spawn(move || join(addr, &config())?.all_reduce_scalar(2, Sum));
//!
//! let world = listener.accept(2, &config())?;
//! assert_eq!(world.all_reduce_scalar(1, Sum)?, 3);
//! assert_eq!(other.join().unwrap()?, 3);
//! # Ok::<(), spmd::Error>(())
//! ```

#![forbid(unsafe_code)]

// `join` makes the connections, each through `handshake`. `standby` keeps them alive until a world
// starts. `links` then runs them, whenever the engine calls `transport`.

mod config;
mod handshake;
mod host;
mod join;
mod lineage;
mod links;
mod secret;
#[cfg_attr(all(feature = "shm", target_os = "linux"), path = "shm/present.rs")]
#[cfg_attr(not(all(feature = "shm", target_os = "linux")), path = "shm/absent.rs")]
mod shm;
mod socket;
mod standby;
mod stream;
mod tls;
mod transport;

use std::net::{SocketAddr, ToSocketAddrs};

pub use config::{Config, Topology};
pub use lineage::Lineage;
use spmd_core::{Error, ErrorKind, Result, World};
use static_assertions::assert_impl_all;
pub use transport::Tcp;

assert_impl_all!(Tcp: spmd_core::Transport, Send, Sync);
assert_impl_all!(Config: Default, Clone, Send, Sync);
assert_impl_all!(Listener: Send, Sync);

/// Starts a world as its rank 0. Returns when all `size` ranks have joined, and admits nobody later.
pub fn listen(addr: impl ToSocketAddrs, size: usize, config: &Config) -> Result<World<Tcp>> {
    let addresses = socket::resolve_own(addr)?;
    // A setting that will be refused should not open a port first.
    config.check_root(size)?;
    Listener::bind(&addresses[..])?.accept(size, config)
}

/// Joins the world whose rank 0 is at `addr`, and retries until the timeout if that is not there
/// yet. The rank is the one that [`Config::rank`] asks for, or the next free one.
pub fn join(addr: impl ToSocketAddrs, config: &Config) -> Result<World<Tcp>> {
    World::new(join_transport(addr, config)?, config.options.clone())
}

/// As [`join`], but returns the transport, to be wrapped or tested. Give its world the same
/// options as `config`.
pub fn join_transport(addr: impl ToSocketAddrs, config: &Config) -> Result<Tcp> {
    config.check()?;
    Tcp::start(join::as_joiner(&addr, config)?)
}

/// [`listen`] in two steps, so that the system can choose the port.
#[derive(Debug)]
pub struct Listener {
    socket: std::net::TcpListener,
    addr: SocketAddr,
}

impl Listener {
    /// Opens the port. `[::]` takes IPv4 connections too.
    pub fn bind(addr: impl ToSocketAddrs) -> Result<Self> {
        socket::bind_first(&socket::resolve_own(addr)?)?.try_into()
    }

    /// The address that it is bound to.
    pub fn local_addr(&self) -> SocketAddr {
        self.addr
    }

    /// Returns when all `size` ranks have joined, and closes the port.
    pub fn accept(self, size: usize, config: &Config) -> Result<World<Tcp>> {
        World::new(self.accept_transport(size, config)?, config.options.clone())
    }

    /// As [`accept`](Self::accept), but returns the transport, to be wrapped or tested. Give its
    /// world the same options as `config`.
    pub fn accept_transport(self, size: usize, config: &Config) -> Result<Tcp> {
        config.check_root(size)?;
        Tcp::start(join::as_root(self.socket, self.addr, size, config)?)
    }
}

/// For a socket that was opened elsewhere, such as one that a launcher hands down.
impl TryFrom<std::net::TcpListener> for Listener {
    type Error = Error;

    fn try_from(socket: std::net::TcpListener) -> Result<Self> {
        let unbound = |why| Error::new(ErrorKind::Io, format!("the socket has no address: {why}"));
        Ok(Self { addr: socket.local_addr().map_err(unbound)?, socket })
    }
}
