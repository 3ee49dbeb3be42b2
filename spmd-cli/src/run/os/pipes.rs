//! The ranks' standard streams on Unix.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read};
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::termios::tcgetpgrp;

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

/// Whether rank 0 cannot simply inherit the launcher's input. The ranks are not in a terminal's
/// foreground group, and so may not read it.
pub(crate) fn input_needs_relay() -> bool {
    io::stdin().is_terminal()
}

/// Reads the launcher's standard input. Returns 0 at its end, and if it cannot be read.
pub(crate) fn read_input(buffer: &mut [u8]) -> usize {
    let input = io::stdin();
    loop {
        match retry_on_intr(|| rustix::io::read(&input, &mut *buffer)) {
            // The launcher is in the background, and nothing tells it when that changes.
            Err(Errno::IO) if tcgetpgrp(&input).is_ok() => {
                thread::sleep(Duration::from_millis(100));
            }
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&input, PollFlags::IN)], None)),
            result => return result.unwrap_or(0),
        }
    }
}

/// Standard output, on which each write is one system call.
pub(crate) fn unbuffered_stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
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
