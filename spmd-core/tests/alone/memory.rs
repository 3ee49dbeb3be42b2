//! What the engine allocates.

use std::ops::Range;
use std::sync::Barrier;
use std::thread::sleep;
use std::time::Duration;

use peak_alloc::PeakAlloc;
use spmd_core::op::Sum;
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Options, RequestSet, Result, Transport, World};
use spmd_mem::{Mem, launch, launch_with};

use crate::{HEAP, MIB, alone};

#[test]
fn a_million_messages_to_a_sleeper_stay_near_the_limit() {
    alone(|| {
        // The count is the limit that these meet. Besides its bytes, a message has a place of about
        // 100 bytes in each of two queues, which are three times too long while they double.
        for len in [1024, 0] {
            let peak = flood(Options::default(), 1_000_000, len);
            assert!(peak < 4096 * (len + 1024), "{peak} bytes for messages of {len}");
        }
    });
}

#[test]
fn long_messages_to_a_sleeper_stay_near_the_byte_limit() {
    alone(|| {
        let peak = flood(Options::default().max_pending_bytes(16 * MIB as u64), 2000, 100_000);
        assert!(peak < 22 * MIB, "{peak} bytes");
    });
}

#[test]
fn a_message_past_the_byte_limit_is_never_held_whole() {
    alone(|| {
        let options = Options::default().max_pending_bytes(MIB as u64);
        let peak = flood(options, 1, 64 * MIB) - 2 * 64 * MIB;
        assert!(peak < 5 * MIB, "{peak} bytes besides the two buffers");
    });
}

#[test]
fn scratch_memory_does_not_grow_with_the_buffer() {
    const LEN: usize = 30 * MIB;
    alone(|| {
        for size in [2, 3] {
            let peak = peak_of(|| {
                let outcome = launch(size, |world| {
                    let (mut input, mut output) = (vec![0u64; LEN / 8], vec![0; LEN / 8]);
                    let block = input.len() / size;
                    world.all_reduce(&mut input, Sum)?;
                    world.reduce(1, &mut input, Sum)?;
                    world.scan(&mut input, Sum)?;
                    world.broadcast(1, &mut input)?;
                    world.reduce_scatter(&input, &mut output[..block], Sum)?;
                    world.all_gather_into(&input[..block], &mut output)?;
                    Ok(world.all_to_all_into(&input, &mut output)?)
                });
                outcome.unwrap();
            });
            let scratch = peak / size - 2 * LEN;
            assert!(scratch < 10 * MIB, "{scratch} bytes on each of {size} ranks");
        }
    });
}

#[test]
fn recoveries_leave_nothing_behind() {
    const SIZE: usize = 32;
    // What the last rank holds when all the others have gone, `at_once` at a time.
    let held = |at_once: usize| {
        let live = |mem| -> Result<_> {
            let mut world = World::new(mem, Options::default().recoverable(true))?;
            while world.size() > 1 {
                if world.rank() < at_once {
                    world.abort("next");
                    return Ok(None);
                }
                // Its receiver never takes it.
                let _ = world.send(world.size() - 1, 0, &[0u8; 20_000]);
                world.barrier().unwrap_err();
                world.recover()?;
            }
            Ok(Some(world))
        };
        let last = std::thread::scope(|scope| {
            let spawn = |mem| scope.spawn(move || live(mem).unwrap());
            let ranks = Vec::from_iter(spmd_mem::connect(SIZE).unwrap().into_iter().map(spawn));
            ranks.into_iter().fold(None, |_, rank| rank.join().unwrap())
        });
        let before = PeakAlloc.current_usage();
        drop(last.unwrap());
        before - PeakAlloc.current_usage()
    };
    alone(|| {
        let (once, often) = (held(SIZE - 1), held(1));
        assert!(often < once + MIB / 8, "{often} bytes after many recoveries, {once} after one");
    });
}

#[test]
fn small_calls_allocate_nothing_once_warm() {
    fn round(world: &mut World<Awake>) -> Result<()> {
        let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        let (mut buffer, mut all) = ([0u64; 128], [0u64; 3]);
        for len in [0, 1, 128] {
            world.send(next, len as u32, &buffer[..len])?;
            world.probe(None, Some(len as u32))?;
            world.recv_into(previous, len as u32, &mut buffer)?;
            world.send_recv(next, previous, 7, &[0; 128][..len], &mut buffer)?;
            world.all_reduce(&mut buffer[..len], Sum)?;
            world.broadcast(0, &mut buffer[..len])?;
            world.reduce(0, &mut buffer[..len], Sum)?;
            world.scan(&mut buffer[..len], Sum)?;
        }
        world.all_gather_into(&[0], &mut all)?;
        world.all_to_all_into(&[0; 3], &mut all)?;
        world.reduce_scatter(&all, &mut [0], Sum)?;
        world.exact_sum([1.0])?;
        world.overlap(|ops| {
            ops.recv_into(previous, 9, &mut buffer[..]);
            ops.send(next, 9, [0u64; 128]);
            ops.all_reduce(&mut all[..], Sum);
            ops.barrier().wait()
        })?;
        world.start().all_reduce_scalar(1.0, Sum).wait()?;
        world.barrier()
    }
    alone(|| {
        // A queue grows whenever it is deeper than ever before, and a long wait makes inquiries.
        // Both are rare, so some stretch is free of them, while an allocation in a call is in all.
        let counted = Barrier::new(3);
        let transports = spmd_mem::connect(3).unwrap().into_iter().map(Awake).collect();
        let quiet = spmd_core::launch(transports, Options::default(), |world| {
            for _ in 0..200 {
                let before = allocations();
                (0..30).try_for_each(|_| round(world))?;
                let count = allocations() - before;
                counted.wait();
                if world.all_reduce_scalar(count, Sum)? == 0 {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        assert_eq!(quiet.unwrap(), [true; 3]);
    });
}

#[test]
fn ragged_and_in_place_calls_allocate_no_result_once_warm() {
    alone(|| {
        let outcome = launch(3, |world| {
            let (part, mut buffer, mut parts) = (
                vec![1u8; 16 * MIB + world.rank()],
                vec![0u8; 24 * MIB],
                spmd_core::Parts::default(),
            );
            world.all_gather_parts(&part, &mut parts)?;
            world.barrier()?;
            // Only frames that come before their receive take memory, and windows bound those.
            let before = PeakAlloc.current_usage();
            PeakAlloc.reset_peak_usage();
            world.barrier()?;
            world.all_gather_parts(&part, &mut parts)?;
            world.all_to_all_parts([&part; 3], &mut parts)?;
            world.reduce_scatter_in_place(&mut buffer, Sum)?;
            world.all_gather_in_place(&mut buffer)?;
            world.broadcast_vec(0, &mut buffer)?;
            Ok(PeakAlloc.peak_usage().saturating_sub(before))
        });
        let grown = outcome.unwrap();
        assert!(grown.iter().all(|&bytes| bytes < 24 * MIB), "{grown:?}");
    });
}

#[test]
fn a_long_scope_does_not_grow() {
    alone(|| {
        let peak = peak_of(|| {
            let outcome = launch(2, |world| {
                let other = 1 - world.rank();
                Ok(world.overlap(|ops| {
                    for tag in 0..30_000 {
                        let received = ops.recv::<u8>(other, tag);
                        ops.send(other, tag, vec![0u8; 100]);
                        ops.all_reduce(vec![0u8; 100], Sum);
                        received.wait()?;
                        ops.barrier().wait()?;
                    }
                    Ok(())
                })?)
            });
            outcome.unwrap();
        });
        assert!(peak < MIB / 2, "{peak} bytes");
    });
}

#[test]
fn dropped_handles_and_requests_leave_no_memory_behind() {
    fn round(world: &World<Mem>, tag: u32) -> Result<()> {
        let (library, other) = (world.duplicate()?, 1 - world.rank());
        let alone = library.subworld(&library.split(world.rank() as u64, 0)?)?;
        let ops = library.start();
        ops.recv_any::<u8>(tag);
        ops.recv::<u8>(other, tag + 1).cancel()?;
        ops.send(other, tag, vec![0u8; 100]);
        ops.broadcast(0, vec![0u8; 100]);
        ops.send(9, tag, [0u8]).wait().unwrap_err();
        alone.start().all_reduce(vec![0u8; 100], Sum);
        let mut set = RequestSet::from_iter([ops.barrier(), ops.barrier()]);
        set.next().map_or(Ok(()), |(_, result)| result)?;
        drop(set);
        library.barrier()
    }
    alone(|| {
        for is_profiled in [false, true] {
            let grown = launch_with(2, Options::default().profile(is_profiled), |world| {
                let usage_after = |mut tags: Range<u32>| {
                    tags.try_for_each(|tag| round(world, tag)).map(|()| PeakAlloc.current_usage())
                };
                let warm = usage_after(0..500)?;
                Ok(usage_after(500..5500)?.saturating_sub(warm))
            });
            // That is less than a word for each round on each rank.
            let grown = grown.unwrap();
            assert!(grown.iter().all(|&bytes| bytes < 64 << 10), "{grown:?} bytes");
        }
    });
}

#[test]
fn a_world_frees_all_that_it_held() {
    alone(|| {
        let before = PeakAlloc.current_usage();
        for fails in [false, true].repeat(10) {
            let outcome = launch(4, |world| {
                let group = world.split(0, 0)?;
                world.within(&group, |group| group.send(0, 0, &vec![0u8; MIB]))?;
                world.all_reduce(&mut vec![0u8; MIB], Sum)?;
                if fails { Err(world.abort("on purpose").into()) } else { Ok(()) }
            });
            assert_eq!(outcome.is_err(), fails);
        }
        // The harness may start the next test meanwhile.
        let kept = PeakAlloc.current_usage().saturating_sub(before);
        assert!(kept < 64 << 10, "{kept} bytes");
    });
}

/// Never sleeps in the channel, which allocates to do so, as ranks on a busy machine often would.
struct Awake(Mem);

impl Transport for Awake {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.0.send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        sleep(wait.min(Duration::from_micros(20)));
        self.0.poll(inbox, Duration::ZERO)
    }
}

/// Sends numbered messages to a rank that sleeps first, and returns the most memory in use.
fn flood(options: Options, count: u64, len: usize) -> usize {
    peak_of(|| {
        let outcome = launch_with(2, options, |world| {
            let mut buffer = vec![0u64; len / 8];
            if world.rank() == 1 {
                sleep(Duration::from_millis(150));
            }
            for number in 0..count {
                if world.rank() == 0 {
                    buffer.iter_mut().take(1).for_each(|first| *first = number);
                    world.send(1, 0, &buffer)?;
                } else {
                    assert_eq!(world.recv_into(0, 0, &mut buffer)?, len / 8);
                    assert!(buffer.first().is_none_or(|&first| first == number));
                }
            }
            Ok(world.barrier()?)
        });
        outcome.unwrap();
    })
}

fn peak_of(work: impl FnOnce()) -> usize {
    let before = PeakAlloc.current_usage();
    PeakAlloc.reset_peak_usage();
    work();
    PeakAlloc.peak_usage().saturating_sub(before)
}

fn allocations() -> usize {
    HEAP.stats().allocations + HEAP.stats().reallocations
}
