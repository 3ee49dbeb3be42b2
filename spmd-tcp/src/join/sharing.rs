//! Sets up shared memory between neighbours, the ranks of one host that offer it.
//!
//! Each rank dials the Unix socket of every neighbour below it. After the usual handshake the
//! dialler sends its memory, and the acceptor maps that and answers with its own. Whoever fails
//! hangs up, and the dialler then links that pair by TCP.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io;

use log::{info, warn};
use spmd_shm::{Descriptor, Rings};

use super::acceptor::Acceptor;
use super::connection::Connection;
use super::event::{Event, Id};
use super::pending::{Pending, nonce};
use crate::handshake::{Claim, Key, Neighbour, Offer};
use crate::links::{Established, RingLinks};
use crate::shm;
use crate::stream::Stream;

/// How many descriptors the ranks of a host have on their way at once. Linux counts those of all
/// of a user's processes against each one's limit on open files, which is often 1024.
const IN_FLIGHT: usize = 256;

/// A rank's readiness to share memory, before it knows its neighbours.
pub(super) struct Offered {
    listener: shm::Listener,
    offer: Offer,
}

/// The links of a rank that has neighbours.
pub(super) struct Sharing {
    rank: usize,
    key: Key,
    /// In rank order, with this rank. A neighbour's place is its slot in the rings.
    neighbours: Vec<Neighbour>,
    rings: Rings,
    memory: Descriptor,
    /// The neighbours that this rank has yet to dial.
    to_dial: Vec<Neighbour>,
    /// The connections on which memory is being exchanged, and their peers.
    exchanges: HashMap<Id, usize>,
    /// How many of the exchanges this rank has dialled.
    dialling: usize,
    /// The neighbours that this rank has dialled in vain.
    failed: Vec<usize>,
    links: BTreeMap<usize, Connection>,
}

impl Offered {
    /// Logs why, if this rank cannot share memory.
    pub(super) fn new(rank: usize, host: u64) -> Option<Self> {
        let name = nonce().ok()?;
        match shm::listen(&name) {
            Ok(listener) => return Some(Self { listener, offer: Offer { host, name } }),
            Err(why) if why.kind() == io::ErrorKind::Unsupported => {
                info!("rank {rank} cannot share memory, and uses TCP: {why}");
            }
            Err(why) => warn!("rank {rank} cannot share memory, and uses TCP: no socket: {why}"),
        }
        None
    }

    pub(super) fn offer(&self) -> Offer {
        self.offer
    }

    /// Makes this rank's memory and starts to accept neighbours, or logs why it cannot.
    pub(super) fn open(
        self,
        rank: usize,
        neighbours: Vec<Neighbour>,
        key: &Key,
        pending: &mut Pending,
    ) -> Option<Sharing> {
        let slot = neighbours.iter().position(|neighbour| neighbour.rank == rank)?;
        let acceptor = Acceptor::local(self.listener, key.with(&self.offer.name));
        let (rings, memory) = check_memory_limit(neighbours.len())
            .and_then(|()| Rings::create(slot, neighbours.len()))
            .and_then(|made| pending.listen(acceptor, neighbours.len() - slot).map(|()| made))
            .inspect_err(|why| {
                warn!("rank {rank} cannot share memory, and uses TCP: the system gave none: {why}")
            })
            .ok()?;
        let (to_dial, key) = (neighbours[..slot].to_vec(), key.clone());
        let (exchanges, dialling, failed, links) = Default::default();
        Some(Sharing {
            rank,
            key,
            neighbours,
            rings,
            memory,
            to_dial,
            exchanges,
            dialling,
            failed,
            links,
        })
    }
}

impl Sharing {
    pub(super) fn is_neighbour(&self, rank: usize) -> bool {
        self.slot(rank).is_some()
    }

    pub(super) fn link_count(&self) -> usize {
        self.links.len()
    }

    pub(super) fn links_mut(&mut self) -> impl Iterator<Item = (&usize, &mut Connection)> {
        self.links.iter_mut()
    }

    pub(super) fn is_dialling(&self) -> bool {
        self.dialling > 0 || !self.to_dial.is_empty() || !self.failed.is_empty()
    }

    /// Dials as many neighbours as may be under way. Returns those that need a TCP link after all.
    pub(super) fn dial(&mut self, pending: &mut Pending) -> Vec<usize> {
        while self.dialling < (IN_FLIGHT / self.neighbours.len()).max(1)
            && let Some(Neighbour { rank: peer, offer: Offer { name, .. } }) = self.to_dial.pop()
        {
            let claim = Claim {
                job: [0; 32],
                rank: Some(self.rank),
                size: None,
                dest: peer,
                generation: Default::default(),
            };
            let dialled = shm::connect(&name).map_err(Into::into).and_then(|stream| {
                pending.dial(Stream::Local(stream), &self.key.with(&name), claim)
            });
            match dialled {
                Ok(id) => {
                    self.exchanges.insert(id, peer);
                    self.dialling += 1;
                }
                Err(why) => self.fail(peer, why),
            }
        }
        std::mem::take(&mut self.failed)
    }

    /// Gives up on the neighbours that this rank is dialling, or has yet to.
    pub(super) fn stop_dialling(&mut self, pending: &mut Pending) {
        let dialled = self.exchanges.iter().filter(|&(_, &peer)| peer < self.rank);
        for id in Vec::from_iter(dialled.map(|(&id, _)| id)) {
            self.conclude(id, Err(io::Error::other("it does not answer")), pending);
        }
        while let Some(neighbour) = self.to_dial.pop() {
            self.fail(neighbour.rank, "another rank of this host does not answer");
        }
    }

    /// Gives back an event that is not about shared memory.
    pub(super) fn handle(&mut self, event: Event, pending: &mut Pending) -> Option<Event> {
        let is_local = |id| pending.get(id).is_some_and(|link| link.stream().is_local());
        match event {
            Event::Request(id, claim) if is_local(id) => match claim.rank {
                Some(peer)
                    if claim.dest == self.rank && peer > self.rank && self.is_neighbour(peer) =>
                {
                    pending.admit(id);
                    self.exchanges.insert(id, peer);
                }
                _ => pending.refuse(id, format!("that socket is rank {}'s", self.rank)),
            },
            Event::Admitted(id) if self.exchanges.contains_key(&id) => {
                if let Err(why) = pending.get_mut(id)?.send_memory(&self.memory) {
                    self.conclude(id, Err(why), pending);
                }
            }
            Event::Message(id, _) if self.exchanges.contains_key(&id) => {
                let result = self.map(self.exchanges[&id], pending.get_mut(id)?);
                self.conclude(id, result, pending);
            }
            Event::Ended(id, end) if self.exchanges.contains_key(&id) => {
                self.conclude(id, Err(io::Error::other(end.to_string())), pending);
            }
            other => return Some(other),
        }
        None
    }

    /// Returns the links to the peers that are to be `kept`, and their rings. A dialler can fail
    /// after its acceptor has succeeded, so it is the dialler's word that decides.
    pub(super) fn finish(
        mut self,
        size: usize,
        kept: impl Fn(usize) -> bool,
    ) -> (Vec<Established>, Option<RingLinks>) {
        self.links.retain(|&peer, _| kept(peer));
        let linked = |one: &Neighbour| self.links.contains_key(&one.rank).then_some(one.rank);
        let ranks = Vec::from_iter(self.neighbours.iter().map(linked));
        for slot in (0..ranks.len()).filter(|&slot| ranks[slot].is_none()) {
            self.rings.detach(slot, false);
        }
        // Ranks that share memory are on one host, so they all take the number of the lowest.
        let shares = |one: &&Neighbour| one.rank == self.rank || linked(one).is_some();
        let lowest = self.neighbours.iter().find(shares).filter(|_| !self.links.is_empty());
        let local =
            lowest.map(|lowest| RingLinks::new(self.rings, &ranks, size, lowest.offer.host));
        (self.links.into_iter().map(|(peer, link)| link.into_established(peer)).collect(), local)
    }

    /// Maps the memory that has come from `peer`. An acceptor then answers with its own.
    fn map(&mut self, peer: usize, connection: &mut Connection) -> io::Result<()> {
        let missing =
            || io::Error::other("its memory did not arrive, perhaps for lack of descriptors");
        let (slot, memory) = self.slot(peer).zip(connection.take_memory()).ok_or_else(missing)?;
        self.rings.attach(slot, memory)?;
        if peer > self.rank { connection.send_memory(&self.memory) } else { Ok(()) }
    }

    fn conclude(&mut self, id: Id, result: io::Result<()>, pending: &mut Pending) {
        let Some(peer) = self.exchanges.remove(&id) else { return };
        self.dialling -= usize::from(peer < self.rank);
        match (result, pending.take(id)) {
            (Ok(()), connection) => self.links.extend(connection.map(|link| (peer, link))),
            (Err(why), _) => self.fail(peer, why),
        }
    }

    fn fail(&mut self, peer: usize, why: impl Display) {
        info!("rank {} cannot share memory with rank {peer}, and uses TCP: {why}", self.rank);
        if peer < self.rank {
            self.failed.push(peer);
        }
    }

    fn slot(&self, rank: usize) -> Option<usize> {
        self.neighbours.binary_search_by_key(&rank, |neighbour| neighbour.rank).ok()
    }
}

/// Memory that passes a limit is not refused here. The program's next allocation fails instead, or
/// the kernel kills a rank. So the rings may take only a small part of what the limits allow.
fn check_memory_limit(slots: usize) -> io::Result<()> {
    let need = Rings::total_bytes(slots);
    match spmd_host::memory_limit() {
        Some(limit) if need > limit / 4 => Err(io::Error::other(format!(
            "{slots} ranks would share {} MiB, which is more than a quarter of the {} MiB that \
             `ulimit -v` or the cgroup leaves",
            need >> 20,
            limit >> 20
        ))),
        _ => Ok(()),
    }
}

/// Says how a rank that has joined is linked to the others.
pub(super) fn log_links(
    rank: usize,
    size: usize,
    connections: &[Established],
    asked_to_share: bool,
) {
    let (direct, shared) =
        (connections.len(), connections.iter().filter(|j| j.stream.is_local()).count());
    info!("rank {rank} of {size} has joined, and has direct links to {direct} ranks");
    if asked_to_share && shared + 1 == size {
        info!("rank {rank} shares memory with {shared} ranks");
    } else if asked_to_share {
        info!(
            "rank {rank} shares memory with {shared} ranks, and uses TCP for the rest; sharing \
             takes one host and network namespace, shared memory on at both ends, and a \
             topology other than the star"
        );
    }
}
