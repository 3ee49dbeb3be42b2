//! Rank 0's side of forming a world.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use log::{debug, info, warn};
use spmd_core::{Error, ErrorKind, Result};

use super::acceptor::Acceptor;
use super::errors::{broken, lost, out_of_turn, timed_out};
use super::event::{End, Event, Id};
use super::neighbourhoods::Neighbourhoods;
use super::pending::{Pending, nonce};
use super::roster::{REPLACED, RESTART_TIME, Roster};
use super::sharing::{Offered, Sharing, log_links};
use crate::handshake::{Attendance, Claim, Key, Message, Nonce, Offer, Place, Welcome, digest};
use crate::host::{Host, is_same_host};
use crate::lineage::Lineage;
use crate::links::{Links, Routes};
use crate::{Config, Topology, socket};

/// The least time between two reports of attendance, which keeps their number linear in the size.
const REPORT_PAUSE: Duration = Duration::from_millis(50);
/// How long a rank 0 that can never start its world stays to tell those who dial.
const LINGER: Duration = Duration::from_secs(1);
/// The joiners' time to give up on a link and say so, which their own timeout does not cover.
const MESH_ALLOWANCE: Duration = Duration::from_secs(2);

struct Root<'a> {
    config: &'a Config,
    size: usize,
    host: Host,
    key: Key,
    pending: Pending,
    roster: Roster,
    lineage: Lineage,
    sharing: Option<Sharing>,
    /// The joiners that say that they could not share memory with rank 0.
    unshared: BTreeSet<usize>,
}

pub(crate) fn as_root(
    listener: TcpListener,
    addr: SocketAddr,
    size: usize,
    config: &Config,
) -> Result<(Links, Host)> {
    let (mut pending, mut key) = (Pending::new(config)?, Key::new(None));
    if size > 1 {
        socket::check_loopback(&[addr])?;
        pending.check_tls(addr)?;
        key = config.key()?;
    }
    if config.is_open() {
        pending.answer_own_secret();
    }
    pending.listen(Acceptor::tcp(listener, key.clone())?, size)?;
    info!("rank 0 of {size} is listening on {addr}");
    let (host, lineage) = (Host::of_root(), config.lineage.clone().unwrap_or_default());
    let roster = Roster::new(size, digest(&config.job), lineage.generation());
    let (sharing, unshared) = Default::default();
    let mut root = Root { config, size, host, key, pending, roster, lineage, sharing, unshared };
    let formed = root
        .pending
        .descriptors()
        .check(0, size)
        .and_then(|()| root.gather())
        .and_then(|()| root.connect());
    let routes = formed.inspect_err(|error| root.give_up(error))?;
    root.lineage.joined();
    Ok((root.finish(routes)?, host))
}

impl Root<'_> {
    /// Admits joiners until every place is taken.
    fn gather(&mut self) -> Result<()> {
        let mut timer = self.pending.timer(self.config.timeout());
        let (mut pause, mut told) = (self.pending.timer(REPORT_PAUSE), (0, 0));
        let mut addresses = HashMap::new();
        while self.roster.present() < self.size {
            if let Some(death) = self.roster.overdue(self.pending.clock().now()) {
                let rank = death.rank.unwrap_or(self.attendance().culprit);
                let why =
                    format!("{}, and it was not started again within {RESTART_TIME:?}", death.why);
                return Err(lost(rank, why));
            }
            if timer.expired() {
                let attendance = self.attendance();
                return Err(timed_out(&timer, attendance.culprit, attendance.missing));
            }
            let news = (self.roster.changes(), self.pending.refusals().count());
            if news != told && pause.expired() {
                self.report_attendance();
                pause.restart();
                told = news;
            }
            let wait = if news == told { timer.rest() } else { pause.rest().min(timer.rest()) };
            let event = self.pending.next(wait)?;
            if let Some(Event::Request(_, claim)) = &event {
                self.drop_the_replaced(claim)?;
            }
            match event {
                Some(Event::Request(id, claim)) => match self.roster.add(id, &claim) {
                    Ok(()) => {
                        self.pending.admit(id);
                        let from = self.pending.get(id).map(|link| link.stream().to_string());
                        let from = addresses.entry(id).or_insert(from.unwrap_or_default());
                        let who = claim.rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
                        let (present, size) = (self.roster.present(), self.size);
                        debug!("{who} has joined from {from}: {present} of {size}");
                        timer.restart();
                    }
                    Err(reason) => self.pending.refuse(id, reason),
                },
                Some(Event::Message(id, _)) => {
                    warn!("a rank that had joined has given up, and its place is free again");
                    addresses.remove(&id);
                    self.pending.take(id);
                    self.roster.remove(id);
                }
                Some(Event::Ended(id, end)) => {
                    let why = format!(
                        "it had joined from {}, but {end}",
                        addresses.remove(&id).unwrap_or_default()
                    );
                    warn!("a rank has gone away, and has {RESTART_TIME:?} to come again: {why}");
                    self.roster.remove_dead(id, self.pending.clock().now(), why);
                }
                Some(Event::OutOfDescriptors) => {
                    return Err(self.pending.descriptors().too_few(0, self.size));
                }
                Some(Event::Admitted(_)) | None => {}
            }
        }
        self.pending.stop_listening();
        Ok(())
    }

    /// Ends the connections of the joiners that this claim shows to have missed a world. They dial
    /// again, and are told why. It fails if rank 0 itself has missed one.
    fn drop_the_replaced(&mut self, claim: &Claim) -> Result<()> {
        for id in self.roster.learn_from(claim) {
            self.pending.take(id);
        }
        let latest = self.roster.latest();
        if latest.joined > 0 {
            self.lineage.met_survivors();
        }
        if self.lineage.generation().is_behind(latest) { Err(lost(0, REPLACED)) } else { Ok(()) }
    }

    fn attendance(&self) -> Attendance {
        let attendance = self.roster.attendance();
        Attendance {
            missing: format!("{}{}", attendance.missing, self.pending.refusals()),
            ..attendance
        }
    }

    /// Tells the joiners who is missing.
    fn report_attendance(&mut self) {
        let attendance = Message::Attendance(self.attendance());
        for id in self.roster.in_rank_order() {
            if self.pending.is_flushed(id) {
                self.pending.send(id, &attendance);
            }
        }
    }

    /// Tells the joiners their ranks, and sees the mesh built.
    fn connect(&mut self) -> Result<Routes> {
        let Config { topology, liveness, shared_memory, .. } = *self.config;
        let (size, token) = (self.size, nonce()?);
        // A joiner on this host has come by an address that may mean nothing elsewhere.
        let mut addresses = Vec::new();
        for (rank, id) in (1..).zip(self.roster.in_rank_order()) {
            let (ours, theirs) = self.pending.addresses(id).map_err(|why| lost(rank, why))?;
            addresses.push((theirs.ip().to_canonical(), is_same_host(ours, theirs)));
        }
        let several_hosts = addresses.iter().any(|&(_, is_here)| !is_here);
        let mesh = topology != Topology::Star && (size > 2 || (size == 2 && shared_memory));
        let (strict, open) = (topology == Topology::Mesh, self.config.is_open());
        let generation = self.roster.latest().welcomed.saturating_add(1);
        self.lineage.welcomed(generation);
        self.tell_all(|rank| {
            let listen_everywhere = several_hosts && addresses[rank - 1].1;
            let welcome = Welcome {
                rank,
                size,
                liveness,
                mesh,
                strict,
                listen_everywhere,
                open,
                token,
                generation,
            };
            Some(Message::Welcome(welcome))
        });
        if !mesh {
            info!("all {size} ranks have joined, in a star");
            return Ok(Routes::star(0, size));
        }
        let ips =
            addresses.iter().map(|&(ip, is_here)| (!(several_hosts && is_here)).then_some(ip));
        let origins = addresses.iter().map(|&(ip, is_here)| (!is_here).then_some(ip));
        self.build_mesh(ips, origins, &token)
    }

    /// `ips` has the address at which each joiner is to be dialled, or `None` for rank 0's own.
    /// `origins` has the address from which it has come, or `None` for rank 0's host.
    fn build_mesh(
        &mut self,
        ips: impl Iterator<Item = Option<IpAddr>>,
        origins: impl Iterator<Item = Option<IpAddr>>,
        token: &Nonce,
    ) -> Result<Routes> {
        let size = self.size;
        let (ports, offers): (Vec<_>, Vec<_>) = self
            .hear_all(|_, message| match message {
                Message::Port(port, offer) => Some((port, offer)),
                _ => None,
            })?
            .into_iter()
            .unzip();
        self.introduce_neighbours(offers.into_iter().zip(origins), token);
        let places = Vec::from_iter(ips.zip(ports).map(|(ip, port)| Place { ip, port }));
        self.tell_all(|rank| Some(Message::Directory(places[..rank - 1].to_vec())));

        let unreached = self.hear_all(|rank, message| match message {
            Message::Linked(peers)
                if peers.len() <= rank && peers.iter().all(|&peer| peer < rank) =>
            {
                Some(peers)
            }
            _ => None,
        })?;
        let pairs = (1..)
            .zip(unreached)
            .flat_map(|(rank, peers)| peers.into_iter().map(move |peer| (peer, rank)));
        let (unshared, pairs): (Vec<_>, Vec<_>) = pairs.partition(|&(peer, _)| peer == 0);
        self.unshared = unshared.into_iter().map(|(_, rank)| rank).collect();
        match pairs[..] {
            [] => info!("all {size} ranks have joined, in a mesh"),
            [(a, b), ..] => warn!(
                "all {size} ranks have joined, but the mesh falls back on rank 0 for {} pairs that \
                 cannot reach each other, such as ranks {a} and {b}",
                pairs.len()
            ),
        }
        let routes = Routes::mesh(0, size, pairs);
        self.tell_all(|rank| Some(Message::Go(routes.partners(rank).collect())));
        Ok(routes)
    }

    /// Tells each joiner which ranks of its host can share memory, and takes part in that.
    fn introduce_neighbours(
        &mut self,
        joiners: impl Iterator<Item = (Option<Offer>, Option<IpAddr>)>,
        token: &Nonce,
    ) {
        let number = self.host.number();
        let offered = self.config.shared_memory.then(|| Offered::new(0, number)).flatten();
        let own = (offered.as_ref().map(Offered::offer), None);
        let hosts = Neighbourhoods::new([own].into_iter().chain(joiners));
        let neighbours = |rank: usize| hosts.of(rank);
        self.tell_all(|rank| neighbours(rank).map(Message::Neighbours));
        self.sharing = offered.zip(neighbours(0)).and_then(|(offered, neighbours)| {
            offered.open(0, neighbours, &self.key.with(token), &mut self.pending)
        });
    }

    /// Starts the links. A joiner that shares memory with rank 0 no longer needs its TCP link.
    fn finish(mut self, routes: Routes) -> Result<Links> {
        let shares = |rank| !self.unshared.contains(&rank);
        let (mut connections, local) =
            self.sharing.map(|sharing| sharing.finish(self.size, shares)).unwrap_or_default();
        let shared = BTreeSet::from_iter(connections.iter().map(|connection| connection.peer));
        let mut replaced = Vec::new();
        for (rank, id) in (1..).zip(self.roster.in_rank_order()) {
            if shared.contains(&rank) {
                replaced.push(id);
            } else {
                let link =
                    self.pending.take(id).ok_or_else(|| lost(rank, "it closed the connection"))?;
                connections.push(link.into_established(rank));
            }
        }
        // A joiner that never gets all of its go-ahead closes its other link too, and so is lost.
        let timer = self.pending.timer(self.config.timeout());
        while !replaced.iter().all(|&id| self.pending.is_flushed(id)) && !timer.expired() {
            self.pending.next(timer.rest())?;
        }
        log_links(0, self.size, &connections, self.config.shared_memory);
        Links::new(self.pending.into_poll(), connections, local, routes, self.config.liveness)
    }

    fn tell_all(&mut self, message: impl Fn(usize) -> Option<Message>) {
        for (rank, id) in (1..).zip(self.roster.in_rank_order()) {
            message(rank).inspect(|message| self.pending.send(id, message));
        }
    }

    /// One answer from each joiner, in rank order.
    fn hear_all<T>(&mut self, answer: impl Fn(usize, Message) -> Option<T>) -> Result<Vec<T>> {
        let ranks: HashMap<Id, usize> = self.roster.in_rank_order().into_iter().zip(1..).collect();
        let (mut answers, mut heard) = (Vec::from_iter((1..self.size).map(|_| None)), 0);
        let mut timer = self.pending.timer(self.config.timeout().saturating_add(MESH_ALLOWANCE));
        while heard < answers.len() {
            if timer.expired() {
                let rank = 1 + answers.iter().take_while(|answer| answer.is_some()).count();
                let what = format_args!("rank {rank} joined, but has stopped answering");
                return Err(timed_out(&timer, rank, what));
            }
            let event =
                self.pending.next(timer.rest())?.and_then(|event| match &mut self.sharing {
                    Some(sharing) => sharing.handle(event, &mut self.pending),
                    None => Some(event),
                });
            match event {
                Some(Event::Message(_, Message::Abort(error)))
                    if error.culprit().is_none_or(|rank| rank < self.size) =>
                {
                    return Err(error);
                }
                Some(Event::Message(id, message)) => {
                    let rank = ranks[&id];
                    let answer = answer(rank, message).filter(|_| answers[rank - 1].is_none());
                    answers[rank - 1] = Some(answer.ok_or_else(|| out_of_turn(rank))?);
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

    fn give_up(&mut self, error: &Error) {
        warn!("{error}");
        let (joiners, abort) = (self.roster.in_rank_order(), Message::Abort(error.clone()));
        self.pending.say_farewell(&joiners, &abort);
        // The ranks that have not come yet would otherwise retry until their timeout.
        let (mut timer, mut told) = (self.pending.timer(LINGER), 1 + joiners.len());
        while error.kind() == ErrorKind::Io && told < self.size && !timer.expired() {
            match self.pending.next(timer.rest()) {
                Ok(Some(Event::Request(id, _))) => {
                    self.pending.admit(id);
                    self.pending.send(id, &abort);
                    self.pending.take(id);
                    told += 1;
                    timer.restart();
                }
                Ok(Some(Event::OutOfDescriptors)) | Err(_) => return,
                Ok(_) => {}
            }
        }
    }
}
