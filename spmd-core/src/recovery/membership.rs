//! Who is in the current epoch, and which epoch each link is in.

use std::fmt::Display;

use super::Ranks;
use super::agreement::{Agreement, Outbox, Verdict};
use super::note::Note;
use crate::error::{Error, ErrorKind};

pub(crate) struct Membership {
    rank: usize,
    /// By rank. This rank's own is `Dropped`.
    links: Vec<Link>,
    agreement: Agreement,
    /// Whether this epoch's engine has failed, and so takes no more frames.
    is_over: bool,
    /// A rank whose options are not recoverable.
    unwilling: Option<usize>,
    /// Why this rank cannot go on, whatever the others do.
    fault: Option<Error>,
    /// Ticks whenever a peer has taken a step of a recovery.
    moves: u64,
}

#[derive(PartialEq, Eq)]
enum Link {
    /// The peer's frames are still those of the last epoch.
    Behind,
    Current,
    /// The peer has sent the decision, which this rank has yet to act on.
    Ahead,
    /// Nothing more can come from this member, for that reason.
    Ended(Box<str>),
    /// The peer is no longer a member.
    Dropped,
}

/// How a recovery stands.
pub(crate) enum Step {
    /// This is the rank to blame if nothing more happens.
    Awaits(usize),
    /// This rank is one of these survivors. The notes may go once it has a new engine.
    Survived(Ranks),
    Failed(Error),
}

impl Membership {
    pub(crate) fn new(rank: usize, size: usize) -> Self {
        let link = |peer| if peer == rank { Link::Dropped } else { Link::Current };
        Self {
            rank,
            links: (0..size).map(link).collect(),
            agreement: Agreement::new(rank, (0..size).collect()),
            is_over: false,
            unwilling: None,
            fault: None,
            moves: 0,
        }
    }

    pub(crate) fn members(&self) -> &Ranks {
        self.agreement.electorate().members()
    }

    pub(crate) fn unwilling(&self) -> Option<usize> {
        self.unwilling
    }

    pub(crate) fn fault(&self) -> Option<&Error> {
        self.fault.as_ref()
    }

    pub(crate) fn moves(&self) -> u64 {
        self.moves
    }

    /// The other members whose links have not ended.
    pub(crate) fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.links.len()).filter(|&peer| self.is_linked(peer))
    }

    /// The members whose links have ended, and why.
    pub(crate) fn endings(&self) -> impl Iterator<Item = (usize, &str)> {
        self.links.iter().enumerate().filter_map(|(peer, link)| match link {
            Link::Ended(why) => Some((peer, &**why)),
            _ => None,
        })
    }

    /// A member from which frames of the last epoch may still come.
    pub(crate) fn straggler(&self) -> Option<usize> {
        self.links.iter().position(|link| *link == Link::Behind)
    }

    /// Rules out any recovery of this rank. The first reason stands.
    pub(crate) fn fail(&mut self, error: Error) {
        self.fault.get_or_insert(error);
    }

    /// What this rank tells its peers when it ends its links after a failure.
    pub(crate) fn farewell(&self) -> Outbox {
        self.to_all(&if self.agreement.has_voted() { Note::Withdrawn } else { Note::Resigned })
    }

    /// Takes the agreement as far as it can go. Returns how it stands, and the notes to send.
    /// `suspect` is the culprit of this rank's failure, and `are_dead` asks the transport.
    pub(crate) fn advance(
        &mut self,
        suspect: Option<usize>,
        are_dead: impl FnOnce(&[usize]) -> bool,
    ) -> (Step, Outbox) {
        self.is_over = true;
        let mut outbox = Outbox::new();
        let step = match self.agreement.advance(suspect, are_dead, &mut outbox) {
            Verdict::Awaits(peer) => Step::Awaits(peer),
            Verdict::NoQuorum => Step::Failed(self.too_few()),
            Verdict::GivenUp => Step::Failed(self.given_up()),
            Verdict::Decided(survivors) => {
                outbox.extend(self.to_all(&Note::Decided(survivors.clone())));
                if survivors.contains(&self.rank) {
                    self.begin_epoch(&survivors);
                    Step::Survived(survivors)
                } else {
                    Step::Failed(self.given_up())
                }
            }
        };
        (step, outbox)
    }

    /// Whether the transport has named a rank that it can have a link to.
    pub(super) fn is_peer(&self, rank: usize) -> bool {
        rank < self.links.len() && rank != self.rank
    }

    pub(super) fn size(&self) -> usize {
        self.links.len()
    }

    pub(super) fn is_linked(&self, peer: usize) -> bool {
        matches!(self.links.get(peer), Some(Link::Behind | Link::Current | Link::Ahead))
    }

    pub(super) fn is_ahead(&self, peer: usize) -> bool {
        self.links[peer] == Link::Ahead
    }

    /// Whether the engine is to have that peer's frames.
    #[inline]
    pub(super) fn is_heard(&self, peer: usize) -> bool {
        !self.is_over && matches!(self.links.get(peer), Some(Link::Current))
    }

    pub(super) fn engine_failed(&mut self) {
        self.is_over = true;
    }

    pub(super) fn note_unwilling(&mut self, peer: usize) {
        self.unwilling.get_or_insert(peer);
    }

    pub(super) fn said_goodbye(&mut self, peer: usize) {
        if self.links[peer] == Link::Current {
            self.agreement.resigned(peer);
        }
    }

    pub(super) fn link_ended(&mut self, peer: usize, why: &dyn Display) {
        self.links[peer] = Link::Ended(why.to_string().into());
        self.agreement.link_ended(peer);
    }

    /// Acts on a note from a linked peer. Returns whether it was that peer's last frame.
    pub(super) fn receive(&mut self, from: usize, bytes: &[u8]) -> bool {
        let note = Note::decode(bytes, self.members());
        let is_last = matches!(note, Some(Note::Resigned | Note::Withdrawn));
        let is_decision = matches!(note, Some(Note::Decided(_)));
        // These are few, so a peer cannot put off a timeout for ever.
        let is_step = match self.links[from] {
            Link::Current => !is_last,
            Link::Behind => is_decision,
            _ => false,
        };
        let is_lawful = match (&self.links[from], note) {
            (Link::Current, note) => note.is_some_and(|note| self.agreement.receive(from, note)),
            (Link::Behind, Some(Note::Decided(survivors))) => survivors == *self.members(),
            // A note of another epoch may name ranks that are not members of this one.
            _ => true,
        };
        if !is_lawful {
            self.fail(Error::protocol(from, "a Recovery frame that is malformed or out of turn"));
        } else if is_decision {
            let was_behind = self.links[from] == Link::Behind;
            self.links[from] = if was_behind { Link::Current } else { Link::Ahead };
        }
        self.moves += u64::from(is_step);
        is_last
    }

    fn begin_epoch(&mut self, survivors: &Ranks) {
        self.agreement = Agreement::new(self.rank, survivors.clone());
        self.is_over = false;
        for (peer, link) in self.links.iter_mut().enumerate() {
            match link {
                _ if !survivors.contains(&peer) => *link = Link::Dropped,
                Link::Ahead => *link = Link::Current,
                Link::Current => *link = Link::Behind,
                Link::Ended(_) => self.agreement.link_ended(peer),
                Link::Behind | Link::Dropped => {}
            }
        }
    }

    fn to_all(&self, note: &Note) -> Outbox {
        self.peers().map(|peer| (peer, note.clone())).collect()
    }

    fn too_few(&self) -> Error {
        let (rank, voters) = (self.rank, self.agreement.electorate().voters().count());
        let message = format!(
            "rank {rank} cannot go on: too few of the world's {voters} ranks are left that can reach \
             each other; it takes more than half of them, or half with the lowest, because the rest \
             may be going on elsewhere; start the job again from a checkpoint"
        );
        Error::blaming(self.agreement.lost().next().unwrap_or(rank), ErrorKind::Lost, message)
    }

    fn given_up(&self) -> Error {
        let message = format!(
            "rank {} is lost: some ranks could not reach it, and the others have gone on without it",
            self.rank
        );
        Error::blaming(self.rank, ErrorKind::Lost, message)
    }
}
