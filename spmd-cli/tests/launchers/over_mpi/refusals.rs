//! A library that is missing, unknown or another launcher's is an error that says what to set.

use super::libraries;
use crate::support::programs::{code_of, greet, program};
use crate::support::{command, finish, spmd_run};
use crate::{cg, provided};

#[test]
fn a_file_that_is_missing_or_is_no_mpi_is_named() {
    let greeting = program(|| code_of(spmd::run(greet)));
    let cases = [
        ("/nonexistent/libmpi.so", "which cannot be loaded"),
        ("/usr", "which cannot be loaded"),
        ("libm.so.6", "which is no MPI library"),
        ("mpich", "but must be on, off, or the path of an MPI library"),
    ];
    for (setting, words) in cases {
        let run = finish(command(&greeting[0]).args(&greeting[1..]).env("SPMD_MPI", setting));
        run.refused(&format!("SPMD_MPI is {setting:?}, {words}"));
    }
}

#[test]
#[ignore = "needs MPICH and root: run .ci/launchers"]
fn a_launcher_whose_library_is_gone_is_not_given_another() {
    let hiding = r#"mount --bind /dev/null /usr/lib/*/libmpich.so.12 && exec "$@""#;
    let mut job = command("unshare");
    job.args(["--mount", "sh", "-c", hiding, "sh", "mpiexec.mpich", "-n", "2"]);
    finish(job.args(cg()).env("SPMD_MPI", "on")).refused("found no MPI library; set SPMD_MPI");
}

#[test]
#[ignore = "needs a C compiler: run .ci/launchers"]
fn a_library_of_an_unknown_kind_is_never_called() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("mpi.c"),
        "void PMPI_Init_thread(void) { __builtin_trap(); }",
    )
    .unwrap();
    finish(command("cc").current_dir(&folder).args(["-shared", "-fPIC", "mpi.c"])).succeeded();
    finish(command(provided("CG")).env("SPMD_MPI", folder.path().join("a.out")))
        .refused("has neither Open MPI's ABI, MPICH's nor that of MPI 5; set SPMD_MPI");
}

#[test]
#[ignore = "needs both MPIs: run .ci/launchers"]
fn the_library_of_another_launcher_is_refused() {
    for library in libraries() {
        let other = if library.is_open_mpi { "libmpich.so.12" } else { "libmpi.so.40" };
        finish(library.job(2).env("SPMD_MPI", other).args(cg()))
            .refused("set SPMD_MPI to the path of that launcher's library");
    }
    finish(spmd_run(2).env("SPMD_MPI", "on").args(cg())).refused("does not serve MPI; use mpirun");
}

#[test]
#[ignore = "needs MPICH: run .ci/launchers"]
fn with_no_launcher_a_process_is_a_world_of_one() {
    let alone = || {
        let mut alone = command(provided("CG"));
        alone.arg("S").env("SPMD_MPI", "libmpich.so.12");
        alone
    };
    crate::assert_solved(finish(&mut alone()), 1);
    finish(alone().env("SPMD_SIZE", "2")).refused("`mpirun -n 2`, or set SPMD_MPI=off");
}
