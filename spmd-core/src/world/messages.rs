//! Point-to-point calls.

use std::time::Duration;

use bytemuck::{Pod, cast_slice};

use super::World;
use super::terms::{Terms, resolve};
use crate::endpoint::Deadline;
use crate::error::Result;
use crate::proto::{Call, Method, Pattern, RecvOp, SendOp};
use crate::transport::Transport;

/// A message that is waiting to be received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MPI_Status")]
pub struct Status {
    source: usize,
    tag: u32,
    bytes: u64,
}

impl Status {
    /// The rank that sent it.
    pub fn source(&self) -> usize {
        self.source
    }

    /// The tag that it was sent with.
    pub fn tag(&self) -> u32 {
        self.tag
    }

    /// Its length in bytes.
    #[doc(alias = "MPI_Get_count")]
    pub fn bytes(&self) -> usize {
        self.bytes.try_into().unwrap_or(usize::MAX)
    }
}

/// A rank out of range, a buffer that is too short, a message that is too large and a wrong element
/// type are refusals: the world carries on, and the message can still be received.
impl<T: Transport> World<T> {
    /// Sends a message, to this rank too, and returns when `data` may be reused.
    ///
    /// Within the receiver's [pending limits](crate::Options::max_pending) it does not wait for the
    /// receive. Past them, it waits until the receiver takes messages or asks for this one.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// let other = 1 - world.rank();
    /// world.send(other, 7, &[1.5, 2.5])?;
    /// assert_eq!(world.recv::<f64>(other, 7)?, [1.5, 2.5]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Send", alias = "MPI_Bsend")]
    #[track_caller]
    pub fn send<E: Pod>(&self, dest: usize, tag: u32, data: &[E]) -> Result<()> {
        self.call(Terms::of(&Method::Tagged("send"), tag).element::<E>(), |state, call| {
            state.send(call, self.resolve(call, "destination", dest)?, cast_slice(data))
        })
    }

    /// Receives the oldest message from `source` with this tag, whatever its length.
    #[doc(alias = "MPI_Recv")]
    #[track_caller]
    pub fn recv<E: Pod>(&self, source: usize, tag: u32) -> Result<Vec<E>> {
        Ok(self
            .receive_vector(Terms::of(&Method::Tagged("recv"), tag).element::<E>(), Some(source))?
            .1)
    }

    /// Receives into the start of `buffer`, and returns the number of elements.
    #[track_caller]
    pub fn recv_into<E: Pod>(&self, source: usize, tag: u32, buffer: &mut [E]) -> Result<usize> {
        self.call(Terms::of(&Method::Tagged("recv_into"), tag).element::<E>(), |state, call| {
            let op = RecvOp::for_slice(self.resolve(call, "source", source)?, buffer);
            Ok(state.receive(call, op, None)?.1 / size_of::<E>())
        })
    }

    /// Receives from whichever rank has a message with this tag, and says which. Ranks that have
    /// one take turns.
    ///
    /// When every other rank has left, it returns [`Left`](crate::ErrorKind::Left) without failing
    /// the world.
    #[doc(alias = "MPI_ANY_SOURCE")]
    #[track_caller]
    pub fn recv_any<E: Pod>(&self, tag: u32) -> Result<(usize, Vec<E>)> {
        self.receive_vector(Terms::of(&Method::Tagged("recv_any"), tag).element::<E>(), None)
    }

    /// Waits for a message from `source` with `tag`, where `None` means any, and leaves it to be
    /// received. When no rank can still send one, it returns [`Left`](crate::ErrorKind::Left)
    /// without failing the world.
    #[doc(alias = "MPI_Probe", alias = "MPI_ANY_TAG")]
    #[track_caller]
    pub fn probe(&self, source: Option<usize>, tag: Option<u32>) -> Result<Status> {
        loop {
            if let Some(status) =
                self.look(&Method::Named("probe"), source, tag, Deadline::Never)?
            {
                return Ok(status);
            }
        }
    }

    /// As [`probe`](Self::probe), but it never waits. It too returns
    /// [`Left`](crate::ErrorKind::Left) once every rank that could send such a message has left.
    #[doc(alias = "MPI_Iprobe")]
    #[track_caller]
    pub fn try_probe(&self, source: Option<usize>, tag: Option<u32>) -> Result<Option<Status>> {
        self.look(&Method::Named("try_probe"), source, tag, Deadline::Now)
    }

    /// As [`probe`](Self::probe), but it gives `None` if no such message has come within `limit`,
    /// or none can. The world stays sound, and its own timeout does not apply.
    #[track_caller]
    pub fn probe_timeout(
        &self,
        source: Option<usize>,
        tag: Option<u32>,
        limit: Duration,
    ) -> Result<Option<Status>> {
        self.look(&Method::Named("probe_timeout"), source, tag, Deadline::In(limit))
    }

    /// Sends and receives at once, so it works at any size however full the limits are. `None`
    /// skips that half. Returns the number of elements received.
    ///
    /// If the receive is refused, the send has still happened.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// // Shift to the right. The last rank sends nothing, and the first receives nothing.
    /// let (rank, mut from_left) = (world.rank(), [0]);
    /// let right = Some(rank + 1).filter(|&right| right < world.size());
    /// world.send_recv(right, rank.checked_sub(1), 0, &[rank + 1], &mut from_left)?;
    /// assert_eq!(from_left, [rank]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Sendrecv", alias = "MPI_PROC_NULL")]
    #[track_caller]
    pub fn send_recv<E: Pod>(
        &self,
        dest: impl Into<Option<usize>>,
        source: impl Into<Option<usize>>,
        tag: u32,
        data: &[E],
        buffer: &mut [E],
    ) -> Result<usize> {
        let (dest, source) = (dest.into(), source.into());
        self.call(Terms::of(&Method::Tagged("send_recv"), tag).element::<E>(), |state, call| {
            let dest = dest.map(|dest| self.resolve(call, "destination", dest)).transpose()?;
            let source = source.map(|source| self.resolve(call, "source", source)).transpose();
            let receive =
                source.clone().ok().flatten().map(|source| RecvOp::for_slice(source, buffer));
            let send = dest.map(|dest| SendOp::new(dest, cast_slice(data)));
            let (_, bytes) = state.send_and_receive(call, send, receive)?;
            source.map(|_| bytes / size_of::<E>())
        })
    }

    /// The world's number for a rank that the program has named as its `role`.
    #[inline]
    pub(super) fn resolve(&self, call: &Call, role: &str, rank: usize) -> Result<usize> {
        resolve(call, &self.handle.group, role, rank)
    }

    /// Also gives the source: for a receive from any rank as the group numbers it, and otherwise as
    /// the whole world does.
    #[inline]
    #[track_caller]
    pub(super) fn receive_vector<E: Pod>(
        &self,
        terms: Terms,
        source: Option<usize>,
    ) -> Result<(usize, Vec<E>)> {
        let mut elements = Vec::new();
        let (source, _) = self.call(terms, |state, call| {
            let source = source.map(|source| self.resolve(call, "source", source)).transpose()?;
            let any_of = source.is_none().then_some(&self.handle.group);
            state.receive(call, RecvOp::for_vector(source, &mut elements), any_of)
        })?;
        Ok((source, elements))
    }

    #[track_caller]
    fn look(
        &self,
        method: &'static Method,
        source: Option<usize>,
        tag: Option<u32>,
        deadline: Deadline,
    ) -> Result<Option<Status>> {
        self.call(Terms::of(method, tag.unwrap_or_default()), |state, call| {
            let source = source.map(|source| self.resolve(call, "source", source)).transpose()?;
            let group = &self.handle.group;
            let found =
                state.probe(call, group, Pattern { group: group.id(), source, tag }, deadline)?;
            Ok(found.map(|found| Status {
                source: found.source,
                tag: found.tag,
                bytes: found.bytes,
            }))
        })
    }
}
