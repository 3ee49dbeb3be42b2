//! How many bytes the collectives send between hosts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use spmd_core::op::Sum;
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport, World};
use spmd_mem::Mem;

use crate::support::{MIB, defaults};
use crate::watchdog::watched;

const BLOCKS: &[u64] = &[0, 0, 0, 0, 1, 1, 1, 1];
const ROUND_ROBIN: &[u64] = &[0, 1, 0, 1, 0, 1, 0, 1];
const UNEVEN: &[u64] = &[0, 0, 1, 2, 2, 2, 0];

#[test]
fn broadcast_and_all_gather_send_each_byte_to_a_host_once() {
    for (hosts, others) in [(BLOCKS, 1.0), (ROUND_ROBIN, 1.0), (UNEVEN, 2.0)] {
        for (root, len) in [(0, MIB / 8), (2, MIB), (5, 3 * MIB)] {
            assert_crossings(hosts, len, others, |world, buffer| world.broadcast(root, buffer));
        }
        assert_crossings(hosts, MIB, others, |world, buffer| world.all_gather_in_place(buffer));
        assert_crossings(hosts, MIB, others, |world, buffer| {
            let share = world.share(buffer.len());
            world.all_gather(&buffer[share]).map(drop)
        });
    }
}

#[test]
fn reductions_fold_within_a_host_as_far_as_the_tree_allows() {
    // Each subtree on one host sends half of its result, and each host then half of the total.
    for (hosts, subtrees) in
        [(BLOCKS, 2.0), (&[0, 0, 0, 0, 1, 1], 2.0), (&[0, 0, 0, 1, 1, 1], 4.0), (ROUND_ROBIN, 8.0)]
    {
        assert_crossings(hosts, MIB, subtrees / 2.0 + 1.0, |world, buffer| {
            world.all_reduce(buffer, Sum)
        });
    }
    assert_crossings(BLOCKS, MIB, 1.0, |world, buffer| world.reduce(6, buffer, Sum));
    assert_crossings(BLOCKS, MIB, 1.0, |world, buffer| world.reduce_scatter_in_place(buffer, Sum));
}

#[test]
fn a_mean_of_halves_is_widened_and_folded_within_each_host() {
    assert_crossings(BLOCKS, MIB / 4, 4.0, |world, buffer| {
        let mut values = vec![half::bf16::from_f32(world.rank() as f32); buffer.len() / 2];
        world.all_reduce_mean(&mut values)?;
        assert!(values.iter().all(|mean| mean.to_f32() == 3.5));
        Ok(())
    });
}

/// `call` on `len` bytes must send that many `times` them between hosts.
#[track_caller]
fn assert_crossings(
    hosts: &'static [u64],
    len: usize,
    times: f64,
    call: impl Fn(&mut World<Placed>, &mut [u8]) -> Result<()> + Sync,
) {
    let crossed = Arc::new(AtomicUsize::new(0));
    let placed = spmd_mem::connect(hosts.len())
        .unwrap()
        .into_iter()
        .map(|mem| Placed(mem, hosts, crossed.clone()));
    watched(|| {
        spmd_core::launch(placed.collect(), defaults(), |world| Ok(call(world, &mut vec![0; len])?))
    })
    .unwrap();
    let found = crossed.load(Relaxed) as f64 / len as f64;
    assert!((times..times + 0.01).contains(&found), "{found} times the buffer, on {hosts:?}");
}

struct Placed(Mem, &'static [u64], Arc<AtomicUsize>);

impl Transport for Placed {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn host(&self) -> Option<u64> {
        Some(self.1[self.rank()])
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let [header, payload] = frame.bytes();
        // The first byte of a header is 1 or 2 in the frames of messages.
        if self.host() != Some(self.1[dest]) && matches!(header[0], 1 | 2) {
            self.2.fetch_add(payload.len(), Relaxed);
        }
        self.0.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.0.poll(inbox, wait)
    }
}
