//! How much time the events that a timeline has left out took, by when they started.
//!
//! With it, the picture of a long job still shows who waited and for whom.

use bytemuck::{Pod, Zeroable};
use spmd_codec::{Reader, Writer};

use crate::Nanos;

/// Equal stretches of time, which double in width as the job goes on.
#[derive(Debug)]
pub(crate) struct Histogram {
    bins: Vec<Bin>,
    /// A bin is two to this power nanoseconds wide.
    scale: u32,
    capacity: usize,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Bin {
    pub(crate) time: Nanos,
    /// The rank that most of that time is put down to, if there is one.
    pub(crate) late: u64,
    /// The least by which the time put down to `late` exceeds that of all other ranks together.
    pub(crate) lead: Nanos,
}

impl Histogram {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { bins: Vec::new(), scale: 0, capacity: capacity.max(2) }
    }

    #[inline]
    pub(crate) fn add(&mut self, start: Nanos, time: Nanos, late: u64) {
        while start >> self.scale >= self.capacity as u64 {
            self.widen();
        }
        let index = (start >> self.scale) as usize;
        if index >= self.bins.len() {
            self.bins.resize(index + 1, Bin::default());
        }
        self.bins[index].merge(Bin { time, late, lead: time });
    }

    /// Each bin with its start and its end.
    pub(crate) fn bins(&self) -> impl Iterator<Item = ([f64; 2], Bin)> {
        let width = f64::from(self.scale).exp2();
        let edges = move |index: usize| [index, index + 1].map(|edge| edge as f64 * width);
        self.bins.iter().enumerate().map(move |(index, &bin)| (edges(index), bin))
    }

    pub(crate) fn encode(&self, out: &mut Writer) {
        out.list(&self.bins).put(self.scale);
    }

    pub(crate) fn decode(input: &mut Reader<'_>, size: usize) -> Option<Self> {
        let (bins, scale): (Vec<Bin>, _) = (input.list()?, input.get()?);
        let is_sound = scale < Nanos::BITS && bins.iter().all(|bin| bin.late < size as u64);
        is_sound.then_some(Self { bins, scale, capacity: 0 })
    }

    #[cold]
    fn widen(&mut self) {
        let merged = |pair: &[Bin]| {
            let mut bin = pair[0];
            if let Some(&other) = pair.get(1) {
                bin.merge(other);
            }
            bin
        };
        self.bins = self.bins.chunks(2).map(merged).collect();
        self.scale += 1;
    }
}

impl Bin {
    /// This is Boyer and Moore's majority vote, weighted by time.
    #[inline]
    fn merge(&mut self, other: Self) {
        self.time += other.time;
        (self.late, self.lead) = match self.late == other.late {
            true => (self.late, self.lead + other.lead),
            false if self.lead >= other.lead => (self.late, self.lead - other.lead),
            false => (other.late, other.lead - self.lead),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widening_keeps_the_time_and_the_rank_that_is_mostly_late() {
        let mut histogram = Histogram::new(4);
        for number in 0..4096 {
            let mostly = if number < 2048 { 5 } else { 6 };
            histogram.add(number * 16, 10, if number % 4 == 0 { number % 3 } else { mostly });
        }
        let bins =
            Vec::from_iter(histogram.bins().map(|([_, end], bin)| (end, bin.time, bin.late)));
        let expected = [(1, 5), (2, 5), (3, 6), (4, 6)];
        assert_eq!(bins, expected.map(|(end, late)| (f64::from(end) * 16384.0, 10240, late)));
    }
}
