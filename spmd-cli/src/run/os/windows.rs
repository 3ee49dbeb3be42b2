//! Processes and streams on Windows.
//!
//! The ranks are in a job object, which kills them when its handle closes, as it does however the
//! launcher dies. The console gives Ctrl-C to every process itself, so nothing is forwarded.

use std::io::{self, IsTerminal, Read};
use std::net::UdpSocket;
use std::os::windows::io::AsRawHandle;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

use super::exit::Exit;
use super::signal::Signal;

pub(crate) struct Signals;

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn interrupt(&self) -> Option<Signal> {
        None
    }

    pub(crate) fn adopt(&self, _on_interrupt: impl Fn(Signal)) -> io::Result<Ranks> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        Ok(Ranks { job: Some(job) })
    }
}

pub(crate) struct Ranks {
    job: Option<Job>,
}

impl Ranks {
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

/// A cutoff has nothing to do here: no process leaves the job, so every pipe ends when the job does.
pub(crate) struct Cutoff;

impl Cutoff {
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

/// Any process of a console may read it, so rank 0's input never needs a relay.
#[derive(Default)]
pub(crate) struct Input(());

impl Input {
    pub(crate) fn for_rank_0(&self) -> Stdio {
        Stdio::inherit()
    }

    pub(crate) fn relay_to(&self, _rank_0: ChildStdin) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Only a console can be recognised as the same file.
pub(crate) fn streams_are_one_file() -> bool {
    io::stdout().is_terminal() && io::stderr().is_terminal()
}

/// The standard library cannot wait for a socket that does not block, so this only pauses.
pub(crate) fn wait_for_datagram(_socket: &UdpSocket) -> io::Result<()> {
    std::thread::sleep(Duration::from_millis(20));
    Ok(())
}

/// There is no limit to raise.
pub(crate) fn allow_descriptors(_need: usize) {}
