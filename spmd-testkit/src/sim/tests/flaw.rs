//! The one thing that is wrong with a run, and the error that it must end in.

use std::time::Duration;

use fastrand::Rng;
use spmd_core::ErrorKind;

use super::program::{Element, Kind, Program, Step, below, pick};

#[derive(Clone, Debug)]
pub(super) struct Flaw {
    pub(super) kind: FlawKind,
    /// The ranks that it is about, in a ring where that matters.
    pub(super) ranks: Vec<usize>,
    /// It comes before this step, in this scope.
    pub(super) step: usize,
    pub(super) scope: usize,
    /// Ranks leave after their last step, so some may never hear of it.
    pub(super) hurried: bool,
}

#[derive(Clone, Debug)]
pub(super) enum FlawKind {
    Killed(Duration),
    Frozen(Duration),
    Cut(Duration),
    Panics,
    Aborts,
    ReturnsError,
    ReturnsEarly,
    /// It computes for an hour, and the others have this timeout.
    Absent(Duration),
    /// It takes this step in place of the program's.
    Differs(Step),
    /// Each rank of the ring waits for the next, in a receive or a probe.
    WaitsInRing,
    /// It waits for anybody, while all the others go to the last barrier.
    WaitsForAny,
    /// Each rank of the ring sends to the next for ever.
    FloodsRing,
    /// The first sends for ever, while the second waits for another tag from it.
    Floods,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Family {
    Loss,
    Exit,
    Absence,
    Mismatch,
    Deadlock,
    PendingCap,
}

impl Flaw {
    /// Changes the program where the flaw needs that. It has at least two ranks.
    pub(super) fn random(rng: &mut Rng, family: Family, program: &mut Program) -> Self {
        let step = below(rng, program.steps.len() + 1);
        let rank = below(rng, program.size());
        let scope = Some(below(rng, program.scopes_at(step)));
        let scope = scope.filter(|&scope| program.scopes[scope][rank].len() > 1).unwrap_or(0);
        let mut ranks = program.scopes[scope][rank].clone();
        ranks.sort_by_cached_key(|_| rng.u32(..));
        let at = Duration::from_nanos(rng.u64(..20_000_000) >> rng.u32(..12));
        let ring = 1 + below(rng, ranks.len());
        let (kind, count) = match (family, rng.u8(..12)) {
            (Family::Loss, 0..4) => (FlawKind::Killed(at), 1),
            (Family::Loss, 4..8) => (FlawKind::Frozen(at), 1),
            (Family::Loss, _) => (FlawKind::Cut(at), 2),
            (Family::Exit, 0..2) => (FlawKind::Panics, 1),
            (Family::Exit, 2..4) => (FlawKind::Aborts, 1),
            (Family::Exit, 4..6) => (FlawKind::ReturnsError, 1),
            (Family::Exit, _) => (FlawKind::ReturnsEarly, 1),
            (Family::Absence, _) => {
                let timeout = Duration::from_millis(pick(rng, &[400, 1000, 2500, 20_000]));
                // Another rank is late too, but never so late as to be to blame.
                program.steps.iter_mut().for_each(|step| step.slow = None);
                let late = (below(rng, program.size()), timeout * rng.u32(..90) / 100);
                let last = program.steps.len() - 1;
                program.steps[step.min(last)].slow = Some(late);
                (FlawKind::Absent(timeout), 1)
            }
            (Family::Mismatch, _) => {
                let (usual, other) = disagreement(rng, program, scope, ranks.len());
                program.steps.insert(step, usual);
                (FlawKind::Differs(other), ring.min(ranks.len() - 1))
            }
            (Family::Deadlock, 0..8) => (FlawKind::WaitsInRing, ring),
            (Family::Deadlock, _) => {
                program.steps.truncate(step);
                (FlawKind::WaitsForAny, ring)
            }
            (Family::PendingCap, 0..6) => (FlawKind::FloodsRing, ring),
            (Family::PendingCap, _) => (FlawKind::Floods, 2),
        };
        ranks.truncate(count);
        let hurried = matches!(family, Family::Mismatch) && rng.bool();
        Self { kind, ranks, step, scope, hurried }
    }

    /// The kind of every rank's error, and the ranks that it may blame.
    pub(super) fn verdict(&self) -> (ErrorKind, &[usize]) {
        use FlawKind::*;
        match self.kind {
            Killed(_) | Frozen(_) | Cut(_) => (ErrorKind::Lost, &self.ranks),
            Panics | Aborts | ReturnsError => (ErrorKind::Failed, &self.ranks),
            ReturnsEarly => (ErrorKind::Left, &self.ranks),
            Absent(_) => (ErrorKind::Timeout, &self.ranks),
            Differs(_) => (ErrorKind::Mismatch, &[]),
            WaitsInRing | WaitsForAny => (ErrorKind::Deadlock, &[]),
            FloodsRing => (ErrorKind::PendingCap, &self.ranks),
            Floods => (ErrorKind::PendingCap, &self.ranks[..1]),
        }
    }
}

/// Two collectives that differ in one way. Their data differs too, so that taking in the other's
/// shows as a wrong answer.
fn disagreement(rng: &mut Rng, program: &Program, scope: usize, size: usize) -> (Step, Step) {
    use Kind::*;
    const REDUCTIONS: [Kind; 5] = [AllReduce, Reduce, Scan, ExclusiveScan, ReduceScatter];
    let usual = Step { scope, clogged: false, ..program.step(rng, Barrier, 1) };
    let mut other = Step { salt: rng.u64(..), ..usual };
    let kinds: &[Kind] = match rng.u8(..5) {
        0 => {
            other.root += 1 + below(rng, size - 1);
            &[Broadcast, Reduce, Gather, Scatter, BroadcastValue, GatherValue]
        }
        1 => {
            let lengths = [0, usual.len + size, usual.len + 5000];
            other.len = pick(rng, &lengths[usize::from(usual.len == 0)..]);
            &[AllReduce, Reduce, Scan, ReduceScatter, Broadcast, AllGatherInto, AllToAllInto]
        }
        2 => {
            other.element = Element::I32;
            &[AllReduce, Reduce, Scan, Broadcast, Gather, Scatter, AllGather, AllToAll]
        }
        3 => {
            other.builtin = !usual.builtin;
            &REDUCTIONS
        }
        _ => {
            let (all, first) = (Kind::COLLECTIVES, below(rng, Kind::COLLECTIVES.len()));
            let second = (first + 1 + below(rng, all.len() - 1)) % all.len();
            return (Step { kind: all[first], ..usual }, Step { kind: all[second], ..other });
        }
    };
    let kind = pick(rng, kinds);
    (Step { kind, ..usual }, Step { kind, ..other })
}
