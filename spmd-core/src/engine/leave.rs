//! Leaving a world, and being left.

use std::time::Duration;

use super::{Call, Engine, Request};
use crate::wire::{self, Header, Kind, Record};
use crate::{Error, ErrorKind, Result};

/// How long a failed world waits for a link that does not move. With the time to unwind, that
/// keeps a panic's wait under a second.
const LINGER: Duration = Duration::from_millis(800);
const NAP: Duration = Duration::from_secs(1);
/// How many of its last collectives a rank lists in its goodbye.
const LAST_CALLS: usize = 4;

impl Call<'_> {
    /// Delivers what was sent, says goodbye, and ends the links.
    pub(crate) fn close(&mut self) -> Result<()> {
        if self.engine.health.is_sound() && self.poll_once().is_ok() {
            match self.engine.check_strays(&self.request) {
                Ok(()) => self.say_goodbye(),
                Err(error) => drop(self.fail(error)),
            }
        }
        self.end_links();
        let (rank, request) = (self.engine.rank, self.request);
        self.engine.health.tell(rank, request).map_or(Ok(()), Err)
    }

    /// A failure does this before the program hears of it. The program may then exit on the spot,
    /// and peers would blame this rank if the cause were still queued.
    #[cold]
    pub(crate) fn end_links(&mut self) {
        if self.engine.health.hang_up() {
            let waited = self.drain();
            if let Err(error) = self.link.close(self.close_limit().saturating_sub(waited)) {
                self.fail_in_transport(error);
            }
        }
    }

    #[cold]
    pub(super) fn fail_for_leaver(&mut self, leaver: usize) {
        let mismatch = self.engine.check_leavers(&self.request, leaver).err();
        let error = mismatch.unwrap_or_else(|| self.nobody_left(Some(leaver)));
        self.fail(error);
    }

    /// The error of a call whose possible partners have all left, `leaver` among them.
    #[cold]
    pub(super) fn nobody_left(&self, leaver: Option<usize>) -> Error {
        let (rank, request) = (self.engine.rank, self.request);
        let Some(leaver) = leaver else {
            let message =
                format!("rank {rank} called {request}, but there is no other rank to send");
            return Error::new(ErrorKind::Left, message);
        };
        let call = self.describe_wait(leaver);
        let message = format!(
            "rank {leaver} has left the world, but rank {rank} needs it in {call}; \
             check that rank {leaver} makes the matching call before it finishes"
        );
        Error::blaming(leaver, ErrorKind::Left, message)
    }

    fn say_goodbye(&mut self) {
        let records = self.engine.history.records(LAST_CALLS);
        self.engine.emit_to_all(
            self.link,
            Header::new(Kind::Goodbye),
            &wire::encode_goodbye(&records),
        );
        self.engine.health.say_goodbye();
    }

    /// Polls until the transport has flushed, and for as long as it carries others' frames. Says
    /// how long the flush took.
    fn drain(&mut self) -> Duration {
        let (rank, size) = (self.engine.rank, self.engine.size);
        let (mut since, mut unflushed) = (self.link.now(), 0);
        loop {
            self.engine.announce_failure(self.link);
            let relaying = self.link.relaying() && self.engine.health.is_sound();
            let waited = self.link.now() - since;
            if relaying {
                self.poll(&mut [], NAP);
                since = self.link.now();
                continue;
            }
            let slow = (unflushed..size).find(|&peer| peer != rank && !self.link.flushed(peer));
            let Some(peer) = slow else { return waited };
            unflushed = peer;
            let Some(rest) = self.close_limit().checked_sub(waited).filter(|rest| !rest.is_zero())
            else {
                let message =
                    format!("rank {peer} did not take the last frames of rank {rank} in time");
                self.fail(Error::blaming(peer, ErrorKind::Timeout, message));
                self.engine.announce_failure(self.link);
                return waited;
            };
            self.poll(&mut [], rest.min(NAP));
        }
    }

    fn close_limit(&self) -> Duration {
        // A century stands for no limit, and can still be added to an `Instant`.
        let for_ever = Duration::from_secs(100 * 365 * 24 * 3600);
        let limit = self.engine.timeout.unwrap_or(for_ever).min(for_ever);
        if self.engine.health.is_sound() { limit } else { limit.min(LINGER) }
    }
}

impl Engine {
    pub(super) fn peer_left(
        &mut self,
        request: &Request,
        from: usize,
        mut records: Vec<Record>,
    ) -> Result<()> {
        if self.peers.get(from).is_some_and(|peer| peer.arriving.is_some() || peer.offer.is_some())
        {
            return Err(Error::protocol(from, "a goodbye in the middle of a message"));
        }
        self.peers.left(from);
        self.compare_records(request, from, records.iter())?;
        records.retain(|record| !self.history.has_passed(&record.signature));
        records.truncate(LAST_CALLS);
        if !records.is_empty() {
            self.peers.at(from).last_calls = records;
        }
        Ok(())
    }
}
