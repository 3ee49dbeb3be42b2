//! Processes and streams on Windows.
//!
//! Each rank is in a job object, which kills it when its handle closes, as it does however the
//! launcher dies. The console gives Ctrl-C to every process itself, so nothing is forwarded.

use std::collections::HashMap;
use std::env;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::net::UdpSocket;
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use win32job::{ExtendedLimitInfo, Job};

use super::exit::Exit;
use super::signal::Signal;

pub(crate) fn catch_signals(_handle: impl Fn(Signal)) -> io::Result<()> {
    Ok(())
}

/// The job objects of some processes, by process id.
pub(crate) struct Group(HashMap<u32, Job>);

impl Group {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(HashMap::new()))
    }

    pub(crate) fn spawn(&mut self, command: &mut Command, _apart: bool) -> io::Result<Child> {
        let job = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        let mut child = command.spawn()?;
        if let Err(error) = job.assign_process(child.as_raw_handle() as isize)
            // A process that has already ended cannot be assigned, and need not be.
            && child.try_wait()?.is_none()
        {
            child.kill()?;
            return Err(error.into());
        }
        self.0.insert(child.id(), job);
        Ok(child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        match signal {}
    }

    /// There is no gentler way to end a console program.
    pub(crate) fn terminate(&mut self) {
        self.kill();
    }

    pub(crate) fn kill(&mut self) {
        self.0.clear();
    }

    pub(crate) fn kill_one(&mut self, id: u32) {
        self.0.remove(&id);
    }
}

pub(crate) fn platform() -> String {
    format!("Windows {}", env::consts::ARCH)
}

pub(crate) fn host_name() -> String {
    env::var("COMPUTERNAME").unwrap_or_default()
}

pub(crate) fn create_program(path: &Path) -> io::Result<File> {
    File::create_new(path)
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

/// Any process of a console may read it.
pub(crate) fn input_needs_relay() -> bool {
    false
}

pub(crate) fn read_input(buffer: &mut [u8]) -> usize {
    io::stdin().read(buffer).unwrap_or(0)
}

pub(crate) fn unbuffered_stdout() -> io::Result<File> {
    Ok(io::stdout().as_handle().try_clone_to_owned()?.into())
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
