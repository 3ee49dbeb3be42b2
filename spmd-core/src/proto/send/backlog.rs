//! The sends to one peer that could not go out at once.
//!
//! Sends on one channel go in order, so only the first of each is in play. It is *ready* if it is
//! paid for, and otherwise it is *offered*, until credit comes or a receive grants it. In each lane,
//! ready sends go out one whole message after another.
//!
//! A grant needs no credit. So a collective that the receiver has not started may use up the window,
//! and still does not hold up the collectives of other groups.
//!
//! A receiver holds a bounded number of offers, yet a receive must be able to reach any send. So
//! the offers past that number are *extra*: the receiver drops one that it has no use for, and asks
//! for it with a `Want` when it has.

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

use super::op::OpId;
use crate::proto::credit::Account;
use crate::proto::outbox::Outbox;
use crate::wire::{Cap, Channel, Header, Kind, Limits, Signature};

/// How many offers from one peer a receiver holds.
pub(crate) const OFFERS: usize = 1024;

#[derive(Default)]
pub(super) struct Backlog {
    /// No queue is empty.
    queues: FxHashMap<Channel, Queue>,
    /// By [`Signature::lane`].
    lanes: [Lane; 2],
    /// The tags of the extra offers that are neither paid for nor granted, by group and number.
    open_extras: BTreeMap<(u64, u64), u32>,
    last_offer: u64,
    /// How many offers of each kind are out.
    offers: usize,
    extra_offers: usize,
}

#[derive(Default)]
struct Lane {
    /// The channels whose first send is ready, in the order in which they go out.
    ready: VecDeque<Channel>,
    /// The offers that credit may yet pay for, by number.
    payable: BTreeMap<u64, Channel>,
}

struct Queue {
    /// Each send with the header of its frames.
    sends: VecDeque<(OpId, Header)>,
    /// The first send's offer, which stays out until its first segment has gone.
    offer: Option<Offer>,
    state: State,
}

#[derive(Clone, Copy)]
struct Offer {
    /// `Offer` or `ExtraOffer`.
    kind: Kind,
    number: u64,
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

    /// Whether a new message would neither overtake one on its channel, nor cut into another.
    #[inline]
    pub(super) fn is_clear_for(&self, signature: &Signature) -> bool {
        self.is_empty()
            || self.lanes[signature.lane()].ready.is_empty()
                && !self.queues.contains_key(&signature.channel())
    }

    pub(super) fn has_ready(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.ready.is_empty())
    }

    pub(super) fn push(&mut self, id: OpId, header: Header, terms: Terms<'_>) {
        let (channel, state) = (header.signature.channel(), State::Ready(Kind::Data));
        let new = || Queue { sends: VecDeque::with_capacity(1), offer: None, state };
        let sends = &mut self.queues.entry(channel).or_insert_with(new).sends;
        sends.push_back((id, header));
        if sends.len() == 1 {
            self.play_first(channel, terms);
        }
    }

    /// The send whose turn it is in a lane, and the header of its frames.
    pub(super) fn current(&self, lane: usize) -> Option<(OpId, Header)> {
        let queue = &self.queues[self.lanes[lane].ready.front()?];
        let (State::Ready(kind), (id, header)) = (queue.state, queue.sends[0]) else { return None };
        Some((id, header.with_kind(kind)))
    }

    /// The limit that holds the sends on a channel.
    pub(super) fn obstacle(&self, channel: Channel) -> Option<Cap> {
        match self.queues.get(&channel)?.state {
            State::Offered(cap) => Some(cap),
            State::Ready(_) => None,
        }
    }

    /// A segment of a lane's current send has gone.
    pub(super) fn advance(&mut self, lane: usize, was_last: bool, terms: Terms<'_>) {
        let channel = self.lanes[lane].ready[0];
        let queue = self.queues.get_mut(&channel).expect("a ready channel has a queue");
        match queue.offer.take() {
            Some(Offer { kind: Kind::Offer, .. }) => self.offers -= 1,
            Some(_) => {
                self.extra_offers -= 1;
                if self.extra_offers == 0 {
                    terms.outbox.signal(terms.dest, Kind::Drained);
                }
            }
            None => {}
        }
        if was_last {
            self.lanes[lane].ready.pop_front();
            queue.sends.pop_front();
            match queue.sends.is_empty() {
                true => drop(self.queues.remove(&channel)),
                false => self.play_first(channel, terms),
            }
        }
    }

    /// Pays for offered sends, oldest first, after credit has come.
    pub(super) fn pay(&mut self, account: &mut Account, limits: &Limits) {
        for lane in 0..self.lanes.len() {
            while let Some((&number, &channel)) = self.lanes[lane].payable.first_key_value()
                && let total = self.queues[&channel].sends[0].1.total
                && account.charge(channel.tag.is_none(), total, limits).is_ok()
            {
                self.settle(channel, number, Kind::Data);
            }
        }
    }

    /// A grant is stale if credit came first, and the message is already on its way.
    pub(super) fn grant(&mut self, channel: Channel, number: u64) {
        if self.open_offer(channel).is_some_and(|(offer, _)| offer.number == number) {
            self.settle(channel, number, Kind::Granted);
        }
    }

    /// Answers a `Want` with the extra offer on that channel, or the oldest with a tag in its group.
    pub(super) fn repeat_offer(&self, mut channel: Channel, any_tag: bool, terms: Terms<'_>) {
        if any_tag {
            let mut in_group =
                self.open_extras.range((channel.group, 0)..=(channel.group, u64::MAX));
            let Some((_, &tag)) = in_group.next() else { return };
            channel.tag = Some(tag);
        }
        if let Some((offer @ Offer { kind: Kind::ExtraOffer, .. }, header)) =
            self.open_offer(channel)
        {
            offer.send(header, terms);
        }
    }

    fn open_offer(&self, channel: Channel) -> Option<(Offer, Header)> {
        let queue = self.queues.get(&channel)?;
        let offer = queue.offer.filter(|_| matches!(queue.state, State::Offered(_)))?;
        Some((offer, queue.sends[0].1))
    }

    fn settle(&mut self, channel: Channel, offer: u64, kind: Kind) {
        let queue = self.queues.get_mut(&channel).expect("an offer has a queue");
        queue.state = State::Ready(kind);
        let lane = &mut self.lanes[queue.sends[0].1.signature.lane()];
        lane.payable.remove(&offer);
        lane.ready.push_back(channel);
        self.open_extras.remove(&(channel.group, offer));
    }

    fn play_first(&mut self, channel: Channel, terms: Terms<'_>) {
        let queue = self.queues.get_mut(&channel).expect("the channel has a queue");
        let (_, header) = queue.sends[0];
        let lane = &mut self.lanes[header.signature.lane()];
        let charge = |account: &mut Account| {
            account.charge(channel.tag.is_none(), header.total, terms.limits)
        };
        let Err(cap) = charge(terms.account) else {
            queue.state = State::Ready(Kind::Data);
            return lane.ready.push_back(channel);
        };
        self.last_offer += 1;
        let mut offer = Offer { kind: Kind::Offer, number: self.last_offer };
        if self.offers < OFFERS {
            self.offers += 1;
        } else {
            offer.kind = Kind::ExtraOffer;
            self.extra_offers += 1;
            self.open_extras.extend(channel.tag.map(|tag| ((channel.group, offer.number), tag)));
        }
        (queue.offer, queue.state) = (Some(offer), State::Offered(cap));
        if charge(&mut Account::default()).is_ok() {
            lane.payable.insert(offer.number, channel);
        }
        offer.send(header, terms);
    }
}

impl Offer {
    fn send(self, header: Header, terms: Terms<'_>) {
        terms.outbox.push(
            terms.dest,
            header.with_kind(self.kind),
            self.number.to_ne_bytes().into(),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;
    use crate::wire::{Collective, WINDOW};

    const LIMITS: Limits = Limits { message: u64::MAX, pending: 9, pending_bytes: 100 };

    #[derive(Default)]
    struct Sender(Backlog, Account, Outbox);

    impl Sender {
        fn with(&mut self, work: impl FnOnce(&mut Backlog, Terms<'_>)) {
            let Self(backlog, account, outbox) = self;
            work(backlog, Terms { dest: 1, account, limits: &LIMITS, outbox });
        }

        fn push(&mut self, id: OpId, signature: Signature, total: u64) {
            let header = Header::of_message(Kind::Data, signature, total);
            self.with(|backlog, terms| backlog.push(id, header, terms));
        }

        fn start(&mut self, id: OpId, tag: u32, total: u64) {
            self.push(id, Call::tagged(tag).signature, total);
        }

        fn send_all(&mut self) -> Vec<(OpId, Kind)> {
            let mut sent = Vec::new();
            for lane in 0..2 {
                while let Some((id, header)) = self.0.current(lane) {
                    sent.push((id, header.kind().unwrap()));
                    self.with(|backlog, terms| backlog.advance(lane, true, terms));
                }
            }
            sent
        }

        /// The tag and the number of the offer that answers a `Want`.
        fn wanted(&mut self, tag: u32, any_tag: bool) -> Option<(u32, u64)> {
            self.with(|backlog, terms| backlog.repeat_offer(tagged(tag), any_tag, terms));
            let offer = self.2.pop()?;
            Some((
                offer.header.signature.tag,
                u64::from_ne_bytes(offer.payload.try_into().unwrap()),
            ))
        }
    }

    fn tagged(tag: u32) -> Channel {
        Channel { group: 0, tag: Some(tag) }
    }

    #[test]
    fn a_held_send_holds_only_those_with_its_tag() {
        let mut sender = Sender::default();
        for (id, tag, total) in [(0, 7, 101), (1, 7, 1), (2, 8, 1)] {
            sender.start(id, tag, total);
        }
        assert_eq!(sender.send_all(), [(2, Kind::Data)]);
        assert_eq!(sender.2.kinds(), [(1, Kind::Offer)]);
        sender.0.grant(tagged(7), 1);
        assert_eq!(sender.send_all(), [(0, Kind::Granted), (1, Kind::Data)]);
        assert!(sender.0.is_empty());
    }

    #[test]
    fn a_group_that_fills_the_window_does_not_hold_up_another() {
        let mut sender = Sender::default();
        let of_group =
            |group| Signature { group, ..Call::collective(Collective::Barrier, 1).signature };
        sender.push(0, of_group(1), WINDOW - 4096);
        sender.push(1, of_group(2), 8);
        assert_eq!(sender.send_all(), [(0, Kind::Data)]);
        sender.0.grant(of_group(2).channel(), 1);
        assert_eq!(sender.send_all(), [(1, Kind::Granted)]);
    }

    #[test]
    fn a_grant_that_credit_overtook_does_not_reach_the_next_offer() {
        let mut sender = Sender::default();
        (0..3).for_each(|id| sender.start(id, 7, 100));
        assert_eq!(sender.send_all(), [(0, Kind::Data)]);
        sender.1 = Account::default();
        sender.0.pay(&mut sender.1, &LIMITS);
        assert_eq!(sender.send_all(), [(1, Kind::Data)]);
        sender.0.grant(tagged(7), 1);
        assert_eq!(sender.send_all(), []);
    }

    #[test]
    fn offers_past_the_bound_are_repeated_on_demand_until_they_are_drained() {
        let (mut sender, last) = (Sender::default(), OFFERS as u32);
        (0..=last).for_each(|tag| sender.start(tag.into(), tag, 101));
        assert_eq!(sender.2.kinds()[OFFERS - 1..], [(1, Kind::Offer), (1, Kind::ExtraOffer)]);
        assert!(sender.wanted(0, false).is_none());
        let (_, number) = sender.wanted(last, false).unwrap();
        assert_eq!(sender.wanted(0, true), Some((last, number)));
        sender.0.grant(tagged(last), number);
        assert_eq!(sender.wanted(0, true), None);
        assert_eq!(sender.send_all(), [(last.into(), Kind::Granted)]);
        assert_eq!(sender.2.kinds(), [(1, Kind::Drained)]);
    }
}
