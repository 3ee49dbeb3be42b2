//! Parts of unequal length, packed so that they can be forwarded together.
//!
//! No rank knows the others' lengths, so ranks cannot choose between a short and a long algorithm.
//! They run both. Bundles take the `⌈log2(size)⌉` steps of the short one, and carry every part's
//! length and the bytes of the short parts. The long parts, now known, then go on their own.

use std::ops::Range;

use bytemuck::Pod;

use super::Round;
use crate::engine::{Grow, Incoming, Outgoing, Sink};
use crate::{Error, Result};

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
            self.bytes.extend_from_slice(part);
        }
        self.bounds.push(self.bytes.len());
    }

    pub(super) fn push_entry(&mut self, other: &Self, index: usize) {
        self.bytes.extend_from_slice(other.entries(index..index + 1));
        self.bounds.push(self.bytes.len());
    }

    pub(super) fn append(&mut self, other: &Self) {
        (0..other.bounds.len() - 1).for_each(|index| self.push_entry(other, index));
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
            len.is_multiple_of(unit as u64).then_some(())?;
            bounds.push(bytes.len() - rest.len());
        }
        rest.is_empty().then_some(Self { bytes, bounds, short })
    }
}

impl Part<'_> {
    pub(super) fn long(&self) -> Option<u64> {
        match *self {
            Self::Short(_) => None,
            Self::Long(len) => Some(len),
        }
    }
}

impl Round<'_, '_> {
    /// Receives `count` entries from `source`, while it sends something else or nothing.
    pub(super) fn swap_bundles<E: Pod>(
        &mut self,
        send: Option<Outgoing<'_>>,
        source: usize,
        count: usize,
        short: usize,
    ) -> Result<Bundle> {
        let (mut bytes, most) = (Vec::<u8>::new(), count * (LENGTH + short));
        let source = self.member(source);
        self.swap(send, Some(Incoming::at_most(source, Sink::Append(&mut bytes), most as u64)))?;
        let bundle = Bundle::parse(bytes, count, size_of::<E>(), short);
        bundle.ok_or_else(|| Error::protocol(source, "a malformed bundle of parts"))
    }

    /// The elements of a short part from `owner`, or an empty vector for a long one to grow in.
    pub(super) fn unpack<E: Pod>(&self, owner: usize, part: Part<'_>) -> Result<Vec<E>> {
        match part {
            Part::Short(bytes) => {
                self.check_part(owner, bytes.len() as u64).map(|()| elements(bytes))
            }
            Part::Long(len) => self.check_part(owner, len).map(|()| Vec::new()),
        }
    }

    /// A part that its receiver has to allocate is a message, as far as `max_message` goes.
    pub(super) fn check_part(&self, owner: usize, bytes: u64) -> Result<()> {
        let limit = self.call.max_message();
        if bytes > limit {
            return Err(self.call.too_large(
                self.member(owner),
                bytes,
                self.member(self.rank),
                limit,
            ));
        }
        Ok(())
    }

    pub(super) fn append_from<'b>(
        &self,
        rank: usize,
        vector: &'b mut dyn Grow,
        bytes: u64,
    ) -> Incoming<'b> {
        Incoming::exactly(self.member(rank), Sink::Append(vector), bytes)
    }
}

pub(super) fn elements<E: Pod>(bytes: &[u8]) -> Vec<E> {
    let mut elements = Vec::new();
    Grow::append(&mut elements, bytes, 0);
    elements
}
