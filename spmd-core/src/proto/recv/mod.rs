//! The receiving side: matches each message with the oldest posted receive that wants it, or holds
//! it in the unexpected queue. No posted receive ever matches a message that is held.

mod inbound;
mod index;
mod op;
mod sink;
mod unexpected;

use inbound::{Inbound, Link, Route};
use index::Key;
pub(crate) use index::Pattern;
use op::Fit;
pub(crate) use op::{Length, RecvOp};
pub(crate) use sink::{Append, Combine, Side, Sink};
pub(super) use unexpected::Unexpected;

use super::call::Call;
use super::outbox::Outbox;
use super::peers::PerPeer;
use super::send::OpId;
use super::sites::Sites;
use crate::error::{Error, Result};
use crate::transport::Payload;
use crate::wire::{Credit, Element, Header, Kind, Limits, Signature};

/// The receives that are under way. Their owner keeps them, because they borrow its buffers.
pub(crate) trait Posted {
    /// The oldest receive on the signature's channel that is [posted for](RecvOp::is_posted_for)
    /// that source. A collective's receive so meets the frames of any other call of its group,
    /// which then show as a mismatch.
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId>;
    /// A receive that a frame is about to move on, and its call.
    fn get(&mut self, id: OpId) -> Option<(&Call, &mut RecvOp<'static>)>;
    /// More has come of a message that the latest probe is going to find.
    fn probe_has_moved(&mut self);
    /// False if frames from that rank would only be held, and the call can go on without them.
    fn awaits(&self, source: usize) -> bool;
}

pub(crate) struct Matcher {
    rank: usize,
    limits: Limits,
    peers: PerPeer<Inbound>,
    unexpected: Unexpected,
    /// The peers whose extra offers this rank may have dropped.
    overflowing: Vec<usize>,
    /// The latest probe, and an extra offer that it matches.
    probe: Option<Pattern>,
    sighting: Option<Found>,
}

/// A message that a probe has found.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    /// A rank of the whole world.
    pub(crate) source: usize,
    pub(crate) tag: u32,
    pub(crate) bytes: u64,
}

/// Why the world must fail.
pub(super) enum Fault {
    /// This frame from that rank belongs to a collective that is unlike this rank's.
    Mismatch(usize, Box<Header>),
    Other(Error),
}

impl Matcher {
    pub(super) fn new(rank: usize, size: usize, limits: Limits) -> Self {
        let (unexpected, overflowing, probe, sighting) = Default::default();
        Self { rank, limits, peers: PerPeer::new(size), unexpected, overflowing, probe, sighting }
    }

    #[inline]
    pub(super) fn unexpected(&self) -> &Unexpected {
        &self.unexpected
    }

    /// Gives a message of one frame to its receive by `feed`, if nothing else is under way from its
    /// sender and all is in order. With `None`, nothing has changed.
    #[inline(always)]
    pub(super) fn take_at_once<R>(
        &mut self,
        (from, header): (usize, &Header),
        posted: &mut impl Posted,
        outbox: &mut Outbox,
        feed: impl FnOnce(&mut RecvOp<'_>) -> R,
    ) -> Option<R> {
        let peer = self.peers.get_mut(from)?;
        if peer.is_busy() || self.sighting.is_some() {
            return None;
        }
        let id = posted.find(from, &header.signature)?;
        let (call, op) = posted.get(id)?;
        if !op.fits(call, header) {
            return None;
        }
        peer.admit_taken(header, &self.limits)?;
        op.take(from, header);
        let fed = feed(op);
        if peer.should_credit(&self.limits, false) {
            outbox.signal(from, Kind::Credit);
        }
        Some(fed)
    }

    /// Checks a segment or an offer, and charges its sender.
    #[inline(always)]
    pub(super) fn admit(&mut self, from: usize, header: &Header) -> Result<()> {
        let link = Link { from, rank: self.rank, limits: &self.limits };
        if !header.is_segment() {
            return self.peers.at(from).admit_offer(link, header);
        }
        if self.sighting.is_some() && self.probe.is_some_and(|p| p.matches(from, &header.signature))
        {
            self.sighting.take_if(|seen| (seen.source, seen.tag) == (from, header.signature.tag));
        }
        self.peers.at(from).admit_segment(link, header)
    }

    /// The receive that takes an admitted segment, if there is one.
    #[inline(always)]
    pub(super) fn route(
        &mut self,
        (from, header): (usize, &Header),
        posted: &mut impl Posted,
        sites: &Sites,
        outbox: &mut Outbox,
    ) -> Result<Option<OpId>, Fault> {
        let (peer, signature) = (self.peers.at(from), &header.signature);
        let (id, first) = match peer.route(signature) {
            Route::Unmatched => match pair(self.rank, (from, header), posted, sites)? {
                Some(id) => (id, true),
                None => return Ok(None),
            },
            Route::Granted(id) => {
                if let Some((_, op)) = posted.get(id) {
                    op.take(from, header);
                }
                (id, true)
            }
            Route::To(id) => (id, false),
            Route::AfterOffer | Route::Held => return Ok(None),
        };
        peer.set_route(signature, Route::To(id));
        if header.is(Kind::Granted) {
            peer.stream(header.len);
        }
        peer.took(header, first);
        if peer.should_credit(&self.limits, false) {
            outbox.signal(from, Kind::Credit);
        }
        Ok(Some(id))
    }

    /// The receive to which a claimed segment goes.
    #[inline]
    pub(super) fn claimant(&self, from: usize, header: &Header) -> Option<OpId> {
        match self.peers.get(from)?.route(&header.signature) {
            Route::To(id) => Some(id),
            _ => None,
        }
    }

    /// Holds a segment that no receive takes.
    pub(super) fn hold(&mut self, from: usize, header: &Header, payload: Payload) {
        let peer = self.peers.at(from);
        match peer.route(&header.signature) {
            Route::AfterOffer => self.unexpected.replace_last(from, header, payload),
            _ => self.unexpected.push(from, header, payload),
        }
        peer.set_route(&header.signature, Route::Held);
    }

    /// Grants an admitted offer, holds it, or drops it.
    pub(super) fn offered(
        &mut self,
        (from, header, payload): (usize, &Header, Payload),
        posted: &mut impl Posted,
        sites: &Sites,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        if header.is(Kind::ExtraOffer) && !self.overflowing.contains(&from) {
            self.overflowing.push(from);
        }
        let peer = self.peers.at(from);
        if peer.should_credit(&self.limits, true) {
            outbox.signal(from, Kind::Credit);
        }
        // A `Want` can cross the extra offer that it asks for, which then comes twice.
        if peer.has_offer(&header.signature) {
            return Ok(());
        }
        if let Some(id) = pair(self.rank, (from, header), posted, sites)? {
            self.grant((from, header, &payload), id, outbox);
        } else if header.is(Kind::Offer) {
            peer.keep_offer(header, None);
            self.unexpected.push(from, header, payload);
        } else if self.is_probed(from, &header.signature) {
            self.sighting.get_or_insert(Found::of(from, header));
        }
        Ok(())
    }

    /// Posts a new receive, and gives it what has arrived for it.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        id: OpId,
        call: &Call,
        op: &mut RecvOp<'_>,
        sites: &Sites,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        op.post();
        if self.unexpected.is_empty() && self.overflowing.is_empty() {
            return Ok(());
        }
        self.take_held(id, call, op, sites, outbox)
    }

    /// Starts a probe, which lasts until the next one.
    pub(super) fn begin_probe(&mut self, pattern: Pattern, outbox: &mut Outbox) {
        if self.probe.replace(pattern) != Some(pattern) {
            self.sighting = None;
        }
        if !self.overflowing.is_empty() && self.probed().is_none() {
            let signature =
                Signature::of_message(pattern.group, pattern.tag.unwrap_or(0), Element::BYTE);
            let any_tag = pattern.tag.is_none();
            self.want(pattern.source, &signature, any_tag, outbox);
        }
    }

    /// What the latest probe finds now.
    pub(super) fn probed(&mut self) -> Option<Found> {
        let key = self.unexpected.find(self.probe?);
        let held =
            key.and_then(|key| Some(Found::of(key.source as usize, self.unexpected.first(key)?)));
        held.or(self.sighting)
    }

    pub(super) fn is_probed(&self, from: usize, signature: &Signature) -> bool {
        self.probe.is_some_and(|pattern| pattern.matches(from, signature))
    }

    /// Makes a segment of a message that was received whole the next frame from its source again.
    #[cfg(feature = "serde")]
    pub(super) fn restore(&mut self, source: usize, header: &Header, payload: Payload) {
        self.unexpected.restore(source, header, payload);
    }

    pub(super) fn drained(&mut self, peer: usize) {
        self.overflowing.retain(|&other| other != peer);
    }

    pub(super) fn is_busy_with(&self, peer: usize) -> bool {
        self.peers.get(peer).is_some_and(Inbound::is_busy)
    }

    /// The credit for a frame to `dest` to carry.
    #[inline(always)]
    pub(super) fn credit(&mut self, dest: usize) -> Credit {
        match self.peers.get_mut(dest) {
            Some(peer) => peer.credit(),
            None => Credit::default(),
        }
    }

    /// The payload of a `Credit` frame for `dest`, unless nothing is owed any more.
    pub(super) fn credit_payload(&mut self, dest: usize) -> Option<Vec<u8>> {
        let streamed = self.peers.at(dest).credit_frame()?;
        Some(if streamed == 0 { Vec::new() } else { streamed.to_ne_bytes().into() })
    }

    #[inline]
    pub(super) fn count_frame(&mut self, from: usize) {
        self.peers.at(from).count_frame();
    }

    pub(super) fn frames(&self, peer: usize) -> u64 {
        self.peers.get(peer).map_or(0, Inbound::frames)
    }

    fn take_held(
        &mut self,
        id: OpId,
        call: &Call,
        op: &mut RecvOp<'_>,
        sites: &Sites,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        let signature = call.signature;
        let pattern =
            Pattern { group: signature.group, source: op.source(), tag: Some(signature.tag) };
        let key = match op.source() {
            Some(source) => Some(Key::new(source, &signature)),
            None => self.unexpected.find(pattern),
        };
        let mut first = true;
        while let Some(key) = key
            && let Some(&header) = self.unexpected.first(key)
        {
            let source = key.source as usize;
            if first && !taken(op.meet(call, self.rank, (source, &header), sites), source, &header)?
            {
                return Ok(());
            }
            let Some(payload) = self.unexpected.pop(key) else { break };
            let peer = self.peers.at(source);
            if header.is_offer() {
                match peer.route(&signature) == Route::AfterOffer && !peer.has_offer(&signature) {
                    // Credit has paid for it since, and its first segment is half read.
                    true => peer.set_route(&signature, Route::Granted(id)),
                    false => self.grant((source, &header, &payload), id, outbox),
                }
                return Ok(());
            }
            payload.read(|bytes| op.feed(bytes));
            peer.took(&header, std::mem::take(&mut first));
            if peer.should_credit(&self.limits, self.overflowing.contains(&source)) {
                outbox.signal(source, Kind::Credit);
            }
            if op.is_done() {
                return Ok(());
            }
        }
        match op.source() {
            Some(source) if !first => self.peers.at(source).set_route(&signature, Route::To(id)),
            source => {
                // A probe must not show the message that this receive is about to be offered.
                self.sighting.take_if(|seen| seen.tag == signature.tag);
                self.want(source, &signature, false, outbox);
            }
        }
        Ok(())
    }

    fn grant(
        &mut self,
        (from, offer, number): (usize, &Header, &Payload),
        id: OpId,
        outbox: &mut Outbox,
    ) {
        self.sighting.take_if(|seen| (seen.source, seen.tag) == (from, offer.signature.tag));
        self.peers.at(from).keep_offer(offer, Some(id));
        let grant = Header::of_message(Kind::Grant, offer.signature, 0);
        outbox.push(from, grant, number.read(<[u8]>::to_vec));
    }

    /// Asks `source`, or all peers, for an offer that this rank may have dropped.
    fn want(
        &self,
        source: Option<usize>,
        signature: &Signature,
        any_tag: bool,
        outbox: &mut Outbox,
    ) {
        for &peer in &self.overflowing {
            if source.is_none_or(|source| source == peer) {
                let payload = if any_tag { vec![1] } else { Vec::new() };
                outbox.push(peer, Header::of_message(Kind::Want, *signature, 0), payload);
            }
        }
    }
}

impl Found {
    fn of(source: usize, header: &Header) -> Self {
        Self { source, tag: header.signature.tag, bytes: header.total }
    }
}

/// The oldest posted receive that takes a new message. Those before it have refused it.
#[inline(always)]
fn pair(
    rank: usize,
    (from, header): (usize, &Header),
    posted: &mut impl Posted,
    sites: &Sites,
) -> Result<Option<OpId>, Fault> {
    while let Some(id) = posted.find(from, &header.signature)
        && let Some((call, op)) = posted.get(id)
    {
        if taken(op.meet(call, rank, (from, header), sites), from, header)? {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

#[inline(always)]
fn taken(fit: Fit, source: usize, header: &Header) -> Result<bool, Fault> {
    match fit {
        Fit::Taken => Ok(true),
        Fit::Refused => Ok(false),
        Fit::Mismatch => Err(Fault::Mismatch(source, Box::new(*header))),
        Fit::Broken(error) => Err(Fault::Other(error)),
    }
}
