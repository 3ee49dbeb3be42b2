//! Processes and signals on Unix.
//!
//! The ranks, and whatever they start, are one process group. Its leader is the *keeper*, a shell
//! that reads a pipe from the launcher and kills the group when the pipe closes, which happens
//! however the launcher dies. Being a shell, it also survives `killall -9 spmd`.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, WaitId, WaitIdOptions};
use signal_hook::consts::signal::*;
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use super::disposition::{ignore, is_ignored};
use crate::run::verdict::Exit;
use crate::run::{Event, background};

/// Reads the ranks' process ids, in case one makes a group of its own, as `timeout` does.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo
while read -r pid; do set -- "$@" "-$pid"; done; kill -s KILL -- "$@" 0"#;

const ENDING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHER_SIGNALS: [i32; 4] = [SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Signal(i32);

impl Signal {
    pub(crate) fn exit_code(self) -> u8 {
        u8::try_from(128 + self.0).unwrap_or(u8::MAX)
    }

    /// Dies of an interrupt, since a shell leaves its loop only if the command did not just exit.
    pub(crate) fn pass_to_parent(self) {
        if self.0 == SIGINT {
            let _ = low_level::emulate_default_handler(SIGINT);
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match low_level::signal_name(self.0) {
            Some(name) => f.write_str(name),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// The processes of a job. The launcher's signals reach them, and they do not outlive this.
pub(crate) struct Ranks {
    group: Arc<Mutex<Group>>,
    keeper: Option<Child>,
}

impl Ranks {
    pub(crate) fn new(events: SyncSender<Event>) -> io::Result<Self> {
        // A hang-up stays ignored under `nohup`, for the ranks too.
        let wanted = ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS);
        let mut signals = Signals::new(wanted.filter(|&s| s != SIGHUP || !is_ignored(s)))?;
        // Were it left ignored by our parent, the system would throw away the ranks' exit codes.
        signal_hook::flag::register(SIGCHLD, Arc::default())?;
        // The ranks inherit this. They are not in the terminal's foreground group, and one that
        // opens it had better get an error than be stopped without a word.
        ignore(SIGTTIN);
        ignore(SIGTTOU);

        // A minimal container has no shell, but its processes end with it anyway.
        let keeper = start_keeper()
            .inspect_err(|e| log::warn!("ranks will outlive a killed launcher: /bin/sh: {e}"))
            .ok();
        let leaders = keeper.iter().map(Pid::from_child).collect();
        let group = Arc::new(Mutex::new(Group { leaders, ending: None }));
        let ranks = Self { group: group.clone(), keeper };
        background(move || {
            for signal in &mut signals {
                // First, so that the exits which it causes are not taken for failures.
                if ENDING_SIGNALS.contains(&signal) {
                    let _ = events.send(Event::Interrupted(Signal(signal)));
                }
                group.lock().forward(signal);
                if signal == SIGTSTP {
                    let _ = low_level::raise(SIGSTOP);
                }
            }
        })?;
        Ok(ranks)
    }

    pub(crate) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        let mut group = self.group.lock();
        let leader = group.leaders.first().map_or(0, |pid| pid.as_raw_nonzero().get());
        let child = command.process_group(leader).spawn()?;
        let pid = Pid::from_child(&child);
        group.leaders.push(pid);
        if let Some(signal) = group.ending {
            let _ = process::kill_process(pid, signal);
        }
        if let Some(pipe) = self.keeper.as_mut().and_then(|keeper| keeper.stdin.as_mut()) {
            // This fails only if someone has killed the keeper, which the job can do without.
            let _ = pipe.write_all(format!("{}\n", child.id()).as_bytes());
        }
        Ok(child)
    }

    /// Asks every process to end.
    pub(crate) fn terminate(&mut self) {
        let group = self.group.lock();
        group.send(process::Signal::TERM);
        group.send(process::Signal::CONT);
    }

    pub(crate) fn kill(&mut self) {
        self.group.lock().send(process::Signal::KILL);
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.kill();
        // Reap them here, since the first process of a container often does not.
        let leaders = std::mem::take(&mut self.group.lock().leaders);
        for pid in leaders.into_iter().skip(usize::from(self.keeper.is_some())) {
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

struct Group {
    /// The leader of the job's group, then every process that may have made a group of its own.
    leaders: Vec<Pid>,
    /// The signal that is ending the job, for ranks that are started after it came.
    ending: Option<process::Signal>,
}

impl Group {
    fn forward(&mut self, number: i32) {
        let Some(signal) = process::Signal::from_named_raw(number) else { return };
        if ENDING_SIGNALS.contains(&number) {
            self.ending = Some(signal);
        }
        self.send(signal);
    }

    fn send(&self, signal: process::Signal) {
        for &leader in &self.leaders {
            // Most ranks lead no group, which is the error that this ignores.
            let _ = process::kill_process_group(leader, signal);
        }
    }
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
    // Until it has said so, a signal that we forward would kill it.
    keeper.stdout.take().expect("it is piped").read_exact(&mut [0])?;
    Ok(keeper)
}
