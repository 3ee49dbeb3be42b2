//! The ranks' standard streams on Unix.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::process::{ChildStdin, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::termios::tcgetpgrp;

use crate::run::background;

pub(crate) trait Pipe: Read + AsFd + Send + 'static {}

impl<T: Read + AsFd + Send + 'static> Pipe for T {}

/// Ends the reading of pipes that a rank's daemon, having left the job, would keep open for ever.
pub(crate) struct Curfew {
    bell: Arc<PipeReader>,
    rope: Option<PipeWriter>,
}

impl Curfew {
    pub(crate) fn new() -> io::Result<Self> {
        let (bell, rope) = io::pipe()?;
        Ok(Self { bell: Arc::new(bell), rope: Some(rope) })
    }

    pub(crate) fn watch<P: Pipe>(&self, pipe: P) -> Source<P> {
        Source { pipe: pipe.take(u64::MAX), bell: Some(self.bell.clone()) }
    }

    /// From now on each source ends after the bytes that its pipe already holds.
    pub(crate) fn begin(&mut self) {
        self.rope = None;
    }
}

pub(crate) struct Source<P> {
    pipe: io::Take<P>,
    /// `None` once it has rung.
    bell: Option<Arc<PipeReader>>,
}

impl<P: Pipe> Source<P> {
    /// Waits until a read would not block, and says whether that is so. It may give up early.
    pub(crate) fn wait(&mut self, limit: Option<Duration>) -> io::Result<bool> {
        let Some(bell) = &self.bell else { return Ok(true) };
        let pipe = self.pipe.get_ref();
        let mut fds = [PollFd::new(pipe, PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let ready = match poll(&mut fds, limit.as_ref()) {
            Err(Errno::INTR) => 0,
            other => other?,
        };
        if !fds[1].revents().is_empty() {
            let held = rustix::io::ioctl_fionread(pipe)?;
            self.pipe.set_limit(held);
            self.bell = None;
        }
        Ok(ready > 0)
    }
}

impl<P: Pipe> Read for Source<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pipe.read(buffer)
    }
}

/// Rank 0's standard input: ours, unless that is a terminal. The ranks are not in its foreground
/// group, and may not read it, so then it is a pipe for [`relay_input`].
pub(crate) fn input() -> Stdio {
    if io::stdin().is_terminal() { Stdio::piped() } else { Stdio::inherit() }
}

pub(crate) fn relay_input(mut rank_0: ChildStdin) -> io::Result<()> {
    background(move || {
        let terminal = io::stdin();
        let mut line = [0; 4096];
        loop {
            match retry_on_intr(|| rustix::io::read(&terminal, &mut line)) {
                Ok(length @ 1..) if rank_0.write_all(&line[..length]).is_ok() => {}
                // We are in the background, and nothing tells us when the shell hands it back.
                Err(Errno::IO) if tcgetpgrp(&terminal).is_ok() => {
                    thread::sleep(Duration::from_millis(100));
                }
                _ => return,
            }
        }
    })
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
