//! The payloads of the frames that carry no message. Decoding gives `None` for any nonsense.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::{MAX_SITE, Signature};
use crate::{Error, ErrorKind};

/// The longest cause of a failure.
const MAX_CAUSE: usize = 8 << 10;
const NOBODY: u32 = u32::MAX;

/// A kind travels as its place in this list.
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

/// A collective call, and where the program made it.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) signature: Signature,
    pub(crate) site: String,
}

/// What a waiting rank says about itself.
#[derive(Clone, Debug)]
pub(crate) struct Report {
    /// The call that it is in, in words.
    pub(crate) call: String,
    /// Since that call last moved.
    pub(crate) idle: Duration,
    pub(crate) obstacle: Obstacle,
    pub(crate) waits_for: Vec<u32>,
    /// In rank order, for the peers that it has dealt with.
    pub(crate) tallies: Vec<Tally>,
    /// The collective that it is in.
    pub(crate) current: Option<Record>,
    /// Earlier collectives that others may not have made.
    pub(crate) earlier: Vec<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// Only a frame from a rank that it waits for can end the wait.
    Peers,
    /// The transport, or a peer that is starting, may end the wait unasked.
    Transport,
    /// As `Peers`, and its send is held by `max_pending` of `dest`.
    MaxPending { dest: u32, limit: u64 },
    /// As `Peers`, and its send is held by `max_pending_bytes` of `dest`.
    MaxPendingBytes { dest: u32, limit: u64 },
}

/// How many frames that can end a wait a rank has sent to a peer, and taken from it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub(crate) peer: u64,
    pub(crate) sent: u64,
    pub(crate) taken: u64,
}

impl Report {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (code, dest, limit): (u8, u32, u64) = match self.obstacle {
            Obstacle::Peers => (0, 0, 0),
            Obstacle::Transport => (1, 0, 0),
            Obstacle::MaxPending { dest, limit } => (2, dest, limit),
            Obstacle::MaxPendingBytes { dest, limit } => (3, dest, limit),
        };
        let mut out = Writer::default();
        out.text(&self.call, MAX_SITE).put(self.idle.as_micros() as u64);
        out.put(code).put(dest).put(limit);
        out.list(&self.waits_for).list(&self.tallies);
        out.records(self.current.as_slice()).records(&self.earlier);
        out.0
    }

    pub(crate) fn decode(bytes: &[u8], size: usize) -> Option<Self> {
        let mut input = Reader(bytes);
        let call = input.text(MAX_SITE, false)?;
        let idle = Duration::from_micros(input.get()?);
        let obstacle = match (input.get::<u8>()?, input.get()?, input.get()?) {
            (0, ..) => Obstacle::Peers,
            (1, ..) => Obstacle::Transport,
            (2, dest, limit) => Obstacle::MaxPending { dest, limit },
            (3, dest, limit) => Obstacle::MaxPendingBytes { dest, limit },
            _ => return None,
        };
        let (waits_for, tallies) = (input.list()?, input.list()?);
        let (current, earlier) = (input.records()?.pop(), input.records()?);
        let in_range = waits_for.iter().all(|&rank: &u32| (rank as usize) < size);
        let report = Self { call, idle, obstacle, waits_for, tallies, current, earlier };
        (in_range && input.0.is_empty()).then_some(report)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.current.iter().chain(&self.earlier)
    }

    pub(crate) fn tally(&self, peer: usize) -> Tally {
        let found = self.tallies.binary_search_by_key(&(peer as u64), |tally| tally.peer);
        found.map(|index| self.tallies[index]).unwrap_or_default()
    }
}

pub(crate) fn encode_goodbye(records: &[Record]) -> Vec<u8> {
    let mut out = Writer::default();
    out.records(records);
    out.0
}

pub(crate) fn decode_goodbye(bytes: &[u8]) -> Option<Vec<Record>> {
    let mut input = Reader(bytes);
    input.records().filter(|_| input.0.is_empty())
}

pub(crate) fn encode_failure(error: &Error) -> Vec<u8> {
    let rank = |rank: Option<usize>| rank.map_or(NOBODY, |rank| rank as u32);
    let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or_default();
    let mut out = Writer::default();
    out.put(kind as u8).put(rank(error.culprit())).put(rank(error.origin()));
    out.text(error.cause(), MAX_CAUSE);
    out.0
}

pub(crate) fn decode_failure(bytes: &[u8], size: usize) -> Option<Error> {
    let mut input = Reader(bytes);
    let kind = *KINDS.get(usize::from(input.get::<u8>()?))?;
    let mut rank = || match input.get::<u32>()? {
        NOBODY => Some(None),
        rank => ((rank as usize) < size).then_some(Some(rank as usize)),
    };
    let (culprit, origin) = (rank()?, rank()?);
    // These list the ranks' calls, one to a line.
    use ErrorKind::{Deadlock, Mismatch, PendingCap, Timeout};
    let lines = matches!(kind, Mismatch | Deadlock | PendingCap | Timeout);
    let mut error = Error::new(kind, input.text(MAX_CAUSE, lines)?);
    error = culprit.into_iter().fold(error, Error::with_culprit);
    error = origin.into_iter().fold(error, Error::with_origin);
    input.0.is_empty().then_some(error)
}

/// Makes a peer's text safe for a terminal or a log. Doing so twice changes nothing more.
pub(crate) fn printable(bytes: &[u8], keep_line_breaks: bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for c in String::from_utf8_lossy(bytes).chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() || reorders) && !(keep_line_breaks && c == '\n') {
            text.extend(c.escape_default());
        } else {
            text.push(c);
        }
    }
    text
}

/// As much of a text as fits in `limit` bytes. Escaping can make one six times as long, so this
/// comes after that.
pub(crate) fn start_of(text: &str, limit: usize) -> &str {
    let end = (0..=limit.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or_default()]
}

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn put(&mut self, value: impl Pod) -> &mut Self {
        self.0.extend_from_slice(bytemuck::bytes_of(&value));
        self
    }

    fn list(&mut self, items: &[impl Pod]) -> &mut Self {
        self.put(items.len() as u32).0.extend_from_slice(bytemuck::cast_slice(items));
        self
    }

    fn text(&mut self, text: &str, limit: usize) -> &mut Self {
        self.list(start_of(text, limit).as_bytes())
    }

    fn records(&mut self, records: &[Record]) -> &mut Self {
        self.put(records.len() as u8);
        for record in records {
            self.put(record.signature).text(&record.site, MAX_SITE);
        }
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn get<P: Pod>(&mut self) -> Option<P> {
        self.0.split_off(..size_of::<P>()).map(bytemuck::pod_read_unaligned)
    }

    fn list<P: Pod>(&mut self) -> Option<Vec<P>> {
        (0..self.get::<u32>()?).map(|_| self.get()).collect()
    }

    fn text(&mut self, limit: usize, keep_line_breaks: bool) -> Option<String> {
        let len = self.get::<u32>()? as usize;
        let bytes = self.0.split_off(..len).filter(|_| len <= limit)?;
        Some(start_of(&printable(bytes, keep_line_breaks), limit).into())
    }

    fn records(&mut self) -> Option<Vec<Record>> {
        (0..self.get::<u8>()?)
            .map(|_| {
                let signature = self.get()?;
                Some(Record { signature, site: self.text(MAX_SITE, false)? })
            })
            .collect()
    }
}
