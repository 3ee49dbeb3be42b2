//! Processes and signals on Unix.
//!
//! The ranks, and whatever they start, are one process group. Its leader is the *keeper*, a shell
//! that reads a pipe from the launcher and kills the group when the pipe closes, which happens
//! however the launcher dies. Being a shell, it also survives `killall -9 spmd`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, WaitId, WaitIdOptions};
use signal_hook::consts::signal::*;

use super::disposition::{ignore, is_ignored, parent_leads_group};
use super::exit::Exit;
use super::signal::{ENDING_SIGNALS, Signal};
use super::thread::background;

/// The keeper's script. It collects the ranks' process ids, in case one makes a group of its own, as
/// `timeout` does.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo
while read -r pid; do set -- "$@" "-$pid"; done; kill -s KILL -- "$@" 0"#;

const OTHER_SIGNALS: [i32; 4] = [SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

/// The time within which a signal that `timeout` sends twice counts once.
const ECHO_WINDOW: Duration = Duration::from_millis(100);

/// Gives each signal that the ranks are to get to `handle`, on a thread.
pub(crate) fn catch_signals(handle: impl Fn(Signal) + Send + 'static) -> io::Result<()> {
    // A signal that is ignored, as under `nohup` or after `&` in a script, stays so, and the
    // ranks inherit that. `SIGCONT` has its effect all the same, so it must be forwarded.
    let all = ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS);
    let wanted = all.filter(|&signal| signal == SIGCONT || !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(wanted)?;
    // The ranks inherit these two. They are not in the terminal's foreground group, and one that
    // opens the terminal had better get an error than be stopped without a word.
    ignore(SIGTTIN);
    ignore(SIGTTOU);
    // A parent that leads the launcher's group, as `timeout` does, signals first the launcher and
    // then the group. The second signal must not cut the grace period short.
    let may_echo = parent_leads_group();
    background(move || {
        let mut last = None::<(Signal, Instant)>;
        for signal in signals.forever().map(Signal) {
            let repeats =
                |(earlier, at): (_, Instant)| earlier == signal && at.elapsed() < ECHO_WINDOW;
            let is_repeat =
                signal.asks_to_end() && last.replace((signal, Instant::now())).is_some_and(repeats);
            if !(is_repeat && may_echo) {
                handle(signal);
            }
        }
    })
}

/// Processes that do not outlive this value, nor this process.
pub(crate) struct Group {
    keeper: Option<Child>,
    members: Vec<Pid>,
}

impl Group {
    pub(crate) fn new() -> io::Result<Self> {
        // If `SIGCHLD` stayed ignored, the system would throw away the exit codes.
        if is_ignored(SIGCHLD) {
            signal_hook::flag::register(SIGCHLD, Arc::default())?;
        }
        // A minimal container has no shell, but its processes end with it anyway.
        let keeper = start_keeper()
            .inspect_err(|e| log::warn!("ranks will outlive a killed launcher: /bin/sh: {e}"))
            .ok();
        Ok(Self { keeper, members: Vec::new() })
    }

    /// A process that is started `apart` leads a process group, so that [`kill_one`](Self::kill_one)
    /// reaches its children. Otherwise it is in the keeper's, and so in its care from the start.
    pub(crate) fn spawn(&mut self, command: &mut Command, apart: bool) -> io::Result<Child> {
        let leader = self.leaders().next().filter(|_| !apart);
        let child = command.process_group(Pid::as_raw(leader)).spawn()?;
        self.members.push(Pid::from_child(&child));
        if let Some(pipe) = self.keeper.as_mut().and_then(|keeper| keeper.stdin.as_mut()) {
            // This fails only if someone has killed the keeper, which the job can do without.
            let _ = pipe.write_all(format!("{}\n", child.id()).as_bytes());
        }
        Ok(child)
    }

    pub(crate) fn signal(&self, Signal(number): Signal) {
        let Some(signal) = process::Signal::from_named_raw(number) else { return };
        for leader in self.leaders() {
            // Most members lead no group, which is the error that this ignores.
            let _ = process::kill_process_group(leader, signal);
        }
    }

    /// Asks every process to end.
    pub(crate) fn terminate(&mut self) {
        self.signal(Signal(SIGTERM));
        self.signal(Signal(SIGCONT));
    }

    pub(crate) fn kill(&mut self) {
        self.signal(Signal(SIGKILL));
    }

    /// Kills the member with this id, which was started apart, and its children.
    pub(crate) fn kill_one(&mut self, id: u32) {
        let has_id = |pid: &&Pid| pid.as_raw_nonzero().get().cast_unsigned() == id;
        if let Some(&pid) = self.members.iter().find(has_id) {
            let _ = process::kill_process_group(pid, process::Signal::KILL);
        }
    }

    /// The leader of the shared process group, then every process that may lead one of its own.
    fn leaders(&self) -> impl Iterator<Item = Pid> {
        self.keeper.iter().map(Pid::from_child).chain(self.members.iter().copied())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
        // The members are reaped here, since the first process of a container often does not.
        for &pid in &self.members {
            let _ = process::waitpid(Some(pid), process::WaitOptions::NOHANG);
        }
        if let Some(keeper) = &mut self.keeper {
            let _ = keeper.wait();
        }
    }
}

/// Waits for a rank but leaves it unreaped, so that no stranger can get its id, and our signals.
pub(crate) fn wait(child: Child) -> Exit {
    let pid = Pid::from_child(&child);
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = retry_on_intr(|| process::waitid(WaitId::Pid(pid), options)).ok().flatten();
    match status.as_ref().and_then(|status| status.terminating_signal()) {
        Some(signal) => Exit::Signal(Signal(signal)),
        None => Exit::Code(status.and_then(|status| status.exit_status()).unwrap_or(1)),
    }
}

/// The system and the processor, as `uname -sm` prints them.
pub(crate) fn platform() -> String {
    let uname = rustix::system::uname();
    format!("{} {}", uname.sysname().to_string_lossy(), uname.machine().to_string_lossy())
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Creates a file that its owner may run.
pub(crate) fn create_program(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o700).open(path)
}

fn start_keeper() -> io::Result<Child> {
    let mut keeper = Command::new("/bin/sh")
        .args(["-c", KEEPER])
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // The keeper writes a line when it ignores signals. Until then, a forwarded one would kill it.
    keeper.stdout.take().expect("it is piped").read_exact(&mut [0])?;
    Ok(keeper)
}
