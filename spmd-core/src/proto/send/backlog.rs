//! The point-to-point sends to one peer that could not go out at once.
//!
//! Sends with one group and tag go in order, so only the first of each is in play. It is *ready* if
//! it is paid for, and otherwise it is *offered*, until credit comes or a receive grants it. Ready
//! sends go out one whole message after another.
//!
//! A receiver holds a bounded number of offers, yet a receive must be able to reach any send. So
//! the offers past that number are *extra*: the receiver drops one that it has no use for, and asks
//! for it with a `Want` when it has.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::op::OpId;
use crate::proto::credit::Account;
use crate::proto::outbox::Outbox;
use crate::wire::{Cap, Header, Kind, Limits, Signature};

/// How many offers from one peer a receiver holds.
pub(crate) const OFFERS: usize = 1024;

/// A group and a tag.
type Key = (u64, u32);

#[derive(Default)]
pub(super) struct Backlog {
    /// No queue is empty.
    queues: FxHashMap<Key, Queue>,
    /// The queues whose first send is ready, in the order in which they go out.
    ready: VecDeque<Key>,
    /// The offers that credit may yet pay for, by number.
    payable: BTreeMap<u64, Key>,
    last_offer: u64,
    /// How many offers of each kind are out.
    offers: usize,
    extra_offers: usize,
}

struct Queue {
    /// Each send with its signature and length.
    sends: VecDeque<(OpId, Signature, u64)>,
    /// The first send's offer, which stays out until its first segment has gone.
    offer: Option<Header>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    /// The limit that holds it.
    Offered(Cap),
    /// It goes as frames of this kind.
    Ready(Kind),
}

/// What a backlog needs to pay for a send, or to offer it.
pub(super) struct Terms<'a> {
    pub(super) dest: usize,
    pub(super) account: &'a mut Account,
    pub(super) limits: &'a Limits,
    pub(super) outbox: &'a mut Outbox,
}

impl Backlog {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn push(&mut self, id: OpId, signature: Signature, total: u64, terms: Terms<'_>) {
        let key = (signature.group, signature.tag);
        let new = || Queue { sends: VecDeque::new(), offer: None, state: State::Ready(Kind::Data) };
        let sends = &mut self.queues.entry(key).or_insert_with(new).sends;
        sends.push_back((id, signature, total));
        if sends.len() == 1 {
            self.play_first(key, terms);
        }
    }

    /// The send whose turn it is, and the kind of its frames.
    pub(super) fn current(&self) -> Option<(OpId, Kind)> {
        let queue = &self.queues[self.ready.front()?];
        let State::Ready(kind) = queue.state else { return None };
        Some((queue.sends[0].0, kind))
    }

    /// The limit that holds the sends with this group and tag.
    pub(super) fn obstacle(&self, signature: &Signature) -> Option<Cap> {
        match self.queues.get(&(signature.group, signature.tag))?.state {
            State::Offered(cap) => Some(cap),
            State::Ready(_) => None,
        }
    }

    /// A segment of the current send has gone.
    pub(super) fn advance(&mut self, was_last: bool, terms: Terms<'_>) {
        let key = self.ready[0];
        let queue = self.queues.get_mut(&key).expect("a ready key has a queue");
        match queue.offer.take().map(|offer| offer.is(Kind::Offer)) {
            Some(true) => self.offers -= 1,
            Some(false) => {
                self.extra_offers -= 1;
                if self.extra_offers == 0 {
                    terms.outbox.signal(terms.dest, Kind::Drained);
                }
            }
            None => {}
        }
        if was_last {
            self.ready.pop_front();
            queue.sends.pop_front();
            match queue.sends.is_empty() {
                true => drop(self.queues.remove(&key)),
                false => self.play_first(key, terms),
            }
        }
    }

    /// Pays for offered sends, oldest first, after credit has come.
    #[inline]
    pub(super) fn pay(&mut self, account: &mut Account, limits: &Limits) {
        while let Some((&number, &key)) = self.payable.first_key_value()
            && account.charge_message(self.queues[&key].sends[0].2, limits).is_ok()
        {
            self.settle(key, number, Kind::Data);
        }
    }

    /// A grant is stale if credit came first, and the message is already on its way.
    pub(super) fn grant(&mut self, signature: &Signature) {
        let key = (signature.group, signature.tag);
        if self.open_offer(key).is_some_and(|offer| offer.signature.sequence == signature.sequence)
        {
            self.settle(key, signature.sequence, Kind::Granted);
        }
    }

    /// The extra offer with which to answer a `Want`.
    pub(super) fn wanted(&self, want: &Signature) -> Option<Header> {
        let extra = |key: Key| self.open_offer(key).filter(|offer| offer.is(Kind::ExtraOffer));
        if want.count == 1 {
            return extra((want.group, want.tag));
        }
        let in_group = self.queues.keys().filter(|key| key.0 == want.group);
        in_group.filter_map(|&key| extra(key)).min_by_key(|offer| offer.signature.sequence)
    }

    fn open_offer(&self, key: Key) -> Option<Header> {
        self.queues.get(&key).filter(|queue| matches!(queue.state, State::Offered(_)))?.offer
    }

    fn settle(&mut self, key: Key, offer: u64, kind: Kind) {
        self.payable.remove(&offer);
        self.queues.entry(key).and_modify(|queue| queue.state = State::Ready(kind));
        self.ready.push_back(key);
    }

    fn play_first(&mut self, key: Key, terms: Terms<'_>) {
        let queue = self.queues.get_mut(&key).expect("the key has a queue");
        let (_, signature, total) = queue.sends[0];
        let Err(cap) = terms.account.charge_message(total, terms.limits) else {
            queue.state = State::Ready(Kind::Data);
            return self.ready.push_back(key);
        };
        let (kind, count) = match self.offers < OFFERS {
            true => (Kind::Offer, &mut self.offers),
            false => (Kind::ExtraOffer, &mut self.extra_offers),
        };
        *count += 1;
        self.last_offer += 1;
        let signature = Signature { sequence: self.last_offer, ..signature };
        let offer = Header::of_message(kind, signature, total);
        (queue.offer, queue.state) = (Some(offer), State::Offered(cap));
        if total <= terms.limits.pending_bytes {
            self.payable.insert(self.last_offer, key);
        }
        terms.outbox.push(terms.dest, offer, Vec::new());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;

    const LIMITS: Limits = Limits { message: u64::MAX, pending: 9, pending_bytes: 100 };

    #[derive(Default)]
    struct Sender(Backlog, Account, Outbox);

    impl Sender {
        fn with(&mut self, work: impl FnOnce(&mut Backlog, Terms<'_>)) {
            let Self(backlog, account, outbox) = self;
            work(backlog, Terms { dest: 1, account, limits: &LIMITS, outbox });
        }

        fn start(&mut self, id: OpId, tag: u32, total: u64) {
            self.with(|backlog, terms| backlog.push(id, Call::tagged(tag).signature, total, terms));
        }

        fn send_all(&mut self) -> Vec<(OpId, Kind)> {
            let mut sent = Vec::new();
            while let Some(current) = self.0.current() {
                sent.push(current);
                self.with(|backlog, terms| backlog.advance(true, terms));
            }
            sent
        }
    }

    fn about(tag: u32, sequence: u64) -> Signature {
        Signature { sequence, count: 1, ..Call::tagged(tag).signature }
    }

    #[test]
    fn a_held_send_holds_only_those_with_its_tag() {
        let mut sender = Sender::default();
        [(0, 7, 101), (1, 7, 1), (2, 8, 1)]
            .into_iter()
            .for_each(|(id, tag, total)| sender.start(id, tag, total));
        assert_eq!(sender.send_all(), [(2, Kind::Data)]);
        assert_eq!(sender.2.kinds(), [(1, Kind::Offer)]);
        sender.0.grant(&about(7, 1));
        assert_eq!(sender.send_all(), [(0, Kind::Granted), (1, Kind::Data)]);
        assert!(sender.0.is_empty());
    }

    #[test]
    fn a_grant_that_credit_overtook_does_not_reach_the_next_offer() {
        let mut sender = Sender::default();
        (0..3).for_each(|id| sender.start(id, 7, 100));
        assert_eq!(sender.send_all(), [(0, Kind::Data)]);
        sender.1 = Account::default();
        sender.0.pay(&mut sender.1, &LIMITS);
        assert_eq!(sender.send_all(), [(1, Kind::Data)]);
        sender.0.grant(&about(7, 1));
        assert_eq!(sender.send_all(), []);
    }

    #[test]
    fn offers_past_the_bound_are_repeated_on_demand_until_they_are_drained() {
        let (mut sender, last) = (Sender::default(), OFFERS as u32);
        (0..=last).for_each(|tag| sender.start(tag.into(), tag, 101));
        assert_eq!(sender.2.kinds()[OFFERS - 1..], [(1, Kind::Offer), (1, Kind::ExtraOffer)]);
        assert!(sender.0.wanted(&about(0, 0)).is_none());
        let offer = sender.0.wanted(&about(last, 0)).unwrap();
        sender.0.grant(&offer.signature);
        assert_eq!(sender.send_all(), [(last.into(), Kind::Granted)]);
        assert_eq!(sender.2.kinds(), [(1, Kind::Drained)]);
    }
}
