//! The memory that calls take, counted by the allocator. Each test runs in a process of its own.

#![cfg(unix)]
#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{self, GlobalAlloc, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use spmd::array::{Field, Ghosts, Grid, Layout};
use spmd::op::Sum;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Bytes that have ever been allocated, that are now, and the most that were at once.
static TOTAL: AtomicUsize = AtomicUsize::new(0);
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

// SAFETY: It passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        TOTAL.fetch_add(layout.size(), Relaxed);
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: The caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: alloc::Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: The caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn is_alone() -> bool {
    if as_child().is_none() {
        assert_prints(&mut child(&[], "alone"), "1 passed");
    }
    as_child().is_some()
}

/// The bytes that all ranks allocate in `call`, and the most that they hold beyond what they had.
fn measure(world: &World, call: &mut dyn FnMut() -> spmd::Result<()>) -> spmd::Result<[usize; 2]> {
    world.barrier()?;
    let (total, live) = (TOTAL.load(Relaxed), LIVE.load(Relaxed));
    PEAK.store(live, Relaxed);
    world.barrier()?;
    call()?;
    world.barrier()?;
    Ok([TOTAL.load(Relaxed) - total, PEAK.load(Relaxed).saturating_sub(live)])
}

#[test]
fn repeated_calls_allocate_nothing_that_grows_with_the_array() {
    if !is_alone() {
        return;
    }
    run(2, &|world| {
        let layout = Layout::new([4, 10_000]).periodic([true; 2]);
        let u = Field::new(&Grid::new(world, layout.ranks([2, 1]))?, 1, 0.0);
        let mut columns = Field::new(&Grid::new(world, layout.ranks([1, 2]))?, 1, 0.0);
        let ids = |rank: usize| Vec::from_iter((rank as u64..40_000).step_by(2));
        let ghosts = Ghosts::new(world, &ids(world.rank()), &ids(1 - world.rank()))?;
        let (mut owned, mut wanted) = (vec![0.0; 20_000], vec![0.0; 20_000]);
        // Fields share their grid's plans and buffers, so even a new one needs none.
        let mut fields = vec![u; 20];
        let mut least = usize::MAX;
        for u in &mut fields {
            let [bytes, _] = measure(world, &mut || {
                u.exchange()?;
                u.start_exchange()?;
                u.finish_exchange()?;
                u.fold_ghosts(Sum)?;
                columns.copy_from(u)?;
                ghosts.fetch(&owned, &mut wanted)?;
                ghosts.start_fetch(&owned)?.finish(&mut wanted)?;
                ghosts.fold(&wanted, &mut owned, Sum)
            })?;
            least = least.min(bytes);
        }
        // A halo has 80,000 bytes, and a round of the copy 40,000. The transport copies one now and then.
        assert!(least < 40_000, "{least}");
        Ok(())
    });
}

#[test]
fn files_need_a_bounded_buffer() {
    if !is_alone() {
        return;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    run(8, &|world| {
        let grid = Grid::new(world, Layout::new([8192, 1024]).ranks([8, 1]))?;
        let mut u = Field::new(&grid, 0, 1.0_f64);
        let [_, saving] = measure(world, &mut || u.save(&file))?;
        let [_, loading] = measure(world, &mut || u.load(&file))?;
        // These are sums over 8 ranks, of an array of 64 MiB. In a save each rank has one chunk on
        // its way. In a load it may be sent 2 MiB before it takes them.
        assert!(saving < 8 * MIB && loading < 16 * MIB, "{saving} and {loading}");
        Ok(())
    });
}

#[test]
fn the_work_of_finding_owners_does_not_grow_with_the_ranks() {
    if !is_alone() {
        return;
    }
    let bytes = |size: usize| {
        run(size, &|world| {
            let ids = |rank| Vec::from_iter((0..5000).map(|n| (5000 * rank + n) as u64));
            let (owned, wanted) = (ids(world.rank()), ids((world.rank() + 1) % size));
            Ok(measure(world, &mut || Ghosts::new(world, &owned, &wanted).map(drop))?[0] / size)
        })[0]
    };
    let (few, many) = (bytes(4), bytes(16));
    assert!(many < few * 3 / 2, "{few} and {many} bytes for each rank");
}
