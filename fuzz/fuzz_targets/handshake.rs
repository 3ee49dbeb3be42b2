//! A dialler and an acceptor of the TCP backend, with a middleman who does not know the secret and
//! may pass on, change, replay, reflect or invent their messages. Neither end may trust more than
//! the other really said, and a peer's text must be safe to show.

#![no_main]
#![forbid(unsafe_code)]

#[allow(dead_code, unused_imports)]
#[path = "../../spmd-tcp/src/handshake/mod.rs"]
mod handshake;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;

use handshake::{Claim, Handshake, Key, Message, Step};

const MAX_TEXT: usize = 4096;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    /// The dialler's and the acceptor's.
    secrets: [Secret; 2],
    /// Which TLS channel each of them is in.
    channels: [Option<bool>; 2],
    claim: (u8, Option<u8>, Option<u8>, u8),
    refuses: bool,
    moves: Vec<Move<'a>>,
}

#[derive(Arbitrary, Clone, Copy, Debug, PartialEq)]
enum Secret {
    Usual,
    Other,
    OfMesh(bool),
    None,
}

#[derive(Arbitrary, Debug)]
enum Move<'a> {
    /// The latest message, to whom it was meant for.
    Pass,
    /// Any message so far, of an earlier connection too, with some bytes changed.
    Replay {
        to_acceptor: bool,
        back: u8,
        changes: Vec<(u8, u8)>,
        tail: &'a [u8],
    },
    Invent {
        to_acceptor: bool,
        bytes: &'a [u8],
    },
}

struct Connection {
    /// The dialler and the acceptor.
    ends: [Handshake; 2],
    claim: Claim,
    same_key: bool,
    refuses: bool,
    /// Without their lengths, and with whether they were for the acceptor.
    sent: Vec<(bool, Vec<u8>)>,
    judged: bool,
    admitted: bool,
}

fuzz_target!(|input: Input<'_>| {
    let mut earlier = Connection::new(&input, 1);
    (0..4).for_each(|_| earlier.play(&Move::Pass));
    assert_eq!(earlier.admitted, earlier.same_key && !input.refuses, "an undisturbed handshake");

    let mut connection = Connection::new(&input, 3);
    connection.sent.splice(..0, earlier.sent);
    input.moves.iter().for_each(|next| connection.play(next));
});

impl Connection {
    fn new(input: &Input<'_>, nonce: u8) -> Self {
        let (job, rank, size, dest) = input.claim;
        let (rank, size) = (rank.map(usize::from), size.map(usize::from));
        let claim =
            Claim { job: [job; 32], rank, size, dest: dest.into(), generation: Default::default() };
        let [ours, theirs] = input.secrets;
        let (dialler, hello) = Handshake::dial(ours.key(), [nonce; 16], claim);
        let mut ends = [dialler, Handshake::accept(theirs.key(), [nonce + 1; 16])];
        for (end, channel) in ends.iter_mut().zip(input.channels) {
            end.bind(channel.map(|channel| [channel.into(); 32]));
        }
        Self {
            ends,
            claim,
            same_key: ours == theirs && input.channels[0] == input.channels[1],
            refuses: input.refuses,
            sent: vec![(true, body(&hello))],
            judged: false,
            admitted: false,
        }
    }

    fn play(&mut self, next: &Move<'_>) {
        let (to_acceptor, bytes) = match *next {
            Move::Pass => self.sent.last().unwrap().clone(),
            Move::Replay { to_acceptor, back, ref changes, tail } => {
                let mut bytes = self.sent.iter().rev().cycle().nth(back.into()).unwrap().1.clone();
                for &(at, bits) in changes {
                    let len = bytes.len();
                    bytes[usize::from(at) % len] ^= bits;
                }
                bytes.extend(tail);
                (to_acceptor, bytes)
            }
            Move::Invent { to_acceptor, bytes } => (to_acceptor, bytes.to_vec()),
        };
        if let Some(message) = decode(&bytes) {
            let reply = self.deliver(to_acceptor, message);
            self.sent.extend(reply.map(|reply| (!to_acceptor, body(&reply))));
        }
    }

    fn deliver(&mut self, to_acceptor: bool, message: Message) -> Option<Message> {
        let end = &mut self.ends[usize::from(to_acceptor)];
        match end.receive(message) {
            Step::Send(reply) => Some(reply),
            Step::Judge(claim) => {
                assert!(to_acceptor && self.same_key && !self.judged, "a false proof passed");
                assert_eq!(format!("{claim:?}"), format!("{:?}", self.claim), "a changed claim");
                self.judged = true;
                Some(end.verdict(self.refuses.then(|| "the rank is taken".into())))
            }
            Step::Admitted => {
                assert!(!to_acceptor && self.judged && !self.refuses, "a false admission");
                self.admitted = true;
                None
            }
            Step::Rejected(reason, reply) => {
                assert!(reason != "the rank is taken" || self.judged, "a false refusal");
                assert_printable(&reason);
                reply
            }
            Step::Nonsense => None,
        }
    }
}

impl Secret {
    fn key(self) -> Key {
        match self {
            Self::Usual => Key::new(Some(b"usual")),
            Self::Other => Key::new(Some(b"other")),
            Self::OfMesh(world) => Self::Usual.key().with(&[world.into(); 16]),
            Self::None => Key::new(None),
        }
    }
}

/// Also checks the messages that follow the handshake, which share the decoder.
fn decode(bytes: &[u8]) -> Option<Message> {
    let message = Message::decode(bytes)?;
    let again = Message::decode(&body(&message)).expect("our own encoding");
    assert_eq!(body(&again), body(&message));
    match &message {
        Message::Attendance(attendance) => assert_printable(&attendance.missing),
        Message::Abort(error) => assert_printable(&error.to_string()),
        _ => {}
    }
    Some(message)
}

fn body(message: &Message) -> Vec<u8> {
    message.encode().split_off(size_of::<u32>())
}

fn assert_printable(text: &str) {
    assert!(text.len() <= MAX_TEXT && !text.contains(char::is_control), "{text:?}");
}
