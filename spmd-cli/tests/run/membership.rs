//! Which processes, and which of their calls, form a world under `spmd run`.

use std::thread;

use spmd::op::Sum;
use spmd::{ErrorKind, Options};

use crate::own_rank;
use crate::support::programs::{code_of, greet, program};
use crate::support::{Running, finish, script, spmd_run};

#[test]
fn worlds_of_1_to_128_ranks_form() {
    let hello = program(|| code_of(spmd::run(greet)));
    for size in [1, 2, 5, 128] {
        finish(spmd_run(size).args(&hello)).greeted(&[size]);
    }
}

#[test]
fn jobs_that_start_at_once_do_not_meet() {
    let hello = program(|| code_of(spmd::run(greet)));
    let jobs: Vec<_> = (2..8).map(|n| (n, Running::start(spmd_run(n).args(&hello)))).collect();
    for (size, job) in jobs {
        job.finish().greeted(&[size]);
    }
}

#[test]
fn a_program_may_run_one_world_after_another() {
    let thrice = program(|| code_of((0..3).try_for_each(|_| spmd::run(greet))));
    finish(spmd_run(3).args(thrice)).greeted(&[3, 3, 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_of_a_rank_runs_alone() {
    let parent = program(crate::support::programs::greet_around_a_child);
    finish(spmd_run(3).args(parent)).greeted(&[3]);
}

#[test]
fn a_rank_may_start_a_job_of_its_own() {
    let nesting = program(|| {
        code_of(spmd::run(|world| {
            if world.size() == 2 {
                assert!(spmd_run(3).args(std::env::args()).status()?.success());
            }
            greet(world)
        }))
    });
    finish(spmd_run(2).args(nesting)).greeted(&[2, 3, 3]);
}

/// A user's two tests, whose sums would be wrong if their worlds were mixed.
mod two_tests {
    use super::*;

    fn sum(each: usize) {
        spmd::run(|world| {
            println!("sum {}", world.all_reduce_scalar(each, Sum)? / world.size());
            Ok(())
        })
        .unwrap();
    }

    #[test]
    #[ignore = "another test runs it as a rank"]
    fn ones() {
        sum(1);
    }

    #[test]
    #[ignore = "another test runs it as a rank"]
    fn thousands() {
        sum(1000);
    }
}

#[test]
fn tests_run_in_turn_get_their_own_worlds_and_side_by_side_are_never_mixed() {
    let with_threads = |threads| {
        let mut launcher = spmd_run(2);
        launcher.arg(std::env::current_exe().unwrap());
        finish(launcher.args(["two_tests", "--ignored", "--nocapture", "-q", threads]))
    };
    let sums = |stdout: &str| -> Vec<usize> {
        stdout.lines().filter_map(|line| line.split_once("sum ")?.1.parse().ok()).collect()
    };
    let mut in_turn = sums(&with_threads("--test-threads=1").succeeded().stdout);
    in_turn.sort_unstable();
    assert_eq!(in_turn, [1, 1, 1000, 1000]);
    for _ in 0..3 {
        let run = with_threads("--test-threads=2");
        assert!(sums(&run.stdout).iter().all(|sum| [1, 1000].contains(sum)), "{run}");
        if !run.status.success() {
            run.refused("--test-threads=1");
        }
    }
}

#[test]
fn threads_that_come_in_opposite_orders_on_two_ranks_are_refused() {
    let racing = program(|| {
        let sum = |each: u64, turn| {
            thread::sleep(std::time::Duration::from_millis(if turn == own_rank() {
                0
            } else {
                200
            }));
            code_of(spmd::run(|world| {
                println!("sum {}", world.all_reduce_scalar(each, Sum)?);
                Ok(())
            }))
        };
        let threads =
            [(1, 0), (1000, 1)].map(|(each, turn)| thread::spawn(move || sum(each, turn)));
        threads.map(|thread| thread.join().unwrap()).into_iter().max().unwrap()
    });
    let run = finish(spmd_run(2).args(racing));
    assert!(!run.stdout.contains("sum"), "{run}");
    run.refused("--test-threads=1");
}

#[test]
fn a_second_world_inside_the_first_is_refused_and_the_first_goes_on() {
    let nested = program(|| {
        code_of(spmd::run(|world| {
            let error = spmd::run(greet).unwrap_err();
            assert_eq!(error.kind(), Some(ErrorKind::InvalidArgument));
            assert!(error.to_string().contains("still open"), "{error}");
            assert!(spmd::init(Options::default()).is_err());
            greet(world)
        }))
    });
    finish(spmd_run(2).args(nested)).greeted(&[2]);
}

#[test]
fn different_calls_and_programs_form_one_world() {
    let mixed = program(|| {
        if own_rank() == 1 {
            return code_of(spmd::run(greet));
        }
        let mut world = spmd::init(Options::default()).unwrap();
        greet(&mut world).unwrap();
        world.close().map_or(1, |()| 0)
    });
    let folder = tempfile::tempdir().unwrap();
    let choose = r#"[ "$SPMD_RANK" = 2 ] || exec "$@"
        cp "$3" "$OTHER"; shift 3; TEST_AS_PROGRAM=1 exec "$OTHER" "$@""#;
    let mut launcher = script(3, choose);
    finish(launcher.arg("sh").args(mixed).env("OTHER", folder.path().join("other"))).greeted(&[3]);
}

#[test]
fn a_script_may_run_one_program_after_another() {
    let hello = program(|| code_of(spmd::run(greet)));
    finish(script(3, r#""$@" && "$@""#).arg("sh").args(hello)).greeted(&[3, 3]);
}

#[test]
fn each_process_collects_the_result_of_its_own_rank() {
    let collecting = program(|| {
        let results = spmd::run_collect(Options::default(), |world| Ok(10 * world.rank()));
        i32::from(results.unwrap() != [(own_rank(), 10 * own_rank())])
    });
    finish(spmd_run(3).args(collecting)).succeeded();
}

#[test]
#[cfg(target_os = "linux")]
fn the_cores_are_divided_among_ranks_and_follow_their_binding() {
    let counting = program(|| {
        code_of(spmd::run(|world| {
            assert_eq!(world.split_host()?.size(), world.size());
            println!("cores {}", world.cores_per_rank()?);
            Ok(())
        }))
    });
    let cores = thread::available_parallelism().unwrap().get();
    // A process's field 39 is a core that it has run on.
    let bound = r#"exec taskset -c "$(cut -d ' ' -f 39 /proc/self/stat)" "$@""#;
    for (size, text, expected) in [(1, "\"$@\"", cores), (2, "\"$@\"", cores / 2), (1, bound, 1)] {
        let launcher = Running::start(script(size, text).arg("sh").args(&counting));
        assert_eq!(launcher.labelled("cores ", size), vec![expected.max(1) as i32; size]);
        launcher.finish().succeeded();
    }
}
