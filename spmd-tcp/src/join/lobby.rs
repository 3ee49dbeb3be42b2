//! All of a rank's connections while its world forms, served side by side so that none delays
//! another. Those that have not finished the handshake are bounded in number, time and memory.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use log::{debug, warn};
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use spmd_core::Result;

use super::connection::{Break, Connection};
use super::{Timer, nonce};
use crate::handshake::{Claim, Handshake, Key, Message, Step};
use crate::socket;

const DOOR: Token = Token(usize::MAX);
/// Unproven connections beyond those that the ranks themselves may have open.
const SPARE_PLACES: usize = 64;
/// How long an accepted connection has to prove itself. A rank that misses it dials again.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long one may keep its descriptor when there is no other: if it has yet to say anything, and
/// if it has begun the handshake.
const GRACE: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];
/// The pause between attempts to accept while there is no descriptor.
const RESPITE: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// How long last words get to reach their readers.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// Names a connection. Later ones have higher numbers.
pub(super) type Id = usize;

pub(super) struct Lobby {
    poll: Poll,
    events: Events,
    door: Option<Door>,
    guests: BTreeMap<Id, Entry>,
    /// Accepted connections whose handshake is not over, and when they came.
    unproven: BTreeMap<Id, Instant>,
    /// Those that may have something to read, each once.
    ready: VecDeque<Id>,
    next_id: Id,
}

pub(super) enum Event {
    /// A dialler that knows the secret awaits [`Lobby::admit`] or [`Lobby::refuse`].
    Knock(Id, Claim),
    /// We were admitted.
    Admitted(Id),
    Message(Id, Message),
    /// A connection that we dialled or admitted is gone.
    Ended(Id, End),
    OutOfDescriptors,
}

#[derive(Debug)]
pub(super) enum End {
    Closed(io::Error),
    Rejected(String),
    Nonsense,
}

struct Door {
    listener: TcpListener,
    key: Key,
    places: usize,
    /// Whether connections may be waiting.
    ready: bool,
    not_before: Instant,
}

struct Entry {
    connection: Connection,
    handshake: Option<Handshake>,
    ready: bool,
}

impl Lobby {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            poll: Poll::new().map_err(|why| socket::refused("cannot make a poller", &why))?,
            events: Events::with_capacity(256),
            door: None,
            guests: BTreeMap::new(),
            unproven: BTreeMap::new(),
            ready: VecDeque::new(),
            next_id: 0,
        })
    }

    pub(super) fn open_door(
        &mut self,
        listener: std::net::TcpListener,
        key: Key,
        expected: usize,
    ) -> Result<()> {
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        self.poll.registry().register(&mut listener, DOOR, Interest::READABLE)?;
        let (places, not_before) = (expected + SPARE_PLACES, Instant::now());
        self.door = Some(Door { listener, key, places, ready: true, not_before });
        Ok(())
    }

    pub(super) fn close_door(&mut self) {
        self.door = None;
        for id in std::mem::take(&mut self.unproven).into_keys() {
            self.guests.remove(&id);
        }
    }

    /// Starts the handshake on a socket that is connected, or is connecting.
    pub(super) fn dial(
        &mut self,
        stream: TcpStream,
        peer: SocketAddr,
        key: &Key,
        claim: Claim,
    ) -> Result<Id> {
        let (handshake, hello) = Handshake::dial(key.clone(), nonce()?, claim);
        let mut connection = Connection::new(stream, peer);
        connection.send(&hello);
        Ok(self.add(connection, handshake)?)
    }

    pub(super) fn admit(&mut self, id: Id) {
        self.unproven.remove(&id);
        if let Some(handshake) = self.guests.get_mut(&id).and_then(|entry| entry.handshake.take()) {
            self.send(id, &handshake.verdict(None));
        }
    }

    pub(super) fn refuse(&mut self, id: Id, reason: String) {
        let handshake = self.guests.get(&id).and_then(|entry| entry.handshake.as_ref());
        let verdict = handshake.map(|handshake| handshake.verdict(Some(reason.clone())));
        self.reject(id, &reason, verdict);
    }

    /// A failure to send shows as the connection's end, after whatever it has left to read.
    pub(super) fn send(&mut self, id: Id, message: &Message) {
        if let Some(entry) = self.guests.get_mut(&id) {
            entry.connection.send(message);
            let _ = entry.connection.flush();
        }
    }

    pub(super) fn holds(&self, id: Id) -> bool {
        self.guests.contains_key(&id)
    }

    pub(super) fn is_flushed(&self, id: Id) -> bool {
        self.guests.get(&id).is_none_or(|entry| entry.connection.is_flushed())
    }

    /// This end's address and the other's.
    pub(super) fn addresses(&self, id: Id) -> io::Result<(SocketAddr, SocketAddr)> {
        let connection = &self.guests.get(&id).ok_or(io::ErrorKind::NotConnected)?.connection;
        Ok((connection.stream.local_addr()?, connection.peer))
    }

    /// Takes a connection out, with whatever it has not read yet. Dropping it closes it.
    pub(super) fn take(&mut self, id: Id) -> Option<Connection> {
        self.unproven.remove(&id);
        self.guests.remove(&id).map(|entry| entry.connection)
    }

    /// The connections that were taken are still registered with it.
    pub(super) fn into_poll(self) -> Poll {
        self.poll
    }

    /// Sends a last message, and gives the others a moment to read it and hang up. Closing first
    /// could reset the connection and lose it.
    pub(super) fn say_farewell(&mut self, ids: &[Id], message: &Message) {
        ids.iter().for_each(|&id| self.send(id, message));
        let timer = Timer::new(Some(LAST_WORDS));
        let door = self.door.take();
        while ids.iter().any(|id| self.guests.contains_key(id)) && !timer.expired() {
            match self.next(timer.rest()) {
                Ok(Some(Event::Knock(id, _))) => drop(self.take(id)),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        ids.iter().for_each(|&id| drop(self.take(id)));
        self.door = door.map(|door| Door { ready: true, ..door });
    }

    /// Does one thing, after waiting for up to `wait` if there is nothing to do.
    pub(super) fn next(&mut self, wait: Duration) -> Result<Option<Event>> {
        if self.ready.is_empty() {
            let knocking = self.door.as_ref().filter(|door| door.ready);
            let due =
                knocking.map(|door| door.not_before.saturating_duration_since(Instant::now()));
            self.wait(wait.min(due.unwrap_or(LONGEST_POLL)))?;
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
            match (event.token(), &mut self.door, self.guests.get_mut(&event.token().0)) {
                (DOOR, Some(door), _) => door.ready = true,
                (Token(id), _, Some(entry)) if !entry.ready => {
                    entry.ready = true;
                    self.ready.push_back(id);
                }
                _ => {}
            }
        }
        while let Some((&id, came)) = self.unproven.first_key_value()
            && came.elapsed() > HANDSHAKE_TIME
        {
            self.take(id);
        }
        Ok(())
    }

    /// One connection at a time, so that a flood cannot push out a rank before it has been read.
    fn accept(&mut self) -> Result<Option<Event>> {
        let is_due = |door: &&mut Door| door.ready && door.not_before <= Instant::now();
        let Some(door) = self.door.as_mut().filter(is_due) else { return Ok(None) };
        let (stream, peer) = match door.listener.accept() {
            Ok(accepted) => accepted,
            Err(why) if socket::is_out_of_descriptors(&why) => return Ok(self.make_room()),
            // Other errors are those of one connection, which is then gone from the queue.
            Err(why) if why.kind() == io::ErrorKind::InvalidInput => {
                return Err(socket::refused("cannot accept", &why));
            }
            Err(why) => {
                door.ready = why.kind() != io::ErrorKind::WouldBlock;
                return Ok(None);
            }
        };
        let handshake = Handshake::accept(door.key.clone(), nonce()?);
        if self.unproven.len() >= door.places {
            self.evict([Duration::ZERO; 2]);
        }
        if let Ok(id) = self.add(Connection::new(stream, peer), handshake) {
            self.unproven.insert(id, Instant::now());
        }
        Ok(None)
    }

    /// The system refuses even when nobody is waiting, so the connection that took the last
    /// descriptor must get its chance, or a rank would be accepted and dropped for ever.
    fn make_room(&mut self) -> Option<Event> {
        if self.evict(GRACE) {
            return None;
        }
        self.door.as_mut()?.not_before = Instant::now() + RESPITE;
        self.unproven.is_empty().then_some(Event::OutOfDescriptors)
    }

    /// Drops the oldest unproven connection, and one that has said nothing before one that has,
    /// unless it is within its grace.
    fn evict(&mut self, [silent, begun]: [Duration; 2]) -> bool {
        let is_stranger = |(id, _): &(&Id, _)| {
            self.guests[id].handshake.as_ref().is_some_and(Handshake::is_stranger)
        };
        let stranger = self.unproven.iter().find(is_stranger).map(|oldest| (oldest, silent));
        match stranger.or(self.unproven.first_key_value().map(|oldest| (oldest, begun))) {
            Some(((&id, came), grace)) if came.elapsed() >= grace => self.take(id).is_some(),
            _ => false,
        }
    }

    fn add(&mut self, mut connection: Connection, handshake: Handshake) -> io::Result<Id> {
        let id = self.next_id;
        self.next_id += 1;
        // It fails only on a socket that has just been reset, whose first read will say so.
        let _ = socket::tune(&connection.stream, None);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut connection.stream, Token(id), interest)?;
        self.guests.insert(id, Entry { connection, handshake: Some(handshake), ready: true });
        self.ready.push_back(id);
        Ok(id)
    }

    /// Handles at most one message, so that connections take turns.
    fn serve(&mut self, id: Id) -> Option<Event> {
        let entry = self.guests.get_mut(&id)?;
        let limit =
            if entry.handshake.is_some() { Message::MAX_UNTRUSTED } else { Message::MAX_TRUSTED };
        let flushed = entry.connection.flush();
        let message = match (entry.connection.receive(limit), flushed) {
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
            Step::Judge(claim) => return Some(Event::Knock(id, claim)),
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
            warn!("rejected the connection from {}: {reason}", connection.peer);
        }
    }

    fn end(&mut self, id: Id, end: End) -> Option<Event> {
        let unproven = self.unproven.contains_key(&id);
        let connection = self.take(id)?;
        if unproven {
            debug!("ignored the connection from {}: {end}", connection.peer);
        }
        (!unproven).then_some(Event::Ended(id, end))
    }
}

impl std::fmt::Display for End {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed(why) => why.fmt(f),
            Self::Rejected(reason) => f.write_str(reason),
            Self::Nonsense => f.write_str("it does not speak the protocol of spmd"),
        }
    }
}
