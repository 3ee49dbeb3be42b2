//! The first failure that a rank learns of, which every later call returns.

use std::fmt::Display;

use super::{Call, Engine};
use crate::wire::{self, Header, Kind, printable};
use crate::{Error, ErrorKind, Result, Transport};

#[derive(Default)]
pub(super) struct Health {
    failure: Option<Error>,
    /// Whether the failure has been sent to the peers.
    announced: bool,
    /// Whether a call has returned it.
    told: bool,
    said_goodbye: bool,
    hung_up: bool,
    in_call: bool,
    observer: Option<Observer>,
}

type Observer = Box<dyn FnOnce(&Error) + Send + Sync>;

impl Health {
    /// The only way into the failed state. Returns the failure that stands.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) -> Error {
        let failure = self.failure.get_or_insert(error);
        if let Some(observer) = self.observer.take() {
            observer(failure);
        }
        failure.clone()
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    #[inline]
    pub(super) fn is_sound(&self) -> bool {
        self.failure.is_none()
    }

    /// Whether this rank's last word has been said, or is about to be.
    pub(super) fn is_silent(&self) -> bool {
        self.said_goodbye || self.failure.is_some()
    }

    pub(super) fn say_goodbye(&mut self) {
        self.said_goodbye = true;
    }

    /// True the first time only.
    pub(super) fn hang_up(&mut self) -> bool {
        !std::mem::replace(&mut self.hung_up, true)
    }

    /// The failure for a call to return. The first such call becomes part of its text.
    pub(super) fn tell(&mut self, rank: usize, call: impl Display) -> Option<Error> {
        if self.failure.is_some() && !std::mem::replace(&mut self.told, true) {
            self.failure = self.failure.take().map(|error| error.noticed(rank, call));
        }
        self.failure.clone()
    }

    /// An operator or a transport that panicked has left its call half done.
    #[inline]
    pub(super) fn enter(&mut self, rank: usize) {
        if std::mem::replace(&mut self.in_call, true) {
            self.fail(failed(rank, "panicked inside a call"));
        }
    }

    #[inline]
    pub(super) fn exit(&mut self) {
        self.in_call = false;
    }
}

impl Engine {
    /// Fails the world for a reason of this rank's own, such as "panicked: …".
    pub(crate) fn abort(&mut self, link: &mut dyn Transport, what: impl Display) -> Error {
        let failure = self.health.fail(failed(self.rank, what));
        self.announce_failure(link);
        failure
    }

    pub(crate) fn on_failure(&mut self, observer: Observer) {
        self.health.observer = Some(observer);
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.health.failure.as_ref()
    }

    /// Whether a call has returned the failure to the program.
    pub(crate) fn has_told(&self) -> bool {
        self.health.told
    }

    /// Every rank passes the cause on to all, ahead of the end of its own links. So whichever link
    /// a peer reads first, it never blames a rank that only failed second.
    pub(super) fn announce_failure(&mut self, link: &mut dyn Transport) {
        if let Some(failure) = &self.health.failure
            && !std::mem::replace(&mut self.health.announced, true)
        {
            self.emit_to_all(link, Header::new(Kind::Failure), &wire::encode_failure(failure));
        }
    }
}

impl Call<'_> {
    #[cold]
    pub(super) fn fail_in_transport(&mut self, error: Error) {
        let (rank, size) = (self.engine.rank, self.engine.size);
        self.fail(match error.culprit() {
            Some(culprit) if culprit < size => error,
            _ => {
                let message = format!("the transport of rank {rank} failed: {error}");
                Error::new(error.kind(), message).with_origin(rank)
            }
        });
    }
}

fn failed(rank: usize, what: impl Display) -> Error {
    let message = printable(format!("rank {rank} {what}").as_bytes(), false);
    Error::blaming(rank, ErrorKind::Failed, message)
}
