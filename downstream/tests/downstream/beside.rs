//! The programs beside NumPy and C. They need Debian's `python3-numpy`, `mpich` and `libmpich-dev`.

use std::env;
use std::path::Path;
use std::process::Command;

use downstream::channels;
use downstream::plate::Plate;
use spmd::Options;

use crate::watchdog;

/// Says whether a saved plate is right for that many steps, and takes it five further.
const FIVE_STEPS: &str = "
import sys, numpy as np
def steps(u, count):
    for _ in range(count):
        p = np.pad(u, ((0, 0), (1, 1)))
        u = (np.roll(u, 1, 0) + np.roll(u, -1, 0) + p[:, :-2] + p[:, 2:]) / 4
    return u
saved = np.load(sys.argv[1])
print(np.array_equal(saved, steps(np.outer(range(11), range(7)), int(sys.argv[2]))))
np.save(sys.argv[1], steps(saved, 5))
";

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs NumPy"]
fn numpy_and_any_number_of_ranks_take_turns_with_a_checkpoint() {
    watchdog(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plate.npy");
        for (size, done) in [(4, 0), (3, 10)] {
            let outcome = spmd::launch(channels::connect(size), Options::default(), |world| {
                let mut plate = Plate::new(world, [11, 7])?;
                if done > 0 {
                    plate.load(&path)?;
                }
                (0..5).try_for_each(|_| plate.step())?;
                Ok(plate.save(&path)?)
            });
            outcome.unwrap();
            let mut numpy = Command::new("/usr/bin/python3");
            numpy.args(["-c", FIVE_STEPS]).arg(&path).arg((done + 5).to_string());
            assert_eq!(stdout(&mut numpy), "True\n", "{size} ranks");
        }
    });
}

#[test]
#[ignore = "needs MPICH"]
fn c_calls_a_library_that_keeps_its_world_and_a_request() {
    watchdog(|| {
        let library = env::current_exe().unwrap().with_file_name("../examples/libmonitor.so");
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("monitor");
        let mut compiler = Command::new("mpicc.mpich");
        stdout(compiler.arg("from_c/main.c").arg(library).arg("-o").arg(&program));
        let mut job = Command::new("mpiexec.mpich");
        job.env("MPIEXEC_TIMEOUT", "100").args(["-n", "3"]).arg(program);
        assert_eq!(stdout(&mut job), "the last mean but one was 4\n");
    });
}
