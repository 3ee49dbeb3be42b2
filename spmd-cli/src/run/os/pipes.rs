//! The ranks' standard streams on Unix.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::process::{ChildStdin, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::termios::tcgetpgrp;

use super::thread::background;

pub(crate) trait Pipe: Read + AsFd + Send + 'static {}

impl<T: Read + AsFd + Send + 'static> Pipe for T {}

/// Ends the reading of pipes that a rank's daemon, having left the job, would keep open for ever.
pub(crate) struct Cutoff {
    /// A pipe that becomes readable when `trigger`, its other end, is closed.
    alarm: Arc<PipeReader>,
    trigger: Option<PipeWriter>,
}

impl Cutoff {
    pub(crate) fn new() -> io::Result<Self> {
        let (alarm, trigger) = io::pipe()?;
        Ok(Self { alarm: Arc::new(alarm), trigger: Some(trigger) })
    }

    pub(crate) fn watch<P: Pipe>(&self, pipe: P) -> Source<P> {
        Source { pipe: pipe.take(u64::MAX), alarm: Some(self.alarm.clone()) }
    }

    /// From now on each source ends after the bytes that its pipe already holds.
    pub(crate) fn begin(&mut self) {
        self.trigger = None;
    }
}

pub(crate) struct Source<P> {
    pipe: io::Take<P>,
    /// The alarm of the [`Cutoff`], or `None` once the cutoff has begun.
    alarm: Option<Arc<PipeReader>>,
}

impl<P: Pipe> Source<P> {
    /// Waits until a read would not block, and says whether that is so. It may give up early.
    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<bool> {
        let Some(alarm) = &self.alarm else { return Ok(true) };
        let pipe = self.pipe.get_ref();
        let mut fds = [PollFd::new(pipe, PollFlags::IN), PollFd::new(alarm, PollFlags::IN)];
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let ready = match poll(&mut fds, limit.as_ref()) {
            Err(Errno::INTR) => 0,
            other => other?,
        };
        if !fds[1].revents().is_empty() {
            let held = rustix::io::ioctl_fionread(pipe)?;
            self.pipe.set_limit(held);
            self.alarm = None;
        }
        Ok(ready > 0)
    }
}

impl<P: Pipe> Read for Source<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pipe.read(buffer)
    }
}

/// Rank 0's standard input, which is the launcher's own unless that is a terminal. The ranks are not
/// in a terminal's foreground group and may not read it, so a thread then relays it through a pipe.
#[derive(Default)]
pub(crate) struct Input(Arc<Mutex<Relay>>);

#[derive(Default)]
struct Relay {
    /// The pipe to the latest rank 0.
    rank_0: Option<Arc<ChildStdin>>,
    has_thread: bool,
}

impl Input {
    pub(crate) fn for_rank_0(&self) -> Stdio {
        if io::stdin().is_terminal() { Stdio::piped() } else { Stdio::inherit() }
    }

    /// Sends what is typed from now on to this pipe. After a restart, the same thread carries on,
    /// since a second reader of the terminal would lose lines to the first.
    pub(crate) fn relay_to(&self, rank_0: ChildStdin) -> io::Result<()> {
        let mut state = self.0.lock();
        state.rank_0 = Some(Arc::new(rank_0));
        if std::mem::replace(&mut state.has_thread, true) {
            return Ok(());
        }
        let relay = self.0.clone();
        background(move || relay_terminal(&relay))
    }
}

fn relay_terminal(relay: &Mutex<Relay>) {
    let terminal = io::stdin();
    let mut line = [0; 4096];
    loop {
        match retry_on_intr(|| rustix::io::read(&terminal, &mut line)) {
            Ok(length @ 1..) => {
                let rank_0 = relay.lock().rank_0.clone();
                // A rank 0 that has closed its input or exited has no use for the line.
                let _ = rank_0.map(|pipe| (&*pipe).write_all(&line[..length]));
            }
            // The launcher is in the background, and nothing tells it when that changes.
            Err(Errno::IO) if tcgetpgrp(&terminal).is_ok() => {
                thread::sleep(Duration::from_millis(100));
            }
            // Closing the pipe passes the end of the input on.
            _ => return *relay.lock() = Relay::default(),
        }
    }
}

/// Whether the launcher's standard output and standard error are one file, pipe or terminal.
pub(crate) fn streams_are_one_file() -> bool {
    let both = fstat(io::stdout()).ok().zip(fstat(io::stderr()).ok());
    both.is_some_and(|(out, err)| (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino))
}

/// Waits until the socket may have a datagram.
pub(crate) fn wait_for_datagram(socket: &UdpSocket) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(socket, PollFlags::IN)], None))?;
    Ok(())
}

/// Raises the soft limit on descriptors to `need`, as far as the hard limit allows.
pub(crate) fn allow_descriptors(need: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let need = maximum.unwrap_or(u64::MAX).min(need as u64);
    if current.is_some_and(|current| current < need) {
        // If it is refused, starting a rank fails and says why.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(need), maximum });
    }
}
