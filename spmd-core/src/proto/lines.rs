//! Finds like collectives that two ranks call from the same lines in different orders.
//!
//! Lines may differ, as in the two arms of `if rank == 0`. Each such pair is an edge from this
//! rank's line to the peer's. If both ranks go through the same lines in different orders, every
//! line is left as often as it is entered, so the edges form a cycle. Arms of an `if` form none,
//! unless ranks take them by turns.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::hash::BuildHasher;
use std::panic::Location;
use std::path::Path;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::call::Call;
use crate::error::{Error, ErrorKind};
use crate::wire::{Program, Signature, site};

/// How many edges a rank keeps. A loop whose lengths vary makes new ones for ever.
const KEPT: usize = 4096;
/// The most pairs of lines that an error lists.
const LISTED: usize = 4;

pub(super) struct Lines {
    own: Program,
    /// The peers that are unlike this rank.
    others: FxHashMap<usize, Program>,
    edges: BTreeMap<Edge, Meeting>,
    /// Oldest first.
    ages: VecDeque<Edge>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    /// A hash of the peer, and of all that makes collectives alike.
    likeness: u64,
    ours: u32,
    theirs: u32,
}

/// The collective in which an edge was first seen, and where this rank called that.
#[derive(Clone, Copy)]
struct Meeting {
    sequence: u64,
    location: &'static Location<'static>,
}

impl Lines {
    pub(super) fn new(own: Program) -> Self {
        let (others, edges, ages) = Default::default();
        Self { own, others, edges, ages }
    }

    pub(super) fn greeted(&mut self, peer: usize, program: Program) {
        if program != self.own {
            self.others.insert(peer, program);
        }
    }

    /// Whether lines must not differ at all between this rank and that one.
    pub(super) fn are_strict(&self, peer: usize) -> bool {
        self.own.is_strict && self.program_of(peer).is_strict
    }

    /// Notes that `peer` has made this call from the line `theirs`. If that closes a cycle, it
    /// returns this rank's calls along it, starting with this one.
    pub(super) fn cross(&mut self, call: &Call, peer: usize, theirs: u32) -> Option<Crossing> {
        let like = Signature { sequence: 0, world_sequence: 0, line: 0, ..call.signature };
        let likeness = FxBuildHasher.hash_one((peer, like));
        let edge = Edge { likeness, ours: call.signature.line, theirs };
        if self.edges.contains_key(&edge) {
            return None;
        }
        // Every package has a `src/` of its own, so there the lines of two programs are unrelated.
        if self.program_of(peer).name != self.own.name
            && Path::new(call.location.file()).starts_with("src")
        {
            return None;
        }
        if self.ages.len() == KEPT
            && let Some(oldest) = self.ages.pop_front()
        {
            self.edges.remove(&oldest);
        }
        let meeting = Meeting { sequence: call.signature.sequence, location: call.location };
        self.edges.insert(edge, meeting);
        self.ages.push_back(edge);
        self.cycle_through(edge)
    }

    fn program_of(&self, peer: usize) -> Program {
        *self.others.get(&peer).unwrap_or(&self.own)
    }

    fn cycle_through(&self, first: Edge) -> Option<Crossing> {
        // The edge by which the search has reached each line.
        let mut reached = FxHashMap::from_iter([(first.theirs, first)]);
        let mut frontier = VecDeque::from([first.theirs]);
        while !reached.contains_key(&first.ours) {
            let ours = frontier.pop_front()?;
            let [low, high] = [0, u32::MAX].map(|theirs| Edge { ours, theirs, ..first });
            for (&edge, _) in self.edges.range(low..=high) {
                reached.entry(edge.theirs).or_insert_with(|| {
                    frontier.push_back(edge.theirs);
                    edge
                });
            }
        }
        let before = |edge: &Edge| (*edge != first).then(|| reached[&edge.ours]);
        let backwards = std::iter::successors(Some(reached[&first.ours]), before);
        let mut cycle = Vec::from_iter(backwards.map(|edge| self.edges[&edge]));
        cycle.reverse();
        Some(Crossing(cycle))
    }
}

/// This rank's calls. In each, the peer was at the line of the next, and in the last at the first's.
pub(super) struct Crossing(Vec<Meeting>);

impl Crossing {
    /// `what` describes the calls, and `group` is empty or names their group.
    pub(super) fn error(&self, ranks: [usize; 2], what: &str, group: &str) -> Error {
        let ([rank, peer], Self(cycle)) = (ranks, self);
        let mut pairs = Vec::from_iter(cycle.iter().zip(cycle.iter().cycle().skip(1)));
        pairs.sort_by_key(|(ours, _)| ours.sequence);
        let mut text = format!(
            "ranks {rank} and {peer}{group} call {what} from the same lines in different orders:"
        );
        for (ours, theirs) in pairs.iter().take(LISTED) {
            let (number, ours, theirs) =
                (ours.sequence, site(ours.location), site(theirs.location));
            let _ = write!(
                text,
                "\n  in collective {number}, rank {rank} was at {ours} and rank {peer} at {theirs}"
            );
        }
        text += "\nevery rank must make the same collective calls in the same order; \
                 if these lines are meant as one call, move it out of the `if`";
        Error::new(ErrorKind::Mismatch, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Collective;

    const PROGRAM: Program = Program { name: 1, is_strict: false };

    fn crosses(lines: &mut Lines, count: u64, ours: u32, theirs: u32) -> Option<usize> {
        let mut call = Call::collective(Collective::AllReduce, 1);
        (call.signature.count, call.signature.line) = (count, ours);
        lines.cross(&call, 1, theirs).map(|crossing| crossing.0.len())
    }

    #[test]
    fn any_other_order_of_the_same_lines_is_found_by_its_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let ours = Vec::from_iter((0..random.usize(2..12)).map(|_| random.u32(..6)));
            let (mut theirs, mut lines) = (ours.clone(), Lines::new(PROGRAM));
            random.shuffle(&mut theirs);
            let mut pairs = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs);
            let is_found = pairs.any(|(&a, &b)| crosses(&mut lines, 1, a, b).is_some());
            assert_eq!(is_found, ours != theirs, "{ours:?} and {theirs:?}");
        }
    }

    #[test]
    fn lengths_that_vary_for_ever_take_bounded_memory_and_hide_no_crossing() {
        let mut lines = Lines::new(PROGRAM);
        assert!((0..3 * KEPT as u64).all(|count| crosses(&mut lines, count, 1, 2).is_none()));
        assert_eq!((lines.edges.len(), crosses(&mut lines, 1, 3, 4)), (KEPT, None));
        assert_eq!(crosses(&mut lines, 1, 4, 3), Some(2));
    }
}
