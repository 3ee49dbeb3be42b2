//! The messages of joining, and their bytes.
//!
//! Each is its length as a `u32`, a tag and its fields, all little-endian, so that machines which
//! cannot share a world can still say so. `Hello` keeps its layout in every version.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use spmd_core::{Error, ErrorKind};

use super::{Nonce, Proof};

pub(crate) const MAX_RANKS: usize = 1 << 16;

const MAGIC: [u8; 4] = *b"spmd";
const MAX_TEXT: usize = 900;
const NONE: u32 = u32::MAX;
/// The kinds of an `Abort`, which travel as their place in this list.
const KINDS: [ErrorKind; 4] =
    [ErrorKind::Io, ErrorKind::Timeout, ErrorKind::Lost, ErrorKind::Protocol];

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Hello(Hello),
    Request(Claim, Proof),
    /// With the reason, if it is a refusal.
    Verdict(Option<String>, Proof),
    /// From rank 0, while ranks are missing.
    Roll(Roll),
    /// From rank 0, when all are there.
    Welcome(Welcome),
    /// To rank 0: where this rank takes links of the mesh, and whether it can share memory.
    Port(u16, Option<Offer>),
    /// From rank 0, before the directory: all the ranks of the receiver's host that can share
    /// memory, in rank order and with the receiver among them.
    Neighbours(Vec<Neighbour>),
    /// Between two neighbours: the sender's memory, whose descriptor travels with this message.
    Memory,
    /// From rank 0: where ranks 1 and up do, as far as the receiver is to dial them.
    Directory(Vec<Place>),
    /// To rank 0: this rank has dialled, and could not reach these. Rank 0 is among them if it is
    /// a neighbour with which no memory could be shared.
    Linked(Vec<usize>),
    /// From rank 0: the mesh stands, and it will carry the frames to and from these.
    Go(Vec<usize>),
    /// Either way: the world cannot start.
    Abort(Error),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    pub(crate) big_endian: bool,
    pub(crate) has_secret: bool,
    pub(crate) nonce: Nonce,
}

/// Who a dialler says that it is, and whom it wants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) job: [u8; 32],
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) dest: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Roll {
    /// How many have been admitted, those that went away again too. Growth is progress.
    pub(crate) arrivals: usize,
    pub(crate) culprit: usize,
    /// Who is missing, in words.
    pub(crate) missing: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Welcome {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) liveness: Option<Duration>,
    /// Whether to build a mesh, and whether a pair that cannot connect is an error.
    pub(crate) mesh: bool,
    pub(crate) strict: bool,
    /// The rank shares rank 0's host, and others will dial it at whatever address they know that by.
    pub(crate) listen_everywhere: bool,
    pub(crate) token: Nonce,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    /// `None` for the host of rank 0.
    pub(crate) ip: Option<IpAddr>,
    pub(crate) port: u16,
}

/// A rank's offer to share memory with the others of its host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) host: u64,
    /// The name of the Unix socket on which the rank listens.
    pub(crate) name: Nonce,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neighbour {
    pub(crate) rank: usize,
    pub(crate) name: Nonce,
}

impl Message {
    /// The longest message before the handshake is over, and after.
    pub(crate) const MAX_UNTRUSTED: usize = 1024;
    pub(crate) const MAX_TRUSTED: usize = 1024 + MAX_RANKS * 20;

    /// With its length in front.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer(vec![0; 4]);
        match self {
            Self::Hello(hello) => {
                out.put([0]).put(MAGIC).put(hello.version.to_le_bytes());
                out.put([hello.big_endian.into(), hello.has_secret.into()]).put(hello.nonce)
            }
            Self::Request(claim, proof) => out.put([1]).put(claim.encode()).put(proof),
            Self::Verdict(refusal, proof) => out
                .put([2, refusal.is_some().into()])
                .put(proof)
                .text(refusal.as_deref().unwrap_or_default()),
            Self::Roll(roll) => {
                out.put([3]).number(roll.arrivals).number(roll.culprit).text(&roll.missing)
            }
            Self::Welcome(welcome) => {
                let micros = welcome.liveness.map_or(0, |liveness| liveness.as_micros().max(1));
                out.put([4]).number(welcome.rank).number(welcome.size);
                out.put(u64::try_from(micros).unwrap_or(u64::MAX).to_le_bytes());
                out.put([welcome.mesh, welcome.strict, welcome.listen_everywhere].map(u8::from))
                    .put(welcome.token)
            }
            Self::Port(port, offer) => {
                offer.iter().fold(out.put([5]).put(port.to_le_bytes()), |out, offer| {
                    out.put(offer.host.to_le_bytes()).put(offer.name)
                })
            }
            Self::Neighbours(all) => {
                all.iter().fold(out.put([10]), |out, one| out.number(one.rank).put(one.name))
            }
            Self::Memory => out.put([11]),
            Self::Directory(places) => places.iter().fold(out.put([6]), Writer::place),
            Self::Linked(ranks) => ranks.iter().copied().fold(out.put([7]), Writer::number),
            Self::Go(ranks) => ranks.iter().copied().fold(out.put([8]), Writer::number),
            Self::Abort(error) => {
                let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or_default();
                out.put([9, kind as u8]).option(error.culprit()).text(&error.to_string())
            }
        };
        let len = out.0.len() as u32 - 4;
        out.0[..4].copy_from_slice(&len.to_le_bytes());
        out.0
    }

    /// From the bytes after the length. Gives `None` for any nonsense.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let message = match input.get()? {
            [0] if input.get()? == MAGIC => {
                let version = u32::from_le_bytes(input.get()?);
                let (big_endian, has_secret) = (input.flag()?, input.flag()?);
                // A later version may add fields.
                return Some(Self::Hello(Hello {
                    version,
                    big_endian,
                    has_secret,
                    nonce: input.get()?,
                }));
            }
            [1] => {
                let (job, rank, size) = (input.get()?, input.option()?, input.option()?);
                Self::Request(Claim { job, rank, size, dest: input.number()? }, input.get()?)
            }
            [2] => {
                let (refused, proof) = (input.flag()?, input.get()?);
                Self::Verdict(refused.then_some(input.text()?), proof)
            }
            [3] => Self::Roll(Roll {
                arrivals: input.number()?,
                culprit: input.number()?,
                missing: input.text()?,
            }),
            [4] => Self::Welcome(Welcome {
                rank: input.number()?,
                size: input.number()?,
                liveness: Some(Duration::from_micros(u64::from_le_bytes(input.get()?)))
                    .filter(|time| !time.is_zero()),
                mesh: input.flag()?,
                strict: input.flag()?,
                listen_everywhere: input.flag()?,
                token: input.get()?,
            }),
            [5] => {
                let port = u16::from_le_bytes(input.get()?);
                let offer = input.rest(|input| {
                    Some(Offer { host: u64::from_le_bytes(input.get()?), name: input.get()? })
                })?;
                Self::Port(port, offer.first().copied())
            }
            [10] => Self::Neighbours(
                input
                    .rest(|input| Some(Neighbour { rank: input.number()?, name: input.get()? }))?,
            ),
            [11] => Self::Memory,
            [6] => Self::Directory(input.rest(Reader::place)?),
            [7] => Self::Linked(input.rest(Reader::number)?),
            [8] => Self::Go(input.rest(Reader::number)?),
            [9] => {
                let (kind, culprit) =
                    (*KINDS.get(usize::from(input.get::<1>()?[0]))?, input.option()?);
                Self::Abort(
                    culprit.into_iter().fold(Error::new(kind, input.text()?), Error::with_culprit),
                )
            }
            _ => return None,
        };
        input.0.is_empty().then_some(message)
    }
}

impl Claim {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Writer(Vec::new());
        out.put(self.job).option(self.rank).option(self.size).number(self.dest);
        out.0
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn put(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    /// One that is too large stays too large.
    fn number(&mut self, number: usize) -> &mut Self {
        self.put((number.min(NONE as usize - 1) as u32).to_le_bytes())
    }

    fn option(&mut self, number: Option<usize>) -> &mut Self {
        match number {
            Some(number) => self.number(number),
            None => self.put(NONE.to_le_bytes()),
        }
    }

    /// Takes up the rest of a message.
    fn text(&mut self, text: &str) -> &mut Self {
        self.put(&text.as_bytes()[..text.len().min(MAX_TEXT)])
    }

    fn place(&mut self, place: &Place) -> &mut Self {
        let ip = match place.ip {
            Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
            Some(IpAddr::V6(ip)) => ip,
            None => Ipv6Addr::UNSPECIFIED,
        };
        self.put(ip.octets()).put(place.port.to_le_bytes())
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn get<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn flag(&mut self) -> Option<bool> {
        self.get().map(|[byte]| byte != 0)
    }

    fn number(&mut self) -> Option<usize> {
        self.option()?
    }

    fn option(&mut self) -> Option<Option<usize>> {
        let number = u32::from_le_bytes(self.get()?);
        Some((number != NONE).then_some(number as usize))
    }

    /// Our own texts are ASCII, so whatever else a peer sends can be escaped.
    fn text(&mut self) -> Option<String> {
        let bytes = Some(std::mem::take(&mut self.0)).filter(|bytes| bytes.len() <= MAX_TEXT)?;
        let show = |&byte: &u8| match byte {
            b' '..=b'~' => char::from(byte).to_string(),
            _ => byte.escape_ascii().to_string(),
        };
        Some(bytes.iter().map(show).collect())
    }

    fn place(&mut self) -> Option<Place> {
        let ip = Some(Ipv6Addr::from(self.get::<16>()?)).filter(|ip| !ip.is_unspecified());
        Some(Place { ip: ip.map(|ip| ip.to_canonical()), port: u16::from_le_bytes(self.get()?) })
    }

    fn rest<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(self))).collect()
    }
}
