//! Slurm, on two nodes.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::mpi::MPIRUN_FLAGS;
use crate::support::programs::{code_of, greet, greet_around_a_child, program};
use crate::support::{Finished, Running, command, eventually, finish};
use crate::{
    assert_deserters_are_named, assert_obeys_the_interface, assert_shares_memory, assert_solved,
    assert_solves, assert_two_jobs_stay_apart, cg, provided, repository, words,
};

/// Runs `sbatch` to the end of its job, and returns the job's output.
fn batch(sbatch: &mut Command) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    let id = finish(sbatch.current_dir(&folder)).succeeded().stdout;
    let id = id.split_whitespace().last().unwrap();
    // `sbatch --wait` looks only after 2 s, and then after 8 more.
    let show = || finish(&mut words("scontrol", &format!("show job {id}"))).succeeded();
    eventually("the job ends", || {
        let job = show().stdout;
        job.contains("JobState=COMPLETED") || job.contains("JobState=FAILED")
    });
    let stdout = fs::read_to_string(folder.path().join(format!("slurm-{id}.out"))).unwrap();
    let job = show();
    assert!(job.stdout.contains("ExitCode=0:0"), "{job}{stdout}");
    Finished { stdout, ..job }
}

/// Runs a command line on a terminal, with `typed` as its input.
fn on_terminal(line: &str, typed: &str) -> Finished {
    let mut terminal = command("script");
    terminal.args(["-qec", line, "/dev/null"]).env("SHELL", "/bin/sh").env("PS1", "");
    let mut terminal = Running::start(terminal.stdin(Stdio::piped()));
    terminal.child.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
    terminal.finish()
}

/// Runs `line` in a shell under `srun -n 4 --pty`.
fn in_srun_shell(flags: &str, line: &str) -> Finished {
    on_terminal(&format!("srun {flags} -N 1 -n 4 --pty sh"), &format!("{line}; exit\n"))
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_on_one_node_needs_no_settings_and_keeps_jobs_apart() {
    assert_two_jobs_stay_apart("SLURM_PROCID", |size| {
        words("srun", &format!("-w n01 -N 1 -n {size}"))
    });
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_on_two_nodes_needs_no_settings() {
    for mpi in ["none", "pmi2"] {
        assert_solves(&mut words("srun", &format!("--mpi={mpi} -N 2 -n 5")), 5);
    }
}

#[test]
#[ignore = "needs Slurm and MPICH: run .ci/launchers"]
fn srun_starts_a_job_over_mpi_only_if_it_serves_that() {
    let srun = |mpi| {
        let mut srun = words("srun", &format!("--mpi={mpi} -N 1 -n 2"));
        srun.env("SPMD_MPI", "on");
        srun
    };
    assert_solves(&mut srun("pmi2"), 2);
    finish(srun("none").args(cg())).refused("srun with --mpi=pmix or --mpi=pmi2");
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_obeys_the_interface() {
    assert_obeys_the_interface(|| words("srun", "-N 2 -n 3"));
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_is_not_disturbed_by_a_child_of_a_rank() {
    let parent = program(greet_around_a_child);
    finish(words("srun", "-N 2 -n 3").args(parent)).greeted(&[3]);
}

#[test]
#[ignore = "needs Slurm and both MPIs: run .ci/launchers"]
fn mpi_launchers_inside_an_allocation_need_no_settings() {
    for launcher in [format!("{} {MPIRUN_FLAGS}", provided("MPIRUN")), provided("MPIEXEC")] {
        let mut salloc = words("salloc", &format!("-N 2 -n 4 {launcher} -n 4"));
        assert_solves(&mut salloc, 4);
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn the_batch_script_works_as_it_is_and_with_any_size() {
    let script = repository().join("deploy/slurm.sbatch");
    for (arguments, size) in [("", 1), ("-n 12", 12), ("--nodes 2 --ntasks-per-node 3", 6)] {
        assert_solved(batch(words("sbatch", arguments).arg(&script).args(cg())), size);
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn a_batch_script_without_srun_is_one_process() {
    // Also when it is submitted from a step, whose variables it then inherits.
    for (submitter, arguments) in [("sbatch", "-n 4"), ("srun", "-n 1 sbatch -n 4")] {
        let mut sbatch = words(submitter, arguments);
        sbatch.args(["--wrap", &cg().join(" ")]).env("SPMD_SIZE", "3");
        assert_solved(batch(&mut sbatch), 3);
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn in_an_srun_shell_a_program_is_one_process_unless_srun_starts_it() {
    let cg = cg().join(" ");
    for flags in ["", "--mpi=pmi2"] {
        assert_solved(in_srun_shell(flags, &format!("SPMD_SIZE=3 {cg}")), 3);
    }
    assert_solved(in_srun_shell("", &format!("srun --overlap -n 4 {cg}")), 4);
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn a_program_that_srun_starts_on_a_terminal_is_a_rank() {
    for wrapper in ["", "timeout --foreground 60"] {
        assert_solved(
            on_terminal(&format!("srun -N 1 -n 3 --pty {wrapper} {}", cg().join(" ")), ""),
            3,
        );
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn a_single_task_may_ask_for_threads() {
    for mpi in ["none", "pmi2"] {
        assert_solves(words("srun", &format!("--mpi={mpi} -n 1 -c 4")).env("SPMD_SIZE", "4"), 4);
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn rank_0_is_found_on_the_second_node() {
    let mut srun = words("srun", "-m arbitrary -w n02,n01,n01 -n 3");
    assert_solves(&mut srun, 3);
}

#[test]
#[ignore = "needs Slurm and both MPIs: run .ci/launchers"]
fn srun_inside_another_launcher_makes_one_inner_world() {
    let mpirun = format!("{} {MPIRUN_FLAGS}", provided("MPIRUN"));
    for outer in [provided("MPIEXEC"), mpirun] {
        assert_solves(&mut words("env", &format!("{outer} -n 1 srun -N 1 -n 3")), 3);
    }
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_shares_memory() {
    assert_shares_memory(&mut words("srun", "-N 1 -n 2"));
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn srun_with_ranks_that_exit_before_joining_names_them() {
    assert_deserters_are_named("SLURM_PROCID", &mut words("srun", "-N 1 -n 4"));
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn the_ranks_of_each_node_form_a_group() {
    let splitting = program(|| {
        code_of(spmd::run(|world| {
            let expected: &[_] = if world.rank() % 2 == 0 { &[0, 2, 4] } else { &[1, 3] };
            assert_eq!(world.split_host()?.members(), expected);
            greet(world)
        }))
    });
    let mut srun = words("srun", "-m arbitrary -w n01,n02,n01,n02,n01 -n 5");
    finish(srun.args(splitting)).greeted(&[5]);
}

#[test]
#[ignore = "needs Slurm: run .ci/launchers"]
fn the_batch_script_gives_each_rank_the_cores_that_sbatch_was_asked_for() {
    let mut sbatch = words("sbatch", "-N 1 -n 2 -c 4");
    sbatch.arg(repository().join("deploy/slurm.sbatch"));
    // The variable makes srun list its options. These nodes bind no task, so nothing else shows it.
    sbatch.env("SLURM_DEBUG", "1");
    let show = r#"echo "secret: ${SPMD_SECRET-none}""#;
    let output = batch(sbatch.args(["sh", "-c", show])).stdout;
    let asks = |line: &str| line.starts_with("srun: cpus-per-task") && line.ends_with(": 4");
    assert!(output.lines().any(asks) && output.contains("secret: none"), "{output}");
}

#[test]
#[ignore = "needs Slurm and Open MPI: run .ci/launchers"]
fn a_batch_script_is_one_process_where_proc_hides_the_daemon() {
    // The script becomes a user who cannot see Slurm's daemon, and then runs the program.
    let hide = "unshare --mount sh -c 'mount -t proc -o hidepid=2,gid=1 proc /proc && exec \"$@\"' - \
        setpriv --reuid 60001 --regid 60001 --clear-groups";
    finish(command("install").arg(provided("CG")).arg("/run/cg")).succeeded();
    let mpirun = format!("{} {MPIRUN_FLAGS} -n 2", provided("MPIRUN"));
    for submitter in ["srun -N 1 -n 2", &mpirun] {
        let from_rank_0 = r#"[ "${OMPI_COMM_WORLD_RANK-$SLURM_PROCID}" != 0 ] || exec "$@""#;
        let mut sbatch = words("env", &format!("{submitter} sh -c"));
        sbatch.args([from_rank_0, "sh", "sbatch", "-n", "2", "--wrap"]);
        sbatch.arg(format!("SPMD_SIZE=3 exec {hide} /run/cg S")).env("SPMD_TIMEOUT", "5");
        assert_solved(batch(&mut sbatch), 3);
    }
}
