//! Small spmd programs for launchers to start.

use std::process::Command;
use std::thread;

/// The command line of a program that runs `main`, and exits with the code that it returns.
///
/// That program is this test again, and this call is as far as it gets.
pub(crate) fn program(main: impl FnOnce() -> i32) -> Vec<String> {
    if std::env::var_os("TEST_AS_PROGRAM").is_some() {
        std::process::exit(main());
    }
    let tests = std::env::current_exe().unwrap();
    let this = thread::current();
    let start = ["env", "TEST_AS_PROGRAM=1", tests.to_str().unwrap(), this.name().unwrap()];
    let flags = ["--exact", "--include-ignored", "--nocapture", "--quiet"];
    start.into_iter().chain(flags).map(str::to_owned).collect()
}

/// What a `main` that returns `result` would do.
pub(crate) fn code_of(result: Result<(), spmd::LaunchError>) -> i32 {
    result.inspect_err(|error| eprintln!("Error: {error:?}")).map_or(1, |()| 0)
}

/// Prints `rank R of N`, once all have shown that they are in one world.
pub(crate) fn greet(world: &mut spmd::World<spmd::AnyTransport>) -> Result<(), spmd::BoxError> {
    let size = world.all_reduce_scalar(1_u64, spmd::op::Sum)?;
    println!("rank {} of {size}", world.rank());
    Ok(())
}

/// The lines of [`greet`] from worlds of these sizes, sorted.
pub(super) fn greetings(sizes: &[usize]) -> Vec<String> {
    let world = |&size| (0..size).map(move |rank| format!("rank {rank} of {size}"));
    let mut lines: Vec<_> = sizes.iter().flat_map(world).collect();
    lines.sort();
    lines
}

/// A program whose ranks greet, and run a copy of it before, during and after their world. Each
/// copy must be a world of its own.
pub(crate) fn greet_around_a_child() -> i32 {
    if std::env::var_os("TEST_AS_CHILD").is_some() {
        return code_of(spmd::run(|world| {
            assert_eq!(world.size(), thread::available_parallelism()?.get());
            Ok(world.barrier()?)
        }));
    }
    let run_copy = || {
        // The shell keeps the rank from being the copy's parent.
        let mut child = Command::new("sh");
        child.args(["-c", r#""$@"; exit"#, "sh"]).args(std::env::args()).env("TEST_AS_CHILD", "1");
        assert!(child.status().unwrap().success());
    };
    run_copy();
    let result = spmd::run(|world| {
        run_copy();
        greet(world)
    });
    run_copy();
    code_of(result)
}
