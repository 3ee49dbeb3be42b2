//! What is legal, but in strict mode a mismatch.

use half::{bf16, f16};
use spmd_core::ErrorKind::Mismatch;
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn types_of_one_size_and_different_names_differ_only_in_strict_mode() {
    fn sum<E: bytemuck::Pod + std::ops::Add<Output = E>>(
        world: &mut World,
        one: E,
    ) -> spmd_core::Result<()> {
        world.all_reduce(&mut [one], Sum)
    }
    let body = |world: &mut World| {
        if world.rank() == 0 { sum(world, f16::ONE) } else { sum(world, bf16::ONE) }
    };
    run(2, |world| Ok(body(world)?));
    let errors = failures(2, defaults().strict(true), body);
    assert_all(&errors, Mismatch, None, &["::f16", "::bf16", "strict mode"]);
}

#[test]
fn a_message_of_such_a_type_is_refused_and_stays_receivable() {
    let outcome = try_run(1, defaults().strict(true), |world| {
        world.send(0, 0, &[f16::ONE])?;
        assert_error(world.recv::<bf16>(0, 0), Mismatch, None, &["::bf16", "another type"]);
        Ok(world.recv::<f16>(0, 0)?)
    });
    assert_eq!(outcome.unwrap(), [[f16::ONE]]);
}

#[test]
fn two_reductions_in_opposite_orders_are_a_mismatch() {
    let (dot, residual) = (site(3), site(5));
    let errors = failures(3, defaults().strict(true), |world| {
        if world.rank() == 1 {
            world.all_reduce_scalar(1.0, Sum)?;
        }
        world.overlap(|ops| ops.all_reduce_scalar(2.0, Sum).wait()).map(drop)
    });
    assert_all(&errors, Mismatch, None, &[&dot, &residual, "from one line"]);
}

#[test]
fn closing_with_a_message_unreceived_is_a_mismatch() {
    let outcome = try_run(2, defaults().strict(true), |world| {
        (0..world.rank()).try_for_each(|_| world.send(0, 9, &[1u8]))?;
        Ok(world.barrier()?)
    });
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), Some(Mismatch));
    assert_says(error, &["rank 0 closed without receiving a message", "tag 9 from rank 1"]);
}

#[test]
fn a_strict_rank_works_with_one_that_is_not() {
    let sums = run_owned(&[defaults().strict(true), defaults()], |mut world| {
        world.send_recv(1 - world.rank(), 1 - world.rank(), 0, &[1], &mut [0])?;
        world.all_reduce_scalar(1, Sum)
    });
    assert_eq!(sums, [2, 2]);
}
