//! A collective call in progress: its ranks, and the steps that it can take among them.

use std::fmt::Display;
use std::ops::Deref;

use arrayvec::ArrayVec;
use bytemuck::Pod;

use super::exchange::Exchange;
use crate::driver::{Awaited, BATCH, Incoming, Outgoing, Target};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::hosts::Hosts;
use crate::placement::Placement;
use crate::proto::{Append, Call, Combine, Length, Side};

pub(crate) struct Context<'a, X> {
    exchange: &'a mut X,
    ranks: Ranks<'a>,
}

/// The ranks that an algorithm runs among: a group, or some of its ranks.
#[derive(Clone, Copy)]
pub(crate) struct Ranks<'a> {
    call: &'a Call,
    group: &'a Group,
    /// Ranks of the group. Empty where all take part.
    subset: &'a [usize],
    pub(super) rank: usize,
    pub(super) size: usize,
    max_message: u64,
}

/// Working memory that a world keeps between calls. No algorithm asks for more than a few MiB, or
/// for more than one element per rank where that is larger.
#[derive(Default)]
pub(crate) struct Scratch(Vec<u8>);

impl Scratch {
    /// With any contents.
    #[inline]
    pub(super) fn bytes(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            self.0 = vec![0; len];
        }
        &mut self.0[..len]
    }
}

impl<'a, X> Deref for Context<'a, X> {
    type Target = Ranks<'a>;

    #[inline]
    fn deref(&self) -> &Ranks<'a> {
        &self.ranks
    }
}

impl<'a, X: Exchange> Context<'a, X> {
    #[inline]
    pub(crate) fn new(
        exchange: &'a mut X,
        (call, group): (&'a Call, &'a Group),
        max_message: u64,
    ) -> Self {
        let (rank, size) = (group.rank(), group.size());
        Self { exchange, ranks: Ranks { call, group, subset: &[], rank, size, max_message } }
    }

    /// The same call among these ranks of the group, if this rank is one of them.
    pub(super) fn among<'b>(&'b mut self, subset: &'b [usize]) -> Option<Context<'b, X>> {
        let rank = subset.iter().position(|&rank| rank == self.group.rank())?;
        Some(Context {
            ranks: Ranks { subset, rank, size: subset.len(), ..self.ranks },
            exchange: self.exchange,
        })
    }

    /// The group's hosts, if an algorithm can gain by them.
    #[inline]
    pub(super) async fn hosts(&mut self) -> Result<Option<&'a Hosts>> {
        if self.lacks_placement() {
            self.wait_for(Awaited::Places).await?;
        }
        Ok(self.ranks.group.placement().get().and_then(Placement::hosts))
    }

    /// It repeats the wait of `hosts`, because one more level of `async` slows short collectives.
    #[inline]
    pub(super) async fn is_crowded(&mut self) -> Result<bool> {
        if self.lacks_placement() {
            self.wait_for(Awaited::Places).await?;
        }
        Ok(matches!(self.group.placement().get(), Some(Placement::Crowded)))
    }

    /// Two ranks have nothing to gain by it.
    #[inline]
    fn lacks_placement(&self) -> bool {
        self.size > 2 && self.group.placement().get().is_none()
    }

    #[inline]
    pub(super) fn op(&mut self) -> &mut dyn Combine {
        self.exchange.op()
    }

    #[inline]
    pub(super) async fn wait_for(&mut self, awaited: Awaited) -> Result<()> {
        self.exchange.wait_for((self.ranks.call, self.ranks.group), awaited).await
    }

    #[inline(always)]
    pub(super) fn step<A: Append>(
        &mut self,
        sends: &[Outgoing<'_>],
        recvs: &mut [Incoming<'_, A>],
    ) -> impl Future<Output = Result<()>> {
        self.exchange.step((self.ranks.call, self.ranks.group), sends, recvs)
    }

    #[inline(always)]
    pub(super) fn send(&mut self, messages: &[Outgoing<'_>]) -> impl Future<Output = Result<()>> {
        self.step::<Vec<u8>>(messages, &mut [])
    }

    /// Sends `part(rank)` to every other rank that has one, and receives into `places`, which go
    /// round the ring from the next rank. So each rank starts with its neighbours, and none is
    /// everybody's first.
    pub(super) async fn with_all<'s, 'r, P, A: Append + 'r>(
        &mut self,
        part: impl Fn(usize) -> Option<&'s [u8]>,
        mut places: impl Iterator<Item = P>,
        receive: impl Fn(&Ranks<'_>, usize, P) -> Option<Incoming<'r, A>>,
    ) -> Result<()> {
        for first in (1..self.size).step_by(BATCH) {
            let (mut sends, mut recvs) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
            for distance in first..self.size.min(first + BATCH) {
                let (dest, source) = (self.behind(distance), self.ahead(distance));
                sends.extend(part(dest).map(|bytes| self.to(dest, bytes)));
                recvs.extend(places.next().and_then(|place| receive(self, source, place)));
            }
            self.step(&sends, &mut recvs).await?;
        }
        Ok(())
    }
}

impl Ranks<'_> {
    /// The world's number for one of these ranks.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> usize {
        self.group.member(self.subset.get(rank).copied().unwrap_or(rank))
    }

    /// This rank of the whole world, and its call.
    #[cfg(feature = "serde")]
    pub(crate) fn call(&self) -> (usize, &Call) {
        (self.member(self.rank), self.call)
    }

    /// An error in the call's own arguments.
    pub(crate) fn invalid(&self, problem: impl Display) -> Error {
        self.call.invalid(self.member(self.rank), problem)
    }

    /// The bytes of the buffer whose length the call has announced.
    pub(crate) fn whole<'b, E: Pod>(&self, buffer: &'b mut [E]) -> Result<&'b mut [u8]> {
        match buffer.len() as u64 == self.call.signature.count {
            true => Ok(bytemuck::cast_slice_mut(buffer)),
            false => Err(self.call.changed_buffer(self.member(self.rank))),
        }
    }

    #[inline]
    pub(crate) fn check_blocks(&self, which: &str, len: usize, block: usize) -> Result<()> {
        if block.checked_mul(self.size) == Some(len) {
            return Ok(());
        }
        let size = self.size;
        Err(self.invalid(format_args!(
            "the {which} has {len} elements; it must be {size} blocks of {block}"
        )))
    }

    pub(super) fn check_parts(&self, parts: usize) -> Result<()> {
        if parts == self.size {
            return Ok(());
        }
        let (how, size) = (if parts < self.size { "only" } else { "at least" }, self.size);
        Err(self.invalid(format_args!(
            "passed {how} {parts} parts; it must pass one for each of {size} ranks"
        )))
    }

    /// A part that its receiver has to allocate is a message, as far as `max_message` goes.
    pub(super) fn check_part(&self, owner: usize, bytes: u64) -> Result<()> {
        if bytes > self.max_message {
            return Err(Error::too_large(
                self.member(owner),
                bytes,
                self.member(self.rank),
                self.max_message,
            ));
        }
        Ok(())
    }

    pub(super) fn any_part(&self) -> Length {
        Length::AtMost(self.max_message)
    }

    /// The rank that is `distance` places further round the ring, for a distance up to the size.
    #[inline]
    pub(super) fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    #[inline]
    pub(super) fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    /// 1, 2, 4 and so on, below the size.
    #[inline]
    pub(super) fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    #[inline]
    pub(super) fn to<'b>(&self, rank: usize, bytes: &'b [u8]) -> Outgoing<'b> {
        Outgoing::new(self.member(rank), bytes)
    }

    #[inline]
    pub(super) fn copy_from<'b>(&self, rank: usize, buffer: &'b mut [u8]) -> Incoming<'b> {
        let length = Length::Exactly(buffer.len() as u64);
        Incoming::new(self.member(rank), Target::Copy(buffer), length)
    }

    /// Combines what `rank` sends into `buffer`, with the lower rank's on the left.
    #[inline]
    pub(super) fn fold_from<'b>(&self, rank: usize, buffer: &'b mut [u8]) -> Incoming<'b> {
        let length = Length::Exactly(buffer.len() as u64);
        Incoming::new(self.member(rank), Target::Fold(buffer, self.side_of(rank)), length)
    }

    pub(super) fn append_from<'b, A: Append>(
        &self,
        rank: usize,
        to: &'b mut A,
        length: Length,
    ) -> Incoming<'b, A> {
        Incoming::new(self.member(rank), Target::Append(to), length)
    }

    #[inline]
    pub(super) fn side_of(&self, rank: usize) -> Side {
        if rank < self.rank { Side::Left } else { Side::Right }
    }

    /// Of items in rank order, this rank's, and the others' in the order that `with_all` takes.
    pub(super) fn split<'b, P>(
        &self,
        items: &'b mut [P],
    ) -> (&'b mut P, impl Iterator<Item = &'b mut P> + use<'b, P>) {
        let (below, rest) = items.split_at_mut(self.rank);
        let (own, above) = rest.split_at_mut(1);
        (&mut own[0], above.iter_mut().chain(below))
    }
}
