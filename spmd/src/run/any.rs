//! One transport type for every backend that [`run`](super::run()) may choose.

use std::fmt;
#[cfg(feature = "tcp")]
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox, Pieces, Upkeep};
use spmd_core::{Result, Transport};

#[cfg(feature = "mpi")]
use super::mpi::Hold;
#[cfg(feature = "tcp")]
use super::process::Seat;
use super::solo::Solo;

/// The transport that [`run`](crate::run()) or [`init`](crate::init()) chose: the same type under
/// every set of features.
pub struct AnyTransport(
    Backend,
    // The seat comes last, so that it is dropped when the links have closed.
    #[cfg(feature = "tcp")] Option<Arc<Seat>>,
);

// An enum is cheaper than `Box<dyn Transport>`: its branch always goes one way, and calls inline.
#[allow(clippy::large_enum_variant, reason = "there is one per rank, and a box costs every call")]
enum Backend {
    Solo(Solo),
    #[cfg(feature = "mem")]
    Mem(spmd_mem::Mem),
    #[cfg(feature = "mpi")]
    Mpi(spmd_mpi::Mpi, #[allow(dead_code, reason = "it acts when dropped")] Hold),
    #[cfg(feature = "tcp")]
    Tcp(spmd_tcp::Tcp),
}

macro_rules! forward {
    ($backend:expr, $transport:ident => $call:expr) => {
        match $backend {
            Backend::Solo($transport) => $call,
            #[cfg(feature = "mem")]
            Backend::Mem($transport) => $call,
            #[cfg(feature = "mpi")]
            Backend::Mpi($transport, _) => $call,
            #[cfg(feature = "tcp")]
            Backend::Tcp($transport) => $call,
        }
    };
}

// A method that the trait gains must be forwarded too, or its default would hide the backend's.
#[deny(clippy::missing_trait_methods)]
impl Transport for AnyTransport {
    #[inline]
    fn rank(&self) -> usize {
        forward!(&self.0, transport => transport.rank())
    }

    #[inline]
    fn size(&self) -> usize {
        forward!(&self.0, transport => transport.size())
    }

    #[inline]
    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        forward!(&mut self.0, transport => transport.send(dest, frame));
    }

    #[inline]
    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        forward!(&mut self.0, transport => transport.poll(inbox, wait))
    }

    fn send_pieces(&mut self, dest: usize, header: &[u8], payload: Pieces<'_>) -> bool {
        forward!(&mut self.0, transport => transport.send_pieces(dest, header, payload))
    }

    #[inline]
    fn flushed(&self, dest: usize) -> bool {
        forward!(&self.0, transport => transport.flushed(dest))
    }

    #[inline]
    fn has_room(&self, dest: usize) -> bool {
        forward!(&self.0, transport => transport.has_room(dest))
    }

    fn host(&self) -> Option<u64> {
        forward!(&self.0, transport => transport.host())
    }

    #[inline]
    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        forward!(&self.0, transport => transport.shared_window(rank))
    }

    #[inline]
    fn relaying(&self) -> bool {
        forward!(&self.0, transport => transport.relaying())
    }

    #[cfg_attr(not(feature = "tcp"), allow(unused_variables))]
    fn are_dead(&mut self, ranks: &[usize]) -> bool {
        #[cfg(feature = "tcp")]
        return self.1.as_ref().is_some_and(|seat| seat.are_dead(ranks));
        #[cfg(not(feature = "tcp"))]
        false
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        forward!(&mut self.0, transport => transport.attach(upkeep))
    }

    #[inline]
    fn close(&mut self, wait: Duration) -> Result<()> {
        let closed = forward!(&mut self.0, transport => transport.close(wait));
        #[cfg(feature = "tcp")]
        if let Self(Backend::Tcp(transport), Some(seat)) = self {
            seat.note_closed(transport);
        }
        closed
    }

    #[inline]
    fn now(&self) -> Instant {
        forward!(&self.0, transport => transport.now())
    }

    fn is_simulated(&self) -> bool {
        forward!(&self.0, transport => transport.is_simulated())
    }
}

impl fmt::Debug for AnyTransport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = forward!(&self.0, transport => std::any::type_name_of_val(transport));
        f.debug_struct("AnyTransport")
            .field("backend", &backend)
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish()
    }
}

impl AnyTransport {
    pub(super) fn solo() -> Self {
        Self::unseated(Backend::Solo(Solo))
    }

    #[cfg(feature = "mem")]
    pub(super) fn mem(transport: spmd_mem::Mem) -> Self {
        Self::unseated(Backend::Mem(transport))
    }

    #[cfg(feature = "mpi")]
    pub(super) fn mpi(transport: spmd_mpi::Mpi, hold: Hold) -> Self {
        Self::unseated(Backend::Mpi(transport, hold))
    }

    /// The transport of a rank that a launcher started. A world of one has no `transport`.
    #[cfg(feature = "tcp")]
    pub(super) fn process(transport: Option<spmd_tcp::Tcp>, seat: Arc<Seat>) -> Self {
        Self(transport.map_or(Backend::Solo(Solo), Backend::Tcp), Some(seat))
    }

    fn unseated(backend: Backend) -> Self {
        Self(
            backend,
            #[cfg(feature = "tcp")]
            None,
        )
    }
}
