//! What the world's peers send.

use std::collections::VecDeque;

use arbitrary::{Arbitrary, Unstructured};
use spmd_core::transport::Inbox;

use crate::forge::{self, Header, Report, SEGMENT, Signature};

/// The most segments of one message that are sent: more than a window.
const SEGMENTS: usize = 10;

/// What the current call expects.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hint {
    pub(crate) signature: Signature,
    /// Of the whole buffer.
    pub(crate) bytes: u64,
    pub(crate) size: u64,
}

#[derive(Arbitrary, Debug)]
pub(crate) struct Event {
    peer: u8,
    action: Action,
    /// Where the bytes are cut between two polls. With 0, the next event is in the same poll.
    cut: u8,
}

#[derive(Arbitrary, Debug)]
enum Action {
    /// A whole message that fits the call, and starts with these bytes.
    Fitting(Length, Bytes),
    /// The same from every peer.
    FromAll(Length, u8),
    /// Parts of these lengths, as gathers and scatters pack them.
    Bundle(Vec<Length>),
    Message {
        granted: bool,
        twist: Twist,
        total: Length,
        segments: u8,
        site: u8,
    },
    Offer(Twist, Length),
    /// A frame of any kind with no payload, such as an extra offer or a ping.
    Signal(u8, Twist, Length),
    Grant {
        offer: u8,
        bytes: Length,
    },
    Credit {
        messages: u8,
        bytes: Length,
        window: Length,
    },
    Hello([u64; 3]),
    Site(Bytes),
    Query,
    Moving,
    Report(Claims),
    Goodbye(Vec<(Twist, Bytes)>),
    Failure {
        kind: u8,
        culprit: u8,
        cause: Bytes,
        repeats: u8,
    },
    Raw {
        kind: u8,
        payload: Bytes,
    },
    /// Nothing comes for this many polls.
    Silence(u8),
    End(String),
}

/// A copy of a part of the input, which a transport cannot borrow. A drawn `Vec` is nearly always short.
#[derive(Debug)]
struct Bytes(Vec<u8>);

impl Arbitrary<'_> for Bytes {
    fn arbitrary(input: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        Ok(Self(input.arbitrary::<&[u8]>()?.to_vec()))
    }
}

#[derive(Arbitrary, Debug)]
struct Claims {
    call: Bytes,
    idle_micros: u64,
    obstacle: u8,
    waits_for: Vec<u8>,
    counts: Vec<[u8; 3]>,
    current: Option<Twist>,
    earlier: Vec<(Twist, Bytes)>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Length {
    /// The buffer, halved up to three times.
    Buffer(u8),
    Blocks(u8),
    Short(u8),
    Medium(u16),
    Any(u64),
}

/// How a signature differs from the call's.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Twist {
    None,
    PointToPoint(u8),
    Group(u64),
    Count(u64),
    Tag(u32),
    Sequence(i8),
    Element(u32),
    Collective(u8),
    Op(u8),
}

pub(crate) struct Peers {
    rank: usize,
    size: usize,
    hint: Hint,
    events: VecDeque<Event>,
    /// Bytes for the start of the next poll.
    held: Vec<(usize, Vec<u8>)>,
    silent_polls: u8,
}

impl Peers {
    pub(crate) fn new(rank: usize, size: usize, limits: [u64; 3], late: u8) -> Self {
        let punctual = (0..size).filter(|&peer| peer != rank && late >> peer & 1 == 0);
        let held = punctual.map(|peer| (peer, forge::hello(limits))).collect();
        Self { rank, size, hint: Hint::default(), events: VecDeque::new(), held, silent_polls: 0 }
    }

    pub(crate) fn cue(&mut self, hint: Hint, events: Vec<Event>) {
        self.hint = hint;
        self.events.extend(events);
    }

    /// Whether anything arrived.
    pub(crate) fn act(&mut self, inbox: &mut Inbox<'_>) -> bool {
        let mut arrived = !self.held.is_empty();
        for (peer, bytes) in self.held.drain(..) {
            let mut stream = &bytes[..];
            while !stream.is_empty() {
                assert_ne!(inbox.read(peer, &mut stream).unwrap(), 0);
            }
        }
        self.silent_polls = self.silent_polls.saturating_sub(1);
        while self.silent_polls == 0
            && let Some(Event { peer, action, cut }) = self.events.pop_front()
        {
            let peer = (self.rank + 1 + usize::from(peer) % (self.size - 1)) % self.size;
            let mut bytes = self.bytes(&action);
            match action {
                Action::Silence(polls) => self.silent_polls = polls % 32,
                Action::End(why) => inbox.ended(peer, why),
                Action::FromAll(..) => (0..self.size)
                    .filter(|&other| other != self.rank && other != peer)
                    .for_each(|other| inbox.bytes(other, &bytes)),
                _ => {}
            }
            arrived |= !bytes.is_empty();
            if cut > 0 {
                self.held.push((peer, bytes.split_off(bytes.len().min(cut.into()))));
            }
            inbox.bytes(peer, &bytes);
            if cut > 0 {
                break;
            }
        }
        arrived
    }

    fn bytes(&self, action: &Action) -> Vec<u8> {
        let header = |kind, twist: Twist, total| Header {
            total,
            signature: self.signature(twist),
            ..Header::new(kind)
        };
        let fitting =
            |total, start: &[u8]| message(header(forge::DATA, Twist::None, total), start, SEGMENTS);
        match *action {
            Action::Fitting(total, Bytes(ref start)) => fitting(self.length(total), start),
            Action::FromAll(total, first) => fitting(self.length(total), &[first]),
            Action::Bundle(ref parts) => {
                let mut bundle = Vec::new();
                for len in parts.iter().take(8).map(|&part| self.length(part)) {
                    bundle.extend(len.to_ne_bytes());
                    bundle.resize(bundle.len() + if len <= 4096 { len as usize } else { 0 }, 0);
                }
                message(header(forge::DATA, Twist::None, bundle.len() as u64), &bundle, 1)
            }
            Action::Message { granted, twist, total, segments, site } => {
                let kind = if granted { forge::GRANTED } else { forge::DATA };
                let header = Header { site, ..header(kind, twist, self.length(total)) };
                message(header, &[], usize::from(segments) % SEGMENTS + 1)
            }
            Action::Offer(twist, total) => {
                header(forge::OFFER, twist, self.length(total)).frame(&1_u64.to_ne_bytes())
            }
            Action::Signal(kind, twist, total) => {
                header(kind % 24, twist, self.length(total)).frame(&[])
            }
            Action::Grant { offer, bytes } => {
                let grant = header(forge::GRANT, Twist::None, self.length(bytes));
                grant.frame(&u64::from(offer).to_ne_bytes())
            }
            Action::Credit { messages, bytes, window } => {
                let credit =
                    (messages.into(), self.length(bytes) as u32, self.length(window) as u32);
                Header { credit, ..Header::new(forge::CREDIT) }.frame(&[])
            }
            Action::Hello(limits) => forge::hello(limits),
            Action::Site(Bytes(ref site)) => forge::site(site),
            Action::Query => Header::new(forge::QUERY).frame(&[]),
            Action::Moving => Header::new(forge::MOVING).frame(&[]),
            Action::Report(ref claims) => self.report(claims),
            Action::Goodbye(ref calls) => forge::goodbye(&self.records(calls)),
            Action::Failure { kind, culprit, cause: Bytes(ref cause), repeats } => {
                let cause = cause[..cause.len().min(64)].repeat(repeats.into());
                forge::failure(kind, u32::from(culprit).wrapping_sub(1), &cause)
            }
            Action::Raw { kind, payload: Bytes(ref payload) } => Header::new(kind).frame(payload),
            Action::Silence(_) | Action::End(_) => Vec::new(),
        }
    }

    fn report(&self, claims: &Claims) -> Vec<u8> {
        let current = claims.current.map(|twist| (self.signature(twist), &claims.call.0[..]));
        let report = Report {
            call: &claims.call.0,
            idle_micros: claims.idle_micros,
            obstacle: claims.obstacle % 6,
            waits_for: &claims.waits_for.iter().map(|rank| u32::from(rank % 7)).collect::<Vec<_>>(),
            counts: &claims.counts.iter().map(|count| count.map(u64::from)).collect::<Vec<_>>(),
            current: current.as_slice(),
            earlier: &self.records(&claims.earlier),
        };
        report.frame()
    }

    fn records<'s>(&self, calls: &'s [(Twist, Bytes)]) -> Vec<(Signature, &'s [u8])> {
        calls.iter().map(|(twist, site)| (self.signature(*twist), &site.0[..])).collect()
    }

    fn length(&self, length: Length) -> u64 {
        match length {
            Length::Buffer(halvings) => self.hint.bytes >> (halvings % 4),
            Length::Blocks(blocks) => self.hint.bytes / self.hint.size * u64::from(blocks % 4),
            Length::Short(len) => len.into(),
            Length::Medium(len) => len.into(),
            Length::Any(len) => len,
        }
    }

    fn signature(&self, twist: Twist) -> Signature {
        let mut signature = self.hint.signature;
        match twist {
            Twist::None => {}
            Twist::PointToPoint(tag) => (signature.collective, signature.tag) = (0, tag.into()),
            Twist::Group(group) => signature.group = group,
            Twist::Count(count) => signature.count = count,
            Twist::Tag(tag) => signature.tag = tag,
            Twist::Sequence(by) => signature.sequence = signature.sequence.wrapping_add(by as u64),
            Twist::Element(element) => signature.element = element,
            Twist::Collective(collective) => signature.collective = collective,
            Twist::Op(op) => signature.op = op,
        }
        signature
    }
}

/// Up to `most` segments of a message that is zeros after `start`.
fn message(header: Header, start: &[u8], most: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for offset in (0..header.total.max(1)).step_by(SEGMENT).take(most) {
        let len = (header.total - offset).min(SEGMENT as u64) as usize;
        bytes.extend(header.announcing(len as u32));
        let end = bytes.len() + len;
        bytes.extend(if offset == 0 { start } else { &[] });
        bytes.resize(end, 0);
    }
    bytes
}
