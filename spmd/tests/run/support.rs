//! Starts a test again as a program, with an environment of its own, and checks how that ends.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use spmd::{AnyTransport, BoxError, Options, World};
use tempfile::NamedTempFile;

pub(crate) const WATCHDOG: Duration = Duration::from_secs(120);

/// In a process that [`start`] made, runs `body` and exits. In the test itself, does nothing.
pub(crate) fn program(body: fn(&mut World<AnyTransport>) -> Result<(), BoxError>) {
    program_with(Options::default(), body);
}

pub(crate) fn program_with(
    options: Options,
    body: fn(&mut World<AnyTransport>) -> Result<(), BoxError>,
) {
    as_program(|| Ok(spmd::run_with(options, body)?));
}

pub(crate) fn as_program(main: impl FnOnce() -> Result<(), BoxError>) {
    if std::env::var_os("TEST_AS_PROGRAM").is_some() {
        let result = main().inspect_err(|error| println!("{error:?}"));
        std::process::exit(i32::from(result.is_err()));
    }
}

/// Starts the current test again with `NAME=value;...`, and no launcher's variables but those.
pub(crate) fn start(variables: &str) -> Process {
    start_as(Command::new(std::env::current_exe().unwrap()), variables)
}

/// The same through a command that runs its arguments, given as words with spaces between them.
#[cfg(target_os = "linux")]
pub(crate) fn start_under(prefix: &str, variables: &str) -> Process {
    let mut words = prefix.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(std::env::current_exe().unwrap());
    start_as(command, variables)
}

/// `command` ends with this test's program.
pub(crate) fn start_as(mut command: Command, variables: &str) -> Process {
    let output = NamedTempFile::new().unwrap();
    let append = || File::options().append(true).open(&output).unwrap();
    command.args([
        thread::current().name().unwrap(),
        "--exact",
        "--include-ignored",
        "--nocapture",
        "--quiet",
    ]);
    let families = ["SPMD_", "OMPI_", "PMI", "SLURM_", "TORCHELASTIC_", "PET_", "FLUX_", "JSM_"];
    for (name, _) in std::env::vars_os() {
        if families.iter().any(|family| name.to_string_lossy().starts_with(family)) {
            command.env_remove(name);
        }
    }
    command
        .env("TEST_AS_PROGRAM", "1")
        .env("XDG_CONFIG_HOME", env!("CARGO_TARGET_TMPDIR"))
        .envs(variables.split(';').filter_map(|v| v.split_once('=')));
    let child = command.stdin(Stdio::null()).stdout(append()).stderr(append()).spawn().unwrap();
    Process { child, output }
}

pub(crate) struct Process {
    child: Child,
    pub(crate) output: NamedTempFile,
}

impl Process {
    /// Whether it succeeded, and what it wrote.
    pub(crate) fn finish(mut self) -> (bool, String) {
        let deadline = Instant::now() + WATCHDOG;
        let output = || fs::read_to_string(&self.output).unwrap();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return (status.success(), output());
            }
            assert!(Instant::now() < deadline, "still running, after:\n{}", output());
            thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn assert_greeted(processes: impl IntoIterator<Item = Process>, size: usize) {
    let mut lines = Vec::new();
    for process in processes {
        let (success, output) = process.finish();
        assert!(success, "{output}");
        lines.extend(output.lines().filter(|line| line.starts_with("rank ")).map(str::to_owned));
    }
    let mut expected: Vec<_> = (0..size).map(|rank| format!("rank {rank} of {size}")).collect();
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

#[track_caller]
pub(crate) fn assert_failed(process: Process, words: &str) {
    let (success, output) = process.finish();
    assert!(!success && output.contains(words), "no failure with {words:?} in:\n{output}");
}
