//! Sparse exchanges, whose frames and bytes must not grow with the size as those of an all-to-all do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{ErrorKind, Options, Result, Transport};

use super::watchdog;
use crate::{Sim, Simulation};

/// How far round the ring each rank sends, and how many bytes.
const PARTS: [(usize, usize); 4] = [(1, 1000), (63, 1000), (7, 8), (21, 8)];

struct Counted {
    inner: Sim,
    /// The frames and the bytes that each rank has sent.
    sent: Arc<[[AtomicUsize; 2]]>,
}

impl Transport for Counted {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let [frames, bytes] = &self.sent[self.rank()];
        frames.fetch_add(1, Relaxed);
        bytes.fetch_add(frame.bytes()[1].len(), Relaxed);
        self.inner.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.inner.poll(inbox, wait)
    }

    fn flushed(&self, dest: usize) -> bool {
        self.inner.flushed(dest)
    }

    /// Ranks that are launched on one host need no greetings.
    fn host(&self) -> Option<u64> {
        Some(0)
    }

    fn now(&self) -> Instant {
        self.inner.now()
    }

    fn is_simulated(&self) -> bool {
        true
    }
}

/// The most frames of any kind, and the most bytes of payload, that a rank sends in a repeated exchange.
fn busiest(size: usize) -> [usize; 2] {
    let (scheduler, transports) = Simulation::new(1, size).connect();
    let sent: Arc<[[AtomicUsize; 2]]> = (0..size).map(|_| Default::default()).collect();
    let counted = transports.into_iter().map(|inner| Counted { inner, sent: sent.clone() });
    let counts = spmd_core::launch(counted.collect(), Options::default(), |world| {
        let rank = world.rank();
        scheduler.begin(rank);
        let mut counts = [0; 2];
        // The first call also tells each partner its source line.
        for _ in 0..2 {
            sent[rank].iter().for_each(|count| count.store(0, Relaxed));
            let part = |from: usize, len| vec![from as u8; len];
            let parts = PARTS.map(|(distance, len)| ((rank + distance) % size, part(rank, len)));
            let received = world.exchange(parts)?;
            counts = [0, 1].map(|which| sent[rank][which].load(Relaxed));
            let mut expected = PARTS.map(|(distance, len)| {
                let source = (rank + size - distance) % size;
                (source, part(source, len))
            });
            expected.sort();
            assert_eq!(received, expected);
        }
        // Every rank says goodbye to every other, and each of those frames would cost a turn if its
        // receiver were listening. So the ranks leave one by one, while the later ones compute.
        scheduler.compute(rank, Duration::from_secs(1 + rank as u64));
        Ok(counts)
    });
    let counts = counts.unwrap();
    [0, 1].map(|which| counts.iter().map(|count| count[which]).max().unwrap())
}

#[test]
fn ten_times_the_ranks_add_four_frames_and_no_bytes() {
    let [few, many] = watchdog("an exchange", || [64, 640].map(busiest));
    // A frame in each of ⌈log2(size)⌉ steps, and one for each long part.
    assert_eq!([few[0], many[0]], [6 + 2, 10 + 2]);
    assert!(few[1] == many[1] && many[1] < 2400, "{few:?} and {many:?}");
}

#[test]
fn no_rank_passes_a_barrier_after_a_part_that_nobody_takes() {
    for (seed, size) in (0..100).zip([2, 7].into_iter().cycle()) {
        let outcomes = watchdog("a barrier", move || {
            crate::simulate(seed, size, |world| {
                let sends = Vec::from_iter((world.rank() == 0).then_some((size / 2, [0u8])));
                let outcome = world.neighbor_exchange(0, &sends, &mut [(0, [0]); 0]);
                Ok(outcome.and_then(|()| world.barrier()).map_err(|error| error.kind()))
            })
        });
        assert_eq!(outcomes.unwrap(), vec![Err(ErrorKind::Mismatch); size], "seed {seed}");
    }
}

#[test]
fn no_rank_passes_a_barrier_after_unlike_calls_in_which_nobody_has_waited() {
    for (seed, size) in (0..100).zip([2, 3, 7].into_iter().cycle()) {
        let outcomes = watchdog("a barrier", move || {
            crate::simulate(seed, size, |world| {
                // The last rank is a leaf of the others' broadcast, and the root of its own.
                let root = if world.rank() == size - 1 { size - 1 } else { 0 };
                let outcome = world.broadcast(root, &mut [0u8]);
                Ok(outcome.and_then(|()| world.barrier()).map_err(|error| error.kind()))
            })
        });
        assert_eq!(outcomes.unwrap(), vec![Err(ErrorKind::Mismatch); size], "seed {seed}");
    }
}
