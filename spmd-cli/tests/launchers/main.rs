//! The `cg` example and a few small programs, under real launchers.
//!
//! `.ci/launchers` runs these on the login node of the cluster that `.ci/cluster` makes, and names
//! the programs in variables.
#![cfg(target_os = "linux")]

mod kubernetes;
mod mpi;
mod over_mpi;
mod slurm;
#[path = "../support/mod.rs"]
mod support;
mod torchrun;

use std::process::Command;

use support::programs::{code_of, greet, program};
use support::{Finished, Running, command, finish};

mod spmd_run {
    use super::*;

    #[test]
    #[ignore = "needs the cg example: run .ci/launchers"]
    fn solves() {
        for size in [1, 2, 3, 8] {
            assert_solves(&mut support::spmd_run(size), size);
        }
    }

    #[test]
    #[ignore = "belongs with the other launchers: run .ci/launchers"]
    fn shares_memory() {
        assert_shares_memory(&mut support::spmd_run(2));
    }

    #[test]
    fn shows_once_that_the_timeline_cannot_be_written() {
        let owning = || {
            let world = spmd::init(spmd::Options::default());
            world.inspect_err(|error| eprintln!("Error: {error}")).map_or(1, |_| 0)
        };
        let starting = program(|| match std::env::var_os("OWNED") {
            Some(_) => owning(),
            None => code_of(spmd::run(greet)),
        });
        for owned in [None, Some(("OWNED", "1"))] {
            let mut launcher = support::spmd_run(4);
            launcher.args(&starting).envs(owned).env("SPMD_TRACE", "/nonexistent/job.json");
            let run = finish(&mut launcher).failed_with(1, "spmd: rank 0 exited with code 1");
            assert_eq!(run.stderr.matches("SPMD_TRACE").count(), 1, "{run}");
        }
    }

    #[test]
    #[ignore = "needs cargo and the examples: run .ci/launchers"]
    fn is_a_cargo_runner() {
        // A program that turns into the example, which cargo then need not build under the watchdog.
        const MAIN: &str = r#"fn main() {
            use std::{env::args, os::unix::process::CommandExt, process::Command};
            panic!("{}", Command::new(env!("CG")).args(args().skip(1)).exec());
        }"#;
        const MANIFEST: &str = "package = { name = 'cg', edition = '2024' }
            bin = [{ name = 'cg', path = 'main.rs' }]
            [workspace]";
        let project = tempfile::tempdir().unwrap();
        std::fs::write(project.path().join("main.rs"), MAIN).unwrap();
        std::fs::write(project.path().join("Cargo.toml"), MANIFEST).unwrap();
        let runner = format!("target.'cfg(all())'.runner=['{}', 'run', '-n', '3']", support::SPMD);
        let mut cargo = command(env!("CARGO"));
        cargo.args(["run", "--offline", "--target-dir=target", "--config", &runner, "--", "S"]);
        assert_solved(finish(cargo.env("CG", provided("CG")).current_dir(&project)), 3);
    }
}

fn repository() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn provided(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run .ci/launchers"))
}

/// The command line that solves class S.
fn cg() -> [String; 2] {
    [provided("CG"), "S".to_owned()]
}

/// A command, given as words with spaces between them.
fn words(program: &str, arguments: &str) -> Command {
    let mut command = command(program);
    command.args(arguments.split_whitespace());
    command
}

#[track_caller]
fn assert_solves(launcher: &mut Command, size: usize) {
    assert_solved(finish(launcher.args(cg())), size);
}

/// For a launcher of three ranks on hosts that have only `eth0`.
#[track_caller]
fn assert_obeys_the_interface(launcher: impl Fn() -> Command) {
    assert_solves(launcher().env("SPMD_INTERFACE", "eth0"), 3);
    finish(launcher().args(cg()).env("SPMD_INTERFACE", "ib0"))
        .refused("it has lo (127.0.0.1), eth0");
}

/// Checks for one world of `size` ranks, whose answer has the very bits that threads give.
#[track_caller]
fn assert_solved(run: Finished, size: usize) {
    let results = |run: Finished| -> Vec<String> {
        let stdout = run.succeeded().stdout;
        let wanted = |line: &&str| line.contains("ranks: ") || line.contains("matches NASA");
        stdout.lines().filter(wanted).map(|line| line.trim_end().to_owned()).collect()
    };
    let [program, class] = cg();
    let on_threads =
        results(finish(command(program).arg(class).env("SPMD_SIZE", size.to_string())));
    assert_eq!(on_threads.len(), 2);
    assert_eq!(results(run), on_threads);
}

/// Checks that a job of 4 fails, and names the cause, when two of its ranks exit with 0 at once.
/// The watchdog is far shorter than the timeout.
#[track_caller]
fn assert_deserters_are_named(rank_variable: &str, launcher: &mut Command) {
    let deserting = format!(r#"[ "${rank_variable}" -lt 2 ] || exec "$@""#);
    finish(launcher.args(["sh", "-c", &deserting, "sh"]).args(cg()))
        .refused("ranks 0, 1 exited without joining");
}

/// Checks that each of a job's two ranks has mapped shared memory.
#[track_caller]
fn assert_shares_memory(launcher: &mut Command) {
    let looking = program(|| {
        code_of(spmd::run(|world| {
            assert!(std::fs::read_to_string("/proc/self/maps")?.contains("/memfd:"));
            greet(world)
        }))
    });
    finish(launcher.args(looking)).greeted(&[2]);
}

/// Starts jobs of 2 and of 3 ranks whose joining overlaps, since each one's rank 1 comes late.
#[track_caller]
fn assert_two_jobs_stay_apart(rank_variable: &str, launcher: impl Fn(usize) -> Command) {
    let late = format!(r#"[ "${rank_variable}" != 1 ] || sleep 2; exec "$@""#);
    let start = |size| Running::start(launcher(size).args(["sh", "-c", &late, "sh"]).args(cg()));
    let (two, three) = (start(2), start(3));
    assert_solved(two.finish(), 2);
    assert_solved(three.finish(), 3);
}
