//! Barriers and short all-reduces in shared windows.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use spmd_core::ErrorKind::{Mismatch, Protocol};
use spmd_core::op::Sum;
use spmd_core::transport::{Frame, Inbox, Upkeep};
use spmd_core::{BoxError, Result, Transport};
use spmd_mem::Mem;

use crate::support::{assert_all, assert_error, defaults, failures, millis, site};
use crate::watchdog::watched;

type World = spmd_core::World<Neighbourly>;

/// Shows only the windows of its own host, and counts the frames that carry data.
struct Neighbourly {
    inner: Mem,
    per_host: usize,
    data_frames: Arc<[AtomicUsize]>,
}

#[test]
fn neighbours_send_each_other_no_data_and_get_the_bits_of_the_tree() {
    fn tree(ranks: std::ops::Range<usize>) -> u64 {
        let middle = ranks.start + ranks.len().next_power_of_two() / 2;
        match ranks.len() {
            1 => ranks.start as u64,
            _ => mix(tree(ranks.start..middle), tree(middle..ranks.end)),
        }
    }
    // With the most data frames that one rank sends in a call.
    for (size, per_host, most) in [(2, 2, 0), (7, 7, 0), (8, 4, 1), (6, 3, 2), (70, 70, 5)] {
        let frames = run(size, per_host, |world, sent| {
            for len in [0, 1, 2, 3, 16] {
                let mut values = vec![world.rank() as u64; len];
                world.all_reduce(&mut values, mix)?;
                assert_eq!(values, vec![tree(0..size); len]);
            }
            let before = sent();
            world.barrier()?;
            Ok(sent() - before)
        });
        assert_eq!(frames.iter().max(), Some(&most), "{size} ranks: {frames:?}");
    }
}

#[test]
fn every_length_up_to_a_cell_and_past_it_is_reduced_whole() {
    run(3, 3, |world, _| {
        for len in (0..40).chain(455..475) {
            let mut bytes = Vec::from_iter((0..len).map(|at| (at % 80 + world.rank()) as u8));
            world.all_reduce(&mut bytes, Sum)?;
            assert_eq!(bytes, Vec::from_iter((0..len).map(|at| (3 * (at % 80) + 3) as u8)));
        }
        Ok(())
    });
}

#[test]
fn a_dropped_group_gives_its_room_back_and_groups_without_room_use_frames() {
    run(2, 2, |world, sent| {
        let frames_in = |group: &World| -> Result<usize> {
            let before = sent();
            assert_eq!(group.all_reduce_scalar(1, Sum)?, 2);
            Ok(sent() - before)
        };
        for _ in 0..100 {
            assert_eq!(frames_in(&world.duplicate()?)?, 0);
        }
        let kept = (0..30).map(|_| world.duplicate()).collect::<Result<Vec<_>>>()?;
        assert_eq!([frames_in(&kept[0])?, frames_in(&kept[29])?], [0, 1]);
        Ok(())
    });
}

#[test]
fn a_part_stays_until_a_slow_rank_has_read_it_though_its_group_is_dropped() {
    let turn = Barrier::new(2);
    run(2, 2, |world, _| {
        let group = world.duplicate()?;
        let ops = group.start();
        let early = (world.rank() == 1).then(|| ops.all_reduce_scalar(1, Sum));
        turn.wait();
        if early.is_none() {
            assert_eq!(ops.all_reduce_scalar(2, Sum).wait()?, 3);
        } else {
            thread::sleep(millis(50));
        }
        drop((ops, group));
        assert_eq!(world.duplicate()?.all_reduce_scalar(10, Sum)?, 20);
        assert!(early.is_none_or(|request| request.wait().is_ok_and(|sum| sum == 3)));
        Ok(())
    });
}

#[test]
fn a_call_that_only_waits_for_frames_learns_that_it_differs_whichever_comes_first() {
    for late in [0, 1] {
        let lines = [site(4), site(5)];
        let errors = failures(2, defaults(), |world| {
            thread::sleep(millis(if world.rank() == late { 20 } else { 0 }));
            match world.rank() {
                0 => world.barrier(),
                _ => world.broadcast(0, &mut [0u8]),
            }
        });
        assert_all(&errors, Mismatch, None, &[&lines[0], &lines[1]]);
    }
}

#[test]
fn nonsense_in_a_window_is_a_protocol_error() {
    let mut transports = spmd_mem::connect(2).unwrap();
    for word in transports[1].shared_window(1).unwrap() {
        word.store(0x0123_4567_89ab_cdef, Relaxed);
    }
    let worlds = transports.drain(..).map(|mem| spmd_core::World::new(mem, defaults()).unwrap());
    let worlds = Vec::from_iter(worlds);
    assert_error(watched(|| worlds[0].barrier()), Protocol, Some(1), &["shared window"]);
}

/// Neither commutes nor associates.
fn mix(a: u64, b: u64) -> u64 {
    a.wrapping_mul(31).rotate_left(7) ^ b.wrapping_add(1)
}

/// `body` also gets a way to count the data frames that its rank has sent.
fn run<R: Send>(
    size: usize,
    per_host: usize,
    body: impl Fn(&World, &dyn Fn() -> usize) -> Result<R, BoxError> + Sync,
) -> Vec<R> {
    let counts: Arc<[AtomicUsize]> = (0..size).map(|_| AtomicUsize::new(0)).collect();
    let wrap = |inner| Neighbourly { inner, per_host, data_frames: counts.clone() };
    let transports = spmd_mem::connect(size).unwrap().into_iter().map(wrap).collect();
    let rank = |world: &mut World| body(world, &|| counts[world.rank()].load(Relaxed));
    watched(|| spmd_core::launch(transports, defaults(), rank)).unwrap()
}

impl Transport for Neighbourly {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        const DATA: u8 = 1;
        self.data_frames[self.rank()].fetch_add(usize::from(frame.bytes()[0][0] == DATA), Relaxed);
        self.inner.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.inner.poll(inbox, wait)
    }

    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        let is_near = rank / self.per_host == self.rank() / self.per_host;
        self.inner.shared_window(rank).filter(|_| is_near)
    }

    /// So a request moves only in its rank's calls.
    fn is_simulated(&self) -> bool {
        true
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        self.inner.attach(upkeep)
    }
}
