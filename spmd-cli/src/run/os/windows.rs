//! Processes and streams on Windows.
//!
//! The ranks are in a job object, which kills them when its handle closes, as it does however the
//! launcher dies. The console gives Ctrl-C to every process itself, so nothing is forwarded.

use std::fmt;
use std::io::{self, Read};
use std::os::windows::io::AsRawHandle;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

use crate::run::Event;
use crate::run::verdict::Exit;

/// Windows has none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signal {}

impl Signal {
    pub(crate) fn exit_code(self) -> u8 {
        match self {}
    }

    pub(crate) fn pass_to_parent(self) {
        match self {}
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

pub(crate) struct Ranks {
    job: Option<Job>,
}

impl Ranks {
    pub(crate) fn new(_signals: SyncSender<Event>) -> io::Result<Self> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        Ok(Self { job: Some(job) })
    }

    pub(crate) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        let mut child = command.spawn()?;
        if let Some(job) = &self.job
            && let Err(error) = job.assign_process(child.as_raw_handle() as isize)
            // A process that has already ended cannot be assigned, and need not be.
            && child.try_wait()?.is_none()
        {
            child.kill()?;
            return Err(error.into());
        }
        Ok(child)
    }

    /// There is no gentler way to end a console program.
    pub(crate) fn terminate(&mut self) {
        self.kill();
    }

    pub(crate) fn kill(&mut self) {
        self.job = None;
    }
}

pub(crate) fn wait(mut child: Child) -> Exit {
    Exit::Code(child.wait().ok().and_then(|status| status.code()).unwrap_or(1))
}

pub(crate) trait Pipe: Read + Send + 'static {}

impl<T: Read + Send + 'static> Pipe for T {}

/// Has nothing to do here: no process leaves the job, so every pipe ends when the job does.
pub(crate) struct Curfew;

impl Curfew {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn watch<P: Pipe>(&self, pipe: P) -> Source<P> {
        Source(pipe)
    }

    pub(crate) fn begin(&mut self) {}
}

pub(crate) struct Source<P>(P);

impl<P: Pipe> Source<P> {
    /// Anonymous pipes cannot be waited on, so the read itself waits.
    pub(crate) fn wait(&mut self, _limit: Option<Duration>) -> io::Result<bool> {
        Ok(true)
    }
}

impl<P: Pipe> Read for Source<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

/// Any process of a console may read it, so rank 0 never needs [`relay_input`].
pub(crate) fn input() -> Stdio {
    Stdio::inherit()
}

pub(crate) fn relay_input(_rank_0: ChildStdin) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// There is no limit to raise.
pub(crate) fn allow_descriptors(_need: usize) {}
