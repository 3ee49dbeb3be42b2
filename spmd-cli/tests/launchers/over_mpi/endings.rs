//! However a job fails, it ends on every rank, and says why.

use std::process::exit;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use spmd::ErrorKind;
use spmd::op::Sum;

use super::{libraries, quiet};
use crate::support::finish;
use crate::support::programs::{code_of, greet, program};
use crate::{cg, provided};

/// Far longer than the watchdog.
const HOUR: Duration = Duration::from_secs(3600);

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_fault_of_the_program_is_reported_as_on_any_backend() {
    let faulty = program(|| {
        code_of(spmd::run(|world| match (&*provided("FAULT"), world.rank()) {
            ("deadlock", rank) => Ok(world.recv::<u8>(1 - rank, 0).map(drop)?),
            ("mismatch", rank) => Ok(world.all_reduce(&mut vec![0; 1 + rank], Sum)?),
            ("panic", 1) => panic!("no convergence"),
            ("exit", 1) => exit(3),
            ("error", 1) => Err("no input".into()),
            ("error", _) => {
                sleep(HOUR);
                Ok(())
            }
            _ => Ok(world.barrier()?),
        }))
    });
    let faults = [
        ("deadlock", "these ranks wait only for each other"),
        ("mismatch", "differs between ranks"),
        ("panic", "rank 1 panicked"),
        ("exit", "rank 1 exited with code 3"),
        ("error", "no input"),
    ];
    for library in libraries() {
        for (fault, words) in faults {
            finish(library.job(2).env("FAULT", fault).args(&faulty)).refused(words);
        }
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_frozen_rank_is_a_timeout_and_a_killed_one_ends_the_job() {
    let stopping = program(|| {
        code_of(spmd::run(|world| {
            world.barrier()?;
            if world.rank() == 1 {
                let signal = if provided("FATE") == "frozen" { Signal::STOP } else { Signal::KILL };
                kill_process(getpid(), signal)?;
                sleep(HOUR);
            }
            let error = world.send(1, 0, &vec![0_u8; 32 << 20]).and(world.barrier()).unwrap_err();
            if (error.kind(), error.culprit()) == (ErrorKind::Timeout, Some(1)) {
                eprintln!("the call has returned");
            }
            Err(error.into())
        }))
    });
    for library in libraries() {
        let mut frozen = library.job(2);
        frozen.env("FATE", "frozen").env("SPMD_TIMEOUT", "2");
        finish(frozen.args(&stopping)).refused("the call has returned");
        let killed = finish(library.job(2).env("FATE", "killed").args(&stopping));
        assert!(!killed.status.success(), "{killed}");
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_rank_that_never_starts_mpi_is_a_timeout() {
    for library in libraries() {
        let mut job = library.job(2);
        let late = r#"[ "$PMI_RANK$OMPI_COMM_WORLD_RANK" = 0 ] || exec sleep 3600; exec "$@""#;
        job.args(["sh", "-c", late, "sh"]).args(cg()).env("SPMD_TIMEOUT", "2");
        finish(&mut job).refused("not every rank started its world over MPI");
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_rank_may_exit_with_its_world_open_long_before_the_others() {
    let leaving = program(|| {
        code_of(spmd::run(|world| {
            greet(world)?;
            let long = vec![7_u8; 8 << 20];
            if world.rank() == 1 {
                world.send(0, 0, &long)?;
                exit(0);
            }
            // Longer than a rank that has failed would wait.
            sleep(Duration::from_secs(3));
            assert!(world.recv::<u8>(1, 0)? == long);
            assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Left);
            exit(0)
        }))
    });
    for library in libraries() {
        quiet(finish(library.job(2).args(&leaving))).greeted(&[2]);
    }
}
