//! A host that is reached through ssh.
//!
//! [`ssh`] starts this same command there as an [`agent`](mod@agent), which has the
//! [`Host`](super::host::Host). Orders, news, input and output all go through that one [`link`].
//! Either end gives the other up after the liveness, and the agent then kills its ranks.

mod agent;
mod link;
mod ssh;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::process::{ChildStderr, ChildStdin, ChildStdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::inbox::Slot;
use super::os;
use super::placement::Place;
use super::protocol::{Listener, Order, Stream};
pub(crate) use agent::agent;
use link::{CHUNK_BYTES, ToAgent, ToLauncher, Watchdog};
pub(super) use ssh::Ssh;
use ssh::Trouble;

/// The least time that a login gets, however short the liveness is.
const LOGIN_TIME: Duration = Duration::from_secs(30);

/// How long the standard error of ssh may stay open after its output has ended.
const LAST_WORDS_TIME: Duration = Duration::from_millis(500);

/// The launcher's end of the connection to one host. Dropping it kills ssh.
pub(super) struct Remote {
    connection: Arc<Connection>,
    /// It is disconnected when the agent's stream has ended.
    end: Receiver<()>,
    _ssh: os::Group,
}

/// What the threads of a connection share.
struct Connection {
    ssh: Arc<Ssh>,
    ranks: Range<usize>,
    queue: SyncSender<Outgoing>,
    /// It is taken when the host is lost, so that no news follows the loss.
    slot: Mutex<Option<Slot>>,
    has_agent: AtomicBool,
    /// The end of what ssh has written to standard error.
    complaints: Mutex<Vec<u8>>,
}

enum Outgoing {
    Message(ToAgent),
    /// It is dropped when all before it is written.
    Flush(#[expect(dead_code, reason = "it is only held")] SyncSender<()>),
}

impl Remote {
    /// Starts ssh, and waits for nothing. Orders are queued until the agent runs.
    pub(super) fn dial(ssh: &Arc<Ssh>, place: &Place, slot: Slot) -> io::Result<Self> {
        let (mut group, mut command) = (os::Group::new()?, ssh.command(place));
        let mut child = group.spawn(&mut command, false).map_err(|error| {
            io::Error::other(format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((to, from), stderr) = pipes.expect("all three are piped");
        let (queue, queued) = mpsc::sync_channel(link::queue_length(place.ranks.len()));
        let connection = Arc::new(Connection {
            ssh: ssh.clone(),
            ranks: place.ranks.clone(),
            queue,
            slot: Mutex::new(Some(slot.clone())),
            has_agent: AtomicBool::new(false),
            complaints: Mutex::default(),
        });
        let stderr_end = connection.spawn(|connection| connection.collect_complaints(stderr))?;
        let end = connection.spawn(move |connection| {
            let (code, why) = match connection.serve(to, from, queued, slot) {
                Trouble::Known(code, why) => (code, why),
                Trouble::Ended(step) => {
                    let _ = stderr_end.recv_timeout(LAST_WORDS_TIME);
                    (1, step + &connection.last_words())
                }
            };
            connection.lose(code, why);
        })?;
        Ok(Self { connection, end, _ssh: group })
    }

    pub(super) fn order(&self, order: Order) {
        self.connection.send(ToAgent::Order(order));
    }

    /// Waits until ssh has all orders so far.
    pub(super) fn flush(&self, deadline: Instant) {
        let (marker, flushed) = mpsc::sync_channel(0);
        let _ = self.connection.queue.try_send(Outgoing::Flush(marker));
        let _ = flushed.recv_timeout(deadline.duration_since(Instant::now()));
    }

    /// Tells the agent to clean up and exit.
    pub(super) fn dismiss(&self) {
        let _ = self.connection.queue.try_send(Outgoing::Message(ToAgent::Quit));
    }

    pub(super) fn await_end(&self, deadline: Instant) {
        if self.connection.has_agent.load(Relaxed) {
            let _ = self.end.recv_timeout(deadline.duration_since(Instant::now()));
        }
    }
}

impl Connection {
    /// Starts a thread, and returns a channel that is disconnected when it ends.
    fn spawn(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> io::Result<Receiver<()>> {
        let (connection, (running, end)) = (self.clone(), mpsc::sync_channel(0));
        os::background(move || {
            work(&connection);
            drop(running);
        })?;
        Ok(end)
    }

    /// Starts the agent and listens to it, for as long as that works.
    fn serve(
        self: &Arc<Self>,
        mut to: ChildStdin,
        from: ChildStdout,
        queued: Receiver<Outgoing>,
        slot: Slot,
    ) -> Trouble {
        let failed = |error: io::Error| Trouble::Known(1, error.to_string());
        let liveness = self.ssh.setup.liveness;
        let (login_time, watched) = (liveness.max(LOGIN_TIME), self.clone());
        let watchdog = match Watchdog::start(liveness, login_time, move || watched.time_out()) {
            Ok(watchdog) => watchdog,
            Err(error) => return failed(error),
        };
        let mut from = BufReader::new(from);
        if let Err(trouble) = self.ssh.start_agent(&mut to, &mut from, || watchdog.feed(login_time))
        {
            return trouble;
        }
        self.has_agent.store(true, Relaxed);
        self.complaints.lock().clear();
        let Err(error) = self.listen(to, from, queued, slot, &watchdog);
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Trouble::Ended("the connection has ended".into()),
            _ => failed(error),
        }
    }

    fn listen(
        self: &Arc<Self>,
        to: ChildStdin,
        mut from: BufReader<ChildStdout>,
        queued: Receiver<Outgoing>,
        slot: Slot,
        watchdog: &Watchdog,
    ) -> io::Result<std::convert::Infallible> {
        let (pieces, unwritten) = mpsc::sync_channel(link::queue_length(self.ranks.len()));
        let (input_taken, until_taken) = mpsc::sync_channel(1);
        let file = self.ssh.setup.is_copied.then(|| File::open(self.ssh.program_file()));
        let file = file.transpose().map_err(|error| {
            io::Error::other(format!("cannot copy {}: {error}", self.ssh.program_file().display()))
        })?;
        self.spawn(move |connection| {
            // The end of the agent's stream says more than a closed pipe does.
            if let Err(error) = connection.speak(to, file, &queued)
                && error.kind() != io::ErrorKind::BrokenPipe
            {
                connection.lose(1, format!("cannot send it the job: {error}"));
            }
        })?;
        self.spawn(move |connection| connection.write_output(unwritten, &slot))?;
        if self.ranks.contains(&0) {
            self.spawn(move |connection| connection.send_input(&until_taken))?;
        }
        loop {
            match link::receive(&mut from, || watchdog.feed(self.ssh.setup.liveness))? {
                ToLauncher::News { attempt, news } if self.may_speak_of(&news.ranks()) => {
                    if let Some(slot) = &*self.slot.lock() {
                        slot.tell(attempt, news);
                    }
                }
                ToLauncher::Output { number, rank, stream, bytes }
                    if self.may_speak_of(&[rank]) =>
                {
                    let _ = pieces.send(Piece { number, rank, stream, bytes });
                }
                ToLauncher::InputTaken => drop(input_taken.try_send(())),
                ToLauncher::Heartbeat => {}
                _ => return Err(io::Error::other("it speaks of a rank that it does not have")),
            }
        }
    }

    /// Whether the first of these ranks is this host's, and the others exist.
    fn may_speak_of(&self, ranks: &[usize]) -> bool {
        ranks.first().is_none_or(|rank| self.ranks.contains(rank))
            && ranks.iter().all(|&rank| rank < self.ssh.setup.program.size)
    }

    fn speak(
        &self,
        mut to: ChildStdin,
        program: Option<File>,
        queued: &Receiver<Outgoing>,
    ) -> io::Result<()> {
        link::send(&mut to, &ToAgent::Setup(self.ssh.setup.clone()))?;
        if let Some(file) = program {
            ssh::for_each_chunk(file, |chunk| link::send(&mut to, &ToAgent::Copy(chunk)))?;
        }
        link::pump(queued, self.ssh.setup.liveness, |outgoing| match outgoing {
            Some(Outgoing::Message(message)) => link::send(&mut to, &message),
            Some(Outgoing::Flush(_)) => Ok(()),
            None => link::send(&mut to, &ToAgent::Heartbeat),
        })
    }

    fn write_output(&self, pieces: Receiver<Piece>, slot: &Slot) {
        for Piece { number, rank, stream, bytes } in pieces {
            let succeeded = slot.write(rank, stream, &bytes).is_ok();
            self.send(ToAgent::Written { number, succeeded });
        }
    }

    fn send_input(&self, taken: &Receiver<()>) {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = os::read_input(&mut chunk);
            self.send(ToAgent::Input(chunk[..length].to_vec()));
            if length == 0 || taken.recv().is_err() {
                return;
            }
        }
    }

    fn send(&self, message: ToAgent) {
        // This fails only on a connection that is lost, which the launcher hears of anyway.
        let _ = self.queue.send(Outgoing::Message(message));
    }

    fn collect_complaints(&self, mut stderr: ChildStderr) {
        let mut chunk = [0; 1024];
        while let Ok(length @ 1..) = stderr.read(&mut chunk) {
            log::debug!("ssh: {}", String::from_utf8_lossy(&chunk[..length]).trim_end());
            let mut complaints = self.complaints.lock();
            complaints.extend_from_slice(&chunk[..length]);
            let excess = complaints.len().saturating_sub(chunk.len());
            complaints.drain(..excess);
        }
    }

    /// The last lines of standard error, in a form to append to a line.
    fn last_words(&self) -> String {
        let text = String::from_utf8_lossy(&self.complaints.lock()).into_owned();
        let lines: Vec<_> = text.split(['\r', '\n']).filter(|l| !l.trim().is_empty()).collect();
        let last =
            lines[lines.len().saturating_sub(3)..].join(" / ").replace(char::is_control, " ");
        if last.is_empty() { last } else { format!(" ({last})") }
    }

    fn time_out(&self) {
        let why = match self.ssh.setup.liveness {
            limit if self.has_agent.load(Relaxed) => format!("no sign of life for {limit:?}"),
            limit => format!("cannot log in within {:?}", limit.max(LOGIN_TIME)),
        };
        self.lose(1, why + &self.last_words());
    }

    fn lose(&self, code: u8, why: String) {
        if let Some(slot) = self.slot.lock().take() {
            slot.lost(code, why);
        }
    }
}

/// Some output of a rank, and the number under which the agent awaits its answer.
struct Piece {
    number: u64,
    rank: usize,
    stream: Stream,
    bytes: Vec<u8>,
}
