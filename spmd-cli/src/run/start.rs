//! Spawns the ranks, and the threads that watch them.

use std::ffi::OsStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, SyncSender};

use socket2::{Domain, Socket, Type};

use super::output::{Output, Stream};
use super::reports::Reports;
use super::{Args, Ending, Event, background, os};

/// A running job. Dropping it kills what is left of the ranks.
pub(super) struct Job {
    pub(super) size: usize,
    pub(super) ranks: os::Ranks,
    pub(super) events: Receiver<Event>,
    pub(super) output: Output,
    pub(super) reports: Reports,
    sender: SyncSender<Event>,
    _port: Socket,
}

pub(super) fn start(args: &Args) -> Result<Job, Ending> {
    let unprepared = |error| Ending::failure(1, format!("cannot prepare the job: {error}"));
    let (program, arguments) = args.command.split_first().expect("clap requires a program");
    let mut command = Command::new(program);
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());

    let mut job = prepare(args.ranks, &mut command).map_err(unprepared)?;
    for rank in 0..args.ranks {
        command.env("SPMD_RANK", rank.to_string());
        command.stdin(if rank == 0 { os::input() } else { Stdio::null() });
        let child = job.ranks.spawn(&mut command).map_err(|e| not_started(program, rank, &e))?;
        log::debug!("rank {rank} is process {}", child.id());
        watch(&job, rank, child, args.prefix).map_err(unprepared)?;
    }
    Ok(job)
}

/// Sets up all that the ranks share, and puts it in their environment.
fn prepare(size: usize, command: &mut Command) -> io::Result<Job> {
    // Room for an exit, two streams and three reports from each rank. A full queue only delays.
    let (sender, events) = mpsc::sync_channel(6 * size + 8);
    os::allow_descriptors(2 * size + 64);
    let ranks = os::Ranks::new(sender.clone())?;
    let reports = Reports::listen(size, random_hex()?, sender.clone())?;
    let (port, address) = reserve_port()?;
    log::debug!("rank 0 of {size} will listen on {address}");
    command
        .env("SPMD_SIZE", size.to_string())
        .env("SPMD_ADDR", address.to_string())
        .env("SPMD_SECRET", random_hex()?)
        .env_remove("SPMD_SECRET_FILE")
        .env("SPMD_INTERNAL_REPORTS", reports.invitation());
    Ok(Job { size, ranks, events, output: Output::new()?, reports, sender, _port: port })
}

fn watch(job: &Job, rank: usize, mut child: Child, prefix: bool) -> io::Result<()> {
    let prefix = if prefix { format!("[{rank}] ") } else { String::new() };
    let stdout = child.stdout.take().expect("it is piped");
    let stderr = child.stderr.take().expect("it is piped");
    job.output.relay(stdout, rank, Stream::Out, prefix.clone(), job.sender.clone())?;
    job.output.relay(stderr, rank, Stream::Err, prefix, job.sender.clone())?;
    if let Some(stdin) = child.stdin.take() {
        os::relay_input(stdin)?;
    }
    let events = job.sender.clone();
    background(move || {
        let _ = events.send(Event::Exited(rank, os::wait(child)));
    })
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
        return Ending::failure(126, format!("cannot start {name} as rank {rank}: {error}"));
    }
    let why = match (path.components().count() == 1, path.is_file()) {
        (true, true) => format!("it is not on the PATH; write ./{name} for the one in this folder"),
        (true, false) => "no such program on the PATH".to_owned(),
        (false, true) => "the interpreter that it names does not exist".to_owned(),
        (false, false) => "no such file".to_owned(),
    };
    Ending::failure(127, format!("cannot start {name}: {why}"))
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
