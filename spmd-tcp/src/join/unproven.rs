//! The accepted connections whose handshake is not over, and which of them has to go. Anybody can
//! open one, so they are bounded in number and time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::event::Id;

/// Unproven connections beyond those that the ranks themselves may have open.
const SPARE_PLACES: usize = 64;
/// How long an accepted connection has to prove itself. A rank that misses it dials again.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a connection may keep its descriptor when there is no other: if it has yet to say
/// anything, and if it has begun the handshake.
const SILENT_GRACE: Duration = Duration::from_millis(250);
const GRACE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Unproven {
    /// When each connection came.
    arrivals: BTreeMap<Id, Duration>,
    /// How many connections the ranks themselves will make.
    expected: usize,
}

/// What a new connection lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Place,
    Descriptor,
}

impl Unproven {
    pub(super) fn expect(&mut self, more: usize) {
        self.expected += more;
    }

    pub(super) fn insert(&mut self, id: Id, now: Duration) {
        self.arrivals.insert(id, now);
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.arrivals.remove(&id);
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Id> + use<> {
        std::mem::take(&mut self.arrivals).into_keys()
    }

    pub(super) fn contains(&self, id: Id) -> bool {
        self.arrivals.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.arrivals.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.arrivals.len() >= self.expected + SPARE_PLACES
    }

    /// A connection that has had its time.
    pub(super) fn overdue(&self, now: Duration) -> Option<Id> {
        let (&id, &came) = self.arrivals.first_key_value()?;
        (now - came > HANDSHAKE_TIME).then_some(id)
    }

    /// The connection that gives way to a new one: the oldest, and a silent one before the others.
    pub(super) fn victim(
        &self,
        need: Need,
        now: Duration,
        is_silent: impl Fn(Id) -> bool,
    ) -> Option<Id> {
        let ((&id, &came), grace) = match self.arrivals.iter().find(|&(&id, _)| is_silent(id)) {
            Some(oldest) => (oldest, SILENT_GRACE),
            None => (self.arrivals.first_key_value()?, GRACE),
        };
        (need == Need::Place || now - came >= grace).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_connection_gives_way_first_but_keeps_its_descriptor_for_a_moment() {
        let mut unproven = Unproven::default();
        (1..=3).for_each(|id| unproven.insert(id, Duration::ZERO));
        let victim = |need, now, silent| unproven.victim(need, now, |id| id >= silent);
        assert_eq!(victim(Need::Place, Duration::ZERO, 2), Some(2));
        assert_eq!(victim(Need::Descriptor, Duration::ZERO, 2), None);
        assert_eq!(victim(Need::Descriptor, SILENT_GRACE, 2), Some(2));
        assert_eq!(victim(Need::Descriptor, SILENT_GRACE, 4), None);
        assert_eq!(victim(Need::Descriptor, GRACE, 4), Some(1));
    }

    #[test]
    fn connections_are_bounded_in_number_and_time() {
        let mut unproven = Unproven::default();
        unproven.expect(1);
        (0..SPARE_PLACES).for_each(|id| unproven.insert(id, Duration::ZERO));
        assert!(!unproven.is_full() && unproven.overdue(HANDSHAKE_TIME).is_none());
        unproven.insert(SPARE_PLACES, HANDSHAKE_TIME);
        assert!(unproven.is_full() && unproven.overdue(2 * HANDSHAKE_TIME) == Some(0));
    }
}
