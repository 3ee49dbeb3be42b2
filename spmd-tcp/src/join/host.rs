//! Rank 0's side of forming a world.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use log::{debug, info, warn};
use spmd_core::Result;

use super::lobby::{End, Event, Id, Lobby};
use super::roster::Roster;
use super::{Timer, broken, lost, nonce};
use crate::handshake::{Key, Message, Place, Welcome, digest};
use crate::links::{Links, Routes};
use crate::{Config, Topology, socket};

/// The least time between two rolls, which keeps their number linear in the size.
const ROLL_PAUSE: Duration = Duration::from_millis(50);
/// How long a rank 0 that can never start its world stays to tell those who dial.
const APOLOGY: Duration = Duration::from_secs(1);
/// The guests' time to give up on a link and say so, which their own timeout does not cover.
const MESH_ALLOWANCE: Duration = Duration::from_secs(2);

struct Host<'a> {
    config: &'a Config,
    size: usize,
    lobby: Lobby,
    roster: Roster,
}

pub(crate) fn as_host(
    listener: TcpListener,
    addr: SocketAddr,
    size: usize,
    config: &Config,
) -> Result<Links> {
    let mut lobby = Lobby::new()?;
    lobby.open_door(listener, Key::new(config.secret.as_deref()), size)?;
    info!("rank 0 of {size} is listening on {addr}");
    let mut host = Host { config, size, lobby, roster: Roster::new(size, digest(&config.job)) };
    let formed = socket::check_descriptors(0, size - 1)
        .and_then(|()| host.gather())
        .and_then(|()| host.connect());
    let guests = host.roster.in_rank_order();
    let routes = formed.inspect_err(|error| host.give_up(&guests, error))?;
    let streams = (1..).zip(guests).map(|(rank, id)| {
        let connection =
            host.lobby.take(id).ok_or_else(|| lost(rank, "it closed the connection"))?;
        Ok((rank, connection))
    });
    let streams = streams.collect::<Result<_>>()?;
    Links::new(host.lobby.into_poll(), streams, routes, config.liveness, &config.options)
}

impl Host<'_> {
    /// Admits joiners until every place is taken.
    fn gather(&mut self) -> Result<()> {
        let mut timer = Timer::new(self.config.options.get_timeout());
        let (mut pause, mut roll_due) = (Timer::new(Some(ROLL_PAUSE)), false);
        while self.roster.present() < self.size {
            if timer.expired() {
                let roll = self.roster.roll();
                return Err(timer.error(roll.culprit, roll.missing));
            }
            if roll_due && pause.expired() {
                let roll = Message::Roll(self.roster.roll());
                for id in self.roster.in_rank_order() {
                    if self.lobby.is_flushed(id) {
                        self.lobby.send(id, &roll);
                    }
                }
                pause.restart();
                roll_due = false;
            }
            match self.lobby.next(if roll_due {
                pause.rest().min(timer.rest())
            } else {
                timer.rest()
            })? {
                Some(Event::Knock(id, claim)) => match self.roster.add(id, &claim) {
                    Ok(()) => {
                        self.lobby.admit(id);
                        let from = self
                            .lobby
                            .addresses(id)
                            .map_or(String::new(), |(_, peer)| format!(" from {peer}"));
                        let who = claim.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
                        debug!(
                            "{who} has joined{from}: {} of {}",
                            self.roster.present(),
                            self.size
                        );
                        timer.restart();
                        roll_due = true;
                    }
                    Err(reason) => self.lobby.refuse(id, reason),
                },
                Some(Event::Message(id, _) | Event::Ended(id, _)) => {
                    warn!("a rank that had joined has gone away, and its place is free again");
                    self.lobby.take(id);
                    self.roster.remove(id);
                    roll_due = true;
                }
                Some(Event::OutOfDescriptors) => {
                    return Err(socket::too_few_descriptors(0, self.size - 1));
                }
                Some(Event::Admitted(_)) | None => {}
            }
        }
        self.lobby.close_door();
        Ok(())
    }

    /// Tells the guests their ranks, and sees the mesh built.
    fn connect(&mut self) -> Result<Routes> {
        let (size, topology, guests) =
            (self.size, self.config.topology, self.roster.in_rank_order());
        // A guest on this host has come by an address that may mean nothing elsewhere.
        let mut addresses = Vec::new();
        for (rank, &id) in (1..).zip(&guests) {
            let (ours, theirs) = self.lobby.addresses(id).map_err(|why| lost(rank, why))?;
            let ip = theirs.ip().to_canonical();
            addresses.push((ip, ip.is_loopback() || theirs.ip() == ours.ip()));
        }
        let several_hosts = addresses.iter().any(|&(_, is_here)| !is_here);
        let (mesh, strict) = (topology != Topology::Star && size > 2, topology == Topology::Mesh);
        let (liveness, token) = (self.config.liveness, nonce()?);
        self.tell_all(&guests, |rank| {
            let listen_everywhere = several_hosts && addresses[rank - 1].1;
            Message::Welcome(Welcome {
                rank,
                size,
                liveness,
                mesh,
                strict,
                listen_everywhere,
                token,
            })
        });
        if !mesh {
            info!("all {size} ranks have joined, in a star");
            return Ok(Routes::star(0, size));
        }

        let ports = self.hear_all(&guests, |_, message| match message {
            Message::Port(port) => Some(port),
            _ => None,
        })?;
        let place = |(&(ip, is_here), port): (&(_, bool), _)| Place {
            ip: (!(several_hosts && is_here)).then_some(ip),
            port,
        };
        let places: Vec<_> = addresses.iter().zip(ports).map(place).collect();
        self.tell_all(&guests, |rank| Message::Directory(places[..rank - 1].to_vec()));

        let unreached = self.hear_all(&guests, |rank, message| match message {
            Message::Linked(peers)
                if peers.len() < rank && peers.iter().all(|peer| (1..rank).contains(peer)) =>
            {
                Some(peers)
            }
            _ => None,
        })?;
        let pairs: Vec<_> = (1..)
            .zip(unreached)
            .flat_map(|(rank, peers)| peers.into_iter().map(move |peer| (peer, rank)))
            .collect();
        match pairs[..] {
            [] => info!("all {size} ranks have joined, in a mesh"),
            [(a, b), ..] => warn!(
                "all {size} ranks have joined, but the mesh falls back on rank 0 for {} pairs that \
                 cannot reach each other, such as ranks {a} and {b}",
                pairs.len()
            ),
        }
        let routes = Routes::mesh(0, size, pairs);
        self.tell_all(&guests, |rank| Message::Go(routes.partners(rank).collect()));
        Ok(routes)
    }

    fn tell_all(&mut self, guests: &[Id], message: impl Fn(usize) -> Message) {
        (1..).zip(guests).for_each(|(rank, &id)| self.lobby.send(id, &message(rank)));
    }

    /// One answer from each guest, in rank order.
    fn hear_all<T>(
        &mut self,
        guests: &[Id],
        answer: impl Fn(usize, Message) -> Option<T>,
    ) -> Result<Vec<T>> {
        let ranks: HashMap<_, _> = guests.iter().copied().zip(1..).collect();
        let mut answers: Vec<_> = guests.iter().map(|_| None).collect();
        let timeout = self.config.options.get_timeout();
        let (mut timer, mut heard) =
            (Timer::new(timeout.map(|limit| limit.saturating_add(MESH_ALLOWANCE))), 0);
        while heard < guests.len() {
            if timer.expired() {
                let rank = 1 + answers.iter().take_while(|answer| answer.is_some()).count();
                return Err(timer
                    .error(rank, format_args!("rank {rank} joined, but has stopped answering")));
            }
            match self.lobby.next(timer.rest())? {
                Some(Event::Message(_, Message::Abort(error)))
                    if error.culprit().is_none_or(|rank| rank < self.size) =>
                {
                    return Err(error);
                }
                Some(Event::Message(id, message)) => {
                    let rank = ranks[&id];
                    let answer = answer(rank, message).filter(|_| answers[rank - 1].is_none());
                    answers[rank - 1] =
                        Some(answer.ok_or_else(|| broken(rank, "a message out of turn"))?);
                    heard += 1;
                    timer.restart();
                }
                Some(Event::Ended(id, End::Nonsense)) => {
                    return Err(broken(ranks[&id], "a malformed message"));
                }
                Some(Event::Ended(id, end)) => return Err(lost(ranks[&id], end)),
                _ => {}
            }
        }
        Ok(answers.into_iter().flatten().collect())
    }

    fn give_up(&mut self, guests: &[Id], error: &spmd_core::Error) {
        warn!("{error}");
        let abort = Message::Abort(error.clone());
        self.lobby.say_farewell(guests, &abort);
        // Those that have not come yet would otherwise retry until their timeout.
        let (mut timer, mut told) = (Timer::new(Some(APOLOGY)), 1 + guests.len());
        while error.kind() == spmd_core::ErrorKind::Io && told < self.size && !timer.expired() {
            match self.lobby.next(timer.rest()) {
                Ok(Some(Event::Knock(id, _))) => {
                    self.lobby.admit(id);
                    self.lobby.send(id, &abort);
                    self.lobby.take(id);
                    told += 1;
                    timer.restart();
                }
                Ok(Some(Event::OutOfDescriptors)) | Err(_) => return,
                Ok(_) => {}
            }
        }
    }
}
