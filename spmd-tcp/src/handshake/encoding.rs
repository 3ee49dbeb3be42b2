//! The bytes of the messages of joining.
//!
//! Each is its length as a `u32`, a tag and its fields, all little-endian, so that machines which
//! cannot share a world can still say so. `Hello` keeps its layout in every version.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use spmd_core::transport::codec::{Reader, Writer};
use spmd_core::{Error, ErrorKind};

use super::message::{
    Attendance, Claim, Generation, Hello, MAX_RANKS, Message, Neighbour, Offer, Place, Welcome,
};

const HELLO: u8 = 0;
const REQUEST: u8 = 1;
const VERDICT: u8 = 2;
const ATTENDANCE: u8 = 3;
const WELCOME: u8 = 4;
const PORT: u8 = 5;
const DIRECTORY: u8 = 6;
const LINKED: u8 = 7;
const GO: u8 = 8;
const ABORT: u8 = 9;
const NEIGHBOURS: u8 = 10;
const MEMORY: u8 = 11;

const MAGIC: [u8; 4] = *b"spmd";
const MAX_TEXT: usize = 900;
const NONE: u32 = u32::MAX;
/// The kinds of an `Abort`, which travel as their place in this list.
const KINDS: [ErrorKind; 4] =
    [ErrorKind::Io, ErrorKind::Timeout, ErrorKind::Lost, ErrorKind::Protocol];

impl Message {
    /// The longest message before the handshake is over, and after.
    pub(crate) const MAX_UNTRUSTED: usize = 1024;
    pub(crate) const MAX_TRUSTED: usize = 1024 + MAX_RANKS * 28;

    /// With its length in front.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut body = Writer::default();
        self.put(&mut body);
        let mut out = Writer::default();
        out.list(&body.into_bytes());
        out.into_bytes()
    }

    /// From the bytes after the length. Gives `None` for any nonsense.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Reader::new(bytes);
        let message = Self::get(input)?;
        // A later version may add fields to its greeting.
        (input.is_empty() || matches!(message, Self::Hello(_))).then_some(message)
    }

    /// Whether a stream that starts with these bytes starts with a `Hello`.
    pub(crate) fn is_greeting(bytes: &[u8]) -> bool {
        bytes.get(4) == Some(&HELLO) && bytes[5..].starts_with(&MAGIC)
    }

    fn put<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        match self {
            Self::Hello(hello) => {
                out.put(HELLO).put(MAGIC).put(hello.version.to_le_bytes());
                out.put([hello.big_endian, hello.has_secret].map(u8::from)).put(hello.nonce)
            }
            Self::Request(claim, proof) => claim.put(out.put(REQUEST)).put(*proof),
            Self::Verdict(None, proof) => out.put([VERDICT, 0]).put(*proof),
            Self::Verdict(Some(refusal), proof) => {
                out.put([VERDICT, 1]).put(*proof).text(refusal, MAX_TEXT)
            }
            Self::Attendance(Attendance { arrivals, culprit, missing, has_survivors }) => {
                out.put(ATTENDANCE).put([*arrivals, *culprit].map(number)).text(missing, MAX_TEXT);
                out.put(u8::from(*has_survivors))
            }
            Self::Welcome(welcome) => {
                let micros = welcome.liveness.map_or(0, |liveness| liveness.as_micros().max(1));
                out.put(WELCOME).put([welcome.rank, welcome.size].map(number));
                out.put(u64::try_from(micros).unwrap_or(u64::MAX).to_le_bytes());
                out.put([welcome.mesh, welcome.strict, welcome.listen_everywhere].map(u8::from));
                out.put(u8::from(welcome.open))
                    .put(welcome.token)
                    .put(welcome.generation.to_le_bytes())
            }
            Self::Port(port, None) => out.put(PORT).put(port.to_le_bytes()),
            Self::Port(port, Some(Offer { host, name })) => {
                out.put(PORT).put(port.to_le_bytes()).put(host.to_le_bytes()).put(*name)
            }
            Self::Neighbours(all) => all.iter().fold(out.put(NEIGHBOURS), |out, one| {
                out.put(number(one.rank)).put(one.offer.host.to_le_bytes()).put(one.offer.name)
            }),
            Self::Memory => out.put(MEMORY),
            Self::Directory(places) => places.iter().fold(out.put(DIRECTORY), put_place),
            Self::Linked(ranks) => {
                ranks.iter().copied().map(number).fold(out.put(LINKED), Writer::put)
            }
            Self::Go(ranks) => ranks.iter().copied().map(number).fold(out.put(GO), Writer::put),
            Self::Abort(error) => {
                let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or_default();
                out.put([ABORT, kind as u8]).put(option(error.culprit()));
                out.text(&error.to_string(), MAX_TEXT)
            }
        }
    }

    fn get(input: &mut Reader<'_>) -> Option<Self> {
        Some(match input.get()? {
            HELLO if input.get() == Some(MAGIC) => Self::Hello(Hello {
                version: u32::from_le_bytes(input.get()?),
                big_endian: get_flag(input)?,
                has_secret: get_flag(input)?,
                nonce: input.get()?,
            }),
            REQUEST => {
                let (job, rank, size) = (input.get()?, get_option(input)?, get_option(input)?);
                let dest = get_number(input)?;
                let [welcomed, joined] = [input.get()?, input.get()?].map(u32::from_le_bytes);
                let generation = Generation { welcomed, joined };
                Self::Request(Claim { job, rank, size, dest, generation }, input.get()?)
            }
            VERDICT => match (get_flag(input)?, input.get()?) {
                (true, proof) => Self::Verdict(Some(input.text(MAX_TEXT)?), proof),
                (false, proof) => Self::Verdict(None, proof),
            },
            ATTENDANCE => Self::Attendance(Attendance {
                arrivals: get_number(input)?,
                culprit: get_number(input)?,
                missing: input.text(MAX_TEXT)?,
                has_survivors: get_flag(input)?,
            }),
            WELCOME => Self::Welcome(Welcome {
                rank: get_number(input)?,
                size: get_number(input)?,
                liveness: Some(Duration::from_micros(u64::from_le_bytes(input.get()?)))
                    .filter(|time| !time.is_zero()),
                mesh: get_flag(input)?,
                strict: get_flag(input)?,
                listen_everywhere: get_flag(input)?,
                open: get_flag(input)?,
                token: input.get()?,
                generation: u32::from_le_bytes(input.get()?),
            }),
            PORT => match (u16::from_le_bytes(input.get()?), input.is_empty()) {
                (port, true) => Self::Port(port, None),
                (port, false) => {
                    let host = u64::from_le_bytes(input.get()?);
                    Self::Port(port, Some(Offer { host, name: input.get()? }))
                }
            },
            NEIGHBOURS => Self::Neighbours(get_rest(input, |input| {
                let (rank, host) = (get_number(input)?, u64::from_le_bytes(input.get()?));
                Some(Neighbour { rank, offer: Offer { host, name: input.get()? } })
            })?),
            MEMORY => Self::Memory,
            DIRECTORY => Self::Directory(get_rest(input, get_place)?),
            LINKED => Self::Linked(get_rest(input, get_number)?),
            GO => Self::Go(get_rest(input, get_number)?),
            ABORT => {
                let (kind, culprit) =
                    (*KINDS.get(usize::from(input.get::<u8>()?))?, get_option(input)?);
                let error = Error::new(kind, input.text(MAX_TEXT)?);
                Self::Abort(culprit.into_iter().fold(error, Error::with_culprit))
            }
            _ => return None,
        })
    }
}

impl Claim {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        self.put(&mut out);
        out.into_bytes()
    }

    fn put<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(self.job).put([self.rank, self.size].map(option)).put(number(self.dest));
        out.put([self.generation.welcomed, self.generation.joined].map(u32::to_le_bytes))
    }
}

/// A number that is too large stays too large.
fn number(number: usize) -> [u8; 4] {
    (number.min(NONE as usize - 1) as u32).to_le_bytes()
}

fn option(value: Option<usize>) -> [u8; 4] {
    value.map_or(NONE.to_le_bytes(), number)
}

fn put_place<'a>(out: &'a mut Writer, place: &Place) -> &'a mut Writer {
    let ip = match place.ip {
        Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
        Some(IpAddr::V6(ip)) => ip,
        None => Ipv6Addr::UNSPECIFIED,
    };
    out.put(ip.octets()).put(place.port.to_le_bytes())
}

fn get_flag(input: &mut Reader<'_>) -> Option<bool> {
    input.get().map(|byte: u8| byte != 0)
}

fn get_number(input: &mut Reader<'_>) -> Option<usize> {
    get_option(input)?
}

fn get_option(input: &mut Reader<'_>) -> Option<Option<usize>> {
    let number = u32::from_le_bytes(input.get()?);
    Some((number != NONE).then_some(number as usize))
}

fn get_place(input: &mut Reader<'_>) -> Option<Place> {
    let ip = Some(Ipv6Addr::from(input.get::<[u8; 16]>()?)).filter(|ip| !ip.is_unspecified());
    Some(Place { ip: ip.map(|ip| ip.to_canonical()), port: u16::from_le_bytes(input.get()?) })
}

/// A list that takes up the rest of a message.
fn get_rest<T>(input: &mut Reader<'_>, item: fn(&mut Reader<'_>) -> Option<T>) -> Option<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| item(input))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_comes_back_the_same_and_none_with_a_byte_less_or_more() {
        let (name, proof) = ([3; 16], [4; 32]);
        let (mesh, strict, listen_everywhere) = (true, false, true);
        let liveness = Some(Duration::from_secs(5));
        let generation = Generation { welcomed: 5, joined: 4 };
        let messages = [
            Message::Request(
                Claim { job: proof, rank: None, size: Some(7), dest: 2, generation },
                proof,
            ),
            Message::Verdict(None, proof),
            Message::Verdict(Some("taken".into()), proof),
            Message::Attendance(Attendance {
                arrivals: 3,
                culprit: 1,
                missing: "rank 1".into(),
                has_survivors: true,
            }),
            Message::Welcome(Welcome {
                rank: 1,
                size: 2,
                liveness,
                mesh,
                strict,
                listen_everywhere,
                open: true,
                token: name,
                generation: 6,
            }),
            Message::Port(80, None),
            Message::Port(80, Some(Offer { host: u64::MAX, name })),
            Message::Neighbours(vec![Neighbour { rank: 5, offer: Offer { host: 7, name } }; 2]),
            Message::Memory,
            Message::Directory(
                [None, Some([127, 0, 0, 1].into())].map(|ip| Place { ip, port: 9 }).into(),
            ),
            Message::Linked(vec![0, 2]),
            Message::Go(vec![65535]),
            Message::Abort(Error::new(ErrorKind::Lost, "gone").with_culprit(4)),
        ];
        for message in messages {
            let body = &message.encode()[4..];
            assert_eq!(format!("{:?}", Message::decode(body)), format!("{:?}", Some(&message)));
            assert!(Message::decode(&body[..body.len() - 1]).is_none(), "{message:?}");
            assert!(Message::decode(&[body, &[0]].concat()).is_none(), "{message:?}");
        }
    }
}
