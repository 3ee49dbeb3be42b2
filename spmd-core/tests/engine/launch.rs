//! Starting a world, and what `LaunchError` makes of its end.

use std::sync::Barrier;
use std::time::Duration;
use std::{fmt, io};

use spmd_core::ErrorKind::{Deadlock, Failed, InvalidArgument, Left, Mismatch};
use spmd_core::op::Sum;
use spmd_core::{BoxError, Error, ErrorKind, LaunchError, RankFailure};

use crate::support::*;
use crate::watchdog::watched;

#[test]
fn results_come_in_rank_order_and_the_body_may_borrow() {
    let names = ["a", "b", "c", "d", "e"].map(String::from);
    let results = run(5, |world| Ok((world.size(), &names[world.rank()])));
    assert_eq!(results, names.iter().map(|name| (5, name)).collect::<Vec<_>>());
}

#[test]
fn impossible_sizes_and_zero_settings_are_refused() {
    let cases = [
        (0, defaults(), "not 0"),
        (usize::MAX, defaults(), "ranks"),
        (2, defaults().timeout(Some(Duration::ZERO)), "timeout"),
        (2, defaults().max_message(0), "max_message "),
        (2, defaults().max_pending(0), "max_pending "),
        (2, defaults().max_pending_bytes(0), "max_pending_bytes"),
    ];
    for (size, options, says) in cases {
        let error = try_run::<()>(size, options.clone(), |_| panic!("it ran")).unwrap_err();
        assert_eq!((kinds(&error), error.culprit()), (vec![Some(InvalidArgument)], None));
        assert_says(error, &[says]);
        if size == 2 {
            let mem = spmd_mem::connect(1).unwrap().remove(0);
            assert_error(World::new(mem, options), InvalidArgument, None, &[says]);
        }
    }
}

#[test]
fn the_largest_settings_work() {
    let options = defaults().timeout(Some(Duration::MAX)).max_message(u64::MAX);
    let options = options.max_pending(usize::MAX).max_pending_bytes(u64::MAX);
    run_owned(&[options.clone(), options], |world| {
        let other = 1 - world.rank();
        // Long enough for the other rank to start its timers.
        std::thread::sleep(millis(250) * world.rank() as u32);
        world.send(other, 0, &pattern(other, MIB))?;
        assert!(world.recv::<u8>(other, 0)? == pattern(world.rank(), MIB));
        world.close()
    });
}

#[test]
fn a_world_starts_alone_and_may_move_between_threads() {
    let start = |mem| World::new(mem, defaults()).unwrap();
    let sums = watched(|| {
        let worlds: Vec<_> = spmd_mem::connect(3).unwrap().into_iter().map(start).collect();
        side_by_side(worlds, |world| world.all_reduce_scalar(world.rank(), Sum).unwrap())
    });
    assert_eq!(sums, [3, 3, 3]);
}

#[test]
fn a_rank_may_launch_a_world_of_its_own() {
    let totals = run(3, |outer| {
        let inner =
            spmd_mem::launch(outer.rank() + 1, |inner| Ok(inner.all_reduce_scalar(1, Sum)?))?;
        Ok(outer.all_reduce_scalar(inner[0], Sum)?)
    });
    assert_eq!(totals, [6, 6, 6]);
}

#[test]
fn a_panic_comes_first_and_once() {
    let error = fails(4, |world| {
        assert!(world.rank() != 2, "the matrix is singular");
        Ok(world.barrier()?)
    });
    assert_eq!(error.culprit(), Some(2));
    assert_eq!(ranks(&error), [0, 1, 2, 3]);
    assert_eq!(kinds(&error), [Some(Failed), Some(Failed), None, Some(Failed)]);
    for failure in error.failures() {
        assert_says(failure.error(), &["the matrix is singular"]);
        assert!(failure.error().downcast_ref().is_none_or(|e: &Error| e.culprit() == Some(2)));
    }
    let text = "rank 2 panicked: the matrix is singular\nranks 0, 1 and 3 stopped because of this";
    assert_eq!([format!("{error}"), format!("{error:?}")], [text, text]);
}

#[test]
fn a_rank_that_returns_early_is_named() {
    let error = fails(4, |world| if world.rank() == 2 { Ok(()) } else { Ok(world.barrier()?) });
    assert_eq!((error.culprit(), ranks(&error)), (Some(2), vec![0, 1, 3]));
    for failure in error.failures() {
        let seen: &Error = failure.error().downcast_ref().unwrap();
        assert_eq!((seen.kind(), seen.culprit()), (Left, Some(2)));
    }
    assert_eq!(error.to_string().matches("rank 2 has left").count(), 1, "{error}");
}

#[test]
fn an_error_keeps_its_type_and_shows_its_sources() {
    #[derive(Debug)]
    struct NoMesh(io::Error);
    impl fmt::Display for NoMesh {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cannot load the mesh")
        }
    }
    impl std::error::Error for NoMesh {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }
    let error = fails(3, |world| match world.rank() {
        1 => Err(NoMesh(io::Error::other("disk on fire")).into()),
        _ => Ok(world.barrier()?),
    });
    assert!(error.failures()[1].error().is::<NoMesh>());
    assert_says(error.failures()[0].error(), &["rank 1", "cannot load the mesh: disk on fire"]);
    let text = error.to_string();
    assert!(text.starts_with("rank 1 failed: cannot load the mesh: disk on fire\n"), "{text}");
    assert_eq!(text.matches("disk on fire").count(), 1, "{text}");
}

#[test]
fn of_several_causes_the_lowest_is_the_culprit_and_equal_ones_show_once() {
    let error = fails(6, |world| match world.rank() {
        2 | 5 => Err("no input".into()),
        3 => std::panic::panic_any(17),
        _ => Ok(world.recv::<u8>(2, 0).map(drop)?),
    });
    assert_eq!(error.culprit(), Some(2));
    let lines = [
        "ranks 2 and 5 failed: no input",
        "rank 3 panicked: a value that is not text",
        "ranks 0, 1 and 4 stopped because of this",
    ];
    assert_eq!(error.to_string(), lines.join("\n"));
}

#[test]
fn ranks_that_unwrap_or_reword_the_failure_are_not_blamed() {
    let error = fails(3, |world| match world.rank() {
        0 => Ok(world.barrier().inspect_err(|error| panic!("{error}"))?),
        1 => world.barrier().map_err(|_| "gave up".into()),
        _ => Err("bad input".into()),
    });
    assert_eq!(error.culprit(), Some(2));
    assert!(error.to_string().starts_with("rank 2 failed: bad input\n"), "{error}");
}

#[test]
fn an_abort_reads_as_one_sentence() {
    let at = site(2);
    let error = fails(3, |world| match world.rank() {
        1 => Err(world.abort("diverged").into()),
        _ => Ok(world.barrier()?),
    });
    assert_eq!(error.culprit(), Some(1));
    assert_eq!(
        error.to_string().lines().next().unwrap(),
        format!("rank 1 aborted at {at}: diverged")
    );
}

#[test]
fn an_abort_that_the_body_forgets_still_fails_the_launch() {
    let error = fails(1, |world| {
        world.abort("diverged");
        Ok(())
    });
    assert_eq!((error.culprit(), kinds(&error)), (Some(0), vec![Some(Failed)]));
}

#[test]
fn a_rank_that_aborts_second_is_not_blamed() {
    let aborted = Barrier::new(2);
    let error = fails(2, |world| {
        if world.rank() == 1 {
            let error = world.abort("first");
            aborted.wait();
            return Err(error.into());
        }
        aborted.wait();
        Err(world.abort("second").into())
    });
    assert_eq!(error.culprit(), Some(1), "{error}");
    assert!(!error.to_string().contains("second"), "{error}");
}

#[test]
fn a_body_that_handles_the_failure_succeeds() {
    let seen = run(2, |world| Ok(world.recv::<u8>(1 - world.rank(), 0).unwrap_err().kind()));
    assert_eq!(seen, [Deadlock, Deadlock]);
}

#[test]
fn a_failure_that_no_call_returned_fails_the_launch() {
    let error = fails(2, |world| {
        let root = world.rank();
        Ok(world.broadcast(root, &mut [0u8])?)
    });
    assert!(kinds(&error).iter().all(|&kind| kind == Some(Mismatch)), "{error}");
    assert_eq!(error.culprit(), None);
    assert_eq!(error.to_string().matches("differs between ranks").count(), 1, "{error}");
}

#[test]
fn the_text_of_many_failures_stays_short() {
    let error = fails(40, |world| Err(format!("reason {}", world.rank()).into()));
    assert_eq!(error.failures().len(), 40);
    assert!(error.to_string().lines().count() < 12, "{error}");
}

#[track_caller]
fn fails(size: usize, body: impl Fn(&mut World) -> Result<(), BoxError> + Sync) -> LaunchError {
    try_run(size, defaults(), body).unwrap_err()
}

fn ranks(error: &LaunchError) -> Vec<usize> {
    error.failures().iter().map(RankFailure::rank).collect()
}

fn kinds(error: &LaunchError) -> Vec<Option<ErrorKind>> {
    error.failures().iter().map(|failure| failure.error().downcast_ref().map(Error::kind)).collect()
}
