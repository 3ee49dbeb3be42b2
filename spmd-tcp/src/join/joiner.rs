//! A joiner's side of forming a world.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use log::{debug, info};
use mio::net::TcpStream;
use spmd_core::{Error, ErrorKind, Result};
use spmd_host::{LONGEST_NAP, Timer};

use super::errors::{broken, lost, out_of_turn, timed_out};
use super::event::{End, Event, Id};
use super::mesh::{self, Built};
use super::pending::Pending;
use super::sharing::log_links;
use crate::config::invalid;
use crate::handshake::{Attendance, Claim, Key, MAX_RANKS, Message, Welcome, digest};
use crate::host::Host;
use crate::lineage::Lineage;
use crate::links::{Links, Routes};
use crate::stream::Stream;
use crate::{Config, socket};

/// The pause between attempts doubles from this. Ranks that were started together are only a
/// moment apart.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// How long one address may keep a joiner from trying the next: in connecting, which allows for one
/// lost packet, and in the handshake.
const CONNECT_TIME: Duration = Duration::from_millis(2500);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

struct Joiner<'a> {
    config: &'a Config,
    pending: Pending,
    key: Key,
    timer: Timer,
    lineage: &'a Lineage,
}

pub(crate) fn as_joiner(addr: &impl ToSocketAddrs, config: &Config) -> Result<(Links, Host)> {
    let (pending, key) = (Pending::new(config)?, config.key()?);
    let lineage = &config.lineage.clone().unwrap_or_default();
    let mut joiner =
        Joiner { config, lineage, timer: pending.timer(config.timeout()), pending, key };
    let root = joiner.reach_root(addr)?;
    let welcome = joiner.await_welcome(root)?;
    lineage.welcomed(welcome.generation);
    let (Welcome { rank, size, .. }, Joiner { mut pending, key, .. }) = (welcome, joiner);
    let (own_address, root_address) = pending.addresses(root).map_err(|why| lost(0, why))?;
    let key = if welcome.open { Key::new(None) } else { key };
    let host = Host::of_joiner(own_address, root_address);
    let Built { mut connections, local, routes } = match welcome.mesh {
        true => mesh::build(&mut pending, root, &welcome, config, &key, host)?,
        false => Built { connections: Vec::new(), local: None, routes: Routes::star(rank, size) },
    };
    if connections.iter().all(|connection| connection.peer != 0) {
        connections.extend(pending.take(root).map(|connection| connection.into_established(0)));
    }
    lineage.joined();
    log_links(rank, size, &connections, config.shared_memory);
    let poll = pending.into_poll();
    Ok((Links::new(poll, connections, local, routes, welcome.liveness)?, host))
}

impl Joiner<'_> {
    /// Dials until rank 0 has admitted this rank.
    fn reach_root(&mut self, addr: &impl ToSocketAddrs) -> Result<Id> {
        let (mut pause, mut trouble) = (FIRST_PAUSE, String::new());
        loop {
            // The name may resolve only later, or differently.
            let resolve = || addr.to_socket_addrs().map(Vec::from_iter);
            let troubles = match self.pending.clock().count(resolve) {
                Err(why) if why.kind() == io::ErrorKind::InvalidInput => {
                    return Err(socket::malformed_address(&why));
                }
                Err(why) => vec![format!("its name does not resolve ({why})")],
                Ok(addresses) if addresses.is_empty() => {
                    return Err(invalid("there is no address to join"));
                }
                Ok(addresses) => {
                    let mut troubles = Vec::new();
                    for &address in &addresses {
                        match self.try_address(address)? {
                            Ok(id) => return Ok(id),
                            Err(why) => troubles.push(format!("{address}: {why}")),
                        }
                    }
                    socket::check_loopback(&addresses)?;
                    troubles
                }
            };
            // The attempt that the timeout cut short says less than the one before it.
            if troubles.join(", ") != trouble && (trouble.is_empty() || !self.timer.expired()) {
                trouble = troubles.join(", ");
                info!("waiting for rank 0: {trouble}");
            }
            std::thread::sleep(pause.min(self.timer.rest()));
            pause = LONGEST_NAP.min(pause * 2);
            if self.timer.expired() {
                let what = format_args!("rank 0 cannot be reached: {trouble}");
                return Err(timed_out(&self.timer, 0, what));
            }
        }
    }

    /// Makes one attempt. The inner error is one that is worth another attempt.
    fn try_address(&mut self, address: SocketAddr) -> Result<Result<Id, io::Error>> {
        if address.port() == 0 {
            return Err(invalid(format_args!(
                "rank 0 cannot be at {address}; give the port that it listens on"
            )));
        }
        let stream = match TcpStream::connect(address) {
            Err(why) if socket::is_out_of_descriptors(&why) => {
                return Err(socket::refused(format_args!("cannot dial {address}"), &why));
            }
            Err(why) => return Ok(Err(why)),
            Ok(stream) => Stream::Tcp(stream, address),
        };
        let Config { rank, size, .. } = *self.config;
        let generation = self.lineage.generation();
        let claim = Claim { job: digest(&self.config.job), rank, size, dest: 0, generation };
        let id = self.pending.dial(stream, &self.key, claim)?;
        let [connecting, answering] = [CONNECT_TIME, HANDSHAKE_TIME]
            .map(|limit| self.pending.timer(self.timer.rest().clamp(FIRST_PAUSE, limit)));
        loop {
            let (timer, trouble) = match self.pending.get(id) {
                Some(link) if link.is_connecting() => (&connecting, "connection timed out"),
                _ => (&answering, "it accepts connections, but does not answer"),
            };
            if timer.expired() {
                self.pending.take(id);
                return Ok(Err(io::Error::other(trouble)));
            }
            match self.pending.next(timer.rest())? {
                Some(Event::Admitted(_)) => {
                    debug!("rank 0 at {address} has admitted this rank");
                    return Ok(Ok(id));
                }
                Some(Event::Ended(_, End::Closed(why))) => return Ok(Err(why)),
                Some(Event::Ended(_, End::Rejected(reason))) => {
                    let message = format!("cannot join rank 0 at {address}: {reason}");
                    return Err(Error::new(ErrorKind::Rejected, message));
                }
                Some(Event::Ended(_, end)) => {
                    let message = format!(
                        "cannot join rank 0 at {address}: {end}; check the address and port"
                    );
                    return Err(Error::new(ErrorKind::Protocol, message).with_culprit(0));
                }
                _ => {}
            }
        }
    }

    fn await_welcome(&mut self, root: Id) -> Result<Welcome> {
        let missing = "rank 0 has admitted this rank, but not started the world".into();
        let mut attendance = Attendance { arrivals: 0, culprit: 0, missing, has_survivors: false };
        self.timer.restart();
        while !self.timer.expired() {
            let event = self.pending.next(self.timer.rest())?;
            match event.map(|event| event.unless_root_gave_up(root)).transpose()? {
                Some(Event::Message(_, Message::Attendance(news))) => {
                    if news.arrivals > attendance.arrivals {
                        self.timer.restart();
                    }
                    if news.has_survivors {
                        self.lineage.met_survivors();
                    }
                    attendance = news;
                }
                Some(Event::Message(_, Message::Welcome(welcome))) => return self.check(welcome),
                Some(_) => return Err(out_of_turn(0)),
                None => {}
            }
        }
        // Rank 0 would otherwise take this rank for dead, and blame it instead of the missing one.
        let error = timed_out(&self.timer, attendance.culprit, attendance.missing);
        self.pending.say_farewell(&[root], &Message::Abort(error.clone()));
        Err(error)
    }

    fn check(&self, welcome: Welcome) -> Result<Welcome> {
        let (Welcome { rank, size, .. }, config) = (welcome, self.config);
        let as_asked = config.rank.is_none_or(|asked| asked == rank)
            && config.size.is_none_or(|asked| asked == size);
        if (1..size).contains(&rank) && size <= MAX_RANKS && as_asked {
            return Ok(welcome);
        }
        Err(broken(0, format_args!("a welcome that makes this joiner rank {rank} of {size}")))
    }
}
