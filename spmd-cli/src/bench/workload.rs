//! What a case does: its buffers, one operation on them, and the check of that operation.
//!
//! `bench/cases.c` in the repository does the same with MPI. Change both together.

use std::ops::{Deref, DerefMut, Range};
use std::time::Instant;

use spmd::op::{Max, Sum};
use spmd::{BoxError, Transport, World};

use super::case::{BURST, Case, Operation};
use super::sweep::{self, PAGE};
use super::timing::Work;

const TAG: u32 = 0;
/// Operations that are timed at each offset of a sweep.
const PROBES: usize = 4;

/// One rank's buffers for one case.
pub(crate) struct Workload {
    case: Case,
    /// Elements in one message, buffer or block.
    len: usize,
    data: Buffer,
    /// What an all-to-all sends. Every other operation works in place.
    outgoing: Buffer,
    /// The rank that leads the next timed operation.
    root: usize,
}

/// Elements that start where the allocator put them, until they are placed.
struct Buffer {
    store: Vec<f64>,
    used: Range<usize>,
}

impl Workload {
    pub(crate) fn new(case: Case, ranks: usize) -> Self {
        let len = case.bytes / size_of::<f64>();
        let (data, outgoing) = match case.operation {
            Operation::Burst => (BURST * len, 0),
            Operation::AllToAll => (ranks * len, ranks * len),
            _ => (len, 0),
        };
        let spare = if case.is_swept { PAGE / size_of::<f64>() } else { 0 };
        let buffer = |len| Buffer { store: vec![0.0; len + spare], used: 0..len };
        Self { case, len, data: buffer(data), outgoing: buffer(outgoing), root: 0 }
    }

    /// In a swept case, moves rank 1's data to the offset in a page at which it is slowest, and
    /// returns that. Every other buffer then starts on a page.
    pub(crate) fn sweep<T: Transport>(
        &mut self,
        world: &mut World<T>,
    ) -> spmd::Result<Option<usize>> {
        if !self.case.is_swept {
            return Ok(None);
        }
        let rank = world.rank();
        self.outgoing.place(0);
        // Pages that were never written are all one page, which is quick to read.
        self.fill(rank);
        let worst = sweep::worst_offset(|offset| {
            self.data.place(offset * rank);
            let seconds = self.batch(world, PROBES)?;
            world.all_reduce_scalar(seconds, Max)
        })?;
        self.data.place(worst * rank);
        Ok(Some(worst))
    }

    /// One operation. `root` is the rank that sends first, where that matters.
    fn step<T: Transport>(&mut self, world: &mut World<T>, root: usize) -> spmd::Result<()> {
        let (len, data, outgoing) = (self.len, &mut *self.data, &*self.outgoing);
        let leads = world.rank() == root;
        let peer = world.rank() ^ 1;
        match self.case.operation {
            Operation::PingPong if leads => {
                world.send(peer, TAG, data)?;
                world.recv_into(peer, TAG, data).map(drop)
            }
            Operation::PingPong => {
                world.recv_into(peer, TAG, data)?;
                world.send(peer, TAG, data)
            }
            Operation::Burst if leads => {
                for message in data.chunks(len) {
                    world.send(peer, TAG, message)?;
                }
                world.recv_into(peer, TAG, &mut data[..len]).map(drop)
            }
            Operation::Burst => {
                for message in data.chunks_mut(len) {
                    world.recv_into(peer, TAG, message)?;
                }
                world.send(peer, TAG, &data[..len])
            }
            Operation::Barrier => world.barrier(),
            // Repeated sums reach infinity, which adds as fast as any other value.
            Operation::AllReduce => world.all_reduce(data, Sum),
            Operation::Broadcast => world.broadcast(root, data),
            Operation::AllToAll => world.all_to_all_into(outgoing, data),
        }
    }

    fn fill(&mut self, rank: usize) {
        for (index, element) in self.data.iter_mut().enumerate() {
            *element = value(rank, index);
        }
        for (index, element) in self.outgoing.iter_mut().enumerate() {
            *element = -value(rank, index);
        }
    }
}

impl<T: Transport> Work<T> for Workload {
    /// Fills the buffers with values that differ by rank and place, makes one step, and compares
    /// every element with what must have arrived.
    fn check(&mut self, world: &mut World<T>, root: usize) -> Result<(), BoxError> {
        let (rank, ranks, len) = (world.rank(), world.size(), self.len);
        self.fill(rank);
        self.step(world, root)?;

        for (index, &found) in self.data.iter().enumerate() {
            let expected = match self.case.operation {
                // The values are evenly spaced over the ranks, and their sums are exact.
                Operation::AllReduce => {
                    (value(0, index) + value(ranks - 1, index)) * ranks as f64 / 2.0
                }
                Operation::AllToAll => -value(index / len, rank * len + index % len),
                _ => value(root, index),
            };
            if found != expected {
                let case = self.case;
                return Err(format!("{case}: element {index} is {found}, not {expected}").into());
            }
        }
        Ok(())
    }

    fn batch(&mut self, world: &mut World<T>, iterations: usize) -> spmd::Result<f64> {
        let start = Instant::now();
        for _ in 0..iterations {
            self.step(world, self.root)?;
            if self.case.operation == Operation::Broadcast {
                self.root = if self.root + 1 == world.size() { 0 } else { self.root + 1 };
            }
        }
        // Without this, data that is only buffered would count as delivered.
        world.barrier()?;
        let ways = if self.case.operation == Operation::PingPong { 2 } else { 1 };
        Ok(start.elapsed().as_secs_f64() / (iterations * ways) as f64)
    }
}

impl Buffer {
    /// Makes it start this many bytes into a page. Its store must have a page to spare.
    fn place(&mut self, offset: usize) {
        let start = offset.wrapping_sub(self.store.as_ptr().addr()) % PAGE / size_of::<f64>();
        self.used = start..start + self.used.len();
    }
}

impl Deref for Buffer {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.store[self.used.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.store[self.used.clone()]
    }
}

fn value(rank: usize, index: usize) -> f64 {
    (index + 1) as f64 + rank as f64 * f64::from(1 << 24)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_buffer_is_placed_at_any_offset() {
        let mut buffer = Buffer { store: vec![0.0; 3 + PAGE / 8], used: 0..3 };
        for offset in (0..PAGE).step_by(8) {
            buffer.place(offset);
            assert_eq!((buffer.as_ptr().addr() % PAGE, buffer.len()), (offset, 3));
        }
    }

    #[test]
    fn a_check_notices_one_wrong_element() {
        use Operation::{AllReduce, AllToAll, Broadcast, Burst, PingPong};
        for operation in [PingPong, Burst, AllReduce, Broadcast, AllToAll] {
            let options = spmd::Options::default().timeout(Some(Duration::from_secs(60)));
            let outcomes = spmd::mem::launch_with(2, options, |world| {
                let mut workload = Workload::new(Case::new(operation, 32), 2);
                if world.rank() == 0 {
                    return Ok(workload.check(world, 1).err().map(|error| error.to_string()));
                }
                workload.fill(1);
                workload.data[3] = 0.5;
                if operation == AllToAll {
                    workload.outgoing[3] = 0.5;
                }
                workload.step(world, 1)?;
                Ok(None)
            });
            let error = outcomes.unwrap().remove(0).expect("the check passed");
            let place = if operation == AllToAll { "element 7 is" } else { "element 3 is" };
            assert!(error.contains(place), "{error}");
        }
    }
}
