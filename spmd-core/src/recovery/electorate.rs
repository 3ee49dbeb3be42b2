//! Which sets of ranks are enough to go on.
//!
//! This is dynamic linear voting (Jajodia and Mutchler, 1990). A *quorum* is more than half of the
//! epoch's members that have not resigned, or half with the lowest of them. A member resigns when it
//! ends its links, and says so, without having voted in the epoch.
//!
//! # Why any two quorums share a rank
//!
//! Ranks may know of different resignations. But a quorum holds only ranks that vote, and those
//! never resign. So if two quorums shared no rank, the electorate of each would hold both. Each
//! would then be at least as large as the other, so both would be exactly half of one and the same
//! electorate, and both would hold its lowest rank.

use super::Ranks;

pub(super) struct Electorate {
    members: Ranks,
    resigned: Ranks,
}

impl Electorate {
    pub(super) fn new(members: Ranks) -> Self {
        Self { members, resigned: Ranks::new() }
    }

    pub(super) fn members(&self) -> &Ranks {
        &self.members
    }

    pub(super) fn resigned(&self) -> &Ranks {
        &self.resigned
    }

    /// The members that have not resigned, lowest first.
    pub(super) fn voters(&self) -> impl Iterator<Item = usize> {
        self.members.difference(&self.resigned).copied()
    }

    pub(super) fn resign(&mut self, member: usize) {
        self.resigned.insert(member);
    }

    pub(super) fn is_quorum(&self, ranks: &Ranks) -> bool {
        let (ayes, noes): (Vec<_>, Vec<_>) = self.voters().partition(|rank| ranks.contains(rank));
        ayes.len() > noes.len() || (ayes.len() == noes.len() && ayes.first() < noes.first())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(bits: u32) -> Ranks {
        (0..6).filter(|rank| bits >> rank & 1 == 1).collect()
    }

    fn is_quorum(bits: u32, resigned: u32) -> bool {
        Electorate { members: ranks(0b111111), resigned: ranks(resigned) }.is_quorum(&ranks(bits))
    }

    #[test]
    fn half_is_enough_only_with_the_lowest_that_has_not_resigned() {
        assert!(is_quorum(0b111100, 0) && is_quorum(0b110001, 0) && !is_quorum(0b001110, 0));
        assert!(is_quorum(0b100100, 0b000011) && !is_quorum(0b110000, 0b000011));
        assert!(is_quorum(0b100000, 0b011111) && !is_quorum(0, 0b111111));
    }

    #[test]
    fn no_two_quorums_are_apart_whatever_resignations_each_knows_of() {
        for (a, b) in (0..64).flat_map(|a| (0..64).map(move |b| (a, b))) {
            let can_win = |side| (0..64).any(|r| r & (a | b) == 0 && is_quorum(side, r));
            assert!(a & b != 0 || !(can_win(a) && can_win(b)), "{a:06b} and {b:06b}");
        }
    }
}
