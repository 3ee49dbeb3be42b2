//! A guest's part in building the mesh: it dials the guests below it, and accepts those above.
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

use super::guest::{Guest, from_host};
use super::lobby::{End, Event, Id};
use super::{Connection, Timer, broken, lost};
use crate::handshake::{Claim, Key, Message, Place, Welcome};
use crate::links::{Routes, host_has_ended};
use crate::socket;

/// How long dialling may go without any link coming up: before it falls back on rank 0, and where
/// it may not, before it fails.
const FALL_BACK_AFTER: Duration = Duration::from_secs(3);
const FAIL_AFTER: Duration = Duration::from_secs(8);
/// A peer that is flooded with strangers may hang up on a rank too.
const ATTEMPTS: u32 = 3;
/// Rank 0 waits for the slowest guest and names it, so a guest outlasts rank 0's own timeout.
const ALLOWANCE: Duration = Duration::from_secs(3);
/// How long a guest that cannot go on waits to hear from rank 0 what went wrong first.
const VERDICT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Mesh<'a, 'b> {
    guest: &'a mut Guest<'b>,
    welcome: &'a Welcome,
    host: Id,
    key: Key,
    dialling: HashMap<Id, Dial>,
    unreached: Vec<usize>,
    links: BTreeMap<usize, Connection>,
}

#[derive(Clone, Copy)]
struct Dial {
    peer: usize,
    address: SocketAddr,
    attempt: u32,
}

impl<'a, 'b> Mesh<'a, 'b> {
    pub(super) fn build(
        guest: &'a mut Guest<'b>,
        host: Id,
        welcome: &'a Welcome,
    ) -> Result<(Vec<(usize, Connection)>, Routes)> {
        let key = guest.key.for_mesh(&welcome.token);
        let (dialling, unreached, links) = Default::default();
        let mut mesh = Self { guest, welcome, host, key, dialling, unreached, links };
        let routed = mesh.run().map_err(|error| mesh.first_cause(error));
        let routed = routed.inspect_err(|error| mesh.excuse(error))?;
        let Welcome { rank, size, .. } = *welcome;
        let routes = Routes::mesh(rank, size, routed.into_iter().map(|peer| (rank, peer)));
        mesh.links.retain(|&peer, _| !routes.is_routed(rank, peer));
        match (1..size).find(|&peer| {
            peer != rank && !routes.is_routed(rank, peer) && !mesh.links.contains_key(&peer)
        }) {
            Some(peer) => Err(broken(0, format_args!("no route to rank {peer}"))),
            None => Ok((mesh.links.into_iter().collect(), routes)),
        }
    }

    /// Returns the peers that are to be reached through rank 0.
    fn run(&mut self) -> Result<Vec<usize>> {
        let Welcome { rank, size, strict, .. } = *self.welcome;
        socket::check_descriptors(rank, size - 1)?;
        let (own_address, host_address) =
            self.guest.lobby.addresses(self.host).map_err(|why| lost(0, why))?;
        self.listen(own_address)?;
        let places = match self.await_host()? {
            Message::Directory(places) if places.len() == rank - 1 => places,
            _ => return Err(broken(0, "a message out of turn")),
        };
        for (peer, place) in (1..).zip(places) {
            self.dial(Dial { peer, address: locate(place, host_address), attempt: 1 })?;
        }
        let patience = if strict { FAIL_AFTER } else { FALL_BACK_AFTER };
        let mut timer = Timer::new(Some(patience.min(self.guest.timer.limit)));
        while !self.dialling.is_empty() && !timer.expired() {
            let links = self.links.len();
            if self.step(timer.rest())?.is_some() {
                return Err(broken(0, "a message out of turn"));
            }
            if self.links.len() > links {
                timer.restart();
            }
        }
        let mut silent: Vec<_> = self.dialling.drain().collect();
        silent.sort_by_key(|(_, dial)| dial.peer);
        for (id, dial) in silent {
            self.guest.lobby.take(id);
            self.give_up(dial, format_args!("no answer within {:?}", timer.limit))?;
        }
        self.guest.lobby.send(self.host, &Message::Linked(self.unreached.clone()));
        match self.await_host()? {
            Message::Go(routed)
                if routed.iter().all(|&peer| peer != rank && (1..size).contains(&peer)) =>
            {
                Ok(routed)
            }
            _ => Err(broken(0, "a message out of turn")),
        }
    }

    /// Tells rank 0, whose answer decides: a peer that cannot be reached may only have given up
    /// sooner. The door stays open meanwhile, so that nobody else finds this rank unreachable.
    fn first_cause(&mut self, own: Error) -> Error {
        let (lobby, timer) = (&mut self.guest.lobby, Timer::new(Some(VERDICT_TIME)));
        lobby.send(self.host, &Message::Abort(own.clone()));
        while lobby.holds(self.host) && !timer.expired() {
            let Ok(event) = lobby.next(timer.rest()) else { break };
            if let Some(Err(verdict)) = event.map(|event| from_host(self.host, event)) {
                return if own.kind() == ErrorKind::Lost { verdict } else { own };
            }
        }
        own
    }

    /// Peers that had their go-ahead before rank 0 died are running, and would blame this rank if
    /// its links just ended.
    fn excuse(&mut self, error: &Error) {
        if (error.kind(), error.culprit()) == (ErrorKind::Lost, Some(0)) {
            for (&peer, link) in &mut self.links {
                link.output.extend(host_has_ended(peer));
                let _ = link.flush();
            }
        }
    }

    /// On the address by which this rank reached rank 0, so a loopback world binds only loopback.
    fn listen(&mut self, mut own_address: SocketAddr) -> Result<()> {
        let Welcome { rank, size, listen_everywhere, .. } = *self.welcome;
        let mut port = 0;
        if rank + 1 < size {
            own_address.set_port(0);
            let everywhere = [(Ipv6Addr::UNSPECIFIED, 0).into(), (Ipv4Addr::UNSPECIFIED, 0).into()];
            let listener = socket::bind_first(if listen_everywhere {
                &everywhere
            } else {
                std::slice::from_ref(&own_address)
            })?;
            port = listener.local_addr()?.port();
            self.guest.lobby.open_door(listener, self.key.clone(), size - rank)?;
        }
        self.guest.lobby.send(self.host, &Message::Port(port));
        Ok(())
    }

    fn dial(&mut self, dial: Dial) -> Result<()> {
        let Welcome { rank, size, .. } = *self.welcome;
        let claim = Claim { job: [0; 32], rank: Some(rank), size: Some(size), dest: dial.peer };
        match TcpStream::connect(dial.address) {
            Ok(stream) => {
                let id = self.guest.lobby.dial(stream, dial.address, &self.key, claim)?;
                self.dialling.insert(id, dial);
                Ok(())
            }
            Err(why) if socket::is_out_of_descriptors(&why) => {
                Err(socket::too_few_descriptors(rank, size - 1))
            }
            Err(why) => self.give_up(dial, why),
        }
    }

    fn give_up(&mut self, Dial { peer, address, .. }: Dial, why: impl Display) -> Result<()> {
        let trouble =
            format!("rank {} cannot reach rank {peer} at {address}: {why}", self.welcome.rank);
        if self.welcome.strict {
            let advice = "let the ranks connect to each other, or use the topology auto or star";
            return Err(
                Error::new(ErrorKind::Lost, format!("{trouble}; {advice}")).with_culprit(peer)
            );
        }
        warn!("{trouble}; falling back on rank 0 to carry their frames");
        self.unreached.push(peer);
        Ok(())
    }

    fn await_host(&mut self) -> Result<Message> {
        let mut timer = Timer::new(Some(self.guest.timer.limit.saturating_add(ALLOWANCE)));
        while !timer.expired() {
            let links = self.links.len();
            if let Some(message) = self.step(timer.rest())? {
                return Ok(message);
            }
            if self.links.len() > links {
                timer.restart();
            }
        }
        Err(timer.error(0, "rank 0 has stopped answering"))
    }

    /// Handles one event, unless it is a message from rank 0.
    fn step(&mut self, wait: Duration) -> Result<Option<Message>> {
        let Welcome { rank, size, .. } = *self.welcome;
        let Some(event) = self.guest.lobby.next(wait)? else { return Ok(None) };
        match from_host(self.host, event).inspect_err(|_| drop(self.guest.lobby.take(self.host)))? {
            // Links leave the lobby as soon as they stand, so no other sends messages.
            Event::Message(_, message) => return Ok(Some(message)),
            Event::Knock(id, claim) => match claim.rank {
                Some(peer) if claim.dest == rank && (rank + 1..size).contains(&peer) => {
                    self.guest.lobby.admit(id);
                    self.keep(peer, id);
                }
                _ => self.guest.lobby.refuse(id, format!("that address is rank {rank}'s")),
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
                (Some(dial), end) => self.give_up(dial, end)?,
                (None, _) => {}
            },
            Event::OutOfDescriptors => return Err(socket::too_few_descriptors(rank, size - 1)),
        }
        Ok(None)
    }

    fn keep(&mut self, peer: usize, id: Id) {
        self.links.extend(self.guest.lobby.take(id).map(|connection| (peer, connection)));
    }
}

/// Starts from the address by which this rank knows rank 0, whose scope a link-local one needs.
fn locate(place: Place, mut address: SocketAddr) -> SocketAddr {
    address.set_ip(place.ip.unwrap_or(address.ip()));
    address.set_port(place.port);
    address
}
