//! A seeded job that loses ranks and goes on, and the record of what each rank saw.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use spmd_core::op::{Min, Sum};
use spmd_core::{Error, Group, Options, Result, World};

use super::program::{below, pick};
use crate::sim::network::up_to;
use crate::sim::schedule::Scheduler;
use crate::{Sim, Simulation};

pub(super) const LIVENESS: Duration = Duration::from_secs(1);
/// The longest that a rank computes between a failure and `recover`.
pub(super) const DELAY: Duration = Duration::from_millis(1500);
const STEPS: u64 = 6;
/// In words. The last takes two frames.
const LENGTHS: [usize; 8] = [1, 1, 1, 1, 40, 40, 3000, 33_000];

#[derive(Debug)]
pub(super) struct Job {
    pub(super) simulation: Simulation,
    /// The ranks that are killed or frozen, or at an end of a link that is cut.
    pub(super) harmed: BTreeSet<usize>,
    /// By rank, the step at which it leaves the job of its own accord, and how.
    pub(super) exits: Vec<Option<(u64, Exit)>>,
    /// Whether the ranks greet each other, as processes do.
    apart: bool,
    /// A typical frame's time on a link.
    latency: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Close,
    Abort,
    /// It closes after a failure, in place of recovering.
    Decline,
}

#[derive(Debug)]
pub(super) struct Record {
    /// What each successful `recover` returned.
    pub(super) lists: Vec<Vec<usize>>,
    /// When each call of `recover` began and ended.
    pub(super) recoveries: Vec<[Duration; 2]>,
    /// What made it call `recover`.
    pub(super) failures: Vec<Error>,
    pub(super) end: End,
}

#[derive(Debug)]
pub(super) enum End {
    Finished,
    Exited,
    /// The error of `recover`.
    Refused(Error),
}

impl Job {
    pub(super) fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let size = pick(rng, &[2, 3, 3, 4, 4, 5, 5, 5, 5, 6, 7, 9]);
        let mut options = Options::default().recoverable(true).warn_after(None);
        if rng.bool() {
            options = options.max_pending(2).max_pending_bytes(1000);
        }
        let mut simulation = Simulation::new(seed, size).liveness(LIVENESS).options(options);
        simulation.grace = Duration::from_secs(3600);
        let host = |rank| rank % (1 + seed / 4 % 2);
        simulation.hosts = (0..size as u64).map(host).filter(|_| seed.is_multiple_of(4)).collect();
        let latency = Scheduler::new(&simulation).temperament(0).1;
        let exit = |rng: &mut Rng| {
            let how = pick(rng, &[Exit::Close, Exit::Abort, Exit::Decline]);
            (rng.u8(..16) == 0).then(|| (rng.u64(..STEPS), how))
        };
        let exits = (0..size).map(|_| exit(rng)).collect();
        let mut job =
            Self { simulation, harmed: BTreeSet::new(), exits, apart: rng.bool(), latency };
        // Each fault comes about when the last one is noticed, so that many hit a recovery.
        let mut at = up_to(rng, latency * 16);
        for _ in 0..pick(rng, &[1, 2, 2, 2, 3, 3, 4]) {
            let noticed = at + job.add_fault(rng, at);
            at = pick(rng, &[at, noticed, noticed, noticed]) + up_to(rng, latency * 5);
        }
        job
    }

    /// Returns each rank's record. A wrong answer panics.
    pub(super) fn run(&self) -> Vec<Record> {
        let (scheduler, transports) = self.simulation.connect();
        let records = Mutex::new(BTreeMap::new());
        let launch = |transports| {
            // A failure that shows only in closing is no concern here.
            let _ = spmd_core::launch(transports, self.simulation.options.clone(), |world| {
                let record = self.live(world, &scheduler);
                records.lock().insert(world.world_rank(), record);
                Ok(())
            });
        };
        if self.apart {
            thread::scope(|scope| {
                for transport in transports {
                    scope.spawn(|| launch(vec![transport]));
                }
            });
        } else {
            launch(transports);
        }
        records.into_inner().into_values().collect()
    }

    /// Returns how long it takes to be noticed.
    fn add_fault(&mut self, rng: &mut Rng, at: Duration) -> Duration {
        let (mut simulation, size) = (self.simulation.clone(), self.simulation.size);
        // The lowest rank leads a recovery, so its loss is the hardest.
        let lowest = (0..size).find(|rank| !self.harmed.contains(rank)).filter(|_| rng.bool());
        let victim = lowest.unwrap_or_else(|| below(rng, size));
        let others = (0..size).filter(|&rank| rank != victim);
        let kind = rng.u8(..8);
        // The ranks of `near` are cut off from those of `far`.
        let (near, far): (Vec<_>, Vec<_>) = match kind {
            0..4 => (vec![victim], vec![]),
            4 => (vec![victim], vec![(victim + 1 + below(rng, size - 1)) % size]),
            5 => (vec![victim], others.filter(|_| rng.bool()).collect()),
            6 => (vec![victim], others.collect()),
            _ => (0..size).partition(|&rank| rank == victim || rng.u8(..3) == 0),
        };
        simulation = match kind {
            0..3 => simulation.kill(victim, at),
            3 => simulation.freeze(victim, at),
            // It is frozen until the others have given it up, and then comes back.
            6 if rng.bool() => {
                simulation.stall(victim, at, LIVENESS + up_to(rng, self.latency * 8))
            }
            _ => simulation,
        };
        for (&a, &b) in near.iter().flat_map(|a| far.iter().map(move |b| (a, b))) {
            simulation = simulation.cut(a, b, at);
        }
        self.harmed.extend(near.iter().chain(far.iter().filter(|_| matches!(kind, 4 | 5))));
        self.simulation = simulation;
        if kind < 3 { Duration::ZERO } else { LIVENESS }
    }

    fn live(&self, world: &mut World<Sim>, scheduler: &Scheduler) -> Record {
        let (rank, seed) = (world.world_rank(), self.simulation.seed);
        let (exit, rng) = (self.exits[rank], &mut Rng::with_seed(seed ^ (rank as u64) << 48));
        let (mut lists, mut recoveries, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        let (mut members, mut step) = (Vec::from_iter(0..world.size()), 0);
        scheduler.begin(rank);
        let end = loop {
            let epoch = Epoch { seed, number: lists.len() as u64, members: &members };
            match epoch.work(world, &mut step, exit) {
                Ok(end) => break end,
                Err(_) if matches!(exit, Some((_, Exit::Decline))) => break End::Exited,
                Err(failure) => failures.push(failure),
            }
            match rng.u8(..16) {
                0 => scheduler.compute(rank, up_to(rng, DELAY)),
                1..4 => scheduler.compute(rank, up_to(rng, self.latency * 4)),
                _ => {}
            }
            let (began, gone) = (scheduler.elapsed(), world.recover());
            recoveries.push([began, scheduler.elapsed()]);
            match gone {
                Ok(gone) => {
                    members.retain(|member| !gone.contains(member));
                    lists.push(gone);
                }
                Err(error) => break End::Refused(error),
            }
            assert_eq!((members[world.rank()], members.len()), (rank, world.size()));
            assert_eq!(world.world_rank(), rank);
        };
        Record { lists, recoveries, failures, end }
    }
}

/// The job between two recoveries. All epochs use the same tags and groups, and every word that is
/// sent names its epoch, so a message from before would be taken, and would show.
struct Epoch<'a> {
    seed: u64,
    number: u64,
    members: &'a [usize],
}

impl Epoch<'_> {
    fn work(
        &self,
        world: &mut World<Sim>,
        step: &mut u64,
        exit: Option<(u64, Exit)>,
    ) -> Result<End> {
        if self.number > 0 {
            *step = world.all_reduce_scalar(*step, Min)?;
        }
        let half = world.split(world.rank() as u64 % 2, 0)?;
        assert!(self.members.iter().skip(world.rank() % 2).step_by(2).eq(half.members()));
        let library = world.duplicate()?;
        while *step < STEPS {
            match exit {
                Some((at, Exit::Close)) if at == *step => return Ok(End::Exited),
                Some((at, Exit::Abort)) if at == *step => {
                    world.abort("enough");
                    assert!(world.recover().is_err());
                    return Ok(End::Exited);
                }
                _ => {
                    let sum = library.start().all_reduce_scalar(self.number << 32 | *step, Sum);
                    self.step(world, &half, *step)?;
                    assert_eq!(sum.wait()?, (self.number << 32 | *step) * world.size() as u64);
                }
            }
            *step += 1;
        }
        world.barrier().map(|()| End::Finished)
    }

    fn step(&self, world: &World<Sim>, half: &Group, step: u64) -> Result<()> {
        let rng = &mut Rng::with_seed(self.seed ^ step << 56);
        let (rank, size, len) = (world.rank(), world.size(), pick(rng, &LENGTHS));
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let word = |world_rank: usize| self.number << 32 | step << 16 | world_rank as u64;
        let total = |members: &[usize]| members.iter().map(|&member| word(member)).sum::<u64>();
        let of = |rank: usize| word(self.members[rank]);
        let check = |words: &[u64], expected| {
            assert!(
                words.len() == len && words.iter().all(|&word| word == expected),
                "wrong words"
            );
        };
        let (ours, mut buffer) = (vec![of(rank); len], vec![of(rank); len]);
        // This one is under way for the whole step.
        world.send(next, 0, &[of(rank)])?;
        match rng.u8(..5) {
            0 => {
                world.all_reduce(&mut buffer, Sum).map(|()| check(&buffer, total(self.members)))?
            }
            1 => world.broadcast(0, &mut buffer).map(|()| check(&buffer, of(0)))?,
            2 => {
                world.send_recv(next, previous, 1, &ours, &mut buffer)?;
                check(&buffer, of(previous));
            }
            3 => {
                world.within(half, |half| half.all_reduce(&mut buffer, Sum))?;
                check(&buffer, total(half.members()));
            }
            // A receive from any rank takes nothing from this one.
            _ if size == 1 => {}
            _ => world.overlap(|ops| {
                let arriving = ops.recv_any::<u64>(2 + step as u32);
                ops.send(previous, 2 + step as u32, &ours[..]);
                check(&ops.all_reduce(buffer, Sum).wait()?, total(self.members));
                let (source, words) = arriving.wait()?;
                check(&words, of(source));
                assert_eq!(source, next);
                Ok(())
            })?,
        }
        assert_eq!(world.recv::<u64>(previous, 0)?, [of(previous)]);
        Ok(())
    }
}
