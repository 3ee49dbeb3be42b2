//! Open MPI's `mpirun` and MPICH's `mpiexec`.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::process::Command;

use crate::support::programs::{code_of, greet, greet_around_a_child, program};
use crate::support::{SPMD, finish, spmd_run};
use crate::{
    assert_deserters_are_named, assert_obeys_the_interface, assert_shares_memory, assert_solves,
    assert_two_jobs_stay_apart, cg, provided, words,
};

/// Lets Open MPI start as root, and more ranks than there are cores.
pub(crate) const MPIRUN_FLAGS: &str = "--allow-run-as-root --oversubscribe --bind-to none";

fn mpirun(arguments: &str) -> Command {
    words(&provided("MPIRUN"), &format!("{MPIRUN_FLAGS} {arguments}"))
}

fn mpiexec(arguments: &str) -> Command {
    words(&provided("MPIEXEC"), arguments)
}

#[test]
#[ignore = "needs Open MPI: run .ci/launchers"]
fn mpirun_on_one_host_needs_no_settings_and_keeps_jobs_apart() {
    assert_two_jobs_stay_apart("OMPI_COMM_WORLD_RANK", |size| {
        let mut mpirun = mpirun(&format!("-n {size}"));
        // Two of Open MPI 4 that start at once race to make one session folder.
        let folder = format!("/run/mpirun-{size}");
        std::fs::create_dir_all(&folder).unwrap();
        mpirun.env("OMPI_MCA_orte_tmpdir_base", folder);
        mpirun
    });
}

#[test]
#[ignore = "needs Open MPI and three hosts: run .ci/launchers"]
fn mpirun_across_hosts_takes_only_the_address() {
    let mut mpirun = mpirun("-H n01:2,n02,n03 -n 4 -x SPMD_ADDR");
    assert_solves(mpirun.env("SPMD_ADDR", "n01:7000"), 4);
}

#[test]
#[ignore = "needs Open MPI and three hosts: run .ci/launchers"]
fn mpirun_across_hosts_says_at_once_what_to_set() {
    finish(mpirun("-H n01,n02,n03 -n 3").args(cg())).refused("-x SPMD_ADDR");
}

#[test]
#[ignore = "needs Open MPI: run .ci/launchers"]
fn mpirun_is_not_disturbed_by_a_child_of_a_rank() {
    let parent = program(greet_around_a_child);
    finish(mpirun("-n 3").args(parent)).greeted(&[3]);
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_on_one_host_needs_no_settings_and_keeps_jobs_apart() {
    assert_two_jobs_stay_apart("PMI_RANK", |size| mpiexec(&format!("-n {size}")));
}

#[test]
#[ignore = "needs MPICH and three hosts: run .ci/launchers"]
fn mpiexec_across_hosts_needs_no_settings() {
    assert_solves(&mut mpiexec("-hosts n02,n03,n01 -n 5"), 5);
    // Here rank 0 is on the launcher's own host, under a name that is of no use to the others.
    let mut from_here = mpiexec("-hosts localhost,n01 -iface switch -n 2");
    assert_solves(&mut from_here, 2);
}

#[test]
#[ignore = "needs MPICH and three hosts: run .ci/launchers"]
fn mpirun_and_mpiexec_obey_the_interface() {
    assert_obeys_the_interface(|| mpiexec("-hosts n02,n03,n01 -n 3"));
    assert_obeys_the_interface(|| {
        mpirun("-H n01:2,n02 -n 3 -x SPMD_ADDR=n01:7028 -x SPMD_INTERFACE")
    });
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_is_not_disturbed_by_a_child_of_a_rank() {
    let parent = program(greet_around_a_child);
    finish(mpiexec("-n 3").args(parent)).greeted(&[3]);
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_allows_one_world_after_another() {
    let twice = program(|| code_of(spmd::run(greet).and_then(|()| spmd::run(greet))));
    finish(mpiexec("-n 3").args(twice)).greeted(&[3, 3]);
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_with_a_rank_that_comes_too_late_times_out() {
    let mut mpiexec = mpiexec("-n 2 sh -c");
    mpiexec.args([r#"[ "$PMI_RANK" = 0 ] || sleep 30; exec "$@""#, "sh"]).env("SPMD_TIMEOUT", "1");
    finish(mpiexec.args(cg())).refused("not every rank reached spmd::run in time");
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_through_a_wrapper_that_closes_the_socket_needs_the_address() {
    let wrapped = || {
        let mut mpiexec = mpiexec("-n 2 bash -c");
        mpiexec.args([r#""$@" {PMI_FD}>&-; exit"#, "bash"]);
        mpiexec
    };
    finish(wrapped().args(cg())).refused("set SPMD_ADDR to do without it");
    assert_solves(wrapped().env("SPMD_ADDR", "localhost:7001"), 2);
}

#[test]
#[ignore = "needs Open MPI: run .ci/launchers"]
fn mpirun_shares_memory() {
    assert_shares_memory(&mut mpirun("-n 2"));
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_shares_memory() {
    assert_shares_memory(&mut mpiexec("-n 2"));
}

#[test]
#[ignore = "needs Open MPI: run .ci/launchers"]
fn mpirun_with_ranks_that_exit_before_joining_names_them() {
    assert_deserters_are_named("OMPI_COMM_WORLD_RANK", &mut mpirun("-n 4"));
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn mpiexec_with_ranks_that_exit_before_joining_names_them() {
    assert_deserters_are_named("PMI_RANK", &mut mpiexec("-n 4"));
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn a_launcher_inside_another_makes_one_inner_world() {
    let inner = [mpirun("-n 3"), mpiexec("-n 3")];
    for launcher in &inner {
        let mut outer = spmd_run(2);
        outer.args(["sh", "-c", r#"[ "$SPMD_RANK" = 0 ] || "$@""#, "sh"]);
        assert_solves(outer.arg(launcher.get_program()).args(launcher.get_args()), 3);
    }
    assert_solves(mpiexec("-n 1").arg(inner[0].get_program()).args(inner[0].get_args()), 3);
    assert_solves(mpirun("-n 1").arg(inner[1].get_program()).args(inner[1].get_args()), 3);
    assert_solves(mpirun("-n 1").args([SPMD, "run", "-n", "3"]), 3);
}

#[test]
#[ignore = "needs Open MPI 5: run .ci/launchers --all"]
fn prterun_says_what_to_set_and_then_makes_one_world() {
    let prterun = |more| {
        let arguments =
            format!("--allow-run-as-root --map-by :oversubscribe --bind-to none {more}");
        words(&provided("PRTERUN"), &arguments)
    };
    finish(prterun("-n 3").args(cg())).refused("give every rank SPMD_SIZE, and SPMD_ADDR");
    assert_solves(&mut prterun("-n 3 -x SPMD_SIZE=3 -x SPMD_ADDR=localhost:7002"), 3);
}

#[test]
#[ignore = "needs MPICH and its library: run .ci/launchers"]
fn mpiexec_serves_both_mpi_and_spmd_in_either_order() {
    let both = program(|| {
        // SAFETY: MPICH's library has these functions, with the signatures of the MPI standard.
        #[allow(unsafe_code)]
        let (init, finalize) = unsafe {
            let library =
                libc::dlopen(c"libmpich.so.12".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            assert!(!library.is_null());
            let find = |name: &CStr| libc::dlsym(library, name.as_ptr());
            (
                transmute::<*mut c_void, extern "C" fn(usize, usize) -> c_int>(find(c"MPI_Init")),
                transmute::<*mut c_void, extern "C" fn() -> c_int>(find(c"MPI_Finalize")),
            )
        };
        let is_first = std::env::var("FIRST").unwrap() == "mpi";
        assert!(!is_first || init(0, 0) == 0);
        let mut world = spmd::init(spmd::Options::default()).unwrap();
        assert!(is_first || init(0, 0) == 0);
        greet(&mut world).unwrap();
        world.close().unwrap();
        finalize()
    });
    for first in ["mpi", "spmd"] {
        for hosts in ["", "-hosts n01,n02"] {
            let mut mpiexec = words("mpiexec.mpich", &format!("{hosts} -n 2"));
            finish(mpiexec.env("FIRST", first).env("UCX_TLS", "tcp,self").args(&both))
                .greeted(&[2]);
        }
    }
}

#[test]
#[ignore = "needs Open MPI: run .ci/launchers"]
fn mpirun_that_binds_the_threads_of_one_process_to_a_core_is_warned_of() {
    for (binding, is_crowded) in [("hwthread", true), ("none", false)] {
        let flags = format!("--allow-run-as-root --bind-to {binding} -n 1");
        let run = finish(words(&provided("MPIRUN"), &flags).env("SPMD_SIZE", "2").args(cg()));
        assert_eq!(run.stderr.contains("--bind-to none"), is_crowded, "{run}");
        run.succeeded();
    }
}
