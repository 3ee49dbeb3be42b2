//! All of a rank's connections while its world forms, served side by side so that none delays
//! another. Those that have not finished the handshake are bounded in number, time and memory.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use log::{debug, warn};
use mio::{Events, Interest, Poll, Token};
use spmd_core::{Error, ErrorKind, Result};

use super::acceptor::{Accepted, Acceptor};
use super::connection::{Break, Connection};
use super::errors::{broken, lost};
use crate::clock::{Clock, LONGEST_NAP, Timer};
use crate::handshake::{Claim, Handshake, Key, Message, Nonce, Step};
use crate::socket;
use crate::stream::Stream;

/// The token of every acceptor.
const ACCEPTORS: Token = Token(usize::MAX);
/// Unproven connections beyond those that the ranks themselves may have open.
const SPARE_PLACES: usize = 64;
/// How long an accepted connection has to prove itself. A rank that misses it dials again.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long an unproven connection may keep its descriptor when there is no other: if it has yet
/// to say anything, and if it has begun the handshake.
const GRACE: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
/// How long last words get to reach their readers.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Names a connection. Later ones have higher numbers.
pub(super) type Id = usize;

pub(super) struct Pending {
    poll: Poll,
    events: Events,
    clock: Clock,
    /// For TCP, for the ranks of this host, both or neither.
    acceptors: Vec<Acceptor>,
    /// How many connections may be unproven at once.
    places: usize,
    entries: BTreeMap<Id, Entry>,
    /// The accepted connections whose handshake is not over, and when they came.
    unproven: BTreeMap<Id, Duration>,
    /// The connections that may have something to read, each once.
    ready: VecDeque<Id>,
    next_id: Id,
    refusals: Refusals,
}

pub(super) enum Event {
    /// A dialler that knows the secret awaits [`Pending::admit`] or [`Pending::refuse`].
    Request(Id, Claim),
    /// The other end has admitted a connection that this rank dialled.
    Admitted(Id),
    Message(Id, Message),
    /// A connection that this rank dialled or admitted is gone.
    Ended(Id, End),
    OutOfDescriptors,
}

#[derive(Debug)]
pub(super) enum End {
    Closed(io::Error),
    Rejected(String),
    Nonsense,
}

/// The connections that spoke the protocol and were rejected, which may explain a missing rank.
#[derive(Default)]
pub(super) struct Refusals {
    count: usize,
    /// Where the last one came from, and why it was rejected.
    last: String,
}

struct Entry {
    connection: Connection,
    handshake: Option<Handshake>,
    ready: bool,
}

impl Pending {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            poll: Poll::new().map_err(|why| socket::refused("cannot make a poller", &why))?,
            events: Events::with_capacity(256),
            clock: Clock::new(),
            acceptors: Vec::new(),
            places: SPARE_PLACES,
            entries: BTreeMap::new(),
            unproven: BTreeMap::new(),
            ready: VecDeque::new(),
            next_id: 0,
            refusals: Refusals::default(),
        })
    }

    /// [`next`](Self::next) reads this clock often enough for all its timers.
    pub(super) fn clock(&self) -> &Clock {
        &self.clock
    }

    pub(super) fn timer(&self, limit: Duration) -> Timer {
        self.clock.timer(limit)
    }

    pub(super) fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    /// Accepts connections, of which ranks will make `expected`.
    pub(super) fn listen(&mut self, mut acceptor: Acceptor, expected: usize) -> io::Result<()> {
        self.poll.registry().register(acceptor.source(), ACCEPTORS, Interest::READABLE)?;
        self.acceptors.push(acceptor);
        self.places += expected;
        Ok(())
    }

    pub(super) fn stop_listening(&mut self) {
        self.acceptors.clear();
        for id in std::mem::take(&mut self.unproven).into_keys() {
            self.entries.remove(&id);
        }
    }

    /// Starts the handshake on a socket that is connected, or is connecting.
    pub(super) fn dial(&mut self, mut stream: Stream, key: &Key, claim: Claim) -> Result<Id> {
        let (handshake, hello) = Handshake::dial(key.clone(), nonce()?, claim);
        let id = self.register(&mut stream)?;
        let mut connection = Connection::dialled(stream);
        connection.queue(&hello.encode());
        self.add(id, connection, handshake);
        Ok(id)
    }

    pub(super) fn admit(&mut self, id: Id) {
        self.unproven.remove(&id);
        if let Some(handshake) = self.entries.get_mut(&id).and_then(|entry| entry.handshake.take())
        {
            self.send(id, &handshake.verdict(None));
        }
    }

    pub(super) fn refuse(&mut self, id: Id, reason: String) {
        let handshake = self.entries.get(&id).and_then(|entry| entry.handshake.as_ref());
        let verdict = handshake.map(|handshake| handshake.verdict(Some(reason.clone())));
        self.reject(id, &reason, verdict);
    }

    /// A failure to send shows as the connection's end, after whatever it has left to read.
    pub(super) fn send(&mut self, id: Id, message: &Message) {
        if let Some(connection) = self.get_mut(id) {
            connection.queue(&message.encode());
            let _ = connection.flush();
        }
    }

    pub(super) fn get(&self, id: Id) -> Option<&Connection> {
        self.entries.get(&id).map(|entry| &entry.connection)
    }

    pub(super) fn get_mut(&mut self, id: Id) -> Option<&mut Connection> {
        self.entries.get_mut(&id).map(|entry| &mut entry.connection)
    }

    pub(super) fn is_flushed(&self, id: Id) -> bool {
        self.get(id).is_none_or(Connection::is_flushed)
    }

    /// This end's address and the other's, of a connection over TCP.
    pub(super) fn addresses(&self, id: Id) -> io::Result<(SocketAddr, SocketAddr)> {
        match self.get(id).map(Connection::stream) {
            Some(Stream::Tcp(stream, peer)) => Ok((stream.local_addr()?, *peer)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Takes a connection out, with whatever it has not read yet. Dropping it closes it.
    pub(super) fn take(&mut self, id: Id) -> Option<Connection> {
        self.unproven.remove(&id);
        self.entries.remove(&id).map(|entry| entry.connection)
    }

    /// The connections that were taken are still registered with the poller.
    pub(super) fn into_poll(self) -> Poll {
        self.poll
    }

    /// Sends a last message, and gives the others a moment to read it and hang up. Closing first
    /// could reset the connection and lose it.
    pub(super) fn say_farewell(&mut self, ids: &[Id], message: &Message) {
        ids.iter().for_each(|&id| self.send(id, message));
        let timer = self.timer(LAST_WORDS);
        let acceptors = std::mem::take(&mut self.acceptors);
        while ids.iter().any(|id| self.entries.contains_key(id)) && !timer.expired() {
            match self.next(timer.rest()) {
                Ok(Some(Event::Request(id, _))) => drop(self.take(id)),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        ids.iter().for_each(|&id| drop(self.take(id)));
        self.acceptors = acceptors;
        self.acceptors.iter_mut().for_each(Acceptor::signal);
    }

    /// Does one thing, after waiting for up to `wait` if there is nothing to do.
    pub(super) fn next(&mut self, wait: Duration) -> Result<Option<Event>> {
        if self.ready.is_empty() {
            let now = self.clock.now();
            let due = self.acceptors.iter().filter_map(|acceptor| acceptor.until_due(now));
            self.wait(due.fold(wait.min(LONGEST_NAP), Duration::min))?;
            if let Some(event) = self.accept()? {
                return Ok(Some(event));
            }
        }
        Ok(self.ready.pop_front().and_then(|id| self.serve(id)))
    }

    fn wait(&mut self, wait: Duration) -> Result<()> {
        match self.poll.poll(&mut self.events, Some(wait)) {
            Err(why) if why.kind() != io::ErrorKind::Interrupted => return Err(why.into()),
            _ => {}
        }
        for event in &self.events {
            match (event.token(), self.entries.get_mut(&event.token().0)) {
                (ACCEPTORS, _) => self.acceptors.iter_mut().for_each(Acceptor::signal),
                (Token(id), Some(entry)) if !entry.ready => {
                    entry.ready = true;
                    self.ready.push_back(id);
                }
                _ => {}
            }
        }
        while let Some((&id, &came)) = self.unproven.first_key_value()
            && self.clock.now() - came > HANDSHAKE_TIME
        {
            self.take(id);
        }
        Ok(())
    }

    /// Accepts one connection at a time, so that a flood cannot push out a rank that has not been
    /// read yet. The acceptors take turns.
    fn accept(&mut self) -> Result<Option<Event>> {
        let now = self.clock.now();
        self.acceptors.reverse();
        let is_due = |acceptor: &Acceptor| acceptor.until_due(now) == Some(Duration::ZERO);
        let Some(index) = self.acceptors.iter().position(is_due) else { return Ok(None) };
        let (mut stream, key) = match self.acceptors[index].accept(now)? {
            Accepted::Stream(stream, key) => (stream, key),
            Accepted::Nothing => return Ok(None),
            Accepted::OutOfDescriptors => return Ok(self.free_a_descriptor(index)),
        };
        if self.unproven.len() >= self.places {
            self.evict([Duration::ZERO; 2]);
        }
        if let Ok(id) = self.register(&mut stream) {
            self.add(id, Connection::accepted(stream), Handshake::accept(key, nonce()?));
            self.unproven.insert(id, now);
        }
        Ok(None)
    }

    /// The system refuses to accept even when nobody is waiting, so the connection that took the
    /// last descriptor must get its chance, or a rank would be accepted and dropped for ever.
    fn free_a_descriptor(&mut self, acceptor: usize) -> Option<Event> {
        if self.evict(GRACE) {
            self.acceptors[acceptor].resume();
        } else if self.unproven.is_empty() && self.acceptors[acceptor].is_local() {
            warn!("this rank has too few file descriptors to share memory with all of its host");
            self.acceptors.remove(acceptor);
        } else if self.unproven.is_empty() {
            return Some(Event::OutOfDescriptors);
        }
        None
    }

    /// Drops the oldest unproven connection, and one that has said nothing before one that has,
    /// unless it is within its grace.
    fn evict(&mut self, [silent, begun]: [Duration; 2]) -> bool {
        let is_stranger = |(id, _): &(&Id, _)| {
            self.entries[id].handshake.as_ref().is_some_and(Handshake::is_stranger)
        };
        let stranger = self.unproven.iter().find(is_stranger).map(|oldest| (oldest, silent));
        match stranger.or(self.unproven.first_key_value().map(|oldest| (oldest, begun))) {
            Some(((&id, &came), grace)) if self.clock.now() - came >= grace => {
                self.take(id).is_some()
            }
            _ => false,
        }
    }

    fn register(&mut self, stream: &mut Stream) -> io::Result<Id> {
        self.next_id += 1;
        stream.tune(None);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(stream.source(), Token(self.next_id), interest)?;
        Ok(self.next_id)
    }

    fn add(&mut self, id: Id, connection: Connection, handshake: Handshake) {
        self.entries.insert(id, Entry { connection, handshake: Some(handshake), ready: true });
        self.ready.push_back(id);
    }

    /// Handles at most one message, so that connections take turns.
    fn serve(&mut self, id: Id) -> Option<Event> {
        let entry = self.entries.get_mut(&id)?;
        let flushed = entry.connection.flush();
        let message = match (entry.connection.receive(entry.handshake.is_none()), flushed) {
            (Ok(Some(message)), _) => message,
            (Err(Break::Nonsense), _) => return self.end(id, End::Nonsense),
            (_, Err(why)) | (Err(Break::Closed(why)), _) => return self.end(id, End::Closed(why)),
            (Ok(None), Ok(())) => {
                entry.ready = false;
                return None;
            }
        };
        self.ready.push_back(id);
        let Some(handshake) = &mut entry.handshake else {
            return Some(Event::Message(id, message));
        };
        match handshake.receive(message) {
            Step::Send(reply) => self.send(id, &reply),
            Step::Judge(claim) => return Some(Event::Request(id, claim)),
            Step::Admitted => {
                entry.handshake = None;
                return Some(Event::Admitted(id));
            }
            Step::Rejected(reason, last) if self.unproven.contains_key(&id) => {
                self.reject(id, &reason, last)
            }
            Step::Rejected(reason, _) => return self.end(id, End::Rejected(reason)),
            Step::Nonsense => return self.end(id, End::Nonsense),
        }
        None
    }

    fn reject(&mut self, id: Id, reason: &str, last: Option<Message>) {
        last.inspect(|last| self.send(id, last));
        if let Some(connection) = self.take(id) {
            let last = format!("from {}: {reason}", connection.stream());
            warn!("rejected the connection {last}");
            self.refusals = Refusals { count: self.refusals.count + 1, last };
        }
    }

    fn end(&mut self, id: Id, end: End) -> Option<Event> {
        let unproven = self.unproven.contains_key(&id);
        let connection = self.take(id)?;
        if unproven {
            debug!("ignored the connection from {}: {end}", connection.stream());
        }
        (!unproven).then_some(Event::Ended(id, end))
    }
}

impl Event {
    /// Turns the events by which rank 0, at the connection `root`, ends the start into errors.
    pub(super) fn unless_root_gave_up(self, root: Id) -> Result<Self> {
        match self {
            Self::Message(id, Message::Abort(error)) if id == root => Err(error),
            Self::Ended(id, End::Nonsense) if id == root => Err(broken(0, "a malformed message")),
            Self::Ended(id, end) if id == root => Err(lost(0, end)),
            other => Ok(other),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(why) => why.fmt(f),
            Self::Rejected(reason) => f.write_str(reason),
            Self::Nonsense => f.write_str("it does not speak the protocol of spmd"),
        }
    }
}

impl Refusals {
    pub(super) fn count(&self) -> usize {
        self.count
    }
}

/// A remark to put after the list of missing ranks, or nothing.
impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => Ok(()),
            1 => write!(f, " (rank 0 rejected a joiner {})", self.last),
            count => write!(f, " (rank 0 rejected {count} joiners, the last {})", self.last),
        }
    }
}

pub(super) fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    let failed =
        |why| Error::new(ErrorKind::Io, format!("the system gave no random numbers: {why}"));
    getrandom::fill(&mut nonce).map_err(failed)?;
    Ok(nonce)
}
