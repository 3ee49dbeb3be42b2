//! Whether a rank is still in its world, and the first failure that it learned of.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};

pub(crate) type Observer = Box<dyn FnMut(&Error) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Lifecycle {
    standing: Standing,
    failure: Option<Error>,
    /// Whether a call has returned the failure to the program.
    told: bool,
    /// The latest `Left` that a call has returned without failing the world.
    refusal: Option<Error>,
    observers: Vec<Observer>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Member,
    SaidGoodbye,
    /// The failure has gone to every peer.
    Announced,
    Closed,
}

impl Lifecycle {
    /// The only way into the failed state. Returns the failure that stands.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let is_first = self.is_sound();
        let failure = self.failure.get_or_insert(error);
        if is_first {
            for observer in &mut self.observers {
                observer(failure);
            }
        }
        failure.clone()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        match &self.failure {
            None => Ok(()),
            Some(failure) => Err(failure.clone()),
        }
    }

    #[inline]
    pub(crate) fn is_sound(&self) -> bool {
        self.failure.is_none()
    }

    /// Whether this rank still answers its peers. After its goodbye it sends only a failure.
    pub(super) fn is_member(&self) -> bool {
        self.standing == Standing::Member && self.is_sound()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.standing == Standing::Closed
    }

    pub(crate) fn observe(&mut self, mut observer: Observer) {
        if let Some(failure) = &self.failure {
            observer(failure);
        }
        self.observers.push(observer);
    }

    pub(crate) fn take_observers(&mut self) -> Vec<Observer> {
        std::mem::take(&mut self.observers)
    }

    /// What a call is to return for an error: the failure, if there is one. The first call that
    /// returns the failure becomes part of its text.
    pub(crate) fn tell(&mut self, rank: usize, call: impl Display, error: Error) -> Error {
        if error.kind() == ErrorKind::Left && error.culprit().is_some() {
            self.refusal = Some(error.clone());
        }
        if self.failure.is_some() && !std::mem::replace(&mut self.told, true) {
            self.failure = self.failure.take().map(|error| error.noticed(rank, call));
        }
        self.failure.clone().unwrap_or(error)
    }

    /// The latest `Left` that was only a refusal, while the world is sound.
    pub(crate) fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref().filter(|_| self.is_sound())
    }

    /// Fails the world with an error that a call has already returned.
    pub(crate) fn fail_as_told(&mut self, error: Error) {
        self.fail(error);
        self.told = true;
    }

    pub(crate) fn told_failure(&self) -> Option<&Error> {
        self.failure.as_ref().filter(|_| self.told)
    }

    pub(super) fn said_goodbye(&mut self) {
        self.standing = Standing::SaidGoodbye;
    }

    /// The failure to send to the peers. It is given out once.
    pub(super) fn announce(&mut self) -> Option<&Error> {
        let can_send = matches!(self.standing, Standing::Member | Standing::SaidGoodbye);
        let failure = self.failure.as_ref().filter(|_| can_send)?;
        self.standing = Standing::Announced;
        Some(failure)
    }

    pub(crate) fn closed(&mut self) {
        self.standing = Standing::Closed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_stands_and_is_announced_once() {
        let mut lifecycle = Lifecycle::default();
        assert!(lifecycle.announce().is_none());
        lifecycle.said_goodbye();
        lifecycle.fail(Error::new(ErrorKind::Lost, "first"));
        assert_eq!(lifecycle.fail(Error::new(ErrorKind::Io, "second")).to_string(), "first");
        assert!(lifecycle.announce().is_some() && lifecycle.announce().is_none());
    }

    #[test]
    fn only_the_first_call_that_returns_the_failure_is_named() {
        let mut lifecycle = Lifecycle::default();
        lifecycle.fail(Error::new(ErrorKind::Lost, "gone"));
        assert!(lifecycle.told_failure().is_none());
        let refusal = Error::new(ErrorKind::TooLarge, "refused");
        lifecycle.tell(3, "recv", refusal.clone());
        assert_eq!(
            lifecycle.tell(3, "send", refusal).to_string(),
            "gone\n  seen by rank 3 in recv"
        );
    }
}
