//! Processes and signals on Unix.
//!
//! The ranks, and whatever they start, are one process group. Its leader is the *keeper*, a shell
//! that reads a pipe from the launcher and kills the group when the pipe closes, which happens
//! however the launcher dies. Being a shell, it also survives `killall -9 spmd`.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, WaitId, WaitIdOptions};
use signal_hook::consts::signal::*;
use signal_hook::low_level;

use super::disposition::{ignore, is_ignored};
use super::exit::Exit;
use super::signal::Signal;
use super::thread::background;

/// The keeper's script. It collects the ranks' process ids, in case one makes a group of its own, as
/// `timeout` does.
const KEEPER: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo
while read -r pid; do set -- "$@" "-$pid"; done; kill -s KILL -- "$@" 0"#;

const ENDING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
const OTHER_SIGNALS: [i32; 4] = [SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT];

/// The time within which a signal that `timeout` sends twice counts once.
const ECHO_WINDOW: Duration = Duration::from_millis(100);

/// The launcher's signals, which a thread forwards to the ranks of the current attempt.
pub(crate) struct Signals(Arc<Mutex<Group>>);

/// The processes of one attempt at a job. They do not outlive this value.
pub(crate) struct Ranks {
    group: Arc<Mutex<Group>>,
    keeper: Option<Child>,
}

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        // A signal that is ignored, as under `nohup` or after `&` in a script, stays so, and the
        // ranks inherit that. `SIGCONT` has its effect all the same, so it must be forwarded.
        let all = ENDING_SIGNALS.into_iter().chain(OTHER_SIGNALS);
        let wanted = all.filter(|&signal| signal == SIGCONT || !is_ignored(signal));
        let signals = signal_hook::iterator::Signals::new(wanted)?;
        // If `SIGCHLD` stayed ignored, the system would throw away the ranks' exit codes.
        signal_hook::flag::register(SIGCHLD, Arc::default())?;
        // The ranks inherit these two. They are not in the terminal's foreground group, and one that
        // opens the terminal had better get an error than be stopped without a word.
        ignore(SIGTTIN);
        ignore(SIGTTOU);

        let group = Arc::<Mutex<Group>>::default();
        let shared = group.clone();
        background(move || forward_signals(signals, &shared))?;
        Ok(Self(group))
    }

    /// The first signal that has asked the launcher to end.
    pub(crate) fn interrupt(&self) -> Option<Signal> {
        self.0.lock().interrupt
    }

    /// Begins an attempt, whose ranks get the signals from now on. `on_interrupt` is told of each
    /// one that asks the launcher to end, and at once of one that has come already.
    pub(crate) fn adopt(
        &self,
        on_interrupt: impl Fn(Signal) + Send + Sync + 'static,
    ) -> io::Result<Ranks> {
        // A minimal container has no shell, but its processes end with it anyway.
        let keeper = start_keeper()
            .inspect_err(|e| log::warn!("ranks will outlive a killed launcher: /bin/sh: {e}"))
            .ok();
        let mut group = self.0.lock();
        group.leaders = keeper.iter().map(Pid::from_child).collect();
        group.interrupt.into_iter().for_each(&on_interrupt);
        group.on_interrupt = Some(Arc::new(on_interrupt));
        Ok(Ranks { group: self.0.clone(), keeper })
    }
}

fn forward_signals(mut signals: signal_hook::iterator::Signals, group: &Mutex<Group>) {
    // A parent that leads the launcher's group, as `timeout` does, signals first the launcher and
    // then the group. The second signal must not cut the grace period short.
    let may_echo = process::getppid() == Some(process::getpgrp());
    let mut last = None::<(i32, Instant)>;
    for signal in &mut signals {
        if ENDING_SIGNALS.contains(&signal) {
            let repeats =
                |(earlier, at): (_, Instant)| earlier == signal && at.elapsed() < ECHO_WINDOW;
            if last.replace((signal, Instant::now())).is_some_and(repeats) && may_echo {
                continue;
            }
            // The supervisor hears first, so that it does not take the ranks' exits for failures.
            // It is told outside the lock, which it may need before its queue has room.
            let on_interrupt = group.lock().note_interrupt(Signal(signal));
            on_interrupt.inspect(|tell| tell(Signal(signal)));
        }
        group.lock().forward(signal);
        if signal == SIGTSTP {
            let _ = low_level::raise(SIGSTOP);
        }
    }
}

impl Ranks {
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
        // The ranks are reaped here, since the first process of a container often does not.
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

type OnInterrupt = Arc<dyn Fn(Signal) + Send + Sync>;

#[derive(Default)]
struct Group {
    /// The leader of the job's group, then every process that may have made a group of its own.
    leaders: Vec<Pid>,
    /// The signal that is ending the job, for ranks that are started after it came.
    ending: Option<process::Signal>,
    interrupt: Option<Signal>,
    on_interrupt: Option<OnInterrupt>,
}

impl Group {
    /// Returns the function to call with the signal.
    fn note_interrupt(&mut self, signal: Signal) -> Option<OnInterrupt> {
        self.interrupt.get_or_insert(signal);
        self.on_interrupt.clone()
    }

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
    // The keeper writes a line when it ignores signals. Until then, a forwarded one would kill it.
    keeper.stdout.take().expect("it is piped").read_exact(&mut [0])?;
    Ok(keeper)
}
