//! The step of a random program that starts requests in all its groups, and leaves them pending
//! while later steps run.

use fastrand::Rng;
use spmd_core::{Request, RequestSet, Result, World};

use super::program::{Program, Step, below, pick};
use super::steps::{mix, tree};
use crate::Sim;

/// What one rank has started in one step. Each request says whether its answer is right.
pub(super) struct Batch {
    pub(super) step: usize,
    /// The rank waits for them after this step.
    pub(super) due: usize,
    requests: Vec<Request<'static, bool>>,
    is_right: bool,
    rng: Rng,
}

/// One call of one rank.
#[derive(Clone, Copy)]
struct Start {
    scope: usize,
    what: What,
    /// The same on all the ranks that take part. It decides the data.
    number: usize,
    len: usize,
}

/// Either says whether the answer is right.
enum Made {
    Request(Request<'static, bool>),
    Blocking(bool),
}

/// Peers are ranks of the group.
#[derive(Clone, Copy, PartialEq, Eq)]
enum What {
    Collective(Collective),
    Send { dest: usize, tag: u32 },
    Receive { source: usize, tag: u32 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Collective {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllToAll,
}

impl Batch {
    /// `handles` has one for each scope so far. The step may use `tag` and the next.
    pub(super) fn start(
        program: &Program,
        index: usize,
        tag: u32,
        handles: &[&World<Sim>],
    ) -> Result<Self> {
        let (step, rank) = (&program.steps[index], handles[0].rank());
        let mut rng = step.rng(rank, 1);
        let mut starts = draw(program, step, tag, handles.len(), rank);
        let (mut requests, mut is_right) = (Vec::new(), true);
        while !starts.is_empty() {
            let chosen = starts[below(&mut rng, starts.len())];
            let first = starts.iter().position(|start| start.is_in_order_with(&chosen));
            let start = starts.remove(first.expect("a call is in order with itself"));
            // Only the last call may block, since other ranks may need the rest first.
            let request = match start.make(step, handles[start.scope], starts.is_empty())? {
                Made::Request(request) => request,
                Made::Blocking(was_right) => {
                    is_right = was_right;
                    continue;
                }
            };
            // A rank that leaves finishes what it has dropped, unless that is a receive.
            if matches!(start.what, What::Receive { .. }) || rng.u8(..5) > 0 {
                requests.push(request);
            }
        }
        let due = index + below(&mut rng, program.steps.len() - index);
        Ok(Self { step: index, due, requests, is_right, rng })
    }

    /// Waits for the requests, some in a random order and the rest as they finish. Returns whether
    /// every answer was right.
    pub(super) fn finish(mut self) -> Result<bool> {
        let mut set = RequestSet::new();
        while !self.requests.is_empty() {
            let request = self.requests.swap_remove(below(&mut self.rng, self.requests.len()));
            if self.rng.u8(..3) == 0 || self.rng.bool() && request.is_done() {
                self.is_right &= request.wait()?;
            } else {
                set.push(request);
            }
        }
        set.try_fold(self.is_right, |is_right, (_, answer)| Ok(is_right & answer?))
    }
}

/// A rank's calls, in an order that all ranks share.
fn draw(program: &Program, step: &Step, tag: u32, scopes: usize, rank: usize) -> Vec<Start> {
    use Collective::*;
    let (rng, mut starts) = (&mut step.rng(0, 0), Vec::new());
    let collectives = 2 + below(rng, 5);
    for number in 0..collectives + 2 * program.size() {
        let (scope, len) = (below(rng, scopes), pick(rng, &[step.len, step.len, step.len / 7, 1]));
        let mut add = |what| starts.push(Start { scope, what, number, len });
        if number < collectives {
            let kinds = [Barrier, Broadcast, Reduce, AllReduce, AllReduce, AllToAll];
            add(What::Collective(pick(rng, &kinds)));
            continue;
        }
        let members = &program.scopes[scope][below(rng, program.size())];
        let (source, dest) = (below(rng, members.len()), below(rng, members.len()));
        let tag = tag + rng.u32(..2);
        if members[source] == rank {
            add(What::Send { dest, tag });
        }
        if members[dest] == rank {
            add(What::Receive { source, tag });
        }
    }
    starts
}

impl Start {
    /// Whether the two have to be started in the order in which they were drawn.
    fn is_in_order_with(&self, other: &Self) -> bool {
        let are_collectives =
            matches!((self.what, other.what), (What::Collective(_), What::Collective(_)));
        self.scope == other.scope && (are_collectives || self.what == other.what)
    }

    /// Ranks block by turns, so both forms of a call have to count as one line.
    #[track_caller]
    fn make(&self, step: &Step, world: &World<Sim>, may_block: bool) -> Result<Made> {
        let (ops, rank, size) = (world.start(), world.rank(), world.size());
        let (root, ours) = ((step.root + self.number) % size, self.data(step, rank));
        let (request, expected) = match self.what {
            What::Send { dest, tag } => (ops.send(dest, tag, ours.clone()), ours),
            What::Receive { source, tag } => (ops.recv(source, tag), self.data(step, source)),
            What::Collective(Collective::Barrier) => {
                (ops.barrier().map(|()| Vec::new()), Vec::new())
            }
            What::Collective(Collective::Broadcast) => {
                (ops.broadcast(root, ours), self.data(step, root))
            }
            What::Collective(Collective::Reduce) => {
                let expected = if rank == root { self.reduced(step, size) } else { ours.clone() };
                (ops.reduce(root, ours, mix), expected)
            }
            What::Collective(Collective::AllReduce) if may_block => {
                let mut buffer = ours;
                world.all_reduce(&mut buffer, mix)?;
                return Ok(Made::Blocking(buffer == self.reduced(step, size)));
            }
            What::Collective(Collective::AllReduce) => {
                (ops.all_reduce(ours, mix), self.reduced(step, size))
            }
            What::Collective(Collective::AllToAll) => {
                let part = |from, to| self.data(step, from * size + to);
                let parts = ops.all_to_all((0..size).map(|to| part(rank, to)).collect());
                let expected = (0..size).flat_map(|from| part(from, rank)).collect();
                (parts.map(|parts| parts.concat()), expected)
            }
        };
        Ok(Made::Request(request.map(move |answer| answer == expected)))
    }

    fn data(&self, step: &Step, rank: usize) -> Vec<u32> {
        step.data(rank, self.number, self.len)
    }

    fn reduced(&self, step: &Step, size: usize) -> Vec<u32> {
        tree(0, size, &|rank| self.data(step, rank), mix)
    }
}
