//! The ranks of one host: starts them, signals them, and watches them.
//!
//! The launcher has a [`Host`] for its own machine, and its agent has one on each other machine.
//! Threads each block on one thing: a pipe ([`lines`]), a process, or the ranks' own [`reports`].

mod lines;
mod port;
mod reports;

use std::collections::HashMap;
use std::env;
use std::io::{self, PipeReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use super::os::{self, Cutoff, Pipe};
use super::protocol::{Flow, Listener, News, Order, Program, SshEnds, Stream, Whereabouts};
use super::random_hex;
use port::Port;
use reports::Reports;

pub(super) struct Host {
    program: Program,
    /// What rank 0 reads, in each of its processes. With none, it inherits this process's input.
    input: Option<PipeReader>,
    listener: Arc<dyn Listener>,
    attempt: Option<Attempt>,
}

/// One attempt at the job. Dropping it kills what is left of the ranks.
struct Attempt {
    number: u64,
    listener: Arc<dyn Listener>,
    processes: os::Group,
    /// The id of each rank's latest process.
    ids: HashMap<usize, u32>,
    reports: Arc<Reports>,
    cutoff: Cutoff,
    port: Option<Port>,
}

impl Host {
    pub(super) fn new(
        program: Program,
        input: Option<PipeReader>,
        listener: Arc<dyn Listener>,
    ) -> Self {
        Self { program, input, listener, attempt: None }
    }

    /// Carries out an order, and returns its answer if it has one. It never waits for the listener.
    pub(super) fn obey(&mut self, order: Order) -> Option<News> {
        self.try_to_obey(order).unwrap_or_else(|error| Some(News::Unable(error.to_string())))
    }

    fn try_to_obey(&mut self, order: Order) -> io::Result<Option<News>> {
        if let Order::Begin(number) = order {
            self.attempt = None;
            self.attempt = Some(Attempt::new(number, self.program.size, self.listener.clone())?);
        }
        let Some(attempt) = &mut self.attempt else { return Ok(None) };
        match order {
            Order::Begin(_) => return Ok(Some(News::Ready(whereabouts()))),
            Order::Reserve(candidates) => {
                let port = attempt.port.insert(Port::reserve(&candidates)?);
                return Ok(Some(News::Reserved { ip: port.ip, port: port.number }));
            }
            Order::Spawn { rank, variables } => {
                let spawned = attempt.spawn(&self.program, rank, variables, self.input.as_ref());
                return Ok(spawned.err().map(|error| not_started(&self.program, rank, &error)));
            }
            Order::Signal(signal) => attempt.processes.signal(signal),
            Order::Terminate => attempt.processes.terminate(),
            Order::Kill => attempt.processes.kill(),
            Order::KillRank(rank) => attempt.kill(rank),
            Order::Drain => attempt.cutoff.begin(),
            Order::Confirm { rank, dead } => attempt.reports.confirm(rank, &dead),
        }
        Ok(None)
    }
}

impl Attempt {
    fn new(number: u64, size: usize, listener: Arc<dyn Listener>) -> io::Result<Self> {
        os::allow_descriptors(2 * size + 64);
        let reports = Reports::listen(size, random_hex()?, {
            let listener = listener.clone();
            move |rank, report| listener.tell(number, News::Reported(rank, report))
        })?;
        let (processes, cutoff) = (os::Group::new()?, Cutoff::new()?);
        Ok(Self { number, listener, processes, ids: HashMap::new(), reports, cutoff, port: None })
    }

    fn spawn(
        &mut self,
        program: &Program,
        rank: usize,
        variables: Vec<(String, String)>,
        input: Option<&PipeReader>,
    ) -> io::Result<()> {
        let mut command = Command::new(&program.path);
        command
            .args(&program.arguments)
            .envs(program.variables.iter().cloned())
            .envs(variables)
            .env_remove("SPMD_SECRET_FILE")
            .env("SPMD_INTERNAL_REPORTS", self.reports.invitation());
        command.stdin(match (rank, input) {
            (0, Some(pipe)) => pipe.try_clone()?.into(),
            (0, None) => Stdio::inherit(),
            _ => Stdio::null(),
        });
        if program.flow != Flow::Direct {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        self.kill(rank);
        let child = self.processes.spawn(&mut command, program.respawns)?;
        log::debug!("rank {rank} is process {}", child.id());
        self.ids.insert(rank, child.id());
        self.watch(rank, child, program.flow)
    }

    fn kill(&mut self, rank: usize) {
        if let Some(id) = self.ids.remove(&rank) {
            self.processes.kill_one(id);
        }
    }

    /// Starts the threads that pass on a rank's output and wait for its exit.
    fn watch(&self, rank: usize, mut child: Child, flow: Flow) -> io::Result<()> {
        if let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) {
            self.relay(rank, Stream::Out, stdout, flow)?;
            self.relay(rank, Stream::Err, stderr, flow)?;
        }
        let (number, listener, reports) =
            (self.number, self.listener.clone(), self.reports.clone());
        os::background(move || {
            let exit = os::wait(child);
            reports.catch_up();
            listener.tell(number, News::Exited(rank, exit));
            if flow == Flow::Direct {
                listener.tell(number, News::Drained(rank));
                listener.tell(number, News::Drained(rank));
            }
        })
    }

    fn relay(&self, rank: usize, stream: Stream, pipe: impl Pipe, flow: Flow) -> io::Result<()> {
        let source = self.cutoff.watch(pipe);
        let (number, listener, reports) =
            (self.number, self.listener.clone(), self.reports.clone());
        os::background(move || {
            let write = |bytes: &[u8]| {
                if stream == Stream::Err {
                    reports.catch_up();
                }
                listener.write(rank, stream, bytes)
            };
            let copied = match (flow, stream) {
                (Flow::Lines { out_is_terminal: on_terminal, .. }, Stream::Out)
                | (Flow::Lines { err_is_terminal: on_terminal, .. }, Stream::Err) => {
                    lines::copy_lines(source, on_terminal, write)
                }
                _ => lines::copy_bytes(source, write),
            };
            // The listener knows of a write that has failed, and the rank meets a closed pipe.
            let _ = copied.and_then(|()| listener.write(rank, stream, &[]));
            listener.tell(number, News::Drained(rank));
        })
    }
}

fn whereabouts() -> Whereabouts {
    // sshd gives the client's address and port, and then the server's.
    let connection = env::var("SSH_CONNECTION").unwrap_or_default();
    let ip = |index| connection.split(' ').nth(index)?.parse().ok();
    let ssh = ip(0).zip(ip(2)).map(|(client, server)| SshEnds { client, server });
    Whereabouts { name: os::host_name(), ssh }
}

/// The codes 126 and 127 are those that a shell gives.
fn not_started(program: &Program, rank: usize, error: &io::Error) -> News {
    let path = Path::new(&program.path);
    let name = path.display();
    if error.kind() != io::ErrorKind::NotFound {
        let why = format!("cannot start {name} as rank {rank}: {error}");
        return News::NotStarted { rank, code: 126, why };
    }
    let why = match (path.components().count() == 1, path.is_file()) {
        (true, true) => format!("it is not on the PATH; write ./{name} for the one in this folder"),
        (true, false) => "no such program on the PATH".to_owned(),
        (false, true) => "the interpreter that it names does not exist".to_owned(),
        (false, false) => "no such file".to_owned(),
    };
    News::NotStarted { rank, code: 127, why: format!("cannot start {name}: {why}") }
}
