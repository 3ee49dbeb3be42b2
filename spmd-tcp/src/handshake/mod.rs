//! How the two ends of a new connection come to trust each other. It does no I/O.
//!
//! ```text
//! dialler                        acceptor
//!   Hello(version, nonce)   -->
//!                           <--  Hello(version, nonce)
//!   Request(claim, proof)   -->
//!                           <--  Verdict(refusal, proof)
//! ```
//!
//! A proof is an HMAC-SHA-256, keyed with the secret, of the prover's role, both nonces and the
//! claim, so it is of no use on another connection or in the other direction. Links of a mesh also
//! put their world's token in the key, so none can end at a rank of another world. Links
//! between neighbours add the name of the socket, so that no proof given elsewhere can be passed on.
//! Under TLS the proofs also cover the channel's binding, for the same reason. A refusal carries a
//! proof too, unless it is of the dialler's own proof, and so the dialler can tell the two apart.

mod encoding;
mod message;

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
pub(crate) use message::{
    Attendance, Claim, Generation, Hello, MAX_RANKS, Message, Neighbour, Nonce, Offer, Place,
    Welcome,
};
use sha2::{Digest, Sha256};
use spmd_core::transport::WIRE_VERSION;

/// The engine's version and that of this crate's own messages and records.
const VERSION: u32 = WIRE_VERSION << 16 | 4;
const BIG_ENDIAN: bool = cfg!(target_endian = "big");

#[derive(Clone)]
pub(crate) struct Key {
    bytes: [u8; 32],
    has_secret: bool,
    /// What the user is to do about a peer with another secret. It is never sent to that peer.
    advice: Arc<str>,
}

/// One end of a handshake.
pub(crate) struct Handshake {
    key: Key,
    nonce: Nonce,
    /// What tells this TLS channel from any other. Without TLS there is none.
    binding: Option<[u8; 32]>,
    stage: Stage,
}

/// What to do after a message.
#[derive(Debug)]
pub(crate) enum Step {
    Send(Message),
    /// The dialler knows the secret. The acceptor is to give its [`Handshake::verdict`].
    Judge(Claim),
    /// The acceptor knows the secret, and has admitted us.
    Admitted,
    /// The connection is to end, after this last message if there is one.
    Rejected(String, Option<Message>),
    /// The other end does not speak the protocol.
    Nonsense,
}

#[derive(Clone, Copy)]
enum Stage {
    Dialled(Claim),
    Requested(Claim, Nonce),
    Accepted,
    Challenged(Nonce),
    Judging(Claim, Nonce),
    Over,
}

impl Key {
    pub(crate) fn new(secret: Option<&[u8]>) -> Self {
        let bytes = digest(secret.unwrap_or_default());
        Self { bytes, has_secret: secret.is_some(), advice: "give every rank the same one".into() }
    }

    pub(crate) fn with_advice(self, advice: String) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// A key that only those can make who know both this one and `token`.
    pub(crate) fn with(&self, token: &Nonce) -> Self {
        Self { bytes: digest(&[&self.bytes[..], token].concat()), ..self.clone() }
    }
}

impl Handshake {
    /// Also returns the first message to send.
    pub(crate) fn dial(key: Key, nonce: Nonce, claim: Claim) -> (Self, Message) {
        let handshake = Self { key, nonce, binding: None, stage: Stage::Dialled(claim) };
        let hello = handshake.hello();
        (handshake, hello)
    }

    pub(crate) fn accept(key: Key, nonce: Nonce) -> Self {
        Self { key, nonce, binding: None, stage: Stage::Accepted }
    }

    /// Whether the other end has yet to show that it speaks the protocol at all.
    pub(crate) fn is_stranger(&self) -> bool {
        matches!(self.stage, Stage::Accepted)
    }

    /// Changes the key of an acceptor that [is still waiting](Self::is_stranger) for the greeting.
    pub(crate) fn rekey(&mut self, key: Key) {
        self.key = key;
    }

    /// Makes the proofs hold only inside the channel with that binding.
    pub(crate) fn bind(&mut self, binding: Option<[u8; 32]>) {
        self.binding = binding;
    }

    pub(crate) fn receive(&mut self, message: Message) -> Step {
        match (std::mem::replace(&mut self.stage, Stage::Over), message) {
            (Stage::Accepted, Message::Hello(theirs)) => match self.objection(&theirs) {
                // Our own greeting lets the dialler see the difference, in any version.
                Some(reason) => Step::Rejected(reason, Some(self.hello())),
                None => {
                    self.stage = Stage::Challenged(theirs.nonce);
                    Step::Send(self.hello())
                }
            },
            (Stage::Dialled(claim), Message::Hello(theirs)) => match self.objection(&theirs) {
                Some(reason) => Step::Rejected(reason, None),
                None => {
                    self.stage = Stage::Requested(claim, theirs.nonce);
                    let mac = self.mac(b"dial", [&self.nonce, &theirs.nonce], &claim);
                    Step::Send(Message::Request(claim, mac.finalize().into_bytes().into()))
                }
            },
            (Stage::Challenged(nonce), Message::Request(claim, proof)) => {
                // `verify_slice` takes the same time wherever the first difference is.
                if self.mac(b"dial", [&nonce, &self.nonce], &claim).verify_slice(&proof).is_err() {
                    let verdict = Message::Verdict(Some("the secrets differ".into()), [0; 32]);
                    return Step::Rejected(self.secrets_differ(), Some(verdict));
                }
                self.stage = Stage::Judging(claim, nonce);
                Step::Judge(claim)
            }
            (Stage::Requested(claim, nonce), Message::Verdict(Some(reason), proof)) => {
                match self.mac(b"refuse", [&self.nonce, &nonce], &claim).verify_slice(&proof) {
                    Ok(()) => Step::Rejected(reason, None),
                    Err(_) => Step::Rejected(self.secrets_differ(), None),
                }
            }
            (Stage::Requested(claim, nonce), Message::Verdict(None, proof)) => {
                match self.mac(b"admit", [&self.nonce, &nonce], &claim).verify_slice(&proof) {
                    Ok(()) => Step::Admitted,
                    Err(_) => {
                        Step::Rejected("it could not prove that it knows the secret".into(), None)
                    }
                }
            }
            _ => Step::Nonsense,
        }
    }

    /// The answer to a [`Step::Judge`].
    pub(crate) fn verdict(&self, refusal: Option<String>) -> Message {
        let role: &[u8] = if refusal.is_some() { b"refuse" } else { b"admit" };
        let proof = match self.stage {
            Stage::Judging(claim, nonce) => {
                self.mac(role, [&nonce, &self.nonce], &claim).finalize().into_bytes().into()
            }
            _ => [0; 32],
        };
        Message::Verdict(refusal, proof)
    }

    pub(crate) fn hello(&self) -> Message {
        let (has_secret, nonce) = (self.key.has_secret, self.nonce);
        Message::Hello(Hello { version: VERSION, big_endian: BIG_ENDIAN, has_secret, nonce })
    }

    fn objection(&self, theirs: &Hello) -> Option<String> {
        let version = |version: u32| format!("{}.{}", version >> 16, version & 0xffff);
        Some(if theirs.version != VERSION {
            let (theirs, ours) = (version(theirs.version), version(VERSION));
            format!(
                "its wire format has version {theirs} and ours {ours}; build all ranks with one release"
            )
        } else if theirs.big_endian != BIG_ENDIAN {
            "its machine has another byte order".into()
        } else if theirs.has_secret != self.key.has_secret {
            let who = if theirs.has_secret {
                "it has a secret and we have"
            } else {
                "we have a secret and it has"
            };
            format!(
                "{who} none; give every rank the same one, or every rank \
                 SPMD_ALLOW_UNAUTHENTICATED=1 or Config::allow_unauthenticated"
            )
        } else {
            return None;
        })
    }

    fn secrets_differ(&self) -> String {
        let or = self.binding.map_or("", |_| ", or something between the ranks intercepts TLS");
        format!("the secrets differ{or}; {}", self.key.advice)
    }

    fn mac(&self, role: &[u8], [dialler, acceptor]: [&Nonce; 2], claim: &Claim) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(&self.key.bytes).expect("HMAC takes a key of any length");
        mac.chain_update(role)
            .chain_update(dialler)
            .chain_update(acceptor)
            .chain_update(claim.encode())
            .chain_update(self.binding.as_slice().as_flattened())
    }
}

pub(crate) fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}
