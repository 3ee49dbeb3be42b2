//! Counts each rank's frames and bytes, so that no collective comes to funnel through one rank
//! while the others have cores to work on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use spmd_core::op::Sum;
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};
use spmd_mem::Mem;

use crate::support::{KIB, MIB, defaults, side_by_side};
use crate::watchdog::watched;

type World = spmd_core::World<Counted>;
/// A collective on that many bytes. They divide by the number of ranks.
type Call = fn(&mut World, &mut [u8]) -> Result<()>;

/// Each with the most that a rank may send, and receive, in long buffers' worth.
const CALLS: [(&str, Call, usize); 12] = [
    ("broadcast", |world, data| world.broadcast(1, data), 2),
    ("reduce", |world, data| world.reduce(1, data, Sum), 2),
    ("all_reduce", |world, data| world.all_reduce(data, Sum), 2),
    ("scan", |world, data| world.scan(data, Sum), 2),
    ("exclusive_scan", |world, data| world.exclusive_scan(data, 0, Sum), 2),
    ("reduce_scatter", |w, data| w.reduce_scatter(data, &mut block(w, data), Sum), 1),
    ("gather", |w, data| w.gather(1, &block(w, data)).map(drop), 1),
    (
        "scatter",
        |w, data| w.scatter(1, Some(data.chunks(data.len() / w.size()).collect())).map(drop),
        1,
    ),
    ("all_gather", |w, data| w.all_gather(&block(w, data)).map(drop), 1),
    ("all_gather_into", |w, data| w.all_gather_into(&block(w, data), data), 1),
    ("all_to_all", |w, data| w.all_to_all(data.chunks(data.len() / w.size())).map(drop), 1),
    ("all_to_all_into", |w, data| w.all_to_all_into(data, &mut data.to_owned()), 1),
];

#[test]
fn a_short_collective_takes_a_logarithmic_number_of_frames() {
    let others: [(&str, Call, usize); 3] = [
        ("barrier", |world, _| world.barrier(), 0),
        ("exact_sum", |world, _| world.exact_sum([1.0]).map(drop), 0),
        ("split", |world, _| world.split(0, 0).map(drop), 0),
    ];
    for size in [17usize, 32, 37] {
        let steps = size.next_power_of_two().ilog2() as usize;
        for (name, call, _) in CALLS.into_iter().chain(others) {
            let [frames, _] = busiest(size, size, call);
            assert!((1..=2 * steps).contains(&frames), "{name} on {size} ranks: {frames} frames");
        }
    }
}

#[test]
fn ranks_that_share_a_core_send_one_frame_each_in_a_barrier_and_a_short_all_reduce() {
    let calls: [Call; 2] = [|world, _| world.barrier(), CALLS[2].1];
    for (size, call) in [4, 37].into_iter().flat_map(|size| calls.map(|call| (size, call))) {
        let loads: Arc<[Load]> = (0..size).map(|_| Load::default()).collect();
        let rank = |inner| {
            let counted = Counted { inner, loads: loads.clone(), on_one_core: true };
            call(&mut World::new(counted, defaults()).unwrap(), &mut [0; 64]).unwrap();
        };
        watched(|| side_by_side(spmd_mem::connect(size).unwrap(), rank));
        let sent = Vec::from_iter(loads.iter().map(|load| load.sent[0].load(Relaxed)));
        assert_eq!(sent, [vec![size - 1], vec![1; size - 1]].concat());
    }
}

#[test]
fn a_long_collective_moves_little_more_than_it_must() {
    for size in [3, 8, 13] {
        for (name, call, buffers) in CALLS {
            let len = MIB / size * size;
            let [frames, bytes] = busiest(size, len, call);
            assert!(
                (len / 2..=buffers * len + KIB).contains(&bytes),
                "{name} on {size} ranks: {bytes} bytes"
            );
            assert!(frames <= 4 * size + 8, "{name} on {size} ranks: {frames} frames");
        }
    }
}

#[test]
fn a_very_long_broadcast_leaves_each_rank_once() {
    let [_, bytes] = busiest(8, 2 * MIB, CALLS[0].1);
    assert!(bytes <= 2 * MIB + KIB, "{bytes} bytes");
}

#[test]
fn one_long_part_among_short_ones_leaves_its_owner_once() {
    let call: Call =
        |w, data| w.all_gather(if w.rank() == 0 { data } else { &data[..1] }).map(drop);
    let [_, bytes] = busiest(8, MIB, call);
    assert!(bytes <= MIB + KIB, "{bytes} bytes");
}

struct Counted {
    inner: Mem,
    loads: Arc<[Load]>,
    /// As on a simulated host. Otherwise each rank has a host of its own.
    on_one_core: bool,
}

/// Frames and bytes, sent and received.
#[derive(Default)]
struct Load {
    sent: [AtomicUsize; 2],
    received: [AtomicUsize; 2],
}

impl Transport for Counted {
    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn host(&self) -> Option<u64> {
        Some(if self.on_one_core { 0 } else { self.rank() as u64 })
    }

    fn is_simulated(&self) -> bool {
        self.on_one_core
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        // How many other frames go depends on timing, so only the kinds `Data` and `Granted` count.
        if let [[1 | 2, ..], payload] = frame.bytes() {
            for [frames, bytes] in [&self.loads[self.rank()].sent, &self.loads[dest].received] {
                frames.fetch_add(1, Relaxed);
                bytes.fetch_add(payload.len(), Relaxed);
            }
        }
        self.inner.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.inner.poll(inbox, wait)
    }
}

fn block(world: &World, data: &[u8]) -> Vec<u8> {
    vec![0; data.len() / world.size()]
}

/// The most frames, and the most bytes, that any rank sends or receives in the call.
fn busiest(size: usize, len: usize, call: Call) -> [usize; 2] {
    let loads: Arc<[Load]> = (0..size).map(|_| Load::default()).collect();
    let counted = spmd_mem::connect(size).unwrap().into_iter().map(|inner| Counted {
        inner,
        loads: loads.clone(),
        on_one_core: false,
    });
    watched(|| {
        spmd_core::launch(counted.collect(), defaults(), |w| Ok(call(w, &mut vec![0; len])?))
    })
    .unwrap();
    let counts = loads.iter().flat_map(|load| [&load.sent, &load.received]);
    [0, 1].map(|which| counts.clone().map(|count| count[which].load(Relaxed)).max().unwrap())
}
