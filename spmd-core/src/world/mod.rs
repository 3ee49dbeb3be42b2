//! The calls that a program makes. They check their arguments, turn elements into bytes and a
//! group's ranks into the world's, and leave the rest to `engine` and `collective`.

mod group;
mod messages;
mod movement;
mod reductions;
#[cfg(feature = "serde")]
mod values;

use std::fmt::{self, Display};
use std::panic::Location;
use std::time::Duration;

pub use group::Group;
pub(crate) use group::Scope;
pub use messages::Status;

use crate::collective::{Round, Scratch};
use crate::engine::{Call, Engine, PeerLimits, Request};
use crate::transport::Decoder;
use crate::wire::{Collective, Element, MAX_RANKS, Signature};
use crate::{Error, ErrorKind, Options, Result, Transport};

/// One rank's handle on all the ranks of a program.
///
/// A call that fails has either refused its own arguments, which its documentation says, or has
/// found the world failed. Every later call then returns that same error, on every rank.
///
/// Every rank must make the same collective calls in the same order. A collective may wait for all
/// the others, so do not count on one returning early.
///
/// Dropping a world [closes](Self::close) it. Dropping it during a panic fails it.
#[doc(alias = "MPI_Comm", alias = "MPI_COMM_WORLD", alias = "Communicator")]
pub struct World<T: Transport> {
    transport: T,
    engine: Box<Engine>,
    decoder: Decoder,
    scope: Scope,
    scratch: Scratch,
    closed: bool,
}

/// What ranks must agree on in a collective, besides its group and its turn.
#[derive(Clone, Copy)]
struct Terms {
    kind: Collective,
    element: Element,
    count: usize,
    op: u8,
    root: Option<usize>,
}

impl<T: Transport> World<T> {
    /// A world over any transport. It does not wait for the other ranks.
    #[doc(alias = "MPI_Init", alias = "init_process_group")]
    pub fn new(transport: T, options: Options) -> Result<Self> {
        Self::start(transport, &options, PeerLimits::Unknown)
    }

    /// This rank's number, counted from 0. Inside [`within`](Self::within), its rank in the group.
    #[doc(alias = "MPI_Comm_rank", alias = "get_rank")]
    pub fn rank(&self) -> usize {
        self.scope.rank()
    }

    /// The number of ranks. Inside [`within`](Self::within), the size of the group.
    #[doc(alias = "MPI_Comm_size", alias = "get_world_size")]
    pub fn size(&self) -> usize {
        self.scope.size()
    }

    /// Changes [`Options::timeout`]. Zero is refused, and does not fail the world.
    #[track_caller]
    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.call("set_timeout", 0, Element::BYTE, |call, _| {
            Options::default().timeout(timeout).validate().map_err(|problem| call.invalid(problem))
        })?;
        self.engine.set_timeout(timeout);
        Ok(())
    }

    /// Fails the world on every rank, with [`Failed`](ErrorKind::Failed) and this reason. Returns
    /// the error for the caller to return, or the earlier one if the world had already failed.
    #[doc(alias = "MPI_Abort")]
    #[track_caller]
    pub fn abort(&mut self, reason: impl Display) -> Error {
        // An exchange of nothing polls once, and so finds a failure that is waiting to be read.
        let news = self.call("abort", 0, Element::BYTE, |call, _| call.exchange(&mut [], &mut []));
        if let Err(earlier) = news {
            return earlier;
        }
        let (file, line) = (Location::caller().file(), Location::caller().line());
        let error = self.fail(format_args!("aborted at {file}:{line}: {reason}"));
        self.last_call("abort").end_links();
        error
    }

    /// Delivers all that was sent, then tells the others that this rank has left. They carry on
    /// among themselves. Returns the world's failure, if it has failed.
    ///
    /// It does not wait for the other ranks' programs, unless their messages pass through this
    /// rank, as they do through rank 0 of a TCP star.
    #[doc(alias = "MPI_Finalize", alias = "destroy_process_group")]
    #[track_caller]
    pub fn close(mut self) -> Result<()> {
        self.leave("close")
    }

    /// Calls `observer` as soon as this rank learns of the world's failure, before any call returns
    /// it. A launcher can so hear whom to blame even if the program then exits at once.
    ///
    /// The observer runs inside a call on this world, and must not block or panic.
    pub fn on_failure(&mut self, observer: impl FnOnce(&Error) + Send + Sync + 'static) {
        self.engine.on_failure(Box::new(observer));
    }

    /// The earlier name of [`on_failure`](Self::on_failure).
    #[doc(hidden)]
    pub fn __on_failure(&mut self, observer: impl FnOnce(&Error) + Send + Sync + 'static) {
        self.on_failure(observer);
    }

    pub(crate) fn start(mut transport: T, options: &Options, known: PeerLimits) -> Result<Self> {
        options.validate()?;
        let (rank, size) = (transport.rank(), transport.size());
        if rank >= size || size > MAX_RANKS {
            let message = format!(
                "the transport is rank {rank} of {size}, but a world has 1 to {MAX_RANKS} ranks, \
                 counted from 0"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let engine = Box::new(Engine::start(&mut transport, options, known));
        let scope = Scope::whole_world(rank, size);
        let (decoder, scratch) = Default::default();
        Ok(Self { transport, engine, decoder, scope, scratch, closed: false })
    }

    /// `what` completes "rank 3 …".
    pub(crate) fn fail(&mut self, what: impl Display) -> Error {
        self.engine.abort(&mut self.transport, what)
    }

    /// The world's failure, if a call has returned it to the program.
    pub(crate) fn known_failure(&self) -> Option<Error> {
        self.engine.failure().filter(|_| self.engine.has_told()).cloned()
    }

    #[track_caller]
    pub(crate) fn leave(&mut self, name: &'static str) -> Result<()> {
        self.closed = true;
        self.last_call(name).close()
    }

    #[track_caller]
    fn last_call(&mut self, name: &'static str) -> Call<'_> {
        let signature = Signature::of_message(self.scope.id(), 0, Element::BYTE);
        let request = Request { signature, name, location: Location::caller() };
        Call::begin(&mut self.engine, &mut self.transport, &mut self.decoder, request)
    }

    /// Runs a point-to-point call.
    #[inline]
    #[track_caller]
    fn call<R>(
        &mut self,
        name: &'static str,
        tag: u32,
        element: Element,
        work: impl FnOnce(&mut Call<'_>, &Scope) -> Result<R>,
    ) -> Result<R> {
        let signature = Signature::of_message(self.scope.id(), tag, element);
        let request = Request { signature, name, location: Location::caller() };
        Call::begin(&mut self.engine, &mut self.transport, &mut self.decoder, request)
            .run(|call| work(call, &self.scope))
    }

    #[inline]
    #[track_caller]
    fn collective<R>(
        &mut self,
        terms: Terms,
        work: impl FnOnce(&mut Round<'_, '_>, &mut Scratch) -> Result<R>,
    ) -> Result<R> {
        let scope = &mut self.scope;
        let root = terms.root.map_or(0, |root| scope.world_rank(root).unwrap_or(root));
        let signature = Signature {
            group: scope.id(),
            count: terms.count as u64,
            tag: root.try_into().unwrap_or(u32::MAX),
            sequence: scope.next_turn(),
            element: terms.element,
            collective: terms.kind as u16,
            op: terms.op.into(),
            padding: 0,
        };
        let request = Request { signature, name: "", location: Location::caller() };
        Call::begin(&mut self.engine, &mut self.transport, &mut self.decoder, request).run(|call| {
            if let Some(root) = terms.root {
                scope.resolve(call, "root", root)?;
            }
            work(&mut Round::new(call, scope), &mut self.scratch)
        })
    }
}

impl<T: Transport> Drop for World<T> {
    fn drop(&mut self) {
        if self.closed {
            return;
        }
        if std::thread::panicking() {
            self.fail("panicked");
        }
        // The peers hear of any failure, and nobody here is left to tell.
        let _ = self.leave("drop");
    }
}

impl<T: Transport> fmt::Debug for World<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("failure", &self.engine.failure())
            .finish_non_exhaustive()
    }
}

impl Terms {
    fn new(kind: Collective, element: Element) -> Self {
        Self { kind, element, count: 0, op: 0, root: None }
    }

    /// For a collective whose buffer has the same length on every rank.
    fn on<E: bytemuck::Pod>(kind: Collective, buffer: &[E]) -> Self {
        Self { count: buffer.len(), ..Self::new(kind, Element::of::<E>()) }
    }

    fn root(self, root: usize) -> Self {
        Self { root: Some(root), ..self }
    }
}
