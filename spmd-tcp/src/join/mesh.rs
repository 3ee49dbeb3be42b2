//! A joiner's part in building the mesh: it dials the ranks below it, and accepts those above.
//!
//! The dialler is the last to learn that a link stands, so its word decides. Rank 0 tells both ends
//! of each link that does not.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use log::warn;
use mio::net::TcpStream;
use spmd_core::{Error, ErrorKind, Result};
use spmd_host::Timer;

use super::acceptor::Acceptor;
use super::connection::Connection;
use super::errors::{broken, lost, out_of_turn, timed_out};
use super::event::{End, Event, Id};
use super::pending::Pending;
use super::sharing::{Offered, Sharing};
use crate::handshake::{Claim, Key, Message, Neighbour, Place, Welcome};
use crate::host::Host;
use crate::links::{Established, RingLinks, Routes, root_has_ended};
use crate::stream::Stream;
use crate::{Config, socket};

/// How long dialling may go without any link coming up: before it falls back on rank 0, and where
/// it may not, before it fails.
const FALL_BACK_AFTER: Duration = Duration::from_secs(3);
const FAIL_AFTER: Duration = Duration::from_secs(8);
/// A peer that is flooded with strangers may hang up on a rank too.
const ATTEMPTS: u32 = 3;
/// Rank 0 waits for the slowest joiner and names it, so a joiner outlasts rank 0's own timeout.
const ALLOWANCE: Duration = Duration::from_secs(3);
/// How long a joiner that cannot go on waits to hear from rank 0 what went wrong first.
const VERDICT_TIME: Duration = Duration::from_secs(2);

/// A joiner's links. The one to rank 0 is among them only if the two share memory.
pub(super) struct Built {
    pub(super) connections: Vec<Established>,
    pub(super) local: Option<RingLinks>,
    pub(super) routes: Routes,
}

struct Mesh<'a> {
    pending: &'a mut Pending,
    root: Id,
    welcome: &'a Welcome,
    timeout: Duration,
    key: Key,
    /// Where ranks 1 and up listen, as far as this rank is to dial them.
    addresses: Vec<SocketAddr>,
    sharing: Option<Sharing>,
    dialling: HashMap<Id, Dial>,
    unreached: Vec<usize>,
    links: BTreeMap<usize, Connection>,
}

#[derive(Clone, Copy)]
struct Dial {
    peer: usize,
    attempt: u32,
}

pub(super) fn build(
    pending: &mut Pending,
    root: Id,
    welcome: &Welcome,
    config: &Config,
    key: &Key,
    host: Host,
) -> Result<Built> {
    let (addresses, sharing, dialling, unreached, links) = Default::default();
    let (timeout, key) = (config.timeout(), key.with(&welcome.token));
    let mut mesh = Mesh {
        pending,
        root,
        welcome,
        timeout,
        key,
        addresses,
        sharing,
        dialling,
        unreached,
        links,
    };
    let routed = mesh.run(config.shared_memory.then_some(host));
    let routed = routed.map_err(|error| mesh.first_cause(error));
    let routed = routed.inspect_err(|error| mesh.excuse(error))?;
    mesh.finish(routed)
}

impl Mesh<'_> {
    /// Returns the peers that are to be reached through rank 0.
    fn run(&mut self, sharing_host: Option<Host>) -> Result<Vec<usize>> {
        let Welcome { rank, size, .. } = *self.welcome;
        self.pending.descriptors().check(rank, size)?;
        let (own_address, root_address) =
            self.pending.addresses(self.root).map_err(|why| lost(0, why))?;
        let port = self.listen(own_address)?;
        let offered = sharing_host.and_then(|host| Offered::new(rank, host.number()));
        let offer = offered.as_ref().map(Offered::offer);
        self.pending.send(self.root, &Message::Port(port, offer));

        let mut message = self.await_root()?;
        if let (Message::Neighbours(neighbours), Some(offered)) = (&message, offered) {
            self.check(neighbours)?;
            self.sharing = offered.open(rank, neighbours.clone(), &self.key, self.pending);
            message = self.await_root()?;
        }
        self.addresses = match message {
            Message::Directory(places) if places.len() == rank - 1 => {
                places.into_iter().map(|place| locate(place, root_address)).collect()
            }
            _ => return Err(out_of_turn(0)),
        };
        self.dial_all()?;
        self.pending.send(self.root, &Message::Linked(self.unreached.clone()));
        match self.await_root()? {
            Message::Go(routed)
                if routed.iter().all(|&peer| peer != rank && (1..size).contains(&peer)) =>
            {
                Ok(routed)
            }
            _ => Err(out_of_turn(0)),
        }
    }

    fn finish(mut self, routed: Vec<usize>) -> Result<Built> {
        let Welcome { rank, size, .. } = *self.welcome;
        let routes = Routes::mesh(rank, size, routed.into_iter().map(|peer| (rank, peer)));
        self.links.retain(|&peer, _| !routes.is_routed(rank, peer));
        let shares = |peer| !routes.is_routed(rank, peer) && !self.links.contains_key(&peer);
        let (mut connections, local) =
            self.sharing.map(|sharing| sharing.finish(size, shares)).unwrap_or_default();
        connections.extend(self.links.into_iter().map(|(peer, link)| link.into_established(peer)));
        let mut reached = Vec::from_iter((0..size).map(|peer| routes.is_routed(rank, peer)));
        connections.iter().for_each(|connection| reached[connection.peer] = true);
        match (1..size).find(|&peer| peer != rank && !reached[peer]) {
            Some(peer) => Err(broken(0, format_args!("no route to rank {peer}"))),
            None => Ok(Built { connections, local, routes }),
        }
    }

    /// Tells rank 0, whose answer decides: a peer that cannot be reached may only have given up
    /// sooner. This rank keeps listening meanwhile, so that nobody else finds it unreachable.
    fn first_cause(&mut self, own: Error) -> Error {
        let timer = self.pending.timer(VERDICT_TIME);
        self.pending.send(self.root, &Message::Abort(own.clone()));
        while self.pending.get(self.root).is_some() && !timer.expired() {
            let Ok(event) = self.pending.next(timer.rest()) else { break };
            if let Some(Err(verdict)) = event.map(|event| event.unless_root_gave_up(self.root)) {
                return if own.kind() == ErrorKind::Lost { verdict } else { own };
            }
        }
        own
    }

    /// Peers that had their go-ahead before rank 0 died are running, and would blame this rank if
    /// its links just ended.
    fn excuse(&mut self, error: &Error) {
        if (error.kind(), error.culprit()) == (ErrorKind::Lost, Some(0)) {
            let shared = self.sharing.iter_mut().flat_map(Sharing::links_mut);
            for (&peer, link) in self.links.iter_mut().chain(shared) {
                link.queue(&root_has_ended(peer));
                let _ = link.flush();
            }
        }
    }

    /// Listens on the address by which this rank reached rank 0, so that a loopback world binds
    /// only loopback. Returns the port.
    fn listen(&mut self, mut own_address: SocketAddr) -> Result<u16> {
        let Welcome { rank, size, listen_everywhere, .. } = *self.welcome;
        if rank + 1 == size {
            return Ok(0);
        }
        own_address.set_port(0);
        let everywhere = [(Ipv6Addr::UNSPECIFIED, 0).into(), (Ipv4Addr::UNSPECIFIED, 0).into()];
        let addresses = if listen_everywhere { &everywhere[..] } else { &[own_address] };
        let listener = socket::bind_first(addresses)?;
        let port = listener.local_addr()?.port();
        self.pending.listen(Acceptor::tcp(listener, self.key.clone())?, size - rank)?;
        Ok(port)
    }

    fn check(&self, neighbours: &[Neighbour]) -> Result<()> {
        let Welcome { rank, size, .. } = *self.welcome;
        let ranks = || neighbours.iter().map(|neighbour| neighbour.rank);
        let in_order = ranks().chain([size]).is_sorted_by(|a, b| a < b);
        if in_order && ranks().any(|neighbour| neighbour == rank) {
            return Ok(());
        }
        Err(broken(0, "an impossible list of the ranks of this host"))
    }

    /// Returns when each lower rank has been reached or given up on.
    fn dial_all(&mut self) -> Result<()> {
        for peer in 1..self.welcome.rank {
            if !self.sharing.as_ref().is_some_and(|sharing| sharing.is_neighbour(peer)) {
                self.dial(Dial { peer, attempt: 1 })?;
            }
        }
        let limit = if self.welcome.strict { FAIL_AFTER } else { FALL_BACK_AFTER };
        let mut timer = self.pending.timer(limit.min(self.timeout));
        loop {
            let unshared = self.sharing.as_mut().map(|sharing| sharing.dial(self.pending));
            for peer in unshared.unwrap_or_default() {
                match peer {
                    0 => self.unreached.push(0),
                    _ => self.dial(Dial { peer, attempt: 1 })?,
                }
                timer.restart();
            }
            match self.sharing.as_mut().filter(|sharing| sharing.is_dialling()) {
                Some(sharing) if timer.expired() => sharing.stop_dialling(self.pending),
                None if self.dialling.is_empty() || timer.expired() => break,
                _ => self.step(&mut timer)?.map_or(Ok(()), |_| Err(out_of_turn(0)))?,
            }
        }
        let mut silent: Vec<_> = self.dialling.drain().collect();
        silent.sort_by_key(|(_, dial)| dial.peer);
        for (id, dial) in silent {
            self.pending.take(id);
            self.give_up(dial.peer, format_args!("no answer within {:?}", timer.limit()))?;
        }
        Ok(())
    }

    fn dial(&mut self, dial: Dial) -> Result<()> {
        let (Welcome { rank, size, .. }, address) = (*self.welcome, self.addresses[dial.peer - 1]);
        let claim = Claim {
            job: [0; 32],
            rank: Some(rank),
            size: Some(size),
            dest: dial.peer,
            generation: Default::default(),
        };
        match TcpStream::connect(address) {
            Ok(stream) => {
                let id = self.pending.dial(Stream::Tcp(stream, address), &self.key, claim)?;
                self.dialling.insert(id, dial);
                Ok(())
            }
            Err(why) if socket::is_out_of_descriptors(&why) => {
                Err(self.pending.descriptors().too_few(rank, size))
            }
            Err(why) => self.give_up(dial.peer, why),
        }
    }

    fn give_up(&mut self, peer: usize, why: impl Display) -> Result<()> {
        let (rank, address) = (self.welcome.rank, self.addresses[peer - 1]);
        let trouble = format!("rank {rank} cannot reach rank {peer} at {address}: {why}");
        if self.welcome.strict {
            let advice = "let the ranks connect to each other, or use the topology auto or star";
            let error = Error::new(ErrorKind::Lost, format!("{trouble}; {advice}"));
            return Err(error.with_culprit(peer));
        }
        warn!("{trouble}; falling back on rank 0 to carry their frames");
        self.unreached.push(peer);
        Ok(())
    }

    fn await_root(&mut self) -> Result<Message> {
        let mut timer = self.pending.timer(self.timeout.saturating_add(ALLOWANCE));
        while !timer.expired() {
            if let Some(message) = self.step(&mut timer)? {
                return Ok(message);
            }
        }
        Err(timed_out(&timer, 0, "rank 0 has stopped answering"))
    }

    /// Handles one event, or returns it if it is a message from rank 0. A link that comes up
    /// restarts the timer.
    fn step(&mut self, timer: &mut Timer) -> Result<Option<Message>> {
        let Some(event) = self.pending.next(timer.rest())? else { return Ok(None) };
        let event = event.unless_root_gave_up(self.root);
        let event = event.inspect_err(|_| drop(self.pending.take(self.root)))?;
        let count =
            |mesh: &Self| mesh.links.len() + mesh.sharing.as_ref().map_or(0, Sharing::link_count);
        let before = count(self);
        let event = match &mut self.sharing {
            Some(sharing) => sharing.handle(event, self.pending),
            None => Some(event),
        };
        let message = event.map_or(Ok(None), |event| self.handle(event))?;
        if count(self) > before {
            timer.restart();
        }
        Ok(message)
    }

    fn handle(&mut self, event: Event) -> Result<Option<Message>> {
        let Welcome { rank, size, .. } = *self.welcome;
        match event {
            // A link is taken out as soon as it stands, so only rank 0 sends messages.
            Event::Message(_, message) => return Ok(Some(message)),
            Event::Request(id, claim) => match claim.rank {
                Some(peer) if claim.dest == rank && (rank + 1..size).contains(&peer) => {
                    self.pending.admit(id);
                    self.keep(peer, id);
                }
                _ => self.pending.refuse(id, format!("that address is rank {rank}'s")),
            },
            Event::Admitted(id) => {
                if let Some(dial) = self.dialling.remove(&id) {
                    self.keep(dial.peer, id);
                }
            }
            Event::Ended(id, end) => match (self.dialling.remove(&id), end) {
                (Some(dial), End::Closed(_)) if dial.attempt < ATTEMPTS => {
                    self.dial(Dial { attempt: dial.attempt + 1, ..dial })?
                }
                (Some(dial), end) => self.give_up(dial.peer, end)?,
                (None, _) => {}
            },
            Event::OutOfDescriptors => return Err(self.pending.descriptors().too_few(rank, size)),
        }
        Ok(None)
    }

    fn keep(&mut self, peer: usize, id: Id) {
        self.links.extend(self.pending.take(id).map(|connection| (peer, connection)));
    }
}

/// Starts from the address by which this rank knows rank 0, whose scope a link-local one needs.
fn locate(place: Place, mut address: SocketAddr) -> SocketAddr {
    address.set_ip(place.ip.unwrap_or(address.ip()));
    address.set_port(place.port);
    address
}
