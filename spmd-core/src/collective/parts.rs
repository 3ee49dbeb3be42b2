//! Where parts of unequal length end up: in a vector each, or in one flat buffer.

use std::collections::TryReserveError;
use std::fmt;
use std::ops::Index;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::context::Ranks;
use crate::error::Result;
use crate::proto::Append;

/// One part from each rank, end to end in one buffer. The parts' lengths may differ.
///
/// Calls such as [`World::all_gather_parts`](crate::World::all_gather_parts) fill it. Pass the same
/// one again, and its memory is used again. `parts[rank]` is that rank's part.
#[derive(Clone, PartialEq, Eq)]
#[doc(alias = "displacements", alias = "PartitionMut")]
pub struct Parts<E> {
    flat: Vec<E>,
    /// Where each part ends.
    ends: Vec<usize>,
}

/// Takes one rank's part as it arrives.
pub(super) enum Slot<'a, E> {
    /// Room for all of it, and how much of that is filled.
    Place(&'a mut [u8], usize),
    Vector(Vec<E>),
}

impl<E> Parts<E> {
    /// All parts, in rank order.
    pub fn flat(&self) -> &[E] {
        &self.flat
    }

    /// All parts, in rank order.
    pub fn into_flat(self) -> Vec<E> {
        self.flat
    }

    /// Each rank's part, in rank order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[E]> + DoubleEndedIterator + Clone {
        (0..self.len()).map(|rank| &self[rank])
    }

    /// The number of parts: one for each rank, or none.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no parts, as on the ranks of a gather other than its root.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }
}

impl<E: Pod> Parts<E> {
    /// Takes the parts that have arrived in vectors of their own, if they have not arrived in place.
    /// With `None`, it is left empty.
    pub(crate) fn adopt(&mut self, ranks: &Ranks<'_>, vectors: Option<Vec<Vec<E>>>) -> Result<()> {
        if vectors.as_ref().is_none_or(|vectors| !vectors.is_empty()) {
            self.clear();
        }
        let vectors = vectors.unwrap_or_default();
        let total = vectors.iter().map(Vec::len).sum::<usize>();
        // Room to spare, so that totals which vary from call to call seldom come this way again.
        let reserved = self.flat.try_reserve(total + total / 8);
        reserved.map_err(|_| ranks.out_of_memory((total * size_of::<E>()) as u64))?;
        for vector in vectors {
            spmd_kernels::append(&mut self.flat, bytemuck::cast_slice(&vector));
            self.ends.push(self.flat.len());
        }
        Ok(())
    }

    pub(crate) fn clear(&mut self) {
        self.flat.clear();
        self.ends.clear();
    }

    /// Places for parts of these lengths in bytes. `None` if the buffer would have to grow, which
    /// it does only for bytes that have arrived.
    fn places(&mut self, lengths: impl Iterator<Item = u64> + Clone) -> Option<Vec<Slot<'_, E>>> {
        let counts =
            lengths.map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX) / size_of::<E>());
        let total = counts
            .clone()
            .try_fold(0, usize::checked_add)
            .filter(|&total| total <= self.flat.capacity())?;
        self.flat.resize(total, E::zeroed());
        self.ends.clear();
        let mut rest = &mut self.flat[..];
        let place = |count| {
            self.ends.push(self.ends.last().unwrap_or(&0) + count);
            Some(Slot::Place(cast_slice_mut(rest.split_off_mut(..count)?), 0))
        };
        counts.map(place).collect()
    }
}

impl<E> Default for Parts<E> {
    fn default() -> Self {
        Self { flat: Vec::new(), ends: Vec::new() }
    }
}

impl<E> Index<usize> for Parts<E> {
    type Output = [E];

    fn index(&self, rank: usize) -> &[E] {
        let end = self.ends[rank];
        &self.flat[rank.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }
}

impl<E: fmt::Debug> fmt::Debug for Parts<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<'a, E: Pod> Slot<'a, E> {
    /// Empty slots for parts of these lengths in bytes: in `flat`, if it is given and has room.
    pub(super) fn all(
        lengths: impl Iterator<Item = u64> + Clone,
        flat: Option<&'a mut Parts<E>>,
    ) -> Vec<Self> {
        let places = flat.and_then(|flat| flat.places(lengths.clone()));
        places.unwrap_or_else(|| lengths.map(|_| Self::Vector(Vec::new())).collect())
    }

    /// The parts that have not arrived in place.
    pub(super) fn into_vectors(slots: Vec<Self>) -> Vec<Vec<E>> {
        slots
            .into_iter()
            .filter_map(|slot| if let Self::Vector(vector) = slot { Some(vector) } else { None })
            .collect()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Place(room, filled) => &room[..*filled],
            Self::Vector(vector) => cast_slice(vector),
        }
    }
}

impl<E: Pod> Append for Slot<'_, E> {
    fn unit(&self) -> usize {
        size_of::<E>()
    }

    fn append(&mut self, elements: &[u8], expected: u64) -> Result<(), TryReserveError> {
        match self {
            Self::Place(room, filled) => {
                spmd_kernels::copy(&mut room[*filled..][..elements.len()], elements);
                *filled += elements.len();
                Ok(())
            }
            Self::Vector(vector) => Append::append(vector, elements, expected),
        }
    }
}
