//! The payloads of control frames. Decoding gives `None` for any nonsense.

use std::fmt::{self, Display};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use spmd_codec::MAX_SITE;
pub(crate) use spmd_codec::site;

use super::VERSION;
use super::codec::{Reader, Writer};
use super::header::Limits;
use super::signature::Signature;
use crate::error::{Error, ErrorKind};
use crate::placement::Place;

/// The longest description of a call.
const MAX_CALL: usize = 540;
/// The longest description of an element type.
const MAX_ELEMENT: usize = 120;
/// The most groups of which a report says how far their collectives have got.
pub(crate) const MAX_GROUPS: usize = 256;
/// The longest cause of a failure.
const MAX_CAUSE: usize = 8 << 10;
const NOBODY: u32 = u32::MAX;

/// A kind of error travels as its place in this list.
const KINDS: [ErrorKind; 12] = {
    use ErrorKind::*;
    [
        InvalidArgument,
        TooLarge,
        Mismatch,
        Left,
        Failed,
        Lost,
        Timeout,
        Deadlock,
        PendingCap,
        Protocol,
        Rejected,
        Io,
    ]
};

/// What a rank tells the others when it starts.
#[derive(Clone, Copy)]
pub(crate) struct Hello {
    pub(crate) limits: Limits,
    pub(crate) place: Place,
    pub(crate) program: Program,
    pub(crate) recoverable: bool,
}

/// What decides how the source lines of two ranks are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Program {
    /// A hash of the executable's name.
    pub(crate) name: u64,
    pub(crate) is_strict: bool,
}

/// A rank's last words.
pub(crate) struct Goodbye {
    /// How many collectives of the whole world it has begun.
    pub(crate) begun: u64,
    /// Its latest collectives that others may not have made.
    pub(crate) last_calls: Vec<Record>,
}

/// A collective call, and where the program made it.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) signature: Signature,
    pub(crate) site: Site,
}

/// What a signature has only as hashes, in words.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub(crate) line: String,
    pub(crate) element: String,
}

/// What a rank says about itself when it is asked what it waits for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Report {
    /// The call that it is in, in words.
    pub(crate) call: String,
    /// The time since that call last moved.
    pub(crate) idle: Duration,
    pub(crate) obstacle: Obstacle,
    /// The ranks from which a frame may move the call on.
    pub(crate) waits_for: Vec<u32>,
    /// The ranks from which a frame may move on a collective that the call does not wait for.
    pub(crate) background: Vec<u32>,
    /// In rank order, for the peers that it has dealt with.
    pub(crate) counts: Vec<FrameCounts>,
    /// The collective that it is in.
    pub(crate) current: Option<Record>,
    /// Its other collectives that others may not have made.
    pub(crate) earlier: Vec<Record>,
    /// The call cannot return before a message has passed between this rank and each of these.
    pub(crate) partners: Vec<u32>,
    /// The call cannot return before each of these has entered the current collective.
    pub(crate) needs: Vec<u32>,
    /// For some of its groups: the id, and how many collectives it has begun there.
    pub(crate) begun: Vec<[u64; 2]>,
    /// A rank that has left, and from which the call would have taken a message.
    pub(crate) leaver: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// Only a frame from a rank that it waits for can end the wait.
    #[default]
    Peers,
    /// The wait may end by itself: a link is draining, or a peer is starting.
    Transient,
    /// The rank is in a call that returns whether or not anything comes.
    Polling,
    /// As `Peers`, and a send is held by this limit of that rank.
    Limit(u32, Cap),
}

/// The limit that a message would overrun, and its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cap {
    Messages(u64),
    Bytes(u64),
}

/// How many frames that can end a wait a rank has sent to a peer, and taken from it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FrameCounts {
    pub(crate) peer: u64,
    /// `u64::MAX` if more are going to follow whatever the ranks do.
    pub(crate) sent: u64,
    pub(crate) taken: u64,
}

/// The longest payload of a control frame in a world of that size.
pub(crate) fn max_control(size: usize) -> usize {
    (28 << 10) + size * (size_of::<FrameCounts>() + 4 * size_of::<u32>())
}

impl Hello {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.put(VERSION).put(self.limits);
        out.list(self.place.host.as_slice()).list(self.place.cores.as_slice());
        out.list(self.place.window.as_slice());
        out.put(self.program.name).put([self.program.is_strict, self.recoverable].map(u8::from));
        out.into_bytes()
    }

    /// Whether the peer that sent these bytes has this rank's version and byte order.
    pub(crate) fn is_compatible(bytes: &[u8]) -> bool {
        bytes.starts_with(&VERSION.to_ne_bytes())
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Reader::new(bytes.strip_prefix(&VERSION.to_ne_bytes())?);
        let limits = input.get()?;
        let (host, cores) = (input.list()?.pop(), input.list()?.pop());
        let place = Place { host, cores, window: input.list()?.pop() };
        let program = Program { name: input.get()?, is_strict: input.get::<u8>()? != 0 };
        Some(Self { limits, place, program, recoverable: input.get::<u8>()? != 0 })
            .filter(|_| input.is_empty())
    }
}

impl Site {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.put(&mut out);
        out.into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Reader::new(bytes);
        Self::get(input).filter(|_| input.is_empty())
    }

    fn put(&self, out: &mut Writer) {
        out.text(&self.line, MAX_SITE).text(&self.element, MAX_ELEMENT);
    }

    fn get(input: &mut Reader<'_>) -> Option<Self> {
        Some(Self { line: input.text(MAX_SITE)?, element: input.text(MAX_ELEMENT)? })
    }
}

/// Reads as `all_reduce(Sum) on 3 f64 at src/main.rs:7`.
impl Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { signature, site } = self;
        write!(f, "{} at {}", signature.describe(|| site.element.clone()), site.line)
    }
}

impl Report {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (code, dest, limit): (u8, u32, u64) = match self.obstacle {
            Obstacle::Peers => (0, 0, 0),
            Obstacle::Transient => (1, 0, 0),
            Obstacle::Limit(dest, Cap::Messages(limit)) => (2, dest, limit),
            Obstacle::Limit(dest, Cap::Bytes(limit)) => (3, dest, limit),
            Obstacle::Polling => (4, 0, 0),
        };
        let mut out = Writer::default();
        out.text(&self.call, MAX_CALL).put(self.idle.as_micros() as u64);
        out.put(code).put(dest).put(limit).list(&self.waits_for).list(&self.counts);
        put_records(&mut out, self.current.as_slice());
        put_records(&mut out, &self.earlier);
        out.list(&self.partners).list(&self.needs).list(&self.begun).put(number(self.leaver));
        out.list(&self.background);
        out.into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8], size: usize) -> Option<Self> {
        let input = &mut Reader::new(bytes);
        let ranks = |input: &mut Reader<'_>| {
            input.list().filter(|ranks| ranks.iter().all(|&rank: &u32| (rank as usize) < size))
        };
        let report = Self {
            call: input.text(MAX_CALL)?,
            idle: Duration::from_micros(input.get()?),
            obstacle: match (input.get::<u8>()?, input.get()?, input.get()?) {
                (0, ..) => Obstacle::Peers,
                (1, ..) => Obstacle::Transient,
                (2, dest, limit) => Obstacle::Limit(dest, Cap::Messages(limit)),
                (3, dest, limit) => Obstacle::Limit(dest, Cap::Bytes(limit)),
                (4, ..) => Obstacle::Polling,
                _ => return None,
            },
            waits_for: ranks(input)?,
            counts: input.list()?,
            current: get_records(input)?.pop(),
            earlier: get_records(input)?,
            partners: ranks(input)?,
            needs: ranks(input)?,
            begun: input.list()?,
            leaver: get_rank(input, size)?,
            background: ranks(input)?,
        };
        input.is_empty().then_some(report)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.current.iter().chain(&self.earlier)
    }

    pub(crate) fn counts_with(&self, peer: usize) -> FrameCounts {
        let found = self.counts.binary_search_by_key(&(peer as u64), |counts| counts.peer);
        found.map(|index| self.counts[index]).unwrap_or_default()
    }

    /// Whether only a frame from another rank can end the wait.
    pub(crate) fn is_blocked(&self) -> bool {
        matches!(self.obstacle, Obstacle::Peers | Obstacle::Limit(..))
    }

    /// Whether both ranks are in the same place of one group's order of collectives.
    pub(crate) fn shares_collective(&self, other: &Self) -> bool {
        let both = self.current.as_ref().zip(other.current.as_ref());
        both.is_some_and(|(ours, theirs)| ours.signature.same_place(&theirs.signature))
    }
}

impl Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Messages(limit) => write!(f, "max_pending ({limit} messages)"),
            Self::Bytes(limit) => write!(f, "max_pending_bytes ({limit} bytes)"),
        }
    }
}

impl Goodbye {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        put_records(out.put(self.begun), &self.last_calls);
        out.into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Reader::new(bytes);
        let goodbye = Self { begun: input.get()?, last_calls: get_records(input)? };
        input.is_empty().then_some(goodbye)
    }
}

pub(crate) fn encode_failure(error: &Error) -> Vec<u8> {
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or_default();
    let mut out = Writer::default();
    out.put(kind as u8).put(number(error.culprit())).put(number(error.origin()));
    out.text(error.cause(), MAX_CAUSE);
    out.into_bytes()
}

pub(crate) fn decode_failure(bytes: &[u8], size: usize) -> Option<Error> {
    let input = &mut Reader::new(bytes);
    let kind = *KINDS.get(usize::from(input.get::<u8>()?))?;
    let (culprit, origin) = (get_rank(input, size)?, get_rank(input, size)?);
    use ErrorKind::{Deadlock, Left, Mismatch, PendingCap, Timeout};
    let cause = match kind {
        // These list the ranks' calls, one to a line.
        Mismatch | Deadlock | PendingCap | Timeout | Left => spmd_codec::lines(input, MAX_CAUSE)?,
        _ => input.text(MAX_CAUSE)?,
    };
    let error = culprit.into_iter().fold(Error::new(kind, cause), Error::with_culprit);
    input.is_empty().then(|| origin.into_iter().fold(error, Error::with_origin))
}

fn number(rank: Option<usize>) -> u32 {
    rank.map_or(NOBODY, |rank| rank as u32)
}

fn get_rank(input: &mut Reader<'_>, size: usize) -> Option<Option<usize>> {
    match input.get::<u32>()? {
        NOBODY => Some(None),
        rank => ((rank as usize) < size).then_some(Some(rank as usize)),
    }
}

fn put_records(out: &mut Writer, records: &[Record]) {
    out.put(records.len() as u8);
    for record in records {
        record.site.put(out.put(record.signature));
    }
}

fn get_records(input: &mut Reader<'_>) -> Option<Vec<Record>> {
    (0..input.get::<u8>()?)
        .map(|_| Some(Record { signature: input.get()?, site: Site::get(input)? }))
        .collect()
}
