//! The algorithms of the collectives, one to a file, on bytes and in the ranks of a group.
//!
//! Each is a sequence of exchanges that every rank works out for itself from the call's signature.
//! A rank finishes one exchange before it starts the next, and two partners meet in the same order,
//! so the earliest unfinished exchange can always finish.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod barrier;
mod broadcast;
mod bundle;
mod columns;
mod exact_sum;
mod gather;
mod reduce;
mod scan;
mod scatter;

use std::fmt::Display;

use arrayvec::ArrayVec;
pub(crate) use exact_sum::ExactSum;
pub(crate) use scan::Prefix;

use crate::engine::{Call, Combine, Incoming, Outgoing, Side, Sink};
use crate::world::Scope;
use crate::{Error, Result};

/// How many peers one exchange deals with at most, which keeps a poll's work independent of the
/// number of ranks.
const BATCH: usize = 16;

/// A collective call in progress.
pub(crate) struct Round<'a, 'w> {
    call: &'a mut Call<'w>,
    scope: &'a Scope,
    rank: usize,
    size: usize,
}

/// Working memory that a world keeps between calls. No algorithm asks for more than a few MiB, or
/// for more than one element per rank where that is larger.
#[derive(Default)]
pub(crate) struct Scratch(Vec<u8>);

impl Scratch {
    /// With any contents.
    fn bytes(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            self.0 = vec![0; len];
        }
        &mut self.0[..len]
    }
}

impl<'a, 'w> Round<'a, 'w> {
    #[inline]
    pub(crate) fn new(call: &'a mut Call<'w>, scope: &'a Scope) -> Self {
        Self { call, scope, rank: scope.rank(), size: scope.size() }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn call(&self) -> &Call<'w> {
        self.call
    }

    /// The world's number for a rank of the group.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> usize {
        self.scope.member(rank)
    }

    pub(crate) fn invalid(&self, problem: impl Display) -> Error {
        self.call.invalid(problem)
    }

    pub(crate) fn check_blocks(&self, which: &str, len: usize, block: usize) -> Result<()> {
        if block.checked_mul(self.size) == Some(len) {
            return Ok(());
        }
        let size = self.size;
        Err(self.invalid(format_args!(
            "the {which} has {len} elements; it must be {size} blocks of {block}"
        )))
    }

    pub(crate) fn check_parts(&self, parts: usize) -> Result<()> {
        if parts == self.size {
            return Ok(());
        }
        let (how, size) = (if parts < self.size { "only" } else { "at least" }, self.size);
        Err(self.invalid(format_args!(
            "passed {how} {parts} parts; it must pass one for each of {size} ranks"
        )))
    }

    /// The rank that is `distance` places further round the ring, for a distance up to the size.
    #[inline]
    fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    #[inline]
    fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    /// 1, 2, 4 and so on, below the size.
    #[inline]
    fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    #[inline]
    fn to<'b>(&self, rank: usize, bytes: &'b [u8]) -> Outgoing<'b> {
        Outgoing::new(self.member(rank), bytes)
    }

    #[inline]
    fn copy_from<'b>(&self, rank: usize, buffer: &'b mut [u8]) -> Incoming<'b> {
        let bytes = buffer.len() as u64;
        Incoming::exactly(self.member(rank), Sink::Copy(buffer), bytes)
    }

    /// Combines what `rank` sends into `buffer`, with the lower rank's on the left.
    #[inline]
    fn fold_from<'b>(
        &self,
        rank: usize,
        buffer: &'b mut [u8],
        op: &'b mut dyn Combine,
    ) -> Incoming<'b> {
        let (bytes, side) = (buffer.len() as u64, self.side_of(rank));
        Incoming::exactly(self.member(rank), Sink::Fold(buffer, op, side), bytes)
    }

    #[inline]
    fn side_of(&self, rank: usize) -> Side {
        if rank < self.rank { Side::Left } else { Side::Right }
    }

    #[inline]
    fn send(&mut self, mut message: Outgoing<'_>) -> Result<()> {
        self.call.send(&mut message)
    }

    #[inline]
    fn recv(&mut self, mut message: Incoming<'_>) -> Result<()> {
        self.call.recv(&mut message)
    }

    #[inline]
    fn swap(
        &mut self,
        mut send: Option<Outgoing<'_>>,
        mut recv: Option<Incoming<'_>>,
    ) -> Result<()> {
        self.call.exchange(send.as_mut_slice(), recv.as_mut_slice())
    }

    /// Sends `part(rank)` to every other rank that has one, and receives into `places`, which are
    /// in rank order. Each rank starts with its neighbours, so that none is everybody's first.
    fn with_all<'s, 'r, P>(
        &mut self,
        part: impl Fn(usize) -> Option<&'s [u8]>,
        (below, above): (impl Iterator<Item = P>, impl Iterator<Item = P>),
        mut receive: impl FnMut(&Self, usize, P) -> Option<Incoming<'r>>,
    ) -> Result<()> {
        let mut places = above.chain(below);
        for first in (1..self.size).step_by(BATCH) {
            let (mut sends, mut recvs) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
            for distance in first..self.size.min(first + BATCH) {
                let (dest, source) = (self.behind(distance), self.ahead(distance));
                sends.extend(part(dest).map(|bytes| self.to(dest, bytes)));
                recvs.extend(places.next().and_then(|place| receive(self, source, place)));
            }
            self.call.exchange(&mut sends, &mut recvs)?;
        }
        Ok(())
    }

    /// The items of the ranks below this one, and of those above, for `with_all`.
    fn others<'b, P>(
        &self,
        items: &'b mut [P],
    ) -> (std::slice::IterMut<'b, P>, std::slice::IterMut<'b, P>) {
        let (below, rest) = items.split_at_mut(self.rank);
        (below.iter_mut(), rest[1..].iter_mut())
    }

    /// As `with_all`, with nothing to receive.
    fn send_to_all<'s>(&mut self, part: impl Fn(usize) -> Option<&'s [u8]>) -> Result<()> {
        self.with_all(part, (std::iter::empty(), std::iter::empty()), |_, _, ()| None)
    }
}
