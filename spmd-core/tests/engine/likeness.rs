//! Types of one size, and collectives that differ only in their lines, with the default options.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use spmd_core::ErrorKind::Mismatch;
use spmd_core::Result;
use spmd_core::op::{Max, Sum};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle([f32; 2]);

#[test]
fn types_of_one_size_and_different_names_are_a_mismatch() {
    fn sum<E: Pod + std::ops::Add<Output = E>>(world: &mut World, ones: &mut [E]) -> Result<()> {
        world.all_reduce(ones, Sum)
    }
    for (size, len) in [(2, 1), (3, 0), (5, MIB)] {
        let errors = failures(size, defaults(), |world| match world.rank() {
            0 => sum(world, &mut vec![f16::ONE; len]),
            _ => sum(world, &mut vec![bf16::ONE; len]),
        });
        assert_all(&errors, Mismatch, None, &[" f16", " bf16", "bytemuck::cast_slice"]);
    }
}

#[test]
fn a_message_of_such_a_type_is_refused_and_stays_receivable() {
    for len in [1, 3 * MIB] {
        let outcome = try_run(2, defaults().max_pending_bytes(MIB as u64), |world| {
            if world.rank() == 0 {
                return Ok(world.send(1, 0, &vec![f16::ONE; len])?);
            }
            assert_error(world.recv::<bf16>(0, 0), Mismatch, None, &["for bf16", "sent f16"]);
            let request = world.start().recv::<u16>(0, 0);
            assert_error(request.wait(), Mismatch, None, &["for u16", "sent f16"]);
            assert!(world.recv::<f16>(0, 0)? == vec![f16::ONE; len]);
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn types_of_one_name_agree_wherever_they_are_defined_unless_their_sizes_differ() {
    mod other {
        #[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub(super) struct Particle(pub(super) [f32; 2]);
    }
    run(1, |world| {
        world.send(0, 0, &[[other::Particle([1.0, 2.0]); 2]])?;
        assert_eq!(world.recv::<[Particle; 2]>(0, 0)?, [[Particle([1.0, 2.0]); 2]]);
        world.send(0, 0, &[[7usize; 2]])?;
        #[cfg(target_pointer_width = "64")]
        assert_eq!(world.recv::<[u64; 2]>(0, 0)?, [[7; 2]]);
        world.send(0, 1, &[Particle([1.0, 2.0]); 2])?;
        {
            #[derive(Clone, Copy, Debug, Pod, Zeroable)]
            #[repr(C)]
            struct Particle([f32; 4]);
            let says = ["Particle (16 bytes)", "Particle (8 bytes)"];
            assert_error(world.recv::<Particle>(0, 1), Mismatch, None, &says);
        }
        Ok(world.recv::<Particle>(0, 1)?)
    });
}

#[test]
fn like_collectives_in_another_order_are_a_mismatch_with_their_lines() {
    type Call = fn(&mut World, &mut [f64]) -> Result<()>;
    let reductions: [(Call, String); 3] = [
        (|world, loss| world.all_reduce(loss, Sum), site(0)),
        (|world, count| world.all_reduce(count, Sum), site(0)),
        (|world, norm| world.overlap(|ops| ops.all_reduce(norm, Sum).wait().map(drop)), site(0)),
    ];
    let broadcasts: [(Call, String); 2] = [
        (|world, weights| world.broadcast(0, weights), site(0)),
        (|world, moments| world.broadcast(0, moments), site(0)),
    ];
    for calls in [&reductions[..2], &reductions, &broadcasts] {
        for (size, odd, len) in [(2, 1, 1), (3, 0, 0), (4, 3, 1), (7, 2, 100 * KIB)] {
            let errors = failures(size, defaults(), |world| {
                let shift = usize::from(world.rank() == odd);
                let mut order = (0..calls.len()).map(|step| calls[(step + shift) % calls.len()].0);
                order.try_for_each(|call| call(world, &mut vec![1.0; len]))
            });
            let lines = Vec::from_iter(calls.iter().map(|(_, line)| &**line));
            assert_all(&errors, Mismatch, None, &lines);
            assert_all(&errors, Mismatch, None, &["different orders", "move it out of the `if`"]);
        }
    }
}

#[test]
fn the_second_of_two_crossed_reductions_gives_no_rank_an_answer() {
    for size in 2..=6 {
        run(size, |world| {
            let loss = || world.all_reduce_scalar(0.5, Sum);
            let count = || world.all_reduce_scalar(100.0, Sum);
            let both = if world.rank() == 1 { count().and(loss()) } else { loss().and(count()) };
            assert_error(both, Mismatch, None, &[&site(-3), &site(-2)]);
            Ok(())
        });
    }
}

#[test]
fn lines_that_merely_differ_are_legal() {
    run(4, |world| {
        let halves = world.subworld(&world.split(world.rank() as u64 % 2, 0)?)?;
        for step in 0..40 {
            // The arms of an `if`, with a root that moves round, and with lengths that vary.
            let (root, mut row) = (step % world.size(), vec![0; step % 3]);
            if world.rank() == root {
                row.fill(step);
                world.broadcast(root, &mut row)?;
                world.reduce(root, &mut row, Max)?;
            } else {
                world.broadcast(root, &mut row)?;
                world.reduce(root, &mut row, Max)?;
            }
            // One rank has unrolled a loop, and another shares a line with only some.
            if world.rank() == 0 {
                world.all_reduce_scalar(1, Sum)?;
                world.all_reduce_scalar(2, Sum)?;
            } else {
                (1..=2).try_for_each(|term| world.all_reduce_scalar(term, Sum).map(drop))?;
            }
            // The same two lines serve two groups, each in its own way.
            for handle in [&*world, &halves] {
                if handle.rank() == handle.size() / 4 {
                    handle.barrier()?;
                    continue;
                }
                handle.barrier()?;
            }
        }
        Ok(())
    });
}
