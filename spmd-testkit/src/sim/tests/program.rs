//! Random programs that are correct whatever the limits and the timing.

use std::time::Duration;

use bytemuck::Pod;
use fastrand::Rng;
use spmd_core::Options;

/// Lengths in bytes at which the engine changes its way: inline payloads, bundles, lending, long
/// algorithms, segments, chunks and windows.
const THRESHOLDS: [usize; 9] =
    [24, 256, 2 << 10, 4 << 10, 8 << 10, 16 << 10, 256 << 10, 1 << 20, 2 << 20];
/// How many of those are cheap enough to use freely.
const CHEAP: usize = 5;

#[derive(Clone, Debug)]
pub(super) struct Program {
    pub(super) limits: Vec<Limits>,
    /// Whether the ranks have the same options and are launched together, so that none greets.
    pub(super) uniform: bool,
    pub(super) steps: Vec<Step>,
    /// For the whole world and then for each split or duplicate: every rank's group, in the
    /// group's order.
    pub(super) scopes: Vec<Vec<Vec<usize>>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

/// Every rank takes every step, within its own group of that scope.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) scope: usize,
    pub(super) kind: Kind,
    pub(super) element: Element,
    /// Elements in a buffer, or the most in a part where those may differ.
    pub(super) len: usize,
    /// Modulo the size of the group.
    pub(super) root: usize,
    /// `Max`, and not a closure that neither commutes nor associates.
    pub(super) builtin: bool,
    /// A message that fills a neighbour's limits waits unreceived meanwhile.
    pub(super) clogged: bool,
    /// A rank that computes first, and for how long.
    pub(super) slow: Option<(usize, Duration)>,
    /// Decides the data and every smaller choice.
    pub(super) salt: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Element {
    U32,
    I32,
    /// Three bytes, so that segments end inside an element.
    Triple,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Barrier,
    AllReduce,
    ReduceScatter,
    AllGather,
    AllGatherInto,
    AllToAll,
    AllToAllInto,
    ExactSum,
    ReduceScatterInPlace,
    AllGatherInPlace,
    AllGatherParts,
    AllToAllParts,
    AllGatherValue,
    Scan,
    ExclusiveScan,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    BroadcastValue,
    GatherValue,
    BroadcastVec,
    GatherParts,
    Split,
    Duplicate,
    /// `send_recv` round a ring.
    Shift,
    /// Messages between random pairs, in one order.
    Pairs,
    /// All send as much as the limits allow, then receive in another order.
    Burst,
    /// All send to the root, which takes them as they come.
    Funnel,
    /// Requests between random pairs, and collectives among them, which each rank starts and waits
    /// for in an order of its own. A blocking collective comes before the waits.
    Tangle,
    /// Requests in all the groups so far, which each rank starts in an order of its own, and waits
    /// for some steps later.
    Lasting,
}

impl Kind {
    pub(super) const COLLECTIVES: [Self; 23] = [
        Self::Barrier,
        Self::AllReduce,
        Self::ReduceScatter,
        Self::AllGather,
        Self::AllGatherInto,
        Self::AllToAll,
        Self::AllToAllInto,
        Self::ExactSum,
        Self::AllGatherValue,
        Self::Scan,
        Self::ExclusiveScan,
        Self::Broadcast,
        Self::Reduce,
        Self::Gather,
        Self::Scatter,
        Self::BroadcastValue,
        Self::GatherValue,
        Self::ReduceScatterInPlace,
        Self::AllGatherInPlace,
        Self::AllGatherParts,
        Self::AllToAllParts,
        Self::BroadcastVec,
        Self::GatherParts,
    ];

    /// Whether no rank can finish it before it has heard from all.
    pub(super) fn is_unanimous(self) -> bool {
        self as u8 <= Self::AllGatherValue as u8
    }

    pub(super) fn makes_scope(self) -> bool {
        matches!(self, Self::Split | Self::Duplicate)
    }
}

impl Program {
    /// `slowest` is the longest that a rank computes before a step.
    pub(super) fn random(rng: &mut Rng, size: usize, slowest: Duration) -> Self {
        let uniform = rng.u8(..3) == 0;
        let mut limits: Vec<_> = (0..size).map(|_| Limits::random(rng)).collect();
        if uniform {
            limits = vec![limits[0]; size];
        }
        let scopes = vec![vec![(0..size).collect(); size]];
        let mut program = Self { limits, uniform, steps: Vec::new(), scopes };
        for _ in 0..rng.u8(1..13) {
            let kind = match rng.u8(..13) {
                0 | 1 => Kind::Split,
                10 => Kind::Duplicate,
                11 | 12 => Kind::Lasting,
                2..6 => {
                    pick(rng, &[Kind::Shift, Kind::Pairs, Kind::Burst, Kind::Funnel, Kind::Tangle])
                }
                _ => pick(rng, &Kind::COLLECTIVES),
            };
            let mut step = program.step(rng, kind, program.scopes.len());
            let time = slowest / (1 << rng.u32(..6));
            step.slow = (rng.u8(..4) == 0).then(|| (below(rng, size), time));
            if kind.makes_scope() {
                program
                    .scopes
                    .push((0..size).map(|rank| program.group_after(&step, rank)).collect());
            }
            program.steps.push(step);
        }
        program
    }

    /// A step in one of the first `scopes`.
    pub(super) fn step(&self, rng: &mut Rng, kind: Kind, scopes: usize) -> Step {
        let element = pick(rng, &[Element::U32, Element::Triple]);
        let threshold = match rng.u8(..100) {
            0 | 1 if self.size() <= 6 => pick(rng, &THRESHOLDS[CHEAP..]),
            0..50 => pick(rng, &THRESHOLDS[..CHEAP]),
            _ => 0,
        };
        let unit = if element == Element::Triple { 3 } else { 4 };
        Step {
            scope: below(rng, scopes),
            kind,
            element,
            len: (threshold / unit + below(rng, 4)).saturating_sub(1),
            root: below(rng, self.size()),
            builtin: rng.u8(..3) == 0,
            clogged: !matches!(kind, Kind::Burst | Kind::Lasting) && rng.u8(..4) == 0,
            slow: None,
            salt: rng.u64(..),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.limits.len()
    }

    /// How many scopes there are before that step.
    pub(super) fn scopes_at(&self, step: usize) -> usize {
        1 + self.steps[..step].iter().filter(|step| step.kind.makes_scope()).count()
    }

    fn group_after(&self, split: &Step, rank: usize) -> Vec<usize> {
        let mut members = self.scopes[split.scope][rank].clone();
        if split.kind == Kind::Duplicate {
            return members;
        }
        members.retain(|&other| split.color_and_key(other).0 == split.color_and_key(rank).0);
        members.sort_by_key(|&member| split.color_and_key(member).1);
        members
    }
}

impl Step {
    /// The same on every rank.
    pub(super) fn rng(&self, a: usize, b: usize) -> Rng {
        Rng::with_seed(self.salt ^ (a as u64) << 40 ^ (b as u64) << 20).fork()
    }

    pub(super) fn data<E: Pod>(&self, from: usize, to: usize, len: usize) -> Vec<E> {
        let mut data = vec![E::zeroed(); len];
        self.rng(from, to).fill(bytemuck::cast_slice_mut(&mut data));
        data
    }

    /// Whether that rank of the whole world makes its call as a request, where there is such a form.
    /// No two ranks take the two forms by turns, which would be a mismatch.
    pub(super) fn is_request(&self, world_rank: usize) -> bool {
        world_rank % 3 < pick(&mut self.rng(0, 99), &[0, 0, 1, 1, 2, 3])
    }

    pub(super) fn color_and_key(&self, rank: usize) -> (u64, i64) {
        let mut rng = self.rng(rank, 0);
        (rng.u64(..=self.salt % 3), rng.i64(-2..2))
    }
}

impl Limits {
    pub(super) fn options(self) -> Options {
        Options::default().max_pending(self.messages).max_pending_bytes(self.bytes as u64)
    }

    fn random(rng: &mut Rng) -> Self {
        Self {
            messages: pick(rng, &[1, 1, 2, 5, 130, 4096]),
            bytes: pick(rng, &[1, 30, 5000, 20_000, 300_000, 64 << 20]),
        }
    }
}

/// Unlike `Rng::usize`, the same on every platform.
pub(super) fn below(rng: &mut Rng, end: usize) -> usize {
    rng.u64(..end as u64) as usize
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[below(rng, choices.len())]
}
