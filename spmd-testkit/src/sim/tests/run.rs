//! Runs a random program, and notes how and when each rank ended.

use std::time::Duration;
use std::{panic, thread};

use parking_lot::Mutex;
use spmd_core::{
    BoxError, Error, ErrorKind, Group, LaunchError, Options, RequestSet, Result, World, launch,
};

use super::flaw::{Flaw, FlawKind};
use super::lasting::Batch;
use super::program::{Kind, Program, Step};
use super::steps;
use crate::sim::schedule::Scheduler;
use crate::{Sim, Simulation};

/// Each step has this many tags. The last one is for the message that clogs.
const TAGS: u32 = 4;
/// Tags that no step uses.
const UNSENT: u32 = u32::MAX;
const UNWANTED: u32 = u32::MAX - 1;

pub(super) struct Run {
    pub(super) simulation: Simulation,
    pub(super) program: Program,
    pub(super) flaw: Option<Flaw>,
    pub(super) timeouts: Vec<Option<Duration>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ending {
    /// When it last came back from computing, and when it came to the flaw.
    pub(super) computed_until: Duration,
    pub(super) reached_flaw: Option<Duration>,
    pub(super) ended: Duration,
    pub(super) wrong_steps: Vec<usize>,
    pub(super) finished_steps: usize,
    pub(super) error: Option<(ErrorKind, Option<usize>, String)>,
}

struct Rank<'a> {
    run: &'a Run,
    scheduler: &'a Scheduler,
    rank: usize,
    world: &'a World<Sim>,
    /// By scope, without the whole world. A duplicate has no group.
    handles: Vec<(World<Sim>, Option<Group>)>,
    batches: Vec<Batch>,
    ending: Ending,
}

impl Run {
    /// Each rank's ending, and the errors of the launches.
    pub(super) fn go(&self) -> (Vec<Ending>, Vec<LaunchError>) {
        let (scheduler, transports) = self.simulation.connect();
        let endings = Mutex::new(vec![Ending::default(); self.program.size()]);
        let body = |world: &mut World<Sim>| -> Result<(), BoxError> {
            let (rank, ending) = (world.rank(), Ending::default());
            scheduler.begin(rank);
            let (scheduler, handles, batches) = (&*scheduler, Vec::new(), Vec::new());
            let mut this = Rank { run: self, scheduler, rank, world, handles, batches, ending };
            let result = this.body();
            let error = result.as_ref().err().and_then(|error| error.downcast_ref::<Error>());
            let error = error.map(|error| (error.kind(), error.culprit(), error.to_string()));
            endings.lock()[rank] = Ending { ended: scheduler.elapsed(), error, ..this.ending };
            if result.as_ref().is_err_and(|error| error.to_string() == "panic") {
                // Unlike `panic!`, it prints nothing.
                panic::resume_unwind(Box::new("a planned panic"));
            }
            result
        };
        let results = if self.program.uniform {
            vec![launch(transports, self.options(0), body)]
        } else {
            thread::scope(|scope| {
                let spawn =
                    |(rank, sim)| scope.spawn(move || launch(vec![sim], self.options(rank), body));
                let threads: Vec<_> = transports.into_iter().enumerate().map(spawn).collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            })
        };
        (endings.into_inner(), results.into_iter().filter_map(Result::err).collect())
    }

    fn options(&self, rank: usize) -> Options {
        self.program.limits[rank].options().timeout(self.timeouts[rank])
    }
}

impl Rank<'_> {
    fn body(&mut self) -> Result<(), BoxError> {
        let (Run { program, flaw, .. }, world) = (self.run, self.world);
        for index in 0..=program.steps.len() {
            let mut step = program.steps.get(index);
            if let Some(flaw) = flaw.as_ref().filter(|flaw| flaw.step == index) {
                self.ending.reached_flaw = Some(self.scheduler.elapsed());
                match &flaw.kind {
                    _ if !flaw.ranks.contains(&self.rank) => {}
                    FlawKind::Killed(_) | FlawKind::Frozen(_) | FlawKind::Cut(_) => {}
                    FlawKind::Panics => return Err("panic".into()),
                    FlawKind::Aborts => return Err(world.abort("a planned abort").into()),
                    FlawKind::ReturnsError => return Err("a planned error".into()),
                    FlawKind::ReturnsEarly => return Ok(()),
                    FlawKind::Absent(_) => self.compute(Duration::from_secs(3600)),
                    FlawKind::Differs(other) => step = Some(other),
                    _ => self.get_stuck(self.handle(flaw.scope), flaw)?,
                }
            }
            if let Some(step) = step {
                if let Some((_, time)) = step.slow.filter(|&(slow, _)| slow == self.rank) {
                    self.compute(time);
                }
                if !self.take(step, index)? {
                    self.ending.wrong_steps.push(index);
                }
                self.ending.finished_steps += 1;
                for batch in self.batches.extract_if(.., |batch| batch.due == index) {
                    let started = batch.step;
                    if !batch.finish()? {
                        self.ending.wrong_steps.push(started);
                    }
                }
            }
        }
        // A rank that has finished would not hear of the flaw.
        for _ in 0..if flaw.as_ref().is_some_and(|flaw| !flaw.hurried) { 12 } else { 0 } {
            world.barrier()?;
            self.compute(Duration::from_millis(300));
        }
        Ok(())
    }

    /// Returns whether every answer was right.
    fn take(&mut self, step: &Step, index: usize) -> Result<bool> {
        if step.kind == Kind::Lasting {
            let handles = Vec::from_iter((0..=self.handles.len()).map(|scope| self.handle(scope)));
            let batch = Batch::start(&self.run.program, index, index as u32 * TAGS, &handles)?;
            self.batches.push(batch);
            return Ok(true);
        }
        let mut made = None;
        let mut take = |world: &World<Sim>| self.take_on(world, step, index, &mut made);
        let group = step.scope.checked_sub(1).and_then(|scope| self.handles[scope].1.as_ref());
        // All handles on one group are alike, so ranks need not use the same kind.
        let right = match group.filter(|_| step.rng(self.rank, 98).bool()) {
            Some(group) => self.world.within(group, |world| take(world))?,
            None => take(self.handle(step.scope))?,
        };
        self.handles.extend(made);
        Ok(right)
    }

    fn take_on(
        &self,
        world: &World<Sim>,
        step: &Step,
        index: usize,
        made: &mut Option<(World<Sim>, Option<Group>)>,
    ) -> Result<bool> {
        let program = &self.run.program;
        let members = &program.scopes[step.scope][self.rank];
        let limits: Vec<_> = members.iter().map(|&member| program.limits[member]).collect();
        let (rank, size, tag) = (world.rank(), world.size(), index as u32 * TAGS);
        let clog = |rank: usize| vec![7u8; limits[rank].bytes.min(20_000)];
        if step.clogged {
            world.send((rank + 1) % size, tag + TAGS - 1, &clog((rank + 1) % size))?;
        }
        let mut right = members.get(rank) == Some(&self.rank) && members.len() == size;
        if step.kind == Kind::Split {
            let (color, key) = step.color_and_key(self.rank);
            let group = world.split(color, key)?;
            right &= group.members() == program.scopes[self.handles.len() + 1][self.rank];
            *made = Some((world.subworld(&group)?, Some(group)));
        } else if step.kind == Kind::Duplicate {
            *made = Some((world.duplicate()?, None));
        } else {
            match steps::take(world, step, tag, &limits) {
                // That does not fail the world, so the rank goes on to a call that does.
                Err(error) if step.kind == Kind::Funnel && error.kind() == ErrorKind::Left => {
                    return Ok(self.run.flaw.is_some());
                }
                result => right &= result?,
            }
        }
        if step.clogged {
            right &= world.recv::<u8>((rank + size - 1) % size, tag + TAGS - 1)? == clog(rank);
        }
        Ok(right)
    }

    /// Ends only with the world's failure.
    fn get_stuck(&self, world: &World<Sim>, flaw: &Flaw) -> Result<()> {
        let place = flaw.ranks.iter().position(|&rank| rank == self.rank).unwrap();
        let next = flaw.ranks[(place + 1) % flaw.ranks.len()];
        let members = &self.run.program.scopes[flaw.scope][self.rank];
        let next = members.iter().position(|&member| member == next).unwrap();
        match (&flaw.kind, place % 2) {
            (FlawKind::WaitsInRing, 0) if flaw.step.is_multiple_of(2) => world.overlap(|ops| {
                ops.recv::<u8>(next, UNSENT);
                Ok(())
            }),
            (FlawKind::WaitsInRing, 1) if flaw.step.is_multiple_of(3) => {
                let mut set = RequestSet::from_iter([world.start().recv::<u8>(next, UNSENT)]);
                set.try_for_each(|(_, message)| message.map(drop))
            }
            (FlawKind::WaitsInRing, 0) | (FlawKind::Floods, 1) => {
                world.recv::<u8>(next, UNSENT).map(drop)
            }
            (FlawKind::WaitsInRing, _) => world.probe(Some(next), Some(UNSENT)).map(drop),
            (FlawKind::WaitsForAny, _) => world.recv_any::<u8>(UNSENT).map(drop),
            _ => loop {
                world.send(next, UNWANTED, &[0u8; 20])?;
            },
        }
    }

    fn handle(&self, scope: usize) -> &World<Sim> {
        scope.checked_sub(1).map_or(self.world, |index| &self.handles[index].0)
    }

    fn compute(&mut self, time: Duration) {
        self.scheduler.compute(self.rank, time);
        self.ending.computed_until = self.scheduler.elapsed();
    }
}
