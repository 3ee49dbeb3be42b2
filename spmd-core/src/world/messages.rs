//! Point-to-point calls.

use bytemuck::{Pod, cast_slice};

use super::{Scope, World};
use crate::engine::{Call, Incoming, Outgoing, Pattern, Sink};
use crate::wire::Element;
use crate::{Error, Result, Transport};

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
    #[doc(alias = "MPI_Send", alias = "MPI_Bsend", alias = "MPI_Isend")]
    #[track_caller]
    pub fn send<E: Pod>(&mut self, dest: usize, tag: u32, data: &[E]) -> Result<()> {
        self.call("send", tag, Element::of::<E>(), |call, scope| {
            send(call, scope, dest, cast_slice(data))
        })
    }

    /// Receives the oldest message from `source` with this tag, whatever its length.
    #[doc(alias = "MPI_Recv")]
    #[track_caller]
    pub fn recv<E: Pod>(&mut self, source: usize, tag: u32) -> Result<Vec<E>> {
        self.call("recv", tag, Element::of::<E>(), |call, scope| {
            let source = scope.resolve(call, "source", source)?;
            recv(call, source)
        })
    }

    /// Receives into the start of `buffer`, and returns the number of elements.
    #[track_caller]
    pub fn recv_into<E: Pod>(
        &mut self,
        source: usize,
        tag: u32,
        buffer: &mut [E],
    ) -> Result<usize> {
        self.call("recv_into", tag, Element::of::<E>(), |call, scope| {
            let mut message = Incoming::into_slice(scope.resolve(call, "source", source)?, buffer);
            call.recv(&mut message)?;
            Ok(message.outcome()? / size_of::<E>())
        })
    }

    /// Receives from whichever rank has a message with this tag, and says which. Ranks that have
    /// one take turns.
    ///
    /// When every other rank has left, it returns [`Left`](crate::ErrorKind::Left) without failing
    /// the world.
    #[doc(alias = "MPI_ANY_SOURCE")]
    #[track_caller]
    pub fn recv_any<E: Pod>(&mut self, tag: u32) -> Result<(usize, Vec<E>)> {
        self.call("recv_any", tag, Element::of::<E>(), |call, scope| {
            let Status { source, .. } = wait_for(call, scope, None, Some(tag))?;
            Ok((source, recv(call, scope.member(source))?))
        })
    }

    /// Waits for a message from `source` with `tag`, where `None` means any, and leaves it to be
    /// received. When no rank can still send one, it returns [`Left`](crate::ErrorKind::Left)
    /// without failing the world.
    #[doc(alias = "MPI_Probe", alias = "MPI_ANY_TAG")]
    #[track_caller]
    pub fn probe(&mut self, source: Option<usize>, tag: Option<u32>) -> Result<Status> {
        self.call("probe", tag.unwrap_or_default(), Element::BYTE, |call, scope| {
            wait_for(call, scope, source, tag)
        })
    }

    /// As [`probe`](Self::probe), but it never waits.
    #[doc(alias = "MPI_Iprobe")]
    #[track_caller]
    pub fn try_probe(&mut self, source: Option<usize>, tag: Option<u32>) -> Result<Option<Status>> {
        self.call("try_probe", 0, Element::BYTE, |call, scope| {
            look(call, scope, source, tag, false)
        })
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
        &mut self,
        dest: impl Into<Option<usize>>,
        source: impl Into<Option<usize>>,
        tag: u32,
        data: &[E],
        buffer: &mut [E],
    ) -> Result<usize> {
        let (dest, source) = (dest.into(), source.into());
        self.call("send_recv", tag, Element::of::<E>(), |call, scope| {
            let mut send =
                dest.map(|dest| outgoing(call, scope, dest, cast_slice(data))).transpose()?;
            let source = source.map(|source| scope.resolve(call, "source", source)).transpose();
            let mut recv =
                source.clone().ok().flatten().map(|source| Incoming::into_slice(source, buffer));
            call.exchange(send.as_mut_slice(), recv.as_mut_slice())?;
            source?;
            Ok(recv.map_or(Ok(0), |recv| recv.outcome())? / size_of::<E>())
        })
    }
}

#[inline]
pub(super) fn send(call: &mut Call<'_>, scope: &Scope, dest: usize, bytes: &[u8]) -> Result<()> {
    let mut message = outgoing(call, scope, dest, bytes)?;
    call.send(&mut message)
}

/// `source` is a rank of the whole world.
pub(super) fn recv<E: Pod>(call: &mut Call<'_>, source: usize) -> Result<Vec<E>> {
    let mut elements = Vec::new();
    let mut message = Incoming::at_most(source, Sink::Append(&mut elements), u64::MAX);
    call.recv(&mut message)?;
    message.outcome()?;
    Ok(elements)
}

#[inline]
fn outgoing<'a>(
    call: &mut Call<'_>,
    scope: &Scope,
    dest: usize,
    bytes: &'a [u8],
) -> Result<Outgoing<'a>> {
    let dest = scope.resolve(call, "destination", dest)?;
    call.check_length(dest, bytes.len())?;
    Ok(Outgoing::new(dest, bytes))
}

fn wait_for(
    call: &mut Call<'_>,
    scope: &Scope,
    source: Option<usize>,
    tag: Option<u32>,
) -> Result<Status> {
    loop {
        if let Some(status) = look(call, scope, source, tag, true)? {
            return Ok(status);
        }
    }
}

fn look(
    call: &mut Call<'_>,
    scope: &Scope,
    source: Option<usize>,
    tag: Option<u32>,
    wait: bool,
) -> Result<Option<Status>> {
    let source = source.map(|source| scope.resolve(call, "source", source)).transpose()?;
    let pattern = Pattern { group: scope.id(), members: scope.members(), source, tag };
    let Some(found) = call.probe(&pattern, wait)? else { return Ok(None) };
    match scope.local_rank(found.source) {
        Some(source) => Ok(Some(Status { source, tag: found.tag, bytes: found.bytes })),
        None => {
            Err(call.fail(Error::protocol(found.source, "a message in a group that it is not in")))
        }
    }
}
