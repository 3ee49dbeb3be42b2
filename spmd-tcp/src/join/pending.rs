//! All of a rank's connections while its world forms, served side by side so that none delays
//! another. Those that have not finished the handshake are bounded in number, time and memory.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use log::{debug, warn};
use mio::{Events, Interest, Poll, Token};
use spmd_core::{Error, ErrorKind, Result};
use spmd_host::{Clock, LONGEST_NAP, Timer};

use super::acceptor::{Accepted, Acceptor};
use super::connection::{Break, Connection};
use super::descriptors::Descriptors;
use super::event::{End, Event, Id, Refusals};
use super::unproven::{Need, Unproven};
use crate::handshake::{Claim, Handshake, Key, Message, Nonce, Step};
use crate::secret::Secret;
use crate::stream::Stream;
use crate::tls::Policy;
use crate::{Config, socket};

/// The token of every acceptor.
const ACCEPTORS: Token = Token(usize::MAX);
/// How long last words get to reach their readers.
const LAST_WORDS: Duration = Duration::from_millis(500);

const USES_TLS: &str = "it uses TLS and we do not; SPMD_TLS=off or Config::tls(false) must be on \
    every rank or on none";
const LACKS_TLS: &str = "we use TLS and it does not; SPMD_TLS=off or Config::tls(false) must be on \
    every rank or on none";

pub(super) struct Pending {
    descriptors: Descriptors,
    poll: Poll,
    events: Events,
    clock: Clock,
    tls: Policy,
    /// Whether a dialler that has a secret is answered with the user's own.
    answers_own_secret: bool,
    /// For TCP, for the ranks of this host, both or neither.
    acceptors: Vec<Acceptor>,
    entries: BTreeMap<Id, Entry>,
    unproven: Unproven,
    /// The connections that may have something to read, each once.
    ready: VecDeque<Id>,
    next_id: Id,
    refusals: Refusals,
}

struct Entry {
    connection: Connection,
    handshake: Option<Handshake>,
    ready: bool,
    /// The connection was accepted, and whether it gets TLS waits for its first byte.
    undecided: bool,
}

impl Pending {
    pub(super) fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            descriptors: Descriptors::count(config.shared_memory),
            poll: Poll::new().map_err(|why| socket::refused("cannot make a poller", &why))?,
            events: Events::with_capacity(256),
            clock: Clock::start(),
            tls: Policy::new(config.tls),
            answers_own_secret: false,
            acceptors: Vec::new(),
            entries: BTreeMap::new(),
            unproven: Unproven::default(),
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

    pub(super) fn descriptors(&self) -> Descriptors {
        self.descriptors
    }

    pub(super) fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    /// Fails if this rank cannot encrypt the connections that come to that address.
    pub(super) fn check_tls(&mut self, own: SocketAddr) -> Result<()> {
        self.tls.check_listener(own)
    }

    /// For a rank 0 that lets anyone join. A joiner with no settings trusts only a rank 0 that knows
    /// the user's secret, so this one proves that when it can.
    pub(super) fn answer_own_secret(&mut self) {
        self.answers_own_secret = true;
    }

    /// Accepts connections, of which ranks will make `expected`.
    pub(super) fn listen(&mut self, mut acceptor: Acceptor, expected: usize) -> io::Result<()> {
        self.poll.registry().register(acceptor.source(), ACCEPTORS, Interest::READABLE)?;
        self.acceptors.push(acceptor);
        self.unproven.expect(expected);
        Ok(())
    }

    pub(super) fn stop_listening(&mut self) {
        self.acceptors.clear();
        self.answers_own_secret = false;
        for id in self.unproven.drain() {
            self.entries.remove(&id);
        }
    }

    /// Starts the handshake on a socket that is connected, or is connecting.
    pub(super) fn dial(&mut self, stream: Stream, key: &Key, claim: Claim) -> Result<Id> {
        let (handshake, hello) = Handshake::dial(key.clone(), nonce()?, claim);
        let session = stream.tcp().map(|(_, peer)| self.tls.dial(peer)).transpose()?.flatten();
        let (id, stream) = self.register(stream.secured(session))?;
        let mut connection = Connection::dialled(stream);
        connection.queue(&hello.encode());
        self.add(id, connection, handshake, false);
        Ok(id)
    }

    pub(super) fn admit(&mut self, id: Id) {
        self.unproven.remove(id);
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
        let tcp = self.get(id).and_then(|connection| connection.stream().tcp());
        let (stream, peer) = tcp.ok_or(io::ErrorKind::NotConnected)?;
        Ok((stream.local_addr()?, peer))
    }

    /// Takes a connection out, with whatever it has not read yet. Dropping it closes it.
    pub(super) fn take(&mut self, id: Id) -> Option<Connection> {
        self.unproven.remove(id);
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
        while let Some(id) = self.unproven.overdue(self.clock.now()) {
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
        let (stream, key) = match self.acceptors[index].accept(now)? {
            Accepted::Stream(stream, key) => (stream, key),
            Accepted::Nothing => return Ok(None),
            Accepted::OutOfDescriptors => return Ok(self.free_a_descriptor(index)),
        };
        if self.unproven.is_full() {
            self.evict(Need::Place);
        }
        if let Ok((id, stream)) = self.register(stream) {
            self.add(id, Connection::accepted(stream), Handshake::accept(key, nonce()?), true);
            self.unproven.insert(id, now);
        }
        Ok(None)
    }

    /// The system refuses to accept even when nobody is waiting, so the connection that took the
    /// last descriptor must get its chance, or a rank would be accepted and dropped for ever.
    fn free_a_descriptor(&mut self, acceptor: usize) -> Option<Event> {
        if self.evict(Need::Descriptor) {
            self.acceptors[acceptor].resume();
        } else if self.unproven.is_empty() && self.acceptors[acceptor].is_local() {
            warn!("this rank has too few file descriptors to share memory with all of its host");
            self.acceptors.remove(acceptor);
        } else if self.unproven.is_empty() {
            return Some(Event::OutOfDescriptors);
        }
        None
    }

    /// Says whether an unproven connection could be dropped.
    fn evict(&mut self, need: Need) -> bool {
        let is_silent =
            |id| self.entries[&id].handshake.as_ref().is_some_and(Handshake::is_stranger);
        let victim = self.unproven.victim(need, self.clock.now(), is_silent);
        victim.and_then(|id| self.take(id)).is_some()
    }

    fn register(&mut self, mut stream: Stream) -> io::Result<(Id, Stream)> {
        self.next_id += 1;
        stream.tune(None);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(stream.source(), Token(self.next_id), interest)?;
        Ok((self.next_id, stream))
    }

    fn add(&mut self, id: Id, connection: Connection, handshake: Handshake, undecided: bool) {
        self.entries
            .insert(id, Entry { connection, handshake: Some(handshake), ready: true, undecided });
        self.ready.push_back(id);
    }

    /// Puts an accepted connection under TLS, or not, once it has spoken. Until then it is `None`,
    /// and nothing is read from it.
    fn decide(&mut self, id: Id) -> Option<()> {
        let entry = self.entries.get_mut(&id)?;
        let (true, Some((_, peer))) = (entry.undecided, entry.connection.stream().tcp()) else {
            return Some(());
        };
        let Some(speaks_tls) = entry.connection.speaks_tls() else {
            entry.ready = false;
            return None;
        };
        let session = self.tls.accept(peer, speaks_tls);
        let session = session.inspect_err(|why| self.reject(id, &why.to_string(), None)).ok()?;
        let entry = self.entries.remove(&id)?;
        let connection = entry.connection.secured(session);
        self.entries.insert(id, Entry { connection, undecided: false, ..entry });
        Some(())
    }

    /// Handles at most one message, so that connections take turns.
    fn serve(&mut self, id: Id) -> Option<Event> {
        self.decide(id)?;
        let entry = self.entries.get_mut(&id)?;
        let flushed = entry.connection.flush();
        let message = match (entry.connection.receive(entry.handshake.is_none()), flushed) {
            (Ok(Some(message)), _) => message,
            (Err(Break::Nonsense), _) => return self.end(id, End::Nonsense),
            (Err(Break::TlsDiffers), _) => {
                // Our greeting shows the other end the difference. Under TLS an alert has done so.
                let hello = entry.handshake.as_ref().map(Handshake::hello);
                return match entry.connection.stream().session() {
                    Some(_) => self.fail(id, LACKS_TLS.into(), None),
                    None if !self.unproven.contains(id) && self.tls.upgrade() => {
                        self.end(id, End::Closed(io::Error::other("it asks for TLS")))
                    }
                    None => self.fail(id, USES_TLS.into(), hello),
                };
            }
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
        match entry.connection.binding() {
            Ok(binding) => handshake.bind(binding),
            Err(why) => return self.end(id, End::Closed(why)),
        }
        if self.answers_own_secret
            && handshake.is_stranger()
            && matches!(&message, Message::Hello(hello) if hello.has_secret)
            && let Some(own) = Secret::own_if_made()
        {
            handshake.rekey(own.key());
        }
        match handshake.receive(message) {
            Step::Send(reply) => self.send(id, &reply),
            Step::Judge(claim) => return Some(Event::Request(id, claim)),
            Step::Admitted => {
                entry.handshake = None;
                return Some(Event::Admitted(id));
            }
            Step::Rejected(reason, last) => return self.fail(id, reason, last),
            Step::Nonsense => return self.end(id, End::Nonsense),
        }
        None
    }

    /// Ends a handshake that has found a difference. Only an acceptor sends the `last` message.
    fn fail(&mut self, id: Id, reason: String, last: Option<Message>) -> Option<Event> {
        if !self.unproven.contains(id) {
            return self.end(id, End::Rejected(reason));
        }
        self.reject(id, &reason, last);
        None
    }

    fn reject(&mut self, id: Id, reason: &str, last: Option<Message>) {
        last.inspect(|last| self.send(id, last));
        if let Some(connection) = self.take(id) {
            let last = format!("from {}: {reason}", connection.stream());
            warn!("rejected the connection {last}");
            self.refusals.add(last);
        }
    }

    fn end(&mut self, id: Id, end: End) -> Option<Event> {
        let unproven = self.unproven.contains(id);
        let connection = self.take(id)?;
        if unproven {
            debug!("ignored the connection from {}: {end}", connection.stream());
        }
        (!unproven).then_some(Event::Ended(id, end))
    }
}

pub(super) fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    let failed =
        |why| Error::new(ErrorKind::Io, format!("the system gave no random numbers: {why}"));
    getrandom::fill(&mut nonce).map_err(failed)?;
    Ok(nonce)
}
