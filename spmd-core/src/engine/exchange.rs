//! The loops in which a rank waits. Every send, receive and step of a collective is one `exchange`.

use std::time::Duration;

use super::arrival::Arrivals;
use super::patience::{Pace, Wait};
use super::peer::Standing;
use super::{Call, Found, Incoming, Outgoing, Pattern};
use crate::Result;
use crate::transport::{Inbox, Loans};
use crate::wire::Obstacle;

/// What a wait is for.
pub(super) struct Blocked {
    /// A frame from any of these ranks may end it.
    pub(super) waits_for: Vec<u32>,
    pub(super) obstacle: Obstacle,
}

impl Call<'_> {
    /// Moves all these messages at once, at most one to and one from each rank.
    pub(crate) fn exchange(
        &mut self,
        sends: &mut [Outgoing<'_>],
        recvs: &mut [Incoming<'_>],
    ) -> Result<()> {
        self.drive(sends, recvs)
    }

    /// An exchange of one message.
    pub(crate) fn send(&mut self, message: &mut Outgoing<'_>) -> Result<()> {
        self.drive(std::slice::from_mut(message), &mut [])
    }

    pub(crate) fn recv(&mut self, message: &mut Incoming<'_>) -> Result<()> {
        self.drive(&mut [], std::slice::from_mut(message))
    }

    /// Looks for a message that fits the pattern, and with `wait` until there is one. It is an
    /// error, though not the world's failure, if none can come.
    pub(crate) fn probe(&mut self, pattern: &Pattern<'_>, wait: bool) -> Result<Option<Found>> {
        self.poll_once()?;
        let (rank, size) = (self.engine.rank, self.engine.size);
        // Waiting for oneself by name is a deadlock, which diagnosis finds like any other.
        let can_send = |call: &Call<'_>, peer: usize| {
            pattern.source == Some(rank) || peer != rank && !call.engine.peers.has_left(peer)
        };
        let (mut waiting, mut searched, mut witness) = (Wait::default(), None, None);
        loop {
            let clock = self.engine.mailbox.clock();
            if searched.replace(clock) != Some(clock)
                && let Some(found) = self.engine.mailbox.find(pattern, size)
            {
                return Ok(Some(found));
            }
            // One rank that can still send is enough, and saves looking at all of them each time.
            if witness.is_none_or(|peer| !can_send(self, peer)) {
                witness = pattern.ranks(size).find(|&peer| can_send(self, peer));
            }
            let leaver = || pattern.ranks(size).find(|&peer| peer != rank);
            if witness.is_none() && (wait || leaver().is_some()) {
                return Err(self.nobody_left(leaver()));
            }
            if !wait {
                return Ok(None);
            }
            let blocked = |call: &Call<'_>| {
                let senders = pattern.ranks(size).filter(|&peer| can_send(call, peer));
                Blocked {
                    waits_for: senders.map(|peer| peer as u32).collect(),
                    obstacle: Obstacle::Peers,
                }
            };
            let nap = self.pause(&mut waiting, &[], &blocked)?;
            self.poll(&mut [], nap);
            self.engine.health.check()?;
        }
    }

    /// A sender obeys the receiver's limits, so it has to hear of them first.
    #[cold]
    pub(super) fn await_hello(&mut self, dest: usize) -> Result<()> {
        let mut wait = Wait::default();
        while self.engine.peers.standing(dest) == Standing::Starting {
            let blocked = |_: &Call<'_>| Blocked {
                waits_for: vec![dest as u32],
                obstacle: Obstacle::Transport,
            };
            let nap = self.pause(&mut wait, &[], &blocked)?;
            self.poll(&mut [], nap);
            self.engine.health.check()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn poll_once(&mut self) -> Result<()> {
        self.poll(&mut [], Duration::ZERO);
        self.engine.health.check()
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, recvs: &mut [Incoming<'_>], wait: Duration) {
        let mut arrivals = Arrivals { engine: self.engine, request: &self.request, recvs };
        if let Err(error) = self.link.poll(&mut Inbox::new(self.decoder, &mut arrivals), wait) {
            self.fail_in_transport(error);
        }
        self.engine.reply(self.link);
        self.polled = true;
    }

    /// Inlined into `send` and `recv`, where its loops over messages then fall away.
    #[inline(always)]
    fn drive<'buf>(
        &mut self,
        sends: &mut [Outgoing<'buf>],
        recvs: &mut [Incoming<'_>],
    ) -> Result<()> {
        self.engine.health.check()?;
        for receive in recvs.iter_mut() {
            self.take_held(receive);
        }
        self.engine.reply(self.link);
        // A call that may only send looks first whether its receiver has left. One that is sure to
        // hear from every rank sends first, because they are waiting.
        if !self.polled && !self.request.signature.is_unanimous() {
            self.poll(recvs, Duration::ZERO);
        }
        Loans::scope(
            #[inline(always)]
            |loans| {
                let mut done = self.advance(sends, recvs, loans);
                self.engine.health.check()?;
                if !done {
                    let mut wait = Wait::default();
                    while !done {
                        // A failure that comes in behind the last frame of a wait is for the next call.
                        self.engine.health.check()?;
                        let nap =
                            self.pause(&mut wait, recvs, &|call| call.blocked_on(sends, recvs))?;
                        self.poll(recvs, nap);
                        done = self.advance(sends, recvs, loans);
                    }
                }
                if loans.has_lent() {
                    self.engine.patience.await_loans(
                        self.link,
                        loans,
                        sends.iter().map(|send| send.bytes.len()).sum(),
                    );
                    loans.finish(&mut self.engine.pool);
                }
                Ok(())
            },
        )
    }

    /// Sends what can be sent, and says whether every message is done.
    #[inline(always)]
    fn advance<'buf>(
        &mut self,
        sends: &mut [Outgoing<'buf>],
        recvs: &mut [Incoming<'_>],
        loans: &mut Loans<'buf>,
    ) -> bool {
        let mut done = true;
        for message in sends {
            if !message.is_done() && self.engine.health.is_sound() {
                self.push(message, recvs, loans);
            }
            done &= message.is_done();
        }
        for receive in recvs.iter().filter(|receive| !receive.is_done()) {
            if self.engine.peers.has_left(receive.source) {
                self.fail_for_leaver(receive.source);
            }
            done = false;
        }
        done
    }

    fn blocked_on(&self, sends: &[Outgoing<'_>], recvs: &[Incoming<'_>]) -> Blocked {
        let sources = recvs.iter().filter(|r| !r.is_done()).map(|r| r.source as u32);
        let mut blocked = Blocked { waits_for: sources.collect(), obstacle: Obstacle::Peers };
        for message in sends.iter().filter(|message| !message.is_done()) {
            message.add_to(&mut blocked, self.link);
        }
        blocked.waits_for.sort_unstable();
        blocked.waits_for.dedup();
        blocked
    }

    /// Passes a little time, and says how long the next poll may sleep.
    #[inline(always)]
    fn pause(
        &mut self,
        wait: &mut Wait,
        recvs: &[Incoming<'_>],
        blocked: &dyn Fn(&Call<'_>) -> Blocked,
    ) -> Result<Duration> {
        match self.engine.patience.pace(wait, self.link) {
            Pace::Busy => Ok(Duration::ZERO),
            Pace::Fresh(now) => {
                self.keep_peers_informed(wait, now, recvs, blocked);
                Ok(Duration::ZERO)
            }
            Pace::Idle(now) => {
                self.keep_peers_informed(wait, now, &[], blocked);
                self.diagnose(wait, now, blocked).map_err(|error| self.fail(error))
            }
        }
    }
}
