//! Point-to-point calls.

use std::time::Duration;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::terms::{Terms, resolve};
use super::{World, run};
use crate::driver::{self, Awaited, Driver, Gate, One, Outgoing, Patience};
use crate::error::Result;
use crate::group::Group;
use crate::proto::{Call, Length, Method, Pattern, RecvOp, Sink};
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
    pub fn send<E: Pod>(&mut self, dest: usize, tag: u32, data: &[E]) -> Result<()> {
        self.call(Terms::of(&Method::Tagged("send"), tag).element::<E>(), |driver, call| {
            send(driver, call, dest, cast_slice(data))
        })
    }

    /// Receives the oldest message from `source` with this tag, whatever its length.
    #[doc(alias = "MPI_Recv")]
    #[track_caller]
    pub fn recv<E: Pod>(&mut self, source: usize, tag: u32) -> Result<Vec<E>> {
        self.call(Terms::of(&Method::Tagged("recv"), tag).element::<E>(), |driver, call| {
            Ok(recv(driver, call, Some(resolve(call, "source", source)?))?.1)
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
        self.call(Terms::of(&Method::Tagged("recv_into"), tag).element::<E>(), |driver, call| {
            let mut op = into_slice(call.0, resolve(call, "source", source)?, buffer);
            driver::recv(driver, call, One(&mut op, Sink::Copy(cast_slice_mut(buffer))))?;
            Ok(op.outcome()?.1 / size_of::<E>())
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
        self.call(Terms::of(&Method::Tagged("recv_any"), tag).element::<E>(), |driver, call| {
            let (source, elements) = recv(driver, call, None)?;
            Ok((driver.source_in(call.1, source)?, elements))
        })
    }

    /// Waits for a message from `source` with `tag`, where `None` means any, and leaves it to be
    /// received. When no rank can still send one, it returns [`Left`](crate::ErrorKind::Left)
    /// without failing the world.
    #[doc(alias = "MPI_Probe", alias = "MPI_ANY_TAG")]
    #[track_caller]
    pub fn probe(&mut self, source: Option<usize>, tag: Option<u32>) -> Result<Status> {
        loop {
            if let Some(status) =
                self.look(&Method::Named("probe"), source, tag, Patience::Unlimited)?
            {
                return Ok(status);
            }
        }
    }

    /// As [`probe`](Self::probe), but it never waits. It too returns
    /// [`Left`](crate::ErrorKind::Left) once every rank that could send such a message has left.
    #[doc(alias = "MPI_Iprobe")]
    #[track_caller]
    pub fn try_probe(&mut self, source: Option<usize>, tag: Option<u32>) -> Result<Option<Status>> {
        self.look(&Method::Named("try_probe"), source, tag, Patience::None)
    }

    /// As [`probe`](Self::probe), but it gives `None` if no such message has come within `limit`,
    /// or none can. The world stays sound, and its own timeout does not apply.
    #[track_caller]
    pub fn probe_timeout(
        &mut self,
        source: Option<usize>,
        tag: Option<u32>,
        limit: Duration,
    ) -> Result<Option<Status>> {
        self.look(&Method::Named("probe_timeout"), source, tag, Patience::For(limit))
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
        self.call(Terms::of(&Method::Tagged("send_recv"), tag).element::<E>(), |driver, call| {
            let send =
                dest.map(|dest| outgoing(driver, call, dest, cast_slice(data))).transpose()?;
            let source = source.map(|source| resolve(call, "source", source)).transpose();
            let mut op =
                source.clone().ok().flatten().map(|source| into_slice(call.0, source, buffer));
            let receive = op.as_mut().map(|op| One(op, Sink::Copy(cast_slice_mut(buffer))));
            match (&send, receive) {
                (Some(send), Some(receive)) => driver::swap(driver, call, send, receive)?,
                (None, Some(receive)) => driver::recv(driver, call, receive)?,
                (Some(send), None) => driver::send(driver, call, send)?,
                (None, None) => driver.check_once()?,
            }
            source?;
            op.map_or(Ok(0), |op| Ok(op.outcome()?.1 / size_of::<E>()))
        })
    }

    #[track_caller]
    fn look(
        &mut self,
        method: &'static Method,
        source: Option<usize>,
        tag: Option<u32>,
        patience: Patience,
    ) -> Result<Option<Status>> {
        run(
            &mut *self.driver,
            &self.group,
            Terms::of(method, tag.unwrap_or_default()),
            |driver, call| {
                let source = source.map(|source| resolve(call, "source", source)).transpose()?;
                let pattern = Pattern { group: call.1.id(), source, tag };
                let Some(found) =
                    driver::probe(driver, call, pattern, (patience, &mut self.polling))?
                else {
                    return Ok(None);
                };
                let source = driver.source_in(call.1, found.source)?;
                Ok(Some(Status { source, tag: found.tag, bytes: found.bytes }))
            },
        )
    }
}

#[inline(always)]
pub(super) fn send(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    dest: usize,
    bytes: &[u8],
) -> Result<()> {
    let message = outgoing(driver, call, dest, bytes)?;
    driver::send(driver, call, &message)
}

/// The source is a rank of the whole world, here and in the result.
#[inline]
pub(super) fn recv<E: Pod>(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    source: Option<usize>,
) -> Result<(usize, Vec<E>)> {
    let mut op = RecvOp::new(*call.0, source, Length::AtMost(u64::MAX), size_of::<E>());
    let mut elements = Vec::new();
    driver::recv(driver, call, One(&mut op, Sink::Append(&mut elements)))?;
    Ok((op.outcome()?.0, elements))
}

#[inline(always)]
fn into_slice<E: Pod>(call: &Call, source: usize, buffer: &[E]) -> RecvOp {
    RecvOp::new(*call, Some(source), Length::AtMost(size_of_val(buffer) as u64), size_of::<E>())
}

#[inline(always)]
fn outgoing<'a>(
    driver: &mut Driver<'_>,
    call: (&Call, &Group),
    dest: usize,
    bytes: &'a [u8],
) -> Result<Outgoing<'a>> {
    let dest = resolve(call, "destination", dest)?;
    if driver.engine().peers().is_starting(dest) {
        Gate::new(call, Awaited::Limits(dest)).pass(driver)?;
    }
    driver.engine().check_length(call.0, dest, bytes.len())?;
    Ok(Outgoing::new(dest, bytes))
}
