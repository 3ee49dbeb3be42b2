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

use super::outbox::Outbox;
use super::peers::PerPeer;
use super::send::OpId;
use crate::error::{Error, Result};
use crate::transport::Payload;
use crate::wire::{Credit, Header, Kind, Limits, Signature};

/// The receives that are under way. Their owner keeps them, because they borrow its buffers.
pub(crate) trait Posted {
    /// The oldest receive that [matches](RecvOp::matches) a message.
    fn find(&mut self, source: usize, signature: &Signature) -> Option<OpId>;
    /// Collectives and point-to-point calls number their receives apart.
    fn get(&mut self, collective: bool, id: OpId) -> Option<(&mut RecvOp, Sink<'_>)>;
    /// False if frames from that rank would only be held, and the call can go on without them.
    fn awaits(&self, _source: usize) -> bool {
        true
    }
}

/// No receives.
impl Posted for () {
    fn find(&mut self, _: usize, _: &Signature) -> Option<OpId> {
        None
    }

    fn get(&mut self, _: bool, _: OpId) -> Option<(&mut RecvOp, Sink<'_>)> {
        None
    }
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
    pub(super) fn limits(&self) -> &Limits {
        &self.limits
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
        feed: impl FnOnce(&mut RecvOp, Sink<'_>) -> R,
    ) -> Option<R> {
        let peer = self.peers.get_mut(from)?;
        (!peer.is_busy() && self.sighting.is_none()).then_some(())?;
        let id = posted.find(from, &header.signature)?;
        let (op, sink) = posted.get(header.signature.is_collective(), id)?;
        op.fits(header).then_some(())?;
        peer.admit_taken(header, &self.limits)?;
        op.take(from, header);
        let fed = feed(op, sink);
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
        from: usize,
        header: &Header,
        posted: &mut impl Posted,
        outbox: &mut Outbox,
    ) -> Result<Option<OpId>, Fault> {
        let (peer, signature) = (self.peers.at(from), &header.signature);
        let (id, first) = match peer.route(signature) {
            Route::Unmatched => match pair(self.rank, from, header, posted)? {
                Some(id) => (id, true),
                None => return Ok(None),
            },
            Route::Granted(id) => {
                posted.get(false, id).map(|(op, _)| op.meet(self.rank, from, header));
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
        if let Some(id) = pair(self.rank, from, header, posted)? {
            self.grant(from, header, id, outbox);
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
        (id, op, sink): (OpId, &mut RecvOp, Sink<'_>),
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        op.post();
        if self.unexpected.is_empty() && self.overflowing.is_empty() {
            return Ok(());
        }
        self.take_held(id, op, sink, outbox)
    }

    /// Starts a probe, which lasts until the next one.
    pub(super) fn begin_probe(&mut self, pattern: Pattern, outbox: &mut Outbox) {
        if self.probe.replace(pattern) != Some(pattern) {
            self.sighting = None;
        }
        if !self.overflowing.is_empty() && self.probed().is_none() {
            self.want(pattern, outbox);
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
    #[inline]
    pub(super) fn credit(&mut self, dest: usize) -> Credit {
        self.peers.get_mut(dest).map(Inbound::credit).unwrap_or_default()
    }

    /// A `Credit` frame for `dest`, unless nothing is owed any more.
    pub(super) fn credit_frame(&mut self, dest: usize) -> Option<Header> {
        let mut header = Header::new(Kind::Credit);
        header.total = self.peers.at(dest).credit_frame()?;
        Some(header)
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
        op: &mut RecvOp,
        mut sink: Sink<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        let signature = op.call().signature;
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
            if first && !taken(op.meet(self.rank, source, &header), source, &header)? {
                return Ok(());
            }
            let payload = self.unexpected.pop(key);
            let peer = self.peers.at(source);
            if header.is_offer() {
                match peer.route(&signature) == Route::AfterOffer && !peer.has_offer(&signature) {
                    // Credit has paid for it since, and its first segment is half read.
                    true => peer.set_route(&signature, Route::Granted(id)),
                    false => self.grant(source, &header, id, outbox),
                }
                return Ok(());
            }
            payload.inspect(|payload| payload.read(|bytes| op.feed(sink.reborrow(), bytes)));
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
            _ if !signature.is_collective() => self.want(pattern, outbox),
            _ => {}
        }
        Ok(())
    }

    fn grant(&mut self, from: usize, offer: &Header, id: OpId, outbox: &mut Outbox) {
        self.sighting.take_if(|seen| (seen.source, seen.tag) == (from, offer.signature.tag));
        self.peers.at(from).keep_offer(offer, Some(id));
        outbox.push(from, Header::of_message(Kind::Grant, offer.signature, 0), Vec::new());
    }

    /// Asks the peers whose offers may have been dropped for one that fits the pattern.
    fn want(&self, pattern: Pattern, outbox: &mut Outbox) {
        let mut want = Header::new(Kind::Want);
        let Signature { group, tag, count, .. } = &mut want.signature;
        (*group, *tag, *count) =
            (pattern.group, pattern.tag.unwrap_or(0), pattern.tag.is_some().into());
        for &peer in &self.overflowing {
            if pattern.source.is_none_or(|source| source == peer) {
                outbox.push(peer, want, Vec::new());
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
    from: usize,
    header: &Header,
    posted: &mut impl Posted,
) -> Result<Option<OpId>, Fault> {
    while let Some(id) = posted.find(from, &header.signature)
        && let Some((op, _)) = posted.get(header.signature.is_collective(), id)
    {
        if taken(op.meet(rank, from, header), from, header)? {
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
