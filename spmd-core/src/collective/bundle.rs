//! Parts of unequal length, packed so that they can be forwarded together.
//!
//! No rank knows the others' lengths, so ranks cannot choose between a short and a long algorithm.
//! They run both. Bundles take the `⌈log2(size)⌉` steps of the short one, and carry every part's
//! length and the bytes of the short parts. The long parts, now known, then go on their own.

use std::ops::Range;

use bytemuck::Pod;

use super::context::{Context, Ranks};
use super::parts::{Parts, Slot};
use crate::error::{Error, Result};
use crate::proto::{Append, Length, SendOp};

/// The longest part that rides in a bundle, where each part goes to one rank or to all.
pub(super) const SHORT_PART: usize = 4 << 10;

const LENGTH: usize = size_of::<u64>();

/// Entries end to end: each a length, then the bytes if the part is short.
pub(super) struct Bundle {
    bytes: Vec<u8>,
    /// Where each entry starts, and where the last ends.
    bounds: Vec<usize>,
    short: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    Short(&'a [u8]),
    Long(u64),
}

impl Bundle {
    pub(super) fn new(short: usize) -> Self {
        Self { bytes: Vec::new(), bounds: vec![0], short }
    }

    pub(super) fn is_long(&self, part: &[u8]) -> bool {
        part.len() > self.short
    }

    pub(super) fn push(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(&(part.len() as u64).to_ne_bytes());
        if !self.is_long(part) {
            spmd_kernels::append(&mut self.bytes, part);
        }
        self.bounds.push(self.bytes.len());
    }

    pub(super) fn push_entry(&mut self, other: &Self, index: usize) {
        spmd_kernels::append(&mut self.bytes, other.entries(index..index + 1));
        self.bounds.push(self.bytes.len());
    }

    pub(super) fn append(&mut self, other: &Self) {
        for index in 0..other.bounds.len() - 1 {
            self.push_entry(other, index);
        }
    }

    pub(super) fn entries(&self, entries: Range<usize>) -> &[u8] {
        &self.bytes[self.bounds[entries.start]..self.bounds[entries.end]]
    }

    pub(super) fn all(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn part(&self, index: usize) -> Part<'_> {
        let (length, bytes) = self.entries(index..index + 1).split_at(LENGTH);
        match bytemuck::pod_read_unaligned(length) {
            len if len > self.short as u64 => Part::Long(len),
            _ => Part::Short(bytes),
        }
    }

    /// A peer's bundle, unless it is not exactly `count` parts of whole elements.
    fn parse(bytes: Vec<u8>, count: usize, unit: usize, short: usize) -> Option<Self> {
        let (mut rest, mut bounds) = (&bytes[..], vec![0]);
        for _ in 0..count {
            let len: u64 = bytemuck::pod_read_unaligned(rest.split_off(..LENGTH)?);
            if len <= short as u64 {
                rest.split_off(..len as usize)?;
            }
            if !len.is_multiple_of(unit as u64) {
                return None;
            }
            bounds.push(bytes.len() - rest.len());
        }
        rest.is_empty().then_some(Self { bytes, bounds, short })
    }
}

impl Part<'_> {
    pub(super) fn long(self) -> Option<u64> {
        match self {
            Self::Short(_) => None,
            Self::Long(len) => Some(len),
        }
    }

    fn len(self) -> u64 {
        match self {
            Self::Short(bytes) => bytes.len() as u64,
            Self::Long(len) => len,
        }
    }
}

impl Context<'_> {
    /// Receives `count` parts with elements of `unit` bytes from `source`, while it sends.
    pub(super) async fn swap_bundles(
        &mut self,
        sends: &[SendOp<'_>],
        (source, count): (usize, usize),
        (unit, short): (usize, usize),
    ) -> Result<Bundle> {
        let (mut bytes, most) =
            (Vec::<u8>::new(), Length::AtMost((count * (LENGTH + short)) as u64));
        self.step(sends, &mut [self.append_from(source, &mut bytes, most)]).await;
        let bundle = Bundle::parse(bytes, count, unit, short);
        bundle.ok_or_else(|| Error::protocol(self.member(source), "a malformed bundle of parts"))
    }
}

/// A slot for each rank's part, with the short parts and this rank's `own` already in theirs.
pub(super) fn unpack<'a, 'p, E: Pod>(
    ranks: &Ranks<'_>,
    own: &'p [u8],
    part_of: impl Fn(usize) -> Part<'p>,
    flat: Option<&'a mut Parts<E>>,
) -> Result<Vec<Slot<'a, E>>> {
    let part_of = |rank| if rank == ranks.rank { Part::Short(own) } else { part_of(rank) };
    (0..ranks.size).try_for_each(|rank| ranks.check_part(rank, part_of(rank).len()))?;
    let mut slots = Slot::all((0..ranks.size).map(|rank| part_of(rank).len()), flat);
    for (rank, slot) in slots.iter_mut().enumerate() {
        if let Part::Short(bytes) = part_of(rank) {
            slot.append(bytes, 0).map_err(|_| ranks.out_of_memory(bytes.len() as u64))?;
        }
    }
    Ok(slots)
}

pub(super) fn elements<E: Pod>(ranks: &Ranks<'_>, bytes: &[u8]) -> Result<Vec<E>> {
    let mut elements = Vec::new();
    Append::append(&mut elements, bytes, 0).map_err(|_| ranks.out_of_memory(bytes.len() as u64))?;
    Ok(elements)
}
