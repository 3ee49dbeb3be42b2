//! How the members of an epoch choose its survivors.
//!
//! It is single-decree Paxos (Lamport, "Paxos Made Simple", 2001), with a leader's rank as its
//! ballot. As in Chandra and Toueg's rotating coordinator (1996), a rank promises without being asked.
//!
//! 1. A rank *follows* the lowest member that it can still reach, which may be itself. It sends that
//!    leader a promise, with the last proposal that it has accepted.
//! 2. A leader waits for a promise from every member that it can reach. If they are a
//!    [quorum](super::electorate), it proposes what the highest leader among the promises had
//!    proposed. If there is nothing of the kind, it proposes ranks that can all reach each other.
//! 3. A rank accepts a proposal only from the leader that it follows.
//! 4. A proposal that a quorum has accepted is the decision. Every rank that learns of the decision
//!    passes it on to all. A leader that cannot get a quorum withdraws, and others take over.
//!
//! # Why there is only one decision
//!
//! A link that has ended stays so. So a rank's leaders only rise, and each leader proposes once.
//! Suppose that a quorum accepts the proposal of leader `a`, and take the lowest leader `b` above
//! `a` that proposes something else. The promises to `b` come from a quorum, so one comes from a
//! rank that accepted the proposal of `a`. That rank did so before it promised, since afterwards it
//! no longer follows `a`. So the highest leader named in those promises is at least `a`, and below
//! `b`. All of these proposed what `a` did, so `b` does too, which is a contradiction. This does
//! not depend on why links end, or on whether a rank that was given up is really dead.
//!
//! # Ranks that are known to be dead
//!
//! A leader without a quorum asks whether *all* the voters that it cannot reach are dead, which only
//! a launcher can know. If so they count as resigned, though they may have voted. Every living voter
//! has then promised to this leader, so it has heard of any proposal that a living rank has accepted,
//! and nobody is left to go on elsewhere. The death of only some would not do: they may have made
//! a quorum with the others before they died.
//!
//! # Why it ends
//!
//! It relies on the transport to end, on both sides, a link that no longer works. Take the lowest
//! rank that is still undecided once no more links fail. Every lower rank has died, withdrawn or
//! decided, and so has ended its link to this rank and to the others, or has passed the decision
//! on. So this rank learns the decision, or it leads and every rank that it can reach follows it.
//! Then it decides or withdraws, and the same holds for the next. A member that is reachable but
//! never calls `recover` is left to the timeout.

use std::collections::BTreeMap;

use super::Ranks;
use super::electorate::Electorate;
use super::note::{Note, Promise};

pub(super) struct Agreement {
    rank: usize,
    electorate: Electorate,
    /// The members that have not resigned, and whose links have not ended. This rank is one.
    reachable: Ranks,
    /// The members that are known to have called `recover`.
    arrived: Ranks,
    /// The rank that this one follows. It has none until it calls `recover`.
    leader: Option<usize>,
    /// The member that this rank blames for the epoch's failure.
    suspect: Option<usize>,
    /// The leader's proposal, from when it arrives until this rank accepts it.
    offered: Option<Ranks>,
    accepted: Option<(usize, Ranks)>,
    /// What ranks have promised to this one, and those of them that have accepted its proposal.
    promises: BTreeMap<usize, Promise>,
    acceptors: Ranks,
    decision: Option<Ranks>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// This is the rank to blame if nothing more happens.
    Awaits(usize),
    Decided(Ranks),
    NoQuorum,
    /// The others are better off without this rank, which is to withdraw.
    GivenUp,
}

/// Notes to send, each with its destination.
pub(super) type Outbox = Vec<(usize, Note)>;

impl Agreement {
    pub(super) fn new(rank: usize, members: Ranks) -> Self {
        Self {
            rank,
            reachable: members.clone(),
            electorate: Electorate::new(members),
            arrived: Ranks::from([rank]),
            leader: None,
            suspect: None,
            offered: None,
            accepted: None,
            promises: BTreeMap::new(),
            acceptors: Ranks::new(),
            decision: None,
        }
    }

    pub(super) fn electorate(&self) -> &Electorate {
        &self.electorate
    }

    /// Whether this rank has taken part, after which it can no longer resign.
    pub(super) fn has_voted(&self) -> bool {
        self.leader.is_some()
    }

    /// The members that have neither resigned nor can be reached.
    pub(super) fn lost(&self) -> impl Iterator<Item = usize> {
        self.electorate.voters().filter(|rank| !self.reachable.contains(rank))
    }

    pub(super) fn link_ended(&mut self, peer: usize) {
        self.reachable.remove(&peer);
    }

    pub(super) fn resigned(&mut self, peer: usize) {
        self.electorate.resign(peer);
        self.link_ended(peer);
    }

    /// False if no rank that keeps to the protocol can have sent that.
    #[must_use]
    pub(super) fn receive(&mut self, from: usize, note: Note) -> bool {
        match note {
            Note::Arrived => self.arrived.insert(from),
            Note::Promise(promise) if !promise.resigned.contains(&self.rank) => {
                for &peer in &promise.resigned {
                    self.resigned(peer);
                }
                self.promises.insert(from, promise).is_none()
            }
            Note::Propose(survivors) if self.leader == Some(from) => {
                let is_first = self.accepted.as_ref().is_none_or(|(leader, _)| *leader != from);
                self.offered.replace(survivors).is_none() && is_first
            }
            Note::Accept if self.has_proposed() => self.acceptors.insert(from),
            Note::Decided(survivors) if self.has_voted() || !survivors.contains(&self.rank) => {
                *self.decision.get_or_insert_with(|| survivors.clone()) == survivors
            }
            Note::Resigned => {
                self.resigned(from);
                true
            }
            Note::Withdrawn => {
                self.link_ended(from);
                true
            }
            Note::Promise(_) | Note::Propose(_) | Note::Accept | Note::Decided(_) => false,
        }
    }

    /// Does all that the notes so far allow. The first call is this rank's arrival. `suspect` is
    /// the rank that it blames for the epoch's failure.
    pub(super) fn advance(
        &mut self,
        suspect: Option<usize>,
        are_dead: impl FnOnce(&[usize]) -> bool,
        outbox: &mut Outbox,
    ) -> Verdict {
        self.suspect = suspect.filter(|rank| self.electorate.members().contains(rank));
        let verdict = self.vote(outbox);
        if verdict != Verdict::NoQuorum {
            return verdict;
        }
        let lost = Vec::from_iter(self.lost());
        if lost.is_empty() || !are_dead(&lost) {
            return verdict;
        }
        for rank in lost {
            self.resigned(rank);
        }
        self.vote(outbox)
    }

    fn vote(&mut self, outbox: &mut Outbox) -> Verdict {
        if let Some(survivors) = &self.decision {
            return Verdict::Decided(survivors.clone());
        }
        let leader = self.follow(outbox);
        if leader != self.rank {
            return self.awaits(leader);
        }
        if !self.has_proposed() {
            if let Some(&peer) = self.reachable.iter().find(|p| !self.promises.contains_key(p)) {
                return self.awaits(peer);
            }
            if self.should_give_way() {
                return Verdict::GivenUp;
            }
            let Some(survivors) = self.proposal() else { return Verdict::NoQuorum };
            self.tell_all(&Note::Propose(survivors.clone()), outbox);
            self.accepted = Some((self.rank, survivors));
            self.acceptors.insert(self.rank);
        }
        match (&self.accepted, self.reachable.difference(&self.acceptors).next()) {
            (Some((_, survivors)), _) if self.electorate.is_quorum(&self.acceptors) => {
                Verdict::Decided(survivors.clone())
            }
            (_, Some(&peer)) => self.awaits(peer),
            (_, None) => Verdict::NoQuorum,
        }
    }

    /// This rank's part as a follower, of itself too. Returns its leader.
    fn follow(&mut self, outbox: &mut Outbox) -> usize {
        match (self.leader, self.offered.take()) {
            (None, _) => self.tell_all(&Note::Arrived, outbox),
            (Some(leader), Some(survivors)) => {
                self.accepted = Some((leader, survivors));
                outbox.push((leader, Note::Accept));
            }
            (Some(_), None) => {}
        }
        let lowest = self.reachable.first().copied().unwrap_or(self.rank);
        if self.leader.replace(lowest) != Some(lowest) {
            let promise = Promise {
                accepted: self.accepted.clone(),
                unreachable: self.lost().collect(),
                resigned: self.electorate.resigned().clone(),
                suspect: self.suspect,
            };
            if lowest == self.rank {
                self.promises.insert(lowest, promise);
            } else {
                outbox.push((lowest, Note::Promise(promise)));
            }
        }
        lowest
    }

    /// What to propose once every reachable rank has promised. `None` if they are too few.
    fn proposal(&self) -> Option<Ranks> {
        if !self.electorate.is_quorum(&self.reachable) {
            return None;
        }
        let accepted = self.promises.values().filter_map(|promise| promise.accepted.as_ref());
        match accepted.max_by_key(|(leader, _)| leader) {
            Some((_, survivors)) => Some(survivors.clone()),
            None => Some(self.connected(&self.reachable))
                .filter(|ranks| self.electorate.is_quorum(ranks)),
        }
    }

    /// Whether this leader is the one to be left out. The ranks that have given it up do not promise
    /// to it, so it would otherwise go on without them. Withdrawing is safe at any time.
    fn should_give_way(&self) -> bool {
        let others = || self.promises.iter().filter(|&(&rank, _)| rank != self.rank);
        if !others().any(|(_, promise)| promise.suspect == Some(self.rank)) {
            return false;
        }
        let is_alive =
            |rank: &usize| others().all(|(_, promise)| !promise.unreachable.contains(rank));
        let alive = self.lost().filter(is_alive).chain(self.reachable.iter().copied()).collect();
        let survivors = self.connected(&alive);
        !survivors.contains(&self.rank) && self.electorate.is_quorum(&survivors)
    }

    /// The candidates, less those that must go for the rest to be linked to each other. The
    /// rank with the most broken links goes first. Of two with as many it is the one that more of
    /// the others blame: a rank that froze and thawed has lost the link to whoever gave it up, and
    /// by then the others have heard who was silent. After that it is the higher.
    fn connected(&self, candidates: &Ranks) -> Ranks {
        let mut broken = BTreeMap::<usize, Ranks>::new();
        for (&rank, promise) in self.promises.iter().filter(|(p, _)| self.reachable.contains(p)) {
            for &peer in promise.unreachable.intersection(candidates) {
                broken.entry(rank).or_default().insert(peer);
                broken.entry(peer).or_default().insert(rank);
            }
        }
        let mut blames = BTreeMap::<usize, usize>::new();
        let witnesses = self.promises.iter().filter(|(rank, _)| !broken.contains_key(rank));
        for suspect in witnesses.filter_map(|(_, promise)| promise.suspect) {
            *blames.entry(suspect).or_default() += 1;
        }
        let mut ranks = candidates.clone();
        while let Some((&worst, _)) =
            broken.iter().max_by_key(|&(rank, peers)| (peers.len(), blames.get(rank)))
        {
            ranks.remove(&worst);
            broken.retain(|&rank, peers| {
                peers.remove(&worst);
                rank != worst && !peers.is_empty()
            });
        }
        ranks
    }

    fn has_proposed(&self) -> bool {
        !self.acceptors.is_empty()
    }

    /// A rank that has not arrived holds up the one that this rank waits for, so it comes first.
    fn awaits(&self, peer: usize) -> Verdict {
        Verdict::Awaits(self.reachable.difference(&self.arrived).next().copied().unwrap_or(peer))
    }

    fn tell_all(&self, note: &Note, outbox: &mut Outbox) {
        let peers = self.reachable.iter().filter(|&&peer| peer != self.rank);
        outbox.extend(peers.map(|&peer| (peer, note.clone())));
    }
}

#[cfg(test)]
mod tests;
