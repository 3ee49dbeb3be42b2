//! What is legal, but in strict mode a mismatch.

use spmd_core::ErrorKind::Mismatch;
use spmd_core::op::Sum;

use crate::support::*;

#[test]
fn reductions_from_two_lines_are_a_mismatch() {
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
    let sums = run_owned(&[defaults().strict(true), defaults()], |world| {
        world.send_recv(1 - world.rank(), 1 - world.rank(), 0, &[1], &mut [0])?;
        if world.rank() == 0 {
            return world.all_reduce_scalar(1, Sum);
        }
        world.all_reduce_scalar(1, Sum)
    });
    assert_eq!(sums, [2, 2]);
}
