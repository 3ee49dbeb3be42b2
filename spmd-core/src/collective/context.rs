//! A collective call in progress: its ranks, and the steps that it can take among them.

use std::fmt::Display;
use std::ops::Deref;

use arrayvec::ArrayVec;

use crate::error::{Error, Result};
use crate::group::Group;
use crate::hosts::Hosts;
use crate::placement::Placement;
use crate::proto::{Append, Call, Combine, Length, RecvOp, SendOp, Side, Sink};
use crate::wire::MAX_RANKS;
use crate::work::{Gate, suspend};

/// The most messages that a step sends, and receives: as many as a binomial tree has children.
/// It keeps the work of a poll independent of the number of ranks.
pub(super) const BATCH: usize = MAX_RANKS.ilog2() as usize;

/// How many ranks read one copy of a payload in shared memory. Their sender tells them one by one.
pub(super) const READERS: usize = 8;

pub(crate) struct Context<'a> {
    ranks: Ranks<'a>,
    op: &'a mut dyn Combine,
}

/// A message that a step is to receive, from a rank of the whole world.
pub(super) struct Incoming<'b> {
    source: usize,
    target: Target<'b>,
    length: Length,
}

enum Target<'b> {
    Copy(&'b mut [u8]),
    /// Combined into the buffer by the call's operator, with the message on that side. A step has
    /// at most one of these.
    Fold(&'b mut [u8], Side),
    Append(&'b mut dyn Append),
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

impl<'a> Deref for Context<'a> {
    type Target = Ranks<'a>;

    #[inline]
    fn deref(&self) -> &Ranks<'a> {
        &self.ranks
    }
}

impl<'a> Context<'a> {
    #[inline]
    pub(crate) fn new(
        call: &'a Call,
        group: &'a Group,
        op: &'a mut dyn Combine,
        max_message: u64,
    ) -> Self {
        let (rank, size) = (group.rank(), group.size());
        Self { ranks: Ranks { call, group, subset: &[], rank, size, max_message }, op }
    }

    #[inline]
    pub(crate) fn group(&self) -> &'a Group {
        self.ranks.group
    }

    /// The same call among these ranks of the group, if this rank is one of them.
    pub(super) fn among<'b>(&'b mut self, subset: &'b [usize]) -> Option<Context<'b>> {
        let rank = subset.iter().position(|&rank| rank == self.group.rank())?;
        Some(Context {
            ranks: Ranks { subset, rank, size: subset.len(), ..self.ranks },
            op: self.op,
        })
    }

    /// The group's hosts, if an algorithm can gain by them.
    #[inline(always)]
    pub(super) async fn hosts(&self) -> Option<&'a Hosts> {
        // Two ranks have nothing to gain by it.
        if self.size > 2 && self.group.placement().get().is_none() {
            suspend(|step| step.gate(Gate::Places)).await;
        }
        self.ranks.group.placement().get().and_then(Placement::hosts)
    }

    #[inline]
    pub(super) fn op(&mut self) -> &mut dyn Combine {
        self.op
    }

    /// Moves all these messages at once: at most one to and one from each rank, and [`BATCH`] each way.
    #[inline(always)]
    pub(super) fn step<'s>(
        &'s mut self,
        sends: &'s [SendOp<'s>],
        receives: &'s mut [Incoming<'_>],
    ) -> impl Future<Output = ()> {
        let mut op: Option<&'s mut dyn Combine> = Some(&mut *self.op);
        suspend(
            #[inline(always)]
            move |step| {
                for send in sends {
                    step.send(send.clone());
                }
                for Incoming { source, target, length } in receives {
                    let (unit, sink) = match target {
                        Target::Copy(buffer) => (1, Sink::Copy(buffer)),
                        Target::Fold(buffer, side) => {
                            let op = op.take().expect("a step folds one message");
                            (op.unit(), Sink::Fold(buffer, op, *side))
                        }
                        Target::Append(vector) => (vector.unit(), Sink::Append(&mut **vector)),
                    };
                    step.receive(RecvOp::new(Some(*source), sink, *length, unit));
                }
            },
        )
    }

    #[inline(always)]
    pub(super) fn send<'s>(&'s mut self, messages: &'s [SendOp<'s>]) -> impl Future<Output = ()> {
        suspend(
            #[inline(always)]
            move |step| messages.iter().for_each(|send| step.send(send.clone())),
        )
    }

    /// Sends `part(rank)` to every other rank that has one, and receives into `places`, which go
    /// round the ring from the next rank. So each rank starts with its neighbours, and none is
    /// everybody's first.
    pub(super) async fn with_all<'s, 'r, P>(
        &mut self,
        part: impl Fn(usize) -> Option<&'s [u8]>,
        mut places: impl Iterator<Item = P>,
        receive: impl Fn(&Ranks<'_>, usize, P) -> Option<Incoming<'r>>,
    ) {
        for first in (1..self.size).step_by(BATCH) {
            let (mut sends, mut recvs) = (ArrayVec::<_, BATCH>::new(), ArrayVec::<_, BATCH>::new());
            for distance in first..self.size.min(first + BATCH) {
                let (dest, source) = (self.behind(distance), self.ahead(distance));
                sends.extend(part(dest).map(|bytes| self.to(dest, bytes)));
                recvs.extend(places.next().and_then(|place| receive(self, source, place)));
            }
            self.step(&sends, &mut recvs).await;
        }
    }
}

impl Ranks<'_> {
    /// The world's number for one of these ranks.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> usize {
        self.group.member(self.subset.get(rank).copied().unwrap_or(rank))
    }

    /// Whether these ranks share memory, where a payload for several is copied once or not at all.
    /// [`hosts`](Context::hosts) must have been awaited.
    #[inline]
    pub(super) fn share_memory(&self) -> bool {
        self.size > 2 && self.group.placement().get().is_some_and(|it| it.share_memory(self.subset))
    }

    /// Whether the whole group takes turns on a few cores. [`hosts`](Context::hosts) must have been awaited.
    pub(super) fn is_crowded(&self) -> bool {
        self.size > 2 && self.group.placement().get().is_some_and(Placement::is_crowded)
    }

    /// An error in the call's own arguments.
    pub(crate) fn invalid(&self, problem: impl Display) -> Error {
        self.call.invalid(self.member(self.rank), problem)
    }

    pub(super) fn out_of_memory(&self, bytes: u64) -> Error {
        self.call.out_of_memory(self.member(self.rank), bytes)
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

    pub(super) fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        if rank < self.size {
            return Ok(());
        }
        let last = self.size - 1;
        Err(self.invalid(format_args!("{role} {rank} is out of range: the ranks are 0 to {last}")))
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

    /// How many places round the ring it is from one rank to another.
    pub(super) fn distance(&self, from: usize, to: usize) -> usize {
        if to >= from { to - from } else { to + self.size - from }
    }

    /// 1, 2, 4 and so on, below the size.
    #[inline]
    pub(super) fn doublings(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|level| 1 << level)
    }

    #[inline]
    pub(super) fn to<'b>(&self, rank: usize, bytes: &'b [u8]) -> SendOp<'b> {
        SendOp::new(self.member(rank), bytes)
    }

    #[inline]
    pub(super) fn copy_from<'b>(&self, rank: usize, buffer: &'b mut [u8]) -> Incoming<'b> {
        let length = Length::Exactly(buffer.len() as u64);
        Incoming { source: self.member(rank), target: Target::Copy(buffer), length }
    }

    /// Combines what `rank` sends into `buffer`, with the lower rank's on the left.
    #[inline]
    pub(super) fn fold_from<'b>(&self, rank: usize, buffer: &'b mut [u8]) -> Incoming<'b> {
        let length = Length::Exactly(buffer.len() as u64);
        Incoming {
            source: self.member(rank),
            target: Target::Fold(buffer, self.side_of(rank)),
            length,
        }
    }

    pub(super) fn append_from<'b>(
        &self,
        rank: usize,
        to: &'b mut dyn Append,
        length: Length,
    ) -> Incoming<'b> {
        Incoming { source: self.member(rank), target: Target::Append(to), length }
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
