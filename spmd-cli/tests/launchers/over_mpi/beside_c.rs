//! Jobs that Rust shares with C.

use std::ffi::{CString, c_int, c_void};
use std::thread;

use spmd::mpi::{self, Mpi};
use spmd::op::Sum;
use spmd::{ErrorKind, Options, Result, World};

use super::{libraries, quiet};
use crate::provided;
use crate::support::programs::{code_of, program};
use crate::support::{Finished, finish};

/// Runs a program that calls [`c`], under each library.
fn with_callee(size: usize, program: &[String]) -> impl Iterator<Item = Finished> {
    libraries().into_iter().map(move |library| {
        let (folder, source) =
            (tempfile::tempdir().unwrap(), "spmd-cli/tests/launchers/over_mpi/callee.c");
        let callee = library.compile(source, &["-shared", "-fPIC"], folder.path());
        finish(library.job(size).env("CALLEE", callee).args(program))
    })
}

/// Calls a function of `callee.c`. Its MPI library stays out of sight, as under an interpreter.
#[allow(unsafe_code)]
fn c(function: &str, argument: c_int) -> c_int {
    let [path, name] = [&provided("CALLEE"), function].map(|text| CString::new(text).unwrap());
    // SAFETY: all the functions of that file have this signature.
    unsafe {
        let callee = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        let address = libc::dlsym(callee, name.as_ptr());
        assert!(!callee.is_null() && !address.is_null());
        std::mem::transmute::<*mut c_void, extern "C" fn(c_int) -> c_int>(address)(argument)
    }
}

#[allow(unsafe_code)]
fn adopt(handle: c_int) -> Result<World<Mpi>> {
    // SAFETY: every handle here comes from MPI.
    unsafe { mpi::adopt(handle, Options::default()) }
}

#[track_caller]
fn assert_refused<R>(result: Result<R>, words: &str) {
    let error = result.err().expect("an error");
    assert!(error.to_string().contains(words), "{error}");
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_c_program_calls_rust_on_each_half_of_its_job() {
    for library in libraries() {
        let folder = tempfile::tempdir().unwrap();
        let main = library.compile("examples/from_c/main.c", &[&provided("FROM_C")], folder.path());
        let run = quiet(finish(library.job(3).env_remove("SPMD_MPI").arg(main)));
        let sums = ["half 0: MPI has 0, and spmd 2", "half 1: MPI has 0, and spmd 1"];
        assert_eq!(run.sorted_lines(), sums);
    }
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_rust_program_hands_its_groups_to_c() {
    let handing = program(|| {
        code_of(spmd::run(|world| {
            assert_eq!(c("members", mpi::communicator(world)?), 9012);
            let rank = world.rank();
            let group = world.split(rank as u64 % 2, -(rank as i64))?;
            let handle = world.within(&group, |half| mpi::communicator(half))?;
            assert_eq!(c("members", handle), [920, 91, 920][rank]);
            Ok(world.barrier()?)
        }))
    });
    with_callee(3, &handing).for_each(|run| _ = quiet(run));
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_world_over_tcp_has_a_communicator_but_one_of_threads_has_none() {
    let mixing = program(|| {
        let on_threads = |words| {
            let refuse = |world: &mut World<_>| {
                assert_refused(mpi::communicator(world), words);
                Ok(world.barrier()?)
            };
            spmd::mem::launch(2, refuse).unwrap();
        };
        on_threads("MPI has not been started");
        c("start", 1);
        on_threads("not different processes");
        let world = spmd::init(Options::default()).unwrap();
        assert_eq!(c("members", mpi::communicator(&world).unwrap()), 901);
        world.close().unwrap();
        c("finalize", 0)
    });
    let over_tcp = [&["env".to_owned(), "SPMD_MPI=off".to_owned()][..], &mixing].concat();
    with_callee(2, &over_tcp).for_each(|run| _ = quiet(run));
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn an_mpi_that_c_has_started_stays_its_own() {
    let adopting = program(|| {
        assert_refused(adopt(0), "MPI has not been started");
        let job = c("start", 0);
        let rank = adopt(job).unwrap().rank();
        assert_refused(adopt(c("no_communicator", 0)), "MPI_COMM_NULL");
        let inter = c("intercommunicator", rank as c_int);
        assert_refused(adopt(inter), "MPI_Intercomm_merge");
        c("release", inter);
        // MPICH has only 2,048 communicators, so these must be given back.
        for _ in 0..30 {
            assert_eq!(adopt(job).unwrap().all_reduce_scalar(1, Sum).unwrap(), 2);
        }
        let open = adopt(job).unwrap();
        assert!((1..=4).contains(&c("count_duplicates", 0)));
        drop(open);

        let world = mpi::init(Options::default()).unwrap();
        let mut long = vec![1_u32; 1 << 20];
        world.overlap(|ops| ops.all_reduce(&mut long[..], Sum).wait().map(drop)).unwrap();
        assert!(long.iter().all(|&sum| sum == 2));
        let elsewhere = thread::spawn(move || {
            assert_refused(adopt(job), "MPI_THREAD_MULTIPLE");
            assert_refused(world.barrier(), "MPI_THREAD_MULTIPLE");
        });
        elsewhere.join().unwrap();

        let outlasting = adopt(job).unwrap();
        assert_eq!(c("finalize", 0), 0);
        assert_refused(outlasting.barrier(), "MPI has been finalized");
        assert_refused(mpi::init(Options::default()), "MPI has been finalized");
        0
    });
    with_callee(2, &adopting).for_each(|run| _ = run.succeeded());
}
