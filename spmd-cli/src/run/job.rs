//! A job on its hosts, through all its attempts: gives them orders, and takes their news.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, IsTerminal, PipeReader, Write};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{env, fmt};

use super::address::RootAddress;
use super::args::{Args, Export};
use super::host::Host;
use super::inbox::{Event, Inbox};
use super::placement::Place;
use super::protocol::{Flow, News, Order, Program};
use super::remote::{Remote, Ssh};
use super::verdict::Ending;
use super::{os, random_hex};

/// How long other hosts get to take an order before the launcher stops or exits.
const PARTING_TIME: Duration = Duration::from_secs(2);

pub(super) struct Job {
    places: Vec<Place>,
    /// The way to each of the places.
    hosts: Vec<Way>,
    program: Program,
    /// How to reach other hosts, if the job has any.
    ssh: Option<Arc<Ssh>>,
    inbox: Arc<Inbox>,
    events: Receiver<Event>,
    /// The events that the loop's own thread has caused. It must not wait for room in the queue.
    answers: VecDeque<Event>,
    attempt: u64,
    /// What the ranks of this attempt need in order to meet.
    variables: Vec<(String, String)>,
    /// How often each rank has been started.
    starts: Vec<u64>,
    respawns: u64,
}

enum Way {
    Direct(Box<Host>),
    Ssh(Remote),
    /// The host has not been dialled yet, or was lost.
    Closed,
}

impl Job {
    pub(super) fn new(args: &Args, places: Vec<Place>) -> Result<Self, Ending> {
        let size = places.last().map_or(0, |place| place.ranks.end);
        let program = program(args, size);
        let is_spread = !places.iter().all(Place::is_local);
        let ssh = is_spread.then(|| Ssh::new(args, &program)).transpose()?.map(Arc::new);
        let (inbox, events) = Inbox::new(args, size);
        let signals = inbox.clone();
        os::catch_signals(move |signal| signals.post(Event::Signal(signal))).map_err(unprepared)?;
        os::allow_descriptors(2 * size + 6 * places.len() + 64);
        Ok(Self {
            hosts: places.iter().map(|_| Way::Closed).collect(),
            places,
            program,
            ssh,
            inbox,
            events,
            answers: VecDeque::new(),
            attempt: 0,
            variables: Vec::new(),
            starts: vec![0; size],
            respawns: 0,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.program.size
    }

    pub(super) fn ranks_of(&self, host: usize) -> Range<usize> {
        self.places[host].ranks.clone()
    }

    /// A line about a host, which names it unless it is this one.
    pub(super) fn about(&self, host: usize, what: impl fmt::Display) -> String {
        let place = &self.places[host];
        if place.is_local() { what.to_string() } else { format!("host {place}: {what}") }
    }

    /// Prepares an attempt on all hosts, side by side. No rank starts unless all are ready.
    pub(super) fn begin(&mut self) -> Result<(), Ending> {
        self.attempt += 1;
        self.inbox.forget_errors(self.size());
        for host in 0..self.hosts.len() {
            self.begin_on(host);
        }
        let mut ready = vec![None; self.hosts.len()];
        while ready.iter().any(Option::is_none) {
            if let (host, News::Ready(whereabouts)) = self.next_answer()? {
                ready[host] = Some(whereabouts);
            }
        }
        let address = match given_address().filter(|_| self.hosts.len() > 1) {
            Some(address) => address,
            None => {
                let ready: Vec<_> = ready.into_iter().flatten().collect();
                self.reserve(&RootAddress::choose(&self.places, &ready))?
            }
        };
        log::debug!("rank 0 of {} will listen on {address}", self.size());
        self.variables = vec![
            ("SPMD_SIZE".into(), self.size().to_string()),
            ("SPMD_ADDR".into(), address),
            ("SPMD_SECRET".into(), random_hex().map_err(unprepared)?),
        ];
        Ok(())
    }

    /// Starts a process for a rank. If its host was lost, that is dialled again.
    pub(super) fn spawn(&mut self, rank: usize) {
        let host = self.host_of(rank);
        if matches!(self.hosts[host], Way::Closed) {
            self.begin_on(host);
        }
        let mut variables = self.variables.clone();
        variables.push(("SPMD_RANK".into(), rank.to_string()));
        variables.push(("SPMD_RESTART".into(), self.starts[rank].to_string()));
        self.starts[rank] += 1;
        self.order(host, Order::Spawn { rank, variables });
    }

    /// Takes one of the job's `limit` respawns and returns its number, unless all are spent.
    pub(super) fn take_respawn(&mut self, limit: u64) -> Option<u64> {
        if self.respawns == limit {
            return None;
        }
        self.respawns += 1;
        Some(self.respawns)
    }

    pub(super) fn order_all(&mut self, order: &Order) {
        for host in 0..self.hosts.len() {
            self.order(host, order.clone());
        }
    }

    pub(super) fn order_host_of(&mut self, rank: usize, order: Order) {
        self.order(self.host_of(rank), order);
    }

    /// See [`Inbox::announce`].
    pub(super) fn announce(&self, line: String) -> io::Result<()> {
        self.inbox.announce(line)
    }

    /// The next event of this attempt, or `None` at the deadline. A signal is forwarded first.
    pub(super) fn next_event(&mut self, deadline: Option<Instant>) -> Option<Event> {
        loop {
            let event = self.answers.pop_front().or_else(|| match deadline {
                Some(at) => self.events.recv_timeout(at.duration_since(Instant::now())).ok(),
                None => self.events.recv().ok(),
            })?;
            match event {
                Event::News { attempt, .. } if attempt != self.attempt => continue,
                Event::Lost { host, .. } => self.hosts[host] = Way::Closed,
                Event::Signal(signal) => {
                    self.order_all(&Order::Signal(signal));
                    if signal.asks_to_suspend() {
                        let deadline = Instant::now() + PARTING_TIME;
                        self.remotes().for_each(|remote| remote.flush(deadline));
                        signal.suspend();
                    }
                }
                _ => {}
            }
            return Some(event);
        }
    }

    /// Fails if a signal has asked the launcher to end since the last attempt did.
    pub(super) fn check_interrupts(&mut self) -> Result<(), Ending> {
        while let Some(event) = self.next_event(Some(Instant::now())) {
            if let Event::Signal(signal) = event
                && signal.asks_to_end()
            {
                return Err(Ending::interrupted(signal));
            }
        }
        Ok(())
    }

    fn begin_on(&mut self, host: usize) {
        if matches!(self.hosts[host], Way::Closed) {
            match self.open(host) {
                Ok(way) => self.hosts[host] = way,
                Err(why) => {
                    self.answers.push_back(Event::Lost { host, code: 1, why: why.to_string() });
                }
            }
        }
        self.order(host, Order::Begin(self.attempt));
    }

    fn open(&self, host: usize) -> io::Result<Way> {
        let (place, slot) = (&self.places[host], self.inbox.slot(host));
        match &self.ssh {
            Some(ssh) if !place.is_local() => Ok(Way::Ssh(Remote::dial(ssh, place, slot)?)),
            _ => {
                let input = (host == 0 && os::input_needs_relay()).then(relay_input).transpose()?;
                Ok(Way::Direct(Box::new(Host::new(self.program.clone(), input, Arc::new(slot)))))
            }
        }
    }

    fn reserve(&mut self, root: &RootAddress) -> Result<String, Ending> {
        self.order(0, Order::Reserve(root.ips.clone()));
        loop {
            if let (_, News::Reserved { ip, port }) = self.next_answer()? {
                return Ok(root.with(ip, port));
            }
        }
    }

    /// The next news and its host, while no rank runs and any trouble ends the job.
    fn next_answer(&mut self) -> Result<(usize, News), Ending> {
        loop {
            match self.next_event(None).expect("the job holds a sender") {
                Event::News { host, news: News::Unable(why), .. } => {
                    return Err(self.unable(host, &why));
                }
                Event::News { host, news, .. } => return Ok((host, news)),
                Event::Lost { host, code, why } => {
                    return Err(Ending::error(code, self.about(host, why)));
                }
                Event::Signal(signal) if signal.asks_to_end() => {
                    return Err(Ending::interrupted(signal));
                }
                Event::Signal(_) | Event::OutputFailed(_) | Event::Announced => {}
            }
        }
    }

    pub(super) fn unable(&self, host: usize, why: &str) -> Ending {
        Ending::error(1, self.about(host, format_args!("cannot prepare the job: {why}")))
    }

    fn order(&mut self, host: usize, order: Order) {
        match &mut self.hosts[host] {
            Way::Direct(direct) => {
                if let Some(news) = direct.obey(order) {
                    self.answers.push_back(Event::News { host, attempt: self.attempt, news });
                }
            }
            Way::Ssh(remote) => remote.order(order),
            Way::Closed => {}
        }
    }

    fn host_of(&self, rank: usize) -> usize {
        self.places.partition_point(|place| place.ranks.end <= rank)
    }

    fn remotes(&self) -> impl Iterator<Item = &Remote> {
        self.hosts.iter().filter_map(|way| if let Way::Ssh(it) = way { Some(it) } else { None })
    }
}

/// Lets the other hosts clean up, so that nothing of the job is left when the launcher exits.
impl Drop for Job {
    fn drop(&mut self) {
        let deadline = Instant::now() + PARTING_TIME;
        self.remotes().for_each(Remote::dismiss);
        self.remotes().for_each(|remote| remote.await_end(deadline));
    }
}

fn program(args: &Args, size: usize) -> Program {
    let (path, arguments) = args.command.split_first().expect("clap requires a program");
    let export = |Export { name, value }: &Export| {
        let value = value.clone().map(OsString::from).or_else(|| env::var_os(name));
        if value.is_none() {
            log::warn!("-x names {name}, which is not set");
        }
        Some((name.into(), value?))
    };
    let mut variables: Vec<_> = args.exports.iter().filter_map(export).collect();
    // This has a new process outlast the death of another while both are joining.
    let respawns = args.respawn > 0;
    variables.push(("SPMD_INTERNAL_RESPAWN".into(), if respawns { "1" } else { "" }.into()));
    let lines = Flow::Lines {
        out_is_terminal: io::stdout().is_terminal(),
        err_is_terminal: io::stderr().is_terminal(),
    };
    let flow = if args.raw { Flow::Direct } else { lines };
    Program { path: path.clone(), arguments: arguments.to_vec(), variables, size, flow, respawns }
}

/// The user's choice of rank 0's address. In a rank of another job, the variable is that job's.
fn given_address() -> Option<String> {
    let text = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    text("SPMD_ADDR").filter(|_| text("SPMD_RANK").is_none())
}

/// A pipe that gives what is typed.
fn relay_input() -> io::Result<PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    os::background(move || {
        let mut line = [0; 4096];
        while let length @ 1.. = os::read_input(&mut line)
            && writer.write_all(&line[..length]).is_ok()
        {}
    })?;
    Ok(reader)
}

fn unprepared(error: io::Error) -> Ending {
    Ending::error(1, format!("cannot prepare the job: {error}"))
}
