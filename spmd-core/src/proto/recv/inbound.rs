//! What one peer has under way to this rank. Nothing that it sends is trusted before it has passed
//! here.

use std::fmt::Display;

use rustc_hash::FxHashMap;

use crate::error::{Error, ErrorKind, Result};
use crate::proto::credit::Account;
use crate::proto::send::{OFFERS, OpId};
use crate::wire::{Channel, Credit, FRAME_COST, Header, Kind, Limits, SEGMENT, Signature};

#[derive(Default)]
pub(super) struct Inbound {
    /// What the peer has used of this rank's limits.
    spent: Account,
    /// The part of that which the program has taken, and which has not been returned yet.
    owed: Account,
    /// What is owed of the window for granted messages.
    streamed: u64,
    /// Whether a `Credit` frame is in the outbox.
    credit_due: bool,
    /// By [`Signature::lane`].
    lanes: [Lane; 2],
    /// The offers that are held or granted.
    offers: FxHashMap<Channel, Offer>,
    held_offers: usize,
    /// How many frames that can end a wait have come whole.
    frames: u64,
}

/// The message whose segments are coming in.
#[derive(Default)]
struct Lane {
    /// The header of its first segment, while more are missing.
    first: Option<Header>,
    missing: u64,
    route: Route,
}

/// Where the segment that was last admitted goes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Route {
    /// It begins a message, so a posted receive may match it.
    #[default]
    Unmatched,
    /// It begins a message whose offer is in the unexpected queue.
    AfterOffer,
    /// It begins the message that this receive asked for.
    Granted(OpId),
    Held,
    To(OpId),
}

struct Offer {
    signature: Signature,
    total: u64,
    /// The receive that has granted it. If there is none, the unexpected queue holds it.
    taker: Option<OpId>,
}

/// The two ends of a link, and the receiver's limits.
#[derive(Clone, Copy)]
pub(super) struct Link<'a> {
    pub(super) from: usize,
    pub(super) rank: usize,
    pub(super) limits: &'a Limits,
}

impl Inbound {
    #[inline(always)]
    pub(super) fn admit_segment(&mut self, link: Link<'_>, header: &Header) -> Result<()> {
        let lane = header.signature.lane();
        let terms = |h: &Header| (h.signature, h.total, h.is(Kind::Granted));
        let missing = match &self.lanes[lane] {
            Lane { first: None, .. } => self.admit_message(link, header).map(|()| header.total)?,
            Lane { first: Some(first), missing, .. } if terms(first) == terms(header) => *missing,
            _ => return Err(Error::protocol(link.from, "a message in the middle of another")),
        };
        let len = u64::from(header.len);
        if len != missing.min(SEGMENT as u64) {
            return Err(Error::protocol(link.from, "a segment of the wrong length"));
        }
        let lane = &mut self.lanes[lane];
        if missing > len || lane.first.is_some() {
            (lane.first, lane.missing) = ((missing > len).then_some(*header), missing - len);
        }
        Ok(())
    }

    /// Charges for a message of one frame that a receive takes at once, and owes its credit.
    #[inline(always)]
    pub(super) fn admit_taken(&mut self, header: &Header, limits: &Limits) -> Option<()> {
        let (len, is_collective) = (u64::from(header.len), header.signature.is_collective());
        if !is_collective && len > limits.message {
            return None;
        }
        self.spent.charge(is_collective, len, limits).ok()?;
        self.took(header, true);
        self.count_frame();
        Some(())
    }

    pub(super) fn admit_offer(&mut self, link: Link<'_>, header: &Header) -> Result<()> {
        link.check_length(header)?;
        let arriving = self.lanes[header.signature.lane()].first;
        let repeated = header.is(Kind::Offer) && self.has_offer(&header.signature);
        let misplaced =
            arriving.is_some_and(|first| first.signature.channel() == header.signature.channel());
        if repeated || misplaced || header.len as usize != size_of::<u64>() {
            return Err(Error::protocol(link.from, "an offer out of place"));
        }
        if header.is(Kind::Offer) && self.held_offers == OFFERS {
            return Err(link.overrun("limit on offers"));
        }
        Ok(())
    }

    pub(super) fn has_offer(&self, signature: &Signature) -> bool {
        self.offers.contains_key(&signature.channel())
    }

    /// Notes an offer that a receive has granted, or with no `taker`, one that is held.
    pub(super) fn keep_offer(&mut self, header: &Header, taker: Option<OpId>) {
        let offer = Offer { signature: header.signature, total: header.total, taker };
        let was_held = self.offers.insert(header.signature.channel(), offer).is_some();
        self.held_offers = self.held_offers + usize::from(taker.is_none()) - usize::from(was_held);
    }

    #[inline]
    pub(super) fn route(&self, signature: &Signature) -> Route {
        self.lanes[signature.lane()].route
    }

    #[inline]
    pub(super) fn set_route(&mut self, signature: &Signature, route: Route) {
        self.lanes[signature.lane()].route = route;
    }

    /// Whether a message has begun or been offered, and has not come whole.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| lane.first.is_some()) || !self.offers.is_empty()
    }

    /// A receive has taken a segment, so its credit is owed.
    #[inline]
    pub(super) fn took(&mut self, header: &Header, first: bool) {
        match (header.is(Kind::Data), header.signature.is_collective()) {
            (true, true) => self.owed.add_frame(header.len.into()),
            (true, false) => self.owed.add_segment(header.len.into(), first),
            (false, _) => {}
        }
    }

    /// Whether to put a `Credit` frame in the outbox now. A sender that has run out gets it at once.
    #[inline(always)]
    pub(super) fn should_credit(&mut self, limits: &Limits, sender_waits: bool) -> bool {
        let urgent = (sender_waits || !self.offers.is_empty()) && !self.owed.is_empty();
        let worthwhile = self.owed.is_a_batch(limits) || self.streamed >= SEGMENT as u64;
        (urgent || worthwhile) && !std::mem::replace(&mut self.credit_due, true)
    }

    /// As much of what is owed as one header carries.
    #[inline(always)]
    pub(super) fn credit(&mut self) -> Credit {
        if self.owed.is_empty() {
            return Credit::default();
        }
        let credit = self.owed.withdraw();
        self.spent.subtract(credit);
        credit
    }

    /// What a `Credit` frame that is about to go returns of the window for granted messages, or
    /// `None` if nothing at all is owed.
    pub(super) fn credit_frame(&mut self) -> Option<u64> {
        self.credit_due = false;
        (self.streamed > 0 || !self.owed.is_empty()).then(|| std::mem::take(&mut self.streamed))
    }

    /// A segment of a granted message goes straight to its receive, so its window is owed at once.
    #[inline]
    pub(super) fn stream(&mut self, len: u32) {
        self.streamed += u64::from(len) + FRAME_COST;
    }

    #[inline]
    pub(super) fn count_frame(&mut self) {
        self.frames += 1;
    }

    pub(super) fn frames(&self) -> u64 {
        self.frames
    }

    /// The first segment of a message. After an offer, it must be the message that was offered.
    #[inline(always)]
    fn admit_message(&mut self, link: Link<'_>, header: &Header) -> Result<()> {
        let signature = &header.signature;
        link.check_length(header)?;
        let offered = !self.offers.is_empty();
        let route = if offered { self.settle_offer(link, header)? } else { Route::Unmatched };
        self.set_route(signature, route);
        match (header.is(Kind::Granted), route) {
            (true, Route::Granted(_)) => Ok(()),
            (true, _) => Err(link.overrun("limits")),
            (false, _) => {
                match self.spent.charge(signature.is_collective(), header.total, link.limits) {
                    Ok(()) => Ok(()),
                    Err(_) if signature.is_collective() => {
                        Err(link.overrun("window for collectives"))
                    }
                    Err(cap) => Err(link.overrun(cap)),
                }
            }
        }
    }

    #[inline(never)]
    fn settle_offer(&mut self, link: Link<'_>, header: &Header) -> Result<Route> {
        match self.offers.remove(&header.signature.channel()) {
            None => Ok(Route::Unmatched),
            Some(offer) if (offer.signature, offer.total) != (header.signature, header.total) => {
                Err(Error::protocol(link.from, "another message than it offered"))
            }
            Some(Offer { taker: Some(id), .. }) => Ok(Route::Granted(id)),
            Some(_) => {
                self.held_offers -= 1;
                Ok(Route::AfterOffer)
            }
        }
    }
}

impl Link<'_> {
    #[inline(always)]
    fn check_length(self, header: &Header) -> Result<()> {
        if header.total > self.limits.message && !header.signature.is_collective() {
            return Err(Error::too_large(self.from, header.total, self.rank, self.limits.message));
        }
        Ok(())
    }

    #[cold]
    fn overrun(self, limit: impl Display) -> Error {
        let Self { from, rank, .. } = self;
        let message = format!(
            "rank {from} ignored the {limit} of rank {rank}; check that every rank runs the same program"
        );
        Error::blaming(from, ErrorKind::PendingCap, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;

    const LIMITS: Limits = Limits { message: u64::MAX, pending: 640, pending_bytes: 1 << 30 };
    const LINK: Link<'_> = Link { from: 1, rank: 0, limits: &LIMITS };

    fn header(kind: Kind, tag: u32, total: usize, len: usize) -> Header {
        let mut header = Header::of_message(kind, Call::tagged(tag).signature, total as u64);
        header.len = len as u32;
        header
    }

    #[test]
    fn a_collective_may_come_in_the_middle_of_a_message_but_another_message_may_not() {
        let (mut inbound, mut collective) = (Inbound::default(), header(Kind::Data, 0, 8, 8));
        collective.signature.collective = 1;
        inbound.admit_segment(LINK, &header(Kind::Data, 0, SEGMENT + 1, SEGMENT)).unwrap();
        inbound.admit_segment(LINK, &collective).unwrap();
        assert!(inbound.admit_segment(LINK, &header(Kind::Data, 1, 1, 1)).is_err());
        inbound.admit_segment(LINK, &header(Kind::Data, 0, SEGMENT + 1, 1)).unwrap();
        assert!(!inbound.is_busy());
    }

    #[test]
    fn held_offers_are_bounded() {
        let mut inbound = Inbound::default();
        (0..OFFERS as u32)
            .for_each(|tag| inbound.keep_offer(&header(Kind::Offer, tag, 1, 0), None));
        let one_more = header(Kind::Offer, u32::MAX, 1, 8);
        assert!(inbound.admit_offer(LINK, &one_more).is_err());
        inbound.keep_offer(&header(Kind::Offer, 0, 1, 0), Some(7));
        inbound.admit_offer(LINK, &one_more).unwrap();
    }

    #[test]
    fn credit_waits_for_a_batch_unless_the_sender_has_run_out() {
        let (mut inbound, message) = (Inbound::default(), header(Kind::Data, 0, 0, 0));
        let mut take = |sender_waits| {
            inbound.admit_segment(LINK, &message).unwrap();
            inbound.took(&message, true);
            inbound.should_credit(&LIMITS, sender_waits).then(|| {
                inbound.credit_frame();
                inbound.credit().messages
            })
        };
        assert_eq!(std::iter::repeat_with(|| take(false)).flatten().next(), Some(11));
        assert_eq!(take(true), Some(1));
    }
}
