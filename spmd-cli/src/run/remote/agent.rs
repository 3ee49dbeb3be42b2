//! The far end of the connection to a host: obeys the launcher for as long as it hears from it.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, PipeReader, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};

use parking_lot::Mutex;
use spmd::transport::FOREVER;

use super::link::{self, AGENT_MARK, Setup, ToAgent, ToLauncher, Watchdog};
use crate::run::host::Host;
use crate::run::os;
use crate::run::protocol::{Listener, News, Order, Stream};

/// Makes a private folder, prints its path, and removes it when standard input closes, which
/// happens however the agent dies.
const JANITOR: &str = r#"trap '' HUP INT QUIT TERM PIPE; d=$(mktemp -d) || exit; echo "$d"
read -r _; rm -rf -- "$d""#;

pub(crate) fn agent() -> ExitCode {
    let Err(error) = serve() else { return ExitCode::SUCCESS };
    // The launcher shows this, if it is still there.
    let _ = writeln!(io::stderr(), "{error}");
    ExitCode::FAILURE
}

fn serve() -> io::Result<()> {
    let (mut from, mut to) = (io::stdin().lock(), os::unbuffered_stdout()?);
    to.write_all(format!("{AGENT_MARK}{}\n", link::version()).as_bytes())?;
    let ToAgent::Setup(setup) = link::receive(&mut from, || ())? else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let Setup { mut program, found_at, is_copied, folder, liveness } = setup;
    // The ranks' keeper and the janitor clean up after any exit.
    let watchdog = Watchdog::start(liveness, liveness, || process::exit(1))?;
    let (queue, queued) = mpsc::sync_channel(link::queue_length(program.size));
    os::background(move || {
        let send =
            |message: Option<_>| link::send(&mut to, &message.unwrap_or(ToLauncher::Heartbeat));
        let _ = link::pump(&queued, liveness, send);
        process::exit(1);
    })?;
    let launcher =
        Arc::new(Launcher { queue, writes: AtomicU64::new(0), waiting: Mutex::default() });

    if let Some(folder) = folder.filter(|folder| env::set_current_dir(folder).is_ok()) {
        program.variables.push(("PWD".into(), folder));
    }
    let mut copy = is_copied.then(|| Copy::create(Path::new(&program.path))).transpose()?;
    if let Some(copy) = &copy {
        program.path = copy.path.clone().into();
    } else if let Some(path) = found_at.filter(|path| Path::new(path).is_file()) {
        program.path = path;
    }
    let (input, pipe) = relay_input(launcher.clone())?;
    let mut host = Host::new(program, Some(pipe), launcher.clone());
    let (mut attempt, mut silence_limit) = (0, liveness);
    loop {
        match link::receive(&mut from, || watchdog.feed(silence_limit))? {
            ToAgent::Copy(bytes) => copy.as_mut().map_or(Ok(()), |copy| copy.append(&bytes))?,
            ToAgent::Order(order) => {
                match order {
                    Order::Begin(number) => attempt = number,
                    // A suspended launcher sends nothing until the signal that resumes it.
                    Order::Signal(signal) => {
                        silence_limit = if signal.asks_to_suspend() { FOREVER } else { liveness };
                        watchdog.feed(silence_limit);
                    }
                    _ => {}
                }
                // A file that is open for writing cannot be run.
                copy.iter_mut().for_each(|copy| copy.file = None);
                if let Some(answer) = host.obey(order) {
                    launcher.tell(attempt, answer);
                }
            }
            ToAgent::Input(bytes) => drop(input.try_send(bytes)),
            ToAgent::Written { number, succeeded } => {
                if let Some(writer) = launcher.waiting.lock().remove(&number) {
                    let _ = writer.try_send(succeeded);
                }
            }
            ToAgent::Quit => return Ok(()),
            ToAgent::Setup(_) | ToAgent::Heartbeat => {}
        }
    }
}

/// The launcher, as the host's threads see it.
struct Launcher {
    queue: SyncSender<ToLauncher>,
    writes: AtomicU64,
    /// The writes that await their answer, by number.
    waiting: Mutex<HashMap<u64, SyncSender<bool>>>,
}

impl Listener for Launcher {
    fn tell(&self, attempt: u64, news: News) {
        let _ = self.queue.send(ToLauncher::News { attempt, news });
    }

    fn write(&self, rank: usize, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let (number, (sender, answer)) = (self.writes.fetch_add(1, Relaxed), mpsc::sync_channel(1));
        self.waiting.lock().insert(number, sender);
        let _ = self.queue.send(ToLauncher::Output { number, rank, stream, bytes: bytes.to_vec() });
        if answer.recv() == Ok(true) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }
}

/// A queue for the launcher's input, and the pipe that rank 0 reads it from.
fn relay_input(launcher: Arc<Launcher>) -> io::Result<(SyncSender<Vec<u8>>, PipeReader)> {
    let ((sender, chunks), (reader, mut writer)) = (mpsc::sync_channel::<Vec<u8>>(1), io::pipe()?);
    os::background(move || {
        for chunk in chunks {
            if chunk.is_empty() || writer.write_all(&chunk).is_err() {
                return;
            }
            let _ = launcher.queue.send(ToLauncher::InputTaken);
        }
    })?;
    Ok((sender, reader))
}

/// The program's file on this host. It does not outlive this value, nor this process.
struct Copy {
    path: PathBuf,
    file: Option<File>,
    janitor: Child,
}

impl Copy {
    fn create(original: &Path) -> io::Result<Self> {
        let mut janitor = Command::new("/bin/sh");
        janitor.args(["-c", JANITOR]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut janitor = janitor.spawn()?;
        let mut folder = String::new();
        io::BufReader::new(janitor.stdout.take().expect("it is piped")).read_line(&mut folder)?;
        let folder = fs::canonicalize(folder.trim_end_matches('\n'))?;
        let path = folder.join(original.file_name().ok_or(io::ErrorKind::InvalidFilename)?);
        Ok(Self { file: Some(os::create_program(&path)?), path, janitor })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let written = self.file.as_mut().map_or(Ok(()), |file| file.write_all(bytes));
        written
            .map_err(|why| io::Error::other(format!("cannot write {}: {why}", self.path.display())))
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}
