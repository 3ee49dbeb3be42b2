//! Runs commands under a watchdog, and tells what became of their processes.
#![allow(dead_code, reason = "each test program uses a part")]

pub(crate) mod programs;

use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub(crate) const SPMD: &str = env!("CARGO_BIN_EXE_spmd");

const WATCHDOG: Duration = Duration::from_secs(60);

/// A command that sees none of the settings or launchers around the test run, nor its user's secret.
pub(crate) fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let families = ["SPMD_", "OMPI_", "PMI", "SLURM_", "TORCHELASTIC_", "RUST_LOG"];
    for (name, _) in std::env::vars_os() {
        if families.iter().any(|family| name.to_string_lossy().starts_with(family)) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null()).env("XDG_CONFIG_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// `spmd run -n SIZE`, to which the caller adds the rest.
pub(crate) fn spmd_run(size: usize) -> Command {
    let mut command = command(SPMD);
    command.args(["run", "-n", &size.to_string()]);
    command
}

/// `spmd run` of a shell script.
pub(crate) fn script(size: usize, text: &str) -> Command {
    let mut command = spmd_run(size);
    command.args(["sh", "-c", text]);
    command
}

pub(crate) fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// A process that is killed if the test fails.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: Receiver<String>,
    stderr: Option<JoinHandle<String>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut stderr = child.stderr.take().unwrap();
        let (sender, lines) = mpsc::sync_channel(1024);
        thread::spawn(move || {
            let mut line = Vec::new();
            while stdout.read_until(b'\n', &mut line).is_ok_and(|length| length > 0)
                && sender.send(String::from_utf8_lossy(&line).into_owned()).is_ok()
            {
                line.clear();
            }
        });
        let stderr = thread::spawn(move || {
            let mut bytes = Vec::new();
            stderr.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        Self { child, lines, stderr: Some(stderr) }
    }

    /// The next line of standard output, without its end.
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(WATCHDOG).expect("a line of output").trim_end().to_owned()
    }

    /// The process ids in the next `count` lines.
    pub(crate) fn pids(&self, count: usize) -> Vec<i32> {
        (0..count).map(|_| self.line().parse().unwrap()).collect()
    }

    /// The numbers in the next `count` lines that start with `label`.
    pub(crate) fn labelled(&self, label: &str, count: usize) -> Vec<i32> {
        let lines = std::iter::repeat_with(|| self.line());
        lines.filter_map(|line| line.strip_prefix(label)?.parse().ok()).take(count).collect()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Finished {
        let deadline = Instant::now() + WATCHDOG;
        let mut stdout = String::new();
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => stdout += &line,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => panic!("still running, after:\n{stdout}"),
            }
        }
        let status = exit_of(&mut self.child);
        let stderr = self.stderr.take().unwrap();
        eventually("standard error closes", || stderr.is_finished());
        Finished { status, stdout, stderr: stderr.join().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Finished {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn succeeded(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    #[track_caller]
    pub(crate) fn failed_with(self, code: i32, last_line: &str) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        assert_eq!(self.stderr.lines().last(), Some(last_line), "{self}");
        self
    }

    /// Checks that it succeeded, and that worlds of these sizes greeted.
    #[track_caller]
    pub(crate) fn greeted(self, sizes: &[usize]) {
        let mut lines = self.sorted_lines();
        lines.retain(|line| line.starts_with("rank "));
        assert_eq!(lines, programs::greetings(sizes), "{self}");
        self.succeeded();
    }

    /// Checks that it failed, with these words on standard error.
    #[track_caller]
    pub(crate) fn refused(self, words: &str) {
        assert!(!self.status.success() && self.stderr.contains(words), "no {words:?} in {self}");
    }

    pub(crate) fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

/// Waits for a process, and kills it if the watchdog fires.
#[track_caller]
pub(crate) fn exit_of(child: &mut Child) -> ExitStatus {
    let exited = within(WATCHDOG, || child.try_wait().unwrap().is_some());
    child.kill().unwrap();
    let status = child.wait().unwrap();
    assert!(exited, "the process did not exit");
    status
}

#[track_caller]
pub(crate) fn eventually(what: &str, holds: impl FnMut() -> bool) {
    assert!(within(WATCHDOG, holds), "gave up waiting until {what}");
}

pub(crate) fn within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    loop {
        let late = Instant::now() > deadline;
        if holds() {
            return true;
        } else if late {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// The letter that `ps` shows for a process, such as `T` for stopped; `None` if it has ended.
pub(crate) fn state(pid: i32) -> Option<char> {
    let text = if cfg!(target_os = "linux") {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(')')?.1.to_owned()
    } else {
        finish(command("ps").args(["-o", "state=", "-p", &pid.to_string()])).stdout
    };
    text.trim().chars().next().filter(|letter| !matches!(letter, 'Z' | 'X'))
}

#[track_caller]
pub(crate) fn assert_gone_within_3_s(pids: &[i32]) {
    let gone = within(Duration::from_secs(3), || pids.iter().all(|&pid| state(pid).is_none()));
    assert!(gone, "some of {pids:?} outlived the launcher");
}
