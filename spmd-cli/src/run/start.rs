//! Spawns the ranks, and the threads that watch them.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use super::args::Args;
use super::os::{self, Exit, Signal};
use super::output::{Output, Stream, Writer};
use super::repeats::Repeats;
use super::reports::{Report, Reports};
use super::verdict::Ending;

/// What the threads of a job tell its supervisor.
pub(super) enum Event {
    Exited(usize, Exit),
    Reported(usize, Report),
    /// The launcher was asked to end.
    Interrupted(Signal),
    /// A relay has passed on all the output of one pipe, or says why it could not.
    Drained(io::Result<()>),
}

/// What lasts through the restarts of a job.
pub(super) struct Launcher {
    signals: os::Signals,
    input: os::Input,
}

/// One attempt at a job. Dropping it kills what is left of the ranks.
pub(super) struct Job {
    pub(super) size: usize,
    pub(super) ranks: os::Ranks,
    pub(super) events: Receiver<Event>,
    pub(super) output: Output,
    /// How many relays of output there are.
    pub(super) relays: usize,
    reports: Arc<Reports>,
    repeats: Arc<Mutex<Repeats>>,
    sender: SyncSender<Event>,
    _port: Socket,
}

impl Launcher {
    pub(super) fn new() -> Result<Self, Ending> {
        Ok(Self { signals: os::Signals::catch().map_err(unprepared)?, input: os::Input::default() })
    }

    /// The signal that has asked the launcher to end, if one has.
    pub(super) fn interrupt(&self) -> Option<Signal> {
        self.signals.interrupt()
    }

    pub(super) fn start(&self, args: &Args, restart: u64) -> Result<Job, Ending> {
        let (program, arguments) = args.command.split_first().expect("clap requires a program");
        let mut command = Command::new(program);
        command.args(arguments).env("SPMD_RESTART", restart.to_string());
        if !args.raw {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let mut job = self.prepare(args.ranks, &mut command).map_err(unprepared)?;
        for rank in 0..args.ranks {
            command.env("SPMD_RANK", rank.to_string());
            command.stdin(if rank == 0 { self.input.for_rank_0() } else { Stdio::null() });
            let spawned = job.ranks.spawn(&mut command);
            let mut child = spawned.map_err(|error| not_started(program, rank, &error))?;
            log::debug!("rank {rank} is process {}", child.id());
            if let Some(stdin) = child.stdin.take() {
                self.input.relay_to(stdin).map_err(unprepared)?;
            }
            job.watch(rank, child, args.prefix).map_err(unprepared)?;
        }
        Ok(job)
    }

    /// Sets up all that the ranks share, and puts it in their environment.
    fn prepare(&self, size: usize, command: &mut Command) -> io::Result<Job> {
        // The queue has room for each rank's exit, two streams and reports. A full one only delays.
        let (sender, events) = mpsc::sync_channel(8 * size + 8);
        os::allow_descriptors(2 * size + 64);
        let interrupts = sender.clone();
        let ranks =
            self.signals.adopt(move |signal| drop(interrupts.send(Event::Interrupted(signal))))?;
        let repeats = Arc::new(Mutex::new(Repeats::new(size)));
        let reports = Reports::listen(size, random_hex()?, {
            let (sender, repeats) = (sender.clone(), repeats.clone());
            move |rank, report| {
                repeats.lock().reported(rank, &report);
                let _ = sender.send(Event::Reported(rank, report));
            }
        })?;
        let (port, address) = reserve_port()?;
        log::debug!("rank 0 of {size} will listen on {address}");
        command
            .env("SPMD_SIZE", size.to_string())
            .env("SPMD_ADDR", address.to_string())
            .env("SPMD_SECRET", random_hex()?)
            .env_remove("SPMD_SECRET_FILE")
            .env("SPMD_INTERNAL_REPORTS", reports.invitation());
        let output = Output::new()?;
        Ok(Job { size, ranks, events, output, relays: 0, reports, repeats, sender, _port: port })
    }
}

impl Job {
    /// Writes a line of the launcher's own among the ranks' output, and then sends `Drained`. A
    /// thread does so, because the supervisor must not wait for whoever reads the output.
    pub(super) fn announce(&self, line: String) -> io::Result<()> {
        // The launcher is an author beside the ranks, with the next number.
        let writer = self.output.writer(self.size, Stream::Err, "spmd: ");
        let events = self.sender.clone();
        os::background(move || {
            let _ = events.send(Event::Drained(writer.write(format!("{line}\n").as_bytes())));
        })
    }

    /// Starts the threads that pass on a rank's output and wait for its exit.
    fn watch(&mut self, rank: usize, mut child: Child, prefix: bool) -> io::Result<()> {
        if let Some((stdout, stderr)) = child.stdout.take().zip(child.stderr.take()) {
            let prefix = if prefix { format!("[{rank}] ") } else { String::new() };
            let (reports, repeats) = (self.reports.clone(), self.repeats.clone());
            let out = self.output.writer(rank, Stream::Out, &prefix);
            let err = self.output.writer(rank, Stream::Err, &prefix);
            let sender = self.sender.clone();
            let drained = move |result| drop(sender.send(Event::Drained(result)));
            self.output.relay(stdout, out, Writer::write, drained.clone())?;
            let without_repeats = move |writer: &Writer, bytes: &[u8]| {
                reports.catch_up();
                let bytes = repeats.lock().filter(rank, bytes);
                writer.write(&bytes)
            };
            self.output.relay(stderr, err, without_repeats, drained)?;
            self.relays += 2;
        }
        let (events, reports) = (self.sender.clone(), self.reports.clone());
        os::background(move || {
            let exit = os::wait(child);
            reports.catch_up();
            let _ = events.send(Event::Exited(rank, exit));
        })
    }
}

fn unprepared(error: io::Error) -> Ending {
    Ending::error(1, format!("cannot prepare the job: {error}"))
}

/// Takes a free port, and holds it for rank 0 without listening on it.
///
/// The system gives a bound port to no other request for a free one, so there is no moment at which
/// another job could get it, yet rank 0 may bind it too. Linux allows that when both sockets set
/// `SO_REUSEADDR`; macOS and Windows when the second address is more specific than the first.
fn reserve_port() -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    let linux = cfg!(any(target_os = "linux", target_os = "android"));
    socket.set_reuse_address(linux)?;
    let host = if linux { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    socket.bind(&SocketAddr::from((host, 0)).into())?;
    let port = socket.local_addr()?.as_socket().expect("an IPv4 socket").port();
    Ok((socket, SocketAddr::from((Ipv4Addr::LOCALHOST, port))))
}

fn random_hex() -> io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The codes 126 and 127 are those that a shell gives.
fn not_started(program: &OsStr, rank: usize, error: &io::Error) -> Ending {
    let path = Path::new(program);
    let name = path.display();
    if error.kind() != io::ErrorKind::NotFound {
        return Ending::error(126, format!("cannot start {name} as rank {rank}: {error}"));
    }
    let why = match (path.components().count() == 1, path.is_file()) {
        (true, true) => format!("it is not on the PATH; write ./{name} for the one in this folder"),
        (true, false) => "no such program on the PATH".to_owned(),
        (false, true) => "the interpreter that it names does not exist".to_owned(),
        (false, false) => "no such file".to_owned(),
    };
    Ending::error(127, format!("cannot start {name}: {why}"))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn rank_0_can_listen_on_the_reserved_port_more_than_once() {
        let (_reservation, address) = reserve_port().unwrap();
        for _ in 0..2 {
            let listener = TcpListener::bind(address).unwrap();
            let client = TcpStream::connect(address).unwrap();
            assert_eq!(listener.accept().unwrap().1, client.local_addr().unwrap());
        }
    }

    #[test]
    fn a_reserved_port_is_not_given_out_again() {
        // Drawn freely from the 14,000 that Linux uses for this, two would be equal 99% of the time.
        let held: Vec<_> = (0..if cfg!(target_os = "linux") { 400 } else { 100 })
            .map(|_| reserve_port().unwrap())
            .collect();
        let ports: std::collections::HashSet<_> = held.iter().map(|(_, address)| address).collect();
        assert_eq!(ports.len(), held.len());
    }
}
