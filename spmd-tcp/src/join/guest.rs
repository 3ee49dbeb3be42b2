//! A joiner's side of forming a world.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use log::{debug, info};
use spmd_core::{Error, ErrorKind, Result};

use super::lobby::{End, Event, Id, Lobby};
use super::mesh::Mesh;
use super::{Timer, broken, lost};
use crate::config::invalid;
use crate::handshake::{Claim, Key, MAX_RANKS, Message, Roll, Welcome, digest};
use crate::links::{Links, Routes};
use crate::{Config, socket};

/// The pause between attempts doubles from the first to the second. Ranks that were started
/// together are only a moment apart.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// How long one address may keep a joiner from trying the next: in connecting, which allows for one
/// lost packet, and in the handshake.
const CONNECT_TIME: Duration = Duration::from_millis(2500);
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub(super) struct Guest<'a> {
    pub(super) config: &'a Config,
    pub(super) lobby: Lobby,
    pub(super) key: Key,
    pub(super) timer: Timer,
}

pub(crate) fn as_guest(addr: &impl ToSocketAddrs, config: &Config) -> Result<Links> {
    let (key, timer) =
        (Key::new(config.secret.as_deref()), Timer::new(config.options.get_timeout()));
    let mut guest = Guest { config, lobby: Lobby::new()?, key, timer };
    let host = guest.reach_host(addr)?;
    let welcome = guest.await_welcome(host)?;
    let Welcome { rank, size, .. } = welcome;
    let (mut connections, routes) = match welcome.mesh {
        true => Mesh::build(&mut guest, host, &welcome)?,
        false => (Vec::new(), Routes::star(rank, size)),
    };
    connections.extend(guest.lobby.take(host).map(|connection| (0, connection)));
    info!("rank {rank} of {size} has joined, and has direct links to {} ranks", connections.len());
    Links::new(guest.lobby.into_poll(), connections, routes, welcome.liveness, &config.options)
}

impl Guest<'_> {
    /// Dials until rank 0 has admitted this rank.
    fn reach_host(&mut self, addr: &impl ToSocketAddrs) -> Result<Id> {
        let (mut pause, mut trouble) = (FIRST_PAUSE, String::new());
        loop {
            // The name may resolve only later, or differently.
            let troubles = match addr.to_socket_addrs().map(Vec::from_iter) {
                Err(why) if why.kind() == io::ErrorKind::InvalidInput => {
                    return Err(socket::malformed_address(&why));
                }
                Err(why) => vec![format!("its name does not resolve ({why})")],
                Ok(addresses) if addresses.is_empty() => {
                    return Err(invalid("there is no address to join"));
                }
                Ok(addresses) => {
                    let mut troubles = Vec::new();
                    for address in addresses {
                        match self.knock(address)? {
                            Ok(id) => return Ok(id),
                            Err(why) => troubles.push(format!("{address}: {why}")),
                        }
                    }
                    troubles
                }
            };
            // The attempt that the timeout cut short says less than the one before it.
            if troubles.join(", ") != trouble && (trouble.is_empty() || !self.timer.expired()) {
                trouble = troubles.join(", ");
                info!("waiting for rank 0: {trouble}");
            }
            std::thread::sleep(pause.min(self.timer.rest()));
            pause = LONGEST_PAUSE.min(pause * 2);
            if self.timer.expired() {
                return Err(self
                    .timer
                    .error(0, format_args!("rank 0 cannot be reached: {trouble}")));
            }
        }
    }

    /// One attempt. The inner error is worth another.
    fn knock(&mut self, address: SocketAddr) -> Result<Result<Id, io::Error>> {
        if address.port() == 0 {
            return Err(invalid(format_args!(
                "rank 0 cannot be at {address}; give the port that it listens on"
            )));
        }
        let stream =
            match socket::connect(address, self.timer.rest().clamp(FIRST_PAUSE, CONNECT_TIME)) {
                Err(why) if socket::is_out_of_descriptors(&why) => {
                    return Err(socket::refused(format_args!("cannot dial {address}"), &why));
                }
                Err(why) => return Ok(Err(why)),
                Ok(stream) => stream,
            };
        let Config { rank, size, .. } = *self.config;
        let claim = Claim { job: digest(&self.config.job), rank, size, dest: 0 };
        let id = self.lobby.dial(stream, address, &self.key, claim)?;
        let attempt = Timer::new(Some(self.timer.rest().min(HANDSHAKE_TIME)));
        while !attempt.expired() {
            match self.lobby.next(attempt.rest())? {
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
        self.lobby.take(id);
        Ok(Err(io::Error::other("it accepts connections, but does not answer")))
    }

    fn await_welcome(&mut self, host: Id) -> Result<Welcome> {
        let missing = "rank 0 has admitted this rank, but not started the world".into();
        let mut roll = Roll { arrivals: 0, culprit: 0, missing };
        self.timer.restart();
        while !self.timer.expired() {
            let event = self.lobby.next(self.timer.rest())?;
            match event.map(|event| from_host(host, event)).transpose()? {
                Some(Event::Message(_, Message::Roll(news))) => {
                    if news.arrivals > roll.arrivals {
                        self.timer.restart();
                    }
                    roll = news;
                }
                Some(Event::Message(_, Message::Welcome(welcome))) => return self.check(welcome),
                Some(_) => return Err(broken(0, "a message out of turn")),
                None => {}
            }
        }
        Err(self.timer.error(roll.culprit, roll.missing))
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

/// Turns the events by which rank 0 ends the start into their errors.
pub(super) fn from_host(host: Id, event: Event) -> Result<Event> {
    match event {
        Event::Message(id, Message::Abort(error)) if id == host => Err(error),
        Event::Ended(id, End::Nonsense) if id == host => Err(broken(0, "a malformed message")),
        Event::Ended(id, end) if id == host => Err(lost(0, end)),
        other => Ok(other),
    }
}
