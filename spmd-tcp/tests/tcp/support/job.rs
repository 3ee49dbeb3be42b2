//! Ranks as processes, with no launcher to clean up after them.
//!
//! A test starts its own binary again, with only itself selected. There [`Program::new`] runs the
//! rank's part and exits. A rank reports in lines on its standard error, and takes cues from its
//! standard input, whose end also ends it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, getpid, kill_process};
use spmd_core::{ErrorKind, Options, Result};
use spmd_tcp::{Listener, Tcp, Topology};

use super::{Plain, SECOND, SECRET, SETUPS, Setup, WATCHDOG, World, config};

const PART: &str = "SPMD_TEST_PART";
/// Stands for the end of a rank's output.
const EXITED: &str = "(exited)";

pub(crate) struct Program {
    test: String,
}

/// What one process is to do.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) setup: Setup,
    pub(crate) liveness: Duration,
    pub(crate) addr: String,
    /// Means what the test likes.
    pub(crate) variant: usize,
}

pub(crate) struct Cues(Receiver<()>);

pub(crate) struct Job<'a> {
    program: &'a Program,
    children: BTreeMap<usize, Child>,
    sender: Sender<Line>,
    receiver: Receiver<Line>,
    lines: Vec<Line>,
}

#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) rank: usize,
    pub(crate) time: Instant,
    pub(crate) text: String,
}

impl Program {
    /// Must come first in its test.
    pub(crate) fn new(body: impl FnOnce(&Part, &Cues) -> Result<()>) -> Self {
        let Ok(part) = env::var(PART) else {
            return Self { test: thread::current().name().unwrap().into() };
        };
        log::set_logger(&Logger).unwrap();
        log::set_max_level(log::LevelFilter::Debug);
        let (cue, cues) = mpsc::channel();
        thread::spawn(move || {
            let _ = io::stdin().lines().map_while(io::Result::ok).try_for_each(|_| cue.send(()));
            process::exit(1);
        });
        report(body(&Part::parse(&part), &Cues(cues)));
        process::exit(0)
    }

    pub(crate) fn job(&self) -> Job<'_> {
        let (sender, receiver) = mpsc::channel();
        Job { program: self, children: BTreeMap::new(), sender, receiver, lines: Vec::new() }
    }

    /// Starts all the ranks on loopback.
    pub(crate) fn start(&self, part: &Part) -> Job<'_> {
        self.start_under(part, &[])
    }

    /// As [`start`](Self::start), with a command that runs its arguments before each rank.
    pub(crate) fn start_under(&self, part: &Part, prefix: &[&str]) -> Job<'_> {
        let (mut job, prefix) =
            (self.job(), Vec::from_iter(prefix.iter().map(|&word| word.into())));
        job.spawn(part, &prefix);
        let addr = job.address();
        (1..part.size).for_each(|rank| job.spawn(&part.of(rank, &addr), &prefix));
        job
    }
}

impl Part {
    pub(crate) fn new(size: usize, setup: impl Into<Setup>) -> Self {
        let addr = "127.0.0.1:0".into();
        Self { rank: 0, size, setup: setup.into(), liveness: 60 * SECOND, addr, variant: 0 }
    }

    pub(crate) fn of(&self, rank: usize, addr: impl Display) -> Self {
        Self { rank, addr: addr.to_string(), ..self.clone() }
    }

    pub(crate) fn join(&self) -> Result<World> {
        World::new(self.transport()?, options())
    }

    pub(crate) fn transport(&self) -> Result<Tcp> {
        let config = config(self.setup).liveness(Some(self.liveness)).secret(SECRET);
        let config = config.options(options());
        if self.rank > 0 {
            return spmd_tcp::join_transport(&self.addr, &config.rank(self.rank));
        }
        let listener = Listener::bind(&self.addr)?;
        say(format_args!("bound {}", listener.local_addr()));
        listener.accept_transport(self.size, &config)
    }

    fn encode(&self) -> String {
        let Self { rank, size, addr, variant, .. } = self;
        let setup = all_setups().position(|other| other == self.setup).unwrap();
        format!("{rank} {size} {setup} {} {variant} {addr}", self.liveness.as_millis())
    }

    fn parse(text: &str) -> Self {
        let words = Vec::from_iter(text.split(' '));
        let [rank, size, setup, millis, variant] =
            std::array::from_fn(|i| words[i].parse::<usize>().unwrap());
        let (setup, liveness) =
            (all_setups().nth(setup).unwrap(), Duration::from_millis(millis as u64));
        Self { rank, size, setup, liveness, addr: words[5].into(), variant }
    }
}

pub(crate) fn all_setups() -> impl Iterator<Item = Setup> + Clone {
    SETUPS.into_iter().chain([Plain(Topology::Auto)])
}

fn options() -> Options {
    Options::default().timeout(Some(WATCHDOG))
}

impl Cues {
    /// Says "ready", and stays away from the world, like a rank that computes, until the cue.
    pub(crate) fn wait(&self) {
        say("ready");
        self.0.recv().unwrap();
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.try_recv().is_ok()
    }
}

impl Job<'_> {
    /// `prefix` is a command that runs its arguments.
    pub(crate) fn spawn(&mut self, part: &Part, prefix: &[String]) {
        let binary = [env::current_exe().unwrap().to_str().unwrap().to_owned()];
        let words = [prefix, &binary].concat();
        let mut child = Command::new(&words[0])
            .args(&words[1..])
            .args([&self.program.test, "--exact", "--nocapture", "--include-ignored"])
            .env(PART, part.encode())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (rank, sender, output) = (part.rank, self.sender.clone(), child.stderr.take().unwrap());
        self.children.insert(rank, child);
        thread::spawn(move || {
            let lines = BufReader::new(output).lines().map_while(io::Result::ok);
            for text in lines.chain([EXITED.into()]) {
                let _ = sender.send(Line { rank, time: Instant::now(), text });
            }
        });
    }

    /// Returns its address.
    pub(crate) fn spawn_host(&mut self, part: &Part) -> String {
        self.spawn(part, &[]);
        self.address()
    }

    fn address(&mut self) -> String {
        self.expect(0, "bound ").text.replace("bound ", "")
    }

    /// The rank's first line with these words, whenever it came or comes.
    #[track_caller]
    pub(crate) fn expect(&mut self, rank: usize, words: &str) -> Line {
        let deadline = Instant::now() + WATCHDOG;
        let mut next = 0;
        loop {
            if next == self.lines.len() {
                let rest = deadline.saturating_duration_since(Instant::now());
                let Ok(line) = self.receiver.recv_timeout(rest) else { break };
                self.lines.push(line);
            }
            match &self.lines[next] {
                line if line.rank == rank && line.text.contains(words) => return line.clone(),
                line if line.rank == rank && line.text == EXITED => break,
                _ => next += 1,
            }
        }
        panic!("rank {rank} did not say {words:?}:\n{}", self.transcript());
    }

    #[track_caller]
    pub(crate) fn expect_from_all(&mut self, words: &str) {
        for rank in self.ranks() {
            self.expect(rank, words);
        }
    }

    #[track_caller]
    pub(crate) fn expect_success(&mut self) {
        self.expect_from_all("outcome: success");
    }

    #[track_caller]
    pub(crate) fn expect_error(
        &mut self,
        rank: usize,
        kind: ErrorKind,
        culprit: Option<usize>,
    ) -> Line {
        self.expect(rank, &format!("outcome: {kind:?} {culprit:?} "))
    }

    /// Every other rank must name this one as lost. Returns when the last of them did.
    #[track_caller]
    pub(crate) fn expect_loss_of(&mut self, victim: usize) -> Instant {
        let mut times = Vec::new();
        for rank in self.ranks().into_iter().filter(|&rank| rank != victim) {
            times.push(self.expect_error(rank, ErrorKind::Lost, Some(victim)).time);
        }
        times.into_iter().max().unwrap()
    }

    pub(crate) fn cue(&mut self, rank: usize) {
        // One that has exited will fail the next expectation, which explains more.
        let _ = self.children.get_mut(&rank).unwrap().stdin.as_mut().unwrap().write_all(b"\n");
    }

    pub(crate) fn cue_all(&mut self) {
        self.ranks().into_iter().for_each(|rank| self.cue(rank));
    }

    /// No child is reaped before the job ends, so its id is still its own.
    pub(crate) fn signal(&self, rank: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.children[&rank]), signal).unwrap();
    }

    /// The processor time that a rank has used.
    pub(crate) fn busy_time(&self, rank: usize) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.children[&rank].id())).unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Duration::from_millis(10) * ticks.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
    }

    pub(crate) fn transcript(&mut self) -> String {
        self.lines.extend(self.receiver.try_iter());
        self.lines.iter().map(|line| format!("[{}] {}\n", line.rank, line.text)).collect()
    }

    fn ranks(&self) -> Vec<usize> {
        self.children.keys().copied().collect()
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.children.values_mut().for_each(|child| drop(child.kill()));
        self.children.values_mut().for_each(|child| drop(child.wait()));
    }
}

/// Reports a rank's outcome, and ends the process with its world as it is. `exit` would close that.
pub(crate) fn die_with(outcome: Result<()>) -> ! {
    report(outcome);
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("the process has killed itself")
}

fn report(outcome: Result<()>) {
    match outcome {
        Ok(()) => say("outcome: success"),
        Err(error) => {
            say(format_args!("outcome: {:?} {:?} {error}", error.kind(), error.culprit()))
        }
    }
}

pub(crate) fn say(text: impl Display) {
    let _ = io::stderr().write_all((text.to_string().replace('\n', " ") + "\n").as_bytes());
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        say(format_args!("{} {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// The most memory that this process has had, in bytes.
pub(crate) fn peak_memory() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap();
    kib.parse::<usize>().unwrap() << 10
}

/// The addresses at which this process has mapped a rank's shared memory.
pub(crate) fn shared_mappings() -> Vec<Range<u64>> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let range = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| u64::from_str_radix(end, 16).unwrap());
        ends.next().unwrap()..ends.next().unwrap()
    };
    maps.lines().filter(|line| line.contains("memfd:spmd")).map(range).collect()
}
